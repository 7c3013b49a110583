"""The number of points in a grid, checked against everything else that the grid's section says.

ecCodes trusts these numbers when it allocates memory, so a damaged one must be caught before ecCodes uses it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from virtualref.errors import BadData, Remedy
from virtualref.formats.failures import REPLACE_FILE
from virtualref.formats.grib.library import Message, gaussian_latitudes, without_values
from virtualref.formats.grib.messages import GribField
from virtualref.formats.grib.reduced import is_gaussian, is_part_of_circles, row_lengths

MAX_POINTS = 1 << 28
_MOST_GAUSSIAN_ROWS = 20_000  # on the whole globe. The time to compute their latitudes grows with the square of this
_FEW_GAUSSIAN_ROWS = 2_000  # up to this many, the rows are not checked against the grid's extent
_FEW_POINTS = 1 << 21  # likewise for the points of a grid of edition 1
_MISSING_FLOAT = -1e100  # as ecCodes gives it
_MISSING_INTEGER = 2**31 - 1  # likewise
_FIRST_LOCAL_TEMPLATE = 32768
# Sections with fixed contents, so that all files on one grid hold the same bytes for their coordinates.
_BLANK_SECTION_1 = (21).to_bytes(4) + bytes([1, 0, 255, 0, 0, 4, 0, 0, 7, 208, 1, 1, 0, 0, 0, 0, 0])
_BLANK_SECTION_4 = (34).to_bytes(4) + b"\4" + bytes(12) + b"\1" + bytes(4) + b"\1" + bytes(5) + b"\xff" * 6


class GridSize(NamedTuple):
    """The sizes of a grid that a field's packing must agree with.

    Attributes
    ----------
    points
        The number of points, or of spectral coefficients.
    runs
        The lengths of the rows, or of the columns if the grid is stored by columns. It is empty if there are neither.
    truncation
        The highest wave number of spherical harmonics, or None for any other grid.
    """

    points: int
    runs: np.ndarray
    truncation: int | None


def grid_header(header: bytes, grid: bytes) -> bytes:
    """Return a field's `header` with fixed bytes in place of all that does not define its grid.

    `grid` is the field's grid section.
    """
    edition = header[7]
    if edition == 2:
        identification = _BLANK_SECTION_1
        template = int.from_bytes(grid[12:14])
        if template >= _FIRST_LOCAL_TEMPLATE:  # a local template has a meaning only together with its centre
            identification = identification[:5] + header[21:23] + identification[7:]
        return b"GRIB\0\0\0\2" + bytes(8) + identification + grid + _BLANK_SECTION_4
    # Without a grid section, the centre and its number for the grid define the grid.
    centre = header[12]
    grid_number = 255 if grid else header[14]
    flags = header[15]
    product = bytes([0, 0, 28, 1, centre, 0, grid_number, flags, 11, 1, 0, 0])
    return header[:8] + product + bytes([1, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 21, 0, 0, 0]) + grid


def grid_message(header: bytes, grid: bytes) -> bytes:
    """Return a whole message that has a field's grid and nothing else, given the field's header and grid section."""
    return without_values(GribField(start=0, stop=0, header=grid_header(header, grid), grid=grid, packing=b""))


@lru_cache(maxsize=64)
def size_of_grid(data: bytes) -> GridSize:
    """Return the size of the grid in a message from `grid_message`. Raise BadData if the grid contradicts itself."""
    with Message(data) as message:
        _check_longitudes(message)
        _check_gaussian(message)
        truncation = _truncation_of(message)
        if truncation is not None and message.get("edition") == 1:
            points = (truncation + 1) * (truncation + 2)
        else:
            points = message.get("numberOfDataPoints") or 0
        if not 0 < points <= MAX_POINTS:
            grid_type = message.get("gridType", str)
            cause = f"a grid ({grid_type}) has {points} points, and the limit is {MAX_POINTS}"
            raise BadData(cause, remedies=[REPLACE_FILE])
        if truncation is not None:
            _require(points == (truncation + 1) * (truncation + 2), f"{points} coefficients up to wave {truncation}")
        healpix_side = message.get("Nside")
        if healpix_side is not None:
            _require(points == 12 * healpix_side**2, f"{points} points for an Nside of {healpix_side}")
        if message.get("biFourierCoefficients"):
            _check_bifourier(message, points)
        if points > _FEW_POINTS and message.get("edition") == 1:
            _check_extent(message)
        return GridSize(points, _run_lengths(message, points), truncation)


def _require(condition: object, found: str) -> None:
    """Raise BadData for a damaged grid unless `condition` is true. `found` completes the phrase "it has ..."."""
    if not condition:
        raise BadData(f"the definition of a grid is damaged: it has {found}", remedies=[REPLACE_FILE])


def _truncation_of(message: Message) -> int | None:
    """Return the truncation of spherical harmonics, or None for another grid. Raise BadData unless it is triangular."""
    limits = [message.get(f"pentagonalResolutionParameter{name}") for name in "JKM"]
    if len(set(limits)) > 1:
        raise BadData(
            f"ecCodes reads only a triangular truncation, and a field has {limits}",
            remedies=[Remedy("Leave out the file.", loses=True)],
        )
    return limits[0]


def _check_longitudes(message: Message) -> None:
    """Raise BadData if the first or the last longitude of a grid is absurdly large.

    ecCodes subtracts whole turns from a longitude one at a time, which never ends if the unit of angles is damaged.
    """
    for end in ("First", "Last"):
        longitude = message.get(f"longitudeOf{end}GridPointInDegrees", float) or 0
        _require(abs(longitude) < 10_000 or longitude == _MISSING_FLOAT, f"a longitude of {longitude:g}")


def _check_gaussian(message: Message) -> None:
    """Raise BadData if a grid is Gaussian, and its rows do not fit its number of parallels or its latitudes."""
    parallels = message.get("numberOfParallelsBetweenAPoleAndTheEquator")
    if parallels is None:
        return
    rows = message.get("Nj")
    global_rows = 2 * parallels
    first = message.get("latitudeOfFirstGridPointInDegrees", float) or 0
    last = message.get("latitudeOfLastGridPointInDegrees", float) or 0
    description = f"{rows} of {global_rows} Gaussian latitudes, from {first:g} to {last:g}"
    _require(0 < rows <= global_rows <= _MOST_GAUSSIAN_ROWS, description)
    _require(max(abs(first), abs(last)) <= 90, description)
    if global_rows > _FEW_GAUSSIAN_ROWS:
        _require(abs(first - last) * parallels / 90 < rows + 1, description)
    if message.get("Ni") != _MISSING_INTEGER:  # ecCodes searches its table for the first row, and can run off the end
        _require(abs(first) < gaussian_latitudes(parallels)[0] + 1e-3, description)
    lengths = row_lengths(message)
    if lengths is not None:
        _check_reduced_gaussian(message, lengths)


def _check_reduced_gaussian(message: Message, lengths: np.ndarray) -> None:
    """Raise BadData if ecCodes would fail an assertion when it counts or lists a reduced Gaussian grid's points."""
    rows = message.get("Nj")
    _require(len(lengths) == rows, f"{len(lengths)} lengths for {rows} rows")
    _require(lengths.min() > 1, f"a circle of latitude of {lengths.min()} points")
    _require(message.get("angleSubdivisions") != 0, "no unit for its angles")
    for end in ("First", "Last"):
        longitude = message.get(f"longitudeOf{end}GridPointInDegrees", float)
        _require(longitude != _MISSING_FLOAT, f"no {end.lower()} longitude")


def _check_bifourier(message: Message, points: int) -> None:
    """Raise BadData unless a spectral grid of a limited area has four coefficients for each of its waves.

    The waves are those within a rectangle, an ellipse or a diamond, by code table 3.25.
    """
    along_x = message.get("biFourierResolutionParameterN")
    along_y = message.get("biFourierResolutionParameterM")
    description = f"{points} coefficients up to the waves {along_x} and {along_y}"
    _require(0 < along_x * along_y <= points, description)
    y_waves = np.arange(along_y + 1)
    highest_by_shape = {
        77: np.full(y_waves.shape, along_x),  # a rectangle
        88: (along_x / along_y * np.sqrt(along_y**2 - y_waves**2) + 1e-10).astype(int),  # an ellipse
        99: along_x - y_waves * along_x // along_y,  # a diamond
    }
    highest_x_waves = highest_by_shape.get(message.get("biFourierTruncationType"))
    _require(highest_x_waves is not None and 4 * (highest_x_waves + 1).sum() == points, description)


def _run_lengths(message: Message, points: int) -> np.ndarray:
    """Return the `runs` of a `GridSize`. Raise BadData if the grid's rows do not hold its `points` points."""
    lengths = row_lengths(message)
    if lengths is not None:
        total = int(lengths.sum())
        may_be_regional = is_gaussian(message) and points < total <= MAX_POINTS
        is_regional = may_be_regional and is_part_of_circles(message, lengths, points)
        _require(total == points or is_regional, f"{points} points in rows that hold {total}")
        return lengths
    columns = message.get("Nx")
    rows = message.get("Ny")
    is_staggered = (message.get("scanningMode") or 0) & 1  # some rows of such a grid are shorter
    if columns is None or rows is None or (is_staggered and columns * rows != points):
        return np.empty(0, np.int64)
    _require(columns > 0 and columns * rows == points, f"{points} points in {rows} rows of {columns}")
    if message.get("jPointsAreConsecutive"):
        return np.broadcast_to(rows, columns)
    return np.broadcast_to(columns, rows)


def _check_extent(message: Message) -> None:
    """Raise BadData if the rows or the columns of a grid of edition 1 would go twice round the Earth.

    Nothing else shows such damage: edition 1 does not repeat the number of points, and a constant field has no values.
    """
    for count_key, angle_key, length_key in (("Nx", "Di", "DxInMetres"), ("Ny", "Dj", "DyInMetres")):
        count = message.get(count_key) or 0
        step_in_degrees = message.get(f"{angle_key}InDegrees", float) or 0
        step_in_metres = message.get(length_key, float) or 0
        is_plausible = count * step_in_degrees < 720 and count * step_in_metres < 8e7
        _require(is_plausible, f"{count} points, which go twice round the Earth")
