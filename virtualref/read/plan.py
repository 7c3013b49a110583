"""Planning a read of one stored array: which chunks a selection needs, and where their elements go. There is no I/O.

A block is one or more chunks that are decoded together and laid side by side, so that numpy copies their elements in
one step. A fetch group is one or more blocks whose bytes are fetched together, by one task. A chunk without filters
need not be read whole: a run is a contiguous part of it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.grid import strides
from virtualref.read.selection import (
    AxisKey,
    Index,
    Selection,
    as_array,
    as_key,
    between,
    replace_axis,
    shifted,
    simplify,
)

TILE_BYTES = 1 << 20  # the most that a block of several chunks holds. This much stays in the CPU's cache
SMALL_CHUNK_BYTES = 64 << 10  # larger chunks are each a block of their own
RUN_BYTES = 4 << 20  # the most that is read at once from a chunk without filters
_LEAST_CHUNK_BYTES = 64  # a smaller chunk counts as this large, which bounds the number of chunks in a block


class Costs(NamedTuple):
    """How reads from one kind of storage should be sized.

    Attributes
    ----------
    max_gap
        Reading up to this many unwanted bytes is cheaper than making one more request.
    batch_bytes
        The most decoded bytes in one fetch group, unless a single block is larger.
    """

    max_gap: int
    batch_bytes: int


LOCAL = Costs(max_gap=4 << 10, batch_bytes=TILE_BYTES)
REMOTE = Costs(max_gap=32 << 10, batch_bytes=16 << 20)


class Geometry(NamedTuple):
    """What planning needs to know about a stored array. The axes are in the order in which a chunk stores them.

    Attributes
    ----------
    shape, chunks
        The shape of the array, and of one chunk.
    strides
        For each axis, the step in `ChunkManifest.index` from one chunk to the next.
    itemsize
        The bytes in one element.
    unfiltered
        Whether a part of a chunk can be read without the rest.
    """

    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    unfiltered: bool


class ChunkBlock(NamedTuple):
    """Chunks that are decoded together and laid side by side, or some runs of one chunk.

    Attributes
    ----------
    chunks
        The positions of the chunks in the array's chunk grid, in C order of `grid`.
    grid
        How many chunks the block has along each axis.
    shape
        The shape of the block, in elements.
    within
        The selected elements of the block.
    into
        Where those elements go in the output.
    whole
        Whether the selection takes everything that the chunks hold.
    runs
        If the block is only a part of one chunk, the byte offsets in that chunk of the equally long runs that make it.
    """

    chunks: Ints
    grid: tuple[int, ...]
    shape: tuple[int, ...]
    within: tuple[AxisKey, ...]
    into: tuple[slice, ...]
    whole: bool
    runs: Ints | None = None

    def nbytes(self, itemsize: int) -> int:
        """Return the size of the decoded block, for elements of the given size."""
        return math.prod(self.shape) * itemsize

    def for_files(self, count: int) -> "ChunkBlock":
        """Return a block that holds this same block of `count` files, one after another along a new first axis."""
        # The runs of all files simply follow each other, so they still count as one chunk.
        chunks = np.tile(self.chunks, count) if self.runs is None else self.chunks
        return self._replace(
            chunks=chunks, grid=(count, *self.grid), shape=(count, *self.shape), within=(slice(None), *self.within)
        )


class FetchGroup(NamedTuple):
    """Blocks whose bytes are fetched together. A block of runs is always alone in its group.

    Attributes
    ----------
    blocks
        The blocks.
    chunks
        The grid positions of the chunks of all the blocks, in their order.
    whole
        Whether the selection takes everything that these chunks hold.
    """

    blocks: tuple[ChunkBlock, ...]
    chunks: Ints
    whole: bool

    @classmethod
    def of(cls, blocks: Sequence[ChunkBlock]) -> "FetchGroup":
        """Make the group of one or more blocks."""
        chunks = np.concatenate([block.chunks for block in blocks])
        return cls(tuple(blocks), chunks, whole=all(block.whole for block in blocks))


class _BlockSide(NamedTuple):
    """The extent of a block along one axis. The fields are those of `ChunkBlock`, for just that axis."""

    chunks: Ints
    within: Index
    into: slice
    whole: bool


def plan_fetches(geometry: Geometry, selection: Selection, costs: Costs) -> Iterator[FetchGroup]:
    """Yield fetch groups of bounded size that together cover a selection, which must not be empty."""
    blocks: list[ChunkBlock] = []
    size = 0
    for block in plan_blocks(geometry, selection, costs):
        block_size = block.nbytes(geometry.itemsize)
        if blocks and (size + block_size > costs.batch_bytes or block.runs is not None):
            yield FetchGroup.of(blocks)
            blocks = []
            size = 0
        blocks.append(block)
        size += block_size if block.runs is None else costs.batch_bytes
    yield FetchGroup.of(blocks)


def plan_blocks(geometry: Geometry, selection: Selection, costs: Costs) -> Iterator[ChunkBlock]:
    """Yield blocks that together cover a selection, which must not be empty."""
    chunk_nbytes = math.prod(geometry.chunks) * geometry.itemsize
    in_runs = geometry.unfiltered and chunk_nbytes > 2 * costs.max_gap
    chunks_per_block = 1
    if chunk_nbytes <= SMALL_CHUNK_BYTES and not in_runs:
        chunks_per_block = TILE_BYTES // max(chunk_nbytes, _LEAST_CHUNK_BYTES)
    for sides in itertools.product(*_cut_axes(geometry, selection, chunks_per_block)):
        positions = np.zeros((), np.int64)
        for side, stride in zip(sides, geometry.strides, strict=True):
            positions = positions[..., None] + side.chunks * stride
        within = tuple(side.within for side in sides)
        into = tuple(side.into for side in sides)
        if in_runs:
            yield from _plan_runs(positions.reshape(-1), geometry, within, into, costs)
        else:
            shape = tuple(len(side.chunks) * chunk for side, chunk in zip(sides, geometry.chunks, strict=True))
            whole = all(side.whole for side in sides)
            yield ChunkBlock(positions.reshape(-1), positions.shape, shape, tuple(map(as_key, within)), into, whole)


def _cut_axes(geometry: Geometry, selection: Selection, chunks_per_block: int) -> list[list[_BlockSide]]:
    """Cut the touched chunks along each axis into the sides of blocks that have at most `chunks_per_block` chunks.

    The last axes get the longest sides, because their elements lie closest together.
    """
    sides_by_axis: list[list[_BlockSide]] = []
    room = chunks_per_block
    for indices, chunk, length in zip(selection[::-1], geometry.chunks[::-1], geometry.shape[::-1], strict=True):
        touched = _touched_chunks(indices, chunk)
        count = max(min(room, len(touched)), 1)
        room //= count
        firsts = range(0, len(touched), count)
        sides = [_block_side(indices, touched[first : first + count], chunk, length) for first in firsts]
        sides_by_axis.insert(0, sides)
    return sides_by_axis


def _touched_chunks(indices: Index, chunk: int) -> Ints:
    """Return the numbers of the chunks along one axis that hold any of the indices. `chunk` is their length."""
    if isinstance(indices, range) and indices.step <= chunk:
        return np.arange(indices[0] // chunk, indices[-1] // chunk + 1)
    return np.unique(as_array(indices) // chunk)


def _block_side(indices: Index, chunks: Ints, chunk: int, length: int) -> _BlockSide:
    """Work out which of the selected indices along one axis lie in the given chunks, and where they are in the block.

    `chunks` are the numbers of those chunks, `chunk` is the length of a chunk, and `length` is that of the axis.
    """
    first = int(chunks[0])
    last = int(chunks[-1])
    into = between(indices, first * chunk, (last + 1) * chunk)
    taken = indices[into]
    are_adjacent = last - first == len(chunks) - 1
    if are_adjacent:
        within = shifted(taken, -first * chunk)
    else:
        chunk_numbers, offsets = np.divmod(as_array(taken), chunk)
        within = simplify(chunks.searchsorted(chunk_numbers) * chunk + offsets)
    overhang = max((last + 1) * chunk - length, 0)
    return _BlockSide(chunks, within, into, whole=len(taken) == len(chunks) * chunk - overhang)


def _plan_runs(
    position: Ints, geometry: Geometry, within: Selection, into: tuple[slice, ...], costs: Costs
) -> Iterator[ChunkBlock]:
    """Yield blocks that read only the needed runs of one chunk without filters.

    There is one run for each selected index of the chunk's leading axes. More leading axes give more runs, but shorter
    ones, and the cheapest number of them is taken.

    Parameters
    ----------
    position
        The chunk's position in the grid, as an array of one element.
    within, into
        The selected elements of the chunk, and where they go in the output.
    """
    rank = len(within)
    byte_strides = [stride * geometry.itemsize for stride in strides(geometry.chunks)]
    spans = [int(indices[-1] - indices[0]) + 1 for indices in within]
    counts = [len(indices) for indices in within]
    run_sizes = [span * stride for span, stride in zip(spans, byte_strides, strict=True)]  # by number of leading axes
    run_sizes.append(geometry.itemsize)
    costs_by_leading = [math.prod(counts[:axis]) * (costs.max_gap + run_sizes[axis]) for axis in range(rank + 1)]
    cost = min(costs_by_leading)
    leading = costs_by_leading.index(cost)
    if cost > RUN_BYTES and max(counts, default=1) > 1:
        for half_within, half_into in _halve(within, into):
            yield from _plan_runs(position, geometry, half_within, half_into, costs)
        return
    runs = np.zeros((), np.int64)
    for axis in range(leading):
        runs = runs[..., None] + as_array(within[axis]) * byte_strides[axis]
    keys: list[AxisKey] = [slice(None)] * leading
    if leading < rank:  # a run begins at the first selected index of the next axis
        first = int(within[leading][0])
        runs = runs + first * byte_strides[leading]
        keys.append(as_key(shifted(within[leading], -first)))
        keys.extend(map(as_key, within[leading + 1 :]))
    shape = (*counts[:leading], *spans[leading : leading + 1], *geometry.chunks[leading + 1 :])
    yield ChunkBlock(position, (1,) * rank, shape, tuple(keys), into, whole=True, runs=runs.reshape(-1))


def _halve(within: Selection, into: tuple[slice, ...]) -> Iterator[tuple[Selection, tuple[slice, ...]]]:
    """Split a selection and its place in the output in two, along the first axis that has several indices."""
    axis = next(axis for axis, indices in enumerate(within) if len(indices) > 1)
    count = len(within[axis])
    offset = into[axis].start
    for start, stop in ((0, count // 2), (count // 2, count)):
        half_into = (*into[:axis], slice(offset + start, offset + stop), *into[axis + 1 :])
        yield replace_axis(within, axis, within[axis][start:stop]), half_into
