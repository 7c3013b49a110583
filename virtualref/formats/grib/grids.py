"""A field's grid, as dimensions and coordinates."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from virtualref.formats.describing import Decoder, computed, inline
from virtualref.formats.grib.grid_sizes import grid_message, size_of_grid
from virtualref.formats.grib.library import Message
from virtualref.formats.grib.messages import GribField, damaged
from virtualref.formats.grib.places import check_placeable, coordinates, is_column_major, is_listed, listed
from virtualref.formats.grib.projections import Map, has_map, map_of, steps_of
from virtualref.formats.grid_mappings import grid_mapping_attributes
from virtualref.model.georeference import UPRIGHT, Transform
from virtualref.model.grid_definitions import PLACED
from virtualref.model.semantic_attrs import DEFINITION, TRANSFORM
from virtualref.model.stored import StoredArray

GRID_MAPPING = "spatial_ref"  # rioxarray's name, which it finds even for a variable that does not name it
_MOST_PADDING_BITS = 15  # after a bitmap or the values, in edition 1
_ATTRS = {
    "latitude": {"units": "degrees_north", "standard_name": "latitude", "long_name": "latitude"},
    "longitude": {"units": "degrees_east", "standard_name": "longitude", "long_name": "longitude"},
}
_PROJECTED_ATTRS = {
    "x": {"units": "m", "standard_name": "projection_x_coordinate", "long_name": "x coordinate of projection"},
    "y": {"units": "m", "standard_name": "projection_y_coordinate", "long_name": "y coordinate of projection"},
}
_ROTATED_ATTRS = {
    "x": {"units": "degrees", "standard_name": "grid_longitude", "long_name": "longitude in rotated pole grid"},
    "y": {"units": "degrees", "standard_name": "grid_latitude", "long_name": "latitude in rotated pole grid"},
}


class GribGrid(NamedTuple):
    name: str  # equal for grids that have the same points in the same order
    type: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    is_transposed: bool  # whether a field's points are stored column by column
    decoder: Decoder
    coordinates: Mapping[str, StoredArray]
    definition: str  # see model/grid_definitions.py
    attrs: Mapping[str, str]
    message: bytes  # which has this grid, and nothing else
    section: bytes  # the part of that message which defines it


def grid_of(field: GribField) -> GribGrid:
    """Return a field's grid. Raises ValueError if that is damaged."""
    return _grid(grid_message(field.header, field.grid), field.grid)


def check_counts(fields: Sequence[tuple[GribField, GribGrid]]) -> None:
    """Raise ValueError for a field of edition 1 whose number of values shows that its grid or its length is damaged.

    One that may only have miscounted its padding fails when it is read, provided that another field bears out its grid.
    """
    borne_out = set()
    misfits = []
    for field, grid in fields:
        points = grid.decoder.settings["points"]
        if field.points == points:
            borne_out.add(grid.name)
        elif field.points:
            misfits.append((field, grid.name, points))
    for field, name, points in misfits:
        if name not in borne_out or abs(field.points - points) > _MOST_PADDING_BITS:
            raise damaged(field.start, f"it has {field.points} values for {points} points")


def group_names(grids: Iterable[GribGrid]) -> dict[str, str]:
    """Return the group for each of a file's grids, by the grid's name. A single grid lies in the root.

    Catalogs hold these names, which hash ecCodes' places. That is too slow to do for every file, and it does not tell
    apart two maps that differ only in their direction, so those go by their own names.
    """
    distinct = {grid.name: grid for grid in grids}
    if len(distinct) < 2:
        return dict.fromkeys(distinct, "")
    groups = {name: _name_by_places(grid.message, grid.section) for name, grid in distinct.items()}
    counts = Counter(groups.values())
    return {name: group if counts[group] == 1 else name for name, group in groups.items()}


@lru_cache(maxsize=64)
def _grid(data: bytes, section: bytes) -> GribGrid:
    grid = _without_coordinates(data, section)
    with Message(data) as message:
        is_listed_by_eccodes = is_listed(message)
        has_projection = grid.type.startswith(("lambert", "polar_", "mercator"))
        projection = (message.get("projString", str) or "") if has_projection else ""
        grid_map = _map_if_valid(message) if has_map(message) and len(grid.dims) == 2 else None
        steps = steps_of(message) if grid_map else None
    grid = _with_map(grid, grid_map, steps) if grid_map else _with_places(grid)
    if grid_map and projection:  # files of another projection are never combined with it
        grid = grid._replace(attrs={**grid.attrs, "GRIB_projString": grid_map.crs})
    if not (grid.coordinates and is_listed_by_eccodes):
        name = _name(grid, [section or data])
        return grid._replace(name=name, definition=f"grid {name} {PLACED}" if grid_map else f"grid {name}")
    if grid_map:
        name = _name(grid, [grid_map.crs.encode(), grid_map.x, grid_map.y])
    else:
        name = _name(grid, [coordinates(data, f"{key}s", size_of_grid(data).points) for key in _ATTRS])
    return grid._replace(name=name, definition=projection or (PLACED if grid_map else ""))


def _without_coordinates(data: bytes, section: bytes) -> GribGrid:
    points = size_of_grid(data).points
    with Message(data) as message:
        grid_type = message.get("gridType", str) or "unknown"
        columns = message.get("Nx") or 0
        rows = message.get("Ny") or 0
        is_rectangle = columns * rows == points
        is_transposed = is_rectangle and is_column_major(message)
        settings = {"points": points}
        if is_rectangle and message.get("alternativeRowScanning"):
            settings["row"] = rows if is_transposed else columns
    dims = ("y", "x") if is_rectangle else ("values",)
    shape = (rows, columns) if is_rectangle else (points,)
    attrs = {"GRIB_gridType": grid_type}
    return GribGrid("", grid_type, dims, shape, is_transposed, Decoder("grib", settings), {}, "", attrs, data, section)


def _map_if_valid(message: Message) -> Map | None:
    """Return None for parameters that place no grid, or put all its columns or rows at one place."""
    with suppress(ValueError):
        check_placeable(message)
        grid_map = map_of(message)
        if np.diff(grid_map.x).all() and np.diff(grid_map.y).all():
            return grid_map
    return None


def _with_map(grid: GribGrid, grid_map: Map, steps: tuple[float, float] | None) -> GribGrid:
    attrs = _ROTATED_ATTRS if grid_map.is_rotated else _PROJECTED_ATTRS
    mapping = {**grid_mapping_attributes(grid_map.crs), **grid_map.parameters, DEFINITION: UPRIGHT}
    if steps and 1 in grid.shape:  # readers cannot work out its transform from its coordinates
        mapping[TRANSFORM] = Transform.from_first_centre(grid_map.x[0], grid_map.y[0], *steps).to_text()
    # Through x the grid mapping is a coordinate even of a catalog whose first file's variables do not list it.
    arrays = {
        "x": inline(["x"], grid_map.x, {**attrs["x"], "axis": "X", "coordinates": GRID_MAPPING}),
        "y": inline(["y"], grid_map.y, {**attrs["y"], "axis": "Y"}),
        **_computed_places(grid),
        GRID_MAPPING: inline([], np.int64(0), mapping),
    }
    return grid._replace(coordinates=arrays, attrs={**grid.attrs, "grid_mapping": GRID_MAPPING})


def _with_places(grid: GribGrid) -> GribGrid:
    """Add the latitudes and longitudes, if they are known. Those of a regular grid become its dimensions."""
    points = grid.decoder.settings["points"]
    try:
        latitude, longitude = (coordinates(grid.message, f"{name}s", points) for name in _ATTRS)
    except ValueError:
        return grid
    if grid.type.startswith("regular_") and len(grid.dims) == 2:
        latitude = latitude.reshape(grid.shape, order="F" if grid.is_transposed else "C")
        longitude = longitude.reshape(grid.shape, order="F" if grid.is_transposed else "C")
        if (latitude == latitude[:, :1]).all() and (longitude == longitude[:1]).all():
            axes = {"latitude": latitude[:, 0].copy(), "longitude": longitude[0].copy()}
            arrays = {name: inline([name], values, _ATTRS[name]) for name, values in axes.items()}
            return grid._replace(dims=tuple(axes), coordinates=arrays)
    return grid._replace(coordinates=_computed_places(grid))


def _computed_places(grid: GribGrid) -> dict[str, StoredArray]:
    """Return latitudes and longitudes that are worked out when they are read."""
    dims = grid.dims[::-1] if grid.is_transposed else grid.dims
    shape = grid.shape[::-1] if grid.is_transposed else grid.shape
    arrays = {}
    for name, attrs in _ATTRS.items():
        decoder = Decoder("grib", {"points": grid.decoder.settings["points"], "coordinate": f"{name}s"})
        arrays[name] = computed(dims, shape, "f8", grid.message, decoder, attrs)
    return arrays


@lru_cache(maxsize=64)
def _name_by_places(data: bytes, section: bytes) -> str:
    grid = _without_coordinates(data, section)
    with suppress(ValueError), Message(data) as message:
        if has_map(message):
            map_of(message)  # ecCodes frees memory twice where it fails on a projection's parameters
        latitudes, longitudes = (listed(message, f"{name}s", grid.decoder.settings["points"]) for name in _ATTRS)
        if latitudes is not None and longitudes is not None:
            return _name(grid, [latitudes, longitudes])
    return _name(grid, [section or data])


def _name(grid: GribGrid, parts: Iterable[bytes | np.ndarray]) -> str:
    """Name a grid by its type, its shape, and a hash of the order of its points and of `parts`."""
    alternation = {name: value for name, value in grid.decoder.settings.items() if name == "row"}
    digest = hashlib.sha256(repr((grid.shape, grid.is_transposed, alternation)).encode())
    for part in parts:
        digest.update(memoryview(part))
    return f"{grid.type}_{'x'.join(map(str, grid.shape[::-1]))}_{digest.hexdigest()[:6]}"
