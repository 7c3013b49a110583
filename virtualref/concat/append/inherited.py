"""What a scanned group takes from the groups above it. That is compared between files, but is not shown."""

from collections.abc import Iterator
from dataclasses import replace

from virtualref.concat.settings import Settings
from virtualref.model.dimensions import is_index, is_phony, resolve_name
from virtualref.model.stored import Scan, StoredArray, is_named, join_path, split_path


def inherited_arrays(scan: Scan, settings: Settings) -> dict[str, StoredArray]:
    """Return the coordinates and the grid mappings that the group's variables have outside it."""
    inherited = {
        path: array
        for path, array in scan.hidden.items()
        if array.role == "inherited" and split_path(path)[1] not in settings.dims
    }
    if scan.outer is None:
        return inherited
    above = scan.outer.arrays
    shown_paths = {array.dataset: path for path, array in scan.hidden.items()}
    for path in dict.fromkeys(_auxiliary_coordinates(scan, scan.outer, settings)):
        array = above[path]
        if array.dataset in shown_paths or is_named(path, settings.drop_variables):
            continue
        name = split_path(path)[1]
        is_taken = any(name in paths for paths in (scan.arrays, scan.hidden, scan.groups, inherited))
        datasets = [above[index].dataset if index in above else "" for index in array.coordinates or ()]
        coordinates = tuple(shown_paths.get(dataset, "") for dataset in datasets)
        inherited[f"/{path}" if is_taken else name] = replace(array, role="inherited", coordinates=coordinates)
    return inherited


def _auxiliary_coordinates(scan: Scan, outer: Scan, settings: Settings) -> Iterator[str]:
    """Yield the paths of the static variables above the group that its `coordinates` attributes name."""
    inner = {join_path(scan.group, path) for path in scan.arrays}
    for path, array in scan.arrays.items():
        names = array.attrs.get("coordinates")
        if not isinstance(names, str):
            continue
        sizes = set(zip(array.kept_dims, array.kept_shape, strict=True))
        for name in names.split():
            places = resolve_name(join_path(scan.group, path), name)
            nearest = next((place for place in places if place in inner or place in outer.arrays), None)
            if nearest is None or nearest in inner:
                continue
            coordinate = outer.arrays[nearest]
            fits = set(zip(coordinate.kept_dims, coordinate.kept_shape, strict=True)) <= sizes
            if fits and _is_static(nearest, coordinate, settings):
                yield nearest


def _is_static(path: str, array: StoredArray, settings: Settings) -> bool:
    """Say whether all files must share an auxiliary coordinate. Times and labels are each file's own."""
    labels = {*settings.dims, *(name for rule in settings.rules if rule for name in rule.names)}
    varies = any(dim in settings.dims or is_phony(dim) for dim in array.dims) or array.layout.encoding.is_time
    return not (varies or is_index(path, array) or is_named(path, tuple(labels)))
