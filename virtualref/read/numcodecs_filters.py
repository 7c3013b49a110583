"""Undoing numcodecs codecs. Each compressor that numcodecs ships is stopped at the size that a chunk may have."""

import bz2
import io
import json
import lzma
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import deflate
import numpy as np

from virtualref.errors import MissingFilterError
from virtualref.model.layout import Filter
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.codecs import RUN_CODE

MAKE_OBJECTS = frozenset({"vlen-utf8", "vlen-bytes", "vlen-array", "json2", "msgpack2"})
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_BLOSC_HEADER = 16


def undo_codec(chunks: Sequence[Buffer], step: Filter, limit: int) -> Sequence[Buffer]:
    """Each chunk as at most `limit` bytes. Raises ValueError for one that cannot be decoded."""
    codec = _codec(step)
    undo = _BOUNDED.get(str(step.id), _any)
    try:
        decoded = [undo(codec, chunk, limit) for chunk in chunks]
        _check_size(max(map(len, decoded), default=0), limit)
    except Exception as error:  # codecs have no common error type
        raise ValueError(f"a chunk cannot be decoded by {step}: {error}") from error
    return decoded


@lru_cache(maxsize=256)
def _codec(step: Filter) -> Any:
    import numcodecs  # slow to import, and most HDF5 files need none of it

    if step.id in RUN_CODE:
        raise ValueError(f"its codec {step} can run code, and so is never used")
    if step.id in MAKE_OBJECTS:
        raise ValueError(f"its codec {step} makes Python objects, and its type is of fixed size")
    try:
        return numcodecs.get_codec({**json.loads(str(step.params or "{}")), "id": step.id})
    except (numcodecs.errors.UnknownCodecError, ImportError):
        raise MissingFilterError(f"it needs {step}: install the package that registers it with numcodecs") from None
    except Exception as error:
        raise ValueError(f"the settings of its codec {step} are invalid: {error}") from error


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError("it holds more than the chunk's size")


def _integer(chunk: Buffer, start: int, size: int) -> int:
    return int.from_bytes(chunk[start : start + size], "little")


def _any(codec: Any, chunk: Buffer, limit: int) -> Buffer:
    decoded = codec.decode(chunk)
    if not isinstance(decoded, np.ndarray):
        return memoryview(decoded).cast("B")
    return np.ascontiguousarray(decoded.reshape(-1, order="A")).view(np.uint8).data


def _into(codec: Any, chunk: Buffer, size: int, limit: int) -> Buffer:
    """For a compressor whose header says that it holds `size` bytes."""
    _check_size(size, limit)
    out = np.empty(size, np.uint8)
    codec.decode(chunk, out)
    return out.data


def _blosc(codec: Any, chunk: Buffer, limit: int) -> Buffer:
    if not _BLOSC_HEADER <= _integer(chunk, 12, 4) <= len(chunk):  # blosc would read as far as its header says
        raise ValueError("it is truncated")
    return _into(codec, chunk, _integer(chunk, 4, 4), limit)


def _zstd_size(chunk: Buffer) -> int | None:
    """The size of the first frame's content, where its header has it (RFC 8878, 3.1.1.1)."""
    if len(chunk) < 6 or chunk[:4] != _ZSTD_MAGIC:
        return None
    flags = chunk[4]
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return _integer(chunk, start, width) + 256 * (width == 2) if width else None


def _zstd(codec: Any, chunk: Buffer, limit: int) -> Buffer:
    if _zstd_size(chunk) == limit:
        return _into(codec, chunk, limit, limit)
    import pyarrow as pa  # numcodecs cannot stop at a limit when there are several frames, or no stated size

    return _read_stream(pa.CompressedInputStream(pa.BufferReader(chunk), "zstd"), limit)


def _read_stream(stream: Any, limit: int) -> bytes:
    with stream:
        return stream.read(limit + 1)


def _lzma(codec: Any, chunk: Buffer, limit: int) -> Buffer:
    filters = codec.filters if codec.format == lzma.FORMAT_RAW else None
    return _read_stream(lzma.LZMAFile(io.BytesIO(chunk), format=codec.format, filters=filters), limit)


_BOUNDED: dict[str, Callable[[Any, Buffer, int], Buffer]] = {
    "bitround": lambda codec, chunk, limit: chunk,  # it only rounds when writing
    "blosc": _blosc,
    "bz2": lambda codec, chunk, limit: _read_stream(bz2.BZ2File(io.BytesIO(chunk)), limit),
    "gzip": lambda codec, chunk, limit: deflate.gzip_decompress(chunk, limit),
    "lz4": lambda codec, chunk, limit: _into(codec, chunk, _integer(chunk, 0, 4), limit),
    "lzma": _lzma,
    "zlib": lambda codec, chunk, limit: deflate.zlib_decompress(chunk, limit),
    "zstd": _zstd,
}
