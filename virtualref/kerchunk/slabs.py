"""Which positions of imported references each of their files supplies."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.kerchunk.imported import ArrayPart, Imported, places_of
from virtualref.model.chunks import Ints, grouped


class Slab(NamedTuple):
    place: int | None  # in `Imported.sources`; None where the references hold all the chunks themselves
    positions: Mapping[str, Ints]  # ascending, by dimension


def varying_dims(imported: Imported) -> tuple[str, ...]:
    """The dimensions along which the references go from one file to another."""
    found: dict[str, None] = {}
    for path, array in imported.arrays.items() if len(imported.sources) > 1 else ():
        corners, places = _corners(imported.parts(path))
        if not len(places) or (places == places[0]).all():
            continue
        axes = [axis for axis, column in enumerate(corners.T) if (column != column[0]).any()]
        for axis in axes[::-1]:  # where unwritten chunks leave a choice, the leading axes are kept
            fewer = [other for other in axes if other != axis]
            axes = fewer if fewer and _tell_apart(corners[:, fewer], places) else axes
        found.update(dict.fromkeys(array.dims[axis] for axis in axes))
    return tuple(found)


def _corners(parts: Sequence[ArrayPart]) -> tuple[Ints, Ints]:
    """The first element, and the place, of each chunk that lies in a file."""
    corners = [np.empty((0, len(parts[0].origin)), np.int64)]
    places = [np.empty(0, np.int64)]
    for origin, stored in parts:
        if stored.shape and stored.table.place is not None and len(stored.table):
            rows = stored.table.place >= 0
            positions = np.stack(np.unravel_index(stored.table.index[rows], stored.grid), axis=1)
            corners.append(positions * stored.layout.chunks + origin)
            places.append(stored.table.place[rows])
    return np.concatenate(corners), np.concatenate(places)


def _tell_apart(corners: Ints, places: Ints) -> bool:
    """Whether chunks with the same corner always lie in the same file."""
    order = np.lexsort(corners.T)
    return not ((np.diff(corners[order], axis=0) == 0).all(axis=1) & (np.diff(places[order]) != 0)).any()


def find_slabs(imported: Imported, lengths: Mapping[str, int]) -> list[Slab]:
    """In the order of the dataset. Together they cover every position along each dimension in `lengths`."""
    covered = {dim: covered_positions(imported, dim, length) for dim, length in lengths.items()}
    used = {place for path in imported.arrays for place in imported.places(path)}
    owners = [place for place in sorted(used) if all(place in found for found in covered.values())]
    if len(imported.sources) == 1 and (owners or math.prod(lengths.values()) == 1):
        return [Slab(0, {dim: np.arange(length) for dim, length in lengths.items()})]
    slabs = [Slab(place, {dim: covered[dim][place] for dim in lengths}) for place in owners]
    free = np.ones(list(lengths.values()), bool)
    for slab in slabs:
        free[np.ix_(*slab.positions.values())] = False
    slabs += [Slab(None, dict(zip(lengths, box, strict=True))) for box in _boxes(free)]
    return sorted(slabs, key=lambda slab: [positions[0] for positions in slab.positions.values()])


def covered_positions(imported: Imported, dim: str, length: int) -> dict[int, Ints]:
    """For each file, the positions along `dim` that its chunks cover."""
    spans = [np.empty((0, 3), np.int64)]
    for path, array in imported.arrays.items():
        for part in imported.parts(path) if dim in array.dims else ():
            axis = array.dims.index(dim)
            (corners, places) = _corners([part])
            start = corners[:, axis]
            end = part.origin[axis] + part.stored.shape[axis]
            if path in imported.irregular and len(places_of(part.stored.table)) == 1 and part.stored.extent:
                spans.append(np.array([[places[0], part.origin[axis], end]]))  # the padding is the file's too
            changes = (np.diff(start, prepend=-1) != 0) | (np.diff(places, prepend=-1) != 0)
            spans.append(
                np.stack([places, start, np.minimum(start + part.stored.layout.chunks[axis], end)], 1)[changes]
            )
    found: dict[int, set[int]] = defaultdict(set)
    for place, first, stop in np.unique(np.concatenate(spans), axis=0).tolist():
        found[place].update(range(first, stop))
    return _with_unowned({place: np.array(sorted(positions)) for place, positions in found.items()}, length)


def _with_unowned(covered: dict[int, Ints], length: int) -> dict[int, Ints]:
    """Where all of a file's chunks at a position are inlined or unwritten, only its neighbours tell whose it is."""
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


def _boxes(mask: np.ndarray) -> Iterator[tuple[Ints, ...]]:
    """Cover a mask exactly, with products of a set of positions along each axis."""
    if not mask.any():
        return
    if not mask.ndim:
        yield ()
        return
    patterns = np.unique(mask.reshape(len(mask), -1), axis=0, return_inverse=True)[1]
    for _, rows in grouped(patterns.reshape(-1)):
        yield from ((rows, *rest) for rest in _boxes(mask[rows[0], ...]))
