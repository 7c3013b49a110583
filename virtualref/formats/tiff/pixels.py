"""Choosing how an image's pixels are described. Some choices depend on the values, which are then read."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from virtualref.errors import ReadError
from virtualref.formats.checksums import CHEAP_BYTES, is_cheap
from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.blocks import BlockGrid, why_blocks_are_inseparable
from virtualref.formats.tiff.chunks import describe_as_blocks, describe_as_one_chunk
from virtualref.formats.tiff.directory import Directory
from virtualref.formats.tiff.masking import parse_hex_value, snap_to_nodata
from virtualref.formats.tiff.profile import MaskKind, Profile
from virtualref.formats.tiff.stored_masks import is_mask_interleaved
from virtualref.formats.tiff.unpacking import Unpacking, find_ambiguous_nodata, move_masking_to_decoder
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray
from virtualref.model.virtual import VirtualArray
from virtualref.read import SparseError
from virtualref.zarr_spec.codecs import OWN_DECODER


def why_unpacking_needs_whole_file(
    opened: OpenFile, image: Directory, profile: Profile, unpacking: Unpacking, mask: Directory | None = None
) -> str:
    """Return why one block's bytes are not enough to mask and scale it, as a clause, or "" if they are enough.

    `mask` is the directory of the mask that the TIFF itself stores, if it has one.
    """
    if mask is not None:
        if why_blocks_are_inseparable(mask) or not is_mask_interleaved(opened, image, mask):
            return "its mask lies apart from its blocks"
    elif MaskKind.STORED in profile.masks:
        return "its mask is in a .msk file"
    if unpacking.scaling and BlockGrid.from_directory(image).chunks[0] < profile.bands:
        return "its bands are masked or scaled together, or each in its own way, and are not interleaved by pixel"
    return ""


def describe_pixels_by_block(
    opened: OpenFile, image: Directory, profile: Profile, unpacking: Unpacking, mask: Directory | None = None
) -> StoredArray:
    """Describe an image's pixels with a chunk for each block. `mask` is the directory of an interleaved mask."""
    describe = partial(_describe_preferring_stock_codecs, opened, image, profile, mask=mask)
    return _describe_with_exact_masking(opened, describe, unpacking)


def describe_pixels_as_whole_file(
    opened: OpenFile, image: Directory, profile: Profile, unpacking: Unpacking, mask_file: bytes
) -> StoredArray:
    """Describe an image's pixels as one chunk, the whole file. `mask_file` is its `.msk` file's bytes, or empty."""
    describe = partial(describe_as_one_chunk, image, profile, file_size=opened.size, mask_file=mask_file)
    return _describe_with_exact_masking(opened, describe, unpacking)


def _describe_preferring_stock_codecs(
    opened: OpenFile, image: Directory, profile: Profile, unpacking: Unpacking, mask: Directory | None
) -> StoredArray:
    """Describe an image's blocks, and keep Zarr's stock codecs if it is cheap to show that no value is near nodata.

    GDAL also masks floats that are close to the nodata value, and only the decoder can reproduce that.
    """
    if unpacking.inexact_nodata and is_cheap(opened.url, opened.stamp):
        pixels = describe_as_blocks(image, profile, unpacking._replace(inexact_nodata=""))
        has_stock_codecs = all(step.id != OWN_DECODER for step in pixels.layout.filters)
        can_check = has_stock_codecs and pixels.nbytes <= CHEAP_BYTES
        if can_check and not _may_have_values_near_nodata(opened, pixels, unpacking.inexact_nodata):
            return pixels
    return describe_as_blocks(image, profile, unpacking, mask)


def _may_have_values_near_nodata(opened: OpenFile, pixels: StoredArray, hex_nodata: str) -> bool:
    """Read an image, and return whether GDAL masks any value other than nodata itself. Return True if unreadable."""
    try:
        values = opened.reader().read_stored(Source(opened.url, opened.stamp), pixels)
    except ReadError:  # a damaged block must fail only the reads that need it, and not the scan
        return True
    return snap_to_nodata(values, parse_hex_value(hex_nodata, values.dtype)) is not values


def _describe_with_exact_masking(
    opened: OpenFile, describe: Callable[[Unpacking], StoredArray], unpacking: Unpacking
) -> StoredArray:
    """Describe an image with the function `describe`, so that only the pixels that equal an integer nodata are masked.

    64-bit integers stay integers, unless xarray would mistake some of them for nodata. The decoder then masks them.
    """
    pixels = describe(unpacking)
    nodata = find_ambiguous_nodata(unpacking)
    if nodata is not None and _may_have_values_that_round_to(opened, pixels, nodata):
        return describe(move_masking_to_decoder(unpacking))
    return pixels


def _may_have_values_that_round_to(opened: OpenFile, pixels: StoredArray, nodata: np.integer) -> bool:
    """Read an image, and return whether any other integer gives the same float as nodata. Return True if unreadable."""
    with suppress(ReadError, SparseError):
        array = VirtualArray.whole("", Source(opened.url, opened.stamp), pixels)
        for stored in opened.reader().read_piece(array):
            values = stored.astype(nodata.dtype)
            is_mistaken = (values != nodata) & (values.astype(float) == float(nodata))
            if is_mistaken.any():
                return True
        return False
    return True
