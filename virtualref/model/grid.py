"""Where an array's chunks begin and end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from virtualref.model.chunks import Ints


@dataclass(frozen=True, eq=False)
class ChunkGrid:
    """A regular or rectilinear grid. The last chunk along an axis may reach past the array's end.

    >>> grid = ChunkGrid((5, 4), (np.array([0, 1, 5]), 3))
    >>> grid.lengths, grid.counts, grid.box((1, 1))
    (((1, 4), 3), (2, 2), (range(1, 5), range(3, 4)))
    """

    shape: tuple[int, ...]
    axes: tuple[int | Ints, ...]  # for each axis, the length of all its chunks, or their edges from 0 on

    @property
    def is_regular(self) -> bool:
        return all(isinstance(axis, int) for axis in self.axes)

    @cached_property
    def lengths(self) -> tuple[int | tuple[int, ...], ...]:
        """For each axis, the length of all its chunks or of each one, as dask and Zarr take them."""
        return tuple(axis if isinstance(axis, int) else tuple(np.diff(axis).tolist()) for axis in self.axes)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        pairs = zip(self.axes, self.shape, strict=True)
        return tuple(-(-end // axis) if isinstance(axis, int) else len(axis) - 1 for axis, end in pairs)

    def starts(self, axis: int) -> Ints:
        edges = self.axes[axis]
        return np.arange(0, self.shape[axis], edges) if isinstance(edges, int) else edges[:-1]

    def locate(self, index: Sequence[int]) -> Ints:
        """The position of the chunk that holds an element."""
        pairs = zip(self.axes, index, strict=True)
        return np.array([at // a if isinstance(a, int) else a.searchsorted(at, "right") - 1 for a, at in pairs], int)

    def chunk_shape(self, position: Sequence[int]) -> tuple[int, ...]:
        pairs = zip(self.lengths, position, strict=True)
        return tuple(lengths if isinstance(lengths, int) else lengths[at] for lengths, at in pairs)

    def box(self, position: Sequence[int]) -> tuple[range, ...]:
        """The elements of the array that a chunk holds."""
        corner = (at * a if isinstance(a, int) else int(a[at]) for a, at in zip(self.axes, position, strict=True))
        spans = zip(corner, self.chunk_shape(position), self.shape, strict=True)
        return tuple(range(start, min(start + length, end)) for start, length, end in spans)


def regular_if_possible(edges: Ints) -> int | Ints:
    """One length in place of the edges, if the chunks are equal but for a shorter last one."""
    lengths = np.diff(edges)
    return int(lengths[0]) if (lengths[:-1] == lengths[0]).all() and lengths[-1] <= lengths[0] else edges


def chunk_edges(end: int, origin: Ints, length: Ints, anchor: Ints | int = 0, chunk: Ints | int = 1 << 62) -> Ints:
    """Along one axis: 0, its `end`, the ends of some pieces, and the edges of their chunks within them.

    A piece's chunks have the length `chunk`, and one of them begins at `anchor`. By default it is one chunk.
    """
    is_edge = np.zeros(end + 1, bool)
    is_edge[[0, end]] = is_edge[origin] = is_edge[origin + length] = True
    if length.max(initial=0) > 1:
        chunk = np.broadcast_to(chunk, origin.shape)
        first = origin + chunk - (origin - anchor) % chunk
        piece, number = ranges(np.maximum(-((first - origin - length) // chunk), 0))
        is_edge[first[piece] + number * chunk[piece]] = True
    return np.flatnonzero(is_edge)


def ranges(counts: Ints) -> tuple[Ints, Ints]:
    """`range(count)` for each count, end to end: for each element, the number of its count, and its value.

    >>> [column.tolist() for column in ranges(np.array([2, 0, 1]))]
    [[0, 0, 2], [0, 1, 0]]
    """
    if (counts == 1).all():
        return np.arange(len(counts)), np.zeros(len(counts), np.int64)
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


def trailing_box(shape: Sequence[int], room: int) -> tuple[int, ...]:
    """The shape of at most `room` elements that follow each other in C order: it is whole along the last axes.

    >>> trailing_box((9, 9, 4), 10)
    (1, 2, 4)
    """
    return tuple(max(min(end, room // max(step, 1)), 1) for end, step in zip(shape, strides(shape), strict=True))


def strides(shape: Sequence[int]) -> tuple[int, ...]:
    """In C order, counted in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
