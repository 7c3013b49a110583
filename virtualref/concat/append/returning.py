"""What a known file keeps of its drops and its lost conflicts when it comes again.

The file is classified by what has become of it, and `KEEPS` says the rest. docs/cron.md prints that table.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from enum import Enum
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from virtualref.concat.append.decisions import (
    UNDECIDED,
    Decider,
    decision_grid,
    label_positions,
    without_other_coordinates,
)
from virtualref.concat.append.identity import has_same_bytes
from virtualref.concat.cells import HIGHEST_REMOVAL, Cells, Region, Removal, is_live
from virtualref.concat.claims import Candidate, Claim, Standing, unknown_values
from virtualref.concat.records import UNREAD, Decision, FileRecord, State
from virtualref.concat.schema import Schema
from virtualref.errors import ScanError
from virtualref.model.chunks import Ints
from virtualref.storage import Storage


class Change(Enum):
    NEW = "new"
    TOUCHED = "touched"  # it has the same bytes, at the same URL
    MOVED = "moved"  # it has the same bytes, at another URL
    GROWN = "grown"  # it has all the labels and fields that it had, and more
    REWRITTEN = "rewritten"  # anything else, which includes a new stamp on a file that has no checksum


class Rule(Enum):
    NEVER = "no"
    ALWAYS = "yes"
    UNLESS_CHANGED = "unless the values differ"
    IF_SAME = "if the values are the same"  # where they were never hashed, the file is refused


class Keeps(NamedTuple):
    retention: bool  # whether the labels that `before`, `older_than` or `keep_last` took stay out
    decisions: Rule  # whether its drops by name and its lost conflicts stand
    time: bool  # whether it keeps its old modification time, for on_conflict="replace"


KEEPS = {
    Change.NEW: Keeps(retention=False, decisions=Rule.NEVER, time=False),
    Change.TOUCHED: Keeps(retention=True, decisions=Rule.ALWAYS, time=True),
    Change.MOVED: Keeps(retention=True, decisions=Rule.ALWAYS, time=True),
    Change.GROWN: Keeps(retention=True, decisions=Rule.UNLESS_CHANGED, time=False),
    Change.REWRITTEN: Keeps(retention=True, decisions=Rule.IF_SAME, time=False),
}
_NO_BOX = -1
_NOTHING = frozenset[str]()


class _Box(NamedTuple):
    """What the old record says about one box of the new one."""

    priority: int | None  # None if it had no such labels
    had: frozenset[str]  # the data variables that were written there
    decision: int  # a position in its decisions, or `UNDECIDED`


class Returning:
    """A file's new record beside its old one."""

    def __init__(self, old: FileRecord, new: FileRecord, decider: Decider, storage: Storage) -> None:
        self._old = old
        self._new = new
        self._decider = decider
        self._positions = label_positions(old, new)
        without_other_coordinates(self._positions, old, new, decider.align.settings.dims)
        self._cells, self._boxes = self._compare_cells()
        declared = decider.align.defining(new.schema)
        self._has = [declared - absent for absent in self._cells.lacking()]
        pairs = list(zip(self._boxes, self._has, strict=True))
        self.has_lost_fields = any((at < 0).any() for at in self._positions) or any(box.had - has for box, has in pairs)
        if has_same_bytes(old.source, new.source, storage):
            self.change = Change.TOUCHED if old.url == new.url else Change.MOVED
        elif not self.has_lost_fields and any(box.priority is None or has - box.had for box, has in pairs):
            self.change = Change.GROWN
        else:
            self.change = Change.REWRITTEN

    def _compare_cells(self) -> tuple[Cells, list[_Box]]:
        """Cut the new cells so that each box lay within one old box, or is wholly new, and look that old box up."""
        old_cells, numbers = decision_grid(self._old.cells, self._old.decisions)
        old_boxes = []  # along each dimension: for each label of the new record, its box in the old one
        for edges, positions, length in zip(old_cells.edges, self._positions, self._new.lengths, strict=True):
            along = np.full(length, _NO_BOX)
            kept = np.flatnonzero(positions >= 0)
            along[positions[kept]] = edges.searchsorted(kept, "right") - 1
            old_boxes.append(along)
        cells = self._new.cells.cut(np.flatnonzero(np.diff(along)) + 1 for along in old_boxes)
        corners = [along[edges[:-1]] for along, edges in zip(old_boxes, cells.edges, strict=True)]
        is_old = reduce(np.logical_and.outer, [along != _NO_BOX for along in corners]).ravel().tolist()
        flat = np.arange(numbers.size).reshape(numbers.shape)[np.ix_(*corners)].ravel().tolist()
        declared = self._decider.align.defining(self._old.schema)
        names = new_names(self._old.schema, self._new.schema)
        described = zip(old_cells.priority.ravel().tolist(), old_cells.lacking(), numbers.ravel().tolist(), strict=True)
        known = [
            _Box(priority, frozenset(names.get(path, path) for path in declared - absent), number)
            for priority, absent, number in described
        ]
        unknown = _Box(None, _NOTHING, UNDECIDED)
        return cells, [known[at] if was_there else unknown for at, was_there in zip(flat, is_old, strict=True)]

    def candidate(self, *, force: bool = False, reopen: bool = False) -> Candidate:
        """Return the new record with what it keeps. Raise a VirtualRefError if that cannot be decided.

        With `force` it keeps no removal. With `reopen` it also claims again the labels that it holds.
        """
        keeps = KEEPS[self.change]
        if force:
            keeps = keeps._replace(retention=False, decisions=Rule.NEVER)
        stands = self._check_decisions(keeps.decisions)
        priorities = self._cells.priority.ravel().tolist()
        claims = []
        for at, (box, has) in enumerate(zip(self._boxes, self._has, strict=True)):
            priority, claim = self._keep(box, has, keeps, stands)
            if priority is not None and priorities[at] > HIGHEST_REMOVAL:
                priorities[at] = priority
            claims.append(Claim() if reopen else claim)
        cells = self._cells._replace(priority=np.reshape(np.array(priorities, np.int32), self._cells.priority.shape))
        idle = State.DROPPED if self._old.state == State.ACTIVE else self._old.state
        standing = [decision for decision, is_standing in zip(self._old.decisions, stands, strict=True) if is_standing]
        if self._old.source.scope != self._new.source.scope:  # they are hashed anew, under the new record's settings
            standing = []
        record = replace(
            self._new,
            cells=cells,
            state=State.ACTIVE if is_live(cells.priority).any() else idle,
            decisions=tuple(filter(None, (_moved(decision, self._positions) for decision in standing))),
        )
        if keeps.time:
            source = replace(record.source, checksum=record.source.checksum or self._old.source.checksum)
            record = replace(record, source=source, modified=self._old.modified)
        return Candidate(
            record,
            claims,
            has_new_bytes=self.change in (Change.GROWN, Change.REWRITTEN),
            is_held=self.change != Change.REWRITTEN and not force,
            held_since=self._old.modified,
        )

    def regions_with(self, reasons: Container[int | None]) -> dict[Region, int]:
        """Return the regions of the new record that the old one had removed for one of these reasons."""
        boxes = zip(self._cells.regions(), self._boxes, strict=True)
        return {region: box.priority for region, box in boxes if box.priority and box.priority in reasons}

    def _keep(self, box: _Box, has: frozenset[str], keeps: Keeps, stands: Sequence[bool]) -> tuple[int | None, Claim]:
        """Return the priority that a box keeps, if any, and its claim to its labels."""
        if box.priority is None or box.priority == Removal.FORGOTTEN:
            return None, Claim()
        if box.priority == Removal.RETIRED:
            return (box.priority if keeps.retention else None), Claim()
        decision = None if box.decision == UNDECIDED else self._old.decisions[box.decision]
        if box.priority > HIGHEST_REMOVAL:
            if decision is None:
                return box.priority, Claim(Standing.KEPT, box.had, is_unhashed=keeps.decisions == Rule.IF_SAME)
            is_standing = stands[box.decision] or keeps.decisions == Rule.NEVER  # force alone reopens no live box
            return box.priority, Claim(
                Standing.KEPT, box.had, _NOTHING if is_standing else frozenset(decision.variables)
            )
        if decision is None and keeps.decisions == Rule.IF_SAME:
            raise unknown_values(self._new.url)
        is_standing = keeps.decisions != Rule.NEVER if decision is None else stands[box.decision]
        had = has if keeps.decisions == Rule.ALWAYS else box.had  # other settings may show more of the same bytes
        if not is_standing or (has and not had):  # a drop of a label that was unwritten is about no values
            return None, Claim()
        if box.priority == Removal.VACATED and decision and decision.priority is not None:
            return decision.priority, Claim(Standing.RESTORED, had)
        if box.priority in (Removal.BEATEN, Removal.VACATED):
            return None, Claim(Standing.BEATEN, had)
        return box.priority, Claim()

    def _check_decisions(self, rule: Rule) -> list[bool]:
        """Tell for each decision whether it stands. A file was dropped as a whole, so it comes back as a whole."""
        decisions = self._old.decisions
        if rule in (Rule.NEVER, Rule.ALWAYS):
            return [rule == Rule.ALWAYS] * len(decisions)
        used = {box.decision for box in self._boxes}
        stands = [number in used and self._stands(decision, rule) for number, decision in enumerate(decisions)]
        of_whole_file = {box.decision for box in self._boxes if box.priority == Removal.FILE_DROPPED} - {UNDECIDED}
        if not all(stands[number] for number in of_whole_file):
            stands = [is_standing and number not in of_whole_file for number, is_standing in enumerate(stands)]
        return stands

    def _stands(self, decision: Decision, rule: Rule) -> bool:
        """Tell whether the values of a decision are the same. Raise a VirtualRefError if nothing can tell."""
        if decision.digest != UNREAD and self._comparable is not None:
            digest = self._decider.digest_of(decision, self._comparable, self._positions)
            if digest == UNREAD:
                raise ScanError(
                    f"cannot read {self._new.url} to compare it with the values that were dropped or replaced. "
                    "Try again once it is complete and within reach."
                )
            return digest == decision.digest
        if rule == Rule.UNLESS_CHANGED:
            return True
        old = self._old.source
        new = self._new.source
        has_other_bytes = old.checksum or old.stamp.size != new.stamp.size
        if decision.digest == UNREAD and (has_other_bytes or (old.scope == new.scope and old.digest != new.digest)):
            return False  # the file that the decision was about could not be read, and this is another
        raise unknown_values(new.url)

    @cached_property
    def _comparable(self) -> FileRecord | None:
        return self._decider.prepared_like(self._old, self._new)


def new_names(old: Schema, new: Schema) -> dict[str, str]:
    """Return the paths of the variables that other settings have renamed between two scans of a file."""
    if old.scope == new.scope:
        return {}
    by_dataset = {variable.dataset: path for path, variable in new.variables.items()}
    return {path: by_dataset.get(variable.dataset, path) for path, variable in old.variables.items()}


def _moved(decision: Decision, positions: Sequence[Ints]) -> Decision | None:
    """Return a decision at its place in the new record. If its labels are no longer in a row, it is hashed anew."""
    spans = [at[start:stop] for at, start, stop in zip(positions, *decision.region, strict=True)]
    if any(span[0] < 0 or (np.diff(span) != 1).any() for span in spans):
        return None
    region = Region(tuple(int(span[0]) for span in spans), tuple(int(span[-1]) + 1 for span in spans))
    return decision._replace(region=region)
