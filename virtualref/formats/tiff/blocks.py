"""The grid of an image's blocks, and the checks on them. A block is a tile or a strip."""

import math
from typing import NamedTuple, Self

from virtualref.formats.tiff.directory import Directory
from virtualref.formats.tiff.failures import damaged_tiff
from virtualref.formats.tiff.tags import (
    CIELAB,
    CMYK,
    INTERLEAVED_BY_BAND,
    INTERLEAVED_BY_PIXEL,
    JPEG,
    LOG_L,
    LOG_LUV,
    OLD_JPEG,
    YCBCR,
    Tag,
)

_MAX_SIDE = 1 << 24
_MAX_SAMPLE_BITS = 128
# A block that declares no more bytes than this is not checked. It costs little, and fails only the reads that need it.
_UNCHECKED_BLOCK_BYTES = 1 << 20
# By compression, the highest ratio that is possible between a stream's decoded size and its stored size.
_MAX_STREAM_RATIOS = {"none": 4, "packbits": 256, "deflate": 1100, "lzw": 4096, "lzma": 1 << 14, "zstd": 1 << 16}
# LERC and WebP have no such bound. They exceed both of these limits only for a constant image in huge blocks.
_UNCHECKED_PICTURE_BYTES = 64 << 20
_MAX_PICTURE_RATIO = 1 << 15


class BlockGrid(NamedTuple):
    """How an image is divided into blocks."""

    shape: tuple[int, int, int]  # of the image, as (bands, rows, columns)
    chunks: tuple[int, int, int]  # the shape of one block, in the same order
    is_tiled: bool  # whether the blocks are tiles, and not strips

    @classmethod
    def from_directory(cls, directory: Directory) -> Self:
        """Return the grid that an image's tags declare. Raise BadData if any length is zero or implausibly large."""
        bands = directory.integer(Tag.SAMPLES, 1)
        height = directory.integer(Tag.HEIGHT, 0)
        width = directory.integer(Tag.WIDTH, 0)
        block_bands = 1 if directory.integer(Tag.PLANAR) == INTERLEAVED_BY_BAND else bands
        is_tiled = Tag.TILE_WIDTH in directory.fields
        if is_tiled:
            chunks = (block_bands, directory.integer(Tag.TILE_HEIGHT, 0), directory.integer(Tag.TILE_WIDTH, 0))
        else:
            strip_rows = directory.integer(Tag.STRIP_ROWS, 0) or height
            chunks = (block_bands, min(strip_rows, height), width)
        shape = (bands, height, width)
        if not all(0 < length <= _MAX_SIDE for length in (*shape, *chunks)):
            raise damaged_tiff(f"its image has the shape {shape}, in blocks of {chunks}")
        return cls(shape, chunks, is_tiled)

    @property
    def block_count(self) -> int:
        """The number of blocks that cover the image."""
        return math.prod(-(-length // chunk) for length, chunk in zip(self.shape, self.chunks, strict=True))

    @property
    def last_rows(self) -> int:
        """The number of image rows in the bottom block. A strip stores no more than these, but a tile is padded."""
        return (self.shape[1] - 1) % self.chunks[1] + 1


def why_blocks_are_inseparable(directory: Directory) -> str:
    """Return why an image's blocks cannot be decoded one at a time, as a clause, or "" if they can."""
    compression = directory.integer(Tag.COMPRESSION)
    photometric = directory.integer(Tag.PHOTOMETRIC)
    is_interleaved_jpeg = compression == JPEG and directory.integer(Tag.PLANAR) == INTERLEAVED_BY_PIXEL
    if compression == OLD_JPEG:
        return "it has old-style JPEG"
    if photometric in (CMYK, CIELAB, LOG_L, LOG_LUV) or (photometric == YCBCR and not is_interleaved_jpeg):
        return "GDAL converts its colours"
    if directory.integer(Tag.FILL_ORDER) != 1:
        return "its bits are in reverse order"
    grid = BlockGrid.from_directory(directory)
    offset, nbytes = directory.block_ranges()
    if min(len(offset), len(nbytes)) < grid.block_count:
        return "it does not list all its blocks"
    min_nbytes = _uncompressed_nbytes(directory, grid) if directory.stream_compression() == "none" else 1
    if grid.block_count == 1 and offset[0] and nbytes[0] < min_nbytes:  # libtiff then works the size out itself
        return "it gives a wrong size for its block"
    return ""


def check_blocks(directory: Directory) -> None:
    """Raise BadData if an image's blocks are too few or too small to hold what its tags declare.

    This is done before anything of the declared size is allocated, so that a damaged file cannot exhaust the memory.
    """
    grid = BlockGrid.from_directory(directory)
    offset, nbytes = directory.block_ranges()
    compression = directory.integer(Tag.COMPRESSION)
    bits = directory.integer(Tag.BITS)
    if not 0 < bits <= _MAX_SAMPLE_BITS:
        raise damaged_tiff(f"its samples have {bits} bits")
    if len(offset) < grid.block_count and compression != OLD_JPEG:
        raise damaged_tiff(
            f"it lists {len(offset)} of the {grid.block_count} blocks of an image of the shape {grid.shape}"
        )

    stream = directory.stream_compression()
    largest = int(nbytes.max(initial=0))
    is_size_ignored = grid.block_count == 1 and stream == "none"  # libtiff then works the size out itself
    if not largest or is_size_ignored:
        return
    if stream:
        capacity = max(_UNCHECKED_BLOCK_BYTES, largest * _MAX_STREAM_RATIOS[stream])
    else:
        capacity = max(_UNCHECKED_PICTURE_BYTES, largest * _MAX_PICTURE_RATIO)
    declared = math.prod(grid.chunks) * bits // 8
    if declared > capacity:
        raise damaged_tiff(f"its blocks have up to {largest} bytes, which cannot hold the {declared} that it declares")


def check_file_holds_image(directory: Directory, file_size: int, shape: tuple[int, ...]) -> None:
    """Raise BadData if a file is far too small for its image, which is uncompressed and not sparse.

    Any other image passes. `shape` is the shape in which GDAL returns the image, and is used only in the message.
    """
    if directory.stream_compression() != "none" or directory.is_sparse():
        return
    capacity = max(_UNCHECKED_BLOCK_BYTES, 4 * file_size)  # YCbCr may store little more than a third of its samples
    if _uncompressed_nbytes(directory, BlockGrid.from_directory(directory)) > capacity:
        raise damaged_tiff(f"its {file_size} bytes cannot hold an image of the shape {shape}")


def _uncompressed_nbytes(directory: Directory, grid: BlockGrid) -> int:
    """Return how many bytes all the samples of an image take, without compression or padding."""
    return math.prod(grid.shape) * directory.integer(Tag.BITS) // 8
