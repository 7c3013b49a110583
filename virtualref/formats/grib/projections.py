"""The map of each kind of projected grid: its CRS, and where its columns and rows lie in it. See `maps.py`."""

import math
from collections.abc import Callable

import numpy as np

from virtualref.errors import BadData
from virtualref.formats.grib.library import Message
from virtualref.formats.grib.maps import (
    FARTHEST,
    Map,
    format_earth,
    project_first_point,
    read_directions,
    read_longitude,
    read_number,
    read_semi_axes,
    to_geographic,
    transformer_to,
    unplaceable,
)
from virtualref.formats.grib.rotated import ROTATED_TEMPLATES, ncep_rotated_map, rotated_map

_NO_ANGLE = (None, 0, 2**31 - 1)  # the last is how ecCodes gives a missing angle
_SOUTH_POLE = 0x80  # in the flags for the centre of a projection


def has_map(message: Message) -> bool:
    """Return whether a message's kind of grid is a rectangle, either in a projection or round a displaced pole."""
    if _grid_type(message) in _MAP_BUILDERS:
        return True
    is_rotated = message.get("gridDefinitionTemplateNumber") in ROTATED_TEMPLATES
    return is_rotated and not message.get("PLPresent")


def map_of(message: Message) -> Map:
    """Return the map of a grid for which `has_map` is true. Raise BadData if its parameters define no valid map."""
    build_map = _MAP_BUILDERS.get(_grid_type(message), rotated_map)
    grid_map = build_map(message)
    transformer_to(grid_map.crs)  # raises if the CRS is invalid
    if not all((np.abs(axis) < FARTHEST).all() for axis in (grid_map.x, grid_map.y)):
        raise BadData("its grid lies outside its projection")
    return grid_map


def _grid_type(message: Message) -> str:
    """Return ecCodes' name for a kind of grid, without the suffix "_lam", which only adds the widths of a rim."""
    return (message.get("gridType", str) or "").removesuffix("_lam")


def _format_crs(message: Message, method: str, **parameters: float) -> str:
    """Return the PROJ text of a projection on a grid's Earth, given PROJ's names for the method and its parameters."""
    words = [f"+{name}={value + 0.0!r}" for name, value in parameters.items()]  # the sum is a float, and never -0.0
    return " ".join([f"+proj={method}", *words, format_earth(message)])


def _offsets_from_first_point(message: Message, dx: float, dy: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the signed distance of each column and of each row from the first, given their unsigned spacing."""
    x_sign, y_sign = read_directions(message)
    x_offsets = np.arange(message.get("Nx")) * dx * x_sign
    y_offsets = np.arange(message.get("Ny")) * dy * y_sign
    return x_offsets, y_offsets


def _map_from_first_point(message: Message, crs: str, dx_key: str = "DxInMetres", dy_key: str = "DyInMetres") -> Map:
    """Return the map of a grid that is defined by its first point, and by the spacing under two keys."""
    # Without rounding, the last bits of a machine's trigonometry could make this a different grid.
    first_x, first_y = np.round(project_first_point(message, crs), 4)
    dx = read_number(message, dx_key)
    dy = read_number(message, dy_key)
    x_offsets, y_offsets = _offsets_from_first_point(message, dx, dy)
    return Map(crs, first_x + x_offsets, first_y + y_offsets)


def _conic_map(message: Message, method: str) -> Map:
    """Return the map of a Lambert conformal or an Albers grid. `method` is PROJ's name for the projection."""
    first_parallel = read_number(message, "Latin1InDegrees")
    second_parallel = read_number(message, "Latin2InDegrees")
    stated_origin = message.get("LaDInDegrees", float)
    has_origin = stated_origin is not None and abs(stated_origin) < 90
    origin = read_number(message, "LaDInDegrees") if has_origin else first_parallel
    meridian = read_longitude(message, "LoVInDegrees")
    crs = _format_crs(message, method, lat_0=origin, lon_0=meridian, lat_1=first_parallel, lat_2=second_parallel)
    return _map_from_first_point(message, crs)


def _polar_stereographic_map(message: Message) -> Map:
    """Return the map of a polar stereographic grid, round the pole that its flag names.

    In edition 2, the standard parallel can contradict the flag. wgrib2 then follows the flag, and ecCodes and GDAL
    follow the parallel. Here the grid's own position must show which is right.
    """
    flagged_sign = -1 if message.get("projectionCentreFlag") & _SOUTH_POLE else 1
    if message.get("edition") == 1 or flagged_sign * read_number(message, "LaDInDegrees") >= 0:
        return _map_round_pole(message, flagged_sign)
    plausible_signs = [sign for sign in (1, -1) if _lies_round_pole(message, sign)]
    if len(plausible_signs) != 1:
        raise unplaceable("has the flag of one pole and a parallel of the other, and could lie round either")
    return _map_round_pole(message, plausible_signs[0])


def _lies_round_pole(message: Message, sign: int) -> bool:
    """Return whether a polar grid that is projected round a pole has its centre in that pole's hemisphere.

    `sign` is 1 for the north pole, and -1 for the south pole.
    """
    grid_map = _map_round_pole(message, sign)
    _, latitude = to_geographic(grid_map.crs, grid_map.x.mean(keepdims=True), grid_map.y.mean(keepdims=True))
    return bool(0 < sign * latitude[0] <= 90)


def _map_round_pole(message: Message, sign: int) -> Map:
    """Return the map of a polar stereographic grid round the north pole if `sign` is 1, or the south pole if -1."""
    parallel = read_number(message, "LaDInDegrees")
    meridian = read_longitude(message, "orientationOfTheGridInDegrees")
    crs = _format_crs(message, "stere", lat_0=sign * 90, lat_ts=sign * abs(parallel), lon_0=meridian)
    grid_map = _map_from_first_point(message, crs)
    return grid_map._replace(parameters={"latitude_of_projection_origin": np.float64(sign * 90)})


def _mercator_map(message: Message) -> Map:
    """Return the map of a Mercator grid.

    The template has no central meridian. Greenwich is used, unless x would then pass the edge of the map. In that case
    the whole degree nearest to the grid's centre is used.
    """
    if abs(read_number(message, "latitudeOfFirstGridPointInDegrees")) >= 90:
        raise BadData("its Mercator grid begins at a pole")
    grid_map = _mercator_map_at(message, 0)
    edge, _ = transformer_to(grid_map.crs).transform(180, 0)
    if np.abs(grid_map.x).max() > edge:
        centre_longitude = math.remainder(180 * grid_map.x.mean() / edge, 360)
        grid_map = _mercator_map_at(message, round(centre_longitude))
    if not _is_upright(message, grid_map):
        raise unplaceable("is turned against the equator, in a sense that WMO's tables do not give")
    return grid_map


def _mercator_map_at(message: Message, meridian: int) -> Map:
    """Return the map of a Mercator grid for a given central meridian."""
    crs = _format_crs(message, "merc", lat_ts=read_number(message, "LaDInDegrees"), lon_0=meridian)
    grid_map = _map_from_first_point(message, crs, "DiInMetres", "DjInMetres")
    last_x, last_y = _project_last_point(message, crs)
    return Map(crs, _shift_between_corners(grid_map.x, last_x), _shift_between_corners(grid_map.y, last_y))


def _project_last_point(message: Message, crs: str) -> tuple[float, float]:
    """Return the x and the y in a CRS of the last point that a grid states."""
    longitude = message.get("longitudeOfLastGridPointInDegrees", float)
    latitude = message.get("latitudeOfLastGridPointInDegrees", float)
    return transformer_to(crs).transform(longitude, latitude)


def _is_upright(message: Message, grid_map: Map) -> bool:
    """Return whether a Mercator grid's rows run east: it states no orientation, or its last point overrules that."""
    if message.get("orientationOfTheGrid") in _NO_ANGLE:
        return True
    if min(len(grid_map.x), len(grid_map.y)) < 2:
        return False
    last_x, last_y = _project_last_point(message, grid_map.crs)
    half_dx = abs(grid_map.x[1] - grid_map.x[0]) / 2
    half_dy = abs(grid_map.y[1] - grid_map.y[0]) / 2
    return bool(abs(grid_map.x[-1] - last_x) < half_dx and abs(grid_map.y[-1] - last_y) < half_dy)


def _shift_between_corners(axis: np.ndarray, last: float) -> np.ndarray:
    """Return an axis, shifted to lie between the grid's corners if those are in the opposite order to its values.

    `axis` was counted from the stated first point, and `last` is the coordinate of the stated last point.
    """
    span = axis[-1] - axis[0]
    is_swapped = len(axis) > 1 and abs(axis[0] - span - last) < abs(span) / len(axis) / 2
    return axis - span if is_swapped else axis


def _lambert_azimuthal_map(message: Message) -> Map:
    """Return the map of a Lambert azimuthal equal-area grid."""
    latitude = read_number(message, "standardParallelInDegrees")
    longitude = read_longitude(message, "centralLongitudeInDegrees")
    crs = _format_crs(message, "laea", lat_0=latitude, lon_0=longitude)
    grid_map = _map_from_first_point(message, crs, "xDirectionGridLengthInMetres", "yDirectionGridLengthInMetres")
    major, minor = read_semi_axes(message)
    if major != minor:
        return grid_map
    parameters = {  # pyproj leaves these out on a sphere
        "grid_mapping_name": "lambert_azimuthal_equal_area",
        "latitude_of_projection_origin": np.float64(latitude),
        "longitude_of_projection_origin": np.float64(longitude),
        "earth_radius": np.float64(major),
    }
    return grid_map._replace(parameters=parameters)


def _transverse_mercator_map(message: Message) -> Map:
    """Return the map of a transverse Mercator grid."""
    crs = _format_crs(
        message,
        "tmerc",
        lat_0=read_number(message, "latitudeOfReferencePointInDegrees"),
        lon_0=read_longitude(message, "longitudeOfReferencePointInDegrees"),
        k=float(f"{read_number(message, 'scaleFactorAtReferencePoint'):.7g}"),  # it is stored in 32 bits
        x_0=read_number(message, "XRInMetres"),
        y_0=read_number(message, "YRInMetres"),
    )
    dx = read_number(message, "DiInMetres")
    dy = read_number(message, "DjInMetres")
    x_offsets, y_offsets = _offsets_from_first_point(message, dx, dy)
    return Map(crs, _axis_between_ends(message, "X", x_offsets), _axis_between_ends(message, "Y", y_offsets))


def _axis_between_ends(message: Message, axis: str, offsets: np.ndarray) -> np.ndarray:
    """Return the coordinates along the axis "X" or "Y" of a transverse Mercator grid, from their offsets.

    The grid states both ends in centimetres. If the ends show the opposite direction, they overrule the scanning mode.
    """
    first = message.get(f"{axis}1") / 100
    last = message.get(f"{axis}2") / 100
    is_reversed = math.isclose(first - offsets[-1], last, abs_tol=1)
    return first - offsets if is_reversed else first + offsets


def _space_view_map(message: Message) -> Map:
    """Return the map of a geostationary satellite's view. As in GDAL, x and y are its angles times its height."""
    distance = (message.get("Nr") or 0) / 1e6  # from the Earth's centre, in equatorial radii
    is_off_equator = message.get("latitudeOfSubSatellitePoint")
    is_oblique = is_off_equator or read_number(message, "orientationOfTheGridInDegrees") % 180
    has_scale = 1 < distance < 2000 and message.get("dx") and message.get("dy")
    if is_oblique or not has_scale:
        raise BadData("its view from space is not an upright view from above the equator")
    major, minor = read_semi_axes(message)
    height = round((distance - 1) * major, 3)
    longitude = read_longitude(message, "longitudeOfSubSatellitePointInDegrees")
    crs = _format_crs(message, "geos", lon_0=longitude, h=height)
    diameter = 2 * math.asin(1 / distance) * height  # of the Earth. The keys dx and dy give it in pixels
    dx = diameter / message.get("dx")
    dy = diameter * minor / major / message.get("dy")
    x_offsets, y_offsets = _offsets_from_first_point(message, dx, dy)
    x_sign, y_sign = read_directions(message)
    first_x = (message.get("Xo") - read_number(message, "XpInGridLengths")) * dx * x_sign
    first_y = (message.get("Yo") - read_number(message, "YpInGridLengths")) * dy * y_sign
    return Map(crs, np.round(first_x + x_offsets, 4), np.round(first_y + y_offsets, 4))


# By ecCodes' name for the kind of grid.
_MAP_BUILDERS: dict[str, Callable[[Message], Map]] = {
    "albers": lambda message: _conic_map(message, "aea"),
    "lambert": lambda message: _conic_map(message, "lcc"),
    "lambert_azimuthal_equal_area": _lambert_azimuthal_map,
    "mercator": _mercator_map,
    "ncep_32769": ncep_rotated_map,
    "polar_stereographic": _polar_stereographic_map,
    "space_view": _space_view_map,
    "transverse_mercator": _transverse_mercator_map,
}
