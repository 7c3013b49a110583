"""Decoding the chunks of a TIFF that Zarr's stock codecs cannot decode.

Catalogs store the keyword arguments of `decode` and of each decoder in `_DECODERS`, so their names must not change.
"""

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from virtualref.formats.plugins import import_extra
from virtualref.formats.tiff.directory import SIGNATURE_BYTES, SIGNATURES, Directory, TagValue
from virtualref.formats.tiff.gdal import IMAGE_NAME, open_in_memory
from virtualref.formats.tiff.masking import mask_and_scale, parse_hex_value, snap_to_nodata
from virtualref.formats.tiff.profile import RasterioDataset
from virtualref.formats.tiff.stand_ins import build_one_block_file
from virtualref.formats.tiff.tags import DOUBLE, FLOAT_PREDICTOR, FRAME_BYTES, HORIZONTAL_PREDICTOR, JPEG, STREAMS, Tag

# An arbitrary position for a stand-in file. Without one, rasterio would warn that the file is not georeferenced.
_DUMMY_GEOREFERENCE = {Tag.PIXEL_SCALE: (2, 2, 0), Tag.TIE_POINTS: (0, 0, 0, 1, 1, 0)}


def decode(
    chunk: memoryview,
    *,
    kind: str,
    scaling: Mapping[str, Any] | None = None,
    nodata: str = "",
    blank: str = "",
    **settings: Any,
) -> np.ndarray:
    """Decode a chunk of an image to little-endian (bands, rows, columns), however the file interleaves its bands.

    Parameters
    ----------
    chunk
        The stored bytes.
    kind
        Which decoder to use: a key of `_DECODERS`.
    scaling
        The keyword arguments of `mask_and_scale`, if the decoded numbers are to be masked and scaled.
    nodata
        The bytes of a nodata value in hex. Each value that GDAL would mask is replaced by exactly this value.
    blank
        The bytes in hex of the pixel that fills an unwritten block. It is given where one fill value cannot stand for
        all bands. The reference of such a block then points at the file's signature.
    **settings
        The keyword arguments of the decoder.
    """
    if blank and len(chunk) == SIGNATURE_BYTES and bytes(chunk) in SIGNATURES:
        rows, columns, samples = settings["shape"]
        pixel = np.frombuffer(bytes.fromhex(blank), np.dtype(settings["dtype"]).newbyteorder("="))
        values = np.broadcast_to(pixel.reshape(-1, 1, 1), (samples, rows, columns))
    else:
        values = _DECODERS[kind](chunk, **settings)
    if scaling:
        values = mask_and_scale(values, **scaling)
    if nodata:
        values = snap_to_nodata(values, parse_hex_value(nodata, values.dtype))
    return values.astype(values.dtype.newbyteorder("<"), copy=False)


def _decode_masked_tile(chunk: memoryview, *, image: Mapping[str, Any], mask: Mapping[str, Any]) -> np.ndarray:
    """Decode a COG's tile and the tile of its mask to a masked array. In the chunk, each tile follows its size.

    `image` and `mask` are the keyword arguments of `decode` for the two tiles.
    """
    image_size = int.from_bytes(chunk[:FRAME_BYTES], "little")
    image_end = FRAME_BYTES + image_size
    mask_start = image_end + 2 * FRAME_BYTES
    mask_size = int.from_bytes(chunk[mask_start - FRAME_BYTES : mask_start], "little")
    if mask_start + mask_size != len(chunk):
        raise ValueError("the sizes before a tile and its mask are not those that the file lists")
    values = decode(chunk[FRAME_BYTES:image_end], **image)
    is_masked = decode(chunk[mask_start:], **mask) == 0
    return np.ma.masked_array(values, np.broadcast_to(is_masked, values.shape))


def _decode_samples(
    chunk: memoryview, *, shape: Sequence[int], last: int, dtype: str, compression: str, predictor: int
) -> np.ndarray:
    """Decode, without GDAL, a block that is a compressed stream of ordinary numbers.

    `shape` is (rows, columns, samples). The block at the bottom of the image may store only `last` rows, and is padded.
    """
    imagecodecs = import_extra("imagecodecs", "tiff")
    rows, columns, samples = shape
    stored_dtype = np.dtype(dtype)
    native_dtype = stored_dtype.newbyteorder("=")
    row_nbytes = columns * samples * stored_dtype.itemsize
    data = _decompress(chunk, compression, rows, last, row_nbytes)
    values = np.frombuffer(data, stored_dtype).reshape(-1, columns, samples)
    if predictor == HORIZONTAL_PREDICTOR:  # it stores differences of integers, even where the samples are floats
        differences = values.astype(native_dtype).view(f"u{stored_dtype.itemsize}")
        values = imagecodecs.delta_decode(differences, axis=1).view(native_dtype)
    elif predictor == FLOAT_PREDICTOR:  # its planes of bytes are in the same order, whatever the file's byte order is
        values = imagecodecs.floatpred_decode(values.view(native_dtype).copy(), axis=-2)
    return _pad_rows(np.moveaxis(values, -1, 0), rows)


def _decompress(chunk: memoryview, compression: str, rows: int, last_rows: int, row_nbytes: int) -> memoryview:
    """Return a block's decompressed bytes. Raise ValueError unless they hold all `rows`, or exactly `last_rows`."""
    size = rows * row_nbytes
    if compression != "none":
        decompress = getattr(import_extra("imagecodecs", "tiff"), f"{compression}_decode")
        chunk = memoryview(decompress(chunk, out=size))
    if len(chunk) < size and len(chunk) != last_rows * row_nbytes:
        raise ValueError(f"it holds {len(chunk)} bytes, not {size}")
    return chunk[:size]


def _decode_block_with_gdal(
    chunk: memoryview, *, shape: Sequence[int], last: int, dtype: str, order: str, tags: Mapping[str, Sequence[Any]]
) -> np.ndarray:
    """Decode a block by wrapping it in a TIFF of its own, which GDAL reads.

    `shape` is (rows, columns, samples). The block at the bottom of the image may store only `last` rows, and is padded.
    `order` is the file's byte order. `tags` has, by the number of each tag, the field's type and its bytes in hex.
    """
    fields = {int(tag): TagValue(field_type, bytes.fromhex(data)) for tag, (field_type, data) in tags.items()}
    directory = Directory(order, fields).with_values(_DUMMY_GEOREFERENCE, DOUBLE)
    rows, columns, samples = shape
    compression = directory.integer(Tag.COMPRESSION)

    def read_rows(height: int) -> np.ndarray:
        """Decode the block as an image of this height, and pad it to the height of a chunk."""
        file = build_one_block_file(directory, columns, height, bytes(chunk))
        with open_in_memory(file, quietly=False) as dataset:
            return _pad_rows(_read_pixels(dataset, (samples, height, columns), dtype), rows)

    if compression in STREAMS:
        row_bits = columns * samples * directory.integer(Tag.BITS)
        row_nbytes = (row_bits + 7) // 8  # each row begins at a whole byte
        data = _decompress(chunk, STREAMS[compression], rows, last, row_nbytes)
        return read_rows(len(data) // row_nbytes)
    try:
        return read_rows(rows)
    except ValueError:
        if last == rows or compression == JPEG:  # libtiff accepts a JPEG that has fewer rows than its strip
            raise
        return read_rows(last)


def _decode_file(
    chunk: memoryview, *, shape: Sequence[int], dtype: str, masked: bool = False, mask_file: str = ""
) -> np.ndarray:
    """Decode the first image of a whole TIFF with GDAL. `shape` is (bands, rows, columns).

    If `masked` is true, return a masked array. The mask is either in the TIFF, or in `mask_file`, which holds the
    contents of a `.msk` file in base 64.
    """
    sidecars = {f"{IMAGE_NAME}.msk": base64.b64decode(mask_file)} if mask_file else {}
    with open_in_memory(bytes(chunk), sidecars=sidecars, GDAL_DISABLE_READDIR_ON_OPEN="NO") as dataset:
        values = _read_pixels(dataset, tuple(shape), dtype)
        if not masked:
            return values
        if all(flags and flags[0].name == "all_valid" for flags in dataset.mask_flag_enums):
            raise ValueError("GDAL cannot read its mask")
        return np.ma.masked_array(values, dataset.read_masks() == 0)


def _compute_plane(chunk: memoryview, *, shape: Sequence[int]) -> np.ndarray:
    """Compute a coordinate of a rotated image from three doubles: its first value, and its steps by row and column."""
    first, by_row, by_column = np.frombuffer(chunk, "<f8")
    rows, columns = shape
    return np.arange(columns) * by_column + np.arange(rows)[:, None] * by_row + first


def _read_pixels(dataset: RasterioDataset, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Return all bands of a rasterio dataset. Raise ValueError unless it has this shape of (bands, rows, columns)."""
    actual_shape = (dataset.count, *dataset.shape)
    if actual_shape != shape:
        raise ValueError(f"it has the shape {actual_shape}, not {shape}")
    return dataset.read().astype(dtype, copy=False)


def _pad_rows(values: np.ndarray, rows: int) -> np.ndarray:
    """Return an array of (bands, rows, columns) with zeros added at the bottom, so that it has this many rows."""
    missing_rows = rows - values.shape[1]
    if not missing_rows:
        return values
    return np.pad(values, ((0, 0), (0, missing_rows), (0, 0)))


_DECODERS: dict[str, Callable[..., np.ndarray]] = {
    "samples": _decode_samples,
    "block": _decode_block_with_gdal,
    "masked": _decode_masked_tile,
    "file": _decode_file,
    "plane": _compute_plane,
}
