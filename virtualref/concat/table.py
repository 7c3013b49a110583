"""Everything that is known of a set of combined files. The dataset is a pure function of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from virtualref.concat import format1
from virtualref.concat.records import Entry
from virtualref.concat.schema import Schema, parse_schema
from virtualref.concat.segment import (
    FileRecord,
    MemorySegment,
    RemappedSegment,
    Segment,
    State,
    newest_rows,
    url_from_bytes,
    url_to_bytes,
)
from virtualref.concat.settings import Settings
from virtualref.concat.template import Template
from virtualref.model.cf import DecodedType
from virtualref.model.chunks import Ints
from virtualref.model.source import Source, Stamp

_MERGE_RATIO = 4  # a segment is merged into the one before unless that has this many times its rows
_LARGEST_MERGE = 256 << 20  # bytes of chunk tables
_ENTRY_COLUMNS = ("url", "size", "token", "digest", "form", "common", "encodings", "values", "fingerprints")


@dataclass(frozen=True, eq=False)
class FileTable:
    """A ledger with one current row for each file. Arrays "by file" are indexed by the files' ids."""

    settings: Settings
    segments: tuple[Segment, ...] = ()
    template_blob: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def blobs(self) -> list[bytes]:
        return [blob for segment in self.segments for blob in segment.blobs]

    @cached_property
    def template(self) -> Template:
        return Template() if self.template_blob is None else Template.from_bytes(self.blobs[self.template_blob])

    def schema(self, number: int) -> Schema:
        return parse_schema(self.blobs[number])

    def group_of(self, schema: Schema) -> str:
        """The group of its file that a form describes. References that were added may have brought their own."""
        return schema.group or self.settings.group or ""

    def remapped(self, prefixes: Mapping[str, str]) -> "FileTable":
        """With other URLs for the files that it has now. Those that are added later keep theirs."""
        return (
            replace(self, segments=tuple(RemappedSegment(one, prefixes) for one in self.segments)) if prefixes else self
        )

    def __len__(self) -> int:
        return len(self._current)

    @cached_property
    def _core(self) -> pa.Table:
        """The columns that every use needs, superseded rows included."""
        per_axis = [f"{name}_{axis}" for axis in range(len(self.settings.dims)) for name in ("keys", "texts", "raws")]
        return self._all_rows(["id", "state", "form", "encodings", "ranks", *per_axis])

    def _all_rows(self, names: Sequence[str]) -> pa.Table:
        segments = self.segments or (MemorySegment.of_records([], len(self.settings.dims), [], b""),)
        return pa.concat_tables([segment.columns(names) for segment in segments])

    @cached_property
    def _current(self) -> Ints:
        """By file: its row, counted through all segments."""
        return newest_rows(self._core["id"].to_numpy())

    @cached_property
    def _is_in_order(self) -> bool:
        return len(self) == len(self._core) and bool((self._current[1:] > self._current[:-1]).all())

    def column(self, name: str) -> pa.Array:
        """One column by file."""
        table = self._core if name in self._core.column_names else self._all_rows([name])
        column = table.select([name]).unify_dictionaries()[name].combine_chunks()
        return column if self._is_in_order else column.take(self._current)

    @cached_property
    def states(self) -> np.ndarray:
        return self.column("state").to_numpy()

    @cached_property
    def schemas(self) -> np.ndarray:
        """By file: the blob number of its form."""
        return self.column("form").to_numpy()

    @cached_property
    def active(self) -> Ints:
        """The ids of the files that supply something."""
        return np.flatnonzero(self.states == State.ACTIVE)

    @cached_property
    def encodings(self) -> tuple[np.ndarray, pa.Array]:
        """By file, a position among the distinct `Entry.encodings`; and those."""
        column = self.column("encodings")
        return column.indices.to_numpy(), column.dictionary

    def lists(self, name: str) -> tuple[Ints, np.ndarray]:
        """A column of lists: where each file's list starts, with the end last; and all their items."""
        column = self.column(name)
        offsets = column.offsets.to_numpy().astype(np.int64)
        return offsets - offsets[0], column.flatten().to_numpy(zero_copy_only=False)

    @cached_property
    def _urls(self) -> pa.Array:
        return self.column("url")

    def urls(self, ids: Ints | None = None) -> list[str]:
        """The URLs of some files, or of all."""
        return list(map(url_from_bytes, (self._urls if ids is None else self._urls.take(ids)).to_pylist()))

    @cached_property
    def url(self) -> Callable[[int], str]:
        """Gives the URL of one file, without reading those of all."""
        return cache(lambda file: url_from_bytes(self._rows(np.array([file]), ("url",), tables=False)[0][0][0]))

    def source_urls(self) -> list[str]:
        """Of all files, held or not. A row that another file was moved over has none."""
        return list(filter(None, self.urls()))

    def find(self, many: Iterable[str]) -> dict[str, int]:
        """The ids of those URLs that the ledger knows."""
        ids = self.matching("url", map(url_to_bytes, many))
        return dict(zip(self.urls(ids), ids.tolist(), strict=True))

    def matching(self, name: str, values: Iterable[str | bytes]) -> Ints:
        """The ids of the files that have one of `values` in a column."""
        import pyarrow.compute as pc  # slow to import, and only appends need it

        column = self._urls if name == "url" else self.column(name)
        return np.flatnonzero(pc.is_in(column, value_set=pa.array(values, column.type)).to_numpy(zero_copy_only=False))

    def stamps(self, ids: Ints) -> list[Stamp]:
        return [Stamp(*row) for row in self._rows(ids, ("size", "token"), tables=False)[0]]

    def entries(self, ids: Ints, *, tables: bool = True) -> list[Entry]:
        rows, chunk_tables = self._rows(ids, _ENTRY_COLUMNS, tables=tables)
        entries = []
        for (url, size, token, digest, number, common, encodings, values, fingerprints), table in zip(
            rows, chunk_tables, strict=True
        ):
            schema = self.schema(number)
            if fingerprints is None:
                fingerprints = format1.fingerprints(self.blobs[number], encodings)
            source = Source(url_from_bytes(url), Stamp(size, token), schema.format, digest, schema.scope, fingerprints)
            entries.append(Entry(source, self.blobs[number], encodings, self.blobs[common], values, table))
        return entries

    def records(self, ids: Ints, *, tables: bool = True) -> list[FileRecord]:
        axes = range(len(self.settings.dims))
        names = ["state", "ranks", *(f"{name}_{axis}" for name in ("keys", "texts", "raws") for axis in axes)]
        records = []
        rows = self._rows(ids, names, tables=False)[0]
        for number, entry, (state, ranks, *lists) in zip(
            ids.tolist(), self.entries(ids, tables=tables), rows, strict=True
        ):
            types = entry.schema.label_types
            keys = tuple(_typed_keys(lists[axis], lists[len(axes) + axis], types[axis]) for axis in axes)
            raws = tuple(np.array(items, np.int64) for items in lists[2 * len(axes) :])
            records.append(FileRecord(number, State(state), entry, keys, raws, np.array(ranks, np.int32)))
        return records

    def _rows(self, ids: Ints, names: Sequence[str], *, tables: bool) -> tuple[list[Any], list[bytes | None]]:
        """Some columns of some files as tuples, and their chunk tables if asked for."""
        wanted = self._current[ids]
        order = np.argsort(wanted, kind="stable")
        wanted = wanted[order]
        rows: list[Any] = []
        blobs: list[bytes | None] = []
        start = 0
        for segment in self.segments:
            slots = wanted[slice(*wanted.searchsorted((start, start + len(segment))))] - start
            if len(slots):
                rows += zip(*map(_python_values, segment.rows(slots, names).columns), strict=True)
                blobs += segment.tables(slots) if tables else [None] * len(slots)
            start += len(segment)
        back = np.argsort(order).tolist()
        return [rows[at] for at in back], [blobs[at] for at in back]

    def extended(self, records: Sequence[FileRecord], template: Template | None = None) -> "FileTable":
        """With more rows. Call `compacted` before keeping the result."""
        pinned = (template or self.template).to_bytes()
        segment = MemorySegment.of_records(records, len(self.settings.dims), self.blobs, pinned)
        segments = (*self.segments, segment) if len(segment) or segment.blobs else self.segments
        number = [*self.blobs, *segment.blobs].index(pinned)
        return replace(self, segments=segments, template_blob=number)

    def compacted(self) -> "FileTable":
        """Merge the last segments so that sizes fall geometrically: few segments, and each row rewritten rarely."""
        kept = len(self.segments) - 1
        if kept < 1:
            return self
        rows, size = len(self.segments[-1]), self.segments[-1].table_bytes
        while kept and len(self.segments[kept - 1]) < _MERGE_RATIO * max(rows, 1):
            rows, size = rows + len(self.segments[kept - 1]), size + self.segments[kept - 1].table_bytes
            if size > _LARGEST_MERGE:
                break
            kept -= 1
        if kept == len(self.segments) - 1:
            return self
        return replace(self, segments=(*self.segments[:kept], MemorySegment.merging(self.segments[kept:])))


def has_float_keys(decoded: DecodedType | None) -> bool:
    """Float keys are stored as their bits, so that one column serves for all numbers and times."""
    return decoded is not None and decoded.dtype.kind == "f"


def _typed_keys(numbers: list[int], texts: list[str], decoded: DecodedType | None) -> np.ndarray:
    return (
        np.array(texts, object)
        if texts
        else np.array(numbers, np.int64).view(np.float64 if has_float_keys(decoded) else np.int64)
    )


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_list(column.type):
        return list(column.to_pylist())
    parts = [chunk.dictionary_decode() if pa.types.is_dictionary(chunk.type) else chunk for chunk in column.chunks]
    return [value for part in parts for value in part.to_numpy(zero_copy_only=False).tolist()]
