"""What all projected and rotated grids share: their CRS, the shape of their Earth, and the directions of their axes.

A grid's "map" is its CRS together with the x of its columns and the y of its rows. The keys are ecCodes' names for the
octets of WMO's grid templates. A grid begins at its first point, and its scanning mode (flag table 3.4) says which way
it runs from there.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from virtualref.errors import BadData, Remedy, command, options
from virtualref.formats.grib.library import Message
from virtualref.formats.plugins import import_extra

if TYPE_CHECKING:
    from pyproj import Transformer

FARTHEST = 1e9  # in metres from a projection's origin. A larger number is missing or damaged
_NAMED_EARTHS = {4: "+ellps=GRS80", 5: "+datum=WGS84", 9: "+datum=OSGB36"}  # by code table 3.2
_SIGN_BIT = 2**31 / 1e6  # in degrees
_X_DECREASES = 0x80  # a flag of the scanning mode
_Y_INCREASES = 0x40  # likewise
_STEP_KEYS = (
    ("DxInMetres", "DyInMetres"),
    ("DiInMetres", "DjInMetres"),
    ("xDirectionGridLengthInMetres", "yDirectionGridLengthInMetres"),
    ("iDirectionIncrementInDegrees", "jDirectionIncrementInDegrees"),
)


class Map(NamedTuple):
    """The CRS of a projected or rotated grid, and where the grid's columns and rows lie in it."""

    crs: str  # as PROJ text
    x: np.ndarray  # of each column, in the order in which they are stored
    y: np.ndarray  # likewise of each row
    parameters: Mapping[str, Any] = {}  # the attributes of its CF grid mapping that pyproj leaves out

    @property
    def is_rotated(self) -> bool:
        """Whether x and y are degrees round a displaced pole, and not metres."""
        return self.crs.startswith("+proj=ob_tran")


def unplaceable(reason: str) -> BadData:
    """Return the exception for a grid whose coordinates are not known. `reason` completes the phrase "its grid ...".

    A scan gives such a grid no coordinates. Only a catalog of format 2 has them, and gets this error on reading them.
    """
    without_coordinates = options(drop_variables=["latitude", "longitude"])
    return BadData(
        f"its grid {reason}",
        remedies=[
            Remedy("Append the files to a new catalog, which will have no latitude and longitude."),
            Remedy("Leave them out by giving ", command("configure"), " ", without_coordinates, ".", loses=True),
        ],
    )


@lru_cache(maxsize=64)
def transformer_to(crs: str) -> "Transformer":
    """Return the transformer from longitude and latitude on a CRS's own Earth to its x and y.

    Raise BadData if PROJ rejects the CRS.
    """
    pyproj = import_extra("pyproj", "grib")
    try:
        parsed = pyproj.CRS(crs)
        return pyproj.Transformer.from_crs(parsed.source_crs, parsed, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise BadData(f"its grid has no valid projection ({error})") from error


def to_geographic(crs: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the longitudes and latitudes of points in a CRS. They are infinite for a point that is off the Earth."""
    return transformer_to(crs).transform(x, y, direction="INVERSE")


def read_number(message: Message, key: str) -> float:
    """Return a parameter of a grid, rounded to 14 digits. Raise BadData if it is missing."""
    value = message.get(key, float)
    if value is None or not abs(value) < FARTHEST:
        raise BadData(f"its grid has no {key}")
    return float(f"{value:.14g}")


def read_longitude(message: Message, key: str) -> float:
    """Return a longitude of a grid, from -180 to 180. Raise BadData if it is missing."""
    value = read_number(message, key)
    if value >= _SIGN_BIT:  # some producers set a sign bit where the template has an unsigned number
        value = _SIGN_BIT - value
    return round(math.remainder(value, 360), 9)


def project_first_point(message: Message, crs: str) -> tuple[float, float]:
    """Return the x and the y of a grid's first point in a CRS."""
    longitude = read_longitude(message, "longitudeOfFirstGridPointInDegrees")
    transformer = transformer_to(crs)
    return transformer.transform(longitude, read_number(message, "latitudeOfFirstGridPointInDegrees"))


def format_earth(message: Message) -> str:
    """Return the shape of a grid's Earth as PROJ text. Raise BadData if it is missing or implausible."""
    if named_earth := _NAMED_EARTHS.get(message.get("shapeOfTheEarth")):
        return named_earth
    major, minor = read_semi_axes(message)
    return f"+R={major!r}" if major == minor else f"+a={major!r} +b={minor!r}"


def read_semi_axes(message: Message) -> tuple[float, float]:
    """Return the equatorial and the polar radius of a grid's Earth, in metres."""
    if not message.get("earthIsOblate"):
        radius = _read_radius(message, "radius")
        return radius, radius
    major = _read_radius(message, "earthMajorAxisInMetres")
    minor = _read_radius(message, "earthMinorAxisInMetres")
    if not 0.9 * major < minor <= major:
        raise BadData("its grid's Earth has an implausible shape")
    return major, minor


def _read_radius(message: Message, key: str) -> float:
    """Return a radius of the Earth in metres, also if the message is wrong by a factor of 1000.

    Producers confuse the shapes that take metres with the shape that takes kilometres.
    """
    value = message.get(key, float) or 0.0
    for factor in (1, 1000, 0.001):
        if 1e5 < value * factor < 1e8:
            return round(value * factor, 4)
    raise BadData("its grid does not state the size of the Earth")


def read_directions(message: Message) -> tuple[int, int]:
    """Return the signs of the steps from one column to the next, and from one row to the next."""
    mode = message.get("scanningMode")
    x_sign = -1 if mode & _X_DECREASES else 1
    y_sign = 1 if mode & _Y_INCREASES else -1
    return x_sign, y_sign


def read_spacing(message: Message) -> tuple[float, float] | None:
    """Return the signed steps of x and of y, or None if the message does not state them."""
    x_sign, y_sign = read_directions(message)
    for x_key, y_key in _STEP_KEYS:
        dx = message.get(x_key, float) or 0
        dy = message.get(y_key, float) or 0
        if 0 < dx < FARTHEST and 0 < dy < FARTHEST:
            return dx * x_sign, dy * y_sign
    return None
