"""Decompressing files that are compressed as a whole. The offsets of their chunks count in the decompressed bytes."""

import bz2
import zlib
from collections.abc import Callable
from functools import partial
from typing import Protocol

from virtualref.errors import BadData, Remedy
from virtualref.storage.transport import Buffer

MAX_UNPACKED_BYTES = 1 << 30
_INPUT_BYTES = 256 << 10  # a decompressor is fed this much at a time, because it copies whatever follows its stream


class _Decompressor(Protocol):
    """What the decompressors of zlib and bz2 have in common."""

    @property
    def eof(self) -> bool:
        """Whether the end of the stream has been reached."""

    @property
    def unused_data(self) -> bytes:
        """The input that came after the end of the stream."""

    def decompress(self, data: memoryview, max_length: int, /) -> bytes:
        """Take more input, and return at most `max_length` bytes of output."""


# Each of these makes a decompressor for one stream, and a file may have several streams. `bz2.open` is not used,
# because it would take a damaged stream for the end of the file.
OPENERS: dict[str, Callable[[], _Decompressor]] = {
    "gzip": partial(zlib.decompressobj, wbits=31),
    "bzip2": bz2.BZ2Decompressor,
}


def unpack(data: Buffer, compression: str, *, first: int = 0) -> bytes:
    """Decompress the bytes of a file with "gzip" or "bzip2". If `first` is given, return only that many bytes.

    Raise BadData if any of the file's streams is damaged, or if it holds more than MAX_UNPACKED_BYTES.
    """
    try:
        unpacked = _unpack_streams(memoryview(data), compression, first or MAX_UNPACKED_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadData(
            f"its {compression} stream is truncated or damaged ({error})",
            remedies=[Remedy("If it is still being written, try later. Otherwise replace the file.")],
        ) from error
    if sum(map(len, unpacked)) > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES >> 20} MiB"
        raise BadData(
            f"it is compressed whole with {compression}, and holds more than the limit of {limit}",
            code="limit-exceeded",
            remedies=[Remedy("Unpack it, and use the uncompressed file.")],
        )
    return b"".join(unpacked)


def _unpack_streams(rest: memoryview, compression: str, room: int) -> list[bytes]:
    """Decompress one stream after another, until only zeros are left or `room` bytes have come out."""
    parts = []
    stream = OPENERS[compression]()
    while room:
        if stream.eof:
            if _is_padding(rest):
                break
            stream = OPENERS[compression]()
        if not rest:
            raise EOFError("it ends within a stream")
        packed = rest[:_INPUT_BYTES]
        parts.append(stream.decompress(packed, room))
        room -= len(parts[-1])
        rest = rest[len(packed) - len(stream.unused_data) :]
    return parts


def _is_padding(rest: memoryview) -> bool:
    """Return whether the rest of a file is empty or all zeros."""
    return not rest or (rest[0] == 0 and not bytes(rest).strip(b"\0"))
