"""One variable's chunk tables in many files, as bytes. Making an object for each file would take ten times as long."""

from collections.abc import Iterator, Sequence

import numpy as np

from virtualref.catalog.packs import GROUP_ROWS
from virtualref.catalog.table import PackedTable
from virtualref.model.chunks import Ints, grouped, written_pattern
from virtualref.table.blobs import positions, table_in


def chunk_patterns(table: PackedTable, files: Ints, paths: Sequence[str]) -> dict[str, Ints]:
    """Number the files, for each variable, so that those which have written the same chunks have the same number.

    Each result is indexed by file id, and is -1 for files that were not asked for or do not have the variable.
    """
    patterns = {path: np.full(len(table), -1) for path in paths}
    numbers: dict[bytes, int] = {}
    for batch in _batches(files):
        for members, path, tables in _chunk_tables(table, batch, paths):
            patterns[path][batch[members]] = [
                numbers.setdefault(written_pattern(data), len(numbers)) for data in tables
            ]
    return patterns


def tables_and_encodings(table: PackedTable, files: Ints, path: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of a variable's chunk table in each file, and the key of its encoding there."""
    tables = np.empty(len(files), object)
    for members, _, some in _chunk_tables(table, files, [path]):
        tables[members] = np.array(some, object)
    return tables, table.encoding_keys(files, path)


def _batches(files: Ints) -> Iterator[Ints]:
    return (files[first : first + GROUP_ROWS] for first in range(0, len(files), GROUP_ROWS))


def _chunk_tables(table: PackedTable, files: Ints, paths: Sequence[str]) -> Iterator[tuple[Ints, str, list[bytes]]]:
    """Yield, for each schema and variable, the positions of its files among `files`, its path and its chunk tables."""
    groups = [(table.schema(number), members) for number, members in grouped(table.schemas[files])]
    homes = {schema.variables[path].home for schema, _ in groups for path in paths if path in schema.variables}
    bundles = table.bundles(files, homes)
    for schema, members in groups:
        for path in schema.variables.keys() & paths:
            by_file = bundles[schema.variables[path].home]
            slot = positions(schema)[path][1]
            yield members, path, [table_in(by_file[member], slot) for member in members.tolist()]
