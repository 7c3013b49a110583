"""What a scanner is, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

from virtualref.model.source import Scope, Stamp
from virtualref.model.stored import Scan, split_path
from virtualref.read.cache import ChunkCache
from virtualref.read.reader import Reader
from virtualref.storage import Storage, urls
from virtualref.storage.transport import Buffer, Range

MAX_NESTING = 100  # groups within groups
MAX_INLINE_BYTES = 256 << 20  # of one file's values that cannot be referred to, such as variable-length strings


class ScanOptions(NamedTuple):
    scope: Scope = Scope()
    on_unsupported: Literal["raise", "skip"] = "raise"


class Skipped(str):
    """The reason for leaving out something that has no values. It is reported, but is never an error."""


@dataclass(frozen=True, slots=True)
class OpenFile:
    """An open file, or a directory, that is to be scanned."""

    url: str
    storage: Storage
    stamp: Stamp
    file: BinaryIO | None  # None for a directory
    group: str
    also: tuple[str, ...] = ()  # other groups whose arrays are wanted, for their attributes

    def read(self, start: int, size: int) -> bytes:
        """Up to `size` bytes of the file; none from a directory."""
        if self.file is None or start >= self.stamp.size:
            return b""
        self.file.seek(start)
        return self.file.read(min(size, self.stamp.size - start))

    def check_size(self, needed: int) -> None:
        if (size := self.stamp.size) < needed:
            way_out = "If it is still being written, try later"
            raise ValueError(f"it is truncated: it has {size} bytes of at least {needed}. {way_out}")

    def reader(self) -> Reader:
        """For the scan, which has mostly fetched the blocks of its file already."""
        return Reader(_Ranges(self), cache=ChunkCache(0), threads=1, requests=1)

    def wants(self, path: str) -> bool:
        """Whether the array at `path` is in the group asked for, or in one of its ancestors."""
        parent, group = f"{split_path(path)[0]}/".lstrip("/"), f"{self.group}/".lstrip("/")
        return parent.startswith(group) or group.startswith(parent) or parent[:-1] in self.also

    def has_changed(self) -> bool:
        if self.file is not None and urls.is_remote(self.url):
            return False  # each response carried the stamp, and a different one has already failed the scan
        return self.storage.stamp(self.url) != self.stamp


class _Ranges:
    def __init__(self, opened: OpenFile) -> None:
        self._opened = opened

    def stamp(self, url: str) -> Stamp:
        return self._opened.stamp

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        if self._opened.file is None:
            return self._opened.storage.read_ranges(url, ranges)
        return [self._opened.read(start, stop - start) for start, stop in ranges], self._opened.stamp


class Format(NamedTuple):
    name: str  # stored in `Source.format`
    title: str  # for messages
    recognises: Callable[[OpenFile], bool]
    # Gives arrays with their plain attributes, and lists those it cannot represent under `skipped`.
    # Raises ValueError, with the cause and the way out, for a malformed file.
    scan: Callable[[OpenFile], Scan]
