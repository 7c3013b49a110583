"""Segments as immutable parquet objects."""

import io
import threading
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from virtualref.catalog import format1, format2
from virtualref.errors import CatalogError, explain
from virtualref.model.chunks import Ints
from virtualref.model.source import Stamp
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import is_precise, unproven
from virtualref.table.columns import REMAPPED, url_from_bytes, url_to_bytes, with_column
from virtualref.table.segments import GROUP_ROWS, MemorySegment, take_rows

PACKS = "packs"
_TABLE_GROUP_BYTES = 256 << 10
_CACHED_GROUPS = 16
_DICTIONARIES = ["encodings", "boxes"]  # the columns whose values repeat
_COUNTING = ("keys_", "raws_")  # the lists whose values mostly rise in even steps, as the ids do


class PackObject(NamedTuple):
    name: str
    size: int
    crc32: int

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "PackObject":
        return cls(name=document["name"], size=document["size"], crc32=document["crc32"])

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "size": self.size, "crc32": self.crc32}


Contents = Mapping[PackObject, bytes]


class PackInfo(NamedTuple):
    """What a version records of one segment."""

    rows: int
    table_bytes: int
    ledger: PackObject
    tables: PackObject
    blobs: PackObject | None

    @property
    def objects(self) -> list[PackObject]:
        return [item for item in (self.ledger, self.tables, self.blobs) if item is not None]

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "PackInfo":
        return cls(
            rows=document["rows"],
            table_bytes=document["table_bytes"],
            ledger=PackObject.from_json(document["ledger"]),
            tables=PackObject.from_json(document["tables"]),
            blobs=document["blobs"] and PackObject.from_json(document["blobs"]),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "table_bytes": self.table_bytes,
            "ledger": self.ledger.to_json(),
            "tables": self.tables.to_json(),
            "blobs": self.blobs and self.blobs.to_json(),
        }


def damaged(url: str, cause: str) -> CatalogError:
    return CatalogError(
        f"the catalog file {url} is damaged: {cause}. Restore it from a backup, or open an earlier version."
    )


def unreachable(url: str, error: OSError) -> CatalogError:
    if isinstance(error, FileNotFoundError):
        return CatalogError(
            f"the catalog file {url} is missing. If its version was expired after being opened, open the catalog "
            "again; otherwise restore the file from a backup."
        )
    return CatalogError(
        f"cannot read the catalog file {url}: {explain(error)}. Check the URL and catalog_options, and try again."
    )


class PackDirectory:
    """The packs of one catalog."""

    def __init__(self, catalog: str, storage: Storage) -> None:
        self.folder = urls.join(catalog, PACKS)
        self.storage = storage

    def url(self, item: PackObject) -> str:
        if "/" in item.name or "::" in item.name or item.name.startswith("."):
            raise damaged(self.folder, f"a version names {item.name!r}, which is outside it")
        return urls.join(self.folder, item.name)

    def read_all(self, items: Sequence[PackObject]) -> Contents:
        """Whole objects, checked against their checksums."""
        found = self.storage.each(self.storage.read, map(self.url, items))
        contents = {}
        for item, (url, data) in zip(items, found.items(), strict=True):
            if isinstance(data, OSError):
                raise unreachable(url, data) from data
            if len(data) != item.size or zlib.crc32(data) != item.crc32:
                raise damaged(url, "its checksum is wrong")
            contents[item] = data
        return contents

    def open(self, infos: Sequence[PackInfo], remap: Mapping[str, str]) -> tuple["Pack", ...]:
        contents = self.read_all([item for info in infos for item in (info.ledger, info.blobs) if item])
        return tuple(Pack(self, info, contents, remap) for info in infos)

    def read_table(self, item: PackObject) -> pa.Table:
        return _open(self.read_all([item])[item]).read(use_threads=False)


class PackWriter:
    """Writes the packs of one attempt to commit. Their names start with the version that they are meant for."""

    def __init__(self, directory: PackDirectory, version: int) -> None:
        self._directory = directory
        self._version = version
        self.written: list[PackObject] = []

    def write_segment(self, segment: MemorySegment) -> PackInfo:
        ledger = segment.ledger.drop_columns(REMAPPED)
        tables = pa.array(segment.chunk_tables, pa.large_binary())
        sizes = np.cumsum([len(table or b"") for table in segment.chunk_tables], dtype=np.int64)
        breaks = np.flatnonzero(np.diff(sizes // _TABLE_GROUP_BYTES)) + 1
        blobs = pa.table({"blob": pa.array(segment.blobs, pa.large_binary())})
        return PackInfo(
            len(segment),
            segment.table_bytes,
            self.write("ledger", ledger, range(GROUP_ROWS, len(ledger), GROUP_ROWS)),
            self.write("tables", pa.table({"id": ledger["id"], "tables": tables}), breaks.tolist()),
            self.write("blobs", blobs) if segment.blobs else None,
        )

    def write(self, kind: str, table: pa.Table, breaks: Sequence[int] = ()) -> PackObject:
        """`breaks` are the rows at which new row groups start."""
        sink = io.BytesIO()
        options = {"compression": "zstd", "write_statistics": False, "store_schema": False, "write_page_checksum": True}
        counting = ["id", *(f"{name}.list.element" for name in table.column_names if name.startswith(_COUNTING))]
        options |= {"use_dictionary": _DICTIONARIES, "column_encoding": dict.fromkeys(counting, "DELTA_BINARY_PACKED")}
        with pq.ParquetWriter(sink, table.schema, **options) as writer:
            for start, stop in zip([0, *breaks], [*breaks, len(table)], strict=True):
                writer.write_table(_own_dictionaries(table.slice(start, stop - start)), max(stop - start, 1))
        data = sink.getvalue()
        item = PackObject(f"{self._version}-{uuid.uuid4().hex}.{kind}.parquet", len(data), zlib.crc32(data))
        self.written.append(item)
        self._directory.storage.write(self._directory.url(item), data)
        return item

    def discard(self) -> None:
        """Remove what was written, as far as that works; `expire` frees the rest."""
        self._directory.storage.each(self._directory.storage.delete, map(self._directory.url, self.written))


def _own_dictionaries(table: pa.Table) -> pa.Table:
    """A slice shares the whole table's dictionary, which parquet would repeat in each row group."""
    for name in set(_DICTIONARIES) & set(table.column_names):
        table = with_column(table, name, table[name].cast(pa.string()).dictionary_encode())
    return table


def _open(data: bytes, **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(data), **options)


def _remapped(ledger: pa.Table, prefixes: Mapping[str, str]) -> pa.Table:
    """Give the rows their new URLs. A stamp in whole seconds does not show that the file there is the same."""
    old_urls = [url_from_bytes(url) for url in ledger["url"].to_pylist()]
    new_urls = [urls.remap(url, prefixes) for url in old_urls]
    is_remapped = [old != new for old, new in zip(old_urls, new_urls, strict=True)]
    ledger = with_column(ledger, "url", pa.array(map(url_to_bytes, new_urls), pa.binary()))
    if "token" in ledger.column_names:
        tokens = ledger["token"].to_pylist()
        for row in compress(range(len(ledger)), is_remapped):
            stamp = Stamp(0, tokens[row])
            if not is_precise(old_urls[row], stamp):
                tokens[row] = unproven(stamp).token
        ledger = with_column(ledger, "token", pa.array(tokens, pa.string()))
    return ledger.append_column(REMAPPED, pa.array(is_remapped, pa.bool_()))


class _RowGroupReader:
    """Reads rows by number, a row group at a time, and keeps the last few groups."""

    def __init__(self, file: pq.ParquetFile) -> None:
        metadata = file.metadata
        self.starts = np.cumsum([0, *(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))])
        self._read: Callable[[int, tuple[str, ...]], pa.Table] = lru_cache(_CACHED_GROUPS)(
            lambda group, names: file.read_row_group(group, list(names), use_threads=False)
        )

    def rows(self, slots: Ints, names: Sequence[str]) -> pa.Table:
        """`slots` must ascend."""
        groups = self.starts.searchsorted(slots, "right") - 1
        parts = [
            take_rows(self._read(group, tuple(names)), slots[groups == group] - self.starts[group])
            for group in dict.fromkeys(groups.tolist())
        ]
        return parts[0] if len(parts) == 1 else pa.concat_tables(parts)


class Pack:
    """A stored segment. Its ledger is in memory, and is decoded on demand, as its chunk tables are fetched."""

    def __init__(self, directory: PackDirectory, info: PackInfo, data: Contents, remap: Mapping[str, str]) -> None:
        """`remap` is for a reader who reaches the files under other prefixes."""
        self._directory = directory
        self.info = info
        self._data = data
        self._remap = remap
        self.table_bytes = info.table_bytes
        self._lock = threading.RLock()  # a ParquetFile serves one thread at a time
        self._decoded: dict[tuple[str, ...], pa.Table] = {}  # an append asks for the same columns in several tables

    def __reduce__(self) -> tuple[Any, ...]:
        return Pack, (self._directory, self.info, self._data, self._remap)

    def __len__(self) -> int:
        return self.info.rows

    @cached_property
    def blobs(self) -> Sequence[bytes]:
        if self.info.blobs is None:
            return ()
        with self._reading(self.info.blobs):
            return list(_open(self._data[self.info.blobs]).read(use_threads=False)["blob"].to_pylist())

    @cached_property
    def _ledger(self) -> pq.ParquetFile:
        metadata = pq.read_metadata(pa.BufferReader(self._data[self.info.ledger]))
        dictionaries = [name for name in _DICTIONARIES if name in metadata.schema.names]
        return _open(self._data[self.info.ledger], metadata=metadata, read_dictionary=dictionaries)

    @cached_property
    def _ledger_groups(self) -> _RowGroupReader:
        return _RowGroupReader(self._ledger)

    @cached_property
    def _table_groups(self) -> _RowGroupReader:
        item = self.info.tables
        file = self._directory.storage.open_immutable(self._directory.url(item), item.size)
        groups = _RowGroupReader(pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False))
        if groups.starts[-1] != len(self):
            raise ValueError(f"it has {groups.starts[-1]} rows, not {len(self)}")
        return groups

    def columns(self, names: Sequence[str] | None) -> pa.Table:
        key = tuple(names or ())
        with self._reading(self.info.ledger):
            if key not in self._decoded:
                stored = self._ledger.read(names and self._to_read(names), use_threads=False)
                self._decoded[key] = self._presented(stored, names)
            return self._decoded[key]

    def rows(self, slots: Ints, names: Sequence[str]) -> pa.Table:
        with self._reading(self.info.ledger):
            return self._presented(self._ledger_groups.rows(slots, self._to_read(names)), names)

    def _to_read(self, names: Sequence[str]) -> list[str]:
        """Return the stored columns from which these are made. There is always one, to give the number of rows."""
        needed = ["url"] if self._remap and ("token" in names or REMAPPED in names) else []
        return [name for name in dict.fromkeys([*names, *needed]) if name in self._stored_names] or ["id"]

    @cached_property
    def _stored_names(self) -> set[str]:
        return set(self._ledger.schema_arrow.names)

    def _presented(self, table: pa.Table, names: Sequence[str] | None) -> pa.Table:
        """Turn stored columns, of whichever format, into those of these names. None stands for all names."""
        table = format2.upgrade_ledger(format1.upgrade_ledger(table, names), names)
        if self._remap and "url" in table.column_names:
            table = _remapped(table, self._remap)
        elif names is None or REMAPPED in names:
            table = table.append_column(REMAPPED, pa.array(np.zeros(len(table), bool)))
        return table if names is None or table.column_names == list(names) else table.select(names)

    def tables(self, slots: Ints) -> list[bytes | None]:
        if not len(slots):
            return []
        with self._reading(self.info.tables):
            found = self._table_groups.rows(slots, ("id", "tables"))
            if not found["id"].equals(self.rows(slots, ("id",))["id"]):  # the footer has no checksum of its own
                raise ValueError("its rows are not those of its ledger")
            return list(found["tables"].to_pylist())

    @contextmanager
    def _reading(self, item: PackObject) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, ValueError, KeyError, IndexError, pa.ArrowException) as error:
            url = self._directory.url(item)
            if item is self.info.tables and isinstance(error, OSError):
                self._directory.read_all([item])  # tells a damaged object from one that is out of reach
                raise unreachable(url, error) from error
            raise damaged(url, explain(error)) from error
