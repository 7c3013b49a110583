"""What every kind of storage provides."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol

from virtualref.model.source import Stamp

Buffer = bytes | bytearray | memoryview
Range = tuple[int, int]  # half-open, in bytes
SPOOL_BYTES = 8 << 20  # the most of a remote write that waits in memory, and the size of an upload's parts


class NotAtomicError(OSError):
    """The storage cannot create an object both only if absent and only whole."""


class Transport(Protocol):
    """A stamp from here has an empty token if the storage gives neither a time nor a tag, or a listing gives none."""

    def stamp(self, url: str) -> Stamp:
        """Raises IsADirectoryError for a directory."""

    def read(self, url: str) -> bytes: ...

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        """The ranges, cut short at the object's end, and the stamp of the object that they came from."""

    def open(self, url: str) -> tuple[BinaryIO, Stamp]: ...

    def glob(self, pattern: str) -> dict[str, Stamp | None]:
        """The matching URLs and their stamps; None marks a directory. A folder that cannot be listed is an error."""

    def list(self, url: str, *, recursive: bool) -> dict[str, Stamp | None]:
        """Relative keys and their stamps; None marks a directory."""

    def writing(self, url: str, *, durable: bool = True) -> AbstractContextManager[BinaryIO]:
        """A file that takes the place of `url` whole when the block ends without an error."""

    def create(self, url: str, data: bytes) -> None:
        """Write `url` whole, or raise FileExistsError."""

    def check_can_create(self, folder: str) -> None:
        """Raise NotAtomicError unless `create` keeps its promise in `folder`."""

    def delete(self, url: str) -> None: ...


class Wrapped(Transport, Protocol):
    """`Storage`, as the outer link of a chained URL uses it for the rest."""

    def stamp_of_file(self, url: str) -> Stamp: ...

    def is_pattern(self, url: str) -> bool: ...
