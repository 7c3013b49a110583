"""Lead times as ticks, in a unit in which neither they nor the valid times overflow."""

import numpy as np

from virtualref.errors import Remedy, UsageError, option_name
from virtualref.model.chunks import Ints
from virtualref.model.times import NANOSECONDS, NAT, TimeUnits
from virtualref.views.labels import Dates

_MOST_TICKS = 2.0**63 * (1 - 1e-12)  # a little less than int64 holds, since it is compared with rounded numbers


def from_valid_times(starts: Dates, valid: Dates) -> tuple[Dates, Ints]:
    """Calculate lead times from valid times, which lie along the runs and then along the lead times.

    Return the runs' starts, converted to microseconds if nanoseconds would overflow, and the lead times in those ticks.
    """
    if starts.units.cftime or valid.units.cftime:
        calendar = (starts if starts.units.cftime else valid).units.calendar
        starts = _in_microseconds(starts, calendar)
        valid = _in_microseconds(valid, calendar)
    is_known = (valid.ticks != NAT) & (starts.ticks != NAT)[:, np.newaxis]
    approximate_leads = np.where(is_known, valid.ticks.astype(float) - starts.ticks[:, np.newaxis], 0)
    if not starts.units.cftime and (np.abs(approximate_leads) > _MOST_TICKS).any():
        return from_valid_times(_in_microseconds(starts, starts.units.calendar), valid)
    return starts, np.where(is_known, valid.ticks - starts.ticks[:, np.newaxis], NAT)


def from_durations(starts: Dates, durations: np.ndarray, unit: int, name: str) -> tuple[Dates, Ints]:
    """Convert the durations in the variable `name` to lead times. If they are bare numbers, each counts `unit` ns.

    Return the runs' starts, converted to microseconds if nanoseconds would overflow, and the lead times in those ticks.
    """
    if durations.dtype.kind == "m":
        unit = NANOSECONDS[np.datetime_data(durations.dtype)[0]]
        is_known = ~np.isnat(durations)
        counts = np.where(is_known, durations.view(np.int64), 0)
    else:
        is_known = ~np.isnan(durations)
        counts = np.where(is_known, durations, 0)
    if not starts.units.cftime and not _fits(starts, counts, unit):
        starts = _in_microseconds(starts, starts.units.calendar)
    if not _fits(starts, counts, unit):
        longest = counts.flat[np.abs(counts).argmax()]
        mask_it = Remedy(
            "If that stands for a missing value, give it as the variable's _FillValue, with the setting ",
            option_name("set_attrs"),
            ".",
        )
        raise UsageError(
            f"{name!r} has the lead time {longest}, which leads to no date.",
            code="not-a-forecast",
            facts={"variable": name},
            remedies=[mask_it],
        )
    return starts, np.where(is_known, _in_ticks(counts, unit, starts.tick), NAT)


def _fits(starts: Dates, counts: np.ndarray, unit: int) -> bool:
    """Return whether 64-bit ticks can hold each lead time and each valid time."""
    leads = counts.astype(float) * (unit / starts.tick)
    known = starts.ticks[starts.ticks != NAT]
    latest = leads.max(initial=0) + known.max(initial=0)
    earliest = leads.min(initial=0) + known.min(initial=0)
    return bool(latest < _MOST_TICKS and earliest > -_MOST_TICKS)


def _in_ticks(counts: np.ndarray, unit: int, tick: int) -> Ints:
    """Convert counts of `unit` nanoseconds to those of `tick` nanoseconds."""
    if counts.dtype.kind != "f":
        integers = counts.astype(np.int64)
        return integers * (unit // tick) if unit >= tick else integers // (tick // unit)
    # Floats are rounded to the precision that they have, up to a second: a third of an hour is 20 minutes.
    exact = counts.astype(float) * (unit / tick)
    digits = np.ceil(np.log10(np.abs(exact) * np.finfo(counts.dtype).eps + 1))
    grain = np.minimum(10 ** digits.astype(np.int64), 10**9 // tick)
    return np.round(exact / grain).astype(np.int64) * grain


def _in_microseconds(dates: Dates, calendar: str) -> Dates:
    """Return dates in the ticks of cftime objects, which xarray gives for dates that nanoseconds cannot count."""
    units = TimeUnits(calendar, "us", cftime=True)
    return Dates(np.where(dates.ticks == NAT, NAT, dates.ticks // (NANOSECONDS["us"] // dates.tick)), units)
