"""A TIFF's image file directories, with each field as the bytes that the file has."""

import struct
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.tags import CODING, DESCRIPTIVE, FIELD_TYPES, LONG, LONG8, PLACING, Tag

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SIGNATURE_BYTES = 4
_WANTED = frozenset((*Tag, *DESCRIPTIVE))
_MOST_FIELDS = 4096
_MOST_DIRECTORIES = 1 << 16
_MOST_SUBDIRECTORIES = 64
_LARGEST_FIELD = 256 << 20
_HEADER_BYTES = 16  # of a BigTIFF


class TagValue(NamedTuple):
    type: int
    data: bytes

    @property
    def length(self) -> int:
        return len(self.data) // np.dtype(FIELD_TYPES[self.type]).itemsize


class Directory(NamedTuple):
    order: str  # of the bytes: "<" or ">"
    fields: Mapping[int, TagValue]

    def integers(self, tag: Tag) -> np.ndarray:
        """Empty if the tag is absent."""
        field = self.fields.get(tag, TagValue(LONG, b""))
        values = np.frombuffer(field.data, self.order + FIELD_TYPES[field.type])
        if values.dtype.kind not in "iu" or ((values < 0) | (values >= np.uint64(1 << 62))).any():
            raise damaged(f"its tag {tag.value} does not hold sizes")
        return values.astype(np.int64)

    def integer(self, tag: Tag, default: int = 1) -> int:
        values = self.integers(tag)
        if len(values) > 1 and tag not in (Tag.BITS, Tag.SAMPLE_FORMAT, Tag.COMPRESSION):  # these may be by sample
            raise damaged(f"its tag {tag.value} has {len(values)} values")
        return int(values[0]) if len(values) else default

    def blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The offsets and sizes of its tiles or strips. Some writers list tiles under the tags for strips."""
        if Tag.TILE_OFFSETS in self.fields:
            return self.integers(Tag.TILE_OFFSETS), self.integers(Tag.TILE_SIZES)
        return self.integers(Tag.STRIP_OFFSETS), self.integers(Tag.STRIP_SIZES)

    def only(self, tags: Container[int]) -> "Directory":
        return Directory(self.order, {tag: field for tag, field in self.fields.items() if tag in tags})

    def setting(self, values: Mapping[Tag, object], type: int = LONG) -> "Directory":
        dtype = self.order + FIELD_TYPES[type]
        changed: dict[int, TagValue] = {
            tag: TagValue(type, np.array(one, dtype).tobytes()) for tag, one in values.items()
        }
        return Directory(self.order, {**self.fields, **changed})


def damaged(cause: str) -> ValueError:
    return ValueError(f"it is a damaged TIFF: {cause}. Replace the file")


def is_tiff(opened: OpenFile) -> bool:
    return opened.read(0, SIGNATURE_BYTES) in SIGNATURES


def read_directories(opened: OpenFile) -> Iterator[Directory]:
    """Yield the directories in the order of their chain. Raise ValueError if the file ends before any of them does."""
    _, _, pointer, _ = _structures(opened)
    (at,) = pointer.unpack(_read(opened, pointer.size, pointer.size))
    seen: set[int] = set()
    while at and at not in seen:
        seen.add(at)
        if len(seen) > _MOST_DIRECTORIES:
            raise damaged(f"it has more than {_MOST_DIRECTORIES} directories")
        directory, at = _read_directory(opened, at)
        yield directory


def read_subdirectories(opened: OpenFile, parent: Directory) -> list[Directory]:
    """Return the directories that hang from another one. They hold its overviews or its mask."""
    places = parent.integers(Tag.SUBDIRECTORIES)[:_MOST_SUBDIRECTORIES].tolist()
    return [_read_directory(opened, at)[0] for at in places if at]


def _structures(opened: OpenFile) -> tuple[str, struct.Struct, struct.Struct, struct.Struct]:
    """Return a file's byte order, and how it stores the length of a directory, an offset and a field."""
    head = _read(opened, 0, 8)
    order = "<" if head[:2] == b"II" else ">"
    codes = ("Q", "Q", "HHQ8s") if b"+" in head[2:4] else ("H", "I", "HHI4s")
    count, pointer, entry = (struct.Struct(order + code) for code in codes)
    return order, count, pointer, entry


def _read_directory(opened: OpenFile, at: int) -> tuple[Directory, int]:
    """Return the directory at an offset, and the offset of the next."""
    order, count, pointer, entry = _structures(opened)
    (length,) = count.unpack(_read(opened, at, count.size))
    if length > _MOST_FIELDS:
        raise damaged(f"its directory at byte {at} has {length} fields")
    body = _read(opened, at + count.size, length * entry.size + pointer.size)
    fields: dict[int, TagValue] = {}
    for tag, type, values, place in entry.iter_unpack(body[: -pointer.size]):
        if tag in (*CODING, *PLACING, Tag.PLANAR) and type not in FIELD_TYPES:
            raise damaged(f"its tag {tag} has the unknown type {type}")
        if tag in _WANTED and type in FIELD_TYPES and tag not in fields:  # of two, libtiff takes the first
            size = values * np.dtype(FIELD_TYPES[type]).itemsize
            data = place[:size] if size <= len(place) else _read(opened, pointer.unpack(place)[0], size)
            fields[tag] = TagValue(type, data)
    return Directory(order, fields), pointer.unpack(body[-pointer.size :])[0]


def _read(opened: OpenFile, start: int, size: int) -> bytes:
    opened.check_size(start + size)
    if size > _LARGEST_FIELD:
        raise damaged(f"one of its fields has {size} bytes")
    return opened.read(start, size)


def one_block_file(directory: Directory, width: int, height: int, block: bytes) -> bytes:
    """Return a BigTIFF of a single strip. With an empty `block` it is sparse."""
    sizes = {Tag.WIDTH: width, Tag.HEIGHT: height, Tag.STRIP_ROWS: height}
    strip = {Tag.STRIP_OFFSETS: _HEADER_BYTES if block else 0, Tag.STRIP_SIZES: len(block)}
    return _big_tiff(directory.setting(sizes).setting(strip, LONG8), block)


def unwritten_file(directory: Directory) -> bytes:
    """Return a BigTIFF with the tags of an image, and none of its blocks."""
    lists = (Tag.STRIP_OFFSETS, Tag.STRIP_SIZES, Tag.TILE_OFFSETS, Tag.TILE_SIZES)
    zeros = {tag: np.zeros(directory.fields[tag].length) for tag in lists if tag in directory.fields}
    kept = {*directory.fields} - {Tag.SUBFILE_TYPE, Tag.SUBDIRECTORIES}
    return _big_tiff(directory.only(kept).setting(zeros), b"")


def _big_tiff(directory: Directory, block: bytes) -> bytes:
    order = directory.order
    entries = []
    heap = [block]
    at = _HEADER_BYTES + len(block)
    for tag, field in sorted(directory.fields.items()):
        place = field.data
        if len(place) > 8:
            heap.append(field.data)
            place = struct.pack(order + "Q", at)
            at = at + len(field.data)
        entries.append(struct.pack(order + "HHQ8s", tag, field.type, field.length, place))
    header = (b"II" if order == "<" else b"MM") + struct.pack(order + "HHHQ", 43, 8, 0, at)
    return b"".join([header, *heap, struct.pack(order + "Q", len(entries)), *entries, bytes(8)])
