"""A run of an archive's ledger as columns. A catalog stores each as one pack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from virtualref.concat.records import Entry
from virtualref.model.chunks import Ints
from virtualref.storage import urls

REMOVED = np.iinfo(np.int32).min  # the rank of a cell that its file no longer holds


class State(IntEnum):
    """What was decided about a file. It is reconsidered only on a new stamp, or by force."""

    ACTIVE = 0
    SUPERSEDED = 1
    SKIPPED = 2
    DROPPED = 3


@dataclass(frozen=True, slots=True)
class FileRecord:
    """One row of the ledger. A later row with the same id takes its place."""

    id: int  # counts files in their order of arrival
    state: State
    entry: Entry
    keys: tuple[np.ndarray, ...]  # the labels along each combine dimension
    raws: tuple[Ints, ...]  # the same as stored, as bits; empty for text
    # For each cell (combination of labels), in C order: among the files that have a variable there, the one of
    # the highest rank supplies it.
    ranks: np.ndarray

    def released(self, state: State) -> "FileRecord":
        """As a file that holds nothing."""
        return replace(
            self, state=state, entry=replace(self.entry, tables=None), ranks=np.full_like(self.ranks, REMOVED)
        )

    def with_ranks(self, ranks: np.ndarray, idle: State) -> "FileRecord":
        """`idle` is its state if that leaves it no cell."""
        return self.released(idle) if (ranks == REMOVED).all() else replace(self, ranks=ranks)


class Segment(Protocol):
    """Rows, their chunk tables, and the shared blobs (forms, common values, templates) that came with them."""

    @property
    def blobs(self) -> Sequence[bytes]: ...

    @property
    def table_bytes(self) -> int: ...

    def __len__(self) -> int: ...

    def columns(self, names: Sequence[str] | None) -> pa.Table:
        """Whole columns; by default all."""

    def rows(self, slots: Ints, names: Sequence[str]) -> pa.Table: ...

    def tables(self, slots: Ints) -> list[bytes | None]: ...


@dataclass(frozen=True, eq=False)
class MemorySegment:
    ledger: pa.Table
    chunk_tables: Sequence[bytes | None]
    blobs: Sequence[bytes]

    @classmethod
    def of_records(
        cls, records: Sequence[FileRecord], rank: int, known: Sequence[bytes], extra: bytes
    ) -> "MemorySegment":
        """`known` are the blobs of earlier segments, and `extra` is one more to keep."""
        numbers = {blob: number for number, blob in enumerate(known)}
        entries = [record.entry for record in records]
        schemas = [numbers.setdefault(entry.schema_data, len(numbers)) for entry in entries]
        commons = [numbers.setdefault(entry.common, len(numbers)) for entry in entries]
        numbers.setdefault(extra, len(numbers))
        columns = {
            "id": pa.array([record.id for record in records], pa.int64()),
            "state": pa.array([record.state for record in records], pa.int8()),
            "url": pa.array([url_to_bytes(entry.source.url) for entry in entries], pa.binary()),
            "size": pa.array([entry.source.stamp.size for entry in entries], pa.int64()),
            "token": pa.array([entry.source.stamp.token for entry in entries], pa.string()),
            "digest": pa.array([entry.source.digest for entry in entries], pa.string()),
            "form": pa.array(schemas, pa.int32()),
            "common": pa.array(commons, pa.int32()),
            "encodings": pa.array([entry.encodings for entry in entries], pa.string()).dictionary_encode(),
            "values": pa.array([entry.values for entry in entries], pa.binary()),
            "ranks": _lists([record.ranks for record in records], pa.int32()),
        }
        for axis in range(rank):
            keys = [record.keys[axis] for record in records]
            columns[f"keys_{axis}"] = _lists(
                [() if part.dtype == object else part.view(np.int64) for part in keys], pa.int64()
            )
            columns[f"texts_{axis}"] = _lists([part if part.dtype == object else () for part in keys], pa.string())
            columns[f"raws_{axis}"] = _lists([record.raws[axis] for record in records], pa.int64())
        columns["fingerprints"] = pa.array([entry.source.fingerprints for entry in entries], pa.string())
        return cls(pa.table(columns), [entry.tables for entry in entries], list(numbers)[len(known) :])

    @classmethod
    def merging(cls, segments: Sequence[Segment]) -> "MemorySegment":
        """One segment with the newest row of each id."""
        ledger = pa.concat_tables([segment.columns(None) for segment in segments]).unify_dictionaries()
        tables = [table for segment in segments for table in segment.tables(np.arange(len(segment)))]
        newest = newest_rows(ledger["id"].to_numpy())
        blobs = [blob for segment in segments for blob in segment.blobs]
        return cls(ledger.take(newest).combine_chunks(), [tables[row] for row in newest.tolist()], blobs)

    @property
    def table_bytes(self) -> int:
        return sum(len(table) for table in self.chunk_tables if table)

    def __len__(self) -> int:
        return len(self.chunk_tables)

    def columns(self, names: Sequence[str] | None) -> pa.Table:
        return self.ledger if names is None else self.ledger.select(names)

    def rows(self, slots: Ints, names: Sequence[str]) -> pa.Table:
        return take_rows(self.ledger.select(names), slots)

    def tables(self, slots: Ints) -> list[bytes | None]:
        return [self.chunk_tables[slot] for slot in slots.tolist()]


@dataclass(frozen=True, eq=False)
class RemappedSegment:
    """A segment as a reader sees it who reaches its files under other prefixes."""

    segment: Segment
    prefixes: Mapping[str, str]

    @property
    def blobs(self) -> Sequence[bytes]:
        return self.segment.blobs

    @property
    def table_bytes(self) -> int:
        return self.segment.table_bytes

    def __len__(self) -> int:
        return len(self.segment)

    def columns(self, names: Sequence[str] | None) -> pa.Table:
        return self._remapped(self.segment.columns(names))

    def rows(self, slots: Ints, names: Sequence[str]) -> pa.Table:
        return self._remapped(self.segment.rows(slots, names))

    def tables(self, slots: Ints) -> list[bytes | None]:
        return self.segment.tables(slots)

    def _remapped(self, table: pa.Table) -> pa.Table:
        if "url" not in table.column_names:
            return table
        moved = [url_to_bytes(urls.remap(url_from_bytes(url), self.prefixes)) for url in table["url"].to_pylist()]
        return table.set_column(table.column_names.index("url"), "url", pa.array(moved, pa.binary()))


def url_to_bytes(url: str) -> bytes:
    """A file's name need not be valid UTF-8."""
    return url.encode(errors="surrogateescape")


def url_from_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def newest_rows(ids: Ints) -> Ints:
    """The last row of each id, in order of id."""
    last = np.full(ids.max(initial=-1) + 1, -1)
    np.maximum.at(last, ids, np.arange(len(ids)))
    return last[last >= 0]


def take_rows(table: pa.Table, rows: Ints) -> pa.Table:
    """Like `table.take`, but a run of rows is not copied."""
    is_run = len(rows) > 0 and bool((np.diff(rows) == 1).all())
    return table.slice(int(rows[0]), len(rows)) if is_run else table.take(rows)


def _lists(parts: Sequence[Any], kind: pa.DataType) -> pa.Array:
    offsets = np.cumsum([0, *map(len, parts)], dtype=np.int32)
    filled = [part for part in parts if len(part)]
    return pa.ListArray.from_arrays(offsets, pa.array(np.concatenate(filled) if filled else [], kind))
