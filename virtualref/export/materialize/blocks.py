"""In which blocks an array is read, so that stored chunks are decoded as seldom as memory allows. No I/O.

A block is a box of whole chunks of the copy. Along each axis it is some whole shards, or part of one. Each stored
chunk that the edge of a block cuts is decoded once more, so that is what the choice of its shape minimises.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.export.materialize.sharding import Shape, ShardLayout
from virtualref.export.materialize.survey import Grain
from virtualref.model.boxes import IndexBox, tiles

_WORTHWHILE = 0.98  # a larger block must bring the work down to this share


class BlockShape(NamedTuple):
    """A block's shape, or its first axes."""

    volume: int  # elements
    work: float  # how often the average stored chunk is decoded
    lengths: Shape  # in chunks
    shards: int  # how many it reaches into
    partial: bool  # whether it leaves them open for the next block


def candidates(
    sharding: ShardLayout, grains: Mapping[tuple[int, Grain], int], room: int, max_open: int
) -> list[BlockShape]:
    """The shapes of up to `room` elements that beat all smaller ones, from one chunk upward."""
    blocks = [BlockShape(1, 1.0, (), 1, False)]
    for axis in range(len(sharding.shape)):
        choices = _lengths(sharding, axis, {grain: n for (along, grain), n in grains.items() if along == axis})
        kinds: dict[tuple[int, bool], list[BlockShape]] = {}
        for block, choice in itertools.product(blocks, choices):
            shards = min(block.shards * choice.shards, max_open + 1) if sharding.sharded else 1
            volume = block.volume * choice.volume
            partial = block.partial or choice.partial
            if volume <= room and not (partial and shards > max_open):
                longer = BlockShape(volume, block.work * choice.work, block.lengths + choice.lengths, shards, partial)
                kinds.setdefault((shards, partial), []).append(longer)
        blocks = [block for alike in kinds.values() for block in _improving(alike)]
    return _improving(blocks)


def _improving(blocks: Sequence[BlockShape]) -> list[BlockShape]:
    kept: list[BlockShape] = []
    for block in sorted(blocks):
        if not kept or block.work < kept[-1].work * _WORTHWHILE:
            kept.append(block)
    return kept


def _extent(sharding: ShardLayout, axis: int) -> tuple[int, int]:
    """How many chunks lie along an axis, and how many of them in a shard."""
    count = -(-sharding.shape[axis] // sharding.chunks[axis])
    return count, min(sharding.chunks_per_shard[axis], count)


def _lengths(sharding: ShardLayout, axis: int, grains: Mapping[Grain, int]) -> list[BlockShape]:
    """The lengths along one axis that are worth considering."""
    (count, per_shard) = _extent(sharding, axis)
    chunk = sharding.chunks[axis]
    end = sharding.shape[axis]
    again = np.zeros(count)  # the share of the array that is decoded again if a block begins at each chunk
    for grain, section in grains.items():
        inside = np.arange(grain.start // chunk + 1, -(-grain.stop // chunk))
        cut = inside[(inside * chunk - grain.anchor) % grain.step > 0]
        again[cut] += min(grain.step, grain.stop - grain.start) * section / math.prod(sharding.shape)
    options = []
    for length in [*_some_up_to(per_shard), *(n * per_shard for n in _some_up_to(-(-count // per_shard)))]:
        repeated = again[::length] if length >= per_shard else again[np.arange(count) % per_shard % length == 0]
        shards = -(-length // per_shard)
        options.append(BlockShape(min(length * chunk, end), 1 + repeated.sum(), (length,), shards, length < per_shard))
    return [*_improving([o for o in options if o.partial]), *_improving([o for o in options if not o.partial])]


def _some_up_to(count: int) -> list[int]:
    """All the small numbers, and the lengths that cut `count` into few equal parts."""
    return sorted({*range(1, min(count, 64) + 1), *(-(-count // parts) for parts in range(1, 65))})


def enlarged(sharding: ShardLayout, lengths: Shape, wanted: int, fits: Callable[[Shape], bool]) -> Shape:
    """Join neighbouring blocks until they have `wanted` elements: small ones are slow to read. It adds no cut."""
    grown = list(lengths)
    for across_shards, axis in itertools.product((False, True), reversed(range(len(grown)))):
        count, per_shard = _extent(sharding, axis)
        if across_shards and any(length < _extent(sharding, other)[1] for other, length in enumerate(grown)):
            break
        while volume(sharding, grown) < wanted and grown[axis] < (count if across_shards else per_shard):
            longer = [*grown]
            longer[axis] = 2 * grown[axis] if across_shards else min(2 * grown[axis], per_shard)
            if not fits(tuple(longer)):
                break
            grown = longer
    return tuple(grown)


def volume(sharding: ShardLayout, lengths: Sequence[int]) -> int:
    return math.prod(
        min(n * chunk, end) for n, chunk, end in zip(lengths, sharding.chunks, sharding.shape, strict=True)
    )


def schedule(sharding: ShardLayout, lengths: Shape, wanted: np.ndarray) -> Iterator[IndexBox]:
    """Blocks, in chunks, that cover the `wanted` shards. Those that share shards follow each other."""
    extents = [_extent(sharding, axis) for axis in range(len(lengths))]
    group = [-(-length // per_shard) for length, (_, per_shard) in zip(lengths, extents, strict=True)]
    for shards in tiles(tuple(map(range, wanted.shape)), group):
        for run in _runs(shards, wanted, sharding.presented.source.pieces.axes):
            pairs = zip(run, extents, strict=True)
            yield from tiles(
                tuple(range(r.start * per, min(r.stop * per, count)) for r, (count, per) in pairs), lengths
            )


def _runs(box: IndexBox, wanted: np.ndarray, combined: Sequence[int]) -> Iterator[IndexBox]:
    """Tight boxes around the wanted shards in `box`, which leave out the files that only other shards need."""
    inside = wanted[tuple(slice(span.start, span.stop) for span in box)]
    if inside.all():
        yield box
        return
    used = [np.flatnonzero(inside.any(axis=tuple({*range(len(box))} - {axis}))) for axis in range(len(box))]
    if inside.any():
        runs = [
            np.split(at, np.flatnonzero(np.diff(at) > 1) + 1) if i in combined else [at] for i, at in enumerate(used)
        ]
        spans = ([span[run[0] : run[-1] + 1] for run in along] for span, along in zip(box, runs, strict=True))
        yield from itertools.product(*spans)
