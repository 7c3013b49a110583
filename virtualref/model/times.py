"""Dates and durations as exact integers, so that files with different units of time can share one unit.

Such an integer is called a tick. `TimeUnits` says what the ticks count.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.chunks import Ints

NAT = np.iinfo(np.int64).min  # the tick of a missing time, as in numpy
DURATION = "duration"  # takes the place of the calendar for a timedelta
UNSEEN = ""  # the unit of times that were never read. It is compatible with every other unit
GREGORIAN = ("standard", "proleptic_gregorian")  # the calendars that datetime64 can represent
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in each unit, the coarsest first
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_CALENDAR_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}


def canonical_calendar(name: object) -> str:
    """Return the one name that is used here for a CF calendar. No name at all means the standard calendar."""
    lower_case = str(name or "standard").lower()
    return _CALENDAR_ALIASES.get(lower_case, lower_case)


class TimeUnits(NamedTuple):
    """A way of counting time in 64-bit integers: so many units since the first of January of a year.

    Attributes
    ----------
    calendar
        The CF calendar, or DURATION.
    unit
        The length of one tick: "s", "ms", "us", "ns" or UNSEEN.
    epoch
        The year at whose start the count is 0.
    cftime
        Whether xarray gives these times as cftime objects, and not as datetime64.
    """

    calendar: str
    unit: str = "ns"
    epoch: int = 1970
    cftime: bool = False

    @classmethod
    def fitting(cls, values: np.ndarray, calendar: str) -> "TimeUnits":
        """Return the coarsest units that count some decoded times exactly."""
        finest = cls(calendar)
        if values.dtype == object:
            # xarray passes cftime a float64, so fine units are exact only near their epoch.
            years = [time.year for time in values.flat if time is not None]
            century = max(years[0] // 100 * 100, 1) if years else 1970
            finest = cls(calendar, "us", epoch=century, cftime=True)
        ticks = finest.ticks(values)
        ticks = ticks[ticks != NAT]
        tick_size = NANOSECONDS[finest.unit]
        exact_units = (unit for unit, size in NANOSECONDS.items() if not (ticks % (size // tick_size)).any())
        return finest._replace(unit=next(exact_units))

    @classmethod
    def common(cls, all_units: Sequence["TimeUnits"]) -> "TimeUnits":
        """Return units that can count every time that any of the given units can. Raise ValueError if none can."""
        leading = next((units for units in all_units if units.cftime), all_units[0])
        for units in all_units:
            # Within the range of datetime64, the two Gregorian calendars give every day the same date.
            is_equivalent = not units.cftime and units.calendar in GREGORIAN and leading.calendar in GREGORIAN
            if units.calendar != leading.calendar and not is_equivalent:
                raise ValueError("the calendars differ")
        unit_names = [leading.finest.unit if units.unit == UNSEEN else units.unit for units in all_units]
        finest_unit = min(unit_names, key=NANOSECONDS.__getitem__)
        if leading.cftime and finest_unit == "ns":
            raise ValueError("nanoseconds cannot be kept beside dates outside the years 1678 to 2261")
        return leading._replace(unit=finest_unit)

    @property
    def finest(self) -> "TimeUnits":
        """The finest units in this calendar, counted from 1970. Labels are stored in these."""
        return self._replace(unit="us" if self.cftime else "ns", epoch=1970)

    @property
    def attrs(self) -> dict[str, Any]:
        """The CF attributes with which xarray decodes an array of these ticks."""
        if self.calendar == DURATION:
            return {"units": _UNIT_NAMES[self.unit], "dtype": "timedelta64[ns]"}
        return {"units": f"{_UNIT_NAMES[self.unit]} since {self.epoch:04}-01-01", "calendar": self.calendar}

    def ticks(self, values: np.ndarray) -> Ints:
        """Convert decoded times to ticks. NaT and None become NAT. Raise ValueError if a time would be rounded."""
        if values.dtype.kind in "mM":
            unit, _ = np.datetime_data(values.dtype)
            return self.convert(values.view(np.int64), self._replace(unit=unit, epoch=1970))
        import cftime

        microseconds = np.full(values.shape, NAT)
        is_known = np.not_equal(values, np.array(None))
        if is_known.any():
            microseconds[is_known] = cftime.date2num(values[is_known], "microseconds since 1970-01-01", self.calendar)
        return self.convert(microseconds, self._replace(unit="us", epoch=1970))

    def convert(self, ticks: Ints, time_units: "TimeUnits") -> Ints:
        """Convert ticks that count in `time_units` to these units. Raise ValueError if they would round or overflow."""
        old_size = NANOSECONDS[time_units.unit]
        new_size = NANOSECONDS[self.unit]
        if old_size == new_size and time_units.epoch == self.epoch:
            return ticks
        is_known = ticks != NAT
        counts = np.where(is_known, ticks, 0)
        if old_size > new_size:
            factor = old_size // new_size
            is_exact = not (np.abs(counts) > np.iinfo(np.int64).max // factor).any()
            counts = counts * factor
        else:
            divisor = new_size // old_size
            is_exact = not (counts % divisor).any()
            counts = counts // divisor
        if not is_exact:
            raise ValueError(f"its times cannot be counted exactly in 64-bit {_UNIT_NAMES[self.unit]}")
        seconds_between_epochs = self._year_start(time_units.epoch) - self._year_start(self.epoch)
        shift = seconds_between_epochs * (NANOSECONDS["s"] // new_size)
        return np.where(is_known, counts + shift, NAT)

    def times(self, ticks: Ints) -> np.ndarray:
        """Convert ticks to datetime64, timedelta64 or cftime objects.

        A missing cftime object is NaN, as in the result of `xarray.concat`.
        """
        if not self.cftime:
            nanoseconds = self.finest.convert(ticks, self)
            return nanoseconds.view("m8[ns]" if self.calendar == DURATION else "M8[ns]")
        import cftime

        times = np.full(ticks.shape, np.nan, object)
        is_known = ticks != NAT
        if is_known.any():
            times[is_known] = cftime.num2date(ticks[is_known], self.attrs["units"], self.calendar)
        return times

    def _year_start(self, year: int) -> int:
        """Return the seconds from the start of 1970 to the start of a year, in this calendar."""
        if year == 1970:
            return 0
        import cftime

        start = cftime.datetime(year, 1, 1, calendar=self.calendar)
        return int(cftime.date2num(start, "seconds since 1970-01-01", self.calendar))
