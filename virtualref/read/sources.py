"""Fetching the stored bytes of chunks from their sources. Each fetch also checks that its source is not stale."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np

from virtualref.errors import BadData, redact
from virtualref.model.chunks import ChunkManifest, Ints, Location
from virtualref.model.pieces import FileBatch
from virtualref.model.source import Source, Stamp, parse_format
from virtualref.read.cache import SHARED_CACHE
from virtualref.read.decompress import unpack
from virtualref.read.plugins import PluginLoader, check_plugin
from virtualref.read.ranges import merge_each, merge_ranges
from virtualref.read.staleness import RangeReader, Restamped, SourceChecker, stale_error
from virtualref.storage import Storage, urls
from virtualref.storage.transport import Buffer, Range


class Fetcher:
    """Fetches byte ranges, and has a `SourceChecker` check the stamp that comes with them.

    Unless it says otherwise, a method raises Restamped if the read must start again, and StaleSourceError if a source
    has changed. Its parameter `stamp` is the stamp that the read expects the array's own source to have.

    Attributes
    ----------
    checker
        Knows the stamps that the sources should have.
    load_plugin
        Finds the plug-in that a source needs.
    """

    def __init__(self, storage: RangeReader, checker: SourceChecker, load_plugin: PluginLoader) -> None:
        self._storage = storage
        self.checker = checker
        self.load_plugin = load_plugin

    def check_array(self, source: Source, stamp: Stamp, dataset: str, *, unwritten_since: float | None) -> None:
        """Check, before an array is read, that its plug-in is installed, and that its Zarr metadata has not changed.

        `unwritten_since` is the time at which the read began if it takes some chunks to be unwritten, and else None.
        """
        check_plugin(self.load_plugin, source.format)
        if watch := self.checker.store_watch(source):
            watch.check_array(source, stamp, dataset, listed_since=unwritten_since)

    def fetch(
        self, source: Source, stamp: Stamp, table: ChunkManifest, rows: Ints, ranges: list[Range], max_gap: int
    ) -> list[Buffer]:
        """Return the bytes in some ranges of an array's chunks. With no ranges, it only checks the source.

        Each range lies in the chunk of the corresponding row of the manifest `table`. Ranges in one file that are at
        most `max_gap` bytes apart are read together.
        """
        if table.place is not None or not ranges:
            return self._fetch_by_location(source, stamp, table, rows, ranges, max_gap)
        if source.compression and isinstance(self._storage, Storage):  # a scan has the file decompressed already
            return self._fetch_decompressed(source, stamp, ranges)
        return self._read(source.url, ranges, max_gap, partial(self.checker.compare, source, stamp))

    def _fetch_by_location(
        self, source: Source, stamp: Stamp, table: ChunkManifest, rows: Ints, ranges: list[Range], max_gap: int
    ) -> list[Buffer]:
        """Return the bytes of each range, from the inline data or from the files or objects that hold them.

        The source's stamp is checked even if no file is read. Restamped is raised only after every file has been tried.
        """
        buffers: list[Buffer] = [b""] * len(ranges)
        located = table.locate(source, rows)
        restamped = None
        for location, members in located:
            numbers = np.arange(len(ranges))[members] if isinstance(members, slice) else members
            wanted = [ranges[number] for number in numbers]
            if location is None:
                fetched: list[Buffer] = [memoryview(table.inline)[start:stop] for start, stop in wanted]
            else:
                try:
                    fetched = self._fetch_from(location, self.expected_stamp(location, source, stamp), wanted, max_gap)
                except Restamped as error:  # go on to check the other files, so that the read starts again only once
                    restamped = error
                    continue
            for number, buffer in zip(numbers, fetched, strict=True):
                buffers[number] = buffer
        if restamped is not None:
            raise restamped
        has_read_a_file = any(location for location, _ in located)
        if not has_read_a_file and table.sources(source) == (source,) and not self.checker.store_watch(source):
            # The chunks are unwritten or inline, but that is true only for as long as the file is unchanged.
            self.checker.compare(source, stamp, self._storage.stamp(source.url))
        return buffers

    def fetch_unchanged(
        self, batch: FileBatch, files: Ints, starts: Ints, stops: Ints, max_gap: int
    ) -> tuple[Ints, list[Buffer]]:
        """Fetch ranges from many files of a batch. A file that is remote, changed or unreadable is skipped silently.

        `files` are rows of the batch, and `starts` and `stops` have a row of ranges for each. Return the files that
        were read, and the bytes of all their ranges in order.
        """
        merged, places = merge_each(starts, stops, max_gap)
        fetched = []
        buffers: list[Buffer] = []
        for file, (ranges, total_size), places_in_data in zip(files.tolist(), merged, places, strict=True):
            url = batch.urls[file]
            try:
                if not url.startswith("/") or not self.checker.has_same_sidecars(url, batch.sidecars[file]):
                    continue
                parts, actual = self._storage.read_ranges(url, ranges)
            except OSError:
                continue
            data = b"".join(parts)
            if len(data) == total_size and (actual.size, actual.token) == batch.stamps[file]:
                fetched.append(file)
                buffers += [data[start:stop] for start, stop in places_in_data]
        return np.array(fetched, np.int64), buffers

    def _fetch_decompressed(self, source: Source, stamp: Stamp, ranges: list[Range]) -> list[Buffer]:
        """Return ranges of the contents of a file that is compressed as a whole. The shared cache keeps them."""

        def load(missing: list[int]) -> list[Buffer]:
            """Read and decompress the file, or only check it if its contents are in the cache."""
            if not missing:
                self.checker.check(source, stamp)
                return []
            (data,) = self._read(source.url, [(0, stamp.size)], 0, partial(self.checker.compare, source, stamp))
            return [unpack(data, source.compression)]

        (contents,) = SHARED_CACHE.get_all([(source.url, stamp, source.checksum, "unpacked")], load)
        return [memoryview(contents)[start:stop] for start, stop in ranges]

    def expected_stamp(self, location: Location, source: Source, stamp: Stamp) -> Stamp:
        """Return the stamp that the source of a location should have, in a read of an array from `source`."""
        return stamp if location.source is source else self.checker.stamp(location.source)

    def check_cached(self, source: Source, stamp: Stamp, locations: Mapping[Location, Stamp]) -> None:
        """Check the locations whose chunks all came from a cache, and that were therefore not checked by a fetch.

        Each location is given with the stamp that its source should have.
        """
        if watch := self.checker.store_watch(source):
            watch.check_objects(source, stamp, [location.within.key for location in locations if location.within])
        for location, expected in locations.items():
            if location.source is not source:
                with _blaming(location.source.url):
                    self.checker.check(location.source, expected)

    def _fetch_from(self, location: Location, stamp: Stamp, ranges: list[Range], max_gap: int) -> list[Buffer]:
        """Return ranges of one file, or of one object in a store. `stamp` is what its source should have."""
        source = location.source
        store_object = location.within
        watch = self.checker.store_watch(source)

        def check_stamp(actual: Stamp) -> None:
            """Check the stamp that came with the bytes."""
            if store_object is None:
                self.checker.compare(source, stamp, actual)
                return
            if watch:
                watch.check_stamps(source, stamp, {store_object.key: actual})
            if actual.size != store_object.size:
                raise stale_error(source, f"{store_object.key} had {store_object.size} bytes and has {actual.size}")

        url = urls.join(source.url, store_object.key) if store_object else source.url
        with _blaming(url):
            try:
                read = partial(self._read, url, ranges, max_gap, check_stamp)
                return self.checker.with_sidecars_checked(source, read)
            except FileNotFoundError:
                if watch:  # a missing object may mean that the store has changed, which is the better error
                    watch.check_all(source, stamp)
                raise

    def _read(self, url: str, ranges: list[Range], max_gap: int, check_stamp: Callable[[Stamp], None]) -> list[Buffer]:
        """Read ranges of a file, and pass its stamp to `check_stamp`. Raise BadData if the file is too short."""
        merged, places = merge_ranges(ranges, max_gap)
        buffers, actual = self._storage.read_ranges(url, merged)
        check_stamp(actual)
        for buffer, (start, stop) in zip(buffers, merged, strict=True):
            if len(buffer) != stop - start:
                cause = f"it is truncated: bytes {start} to {stop} are wanted, and it has {actual.size}"
                raise BadData(cause, code="truncated-file")
        views = [memoryview(buffer) for buffer in buffers]
        return [views[number][start:stop] for number, start, stop in places]


@contextmanager
def _blaming(url: str) -> Iterator[None]:
    """Record a URL as the file name of any OSError, so that the message names that file and not the array's source."""
    try:
        yield
    except OSError as error:
        error.filename = redact(url)
        raise


def is_plain_file(source: Source) -> bool:
    """Return whether a source is a single local file that is not compressed as a whole."""
    format_id = parse_format(source.format)
    return source.url.startswith("/") and not format_id.is_directory and not format_id.compression
