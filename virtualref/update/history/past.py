"""Laying what a file's old record says over the cells of its new one, label by label."""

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
from virtualref.update.history.matching import label_positions, without_other_coordinates

MOST_DORMANT = 1024  # of one file. A file that rolls on for years forgets the oldest
_NO_BOX = -1
_NOTHING = frozenset[str]()


class OldBox(NamedTuple):
    """What the old record says about one box of the new one."""

    priority: int | None  # None if it had no such labels
    had: frozenset[str] = _NOTHING  # the data variables that were written there
    decision: int = UNDECIDED  # a position in `Past.decisions`


class Past:
    """A file's old record, seen from its new one.

    Attributes
    ----------
    cells, boxes
        The new record's cells, cut so that the old record says one thing about each box; and that, in C order.
    decisions
        The old record's, each with the positions of its labels in the new record, or -1 for those that are gone.
    dormant
        The decisions about cells that the new record does not have.
    """

    def __init__(self, old: FileRecord, new: FileRecord, align: Align) -> None:
        self._old = old
        self._new = new
        self._positions = label_positions(old, new, align)
        without_other_coordinates(self._positions, old, new, align.settings.dims)
        self.has_lost_labels = any((at < 0).any() for at in self._positions)
        self.names = new_names(old.schema, new.schema)
        self.decisions = [(decision, positions_in(decision.region, self._positions)) for decision in old.decisions]
        self._old_cells, self._numbers = decision_grid(old.cells, old.decisions)
        self._is_retired = self._find_retired()
        woken = self._find_dormant()
        self.cells, self.boxes = self._compare(align, list(woken))
        self._wake(woken)
        self.dormant = self._asleep(set(woken.values()))

    def _find_retired(self) -> list[np.ndarray]:
        """Tell, along each combine dimension, which of the new labels lie within what retention took."""
        masks = [np.zeros(length, bool) for length in self._new.lengths]
        for axis, last in self._old.retired:
            keys = self._new.labels[axis].keys
            if keys.dtype.hasobject == isinstance(last, str):
                masks[axis] = np.asarray(keys <= last, bool)
        return masks

    def _find_dormant(self) -> dict[Region, Dormant]:
        """Return the dormant decisions whose cell is back, each under its place in the new record."""
        if not self._old.dormant:
            return {}
        positions = [{key: at for at, key in enumerate(labels.keys.tolist())} for labels in self._new.labels]
        woken = {}
        for dormant in self._old.dormant:
            start = tuple(known.get(key, -1) for known, key in zip(positions, dormant.keys, strict=True))
            if min(start) >= 0:
                woken[Region(start, tuple(at + 1 for at in start))] = dormant
        return woken

    def _compare(self, align: Align, regions: list[Region]) -> tuple[Cells, list[OldBox]]:
        old_boxes = []  # along each dimension: for each label of the new record, its box in the old one
        for edges, positions, length in zip(self._old_cells.edges, self._positions, self._new.lengths, strict=True):
            along = np.full(length, _NO_BOX)
            kept = np.flatnonzero(positions >= 0)
            along[positions[kept]] = edges.searchsorted(kept, "right") - 1
            old_boxes.append(along)
        changes = zip(old_boxes, self._is_retired, strict=True)
        cells = self._new.cells.cut(np.flatnonzero(np.diff(at) | np.diff(mask)) + 1 for at, mask in changes)
        cells = cells.cut_around(regions)
        corners = [along[edges[:-1]] for along, edges in zip(old_boxes, cells.edges, strict=True)]
        is_old = reduce(np.logical_and.outer, [along != _NO_BOX for along in corners])
        retired = [mask[edges[:-1]] for mask, edges in zip(self._is_retired, cells.edges, strict=True)]
        is_retired = reduce(np.logical_or.outer, retired)
        numbers = np.arange(self._numbers.size).reshape(self._numbers.shape)[np.ix_(*corners)]
        known = list(self._old_boxes(align))
        return cells, [
            known[number] if was_there else OldBox(Removal.RETIRED if was_retired else None)
            for number, was_there, was_retired in zip(numbers.flat, is_old.flat, is_retired.flat, strict=True)
        ]

    def _old_boxes(self, align: Align) -> Iterator[OldBox]:
        declared = align.defining(self._old.schema)
        priorities = self._old_cells.priority.ravel().tolist()
        for priority, absent, number in zip(priorities, self._old_cells.lacking(), self._numbers.flat, strict=True):
            yield OldBox(priority, frozenset(self.names.get(path, path) for path in declared - absent), int(number))

    def _wake(self, woken: dict[Region, Dormant]) -> None:
        numbers = np.arange(len(self.boxes)).reshape(self.cells.priority.shape)
        for region, dormant in woken.items():
            number = numbers[self.cells.boxes_in(*region)].item()
            if self.boxes[number].priority is None:
                self.boxes[number] = OldBox(dormant.reason, _NOTHING, len(self.decisions))
                self.decisions.append((dormant.decision, list(map(np.arange, *region))))

    def _asleep(self, woken: set[Dormant]) -> tuple[Dormant, ...]:
        """Return the decisions about single cells that have gone, unless a position is all that labelled them."""
        dormant = [item for item in self._old.dormant if item not in woken]
        has_labels = all(self._old.schema.label_types)
        for decision, positions in self.decisions:
            if has_labels and all(len(at) == 1 for at in positions) and min(at[0] for at in positions) < 0:
                start = decision.region.start
                priority = self._old_cells.priority[self._old_cells.boxes_in(*decision.region)].item()
                reason = Removal.BEATEN if priority > HIGHEST_REMOVAL or priority == Removal.VACATED else priority
                keys = tuple(
                    labels.keys[at : at + 1].item() for labels, at in zip(self._old.labels, start, strict=True)
                )
                dormant.append(Dormant(keys, int(reason), decision))
        return tuple(item for item in dormant if not self._was_retired(item.keys))[-MOST_DORMANT:]

    def _was_retired(self, keys: tuple[LabelKey, ...]) -> bool:
        return any(_is_up_to(keys[axis], last) for axis, last in self._old.retired)


def _is_up_to(key: LabelKey, last: LabelKey) -> bool:
    """Tell whether a label is of the same kind as another, and no later."""
    if isinstance(key, str) or isinstance(last, str):
        return isinstance(key, str) and isinstance(last, str) and key <= last
    return type(key) is type(last) and key <= last


def new_names(old: Schema, new: Schema) -> dict[str, str]:
    """Return the paths of the variables that other settings have renamed between two scans of a file."""
    if old.scope == new.scope:
        return {}
    by_dataset = {variable.dataset: path for path, variable in new.variables.items()}
    return {path: by_dataset.get(variable.dataset, path) for path, variable in old.variables.items()}


def at_new_place(decision: Decision, positions: list[Ints]) -> Decision | None:
    """Return a decision at its place in the new record. If its labels are no longer in a row, it is hashed anew."""
    if any(at[0] < 0 or (np.diff(at) != 1).any() for at in positions):
        return None
    region = Region(tuple(int(at[0]) for at in positions), tuple(int(at[-1]) + 1 for at in positions))
    return decision._replace(region=region)
