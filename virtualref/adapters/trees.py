"""The check that no group of an exported tree would be shown under a coordinate that is not its own."""

from collections.abc import Mapping

from virtualref.adapters.remedies import BY_PICKING
from virtualref.errors import ExportError, Remedy, options
from virtualref.model.dimensions import is_index
from virtualref.model.stored import ancestors, join_path, split_path
from virtualref.model.virtual import Group, VirtualArray


def check_tree(root: Group) -> None:
    """Raise ExportError if a group would inherit a coordinate that was reversed while the group's arrays were not.

    xarray lets a group inherit coordinates by name from any group above it, whatever the format says about dimensions.
    """
    arrays = root.all_arrays()
    for path, array in arrays.items():
        if not array.not_in_tree:
            continue
        group = split_path(path)[0]
        for dim in array.dims:
            coordinate = _nearest_index(arrays, path, dim)
            is_inherited = coordinate is not None and split_path(coordinate)[0] != group
            if is_inherited and coordinate != array.coordinates.get(dim):
                remedy = Remedy(
                    "Take that group by itself, with the setting ",
                    options(group=group),
                    ", and leave it out of the rest by picking the other variables, ",
                    BY_PICKING,
                    ".",
                )
                raise ExportError(
                    f"cannot export or copy this tree: {array.not_in_tree}, so a reader would show the one under the "
                    "other.",
                    facts={"variable": path, "dimension": dim, "group": group},
                    remedies=[remedy],
                )


def _nearest_index(arrays: Mapping[str, VirtualArray], path: str, dim: str) -> str | None:
    """Return the path of the index coordinate of `dim` in a variable's group, or in the nearest group above it."""
    for group in ancestors(path):
        candidate = join_path(group, dim)
        if candidate in arrays and is_index(candidate, arrays[candidate]):
            return candidate
    return None
