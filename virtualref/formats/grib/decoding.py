"""From a chunk's bytes to a field, or to the coordinates of a grid."""

import numpy as np

from virtualref.formats.grib.bits import require
from virtualref.formats.grib.grid_sizes import GridSize, grid_header, grid_message, size_of_grid
from virtualref.formats.grib.headers import ByteReader
from virtualref.formats.grib.library import Message
from virtualref.formats.grib.messages import END, sections, sections_1
from virtualref.formats.grib.packings import check_packing
from virtualref.formats.grib.packings_1 import check_packing_1
from virtualref.formats.grib.places import coordinates

_OWN_BITMAP = 0
_EARLIER_BITMAP = 254
_NO_BITMAP = 255


def decode(chunk: memoryview, *, points: int, row: int = 0, coordinate: str = "") -> np.ndarray:
    """Return the `points` values of the chunk's last field, or else a `coordinate` of its grid.

    Where `row` is given, every other run of so many values is reversed. Raises ValueError for a damaged field.
    """
    if coordinate:
        return coordinates(bytes(chunk), coordinate, points)
    require(chunk[:4] == b"GRIB" and len(chunk) > 16 and chunk[7] in (1, 2), "no beginning")
    checked = _checked_field_2(chunk, points) if chunk[7] == 2 else _checked_field_1(chunk, points)
    with Message(checked) as message:
        values = message.values()
    require(values.size == points, f"{values.size} values for {points} points")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if row:
        rows = values.reshape(-1, row)
        rows[1::2] = rows[1::2, ::-1].copy()
    return values


def _reader(chunk: memoryview) -> ByteReader:
    def read(start: int, size: int) -> bytes:
        require(start + size <= len(chunk), "a section that reaches past its end")
        return bytes(chunk[start : start + size])

    return read


def _grid_size(header: bytes, grid: bytes, points: int) -> GridSize:
    size = size_of_grid(grid_message(header, grid))
    require(size.points == points, f"{size.points} points, not {points}")
    return size


def _checked_field_1(chunk: memoryview, points: int) -> bytes:
    parts = sections_1(_reader(chunk), 0, bytes(chunk[:16]))
    require(parts.stop == len(chunk), f"{len(chunk)} bytes, not {parts.stop}")
    header = b"GRIB\0\0\0\1" + parts.product[:7] + bytes([parts.product[7] & 0x80])
    size = _grid_size(header, parts.grid, points)
    bitmap = chunk[parts.bitmap_start : parts.data_start]
    check_packing_1(size, bitmap, chunk[parts.data_start : parts.data_stop], has_grid=bool(parts.grid))
    return bytes(chunk)


def _checked_field_2(chunk: memoryview, points: int) -> bytes:
    """Return the last field as a message of its own, without the sections that its values do not depend on.

    ecCodes would give the first field, unless a switch for the whole process were on.
    """
    latest = _last_sections(chunk)
    identification = bytes(chunk[:23])
    grid = bytes(latest[3])
    check_packing(_grid_size(identification, grid, points), latest[5], latest[6], latest[7])
    header = grid_header(identification, grid)
    parts: list[bytes | memoryview] = [header[16:], latest[5], latest[6], latest[7], END]
    return b"".join([header[:8], (16 + sum(map(len, parts))).to_bytes(8), *parts])


def _last_sections(chunk: memoryview) -> dict[int, memoryview]:
    """Return the sections that apply to the last field, by their numbers."""
    latest: dict[int, memoryview] = {}
    bitmap = None
    for number, at, length in sections(_reader(chunk), 0, len(chunk)):
        section = chunk[at : at + length]
        if number == 6 and section[5] == _OWN_BITMAP:
            bitmap = section
        elif number == 6 and section[5] == _EARLIER_BITMAP:
            if bitmap is None:
                raise ValueError("a field refers to an earlier bitmap, and its message has none")
            section = bitmap
        elif number == 6 and section[5] != _NO_BITMAP:
            raise ValueError(f"a field has its centre's bitmap number {section[5]}, which is not in the file")
        latest[number] = section
    return latest
