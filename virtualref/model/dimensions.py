"""Which coordinate variable an axis has, where only names can tell."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol

from virtualref.model.stored import Attrs, StoredArray, ancestors, join_path, split_path

is_phony = re.compile(r"phony_dim_[0-9]+").fullmatch  # the name that a nameless axis is given


class Shaped(Protocol):
    @property
    def dims(self) -> tuple[str, ...]: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


def is_index(path: str, array: Shaped) -> bool:
    """Whether an array is the coordinate variable of its one dimension."""
    return array.dims == (split_path(path)[1],)


def in_scope(path: str, name: str) -> Iterator[str]:
    """The paths that `name` may stand for, seen from the variable at `path`: in its group, then in those above."""
    return (join_path(group, name) for group in ancestors(path))


def resolve_name(path: str, name: str) -> Iterator[str]:
    """Yield the paths that a name in an attribute may stand for, the likeliest first. CF allows a name or a path."""
    if "/" in name:
        yield posixpath.normpath(posixpath.join("/", split_path(path)[0], name)).lstrip("/")
    elif name:
        yield from in_scope(path, name)


def grid_mappings(path: str, attrs: Attrs) -> Iterator[str]:
    """Yield the paths that a variable's grid mapping may have, the likeliest first."""
    name = attrs["grid_mapping"].partition(":")[0].strip() if isinstance(attrs.get("grid_mapping"), str) else ""
    return resolve_name(path, name)


def coordinates_by_name(path: str, arrays: Mapping[str, Shaped]) -> tuple[str, ...]:
    """For each axis of an array, the nearest coordinate of its name if that has its length, or else ""."""

    def nearest(paths: Iterable[str], dim: str, length: int) -> str:
        found = next((other for other in paths if other in arrays and arrays[other].dims == (dim,)), "")
        return found if found and arrays[found].shape == (length,) else ""

    array = arrays[path]
    return tuple(nearest(in_scope(path, dim), dim, length) for dim, length in zip(array.dims, array.shape, strict=True))


def with_coordinates(arrays: Mapping[str, StoredArray]) -> dict[str, StoredArray]:
    """With `coordinates` filled in by name, for a format whose dimensions have nothing but names."""
    return {
        path: replace(array, coordinates=coordinates_by_name(path, arrays)) if array.coordinates is None else array
        for path, array in arrays.items()
    }
