"""Edition 1's statistics over a series of forecasts or analyses, for time range indicators that ecCodes does not know.

The indicators are those of the WMO's code table 5, and of table 5 in NCEP's Office Note 388.
"""

from typing import NamedTuple

from virtualref.formats.grib.library import Message

# Units of time, in code table 4.
_HOURS = 1
_YEARS = 4

# Time range indicators.
_CLIMATOLOGY = 51
_OF_INSTANTS = (114, 115, 116, 117, 125)  # P1 is the first field's step, and P2 is the time between fields
_NCEP = 7
# In NCEP's own indicators, P1 and P2 are the ends of each forecast's window.
_NCEP_SUCCESSIVE = (129, 131)
_NCEP_INTERVALS = {
    **dict.fromkeys((128, 130), (24, _HOURS)),
    **dict.fromkeys((132, 133, 134, 135, 136), (1, _YEARS)),
    **dict.fromkeys((137, 138), (6, _HOURS)),
    **dict.fromkeys((139, 140), (12, _HOURS)),
}


class Series(NamedTuple):
    """The series of fields that a statistic was computed from.

    Attributes
    ----------
    step
        The step of the first field, in the message's unit of time.
    length
        The length of each field's window, in the message's unit of time.
    interval
        The time from one field to the next, as a count and the code of its unit.
    is_of_one_time_of_day
        Whether a climatology takes only one time of day from each day.
    """

    step: int
    length: int
    interval: tuple[int, int]
    is_of_one_time_of_day: bool = False


def series_of(message: Message, unit: int) -> Series | None:
    """Return the series that a field of edition 1 was computed from, or None for any other time range indicator.

    `unit` is the code of the message's unit of time.
    """
    indicator = message.get("timeRangeIndicator")
    p1 = message.get("P1")
    p2 = message.get("P2")
    if indicator == _CLIMATOLOGY:
        return Series(step=0, length=p2, interval=(1, _YEARS), is_of_one_time_of_day=bool(p1))
    if indicator in _OF_INSTANTS:
        return Series(step=p1, length=0, interval=(p2, unit))
    if message.get("centre") != _NCEP:
        return None
    if indicator in _NCEP_SUCCESSIVE:
        return Series(step=p2, length=p2 - p1, interval=(p2 - p1, unit))
    if indicator in _NCEP_INTERVALS:
        return Series(step=p2, length=p2 - p1, interval=_NCEP_INTERVALS[indicator])
    return None
