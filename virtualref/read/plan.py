"""Which chunks a selection needs, and where their elements go. Pure functions; no I/O."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.grid import strides
from virtualref.read.selection import AxisKey, Index, Selection, as_array, as_key, between, shifted, simplify
from virtualref.storage.transport import Range

TILE_BYTES = 1 << 20  # small chunks are decoded together up to this size, which stays in the CPU's cache
SMALL_CHUNK_BYTES = 64 << 10
RUN_BYTES = 4 << 20  # the most that is read at once from an unfiltered chunk


class Costs(NamedTuple):
    """What reading from one kind of storage is like."""

    max_gap: int  # reading this many unwanted bytes is cheaper than one more request
    batch_bytes: int  # decoded bytes that one thread fetches and decodes in one go


LOCAL = Costs(4 << 10, TILE_BYTES)
REMOTE = Costs(32 << 10, 16 << 20)


class Geometry(NamedTuple):
    """A chunk grid, with its axes in the order in which a chunk stores them."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    strides: tuple[int, ...]  # the step in `ChunkTable.index` from one chunk to the next
    itemsize: int
    unfiltered: bool  # whether part of a chunk can be read without the rest


class ChunkBlock(NamedTuple):
    """Chunks that are decoded together and laid side by side in one block."""

    chunks: Ints  # grid positions, in C order of `grid`
    grid: tuple[int, ...]
    shape: tuple[int, ...]  # of the block
    within: tuple[AxisKey, ...]  # the selected elements of the block
    into: tuple[slice, ...]  # where they go
    whole: bool  # whether the selection takes all that these chunks hold
    runs: Ints | None = None  # for part of one unfiltered chunk: byte offsets of equal runs that make the block

    def nbytes(self, itemsize: int) -> int:
        return math.prod(self.shape) * itemsize

    def stacked(self, count: int) -> "ChunkBlock":
        """The same tile of `count` arrays, along a new first axis. Runs make one block, as before."""
        chunks = np.tile(self.chunks, count) if self.runs is None else self.chunks
        return self._replace(
            chunks=chunks, grid=(count, *self.grid), shape=(count, *self.shape), within=(slice(None), *self.within)
        )


class Batch(NamedTuple):
    """Tiles that are fetched together."""

    tiles: tuple[ChunkBlock, ...]
    chunks: Ints
    whole: bool


class _Stretch(NamedTuple):
    """Some touched chunks along one axis."""

    chunks: Ints
    within: Index
    into: slice
    whole: bool


def plan_batches(geometry: Geometry, selection: Selection, costs: Costs) -> Iterator[Batch]:
    """Cover a non-empty selection with batches of bounded size."""
    tiles: list[ChunkBlock] = []
    size = 0
    for tile in _plan_tiles(geometry, selection, costs):
        tile_size = tile.nbytes(geometry.itemsize)
        if tiles and (size + tile_size > costs.batch_bytes or tile.runs is not None):
            yield _batch(tiles)
            tiles = []
            size = 0
        tiles.append(tile)
        size += tile_size if tile.runs is None else costs.batch_bytes
    yield _batch(tiles)


def _batch(tiles: Sequence[ChunkBlock]) -> Batch:
    return Batch(tuple(tiles), np.concatenate([tile.chunks for tile in tiles]), all(tile.whole for tile in tiles))


def _plan_tiles(geometry: Geometry, selection: Selection, costs: Costs) -> Iterator[ChunkBlock]:
    chunk_nbytes = math.prod(geometry.chunks) * geometry.itemsize
    in_runs = geometry.unfiltered and chunk_nbytes > 2 * costs.max_gap
    room = TILE_BYTES // max(chunk_nbytes, 64) if chunk_nbytes <= SMALL_CHUNK_BYTES and not in_runs else 1
    axes: list[list[_Stretch]] = []
    for indices, chunk, length in zip(selection[::-1], geometry.chunks[::-1], geometry.shape[::-1], strict=True):
        touched = _touched(indices, chunk)
        count = max(min(room, len(touched)), 1)
        room //= count
        firsts = range(0, len(touched), count)
        axes.insert(0, [_stretch(indices, touched[first : first + count], chunk, length) for first in firsts])
    for stretches in itertools.product(*axes):
        positions = np.zeros((), np.int64)
        for stretch, stride in zip(stretches, geometry.strides, strict=True):
            positions = positions[..., None] + stretch.chunks * stride
        within = tuple(part.within for part in stretches)
        into = tuple(part.into for part in stretches)
        if in_runs:
            yield from _plan_runs(positions.reshape(-1), geometry, within, into, costs)
        else:
            shape = tuple(len(part.chunks) * chunk for part, chunk in zip(stretches, geometry.chunks, strict=True))
            whole = all(part.whole for part in stretches)
            yield ChunkBlock(positions.reshape(-1), positions.shape, shape, tuple(map(as_key, within)), into, whole)


def _touched(indices: Index, chunk: int) -> Ints:
    if isinstance(indices, range) and indices.step <= chunk:
        return np.arange(indices[0] // chunk, indices[-1] // chunk + 1)
    return np.unique(as_array(indices) // chunk)


def _stretch(indices: Index, chunks: Ints, chunk: int, length: int) -> _Stretch:
    first = int(chunks[0])
    last = int(chunks[-1])
    into = between(indices, first * chunk, (last + 1) * chunk)
    taken = indices[into]
    if last - first == len(chunks) - 1:
        within = shifted(taken, -first * chunk)
    else:
        numbers, rests = np.divmod(as_array(taken), chunk)
        within = simplify(chunks.searchsorted(numbers) * chunk + rests)
    covered = len(chunks) * chunk - max((last + 1) * chunk - length, 0)
    return _Stretch(chunks, within, into, len(taken) == covered)


def _plan_runs(
    position: Ints, geometry: Geometry, within: Selection, into: tuple[slice, ...], costs: Costs
) -> Iterator[ChunkBlock]:
    """Read part of an unfiltered chunk as runs: one for each selected index of its leading axes."""
    chunks = geometry.chunks
    rank = len(within)
    steps = [stride * geometry.itemsize for stride in strides(chunks)]
    spans = [int(indices[-1] - indices[0]) + 1 for indices in within]
    counts = [len(indices) for indices in within]
    run_sizes = [*(span * step for span, step in zip(spans, steps, strict=True)), geometry.itemsize]
    cost, lead = min((math.prod(counts[:n]) * (costs.max_gap + run_sizes[n]), n) for n in range(rank + 1))
    if cost > RUN_BYTES and max(counts, default=1) > 1:
        axis = next(axis for axis, count in enumerate(counts) if count > 1)
        for half in (slice(0, counts[axis] // 2), slice(counts[axis] // 2, counts[axis])):
            moved = slice(into[axis].start + half.start, into[axis].start + half.stop)
            some = (*within[:axis], within[axis][half], *within[axis + 1 :])
            yield from _plan_runs(position, geometry, some, (*into[:axis], moved, *into[axis + 1 :]), costs)
        return
    runs = np.zeros((), np.int64)
    for axis in range(lead):
        runs = runs[..., None] + as_array(within[axis]) * steps[axis]
    keys: list[AxisKey] = [slice(None)] * lead
    if lead < rank:
        runs = runs + int(within[lead][0]) * steps[lead]
        keys += map(as_key, (shifted(within[lead], -int(within[lead][0])), *within[lead + 1 :]))
    shape = (*counts[:lead], *spans[lead : lead + 1], *chunks[lead + 1 :])
    yield ChunkBlock(position, (1,) * rank, shape, tuple(keys), into, True, runs.reshape(-1))


def merge_ranges(ranges: Iterable[Range], max_gap: int) -> tuple[list[Range], list[tuple[int, int, int]]]:
    """Bridge gaps of up to `max_gap` bytes.

    Returns the merged ranges, and for each given one the number of its merged range and its start and stop there.
    """
    ranges = list(ranges)
    merged: list[Range] = []
    places = [(0, 0, 0)] * len(ranges)
    first = 0
    last = -max_gap - 1
    for number in sorted(range(len(ranges)), key=ranges.__getitem__):
        start, stop = ranges[number]
        if start > last + max_gap:
            merged.append((start, stop))
            first = start
            last = stop
        elif stop > last:
            merged[-1] = (first, last := stop)
        places[number] = (len(merged) - 1, start - first, stop - first)
    return merged, places


def merge_each(
    starts: Ints, stops: Ints, max_gap: int
) -> tuple[list[tuple[list[Range], int]], Iterator[Iterable[Range]]]:
    """`merge_ranges` for each row of two matrices.

    Returns for each row its merged ranges and their total size; and where its given ones lie once those are joined.
    """
    order = np.argsort(starts, axis=1, kind="stable")
    low = np.take_along_axis(starts, order, 1)
    high = np.maximum.accumulate(np.take_along_axis(stops, order, 1), axis=1)
    skipped = low.copy()
    skipped[:, 1:] -= high[:, :-1]
    begins = skipped > max_gap
    begins[:, 0] = True
    left_out = (skipped * begins).cumsum(axis=1)
    ranges = list(zip(low[begins].tolist(), high[np.roll(begins, -1, axis=1)].tolist(), strict=True))
    edges = itertools.pairwise([0, *begins.sum(axis=1).cumsum().tolist()])
    merged = list(zip((ranges[a:b] for a, b in edges), (high[:, -1] - left_out[:, -1]).tolist(), strict=True))
    shift = np.empty_like(left_out)
    np.put_along_axis(shift, order, left_out, 1)
    return merged, map(zip, (starts - shift).tolist(), (stops - shift).tolist())
