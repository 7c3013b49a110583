"""What imported references hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.formats.comparison.verdicts import Age
from virtualref.formats.imported import IMPORTED
from virtualref.model.cf import CommonType
from virtualref.model.chunks import IN_SOURCE, INLINE, ChunkManifest, Ints
from virtualref.model.grid import chunk_edges
from virtualref.model.pieces import Piece, Pieces
from virtualref.model.source import NO_SOURCE, Source, Stamp
from virtualref.model.stored import Attrs, StoredArray, split_path
from virtualref.model.virtual import Group, VirtualArray

ABSENT = Stamp(0, "absent")  # of a file that could not be reached at import
INLINE_URL = "data://virtualref:inline,"  # how the URL begins that stands for a file whose chunks are all inlined
_UNCHECKED = "unchecked:"  # how the token begins of a file that must be checked before it is read


class ArrayPart(NamedTuple):
    """A box of an array that has one grid and one layout."""

    origin: tuple[int, ...]
    stored: StoredArray


@dataclass(frozen=True, eq=False)
class Imported:
    """Kerchunk references. The places in their chunk tables are positions in `sources`."""

    origin: str  # for messages
    arrays: Mapping[str, StoredArray]
    groups: Mapping[str, Attrs]
    sources: tuple[Source, ...]
    # The arrays that have no single grid or layout. Their entry in `arrays` only describes them.
    irregular: Mapping[str, tuple[ArrayPart, ...]] = field(default_factory=dict)
    ages: tuple[Age, ...] = ()  # of the `sources`. Empty once the references have been checked against them all
    recorded: Mapping[int, Source] = field(default_factory=dict)  # by place: the file that an export of ours was of
    read_from: Mapping[str, set[int]] = field(default_factory=dict)  # by array: the files it was read from on loading

    def parts(self, path: str) -> tuple[ArrayPart, ...]:
        array = self.arrays[path]
        return self.irregular.get(path) or (ArrayPart((0,) * len(array.shape), array),)

    def with_arrays(self, arrays: Mapping[str, StoredArray]) -> "Imported":
        """With these regular arrays added, or in place of those of the same paths."""
        irregular = {path: parts for path, parts in self.irregular.items() if path not in arrays}
        return replace(self, arrays={**self.arrays, **arrays}, irregular=irregular)

    def only(self, paths: Sequence[str]) -> "Imported":
        return replace(self, arrays={path: self.arrays[path] for path in paths})

    def names(self) -> dict[str, str]:
        """Return the `ScanOptions.names` under which the fields of a GRIB file get the names that they have here."""
        return {key: split_path(path)[1] for path, array in self.arrays.items() for key in array.keys}

    def places(self, path: str) -> set[int]:
        """The positions in `sources` of the files that an array's chunks lie in."""
        return {place for part in self.parts(path) for place in places_of(part.stored.table).tolist()}

    @cached_property
    def root(self) -> Group:
        return Group.from_paths({path: self.array(path) for path in self.arrays}, self.groups)

    def array(self, path: str) -> VirtualArray:
        described = self.arrays[path]
        parts = self.parts(path)
        if path not in self.irregular:
            return VirtualArray.whole(path, *self._bound(described))
        pieces = Pieces.of([Piece.whole(*self._bound(stored), origin) for origin, stored in parts])
        chunks = np.array([part.stored.layout.chunks for part in parts])
        edges = {
            axis: chunk_edges(described.shape[axis], origin, length, origin, chunks[:, axis])
            for axis, origin, length in zip(pieces.axes, pieces.origin.T, pieces.length.T, strict=True)
        }
        array = VirtualArray.whole(path, NO_SOURCE, described)
        alike = all(part.stored.layout.encoding == described.layout.encoding for part in parts)
        alike = alike and all(part.stored.layout.dtype.str[1:] == array.dtype.str[1:] for part in parts)
        common_type = None if alike else CommonType(array.dtype)
        return replace(array, pieces=pieces, chunks=parts[0].stored.layout.chunks, edges=edges, common_type=common_type)

    def _bound(self, stored: StoredArray) -> tuple[Source, StoredArray]:
        """An array as the engine reads it. If it lies in several files, its own source only names it in messages."""
        places = places_of(stored.table)
        if len(places) > 1:
            table = replace(stored.table, objects=self.sources)
            return Source(self.origin, Stamp(0, ""), IMPORTED), replace(stored, table=table)
        source = self.sources[places[0]] if len(places) else NO_SOURCE
        return source, replace(stored, table=in_one_source(stored.table))


def unchecked(source: Source) -> Source:
    """Return a source with a stamp that no file has, so that the reader asks about it before it reads."""
    return replace(source, stamp=replace(source.stamp, token=_UNCHECKED + source.stamp.token))


def seen_stamp(source: Source) -> Stamp:
    """Return the stamp that a file had when the references were loaded."""
    return replace(source.stamp, token=source.stamp.token.removeprefix(_UNCHECKED))


def places_of(table: ChunkManifest) -> Ints:
    """The positions in `Imported.sources` that a table refers to."""
    return np.empty(0, np.int64) if table.place is None else np.unique(table.place[table.place >= 0])


def in_one_source(table: ChunkManifest) -> ChunkManifest:
    """A table that refers to one file at most, as a scan of that file would have it."""
    if table.place is None:
        return table
    is_inline = table.place == INLINE
    if not is_inline.any():
        return replace(table, place=None, inline=b"")
    starts = table.offset[is_inline]
    lengths = table.nbytes[is_inline]
    data = memoryview(table.inline)
    inline = b"".join(
        data[start : start + length] for start, length in zip(starts.tolist(), lengths.tolist(), strict=True)
    )
    offset = table.offset.copy()
    offset[is_inline] = lengths.cumsum() - lengths
    return replace(table, offset=offset, place=np.where(is_inline, INLINE, IN_SOURCE), inline=inline)
