"""The latitudes and longitudes of a grid's points, in the order in which its values are stored.

ecCodes' lists are not always in that order. On most projections it counts east and north from the first point, whatever
the scanning mode says, and it leaves some rotated grids unrotated.
"""

import math
from functools import lru_cache
from typing import Literal

import numpy as np

from virtualref.formats.grib.grid_sizes import size_of_grid
from virtualref.formats.grib.library import Message
from virtualref.formats.grib.projections import Map, has_map, map_of, rotated_crs, to_geographic, unplaceable
from virtualref.formats.grib.reduced import is_gaussian, runs_past_the_south_pole

_WITHOUT_PLACES = ("sh", "unstructured_grid")  # the places of the latter are in another file
_NOT_LISTED = ("transverse_mercator", "varres_rotated_ll", "ncep_32769")
_STAGGERING = 0x0E  # bits 5 to 7 of flag table 3.4, which edition 1 lacks
_BEYOND_A_POLE = 91  # in degrees, since the rounding of the distance between rows adds up
_AGREEMENT = 2e-5  # in degrees. ecCodes works out rotated places in 32 bits


@lru_cache(maxsize=4)  # a large projected grid takes a second, and every read of a point asks for all of it
def coordinates(data: bytes, key: str, points: int) -> np.ndarray:
    """Return the "latitudes" or "longitudes" of a message's grid. Raises ValueError where they are not known."""
    if (stated := size_of_grid(data).points) != points:
        raise ValueError(f"a grid has {stated} points, not {points}")
    with Message(data) as message:
        check_placeable(message)
        values = _on_map(message, key) if has_map(message) else _off_map(message, key, points)
    values.setflags(write=False)
    return values


def check_placeable(message: Message) -> None:
    """Raise ValueError for a grid that ecCodes misplaces, and whose places no other reading settles."""
    if message.get("stretchingFactor", float) not in (None, 1):
        raise unplaceable("is stretched, and ecCodes would place it as if it were not")
    is_offset = message.get("edition") == 2 and (message.get("scanningMode") or 0) & _STAGGERING
    if is_offset or (has_map(message) and message.get("Nx") * message.get("Ny") != message.get("numberOfDataPoints")):
        raise unplaceable("is staggered, and ecCodes would place it as if it were not")
    if message.get("PLPresent") and _runs_against_eccodes(message):
        raise unplaceable("has rows of several lengths, and runs in a direction that ecCodes ignores for those")
    # ecCodes turns the grid about the Earth's axis, GDAL about the displaced one, and wgrib2 about its origin. The
    # last two take edition 2's angle for an integer, which ecCodes then gives as a tiny float.
    angle = message.get("angleOfRotationInDegrees", float) or 0
    if not math.isfinite(angle) or angle % 360:
        raise unplaceable("has an angle of rotation, which each program reads in another way")


def _runs_against_eccodes(message: Message) -> bool:
    first, last = (message.get(f"latitudeOf{end}GridPointInDegrees", float) or 0 for end in ("First", "Last"))
    return bool(message.get("iScansNegatively")) or (is_gaussian(message) and first < last)


def is_listed(message: Message) -> bool:
    """Tell whether ecCodes lists places, right or wrong, for a message's kind of grid."""
    grid_type = message.get("gridType", str) or ""
    if grid_type.startswith("polar_") and message.get("earthIsOblate"):
        return False
    if grid_type == "albers":  # which it takes for Lambert's in edition 1
        return bool(message.get("edition") == 1)
    return grid_type not in (*_WITHOUT_PLACES, *_NOT_LISTED) and not runs_past_the_south_pole(message)


def listed(message: Message, key: str, points: int) -> np.ndarray | None:
    """Return ecCodes' own list of latitudes or longitudes, if it has one."""
    values = message.array(key, float) if is_listed(message) else None
    return values if values is not None and values.size == points else None


def _off_map(message: Message, key: str, points: int) -> np.ndarray:
    values = listed(message, key, points)
    if values is None:
        raise ValueError(f"ecCodes gives no {key} for its grid")
    if key == "latitudes" and message.get("PLPresent"):
        _check_reduced_latitudes(message, values)
    if message.get("gridDefinitionTemplateNumber") == 1:  # rotated, with rows of several lengths
        x, y = (np.asarray(listed(message, name, points), float) for name in ("longitudes", "latitudes"))
        return _unprojected(rotated_crs(message), x, y, key)
    if message.get("gridType", str) == "regular_gg" and message.get("jPointsAreConsecutive"):
        return values.reshape(message.get("Ny"), message.get("Nx")).T.ravel()
    return values


def _check_reduced_latitudes(message: Message, latitudes: np.ndarray) -> None:
    if is_gaussian(message) and latitudes[-1] == 0:  # no Gaussian row lies on the equator
        raise unplaceable("has more points than lie between its longitudes, and ecCodes would put the rest at 0, 0")
    if abs(latitudes[-1]) > _BEYOND_A_POLE:
        raise unplaceable("has a distance between its rows that is missing, or leads past a pole")


def _on_map(message: Message, key: str) -> np.ndarray:
    """Prefer ecCodes' list where it is right, so that the places equal cfgrib's to the last bit."""
    grid_map = map_of(message)
    order: Literal["C", "F"] = "F" if is_column_major(message) else "C"
    values = listed(message, key, grid_map.x.size * grid_map.y.size)
    if values is not None and _agrees(values.reshape(grid_map.y.size, -1, order=order), grid_map, key):
        return values
    x, y = np.meshgrid(grid_map.x, grid_map.y, copy=False)
    values = _unprojected(grid_map.crs, x.ravel(order), y.ravel(order), key)
    return values % 360 if key == "longitudes" and not grid_map.is_rotated else values


def is_column_major(message: Message) -> bool:
    return bool((message.get("scanningMode") or 0) & 0x20)


def _agrees(values: np.ndarray, grid_map: Map, key: str) -> bool:
    """Compare at the edges, next to them, and in the middle."""
    rows, columns = (np.array([0, 1, length // 2, -2, -1]) % length for length in values.shape)
    x, y = np.meshgrid(grid_map.x[columns], grid_map.y[rows])
    with np.errstate(invalid="ignore"):
        errors = (values[np.ix_(rows, columns)] - _unprojected(grid_map.crs, x, y, key) + 180) % 360 - 180
    if key == "longitudes":  # which matter ever less towards a pole
        errors *= np.cos(np.radians(_unprojected(grid_map.crs, x, y, "latitudes")))
    return bool((np.abs(errors) < _AGREEMENT).all())


def _unprojected(crs: str, x: np.ndarray, y: np.ndarray, key: str) -> np.ndarray:
    """Return NaN for a point that is not on the Earth, as in the corners of a satellite's image."""
    longitudes, latitudes = to_geographic(crs, x, y)
    values = latitudes if key == "latitudes" else longitudes
    values[np.isinf(values)] = np.nan
    return values
