"""Reading blocks, compressing their chunks in parallel, and streaming them into shards."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial

import numpy as np
from numcodecs import CRC32C

from virtualref.export.materialize.blocks import schedule
from virtualref.export.materialize.budget import CopyBudget
from virtualref.export.materialize.sharding import INDEX_DTYPE, Shape, ShardLayout
from virtualref.model.boxes import IndexBox, tiles
from virtualref.model.grid import trailing_box
from virtualref.read import ChunkCache, Reader
from virtualref.read.selection import take
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.elements import chunk_bytes

Write = Callable[[Buffer], object]
Opener = Callable[[Shape], AbstractContextManager[Write]]  # opens the shard at a position
_ABSENT = np.iinfo(INDEX_DTYPE).max  # in a shard's index: a chunk that lies past the array's end
_QUEUED_TASKS = 128


class _Shard:
    """One file. It is opened for its first chunk, and takes its name once its last chunk and its index are in it."""

    def __init__(self, sharding: ShardLayout, position: Shape, opener: Opener) -> None:
        self._sharding = sharding
        self._open = partial(opener, position)
        axes = zip(position, sharding.chunks_per_shard, sharding.shape, sharding.chunks, strict=True)
        self.box = tuple(range(at * n, min((at + 1) * n, -(-end // chunk))) for at, n, end, chunk in axes)
        self.unassigned = math.prod(map(len, self.box))  # chunks that no task has been given yet
        self.turn: Future[None] | None = None  # the task that writes before the next one may
        self._stack = ExitStack()
        self._write: Write | None = None
        self._nbytes = 0

    def append(self, box: IndexBox, chunks: Sequence[Buffer]) -> None:
        if self._write is None:
            self._write = self._stack.enter_context(self._open())
            self._index = np.full((*self._sharding.chunks_per_shard, 2), _ABSENT, INDEX_DTYPE)
        sizes = np.array([len(chunk) for chunk in chunks])
        entries = np.stack([self._nbytes + sizes.cumsum() - sizes, sizes], axis=-1)
        self._index[_within(box, self.box, [1] * len(box))] = entries.reshape(*map(len, box), 2)
        for chunk in chunks:
            self._write(chunk)
        self._nbytes += int(sizes.sum())

    def finish(self, last: Future[None]) -> int:
        """Returns the file's size."""
        last.result()
        if self._sharding.sharded and self._write is not None:
            index = CRC32C(location="end").encode(self._index.reshape(-1).view(np.uint8))
            self._write(index)
            self._nbytes += len(index)
        del self._index
        self._stack.close()
        return self._nbytes

    def abandon(self, error: BaseException) -> None:
        with suppress(OSError):  # a full disk fails again on closing
            self._stack.__exit__(type(error), error, None)


class ShardWriter:
    """Writes the wanted shards of one array, each once and from start to end.

    The calling thread reads blocks, and workers compress them. A task waits for the one before it in its shard, which
    keeps the bytes the same from run to run. That one started earlier, so it is never waiting for a thread.
    """

    def __init__(self, sharding: ShardLayout, budget: CopyBudget, reader: Reader, opener: Opener) -> None:
        self._sharding = sharding
        self._budget = budget
        self._opener = opener
        self._reader = reader.tuned(cache=ChunkCache(0), threads=budget.crew.threads, requests=budget.crew.requests)
        self._compress = sharding.compressor.function(sharding.typesize)
        self._pool = ThreadPoolExecutor(budget.crew.workers, thread_name_prefix="virtualref-write")
        self._unfinished: dict[Shape, _Shard] = {}
        self._appending: deque[tuple[int, Future[None]]] = deque()  # with the number of the block that each holds
        self._finishing: deque[tuple[Shape, Future[int]]] = deque()  # apart, so that syncing holds up no block

    def write(self, wanted: np.ndarray, done: Callable[[int], None]) -> None:
        """`done` is told the size of each finished shard, in the calling thread."""
        try:
            for number, block in enumerate(schedule(self._sharding, self._budget.block, wanted)):
                while self._appending and self._appending[0][0] <= number - self._budget.blocks_held:
                    self._appending.popleft()[1].result()
                for task in self._submit(block, wanted):
                    self._appending.append((number, task))
                    self._collect(done, leave=_QUEUED_TASKS)
            self._collect(done, leave=0)
        except BaseException as error:
            self._pool.shutdown(cancel_futures=True)
            for shard in self._unfinished.values():
                shard.abandon(error)
            raise
        self._pool.shutdown()

    def _collect(self, done: Callable[[int], None], *, leave: int) -> None:
        while self._finishing and (len(self._finishing) > leave or self._finishing[0][1].done()):
            position, task = self._finishing.popleft()
            nbytes = task.result()
            del self._unfinished[position]
            done(nbytes)
        while len(self._appending) > leave:
            self._appending.popleft()[1].result()

    def _submit(self, block: IndexBox, wanted: np.ndarray) -> Iterator[Future[None]]:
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
            part = _overlap(block, shard.box)
            for box in tiles(part, trailing_box([*map(len, part)], self._budget.task_chunks)):
                # In a list, which the task empties: the pool keeps a task's arguments until after it is done.
                held = [take(values, _within(box, block, sharding.chunks))]
                shard.turn = self._pool.submit(self._append, held, box, shard, shard.turn)
                shard.unassigned -= math.prod(map(len, box))
                if not shard.unassigned:
                    self._finishing.append((position, self._pool.submit(shard.finish, shard.turn)))
                yield shard.turn

    def _append(self, held: list[np.ndarray], box: IndexBox, shard: _Shard, turn: Future[None] | None) -> None:
        chunks = self._encode(held.pop())
        if turn is not None:
            turn.result()
        shard.append(box, chunks)

    def _encode(self, values: np.ndarray) -> list[Buffer]:
        elements = self._sharding.presented.elements(values)
        shape = self._sharding.chunks
        cuts = ([slice(at, at + n) for at in range(0, end, n)] for end, n in zip(values.shape, shape, strict=True))
        return [self._compress(chunk_bytes(take(elements, key), shape)) for key in itertools.product(*cuts)]


def _overlap(one: IndexBox, other: IndexBox) -> IndexBox:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))


def _within(box: IndexBox, outer: IndexBox, scale: Sequence[int]) -> tuple[slice, ...]:
    """Where a box of chunks lies in an array that holds `outer`, with `scale` elements for each chunk."""
    axes = zip(box, outer, scale, strict=True)
    return tuple(slice((span.start - of.start) * n, (span.stop - of.start) * n) for span, of, n in axes)
