"""A run of file records as columns, its ledger. A catalog stores each segment as one pack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
import pyarrow as pa

from virtualref.catalog.blobs import dump_bundle, dump_schema
from virtualref.catalog.columns import dump_boxes, to_bits, to_lists, url_from_bytes, url_to_bytes
from virtualref.concat.records import FileRecord, State
from virtualref.model.chunks import Ints
from virtualref.storage import urls


class Segment(Protocol):
    """Rows, their chunk tables, and the shared blobs (schemas, common values, templates) that came with them."""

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
        cls, records: Sequence[FileRecord], axes: int, known: Sequence[bytes], extra: bytes
    ) -> "MemorySegment":
        """`known` are the blobs of earlier segments, and `extra` is one more to keep."""
        numbers, dump = {blob: number for number, blob in enumerate(known)}, cache(dump_schema)
        schemas = [numbers.setdefault(dump(record.schema), len(numbers)) for record in records]
        commons = [numbers.setdefault(dump_bundle(record, "common"), len(numbers)) for record in records]
        numbers.setdefault(extra, len(numbers))
        sources = [record.source for record in records]
        columns = {
            "id": pa.array([record.id for record in records], pa.int64()),
            "state": pa.array([record.state for record in records], pa.int8()),
            "url": pa.array([url_to_bytes(source.url) for source in sources], pa.binary()),
            "size": pa.array([source.stamp.size for source in sources], pa.int64()),
            "token": pa.array([source.stamp.token for source in sources], pa.string()),
            "digest": pa.array([source.digest for source in sources], pa.string()),
            "form": pa.array(schemas, pa.int32()),
            "common": pa.array(commons, pa.int32()),
            "encodings": pa.array(map(_encodings, records), pa.string()).dictionary_encode(),
            "values": pa.array([dump_bundle(record, "values") for record in records], pa.binary()),
            "ranks": to_lists([record.cells.priority.ravel() for record in records], pa.int32()),
        }
        for axis in range(axes):
            keys = [record.labels[axis].keys for record in records]
            columns[f"keys_{axis}"] = to_lists(list(map(to_bits, keys)), pa.int64())
            columns[f"texts_{axis}"] = to_lists([part if part.dtype == object else () for part in keys], pa.string())
            columns[f"raws_{axis}"] = to_lists([to_bits(record.labels[axis].raw) for record in records], pa.int64())
        columns["fingerprints"] = pa.array([source.fingerprints for source in sources], pa.string())
        columns["boxes"] = pa.array([dump_boxes(record.cells) for record in records], pa.string()).dictionary_encode()
        tables = [dump_bundle(record, "tables") if record.state == State.ACTIVE else None for record in records]
        return cls(pa.table(columns), tables, list(numbers)[len(known) :])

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


def _encodings(record: FileRecord) -> str:
    encodings = (*record.encodings.values(), *(labels.encoding for labels in record.labels))
    return "\n".join(encoding.key for encoding in encodings)


def newest_rows(ids: Ints) -> Ints:
    """The last row of each id, in order of id."""
    last = np.full(ids.max(initial=-1) + 1, -1)
    np.maximum.at(last, ids, np.arange(len(ids)))
    return last[last >= 0]


def take_rows(table: pa.Table, rows: Ints) -> pa.Table:
    """Like `table.take`, but a run of rows is not copied."""
    is_run = len(rows) > 0 and bool((np.diff(rows) == 1).all())
    return table.slice(int(rows[0]), len(rows)) if is_run else table.take(rows)
