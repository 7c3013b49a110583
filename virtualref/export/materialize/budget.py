"""Sharing `max_memory` between the read engine, the blocks that it fills, the compressors and the open shards."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from virtualref.errors import ExportError
from virtualref.export.materialize import blocks
from virtualref.export.materialize.sharding import INDEX_DTYPE, Shape, ShardLayout, element_bytes
from virtualref.export.materialize.survey import ReadCost, Survey
from virtualref.read.plan import LOCAL, REMOTE, RUN_BYTES, TILE_BYTES
from virtualref.read.threads import default_threads
from virtualref.storage.access import CONCURRENT_REQUESTS
from virtualref.storage.transport import SPOOL_BYTES

_USABLE = 0.88  # the rest is for Python's objects, and for what the allocator keeps after it was freed
_TASK_BYTES = 1 << 20  # small chunks are compressed together, up to this size
_TASK_CHUNKS = 256
_LARGEST_CHUNK_BYTES = 2 * 10**9  # the compressors count bytes in 31 bits
_EFFICIENT_BLOCK_BYTES = 8 << 20
_MAX_OPEN = 128  # shards; each is a file descriptor
_UPLOADS = 6
_WITHOUT_OVERLAP = 1.1  # how much slower it is to hold one block, and so not read while compressing


class Crew(NamedTuple):
    threads: int  # that decode
    requests: int  # to remote sources, at once
    workers: int  # threads that compress and write


@dataclass(frozen=True, slots=True)
class CopyBudget:
    """How one array is copied within the limit."""

    crew: Crew
    block: Shape  # in chunks
    blocks_held: int
    task_chunks: int  # how many a worker compresses in one go


def plan(sharding: ShardLayout, survey: Survey, max_memory: int, *, remote: bool, reserved: int = 0) -> CopyBudget:
    """`remote` says where the copy goes, and `reserved` what is not to be shared out.

    Raises ExportError if even one chunk at a time needs too much.
    """
    if sharding.compressor.name and sharding.chunk_nbytes > _LARGEST_CHUNK_BYTES:
        raise ExportError(
            f"the chunks {sharding.chunks} of {sharding.presented.array.name!r} hold {sharding.chunk_nbytes:,} bytes, "
            "and no more than 2 GB can be compressed at once, whatever max_memory is. Pass smaller chunks."
        )
    usable = int(max_memory * _USABLE) - reserved
    itemsize = element_bytes(sharding.presented.source.dtype)
    per_shard = math.prod(sharding.chunks_per_shard)
    task_chunks = max(min(min(_TASK_BYTES, usable // 64) // sharding.chunk_nbytes, _TASK_CHUNKS, per_shard), 1)
    per_open = _open_shard_bytes(sharding, remote)
    per_worker = _worker_bytes(sharding, task_chunks, remote) + per_open
    one = (1,) * len(sharding.shape)

    def needs(crew: Crew, block: Shape, held: int = 1) -> int:
        reading = max((_reading_bytes(sharding, stored, block, crew) for stored in survey.footprints), default=0)
        return reading + crew.workers * per_worker + held * blocks.volume(sharding, block) * itemsize

    def best(crew: Crew, held: int) -> tuple[float, CopyBudget] | None:
        spare = usable - needs(crew, one, held)
        if spare < 0:
            return None
        max_open = min(1 + spare // 4 // per_open, _MAX_OPEN) if sharding.sharded else 1

        def fits(block: Shape) -> bool:
            return needs(crew, block, held) + (max_open - 1) * per_open <= usable

        options = blocks.candidates(sharding, survey.grains, usable // held // itemsize, max_open)
        chosen = next((block for block in reversed(options) if fits(block.lengths)), None)
        wanted = max(_EFFICIENT_BLOCK_BYTES // itemsize, 2 * crew.threads * blocks.volume(sharding, one))
        block = blocks.enlarged(sharding, chosen.lengths if chosen else one, wanted, fits)
        return chosen.work if chosen else math.inf, CopyBudget(crew, block, held, task_chunks)

    found = []
    for crew, held in itertools.product(_crews(remote), (2, 1)):
        if option := best(crew, held):
            work, budget = option
            # Threads count for less than their number: decoding again also costs fetching again, and others' cores.
            found.append((work / math.sqrt(crew.threads) * (1 if held == 2 else _WITHOUT_OVERLAP), budget))
            if work < _WITHOUT_OVERLAP or (held == 1 and needs(crew, one) < usable // 4):
                break  # a smaller crew would leave too little more for the blocks to matter
    if not found:
        raise _too_little(sharding, survey, max_memory, needs(Crew(1, 1, 1), one) + reserved)
    return min(found, key=lambda option: option[0])[1]


def _crews(remote: bool) -> Iterator[Crew]:
    """From the fastest to the smallest. Workers outnumber cores, since they also wait for the disk or the network."""
    threads = default_threads()
    yield Crew(threads, CONCURRENT_REQUESTS, threads + (_UPLOADS if remote else 1))
    while threads:
        yield from (Crew(threads, 3 * threads, threads + 1), Crew(threads, threads, threads))
        threads //= 2


def _reading_bytes(sharding: ShardLayout, stored: ReadCost, block: Shape, crew: Crew) -> int:
    """The engine's working set, without a cache: stored bytes, each filter's output, and the values taken out."""
    axes = zip(block, sharding.chunks, stored.unit, stored.shape, strict=True)
    touched = math.prod(min(-(-(n * chunk - 1) // unit) + 1, -(-end // unit)) for n, chunk, unit, end in axes)
    most = (REMOTE if stored.remote else LOCAL).batch_bytes
    batch = min(max(most, stored.unit_nbytes if stored.filters else RUN_BYTES), touched * stored.unit_nbytes)
    decoding = batch * (2 + stored.filters)
    if (common_type := sharding.presented.source.common_type) is not None:
        tile = min(batch, max(stored.unit_nbytes, TILE_BYTES) if stored.filters else RUN_BYTES)
        decoding += 3 * (tile // stored.itemsize) * max(element_bytes(common_type.dtype), 8)
    return crew.threads * decoding + (crew.requests * 3 * batch if stored.remote else 0)


def _worker_bytes(sharding: ShardLayout, task_chunks: int, remote: bool) -> int:
    """A task's compressed chunks, and one chunk gathered, padded and in the compressor."""
    chunk = sharding.chunk_nbytes
    presented = sharding.presented
    converted = 3 if presented.packing or sharding.dtype.hasobject else presented.source.dtype != sharding.dtype
    upload = 3 * min(sharding.shard_nbytes, SPOOL_BYTES) if remote else 0
    return ((1 + converted) * task_chunks + 2) * chunk + sharding.compressor.workspace(chunk) + upload


def _open_shard_bytes(sharding: ShardLayout, remote: bool) -> int:
    index = 2 * INDEX_DTYPE.itemsize * math.prod(sharding.chunks_per_shard)
    return 2 * index + min(sharding.shard_nbytes, SPOOL_BYTES if remote else 8 << 10)


def _too_little(sharding: ShardLayout, survey: Survey, max_memory: int, needed: int) -> ExportError:
    stored = max((footprint.unit_nbytes for footprint in survey.footprints if footprint.filters), default=0)
    return ExportError(
        f"max_memory is {max_memory:,} bytes, too little for {sharding.presented.array.name!r}: its chunks "
        f"{sharding.chunks} hold {sharding.chunk_nbytes:,} bytes"
        + (f" and those of its files up to {stored:,}" if stored else "")
        + f", and each is copied on its way. Pass max_memory='{math.ceil(needed / _USABLE * 1.1 / 1e6)}MB' or more, "
        "or smaller chunks."
    )
