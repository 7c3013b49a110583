"""Vectorised indexing, as outer selections that touch only the chunks that hold a point."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.chunks import Ints, grouped, numbered
from virtualref.model.grid import chunk_edges, ranges
from virtualref.model.pieces import Piece
from virtualref.model.virtual import VirtualArray
from virtualref.read.plan import SMALL_CHUNK_BYTES
from virtualref.read.selection import (
    Index,
    Selection,
    as_array,
    as_key,
    check_indices,
    parse_index,
    positions_of,
    simplify,
    take,
)

ReadMany = Callable[[Iterable[tuple[VirtualArray, Selection]]], list[np.ndarray]]
_ROUND_BYTES = 32 << 20  # about the most that is read before the points are picked from it
_CELL_ELEMENTS = 1 << 16  # bounds the box around some points in an array that is not cut into chunks


def read_points(read_many: ReadMany, array: VirtualArray, key: Sequence[np.ndarray]) -> np.ndarray:
    key = [check_indices(part, length) for part, length in zip(key, array.shape, strict=True)]
    shape = np.broadcast_shapes(*(part.shape for part in key))
    if not math.prod(shape):
        return np.empty(shape, array.dtype)
    key = [part.reshape((1,) * (len(shape) - part.ndim) + part.shape) for part in key]
    pointwise = _pointwise_axes(key, len(shape))
    # The first combined axis is the only one along which a box's indices need not be neighbours in the result.
    outer = sorted(set(range(len(key))) - set(pointwise), key=lambda axis: (axis not in array.pieces.axes[:1], axis))
    parsed = {axis: parse_index(key[axis].reshape(-1), array.shape[axis]) for axis in outer}
    points = dict(zip(pointwise, np.broadcast_arrays(*(key[axis] for axis in pointwise)), strict=True))
    selection = tuple(parsed[axis][0] if axis in parsed else np.unique(points[axis]) for axis in range(len(key)))
    if pointwise:
        found = _Points(array, {axis: at.reshape(-1) for axis, at in points.items()}, outer).read(read_many, selection)
    else:
        found = read_many([(array, selection)])[0].transpose(outer)[np.newaxis]
    found = take(found, [slice(None), *(parsed[axis][1] for axis in outer)])
    # Each axis of the result belongs to the points, or to one of the outer axes.
    owners = [*points.values()][:1] + [key[axis] for axis in outer]
    axes = [axis for owner in owners for axis, length in enumerate(owner.shape) if length > 1]
    return found.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes).tolist()).reshape(shape)


def _pointwise_axes(key: Sequence[Ints], rank: int) -> list[int]:
    """The axes whose indices vary together with another's. The rest make an outer product."""
    varies = np.array([part.shape for part in key]).reshape(len(key), rank) > 1
    return np.flatnonzero((varies & (varies.sum(axis=0) > 1)).any(axis=1)).tolist()


class _PointGroup(NamedTuple):
    members: Ints  # some points
    selection: Selection  # around them
    picks: tuple[Ints, ...]  # their places in it, along the pointwise axes


@dataclass(frozen=True)
class _Points:
    array: VirtualArray
    at: dict[int, Ints]  # by pointwise axis, the index of each point
    outer: list[int]  # the other axes

    def read(self, read_many: ReadMany, selection: Selection) -> np.ndarray:
        """By point, and then along the outer axes. `selection` has all the indices that occur."""
        count = len(next(iter(self.at.values())))
        found = np.empty((count, *(len(selection[axis]) for axis in self.outer)), self.array.dtype)
        parts = self._by_layout(np.arange(count), selection)
        for boxes in self._rounds(box for part in parts for box in self._boxes(*part)):
            for box, block in zip(boxes, read_many((self.array, box.selection) for box in boxes), strict=True):
                own = (positions_of(selection[axis], as_array(box.selection[axis])) for axis in self.outer)
                places = [as_key(simplify(positions)) for positions in own]
                is_listed = bool(places) and not isinstance(places[0], slice)
                key: Any = (box.members[:, np.newaxis] if is_listed else box.members, *places)
                found[key] = block.transpose([*self.at, *self.outer])[box.picks]
        return found

    def _rounds(self, boxes: Iterable[_PointGroup]) -> Iterator[list[_PointGroup]]:
        taken = []
        size = 0
        for box in boxes:
            taken.append(box)
            if (size := size + self._nbytes(box.selection)) > _ROUND_BYTES:
                yield taken
                taken = []
                size = 0
        yield taken

    def _nbytes(self, selection: Selection) -> int:
        return math.prod(map(len, selection)) * self.array.dtype.itemsize

    def _grids(self, rows: Ints) -> Ints:
        """For each piece and axis: where a chunk begins, counted from the piece's origin, and its length."""
        _, firsts, kind = np.unique(self.array.pieces.kinds(rows), return_index=True, return_inverse=True)
        side = max(int(_CELL_ELEMENTS ** (1 / len(self.at))), 1)
        axes = range(len(self.array.shape))
        grids = [[_grid_along(piece, axis, side) for axis in axes] for piece in self.array.pieces.at(rows[firsts])]
        return np.array(grids, np.int64).reshape(len(firsts), len(axes), 2)[kind]

    def _by_layout(self, members: Ints, selection: Selection) -> Iterator[tuple[Ints, Selection]]:
        """Cut along the first combined axis, so that the chunks of one file are not cut by those of another."""
        pieces = self.array.pieces
        if not pieces.axes:
            yield members, selection
            return
        rows = pieces.under(selection)
        axis = pieces.axes[0]
        indices = selection[axis]
        origin = pieces.origin[rows, 0]
        first = positions_of(indices, origin)
        stop = positions_of(indices, origin + pieces.length[rows, 0])
        (owner, offset) = ranges(stop - first)
        layouts = np.zeros(len(indices), np.int64)
        layouts[first[owner] + offset] = numbered(list(self._grids(rows).reshape(-1, 2 * len(selection)).T))[owner]
        for _, positions in grouped(layouts):
            own = simplify(as_array(indices)[positions])
            yield members[np.isin(self.at[axis], own)] if axis in self.at else members, _with(selection, axis, own)

    def _boxes(self, members: Ints, selection: Selection) -> Iterator[_PointGroup]:
        rows = self.array.pieces.under(selection)
        numbers = partial(self._chunk_numbers, rows, self._grids(rows))
        chunks = [numbers(axis, at[members]) for axis, at in self.at.items()]
        outer = {axis: numbers(axis, as_array(selection[axis])) for axis in self.outer}
        # A box for each small chunk would open each file as many times.
        is_small = math.prod(self.array.chunks) * self.array.dtype.itemsize <= SMALL_CHUNK_BYTES
        is_narrow = math.prod(len(selection[axis]) for axis in self.at) <= _CELL_ELEMENTS
        apart = (members[some] for _, some in grouped(numbered(chunks)))
        for some in _products(members, chunks) if is_small and is_narrow else apart:
            yield from self._bounded(self._around(some, selection), outer)

    def _chunk_numbers(self, rows: Ints, grids: Ints, axis: int, at: Ints) -> Ints:
        """For some indices along an axis. Two have the same number only if they share a chunk in each of the pieces."""
        pieces = self.array.pieces
        (anchor, chunk) = grids[:, axis].T
        if axis not in pieces.axes:
            firsts = np.unique(numbered([anchor, chunk]), return_index=True)[1]
            return numbered([0 * at, *((at - anchor[row]) // chunk[row] for row in firsts)])
        origin, length = (column[rows, pieces.axes.index(axis)] for column in (pieces.origin, pieces.length))
        return chunk_edges(self.array.shape[axis], origin, length, origin + anchor, chunk).searchsorted(at, "right")

    def _around(self, members: Ints, selection: Selection) -> _PointGroup:
        picks = []
        for axis, at in self.at.items():
            indices, places = np.unique(at[members], return_inverse=True)
            selection = _with(selection, axis, simplify(indices))
            picks.append(places)
        return _PointGroup(members, selection, tuple(picks))

    def _bounded(self, box: _PointGroup, chunks: dict[int, Ints]) -> Iterator[_PointGroup]:
        """Halved until it fits in a round. By outer axis, `chunks` has the number of each index's chunk."""
        for axis, numbers in chunks.items() if self._nbytes(box.selection) > _ROUND_BYTES else ():
            if len(edges := np.flatnonzero(np.diff(numbers)) + 1):
                middle = int(edges[len(edges) // 2])
                for half in (slice(middle), slice(middle, None)):
                    selection = _with(box.selection, axis, box.selection[axis][half])
                    yield from self._bounded(box._replace(selection=selection), {**chunks, axis: numbers[half]})
                return
        yield box


def _products(members: Ints, chunks: Sequence[Ints]) -> Iterator[Ints]:
    """Points in groups, such that the box around each group touches only chunks that hold one of its points."""
    if numbered(chunks).max() + 1 == math.prod(len(np.unique(along)) for along in chunks):
        yield members
        return
    for _, some in grouped(chunks[0]):
        yield from _products(members[some], [along[some] for along in chunks[1:]])


def _with(selection: Selection, axis: int, indices: Index) -> Selection:
    return (*selection[:axis], indices, *selection[axis + 1 :])


def _grid_along(piece: Piece, axis: int, side: int) -> tuple[int, int]:
    chunk = min(piece.chunks[axis], side) if piece.stored.layout.contiguous else piece.chunks[axis]
    return (piece.anchors[axis] - piece.origin[axis]) % chunk, chunk
