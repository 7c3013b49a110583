"""Where a file's fields lie, from the lengths of their sections. The layout is that of WMO's Manual on Codes, FM 92."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from virtualref.formats.format import OpenFile
from virtualref.formats.grib.headers import ByteReader, Headers
from virtualref.formats.traits import GRIB_TRAITS

END = b"7777"
ALL_MISSING_1 = b"\xff\xff"  # the binary scale factor of a field without values, in ECMWF's edition 1
HEAD_BYTES = GRIB_TRAITS.head_bytes  # the first message must begin within these
_START = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)
_SEARCH_BYTES = 1 << 20
_MAX_HEADER_BYTES = 1 << 24
_MOST_PADDING = 512  # between two messages. More is worth a notice
_PADDING = b"\0\3\n\r "  # with the bytes that end a bulletin
_LEAST_MESSAGE = 64
_RECTANGLES_1 = (0, 1, 3, 4, 5, 8, 10, 14, 20, 24, 30, 34, 90)  # edition 1's grids that begin with their two lengths
_NOT_SIMPLE_1 = 0xD0  # the flags for spherical harmonics, for complex packing, and for more flags
_SIMPLE_HARMONICS = (50).to_bytes(2)  # the number of that packing
_OTHER_CODES = re.compile(b"BUFR|BUDG|DIAG|TIDE")  # their messages end as GRIB's do
_PACKING_BYTES = 21  # of section 5 in edition 2: up to the scaling and the width, which follow the values
_FOLLOWS = {0: (1,), 1: (2, 3), 2: (3,), 3: (4,), 4: (5,), 5: (6,), 6: (7,), 7: (2, 3, 4)}
_LEAST_LENGTHS = {1: 21, 2: 5, 3: 14, 4: 11, 5: 11, 6: 6, 7: 5}


class GribField(NamedTuple):
    """Where a message has several, each one's bytes run from the message's start, since it may use earlier sections."""

    start: int
    stop: int
    header: bytes  # the message up to its packing, as if it had only this field, no bitmap and no length
    grid: bytes  # the section that defines its grid
    packing: bytes
    points: int = 0  # that its bitmap or its values are for, in edition 1. It is 0 where only decoding would tell


class Sections1(NamedTuple):
    """Where the sections of a message of edition 1 lie. The grid's and the bitmap's may be empty."""

    product: bytes
    grid: bytes
    bitmap_head: bytes
    bitmap_start: int
    data_start: int
    data_stop: int
    stop: int
    packing: bytes  # the head of the section with the values


def recognises(opened: OpenFile) -> bool:
    head = opened.read(0, HEAD_BYTES)
    return not head.startswith(b"\x89HDF") and _START.search(head) is not None


def find_fields(opened: OpenFile) -> tuple[list[GribField], list[str]]:
    """Return a file's fields, and notices. Raises ValueError for a file that is cut short or damaged."""
    read: ByteReader = opened.read
    if opened.is_remote:
        headers = Headers(opened)
        headers.keep(0, opened.read(0, HEAD_BYTES))
        read = headers.read
        if _message(read, _next_start(read, 0, opened.size), opened.size)[1] + HEAD_BYTES < opened.size:
            headers.prefetch(lambda kept, start: _message(kept, start, opened.size))
    fields: list[GribField] = []
    at = 0
    widest_gap = 0
    while True:
        start = _next_start(read, at, opened.size)
        widest_gap = max(widest_gap, start - at)
        if start == opened.size:
            break
        if start > at and _is_rest_of_message(read, at, start):
            raise damaged(at, "it has an end but no beginning")
        found, at = _message(read, start, opened.size)
        fields += found
    tail = read(max(at, opened.size - 7), 7)
    if b"GRIB" in tail or tail.endswith((b"G", b"GR", b"GRI")):
        opened.check_size(opened.size + 1)
    notice = "bytes that are no GRIB message are passed over. If a download left them blank, fields are missing"
    return fields, [notice] if widest_gap > _MOST_PADDING else []


def find_remains(opened: OpenFile, end: int) -> dict[str, str]:
    """Return a name and a reason for leaving out what follows the `end` of the last message, if that is part of one."""
    if not _is_rest_of_message(opened.read, end, opened.size):
        return {}
    reason = (
        f"the bytes from {end} on are a message with an end but no beginning. Either it is damaged, and the file must "
        "be replaced, or it remains of a longer file that this one was written over"
    )
    return {"trailing_bytes": reason}


def _is_rest_of_message(read: ByteReader, start: int, stop: int) -> bool:
    """Tell whether some bytes between messages end as a message does, but for padding."""
    if stop - start <= _LEAST_MESSAGE:
        return False
    length = min(stop - start, _MOST_PADDING)
    return read(stop - length, length).rstrip(_PADDING).endswith(END) and not _OTHER_CODES.search(read(start, 256))


def _next_start(read: ByteReader, at: int, size: int) -> int:
    """Past any padding or bulletin header; or the file's end."""
    length = 8
    while not (match := _START.search(read(at, length))):
        if at + length >= size:
            return size
        at = at + length - 7
        length = min(length * 16, _SEARCH_BYTES)
    return at + match.start()


def _message(read: ByteReader, start: int, size: int) -> tuple[list[GribField], int]:
    """The fields of the message at `start`, and its end."""

    def take(at: int, length: int) -> bytes:
        if at + length > size:
            raise ValueError(
                f"it is truncated: it has {size} bytes, and its message at byte {start} needs at least {at + length}. "
                "If it is still being written, try later"
            )
        if length > _MAX_HEADER_BYTES:
            raise damaged(start, f"a header has {length} bytes")
        return read(at, length) if length else b""

    head = take(start, 16)
    if not _START.match(head):
        raise damaged(start, "it has no beginning")
    if head[7] == 1:
        fields = [_field_1(take, start, head)]
        stop = fields[0].stop
    else:
        stop = start + int.from_bytes(head[8:])
        take(stop, 0)
        fields = list(_fields_2(take, start, stop, head))
    if take(stop - 4, 4) != END:
        raise damaged(start, "it does not end where it says, as when a download was cut short")
    return fields, stop


def damaged(start: int, cause: str) -> ValueError:
    return ValueError(f"its message at byte {start} is damaged: {cause}. Replace the file")


def sections(read: ByteReader, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and length of each section of edition 2 after the first, up to `stop` or the end's mark."""
    at = start + 16
    number = 0
    while at + len(END) < stop:
        before = number
        head = read(at, 5)
        length = int.from_bytes(head[:4])
        number = head[4]
        if number not in _FOLLOWS[before] or not _LEAST_LENGTHS[number] <= length <= stop - at:
            raise damaged(start, f"a section {number} of {length} bytes follows section {before}")
        yield number, at, length
        at += length
    if number != 7:
        raise damaged(start, "it has no values")


def _fields_2(read: ByteReader, start: int, stop: int, head: bytes) -> Iterator[GribField]:
    latest = {2: b""}
    bitmap_bits = 0  # of the longest bitmap so far, since a field may use an earlier one
    for number, at, length in sections(read, start, stop):
        if number <= 5:
            latest[number] = read(at, min(length, _PACKING_BYTES) if number == 5 else length)
        elif number == 6:
            bitmap_bits = max(bitmap_bits, 8 * (length - 6))
            if latest[5][5:9] != latest[3][6:10]:
                _check_count(read, start, latest, at, bitmap_bits)
        else:
            header = b"".join([b"GRIB\0\0", head[6:8], bytes(8), latest[1], latest[2], latest[3], latest[4]])
            end = stop if at + length + len(END) == stop else at + length
            yield GribField(start, end, header, latest[3], latest[5])


def _check_count(
    read: ByteReader, start: int, latest: Mapping[int, bytes], bitmap_start: int, bitmap_bits: int
) -> None:
    """Refuse a field whose number of values is not that of its grid's points, unless a bitmap explains it."""
    points = int.from_bytes(latest[3][6:10])
    count = int.from_bytes(latest[5][5:9])
    keeps_first_apart = latest[5][9:11] == _SIMPLE_HARMONICS and count == points - 1
    if count < points <= bitmap_bits or keeps_first_apart:
        return
    if count > points or read(bitmap_start + 5, 1) in (b"\0", b"\xff"):
        raise damaged(start, f"it has {count} values for {points} points")


def sections_1(read: ByteReader, start: int, head: bytes) -> Sections1:
    """Find the sections of the message of edition 1 at `start`, whose first 16 bytes are `head`."""

    def length_of(stated: bytes, least: int) -> int:
        if (length := int.from_bytes(stated)) < least:
            raise damaged(start, f"a section has {length} bytes")
        return length

    product = read(start + 8, length_of(head[8:11], 28))
    grid_start = start + 8 + len(product)
    grid = read(grid_start, length_of(read(grid_start, 3), 6)) if product[7] & 0x80 else b""
    bitmap_start = grid_start + len(grid)
    bitmap_head = read(bitmap_start, 6) if product[7] & 0x40 else b""
    data_start = bitmap_start + (length_of(bitmap_head[:3], 6) if bitmap_head else 0)
    packing = read(data_start, 11)
    total = int.from_bytes(head[4:7])
    length = int.from_bytes(packing[:3])
    # ECMWF's way past 8 MB: the total counts in 120 bytes, and the values' length says by how much that is too many.
    if total & 0x800000 and length < 120:
        total = (total & 0x7FFFFF) * 120 - length + 4
        length = start + total - len(END) - data_start
    if not 11 <= length <= start + total - len(END) - data_start:
        raise damaged(start, f"it has no room for values of {length} bytes")
    return Sections1(product, grid, bitmap_head, bitmap_start, data_start, data_start + length, start + total, packing)


def _field_1(read: ByteReader, start: int, head: bytes) -> GribField:
    parts = sections_1(read, start, head)
    # Padding may follow the values. But after the end's mark there are other messages, which would be lost.
    if parts.data_stop + 2 * len(END) < parts.stop and read(parts.data_stop, len(END)) == END:
        raise damaged(start, f"it ends after {parts.data_stop + len(END) - start} of its {parts.stop - start} bytes")
    _check_count_1(start, parts)
    product = bytearray(parts.product)
    product[7] &= 0x80
    product[26:28] = b"\0\0"  # the decimal scale belongs to the packing
    header = b"GRIB\0\0\0\1" + product + parts.grid
    return GribField(
        start, parts.stop, header, parts.grid, parts.packing + parts.product[26:28], _points_stored_1(parts)
    )


def _points_stored_1(parts: Sections1) -> int:
    """Return the length of a field's bitmap, or else its number of values in simple packing, or else 0."""
    if not parts.grid:  # a grid that its centre predefines may store a pole only once
        return 0
    if parts.bitmap_head:
        is_predefined = any(parts.bitmap_head[4:6])
        unused_bits = parts.bitmap_head[3]
        return 0 if is_predefined else 8 * (parts.data_start - parts.bitmap_start - 6) - unused_bits
    flags = parts.packing[3]
    width = parts.packing[10]
    if flags & _NOT_SIMPLE_1 or not width or parts.packing[4:6] == ALL_MISSING_1:
        return 0
    unused_bits = flags & 0x0F
    return (8 * (parts.data_stop - parts.data_start - 11) - unused_bits) // width


def _check_count_1(start: int, parts: Sections1) -> None:
    """Refuse a field that has too few bits for the points of its grid. Edition 1 does not state their number."""
    points = _points_in_rectangle(parts.grid[5:10])
    if parts.data_start > parts.bitmap_start:
        is_enough = points <= 8 * (parts.data_start - parts.bitmap_start)
    else:
        is_simple = not parts.packing[3] & 0x40 and parts.packing[4:6] != ALL_MISSING_1
        is_enough = not is_simple or points * parts.packing[10] <= 8 * (parts.data_stop - parts.data_start)
    if not is_enough:
        raise damaged(start, f"it is too short for the {points} points of its grid")


@lru_cache(maxsize=64)
def _points_in_rectangle(start_of_grid: bytes) -> int:
    """Return the number of points from a grid's type and its two lengths, or 0 if it is no rectangle."""
    columns = start_of_grid[1:3]
    rows = start_of_grid[3:5]
    if not rows or start_of_grid[0] not in _RECTANGLES_1 or b"\xff\xff" in (columns, rows):
        return 0
    return int.from_bytes(columns) * int.from_bytes(rows)
