"""The settings `dim_names` and `rename`, and the links from axes to their coordinates that follow from names."""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace

from virtualref.errors import count
from virtualref.formats.preparation import VALID_TIME
from virtualref.formats.registry import usual_names
from virtualref.formats.steps.tree import FileTree
from virtualref.model.dimensions import coordinates_by_name
from virtualref.model.layout import has_time_units
from virtualref.model.stored import join_path, split_path


def name_axes(tree: FileTree, dim_names: Mapping[str, list[str]]) -> None:
    """Apply `dim_names`. The last axis of an array of characters does not need a name."""
    if not dim_names:
        return
    for path, array in tree.arrays.items():
        names = tree.entry(path, dim_names)
        if names is None:
            continue
        dims = tuple(names)
        if array.layout.dtype == "S1":
            dims += array.dims[len(names) : len(names) + 1]
        if len(dims) != len(array.dims):
            cause = f"{path!r} has the shape {array.shape}, and is given {count(len(names), 'name')}"
            raise tree.error("dim_names", cause)
        tree.arrays[path] = replace(array, dims=dims)
        tree.named_datasets.add(array.dataset)
    _check_lengths(tree)


def _check_lengths(tree: FileTree) -> None:
    """Raise PreparationError if `dim_names` has given one name to axes of different lengths in a group."""
    first_uses: dict[tuple[str, str], tuple[int, str]] = {}  # by group and dimension, a length and an array's path
    for path, array in tree.arrays.items():
        for dim, length in zip(array.dims, array.shape, strict=True):
            first_length, first_path = first_uses.setdefault((split_path(path)[0], dim), (length, path))
            if first_length != length:
                cause = f"{dim!r} would have length {first_length} in {first_path!r} but {length} in {path!r}"
                raise tree.error("dim_names", cause)


def rename(tree: FileTree, names: Mapping[str, str]) -> None:
    """Apply `rename` to the dimensions, the variables and the attributes that name them."""
    if not names:
        return
    new_dims = _rename_dims(tree, names)
    new_variables = {}
    for path in (*tree.arrays, *tree.skipped):
        new_name = tree.entry(path, names)
        if new_name is not None:
            new_variables[path] = new_name
    new_variables = _new_names_of_window_starts(tree, new_variables, names) | new_variables
    # An axis in an attribute may also be a scalar coordinate, or a dimension that no variable has. But in cell
    # methods, "area" is a word of CF's own.
    other_axes = {path: new for path, new in {**names, **new_variables}.items() if split_path(path)[1] != "area"}
    tree.update_links(new_variables, other_axes | new_dims)
    tree.move_variables(new_variables)


def _rename_dims(tree: FileTree, names: Mapping[str, str]) -> dict[str, str]:
    """Rename the dimensions of each array, and return the resulting name of every dimension by its old path."""
    old_dims: dict[tuple[str, str], str] = {}  # by group and new name
    new_dims = {}
    for path, array in tree.arrays.items():
        group = split_path(path)[0]
        dims = []
        for dim, coordinate in zip(array.dims, array.coordinates or (), strict=True):
            new_dim = tree.entry(join_path(group, dim), names)
            if new_dim is None and split_path(coordinate)[1] == dim:  # its coordinate may be in another group
                new_dim = tree.entry(coordinate, names)
            new_dim = new_dim or dim
            other = old_dims.setdefault((group, new_dim), dim)
            if other != dim:
                raise tree.error("rename", f"it has both the dimensions {other!r} and {dim!r}")
            new_dims[join_path(group, dim)] = new_dim
            dims.append(new_dim)
        tree.arrays[path] = replace(array, dims=tuple(dims))
    return new_dims


def _new_names_of_window_starts(
    tree: FileTree, new_variables: Mapping[str, str], names: Mapping[str, str]
) -> dict[str, str]:
    """Return new names, by path, for the variables `NAME_start` that give the starts of renamed variables' windows.

    Such a variable follows only where `rename` gives a field its usual name, and so joins it with its namesake.
    """
    new_starts = {}
    for path, new_name in new_variables.items():
        start = f"{path}_start"
        if start in tree.arrays and path in tree.arrays and new_name in usual_names(tree.arrays[path].keys):
            new_start = f"{new_name}_start"
            new_starts[start] = tree.entry(join_path(split_path(path)[0], new_start), names) or new_start
    return new_starts


def make_valid_time(tree: FileTree, dim: str) -> None:
    """Turn the times along `dim` into the auxiliary coordinate `valid_time`, because its labels will be lead times."""
    new_names = {}
    for path, array in tree.arrays.items():
        group, name = split_path(path)
        if name == dim and has_time_units(array.attrs) and join_path(group, VALID_TIME) not in tree.arrays:
            new_names[path] = VALID_TIME
    tree.update_links(new_names, {})
    tree.move_variables(new_names)
    for path, array in tree.arrays_with_roles().items():
        valid_time = join_path(split_path(path)[0], VALID_TIME)
        if valid_time not in tree.arrays or path == valid_time or array.role != "data":
            continue
        coordinates = str(array.attrs.get("coordinates", "")).split()
        if VALID_TIME not in coordinates:
            attrs = {**array.attrs, "coordinates": " ".join([*coordinates, VALID_TIME])}
            tree.arrays[path] = replace(tree.arrays[path], attrs=attrs)


def link_coordinates(tree: FileTree) -> None:
    """Decide which array is the index coordinate of each axis, after all names have been changed.

    An axis keeps its coordinate as long as that has the axis's name. Otherwise it takes the array of its name, unless
    the file had that array under the axis's name already and chose not to attach it.
    """
    shapes = {
        path: SimpleNamespace(dims=array.kept_dims, shape=array.kept_shape) for path, array in tree.arrays.items()
    }
    for path, array in tree.arrays.items():
        namesakes = dict(zip(array.kept_dims, coordinates_by_name(path, shapes), strict=True))
        has_new_axes = array.dataset in tree.named_datasets
        old_dims = array.dims if has_new_axes else tree.stored_dims[array.dataset]
        coordinates = []
        for dim, old_dim, linked in zip(array.dims, old_dims, array.coordinates or (), strict=True):
            if linked in shapes and shapes[linked].dims == (dim,) and split_path(linked)[1] == dim:
                coordinates.append(linked)
                continue
            namesake = namesakes.get(dim, "")
            was_index = bool(namesake) and tree.stored_indexes.get(tree.arrays[namesake].dataset) == (old_dim,)
            coordinates.append("" if was_index and not has_new_axes else namesake)
        tree.arrays[path] = replace(array, coordinates=tuple(coordinates))
