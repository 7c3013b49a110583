"""Decoding what Zarr's stock codecs cannot. The keywords of each function are stored in catalogs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from virtualref.formats.tiff.directory import Directory, Field, one_block_file
from virtualref.formats.tiff.gdal import opening
from virtualref.formats.tiff.tags import DOUBLE, JPEG, STREAMS, Tag
from virtualref.read.plugins import import_extra

_GEOREFERENCED = {Tag.PIXEL_SCALE: (2, 2, 0), Tag.TIE_POINTS: (0, 0, 0, 1, 1, 0)}  # or rasterio would warn


def decode(chunk: memoryview, *, kind: str, scaling: Mapping[str, Any] | None = None, **settings: Any) -> np.ndarray:
    """An image's chunk as (bands, rows, columns), whichever way it is interleaved."""
    values = _DECODERS[kind](chunk, **settings)
    values = _scaled(values, **scaling) if scaling else values
    return values.astype(values.dtype.newbyteorder("<"), copy=False)


def _scaled(
    values: np.ndarray, *, dtype: str, nodata: str, scales: Sequence[str], offsets: Sequence[str]
) -> np.ndarray:
    """All bands of a chunk, in rioxarray's arithmetic. `nodata` is the bytes of a value, in hex."""
    scaled = values.astype(dtype)
    if nodata:
        scaled[values == np.frombuffer(bytes.fromhex(nodata), values.dtype.newbyteorder("="))] = np.nan
    for band, scale, offset in zip(scaled, scales, offsets, strict=True):
        band[...] = band * float(scale) + float(offset)
    return scaled


def _samples(
    chunk: memoryview, *, shape: Sequence[int], last: int, dtype: str, compression: str, predictor: int
) -> np.ndarray:
    """A block of (rows, columns, samples) whose samples are whole numbers of bytes. The lowest has `last` rows."""
    codecs, stored = import_extra("imagecodecs", "tiff"), np.dtype(dtype)
    row_nbytes = shape[1] * shape[2] * stored.itemsize
    data = _decompressed(chunk, compression, shape[0], last, row_nbytes)
    values = np.frombuffer(data, stored).reshape(-1, *shape[1:])
    native = stored.newbyteorder("=")
    if predictor == 2:  # differences of integers, even where the samples are floats
        values = codecs.delta_decode(values.astype(native).view(f"u{stored.itemsize}"), axis=1).view(native)
    elif predictor == 3:  # its planes of bytes have one order in files of either
        values = codecs.floatpred_decode(values.view(native).copy(), axis=-2)
    return _padded(np.moveaxis(values, -1, 0), shape[0])


def _decompressed(chunk: memoryview, compression: str, rows: int, last: int, row_nbytes: int) -> memoryview:
    size = rows * row_nbytes
    if compression != "none":
        chunk = memoryview(getattr(import_extra("imagecodecs", "tiff"), f"{compression}_decode")(chunk, out=size))
    if len(chunk) < size and len(chunk) != last * row_nbytes:
        raise ValueError(f"it holds {len(chunk)} bytes, not {size}")
    return chunk[:size]


def _block(
    chunk: memoryview, *, shape: Sequence[int], last: int, dtype: str, order: str, tags: Mapping[str, Sequence[Any]]
) -> np.ndarray:
    """Any other block, which GDAL reads as a file of its own. `tags` has each one's type, and its bytes in hex."""
    fields = {int(tag): Field(type, bytes.fromhex(data)) for tag, (type, data) in tags.items()}
    directory, (rows, columns, samples) = Directory(order, fields).setting(_GEOREFERENCED, DOUBLE), shape
    compression = directory.integer(Tag.COMPRESSION)

    def read(height: int) -> np.ndarray:
        with opening(one_block_file(directory, columns, height, bytes(chunk)), quietly=False) as source:
            return _padded(_read(source, (samples, height, columns), dtype), rows)

    if compression in STREAMS:  # each row begins at a byte
        row_nbytes = -(-columns * samples * directory.integer(Tag.BITS) // 8)
        return read(len(_decompressed(chunk, STREAMS[compression], rows, last, row_nbytes)) // row_nbytes)
    try:
        return read(rows)
    except ValueError:
        if last == rows or compression == JPEG:  # libtiff takes a JPEG that is lower than its strip
            raise
        return read(last)


def _file(chunk: memoryview, *, shape: Sequence[int], dtype: str) -> np.ndarray:
    """The first image of a whole file."""
    with opening(bytes(chunk)) as source:
        return _read(source, tuple(shape), dtype)


def _plane(chunk: memoryview, *, shape: Sequence[int]) -> np.ndarray:
    """A coordinate of a rotated image, from its first value and its steps by row and by column."""
    first, by_row, by_column = np.frombuffer(chunk, "<f8")
    return np.arange(shape[1]) * by_column + np.arange(shape[0])[:, None] * by_row + first


def _read(source: Any, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    if (found := (source.count, *source.shape)) != shape:
        raise ValueError(f"it has the shape {found}, not {shape}")
    return source.read().astype(dtype, copy=False)


def _padded(values: np.ndarray, rows: int) -> np.ndarray:
    return values if values.shape[1] == rows else np.pad(values, ((0, 0), (0, rows - values.shape[1]), (0, 0)))


_DECODERS: dict[str, Any] = {"samples": _samples, "block": _block, "file": _file, "plane": _plane}
