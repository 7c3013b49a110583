"""A run of file records as columns, its ledger. A catalog stores each segment as one pack."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa

from virtualref.model.chunks import Ints
from virtualref.table.blobs import dump_bundle, dump_schema
from virtualref.table.columns import REMAPPED, dump_boxes, dump_decisions, to_bits, to_lists, url_to_bytes
from virtualref.table.records import FileRecord, State


@dataclass(frozen=True, eq=False)
class MemorySegment:
    """Rows, their chunk tables, and the blobs (schemas, common values, templates) that came with them."""

    ledger: pa.Table
    chunk_tables: Sequence[bytes | None]
    blobs: Sequence[bytes]

    @classmethod
    def of_records(cls, records: Sequence[FileRecord], axes: int, known: Sequence[bytes], extra: bytes) -> Self:
        """`known` are the blobs of earlier segments, and `extra` is one more to keep."""
        blobs = list(known)
        numbers = {blob: number for number, blob in enumerate(known)}

        def number_of(blob: bytes) -> int:
            if blob not in numbers:
                numbers[blob] = len(blobs)
                blobs.append(blob)
            return numbers[blob]

        dump = cache(dump_schema)
        schemas = [number_of(dump(record.schema)) for record in records]
        commons = [number_of(dump_bundle(record, "common")) for record in records]
        number_of(extra)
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
        columns["checksum"] = pa.array([source.checksum for source in sources], pa.string())
        columns["modified"] = pa.array([record.modified for record in records], pa.float64())
        columns["decisions"] = pa.array([dump_decisions(record) for record in records], pa.string())
        columns["sidecars"] = pa.array([source.sidecars for source in sources], pa.string())
        columns[REMAPPED] = pa.array([source.is_remapped for source in sources], pa.bool_())
        tables = [dump_bundle(record, "tables") if record.state == State.ACTIVE else None for record in records]
        return cls(pa.table(columns), tables, blobs[len(known) :])

    @property
    def table_bytes(self) -> int:
        return sum(len(table) for table in self.chunk_tables if table)

    def __len__(self) -> int:
        return len(self.chunk_tables)

    def columns(self, names: Sequence[str] | None) -> pa.Table:
        """Whole columns; by default all."""
        return self.ledger if names is None else self.ledger.select(names)

    def rows(self, slots: Ints, names: Sequence[str]) -> pa.Table:
        return take_rows(self.ledger.select(names), slots)

    def tables(self, slots: Ints) -> list[bytes | None]:
        return [self.chunk_tables[slot] for slot in slots.tolist()]


def _encodings(record: FileRecord) -> str:
    encodings = (*record.encodings.values(), *(labels.encoding for labels in record.labels))
    return "\n".join(encoding.key for encoding in encodings)


def take_rows(table: pa.Table, rows: Ints) -> pa.Table:
    """Like `table.take`, but a run of rows is not copied."""
    is_run = len(rows) > 0 and bool((np.diff(rows) == 1).all())
    return table.slice(int(rows[0]), len(rows)) if is_run else table.take(rows)
