"""Finding which positions of imported references each data file supplies.

A *slab* is the share of one file: a set of positions along each combine dimension, and all of the other dimensions.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.kerchunk.imported import ArrayPart, Imported, places_of
from virtualref.model.chunks import Ints, grouped


class Slab(NamedTuple):
    """The positions that one file supplies along the combine dimensions."""

    place: int | None  # in `Imported.sources`; None where the references hold all the chunks themselves
    positions: Mapping[str, Ints]  # ascending, by dimension


def varying_dims(imported: Imported) -> tuple[str, ...]:
    """Return the dimensions along which the references go from one file to another."""
    if len(imported.sources) < 2:
        return ()
    dims = []
    for path, array in imported.arrays.items():
        corners, places = _chunk_corners(imported.parts(path))
        if not len(places) or (places == places[0]).all():
            continue
        axes = [axis for axis, column in enumerate(corners.T) if (column != column[0]).any()]
        for axis in axes[::-1]:  # where unwritten chunks leave a choice, the leading axes are kept
            fewer = [other for other in axes if other != axis]
            if fewer and _corners_determine_files(corners[:, fewer], places):
                axes = fewer
        dims += [array.dims[axis] for axis in axes]
    return tuple(dict.fromkeys(dims))


def _chunk_corners(parts: Sequence[ArrayPart]) -> tuple[Ints, Ints]:
    """Return the position of the first element of each chunk that lies in a file, and the place of that file."""
    corners = [np.empty((0, len(parts[0].origin)), np.int64)]
    places = [np.empty(0, np.int64)]
    for origin, stored in parts:
        if stored.shape and stored.table.place is not None and len(stored.table):
            rows = stored.table.place >= 0
            positions = np.stack(np.unravel_index(stored.table.index[rows], stored.grid), axis=1)
            corners.append(positions * stored.layout.chunks + origin)
            places.append(stored.table.place[rows])
    return np.concatenate(corners), np.concatenate(places)


def _corners_determine_files(corners: Ints, places: Ints) -> bool:
    """Return whether chunks that have the same corner always lie in the same file."""
    order = np.lexsort(corners.T)
    has_same_corner = (np.diff(corners[order], axis=0) == 0).all(axis=1)
    has_other_file = np.diff(places[order]) != 0
    return not (has_same_corner & has_other_file).any()


def find_slabs(imported: Imported, lengths: Mapping[str, int]) -> list[Slab]:
    """Return the slabs in the order of the dataset. They cover every position along the dimensions in `lengths`.

    Positions that no file supplies form slabs without a place.
    """
    covered = {dim: covered_positions(imported, dim, length) for dim, length in lengths.items()}
    used = {place for path in imported.arrays for place in imported.places(path)}
    owners = [place for place in sorted(used) if all(place in by_place for by_place in covered.values())]
    if len(imported.sources) == 1 and (owners or math.prod(lengths.values()) == 1):
        return [Slab(0, {dim: np.arange(length) for dim, length in lengths.items()})]
    slabs = [Slab(place, {dim: covered[dim][place] for dim in lengths}) for place in owners]
    free = np.ones(list(lengths.values()), bool)
    for slab in slabs:
        free[np.ix_(*slab.positions.values())] = False
    slabs += [Slab(None, dict(zip(lengths, box, strict=True))) for box in _cover_with_boxes(free)]
    return sorted(slabs, key=lambda slab: [positions[0] for positions in slab.positions.values()])


def covered_positions(imported: Imported, dim: str, length: int) -> dict[int, Ints]:
    """Return by place the positions along `dim` that each file's chunks cover. The dimension has `length` in all."""
    spans = [np.empty((0, 3), np.int64)]  # rows of a place, a first position and a stop
    for path, array in imported.arrays.items():
        if dim not in array.dims:
            continue
        axis = array.dims.index(dim)
        for part in imported.parts(path):
            corners, places = _chunk_corners([part])
            starts = corners[:, axis]
            end = part.origin[axis] + part.stored.shape[axis]
            stops = np.minimum(starts + part.stored.layout.chunks[axis], end)
            if path in imported.irregular and len(places_of(part.stored.table)) == 1 and part.stored.extent:
                spans.append(np.array([[places[0], part.origin[axis], end]]))  # the padding is the file's too
            is_new = (np.diff(starts, prepend=-1) != 0) | (np.diff(places, prepend=-1) != 0)
            spans.append(np.stack([places, starts, stops], axis=1)[is_new])
    by_place: dict[int, set[int]] = defaultdict(set)
    for place, first, stop in np.unique(np.concatenate(spans), axis=0).tolist():
        by_place[place].update(range(first, stop))
    covered = {place: np.array(sorted(positions)) for place, positions in by_place.items()}
    return _assign_unowned_positions(covered, length)


def _assign_unowned_positions(covered: dict[int, Ints], length: int) -> dict[int, Ints]:
    """Give each position that no file covers to the file whose positions surround it, if there is such a file.

    If all of a file's chunks at a position are inlined or unwritten, only the neighbours show which file it is from.
    """
    unowned = np.ones(length, bool)
    for positions in covered.values():
        unowned[positions] = False
    if not covered or not unowned.any():
        return covered
    ends = np.array([(positions[0], positions[-1]) for positions in covered.values()])
    size = int(np.ptp(ends, axis=1).max()) + 1
    if length % size == 0 and (ends[:, 0] // size == ends[:, 1] // size).all():  # the files are of one length
        ends = ends // size * size + [0, size - 1]
    return {
        place: np.union1d(positions, first + np.flatnonzero(unowned[first : last + 1]))
        for (place, positions), (first, last) in zip(covered.items(), ends.tolist(), strict=True)
    }


def _cover_with_boxes(mask: np.ndarray) -> Iterator[tuple[Ints, ...]]:
    """Yield boxes that together cover a mask exactly. A box is a set of positions along each axis."""
    if not mask.any():
        return
    if not mask.ndim:
        yield ()
        return
    patterns = np.unique(mask.reshape(len(mask), -1), axis=0, return_inverse=True)[1]
    for _, rows in grouped(patterns.reshape(-1)):
        yield from ((rows, *rest) for rest in _cover_with_boxes(mask[rows[0], ...]))
