"""The arrays, groups and data files of Kerchunk references that have been loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.formats.comparison.verdicts import Age
from virtualref.model.cf import CommonType
from virtualref.model.chunks import IN_SOURCE, INLINE, ChunkManifest, Ints
from virtualref.model.grid import chunk_edges
from virtualref.model.pieces import Piece, Pieces
from virtualref.model.source import IMPORTED, NO_SOURCE, Source, Stamp
from virtualref.model.stored import Attrs, StoredArray, split_path
from virtualref.model.virtual import Group, VirtualArray

ABSENT = Stamp(0, "absent")  # the stamp of a file that could not be reached at import
INLINE_URL = "data://virtualref:inline,"  # begins the URL that stands for a file whose chunks are all inlined
_UNCHECKED = "mark_unchecked:"  # begins the stamp's token of a file that must be checked before it is read


class ArrayPart(NamedTuple):
    """A rectangular part of an array that has one chunk grid and one layout. `origin` is its first element."""

    origin: tuple[int, ...]
    stored: StoredArray


@dataclass(frozen=True, eq=False)
class Imported:
    """Kerchunk references that have been loaded.

    Attributes
    ----------
    origin
        What messages call the references, which is usually their URL.
    arrays, groups
        The arrays, and the attributes of the groups, by path.
    sources
        The data files. The places in the arrays' chunk manifests are positions in this tuple.
    irregular
        The parts of each array that has no single grid or layout. Its entry in `arrays` only describes it.
    ages
        How each source's age relates to the references. It is empty once they have been checked against all sources.
    recorded
        By place, the state of a file when virtualref exported the references.
    read_from
        By array, the places of the files that its values were read from while loading.
    """

    origin: str
    arrays: Mapping[str, StoredArray]
    groups: Mapping[str, Attrs]
    sources: tuple[Source, ...]
    irregular: Mapping[str, tuple[ArrayPart, ...]] = field(default_factory=dict)
    ages: tuple[Age, ...] = ()
    recorded: Mapping[int, Source] = field(default_factory=dict)
    read_from: Mapping[str, set[int]] = field(default_factory=dict)

    def parts(self, path: str) -> tuple[ArrayPart, ...]:
        """Return the parts of an array. A regular array is a single part."""
        array = self.arrays[path]
        return self.irregular.get(path) or (ArrayPart((0,) * len(array.shape), array),)

    def with_arrays(self, arrays: Mapping[str, StoredArray]) -> "Imported":
        """Return a copy with the given regular arrays added. They replace any arrays that have the same paths."""
        irregular = {path: parts for path, parts in self.irregular.items() if path not in arrays}
        return replace(self, arrays={**self.arrays, **arrays}, irregular=irregular)

    def only(self, paths: Sequence[str]) -> "Imported":
        """Return a copy that has only the arrays at these paths."""
        return replace(self, arrays={path: self.arrays[path] for path in paths})

    def names(self) -> dict[str, str]:
        """Return the `ScanOptions.names` under which the fields of a GRIB file get the names that they have here."""
        return {key: split_path(path)[1] for path, array in self.arrays.items() for key in array.keys}

    def places(self, path: str) -> set[int]:
        """Return the places of the files that an array's chunks lie in."""
        return {place for part in self.parts(path) for place in places_of(part.stored.table).tolist()}

    @cached_property
    def root(self) -> Group:
        """The root group, with all its arrays ready to be read."""
        return Group.from_paths({path: self.array(path) for path in self.arrays}, self.groups)

    def array(self, path: str) -> VirtualArray:
        """Build the virtual array at a path, with one piece for each of its parts."""
        described = self.arrays[path]
        if path not in self.irregular:
            return VirtualArray.whole(path, *self._attach_source(described))
        parts = self.parts(path)
        pieces = Pieces.of([Piece.whole(*self._attach_source(stored), origin) for origin, stored in parts])
        chunks = np.array([part.stored.layout.chunks for part in parts])
        edges = {
            axis: chunk_edges(described.shape[axis], origin, length, origin, chunks[:, axis])
            for axis, origin, length in zip(pieces.axes, pieces.origin.T, pieces.length.T, strict=True)
        }
        array = VirtualArray.whole(path, NO_SOURCE, described)
        layouts = [part.stored.layout for part in parts]
        has_one_encoding = all(layout.encoding == described.layout.encoding for layout in layouts)
        has_one_type = all(layout.dtype.str[1:] == array.dtype.str[1:] for layout in layouts)  # in any byte order
        common_type = None if has_one_encoding and has_one_type else CommonType(array.dtype)
        return replace(array, pieces=pieces, chunks=layouts[0].chunks, edges=edges, common_type=common_type)

    def _attach_source(self, stored: StoredArray) -> tuple[Source, StoredArray]:
        """Return the source and the stored array that the reader needs to read an array or a part of it.

        If the chunks lie in several files, the manifest lists those files, and the source only serves for messages.
        """
        places = places_of(stored.table)
        if len(places) > 1:
            table = replace(stored.table, objects=self.sources)
            return Source(self.origin, Stamp(0, ""), IMPORTED), replace(stored, table=table)
        source = self.sources[places[0]] if len(places) else NO_SOURCE
        return source, replace(stored, table=in_one_source(stored.table))


def mark_unchecked(source: Source) -> Source:
    """Return a source with a stamp that no file can have, so that the reader has the file checked before reading it."""
    return replace(source, stamp=replace(source.stamp, token=_UNCHECKED + source.stamp.token))


def seen_stamp(source: Source) -> Stamp:
    """Return the stamp that a file had when the references were loaded."""
    return replace(source.stamp, token=source.stamp.token.removeprefix(_UNCHECKED))


def places_of(table: ChunkManifest) -> Ints:
    """Return the distinct places of the files that a chunk manifest refers to."""
    return np.empty(0, np.int64) if table.place is None else np.unique(table.place[table.place >= 0])


def in_one_source(table: ChunkManifest) -> ChunkManifest:
    """Convert a chunk manifest that refers to one file at most to the form that a scan of that file gives.

    The inline data of chunks that are not in the manifest is dropped.
    """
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
