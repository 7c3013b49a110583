"""A file table as segments, which a catalog stores as packs."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa

from virtualref.catalog import format1
from virtualref.catalog.packs import GROUP_ROWS, Pack
from virtualref.model.chunks import Ints, Spans, grouped
from virtualref.model.grid import ranges
from virtualref.model.layout import Encoding
from virtualref.model.pieces import FileBatch
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import StoredArray
from virtualref.storage.evidence import time_in_token
from virtualref.table.blobs import (
    Bundles,
    dump_bundle,
    dump_schema,
    dump_template,
    load_schema,
    load_template,
    positions,
    table_in,
)
from virtualref.table.columns import (
    REMAPPED,
    from_bits,
    from_lists,
    load_cells,
    url_from_bytes,
    url_to_bytes,
    with_loaded_decisions,
)
from virtualref.table.file_table import Boxes, FileTable, SourceField
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.labels import MAX_LABELS, Labels, key_dtype
from virtualref.table.records import FileRecord, State, stored_array
from virtualref.table.schema import Schema, StorageClass
from virtualref.table.segments import MemorySegment
from virtualref.table.settings import Settings

_MERGE_RATIO = 4  # a segment is merged into the one before unless that has this many times its rows
_LARGEST_MERGE = 256 << 20  # bytes of chunk tables
_MOST_MERGED_ROWS = 1 << 18  # so that the append that has to merge takes little more memory than the others
_SOURCE_COLUMNS = ("url", "size", "token", "digest", "fingerprints", "checksum", REMAPPED, "sidecars")
_FILE_COLUMNS = (*_SOURCE_COLUMNS, "form", "encodings", "common", "values")


Segment = MemorySegment | Pack


@dataclass(frozen=True, eq=False)
class PackedTable(FileTable):
    """A file's record is the last row with its id, counted through all segments."""

    settings: Settings
    segments: tuple[Segment, ...] = ()
    template_blob: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _blobs(self) -> list[bytes]:
        return [blob for segment in self.segments for blob in segment.blobs]

    @cached_property
    def template(self) -> FirstFileMetadata:
        if self.template_blob is None:
            return FirstFileMetadata(is_current=True)
        return load_template(self._blobs[self.template_blob])

    def schema(self, number: int) -> Schema:
        return load_schema(self._blobs[number])

    def shared(self, schema: Schema) -> Schema:
        return load_schema(dump_schema(schema))

    @cached_property
    def _commons(self) -> dict[bytes, bytes]:
        return {}

    def packed(self, record: FileRecord) -> FileRecord:
        bundles = {home: dump_bundle(record, home) for home in get_args(StorageClass)}
        bundles["common"] = self._commons.setdefault(bundles["common"], bundles["common"])
        return replace(record, tables=Bundles(record.schema, bundles))

    # Whole columns

    @property
    def _cell_columns(self) -> list[str]:
        axes = range(len(self.settings.dims))
        return ["id", "state", "ranks", "boxes", *(f"{name}_{k}" for k in axes for name in ("keys", "texts", "raws"))]

    @cached_property
    def _core(self) -> pa.Table:
        """The columns that every use needs, superseded rows included."""
        return self._all_rows([*self._cell_columns, "form", "encodings"])

    def _all_rows(self, names: Sequence[str]) -> pa.Table:
        segments = self.segments or (MemorySegment.of_records([], len(self.settings.dims), [], b""),)
        return pa.concat_tables([segment.columns(names) for segment in segments])

    @cached_property
    def _current(self) -> Ints:
        """By file, its row."""
        return self._ids if self._is_in_order else _newest_rows(self._ids)

    @cached_property
    def _ids(self) -> Ints:
        """By row, its file."""
        return self._core["id"].to_numpy()

    @cached_property
    def _is_in_order(self) -> bool:
        """Whether each file has one row, whose number is its id."""
        ids = self._ids
        return not len(ids) or bool(ids[0] == 0 and ids[-1] == len(ids) - 1 and (ids[1:] > ids[:-1]).all())

    @cached_property
    def _columns(self) -> dict[str, pa.Array]:
        return {}

    def _column(self, name: str) -> pa.Array:
        """By file."""
        if name not in self._columns:
            table = self._core if name in self._core.column_names else self._all_rows([name])
            values = _whole(table.select([name]).unify_dictionaries()[name])
            self._columns[name] = values if self._is_in_order else values.take(self._current)
        return self._columns[name]

    @cached_property
    def states(self) -> np.ndarray:
        return self._column("state").to_numpy()

    @cached_property
    def schemas(self) -> np.ndarray:
        return self._column("form").to_numpy()

    @cached_property
    def variants(self) -> Ints:
        return self._column("encodings").indices.to_numpy() + (self.schemas.astype(np.int64) << 32)

    @cached_property
    def lengths(self) -> Ints:
        lengths = np.empty((len(self.settings.dims), len(self)), np.int64)
        for axis, along in enumerate(lengths):
            ends = self._column(f"keys_{axis}").offsets.to_numpy()
            if not np.subtract(ends[1:], ends[:-1], out=along).all():
                along += np.diff(self._column(f"texts_{axis}").offsets.to_numpy())
        return lengths.T

    def boxes(self) -> Boxes:
        (offsets, priority) = from_lists(self._column("ranks"))
        column = self._column("boxes")
        file, number = ranges(np.diff(offsets))
        texts = column.dictionary.to_pylist()
        absences = {frozenset[str](): 0}
        stop = self.lengths[file] if any(texts) else self.lengths
        start = np.zeros(stop.shape, np.int64)
        absent = np.zeros(len(file), np.int64)
        for code, files in grouped(column.indices.to_numpy()) if any(texts) else ():
            rows = offsets[files, None] + np.arange(offsets[files[0] + 1] - offsets[files[0]])
            cells = load_cells(texts[code], [MAX_LABELS] * stop.shape[1], priority[rows[0]])
            for axis, at in enumerate(np.indices(cells.priority.shape).reshape(stop.shape[1], -1)):
                start[rows, axis] = cells.edges[axis][at]
                stop[rows, axis] = np.minimum(stop[rows, axis], cells.edges[axis][at + 1])
            absent[rows] = [absences.setdefault(paths, len(absences)) for paths in cells.lacking()]
        return Boxes(file, number, start, stop, priority, absent, list(absences))

    def labels(self, axis: int, files: Ints, positions: Ints, dtype: np.dtype, *, raw: bool = False) -> np.ndarray:
        offsets, items = from_lists(self._column(f"{'texts' if dtype.hasobject else 'raws' if raw else 'keys'}_{axis}"))
        return from_bits(items[offsets[files] + positions], dtype)

    @cached_property
    def _encoding_lines(self) -> tuple[np.ndarray, list[list[str]]]:
        """By file, a position among the distinct texts of encodings; and the lines of those."""
        column = self._column("encodings")
        return column.indices.to_numpy(), [text.split("\n") for text in column.dictionary.to_pylist()]

    def encodings(self, files: Ints, path: str) -> set[Encoding]:
        (codes, lines) = self._encoding_lines
        dims = self.settings.dims
        keys = set()
        for number, members in grouped(self.schemas[files]):
            found = positions(self.schema(number)).get(path)
            line = found[0] if found else dims.index(path) - len(dims)
            keys |= {lines[code][line] for code in codes[files[members]].tolist()}
        return set(map(Encoding, keys))

    def encoding_keys(self, files: Ints, path: str) -> np.ndarray:
        """Return the key of a variable's encoding in each of some files."""
        keys = np.empty(len(files), object)
        codes, lines = self._encoding_lines
        for number, members in grouped(self.schemas[files]):
            line = positions(self.schema(number))[path][0]
            keys[members] = [lines[code][line] for code in codes[files[members]].tolist()]
        return keys

    def urls(self, files: Ints | None = None) -> list[str]:
        return list(map(url_from_bytes, self._some("url", np.arange(len(self)) if files is None else files)))

    def stamps(self, files: Ints) -> list[Stamp]:
        return list(map(Stamp, self._some("size", files), self._some("token", files)))

    def has_stamps(self, files: Ints, stamps: Sequence[Stamp]) -> list[bool]:
        found = zip(stamps, self._some("size", files), self._some("token", files), strict=True)
        return [stamp.token == token and stamp.size == size for stamp, size, token in found]

    def sidecars(self, files: Ints) -> list[str]:
        return self._some("sidecars", files)

    def _some(self, name: str, files: Ints) -> list[Any]:
        """One column of some files. For a few of many, only their row groups are decoded."""
        if len(files) * GROUP_ROWS < len(self):
            return self._values(files, [name])[0]
        return _python_values(self._all_rows([name])[name].take(self._current[files]))

    def matching(self, field: SourceField, values: Sequence[str]) -> tuple[Ints, Ints]:
        import pyarrow.compute as pc  # slow to import, and only appends need it

        if not values:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        column = self._all_rows([field])[field]
        wanted = pa.array(list(map(url_to_bytes, values)) if field == "url" else values, column.type)
        if len(wanted) == 1:  # which takes no hash of each row
            rows = np.flatnonzero(pc.equal(column, wanted[0]).to_numpy())
            at = np.zeros_like(rows)
        else:
            found = pc.index_in(column, value_set=wanted)
            rows = np.flatnonzero(found.is_valid().to_numpy())
            at = found.drop_null().to_numpy()
        files = self._ids[rows]
        order = np.flatnonzero(self._current[files] == rows)
        order = order[np.argsort(files[order], kind="stable")]
        return files[order], at[order]

    def starting_with(self, prefix: str) -> np.ndarray:
        import pyarrow.compute as pc

        return pc.starts_with(self._all_rows(["url"])["url"], url_to_bytes(prefix)).to_numpy()[self._current]

    # Some rows

    @cached_property
    def _urls(self) -> dict[int, str]:
        return {}

    def url(self, file: int) -> str:
        if file not in self._urls:
            self._urls[file] = url_from_bytes(self._values(np.array([file]), ["url"])[0][0])
        return self._urls[file]

    def arrays(self, files: Ints, path: str) -> Iterator[tuple[Source, Schema, StoredArray]]:
        homes = {self.schema(number).variables[path].home for number in set(self.schemas[files].tolist())}
        found = self._files(files, tables="tables" in homes)
        for (source, lines, bundles), lengths in zip(found, self.lengths[files].tolist(), strict=True):
            schema = bundles.schema
            encoding = Encoding(lines[positions(schema)[path][0]])
            yield source, schema, stored_array(schema, path, tuple(lengths), encoding, bundles[path])

    def file_batch(self, files: Ints, path: str, chunks: Ints) -> FileBatch:
        line, slot = positions(self.schema(self.schemas[files[0]]))[path]
        urls, sizes, tokens, sidecars, bundles = self._values(files, ("url", "size", "token", "sidecars"), tables=True)
        spans = Spans.of([table_in(bundle, slot) for bundle in bundles], chunks)
        codes, lines = self._encoding_lines
        keys: dict[str, int] = {}
        own = np.array([keys.setdefault(lines[code][line], len(keys)) for code in codes[files].tolist()])
        stamps = list(zip(sizes, tokens, strict=True))
        return FileBatch(list(map(url_from_bytes, urls)), stamps, spans, own, list(keys), sidecars)

    def bundles(self, files: Ints, homes: Collection[StorageClass]) -> dict[StorageClass, list[bytes]]:
        """Return, for each of these homes, the bundle of each file. No object is made for a file."""
        in_ledger = sorted(home for home in homes if home != "tables")
        *columns, tables = self._values(files, in_ledger or ["id"], tables="tables" in homes)
        bundles: dict[StorageClass, list[Any]] = {**dict(zip(in_ledger, columns, strict=False)), "tables": tables}
        if "common" in homes:
            bundles["common"] = [self._blobs[number] for number in bundles["common"]]
        return bundles

    def records(self, files: Sequence[int] | Ints, *, tables: bool = True) -> list[FileRecord]:
        files = np.array(files, np.int64)
        records = []
        rows = self._rows(files, ["modified", "decisions", *self._cell_columns])
        for (source, lines, bundles), row in zip(self._files(files, tables), rows, strict=True):
            modified, decisions, file, state, ranks, boxes, *lists, _ = row
            schema = bundles.schema
            encodings = list(map(Encoding, lines))
            labels = []
            for axis, (decoded, path) in enumerate(zip(schema.label_types, schema.label_variables, strict=True)):
                numbers, texts, raws = lists[3 * axis : 3 * axis + 3]
                keys = from_bits(np.array(texts, object) if texts else np.array(numbers, np.int64), key_dtype(decoded))
                raw = from_bits(np.array(raws, np.int64), decoded.stored) if decoded and raws else None
                labels.append(Labels(keys, decoded, raw, encodings[len(schema.variables) + axis], variable=path))
            cells = load_cells(boxes, [len(found.keys) for found in labels], ranks)
            by_path = dict(zip(schema.variables, encodings, strict=False))
            if math.isnan(modified):  # earlier formats have it only where it is the stamp's token
                modified = time_in_token(source.url, source.stamp.token)
            record = FileRecord(
                source=source,
                schema=schema,
                encodings=by_path,
                tables=bundles,
                labels=tuple(labels),
                cells=cells,
                id=file,
                state=State(state),
                modified=modified,
            )
            records.append(with_loaded_decisions(record, decisions))
        return records

    def _files(self, files: Ints, tables: bool) -> Iterator[tuple[Source, list[str], Bundles]]:
        """Each file's source, the lines of its encodings, and its chunk tables."""
        rows = self._rows(files, _FILE_COLUMNS, tables)
        for url, size, token, digest, fingerprints, checksum, is_remapped, sidecars, number, encodings, *rest in rows:
            if fingerprints is None:
                fingerprints = format1.fingerprints(self._blobs[number], encodings)
            schema = self.schema(number)
            source = Source(
                url=url_from_bytes(url),
                stamp=Stamp(size, token),
                format=schema.format,
                digest=digest,
                scope=schema.scope,
                fingerprints=fingerprints,
                checksum=checksum,
                is_remapped=is_remapped,
                sidecars=sidecars,
            )
            bundles = Bundles(schema, {"common": self._blobs[rest[0]], "values": rest[1], "tables": rest[2]})
            yield source, encodings.split("\n"), bundles

    def _rows(self, files: Ints, names: Sequence[str], tables: bool = False) -> list[tuple[Any, ...]]:
        """For each file some of its columns, and last its bundle of `tables` or None."""
        return list(zip(*self._values(files, names, tables), strict=True))

    def _values(self, files: Ints, names: Sequence[str], tables: bool = False) -> list[list[Any]]:
        """The same by column."""
        order = np.argsort(self._current[files], kind="stable")
        wanted = self._current[files][order]
        columns = [list[Any]() for _ in range(len(names) + 1)]
        start = 0
        for segment in self.segments:
            slots = wanted[slice(*wanted.searchsorted((start, start + len(segment))))] - start
            if len(slots):
                for column, values in zip(columns, segment.rows(slots, names).columns, strict=False):
                    column += _python_values(values)
                columns[-1] += segment.tables(slots) if tables else [None] * len(slots)
            start += len(segment)
        if (order[1:] > order[:-1]).all():
            return columns
        back = np.argsort(order).tolist()
        return [[column[at] for at in back] for column in columns]

    # Other tables

    def extended(self, records: Sequence[FileRecord], template: FirstFileMetadata | None = None) -> Self:
        """Call `compacted` before keeping the result."""
        pinned = dump_template(template or self.template)
        if not records and self.template_blob is not None and self._blobs[self.template_blob] == pinned:
            return self
        segment = MemorySegment.of_records(records, len(self.settings.dims), self._blobs, pinned)
        segments = (*self.segments, segment) if len(segment) or segment.blobs else self.segments
        return replace(self, segments=segments, template_blob=[*self._blobs, *segment.blobs].index(pinned))

    def with_settings(self, settings: Settings) -> Self:
        return replace(self, settings=settings)

    def compacted(self) -> Self:
        """Merge the last segments so that sizes fall geometrically: few segments, and each row rewritten rarely."""
        kept = len(self.segments) - 1
        if kept < 1:
            return self
        rows = len(self.segments[-1])
        size = self.segments[-1].table_bytes
        while kept and len(self.segments[kept - 1]) < _MERGE_RATIO * max(rows, 1):
            rows = rows + len(self.segments[kept - 1])
            size = size + self.segments[kept - 1].table_bytes
            if size > _LARGEST_MERGE or rows > _MOST_MERGED_ROWS:
                break
            kept -= 1
        if kept == len(self.segments) - 1:
            return self
        first_blob = sum(len(segment.blobs) for segment in self.segments[:kept])
        merged = _merged(self.segments[kept:], first_blob, self.template_blob)
        return replace(self, segments=(*self.segments[:kept], merged))


def _merged(segments: Sequence[Segment], first_blob: int, template_blob: int | None) -> MemorySegment:
    """Make one segment of the last ones, with the newest row of each id.

    Blobs keep their numbers, but those that nothing names any more are emptied, or each old template would stay.
    """
    ledger = pa.concat_tables([segment.columns(None) for segment in segments]).unify_dictionaries()
    tables = [table for segment in segments for table in segment.tables(np.arange(len(segment)))]
    newest = _newest_rows(ledger["id"].to_numpy())
    ledger = ledger.take(newest).combine_chunks()
    named = {template_blob, *np.union1d(ledger["form"].to_numpy(), ledger["common"].to_numpy()).tolist()}
    numbered = enumerate((blob for segment in segments for blob in segment.blobs), first_blob)
    blobs = [blob if number in named else b"" for number, blob in numbered]
    return MemorySegment(ledger, [tables[row] for row in newest.tolist()], blobs)


def _newest_rows(ids: Ints) -> Ints:
    """The last row of each id, in order of id."""
    last = np.full(ids.max(initial=-1) + 1, -1)
    np.maximum.at(last, ids, np.arange(len(ids)))
    return last[last >= 0]


def _whole(column: pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` copies even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_list(column.type):
        return list(column.to_pylist())
    parts = [chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk for chunk in column.chunks]
    return [value for part in parts for value in part.to_numpy(zero_copy_only=False).tolist()]
