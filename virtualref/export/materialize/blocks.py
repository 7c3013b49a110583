"""Choosing the blocks in which an array is read, so that stored chunks are decoded as seldom as memory allows.

A block is a box of whole chunks of the copy. Along each axis it is some whole shards, or part of one shard. A stored
chunk is decoded once more for each edge of a block that cuts it, so the choice of the shape minimises those cuts. This
module does no I/O.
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
    """The shape of a block, or of its first few axes, with what that shape costs."""

    volume: int  # elements
    work: float  # how often the average stored chunk is decoded
    lengths: Shape  # in chunks
    shards: int  # how many it reaches into
    partial: bool  # whether it leaves them open for the next block


def candidate_shapes(
    sharding: ShardLayout, grains: Mapping[tuple[int, Grain], int], max_elements: int, max_open: int
) -> list[BlockShape]:
    """Return the block shapes that need less decoding than all smaller shapes, from the smallest upward.

    No shape has more than `max_elements` elements, or leaves more than `max_open` shards open for the next block.
    """
    blocks = [BlockShape(volume=1, work=1.0, lengths=(), shards=1, partial=False)]
    for axis in range(len(sharding.shape)):
        axis_grains = {grain: section for (grain_axis, grain), section in grains.items() if grain_axis == axis}
        choices = _candidates_along(sharding, axis, axis_grains)
        by_open_shards: dict[tuple[int, bool], list[BlockShape]] = {}
        for block, choice in itertools.product(blocks, choices):
            shards = min(block.shards * choice.shards, max_open + 1) if sharding.sharded else 1
            elements = block.volume * choice.volume
            partial = block.partial or choice.partial
            leaves_too_many_open = partial and shards > max_open
            if elements > max_elements or leaves_too_many_open:
                continue
            extended = BlockShape(
                volume=elements,
                work=block.work * choice.work,
                lengths=block.lengths + choice.lengths,
                shards=shards,
                partial=partial,
            )
            by_open_shards.setdefault((shards, partial), []).append(extended)
        blocks = [block for comparable in by_open_shards.values() for block in _worthwhile(comparable)]
    return _worthwhile(blocks)


def _worthwhile(blocks: Sequence[BlockShape]) -> list[BlockShape]:
    """Sort shapes by volume, and keep those that need clearly less decoding than the last smaller one kept."""
    kept: list[BlockShape] = []
    for block in sorted(blocks):
        if not kept or block.work < kept[-1].work * _WORTHWHILE:
            kept.append(block)
    return kept


def _chunk_counts(sharding: ShardLayout, axis: int) -> tuple[int, int]:
    """Return how many chunks the array has along an axis, and how many of them a shard has."""
    count = -(-sharding.shape[axis] // sharding.chunks[axis])
    return count, min(sharding.chunks_per_shard[axis], count)


def _candidates_along(sharding: ShardLayout, axis: int, grains: Mapping[Grain, int]) -> list[BlockShape]:
    """Return the lengths of a block along one axis that are worth considering, as shapes with a single axis.

    `grains` has the cross-section, in elements, of the pieces that have each grain.
    """
    count, per_shard = _chunk_counts(sharding, axis)
    chunk = sharding.chunks[axis]
    # For each chunk, the share of the array that is decoded again if a block begins there.
    cut_cost = np.zeros(count)
    for grain, section in grains.items():
        inside = np.arange(grain.start // chunk + 1, -(-grain.stop // chunk))
        cutting = inside[(inside * chunk - grain.anchor) % grain.step > 0]
        cut_cost[cutting] += min(grain.step, grain.stop - grain.start) * section / math.prod(sharding.shape)

    shard_count = -(-count // per_shard)
    lengths = _lengths_to_try(per_shard) + [shards * per_shard for shards in _lengths_to_try(shard_count)]
    within_shard: list[BlockShape] = []
    whole_shards: list[BlockShape] = []
    for length in lengths:
        is_partial = length < per_shard
        if is_partial:
            begins_block = np.arange(count) % per_shard % length == 0
            costs = cut_cost[begins_block]
        else:
            costs = cut_cost[::length]
        shape = BlockShape(
            volume=min(length * chunk, sharding.shape[axis]),
            work=1 + costs.sum(),
            lengths=(length,),
            shards=-(-length // per_shard),
            partial=is_partial,
        )
        similar = within_shard if is_partial else whole_shards
        similar.append(shape)
    return _worthwhile(within_shard) + _worthwhile(whole_shards)


def _lengths_to_try(count: int) -> list[int]:
    """Return the small lengths up to `count`, and the lengths that cut `count` into a few equal parts."""
    small = range(1, min(count, 64) + 1)
    fractions = [-(-count // parts) for parts in range(1, 65)]
    return sorted({*small, *fractions})


def enlarge_block(sharding: ShardLayout, lengths: Shape, wanted: int, fits: Callable[[Shape], bool]) -> Shape:
    """Return a block's lengths, doubled until the block has `wanted` elements or would not fit.

    Small blocks are slow to read. Doubling joins neighbouring blocks, so it cuts no further stored chunk. A block grows
    across shards only after it covers a whole shard.
    """
    grown = list(lengths)
    extents = [_chunk_counts(sharding, axis) for axis in range(len(grown))]
    for across_shards, axis in itertools.product((False, True), reversed(range(len(grown)))):
        is_partial = any(length < per_shard for length, (_, per_shard) in zip(grown, extents, strict=True))
        if across_shards and is_partial:
            break
        count, per_shard = extents[axis]
        limit = count if across_shards else per_shard
        while volume(sharding, grown) < wanted and grown[axis] < limit:
            longer = list(grown)
            longer[axis] = 2 * grown[axis] if across_shards else min(2 * grown[axis], per_shard)
            if not fits(tuple(longer)):
                break
            grown = longer
    return tuple(grown)


def volume(sharding: ShardLayout, lengths: Sequence[int]) -> int:
    """Return the number of elements in a block whose lengths are given in chunks."""
    axes = zip(lengths, sharding.chunks, sharding.shape, strict=True)
    return math.prod(min(length * chunk, end) for length, chunk, end in axes)


def schedule(sharding: ShardLayout, lengths: Shape, wanted: np.ndarray) -> Iterator[IndexBox]:
    """Yield the blocks, as boxes of chunks, that cover the `wanted` shards. Blocks in one shard follow each other."""
    extents = [_chunk_counts(sharding, axis) for axis in range(len(lengths))]
    shards_per_block = [-(-length // per_shard) for length, (_, per_shard) in zip(lengths, extents, strict=True)]
    all_shards = tuple(map(range, wanted.shape))
    for group in tiles(all_shards, shards_per_block):
        for shards in _wanted_boxes(group, wanted, sharding.combined_axes):
            chunks = tuple(
                range(span.start * per_shard, min(span.stop * per_shard, count))
                for span, (count, per_shard) in zip(shards, extents, strict=True)
            )
            yield from tiles(chunks, lengths)


def _wanted_boxes(box: IndexBox, wanted: np.ndarray, combined_axes: Sequence[int]) -> Iterator[IndexBox]:
    """Yield tight boxes around the wanted shards in `box`, which leave out the files that only other shards need."""
    inside = wanted[tuple(slice(span.start, span.stop) for span in box)]
    if inside.all():
        yield box
        return
    if not inside.any():
        return
    spans_by_axis = []
    for axis, span in enumerate(box):
        other_axes = tuple(other for other in range(len(box)) if other != axis)
        used = np.flatnonzero(inside.any(axis=other_axes))
        runs = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1) if axis in combined_axes else [used]
        spans_by_axis.append([span[run[0] : run[-1] + 1] for run in runs])
    yield from itertools.product(*spans_by_axis)
