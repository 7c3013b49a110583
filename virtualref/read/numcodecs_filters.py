"""Undoing the codecs of numcodecs.

A small chunk can decompress to a huge size. So each compressor that numcodecs ships has a decoder here that stops at
the size that a chunk may have.
"""

import bz2
import io
import json
import lzma
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import deflate
import numpy as np

from virtualref.errors import MissingFilterError, Remedy
from virtualref.model.layout import Filter
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.codecs import RUN_CODE

if TYPE_CHECKING:
    from numcodecs.abc import Codec

_OBJECT_CODECS = frozenset({"vlen-utf8", "vlen-bytes", "vlen-array", "json2", "msgpack2"})
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_BLOSC_HEADER_BYTES = 16


def undo_codec(chunks: Sequence[Buffer], step: Filter, limit: int) -> Sequence[Buffer]:
    """Decode chunks with a codec of numcodecs, to at most `limit` bytes each. Raise ValueError if that fails."""
    codec = _get_codec(step)
    decode = _BOUNDED_DECODERS.get(str(step.id), _decode_unbounded)
    try:
        decoded = [decode(codec, chunk, limit) for chunk in chunks]
        _check_size(max(map(len, decoded), default=0), limit)
    except Exception as error:  # codecs have no common error type
        raise ValueError(f"a chunk cannot be decoded by {step}: {error}") from error
    return decoded


@lru_cache(maxsize=256)
def _get_codec(step: Filter) -> "Codec":
    """Return the codec that a filter names. Raise ValueError if it is unsafe, unsuitable, invalid or not installed."""
    import numcodecs  # it is slow to import, and most HDF5 files do not need it

    if step.id in RUN_CODE:
        raise ValueError(f"its codec {step} can run code, and so is never used")
    if step.id in _OBJECT_CODECS:
        raise ValueError(f"its codec {step} makes Python objects, and its type is of fixed size")
    try:
        return numcodecs.get_codec({**json.loads(str(step.params or "{}")), "id": step.id})
    except (numcodecs.errors.UnknownCodecError, ImportError):
        remedy = Remedy("Install the package that registers that codec with numcodecs.")
        raise MissingFilterError(f"it needs {step}", remedies=[remedy]) from None
    except Exception as error:
        raise ValueError(f"the settings of its codec {step} are invalid: {error}") from error


def _check_size(size: int, limit: int) -> None:
    """Raise ValueError if the decoded size of a chunk is over the limit."""
    if size > limit:
        raise ValueError("it holds more than the chunk's size")


def _read_integer(chunk: Buffer, start: int, size: int) -> int:
    """Return the little-endian integer of `size` bytes at a position in a chunk."""
    return int.from_bytes(chunk[start : start + size], "little")


def _decode_unbounded(codec: "Codec", chunk: Buffer, limit: int) -> Buffer:
    """Decode a chunk with any codec. The limit cannot be applied until afterwards."""
    decoded = codec.decode(chunk)
    if not isinstance(decoded, np.ndarray):
        return memoryview(decoded).cast("B")
    return np.ascontiguousarray(decoded.reshape(-1, order="A")).view(np.uint8).data


def _decode_to_size(codec: "Codec", chunk: Buffer, size: int, limit: int) -> Buffer:
    """Decode a chunk whose header says that it holds `size` bytes, into a buffer of just that size."""
    _check_size(size, limit)
    out = np.empty(size, np.uint8)
    codec.decode(chunk, out)
    return out.data


def _decode_blosc(codec: "Codec", chunk: Buffer, limit: int) -> Buffer:
    """Decode a Blosc chunk, whose header gives both its decoded and its stored size."""
    decoded_size = _read_integer(chunk, 4, 4)
    stored_size = _read_integer(chunk, 12, 4)
    if not _BLOSC_HEADER_BYTES <= stored_size <= len(chunk):  # Blosc would read as far as its header says
        raise ValueError("it is truncated")
    return _decode_to_size(codec, chunk, decoded_size, limit)


def _zstd_content_size(chunk: Buffer) -> int | None:
    """Return the decoded size of the first Zstandard frame, or None if its header has none (RFC 8878, 3.1.1.1)."""
    if len(chunk) < 6 or chunk[:4] != _ZSTD_MAGIC:
        return None
    descriptor = chunk[4]
    is_single_segment = bool(descriptor & 0b100000)
    size_width = (1 if is_single_segment else 0, 2, 4, 8)[descriptor >> 6]
    if not size_width:
        return None
    window_width = 0 if is_single_segment else 1
    dictionary_width = (0, 1, 2, 4)[descriptor & 0b11]
    size = _read_integer(chunk, 5 + window_width + dictionary_width, size_width)
    return size + 256 if size_width == 2 else size


def _decode_zstd(codec: "Codec", chunk: Buffer, limit: int) -> Buffer:
    """Decode a Zstandard chunk, and stop just past the limit."""
    if _zstd_content_size(chunk) == limit:
        return _decode_to_size(codec, chunk, limit, limit)
    import pyarrow as pa  # numcodecs cannot stop at a limit if there are several frames, or if no size is stated

    return _read_stream(pa.CompressedInputStream(pa.BufferReader(chunk), "zstd"), limit)


def _decode_lzma(codec: "Codec", chunk: Buffer, limit: int) -> Buffer:
    """Decode an LZMA chunk, and stop just past the limit."""
    filters = codec.filters if codec.format == lzma.FORMAT_RAW else None
    return _read_stream(lzma.LZMAFile(io.BytesIO(chunk), format=codec.format, filters=filters), limit)


def _read_stream(stream: io.BufferedIOBase, limit: int) -> bytes:
    """Read a stream and close it. At most one byte past the limit is read, which shows that it is too long."""
    with stream:
        return stream.read(limit + 1)


# Each of these takes the codec, a chunk and the limit.
_BOUNDED_DECODERS: dict[str, Callable[["Codec", Buffer, int], Buffer]] = {
    "bitround": lambda codec, chunk, limit: chunk,  # it only rounds when writing
    "blosc": _decode_blosc,
    "bz2": lambda codec, chunk, limit: _read_stream(bz2.BZ2File(io.BytesIO(chunk)), limit),
    "gzip": lambda codec, chunk, limit: deflate.gzip_decompress(chunk, limit),
    "lz4": lambda codec, chunk, limit: _decode_to_size(codec, chunk, _read_integer(chunk, 0, 4), limit),
    "lzma": _decode_lzma,
    "zlib": lambda codec, chunk, limit: deflate.zlib_decompress(chunk, limit),
    "zstd": _decode_zstd,
}
