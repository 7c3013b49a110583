"""Fetching the few bytes of a GRIB file that are not values."""

import re
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from virtualref.formats.format import OpenFile

ByteReader = Callable[[int, int], bytes]  # takes a start and a size
_AHEAD = 768  # holds most fields' headers, unless they list vertical coordinates or the lengths of rows
_MAX_SIDECAR_BYTES = 8 << 20
_ROUNDS = 6
_OFFSETS = re.compile(rb'(?m)^[\d.]+:(\d{1,18}):|"_offset": *(\d{1,18})')  # NOAA's lines, and ECMWF's JSON


class _Missing(Exception):
    """It carries the start and the size of what has not been fetched."""


class Headers:
    """Reads a remote file in small parts, and keeps them."""

    def __init__(self, opened: OpenFile) -> None:
        self._opened = opened
        self._starts: list[int] = []
        self._parts: dict[int, bytes] = {}

    def keep(self, start: int, data: bytes) -> None:
        if start not in self._parts:
            insort(self._starts, start)
        self._parts[start] = max(data, self._parts.get(start, b""), key=len)

    def read(self, start: int, size: int) -> bytes:
        try:
            return self._kept(start, size)
        except _Missing:
            self._fetch([(start, size)])
        return self._kept(start, size)

    def _kept(self, start: int, size: int) -> bytes:
        if (stop := min(start + size, self._opened.size)) <= start:
            return b""
        nearest = bisect_right(self._starts, start)
        for at in reversed(self._starts[max(nearest - 4, 0) : nearest]):
            if at + len(self._parts[at]) >= stop:
                return self._parts[at][start - at : stop - at]
        raise _Missing(start, size)

    def _fetch(self, wanted: Iterable[tuple[int, int]]) -> None:
        ranges = [(start, min(start + size + _AHEAD, self._opened.size)) for start, size in wanted]
        for (start, stop), data in zip(ranges, self._opened.read_ranges(ranges), strict=True):
            if len(data) != stop - start:
                raise OSError(f"only {len(data)} of its bytes {start} to {stop} arrived")
            self.keep(start, data)

    def prefetch(self, walk: Callable[[ByteReader, int], object]) -> None:
        """Fetch at once all that `walk` would read from each message that a sidecar lists.

        A sidecar only says where to look first. If it is wrong, those bytes are fetched in vain.
        """
        starts = [at for at in self._listed() if 0 < at < self._opened.size]
        if not starts:
            return
        self._fetch((max(at - 4, 0), 4) for at in (*starts, self._opened.size))  # with the end of the message before
        for _ in range(_ROUNDS):  # a bitmap, say, hides the next section's header
            wanted = {}
            for start in (0, *starts):
                try:
                    with suppress(ValueError):
                        walk(self._kept, start)
                except _Missing as missing:
                    wanted[start] = missing.args
            self._fetch(wanted.values())
            if not (starts := list(wanted)):
                break

    def _listed(self) -> list[int]:
        name = urlsplit(self._opened.url).path.rpartition("/")[2]
        name = unquote(name) if self._opened.url.startswith("http") else name
        for sidecar in (f"{name}.idx", f"{name.rpartition('.')[0] or name}.index"):
            if found := _OFFSETS.findall(self._opened.sidecar(sidecar, _MAX_SIDECAR_BYTES)):
                return sorted({int(noaa or ecmwf) for noaa, ecmwf in found})[: self._opened.size // 64]
        return []
