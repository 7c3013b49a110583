"""Decoding what Zarr's stock codecs cannot. The keywords of each function are stored in catalogs."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from virtualref.formats.plugins import import_extra
from virtualref.formats.tiff.directory import SIGNATURE_BYTES, SIGNATURES, Directory, TagValue, one_block_file
from virtualref.formats.tiff.gdal import IMAGE, opening
from virtualref.formats.tiff.masking import from_hex, unpacked, with_exact_nodata
from virtualref.formats.tiff.tags import DOUBLE, FRAME_BYTES, JPEG, STREAMS, Tag

_GEOREFERENCED = {Tag.PIXEL_SCALE: (2, 2, 0), Tag.TIE_POINTS: (0, 0, 0, 1, 1, 0)}  # or rasterio would warn


def decode(
    chunk: memoryview,
    *,
    kind: str,
    scaling: Mapping[str, Any] | None = None,
    nodata: str = "",
    blank: str = "",
    **settings: Any,
) -> np.ndarray:
    """Return an image's chunk as (bands, rows, columns), whichever way it is interleaved.

    The values that GDAL masks for `nodata` become that value. A block that was never written refers to the file's
    signature, where the bands differ in what it reads as, and then has the pixel `blank`. Both are bytes in hex.
    """
    if blank and len(chunk) == SIGNATURE_BYTES and bytes(chunk) in SIGNATURES:
        rows, columns, samples = settings["shape"]
        pixel = np.frombuffer(bytes.fromhex(blank), np.dtype(settings["dtype"]).newbyteorder("="))
        values = np.broadcast_to(pixel.reshape(-1, 1, 1), (samples, rows, columns))
    else:
        values = _DECODERS[kind](chunk, **settings)
    if scaling:
        values = unpacked(values, **scaling)
    if nodata:
        values = with_exact_nodata(values, from_hex(nodata, values.dtype))
    return values.astype(values.dtype.newbyteorder("<"), copy=False)


def _with_mask(chunk: memoryview, *, image: Mapping[str, Any], mask: Mapping[str, Any]) -> np.ndarray:
    """Decode a COG's tile and the tile of its mask, which each follow their size, to a masked array."""
    image_end = FRAME_BYTES + int.from_bytes(chunk[:FRAME_BYTES], "little")
    mask_start = image_end + 2 * FRAME_BYTES
    mask_size = int.from_bytes(chunk[mask_start - FRAME_BYTES : mask_start], "little")
    if mask_start + mask_size != len(chunk):
        raise ValueError("the sizes before a tile and its mask are not those that the file lists")
    values = decode(chunk[FRAME_BYTES:image_end], **image)
    is_masked = decode(chunk[mask_start:], **mask) == 0
    return np.ma.masked_array(values, np.broadcast_to(is_masked, values.shape))


def _samples(
    chunk: memoryview, *, shape: Sequence[int], last: int, dtype: str, compression: str, predictor: int
) -> np.ndarray:
    """A block of (rows, columns, samples) whose samples are whole numbers of bytes. The lowest has `last` rows."""
    codecs = import_extra("imagecodecs", "tiff")
    stored = np.dtype(dtype)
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
    fields = {int(tag): TagValue(type, bytes.fromhex(data)) for tag, (type, data) in tags.items()}
    directory = Directory(order, fields).setting(_GEOREFERENCED, DOUBLE)
    (rows, columns, samples) = shape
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


def _file(
    chunk: memoryview, *, shape: Sequence[int], dtype: str, masked: bool = False, mask_file: str = ""
) -> np.ndarray:
    """Decode the first image of a whole file. It is `masked` by its own mask, or by a `.msk` file in base 64."""
    sidecars = {f"{IMAGE}.msk": base64.b64decode(mask_file)} if mask_file else {}
    with opening(bytes(chunk), sidecars=sidecars, GDAL_DISABLE_READDIR_ON_OPEN="NO") as source:
        values = _read(source, tuple(shape), dtype)
        if not masked:
            return values
        if all(band_flags[:1] and band_flags[0].name == "all_valid" for band_flags in source.mask_flag_enums):
            raise ValueError("GDAL cannot read its mask")
        return np.ma.masked_array(values, source.read_masks() == 0)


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


_DECODERS: dict[str, Any] = {"samples": _samples, "block": _block, "masked": _with_mask, "file": _file, "plane": _plane}
