"""A correction takes a variable's place at a cell whole. It must not take away fields for which it brings nothing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.errors import CombineError
from virtualref.model.chunks import Ints
from virtualref.table.cells import Cells, is_live
from virtualref.table.placement import Placement
from virtualref.table.presence import has_unwritten_fields, written_cells
from virtualref.table.records import FileRecord
from virtualref.table.settings import Settings
from virtualref.table.stacking import stacking_dims
from virtualref.update.rejections import passing


class Side(NamedTuple):
    """One of two files that meet at a place."""

    record: FileRecord
    row: int  # of its block in the placement


def check_no_field_lost(new: Side, old: Side, paths: Iterable[str], placement: Placement, settings: Settings) -> None:
    """Raise CombineError if the winner of a place has not written a level, a step or a member that the loser has."""
    for path in sorted(path for path in paths if path):
        replaced = old.record.schema.variables[path]
        dims = [dim for dim in stacking_dims(new.record.schema.variables[path], settings) if dim in replaced.dims]
        if not dims or not (replaced.keys or has_unwritten_fields(new.record.stored(path))):
            continue
        if place := _first_lost_field(new, old, path, dims, placement, settings):
            raise CombineError(
                f"cannot replace {path!r} of {old.record.url} by that of {new.record.url}, which lacks it at {place}. "
                f"If that file is still being written, try again later. In a new catalog with "
                f"{passing('dim', *settings.dims, *dims)}, a correction replaces only the fields that it has. Or drop "
                "the old file first, which loses the others."
            )


def _first_lost_field(
    new: Side, old: Side, path: str, dims: Sequence[str], placement: Placement, settings: Settings
) -> str:
    """Return the labels along `dims` of a field that only the old file has written at their place, or else ""."""
    sides = (new, old)
    written = [_written(side.record, path, dims, settings) for side in sides]
    offsets = _telling_offsets(sides, written, placement)
    labels = [_labels(old.record, path, dim) for dim in dims]
    is_held = []
    for side, cells in zip(sides, written, strict=True):
        corner = zip(placement.start[side.row], placement.step[side.row], offsets, strict=True)
        in_place = [start + step * along for start, step, along in corner]
        in_stack = [_positions(_labels(side.record, path, dim), along) for dim, along in zip(dims, labels, strict=True)]
        mask = is_live(cells.like([*in_place, *in_stack], cells.edges).priority)
        for axis, positions in enumerate(in_stack, len(in_place)):
            # A GRIB file lacks the labels of its missing fields. Any other that is shorter is so under `ragged`.
            np.moveaxis(mask, axis, 0)[positions < 0] = not side.record.schema.variables[path].keys
        is_held.append(mask)
    lost = np.argwhere(is_held[1] & ~is_held[0])
    if not len(lost):
        return ""
    return ", ".join(f"{dim}={along[at]}" for dim, along, at in zip(dims, labels, lost[0][len(offsets) :], strict=True))


def _written(record: FileRecord, path: str, dims: Sequence[str], settings: Settings) -> Cells:
    """Return where a file has a variable, along the combine dimensions and then along `dims`."""
    stored = record.stored(path)
    lengths = [*record.lengths, *(stored.shape[stored.dims.index(dim)] for dim in dims)]
    if not has_unwritten_fields(stored):
        return Cells.whole(lengths)
    return written_cells(record.url, stored, [*settings.dims, *dims], lengths)


def _telling_offsets(sides: Sequence[Side], written: Sequence[Cells], placement: Placement) -> list[Ints]:
    """Return offsets into a place, along each combine dimension, that reach each box of either file's `written`."""
    offsets = []
    for axis, (start, stop) in enumerate(zip(*placement.region(sides[0].row), strict=True)):
        pairs = zip(sides, written, strict=True)
        edges = np.concatenate([np.abs(cells.edges[axis] - placement.start[side.row, axis]) for side, cells in pairs])
        offsets.append(np.unique(np.concatenate([[0], edges, edges + 1]).clip(max=stop - start - 1)))
    return offsets


def _labels(record: FileRecord, path: str, dim: str) -> np.ndarray:
    """Return a variable's labels along one of its dimensions, or its positions if it has none at hand."""
    variable = record.schema.variables[path]
    coordinate = variable.coordinate(dim)
    labels = record.values_of(coordinate) if coordinate else None
    return np.arange(variable.sizes[dim]) if labels is None else labels


def _positions(labels: np.ndarray, wanted: np.ndarray) -> Ints:
    """Return where each wanted label lies among some others, or -1."""
    known = {label: position for position, label in enumerate(labels.tolist())}
    return np.array([known.get(label, -1) for label in wanted.tolist()], np.int64)
