"""What a scanner is, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, BinaryIO, Literal, NamedTuple

from virtualref.formats.plugins import load_plugin
from virtualref.formats.traits import NO_TRAITS, FormatTraits
from virtualref.model.source import Scope, Stamp
from virtualref.model.stored import Scan, split_path
from virtualref.read.cache import ChunkCache
from virtualref.read.reader import Reader
from virtualref.storage import Storage, urls
from virtualref.storage.stamps import changed
from virtualref.storage.transport import Buffer, Range

MAX_NESTING = 100  # groups within groups
MAX_INLINE_BYTES = 256 << 20  # of one file's values that cannot be referred to, such as variable-length strings


class ScanOptions(NamedTuple):
    scope: Scope = Scope()
    on_unsupported: Literal["raise", "skip"] = "raise"
    names: Mapping[str, str] = {}
    sidecar_spellings: frozenset[str] | None = None  # where an append has listings; see `storage/sidecars.py`


class Skipped(str):
    """The reason for leaving out something that has no values, such as a dangling link.

    A scan only lists it. Combining refuses the file, unless `drop_variables` or `on_unsupported="skip"` leaves it out.
    """


@dataclass(frozen=True, slots=True)
class OpenFile:
    """An open file, or a directory, that is to be scanned.

    A plug-in may use `url`, `size`, `file`, `names`, `read`, `read_ranges`, `sidecar` and `check_size`.
    """

    url: str
    storage: Storage
    stamp: Stamp
    file: BinaryIO | None  # None for a directory
    group: str
    also: tuple[str, ...] = ()  # other groups whose arrays are wanted, for their attributes
    # The name that the catalog has for each of its arrays' `keys`. An array with such a key must get that name again.
    names: Mapping[str, str] = field(default_factory=dict)
    unpacked_size: int | None = None  # where `file` has the unpacked bytes of one that is compressed whole
    checksum: str = ""  # and then that of the bytes as they are stored
    sidecar_spellings: frozenset[str] | None = None  # as in `ScanOptions`
    _listing: dict[str, Stamp | None] = field(default_factory=dict, repr=False)

    def listing(self) -> Mapping[str, Stamp | None]:
        """Return all that is in a directory, which is listed only once."""
        if not self._listing:
            self._listing.update(self.storage.list(self.url, recursive=True))
        return self._listing

    @property
    def size(self) -> int:
        return self.stamp.size if self.unpacked_size is None else self.unpacked_size

    @property
    def is_remote(self) -> bool:
        """Whether each range that is read costs a request."""
        return urls.is_remote(self.url) and not (urls.is_chained(self.url) or isinstance(self.file, BytesIO))

    def read(self, start: int, size: int) -> bytes:
        """Up to `size` bytes of the file; none from a directory. A remote file is fetched in blocks."""
        remaining = self.size - start
        if self.file is None or remaining <= 0:
            return b""
        self.file.seek(start)
        return self.file.read(min(size, remaining))

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """For each start and stop just those bytes, as far as the file goes. Remote ones are fetched at once."""
        if not (self.is_remote and ranges):
            return [self.read(start, stop - start) for start, stop in ranges]
        buffers, stamp = self.storage.read_ranges(self.url, [(start, min(stop, self.size)) for start, stop in ranges])
        if stamp != self.stamp:
            raise changed(self.stamp, stamp)
        return list(map(bytes, buffers))

    def sidecar(self, name: str, size: int) -> bytes:
        """Up to `size` bytes of another file in the same folder; none if it cannot be read."""
        with suppress(OSError):
            url = urls.join(urls.without_query(self.url).rpartition("/")[0], name)
            return bytes(self.storage.read_ranges(url, [(0, size)])[0][0])
        return b""

    def check_size(self, needed: int) -> None:
        """Refuse the file as truncated unless it has so many bytes."""
        if (size := self.size) < needed:
            way_out = "If it is still being written, try later"
            raise ValueError(f"it is truncated: it has {size} bytes of at least {needed}. {way_out}")

    def reader(self) -> Reader:
        """For the scan, which has mostly fetched the blocks of its file already."""
        return Reader(_OpenFileRanges(self), load_plugin, cache=ChunkCache(0), threads=1, requests=1)

    def wants(self, path: str) -> bool:
        """Whether the array at `path` is in the group asked for, or in one of its ancestors."""
        parent = f"{split_path(path)[0]}/".lstrip("/")
        group = f"{self.group}/".lstrip("/")
        return parent.startswith(group) or group.startswith(parent) or parent[:-1] in self.also

    def has_changed(self) -> bool:
        if self.file is not None and urls.is_remote(self.url):
            return False  # each response carried the stamp, and a different one has already failed the scan
        return self.storage.stamp(self.url) != self.stamp


class _OpenFileRanges:
    def __init__(self, opened: OpenFile) -> None:
        self._opened = opened

    def stamp(self, url: str) -> Stamp:
        return self._opened.stamp

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        if self._opened.file is None:
            return self._opened.storage.read_ranges(url, ranges)
        return [self._opened.read(start, stop - start) for start, stop in ranges], self._opened.stamp


class Format(NamedTuple):
    """A kind of file.

    Attributes
    ----------
    name, title
        The one is stored with each source, and the other is for messages.
    recognises
        Says from a few bytes whether a file is of this kind.
    scan
        Describes the file. It raises ValueError, with the cause and the way out, for a malformed one.
    version
        Of a plug-in, from 1. Raise it when `decode` gains a setting: an earlier version refuses to read what a later
        one scanned, and a later one must read all that earlier ones did.
    decode
        For chunks that name a `Decoder`. It takes a chunk's bytes and the settings as keywords, and gives an array of
        the chunk's type and size, or its bytes. Several threads call it at once.
    unpacks
        Whether files that are compressed whole, with gzip or bzip2, are offered to it unpacked.
    traits
        What else virtualref must do for its files.
    """

    name: str
    title: str
    recognises: Callable[[OpenFile], bool]
    scan: Callable[[OpenFile], Scan]
    version: int = 0
    decode: Callable[..., Any] | None = None
    unpacks: bool = False
    traits: FormatTraits = NO_TRAITS
