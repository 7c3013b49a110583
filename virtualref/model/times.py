"""Times and durations as exact integers, so that files with different units can share one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.chunks import Ints

NAT = np.iinfo(np.int64).min
DURATION = "duration"  # stands in for the calendar of a timedelta
UNSEEN = ""  # the unit of times that were never read, which go with any
GREGORIAN = ("standard", "proleptic_gregorian")
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}


def canonical_calendar(name: Any) -> str:
    spelled = str(name or "standard").lower()
    return _ALIASES.get(spelled, spelled)


class TimeUnits(NamedTuple):
    """A way of counting time in int64 ticks: `unit`s since the first of January of `epoch`."""

    calendar: str
    unit: str = "ns"
    epoch: int = 1970
    cftime: bool = False  # whether xarray gives these times as cftime objects, not datetime64

    @classmethod
    def fitting(cls, values: np.ndarray, calendar: str) -> "TimeUnits":
        """The coarsest units that count decoded `values` exactly."""
        time_units = cls(calendar)
        if values.dtype == object:
            years = [time.year for time in values.flat if time is not None]
            # xarray passes cftime a float64, so fine units are exact only near their epoch.
            time_units = cls(calendar, "us", max(years[0] // 100 * 100, 1) if years else 1970, cftime=True)
        ticks = time_units.ticks(values)
        ticks = ticks[ticks != NAT]
        step = NANOSECONDS[time_units.unit]
        unit = next(unit for unit, size in NANOSECONDS.items() if not (ticks % (size // step)).any())
        return time_units._replace(unit=unit)

    @classmethod
    def common(cls, all_units: Sequence["TimeUnits"]) -> "TimeUnits":
        """Units that count all that these do. Raises ValueError if there are none."""
        lead = next((own for own in all_units if own.cftime), all_units[0])
        for own in all_units:
            # Within datetime64's range the two Gregorian calendars name every day alike.
            alike = not own.cftime and own.calendar in GREGORIAN and lead.calendar in GREGORIAN
            if own.calendar != lead.calendar and not alike:
                raise ValueError("the calendars differ")
        unit = min((own.unit or lead.finest.unit for own in all_units), key=NANOSECONDS.__getitem__)
        if lead.cftime and unit == "ns":
            raise ValueError("nanoseconds cannot be kept beside dates outside the years 1678 to 2261")
        return lead._replace(unit=unit)

    @property
    def finest(self) -> "TimeUnits":
        """The units that such labels are kept in."""
        return self._replace(unit="us" if self.cftime else "ns", epoch=1970)

    @property
    def attrs(self) -> dict[str, Any]:
        """The CF attributes of an array of ticks."""
        if self.calendar == DURATION:
            return {"units": _UNIT_NAMES[self.unit], "dtype": "timedelta64[ns]"}
        return {"units": f"{_UNIT_NAMES[self.unit]} since {self.epoch:04}-01-01", "calendar": self.calendar}

    def ticks(self, values: np.ndarray) -> Ints:
        """Decoded times as ticks; NaT and None become NAT. Raises ValueError unless that is exact."""
        if values.dtype.kind in "mM":
            unit = np.datetime_data(values.dtype)[0]
            return self.convert(values.view(np.int64), self._replace(unit=unit, epoch=1970))
        import cftime

        # type: ignore[call-overload]
        ticks = np.full(values.shape, NAT)
        known = np.not_equal(values, None)
        if known.any():
            ticks[known] = cftime.date2num(values[known], "microseconds since 1970-01-01", self.calendar)
        return self.convert(ticks, self._replace(unit="us", epoch=1970))

    def convert(self, ticks: Ints, time_units: "TimeUnits") -> Ints:
        """Ticks in other units as ticks in these. Raises ValueError unless that is exact."""
        old = NANOSECONDS[time_units.unit]
        new = NANOSECONDS[self.unit]
        if old == new and time_units.epoch == self.epoch:
            return ticks
        known = ticks != NAT
        counted = np.where(known, ticks, 0)
        if old > new:
            exact = not (np.abs(counted) > np.iinfo(np.int64).max // (old // new)).any()
            counted = counted * (old // new)
        else:
            exact = not (counted % (new // old)).any()
            counted = counted // (new // old)
        if not exact:
            raise ValueError(f"its times cannot be counted exactly in 64-bit {_UNIT_NAMES[self.unit]}")
        shift = (self._year_start(time_units.epoch) - self._year_start(self.epoch)) * (10**9 // new)
        return np.where(known, counted + shift, NAT)

    def times(self, ticks: Ints) -> np.ndarray:
        """Ticks as datetime64, timedelta64 or cftime objects; a missing cftime is NaN, as in `xarray.concat`."""
        if not self.cftime:
            return self.finest.convert(ticks, self).view("m8[ns]" if self.calendar == DURATION else "M8[ns]")
        import cftime

        times = np.full(ticks.shape, np.nan, object)
        known = ticks != NAT
        if known.any():
            times[known] = cftime.num2date(ticks[known], self.attrs["units"], self.calendar)
        return times

    def _year_start(self, year: int) -> int:
        """Seconds from 1970 to the start of `year`."""
        if year == 1970:
            return 0
        import cftime

        start = cftime.datetime(year, 1, 1, calendar=self.calendar)
        return int(cftime.date2num(start, "seconds since 1970-01-01", self.calendar))
