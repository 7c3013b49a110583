"""Files that are compressed whole. Their chunk tables count in the unpacked bytes."""

import bz2
import zlib
from collections.abc import Callable
from typing import Any

from virtualref.storage.transport import Buffer

MAX_UNPACKED_BYTES = 1 << 30
# Each opens one stream, and a file may have several. `bz2.open` would take a damaged one for the end of the file.
OPENERS: dict[str, Callable[[], Any]] = {"gzip": lambda: zlib.decompressobj(wbits=31), "bzip2": bz2.BZ2Decompressor}
_INPUT_BYTES = 256 << 10  # at a time, since a decompressor copies what follows its stream


def compression_of(recorded: str) -> str:
    """By a `Source.format`; mostly none."""
    return recorded.partition("+")[2]


def unpack(data: Buffer, compression: str, *, first: int = 0) -> bytes:
    """Return all that a file holds, or only the `first` bytes. Raises ValueError if any of its streams is damaged."""
    try:
        unpacked = _unpack_streams(memoryview(data), compression, first or MAX_UNPACKED_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        way_out = "If it is still being written, try later. Otherwise replace the file"
        raise ValueError(f"its {compression} stream is truncated or damaged ({error}). {way_out}") from error
    if sum(map(len, unpacked)) > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"it is compressed whole with {compression}, and holds more than the limit of {MAX_UNPACKED_BYTES >> 20} "
            "MiB. Unpack it"
        )
    return b"".join(unpacked)


def _unpack_streams(rest: memoryview, compression: str, room: int) -> list[bytes]:
    """Unpack one stream after another, until only zeros are left or `room` bytes have come out."""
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
    return not rest or (rest[0] == 0 and not bytes(rest).strip(b"\0"))
