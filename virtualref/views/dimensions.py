"""What a variable's dimensions stand for: lead times, members, levels, or places on the ground."""

import re
from collections.abc import Mapping

from virtualref.model.conventions import is_horizontal, is_lead_name, is_level_or_member, is_member_name
from virtualref.model.dimensions import in_scope
from virtualref.model.stored import split_path
from virtualref.model.virtual import VirtualArray
from virtualref.views.labels import is_dates, is_durations

Arrays = Mapping[str, VirtualArray]  # by path

_is_level_name = re.compile(
    r"(?i)z|(\w*_)?(p?lev(el)?s?|layer|pressure|height|depth|altitude|sigma|hybrid)\d*(_\w*)?|isobaric\w*"
).fullmatch
_PRESSURE_UNITS = ("Pa", "hPa", "kPa", "mb", "mbar", "millibar", "millibars", "dbar")


def index_of(arrays: Arrays, path: str, dim: str) -> VirtualArray | None:
    """Return the coordinate of one of a variable's dimensions, from its own group or the nearest above it."""
    for candidate in in_scope(path, dim):
        if candidate in arrays:
            return arrays[candidate]
    return None


def is_level_or_member_dim(arrays: Arrays, path: str, dim: str) -> bool:
    """Return whether a dimension's name or coordinate shows that it is vertical, or counts an ensemble's members."""
    if _is_level_name(dim) or is_member_name(dim):
        return True
    index = index_of(arrays, path, dim)
    if index is None:
        return False
    return is_level_or_member(index.attrs) or str(index.attrs.get("units")) in _PRESSURE_UNITS


def stacking_dims(arrays: Arrays, combined: tuple[str, ...]) -> dict[str, list[str]]:
    """Return, by path, the dimensions along which each array is a stack of fields, other than the `combined` ones.

    A field is one map, such as the temperature at one level and lead time. An array's remaining dimensions span one
    field, which counts as present even if some of its tiles were never written.
    """
    horizontal_coordinates = [path for path, array in arrays.items() if _is_horizontal_coordinate(path, array)]
    return {path: _stacking_dims_of(arrays, path, combined, horizontal_coordinates) for path in arrays}


def _stacking_dims_of(
    arrays: Arrays, path: str, combined: tuple[str, ...], horizontal_coordinates: list[str]
) -> list[str]:
    """Return the dimensions of one array that are neither combine dimensions nor those of its horizontal grid."""
    array = arrays[path]
    dims = [dim for dim in array.dims if dim not in combined and array.dims.count(dim) == 1]
    undecided = [dim for dim in dims if not _is_known_to_stack(arrays, path, dim)]
    horizontal = {dim for dim in array.dims if is_horizontal(dim, {})}
    for coordinate in horizontal_coordinates:
        if coordinate != path and coordinate in in_scope(path, split_path(coordinate)[1]):
            horizontal.update(arrays[coordinate].dims[-2:])
    if horizontal.isdisjoint(array.dims):
        # By convention the last two are the grid. But a grid is not stored with a chunk for each of its labels.
        horizontal = {dim for dim in undecided[-2:] if not _has_a_chunk_for_each_label(arrays, path, dim)}
    grid_dims = horizontal.intersection(undecided)
    return [dim for dim in dims if dim not in grid_dims]


def _is_known_to_stack(arrays: Arrays, path: str, dim: str) -> bool:
    """Return whether a variable's dimension is recognisably one of times, lead times, levels or members."""
    if is_lead_name(dim) or is_level_or_member_dim(arrays, path, dim):
        return True
    index = index_of(arrays, path, dim)
    return index is not None and (is_dates(index) or is_durations(index))


def _is_horizontal_coordinate(path: str, array: VirtualArray) -> bool:
    """Return whether an array is a latitude, a longitude, an x or a y."""
    return is_horizontal(path, array.attrs) or str(array.attrs.get("units")) in ("degrees_east", "degrees_north")


def _has_a_chunk_for_each_label(arrays: Arrays, path: str, dim: str) -> bool:
    """Return whether a variable's dimension has a coordinate, and is stored in chunks of length 1."""
    array = arrays[path]
    return array.chunks[array.dims.index(dim)] == 1 and index_of(arrays, path, dim) is not None
