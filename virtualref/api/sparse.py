"""Finding the files of a table that have not written all their fields.

A file's record says at which combine labels it has a variable. Only its manifest shows which fields it has along the
dimensions within the file, such as levels. Manifests are read only for variables whose schema allows a hole, and files
with the same pattern of chunks share the work.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from virtualref.model.chunks import Ints, grouped, numbered
from virtualref.model.layout import Encoding
from virtualref.model.stored import StoredArray
from virtualref.model.virtual import VirtualArray
from virtualref.table.file_table import FileTable, distinct, first_of_each
from virtualref.table.presence import has_unwritten_fields, is_netcdf_default
from virtualref.table.raw_tables import chunk_patterns
from virtualref.table.schema import VariableSchema
from virtualref.views.written import PartlyWrittenPieces, written_boxes


class SparseFiles:
    """A lookup of the files that have not written all the fields of a table's data variables.

    `stacking_dims` has, by path, the dimensions within a file that distinguish each variable's fields.
    """

    def __init__(self, table: FileTable, stacking_dims: Mapping[str, Sequence[str]]) -> None:
        self._table = table
        self._stacking_dims = stacking_dims
        self._patterns: dict[str, Ints] = {}

    def find_partly_written(self, array: VirtualArray, dims: Sequence[str]) -> Iterator[PartlyWrittenPieces]:
        """Yield groups of rows of `array.pieces` whose files are missing the same fields along `dims`.

        Each group comes with the boxes that its files have written.
        """
        if not self._schemas_with_possible_holes(array.name):
            return
        pieces = array.pieces
        patterns = self._patterns_of(array.name)[pieces.number]
        candidates = np.flatnonzero(patterns >= 0)
        kinds = numbered([patterns[candidates], pieces.store.kinds(pieces.number[candidates])])
        for _, members in grouped(kinds):
            rows = candidates[members]
            (whole,) = pieces.store.fetch(pieces.number[rows[:1]])
            has_every_chunk = len(whole.stored.table) == math.prod(whole.stored.grid)
            if has_every_chunk and whole.stored.extent is None:
                continue
            boxes = written_boxes(whole, array, dims)
            if boxes is not None:
                is_sparse = self._fill_means_absent(whole.stored, array.name, pieces.number[rows])
                yield PartlyWrittenPieces(rows[is_sparse], boxes)

    def _fill_means_absent(self, stored: StoredArray, path: str, files: Ints) -> np.ndarray:
        """Return for each file whether its unwritten chunks are missing data, and not a real fill value such as 0.

        Each file's array differs from `stored` only in its encoding.
        """

        def means_absent(encoding: Encoding) -> bool:
            return has_unwritten_fields(replace(stored, layout=replace(stored.layout, encoding=encoding)))

        table = self._table
        answers = set(map(means_absent, table.encodings(first_of_each(files, table.variants), path)))
        if len(answers) == 1:
            return np.full(len(files), answers.pop())
        result = np.empty(len(files), bool)
        for _, members in grouped(table.variants[files]):
            (encoding,) = table.encodings(files[members[:1]], path)
            result[members] = means_absent(encoding)
        return result

    def _patterns_of(self, path: str) -> Ints:
        """Return a number for each file that identifies which chunks of a variable it has, as `chunk_patterns` does.

        A caller that asks for a second variable is likely to ask for all, so all are then loaded together.
        """
        if path not in self._patterns:
            others = self._candidates if self._patterns else []
            paths = [other for other in dict.fromkeys([path, *others]) if other not in self._patterns]
            schemas = [number for other in paths for number in self._schemas_with_possible_holes(other)]
            active = self._table.active
            files = active[np.isin(self._table.schemas[active], distinct(np.array(schemas)))]
            self._patterns |= chunk_patterns(self._table, files, paths)
        return self._patterns[path]

    @cached_property
    def _candidates(self) -> list[str]:
        """The paths of the variables that may have holes in some file."""
        return [path for path in self._stacking_dims if self._schemas_with_possible_holes(path)]

    def _schemas_with_possible_holes(self, path: str) -> list[int]:
        """Return the numbers of the schemas under which a variable may have holes that no record shows."""
        dims = self._stacking_dims.get(path)
        if dims is None:
            return []
        return [
            number
            for number, schema in self._table.active_schemas.items()
            if path in schema.variables and _may_hide_holes(schema.variables[path], dims)
        ]


def _may_hide_holes(variable: VariableSchema, dims: Sequence[str]) -> bool:
    """Return whether a variable can be missing fields along `dims` without its file's record showing that."""
    layout = variable.layout
    if variable.omits_fill or layout.dtype.kind not in "iufc":
        return False
    axes = zip(variable.dims, layout.chunks, variable.shape, strict=True)
    is_split = any(chunk < length for dim, chunk, length in axes if dim in dims)
    return is_split or variable.extent is not None or is_netcdf_default(layout.fill, layout.dtype)
