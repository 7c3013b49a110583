"""Finding the spacing of a regular series, and the labels that are missing from it.

A *key* is a label as a number. For a date or a duration, it is a count of ticks.
"""

from typing import Any

import numpy as np
import pandas as pd

from virtualref.errors import Remedy, UsageError, option_name
from virtualref.model.grid import ranges

MAX_MISSING = 1_000_000
JITTER = 0.125  # by this share, steps may differ and still be even. Months do so by a little less
SHORTEST_GAP = 1.5  # in steps
_STEADY_STEPS = 3  # so many even steps in a row make a rhythm


def _steps(keys: np.ndarray) -> np.ndarray:
    """Return the steps between ascending keys. One that would overflow is given as the longest that does not."""
    steps = np.diff(keys)
    return np.where(steps < 0, np.iinfo(np.int64).max, steps) if keys.dtype.kind == "i" else steps


def usual_spacing(keys: np.ndarray) -> Any:
    """Return the commonest step between ascending keys, or the median step if none is common.

    Return None if there are fewer than two keys.
    """
    if len(keys) < 2:
        return None
    steps = np.sort(_steps(keys))
    values, counts = np.unique(steps, return_counts=True)
    if 4 * counts.max() >= len(steps):
        return values[counts.argmax()].item()
    return steps[(len(steps) - 1) // 2].item()


def expected_spacing(keys: np.ndarray, first: int = 0) -> Any:
    """Return the usual step of ascending keys, or a shorter one that the keys from the `first` on began with.

    A feed that has lost every other release for long enough has the longer step more often, but is still missing them.

    >>> keys = np.array([0, 6, 12, 18, 30, 42, 54, 66])
    >>> usual_spacing(keys), expected_spacing(keys), expected_spacing(keys, first=3)
    (12, 6, 12)
    """
    usual = usual_spacing(keys)
    steps = _steps(keys[first:])
    if len(steps) < _STEADY_STEPS:
        return usual
    runs = np.lib.stride_tricks.sliding_window_view(steps, _STEADY_STEPS)
    is_steady = np.ptp(runs, axis=1) <= JITTER * runs.min(axis=1)
    if not is_steady.any():
        return usual
    opening = np.sort(runs[is_steady.argmax()])[_STEADY_STEPS // 2].item()
    return opening if usual >= SHORTEST_GAP * opening else usual


def missing_keys(keys: np.ndarray, every: Any) -> np.ndarray:
    """Return the keys that are missing between the first and the last of some ascending keys, at a spacing of `every`.

    >>> missing_keys(np.array([0, 3, 12, 18]), 6), missing_keys(np.array([1, 59, 182, 240]), 60)
    (array([6]), array([119]))
    """
    last = keys[-1].item()  # a Python number, since dates may be further apart than 64-bit nanoseconds count
    if (last - keys[0].item()) / every > MAX_MISSING + len(keys):
        raise UsageError(
            f"more than {MAX_MISSING} labels would be missing.",
            code="limit-exceeded",
            remedies=[
                Remedy("Pass a longer ", option_name("every"), "."),
                Remedy("Look at fewer releases, with ", option_name("since"), "."),
            ],
        )
    phases, counts = np.unique(keys % every, return_counts=True)
    is_mostly_on_grid = 3 * counts.max() >= 2 * len(keys)
    if keys.dtype.kind == "i" and is_mostly_on_grid:  # the other keys are extra releases, or slightly off their time
        first = int(keys[0]) + (int(phases[counts.argmax()]) - int(keys[0])) % every
        grid = first + every * np.arange((last - first) // every + 1)
        after = keys.searchsorted(grid)
        is_near_next = keys[after] <= grid + every // 4
        is_near_previous = (after > 0) & (keys[after - 1] >= grid - every // 4)
        return grid[~(is_near_next | is_near_previous)]
    missing_in_each_gap = np.maximum(np.round(_steps(keys) / every).astype(np.int64) - 1, 0)
    gap, number = ranges(missing_in_each_gap)
    return keys[gap] + (number + 1) * every


def missing_months(dates: list[Any]) -> list[Any] | None:
    """Return the dates that are missing from an ascending monthly series, or None if the series is not monthly.

    It is monthly if its dates keep to one day of the month, apart from the differences in the months' lengths.
    """
    months = np.array([date.year * 12 + date.month - 1 for date in dates])
    days = [date.day for date in dates]
    if len(dates) < 2 or not np.diff(months).all() or max(days) - min(days) > 3:
        return None
    missing = missing_keys(months, expected_spacing(months))
    preceding = months.searchsorted(missing) - 1
    return [
        _move_to_month(dates[position], int(month), max(days))
        for position, month in zip(preceding, missing, strict=True)
    ]


def _move_to_month(like: Any, month: int, latest_day: int) -> Any:
    """Return the date that corresponds to `like` in another month, which is counted from January of the year 0.

    A date near the end of its month moves to `latest_day`, or to the last day of a month that is shorter.
    """
    year, month = divmod(month, 12)
    first = like.replace(year=year, month=month + 1, day=1)
    length = first.days_in_month if isinstance(first, pd.Timestamp) else first.daysinmonth
    day = latest_day if like.day >= 28 else like.day
    return first.replace(day=min(day, length))
