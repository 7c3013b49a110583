"""A TIFF's image file directories, with each field as the bytes that the file has."""

import struct
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.tags import CODING, DESCRIPTIVE, FIELD_TYPES, LONG, LONG8, PLACING, Tag

_WANTED = frozenset((*Tag, *DESCRIPTIVE))
_MOST_FIELDS, _MOST_DIRECTORIES = 4096, 1 << 16
_LARGEST_FIELD = 256 << 20


class Field(NamedTuple):
    type: int
    data: bytes

    @property
    def length(self) -> int:
        return len(self.data) // np.dtype(FIELD_TYPES[self.type]).itemsize


class Directory(NamedTuple):
    order: str  # of the bytes: "<" or ">"
    fields: Mapping[int, Field]

    def integers(self, tag: Tag) -> np.ndarray:
        """Empty if the tag is absent."""
        field = self.fields.get(tag, Field(LONG, b""))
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
        changed: dict[int, Field] = {tag: Field(type, np.array(one, dtype).tobytes()) for tag, one in values.items()}
        return Directory(self.order, {**self.fields, **changed})


def damaged(cause: str) -> ValueError:
    return ValueError(f"it is a damaged TIFF: {cause}. Replace the file")


def is_tiff(opened: OpenFile) -> bool:
    return opened.read(0, 4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_directories(opened: OpenFile) -> Iterator[Directory]:
    """In the order of their chain. Raises ValueError if the file ends before any of them does."""
    head = _read(opened, 0, 8)
    order, is_big = "<" if head[:2] == b"II" else ">", b"+" in head[2:4]
    count, pointer = (struct.Struct(order + code) for code in ("QQ" if is_big else "HI"))
    entry = struct.Struct(order + ("HHQ8s" if is_big else "HHI4s"))
    (at,), seen = pointer.unpack(_read(opened, pointer.size, pointer.size)), set[int]()
    while at and at not in seen:
        seen.add(at)
        (length,) = count.unpack(_read(opened, at, count.size))
        if length > _MOST_FIELDS or len(seen) > _MOST_DIRECTORIES:
            raise damaged(f"its directory number {len(seen)} has {length} fields")
        body = _read(opened, at + count.size, length * entry.size + pointer.size)
        fields: dict[int, Field] = {}
        for tag, type, values, place in entry.iter_unpack(body[: -pointer.size]):
            if tag in (*CODING, *PLACING, Tag.PLANAR) and type not in FIELD_TYPES:
                raise damaged(f"its tag {tag} has the unknown type {type}")
            if tag in _WANTED and type in FIELD_TYPES and tag not in fields:  # of two, libtiff takes the first
                size = values * np.dtype(FIELD_TYPES[type]).itemsize
                data = place[:size] if size <= len(place) else _read(opened, pointer.unpack(place)[0], size)
                fields[tag] = Field(type, data)
        yield Directory(order, fields)
        (at,) = pointer.unpack(body[-pointer.size :])


def _read(opened: OpenFile, start: int, size: int) -> bytes:
    opened.check_size(start + size)
    if size > _LARGEST_FIELD:
        raise damaged(f"one of its fields has {size} bytes")
    return opened.read(start, size)


def one_block_file(directory: Directory, width: int, height: int, block: bytes) -> bytes:
    """A BigTIFF of a single strip. With an empty `block` it is sparse."""
    order, header_size = directory.order, 16
    sizes = {Tag.WIDTH: width, Tag.HEIGHT: height, Tag.STRIP_ROWS: height}
    strip = {Tag.STRIP_OFFSETS: header_size * bool(block), Tag.STRIP_SIZES: len(block)}
    entries, heap, at = [], [block], header_size + len(block)
    for tag, field in sorted(directory.setting(sizes).setting(strip, LONG8).fields.items()):
        place = field.data
        if len(place) > 8:
            heap.append(field.data)
            place, at = struct.pack(order + "Q", at), at + len(field.data)
        entries.append(struct.pack(order + "HHQ8s", tag, field.type, field.length, place))
    header = (b"II" if order == "<" else b"MM") + struct.pack(order + "HHHQ", 43, 8, 0, at)
    return b"".join([header, *heap, struct.pack(order + "Q", len(entries)), *entries, bytes(8)])
