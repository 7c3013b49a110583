"""Fetching stored bytes, and every check that their source is not stale.

Each fetch returns the source's stamp with the bytes. On a new stamp, the source's format is asked whether the file is
still what was recorded. A Zarr store has no one stamp to return, so `stores` watches its objects.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from virtualref.errors import ScanError, StaleSourceError, redact
from virtualref.model.chunks import ChunkManifest, Ints, Location
from virtualref.model.pieces import FileBatch
from virtualref.model.source import Source, Stamp
from virtualref.read.cache import SHARED_CACHE
from virtualref.read.decompress import compression_of, unpack
from virtualref.read.plan import merge_each, merge_ranges
from virtualref.read.plugins import PluginLoader, check_plugin
from virtualref.read.stores import STORE, StoreWatch
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import is_too_recent
from virtualref.storage.transport import Buffer, Range

T = TypeVar("T")
Buffers = list[Buffer]
# Returns a source's present stamp if it is still the file that was recorded, and otherwise None.
Rescan = Callable[[Source], Stamp | None]


class RangeReader(Protocol):
    """The part of `Storage` that reading needs."""

    def stamp(self, url: str) -> Stamp: ...

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]: ...


class SidecarCheck(Protocol):
    """Knows whether the files beside a source still say what they said."""

    def needs_requests(self, source: Source) -> bool: ...

    def forget(self) -> None: ...

    def check_sidecars(self, source: Source) -> None: ...

    def has_same_sidecars(self, url: str, sidecars: str) -> bool: ...


class Restamped(Exception):
    """A source has a new stamp but the same table, so the read starts again. It carries the source and both stamps."""


class Fetcher:
    def __init__(
        self,
        storage: RangeReader,
        load_plugin: PluginLoader,
        recheck: Rescan | None,
        sidecars: SidecarCheck | None = None,
    ) -> None:
        self._storage = storage
        self.load_plugin = load_plugin
        self._recheck = recheck
        self._sidecars = sidecars
        self._restamped: dict[Source, Stamp] = {}
        self._provisional: dict[Source, float] = {}  # when a source was checked under a stamp that was too recent
        self._locks: dict[Source, threading.Lock] = {}
        # A scan reads through something else, and makes sure itself that its store does not change meanwhile.
        self._watch = StoreWatch(storage, self._compare) if isinstance(storage, Storage) else None

    def __reduce__(self) -> tuple[object, ...]:
        return Fetcher, (self._storage, self.load_plugin, self._recheck, self._sidecars)

    def stamp(self, source: Source) -> Stamp:
        """The stamp under which the source's table is known to hold."""
        return self._restamped.get(source, source.stamp) if self._restamped else source.stamp

    def forget_provisional(self, source: Source, started: float) -> None:
        """Have a source checked again for a read that `started` after a check under a stamp that proved nothing."""
        if self._provisional and self._provisional.get(source, started) < started:
            self._provisional.pop(source, None)
            self._restamped.pop(source, None)

    def check_array(self, source: Source, stamp: Stamp, dataset: str, *, unwritten_since: float | None) -> None:
        """Before an array is read. `unwritten_since` is when the read began, if it takes some chunks for unwritten."""
        check_plugin(self.load_plugin, source.format)
        if watch := self._watch_of(source):
            watch.check_array(source, stamp, dataset, listed_since=unwritten_since)

    def with_sidecars_checked(self, source: Source, read: Callable[[], T]) -> T:
        """Run a read, and raise StaleSourceError if the files beside its source now give that other values.

        Remote ones are looked for while the read goes on.
        """
        if not (source.sidecars and self._sidecars and self._sidecars.needs_requests(source)):
            self._check_sidecars(source)
            return read()
        with ThreadPoolExecutor(1) as pool:
            check = pool.submit(self._check_sidecars, source)
            result = read()
            check.result()
        return result

    def forget_sidecars(self) -> None:
        if self._sidecars:
            self._sidecars.forget()

    def _check_sidecars(self, source: Source) -> None:
        """Raise StaleSourceError if the files beside a source now give it other values."""
        if source.sidecars and self._sidecars:
            self._sidecars.check_sidecars(source)

    def _has_its_sidecars(self, url: str, sidecars: str) -> bool:
        return not (sidecars and self._sidecars) or self._sidecars.has_same_sidecars(url, sidecars)

    def _watch_of(self, source: Source) -> StoreWatch | None:
        return self._watch if source.format == STORE else None

    def check(self, source: Source, stamp: Stamp, found: Stamp | None = None) -> None:
        """Make sure that the source still has `stamp` and its sidecars, without reading from it."""
        present = self.with_sidecars_checked(source, lambda: found or self._storage.stamp(source.url))
        self._compare(source, stamp, present)

    def fetch(
        self, source: Source, stamp: Stamp, table: ChunkManifest, rows: Ints, ranges: list[Range], gap: int
    ) -> Buffers:
        """A byte range for each of `rows`, from the source as it is under `stamp`."""
        if table.place is None and ranges:
            if compression_of(source.format) and isinstance(self._storage, Storage):  # a scan has it unpacked
                return self._read_unpacked(source, stamp, ranges)
            return self._read(source.url, ranges, gap, partial(self._compare, source, stamp))
        buffers: Buffers = [b""] * len(ranges)
        located = table.locate(source, rows)
        numbers = np.arange(len(ranges))
        restamped = None
        for place, members in located:
            own = [ranges[number] for number in numbers[members]]
            inline = (memoryview(table.inline)[start:stop] for start, stop in own)
            try:
                fetched = self._fetch(place, self.expected(place, source, stamp), own, gap) if place else inline
            except Restamped as error:  # the other files are checked too, so that the read starts again only once
                restamped = error
                continue
            for number, buffer in zip(numbers[members], fetched, strict=True):
                buffers[number] = buffer
        if restamped is not None:
            raise restamped
        if table.sources(source) == (source,) and not any(place for place, _ in located) and not self._watch_of(source):
            # Its chunks are unwritten or inline, but only for as long as the file is unchanged.
            self._compare(source, stamp, self._storage.stamp(source.url))
        return buffers

    def fetch_unchanged(
        self, stack: FileBatch, files: Ints, starts: Ints, stops: Ints, gap: int
    ) -> tuple[Ints, Buffers]:
        """Takes a row of ranges for each file. Returns the local files that have their stamp, and their bytes."""
        merged, places = merge_each(starts, stops, gap)
        fetched = []
        buffers = Buffers()
        for file, (ranges, total), own in zip(files.tolist(), merged, places, strict=True):
            if stack.urls[file].startswith("/"):
                with suppress(OSError):
                    if not self._has_its_sidecars(stack.urls[file], stack.sidecars[file]):
                        continue
                    parts, found = self._storage.read_ranges(stack.urls[file], ranges)
                    if len(data := b"".join(parts)) == total and (found.size, found.token) == stack.stamps[file]:
                        fetched.append(file)
                        buffers += [data[start:stop] for start, stop in own]
        return np.array(fetched, np.int64), buffers

    def _read_unpacked(self, source: Source, stamp: Stamp, ranges: list[Range]) -> Buffers:
        def load(wanted: list[int]) -> Buffers:
            if not wanted:
                self.check(source, stamp)
                return []
            (data,) = self._read(source.url, [(0, stamp.size)], 0, partial(self._compare, source, stamp))
            return [unpack(data, compression_of(source.format))]

        (whole,) = SHARED_CACHE.get_all([(source.url, stamp, source.checksum, "unpacked")], load)
        return [memoryview(whole)[start:stop] for start, stop in ranges]

    def expected(self, place: Location, source: Source, stamp: Stamp) -> Stamp:
        """The stamp of a place's source, in a read that takes the array's own `source` to have `stamp`."""
        return stamp if place.source is source else self.stamp(place.source)

    def check_cached(self, source: Source, stamp: Stamp, places: Mapping[Location, Stamp]) -> None:
        """Fetching from a place checks it. These are the places whose chunks were found in a cache instead."""
        if watch := self._watch_of(source):
            watch.check_objects(source, stamp, [place.within.key for place in places if place.within])
        for place, expected in places.items():
            if place.source is not source:
                with _naming(place.source.url):
                    self.check(place.source, expected)

    def _fetch(self, place: Location, stamp: Stamp, ranges: list[Range], gap: int) -> Buffers:
        (source, within) = place
        watch = self._watch_of(place.source)

        def check(found: Stamp) -> None:
            if within is None:
                return self._compare(source, stamp, found)
            if watch:
                watch.check_found(source, stamp, {within.key: found})
            if found.size != within.size:
                raise stale(source, f"{within.key} had {within.size} bytes and has {found.size}")
            return None

        url = urls.join(source.url, within.key) if within else source.url
        with _naming(url):
            try:
                return self.with_sidecars_checked(source, partial(self._read, url, ranges, gap, check))
            except FileNotFoundError:
                if watch:
                    watch.check_all(source, stamp)
                raise

    def _read(self, url: str, ranges: list[Range], gap: int, check: Callable[[Stamp], None]) -> Buffers:
        merged, places = merge_ranges(ranges, gap)
        buffers, found = self._storage.read_ranges(url, merged)
        check(found)
        for buffer, (start, stop) in zip(buffers, merged, strict=True):
            if len(buffer) != stop - start:
                raise ValueError(f"it is truncated: bytes {start} to {stop} are wanted, and it has {found.size}")
        views = [memoryview(buffer) for buffer in buffers]
        return [views[number][start:stop] for number, start, stop in places]

    def _compare(self, source: Source, expected: Stamp, found: Stamp) -> None:
        if found == expected:
            return
        with self._locks.setdefault(source, threading.Lock()):  # one thread checks; the others use its answer
            if self.stamp(source) != found:
                self._restamp(source, found)
        raise Restamped(source, expected, found)

    def _restamp(self, source: Source, found: Stamp) -> None:
        """Note the present stamp of a source if it is the same file, and otherwise raise StaleSourceError."""
        is_provisional = bool(source.checksum) and is_too_recent(source.url, found)
        # The user's word was for the file that was there at first, and not for one that has taken its place since.
        recorded = replace(source, is_remapped=False) if source in self._restamped else source
        try:
            stamp = self._recheck(recorded) if self._recheck else None
        except ScanError as error:
            raise stale(source, f"it can no longer be scanned: {error}") from error
        if stamp is None:
            raise stale(source, _how_it_differs(recorded, found))
        self._restamped[source] = stamp
        if is_provisional:
            self._provisional[source] = time.monotonic()


def _how_it_differs(source: Source, found: Stamp) -> str:
    if found.size != source.stamp.size:
        return f"it had {source.stamp.size} bytes and has {found.size}"
    if source.checksum:
        return "its checksum differs"
    if source.is_remapped or not source.digest:
        return "its chunks, coordinates, attributes or shared values differ"
    return "it has another modification time or ETag, and no checksum that could show it to be the same"


@contextmanager
def _naming(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = redact(url)
        raise


def is_plain_file(source: Source) -> bool:
    """Whether a source is local, its ranges are those of its own bytes, and its stamp tells all."""
    return source.url.startswith("/") and source.format != STORE and not compression_of(source.format)


def stale(source: Source, how: str) -> StaleSourceError:
    return StaleSourceError(
        f"{source.url} has changed since it was scanned ({how}). Append it again to take its new contents, "
        "restore the old file, or drop it."
    )
