"""Finding the files that the values in a selection of imported references come from, even if they are inlined."""

import math
from functools import cached_property

import numpy as np

from virtualref.kerchunk.imported import Imported
from virtualref.kerchunk.slabs import covered_positions, varying_dims
from virtualref.model.chunks import INLINE, Ints
from virtualref.model.stored import StoredArray
from virtualref.read.selection import Selection, as_array


class Suppliers:
    """Finds the places of the files that supply a selection, so that only those files need to be checked."""

    def __init__(self, imported: Imported) -> None:
        self._imported = imported
        self._of_whole_arrays: dict[str, set[int]] = {}

    def of(self, stored: StoredArray, selection: Selection) -> set[int]:
        """Return the files behind a selection that is about to be read. Labels that are in memory have none."""
        path = stored.dataset
        array = self._imported.arrays.get(path)
        if array is None or (array.is_by_value and array.role != "data"):
            return set()
        all_places = range(len(self._imported.sources))
        if path in self._imported.irregular or stored.shape != array.shape:
            # This is some part of the array. The reader itself checks the files that it fetches from.
            return set(all_places) if _has_inline_chunks(stored) else set()
        axes = [axis for axis, dim in enumerate(array.dims) if dim in self._dims]
        if not axes:
            return self._of_whole_array(path) or set(all_places[:1])
        along_each_axis = [self._covering(array.dims[axis], as_array(selection[axis])) for axis in axes]
        places = set.intersection(*along_each_axis)
        is_all_in_files = len(array.table) == math.prod(array.grid) and not self._is_inlined[path]
        return places & self._of_whole_array(path) if is_all_in_files else places

    def _of_whole_array(self, path: str) -> set[int]:
        """Return the files that an array's chunks lie in. The result is cached."""
        if path not in self._of_whole_arrays:
            self._of_whole_arrays[path] = self._imported.places(path)
        return self._of_whole_arrays[path]

    def _covering(self, dim: str, wanted: Ints) -> set[int]:
        """Return the files that supply any of the given ascending positions along a dimension."""
        positions, places = self._by_position[dim]
        near = slice(positions.searchsorted(wanted[0]), positions.searchsorted(wanted[-1], "right"))
        return set(places[near][np.isin(positions[near], wanted)].tolist())

    @cached_property
    def _dims(self) -> tuple[str, ...]:
        """The dimensions along which the files follow each other."""
        return varying_dims(self._imported)

    @cached_property
    def _is_inlined(self) -> dict[str, bool]:
        """Whether each array has any inline chunk, by path."""
        return {path: _has_inline_chunks(array) for path, array in self._imported.arrays.items()}

    @cached_property
    def _by_position(self) -> dict[str, tuple[Ints, Ints]]:
        """For each dimension along which files follow each other, ascending positions and the file of each."""
        by_position = {}
        for dim in self._dims:
            arrays = [array for array in self._imported.arrays.values() if dim in array.dims]
            length = max(array.shape[array.dims.index(dim)] for array in arrays)
            covered = covered_positions(self._imported, dim, length)
            positions = np.concatenate(list(covered.values()))
            places = np.repeat(list(covered), list(map(len, covered.values())))
            order = positions.argsort()
            by_position[dim] = (positions[order], places[order])
        return by_position


def _has_inline_chunks(stored: StoredArray) -> bool:
    """Return whether the references hold any chunk of an array themselves."""
    return stored.table.place is not None and bool((stored.table.place == INLINE).any())
