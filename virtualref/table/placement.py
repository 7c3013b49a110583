"""Where the files' cells lie in the dataset. The work follows the files, not the product of their labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.grid import ranges
from virtualref.table.axes import NOWHERE, Axis, common_label_type
from virtualref.table.boxes import Boxes
from virtualref.table.cells import MAX_BOXES, Region, is_live
from virtualref.table.file_table import FileTable, distinct
from virtualref.table.lining_up import find_clashes
from virtualref.table.records import State
from virtualref.table.schema import Schema


class PieceBounds(NamedTuple):
    """Boxes of files and where they lie, as the columns of `Pieces`."""

    file: Ints
    start: Ints
    step: Ints  # 1 or -1
    length: Ints
    origin: Ints


@dataclass(frozen=True, eq=False)
class Placement:
    """The files' cells as blocks, a row for each.

    Each axis is cut into intervals, wherever a file's box or a run of its labels begins or ends. A block is one
    interval on each axis, so two blocks either lie at the same place or do not meet.
    """

    axes: tuple[Axis, ...]
    edges: tuple[Ints, ...]  # of the intervals
    boxes: Boxes  # by block, the box that it is a part of
    interval: Ints  # (blocks, axes), like the rest
    start: Ints  # the position in its file of the block's corner
    step: Ints

    @classmethod
    def of(cls, table: FileTable, removed: np.ndarray | None = None) -> "Placement":
        """Place the boxes that are in the dataset, and those `removed` ones that a mask over `table.boxes()` selects.

        A removed box is left out if its file could not be among the others. Raises ValueError if the labels have no
        common order, or cut a file into too many blocks.
        """
        boxes = table.boxes()
        # The state is asked too: only active files' URLs are checked when a foreign catalog is opened.
        live = is_live(boxes.priority) & (table.states == State.ACTIVE)[boxes.file]
        schemas = table.active_schemas
        if removed is not None:
            schemas = _with_comparable_schemas(table, distinct(boxes.file[removed]))
            removed = removed & np.isin(table.schemas[boxes.file], list(schemas))
            strays = find_clashes(table, table.active, np.setdiff1d(boxes.file[removed], table.active))
            live |= removed & ~np.isin(boxes.file, list(strays))
        if not live.all():
            boxes = _taken(boxes, live)
        spans = list(zip(boxes.start.T, boxes.stop.T, strict=True))
        axes = tuple(Axis.of(table, schemas, number, boxes.file, *span) for number, span in enumerate(spans))
        cuts = [_Cut.of(axis, boxes.file, *span) for axis, span in zip(axes, spans, strict=True)]
        counts = np.prod([cut.parts for cut in cuts], axis=0, dtype=float)
        parts = [cut.first for cut in cuts]
        if counts.max(initial=1) > 1:
            if np.bincount(boxes.file, counts).max() > MAX_BOXES:
                raise ValueError(f"they interleave so finely that a file would be in more than {MAX_BOXES} pieces")
            box, rest = ranges(counts.astype(np.int64))
            boxes = _taken(boxes, box)
            for number, cut in reversed(list(enumerate(cuts))):
                rest, along = np.divmod(rest, cut.parts[box])
                parts[number] = cut.first[box] + along
        columns = ([getattr(cut, name)[at] for cut, at in zip(cuts, parts, strict=True)] for name in _Cut._fields[3:])
        return cls(axes, tuple(cut.edges for cut in cuts), boxes, *(np.array(column).T for column in columns))

    def places(self, along: Sequence[int], rows: Ints | slice = slice(None)) -> Ints:
        """For some blocks, one number for their intervals along those axes."""
        if len(along) < 2:
            return self.interval[rows, along[0]] if along else np.zeros_like(self.boxes.file[rows])
        return np.ravel_multi_index(tuple(self.interval[rows][:, along].T), self.shape(along))

    def shape(self, along: Sequence[int]) -> list[int]:
        """How many intervals those axes have."""
        return [len(self.edges[axis]) - 1 for axis in along]

    def files_from(self, axis: int, position: int) -> Ints:
        """Return the files that hold a label at or after a position on one axis, whether or not they supply it."""
        ends = self.edges[axis][self.interval[:, axis] + 1]
        return distinct(self.boxes.file[ends > position])

    def best(self, rows: Ints, along: Sequence[int], preferences: Sequence[np.ndarray]) -> Ints:
        """Of the `rows` at each place, the first that is highest in some values by block, of which the last decide."""
        places = self.places(along, rows)
        if (places[1:] > places[:-1]).all():
            return rows
        order = np.lexsort((*(-values[rows].astype(np.int64) for values in preferences), places))
        return rows[order[np.diff(places[order], prepend=-1) > 0]]

    def region(self, row: int) -> Region:
        """Return the cells of its file that a block covers."""
        start = []
        stop = []
        for edges, interval, corner, step in zip(
            self.edges, self.interval[row].tolist(), self.start[row].tolist(), self.step[row].tolist(), strict=True
        ):
            length = int(edges[interval + 1] - edges[interval])
            start.append(min(corner, corner + step * (length - 1)))
            stop.append(start[-1] + length)
        return Region(tuple(start), tuple(stop))

    def windows(self, rows: Ints, along: Sequence[int]) -> PieceBounds:
        """Some blocks, along some of the axes."""
        start, step, length, origin = np.empty((4, len(along), len(rows)), np.int64)
        for column, axis in enumerate(along):
            interval = self.interval[:, axis][rows]
            edges = self.edges[axis]
            start[column] = self.start[:, axis][rows]
            step[column] = self.step[:, axis][rows]
            length[column] = np.diff(edges)[interval]
            origin[column] = edges[interval]
        return PieceBounds(self.boxes.file[rows], start.T, step.T, length.T, origin.T)


def _with_comparable_schemas(table: FileTable, files: Ints) -> dict[int, Schema]:
    """Return the active schemas, and those of some other files as far as their labels can be ordered among these."""
    schemas = dict(table.active_schemas)
    for number in table.first_files(files):
        schema = table.schema(number)
        if schema.is_empty:
            continue
        with suppress(ValueError):
            for types in zip(*{known.label_types for known in (*schemas.values(), schema)}, strict=True):
                common_label_type(types)
            schemas[number] = schema
    return schemas


class _Cut(NamedTuple):
    """One axis cut into intervals, and the files' labels along it cut into parts that lie in one interval each."""

    edges: Ints
    first: Ints  # by box: its first part
    parts: Ints  # and how many it has
    interval: Ints  # by part, like the rest
    start: Ints
    step: Ints

    @classmethod
    def of(cls, axis: Axis, file: Ints, start: Ints, stop: Ints) -> "_Cut":
        positions = axis.positions
        offsets = axis.offsets
        if len(positions) == len(offsets) - 1:  # each file has one label, as is usual, so each label is an interval
            ones = np.ones_like(positions)
            return cls(np.arange(len(axis.keys) + 1), file, ones[file], positions, ones - 1, ones)
        start = offsets[file] + start
        stop = offsets[file] + stop
        begins = np.abs(np.diff(positions, prepend=NOWHERE, append=NOWHERE)) != 1
        begins[start] = begins[stop] = begins[offsets] = True
        low, high, _ = _runs(positions, begins)
        is_edge = np.zeros(len(axis.keys) + 1, bool)
        is_edge[0] = is_edge[low[low >= 0]] = is_edge[high[low >= 0] + 1] = True
        interval = (is_edge.cumsum() - 1)[np.maximum(positions, 0)]
        begins[1:-1] |= np.diff(interval) != 0
        low, high, first = _runs(positions, begins)
        descends = positions[first] != low
        part = begins.cumsum() - 1
        corner = first + descends * (high - low)
        within = corner - offsets[offsets.searchsorted(corner, "right") - 1]
        edges = np.flatnonzero(is_edge)
        return cls(edges, part[start], part[stop] - part[start], interval[first], within, 1 - 2 * descends)


def _runs(positions: Ints, begins: np.ndarray) -> tuple[Ints, Ints, Ints]:
    """For each run of labels: its lowest and highest position, and its first label."""
    bounds = np.flatnonzero(begins)
    ends = positions[bounds[:-1]], positions[bounds[1:] - 1]
    return np.minimum(*ends), np.maximum(*ends), bounds[:-1]


def _taken(boxes: Boxes, rows: np.ndarray) -> Boxes:
    return Boxes._make([*(column[rows] for column in boxes[:-1]), boxes.absences])


def joined(windows: PieceBounds) -> PieceBounds:
    """With those joined that are neighbours both in their file and in the dataset."""
    if len(distinct(windows.file)) == len(windows.file):
        return windows
    for column in reversed(range(windows.start.shape[1])):
        windows = _joined_along(windows, column)
    order = np.lexsort(windows.origin.T[::-1])
    return PieceBounds(*(values[order] for values in windows))


def _joined_along(windows: PieceBounds, column: int) -> PieceBounds:
    others = [axis for axis in range(windows.start.shape[1]) if axis != column]
    same = [windows.file, *windows.origin[:, others].T, *windows.length[:, others].T]
    order = np.lexsort((windows.origin[:, column], *same[::-1]))
    start, step, length, origin = (values[order, column] for values in windows[1:])
    gap = start[1:] - (start + step * (length - 1))[:-1]
    continues = (np.abs(gap) == 1) & (origin[1:] == (origin + length)[:-1])
    for values in same:
        continues &= np.diff(values[order]) == 0
    step[:-1][continues] = gap[continues]
    firsts = np.flatnonzero(np.concatenate([[True], ~continues]))
    result = PieceBounds(*(values[order[firsts]] for values in windows))
    result.step[:, column] = step[firsts]
    result.length[:, column] = np.add.reduceat(length, firsts)
    return result
