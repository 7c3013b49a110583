"""Cutting the scan of a whole file down to its scope: one group, without the dropped variables."""

from collections.abc import Mapping
from dataclasses import replace

from virtualref.errors import Remedy, ScanError, listed, option_name
from virtualref.formats.lateral import lateral_arrays, paths_named_in
from virtualref.model.dimensions import grid_mappings, with_coordinates
from virtualref.model.source import Scope
from virtualref.model.stored import Scan, StoredArray, is_named, split_path

_MOST_GROUPS_SHOWN = 20


def cut_to_scope(scan: Scan, scope: Scope) -> Scan:
    """Return the tree under the scope's group, with paths relative to it, and without the dropped variables.

    The coordinates and grid mappings that the remaining arrays use, but that are cut away, become `hidden`. The groups
    above become `outer`. Raise ScanError if the file does not have the group.
    """
    _check_has_group(scan, scope.group)
    arrays = with_coordinates(scan.arrays)
    if not (scope.group or scope.dropped):
        return replace(scan, arrays=arrays)

    cut = _Cut(arrays, scope)
    ancestors = {path: attrs for path, attrs in scan.groups.items() if not path or scope.group.startswith(f"{path}/")}
    above = {path: array for path, array in arrays.items() if split_path(path)[0] in ancestors}
    elsewhere = {path: array for path, array in arrays.items() if path not in cut.new_paths and path not in above}
    hidden = cut.moved_arrays(cut.used_but_cut_away)
    hidden |= lateral_arrays(paths_named_in(scope.group, arrays), {**elsewhere, **scan.hidden})
    groups = {}
    for path, attrs in scan.groups.items():
        if f"{path}/".startswith(cut.prefix):
            groups[f"{path}/".removeprefix(cut.prefix)[:-1]] = attrs
    return replace(
        scan,
        arrays=cut.moved_arrays(cut.kept),
        groups=groups,
        skipped={path.removeprefix(cut.prefix): reason for path, reason in scan.skipped.items() if cut.is_kept(path)},
        group=scope.group,
        outer=Scan(above, ancestors) if scope.group else None,
        hidden=hidden,
    )


def _check_has_group(scan: Scan, group: str) -> None:
    """Raise ScanError unless a scanned file has the group."""
    if group in scan.groups:
        return
    url = scan.source.url
    known = [f"/{path}" for path in scan.groups][:_MOST_GROUPS_SHOWN]
    raise ScanError(
        f"cannot scan {url}: it has no group {group!r}.",
        code="unknown-name",
        facts={"url": url, "group": group, "found": known},
        remedies=[
            Remedy(f"Pass one of {listed(known, _MOST_GROUPS_SHOWN)} as ", option_name("group"), ", or leave it out.")
        ],
    )


class _Cut:
    """Which arrays of a file a scope keeps, and the paths that they get.

    Attributes
    ----------
    prefix
        What the paths under the scope's group begin with.
    kept
        The paths of the arrays that are under the group and are not dropped.
    used_but_cut_away
        The paths of the other arrays that those use as coordinates or grid mappings.
    new_paths
        By its path in the file, the new path of each array that is under the group or is used.
    """

    def __init__(self, arrays: Mapping[str, StoredArray], scope: Scope) -> None:
        self._arrays = arrays
        self._dropped = scope.dropped
        self.prefix = f"{scope.group}/" if scope.group else ""
        self.kept = list(filter(self.is_kept, arrays))
        self.used_but_cut_away = [path for path in self._used_paths() if path in arrays and not self.is_kept(path)]
        self.new_paths = {"": ""}  # an axis without a coordinate stays so
        self.new_paths |= {path: path.removeprefix(self.prefix) for path in arrays if path.startswith(self.prefix)}
        for path in self.used_but_cut_away:
            if path not in self.new_paths:  # it is outside the group, and goes by its bare name if that is free
                name = split_path(path)[1]
                self.new_paths[path] = f"/{path}" if name in self.new_paths.values() else name

    def _is_dropped(self, path: str) -> bool:
        """Return whether the scope drops a path, named either from the root or from its group."""
        return is_named(path, self._dropped) or is_named(path.removeprefix(self.prefix), self._dropped)

    def is_kept(self, path: str) -> bool:
        """Return whether a path is under the scope's group and is not dropped."""
        return path.startswith(self.prefix) and not self._is_dropped(path)

    def _used_paths(self) -> list[str]:
        """Return the paths of the kept arrays' coordinates, and then of their grid mappings outside the group."""
        used: list[str] = []
        for path in self.kept:
            used += self._arrays[path].coordinates or ()
        for path in self.kept:
            candidates = grid_mappings(path, self._arrays[path].attrs)
            mapping = next((candidate for candidate in candidates if candidate in self._arrays), "")
            if not (mapping.startswith(self.prefix) or self._is_dropped(mapping)):
                used.append(mapping)
        return list(dict.fromkeys(used))

    def moved_arrays(self, paths: list[str]) -> dict[str, StoredArray]:
        """Return the given arrays by their new paths, with their links to other arrays adjusted."""
        return {self.new_paths[path]: self._moved(path) for path in paths}

    def _moved(self, path: str) -> StoredArray:
        """Return an array whose role, bounds and coordinates are those that it has after the cut."""
        array = self._arrays[path]
        if array.bounds_of and not self.is_kept(array.bounds_of):  # nothing is left to inherit time units from
            array = replace(array, attrs={**array.layout.encoding.attrs, **array.attrs})
        is_inherited = not (path.startswith(self.prefix) or self._is_dropped(path))
        return replace(
            array,
            role="inherited" if is_inherited else array.role,
            bounds_of=array.bounds_of.removeprefix(self.prefix),
            coordinates=tuple(self.new_paths.get(coordinate, "") for coordinate in array.coordinates or ()),
        )
