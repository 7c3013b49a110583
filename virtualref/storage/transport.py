"""The interface of a transport, which is the class that reads and writes one kind of storage."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol

from virtualref.model.source import Stamp

Buffer = bytes | bytearray | memoryview
Range = tuple[int, int]  # half-open, in bytes
Entries = dict[str, Stamp | None]  # the result of a listing: the stamp of each file, and None for each directory
SPOOL_BYTES = 8 << 20  # the most of a remote write that waits in memory, and the size of an upload's parts


class Transport(Protocol):
    """The operations that every kind of storage provides.

    A stamp from a transport has an empty token if the storage gives neither a time nor a tag for the file, or if the
    stamp comes from a listing that does not include them.
    """

    def stamp(self, url: str) -> Stamp:
        """Return the stamp of a file, or raise IsADirectoryError if the URL names a directory."""

    def read(self, url: str) -> bytes:
        """Return all the bytes of a file."""

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        """Return the bytes of each range, cut short at the file's end, and the stamp of the file they came from.

        The stamp must come with the bytes or be taken after them, so that it shows a write during the read.
        """

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        """Open a file for reading, and return the seekable file object and its stamp."""

    def glob(self, pattern: str) -> Entries:
        """Return the entries that match a glob, by URL. Raise ListingError if a folder cannot be listed."""

    def list(self, url: str, *, recursive: bool) -> Entries:
        """Return the entries of a directory, by their paths relative to it."""

    def writing(self, url: str, *, durable: bool = True) -> AbstractContextManager[BinaryIO]:
        """Open a file for writing. It replaces `url` as a whole when the block ends without an error."""

    def create(self, url: str, data: bytes) -> None:
        """Write a new file as a whole, or raise FileExistsError if it exists."""

    def check_can_create(self, folder: str) -> None:
        """Raise NotAtomicError unless `create` is atomic in a folder."""

    def delete(self, url: str) -> None:
        """Delete a file."""


class Wrapped(Transport, Protocol):
    """The methods of `Storage` through which the outer link of a chained URL reaches the rest of that URL."""

    def stamp_of_file(self, url: str) -> Stamp:
        """Return the stamp of a file, with a hash for its token if the storage gives neither a time nor a tag."""

    def is_pattern(self, url: str) -> bool:
        """Return whether a URL is a glob, and not the name of a file."""
