"""Giving one input of `MultiZarrToZarr` the dimensions and the names that Kerchunk's rules give it in the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from virtualref.errors import CombineError, Remedy
from virtualref.formats.imported import with_leading
from virtualref.kerchunk.imported import ArrayPart, Imported
from virtualref.model.stored import StoredArray, is_named, split_path
from virtualref.read import Reader


def with_coordinates(
    imported: Imported, coordinates: Mapping[str, StoredArray], identical: tuple[str, ...], reader: Reader
) -> Imported:
    """Return references with the given coordinates, and with their dimensions added to each variable.

    The coordinates of other dimensions, and the variables in `identical`, gain no dimensions.
    """
    arrays = dict(coordinates)
    irregular = {}
    all_dims = {dim for array in imported.arrays.values() for dim in array.dims}
    for path, array in imported.arrays.items():
        name = split_path(path)[1]
        if name in coordinates:
            continue
        is_static = name in all_dims or is_named(path, identical)
        gained = [] if is_static else [dim for dim in coordinates if dim not in array.dims]
        for dim in gained:
            if coordinates[dim].shape != (1,):
                raise CombineError(
                    f"cannot combine {path!r} of {imported.origin}: it does not have the dimension {dim!r}, along "
                    f"which that input has {coordinates[dim].shape[0]} labels.",
                    code="missing-dimension",
                    facts={"url": imported.origin, "variable": path, "dimension": dim},
                    remedies=[Remedy("Add it to identical_dims, or drop it in preprocess.", loses=True)],
                )
        arrays[path] = with_leading(array, gained)
        if gained and array.is_by_value:
            arrays[path] = arrays[path].inlining(reader.read(imported.array(path)).reshape(arrays[path].shape))
        if path in imported.irregular:
            irregular[path] = tuple(
                ArrayPart((0,) * len(gained) + origin, with_leading(stored, gained))
                for origin, stored in imported.parts(path)
            )
    return replace(imported, arrays=arrays, irregular=irregular)


def with_variable_name(imported: Imported, name: str, dims: Sequence[str]) -> Imported:
    """Rename the only variable that has all of `dims`. Raise CombineError if there is not exactly one."""
    arrays = imported.arrays
    paths = [path for path, array in arrays.items() if path not in dims and set(dims) <= set(array.dims)]
    if len(paths) != 1 or name in arrays.keys() - paths:
        raise CombineError(
            f"cannot call the variable of {imported.origin} {name!r}: it has {list(arrays)}.",
            code="setting-does-not-apply",
            facts={"url": imported.origin, "option": "coo_map"},
            remedies=[Remedy('Leave "var" out of coo_map, or add the other variables to identical_dims.')],
        )
    renamed = {name if path in paths else path: array for path, array in arrays.items()}
    irregular = {name if path in paths else path: parts for path, parts in imported.irregular.items()}
    return replace(imported, arrays=renamed, irregular=irregular)
