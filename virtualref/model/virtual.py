"""Arrays made of pieces of stored arrays, and groups of them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from virtualref.errors import UsageError
from virtualref.model.cf import CommonType
from virtualref.model.chunks import Ints
from virtualref.model.source import Source
from virtualref.model.stored import Attrs, Contents, StoredArray, join_path, split_path
from virtualref.model.times import TimeUnits
from virtualref.model.values import native

GAINED = -1  # in `Oriented.axes`: an axis that the stored array lacks. It has length 1, and a piece repeats along it
_FETCH_SIZE = 512  # pieces made into Python objects at a time


class Oriented(NamedTuple):
    """A stored array, turned to lie like the combined array.

    The last axis of a char array is absent from `axes` where its characters are joined into strings.
    """

    source: Source
    stored: StoredArray
    axes: tuple[int, ...]  # for each axis of the combined array: the stored axis, or GAINED
    flipped: tuple[int, ...] = ()  # axes of the combined array along which the stored one runs backwards

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if axis == GAINED else self.stored.shape[axis] for axis in self.axes)

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(1 if axis == GAINED else self.stored.layout.chunks[axis] for axis in self.axes)


class Piece(NamedTuple):
    """A box of one oriented array, and where it sits in the combined array."""

    array: Oriented
    start: tuple[int, ...]  # the box's corner in the oriented array
    origin: tuple[int, ...]  # its corner in the combined array
    shape: tuple[int, ...]

    @property
    def repeated(self) -> list[int]:
        """The axes along which the stored values stand at several positions."""
        return [axis for axis, stored in enumerate(self.array.axes) if stored == GAINED and self.shape[axis] > 1]

    def unrolled(self) -> Iterator["Piece"]:
        """The same values, as pieces that repeat nothing."""
        repeated = self.repeated
        shape = tuple(1 if axis in repeated else length for axis, length in enumerate(self.shape))
        spans = (
            range(at, at + whole - part + 1) for at, whole, part in zip(self.origin, self.shape, shape, strict=True)
        )
        return (self._replace(origin=origin, shape=shape) for origin in itertools.product(*spans))


class OrientedStore(Protocol):
    """Gives oriented arrays by number; a catalog reads their chunk tables only now."""

    def fetch(self, numbers: Ints) -> Sequence[Oriented]: ...

    def url(self, number: int) -> str:
        """Of the file that an array is from, or of the first. Empty if it is from none."""


@dataclass(frozen=True, slots=True)
class LoadedPieces:
    """An `OrientedStore` in memory."""

    arrays: tuple[Oriented, ...]

    def fetch(self, numbers: Ints) -> Sequence[Oriented]:
        return [self.arrays[number] for number in numbers.tolist()]

    def url(self, number: int) -> str:
        source, table = self.arrays[number].source, self.arrays[number].stored.table
        places = [] if table.place is None else table.place[table.place >= 0][:1].tolist()
        holder = table.objects[places[0]] if places else None
        return holder.url if isinstance(holder, Source) else source.url


@dataclass(frozen=True, slots=True, eq=False)
class Pieces:
    """An array's pieces as columns, one row each.

    Only the axes along which files are combined need columns. On the others a piece starts at 0 and is
    as long as its stored array.
    """

    store: OrientedStore
    number: Ints  # each piece's array in `store`
    axes: tuple[int, ...]
    start: Ints  # (pieces, axes), like the next two
    origin: Ints
    length: Ints

    @classmethod
    def single(cls, array: Oriented) -> "Pieces":
        none = np.empty((1, 0), np.int64)
        return cls(LoadedPieces((array,)), np.zeros(1, np.int64), (), none, none, none)

    def __len__(self) -> int:
        return len(self.number)

    def __iter__(self) -> Iterator[Piece]:
        return self.at(np.arange(len(self)))

    def first_url(self) -> str:
        """Of the file that comes first along the combined axes."""
        rows = np.arange(len(self))
        for origins in self.origin.T if len(self) else ():
            rows = rows[origins[rows] == origins[rows].min()]
        return self.store.url(int(self.number[rows[0]])) if len(self) else ""

    def under(self, selection: Sequence[range | Ints]) -> Ints:
        """The rows that a selection (ascending indices for each axis) touches along the combined axes."""
        rows: Any = slice(None)
        for column, axis in enumerate(self.axes):
            wanted = selection[axis]
            if not len(wanted):
                return np.empty(0, np.int64)
            origin, length = self.origin[rows, column], self.length[rows, column]
            near = np.flatnonzero((origin <= wanted[-1]) & (origin + length > wanted[0]))
            if wanted[-1] - wanted[0] >= len(wanted):
                wanted, origin = np.asarray(wanted), origin[near]
                near = near[wanted.searchsorted(origin) < wanted.searchsorted(origin + length[near])]
            rows = near if isinstance(rows, slice) else rows[near]
        return np.arange(len(self)) if isinstance(rows, slice) else rows

    def at(self, rows: Ints) -> Iterator[Piece]:
        for first in range(0, len(rows), _FETCH_SIZE):
            some = rows[first : first + _FETCH_SIZE]
            boxes = zip(self.start[some].tolist(), self.origin[some].tolist(), self.length[some].tolist(), strict=True)
            for array, box in zip(self.store.fetch(self.number[some]), boxes, strict=True):
                shape = list(array.shape)
                start, origin = [0] * len(shape), [0] * len(shape)
                for axis, *values in zip(self.axes, *box, strict=True):
                    start[axis], origin[axis], shape[axis] = values
                yield Piece(array, tuple(start), tuple(origin), tuple(shape))

    def detach(self, rows: Ints) -> "Pieces":
        """Just `rows`, with no tie to the archive that they came from."""
        numbers, number = np.unique(self.number[rows], return_inverse=True)
        store = LoadedPieces(tuple(self.store.fetch(numbers)))
        return Pieces(store, number, self.axes, self.start[rows], self.origin[rows], self.length[rows])


@dataclass(frozen=True, slots=True, eq=False)
class VirtualArray:
    """An array whose values lie in other files."""

    name: str  # its path, for messages
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype  # of the values as read; always in native byte order
    attrs: Attrs  # with the CF attributes that describe those values
    pieces: Pieces
    chunks: tuple[int, ...]  # the first file's chunk shape
    # Along a combined axis, where the files' own chunks begin. Absent where `chunks` says it all.
    chunk_starts: Mapping[int, Ints] = field(default_factory=dict)
    common_type: CommonType | None = None  # set where each piece is decoded by its own encoding
    has_gaps: bool = False  # whether some space is under no piece, and so reads as `target.missing`
    role: str = "data"
    time_units: TimeUnits | None = None  # of times whose range is known without reading them
    not_in_tree: str = ""  # why it would be mislabelled in a DataTree, where groups inherit coordinates by name

    @classmethod
    def whole(cls, name: str, source: Source, stored: StoredArray) -> "VirtualArray":
        """One stored array as it is."""
        pieces = Pieces.single(Oriented(source, stored, tuple(range(len(stored.shape)))))
        dtype, chunks = native(stored.layout.dtype), stored.layout.chunks
        return cls(name, stored.dims, stored.shape, dtype, stored.attrs, pieces, chunks, role=stored.role)

    def chunk_lengths(self, axis: int) -> int | tuple[int, ...]:
        """The files' own chunk lengths along an axis: one number if they make a regular grid."""
        starts = self.chunk_starts.get(axis)
        if starts is None or not len(starts):
            return max(min(self.chunks[axis], self.shape[axis]), 1)
        lengths = np.diff(starts, append=self.shape[axis])
        regular = (lengths[:-1] == lengths[0]).all() and lengths[-1] <= lengths[0]
        return int(lengths[0]) if regular else tuple(lengths.tolist())

    def narrowed(self, selection: Sequence[range | Ints]) -> "VirtualArray":
        """A copy that can read only within `selection`, and carries only the references for that."""
        return replace(self, pieces=self.pieces.detach(self.pieces.under(selection)), chunk_starts={})


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    """Arrays, attributes and child groups, each by its bare name."""

    arrays: Mapping[str, VirtualArray]
    attrs: Attrs
    groups: Mapping[str, "Group"]

    @classmethod
    def from_paths(cls, arrays: Mapping[str, VirtualArray], groups: Mapping[str, Attrs]) -> "Group":
        """Build the tree from mappings by path. Groups that only the paths imply are made."""
        nodes: dict[str, Any] = {"": cls({}, groups.get("", {}), {})}

        def node(path: str) -> Any:
            if path not in nodes:
                parent, name = split_path(path)
                nodes[path] = node(parent).groups[name] = cls({}, groups.get(path, {}), {})
            return nodes[path]

        for path in groups:
            node(path)
        for path, array in arrays.items():
            parent, name = split_path(path)
            node(parent).arrays[name] = array
        return nodes[""]

    @classmethod
    def of_file(cls, source: Source, contents: Contents) -> "Group":
        arrays = {path: VirtualArray.whole(path, source, stored) for path, stored in contents.arrays.items()}
        return cls.from_paths(arrays, contents.groups)

    def walk(self, path: str = "") -> Iterator[tuple[str, "Group"]]:
        """This group and all below it with their paths, parents first."""
        yield path, self
        for name, child in self.groups.items():
            yield from child.walk(join_path(path, name))

    def all_arrays(self) -> dict[str, VirtualArray]:
        """Every array in the tree, by path."""
        return {join_path(path, name): array for path, group in self.walk() for name, array in group.arrays.items()}

    def subgroup(self, path: str | None) -> "Group":
        group = self
        for name in filter(None, (path or "").split("/")):
            if name not in group.groups:
                known = [f"/{found}" for found, _ in self.walk()]
                raise UsageError(f"there is no group {path!r}; pass one of {known[:20]}")
            group = group.groups[name]
        return group
