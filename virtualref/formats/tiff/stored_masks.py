"""The mask that a TIFF stores beside its image, and the byte ranges that hold a tile together with its mask."""

import re
from collections.abc import Iterable

import numpy as np

from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.directory import Directory
from virtualref.formats.tiff.tags import FRAME_BYTES, MASK, OVERVIEW, Tag

# GDAL writes this text after the header of a COG whose tiles are framed. Each tile then lies between its size and a
# repeat of its last four bytes.
_FRAMED_LAYOUT = re.compile(
    rb"GDAL_STRUCTURAL_METADATA_SIZE=.*BLOCK_LEADER=SIZE_AS_UINT4\s+BLOCK_TRAILER=LAST_4_BYTES_REPEATED\s+"
    rb"KNOWN_INCOMPATIBLE_EDITION=NO",
    re.DOTALL,
)
_LAYOUT_TEXT_BYTES = 400
_UNSIGNED_FORMATS = (1, 4)  # the values of Tag.SAMPLE_FORMAT for unsigned integers and for untyped data


def find_mask(image: Directory, candidates: Iterable[Directory], bands: int) -> Directory | None:
    """Return the directory that GDAL takes for the mask of an image, which is the first that fits, or None."""
    for candidate in candidates:
        is_mask = candidate.integer(Tag.SUBFILE_TYPE, 0) & (OVERVIEW | MASK) == MASK
        has_same_size = all(candidate.integer(tag) == image.integer(tag) for tag in (Tag.WIDTH, Tag.HEIGHT))
        has_bytes = candidate.integer(Tag.BITS) <= 8 and candidate.integer(Tag.SAMPLE_FORMAT) in _UNSIGNED_FORMATS
        if is_mask and has_same_size and has_bytes and candidate.integer(Tag.SAMPLES) in (1, bands):
            return candidate
    return None


def is_mask_interleaved(opened: OpenFile, image: Directory, mask: Directory) -> bool:
    """Return whether each tile of the mask follows the image's tile, as in a COG, so that one range holds both."""
    # The defaults differ, so that strips never match.
    has_same_tiles = all(image.integer(tag, 0) == mask.integer(tag, -1) for tag in (Tag.TILE_WIDTH, Tag.TILE_HEIGHT))
    if not has_same_tiles or mask.integer(Tag.SAMPLES) != 1:
        return False
    offset, nbytes = image.block_ranges()
    mask_offset, mask_nbytes = mask.block_ranges()
    if not len(offset) == len(nbytes) == len(mask_offset) == len(mask_nbytes):
        return False
    follows_tile = (nbytes > 0) & (mask_offset == offset + nbytes + 2 * FRAME_BYTES)
    is_all_masked = mask_nbytes == 0
    if not (follows_tile | is_all_masked).all():
        return False
    return _FRAMED_LAYOUT.search(opened.read(0, _LAYOUT_TEXT_BYTES)) is not None


def ranges_with_mask(image: Directory, mask: Directory) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and the sizes of the ranges that each hold a framed tile and the tile of its mask.

    Where the mask's tile is unwritten, every pixel is masked, and the size is 0.
    """
    offset, _ = image.block_ranges()
    mask_offset, mask_nbytes = mask.block_ranges()
    start = offset - FRAME_BYTES
    return start, np.where(mask_nbytes > 0, mask_offset + mask_nbytes - start, 0)
