"""An image's tiles or strips as the chunks of an array of (band, y, x)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from virtualref.formats.describing import Decoder, chunked
from virtualref.formats.tiff.bands import scaling
from virtualref.formats.tiff.directory import Directory, damaged
from virtualref.formats.tiff.gdal import Profile
from virtualref.formats.tiff.tags import CODING, GRAY, JPEG, OLD_JPEG, PALETTE, SHORT, STREAMS, YCBCR, Tag
from virtualref.model.stored import Attrs, StoredArray

_LONGEST_SIDE = 1 << 24
_LARGEST_CHUNK = 4 << 30
_PLAIN_CHUNK = 4 << 20  # what the rows of an uncompressed image are gathered into
_KINDS = {1: "u", 2: "i", 3: "f", 4: "u", 6: "c"}  # by SAMPLE_FORMAT
_STOCK: Mapping[str, list[dict[str, Any]]] = {
    "none": [],
    "deflate": [{"id": "zlib", "level": 6}],
    "zstd": [{"id": "zstd", "level": 3}],
}


class Grid(NamedTuple):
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
    compression, photometric = directory.integer(Tag.COMPRESSION), directory.integer(Tag.PHOTOMETRIC)
    is_jpeg = compression == JPEG and directory.integer(Tag.PLANAR) == 1
    if compression == OLD_JPEG:
        return "it has old-style JPEG"
    if photometric in (5, 8, 32844, 32845) or (photometric == YCBCR and not is_jpeg):  # CMYK, CIELAB and LogLuv
        return "GDAL converts its colours"
    if directory.integer(Tag.FILL_ORDER) != 1:
        return "its bits are in reverse order"
    grid, (offset, nbytes) = Grid.of(directory), directory.blocks()
    if min(len(offset), len(nbytes)) < grid.blocks:
        return "it does not list all its blocks"
    least = math.prod(grid.shape) * directory.integer(Tag.BITS) // 8 if STREAMS.get(compression) == "none" else 1
    is_guessed = grid.blocks == 1 and offset[0] and nbytes[0] < least  # libtiff then works the size out
    return "it gives a wrong size for its block" if is_guessed else ""


def why_unscalable(directory: Directory, profile: Profile) -> str:
    """Empty unless the bands have scales of their own, which a decoder could not match with a block."""
    if not (settings := scaling(directory, profile)):
        return ""
    if Grid.of(directory).chunks[0] == 1:
        return "its bands have their own scales, and are not interleaved by pixel"
    return (
        "" if settings["nodata"] or directory.blocks()[1].all() else "it is sparse, and its bands have their own scales"
    )


def _with_scaling(decoder: Decoder, dtype: np.dtype, settings: Mapping[str, Any]) -> tuple[Decoder, np.dtype]:
    if not settings:
        return decoder, dtype
    return Decoder("tiff", {**decoder.settings, "scaling": settings}), np.dtype(settings["dtype"])


def as_one_chunk(dims: Sequence[str], directory: Directory, profile: Profile, size: int, attrs: Attrs) -> StoredArray:
    """The whole file, of `size` bytes."""
    shape, dtype = (profile.bands, *Grid.of(directory).shape[1:]), profile.dtype.newbyteorder("<")
    decoder = Decoder("tiff", {"kind": "file", "shape": list(shape), "dtype": dtype.str})
    decoder, dtype = _with_scaling(decoder, dtype, scaling(directory, profile))
    _check_size(shape, dtype)
    return chunked(dims, shape, dtype, offset=0, nbytes=size, codecs=decoder, attrs=attrs)


def as_chunks(dims: Sequence[str], directory: Directory, profile: Profile, attrs: Attrs) -> StoredArray:
    grid, stored = Grid.of(directory), _stored_dtype(directory, profile)
    offset, nbytes = (column[: grid.blocks] for column in directory.blocks())
    compression = STREAMS.get(directory.integer(Tag.COMPRESSION), "")
    codecs: Sequence[Mapping[str, Any]] | Decoder
    if stored is not None and compression == "none":
        grid, offset, nbytes = _without_short_strips(grid, offset, nbytes, stored.itemsize)
    scales = scaling(directory, profile)
    if stored is not None and not scales and _is_stock(directory, grid, nbytes, stored):
        dtype, codecs = stored, _STOCK[compression]
    else:
        decoder = _decoder(directory, grid, stored, profile.dtype)
        codecs, dtype = _with_scaling(decoder, profile.dtype.newbyteorder("<"), scales)
    if codecs:
        _check_size(grid.chunks, dtype)
    index = np.flatnonzero(nbytes)  # a sparse file gives no size to a block that it leaves out
    if not offset[index].all():
        raise damaged("one of its blocks lies in its header")
    return chunked(
        *(dims, grid.shape, dtype),
        offset=offset[index],
        nbytes=nbytes[index],
        chunks=grid.chunks,
        index=index,
        codecs=codecs,
        order=(1, 2, 0) if grid.chunks[0] > 1 and not isinstance(codecs, Decoder) else None,
        fill=0 if len(index) == grid.blocks else np.nan if scales else profile.blank,
        attrs=attrs,
    )


def _check_size(chunks: Sequence[int], dtype: np.dtype) -> None:
    if (size := math.prod(chunks) * dtype.itemsize) > _LARGEST_CHUNK:
        raise ValueError(f"{size >> 20} MiB of it must be decoded at once. Tile it, with gdal_translate -of COG")


def _predictor(directory: Directory) -> int:
    """libtiff heeds the tag only with some compressions."""
    is_heeded = STREAMS.get(directory.integer(Tag.COMPRESSION)) not in ("none", "packbits")
    return directory.integer(Tag.PREDICTOR) if is_heeded else 1


def _stored_dtype(directory: Directory, profile: Profile) -> np.dtype | None:
    """None unless a block is a stream of bytes that holds the very numbers that GDAL gives."""
    dtype, kind = profile.dtype, _KINDS.get(directory.integer(Tag.SAMPLE_FORMAT))
    is_same = (kind, directory.integer(Tag.BITS)) == (dtype.kind, 8 * dtype.itemsize)
    predictors = {"c": (1,), "f": (1, 2, 3)}.get(dtype.kind, (1, 2))
    is_stream = directory.integer(Tag.COMPRESSION) in STREAMS and _predictor(directory) in predictors
    return dtype.newbyteorder("<" if directory.order == "<" else ">") if is_same and is_stream else None


def _without_short_strips(
    grid: Grid, offset: np.ndarray, nbytes: np.ndarray, itemsize: int
) -> tuple[Grid, np.ndarray, np.ndarray]:
    """Uncompressed strips that follow each other can be cut at any row, and so into equal chunks."""
    (bands, height, width), (depth, rows, _) = grid.shape, grid.chunks
    if grid.is_tiled:
        return grid, offset, nbytes
    row_nbytes, starts = width * depth * itemsize, np.arange(0, height, rows)
    by_band, sizes = offset.reshape(bands // depth, -1), nbytes.reshape(bands // depth, -1)
    is_whole = (sizes >= np.minimum(rows, height - starts) * row_nbytes).all()
    if not (is_whole and (by_band - by_band[:, :1] == starts * row_nbytes).all()):
        return grid, offset, nbytes
    rows = next(n for n in range(min(height, max(_PLAIN_CHUNK // row_nbytes, 1)), 0, -1) if height % n == 0)
    offset = (by_band[:, :1] + np.arange(0, height, rows) * row_nbytes).ravel()
    return grid._replace(chunks=(depth, rows, width)), offset, np.full(len(offset), rows * row_nbytes)


def _is_stock(directory: Directory, grid: Grid, nbytes: np.ndarray, dtype: np.dtype) -> bool:
    """Whether any Zarr reader can decode each block to a whole chunk."""
    compression = STREAMS[directory.integer(Tag.COMPRESSION)]
    if compression == "none":
        return bool(np.isin(nbytes, (0, math.prod(grid.chunks) * dtype.itemsize)).all())
    return compression in _STOCK and _predictor(directory) == 1 and (grid.is_tiled or grid.last_rows == grid.chunks[1])


def _decoder(directory: Directory, grid: Grid, stored: np.dtype | None, dtype: np.dtype) -> Decoder:
    depth, rows, columns = grid.chunks
    size = {"shape": [rows, columns, depth], "last": rows if grid.is_tiled else grid.last_rows}
    if stored is not None:
        coding = {"compression": STREAMS[directory.integer(Tag.COMPRESSION)], "predictor": _predictor(directory)}
        return Decoder("tiff", {"kind": "samples", "dtype": stored.str, **size, **coding})
    tags = {str(tag): [type, data.hex()] for tag, (type, data) in sorted(_coding(directory, depth).fields.items())}
    coded = {"dtype": dtype.newbyteorder("<").str, "order": directory.order, "tags": tags}
    return Decoder("tiff", {"kind": "block", **size, **coded})


def _coding(directory: Directory, depth: int) -> Directory:
    """The tags of a file that is one of the image's blocks. It needs no palette, and has one band of a planar image."""
    if depth > 1 and directory.integer(Tag.PHOTOMETRIC) != PALETTE:
        return directory.only(CODING)
    first = {tag: directory.integer(tag) for tag in (Tag.BITS, Tag.SAMPLE_FORMAT)}
    kept = directory.only({*CODING} - ({Tag.EXTRA_SAMPLES} if depth == 1 else set()))
    return kept.setting({**first, Tag.SAMPLES: depth, Tag.PHOTOMETRIC: GRAY}, SHORT)
