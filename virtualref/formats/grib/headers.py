"""Fetching the headers of a remote GRIB file in few requests, and without the values that lie between them."""

import re
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from virtualref.formats.format import OpenFile

ByteReader = Callable[[int, int], bytes]  # takes a start and a size
_READ_AHEAD = 768  # holds most fields' headers, unless they list vertical coordinates or the lengths of rows
_MAX_SIDECAR_BYTES = 8 << 20
_MAX_PREFETCH_ROUNDS = 6
_PARTS_SEARCHED = 4  # parts overlap, so the nearest part before an offset may not be the part that reaches furthest
_LEAST_MESSAGE_BYTES = 64
_SIDECAR_OFFSETS = re.compile(rb'(?m)^[\d.]+:(\d{1,18}):|"_offset": *(\d{1,18})')  # NOAA's lines, and ECMWF's JSON


class _NotFetched(Exception):
    """Some bytes have not been fetched yet. The exception's arguments are their start and their size."""


class HeaderCache:
    """A reader that fetches a remote file in small parts, and keeps every part."""

    def __init__(self, opened: OpenFile) -> None:
        self._opened = opened
        self._starts: list[int] = []  # the keys of `_parts`, sorted
        self._parts: dict[int, bytes] = {}

    def keep(self, start: int, data: bytes) -> None:
        """Store the bytes that lie at `start` in the file, unless a longer part that begins there is stored."""
        if start not in self._parts:
            insort(self._starts, start)
        self._parts[start] = max(data, self._parts.get(start, b""), key=len)

    def read(self, start: int, size: int) -> bytes:
        """Return `size` bytes from `start` on, or fewer at the end of the file. Fetch them if they are not stored."""
        try:
            return self._read_cached(start, size)
        except _NotFetched:
            self._fetch([(start, size)])
        return self._read_cached(start, size)

    def prefetch(self, walk: Callable[[ByteReader, int], object]) -> None:
        """Fetch the headers of all the messages that the file's index lists, in a few rounds of concurrent requests.

        The index, which is a sidecar file, only says where to look first. If it is wrong, bytes are fetched in vain.

        Parameters
        ----------
        walk
            A function that reads the headers of one message, given a reader and the message's start.
        """
        file_size = self._opened.size
        starts = [start for start in self._offsets_in_sidecar() if 0 < start < file_size]
        if not starts:
            return
        # Begin four bytes early, to fetch the end marker of the previous message too.
        self._fetch((max(start - 4, 0), 4) for start in (*starts, file_size))
        for _ in range(_MAX_PREFETCH_ROUNDS):  # a long section, such as a bitmap, hides the next section's header
            missing_ranges = {}
            for start in (0, *starts):
                try:
                    with suppress(ValueError):
                        walk(self._read_cached, start)
                except _NotFetched as missing:
                    missing_ranges[start] = missing.args
            self._fetch(missing_ranges.values())
            starts = list(missing_ranges)
            if not starts:
                break

    def _read_cached(self, start: int, size: int) -> bytes:
        """Return some bytes of the file from a stored part. Raise _NotFetched if no part holds them all."""
        stop = min(start + size, self._opened.size)
        if stop <= start:
            return b""
        following = bisect_right(self._starts, start)
        for part_start in reversed(self._starts[max(following - _PARTS_SEARCHED, 0) : following]):
            part = self._parts[part_start]
            if part_start + len(part) >= stop:
                return part[start - part_start : stop - part_start]
        raise _NotFetched(start, size)

    def _fetch(self, wanted: Iterable[tuple[int, int]]) -> None:
        """Fetch and store some ranges, each given by its start and its size, and a few bytes after each."""
        ranges = [(start, min(start + size + _READ_AHEAD, self._opened.size)) for start, size in wanted]
        for (start, stop), data in zip(ranges, self._opened.read_ranges(ranges), strict=True):
            if len(data) != stop - start:
                raise OSError(f"only {len(data)} of its bytes {start} to {stop} arrived")
            self.keep(start, data)

    def _offsets_in_sidecar(self) -> list[int]:
        """Return the sorted starts of the messages that the file's .idx or .index lists, if it has such a sidecar."""
        name = urlsplit(self._opened.url).path.rpartition("/")[2]
        if self._opened.url.startswith("http"):
            name = unquote(name)
        stem = name.rpartition(".")[0] or name
        for sidecar in (f"{name}.idx", f"{stem}.index"):
            matches = _SIDECAR_OFFSETS.findall(self._opened.sidecar(sidecar, _MAX_SIDECAR_BYTES))
            if matches:
                offsets = sorted({int(noaa or ecmwf) for noaa, ecmwf in matches})
                most_messages = self._opened.size // _LEAST_MESSAGE_BYTES
                return offsets[:most_messages]
        return []
