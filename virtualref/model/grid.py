"""The chunk grid of an array, which says where its chunks begin and end, and the arithmetic that goes with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from virtualref.model.chunks import Ints


@dataclass(frozen=True, eq=False)
class ChunkGrid:
    """A regular or rectilinear chunk grid. The last chunk along an axis may reach past the end of the array.

    An index counts elements, and a position counts chunks.

    Attributes
    ----------
    shape
        The shape of the array.
    axes
        For each axis, either the length that all its chunks have, or the edges of its chunks, beginning with 0.

    Examples
    --------
    >>> grid = ChunkGrid((5, 4), (np.array([0, 1, 5]), 3))
    >>> grid.lengths, grid.counts, grid.box((1, 1))
    (((1, 4), 3), (2, 2), (range(1, 5), range(3, 4)))
    """

    shape: tuple[int, ...]
    axes: tuple[int | Ints, ...]

    @property
    def is_regular(self) -> bool:
        """Whether all chunks have the same shape."""
        return all(isinstance(axis, int) for axis in self.axes)

    @cached_property
    def lengths(self) -> tuple[int | tuple[int, ...], ...]:
        """For each axis, the one length of all its chunks or the length of each, as dask and Zarr take them."""
        return tuple(axis if isinstance(axis, int) else tuple(np.diff(axis).tolist()) for axis in self.axes)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of chunks along each axis."""
        return tuple(
            -(-length // axis) if isinstance(axis, int) else len(axis) - 1
            for axis, length in zip(self.axes, self.shape, strict=True)
        )

    def starts(self, axis: int) -> Ints:
        """Return the index at which each chunk along an axis begins."""
        length_or_edges = self.axes[axis]
        if isinstance(length_or_edges, int):
            return np.arange(0, self.shape[axis], length_or_edges)
        return length_or_edges[:-1]

    def locate(self, index: Sequence[int]) -> Ints:
        """Return the position of the chunk that holds the element at an index."""
        position = [
            element // axis if isinstance(axis, int) else axis.searchsorted(element, "right") - 1
            for axis, element in zip(self.axes, index, strict=True)
        ]
        return np.array(position, int)

    def chunk_shape(self, position: Sequence[int]) -> tuple[int, ...]:
        """Return the shape of the chunk at a position, including any part that reaches past the end of the array."""
        pairs = zip(self.lengths, position, strict=True)
        return tuple(lengths if isinstance(lengths, int) else lengths[number] for lengths, number in pairs)

    def box(self, position: Sequence[int]) -> tuple[range, ...]:
        """Return, for each axis, the indices of the array's elements that the chunk at a position holds."""
        box = []
        for axis, number, length, end in zip(self.axes, position, self.chunk_shape(position), self.shape, strict=True):
            start = number * axis if isinstance(axis, int) else int(axis[number])
            box.append(range(start, min(start + length, end)))
        return tuple(box)


def regular_if_possible(edges: Ints) -> int | Ints:
    """Return the one length of the chunks between some edges, or the edges themselves if the lengths differ.

    The last chunk may be shorter than the others.
    """
    lengths = np.diff(edges)
    if (lengths[:-1] == lengths[0]).all() and lengths[-1] <= lengths[0]:
        return int(lengths[0])
    return edges


def chunk_edges(end: int, origin: Ints, length: Ints, anchor: Ints | int = 0, chunk: Ints | int = 1 << 62) -> Ints:
    """Return the sorted indices along one axis at which the array, a piece or a chunk of a piece has an edge.

    Parameters
    ----------
    end
        The length of the axis.
    origin, length
        Where each piece begins, and how long it is.
    anchor
        For each piece, an index at which one of its chunks begins.
    chunk
        For each piece, the length of its chunks. By default, each piece is one chunk.

    Examples
    --------
    >>> chunk_edges(10, origin=np.array([1]), length=np.array([7]), anchor=1, chunk=3).tolist()
    [0, 1, 4, 7, 8, 10]
    """
    is_edge = np.zeros(end + 1, bool)
    is_edge[[0, end]] = True
    is_edge[origin] = True
    is_edge[origin + length] = True
    if length.max(initial=0) > 1:
        chunk = np.broadcast_to(chunk, origin.shape)
        first_inner_edge = origin + chunk - (origin - anchor) % chunk
        remaining = origin + length - first_inner_edge
        inner_edge_counts = np.maximum(-(-remaining // chunk), 0)
        piece, number = ranges(inner_edge_counts)
        is_edge[first_inner_edge[piece] + number * chunk[piece]] = True
    return np.flatnonzero(is_edge)


def ranges(counts: Ints) -> tuple[Ints, Ints]:
    """Concatenate `range(count)` for each of the given counts, without a Python loop.

    Return two arrays, which give for each element the position of its count in `counts`, and its value in its range.

    >>> [column.tolist() for column in ranges(np.array([2, 0, 1]))]
    [[0, 0, 2], [0, 1, 0]]
    """
    if (counts == 1).all():
        return np.arange(len(counts)), np.zeros(len(counts), np.int64)
    owner = np.repeat(np.arange(len(counts)), counts)
    starts = counts.cumsum() - counts
    return owner, np.arange(len(owner)) - starts[owner]


def trailing_box(shape: Sequence[int], room: int) -> tuple[int, ...]:
    """Return the shape of the largest part of an array that is contiguous in C order and has at most `room` elements.

    It covers the last axes whole, as far as they fit. It always has at least one element.

    >>> trailing_box((9, 9, 4), 10)
    (1, 2, 4)
    """
    box = []
    for length, stride in zip(shape, strides(shape), strict=True):
        fitting = room // max(stride, 1)
        box.append(max(min(length, fitting), 1))
    return tuple(box)


def strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides of an array in C order, counted in elements and not in bytes."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
