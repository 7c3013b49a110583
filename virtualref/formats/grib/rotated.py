"""The maps of rotated grids, whose x and y are longitudes and latitudes round a displaced pole."""

import math

import numpy as np

from virtualref.errors import BadData
from virtualref.formats.grib.library import Message, gaussian_latitudes
from virtualref.formats.grib.maps import (
    Map,
    format_earth,
    project_first_point,
    read_directions,
    read_longitude,
    read_number,
    transformer_to,
)

ROTATED_TEMPLATES = (1, 3, 5, 41, 43)
_VARIABLE_RESOLUTION_TEMPLATE = 5  # it lists its meridians and parallels
_GAUSSIAN_TEMPLATES = (41, 43)
_DEFAULT_EARTH = "+R=6371229"  # for a grid that states none. The latitudes and longitudes do not depend on it


def rotated_crs(message: Message) -> str:
    """Return the CRS of a rotated grid as PROJ text."""
    latitude = read_number(message, "latitudeOfSouthernPoleInDegrees")
    longitude = read_longitude(message, "longitudeOfSouthernPoleInDegrees")
    return _crs_with_south_pole(message, latitude, longitude)


def rotated_map(message: Message) -> Map:
    """Return the map of a grid that has one of WMO's templates for rotated grids."""
    template = message.get("gridDefinitionTemplateNumber")
    if template == _VARIABLE_RESOLUTION_TEMPLATE:
        return _variable_resolution_map(message)
    if template in _GAUSSIAN_TEMPLATES:
        y = _gaussian_rows(message)
    else:
        first = read_number(message, "latitudeOfFirstGridPointInDegrees")
        last = read_number(message, "latitudeOfLastGridPointInDegrees")
        y = np.round(np.linspace(first, last, message.get("Ny")), 9)
    return Map(rotated_crs(message), _normalise_longitudes(_even_longitudes(message)), y)


def ncep_rotated_map(message: Message) -> Map:
    """Return the map of a grid that has NCEP's template 32769.

    That template gives the centre in place of the last point, and both corners in true degrees.
    """
    centre_latitude = read_number(message, "latitudeOfLastGridPointInDegrees")
    centre_longitude = read_longitude(message, "longitudeOfLastGridPointInDegrees")
    if centre_latitude < 0:
        raise BadData("its grid's centre is not in the north")
    crs = _crs_with_south_pole(message, round(centre_latitude - 90, 9), centre_longitude)
    first_x, first_y = project_first_point(message, crs)
    last_longitude = message.get("longitudeOfGridPoints") / 1e6
    last_latitude = message.get("latitudeOfGridPoints") / 1e6
    last_x, last_y = transformer_to(crs).transform(last_longitude, last_latitude)
    x = np.linspace(round(first_x, 7), round(last_x, 7), message.get("Nx"))
    y = np.linspace(round(first_y, 7), round(last_y, 7), message.get("Ny"))
    return Map(crs, x, y)


def _crs_with_south_pole(message: Message, latitude: float, longitude: float) -> str:
    """Return, as PROJ text, the rotated CRS whose south pole lies at a latitude and a longitude."""
    if abs(latitude) > 90:
        raise BadData("its grid's pole is not on the Earth")
    try:
        earth = format_earth(message)
    except ValueError:
        earth = _DEFAULT_EARTH
    pole = f"+o_lat_p={0.0 - latitude!r} +o_lon_p=0.0 +lon_0={longitude!r}"  # a subtraction never gives -0.0
    return f"+proj=ob_tran +o_proj=longlat {pole} {earth}"


def _variable_resolution_map(message: Message) -> Map:
    """Return the map of a rotated grid that lists its meridians and its parallels."""
    unit = (message.get("basicAngleOfTheInitialProductionDomain") or 1) / message.get("angleDivisor")
    longitudes = np.unwrap(_read_array(message, "longitude") * unit, period=360)
    crs = rotated_crs(message)
    x = _normalise_longitudes(longitudes)
    y = np.round(_read_array(message, "latitude") * unit, 9)
    return Map(crs, x, y)


def _read_array(message: Message, key: str) -> np.ndarray:
    """Return a list of numbers from a grid's definition. Raise BadData if it is missing."""
    values = message.array(key, float)
    if values is None:
        raise BadData(f"its grid has no {key}")
    return values


def _gaussian_rows(message: Message) -> np.ndarray:
    """Return the latitudes of a Gaussian grid's rows, in the order in which they are stored."""
    _, y_sign = read_directions(message)
    latitudes = gaussian_latitudes(message.get("N"))[::-y_sign]
    first_row = np.abs(latitudes - read_number(message, "latitudeOfFirstGridPointInDegrees")).argmin()
    stop = first_row + message.get("Ny")
    if stop > len(latitudes):
        raise BadData("its Gaussian grid reaches past a pole")
    return latitudes[first_row:stop].copy()


def _even_longitudes(message: Message) -> np.ndarray:
    """Return the longitudes of a grid's columns, evenly spaced from the first to the last.

    The stated increment would not do, because edition 1 rounds it to a thousandth of a degree.
    """
    first = read_longitude(message, "longitudeOfFirstGridPointInDegrees")
    last = read_longitude(message, "longitudeOfLastGridPointInDegrees")
    x_sign, _ = read_directions(message)
    columns = message.get("Nx")
    span = round((last - first) * x_sign, 9) % 360
    if not span:
        increment = message.get("iDirectionIncrementInDegrees", float) or 0
        # Either an even number of rows that alternate ends where it began, or the grid goes round the globe.
        rows_alternate = message.get("alternativeRowScanning") and increment > 0
        span = increment * (columns - 1) if rows_alternate else 360
    return np.linspace(first, first + x_sign * span, columns)


def _normalise_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Shift longitudes by whole turns, so that the least lies from -180 to 180.

    The result then does not depend on the end from which they were counted.
    """
    turns = math.floor((round(longitudes.min(), 9) + 180) / 360)
    return np.round(longitudes - 360 * turns, 9)
