"""A view: which arrays of a dataset it has, and what is done to each. It holds no values and no references.

The dataset from which a view was made is called the *whole*. A view of a view is again a view of the whole.
"""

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
# For some files and a variable's path, it returns the bytes of each file's manifest and the key of each's encoding.
ManifestLoader = Callable[[Ints, str], tuple[np.ndarray, np.ndarray]]


class Written(NamedTuple):
    """An array cut down to the parts that its files have actually written.

    Attributes
    ----------
    array
        The array, with pieces only where it has values. They show where those are, and cannot be read.
    sparse_dims
        The dimensions along which some file has written only a part of it.
    """

    array: VirtualArray
    sparse_dims: tuple[str, ...]


class Recipe(NamedTuple):
    """How one array of a view is derived.

    Attributes
    ----------
    changes
        The transforms to apply, in order.
    made
        The array to start from, if the view has created one. With None, it is the whole's array of the same path.
    """

    changes: tuple[ArrayTransform, ...] = ()
    made: VirtualArray | None = None


@dataclass(frozen=True, eq=False)
class View:
    """A description of a part of a dataset, which is small enough to pickle.

    Attributes
    ----------
    recipes
        How each of its arrays is derived, by path.
    groups
        The paths of its groups.
    dims
        The dimensions along which it passes from file to file.
    fields
        The paths of the main data variables, which the files exist to provide.
    coordinates
        The paths of the variables that xarray is to show as coordinates.
    """

    recipes: Mapping[str, Recipe]
    groups: tuple[str, ...]
    dims: tuple[str, ...]
    fields: frozenset[str]
    coordinates: frozenset[str]

    @classmethod
    def whole(cls, root: Group, dims: tuple[str, ...], auxiliary: tuple[str, ...]) -> "View":
        """Return the view that shows all of a dataset. `auxiliary` names data variables that are not main ones."""
        arrays = root.all_arrays()
        coordinates = {join_path(path, name) for path, group in root.walk() for name in coordinates_in(group)}
        data = {path for path, array in arrays.items() if array.role == "data"}
        if dims:
            data = {path for path in data if not set(dims).isdisjoint(arrays[path].dims)}
        fields = {path for path in data - coordinates if not is_named(path, auxiliary)}
        return cls(
            recipes=dict.fromkeys(arrays, Recipe()),
            groups=tuple(path for path, _ in root.walk()),
            dims=dims,
            fields=frozenset(fields or data),
            coordinates=frozenset(coordinates),
        )

    def array(self, whole: Callable[[str], VirtualArray], path: str) -> VirtualArray:
        """Derive one array of the view. `whole` returns an array of the whole dataset by its path."""
        recipe = self.recipes[path]
        original = recipe.made or whole(path)
        array = original
        for change in recipe.changes:
            array = change(array)
        # Only the pieces of a static array, which has no combine axes, can overlap.
        if recipe.changes and array.has_gaps and original.pieces.axes and is_covered(array):
            return replace(array, has_gaps=False)
        return array

    def group(self, whole: Group) -> Group:
        """Derive the view's tree of groups and arrays from that of the whole dataset."""
        whole_arrays = whole.all_arrays()
        attrs = {path: group.attrs for path, group in whole.walk() if path in self.groups}
        arrays = {path: self.array(whole_arrays.__getitem__, path) for path in self.recipes}
        return _mark_coordinates(Group.from_paths(arrays, attrs), "", self.coordinates)


def _mark_coordinates(group: Group, path: str, coordinates: frozenset[str]) -> Group:
    """Return a tree in which each group lists those of `coordinates` that xarray would not recognise by itself."""
    recognised = coordinates_in(group)
    names = tuple(name for name in group.arrays if join_path(path, name) in coordinates and name not in recognised)
    children = {
        name: _mark_coordinates(child, join_path(path, name), coordinates) for name, child in group.groups.items()
    }
    return replace(group, groups=children, coordinates=names)


@dataclass(frozen=True, eq=False)
class ViewContext:
    """A dataset or a view of one, with everything that is needed to make another view from it.

    Attributes
    ----------
    root
        The tree of arrays, as the view shows it.
    view
        How that tree is derived from the whole dataset.
    reader
        The reader for its labels.
    written
        Returns the written parts of an array of the whole dataset, by its path.
    tables
        Loads many files' manifests at once. It is None unless the dataset combines files.
    """

    root: Group
    view: View
    reader: Reader
    written: Callable[[str], Written]
    tables: ManifestLoader | None = None
    _present: dict[str, VirtualArray] = field(default_factory=dict)

    @cached_property
    def arrays(self) -> dict[str, VirtualArray]:
        """Every array of the view, by its path."""
        return self.root.all_arrays()

    @cached_property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of each array as xarray shows it, which is without the dimension of its characters."""
        return _dims_in_xarray({path: array.dims for path, array in self.arrays.items()}, self.arrays)

    @property
    def fields(self) -> list[str]:
        """The paths of the main data variables, in the dataset's order."""
        return [path for path in self.arrays if path in self.view.fields]

    def all_dims(self) -> list[str]:
        """Return the name of every dimension in any group."""
        return list(dict.fromkeys(dim for dims in self.dims.values() for dim in dims))

    def has_dim(self, name: str) -> bool:
        """Return whether any array has a dimension of this name."""
        return any(name in dims for dims in self.dims.values())

    def is_index(self, path: str) -> bool:
        """Return whether the array at a path is the 1-D coordinate of the dimension with its own name."""
        return self.dims[path] == (split_path(path)[1],)

    def present(self, path: str) -> VirtualArray:
        """Return an array of the view with pieces only where it has values. Those pieces cannot be read."""
        if path not in self._present:
            self._present[path] = self.view.array(lambda _: self.written(path).array, path)
        return self._present[path]

    def sparse_dims(self, path: str) -> tuple[str, ...]:
        """Return the dimensions along which some file has written only some of a variable's fields."""
        return () if self.view.recipes[path].made else self.written(path).sparse_dims

    def derive_view(
        self, transforms: Mapping[str, Iterable[ArrayTransform]], dims: Mapping[str, tuple[str, ...]]
    ) -> View:
        """Return a view that has only some of this view's arrays, with further transforms applied to them.

        Parameters
        ----------
        transforms
            The arrays to keep, by path, each with the transforms to add.
        dims
            The dimensions that each of those arrays then has, including a dimension of characters.
        """
        recipes = {}
        new_xarray_dims = _dims_in_xarray(dims, self.arrays)
        bounds_units = self._units_inherited_from(self.arrays.keys() - transforms.keys())
        for path, array_transforms in transforms.items():
            recipe = self.view.recipes[path]
            changes = [*recipe.changes, *array_transforms]
            if path in bounds_units:
                changes.append(partial(_with_default_attrs, bounds_units[path]))
            was_joined = self.dims[path] != self.arrays[path].dims
            would_be_joined = new_xarray_dims[path] != dims[path]
            if would_be_joined and not was_joined:
                changes.append(_with_character_axis)
            recipes[path] = recipe._replace(changes=tuple(changes))
        remaining_dims = {dim for array_dims in dims.values() for dim in array_dims}
        return replace(self.view, recipes=recipes, dims=tuple(dim for dim in self.view.dims if dim in remaining_dims))

    def _units_inherited_from(self, paths: Iterable[str]) -> dict[str, Attrs]:
        """Return the units and calendar that bounds inherit from the time coordinates at `paths`, by bounds' path."""
        inherited: dict[str, Attrs] = {}
        for path in paths:
            attrs = self.arrays[path].attrs
            if has_time_units(attrs) and isinstance(attrs.get("bounds"), str):
                bounds = join_path(split_path(self.arrays[path].name)[0], attrs["bounds"])
                inherited[bounds] = {name: attrs[name] for name in ("units", "calendar") if name in attrs}
        return inherited


def _with_default_attrs(attrs: Attrs, array: VirtualArray) -> VirtualArray:
    """Return an array that also has those of `attrs` that it does not set itself."""
    return replace(array, attrs={**attrs, **array.attrs})


def _with_character_axis(array: VirtualArray) -> VirtualArray:
    """Add a last axis of length 1 to an array of characters, so that xarray does not join them into longer strings."""
    return transpose(array, [*range(len(array.dims)), NEW], (*array.dims, "string1"))


def _dims_in_xarray(
    dims: Mapping[str, tuple[str, ...]], arrays: Mapping[str, VirtualArray]
) -> dict[str, tuple[str, ...]]:
    """Return the dimensions with which xarray shows each array, given the dimensions that they are stored with.

    xarray joins single characters into strings along a last dimension that has no coordinate and no other use.
    """
    names_in_use = {split_path(path) for path in dims}  # pairs of a group and a name
    for path, array_dims in dims.items():
        group = split_path(path)[0]
        ordinary_dims = array_dims[:-1] if arrays[path].dtype.kind == "S" else array_dims
        names_in_use.update((group, dim) for dim in ordinary_dims)
    shown = {}
    for path, array_dims in dims.items():
        has_characters = arrays[path].dtype == "S1" and len(array_dims) > 0
        is_joined = has_characters and (split_path(path)[0], array_dims[-1]) not in names_in_use
        shown[path] = array_dims[:-1] if is_joined else array_dims
    return shown


def coordinates_in(group: Group) -> set[str]:
    """Return the names of a group's arrays that xarray makes coordinates.

    Those are the arrays that are named after a dimension, and those that a `coordinates` attribute lists.
    """
    names = {dim for array in group.arrays.values() for dim in array.dims}
    for attrs in (group.attrs, *(array.attrs for array in group.arrays.values())):
        listed_names = attrs.get("coordinates")
        if isinstance(listed_names, str):
            names.update(listed_names.split())
    return group.arrays.keys() & names


def with_listed_coordinates(group: Group, names_above: frozenset[str] = frozenset()) -> Group:
    """Return a view's tree with `coordinates` attributes that list exactly the coordinates that the view has.

    Readers of an export learn only from those attributes which variables are coordinates. `names_above` has the names
    of the arrays in the groups above this one.
    """
    known_names = names_above | group.arrays.keys()
    listed_by_arrays: set[str] = set()
    arrays = {}
    for name, array in group.arrays.items():
        added = []
        if array.role == "data" and name not in group.coordinates:
            added = [other for other in group.coordinates if set(group.arrays[other].dims) <= set(array.dims)]
        arrays[name] = replace(array, attrs=_update_coordinates_attr(array.attrs, known_names, added))
        listed_by_arrays.update(added)
    unlisted = [name for name in group.coordinates if name not in listed_by_arrays]
    children = {name: with_listed_coordinates(child, known_names) for name, child in group.groups.items()}
    return Group(arrays, _update_coordinates_attr(group.attrs, known_names, unlisted), children)


def _update_coordinates_attr(attrs: Attrs, known_names: frozenset[str], added: Iterable[str]) -> Attrs:
    """Return attributes whose `coordinates` has lost the names that are not known, and has gained `added`."""
    text = attrs.get("coordinates", "")
    if not isinstance(text, str):
        return attrs
    names = [name for name in text.split() if name in known_names or "/" in name]
    names.extend(added)
    if names == text.split():
        return attrs
    updated = {name: value for name, value in attrs.items() if name != "coordinates"}
    if names:
        updated["coordinates"] = " ".join(names)
    return updated


def groups_of(paths: Iterable[str]) -> set[str]:
    """Return the paths of the groups that hold some variables, and of all the groups above those."""
    return {"", *(group for path in paths for group in ancestors(path))}
