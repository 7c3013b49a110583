"""What an archive keeps of one file."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate

import numpy as np

from virtualref.concat.schema import Schema, parse_schema
from virtualref.model.cf import decode
from virtualref.model.chunks import ChunkTable
from virtualref.model.layout import Encoding, Layout
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray


@dataclass(frozen=True, slots=True)
class Entry:
    source: Source
    schema_data: bytes
    encodings: str  # a line for each variable of the form, then one for each combine dimension's labels
    common: bytes  # these three are chunk tables, by `Home`
    values: bytes
    tables: bytes | None  # None where not loaded, or no longer kept

    @property
    def schema(self) -> Schema:
        return parse_schema(self.schema_data)

    def stored(self, path: str) -> StoredArray:
        """One array of the file, without its attributes."""
        schema = self.schema
        variable, (line, slot) = schema.variables[path], schema.positions[path]
        layout = _layout(self.schema_data, path, self.encodings.split("\n")[line])
        table = _table(getattr(self, variable.home), slot)
        extras = (variable.role, variable.bounds_of, variable.extent, variable.padding, variable.coordinates)
        return StoredArray(variable.dataset, variable.dims, variable.shape, layout, table, {}, *extras)

    def values_of(self, path: str) -> np.ndarray | None:
        """The decoded values of a variable, if the file has it and they are at hand without its chunk tables."""
        if path not in self.schema.variables or self.schema.variables[path].home == "tables":
            return None
        stored = self.stored(path)
        return decode(stored.values(), stored.layout.encoding) if stored.is_by_value else None


@lru_cache(maxsize=4096)
def _layout(schema_data: bytes, path: str, encoding: str) -> Layout:
    return replace(parse_schema(schema_data).variables[path].layout, encoding=Encoding(encoding))


def join_tables(tables: Sequence[ChunkTable]) -> bytes:
    """The offset of each table and of the end, then the tables."""
    parts = [table.to_bytes() for table in tables]
    offsets = accumulate(map(len, parts), initial=8 * (len(parts) + 1))
    return b"".join([struct.pack(f"<{len(parts) + 1}Q", *offsets), *parts])


def _table(joined: bytes, slot: int) -> ChunkTable:
    start, stop = struct.unpack_from("<2Q", joined, 8 * slot)
    return ChunkTable.from_bytes(memoryview(joined)[start:stop])
