"""Whether the latitudes and longitudes of two GRIB files differ only by the precision in which GRIB states a grid."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from virtualref.table.align import Align
from virtualref.table.map_coordinates import GridCoordinates, grib_grids
from virtualref.table.records import FileRecord

# All are degrees of a great circle.
_AT_FIRST_POINT = 1.5e-3  # edition 1 cuts off its latitude and its longitude at a thousandth of a degree
_FOR_EACH_STEP = 1e-5  # and a projected grid's spacing at a metre
_ARITHMETIC = 1e-9
_SHARE_OF_SPACING = 0.1


class Places(NamedTuple):
    """Points in degrees. For one axis of a regular grid, the other coordinate is zero."""

    latitude: np.ndarray
    longitude: np.ndarray

    def part(self, key: tuple[slice, ...]) -> "Places":
        return Places(self.latitude[key], self.longitude[key])


class SharedPlaces:
    """Compares the static latitudes and longitudes of GRIB files as points on the Earth."""

    def __init__(self, align: Align, read: Callable[[str, FileRecord], np.ndarray]) -> None:
        self._align = align
        self._read_values = read
        self._verdicts: dict[object, bool] = {}  # a feed has few grids, and a large one takes a second

    def agree(self, path: str, record: FileRecord, other: FileRecord) -> bool:
        """Tell whether a variable has the latitudes or the longitudes of one GRIB grid in two files."""
        grid = _grid_with(path, record)
        other_grid = _grid_with(path, other)
        if grid is None or other_grid is None:
            return False
        paths = tuple(place for place in grid.places if self._goes_with(place, path, record, other))
        if path not in paths:
            return False
        key = (paths, _identity(paths, record), _identity(paths, other))
        if key not in self._verdicts:
            places = self._read(grid, paths, record)
            self._verdicts[key] = _are_same_places(places, self._read(other_grid, paths, other))
        return self._verdicts[key]

    def _goes_with(self, place: str, path: str, *records: FileRecord) -> bool:
        """Tell whether a coordinate is static, is to be compared, and has a value for each one of `path`."""
        return all(
            self._align.along(record.schema).get(place) == ()
            and not self._align.is_unchecked(record.schema, place)
            and record.schema.variables[place].dims == record.schema.variables[path].dims
            for record in records
        )

    def _read(self, grid: GridCoordinates, paths: tuple[str, ...], record: FileRecord) -> Places:
        values = [self._read_values(path, record) for path in paths]
        if len(values) == 2:
            return Places(*values)
        zeros = np.zeros_like(values[0])
        return Places(values[0], zeros) if paths[0] == grid.latitude else Places(zeros, values[0])


def _grid_with(path: str, record: FileRecord) -> GridCoordinates | None:
    return next((grid for grid in grib_grids(record.schema) if path in grid.places), None)


def _identity(paths: tuple[str, ...], record: FileRecord) -> object:
    """Return what is equal for files whose coordinates are stored alike."""
    return record.schema, *((record.table_bytes(path), record.encodings[path]) for path in paths)


def _are_same_places(one: Places, other: Places) -> bool:
    """Tell whether two grids agree, where both have points, within GRIB's precision and a tenth of their spacing."""
    common = tuple(slice(min(lengths)) for lengths in zip(one.latitude.shape, other.latitude.shape, strict=True))
    one = one.part(common)
    other = other.part(common)
    if all(map(np.array_equal, one, other)):
        return True
    if not np.array_equal(np.isnan(one.latitude + one.longitude), np.isnan(other.latitude + other.longitude)):
        return False
    distances = _distances(one, other)
    if not distances.size or distances.max() <= _ARITHMETIC:
        return True
    steps = max(one.latitude.shape) if one.latitude.ndim == 2 else 0
    farthest = min(2 * _AT_FIRST_POINT + steps * _FOR_EACH_STEP, _SHARE_OF_SPACING * _spacing(other))
    return bool(distances.min() <= _AT_FIRST_POINT and distances.max() <= farthest)


def _distances(one: Places, other: Places) -> np.ndarray:
    """Return how far apart each pair of points on the Earth is, by a formula that is exact for near ones."""
    narrowing = np.sqrt(np.abs(np.cos(np.radians(one.latitude)) * np.cos(np.radians(other.latitude))))
    across = np.degrees(2 * np.sin(np.radians(one.longitude - other.longitude) / 2)) * narrowing
    distances = np.ravel(np.hypot(one.latitude - other.latitude, across))
    return distances[~np.isnan(distances)]


def _spacing(places: Places) -> float:
    """Return the usual distance between neighbours along the finer axis, or 0 for a single point."""
    medians = []
    for axis in range(places.latitude.ndim):
        leading = (slice(None),) * axis
        distances = _distances(places.part((*leading, slice(1, None))), places.part((*leading, slice(-1))))
        if distances.size:
            medians.append(float(np.median(distances)))
    return min(medians, default=0.0)
