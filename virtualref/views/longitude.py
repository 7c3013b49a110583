"""Selecting by longitude, where labels that are 360 degrees apart are one meridian.

Each function gives positions, or None where xarray's own selection is right or is the error to show.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from virtualref.errors import UsageError
from virtualref.model.chunks import Ints
from virtualref.model.stored import Attrs, split_path

TURN = 360.0
Select = Callable[[np.ndarray, Any], Ints]  # xarray's selection: the positions of an indexer among some labels

_is_eastward = re.compile(r"(?i)degrees?[_ ]?(east|e)").fullmatch  # the spellings that CF lists, and with a space
_is_degrees = re.compile(r"(?i)deg(rees?)?|°").fullmatch
_is_usual_name = re.compile(r"(?i)(\w*_|[rxg])?(lon|long|longitude)s?(_\w*|\d+)?").fullmatch


def is_longitude(path: str, attrs: Attrs, labels: np.ndarray) -> bool:
    """Tell whether a coordinate is a longitude in degrees. Its name alone does not show that."""
    units = str(attrs.get("units", "")).strip()
    has_standard_name = str(attrs.get("standard_name")) in ("longitude", "grid_longitude")
    has_usual_name = bool(_is_usual_name(split_path(path)[1]))
    if units:
        return bool(_is_eastward(units) or (_is_degrees(units) and (has_standard_name or has_usual_name)))
    return has_standard_name or (has_usual_name and _is_one_turn(labels))


def _is_one_turn(labels: np.ndarray) -> bool:
    """Tell whether labels reach to within a step of 360 from their lowest, and no further."""
    if labels.dtype.kind not in "iuf" or len(labels) < 2:
        return False
    line = np.sort(labels.astype(float))
    return bool(np.ptp(line) <= TURN + _rounding(labels)) and _goes_round(line, _rounding(labels))


def _goes_round(line: np.ndarray, rounding: float) -> bool:
    """Tell whether ordered longitudes leave no wider a space at their seam than between two of them."""
    return len(line) > 1 and bool(TURN - np.ptp(line) <= np.abs(np.diff(line)).max() + 2 * rounding)


def wrapped_positions(labels: np.ndarray, indexer: Any, select: Select, *, is_exact: bool) -> Ints | None:
    """Return the positions of a scalar, a list or a slice of longitudes. Without `is_exact`, `select` has a method."""
    if labels.dtype.kind not in "iuf" or not len(labels) or not np.isfinite(labels).all():
        return None
    if isinstance(indexer, slice):
        return _slice_positions(labels, indexer) if is_exact else None
    wanted = np.asarray(indexer)
    if wanted.dtype.kind not in "iuf" or wanted.ndim > 1 or not wanted.size or not np.isfinite(wanted).all():
        return None
    wanted = _as_own_labels(labels, wanted.astype(float))
    if is_exact:
        return select(labels, wanted)
    return _inexact_positions(labels, wanted, select)


def _rounding(labels: np.ndarray) -> float:
    """Return by how many degrees a label may differ from the same meridian a turn away."""
    return max(float(np.spacing(labels.dtype.type(TURN))), 1e-9) if labels.dtype.kind == "f" else 1e-9


def _as_stored(labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Round longitudes to the precision of the labels, as xarray does before it looks for them."""
    return wanted.astype(labels.dtype).astype(float) if labels.dtype.kind == "f" else wanted


def _as_own_labels(labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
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


def _unwrapped(labels: np.ndarray) -> np.ndarray | None:
    """Return the labels so that they only rise or only fall, with 350, 0, 10 as 350, 360, 370; None if they cannot."""
    for line in (labels.astype(float), np.unwrap(labels.astype(float), period=TURN)):
        steps = np.diff(line)
        if (steps > 0).all() or (steps < 0).all():
            return line
    return None


def _near_grid(line: np.ndarray, wanted: Any) -> np.ndarray:
    """Move the longitudes that lie outside a grid by whole turns, to within half a turn of its middle."""
    low = line.min()
    high = line.max()
    turns = np.round((wanted - (low + high) / 2) / TURN)
    return np.where((wanted < low) | (wanted > high), wanted - turns * TURN, wanted)


def _inexact_positions(labels: np.ndarray, wanted: np.ndarray, select: Select) -> Ints | None:
    line = _unwrapped(labels)
    if line is None:
        return None
    is_monotonic = (line == labels).all()
    if is_monotonic and ((line.min() <= wanted) & (wanted <= line.max())).all():
        return select(labels, wanted)
    wanted = _near_grid(line, _as_stored(labels, wanted))
    positions = np.arange(len(line))
    if _goes_round(line, _rounding(labels)):
        # Each end of the grid is followed by the other.
        turn = np.copysign(TURN, line[-1] - line[0])
        copies = np.concatenate([line - turn, line, line + turn])
        is_kept = (copies < line.min() - _rounding(labels)) | (copies > line.max() + _rounding(labels))
        is_kept[len(line) : 2 * len(line)] = True
        line = copies[is_kept]
        positions = np.tile(positions, 3)[is_kept]
    return np.asarray(positions[select(line, wanted)])


def _slice_positions(labels: np.ndarray, indexer: slice) -> Ints | None:
    line = _unwrapped(labels)
    step = 1 if indexer.step is None else indexer.step
    ends = [np.asarray(end) for end in (indexer.start, indexer.stop) if end is not None]
    is_numeric = all(end.dtype.kind in "iuf" and not end.ndim and np.isfinite(end) for end in ends)
    if line is None or not ends or not is_numeric or not isinstance(step, int | np.integer) or not step:
        return None
    is_monotonic = bool((line == labels).all())

    # From here on the slice runs through rising labels.
    positions = np.arange(len(line))[:: np.sign(step)]
    sign = int(np.sign(step)) * (-1 if line[-1] < line[0] else 1)
    start = None if indexer.start is None else sign * float(indexer.start)
    stop = None if indexer.stop is None else sign * float(indexer.stop)
    if start is None:
        arc = (sign * line[positions[0]], sign * _open_end(line, labels, float(indexer.stop)))
    elif stop is None:
        arc = (sign * _open_end(line, labels, float(indexer.start)), sign * line[positions[-1]])
    elif start <= stop:
        arc = (start, stop)
    elif sign > 0 and TURN / 2 <= start - stop < TURN:  # eastwards over the seam, as from 350 to 10
        arc = (start, stop + TURN)
    else:
        _check_backward_slice(line, labels, indexer, sign)
        return None
    line = sign * line[positions]
    taken = _along_arc(line, *arc, _rounding(labels))
    low = -np.inf if start is None else start - _rounding(labels)
    high = np.inf if stop is None else stop + _rounding(labels)
    if is_monotonic and np.array_equal(np.sort(taken), np.flatnonzero((line >= low) & (line <= high))):
        return None
    return positions[taken[:: abs(step)]]


def _check_backward_slice(line: np.ndarray, labels: np.ndarray, indexer: slice, sign: int) -> None:
    """Raise UsageError if a slice against the grid's direction may mean either of two ways round the globe.

    `sign` is 1 if slices run eastwards, and -1 if they run westwards.
    """
    start = float(indexer.start)
    stop = float(indexer.stop)
    if not (line == labels).all() and np.isin([start, stop], labels).all():
        return  # xarray takes what lies between the two labels
    width = (sign * (stop - start)) % TURN
    is_in_order = sign * _near_grid(line, start) <= sign * _near_grid(line, stop)
    if is_in_order or width <= TURN / 2:
        direction = "eastwards" if sign > 0 else "westwards"
        other_stop = start + sign * width
        raise UsageError(
            f"the longitudes from {start:.10g} to {stop:.10g} may mean either way round the globe, since a slice runs "
            f"{direction} on this grid. For those between the two numbers, write slice({stop:.10g}, {start:.10g}) "
            f"({stop:.10g}..{start:.10g} after --sel). For the other way round, write "
            f"slice({start:.10g}, {other_stop:.10g})."
        )


def _open_end(line: np.ndarray, labels: np.ndarray, end: float) -> float:
    """Move the only end of a slice by whole turns to where it lies on the grid, unless it is a plain bound.

    It is moved if it then lies within the grid, or if it counts longitudes otherwise than the grid does.
    """
    if not -TURN / 2 < end < TURN:
        return end
    moved = float(_near_grid(line, end))
    is_western = end < 0 and labels.max() > TURN / 2
    is_past_half = end > TURN / 2 and labels.min() < 0
    return moved if is_western or is_past_half or line.min() < moved < line.max() else end


def _along_arc(line: np.ndarray, start: float, stop: float, rounding: float) -> Ints:
    """Return the positions of the rising labels that lie from `start` to `stop`, in that order."""
    is_direct = (line >= start) & (line <= stop)
    distance = (line - start + rounding) % TURN - rounding
    is_taken = is_direct | ((start <= stop) & (distance <= stop - start + rounding))

    # A grid may have a meridian twice, as 0 and 360. It is taken once, unless the slice names both.
    is_repeat = line >= line[0] + TURN - rounding
    for repeat in np.flatnonzero(is_repeat & is_taken).tolist():
        for twin in np.flatnonzero(is_taken & (np.abs(line[repeat] - TURN - line) <= rounding)).tolist():
            if not is_direct[repeat]:
                is_taken[repeat] = False
            elif not is_direct[twin]:
                is_taken[twin] = False
    taken = np.flatnonzero(is_taken)
    return taken[np.argsort(distance[taken], kind="stable")]
