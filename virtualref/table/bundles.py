"""Bundles: several chunk tables of one file in one byte string.

A file has three bundles, one for each `StorageClass`. Each begins with the offsets of its chunk tables and of its end.
"""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from virtualref.model.chunks import ChunkManifest
from virtualref.table.schema import Schema, StorageClass

_OFFSET_BYTES = 8


class VariablePosition(NamedTuple):
    """Where the parts of one variable are in a file's row."""

    line: int  # in the text of the file's encodings
    slot: int  # among the chunk tables of the variable's bundle


@lru_cache(maxsize=1024)
def variable_positions(schema: Schema) -> dict[str, VariablePosition]:
    """Return, by path, where each variable's encoding and chunk table are in the row of a file with this schema."""
    used_slots: Counter[StorageClass] = Counter()
    positions = {}
    for line, (path, variable) in enumerate(schema.variables.items()):
        positions[path] = VariablePosition(line, used_slots[variable.home])
        used_slots[variable.home] += 1
    return positions


@dataclass(frozen=True, slots=True, eq=False)
class EncodedManifests(Mapping[str, ChunkManifest]):
    """The chunk tables of one file by path. They are kept as bundles, and each is parsed when it is asked for."""

    schema: Schema
    bundles: Mapping[StorageClass, bytes]  # "tables" is absent if it was not loaded, or if the file is not active

    def bytes_of(self, path: str) -> bytes:
        """Return the chunk table of one variable without parsing it."""
        bundle = self.bundles[self.schema.variables[path].home]
        return table_in(bundle, variable_positions(self.schema)[path].slot)

    def __getitem__(self, path: str) -> ChunkManifest:
        """Parse the chunk table of one variable."""
        return ChunkManifest.from_bytes(self.bytes_of(path))

    def __iter__(self) -> Iterator[str]:
        """Yield the paths of the file's variables."""
        return iter(self.schema.variables)

    def __len__(self) -> int:
        return len(self.schema.variables)


def table_in(bundle: bytes, slot: int) -> bytes:
    """Return the bytes of the chunk table at one position of a bundle."""
    start, stop = struct.unpack_from("<2Q", bundle, _OFFSET_BYTES * slot)
    return bundle[start:stop]


def dump_bundle(schema: Schema, tables: Mapping[str, ChunkManifest], storage_class: StorageClass) -> bytes:
    """Return the bundle of those chunk tables of a file whose variables have one storage class."""
    if isinstance(tables, EncodedManifests):
        return tables.bundles[storage_class]
    parts = [tables[path].to_bytes() for path, variable in schema.variables.items() if variable.home == storage_class]
    offset_count = len(parts) + 1
    offsets = accumulate(map(len, parts), initial=_OFFSET_BYTES * offset_count)
    return b"".join([struct.pack(f"<{offset_count}Q", *offsets), *parts])
