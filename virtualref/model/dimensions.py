"""Finding the variables that a name refers to, such as the coordinate of a dimension, in a tree of groups."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Protocol

from virtualref.model.stored import Attrs, StoredArray, ancestors, join_path, split_path

_PHONY_NAME = re.compile(r"phony_dim_[0-9]+")


class Shaped(Protocol):
    """Any array, or description of an array, that has named dimensions and a shape."""

    @property
    def dims(self) -> tuple[str, ...]:
        """The name of each dimension."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""


def is_phony(dim: str) -> bool:
    """Return whether the name of a dimension was made up for an axis that has no name in its file."""
    return _PHONY_NAME.fullmatch(dim) is not None


def is_index(path: str, array: Shaped) -> bool:
    """Return whether an array is a dimension coordinate: it has one dimension, and is named after it."""
    return array.dims == (split_path(path)[1],)


def in_scope(path: str, name: str) -> Iterator[str]:
    """Yield the paths that a bare name may stand for, as seen from the variable at `path`.

    The name is looked for in the variable's own group first, and then in each group above it.

    >>> list(in_scope("model/surface/t", "time"))
    ['model/surface/time', 'model/time', 'time']
    """
    return (join_path(group, name) for group in ancestors(path))


def resolve_name(path: str, name: str) -> Iterator[str]:
    """Yield the paths that a name in an attribute of the variable at `path` may stand for, the likeliest first.

    CF allows a bare name, a relative path or an absolute path.
    """
    if "/" in name:
        group, _ = split_path(path)
        yield posixpath.normpath(posixpath.join("/", group, name)).lstrip("/")
    elif name:
        yield from in_scope(path, name)


def grid_mappings(path: str, attrs: Attrs) -> Iterator[str]:
    """Yield the paths at which the grid mapping of a variable may be, the likeliest first."""
    attribute = attrs.get("grid_mapping")
    if not isinstance(attribute, str):
        return iter(())
    first_name, _, _ = attribute.partition(":")  # CF's long form is "crs: x y"
    return resolve_name(path, first_name.strip())


def coordinates_by_name(path: str, arrays: Mapping[str, Shaped]) -> tuple[str, ...]:
    """Return the path of the coordinate of each axis of the array at `path`, or "" for an axis that has none.

    The coordinate is the nearest dimension coordinate with the axis's name, provided that it has the axis's length.
    """

    def find_coordinate(dim: str, length: int) -> str:
        """Return the path of the coordinate of one axis, or "" if it has none."""
        for candidate in in_scope(path, dim):
            if candidate in arrays and arrays[candidate].dims == (dim,):
                return candidate if arrays[candidate].shape == (length,) else ""
        return ""

    array = arrays[path]
    return tuple(find_coordinate(dim, length) for dim, length in zip(array.dims, array.shape, strict=True))


def with_coordinates(arrays: Mapping[str, StoredArray]) -> dict[str, StoredArray]:
    """Return a file's arrays with `StoredArray.coordinates` filled in by name, wherever the format has left it open."""
    completed = dict(arrays)
    for path, array in arrays.items():
        if array.coordinates is None:
            completed[path] = replace(array, coordinates=coordinates_by_name(path, arrays))
    return completed
