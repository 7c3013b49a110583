"""One read: from selections of virtual arrays to jobs on stored arrays."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from virtualref.errors import StaleSourceError
from virtualref.model.cf import CommonType, join_characters
from virtualref.model.chunks import Ints
from virtualref.model.pieces import FETCH_SIZE, Piece
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import StoredArray
from virtualref.model.virtual import VirtualArray
from virtualref.read import file_batches
from virtualref.read.cache import ChunkCache
from virtualref.read.chunks import ChunkJob, failure
from virtualref.read.filters import is_planar
from virtualref.read.locate import in_stored_order, inside, locate
from virtualref.read.plan import LOCAL, REMOTE, Batch, Costs, Geometry, plan_batches
from virtualref.read.selection import AxisKey, Selection, as_array, as_key, between, parse_index, take
from virtualref.read.sources import Fetcher, Restamped
from virtualref.read.threads import Task, default_threads, local_weight, run_tasks
from virtualref.storage import urls

_REMEMBERED_BATCHES = 64
# Checks the sources that a selection comes from, and returns those that it has just confirmed, with their stamps.
Precheck = Callable[[StoredArray, Selection], Iterable[tuple[Source, Stamp]]]


class Call:
    """The state of one call: its thread limit, and the plans that its pieces share."""

    def __init__(
        self,
        fetcher: Fetcher,
        cache: ChunkCache,
        threads: int | None,
        requests: int,
        isolated: bool,
        precheck: Precheck | None,
    ) -> None:
        self._precheck = precheck
        self._fetcher = fetcher
        self._cache = cache
        self._requests = requests
        self._isolated = isolated
        self._threads = threads or default_threads()
        self._started = time.monotonic()
        self._decoding: AbstractContextManager[object] | None = None
        self._plans: dict[object, list[Batch]] = {}
        self._unarranged: list[tuple[np.ndarray, list[AxisKey], np.ndarray]] = []  # values, their order and their place
        self._stackers: list[file_batches.FileBatcher] = []

    def run(self, tasks: Iterable[Task]) -> None:
        run_tasks(tasks, self._threads, self._requests, self._isolated)

    def array_tasks(self, array: VirtualArray, selection: Selection, out: np.ndarray) -> Iterator[Task]:
        rows = array.pieces.under(selection)
        if len(rows) < file_batches.FEWEST or not array.pieces.axes:
            yield from self._piece_tasks(array, rows, selection, out)
            return
        stacker = file_batches.FileBatcher(array, selection, out, self._fetcher, bool(self._cache.max_bytes))
        self._stackers.append(stacker)
        for first in range(0, len(rows), FETCH_SIZE):
            tasks, single = stacker.split(rows[first : first + FETCH_SIZE])
            yield from tasks
            yield from self._piece_tasks(array, single, selection, out)

    def _piece_tasks(self, array: VirtualArray, rows: Ints, selection: Selection, out: np.ndarray) -> Iterator[Task]:
        for piece in array.pieces.at(rows):
            part = self._unlisted(piece, selection, out) if piece.axis_map.picks else (piece, selection, out)
            if (located := locate(*part)) is None:
                continue
            if piece.characters:
                self._read_strings(array, piece.source, piece.stored, *located)
            else:
                yield from self.stored_tasks(array.name, piece.source, piece.stored, *located, array.common_type)

    def _unlisted(self, piece: Piece, selection: Selection, out: np.ndarray) -> tuple[Piece, Selection, np.ndarray]:
        """A piece's lists of positions as a selection of its stored array. That ascends, so `finish` may reorder it."""
        parts, own = inside(piece, selection)
        wanted = list(own)
        order: list[AxisKey] = [slice(None)] * len(parts)
        axis_map = piece.axis_map._replace(picks=())
        origin = list(piece.origin)
        for axis in piece.axis_map.listed_axes:
            stored = axis_map.axes[axis]
            positions = np.array(piece.axis_map.positions(axis))
            length = piece.stored.shape[stored]
            wanted[axis], order[axis] = parse_index(positions[as_array(wanted[axis]) - origin[axis]], length)
            axis_map = axis_map.window(axis, -axis_map.start[stored], 1, length)
            origin[axis] = 0
        out = out[parts]
        if not all(isinstance(key, slice) for key in order):
            self._unarranged.append((values := np.empty(tuple(map(len, wanted)), out.dtype), order, out))
            out = values
        return piece._replace(axis_map=axis_map, origin=tuple(origin)), tuple(wanted), out

    def finish(self) -> None:
        """After all tasks have run."""
        for one in self._stackers:
            if one.handed_back:
                self.run(self._piece_tasks(one.array, np.sort(np.concatenate(one.handed_back)), one.selection, one.out))
        while self._unarranged:
            values, order, out = self._unarranged.pop()
            out[...] = take(values, order)

    def stored_tasks(
        self,
        name: str,
        source: Source,
        stored: StoredArray,
        selection: Selection,
        out: np.ndarray,
        common_type: CommonType | None,
    ) -> Iterator[Task]:
        """`out` may have more axes in front, along which the values are repeated."""
        layout = stored.layout
        if self._precheck is not None:
            self._check_sources(name, source, self._precheck, stored, selection)
        if stored.is_by_value:
            _deliver(name, source, stored, take(stored.values(), [*map(as_key, selection)]), out, common_type)
            return
        if stored.extent is not None:
            _deliver(name, source, stored, np.frombuffer(stored.padding, layout.dtype).reshape(()), out, common_type)
            written = [between(indices, 0, length) for indices, length in zip(selection, stored.extent, strict=True)]
            key: Any = (..., *written)
            selection = tuple(part[keep] for part, keep in zip(selection, written, strict=True))
            out = out[key]
            if not out.size:
                return
        geometry, selection, out = in_stored_order(stored, selection, out)
        weight = local_weight(layout.chunk_nbytes)
        costs = LOCAL
        decoding = _UNLIMITED
        if _is_remote(source, stored):
            self._decoding = self._decoding or threading.Semaphore(self._threads)
            weight = "remote"
            costs = REMOTE
            decoding = self._decoding
        shared = (self._fetcher, self._cache, decoding, self._started)
        job = ChunkJob(name, source, stored, geometry, is_planar(layout), out, common_type, costs, *shared)
        for batch in self._batches(geometry, selection, costs):
            yield weight, partial(job.run, batch)

    def _check_sources(
        self, name: str, source: Source, precheck: Precheck, stored: StoredArray, selection: Selection
    ) -> None:
        """Have the fetcher learn the stamps of all the sources first, so that no bytes are fetched twice."""
        try:
            for confirmed, stamp in precheck(stored, selection):
                with suppress(Restamped):
                    self._fetcher.check(confirmed, self._fetcher.stamp(confirmed), stamp)
        except (OSError, StaleSourceError) as error:
            raise failure(name, source.url, error) from error

    def _batches(self, geometry: Geometry, selection: Selection, costs: Costs) -> Iterable[Batch]:
        """Files of one layout mostly have the same plan, and making it costs more than a small file's read."""
        key = (geometry, costs, *(part if isinstance(part, range) else part.tobytes() for part in selection))
        if key not in self._plans:
            batches = plan_batches(geometry, selection, costs)
            first = list(itertools.islice(batches, _REMEMBERED_BATCHES))
            if len(first) == _REMEMBERED_BATCHES or len(self._plans) >= _REMEMBERED_BATCHES:
                return itertools.chain(first, batches)
            self._plans[key] = first
        return self._plans[key]

    def _read_strings(
        self, array: VirtualArray, source: Source, stored: StoredArray, selection: Selection, out: np.ndarray
    ) -> None:
        """A char array, whose last axis must be read whole before its characters can be joined."""
        characters = np.empty((*map(len, selection), stored.shape[-1]), stored.layout.dtype)
        selection = (*selection, range(stored.shape[-1]))
        self.run(self.stored_tasks(array.name, source, stored, selection, characters, None) if characters.size else ())
        _deliver(array.name, source, stored, join_characters(characters), out, array.common_type)


_UNLIMITED: AbstractContextManager[object] = nullcontext()


def _is_remote(source: Source, stored: StoredArray) -> bool:
    sources = stored.table.sources(source)
    return bool(sources) and not sources[0].url.startswith("/") and urls.is_remote(sources[0].url)


def _deliver(
    name: str, source: Source, stored: StoredArray, values: np.ndarray, out: np.ndarray, common_type: CommonType | None
) -> None:
    try:
        out[...] = values if common_type is None else common_type.convert(values, stored.layout.encoding)
    except (ValueError, OverflowError) as error:
        raise failure(name, source.url, error) from error
