"""Where the chunks of one stored array lie."""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from virtualref.model.source import Source
from virtualref.model.values import dumps

Ints = NDArray[np.int64]

# values of `ChunkManifest.place` that are not positions in `objects`
IN_SOURCE = -1
INLINE = -2
_HEADER = struct.Struct("<QQI5B")  # rows, bytes of inline data, bytes of objects, and each column's width
_INTEGERS = {width: np.dtype(f"<i{width}") for width in (1, 2, 4, 8)}


class StoreObject(NamedTuple):
    """An object inside a source that is a directory, such as a chunk or a shard of a Zarr store."""

    key: str
    size: int


class Location(NamedTuple):
    """The file that some chunks lie in: a source, or an object within it."""

    source: Source  # with the stamp that is expected of it
    within: StoreObject | None = None


class Spans(NamedTuple):
    """Where the same chunks lie in each of several arrays."""

    is_plain: np.ndarray  # by array: whether those chunks are written, in its own file, with all filters applied
    offset: Ints  # (arrays, chunks), as is `nbytes`. They hold only where `is_plain`
    nbytes: Ints

    @classmethod
    def of(cls, tables: Sequence[bytes], positions: Ints) -> "Spans":
        """From the bytes of `ChunkManifest`s. Those with the same header are parsed as one block."""
        spans = cls(np.zeros(len(tables), bool), *np.zeros((2, len(tables), len(positions)), np.int64))
        by_header = defaultdict(list)
        for number, table in enumerate(tables):
            by_header[table[: _HEADER.size]].append(number)
        for header, members in by_header.items():
            rows, inline_size, objects_size, skipped, gap, size, masks, places = _HEADER.unpack(header)
            if size and rows > positions.max() and not (inline_size or objects_size or skipped or masks or places):
                data = b"".join([tables[number] for number in members])
                block = np.frombuffer(data, np.uint8).reshape(len(members), -1)[:, _HEADER.size :]
                nbytes = block[:, rows * gap :].view(f"<i{size}").astype(np.int64)
                offset = _offsets(block[:, : rows * gap].view(f"<i{gap}") if gap else None, nbytes)
                spans.is_plain[members] = True
                spans.offset[members] = offset[:, positions]
                spans.nbytes[members] = nbytes[:, positions]
        return spans


@dataclass(frozen=True, slots=True, eq=False)
class ChunkManifest:
    """The written chunks of one stored array. A chunk with no row reads as the layout's fill."""

    index: Ints  # C-order position in the chunk grid, ascending
    offset: Ints  # bytes from the start of the chunk's place
    nbytes: Ints  # stored size
    filter_mask: Ints | None = None  # bit i set: filter i was skipped. None: all were applied
    place: Ints | None = None  # IN_SOURCE, INLINE or a position in `objects`. None: all in the source
    objects: tuple[StoreObject | Source, ...] = ()  # other sources occur only in imported references
    inline: bytes = b""
    _serialised: bytes = field(default=b"", init=False, repr=False)  # for the digest, pickles and catalogs

    def __post_init__(self) -> None:
        for column in (self.index, self.offset, self.nbytes, self.filter_mask, self.place):
            if column is not None:
                if column.shape != self.index.shape:
                    raise ValueError(f"chunk columns differ in shape: {column.shape} and {self.index.shape}")
                column.setflags(write=False)

    @classmethod
    def build(
        cls,
        index: ArrayLike = (),
        offset: ArrayLike = (),
        nbytes: ArrayLike = (),
        *,
        filter_mask: ArrayLike | None = None,
        place: ArrayLike | None = None,
        objects: tuple[StoreObject | Source, ...] = (),
        inline: bytes = b"",
    ) -> "ChunkManifest":
        """A table from columns in any row order."""
        order = np.asarray(index, np.int64).argsort(kind="stable")

        def column(values: ArrayLike) -> Ints:
            return np.asarray(values, np.int64)[order]

        masks = column(filter_mask) if filter_mask is not None and np.count_nonzero(filter_mask) else None
        places = None if place is None else column(place)
        return cls(column(index), column(offset), column(nbytes), masks, places, objects, inline)

    @classmethod
    def inlining(cls, data: bytes) -> "ChunkManifest":
        """A table whose one chunk is `data` itself."""
        index, offset, nbytes, place = np.array([[0], [0], [len(data)], [INLINE]], np.int64)
        return cls(index, offset, nbytes, None, place, (), data)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def is_inline(self) -> bool:
        """Whether the table itself holds the bytes of all its chunks."""
        if self.place is None or len(self.place) < 2:
            return self.place is not None and self.place.tolist() == [INLINE]
        return not np.count_nonzero(self.place - INLINE)

    def find(self, positions: Ints) -> Ints:
        """The row of each grid position, or -1 where that chunk was never written."""
        if not len(self):
            return np.full(len(positions), -1)
        rows = np.minimum(self.index.searchsorted(positions), len(self) - 1)
        rows[self.index[rows] != positions] = -1
        return rows

    def sources(self, own: Source) -> Sequence[Source]:
        """The sources that its values depend on, where `own` is that of its array."""
        if self.objects and isinstance(self.objects[0], Source):
            return cast(Sequence[Source], self.objects)
        return (own,) if own.url and not self.is_inline else ()

    def locate(self, own: Source, rows: Ints) -> list[tuple[Location | None, slice | Ints]]:
        """Each place that some of `rows` lie in, with their positions among `rows`. None is the table itself."""
        if self.place is None:
            return [(Location(own), slice(None))] if len(rows) else []
        return [(self._location(own, place), members) for place, members in grouped(self.place[rows])]

    def _location(self, own: Source, place: int) -> Location | None:
        holder = None if place == INLINE else own if place == IN_SOURCE else self.objects[place]
        if not isinstance(holder, StoreObject):
            return None if holder is None else Location(holder)
        if ".." in holder.key.split("/") or "::" in holder.key:
            raise ValueError(f"the key {holder.key!r} leads out of {own.url}")
        return Location(own, holder)

    def take(self, rows: Ints) -> "ChunkManifest":
        """Just `rows`, which must ascend."""
        masks, places = (None if column is None else column[rows] for column in (self.filter_mask, self.place))
        kept = {"index": self.index[rows], "offset": self.offset[rows], "nbytes": self.nbytes[rows]}
        return replace(self, filter_mask=masks, place=places, **kept)  # type: ignore[arg-type]

    def to_bytes(self) -> bytes:
        """Chunks mostly follow each other, so positions and offsets are stored as gaps, which compress well."""
        if not self._serialised:
            object.__setattr__(self, "_serialised", self._serialise())
        return self._serialised

    def __reduce__(self) -> tuple[Any, ...]:
        if self.objects and isinstance(self.objects[0], Source):
            columns = (self.index, self.offset, self.nbytes, self.filter_mask, self.place)
            return ChunkManifest, (*columns, self.objects, self.inline)
        return _unpickled, (self.to_bytes(),)

    def _serialise(self) -> bytes:
        skipped = self.index
        gaps = self.offset
        if len(self) > 1:
            skipped = skipped.copy()
            gaps = gaps.copy()
            skipped[1:] -= self.index[:-1] + 1
            gaps[1:] -= self.offset[:-1] + self.nbytes[:-1]
        places = None if self.place is None else self.place - IN_SOURCE
        columns = [_narrow(column) for column in (skipped, gaps, self.nbytes, self.filter_mask, places)]
        keys = [[item.key, item.size] for item in self.objects if isinstance(item, StoreObject)]
        if len(keys) < len(self.objects):
            raise ValueError("a table that spans several sources must be split before it is stored")
        objects = dumps(keys).encode() if keys else b""
        header = _HEADER.pack(len(self), len(self.inline), len(objects), *(width for width, _ in columns))
        return b"".join([header, *(data for _, data in columns), objects, self.inline])

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> "ChunkManifest":
        rows, inline_size, objects_size, *widths = _HEADER.unpack_from(data)
        at = _HEADER.size
        columns: list[Ints | None] = []
        for width in widths:
            columns.append(np.frombuffer(data, _INTEGERS[width], rows, at).astype(np.int64) if width else None)
            at += rows * width
        skipped, gaps, nbytes, masks, places = columns
        nbytes = np.zeros(rows, np.int64) if nbytes is None else nbytes
        index = np.arange(rows) if skipped is None else np.arange(rows) + skipped.cumsum()
        offset = _offsets(gaps, nbytes)
        keys = json.loads(bytes(data[at : at + objects_size])) if objects_size else ()
        inline = bytes(data[at + objects_size : at + objects_size + inline_size])
        places = None if places is None else places + IN_SOURCE
        return cls(index, offset, nbytes, masks, places, tuple(StoreObject(*key) for key in keys), inline)


def grouped(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key, with the ascending positions that have it."""
    if len(keys) == 1:
        return iter([(int(keys[0]), np.zeros(1, np.int64))])
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def numbered(columns: Sequence[np.ndarray]) -> Ints:
    """A number for each row of some integer columns, equal where the rows are. They count from 0, in sorted order.

    >>> numbered([np.array([7, 3, 7, 7]), np.array([1, 1, 0, 1])]).tolist()
    [2, 0, 1, 2]
    """
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if (column != column[:1]).any():
            distinct, inverse = np.unique(column, return_inverse=True)
            numbers = np.unique(numbers * len(distinct) + inverse, return_inverse=True)[1] if numbers.any() else inverse
    return numbers


def _offsets(gaps: np.ndarray | None, nbytes: Ints) -> Ints:
    return (nbytes if gaps is None else gaps + nbytes).cumsum(axis=-1) - nbytes


def _unpickled(data: bytes) -> ChunkManifest:
    table = ChunkManifest.from_bytes(data)
    object.__setattr__(table, "_serialised", data)
    return table


def _narrow(column: Ints | None) -> tuple[int, bytes]:
    """A column in the narrowest signed type that holds it; width 0 stands for all zeros."""
    if column is None or not np.count_nonzero(column):
        return 0, b""
    largest = abs(column.item()) if len(column) == 1 else int(np.abs(column).max())
    width = 1 if largest < 1 << 7 else 2 if largest < 1 << 15 else 4 if largest < 1 << 31 else 8
    return width, column.astype(_INTEGERS[width]).tobytes()


def written_pattern(data: bytes) -> bytes:
    """Return the parts of a chunk table's bytes that say which chunks are written: their count, and the gaps."""
    rows, _, _, width, *_ = _HEADER.unpack_from(data)
    return data[:8] + data[_HEADER.size : _HEADER.size + rows * width]
