"""Where a file's fields lie, from the lengths of their sections. The layout is that of WMO's Manual on Codes, FM 92."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from virtualref.formats.format import OpenFile
from virtualref.formats.grib.headers import Headers, Read

END = b"7777"
HEAD_BYTES = 4 << 10  # the first message must begin within these
_START = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)
_SEARCH_BYTES = 1 << 20
_MAX_HEADER_BYTES = 1 << 24
_MOST_PADDING = 512  # between two messages. More is worth a notice
_LEAST_MESSAGE = 64
_OTHER_CODES = re.compile(b"BUFR|BUDG|DIAG|TIDE")  # their messages end as GRIB's do
_PACKING_BYTES = 21  # of section 5 in edition 2: up to the scaling and the width, which follow the values
_FOLLOWS = {0: (1,), 1: (2, 3), 2: (3,), 3: (4,), 4: (5,), 5: (6,), 6: (7,), 7: (2, 3, 4)}


class Field(NamedTuple):
    """Where a message has several, each one's bytes run from the message's start, since it may use earlier sections."""

    start: int
    stop: int
    header: bytes  # the message up to its packing, as if it had only this field, no bitmap and no length
    grid: bytes  # the section that defines its grid
    packing: bytes


def recognises(opened: OpenFile) -> bool:
    head = opened.read(0, HEAD_BYTES)
    return not head.startswith(b"\x89HDF") and _START.search(head) is not None


def find_fields(opened: OpenFile) -> tuple[list[Field], list[str]]:
    """With notices. Raises ValueError for a file that is cut short or damaged."""
    read: Read = opened.read
    if opened.is_remote:
        headers = Headers(opened)
        headers.keep(0, opened.read(0, HEAD_BYTES))
        read = headers.read
        if _message(read, _next_start(read, 0, opened.size), opened.size)[1] + HEAD_BYTES < opened.size:
            headers.prefetch(lambda kept, start: _message(kept, start, opened.size))
    fields, at, most = list[Field](), 0, 0
    while True:
        start = _next_start(read, at, opened.size)
        most = max(most, start - at)
        if start - at > _LEAST_MESSAGE and read(start - 4, 4) == END and not _OTHER_CODES.search(read(at, 256)):
            raise _damaged(at, "it has an end but no beginning")
        if start == opened.size:
            break
        found, at = _message(read, start, opened.size)
        fields += found
    tail = read(max(at, opened.size - 7), 7)
    if b"GRIB" in tail or tail.endswith((b"G", b"GR", b"GRI")):
        opened.check_size(opened.size + 1)
    notice = "bytes that are no GRIB message are passed over. If a download left them blank, fields are missing"
    return fields, [notice] * (most > _MOST_PADDING)


def _next_start(read: Read, at: int, size: int) -> int:
    """Past any padding or bulletin header; or the file's end."""
    length = 8
    while not (match := _START.search(read(at, length))):
        if at + length >= size:
            return size
        at, length = at + length - 7, min(length * 16, _SEARCH_BYTES)
    return at + match.start()


def _message(read: Read, start: int, size: int) -> tuple[list[Field], int]:
    """The fields of the message at `start`, and its end."""

    def take(at: int, length: int) -> bytes:
        if at + length > size:
            raise ValueError(
                f"it is truncated: it has {size} bytes, and its message at byte {start} needs at least {at + length}. "
                "If it is still being written, try later"
            )
        if length > _MAX_HEADER_BYTES:
            raise _damaged(start, f"a header has {length} bytes")
        return read(at, length)

    head = take(start, 16)
    if not _START.match(head):
        raise _damaged(start, "it has no beginning")
    if head[7] == 1:
        fields = [_field_1(take, start, head)]
        stop = fields[0].stop
    else:
        take((stop := start + int.from_bytes(head[8:])), 0)
        fields = list(_fields_2(take, start, stop, head))
    if take(stop - 4, 4) != END:
        raise _damaged(start, "it does not end where it says, as when a download was cut short")
    return fields, stop


def _damaged(start: int, cause: str) -> ValueError:
    return ValueError(f"its message at byte {start} is damaged: {cause}. Replace the file")


def sections(read: Read, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and length of each section of edition 2 after the first, up to `stop` or the end's mark."""
    at, number = start + 16, 0
    while at + len(END) < stop:
        before, head = number, read(at, 5)
        length, number = int.from_bytes(head[:4]), head[4]
        if number not in _FOLLOWS[before] or not 5 <= length <= stop - at:
            raise _damaged(start, f"a section {number} of {length} bytes follows section {before}")
        yield number, at, length
        at += length
    if number != 7:
        raise _damaged(start, "it has no values")


def _fields_2(read: Read, start: int, stop: int, head: bytes) -> Iterator[Field]:
    latest = {2: b""}
    for number, at, length in sections(read, start, stop):
        if number <= 5:
            latest[number] = read(at, min(length, _PACKING_BYTES) if number == 5 else length)
        elif number == 7:
            header = b"".join([b"GRIB\0\0", head[6:8], bytes(8), latest[1], latest[2], latest[3], latest[4]])
            end = stop if at + length + len(END) == stop else at + length
            yield Field(start, end, header, latest[3], latest[5])


def _field_1(read: Read, start: int, head: bytes) -> Field:
    def length_at(at: int, least: int) -> int:
        if (length := int.from_bytes(read(at, 3))) < least:
            raise _damaged(start, f"a section has {length} bytes")
        return length

    product = bytearray(read(start + 8, length_at(start + 8, 28)))
    at, has_grid, has_bitmap = start + 8 + len(product), product[7] & 0x80, product[7] & 0x40
    grid = read(at, length_at(at, 6)) if has_grid else b""
    at += len(grid)
    at += length_at(at, 6) if has_bitmap else 0
    total, packing = int.from_bytes(head[4:7]), read(at, 11)
    # ECMWF's way past 8 MB: the total counts in 120 bytes, and the values' length says by how much that is too many.
    if total & 0x800000 and (excess := int.from_bytes(packing[:3])) < 120:
        total = (total & 0x7FFFFF) * 120 - excess + 4
    if start + total < at + 11 + len(END):
        raise _damaged(start, "it has no values")
    packing += product[26:28]
    product[7], product[26:28] = has_grid, bytes(2)  # the decimal scale belongs to the packing
    return Field(start, start + total, b"GRIB\0\0\0\1" + product + grid, grid, packing)
