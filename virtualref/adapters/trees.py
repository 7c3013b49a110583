"""Refusing a tree in which a group would be shown under a coordinate that is not its own."""

from virtualref.errors import ExportError
from virtualref.model.dimensions import is_index
from virtualref.model.stored import ancestors, join_path, split_path
from virtualref.model.virtual import Group


def check_tree(root: Group) -> None:
    """Raise ExportError if a reader of the whole tree would lend a group a coordinate that was reversed without it.

    xarray lends coordinates by name, from any group above, whatever the format says about dimensions.
    """
    arrays = root.all_arrays()
    for path, array in arrays.items():
        if not array.not_in_tree:
            continue
        group = split_path(path)[0]
        for dim in array.dims:
            namesakes = [join_path(above, dim) for above in ancestors(path)]
            nearest = next((name for name in namesakes if name in arrays and is_index(name, arrays[name])), None)
            if nearest is not None and split_path(nearest)[0] != group and nearest != array.coordinates.get(dim):
                raise ExportError(
                    f"cannot export or copy this tree: {array.not_in_tree}, so a reader would show the one under the "
                    f"other. Take that group by itself, with the setting group={group!r}, and leave it out of the "
                    f"rest, by picking the other variables (--variables)."
                )
