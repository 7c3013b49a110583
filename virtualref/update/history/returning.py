"""What a known file keeps of its drops and its lost conflicts when it comes again.

The file is classified by what has become of it, and `KEEPS` says the rest. docs/changes.md prints that table.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from enum import Enum
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from virtualref.errors import ScanError
from virtualref.model.units import is_same_unit
from virtualref.storage import Storage
from virtualref.table.cells import HIGHEST_REMOVAL, Region, Removal, is_live
from virtualref.table.records import FileRecord, State
from virtualref.update.conflicts.claims import Candidate, Claim, Standing
from virtualref.update.conflicts.errors import unknown_values_error
from virtualref.update.history.decisions import (
    DROPS,
    UNDECIDED,
    Decider,
    by_variable,
)
from virtualref.update.history.hashing import Likeness, compare_digests
from virtualref.update.history.past import OldBox, Past, at_new_place
from virtualref.update.identity import has_same_bytes


class FileChange(Enum):
    NEW = "new"
    TOUCHED = "touched"  # it has the same bytes, at the same URL
    MOVED = "moved"  # it has the same bytes, at another URL
    COPIED = "copied"  # it has the same bytes as a file that is still at its own URL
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
    FileChange.NEW: Keeps(retention=False, decisions=Rule.NEVER, time=False),
    FileChange.TOUCHED: Keeps(retention=True, decisions=Rule.ALWAYS, time=True),
    FileChange.MOVED: Keeps(retention=True, decisions=Rule.ALWAYS, time=True),
    FileChange.COPIED: Keeps(retention=True, decisions=Rule.ALWAYS, time=True),
    FileChange.GROWN: Keeps(retention=True, decisions=Rule.UNLESS_CHANGED, time=False),
    FileChange.REWRITTEN: Keeps(retention=True, decisions=Rule.IF_SAME, time=False),
}


class Returning:
    """A file's new record beside its old one, or a copy's record beside that of its original."""

    def __init__(self, old: FileRecord, new: FileRecord, decider: Decider, storage: Storage) -> None:
        self._old = old
        self._new = new
        self._decider = decider
        self._past = past = Past(old, new, decider.align)
        declared = decider.align.defining(new.schema)
        self._has = [declared - absent for absent in past.cells.lacking()]
        pairs = list(zip(past.boxes, self._has, strict=True))
        self.has_lost_fields = past.has_lost_labels or any(box.had - has for box, has in pairs)
        self._unchanged: dict[int, frozenset[str]] = {}  # by decision that falls, its variables that are the same
        self._with_more_fields: set[int] = set()  # the decisions that stand, though a variable has gained a level
        self._in_doubt: set[int] = set()  # the lost conflicts that cannot be compared, which only `prefer` can settle
        if old.id != new.id:
            self.change = FileChange.COPIED
        elif has_same_bytes(old.source, new.source, storage):
            self.change = FileChange.TOUCHED if old.url == new.url else FileChange.MOVED
        elif not self.has_lost_fields and any(box.priority is None or has - box.had for box, has in pairs):
            self.change = FileChange.GROWN
        else:
            self.change = FileChange.REWRITTEN

    def candidate(self, *, force: bool = False, reopen: bool = False) -> Candidate:
        """Return the new record with what it keeps. Raise a VirtualRefError if that cannot be decided.

        With `force` it keeps no removal. With `reopen` it also claims again the labels that it holds.
        """
        keeps = KEEPS[self.change]
        if force:
            keeps = keeps._replace(retention=False, decisions=Rule.NEVER)
        stands = self._check_decisions(keeps.decisions)
        priorities = self._past.cells.priority.ravel().tolist()
        claims = []
        withholds_fields = False
        for at, (box, has) in enumerate(zip(self._past.boxes, self._has, strict=True)):
            priority, claim = self._keep(box, has, keeps, stands)
            if priority is not None and priorities[at] > HIGHEST_REMOVAL:
                priorities[at] = priority
            if box.decision in self._in_doubt:
                claim = claim._replace(is_unhashed=True)
            claims.append(Claim() if reopen else claim)
            if priority in DROPS and keeps.decisions != Rule.ALWAYS:
                has_more_variables = bool(has - box.had - self._decided(box))
                withholds_fields |= has_more_variables or box.decision in self._with_more_fields
        return Candidate(
            self._record(priorities, keeps, stands),
            claims,
            has_new_bytes=self.change in (FileChange.GROWN, FileChange.REWRITTEN),
            is_incumbent=self.change != FileChange.REWRITTEN and not force,
            incumbent_since=self._old.modified,
            withholds_fields=withholds_fields,
        )

    def regions_with(self, reasons: Container[int | None]) -> dict[Region, int]:
        """Return the regions of the new record that the old one had removed for one of these reasons."""
        boxes = zip(self._past.cells.regions(), self._past.boxes, strict=True)
        return {region: box.priority for region, box in boxes if box.priority and box.priority in reasons}

    def _record(self, priorities: Sequence[int], keeps: Keeps, stands: Sequence[bool]) -> FileRecord:
        old = self._old
        cells = self._past.cells
        cells = cells._replace(priority=np.array(priorities, np.int32).reshape(cells.priority.shape))
        idle = State.DROPPED if old.state == State.ACTIVE else old.state
        record = replace(self._new, cells=cells, state=State.ACTIVE if is_live(cells.priority).any() else idle)
        if keeps.retention:
            record = replace(record, retired=old.retired)
        # Under other settings, the decisions that stand are hashed anew.
        if keeps.decisions != Rule.NEVER and old.source.scope == record.source.scope:
            standing = [at_new_place(*item) for item in compress(self._past.decisions, stands)]
            record = replace(record, decisions=tuple(filter(None, standing)), dormant=self._past.dormant)
        if keeps.time:
            source = replace(record.source, checksum=record.source.checksum or old.source.checksum)
            record = replace(record, source=source, modified=old.modified)
        return record

    def _keep(self, box: OldBox, has: frozenset[str], keeps: Keeps, stands: Sequence[bool]) -> tuple[int | None, Claim]:
        """Return the priority that a box keeps, if any, and its claim to its labels."""
        if box.priority is None or box.priority == Removal.FORGOTTEN:
            return None, Claim()
        if box.priority == Removal.RETIRED:
            return (box.priority if keeps.retention else None), Claim()
        is_decided = box.decision != UNDECIDED
        is_standing = stands[box.decision] if is_decided else keeps.decisions != Rule.NEVER
        settled = box.had | self._decided(box)
        unchanged = self._unchanged.get(box.decision, frozenset())
        if box.priority > HIGHEST_REMOVAL:
            is_same = is_standing or keeps.decisions == Rule.NEVER  # force alone reopens no box that is in the dataset
            changed = frozenset() if is_same else self._decided(box)
            is_unhashed = not is_decided and keeps.decisions == Rule.IF_SAME
            return box.priority, Claim(Standing.KEPT, settled if is_same else box.had, changed, unchanged, is_unhashed)
        if not is_decided and keeps.decisions == Rule.IF_SAME:
            raise unknown_values_error(self._new.url)
        if keeps.decisions == Rule.ALWAYS:  # other settings may show more of the same bytes
            settled = has
        if not is_standing:  # nothing says for which of its variables a label was dropped, so it comes back whole
            return None, Claim() if box.priority in DROPS else Claim(unchanged=unchanged)
        if has and not settled:  # a drop of a label that was unwritten is about no values
            return None, Claim()
        if box.priority == Removal.VACATED and is_decided:
            priority = self._past.decisions[box.decision][0].priority
            if priority is not None:
                return priority, Claim(Standing.RESTORED, settled)
        if box.priority in (Removal.BEATEN, Removal.VACATED):
            return None, Claim(Standing.BEATEN, settled)
        return box.priority, Claim()

    def _decided(self, box: OldBox) -> frozenset[str]:
        """Return the variables that the decision at a box is about, by their present names."""
        variables = () if box.decision == UNDECIDED else self._past.decisions[box.decision][0].variables
        return frozenset(self._past.names.get(path, path) for path in variables)

    def _check_decisions(self, rule: Rule) -> list[bool]:
        """Tell for each decision whether it stands. A file was dropped as a whole, so it comes back as a whole."""
        decisions = self._past.decisions
        if rule in (Rule.NEVER, Rule.ALWAYS):
            return [rule == Rule.ALWAYS] * len(decisions)
        boxes = self._past.boxes
        used = {box.decision for box in boxes}
        stands = [number in used and self._stands(number, rule) for number in range(len(decisions))]
        of_whole_file = {box.decision for box in boxes if box.priority == Removal.FILE_DROPPED} - {UNDECIDED}
        if not all(stands[number] for number in of_whole_file):
            stands = [is_standing and number not in of_whole_file for number, is_standing in enumerate(stands)]
        return stands

    def _stands(self, number: int, rule: Rule) -> bool:
        """Tell whether the variables of a decision that the file still has are the same. Raise if nothing can tell."""
        decision, positions = self._past.decisions[number]
        has_its_labels = not any((at < 0).any() for at in positions)
        if decision.digests is not None and has_its_labels and self._comparable is not None:
            digests = self._decider.digests(self._comparable, positions, decision.variables)
            if digests is None:
                raise ScanError(
                    f"cannot read {self._new.url} to compare it with the values that were dropped or replaced. "
                    "Try again once it is complete and within reach."
                )
            return self._compare(number, digests)
        if rule == Rule.UNLESS_CHANGED:
            return True
        old = self._old.source
        new = self._new.source
        has_other_bytes = old.checksum or old.stamp.size != new.stamp.size
        if decision.digests is None and (has_other_bytes or (old.scope == new.scope and old.digest != new.digest)):
            return False  # the file that the decision was about could not be read, and this is another
        is_drop = any(box.decision == number and box.priority in DROPS for box in self._past.boxes)
        if is_drop or not self._decider.align.settings.prefer:
            raise unknown_values_error(new.url)
        self._in_doubt.add(number)
        return True

    def _compare(self, number: int, digests: dict[str, str]) -> bool:
        """Tell whether the new digests leave a decision standing, and note what they show beyond that."""
        earlier = by_variable(self._past.decisions[number][0])
        likeness = {path: compare_digests(digest, earlier[path]) for path, digest in digests.items()}
        same = {path for path in digests if likeness[path] != Likeness.DIFFERENT or self._is_only_rounded(path)}
        if same != digests.keys():
            self._unchanged[number] = frozenset(self._past.names.get(path, path) for path in same)
            return False
        if Likeness.MORE_FIELDS in likeness.values():
            self._with_more_fields.add(number)
        return True

    def _is_only_rounded(self, path: str) -> bool:
        """Tell whether static floats that the records hold are equal in the narrower type, or within `tolerance`."""
        align = self._decider.align
        if self._comparable is None or align.along(self._comparable.schema).get(path):
            return False
        before = self._old.values_of(path)
        now = self._comparable.values_of(path)
        if before is None or now is None or before.shape != now.shape or {before.dtype.kind, now.dtype.kind} != {"f"}:
            return False
        old_units = self._old.schema.variables[path].type.units
        units = self._comparable.schema.variables[path].type.units
        if old_units and units and not is_same_unit(old_units, units):
            return False
        narrower = min(before.dtype, now.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            rounded = [values.astype(narrower) for values in (before, now)]
        return np.allclose(rounded[0], rounded[1], rtol=0, atol=align.settings.tolerance, equal_nan=True)

    @cached_property
    def _comparable(self) -> FileRecord | None:
        return self._decider.prepared_like(self._old, self._new)
