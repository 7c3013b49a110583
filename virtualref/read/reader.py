"""The reader, and the ways to ask it for values."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from virtualref.model.source import Source, Stamp
from virtualref.model.stored import StoredArray
from virtualref.model.virtual import VirtualArray
from virtualref.read.cache import SHARED_CACHE, ChunkCache
from virtualref.read.call import Call, Precheck
from virtualref.read.plugins import PluginLoader
from virtualref.read.points import read_points
from virtualref.read.selection import Selection, blocks, everything, parse_index, take
from virtualref.read.sources import Fetcher, RangeReader, Rescan, Restamped, SidecarCheck
from virtualref.read.threads import Task
from virtualref.storage.access import CONCURRENT_REQUESTS

MAX_UNWRITTEN_BYTES = 1 << 30  # of an array that a check must read whole


class SparseError(ValueError):
    """An array is declared so large that reading all of it would not end."""

    @classmethod
    def check(cls, stored: StoredArray, limit: int = MAX_UNWRITTEN_BYTES) -> None:
        if stored.unwritten_nbytes > limit:
            raise cls(f"its declared shape {stored.shape} is past the limit of {limit >> 20} MiB of unwritten values")


class Reader:
    """Reads virtual arrays. Safe to share between threads, to pickle, and across a fork.

    Parameters
    ----------
    storage
        Where the sources are.
    recheck
        Decides whether a source with a new stamp can still be read. Without it, none can.
    precheck
        Checks the sources of a selection before it is read, where its chunk table does not show them all.
    sidecars
        Checks the files beside a TIFF.
    cache
        Keeps decoded chunks that a read used only in part.
    threads
        How many threads decode at once; by default one for each core.
    requests
        How many batches are fetched at once from remote storage.
    isolated
        Whether each read starts threads of its own, so that a slow one holds up no other.
    """

    def __init__(
        self,
        storage: RangeReader,
        load_plugin: PluginLoader,
        *,
        recheck: Rescan | None = None,
        precheck: Precheck | None = None,
        sidecars: SidecarCheck | None = None,
        cache: ChunkCache = SHARED_CACHE,
        threads: int | None = None,
        requests: int = CONCURRENT_REQUESTS,
        isolated: bool = False,
    ) -> None:
        self.storage = storage
        self._fetcher = Fetcher(storage, load_plugin, recheck, sidecars)
        self._precheck = precheck
        self.cache = cache
        self.threads = threads
        self.requests = requests
        self.isolated = isolated

    def tuned(self, **settings: Any) -> "Reader":
        """A reader of the same storage with another `cache`, `threads`, `requests` or `isolated`."""
        reader = object.__new__(Reader)
        reader.__dict__.update(self.__dict__, **settings)
        return reader

    def read(self, array: VirtualArray, key: Sequence[Any] | None = None) -> np.ndarray:
        """Outer indexing: an integer, a slice or a 1-D integer array for each axis. By default, everything."""
        key = [slice(None)] * len(array.shape) if key is None else key
        parsed = [parse_index(part, length) for part, length in zip(key, array.shape, strict=True)]
        (values,) = self.read_many([(array, tuple(indices for indices, _ in parsed))])
        values = take(values, [slice(None) if isinstance(order, int) else order for _, order in parsed])
        return values[(*(0 if isinstance(order, int) else slice(None) for _, order in parsed), ...)]

    def current_stamp(self, source: Source, found: Stamp | None = None) -> Stamp:
        """The stamp that a source has now, or was `found` with. Raises StaleSourceError if it changed, or OSError."""
        self._fetcher.forget_provisional(source, time.monotonic())
        with suppress(Restamped):
            self._fetcher.check(source, self._fetcher.stamp(source), found)
        return self._fetcher.stamp(source)

    def forget_sidecars(self) -> None:
        """Have the next check of each remote TIFF look beside it again, however recently that was done."""
        self._fetcher.forget_sidecars()

    def read_points(self, array: VirtualArray, key: Sequence[np.ndarray]) -> np.ndarray:
        """Vectorised indexing: an integer array for each axis, broadcast against each other."""
        return read_points(self.read_many, array, key)

    def read_stored(self, source: Source, stored: StoredArray) -> np.ndarray:
        """All of one stored array, in its stored dtype. The result may be read-only."""
        if stored.is_by_value:
            return stored.values()
        out = np.empty(stored.shape, stored.layout.dtype)
        if out.size:
            read = self._call()
            read.run(read.stored_tasks(stored.dataset, source, stored, everything(stored.shape), out, None))
        return out

    def read_kept(self, source: Source, stored: StoredArray) -> np.ndarray:
        """As `read_stored`, but at the positions of its fixed axes."""
        if not stored.fixed:
            return self.read_stored(source, stored)
        key = [dict(stored.fixed).get(axis, slice(None)) for axis in range(len(stored.shape))]
        return self.read(VirtualArray.whole(stored.dataset, source, stored), key)

    def read_piece(self, array: VirtualArray, row: int = 0) -> Iterator[np.ndarray]:
        """All values of one piece, in blocks of bounded size. Raises SparseError if that would not end."""
        alone = replace(array, pieces=array.pieces.detach(np.array([row])))
        (piece,) = alone.pieces
        SparseError.check(piece.stored)
        for block in blocks(piece.shape):
            box = tuple(range(at + part.start, at + part.stop) for at, part in zip(piece.origin, block, strict=True))
            yield self.read_many([(alone, box)])[0]

    def check_stored(self, name: str, source: Source, stored: StoredArray) -> None:
        """Decode every written chunk of one stored array, and keep none."""
        if stored.table.is_inline or not len(stored.table):
            return
        layout = stored.layout
        shape = stored.extent or stored.shape
        step = np.array(layout.chunks if layout.contiguous or len(stored.table) < math.prod(stored.grid) else shape)
        cells = np.transpose(np.unravel_index(stored.table.index, stored.grid)) if shape else np.empty((1, 0), int)
        corners = cells * np.array(layout.chunks, int)
        read = self._call()

        def tasks() -> Iterator[Task]:
            for corner in corners[(corners % step == 0).all(axis=1)].tolist():
                box = tuple(map(range, corner, np.minimum(corner + step, shape).tolist()))
                sink = np.lib.stride_tricks.as_strided(np.empty(1, layout.dtype), tuple(map(len, box)), (0,) * len(box))
                yield from read.stored_tasks(name, source, stored, box, sink, None)

        read.run(tasks())

    def read_many(self, requests: Iterable[tuple[VirtualArray, Selection]]) -> list[np.ndarray]:
        """Read several selections in one plan, so that they share threads and decoded chunks."""
        read = self._call()
        outputs = []
        tasks = []
        for array, selection in requests:
            shape = tuple(map(len, selection))
            gaps = array.common_type if array.has_gaps else None
            out = np.full(shape, gaps.missing, array.dtype) if gaps else np.empty(shape, array.dtype)
            outputs.append(out)
            if out.size:
                tasks.append(read.array_tasks(array, selection, out))
        read.run(itertools.chain.from_iterable(tasks))
        read.finish()
        return outputs

    def _call(self) -> Call:
        return Call(self._fetcher, self.cache, self.threads, self.requests, self.isolated, self._precheck)
