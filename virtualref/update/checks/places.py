"""Deciding whether the latitudes and longitudes of two GRIB files differ only by the precision of GRIB's headers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from virtualref.table.align import Align
from virtualref.table.map_coordinates import GridCoordinates, grib_grids
from virtualref.table.records import FileRecord

# These three errors are in degrees of a great circle.
_ERROR_AT_FIRST_POINT = 1.5e-3  # edition 1 truncates its latitude and its longitude to a thousandth of a degree
_ERROR_FOR_EACH_STEP = 1e-5  # it truncates the spacing of a projected grid to a metre
_ERROR_OF_ARITHMETIC = 1e-9
_SHARE_OF_SPACING = 0.1


class Places(NamedTuple):
    """Points on the Earth, in degrees. For one axis of a regular grid, the other coordinate is zero."""

    latitude: np.ndarray
    longitude: np.ndarray

    def select(self, key: tuple[slice, ...]) -> "Places":
        """Return the points within the given slices."""
        return Places(self.latitude[key], self.longitude[key])


class SharedPlaces:
    """Compares the static latitudes and longitudes of GRIB files as points on the Earth.

    Parameters
    ----------
    read
        Returns the values of the variable at some path in the file of a record.
    """

    def __init__(self, align: Align, read: Callable[[str, FileRecord], np.ndarray]) -> None:
        self._align = align
        self._read_values = read
        self._verdicts: dict[object, bool] = {}  # a feed has few grids, and comparing a large one takes a second

    def agree(self, path: str, record: FileRecord, other: FileRecord) -> bool:
        """Return whether a variable has the latitudes or the longitudes of the same GRIB grid in two files."""
        grid = _grid_with(path, record)
        other_grid = _grid_with(path, other)
        if grid is None or other_grid is None:
            return False
        paths = tuple(place for place in grid.places if self._is_compared_with(place, path, record, other))
        if path not in paths:
            return False
        key = (paths, _storage_key(paths, record), _storage_key(paths, other))
        if key not in self._verdicts:
            places = self._read_places(grid, paths, record)
            other_places = self._read_places(other_grid, paths, other)
            self._verdicts[key] = _are_same_places(places, other_places)
        return self._verdicts[key]

    def _is_compared_with(self, coordinate: str, path: str, *records: FileRecord) -> bool:
        """Return whether, in all the records, a coordinate is static, is checked and has the dimensions of `path`."""
        return all(
            self._align.along(record.schema).get(coordinate) == ()
            and not self._align.is_unchecked(record.schema, coordinate)
            and record.schema.variables[coordinate].dims == record.schema.variables[path].dims
            for record in records
        )

    def _read_places(self, grid: GridCoordinates, paths: tuple[str, ...], record: FileRecord) -> Places:
        """Read a file's points from `paths`, which are those of its grid's latitudes, its longitudes or both."""
        values = [self._read_values(path, record) for path in paths]
        if len(values) == 2:
            return Places(latitude=values[0], longitude=values[1])
        zeros = np.zeros_like(values[0])
        if paths[0] == grid.latitude:
            return Places(latitude=values[0], longitude=zeros)
        return Places(latitude=zeros, longitude=values[0])


def _grid_with(path: str, record: FileRecord) -> GridCoordinates | None:
    """Return the GRIB grid of a file whose latitudes or longitudes are at `path`, or None if there is none."""
    return next((grid for grid in grib_grids(record.schema) if path in grid.places), None)


def _storage_key(paths: tuple[str, ...], record: FileRecord) -> object:
    """Return a value that is equal for files in which some coordinates are stored alike."""
    return record.schema, *((record.table_bytes(path), record.encodings[path]) for path in paths)


def _are_same_places(places: Places, other: Places) -> bool:
    """Return whether two grids agree, where both have points, within GRIB's precision and a tenth of their spacing."""
    common = tuple(slice(min(lengths)) for lengths in zip(places.latitude.shape, other.latitude.shape, strict=True))
    places = places.select(common)
    other = other.select(common)
    if all(map(np.array_equal, places, other)):
        return True
    is_missing = np.isnan(places.latitude + places.longitude)
    if not np.array_equal(is_missing, np.isnan(other.latitude + other.longitude)):
        return False
    distances = _distances(places, other)
    if not distances.size or distances.max() <= _ERROR_OF_ARITHMETIC:
        return True
    steps = max(places.latitude.shape) if places.latitude.ndim == 2 else 0
    largest_error = 2 * _ERROR_AT_FIRST_POINT + steps * _ERROR_FOR_EACH_STEP
    farthest_allowed = min(largest_error, _SHARE_OF_SPACING * _spacing(other))
    return bool(distances.min() <= _ERROR_AT_FIRST_POINT and distances.max() <= farthest_allowed)


def _distances(places: Places, other: Places) -> np.ndarray:
    """Return how many degrees apart each pair of points is, by a formula that is accurate for points close together."""
    narrowing = np.sqrt(np.abs(np.cos(np.radians(places.latitude)) * np.cos(np.radians(other.latitude))))
    across = np.degrees(2 * np.sin(np.radians(places.longitude - other.longitude) / 2)) * narrowing
    distances = np.ravel(np.hypot(places.latitude - other.latitude, across))
    return distances[~np.isnan(distances)]


def _spacing(places: Places) -> float:
    """Return the median distance between neighbours along the finer axis of a grid, or 0 for a single point."""
    medians = []
    for axis in range(places.latitude.ndim):
        leading = (slice(None),) * axis
        distances = _distances(places.select((*leading, slice(1, None))), places.select((*leading, slice(-1))))
        if distances.size:
            medians.append(float(np.median(distances)))
    return min(medians, default=0.0)
