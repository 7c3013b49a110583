"""Arrays made of pieces of stored arrays, and groups of them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from virtualref.errors import UsageError
from virtualref.model.axis_map import AxisMap
from virtualref.model.cf import CommonType
from virtualref.model.chunks import Ints
from virtualref.model.grid import ChunkGrid, regular_if_possible
from virtualref.model.source import Source
from virtualref.model.stored import Attrs, Scan, StoredArray, join_path, split_path
from virtualref.model.times import TimeUnits
from virtualref.model.values import native

_FETCH_SIZE = 512  # pieces made into Python objects at a time


class Piece(NamedTuple):
    """Part of one stored array, and where it sits in a virtual array."""

    source: Source
    stored: StoredArray
    axis_map: AxisMap
    origin: tuple[int, ...]  # its corner in the virtual array
    characters: bool = False  # whether the last stored axis is joined into strings, and so is not in `axis_map`

    @classmethod
    def whole(cls, source: Source, stored: StoredArray, origin: tuple[int, ...] = ()) -> "Piece":
        return cls(source, stored, AxisMap.identity(stored.shape), origin or (0,) * len(stored.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.axis_map.shape

    @property
    def chunks(self) -> tuple[int, ...]:
        """The stored chunk shape, along the axes of the virtual array."""
        return self.axis_map.along(self.stored.layout.chunks, 1)

    @property
    def anchors(self) -> tuple[int, ...]:
        """Along each axis of the virtual array, where a stored chunk would begin if the steps were 1 or -1."""
        axes = zip(self.origin, self.axis_map.along(self.axis_map.start, 0), self.axis_map.steps, strict=True)
        return tuple(origin + start + 1 if step < 0 else origin - start for origin, start, step in axes)

    def unrolled(self) -> Iterator["Piece"]:
        """The same values, as pieces that repeat nothing."""
        axes = list(zip(self.origin, self.shape, self.axis_map.steps, strict=True))
        once = self.axis_map._replace(shape=tuple(length if step else 1 for _, length, step in axes))
        spans = (range(origin, origin + (1 if step else length)) for origin, length, step in axes)
        return (self._replace(axis_map=once, origin=origin) for origin in itertools.product(*spans))


class PieceStore(Protocol):
    """Gives a file's whole array by number, with its axes aligned. A catalog reads the chunk tables only now."""

    def fetch(self, numbers: Ints) -> Sequence[Piece]: ...

    def url(self, number: int) -> str:
        """Of the file that an array is from, or of the first. Empty if it is from none."""


@dataclass(frozen=True, slots=True)
class LoadedPieces:
    """A `PieceStore` in memory."""

    pieces: Sequence[Piece]

    def fetch(self, numbers: Ints) -> Sequence[Piece]:
        return [self.pieces[number] for number in numbers.tolist()]

    def url(self, number: int) -> str:
        source, table = self.pieces[number].source, self.pieces[number].stored.table
        return next((place.source.url for place, _ in table.locate(source, np.arange(len(table))) if place), source.url)


@dataclass(frozen=True, slots=True, eq=False)
class Pieces:
    """An array's pieces as columns, one row each.

    Only the axes along which files are combined need columns. On the others a piece is all of its array in `store`.
    """

    store: PieceStore
    axes: tuple[int, ...]
    number: Ints  # each piece's array in `store`
    start: Ints  # (pieces, axes), like the rest: the piece's window on that array, as `AxisMap.window` takes it
    step: Ints
    length: Ints
    origin: Ints

    @classmethod
    def of(cls, pieces: Sequence[Piece]) -> "Pieces":
        axes = tuple(axis for axis in range(len(pieces[0].origin)) if any(piece.origin[axis] for piece in pieces))
        boxes = [[(0, 1, piece.shape[axis], piece.origin[axis]) for axis in axes] for piece in pieces]
        columns = np.array(boxes, np.int64).reshape(len(pieces), len(axes), 4).transpose(2, 0, 1)
        return cls(LoadedPieces(pieces), axes, np.arange(len(pieces)), *columns)

    def __len__(self) -> int:
        return len(self.number)

    def __iter__(self) -> Iterator[Piece]:
        return self.at(np.arange(len(self)))

    def __getitem__(self, row: int) -> Piece:
        return next(self.at(np.array([row])))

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
            columns = (column[some].tolist() for column in (self.start, self.step, self.length, self.origin))
            for whole, *box in zip(self.store.fetch(self.number[some]), *columns, strict=True):
                axis_map, corner = whole.axis_map, list(whole.origin)
                for axis, start, step, length, corner[axis] in zip(self.axes, *box, strict=True):
                    if start or length != axis_map.shape[axis] or step != 1:
                        axis_map = axis_map.window(axis, start, step, length)
                yield Piece(whole.source, whole.stored, axis_map, tuple(corner), whole.characters)

    def detach(self, rows: Ints) -> "Pieces":
        """Just `rows`, with no tie to the catalog that they came from."""
        numbers, number = np.unique(self.number[rows], return_inverse=True)
        columns = (column[rows] for column in (self.start, self.step, self.length, self.origin))
        return Pieces(LoadedPieces(self.store.fetch(numbers)), self.axes, number, *columns)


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
    edges: Mapping[int, Ints] = field(default_factory=dict)  # of the files' own chunks, by combined axis
    common_type: CommonType | None = None  # set where each piece is decoded by its own encoding
    has_gaps: bool = False  # whether some space is under no piece, and so reads as `common_type.missing`
    role: str = "data"
    time_units: TimeUnits | None = None  # of times whose range is known without reading them
    not_in_tree: str = ""  # why it would be mislabelled in a DataTree, where groups inherit coordinates by name

    @classmethod
    def whole(cls, name: str, source: Source, stored: StoredArray) -> "VirtualArray":
        """One stored array as it is."""
        pieces, dtype = Pieces.of([Piece.whole(source, stored)]), native(stored.layout.dtype)
        return cls(name, stored.dims, stored.shape, dtype, stored.attrs, pieces, stored.layout.chunks, role=stored.role)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def grid(self) -> ChunkGrid:
        """The files' own chunks."""
        axes = (
            regular_if_possible(self.edges[axis]) if axis in self.edges else max(min(chunk, length), 1)
            for axis, (chunk, length) in enumerate(zip(self.chunks, self.shape, strict=True))
        )
        return ChunkGrid(self.shape, tuple(axes))

    def narrowed(self, selection: Sequence[range | Ints]) -> "VirtualArray":
        """A copy that can read only within `selection`, and carries only the references for that."""
        return replace(self, pieces=self.pieces.detach(self.pieces.under(selection)), edges={})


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
    def of_scan(cls, scan: Scan) -> "Group":
        arrays = {path: VirtualArray.whole(path, scan.source, stored) for path, stored in scan.arrays.items()}
        return cls.from_paths(arrays, scan.groups)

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
