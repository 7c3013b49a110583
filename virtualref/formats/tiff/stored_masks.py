"""The mask that a TIFF stores beside its image, and the chunks that hold a tile of each."""

import re
from collections.abc import Iterable

import numpy as np

from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.directory import Directory
from virtualref.formats.tiff.tags import FRAME_BYTES, MASK, OVERVIEW, Tag

# GDAL says this in a text after a COG's header: each tile lies between its size and a repeat of its last four bytes.
_FRAMED = re.compile(
    rb"GDAL_STRUCTURAL_METADATA_SIZE=.*BLOCK_LEADER=SIZE_AS_UINT4\s+BLOCK_TRAILER=LAST_4_BYTES_REPEATED\s+"
    rb"KNOWN_INCOMPATIBLE_EDITION=NO",
    re.DOTALL,
)
_LAYOUT_TEXT_BYTES = 400


def find_mask(image: Directory, others: Iterable[Directory], bands: int) -> Directory | None:
    """Return the directory that GDAL takes for the mask of the first image: the first that fits it."""
    for other in others:
        is_mask = other.integer(Tag.SUBFILE_TYPE, 0) & (OVERVIEW | MASK) == MASK
        is_as_large = all(other.integer(tag) == image.integer(tag) for tag in (Tag.WIDTH, Tag.HEIGHT))
        has_bytes = other.integer(Tag.BITS) <= 8 and other.integer(Tag.SAMPLE_FORMAT) in (1, 4)
        if is_mask and is_as_large and has_bytes and other.integer(Tag.SAMPLES) in (1, bands):
            return other
    return None


def is_interleaved(opened: OpenFile, image: Directory, mask: Directory) -> bool:
    """Tell whether each tile of the mask follows that of the image, as in a COG, so that one range holds both."""
    sizes = (Tag.TILE_WIDTH, Tag.TILE_HEIGHT)
    if any(image.integer(tag, 0) != mask.integer(tag, -1) for tag in sizes) or mask.integer(Tag.SAMPLES) != 1:
        return False
    offset, nbytes = image.blocks()
    mask_offset, mask_nbytes = mask.blocks()
    if not len(offset) == len(nbytes) == len(mask_offset) == len(mask_nbytes):
        return False
    follows = (nbytes > 0) & (mask_offset == offset + nbytes + 2 * FRAME_BYTES)
    is_all_masked = mask_nbytes == 0
    return bool((follows | is_all_masked).all() and _FRAMED.search(opened.read(0, _LAYOUT_TEXT_BYTES)))


def paired_blocks(image: Directory, mask: Directory) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and the size of each framed tile with its mask. A tile that has no mask gets no size."""
    offset, _ = image.blocks()
    mask_offset, mask_nbytes = mask.blocks()
    start = offset - FRAME_BYTES
    return start, np.where(mask_nbytes > 0, mask_offset + mask_nbytes - start, 0)
