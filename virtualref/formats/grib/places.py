"""The latitudes and longitudes of a grid's points, in the order in which its values are stored.

ecCodes' lists are not always in that order. On most projections it counts east and north from the first point, whatever
the scanning mode says, and it leaves some rotated grids unrotated.

Throughout, `key` is "latitudes" or "longitudes".
"""

import math
from functools import lru_cache
from typing import Literal

import numpy as np

from virtualref.errors import BadData
from virtualref.formats.grib.grid_sizes import size_of_grid
from virtualref.formats.grib.library import Message
from virtualref.formats.grib.maps import Map, to_geographic, unplaceable
from virtualref.formats.grib.projections import has_map, map_of
from virtualref.formats.grib.reduced import is_gaussian, runs_past_the_south_pole
from virtualref.formats.grib.rotated import rotated_crs

_GRIDS_WITHOUT_COORDINATES = ("sh", "unstructured_grid")  # an unstructured grid has them in another file
_GRIDS_UNKNOWN_TO_ECCODES = ("transverse_mercator", "varres_rotated_ll", "ncep_32769")
_COLUMN_MAJOR = 0x20  # bit 3 of flag table 3.4
_STAGGERING = 0x0E  # its bits 5 to 7, which edition 1 does not have
_BEYOND_A_POLE = 91  # in degrees. It is more than 90 because the rounding of the distance between rows adds up
_TOLERANCE = 2e-5  # in degrees. ecCodes computes the coordinates of rotated grids in 32 bits


@lru_cache(maxsize=4)  # a large projected grid takes a second, and every read of a point asks for all of it
def coordinates(data: bytes, key: str, points: int) -> np.ndarray:
    """Return the "latitudes" or the "longitudes" of the grid in the message `data`, as a flat, read-only array.

    Raise ValueError if they are not known, or if the grid does not have `points` points.
    """
    stated_points = size_of_grid(data).points
    if stated_points != points:
        raise BadData(f"a grid has {stated_points} points, not {points}")
    with Message(data) as message:
        check_placeable(message)
        if has_map(message):
            values = _coordinates_with_map(message, key)
        else:
            values = _coordinates_without_map(message, key, points)
    values.setflags(write=False)
    return values


def check_placeable(message: Message) -> None:
    """Raise BadData for a grid whose coordinates ecCodes gets wrong, and that no other reading settles."""
    if message.get("stretchingFactor", float) not in (None, 1):
        raise unplaceable("is stretched, and ecCodes would place it as if it were not")
    if _is_staggered(message):
        raise unplaceable("is staggered, and ecCodes would place it as if it were not")
    if message.get("PLPresent") and _runs_against_eccodes(message):
        raise unplaceable("has rows of several lengths, and runs in a direction that ecCodes ignores for those")
    # ecCodes turns the grid about the Earth's axis, GDAL about the displaced axis, and wgrib2 about its origin. The
    # last two take edition 2's angle for an integer, which ecCodes then gives as a tiny float.
    angle = message.get("angleOfRotationInDegrees", float) or 0
    if not math.isfinite(angle) or angle % 360:
        raise unplaceable("has an angle of rotation, which each program reads in another way")


def is_column_major(message: Message) -> bool:
    """Return whether a field's values are stored column by column."""
    return bool((message.get("scanningMode") or 0) & _COLUMN_MAJOR)


def eccodes_has_coordinates(message: Message) -> bool:
    """Return whether ecCodes lists latitudes and longitudes, right or wrong, for a message's kind of grid."""
    grid_type = message.get("gridType", str) or ""
    if grid_type.startswith("polar_") and message.get("earthIsOblate"):
        return False
    if grid_type == "albers":  # in edition 1, ecCodes takes it for a Lambert grid
        return bool(message.get("edition") == 1)
    if grid_type in _GRIDS_WITHOUT_COORDINATES or grid_type in _GRIDS_UNKNOWN_TO_ECCODES:
        return False
    return not runs_past_the_south_pole(message)


def eccodes_coordinates(message: Message, key: str, points: int) -> np.ndarray | None:
    """Return ecCodes' own list of a grid's latitudes or longitudes, or None if it has no list of `points` values."""
    if not eccodes_has_coordinates(message):
        return None
    values = message.array(key, float)
    if values is None or values.size != points:
        return None
    return values


def _is_staggered(message: Message) -> bool:
    """Return whether a grid's scanning mode offsets some of its points, or its rectangle has rows that are short."""
    if message.get("edition") == 2 and (message.get("scanningMode") or 0) & _STAGGERING:
        return True
    return has_map(message) and message.get("Nx") * message.get("Ny") != message.get("numberOfDataPoints")


def _runs_against_eccodes(message: Message) -> bool:
    """Return whether a reduced grid runs westwards, or is Gaussian and runs northwards. ecCodes ignores both."""
    first = message.get("latitudeOfFirstGridPointInDegrees", float) or 0
    last = message.get("latitudeOfLastGridPointInDegrees", float) or 0
    return bool(message.get("iScansNegatively")) or (is_gaussian(message) and first < last)


def _coordinates_without_map(message: Message, key: str, points: int) -> np.ndarray:
    """Return the latitudes or longitudes of a grid that has no map, from ecCodes' list with its faults corrected."""
    values = eccodes_coordinates(message, key, points)
    if values is None:
        raise BadData(f"ecCodes gives no {key} for its grid")
    if key == "latitudes" and message.get("PLPresent"):
        _check_reduced_latitudes(message, values)
    if message.get("gridDefinitionTemplateNumber") == 1:  # rotated, with rows of several lengths
        x = np.asarray(eccodes_coordinates(message, "longitudes", points), float)
        y = np.asarray(eccodes_coordinates(message, "latitudes", points), float)
        return _unproject(rotated_crs(message), x, y, key)
    if message.get("gridType", str) == "regular_gg" and message.get("jPointsAreConsecutive"):
        return values.reshape(message.get("Ny"), message.get("Nx")).T.ravel()
    return values


def _check_reduced_latitudes(message: Message, latitudes: np.ndarray) -> None:
    """Raise BadData if the last of ecCodes' latitudes for a reduced grid shows that its list is wrong."""
    if is_gaussian(message) and latitudes[-1] == 0:  # no Gaussian row lies on the equator
        raise unplaceable("has more points than lie between its longitudes, and ecCodes would put the rest at 0, 0")
    if abs(latitudes[-1]) > _BEYOND_A_POLE:
        raise unplaceable("has a distance between its rows that is missing, or leads past a pole")


def _coordinates_with_map(message: Message, key: str) -> np.ndarray:
    """Return the latitudes or longitudes of a projected or rotated grid.

    ecCodes' list is used where it is right, so that the values equal cfgrib's to the last bit.
    """
    grid_map = map_of(message)
    order: Literal["C", "F"] = "F" if is_column_major(message) else "C"
    values = eccodes_coordinates(message, key, grid_map.x.size * grid_map.y.size)
    if values is not None and _agrees_with_map(values.reshape(grid_map.y.size, -1, order=order), grid_map, key):
        return values
    x, y = np.meshgrid(grid_map.x, grid_map.y, copy=False)
    values = _unproject(grid_map.crs, x.ravel(order), y.ravel(order), key)
    if key == "longitudes" and not grid_map.is_rotated:
        return values % 360
    return values


def _agrees_with_map(values: np.ndarray, grid_map: Map, key: str) -> bool:
    """Return whether 2-D latitudes or longitudes match a map at its edges, next to its edges, and in its middle."""
    rows, columns = (np.array([0, 1, length // 2, -2, -1]) % length for length in values.shape)
    x, y = np.meshgrid(grid_map.x[columns], grid_map.y[rows])
    with np.errstate(invalid="ignore"):
        differences = values[np.ix_(rows, columns)] - _unproject(grid_map.crs, x, y, key)
        errors = (differences + 180) % 360 - 180
    if key == "longitudes":  # an error in longitude matters less towards a pole
        errors *= np.cos(np.radians(_unproject(grid_map.crs, x, y, "latitudes")))
    return bool((np.abs(errors) < _TOLERANCE).all())


def _unproject(crs: str, x: np.ndarray, y: np.ndarray, key: str) -> np.ndarray:
    """Return the latitudes or longitudes of points in a CRS.

    They are NaN for a point that is not on the Earth, as in the corners of a satellite's image.
    """
    longitudes, latitudes = to_geographic(crs, x, y)
    values = latitudes if key == "latitudes" else longitudes
    values[np.isinf(values)] = np.nan
    return values
