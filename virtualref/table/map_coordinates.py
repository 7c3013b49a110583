"""The x, y and grid mapping of a GRIB grid, which together are its *map*.

The map only restates the grid's latitudes and longitudes. So files are compared by those alone, and what the settings
say about those also holds for the map. Files that were appended under catalog format 2 have no map.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from virtualref.formats.traits import traits_of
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
    axes: tuple[str, ...]  # x, and then y
    mapping: tuple[str, ...]  # the grid mapping, if there is one
    dims: tuple[str, ...]  # of a field's rows and columns
    latitude: str  # or "", if it was dropped


class MapRoles(NamedTuple):
    """What becomes of the x, y and grid mapping of a file's grids. Those in neither set are ordinary variables."""

    implied: frozenset[str]  # the paths that need no comparison of their own
    left_out: frozenset[str]  # the paths that are not shown, because each file may lie elsewhere


@lru_cache(maxsize=256)
def grib_grids(schema: Schema) -> list[GridCoordinates]:
    """Return the grid of each group of a GRIB file. For a format whose map is not derived, the list is empty."""
    if not traits_of(schema.format).has_derived_map:
        return []
    paths: dict[str, dict[str, str]] = defaultdict(dict)
    dims = {}
    for path, variable in schema.variables.items():
        group = split_path(path)[0]
        if variable.parameter_ids:
            dims[group] = variable.dims[-2:]
        else:
            paths[group][split_path(variable.dataset)[1]] = path
    return [
        GridCoordinates(
            group=group,
            places=_paths_of(_PLACES, by_name),
            axes=_paths_of(_AXES, by_name),
            mapping=_paths_of([_MAPPING], by_name),
            dims=dims.get(group, ()),
            latitude=by_name.get("latitude", ""),
        )
        for group, by_name in paths.items()
    ]


def _paths_of(names: Iterable[str], paths: Mapping[str, str]) -> tuple[str, ...]:
    """Return the paths of those of the given coordinates that a group has. `paths` is by their names in the file."""
    return tuple(paths[name] for name in names if name in paths)


def is_map_axis(source: Source, coordinate: StoredArray) -> bool:
    """Return whether a coordinate is the x or the y of a GRIB grid."""
    return traits_of(source.format).has_derived_map and split_path(coordinate.dataset)[1] in _AXES


def map_roles(schema: Schema, settings: Settings) -> MapRoles:
    """Decide what becomes of the x, y and grid mapping of each of a file's grids."""
    implied: set[str] = set()
    left_out: set[str] = set()
    for grid in grib_grids(schema):
        is_mosaic = any(dim in settings.dims for dim in grid.dims)
        if is_mosaic or any(is_named(path, settings.expand) for path in grid.axes):
            continue  # each file's own x and y are kept, so all must be in one CRS
        not_shared = (*settings.expand, *settings.drop_variables)
        shared = [path for path in grid.places if not is_named(path, not_shared)]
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
            for path in grid.places:
                suppliers.setdefault(path, grid)
            supplied_without_map = [path for path in grid.places if not suppliers[path].axes]
            is_unchecked = any(is_named(path, settings.identical) for path in supplied_without_map)
            is_too_short = any(path in arrays and arrays[path].has_gaps for path in grid.axes)
            if grid.axes and supplied_without_map and (is_unchecked or is_too_short):
                unfounded.update(grid.axes, grid.mapping)
    if not unfounded:
        return dict(arrays)
    return {path: _without_links(array, unfounded) for path, array in arrays.items() if path not in unfounded}


def _without_links(array: VirtualArray, paths: set[str]) -> VirtualArray:
    """Return an array whose attributes, such as `coordinates`, do not name any of these paths."""
    remaining = partial(_remaining_name, split_path(array.name)[0], paths)
    return replace(array, attrs=with_names_replaced(array.attrs, variable=remaining, dimension=unchanged))


def _remaining_name(group: str, removed: set[str], name: str) -> str:
    """Return a name that an attribute in a group refers to, or "" if that variable has been removed."""
    return "" if join_path(group, name) in removed else name
