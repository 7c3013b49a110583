"""Reduced grids, which list the length of each row. A part of a Gaussian one lists the lengths of whole circles."""

import numpy as np

from virtualref.formats.grib.library import Message, gaussian_latitudes

_PRECISION = 1e-3  # of an angle in edition 1, in degrees


def row_lengths(message: Message) -> np.ndarray | None:
    """Return None for a grid that lists none."""
    return message.array("pl", int) if message.get("PLPresent") else None


def is_gaussian(message: Message) -> bool:
    return message.get("numberOfParallelsBetweenAPoleAndTheEquator") is not None


def is_part_of_circles(message: Message, lengths: np.ndarray, points: int) -> bool:
    """Tell whether a Gaussian grid's longitudes cut about so many points out of its circles of latitude."""
    west = message.get("longitudeOfFirstGridPointInDegrees", float)
    east = message.get("longitudeOfLastGridPointInDegrees", float)
    span = east - west if east >= west else (east - west) % 360
    if west == 0 and span + 360 / lengths.max() >= 360 - _PRECISION:
        return False
    # Producers differ in how they round the two ends of a row.
    return bool(abs(points - lengths.sum() * min(span, 360) / 360) <= 2 * len(lengths))


def runs_past_the_south_pole(message: Message) -> bool:
    """Tell whether ecCodes, which counts a reduced Gaussian grid's rows southwards, would run off its table."""
    if not (is_gaussian(message) and message.get("PLPresent")):
        return False
    latitudes = gaussian_latitudes(message.get("numberOfParallelsBetweenAPoleAndTheEquator"))
    first = message.get("latitudeOfFirstGridPointInDegrees", float)
    first_row = np.abs(latitudes - first).argmin()
    return bool(first_row + message.get("Nj") > len(latitudes))
