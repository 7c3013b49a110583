"""Reading blocks, compressing their chunks in parallel, and streaming them into shards."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import BinaryIO

import numpy as np
from numcodecs import CRC32C

from virtualref.export.hierarchy import raw_chunk
from virtualref.export.materialize.blocks import Box, schedule, tiles
from virtualref.export.materialize.budget import Budget
from virtualref.export.materialize.sharding import INDEX_DTYPE, Shape, Sharding
from virtualref.read import ChunkCache, Reader
from virtualref.read.selection import take
from virtualref.storage.transport import Buffer

Opener = Callable[[Shape], AbstractContextManager[BinaryIO]]  # gives the file of the shard at a position
_ABSENT = np.iinfo(INDEX_DTYPE).max  # in a shard's index: a chunk that lies past the array's end
_QUEUED_TASKS = 128


class _Shard:
    """One file. It is opened for its first chunk, and takes its name once its last chunk and its index are in it."""

    def __init__(self, sharding: Sharding, position: Shape, opener: Opener) -> None:
        self._sharding, self._open = sharding, partial(opener, position)
        axes = zip(position, sharding.chunks_per_shard, sharding.shape, sharding.chunks, strict=True)
        self.box = tuple(range(at * n, min((at + 1) * n, -(-end // chunk))) for at, n, end, chunk in axes)
        self.unassigned = math.prod(map(len, self.box))  # chunks that no task has been given yet
        self.turn: Future[int] | None = None  # the task that writes before the next one may
        self._stack = ExitStack()
        self._file: BinaryIO | None = None
        self._nbytes = 0

    def append(self, box: Box, chunks: Sequence[Buffer]) -> None:
        if self._file is None:
            self._file = self._stack.enter_context(self._open())
            self._index = np.full((*self._sharding.chunks_per_shard, 2), _ABSENT, INDEX_DTYPE)
        sizes = np.array([len(chunk) for chunk in chunks])
        within = (
            slice(part.start - all_.start, part.stop - all_.start) for part, all_ in zip(box, self.box, strict=True)
        )
        entries = np.stack([self._nbytes + sizes.cumsum() - sizes, sizes], axis=-1)
        self._index[(*within,)] = entries.reshape(*map(len, box), 2)
        for chunk in chunks:
            self._file.write(chunk)
        self._nbytes += int(sizes.sum())

    def finish(self) -> int:
        """Returns the file's size."""
        if self._sharding.sharded and self._file is not None:
            index = CRC32C(location="end").encode(self._index.reshape(-1).view(np.uint8))
            self._file.write(index)
            self._nbytes += len(index)
        del self._index
        self._stack.close()
        return self._nbytes

    def abandon(self, error: BaseException) -> None:
        with suppress(OSError):  # a full disk fails again on closing
            self._stack.__exit__(type(error), error, None)


class ShardWriter:
    """Writes the wanted shards of one array, each once and from start to end."""

    def __init__(self, sharding: Sharding, budget: Budget, reader: Reader, opener: Opener) -> None:
        self._sharding, self._budget, self._opener = sharding, budget, opener
        self._reader = reader.tuned(cache=ChunkCache(0), threads=budget.crew.threads, requests=budget.crew.requests)
        self._compress = sharding.compressor.function(sharding.typesize)
        self._unfinished: dict[Shape, _Shard] = {}
        self._tasks: deque[tuple[int, Shape, Future[int]]] = deque()  # with its block's number and its shard

    def write(self, wanted: np.ndarray, done: Callable[[int], None]) -> None:
        """`done` is told the size of each finished shard, in the calling thread."""
        pool = ThreadPoolExecutor(self._budget.crew.workers, thread_name_prefix="virtualref-write")
        try:
            for number, block in enumerate(schedule(self._sharding, self._budget.block, wanted)):
                while self._tasks and self._tasks[0][0] <= number - self._budget.blocks_held:
                    self._collect(done)
                for position, task in self._submit(pool, block, wanted):
                    self._tasks.append((number, position, task))
                    while self._tasks and (len(self._tasks) > _QUEUED_TASKS or self._tasks[0][2].done()):
                        self._collect(done)
            while self._tasks:
                self._collect(done)
        except BaseException as error:
            pool.shutdown(cancel_futures=True)
            for shard in self._unfinished.values():
                shard.abandon(error)
            raise
        pool.shutdown()

    def _collect(self, done: Callable[[int], None]) -> None:
        _, position, task = self._tasks.popleft()
        if nbytes := task.result():
            del self._unfinished[position]
            done(nbytes)

    def _submit(self, pool: ThreadPoolExecutor, block: Box, wanted: np.ndarray) -> Iterator[tuple[Shape, Future[int]]]:
        sharding = self._sharding
        axes = zip(block, sharding.chunks, sharding.shape, strict=True)
        selection = tuple(range(span.start * chunk, min(span.stop * chunk, end)) for span, chunk, end in axes)
        (values,) = self._reader.read_many([(sharding.presented.source, selection)])
        pairs = zip(block, sharding.chunks_per_shard, strict=True)
        for position in itertools.product(*(range(span.start // n, -(-span.stop // n)) for span, n in pairs)):
            if not wanted[position]:
                continue
            if position not in self._unfinished:
                self._unfinished[position] = _Shard(sharding, position, self._opener)
            shard = self._unfinished[position]
            part = tuple(
                range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(block, shard.box, strict=True)
            )
            for box in tiles(part, _task_shape(part, self._budget.task_chunks)):
                axes_ = zip(box, block, sharding.chunks, strict=True)
                key = [slice((span.start - of.start) * n, (span.stop - of.start) * n) for span, of, n in axes_]
                shard.unassigned -= math.prod(map(len, box))
                # In a list, which the task empties: the pool keeps a task's arguments until after it is done.
                shard.turn = pool.submit(self._run, [take(values, key)], box, shard, shard.turn, not shard.unassigned)
                yield position, shard.turn

    def _run(self, held: list[np.ndarray], box: Box, shard: _Shard, turn: Future[int] | None, last: bool) -> int:
        """Returns the shard's size if this finishes it, else 0."""
        chunks = self._encode(held.pop())
        if turn is not None:
            turn.result()  # it started before this task, so it cannot be waiting for a thread
        shard.append(box, chunks)
        chunks.clear()
        return shard.finish() if last else 0

    def _encode(self, values: np.ndarray) -> list[Buffer]:
        elements, shape = self._sharding.presented.elements(values), self._sharding.chunks
        cuts = ([slice(at, at + n) for at in range(0, end, n)] for end, n in zip(values.shape, shape, strict=True))
        return [self._compress(raw_chunk(take(elements, key), shape)) for key in itertools.product(*cuts)]


def _task_shape(box: Box, chunks: int) -> list[int]:
    """A box of at most so many chunks, which follow each other in C order."""
    shape: list[int] = []
    for span in reversed(box):
        shape.insert(0, max(min(len(span), chunks), 1))
        chunks //= shape[0]
    return shape
