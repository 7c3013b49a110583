"""Lateral arrays: coordinates and grid mappings that a scanned group names, in groups neither above nor below it.

They are kept among a scan's `hidden` arrays, so that they can be compared between files. They have no effect on the
rest of the scan, or on its digest.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from virtualref.model.dimensions import grid_mappings, resolve_name
from virtualref.model.stored import Attrs, StoredArray


def paths_named_in(group: str, arrays: Mapping[str, StoredArray]) -> set[str]:
    """Return every path at which a coordinate or a grid mapping of the arrays under a group may lie."""
    paths: set[str] = set()
    for path, array in arrays.items():
        if path.startswith(f"{group}/"):
            paths.update(*named_places(path, array.attrs))
    return paths


def named_places(path: str, attrs: Attrs) -> Iterator[Iterator[str]]:
    """Yield the possible paths of a variable's grid mapping, and then those of each of its auxiliary coordinates."""
    yield grid_mappings(path, attrs)
    names = attrs.get("coordinates")
    if isinstance(names, str):
        for name in names.split():
            yield resolve_name(path, name)


def lateral_arrays(named: set[str], candidates: Mapping[str, StoredArray]) -> dict[str, StoredArray]:
    """Return the candidates whose paths are `named`, by their absolute paths and with the role "lateral".

    A candidate that has been renamed also counts if its path in the file is named.
    """
    return {
        f"/{path}": replace(array, role="lateral")
        for path, array in candidates.items()
        if path in named or array.dataset in named
    }
