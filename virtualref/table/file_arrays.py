"""One variable's arrays in the files of a table, as the `PieceStore` from which a virtual array fetches them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from virtualref.model.chunks import Ints, numbered
from virtualref.model.pieces import FileBatch, Piece
from virtualref.table.align import Align
from virtualref.table.file_table import FileTable, distinct


@dataclass(frozen=True, eq=False)
class FileArrays:
    """One variable's array in each file, with the axes `dims`. An array's number is the id of its file."""

    table: FileTable
    path: str
    dims: tuple[str, ...]

    @cached_property
    def _align(self) -> Align:
        """How the table's variables lie in the dataset."""
        return Align(self.table.settings, self.table.template)

    def fetch(self, numbers: Ints) -> Sequence[Piece]:
        """Return the whole array of each of the given files. This loads their chunk manifests."""
        arrays = self.table.arrays(numbers, self.path)
        return [self._align.piece(source, schema, stored, self.path, self.dims) for source, schema, stored in arrays]

    def url(self, number: int) -> str:
        """Return the URL of one file."""
        return self.table.url(number)

    def lengths(self, numbers: Ints, axis: int) -> Ints:
        """Return the length of each of the given arrays along an axis that is not a combine dimension."""
        schemas: Ints = self.table.schemas[numbers]
        by_schema = np.zeros(schemas.max(initial=0) + 1, np.int64)
        for number in distinct(schemas).tolist():
            by_schema[number] = self.table.schema(number).variables[self.path].sizes[self.dims[axis]]
        return by_schema[schemas]

    def kinds(self, numbers: Ints) -> Ints:
        """Return a number for each of the given arrays, which is equal for those with the same schema and lengths."""
        return numbered([self.table.schemas[numbers], *self.table.lengths[numbers].T])

    def file_batch(self, numbers: Ints, positions: Ints) -> FileBatch:
        """Return where the chunks at some positions of the chunk grid lie in each of some files of one kind."""
        return self.table.file_batch(numbers, self.path, positions)
