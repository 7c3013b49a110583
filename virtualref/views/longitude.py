"""Selecting by longitude, where labels that are 360 degrees apart are one meridian.

A function that returns positions returns None where xarray's own selection is right, or raises the right error.
The *seam* is where the labels start again, as between 359 and 0. The *unwrapped* labels have whole turns added so that
they only rise or only fall.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from virtualref.errors import Remedy, UsageError, Wording
from virtualref.model.chunks import Ints
from virtualref.model.stored import Attrs, split_path

TURN = 360.0
_LEAST_ROUNDING = 1e-9  # in degrees
Select = Callable[[np.ndarray, Any], Ints]  # xarray's selection: the positions of an indexer among some labels

_is_eastward = re.compile(r"(?i)degrees?[_ ]?(east|e)").fullmatch  # the spellings that CF lists, and with a space
_is_degrees = re.compile(r"(?i)deg(rees?)?|°").fullmatch
_is_usual_name = re.compile(r"(?i)(\w*_|[rxg])?(lon|long|longitude)s?(_\w*|\d+)?").fullmatch


def is_longitude(path: str, attrs: Attrs, labels: np.ndarray) -> bool:
    """Return whether a coordinate is a longitude in degrees. Its name alone does not show that."""
    units = str(attrs.get("units", "")).strip()
    has_standard_name = str(attrs.get("standard_name")) in ("longitude", "grid_longitude")
    has_usual_name = bool(_is_usual_name(split_path(path)[1]))
    if units:
        return bool(_is_eastward(units) or (_is_degrees(units) and (has_standard_name or has_usual_name)))
    return has_standard_name or (has_usual_name and _is_one_turn(labels))


def _is_one_turn(labels: np.ndarray) -> bool:
    """Return whether labels go once around the globe: to within one step of 360 degrees from their lowest."""
    if labels.dtype.kind not in "iuf" or len(labels) < 2:
        return False
    unwrapped = np.sort(labels.astype(float))
    return bool(np.ptp(unwrapped) <= TURN + _rounding(labels)) and _is_global(unwrapped, _rounding(labels))


def _is_global(unwrapped: np.ndarray, rounding: float) -> bool:
    """Return whether ordered longitudes are global: the gap at their seam is no wider than their largest step."""
    if len(unwrapped) < 2:
        return False
    gap_at_seam = TURN - np.ptp(unwrapped)
    return bool(gap_at_seam <= np.abs(np.diff(unwrapped)).max() + 2 * rounding)


def wrapped_positions(labels: np.ndarray, indexer: Any, select: Select, *, is_exact: bool) -> Ints | None:
    """Return the positions of a scalar, a list or a slice of longitudes, or None to leave the selection to xarray.

    `is_exact` is false if `select` uses a method, such as "nearest".
    """
    if labels.dtype.kind not in "iuf" or not len(labels) or not np.isfinite(labels).all():
        return None
    if isinstance(indexer, slice):
        return _slice_positions(labels, indexer) if is_exact else None
    wanted = np.asarray(indexer)
    if wanted.dtype.kind not in "iuf" or wanted.ndim > 1 or not wanted.size or not np.isfinite(wanted).all():
        return None
    wanted = _match_whole_turns(labels, wanted.astype(float))
    if is_exact:
        return select(labels, wanted)
    return _inexact_positions(labels, wanted, select)


def _rounding(labels: np.ndarray) -> float:
    """Return by how many degrees a label may differ from the same meridian a turn away."""
    if labels.dtype.kind != "f":
        return _LEAST_ROUNDING
    return max(float(np.spacing(labels.dtype.type(TURN))), _LEAST_ROUNDING)


def _as_stored(labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Round longitudes to the precision of the labels, as xarray does before it looks for them."""
    return wanted.astype(labels.dtype).astype(float) if labels.dtype.kind == "f" else wanted


def _match_whole_turns(labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Replace each longitude that is not a label with the label that is whole turns away from it, if there is one."""
    ordered = labels[np.argsort(labels.astype(float) % TURN)].astype(float)
    after = np.searchsorted(ordered % TURN, wanted % TURN)
    is_settled = np.isin(_as_stored(labels, wanted), ordered)
    for neighbour in (ordered[after - 1], ordered[after % len(ordered)]):
        turns = np.round((neighbour - wanted) / TURN)
        is_same = ~is_settled & (turns != 0) & (np.abs(wanted + turns * TURN - neighbour) <= _rounding(labels))
        wanted = np.where(is_same, neighbour, wanted)
        is_settled |= is_same
    return wanted


def _unwrap(labels: np.ndarray) -> np.ndarray | None:
    """Return the labels so that they only rise or only fall, with 350, 0, 10 as 350, 360, 370; None if they cannot."""
    for unwrapped in (labels.astype(float), np.unwrap(labels.astype(float), period=TURN)):
        steps = np.diff(unwrapped)
        if (steps > 0).all() or (steps < 0).all():
            return unwrapped
    return None


def _move_near_grid(unwrapped: np.ndarray, wanted: Any) -> np.ndarray:
    """Move the longitudes that lie outside a grid by whole turns, to within half a turn of its middle."""
    low = unwrapped.min()
    high = unwrapped.max()
    turns = np.round((wanted - (low + high) / 2) / TURN)
    return np.where((wanted < low) | (wanted > high), wanted - turns * TURN, wanted)


def _inexact_positions(labels: np.ndarray, wanted: np.ndarray, select: Select) -> Ints | None:
    """Return the positions that a method such as "nearest" finds, looking across the seam of a global grid."""
    unwrapped = _unwrap(labels)
    if unwrapped is None:
        return None
    is_monotonic = (unwrapped == labels).all()
    if is_monotonic and ((unwrapped.min() <= wanted) & (wanted <= unwrapped.max())).all():
        return select(labels, wanted)
    wanted = _move_near_grid(unwrapped, _as_stored(labels, wanted))
    positions = np.arange(len(unwrapped))
    if _is_global(unwrapped, _rounding(labels)):
        # Each end of the grid is followed by the other.
        turn = np.copysign(TURN, unwrapped[-1] - unwrapped[0])
        copies = np.concatenate([unwrapped - turn, unwrapped, unwrapped + turn])
        is_kept = (copies < unwrapped.min() - _rounding(labels)) | (copies > unwrapped.max() + _rounding(labels))
        is_kept[len(unwrapped) : 2 * len(unwrapped)] = True
        unwrapped = copies[is_kept]
        positions = np.tile(positions, 3)[is_kept]
    return np.asarray(positions[select(unwrapped, wanted)])


def _slice_positions(labels: np.ndarray, indexer: slice) -> Ints | None:
    """Return the positions in a slice of longitudes that may cross the seam, or None to leave it to xarray."""
    unwrapped = _unwrap(labels)
    if unwrapped is None or not _is_numeric_slice(indexer):
        return None
    step = 1 if indexer.step is None else indexer.step
    is_monotonic = bool((unwrapped == labels).all())

    # Multiplied by `sign`, the labels rise in the order in which the slice runs through them.
    positions = np.arange(len(unwrapped))[:: np.sign(step)]
    sign = int(np.sign(step)) * (-1 if unwrapped[-1] < unwrapped[0] else 1)
    start = None if indexer.start is None else sign * float(indexer.start)
    stop = None if indexer.stop is None else sign * float(indexer.stop)
    if start is None:
        arc = (sign * unwrapped[positions[0]], sign * _move_only_end(unwrapped, labels, float(indexer.stop)))
    elif stop is None:
        arc = (sign * _move_only_end(unwrapped, labels, float(indexer.start)), sign * unwrapped[positions[-1]])
    elif start <= stop:
        arc = (start, stop)
    elif sign > 0 and TURN / 2 <= start - stop < TURN:  # eastwards over the seam, as from 350 to 10
        arc = (start, stop + TURN)
    else:
        _check_backward_slice(unwrapped, labels, indexer, sign)
        return None
    unwrapped = sign * unwrapped[positions]
    taken = _positions_on_arc(unwrapped, *arc, _rounding(labels))
    low = -np.inf if start is None else start - _rounding(labels)
    high = np.inf if stop is None else stop + _rounding(labels)
    taken_by_xarray = np.flatnonzero((unwrapped >= low) & (unwrapped <= high))
    if is_monotonic and np.array_equal(np.sort(taken), taken_by_xarray):
        return None
    return positions[taken[:: abs(step)]]


def _is_numeric_slice(indexer: slice) -> bool:
    """Return whether a slice has at least one end, only finite numbers as its ends, and a valid step."""
    ends = [np.asarray(end) for end in (indexer.start, indexer.stop) if end is not None]
    has_numeric_ends = all(end.dtype.kind in "iuf" and not end.ndim and np.isfinite(end) for end in ends)
    has_valid_step = indexer.step is None or (isinstance(indexer.step, int | np.integer) and indexer.step != 0)
    return bool(ends and has_numeric_ends and has_valid_step)


def _format_slice(start: float, stop: float) -> Wording:
    """Format a range of longitudes as a user would write it."""
    return Wording.either(python=f"slice({start:.10g}, {stop:.10g})", command=f"{start:.10g}..{stop:.10g}")


def _check_backward_slice(unwrapped: np.ndarray, labels: np.ndarray, indexer: slice, sign: int) -> None:
    """Raise UsageError if a slice against the grid's direction may mean either of two ways round the globe.

    `sign` is 1 if slices run eastwards, and -1 if they run westwards.
    """
    start = float(indexer.start)
    stop = float(indexer.stop)
    if not (unwrapped == labels).all() and np.isin([start, stop], labels).all():
        return  # xarray takes what lies between the two labels
    width = (sign * (stop - start)) % TURN
    is_in_order = sign * _move_near_grid(unwrapped, start) <= sign * _move_near_grid(unwrapped, stop)
    if is_in_order or width <= TURN / 2:
        direction = "eastwards" if sign > 0 else "westwards"
        other_stop = start + sign * width
        raise UsageError(
            f"the longitudes from {start:.10g} to {stop:.10g} may mean either way round the globe, since a slice runs "
            f"{direction} on this grid.",
            code="invalid-selection",
            remedies=[
                Remedy("For the longitudes between the two numbers, write ", _format_slice(stop, start), "."),
                Remedy("For the other way round, write ", _format_slice(start, other_stop), "."),
            ],
        )


def _move_only_end(unwrapped: np.ndarray, labels: np.ndarray, end: float) -> float:
    """Move the only end of a slice by whole turns to where it lies on the grid, unless it is a plain bound.

    It is moved if it then lies within the grid, or if it follows another convention than the grid, such as -10 on
    a grid from 0 to 360.
    """
    if not -TURN / 2 < end < TURN:
        return end
    moved = float(_move_near_grid(unwrapped, end))
    is_western = end < 0 and labels.max() > TURN / 2
    is_past_half = end > TURN / 2 and labels.min() < 0
    is_within_grid = unwrapped.min() < moved < unwrapped.max()
    return moved if is_western or is_past_half or is_within_grid else end


def _positions_on_arc(unwrapped: np.ndarray, start: float, stop: float, rounding: float) -> Ints:
    """Return the positions of the rising labels that lie from `start` to `stop`, in that order."""
    is_direct = (unwrapped >= start) & (unwrapped <= stop)
    distance = (unwrapped - start + rounding) % TURN - rounding
    is_taken = is_direct | ((start <= stop) & (distance <= stop - start + rounding))

    # A grid may have a meridian twice, as 0 and 360. It is taken once, unless the slice names both.
    is_repeat = unwrapped >= unwrapped[0] + TURN - rounding
    for repeat in np.flatnonzero(is_repeat & is_taken).tolist():
        for twin in np.flatnonzero(is_taken & (np.abs(unwrapped[repeat] - TURN - unwrapped) <= rounding)).tolist():
            if not is_direct[repeat]:
                is_taken[repeat] = False
            elif not is_direct[twin]:
                is_taken[twin] = False
    taken = np.flatnonzero(is_taken)
    return taken[np.argsort(distance[taken], kind="stable")]
