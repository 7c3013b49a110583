"""Vectorised indexing, as outer selections that each lie within one chunk along the pointwise axes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.pieces import Piece
from virtualref.model.virtual import VirtualArray
from virtualref.read.selection import Index, Selection, check_indices, simplify

ReadMany = Callable[[Iterable[tuple[VirtualArray, Selection]]], list[np.ndarray]]
_ROUND_BYTES = 32 << 20  # the most that is read before the points are picked from it
_CELL_ELEMENTS = 1 << 16  # bounds the box around some points in an array that is not cut into chunks


def read_points(read_many: ReadMany, array: VirtualArray, key: Sequence[np.ndarray]) -> np.ndarray:
    key = [check_indices(part, length) for part, length in zip(key, array.shape, strict=True)]
    shape = np.broadcast_shapes(*(part.shape for part in key))
    if not math.prod(shape):
        return np.empty(shape, array.dtype)
    pointwise = _pointwise_axes(key, shape)
    outer = [axis for axis in range(len(key)) if axis not in pointwise]
    distinct = {axis: np.unique(key[axis], return_inverse=True) for axis in outer}
    selection: list[Index] = [simplify(distinct[axis][0]) if axis in outer else range(0) for axis in range(len(key))]
    arrangement = [distinct[axis][1].reshape(key[axis].shape) for axis in outer]
    if not pointwise:
        return np.asarray(read_many([(array, tuple(selection))])[0][tuple(arrangement)])

    broadcast = np.broadcast_arrays(*(key[axis] for axis in pointwise))
    points = np.stack([part.reshape(-1) for part in broadcast], axis=1)
    found = np.empty((len(points), *(len(selection[axis]) for axis in outer)), array.dtype)
    for groups in _rounds(array, points, pointwise, selection):
        blocks = read_many((array, box) for _, box, _ in groups)
        for (members, _, picks), block in zip(groups, blocks, strict=True):
            found[members] = block.transpose(pointwise + outer)[picks]
    return found[(np.arange(len(points)).reshape(broadcast[0].shape), *arrangement)]


def _pointwise_axes(key: Sequence[Ints], shape: tuple[int, ...]) -> list[int]:
    """The axes whose indices vary together with another's. The rest make an outer product."""
    varies = np.array([[length > 1 for length in (1,) * (len(shape) - part.ndim) + part.shape] for part in key], bool)
    varies = varies.reshape(len(key), len(shape))
    return np.flatnonzero((varies & (varies.sum(axis=0) > 1)).any(axis=1)).tolist()


_Group = tuple[Ints, Selection, tuple[Ints, ...]]  # some points, the selection around them, and their places in it


def _rounds(array: VirtualArray, points: Ints, axes: list[int], selection: list[Index]) -> Iterator[list[_Group]]:
    for axis, column in zip(axes, points.T, strict=True):
        selection = [*selection[:axis], np.unique(column), *selection[axis + 1 :]]
    cells = _cells(array, points, axes, selection)
    order = np.argsort(cells, kind="stable")
    groups: list[_Group] = []
    size = 0
    for members in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        box, picks = list(selection), []
        for axis, column in zip(axes, points[members].T, strict=True):
            indices, places = np.unique(column, return_inverse=True)
            box[axis] = simplify(indices)
            picks.append(places)
        groups.append((members, tuple(box), tuple(picks)))
        size += math.prod(map(len, box)) * array.dtype.itemsize
        if size > _ROUND_BYTES:
            yield groups
            groups, size = [], 0
    yield groups


def _cells(array: VirtualArray, points: Ints, axes: list[int], selection: list[Index]) -> Ints:
    """Number the points so that those with one number share a chunk in every piece."""
    side = max(int(_CELL_ELEMENTS ** (1 / len(axes))), 1)
    grids: list[set[tuple[int, int, int, int]]] = [set() for _ in axes]
    for piece in array.pieces.at(array.pieces.under(selection)):
        for grid, axis in zip(grids, axes, strict=True):
            grid.add(_grid_along(piece, axis, side))
    columns = []
    for grid, axis, column in zip(grids, axes, points.T, strict=True):
        indices = np.asarray(selection[axis])
        edges = np.zeros(len(indices) + 1, bool)
        for origin, length, corner, chunk in grid:
            first, last = indices.searchsorted((origin, origin + length))
            edges[[first, last]] = True
            edges[first + 1 : last] |= np.diff((indices[first:last] - corner) // chunk) > 0
        columns.append(edges.cumsum()[indices.searchsorted(column)])
    return np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)[1].reshape(-1)


def _grid_along(piece: Piece, axis: int, side: int) -> tuple[int, int, int, int]:
    """A piece's origin and length, where one of its chunks starts, and their length."""
    chunk = min(piece.chunks[axis], side) if piece.stored.layout.contiguous else piece.chunks[axis]
    return piece.origin[axis], piece.shape[axis], piece.anchors[axis], chunk
