"""What is kept of one file: a scan becomes a `FileRecord`, and that is a row of the file table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from virtualref.model.cf import decode
from virtualref.model.chunks import ChunkManifest
from virtualref.model.layout import Encoding
from virtualref.model.source import Source
from virtualref.model.stored import Scan, StoredArray
from virtualref.table.bundles import EncodedManifests, dump_bundle
from virtualref.table.cells import Cells, Region, Removal, is_live
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.labels import Labels
from virtualref.table.schema import Schema, StorageClass, VariableSchema


class State(IntEnum):
    """Whether a file is part of the dataset, and if not, what took out the last of its cells."""

    ACTIVE = 0
    SUPERSEDED = 1
    SKIPPED = 2
    DROPPED = 3


LabelKey = int | float | str  # one label, as in `Labels.keys`


class Decision(NamedTuple):
    """The values that a drop by name or a lost conflict was about. It stands for as long as they are the same."""

    region: Region
    variables: tuple[str, ...]  # their paths
    digests: tuple[str, ...] | None = None  # one for each; None if the file could not be read. See `append/hashing.py`
    priority: int | None = None  # that the region had when it lost a conflict


class Dormant(NamedTuple):
    """A decision about a cell that the file no longer has, as in the middle of a download. The cell may come back."""

    keys: tuple[LabelKey, ...]  # its label along each combine dimension
    reason: int  # a `Removal`
    decision: Decision  # whose region means nothing


@dataclass(frozen=True, slots=True, eq=False)
class LabelledScan(Scan):
    """A scan that comes out of references which were combined before, with what was decided there."""

    labels: Mapping[str, Labels] = field(default_factory=dict)  # by dimension
    cells: Cells | None = None  # with their priorities, along the dimensions of `labels`
    origin: FirstFileMetadata | None = (
        None  # of those references. Files that share it keep their order, and do not conflict
    )
    is_renamed: bool = False  # whether its variables may have other names than under `origin`


def origin_of(scan: Scan) -> FirstFileMetadata | None:
    return scan.origin if isinstance(scan, LabelledScan) else None


@dataclass(frozen=True, slots=True, eq=False)
class FileRecord:
    source: Source
    schema: Schema
    encodings: Mapping[str, Encoding]  # by path
    tables: Mapping[str, ChunkManifest]  # by path. Those whose home is "tables" are kept only while the file is active
    labels: tuple[Labels, ...]  # along each combine dimension
    cells: Cells
    id: int = -1  # counts files in their order of arrival. A later record with the same id takes this one's place
    state: State = State.ACTIVE
    modified: float | None = None  # when it was written, in seconds since 1970. A touch or a move does not change that
    decisions: tuple[Decision, ...] = ()  # where two overlap, the later one holds
    dormant: tuple[Dormant, ...] = ()
    retired: tuple[tuple[int, LabelKey], ...] = ()  # for some combine dimensions, the highest label that retention took
    # Only while the file is being appended:
    template: FirstFileMetadata = FirstFileMetadata()  # noqa: RUF009 (what it would fix, if it were the first file)
    origin: FirstFileMetadata | None = None  # as for `LabelledScan`

    @property
    def url(self) -> str:
        return self.source.url

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(len(labels.keys) for labels in self.labels)

    def stored(self, path: str) -> StoredArray:
        """One array of the file, without its attributes."""
        return stored_array(self.schema, path, self.lengths, self.encodings[path], self.tables[path])

    def bundle(self, storage_class: StorageClass) -> bytes:
        """Return the chunk tables of the variables of one storage class, encoded as a bundle."""
        return dump_bundle(self.schema, self.tables, storage_class)

    def table_bytes(self, path: str) -> bytes:
        return self.tables.bytes_of(path) if isinstance(self.tables, EncodedManifests) else self.tables[path].to_bytes()

    def values_of(self, path: str) -> np.ndarray | None:
        """The decoded values of a variable, if the file has it and they are inline."""
        if path not in self.schema.variables or self.schema.variables[path].home == "tables":
            return None
        stored = self.stored(path)
        return decode(stored.values(), stored.layout.encoding) if stored.is_by_value else None

    @property
    def has_history(self) -> bool:
        """Whether any of it was dropped, or has lost a conflict."""
        priority = self.cells.priority
        has_removals = (~is_live(priority) & (priority != Removal.FORGOTTEN)).any()
        return bool(has_removals or self.decisions or self.dormant or self.retired)

    def with_cells(self, cells: Cells, idle: State) -> "FileRecord":
        """`idle` is its state if they are all removed."""
        return replace(self, cells=cells.joined(), state=self.state if is_live(cells.priority).any() else idle)

    def dropped(self, reason: Removal = Removal.FORGOTTEN) -> "FileRecord":
        """Return the record with all that it has in the dataset removed for this reason."""
        priority = np.where(is_live(self.cells.priority), np.int32(reason), self.cells.priority)
        return self.with_cells(self.cells._replace(priority=priority), State.DROPPED)


def stored_array(
    schema: Schema, path: str, lengths: tuple[int, ...], encoding: Encoding, table: ChunkManifest
) -> StoredArray:
    variable = _in_file(schema, path, lengths, encoding)
    return StoredArray(
        dataset=variable.dataset,
        dims=variable.dims,
        shape=variable.shape,
        layout=variable.layout,
        table=table,
        role=variable.role,
        bounds_of=variable.bounds_of,
        extent=variable.extent,
        padding=variable.padding,
        coordinates=variable.coordinates,
        omits_fill=variable.omits_fill,
        fixed=variable.fixed,
        is_recoded=variable.is_recoded,
        keys=variable.keys,
    )


@lru_cache(maxsize=4096)
def _in_file(schema: Schema, path: str, lengths: tuple[int, ...], encoding: Encoding) -> VariableSchema:
    """Return a variable of a schema with the lengths and the encoding that it has in one file."""
    variable = schema.variables[path].sized(lengths)
    return variable._replace(layout=replace(variable.layout, encoding=encoding))
