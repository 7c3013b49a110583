"""Laying what a file's old record says over the cells of its new one, label by label.

A cell is one combination of labels, and a box is a rectangular group of cells that are all alike. A decision is a drop
by name or a lost conflict, with hashes of the values that it was about.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.table.align import Align
from virtualref.table.cells import HIGHEST_REMOVAL, Cells, Region, Removal
from virtualref.table.records import Decision, Dormant, FileRecord, LabelKey
from virtualref.table.schema import Schema
from virtualref.update.history.decisions import UNDECIDED, decision_grid, positions_in
from virtualref.update.history.matching import NO_POSITION, label_positions, unmatch_changed_coordinates

MOST_DORMANT = 1024  # of one file. A file that rolls on for years forgets the oldest
_NO_BOX = -1


class OldBox(NamedTuple):
    """What the old record says about one box of the new one."""

    priority: int | None  # None if the old record had no such labels
    had: frozenset[str] = frozenset()  # the data variables that were written there
    decision: int = UNDECIDED  # a position in `Past.decisions`


class LocatedDecision(NamedTuple):
    """A decision of the old record, and where its labels are in the new one."""

    decision: Decision
    positions: list[Ints]  # along each combine dimension, with `NO_POSITION` for a label that is gone

    @property
    def has_all_labels(self) -> bool:
        """Whether the new record still has every label that the decision is about."""
        return not any((along == NO_POSITION).any() for along in self.positions)

    def at_new_place(self) -> Decision | None:
        """Return the decision with its region in the new record, or None if its labels are no longer in a row there."""
        if any(along[0] == NO_POSITION or (np.diff(along) != 1).any() for along in self.positions):
            return None
        start = tuple(int(along[0]) for along in self.positions)
        stop = tuple(int(along[-1]) + 1 for along in self.positions)
        return self.decision._replace(region=Region(start, stop))


class Past:
    """A file's old record, seen from its new one.

    Attributes
    ----------
    cells
        The new record's cells, cut so that the old record says one thing about each box.
    boxes
        What the old record says about each of those boxes, in C order.
    decisions
        The old record's decisions, followed by its dormant decisions whose cells have come back.
    dormant
        The decisions about cells that the new record does not have.
    has_lost_labels
        Whether the old record has a label that the new one does not.
    names
        The new path of each old variable, if the file was scanned under other settings.
    """

    def __init__(self, old: FileRecord, new: FileRecord, align: Align) -> None:
        self._old = old
        self._new = new
        self._positions = label_positions(old, new, align)
        unmatch_changed_coordinates(self._positions, old, new, align.settings.dims)
        self.has_lost_labels = any((along == NO_POSITION).any() for along in self._positions)
        self.names = new_names(old.schema, new.schema)
        self.decisions = [
            LocatedDecision(decision, positions_in(decision.region, self._positions)) for decision in old.decisions
        ]
        self._old_cells, self._decision_numbers = decision_grid(old.cells, old.decisions)
        returned = self._find_returned_cells()
        self.cells, self.boxes = self._overlay(align, list(returned))
        self._wake(returned)
        self.dormant = self._collect_dormant(woken=set(returned.values()))

    def _find_returned_cells(self) -> dict[Region, Dormant]:
        """Return the dormant decisions whose cell is back, each under the region of that cell in the new record."""
        if not self._old.dormant:
            return {}
        positions = [{key: index for index, key in enumerate(labels.keys.tolist())} for labels in self._new.labels]
        returned = {}
        for dormant in self._old.dormant:
            start = tuple(by_key.get(key, NO_POSITION) for by_key, key in zip(positions, dormant.keys, strict=True))
            if NO_POSITION not in start:
                returned[Region(start, tuple(position + 1 for position in start))] = dormant
        return returned

    def _overlay(self, align: Align, regions: list[Region]) -> tuple[Cells, list[OldBox]]:
        """Return the values of the attributes `cells` and `boxes`. The cells are also cut around some `regions`."""
        old_intervals = self._find_old_intervals()
        retired_masks = self._find_retired_labels()
        edges = [
            np.flatnonzero(np.diff(intervals) | np.diff(is_retired)) + 1
            for intervals, is_retired in zip(old_intervals, retired_masks, strict=True)
        ]
        cells = self._new.cells.cut(edges).cut_around(regions)

        # All the labels of a box are now alike, so its first label along each dimension stands for it.
        first_labels = [along[:-1] for along in cells.edges]
        intervals = [along[first] for along, first in zip(old_intervals, first_labels, strict=True)]
        retired = [mask[first] for mask, first in zip(retired_masks, first_labels, strict=True)]
        was_there = reduce(np.logical_and.outer, [along != _NO_BOX for along in intervals])
        was_retired = reduce(np.logical_or.outer, retired)
        old_shape = self._decision_numbers.shape
        old_numbers = np.arange(self._decision_numbers.size).reshape(old_shape)[np.ix_(*intervals)]

        old_boxes = list(self._describe_old_boxes(align))
        boxes = []
        for number, is_old, is_retired in zip(old_numbers.flat, was_there.flat, was_retired.flat, strict=True):
            if is_old:
                boxes.append(old_boxes[number])
            else:
                boxes.append(OldBox(priority=Removal.RETIRED if is_retired else None))
        return cells, boxes

    def _find_old_intervals(self) -> list[Ints]:
        """Return, along each dimension, the interval of the old cells in which each new label lay, or `_NO_BOX`."""
        by_dim = []
        for edges, positions, length in zip(self._old_cells.edges, self._positions, self._new.lengths, strict=True):
            intervals = np.full(length, _NO_BOX)
            kept = np.flatnonzero(positions != NO_POSITION)
            intervals[positions[kept]] = edges.searchsorted(kept, "right") - 1
            by_dim.append(intervals)
        return by_dim

    def _find_retired_labels(self) -> list[np.ndarray]:
        """Return, along each dimension, whether each new label lies within what a drop by age or count has taken."""
        masks = [np.zeros(length, bool) for length in self._new.lengths]
        for axis, last in self._old.retired:
            keys = self._new.labels[axis].keys
            if keys.dtype.hasobject == isinstance(last, str):  # text and numbers cannot be compared
                masks[axis] = np.asarray(keys <= last, bool)
        return masks

    def _describe_old_boxes(self, align: Align) -> Iterator[OldBox]:
        """Yield what the old record says about each of its own boxes, in C order."""
        declared = align.defining(self._old.schema)
        priorities = self._old_cells.priority.ravel().tolist()
        absences = self._old_cells.lacking()
        for priority, absent, number in zip(priorities, absences, self._decision_numbers.flat, strict=True):
            written = frozenset(self.names.get(path, path) for path in declared - absent)
            yield OldBox(priority=priority, had=written, decision=int(number))

    def _wake(self, returned: dict[Region, Dormant]) -> None:
        """Put the dormant decisions whose cells are back into force, in `boxes` and `decisions`."""
        box_numbers = np.arange(len(self.boxes)).reshape(self.cells.priority.shape)
        for region, dormant in returned.items():
            number = box_numbers[self.cells.boxes_in(*region)].item()
            if self.boxes[number].priority is None:
                self.boxes[number] = OldBox(priority=dormant.reason, decision=len(self.decisions))
                self.decisions.append(LocatedDecision(dormant.decision, list(map(np.arange, *region))))

    def _collect_dormant(self, woken: set[Dormant]) -> tuple[Dormant, ...]:
        """Return the decisions that stay dormant, and those about single cells that have just gone.

        A cell that only a position labelled cannot be recognised when it comes back, so its decision is forgotten.
        """
        dormant = [earlier for earlier in self._old.dormant if earlier not in woken]
        if all(self._old.schema.label_types):
            for located in self.decisions:
                is_single_cell = all(len(along) == 1 for along in located.positions)
                if is_single_cell and not located.has_all_labels:
                    dormant.append(self._make_dormant(located.decision))
        return tuple(kept for kept in dormant if not self._was_retired(kept.keys))[-MOST_DORMANT:]

    def _make_dormant(self, decision: Decision) -> Dormant:
        """Return a decision about one cell of the old record in the form that goes by the cell's labels."""
        priority = self._old_cells.priority[self._old_cells.boxes_in(*decision.region)].item()
        is_lost_conflict = priority > HIGHEST_REMOVAL or priority == Removal.VACATED
        corner = zip(self._old.labels, decision.region.start, strict=True)
        keys = tuple(labels.keys[position : position + 1].item() for labels, position in corner)
        return Dormant(keys=keys, reason=int(Removal.BEATEN if is_lost_conflict else priority), decision=decision)

    def _was_retired(self, keys: tuple[LabelKey, ...]) -> bool:
        """Return whether a cell with these labels lies within what a drop by age or count has taken."""
        return any(_is_up_to(keys[axis], last) for axis, last in self._old.retired)


def _is_up_to(key: LabelKey, last: LabelKey) -> bool:
    """Return whether a label is of the same type as another, and is no later than it."""
    if isinstance(key, str) or isinstance(last, str):
        return isinstance(key, str) and isinstance(last, str) and key <= last
    return type(key) is type(last) and key <= last


def new_names(old: Schema, new: Schema) -> dict[str, str]:
    """Return the new path of each variable of a file's old schema, or nothing if both were scanned in the same way."""
    if old.scope == new.scope:
        return {}
    by_dataset = {variable.dataset: path for path, variable in new.variables.items()}
    return {path: by_dataset.get(variable.dataset, path) for path, variable in old.variables.items()}
