"""An image's tiles or strips as the chunks of an array of (band, y, x)."""

import base64
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from virtualref.formats.describing import Decoder, chunked
from virtualref.formats.tiff.bands import Unpacking
from virtualref.formats.tiff.directory import SIGNATURE_BYTES, Directory, damaged
from virtualref.formats.tiff.gdal import MaskKind, Profile
from virtualref.formats.tiff.masking import unpacked
from virtualref.formats.tiff.stored_masks import paired_blocks
from virtualref.formats.tiff.tags import CODING, GRAY, JPEG, OLD_JPEG, PALETTE, SHORT, STREAMS, YCBCR, Tag
from virtualref.model.stored import StoredArray

_DIMS = ("band", "y", "x")
_LONGEST_SIDE = 1 << 24
_MOST_BANDS_FOR_GDAL = 4096  # in one read. rasterio's time for that grows with the square of their number
_UNCHECKED_BLOCK = 1 << 20  # a block that declares no more costs little, and fails only the reads that need it
# No stream decodes to more than so many times its size.
_HIGHEST_RATIOS = {"none": 4, "packbits": 256, "deflate": 1100, "lzw": 4096, "lzma": 1 << 14, "zstd": 1 << 16}
# LERC and WebP have no such bound. They pass these two only for an image that is constant, in huge blocks.
_UNCHECKED_PICTURE = 64 << 20
_HIGHEST_PICTURE_RATIO = 1 << 15
_LARGEST_CHUNK = 4 << 30
_PLAIN_CHUNK = 4 << 20  # what the rows of an uncompressed image are gathered into
_KINDS = {1: "u", 2: "i", 3: "f", 4: "u", 6: "c"}  # by SAMPLE_FORMAT
_STOCK: Mapping[str, list[dict[str, Any]]] = {
    "none": [],
    "deflate": [{"id": "zlib", "level": 6}],
    "zstd": [{"id": "zstd", "level": 3}],
}


class BlockGrid(NamedTuple):
    shape: tuple[int, int, int]
    chunks: tuple[int, int, int]
    is_tiled: bool

    @classmethod
    def of(cls, directory: Directory) -> Self:
        bands, height, width = map(directory.integer, (Tag.SAMPLES, Tag.HEIGHT, Tag.WIDTH), (1, 0, 0))
        depth = 1 if directory.integer(Tag.PLANAR) == 2 else bands
        if is_tiled := Tag.TILE_WIDTH in directory.fields:
            chunks = (depth, directory.integer(Tag.TILE_HEIGHT, 0), directory.integer(Tag.TILE_WIDTH, 0))
        else:
            chunks = (depth, min(directory.integer(Tag.STRIP_ROWS, 0) or height, height), width)
        if not all(0 < length <= _LONGEST_SIDE for length in (bands, height, width, *chunks)):
            raise damaged(f"its image has the shape {(bands, height, width)}, in blocks of {chunks}")
        return cls((bands, height, width), chunks, is_tiled)

    @property
    def blocks(self) -> int:
        return math.prod(-(-length // chunk) for length, chunk in zip(self.shape, self.chunks, strict=True))

    @property
    def last_rows(self) -> int:
        """How many rows of the lowest block lie within the image. A strip stores no more, but a tile is padded."""
        return (self.shape[1] - 1) % self.chunks[1] + 1


def why_indivisible(directory: Directory) -> str:
    """Empty if each block can be decoded by itself."""
    compression = directory.integer(Tag.COMPRESSION)
    photometric = directory.integer(Tag.PHOTOMETRIC)
    is_jpeg = compression == JPEG and directory.integer(Tag.PLANAR) == 1
    if compression == OLD_JPEG:
        return "it has old-style JPEG"
    if photometric in (5, 8, 32844, 32845) or (photometric == YCBCR and not is_jpeg):  # CMYK, CIELAB and LogLuv
        return "GDAL converts its colours"
    if directory.integer(Tag.FILL_ORDER) != 1:
        return "its bits are in reverse order"
    grid = BlockGrid.of(directory)
    (offset, nbytes) = directory.blocks()
    if min(len(offset), len(nbytes)) < grid.blocks:
        return "it does not list all its blocks"
    least = math.prod(grid.shape) * directory.integer(Tag.BITS) // 8 if STREAMS.get(compression) == "none" else 1
    is_guessed = grid.blocks == 1 and offset[0] and nbytes[0] < least  # libtiff then works the size out
    return "it gives a wrong size for its block" if is_guessed else ""


def check_blocks(directory: Directory) -> None:
    """Refuse an image whose blocks cannot hold what its tags declare, before anything of that size is allocated."""
    grid = BlockGrid.of(directory)
    offset, nbytes = directory.blocks()
    compression = directory.integer(Tag.COMPRESSION)
    bits = directory.integer(Tag.BITS)
    if not 0 < bits <= 128:
        raise damaged(f"its samples have {bits} bits")
    if len(offset) < grid.blocks and compression != OLD_JPEG:
        raise damaged(f"it lists {len(offset)} of the {grid.blocks} blocks of an image of the shape {grid.shape}")
    depth, rows, columns = grid.chunks
    declared = depth * (rows if grid.is_tiled or rows < grid.shape[1] else grid.last_rows) * columns * bits // 8
    largest = int(nbytes.max(initial=0))
    is_guessed = grid.blocks == 1 and STREAMS.get(compression) == "none"  # libtiff then works the size out
    if compression in STREAMS:
        most = max(_UNCHECKED_BLOCK, largest * _HIGHEST_RATIOS[STREAMS[compression]])
    else:
        most = max(_UNCHECKED_PICTURE, largest * _HIGHEST_PICTURE_RATIO)
    if declared > most and largest and not is_guessed:
        raise damaged(f"its blocks have up to {largest} bytes, which cannot hold the {declared} that it declares")


def _check_bands(bands: int) -> None:
    if bands > _MOST_BANDS_FOR_GDAL:
        raise ValueError(
            f"GDAL must decode {bands} of its bands at once, and the limit is {_MOST_BANDS_FOR_GDAL}. Replace the file "
            "if it is damaged, and otherwise rewrite it with gdal_translate -co COMPRESS=DEFLATE"
        )


def as_one_chunk(
    directory: Directory, profile: Profile, unpacking: Unpacking, size: int, mask_file: bytes
) -> StoredArray:
    """Describe the whole file, of `size` bytes, as one chunk."""
    shape = (profile.bands, *BlockGrid.of(directory).shape[1:])
    settings: dict[str, Any] = {"kind": "file", "shape": list(shape), "dtype": profile.dtype.newbyteorder("<").str}
    if MaskKind.STORED in profile.masks:
        settings["masked"] = True
    if mask_file:
        settings["mask_file"] = base64.b64encode(mask_file).decode()
    decoder, dtype = _with_unpacking(settings, profile, unpacking)
    _check_size(shape, dtype)
    _check_bands(profile.bands)
    if STREAMS.get(directory.integer(Tag.COMPRESSION)) == "none" and directory.blocks()[1].all():
        least = math.prod(BlockGrid.of(directory).shape) * directory.integer(Tag.BITS) // 8
        if least > max(_UNCHECKED_BLOCK, 4 * size):  # YCbCr may store little more than a third of its samples
            raise damaged(f"its {size} bytes cannot hold an image of the shape {shape}")
    return chunked(_DIMS, shape, dtype, offset=0, nbytes=size, codecs=decoder, attrs=unpacking.attrs)


def as_chunks(
    directory: Directory, profile: Profile, unpacking: Unpacking, mask: Directory | None = None
) -> StoredArray:
    """Describe each block as a chunk. With a `mask` that is interleaved with them, a chunk has a tile of each."""
    grid = BlockGrid.of(directory)
    stored = _stored_dtype(directory, profile.dtype)
    offset, nbytes = (column[: grid.blocks] for column in directory.blocks())
    if not offset[nbytes > 0].all():
        raise damaged("one of its blocks lies in its header")
    compression = STREAMS.get(directory.integer(Tag.COMPRESSION), "")
    if stored is not None and compression == "none":
        grid, offset, nbytes = _without_short_strips(grid, offset, nbytes, stored.itemsize)
    settings = _decoding(directory, grid, profile.dtype)
    fill = profile.blank[0]
    if mask is not None:
        offset, nbytes = (column[: grid.blocks] for column in paired_blocks(directory, mask))
        settings = {"kind": "masked", "image": settings, "mask": _decoding(mask, BlockGrid.of(mask), np.dtype("u1"))}
        fill = np.nan
    elif unpacking.scaling and not nbytes.all():
        blank = np.array(profile.blank, profile.dtype).reshape(-1, 1, 1)
        fill = np.nan
        if not np.isnan(unpacked(blank, **unpacking.scaling)).all():
            settings["blank"] = blank.tobytes().hex()
            offset = np.where(nbytes > 0, offset, 0)
            nbytes = np.where(nbytes > 0, nbytes, SIGNATURE_BYTES)

    codecs: Sequence[Mapping[str, Any]] | Decoder
    needs_decoder = unpacking.scaling or unpacking.inexact_nodata
    if stored is not None and not needs_decoder and _is_stock(directory, grid, nbytes, stored):
        dtype = stored
        codecs = _STOCK[compression]
    else:
        codecs, dtype = _with_unpacking(settings, profile, unpacking)
    if codecs:
        _check_size(grid.chunks, dtype)
    index = np.flatnonzero(nbytes)  # a sparse file gives no size to a block that it leaves out
    return chunked(
        *(_DIMS, grid.shape, dtype),
        offset=offset[index],
        nbytes=nbytes[index],
        chunks=grid.chunks,
        index=index,
        codecs=codecs,
        order=(1, 2, 0) if grid.chunks[0] > 1 and not isinstance(codecs, Decoder) else None,
        fill=0 if len(index) == grid.blocks else fill,
        attrs=unpacking.attrs,
    )


def _with_unpacking(settings: Mapping[str, Any], profile: Profile, unpacking: Unpacking) -> tuple[Decoder, np.dtype]:
    """Return a decoder that also masks and scales as far as CF's attributes cannot, and the type that it gives."""
    if unpacking.scaling:
        return Decoder("tiff", {**settings, "scaling": unpacking.scaling}), np.dtype(unpacking.scaling["dtype"])
    if unpacking.inexact_nodata:
        settings = {**settings, "nodata": unpacking.inexact_nodata}
    return Decoder("tiff", settings), profile.dtype.newbyteorder("<")


def _check_size(chunks: Sequence[int], dtype: np.dtype) -> None:
    if (size := math.prod(chunks) * dtype.itemsize) > _LARGEST_CHUNK:
        raise ValueError(f"{size >> 20} MiB of it must be decoded at once. Tile it, with gdal_translate -of COG")


def _predictor(directory: Directory) -> int:
    """libtiff heeds the tag only with some compressions."""
    is_heeded = STREAMS.get(directory.integer(Tag.COMPRESSION)) not in ("none", "packbits")
    return directory.integer(Tag.PREDICTOR) if is_heeded else 1


def _stored_dtype(directory: Directory, dtype: np.dtype) -> np.dtype | None:
    """None unless a block is a stream of bytes that holds the very numbers that GDAL gives."""
    kind = _KINDS.get(directory.integer(Tag.SAMPLE_FORMAT))
    is_same = (kind, directory.integer(Tag.BITS)) == (dtype.kind, 8 * dtype.itemsize)
    predictors = {"c": (1,), "f": (1, 2, 3)}.get(dtype.kind, (1, 2))
    is_stream = directory.integer(Tag.COMPRESSION) in STREAMS and _predictor(directory) in predictors
    return dtype.newbyteorder("<" if directory.order == "<" else ">") if is_same and is_stream else None


def _without_short_strips(
    grid: BlockGrid, offset: np.ndarray, nbytes: np.ndarray, itemsize: int
) -> tuple[BlockGrid, np.ndarray, np.ndarray]:
    """Uncompressed strips that follow each other can be cut at any row, and so into equal chunks."""
    (bands, height, width) = grid.shape
    (depth, rows, _) = grid.chunks
    if grid.is_tiled:
        return grid, offset, nbytes
    row_nbytes = width * depth * itemsize
    starts = np.arange(0, height, rows)
    by_band = offset.reshape(bands // depth, -1)
    sizes = nbytes.reshape(bands // depth, -1)
    is_whole = (sizes >= np.minimum(rows, height - starts) * row_nbytes).all()
    if not (is_whole and (by_band - by_band[:, :1] == starts * row_nbytes).all()):
        return grid, offset, nbytes
    rows = next(n for n in range(min(height, max(_PLAIN_CHUNK // row_nbytes, 1)), 0, -1) if height % n == 0)
    offset = (by_band[:, :1] + np.arange(0, height, rows) * row_nbytes).ravel()
    return grid._replace(chunks=(depth, rows, width)), offset, np.full(len(offset), rows * row_nbytes)


def _is_stock(directory: Directory, grid: BlockGrid, nbytes: np.ndarray, dtype: np.dtype) -> bool:
    """Whether any Zarr reader can decode each block to a whole chunk."""
    compression = STREAMS[directory.integer(Tag.COMPRESSION)]
    if compression == "none":
        return bool(np.isin(nbytes, (0, math.prod(grid.chunks) * dtype.itemsize)).all())
    return compression in _STOCK and _predictor(directory) == 1 and (grid.is_tiled or grid.last_rows == grid.chunks[1])


def _decoding(directory: Directory, grid: BlockGrid, dtype: np.dtype) -> dict[str, Any]:
    """Return the settings with which `decode` gives a block's samples, which GDAL reads as `dtype`."""
    depth, rows, columns = grid.chunks
    size = {"shape": [rows, columns, depth], "last": rows if grid.is_tiled else grid.last_rows}
    stored = _stored_dtype(directory, dtype)
    if stored is not None:
        coding = {"compression": STREAMS[directory.integer(Tag.COMPRESSION)], "predictor": _predictor(directory)}
        return {"kind": "samples", "dtype": stored.str, **size, **coding}
    _check_bands(depth)
    tags = {str(tag): [type, data.hex()] for tag, (type, data) in sorted(_coding(directory, depth).fields.items())}
    return {"kind": "block", **size, "dtype": dtype.newbyteorder("<").str, "order": directory.order, "tags": tags}


def _coding(directory: Directory, depth: int) -> Directory:
    """The tags of a file that is one of the image's blocks. It needs no palette, and has one band of a planar image."""
    if depth > 1 and directory.integer(Tag.PHOTOMETRIC) != PALETTE:
        return directory.only(CODING)
    first = {tag: directory.integer(tag) for tag in (Tag.BITS, Tag.SAMPLE_FORMAT)}
    kept = directory.only({*CODING} - ({Tag.EXTRA_SAMPLES} if depth == 1 else set()))
    return kept.setting({**first, Tag.SAMPLES: depth, Tag.PHOTOMETRIC: GRAY}, SHORT)
