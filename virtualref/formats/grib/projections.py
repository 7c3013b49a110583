"""The CRS of a projected or rotated grid, and where its columns and rows lie in it.

The keys are ecCodes' names for the octets of WMO's grid templates. A grid begins at its first point, and its scanning
mode (flag table 3.4) says which way it runs from there.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from virtualref.formats.grib.library import Message, gaussian_latitudes
from virtualref.formats.plugins import import_extra

_NAMED_EARTHS = {4: "+ellps=GRS80", 5: "+datum=WGS84", 9: "+datum=OSGB36"}  # by code table 3.2
_ANY_EARTH = "+R=6371229"  # for a rotated grid that states none, since its places do not depend on it
_ROTATED_TEMPLATES = (1, 3, 5, 41, 43)
_SIGN_BIT = 2**31 / 1e6  # in degrees
_NO_ANGLE = (None, 0, 2**31 - 1)  # the last is how ecCodes gives a missing one
_FARTHEST = 1e9  # in metres from a projection's origin
_STEP_KEYS = (
    ("DxInMetres", "DyInMetres"),
    ("DiInMetres", "DjInMetres"),
    ("xDirectionGridLengthInMetres", "yDirectionGridLengthInMetres"),
    ("iDirectionIncrementInDegrees", "jDirectionIncrementInDegrees"),
)


class Map(NamedTuple):
    crs: str  # as PROJ text
    x: np.ndarray  # of each column, in the order in which they are stored
    y: np.ndarray  # likewise of each row
    parameters: Mapping[str, Any] = {}  # those of its CF grid mapping that pyproj leaves out

    @property
    def is_rotated(self) -> bool:
        """Whether x and y are degrees round a displaced pole, and not metres."""
        return self.crs.startswith("+proj=ob_tran")


def has_map(message: Message) -> bool:
    """Tell whether a message's kind of grid is a rectangle in a projection, or round a displaced pole."""
    is_rotated = message.get("gridDefinitionTemplateNumber") in _ROTATED_TEMPLATES
    return _grid_type(message) in _MAPS or (is_rotated and not message.get("PLPresent"))


def map_of(message: Message) -> Map:
    """Return the map of a grid that has one. Raises ValueError where its parameters define none."""
    grid_map = _MAPS.get(_grid_type(message), _rotated)(message)
    _transformer(grid_map.crs)
    if not all((np.abs(axis) < _FARTHEST).all() for axis in (grid_map.x, grid_map.y)):
        raise ValueError("its grid lies outside its projection")
    return grid_map


def to_geographic(crs: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the longitudes and latitudes of points. They are infinite for those that are not on the Earth."""
    return _transformer(crs).transform(x, y, direction="INVERSE")


def rotated_crs(message: Message) -> str:
    latitude = _number(message, "latitudeOfSouthernPoleInDegrees")
    longitude = _longitude(message, "longitudeOfSouthernPoleInDegrees")
    return _round_south_pole(message, latitude, longitude)


def steps_of(message: Message) -> tuple[float, float] | None:
    """Return the signed steps of x and of y, where a message states them."""
    along_x, along_y = _directions(message)
    for x_key, y_key in _STEP_KEYS:
        dx = message.get(x_key, float) or 0
        dy = message.get(y_key, float) or 0
        if 0 < dx < _FARTHEST and 0 < dy < _FARTHEST:
            return dx * along_x, dy * along_y
    return None


def unplaceable(reason: str) -> ValueError:
    """Return the error for a grid that gets no coordinates. Only a catalog of format 2 asks for them all the same."""
    return ValueError(
        f"its grid {reason}. Append the files to a new catalog, which will have no latitude and longitude, or leave "
        "those out with `virtualref configure --drop-variables latitude,longitude`"
    )


@lru_cache(maxsize=64)
def _transformer(crs: str) -> Any:
    """Return the transformer from longitude and latitude on a CRS's own Earth to its x and y."""
    pyproj = import_extra("pyproj", "grib")
    try:
        parsed = pyproj.CRS(crs)
        return pyproj.Transformer.from_crs(parsed.source_crs, parsed, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise ValueError(f"its grid has no valid projection ({error})") from error


def _grid_type(message: Message) -> str:
    return (message.get("gridType", str) or "").removesuffix("_lam")  # which only adds the widths of a model's rim


def _number(message: Message, key: str) -> float:
    value = message.get(key, float)
    if value is None or not abs(value) < _FARTHEST:
        raise ValueError(f"its grid has no {key}")
    return float(f"{value:.14g}")


def _longitude(message: Message, key: str) -> float:
    """Return a longitude from -180 to 180. Some producers give a sign to one that the template has without."""
    value = _number(message, key)
    if value >= _SIGN_BIT:
        value = _SIGN_BIT - value
    return round(math.remainder(value, 360), 9)


def _crs(message: Message, method: str, **parameters: float) -> str:
    words = [f"+{name}={value + 0.0!r}" for name, value in parameters.items()]
    return " ".join([f"+proj={method}", *words, _earth(message)])


def _earth(message: Message) -> str:
    """Return the shape of the Earth as PROJ text."""
    if named := _NAMED_EARTHS.get(message.get("shapeOfTheEarth")):
        return named
    major, minor = _semi_axes(message)
    return f"+R={major!r}" if major == minor else f"+a={major!r} +b={minor!r}"


def _semi_axes(message: Message) -> tuple[float, float]:
    if not message.get("earthIsOblate"):
        return _radius(message, "radius"), _radius(message, "radius")
    major = _radius(message, "earthMajorAxisInMetres")
    minor = _radius(message, "earthMinorAxisInMetres")
    if not 0.9 * major < minor <= major:
        raise ValueError("its grid's Earth has the shape of no planet")
    return major, minor


def _radius(message: Message, key: str) -> float:
    """Return a radius in metres. Producers confuse the shapes that take metres with the one that takes kilometres."""
    value = message.get(key, float) or 0.0
    for factor in (1, 1000, 0.001):
        if 1e5 < value * factor < 1e8:
            return round(value * factor, 4)
    raise ValueError("its grid does not state the size of the Earth")


def _directions(message: Message) -> tuple[int, int]:
    """Return the signs of the steps from one column to the next, and from one row to the next."""
    mode = message.get("scanningMode")
    return -1 if mode & 0x80 else 1, 1 if mode & 0x40 else -1


def _offsets(message: Message, dx: float, dy: float) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each column and each row lie from the first."""
    along_x, along_y = _directions(message)
    return np.arange(message.get("Nx")) * dx * along_x, np.arange(message.get("Ny")) * dy * along_y


def _first_point(message: Message, crs: str) -> tuple[float, float]:
    longitude = _longitude(message, "longitudeOfFirstGridPointInDegrees")
    return _transformer(crs).transform(longitude, _number(message, "latitudeOfFirstGridPointInDegrees"))


def _from_first_point(message: Message, crs: str, dx_key: str = "DxInMetres", dy_key: str = "DyInMetres") -> Map:
    # Rounding keeps the last bits of one machine's trigonometry from making another grid of it.
    first_x, first_y = np.round(_first_point(message, crs), 4)
    x, y = _offsets(message, _number(message, dx_key), _number(message, dy_key))
    return Map(crs, first_x + x, first_y + y)


def _conic(message: Message, method: str) -> Map:
    first = _number(message, "Latin1InDegrees")
    second = _number(message, "Latin2InDegrees")
    origin = message.get("LaDInDegrees", float)
    origin = _number(message, "LaDInDegrees") if origin is not None and abs(origin) < 90 else first
    meridian = _longitude(message, "LoVInDegrees")
    return _from_first_point(message, _crs(message, method, lat_0=origin, lon_0=meridian, lat_1=first, lat_2=second))


def _polar_stereographic(message: Message) -> Map:
    """Take the pole from the flag. Where edition 2's parallel contradicts that, the grid itself must show which holds.

    wgrib2 then goes by the flag, and ecCodes and GDAL go by the parallel.
    """
    sign = -1 if message.get("projectionCentreFlag") & 0x80 else 1
    if message.get("edition") == 1 or sign * _number(message, "LaDInDegrees") >= 0:
        return _round_pole(message, sign)
    plausible = [_round_pole(message, sign) for sign in (1, -1) if _lies_round_pole(message, sign)]
    if len(plausible) != 1:
        raise unplaceable("has the flag of one pole and a parallel of the other, and could lie round either")
    return plausible[0]


def _lies_round_pole(message: Message, sign: int) -> bool:
    """Tell whether a polar grid's centre is in the hemisphere of a pole, if that is the pole of its projection."""
    grid_map = _round_pole(message, sign)
    _, latitude = to_geographic(grid_map.crs, grid_map.x.mean(keepdims=True), grid_map.y.mean(keepdims=True))
    return bool(0 < sign * latitude[0] <= 90)


def _round_pole(message: Message, sign: int) -> Map:
    parallel = _number(message, "LaDInDegrees")
    meridian = _longitude(message, "orientationOfTheGridInDegrees")
    crs = _crs(message, "stere", lat_0=sign * 90, lat_ts=sign * abs(parallel), lon_0=meridian)
    return _from_first_point(message, crs)._replace(parameters={"latitude_of_projection_origin": np.float64(sign * 90)})


def _mercator(message: Message) -> Map:
    """The template has no central meridian. Greenwich serves, unless x would then pass the edge of the map."""
    if abs(_number(message, "latitudeOfFirstGridPointInDegrees")) >= 90:
        raise ValueError("its Mercator grid begins at a pole")
    grid_map = _mercator_round(message, 0)
    edge, _ = _transformer(grid_map.crs).transform(180, 0)
    if np.abs(grid_map.x).max() > edge:
        grid_map = _mercator_round(message, round(math.remainder(180 * grid_map.x.mean() / edge, 360)))
    if not _is_upright(message, grid_map):
        raise unplaceable("is turned against the equator, in a sense that WMO's tables do not give")
    return grid_map


def _mercator_round(message: Message, meridian: int) -> Map:
    crs = _crs(message, "merc", lat_ts=_number(message, "LaDInDegrees"), lon_0=meridian)
    grid_map = _from_first_point(message, crs, "DiInMetres", "DjInMetres")
    last_x, last_y = _last_point(message, crs)
    return Map(crs, _within_corners(grid_map.x, last_x), _within_corners(grid_map.y, last_y))


def _last_point(message: Message, crs: str) -> tuple[float, float]:
    last = [message.get(f"{name}OfLastGridPointInDegrees", float) for name in ("longitude", "latitude")]
    return _transformer(crs).transform(*last)


def _is_upright(message: Message, grid_map: Map) -> bool:
    """Tell whether a Mercator grid's rows run east: it has no orientation, or its last point overrules that."""
    if message.get("orientationOfTheGrid") in _NO_ANGLE:
        return True
    if min(len(grid_map.x), len(grid_map.y)) < 2:
        return False
    x, y = _last_point(message, grid_map.crs)
    half_x = abs(grid_map.x[1] - grid_map.x[0]) / 2
    half_y = abs(grid_map.y[1] - grid_map.y[0]) / 2
    return bool(abs(grid_map.x[-1] - x) < half_x and abs(grid_map.y[-1] - y) < half_y)


def _within_corners(axis: np.ndarray, last: float) -> np.ndarray:
    """Move an axis if the last point shows that a file gives its corners in another order than its values."""
    span = axis[-1] - axis[0]
    is_swapped = len(axis) > 1 and abs(axis[0] - span - last) < abs(span) / len(axis) / 2
    return axis - span if is_swapped else axis


def _lambert_azimuthal(message: Message) -> Map:
    latitude = _number(message, "standardParallelInDegrees")
    longitude = _longitude(message, "centralLongitudeInDegrees")
    crs = _crs(message, "laea", lat_0=latitude, lon_0=longitude)
    grid_map = _from_first_point(message, crs, "xDirectionGridLengthInMetres", "yDirectionGridLengthInMetres")
    major, minor = _semi_axes(message)
    if major != minor:
        return grid_map
    parameters = {
        "grid_mapping_name": "lambert_azimuthal_equal_area",
        "latitude_of_projection_origin": np.float64(latitude),
        "longitude_of_projection_origin": np.float64(longitude),
        "earth_radius": np.float64(major),
    }
    return grid_map._replace(parameters=parameters)


def _transverse_mercator(message: Message) -> Map:
    crs = _crs(
        message,
        "tmerc",
        lat_0=_number(message, "latitudeOfReferencePointInDegrees"),
        lon_0=_longitude(message, "longitudeOfReferencePointInDegrees"),
        k=float(f"{_number(message, 'scaleFactorAtReferencePoint'):.7g}"),  # it is stored in 32 bits
        x_0=_number(message, "XRInMetres"),
        y_0=_number(message, "YRInMetres"),
    )
    x, y = _offsets(message, _number(message, "DiInMetres"), _number(message, "DjInMetres"))
    return Map(crs, _between_ends(message, "X", x), _between_ends(message, "Y", y))


def _between_ends(message: Message, axis: str, offsets: np.ndarray) -> np.ndarray:
    """Return an axis whose ends are given in centimetres. Where they show its direction, they overrule the flag."""
    first = message.get(f"{axis}1") / 100
    last = message.get(f"{axis}2") / 100
    return first - offsets if math.isclose(first - offsets[-1], last, abs_tol=1) else first + offsets


def _space_view(message: Message) -> Map:
    """The view from a geostationary satellite. As in GDAL, x and y are its angles times its height."""
    distance = (message.get("Nr") or 0) / 1e6  # from the Earth's centre, in equatorial radii
    is_turned = message.get("latitudeOfSubSatellitePoint") or _number(message, "orientationOfTheGridInDegrees") % 180
    if is_turned or not (1 < distance < 2000 and message.get("dx") and message.get("dy")):
        raise ValueError("its view from space is not an upright one from above the equator")
    major, minor = _semi_axes(message)
    height = round((distance - 1) * major, 3)
    crs = _crs(message, "geos", lon_0=_longitude(message, "longitudeOfSubSatellitePointInDegrees"), h=height)
    diameter = 2 * math.asin(1 / distance) * height  # of the Earth, which dx and dy give in pixels
    dx = diameter / message.get("dx")
    dy = diameter * minor / major / message.get("dy")
    x, y = _offsets(message, dx, dy)
    along_x, along_y = _directions(message)
    first_x = (message.get("Xo") - _number(message, "XpInGridLengths")) * dx * along_x
    first_y = (message.get("Yo") - _number(message, "YpInGridLengths")) * dy * along_y
    return Map(crs, np.round(first_x + x, 4), np.round(first_y + y, 4))


def _round_south_pole(message: Message, latitude: float, longitude: float) -> str:
    """Return the CRS whose south pole is at a place."""
    if abs(latitude) > 90:
        raise ValueError("its grid's pole is not on the Earth")
    try:
        earth = _earth(message)
    except ValueError:
        earth = _ANY_EARTH
    pole = f"+o_lat_p={0.0 - latitude!r} +o_lon_p=0.0 +lon_0={longitude!r}"
    return f"+proj=ob_tran +o_proj=longlat {pole} {earth}"


def _rotated(message: Message) -> Map:
    template = message.get("gridDefinitionTemplateNumber")
    if template == 5:  # it lists its meridians and parallels
        unit = (message.get("basicAngleOfTheInitialProductionDomain") or 1) / message.get("angleDivisor")
        x = np.unwrap(_listed(message, "longitude") * unit, period=360)
        return Map(rotated_crs(message), _near_zero(x), np.round(_listed(message, "latitude") * unit, 9))
    if template in (41, 43):
        y = _gaussian_rows(message)
    else:
        ends = [_number(message, f"latitudeOf{end}GridPointInDegrees") for end in ("First", "Last")]
        y = np.round(np.linspace(ends[0], ends[1], message.get("Ny")), 9)
    return Map(rotated_crs(message), _near_zero(_even_longitudes(message)), y)


def _gaussian_rows(message: Message) -> np.ndarray:
    _, direction = _directions(message)
    latitudes = gaussian_latitudes(message.get("N"))[::-direction]
    first = np.abs(latitudes - _number(message, "latitudeOfFirstGridPointInDegrees")).argmin()
    if first + message.get("Ny") > len(latitudes):
        raise ValueError("its Gaussian grid reaches past a pole")
    return latitudes[first : first + message.get("Ny")].copy()


def _listed(message: Message, key: str) -> np.ndarray:
    values = message.array(key, float)
    if values is None:
        raise ValueError(f"its grid has no {key}")
    return values


def _even_longitudes(message: Message) -> np.ndarray:
    """Divide the span between the ends evenly, since edition 1 rounds the increment to a thousandth of a degree."""
    first = _longitude(message, "longitudeOfFirstGridPointInDegrees")
    last = _longitude(message, "longitudeOfLastGridPointInDegrees")
    direction, _ = _directions(message)
    columns = message.get("Nx")
    span = round((last - first) * direction, 9) % 360
    if not span:  # it goes round the globe, or an even number of rows that alternate ends where it began
        increment = message.get("iDirectionIncrementInDegrees", float) or 0
        span = increment * (columns - 1) if message.get("alternativeRowScanning") and increment > 0 else 360
    return np.linspace(first, first + direction * span, columns)


def _near_zero(longitudes: np.ndarray) -> np.ndarray:
    """Shift longitudes by whole turns, so that they do not depend on the end from which they are counted."""
    turns = math.floor((round(longitudes.min(), 9) + 180) / 360)
    return np.round(longitudes - 360 * turns, 9)


def _ncep_rotated(message: Message) -> Map:
    """NCEP's template gives the centre in the place of the last point, and both corners in true degrees."""
    latitude = _number(message, "latitudeOfLastGridPointInDegrees")
    longitude = _longitude(message, "longitudeOfLastGridPointInDegrees")
    if latitude < 0:
        raise ValueError("its grid's centre is not in the north")
    crs = _round_south_pole(message, round(latitude - 90, 9), longitude)
    first_x, first_y = _first_point(message, crs)
    last = [message.get(f"{name}OfGridPoints") / 1e6 for name in ("longitude", "latitude")]
    last_x, last_y = _transformer(crs).transform(*last)
    x = np.linspace(round(first_x, 7), round(last_x, 7), message.get("Nx"))
    y = np.linspace(round(first_y, 7), round(last_y, 7), message.get("Ny"))
    return Map(crs, x, y)


_MAPS: dict[str, Callable[[Message], Map]] = {
    "albers": lambda message: _conic(message, "aea"),
    "lambert": lambda message: _conic(message, "lcc"),
    "lambert_azimuthal_equal_area": _lambert_azimuthal,
    "mercator": _mercator,
    "ncep_32769": _ncep_rotated,
    "polar_stereographic": _polar_stereographic,
    "space_view": _space_view,
    "transverse_mercator": _transverse_mercator,
}
