"""Building small TIFFs in memory that stand in for a real file.

GDAL can then interpret an image's tags, or decode one of its blocks, without access to the rest of the file.
"""

import struct

import numpy as np

from virtualref.formats.tiff.directory import Directory
from virtualref.formats.tiff.tags import LAYOUT_TAGS, LONG8, Tag

_BIG_TIFF_VERSION = 43
_HEADER_BYTES = 16
_POINTER_BYTES = 8


def build_one_block_file(directory: Directory, width: int, height: int, block: bytes) -> bytes:
    """Return a BigTIFF with these tags whose image is a single strip. If `block` is empty, the file is sparse."""
    sizes = {Tag.WIDTH: width, Tag.HEIGHT: height, Tag.STRIP_ROWS: height}
    strip = {Tag.STRIP_OFFSETS: _HEADER_BYTES if block else 0, Tag.STRIP_SIZES: len(block)}
    return _build_big_tiff(directory.with_values(sizes).with_values(strip, LONG8), block)


def build_one_pixel_file(directory: Directory) -> bytes:
    """Return a BigTIFF with the tags of an image, but with only a single pixel, which is unwritten."""
    tags = set(directory.fields) - {*LAYOUT_TAGS, Tag.SUBFILE_TYPE}
    return build_one_block_file(directory.keep_tags(tags), 1, 1, b"")


def build_unwritten_file(directory: Directory) -> bytes:
    """Return a BigTIFF with the tags and the size of an image, in which every block is unwritten."""
    block_lists = (Tag.STRIP_OFFSETS, Tag.STRIP_SIZES, Tag.TILE_OFFSETS, Tag.TILE_SIZES)
    zeros = {tag: np.zeros(directory.fields[tag].length) for tag in block_lists if tag in directory.fields}
    tags = set(directory.fields) - {Tag.SUBFILE_TYPE, Tag.SUBDIRECTORIES}
    return _build_big_tiff(directory.keep_tags(tags).with_values(zeros), b"")


def _build_big_tiff(directory: Directory, block: bytes) -> bytes:
    """Return a BigTIFF that has, in this order, a header, the block, the values of long fields and the directory."""
    order = directory.order
    entries = []
    long_values = []
    offset = _HEADER_BYTES + len(block)
    for tag, field in sorted(directory.fields.items()):
        payload = field.data
        if len(field.data) > _POINTER_BYTES:  # the values do not fit in the entry, so it points to them
            long_values.append(field.data)
            payload = struct.pack(order + "Q", offset)
            offset += len(field.data)
        entries.append(struct.pack(order + "HHQ8s", tag, field.type, field.length, payload))
    order_mark = b"II" if order == "<" else b"MM"
    header = order_mark + struct.pack(order + "HHHQ", _BIG_TIFF_VERSION, _POINTER_BYTES, 0, offset)
    entry_count = struct.pack(order + "Q", len(entries))
    end_of_chain = bytes(_POINTER_BYTES)
    return b"".join([header, block, *long_values, entry_count, *entries, end_of_chain])
