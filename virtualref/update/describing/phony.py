"""Matching nameless dimensions by the variables that use them.

`phony_dim_N` counts the distinct lengths in a file, so any unrelated dataset renumbers them.
"""

import itertools
from dataclasses import replace

from virtualref.model.dimensions import is_phony
from virtualref.model.stored import Scan, join_path, split_path
from virtualref.table.first_file import FirstFileMetadata


class PhonyNames:
    """The name of each variable's first, second, ... nameless axis, as the first file with that variable fixed it."""

    def __init__(self, template: FirstFileMetadata) -> None:
        self._names = {
            (path, number): dim
            for path, pinned in template.variables.items()
            for number, dim in enumerate(filter(is_phony, pinned.dims))
        }

    def matched(self, scan: Scan) -> Scan:
        """With the known names. A new variable shares an axis with a known one wherever it does so in its file."""
        arrays = dict(scan.arrays)
        axes = {
            (path, number): (axis, join_path(split_path(path)[0], dim))
            for path, array in arrays.items()
            for number, (axis, dim) in enumerate(item for item in enumerate(array.dims) if is_phony(item[1]))
        }
        axes = {key: found for key, found in axes.items() if found[1] not in arrays}  # a coordinate makes it a name
        if not axes:
            return scan
        shown = {dim: self._names[key] for key, (_, dim) in reversed(axes.items()) if key in self._names}
        taken = set(self._names.values())
        used = taken | {split_path(dim)[1] for _, dim in axes.values()}
        free = (name for number in itertools.count() if (name := f"phony_dim_{number}") not in used)
        for (path, number), (axis, dim) in axes.items():
            if (path, number) not in self._names:
                own = split_path(dim)[1]
                if dim not in shown or shown[dim] in arrays[path].dims[:axis]:
                    shown[dim] = next(free) if own in taken else own
                self._names[path, number] = shown[dim]
            dims = arrays[path].dims
            if dims[axis] != self._names[path, number]:
                arrays[path] = replace(arrays[path], dims=(*dims[:axis], self._names[path, number], *dims[axis + 1 :]))
        return replace(scan, arrays=arrays)
