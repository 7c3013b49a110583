"""Files that are compressed whole. Their chunk tables count in the unpacked bytes."""

import bz2
import gzip
import io
import zlib
from collections.abc import Callable
from typing import Any

from virtualref.storage.transport import Buffer

MAX_UNPACKED_BYTES = 1 << 30
OPENERS: dict[str, Callable[..., Any]] = {"gzip": gzip.open, "bzip2": bz2.open}


def compression_of(recorded: str) -> str:
    """By a `Source.format`; mostly none."""
    return recorded.partition("+")[2]


def unpack(data: Buffer, compression: str, *, first: int = 0) -> bytes:
    """All that it holds, or only the `first` bytes."""
    parts, size = [], 0
    try:
        with OPENERS[compression](io.BytesIO(data)) as stream:
            if first:
                return stream.read(first)
            while size <= MAX_UNPACKED_BYTES and (part := stream.read(16 << 20)):
                parts.append(part)
                size += len(part)
    except (OSError, EOFError, zlib.error) as error:
        way_out = "If it is still being written, try later"
        raise ValueError(f"its {compression} stream is truncated or damaged ({error}). {way_out}") from error
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"it is compressed whole with {compression}, and holds more than the limit of {MAX_UNPACKED_BYTES >> 20} "
            "MiB. Unpack it"
        )
    return b"".join(parts)
