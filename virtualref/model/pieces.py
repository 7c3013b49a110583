"""The parts of stored arrays that a virtual array is made of."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from virtualref.model.axis_map import AxisMap
from virtualref.model.chunks import Ints, Spans, numbered
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray

FETCH_SIZE = 512  # pieces whose chunk tables are in memory at a time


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
        """The same values, as pieces that repeat nothing and have no list of positions."""
        for axis in self.axis_map.listed_axes[:1]:
            steps = np.diff(self.axis_map.positions(axis))
            edges = [0, *(np.flatnonzero(steps != 1) + 1).tolist(), self.shape[axis]]
            for first, stop in itertools.pairwise(edges):
                origin = (*self.origin[:axis], self.origin[axis] + first, *self.origin[axis + 1 :])
                part = self.axis_map.window(axis, first, 1, stop - first)
                yield from self._replace(axis_map=part, origin=origin).unrolled()
            return
        axes = list(zip(self.origin, self.shape, self.axis_map.steps, strict=True))
        once = self.axis_map._replace(shape=tuple(length if step else 1 for _, length, step in axes))
        spans = (range(origin, origin + (1 if step else length)) for origin, length, step in axes)
        yield from (self._replace(axis_map=once, origin=origin) for origin in itertools.product(*spans))


class FileBatch(NamedTuple):
    """Some chunks of several arrays of one kind, as columns with a row for each array."""

    urls: Sequence[str]
    stamps: Sequence[tuple[int, str]]  # the size and the token
    spans: Spans
    codes: Ints  # a position in `encodings`
    encodings: Sequence[str]  # as `Encoding.key`
    sidecars: Sequence[str]  # as `Source.sidecars`


class PieceStore(Protocol):
    """Gives a file's whole array by number, with its axes aligned. A catalog reads the chunk tables only now."""

    def fetch(self, numbers: Ints) -> Sequence[Piece]: ...

    def url(self, number: int) -> str:
        """Of the file that an array is from, or of the first. Empty if it is from none."""

    def lengths(self, numbers: Ints, axis: int) -> Ints:
        """Of some arrays, along an axis that files are not combined along. No chunk table is read."""

    def kinds(self, numbers: Ints) -> Ints:
        """Equal only for arrays that differ in nothing but their file, chunk table and encoding."""

    def file_batch(self, numbers: Ints, positions: Ints) -> FileBatch | None:
        """The chunks at some grid positions of arrays of one kind, if the store has them as columns."""


@dataclass(frozen=True, slots=True)
class LoadedPieces:
    """A `PieceStore` in memory."""

    pieces: Sequence[Piece]

    def fetch(self, numbers: Ints) -> Sequence[Piece]:
        return [self.pieces[number] for number in numbers.tolist()]

    def url(self, number: int) -> str:
        source = self.pieces[number].source
        table = self.pieces[number].stored.table
        return next((place.source.url for place, _ in table.locate(source, np.arange(len(table))) if place), source.url)

    def lengths(self, numbers: Ints, axis: int) -> Ints:
        return np.array([piece.shape[axis] for piece in self.pieces], np.int64)[numbers]

    def kinds(self, numbers: Ints) -> Ints:
        return numbers

    def file_batch(self, numbers: Ints, positions: Ints) -> None:
        return None


class AxisSelection(NamedTuple):
    """How a view's axes run through those of the arrays in a `PieceStore`. It applies before the pieces' windows."""

    order: tuple[int, ...]  # for each axis of the view, theirs, as `AxisMap.transposed` takes it
    keys: Mapping[int, range | tuple[int, ...]]  # by their axis: the positions that are taken from each of them
    fixed_axes: tuple[int, ...]  # those of their axes along which each piece then has a position of its own
    fixed: Ints  # (pieces, fixed axes)

    def applied(self, wholes: Sequence[Piece], rows: Ints) -> Iterator[AxisMap]:
        done: dict[object, AxisMap] = {}  # most files are alike
        for whole, positions in zip(wholes, self.fixed[rows].tolist(), strict=True):
            if (axis_map := done.get(known := (whole.axis_map, *positions))) is None:
                axis_map = whole.axis_map
                for axis, key in self.keys.items():
                    axis_map = axis_map.taking(axis, key)
                for axis, position in zip(self.fixed_axes, positions, strict=True):
                    axis_map = axis_map.window(axis, position, 1, 1)
                axis_map = done[known] = axis_map.transposed(self.order)
            yield axis_map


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
    through: AxisSelection | None = None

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
            origin = self.origin[rows, column]
            length = self.length[rows, column]
            near = np.flatnonzero((origin <= wanted[-1]) & (origin + length > wanted[0]))
            if wanted[-1] - wanted[0] >= len(wanted):
                wanted = np.asarray(wanted)
                origin = origin[near]
                near = near[wanted.searchsorted(origin) < wanted.searchsorted(origin + length[near])]
            rows = near if isinstance(rows, slice) else rows[near]
        return np.arange(len(self)) if isinstance(rows, slice) else rows

    def kinds(self, rows: Ints) -> Ints:
        """Numbers from 0, equal only for pieces that take the same window of arrays of one kind."""
        windows = (self.start, self.step, self.length, *([self.through.fixed] if self.through else []))
        return numbered([self.store.kinds(self.number[rows]), *(one for part in windows for one in part[rows].T)])

    def at(self, rows: Ints) -> Iterator[Piece]:
        for first in range(0, len(rows), FETCH_SIZE):
            some = rows[first : first + FETCH_SIZE]
            columns = (column[some].tolist() for column in (self.start, self.step, self.length, self.origin))
            wholes = self.store.fetch(self.number[some])
            maps = self.through.applied(wholes, some) if self.through else (whole.axis_map for whole in wholes)
            for whole, axis_map, *box in zip(wholes, maps, *columns, strict=True):
                corner = [0] * len(axis_map.shape)
                for axis, start, step, length, corner[axis] in zip(self.axes, *box, strict=True):
                    if start or length != axis_map.shape[axis] or step != 1:
                        axis_map = axis_map.window(axis, start, step, length)
                yield Piece(whole.source, whole.stored, axis_map, tuple(corner), whole.characters)

    def rows(self, rows: Ints) -> "Pieces":
        """A copy of some rows."""
        columns = {name: getattr(self, name)[rows] for name in ("number", "start", "step", "length", "origin")}
        through = self.through and self.through._replace(fixed=self.through.fixed[rows])
        return replace(self, through=through, **columns)

    def detach(self, rows: Ints) -> "Pieces":
        """Just `rows`, with no tie to the catalog that they came from."""
        numbers, number = np.unique(self.number[rows], return_inverse=True)
        return replace(self.rows(rows), store=LoadedPieces(self.store.fetch(numbers)), number=number)
