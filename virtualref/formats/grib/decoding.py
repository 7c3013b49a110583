"""From a chunk's bytes to a field, or to the coordinates of a grid."""

from functools import lru_cache

import numpy as np

from virtualref.formats.grib.library import Message
from virtualref.formats.grib.messages import END, sections

_EARLIER_BITMAP = 254


def decode(chunk: memoryview, *, points: int, row: int = 0, coordinate: str = "") -> np.ndarray:
    """The `points` values of the chunk's last field. Where `row` is given, every other run of so many is reversed."""
    if coordinate:
        return coordinates(bytes(chunk), coordinate, points)
    with Message(_last_field(chunk) if chunk[7] == 2 else bytes(chunk)) as message:
        _check_points(message, points)
        values = message.values().astype(np.float32)
    if row:
        rows = values.reshape(-1, row)
        rows[1::2] = rows[1::2, ::-1].copy()
    return values


@lru_cache(maxsize=4)  # a large projected grid takes a second, and every read of a point asks for all of it
def coordinates(data: bytes, key: str, points: int) -> np.ndarray:
    """Raises ValueError where ecCodes cannot work them out."""
    with Message(data) as message:
        _check_points(message, points)
        values = message.array(key, float)
    if values is None or values.size != points:
        raise ValueError(f"ecCodes gives no {key} for its grid")
    values.setflags(write=False)
    return values


def _check_points(message: Message, points: int) -> None:
    if message.get("gridType", str) != "sh" and (found := message.get("numberOfDataPoints")) != points:
        raise ValueError(f"a field has {found} points, not {points}")


def _last_field(chunk: memoryview) -> bytes:
    """As a message of its own. ecCodes would give the first, unless a switch for the whole process were on."""
    latest: dict[int, memoryview] = {}
    bitmap = None
    for number, at, length in sections(lambda start, size: bytes(chunk[start : start + size]), 0, len(chunk)):
        section = chunk[at : at + length]
        if number == 6 and section[5] == 0:
            bitmap = section
        elif number == 6 and section[5] == _EARLIER_BITMAP:
            if bitmap is None:
                raise ValueError("a field refers to an earlier bitmap, and its message has none")
            section = bitmap
        elif number == 6 and section[5] != 255:
            raise ValueError(f"a field has its centre's bitmap number {section[5]}, which is not in the file")
        latest[number] = section
    parts = [latest[number] for number in sorted(latest)]
    return b"".join([chunk[:8], (16 + sum(map(len, parts)) + len(END)).to_bytes(8), *parts, END])
