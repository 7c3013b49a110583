"""Decoding a chunk's bytes into the values of a field, or into the coordinates of its grid."""

import numpy as np

from virtualref.errors import BadData
from virtualref.formats.grib.bits import require
from virtualref.formats.grib.grid_sizes import GridSize, grid_header, grid_message, size_of_grid
from virtualref.formats.grib.headers import ByteReader
from virtualref.formats.grib.library import Message
from virtualref.formats.grib.messages import END, sections, sections_1
from virtualref.formats.grib.packings import check_packing
from virtualref.formats.grib.packings_1 import check_packing_1
from virtualref.formats.grib.places import coordinates

# The numbers of the sections of edition 2.
_GRID = 3
_PACKING = 5
_BITMAP = 6
_DATA = 7

# The bitmap indicators of code table 6.0.
_OWN_BITMAP = 0
_EARLIER_BITMAP = 254
_NO_BITMAP = 255


def decode(chunk: memoryview, *, points: int, row: int = 0, coordinate: str = "") -> np.ndarray:
    """Return the values of the last field in a chunk as a flat array, or a coordinate of its grid.

    Parameters
    ----------
    chunk
        The bytes from the start of a message to the end of the field.
    points
        The number of points that the grid must have.
    row
        The length of a row, if every other row is stored in the opposite direction and must be reversed. Otherwise 0.
    coordinate
        The name of a coordinate to compute in place of the values. The chunk then describes only the grid.

    Raises
    ------
    ValueError
        If the field is damaged.
    """
    if coordinate:
        return coordinates(bytes(chunk), coordinate, points)
    require(chunk[:4] == b"GRIB" and len(chunk) > 16 and chunk[7] in (1, 2), "no beginning")
    edition = chunk[7]
    data = _extract_field_2(chunk, points) if edition == 2 else _extract_field_1(chunk, points)
    with Message(data) as message:
        values = message.values()
    require(values.size == points, f"{values.size} values for {points} points")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if row:
        rows = values.reshape(-1, row)
        rows[1::2] = rows[1::2, ::-1].copy()
    return values


def _make_reader(chunk: memoryview) -> ByteReader:
    """Return a function that reads bytes from a chunk, and raises ValueError if they reach past its end."""

    def read(start: int, size: int) -> bytes:
        require(start + size <= len(chunk), "a section that reaches past its end")
        return bytes(chunk[start : start + size])

    return read


def _check_grid_size(header: bytes, grid: bytes, points: int) -> GridSize:
    """Return the size of the grid that a section defines, and raise ValueError unless it has `points` points."""
    size = size_of_grid(grid_message(header, grid))
    require(size.points == points, f"{size.points} points, not {points}")
    return size


def _extract_field_1(chunk: memoryview, points: int) -> bytes:
    """Check that the sizes in a message of edition 1 agree, and return its bytes for ecCodes to decode."""
    parts = sections_1(_make_reader(chunk), 0, bytes(chunk[:16]))
    require(parts.stop == len(chunk), f"{len(chunk)} bytes, not {parts.stop}")
    grid_flag = parts.product[7] & 0x80  # the other flag, for a bitmap, has no bearing on the grid
    header = b"GRIB\0\0\0\1" + parts.product[:7] + bytes([grid_flag])
    size = _check_grid_size(header, parts.grid, points)
    bitmap = chunk[parts.bitmap_start : parts.data_start]
    check_packing_1(size, bitmap, chunk[parts.data_start : parts.data_stop], has_grid=bool(parts.grid))
    return bytes(chunk)


def _extract_field_2(chunk: memoryview, points: int) -> bytes:
    """Check the last field in a message of edition 2, and return it as a message of its own for ecCodes to decode.

    The sections that its values do not depend on are left out. Given the whole message, ecCodes would decode the first
    field, unless a switch that affects the whole process were on.
    """
    latest = _find_last_sections(chunk)
    identification = bytes(chunk[:23])
    grid = bytes(latest[_GRID])
    size = _check_grid_size(identification, grid, points)
    check_packing(size, latest[_PACKING], latest[_BITMAP], latest[_DATA])
    header = grid_header(identification, grid)
    parts: list[bytes | memoryview] = [header[16:], latest[_PACKING], latest[_BITMAP], latest[_DATA], END]
    total_length = 16 + sum(map(len, parts))
    return b"".join([header[:8], total_length.to_bytes(8), *parts])


def _find_last_sections(chunk: memoryview) -> dict[int, memoryview]:
    """Return the sections that apply to the last field of a message of edition 2, by their numbers."""
    latest: dict[int, memoryview] = {}
    last_bitmap = None
    for number, start, length in sections(_make_reader(chunk), 0, len(chunk)):
        section = chunk[start : start + length]
        if number == _BITMAP:
            indicator = section[5]
            if indicator == _OWN_BITMAP:
                last_bitmap = section
            elif indicator == _EARLIER_BITMAP:
                if last_bitmap is None:
                    raise BadData("a field refers to an earlier bitmap, and its message has none")
                section = last_bitmap
            elif indicator != _NO_BITMAP:
                raise BadData(f"a field has its centre's bitmap number {indicator}, which is not in the file")
        latest[number] = section
    return latest
