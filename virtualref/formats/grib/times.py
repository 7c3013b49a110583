"""When a field is: its run, and the two ends of its window."""

import calendar
import datetime as dt
from functools import lru_cache, reduce
from typing import NamedTuple

from virtualref.formats.grib.library import Message
from virtualref.formats.grib.series import series_of

Span = tuple[int, int]  # a count, and the code of its unit
SECONDS = {0: 60, 1: 3600, 2: 86400, 10: 10800, 11: 21600, 12: 43200, 13: 1, 14: 900, 15: 1800, 254: 1}  # stepUnits
MONTHS = {3: 1, 4: 12, 5: 120, 6: 360, 7: 1200}
# For a climatology that has no year. It is a leap year, is before all records, and numpy has it in nanoseconds.
YEAR_OF_CLIMATOLOGIES = 1680
_MINUTES_CODE = 0
_SECONDS_CODE = 13
_UNITS_OF_EDITION_1 = {13: 14, 14: 15, 254: _SECONDS_CODE}  # where its code table 4 differs
# means, in edition 1's code table 5. ecCodes gives them no steps
_BEFORE_THE_RUN = 6
_AROUND_THE_RUN = 7
_MISSING = 255
_VERIFYING_TIME = 2  # in code table 1.2
ALONG_ONE_FORECAST = (2, 255)  # of code table 4.11; and missing, which producers leave for the same
_EPOCH = dt.datetime(1970, 1, 1)
_SECOND = dt.timedelta(seconds=1)
_MINUTE = dt.timedelta(minutes=1)
_LONGEST_STEP = dt.timedelta(microseconds=2**63 // 1000)  # 292 years, which is all that nanoseconds count
_NEARLY_A_MONTH = dt.timedelta(days=27)


class Steps(NamedTuple):
    """What leads from a field's run to the start of its window, and to the end."""

    start: tuple[Span, ...]
    end: tuple[Span, ...]
    is_from_valid_time: bool = False  # whether the header's date is not the run, but the time that the end leads to
    is_one_range: bool = False  # whether the window is one stretch of one forecast, whose length must be the stated one


class FieldTimes(NamedTuple):
    run: int  # in seconds since 1970
    start: int  # of the window, in seconds from the run, like its end
    end: int
    is_contradictory: bool


def steps_of(message: Message) -> Steps:
    steps = _steps_in_edition_1(message) if message.get("edition") == 1 else _steps_in_edition_2(message)
    for count, unit in (*steps.start, *steps.end):
        if count is None or not (unit in SECONDS or unit in MONTHS):
            raise ValueError(
                "one of its fields has a time range indicator or a unit of time that neither ecCodes nor virtualref "
                "knows, and so has no step. Setting a known one, as with grib_set, would make it readable"
            )
    return steps


def unit_in_edition_1(message: Message) -> int:
    """Return the unit of a field's P1 and P2, by the code that it has in a `Span`."""
    unit: int = message.get("unitOfTimeRange")
    return _UNITS_OF_EDITION_1.get(unit, unit)


def _steps_in_edition_1(message: Message) -> Steps:
    unit = unit_in_edition_1(message)
    indicator = message.get("timeRangeIndicator")
    if indicator in (_BEFORE_THE_RUN, _AROUND_THE_RUN):
        end = -message.get("P2") if indicator == _BEFORE_THE_RUN else message.get("P2")
        return Steps(((-message.get("P1"), unit),), ((end, unit),))
    if series := series_of(message, unit):
        to_first = ((series.step, unit),)
        return Steps(to_first, to_first)
    # ecCodes would count in whole hours, and fail on less.
    if unit in MONTHS or unit == _SECONDS_CODE:
        message.set("stepUnits", unit)
    elif SECONDS.get(unit, 0) % 3600:
        message.set("stepUnits", _MINUTES_CODE)
    unit = message.get("stepUnits")
    return Steps(((message.get("startStep"), unit),), ((message.get("endStep"), unit),))


def _steps_in_edition_2(message: Message) -> Steps:
    lead = (message.get("forecastTime"), message.get("indicatorOfUnitOfTimeRange"))
    if lead[0] is None or message.get("is_localtime"):  # such a field is valid at its reference time, as an image is
        return Steps((), ())
    to_start = (lead,) if lead[0] else ()
    is_from_valid_time = message.get("significanceOfReferenceTime") == _VERIFYING_TIME
    lengths = message.array("lengthOfTimeRange", int)
    units = message.array("indicatorOfUnitForTimeRange", int)
    if lengths is None or units is None or not lengths.size:
        return Steps(to_start, to_start, is_from_valid_time)
    length = (int(lengths[0]), int(units[0]))  # the outermost range comes first
    is_one_range = lengths.size == 1 and message.get("typeOfTimeIncrement") in ALONG_ONE_FORECAST
    return Steps(to_start, (*to_start, length) if length[0] else to_start, is_from_valid_time, is_one_range)


def steps_by_lengths(message: Message) -> Steps:
    """Return the steps of edition 2 as ecCodes has them, which heeds no stated date, but with calendar months."""
    steps = _steps_in_edition_2(message)
    end = message.get("endStep")
    if message.get("forecastTime") is None or end is None or any(unit in MONTHS for _, unit in steps.end):
        return Steps(steps.start, steps.end)
    return Steps(steps.start, ((end, message.get("stepUnits")),))


def times_of(header: bytes, steps: Steps, end_offset: int | None) -> FieldTimes:
    """Return a field's run, and the start and the end of its window.

    `end_offset` is where the header states the end as a date, if it does. That overrules the steps.
    """
    stated_end = b"" if end_offset is None else header[end_offset : end_offset + 7]
    return _times(_reference_date(header), steps, stated_end)


@lru_cache(maxsize=4096)  # most fields of a file share them
def _times(reference_date: tuple[int, ...], steps: Steps, stated_end: bytes) -> FieldTimes:
    run = _reference_time(*reference_date)
    stated = _stated_end(stated_end) if stated_end else None
    # A stated end that the steps lead to shows that the date is the run after all.
    if steps.is_from_valid_time and stated != reduce(_later, steps.end, run):
        run = reduce(_earlier, reversed(steps.end), run)
    start = reduce(_later, steps.start, run)
    end = reduce(_later, steps.end, run)
    is_contradictory = False
    if stated is not None and abs(stated - end) >= _MINUTE and not _is_left_over(stated, run, start, steps):
        if stated == start:  # NDFD's forecast time is that of the end
            start = reduce(_earlier, steps.end[len(steps.start) :], stated)
        else:
            is_contradictory = steps.is_one_range
        end = stated
    if abs(end - run) > _LONGEST_STEP:
        days = (end - run).days
        raise ValueError(f"one of its fields has a step of {days} days, which xarray cannot hold. Correct it")
    return FieldTimes((run - _EPOCH) // _SECOND, (start - run) // _SECOND, (end - run) // _SECOND, is_contradictory)


def _is_left_over(end: dt.datetime, run: dt.datetime, start: dt.datetime, steps: Steps) -> bool:
    """Tell whether a stated end cannot be this window's, but is the run's date or that of a message that was copied."""
    lasts_months = any(unit in MONTHS for _, unit in steps.end[len(steps.start) :])
    earliest = start + _NEARLY_A_MONTH if lasts_months else start
    return end < earliest or abs(end - run) < _MINUTE


def _stated_end(date: bytes) -> dt.datetime | None:
    month, day, hour, minute, second = date[2:]
    try:
        return dt.datetime(int.from_bytes(date[:2]), month, day, hour, minute, second)
    except ValueError:
        return None


def _reference_date(header: bytes) -> tuple[int, ...]:
    """Return the run to the minute, as ecCodes' dataDate and dataTime have it."""
    if header[7] == 2:
        year = int.from_bytes(header[28:30])
        month, day, hour, minute = header[30:34]
    else:
        year = (header[32] - 1) * 100 + header[20]
        month, day, hour, minute = header[21:25]
        if header[20] == _MISSING:
            year = YEAR_OF_CLIMATOLOGIES
            day = 1 if day == _MISSING else day  # that of a month
    return year, month, day, hour, minute


def _reference_time(year: int, month: int, day: int, hour: int, minute: int) -> dt.datetime:
    try:
        return dt.datetime(year, month, day, hour, minute)
    except ValueError as error:
        date = f"{year}-{month:02}-{day:02} {hour:02}:{minute:02}"
        raise ValueError(f"one of its fields is of {date}, which is no date. Correct it, as with grib_set") from error


def _earlier(time: dt.datetime, span: Span) -> dt.datetime:
    count, unit = span
    return _later(time, (-count, unit))


def _later(time: dt.datetime, span: Span) -> dt.datetime:
    """Add a span. Months follow the calendar, whereas ecCodes' steps give each 30 days."""
    count, unit = span
    try:
        if unit in SECONDS:
            return time + count * SECONDS[unit] * _SECOND
        year, month = divmod(time.year * 12 + time.month - 1 + count * MONTHS[unit], 12)
        return time.replace(year, month + 1, min(time.day, calendar.monthrange(year, month + 1)[1]))
    except (OverflowError, ValueError) as error:
        raise ValueError(f"one of its fields has a step of {count}, which leads to no date. Correct it") from error
