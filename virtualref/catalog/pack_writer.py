"""Writing the segments of a table as packs."""

import io
import uuid
import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from virtualref.catalog.pack_info import PackInfo, PackObject
from virtualref.catalog.packs import DICTIONARY_COLUMNS, PackDirectory
from virtualref.table.columns import REMAPPED, with_column
from virtualref.table.segments import GROUP_ROWS, Segment

_TABLE_GROUP_BYTES = 256 << 10  # about how many bytes of chunk manifests are fetched together
_COUNTING_PREFIXES = ("keys_", "raws_")  # of the lists whose values mostly rise in even steps, as the ids do


class PackWriter:
    """Writes the packs of one attempt to commit. Their names start with the version that they are meant for."""

    def __init__(self, directory: PackDirectory, version: int) -> None:
        self._directory = directory
        self._version = version
        self._written: list[PackObject] = []

    def write_segment(self, segment: Segment) -> PackInfo:
        """Write a segment's ledger, chunk manifests and blobs, and return the entry for the version file."""
        ledger = segment.columns(None).drop_columns(REMAPPED)
        ledger_object = self.write("ledger", ledger, range(GROUP_ROWS, len(ledger), GROUP_ROWS))

        bundles = segment.tables(np.arange(len(segment)))
        bytes_so_far = np.cumsum([len(bundle or b"") for bundle in bundles], dtype=np.int64)
        breaks = np.flatnonzero(np.diff(bytes_so_far // _TABLE_GROUP_BYTES)) + 1
        tables = pa.table({"id": ledger["id"], "tables": pa.array(bundles, pa.large_binary())})
        tables_object = self.write("tables", tables, breaks.tolist())

        blobs_object = None
        if segment.blobs:
            blobs_object = self.write("blobs", pa.table({"blob": pa.array(segment.blobs, pa.large_binary())}))
        return PackInfo(
            rows=len(segment),
            table_bytes=segment.table_bytes,
            ledger=ledger_object,
            tables=tables_object,
            blobs=blobs_object,
        )

    def write(self, kind: str, table: pa.Table, breaks: Sequence[int] = ()) -> PackObject:
        """Write a table as a new object whose name has this `kind`. A new row group starts at each of `breaks`."""
        data = _to_parquet(table, breaks)
        item = PackObject(f"{self._version}-{uuid.uuid4().hex}.{kind}.parquet", len(data), zlib.crc32(data))
        self._written.append(item)
        self._directory.storage.write(self._directory.url(item), data)
        return item

    def discard(self) -> None:
        """Delete what was written, as far as that works. `expire` frees the rest."""
        storage = self._directory.storage
        storage.each(storage.delete, map(self._directory.url, self._written))


def _to_parquet(table: pa.Table, breaks: Sequence[int]) -> bytes:
    """Encode a table as a parquet file, in which a new row group starts at each of `breaks`."""
    counting_lists = [f"{name}.list.element" for name in table.column_names if name.startswith(_COUNTING_PREFIXES)]
    sink = io.BytesIO()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        write_statistics=False,
        store_schema=False,
        write_page_checksum=True,
        use_dictionary=DICTIONARY_COLUMNS,
        column_encoding=dict.fromkeys(["id", *counting_lists], "DELTA_BINARY_PACKED"),
    ) as writer:
        for start, stop in pairwise([0, *breaks, len(table)]):
            row_group = _shrink_dictionaries(table.slice(start, stop - start))
            writer.write_table(row_group, row_group_size=max(stop - start, 1))
    return sink.getvalue()


def _shrink_dictionaries(table: pa.Table) -> pa.Table:
    """Give a slice dictionaries of only its own values. Parquet would repeat the whole table's in each row group."""
    for name in set(DICTIONARY_COLUMNS) & set(table.column_names):
        table = with_column(table, name, table[name].cast(pa.string()).dictionary_encode())
    return table
