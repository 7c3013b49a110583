"""How many points a grid has, checked against all else that its section says. ecCodes allocates on trust."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from virtualref.formats.grib.library import Message, gaussian_latitudes, without_values
from virtualref.formats.grib.messages import GribField
from virtualref.formats.grib.reduced import is_gaussian, is_part_of_circles, row_lengths

MAX_POINTS = 1 << 28
_MOST_GAUSSIAN_ROWS = 20_000  # of the whole globe. Working out their latitudes takes the square of this
_FEW_GAUSSIAN_ROWS = 2_000
_MISSING = -1e100  # as ecCodes gives it
_MISSING_COUNT = 2**31 - 1
_FEW_POINTS = 1 << 21
_FIRST_LOCAL_TEMPLATE = 32768
# Sections that say nothing, so that files on one grid hold the same bytes for their coordinates.
_ANY_SECTION_1 = (21).to_bytes(4) + bytes([1, 0, 255, 0, 0, 4, 0, 0, 7, 208, 1, 1, 0, 0, 0, 0, 0])
_ANY_SECTION_4 = (34).to_bytes(4) + b"\4" + bytes(12) + b"\1" + bytes(4) + b"\1" + bytes(5) + b"\xff" * 6


class GridSize(NamedTuple):
    points: int
    runs: np.ndarray  # the lengths of its rows, or of its columns if it is stored by those. Empty if it has neither
    truncation: int | None  # of spherical harmonics


def grid_header(header: bytes, grid: bytes) -> bytes:
    """Return the header of a message that says no more than a field's `header` does of its grid."""
    if header[7] == 2:
        is_local = int.from_bytes(grid[12:14]) >= _FIRST_LOCAL_TEMPLATE  # and so has a meaning only with its centre
        identification = _ANY_SECTION_1[:5] + header[21:23] + _ANY_SECTION_1[7:] if is_local else _ANY_SECTION_1
        return b"GRIB\0\0\0\2" + bytes(8) + identification + grid + _ANY_SECTION_4
    # The centre and its number for the grid count where there is no section for it.
    product = bytes([0, 0, 28, 1, header[12], 0, 255 if grid else header[14], header[15], 11, 1, 0, 0])
    return header[:8] + product + bytes([1, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 21, 0, 0, 0]) + grid


def grid_message(header: bytes, grid: bytes) -> bytes:
    """Return a message that has a field's grid, and nothing else."""
    return without_values(GribField(0, 0, grid_header(header, grid), grid, b""))


@lru_cache(maxsize=64)
def size_of_grid(data: bytes) -> GridSize:
    """Return the size of the grid of a message without values. Raises ValueError if it contradicts itself."""
    with Message(data) as message:
        _check_longitudes(message)
        _check_gaussian(message)
        truncation = _truncation(message)
        if truncation is not None and message.get("edition") == 1:
            points = (truncation + 1) * (truncation + 2)
        else:
            points = message.get("numberOfDataPoints") or 0
        if not 0 < points <= MAX_POINTS:
            grid_type = message.get("gridType", str)
            raise ValueError(
                f"a grid ({grid_type}) has {points} points, and the limit is {MAX_POINTS}. Replace the file"
            )
        if truncation is not None:
            _require(points == (truncation + 1) * (truncation + 2), f"{points} coefficients up to wave {truncation}")
        if (side := message.get("Nside")) is not None:
            _require(points == 12 * side**2, f"{points} points for an Nside of {side}")
        if message.get("biFourierCoefficients"):
            _check_bifourier(message, points)
        if points > _FEW_POINTS and message.get("edition") == 1:
            _check_extent(message)
        return GridSize(points, _runs(message, points), truncation)


def _require(condition: object, found: str) -> None:
    if not condition:
        raise ValueError(f"the definition of a grid is damaged: it has {found}. Replace the file")


def _truncation(message: Message) -> int | None:
    limits = [message.get(f"pentagonalResolutionParameter{name}") for name in "JKM"]
    if len(set(limits)) > 1:
        raise ValueError(f"ecCodes reads only a triangular truncation, and a field has {limits}. Leave out the file")
    return limits[0]


def _check_longitudes(message: Message) -> None:
    """ecCodes takes whole turns off a longitude one by one, which for a damaged unit of angle never ends."""
    for end in ("First", "Last"):
        longitude = message.get(f"longitudeOf{end}GridPointInDegrees", float) or 0
        _require(abs(longitude) < 10_000 or longitude == _MISSING, f"a longitude of {longitude:g}")


def _check_gaussian(message: Message) -> None:
    parallels = message.get("numberOfParallelsBetweenAPoleAndTheEquator")
    if parallels is None:
        return
    rows = message.get("Nj")
    first, last = (message.get(f"latitudeOf{end}GridPointInDegrees", float) or 0 for end in ("First", "Last"))
    found = f"{rows} of {2 * parallels} Gaussian latitudes, from {first:g} to {last:g}"
    _require(0 < rows <= 2 * parallels <= _MOST_GAUSSIAN_ROWS and max(abs(first), abs(last)) <= 90, found)
    if 2 * parallels > _FEW_GAUSSIAN_ROWS:
        _require(abs(first - last) * parallels / 90 < rows + 1, found)
    if message.get("Ni") != _MISSING_COUNT:  # ecCodes searches its table for the first row, and runs off the end
        _require(abs(first) < gaussian_latitudes(parallels)[0] + 1e-3, found)
    if (lengths := row_lengths(message)) is not None:
        _check_circles(message, lengths)


def _check_circles(message: Message, lengths: np.ndarray) -> None:
    """Check what ecCodes asserts when it counts or lists the points of a reduced Gaussian grid."""
    _require(len(lengths) == message.get("Nj"), f"{len(lengths)} lengths for {message.get('Nj')} rows")
    _require(lengths.min() > 1, f"a circle of latitude of {lengths.min()} points")
    _require(message.get("angleSubdivisions") != 0, "no unit for its angles")
    for end in ("First", "Last"):
        _require(message.get(f"longitudeOf{end}GridPointInDegrees", float) != _MISSING, f"no {end.lower()} longitude")


def _check_bifourier(message: Message, points: int) -> None:
    """Count the waves of a limited area within their rectangle, ellipse or diamond. Each has four coefficients."""
    along_x = message.get("biFourierResolutionParameterN")
    along_y = message.get("biFourierResolutionParameterM")
    found = f"{points} coefficients up to the waves {along_x} and {along_y}"
    _require(0 < along_x * along_y <= points, found)
    waves = np.arange(along_y + 1)
    highest = {  # by code table 3.25
        77: np.full(waves.shape, along_x),
        88: (along_x / along_y * np.sqrt(along_y**2 - waves**2) + 1e-10).astype(int),
        99: along_x - waves * along_x // along_y,
    }.get(message.get("biFourierTruncationType"))
    _require(highest is not None and 4 * (highest + 1).sum() == points, found)


def _runs(message: Message, points: int) -> np.ndarray:
    if (lengths := row_lengths(message)) is not None:
        total = int(lengths.sum())
        is_part = is_gaussian(message) and points < total <= MAX_POINTS and is_part_of_circles(message, lengths, points)
        _require(total == points or is_part, f"{points} points in rows that hold {total}")
        return lengths
    columns = message.get("Nx")
    rows = message.get("Ny")
    is_staggered = (message.get("scanningMode") or 0) & 1  # so that some rows are shorter
    if columns is None or rows is None or (is_staggered and columns * rows != points):
        return np.empty(0, np.int64)
    _require(columns > 0 and columns * rows == points, f"{points} points in {rows} rows of {columns}")
    return np.broadcast_to(rows, columns) if message.get("jPointsAreConsecutive") else np.broadcast_to(columns, rows)


def _check_extent(message: Message) -> None:
    """Edition 1 does not repeat the number of points, and a constant field has no values to show it."""
    for count_key, angle_key, length_key in (("Nx", "Di", "DxInMetres"), ("Ny", "Dj", "DyInMetres")):
        count = message.get(count_key) or 0
        angle = message.get(f"{angle_key}InDegrees", float) or 0
        length = message.get(length_key, float) or 0
        _require(count * angle < 720 and count * length < 8e7, f"{count} points, which go twice round the Earth")
