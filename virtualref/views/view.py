"""A view: which arrays of a dataset it has, and what is done to each. It holds no values and no references."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from virtualref.model.axis_map import NEW
from virtualref.model.chunks import Ints
from virtualref.model.layout import has_time_units
from virtualref.model.stored import Attrs, ancestors, is_named, join_path, split_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.views.take import is_covered, transpose

ArrayTransform = Callable[[VirtualArray], VirtualArray]  # it must be picklable
# For some files and a path, it gives the bytes of each file's chunk table and the key of each file's encoding.
ManifestLoader = Callable[[Ints, str], tuple[np.ndarray, np.ndarray]]


class Written(NamedTuple):
    """An array with pieces only where its files have written it. The pieces cannot be read."""

    array: VirtualArray
    sparse_dims: tuple[str, ...]  # along which some file has written only a part of it


class Recipe(NamedTuple):
    changes: tuple[ArrayTransform, ...] = ()
    made: VirtualArray | None = None  # what they start from, if that is not the whole's array of the same path


@dataclass(frozen=True, eq=False)
class View:
    recipes: Mapping[str, Recipe]  # by path
    groups: tuple[str, ...]
    dims: tuple[str, ...]  # along which it goes from file to file
    fields: frozenset[str]  # the data variables that its files are for
    coordinates: frozenset[str]

    @classmethod
    def whole(cls, root: Group, dims: tuple[str, ...], others: tuple[str, ...]) -> "View":
        """`others` names the data variables that only go with the fields."""
        arrays = root.all_arrays()
        coordinates = {join_path(path, name) for path, group in root.walk() for name in coordinates_in(group)}
        data = {path for path, one in arrays.items() if one.role == "data" and (not dims or {*dims} & {*one.dims})}
        fields = {path for path in data - coordinates if not is_named(path, others)} or data
        groups = tuple(path for path, _ in root.walk())
        return cls(dict.fromkeys(arrays, Recipe()), groups, dims, frozenset(fields), frozenset(coordinates))

    def array(self, whole: Callable[[str], VirtualArray], path: str) -> VirtualArray:
        """`whole` gives the dataset's arrays by path."""
        changes, made = self.recipes[path]
        array = start = made or whole(path)
        for change in changes:
            array = change(array)
        if changes and array.has_gaps and start.pieces.axes and is_covered(array):  # only static pieces can overlap
            return replace(array, has_gaps=False)
        return array

    def group(self, whole: Group) -> Group:
        found = partial(self.array, whole.all_arrays().__getitem__)
        attrs = {path: group.attrs for path, group in whole.walk() if path in self.groups}
        return _marked(Group.from_paths({path: found(path) for path in self.recipes}, attrs), "", self.coordinates)


def _marked(group: Group, path: str, coordinates: frozenset[str]) -> Group:
    known = coordinates_in(group)
    names = tuple(name for name in group.arrays if join_path(path, name) in coordinates and name not in known)
    children = {name: _marked(child, join_path(path, name), coordinates) for name, child in group.groups.items()}
    return replace(group, groups=children, coordinates=names)


@dataclass(frozen=True, eq=False)
class ViewContext:
    """A dataset or a view of one, with all that it takes to make another view."""

    root: Group
    view: View
    reader: Reader
    written: Callable[[str], Written]  # by path, of the whole
    tables: ManifestLoader | None = None  # where files are combined
    _present: dict[str, VirtualArray] = field(default_factory=dict)

    @cached_property
    def arrays(self) -> dict[str, VirtualArray]:
        return self.root.all_arrays()

    @cached_property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Of each array as xarray shows it."""
        return _shown_dims({path: array.dims for path, array in self.arrays.items()}, self.arrays)

    @property
    def fields(self) -> list[str]:
        return [path for path in self.arrays if path in self.view.fields]

    def present(self, path: str) -> VirtualArray:
        """An array whose pieces are where it has values. They cannot be read."""
        if path not in self._present:
            self._present[path] = self.view.array(lambda _: self.written(path).array, path)
        return self._present[path]

    def sparse_dims(self, path: str) -> tuple[str, ...]:
        """Return the dimensions along which some file has written only some of a variable's fields."""
        return () if self.view.recipes[path].made else self.written(path).sparse_dims

    def changed(self, changes: Mapping[str, Iterable[ArrayTransform]], dims: Mapping[str, tuple[str, ...]]) -> View:
        """Only the arrays in `changes`, which then have those `dims`, characters and all."""
        recipes = {}
        shown = _shown_dims(dims, self.arrays)
        inherited = self._inherited_units(self.arrays.keys() - changes.keys())
        for path, own in changes.items():
            more = [*own, partial(_with_attrs, inherited[path])] if path in inherited else list(own)
            if shown[path] != dims[path] and self.dims[path] == self.arrays[path].dims:
                more.append(_with_characters)
            recipes[path] = self.view.recipes[path]._replace(changes=(*self.view.recipes[path].changes, *more))
        used = {dim for own in dims.values() for dim in own}
        return replace(self.view, recipes=recipes, dims=tuple(dim for dim in self.view.dims if dim in used))

    def _inherited_units(self, leaving: Iterable[str]) -> dict[str, Attrs]:
        """By path, what time bounds have from coordinates that are leaving."""
        parents = [self.arrays[path] for path in leaving if has_time_units(self.arrays[path].attrs)]
        return {
            join_path(split_path(parent.name)[0], parent.attrs["bounds"]): {
                name: parent.attrs[name] for name in ("units", "calendar") if name in parent.attrs
            }
            for parent in parents
            if isinstance(parent.attrs.get("bounds"), str)
        }


def _with_attrs(attrs: Attrs, array: VirtualArray) -> VirtualArray:
    return replace(array, attrs={**attrs, **array.attrs})


def _with_characters(array: VirtualArray) -> VirtualArray:
    """Single characters, as strings of length 1. Otherwise xarray would now join them along their last axis."""
    return transpose(array, [*range(len(array.dims)), NEW], (*array.dims, "string1"))


def _shown_dims(dims: Mapping[str, tuple[str, ...]], arrays: Mapping[str, VirtualArray]) -> dict[str, tuple[str, ...]]:
    """xarray joins characters along a last dimension that has no coordinate, and no other use."""
    used = {split_path(path) for path in dims}
    for path, own in dims.items():
        used.update((split_path(path)[0], dim) for dim in (own[:-1] if arrays[path].dtype.kind == "S" else own))
    return {
        path: own[:-1] if arrays[path].dtype == "S1" and own and (split_path(path)[0], own[-1]) not in used else own
        for path, own in dims.items()
    }


def coordinates_in(group: Group) -> set[str]:
    """The names that xarray makes coordinates: those of dimensions, and those that an attribute lists."""
    lists = [attrs.get("coordinates") for attrs in (group.attrs, *(array.attrs for array in group.arrays.values()))]
    named = {name for text in lists if isinstance(text, str) for name in text.split()}
    return group.arrays.keys() & {*named, *(dim for array in group.arrays.values() for dim in array.dims)}


def with_listed_coordinates(group: Group, above: frozenset[str] = frozenset()) -> Group:
    """For readers of an export: each `coordinates` attribute lists what the view has, and nothing that it lacks."""
    known = above | group.arrays.keys()
    unlisted = dict.fromkeys(group.coordinates)
    arrays = {}

    def listing(attrs: Attrs, added: Iterable[str]) -> Attrs:
        if not isinstance(old := attrs.get("coordinates", ""), str):
            return attrs
        names = [*(name for name in old.split() if name in known or "/" in name), *added]
        rest = {name: value for name, value in attrs.items() if name != "coordinates"}
        return attrs if names == old.split() else {**rest, "coordinates": " ".join(names)} if names else rest

    for name, array in group.arrays.items():
        own = [one for one in group.coordinates if {*group.arrays[one].dims} <= {*array.dims} and array.role == "data"]
        own = [one for one in own if name not in group.coordinates]
        arrays[name] = replace(array, attrs=listing(array.attrs, own))
        unlisted = {one: None for one in unlisted if one not in own}
    children = {name: with_listed_coordinates(child, known) for name, child in group.groups.items()}
    return Group(arrays, listing(group.attrs, unlisted), children)


def groups_of(paths: Iterable[str]) -> set[str]:
    """Those that hold the paths, and all above them."""
    return {"", *(group for path in paths for group in ancestors(path))}
