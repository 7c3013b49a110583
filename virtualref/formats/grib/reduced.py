"""Reduced grids, whose rows have different numbers of points.

Such a grid lists the length of each row. A regional part of a reduced Gaussian grid lists the lengths of the whole
circles of latitude instead.
"""

import numpy as np

from virtualref.formats.grib.library import Message, gaussian_latitudes

_ANGLE_PRECISION = 1e-3  # in degrees, in edition 1


def row_lengths(message: Message) -> np.ndarray | None:
    """Return the number of points that a grid lists for each row, or None if the grid is not reduced."""
    return message.array("pl", int) if message.get("PLPresent") else None


def is_gaussian(message: Message) -> bool:
    """Return whether a message's grid is Gaussian, whether regular or reduced."""
    return message.get("numberOfParallelsBetweenAPoleAndTheEquator") is not None


def is_part_of_circles(message: Message, lengths: np.ndarray, points: int) -> bool:
    """Return whether a reduced Gaussian grid is regional, and has about `points` points between its two longitudes.

    `lengths` are the numbers of points on the whole circles of latitude.
    """
    west = message.get("longitudeOfFirstGridPointInDegrees", float)
    east = message.get("longitudeOfLastGridPointInDegrees", float)
    span = east - west if east >= west else (east - west) % 360
    if west == 0 and span + 360 / lengths.max() >= 360 - _ANGLE_PRECISION:  # the grid goes round the globe
        return False
    expected_points = lengths.sum() * min(span, 360) / 360
    tolerance = 2 * len(lengths)  # producers differ in how they round the two ends of a row
    return bool(abs(points - expected_points) <= tolerance)


def runs_past_the_south_pole(message: Message) -> bool:
    """Return whether ecCodes would read past its table of latitudes for a reduced Gaussian grid.

    It counts the rows southwards from the first, whichever way the grid runs.
    """
    if not (is_gaussian(message) and message.get("PLPresent")):
        return False
    latitudes = gaussian_latitudes(message.get("numberOfParallelsBetweenAPoleAndTheEquator"))
    first_latitude = message.get("latitudeOfFirstGridPointInDegrees", float)
    first_row = np.abs(latitudes - first_latitude).argmin()
    return bool(first_row + message.get("Nj") > len(latitudes))
