"""Fetching stored bytes, never through a stale table."""

import threading
from collections.abc import Callable, Sequence
from typing import Protocol

from virtualref.errors import ScanError, StaleSourceError, redact
from virtualref.model.chunks import IN_SOURCE, INLINE, ChunkTable, StoreObject
from virtualref.model.source import Source, Stamp
from virtualref.read.plan import merge_ranges
from virtualref.read.stores import STORE, StoreWatch
from virtualref.storage import Storage, urls
from virtualref.storage.transport import Buffer, Range

# Scans a source again. Returns its present stamp if all that was recorded of it is unchanged, else None.
Recheck = Callable[[Source], Stamp | None]


class Ranges(Protocol):
    """The part of `Storage` that reading needs."""

    def stamp(self, url: str) -> Stamp: ...

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]: ...


class Restamped(Exception):
    """A source has a new stamp but the same table, so the read starts again. It carries both stamps."""


class Fetcher:
    def __init__(self, storage: Ranges, recheck: Recheck | None) -> None:
        self._storage, self._recheck = storage, recheck
        self._restamped: dict[Source, Stamp] = {}
        self._locks: dict[Source, threading.Lock] = {}
        # A scan reads through something else, and makes sure itself that its store does not change meanwhile.
        self._watch = StoreWatch(storage, self._compare) if isinstance(storage, Storage) else None

    def __reduce__(self) -> tuple[object, ...]:
        return Fetcher, (self._storage, self._recheck)

    def stamp(self, source: Source) -> Stamp:
        """The stamp under which the source's table is known to hold."""
        return self._restamped.get(source, source.stamp) if self._restamped else source.stamp

    def watch(self, source: Source) -> StoreWatch | None:
        """For a source that is a store."""
        return self._watch if source.format == STORE else None

    def check(self, source: Source, stamp: Stamp) -> None:
        """Make sure that the source still has `stamp`, without reading from it."""
        self._compare(source, stamp, self._storage.stamp(source.url))

    def fetch(
        self,
        source: Source,
        stamp: Stamp,
        table: ChunkTable,
        places: Sequence[int] | None,
        ranges: list[Range],
        gap: int,
    ) -> list[Buffer]:
        """The byte ranges, each in its place of `table`, from the source as it is under `stamp`."""
        if places is None and ranges:
            return self._read(source.url, ranges, gap, lambda found: self._compare(source, stamp, found))
        members: dict[int, list[int]] = {}
        for number, place in enumerate(places or ()):
            members.setdefault(place, []).append(number)
        buffers: list[Buffer] = [b""] * len(ranges)
        for place, numbers in members.items():
            fetched = self._fetch_place(source, stamp, table, place, [ranges[number] for number in numbers], gap)
            for number, buffer in zip(numbers, fetched, strict=True):
                buffers[number] = buffer
        self_contained = table.is_inline or (table.objects and isinstance(table.objects[0], Source))
        if IN_SOURCE not in members and not self_contained and source.url and not self.watch(source):
            self.check(source, stamp)
        return buffers

    def _fetch_place(
        self, source: Source, stamp: Stamp, table: ChunkTable, place: int, ranges: list[Range], gap: int
    ) -> list[Buffer]:
        if place == INLINE:
            return [memoryview(table.inline)[start:stop] for start, stop in ranges]
        if place == IN_SOURCE:
            return self.fetch(source, stamp, table, None, ranges, gap)
        holder = table.objects[place]
        if isinstance(holder, Source):
            try:
                return self.fetch(holder, self.stamp(holder), table, None, ranges, gap)
            except OSError as error:
                error.filename = redact(holder.url)
                raise
        return self._fetch_object(source, stamp, holder, ranges, gap)

    def _fetch_object(
        self, source: Source, stamp: Stamp, holder: StoreObject, ranges: list[Range], gap: int
    ) -> list[Buffer]:
        url = urls.join(source.url, holder.key)
        if ".." in holder.key.split("/") or "::" in holder.key:
            raise ValueError(f"the key {holder.key!r} leads out of the store")

        watch = self.watch(source)

        def check_size(found: Stamp) -> None:
            if watch:
                watch.check_found(source, stamp, {holder.key: found})
            if found.size != holder.size:
                raise _stale(source, f"{holder.key} had {holder.size} bytes and has {found.size}")

        try:
            return self._read(url, ranges, gap, check_size)
        except OSError as error:
            if watch and isinstance(error, FileNotFoundError):
                watch.check_all(source, stamp)
            error.filename = redact(url)
            raise

    def _read(self, url: str, ranges: list[Range], gap: int, check: Callable[[Stamp], None]) -> list[Buffer]:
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
        with self._locks.setdefault(source, threading.Lock()):  # one thread scans; the others use its answer
            if self.stamp(source) != found:
                try:
                    stamp = self._recheck(source) if self._recheck else None
                except ScanError as error:
                    raise _stale(source, f"it can no longer be scanned: {error}") from error
                if stamp is None:
                    raise _stale(
                        source, "its chunks, coordinates, attributes or shared values are not the recorded ones"
                    )
                self._restamped[source] = stamp
        raise Restamped(expected, found)


def _stale(source: Source, how: str) -> StaleSourceError:
    return StaleSourceError(
        f"{source.url} has changed since it was scanned ({how}). Append it again to take its new contents, "
        "restore the old file, or drop it."
    )
