"""One read: from selections of virtual arrays to jobs on stored arrays."""

import itertools
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from typing import Any

import numpy as np

from virtualref.model.cf import CommonType, join_characters
from virtualref.model.grid import strides
from virtualref.model.pieces import Piece
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray
from virtualref.model.virtual import VirtualArray
from virtualref.read.cache import ChunkCache
from virtualref.read.chunks import Job, failure
from virtualref.read.filters import is_planar
from virtualref.read.plan import LOCAL, REMOTE, Batch, Costs, Geometry, plan_batches
from virtualref.read.selection import Index, Key, Selection, as_array, as_key, between, parse_index, shifted, take
from virtualref.read.sources import Fetcher
from virtualref.read.threads import Task, Weight, default_threads, run_tasks
from virtualref.storage import urls

_HEAVY_CHUNK_BYTES = 16 << 10  # below this, handing the GIL back and forth costs more than a second core gives
_REMEMBERED_BATCHES = 64


class Call:
    """The state of one call: its thread limit, and the plans that its pieces share."""

    def __init__(self, fetcher: Fetcher, cache: ChunkCache, threads: int | None, requests: int, isolated: bool) -> None:
        self._fetcher, self._cache, self._requests, self._isolated = fetcher, cache, requests, isolated
        self._threads, self._started = threads or default_threads(), time.monotonic()
        self._decoding: AbstractContextManager[object] | None = None
        self._plans: dict[object, list[Batch]] = {}
        self._unarranged: list[tuple[np.ndarray, list[Key], np.ndarray]] = []  # values, their order and their place

    def run(self, tasks: Iterable[Task]) -> None:
        run_tasks(tasks, self._threads, self._requests, self._isolated)

    def array_tasks(self, array: VirtualArray, selection: Selection, out: np.ndarray) -> Iterator[Task]:
        for piece in array.pieces.at(array.pieces.under(selection)):
            part = self._unlisted(piece, selection, out) if piece.axis_map.picks else (piece, selection, out)
            if (located := _locate(*part)) is None:
                continue
            if piece.characters:
                self._read_strings(array, piece.source, piece.stored, *located)
            else:
                yield from self.stored_tasks(array.name, piece.source, piece.stored, *located, array.common_type)

    def _unlisted(self, piece: Piece, selection: Selection, out: np.ndarray) -> tuple[Piece, Selection, np.ndarray]:
        """A piece's lists of positions as a selection of its stored array. That ascends, so `finish` may reorder it."""
        boxes = zip(selection, piece.origin, piece.shape, strict=True)
        inside = tuple(between(indices, origin, origin + length) for indices, origin, length in boxes)
        wanted = [indices[part] for indices, part in zip(selection, inside, strict=True)]
        order: list[Key] = [slice(None)] * len(inside)
        axis_map, origin = piece.axis_map._replace(picks=()), list(piece.origin)
        for axis in piece.axis_map.listed_axes:
            stored, positions = axis_map.axes[axis], np.array(piece.axis_map.positions(axis))
            length = piece.stored.shape[stored]
            wanted[axis], order[axis] = parse_index(positions[as_array(wanted[axis]) - origin[axis]], length)
            axis_map, origin[axis] = axis_map.window(axis, -axis_map.start[stored], 1, length), 0
        out = out[inside]
        if not all(isinstance(key, slice) for key in order):
            self._unarranged.append((values := np.empty(tuple(map(len, wanted)), out.dtype), order, out))
            out = values
        return piece._replace(axis_map=axis_map, origin=tuple(origin)), tuple(wanted), out

    def finish(self) -> None:
        """After all tasks have run."""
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
        if stored.is_by_value:
            _deliver(name, source, stored, take(stored.values(), [*map(as_key, selection)]), out, common_type)
            return
        if stored.extent is not None:
            _deliver(name, source, stored, np.frombuffer(stored.padding, layout.dtype).reshape(()), out, common_type)
            inside = [between(indices, 0, length) for indices, length in zip(selection, stored.extent, strict=True)]
            key: Any = (..., *inside)
            selection, out = tuple(part[keep] for part, keep in zip(selection, inside, strict=True)), out[key]
            if not out.size:
                return
        if layout.order is not None:
            last = range(-len(selection), 0)
            selection = tuple(selection[axis] for axis in layout.order)
            out = np.moveaxis(out, [last[axis] for axis in layout.order], last)
        shape, unfiltered = stored.extent or stored.shape, not (layout.filters or layout.file_type)
        geometry = _geometry(shape, layout.chunks, layout.order, layout.dtype.itemsize, unfiltered)
        weight: Weight = "heavy" if layout.chunk_nbytes >= _HEAVY_CHUNK_BYTES else "light"
        costs, decoding = LOCAL, _UNLIMITED
        if _is_remote(source, stored):
            self._decoding = self._decoding or threading.Semaphore(self._threads)
            weight, costs, decoding = "remote", REMOTE, self._decoding
        shared = (self._fetcher, self._cache, decoding, self._started)
        job = Job(name, source, stored, geometry, is_planar(layout), out, common_type, costs, *shared)
        for batch in self._batches(geometry, selection, costs):
            yield weight, partial(job.run, batch)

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


def _locate(piece: Piece, selection: Selection, out: np.ndarray) -> tuple[Selection, np.ndarray] | None:
    """The selection within a piece's stored array, and the view of `out` that it fills, both in stored order.

    The axes along which the piece repeats its values come first in the view.
    """
    _, axes, steps, start, _ = piece.axis_map
    local: list[Index] = [range(at, at + 1) for at in start]
    into: list[Any] = []
    order = []
    for indices, origin, length, axis, step in zip(selection, piece.origin, piece.shape, axes, steps, strict=True):
        positions = between(indices, origin, origin + length)
        if positions.start == positions.stop:
            return None
        if not step and positions.stop - positions.start == 1:
            into.append(positions.start)
            continue
        if step:
            local[axis] = shifted(indices[positions], start[axis] - origin * step, step)
        if step < 0:
            positions = slice(positions.stop - 1, positions.start - 1 if positions.start else None, -1)
        into.append(positions)
        order.append(axis)
    fixed = [axis for axis in range(len(start)) if axis not in order]
    view, order = out[(*into, *[np.newaxis] * len(fixed), ...)], order + fixed
    return tuple(local), view if order == sorted(order) else view.transpose(*np.argsort(order, kind="stable"))


@lru_cache(maxsize=1024)
def _geometry(
    shape: tuple[int, ...], chunks: tuple[int, ...], order: tuple[int, ...] | None, itemsize: int, unfiltered: bool
) -> Geometry:
    steps = strides([-(-length // chunk) for length, chunk in zip(shape, chunks, strict=True)])
    axes = order or range(len(shape))
    shape, chunks, steps = (tuple(values[axis] for axis in axes) for values in (shape, chunks, steps))
    return Geometry(shape, chunks, steps, itemsize, unfiltered)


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
