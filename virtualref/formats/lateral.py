"""Coordinates and grid mappings that a scanned group names by path, in groups that are neither above nor below it.

They are kept among a scan's `hidden` arrays to be compared between files. They have no effect on the rest of the
scan, or on its digest.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from virtualref.formats.annotate import with_roles
from virtualref.formats.preparation import Preparation
from virtualref.formats.prepare import prepare
from virtualref.model.dimensions import grid_mappings, resolve_name
from virtualref.model.stored import Attrs, Scan, StoredArray


def paths_named_in(group: str, arrays: Mapping[str, StoredArray]) -> set[str]:
    """Return the paths that the coordinates and grid mappings of the arrays under a group may have."""
    paths: set[str] = set()
    for path, array in arrays.items():
        if path.startswith(f"{group}/"):
            paths.update(*named_places(path, array.attrs))
    return paths


def named_places(path: str, attrs: Attrs) -> Iterator[Iterator[str]]:
    """Yield the paths that a variable's grid mapping may have, and then those of each auxiliary coordinate."""
    yield grid_mappings(path, attrs)
    names = attrs.get("coordinates")
    if isinstance(names, str):
        for name in names.split():
            yield resolve_name(path, name)


def prepare_lateral(scan: Scan, preparation: Preparation, group: str) -> Scan:
    """Prepare the lateral arrays that a format has put in `hidden`, and leave the other arrays as they are."""
    if not scan.hidden:
        return scan
    datasets = {array.dataset for array in scan.hidden.values()}
    whole = prepare(replace(scan, arrays={**scan.arrays, **scan.hidden}), preparation, group)
    prepared = {path: array for path, array in whole.arrays.items() if array.dataset in datasets}
    return replace(scan, hidden=with_roles(Scan(prepared, {})).arrays)


def lateral_arrays(named: set[str], candidates: Mapping[str, StoredArray]) -> dict[str, StoredArray]:
    """Return the named candidates by their absolute paths. One that was renamed may be named as the file has it."""
    return {
        f"/{path}": replace(array, role="lateral")
        for path, array in candidates.items()
        if path in named or array.dataset in named
    }
