"""One variable's chunk tables in many files, as bytes. Making an object for each file would take ten times as long."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints, grouped, written_pattern
from virtualref.table.bundles import table_in, variable_positions
from virtualref.table.file_table import FileTable
from virtualref.table.schema import StorageClass
from virtualref.table.segments import GROUP_ROWS


class _RawTables(NamedTuple):
    """The chunk tables of one variable in the files of one schema."""

    path: str
    members: Ints  # the positions of those files among the files that were asked for
    tables: list[bytes]


def chunk_patterns(table: FileTable, files: Ints, paths: Sequence[str]) -> dict[str, Ints]:
    """Number the files, for each variable, so that those which have written the same chunks have the same number.

    Each result is indexed by file id, and is -1 for files that were not asked for or do not have the variable.
    """
    patterns = {path: np.full(len(table), -1, np.int64) for path in paths}
    numbers: dict[bytes, int] = {}
    for first in range(0, len(files), GROUP_ROWS):  # in batches, to bound the memory
        batch = files[first : first + GROUP_ROWS]
        for raw in _raw_tables(table, batch, paths):
            batch_numbers = [numbers.setdefault(written_pattern(data), len(numbers)) for data in raw.tables]
            patterns[raw.path][batch[raw.members]] = batch_numbers
    return patterns


def tables_and_encodings(table: FileTable, files: Ints, path: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of a variable's chunk table in each file, and the key of its encoding there."""
    tables = np.empty(len(files), object)
    for raw in _raw_tables(table, files, [path]):
        tables[raw.members] = np.array(raw.tables, object)
    return tables, table.encoding_keys(files, path)


def _raw_tables(table: FileTable, files: Ints, paths: Sequence[str]) -> Iterator[_RawTables]:
    """Yield the chunk tables of the given files for each of their schemas, and each of `paths` that the schema has."""
    groups = [(table.schema(number), members) for number, members in grouped(table.schemas[files])]
    storage_classes: set[StorageClass] = set()
    for schema, _ in groups:
        storage_classes.update(schema.variables[path].home for path in paths if path in schema.variables)
    bundles = table.bundles(files, storage_classes)
    for schema, members in groups:
        for path in schema.variables.keys() & paths:
            file_bundles = bundles[schema.variables[path].home]
            slot = variable_positions(schema)[path].slot
            yield _RawTables(path, members, [table_in(file_bundles[member], slot) for member in members.tolist()])
