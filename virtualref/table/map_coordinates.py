"""The x, y and grid mapping of a GRIB grid, which state in other terms what its latitudes and longitudes do.

So files are compared by their latitudes and longitudes alone, and what the settings say of those holds for all five.
Files that were appended under catalog format 2 have no others.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from virtualref.model.linking import unchanged, with_names_replaced
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray, is_named, join_path, split_path
from virtualref.model.virtual import VirtualArray
from virtualref.table.schema import Schema
from virtualref.table.settings import Settings

_AXES = ("x", "y")
_PLACES = ("latitude", "longitude")
_MAPPING = "spatial_ref"


class GridCoordinates(NamedTuple):
    """The coordinates that a file has for one grid, by their paths after any `rename`."""

    group: str
    places: tuple[str, ...]  # the latitudes, and then the longitudes
    axes: tuple[str, ...]
    mapping: tuple[str, ...]
    dims: tuple[str, ...]  # of a field's rows and columns
    latitude: str  # or "", if it was dropped


class MapRoles(NamedTuple):
    implied: frozenset[str]  # the paths that need no comparison of their own
    left_out: frozenset[str]  # those that are not shown, since each file may lie elsewhere


@lru_cache(maxsize=256)
def grib_grids(schema: Schema) -> list[GridCoordinates]:
    """Return the grid of each group of a GRIB file, and none for another format."""
    if not _is_grib(schema.format):
        return []
    paths: dict[str, dict[str, str]] = defaultdict(dict)
    dims = {}
    for path, variable in schema.variables.items():
        group = split_path(path)[0]
        if variable.keys:
            dims[group] = variable.dims[-2:]
        else:
            paths[group][split_path(variable.dataset)[1]] = path
    return [
        GridCoordinates(
            group=group,
            places=_present(_PLACES, by_name),
            axes=_present(_AXES, by_name),
            mapping=_present([_MAPPING], by_name),
            dims=dims.get(group, ()),
            latitude=by_name.get("latitude", ""),
        )
        for group, by_name in paths.items()
    ]


def _is_grib(format_name: str) -> bool:
    return format_name.partition("/")[0] == "grib"  # its version and any compression follow


def _present(names: Iterable[str], paths: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(paths[name] for name in names if name in paths)


def is_map_axis(source: Source, coordinate: StoredArray) -> bool:
    """Tell whether a coordinate is the x or the y of a GRIB grid."""
    return _is_grib(source.format) and split_path(coordinate.dataset)[1] in _AXES


def map_roles(schema: Schema, settings: Settings) -> MapRoles:
    """Decide what becomes of the x, y and grid mapping of each of a file's grids."""
    implied: set[str] = set()
    left_out: set[str] = set()
    for grid in grib_grids(schema):
        is_mosaic = any(dim in settings.dims for dim in grid.dims)
        if is_mosaic or any(is_named(path, settings.expand) for path in grid.axes):
            continue  # each file's own x and y are kept, so all must be in one CRS
        shared = [path for path in grid.places if not is_named(path, (*settings.expand, *settings.drop_variables))]
        if len(shared) < len(_PLACES):
            left_out.update(grid.axes, grid.mapping)
        elif any(dim in settings.ragged for dim in grid.dims):
            implied.update(grid.axes)  # they may come from different files, so the CRS is compared
        else:
            implied.update(grid.axes, grid.mapping)
    return MapRoles(frozenset(implied), frozenset(left_out))


def without_unfounded_maps(
    arrays: Mapping[str, VirtualArray], schemas: Iterable[Schema], settings: Settings
) -> dict[str, VirtualArray]:
    """Return a dataset's arrays without the maps that may not hold for all its files, and without the links to them.

    `schemas` are those of its files, in their order of arrival.
    """
    unfounded: set[str] = set()
    suppliers: dict[str, GridCoordinates] = {}  # by the path of each latitude and longitude, the grid that is shown
    for schema in schemas:
        unfounded |= map_roles(schema, settings).left_out
        for grid in grib_grids(schema):
            has_no_map = [path for path in grid.places if not suppliers.setdefault(path, grid).axes]
            is_unchecked = any(is_named(path, settings.identical) for path in has_no_map)
            is_too_short = any(path in arrays and arrays[path].has_gaps for path in grid.axes)
            if grid.axes and has_no_map and (is_unchecked or is_too_short):
                unfounded.update(grid.axes, grid.mapping)
    if not unfounded:
        return dict(arrays)
    return {path: _unlinked(array, unfounded) for path, array in arrays.items() if path not in unfounded}


def _unlinked(array: VirtualArray, paths: set[str]) -> VirtualArray:
    remaining = partial(_remaining_name, split_path(array.name)[0], paths)
    return replace(array, attrs=with_names_replaced(array.attrs, variable=remaining, dimension=unchanged))


def _remaining_name(group: str, gone: set[str], name: str) -> str:
    return "" if join_path(group, name) in gone else name
