"""Deciding between the files that share a variable at one place, and putting them in order of priority."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NoReturn

from virtualref.errors import CombineError
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.table.prefer import is_preferred
from virtualref.update.checks.compare import Comparer
from virtualref.update.conflicts.claims import Candidate, Claim, Standing
from virtualref.update.conflicts.corrections import Side, check_no_field_lost
from virtualref.update.conflicts.errors import (
    Encounter,
    format_place,
    label_conflict,
    partly_changed_error,
    unknown_values_error,
)
from virtualref.update.conflicts.overlaps import FileBlock, why_unequal
from virtualref.update.conflicts.winners import ConflictPolicy, Contender


class Verdict(Enum):
    """How a candidate's block fares against one other block."""

    WINS = auto()
    LOSES = auto()
    EQUALS = auto()  # they agree in what they share, and so merge


Verdicts = Mapping[FileBlock, Verdict]  # of one block, by the block that it was judged against


@dataclass
class Judge:
    """Decides between each block of a candidate and the blocks that already have a priority at the same place.

    Attributes
    ----------
    candidates
        The candidates by id, in the order in which they are judged.
    comparer
        Returns what compares the values of two blocks.
    placed
        By place, the blocks that have their priority.
    displacing
        The ids of the candidates that took a variable from a known file.
    outdated
        For the id of each candidate that lost under on_conflict="replace", the id of the winner.
    tied
        By URL, the errors of the new files with which a later candidate has tied.
    """

    table: FileTable
    placement: Placement
    candidates: dict[int, Candidate]
    policy: ConflictPolicy
    comparer: Callable[[], Comparer]
    placed: dict[int, list[FileBlock]] = field(default_factory=lambda: defaultdict(list))
    displacing: set[int] = field(default_factory=set)
    outdated: dict[int, int] = field(default_factory=dict)
    tied: dict[str, CombineError] = field(default_factory=dict)

    def claim(self, block: FileBlock) -> Claim:
        """Return the claim that a candidate's block brings from its file's history."""
        return self.candidates[block.file].claims[block.box]

    def rivals(self, block: FileBlock) -> Iterator[FileBlock]:
        """Yield the other placed blocks that have a variable of this block at its place."""
        return (other for other in self.placed[block.place] if other is not block and block.holds & other.holds)

    def encounter(self, block: FileBlock, other: FileBlock) -> Encounter:
        """Return what an error needs to know about the meeting of a candidate's block with another block."""
        return Encounter(
            table=self.table,
            placement=self.placement,
            row=block.row,
            other_row=other.row,
            shared=block.shared_variables(other),
            template=self.candidates[block.file].record.template,
        )

    def judge(self, block: FileBlock) -> Verdicts:
        """Return how a candidate's block fares against each of its rivals. Raise CombineError if nothing decides."""
        verdicts = {}
        equal_kinds = set()  # blocks of one priority agree, so a block that equals one of them equals its like
        for other in self.rivals(block):
            kind = (other.priority, other.holds, self.table.schemas[other.file])
            verdicts[other] = Verdict.EQUALS if kind in equal_kinds else self._decide(block, other)
            if verdicts[other] == Verdict.EQUALS:
                equal_kinds.add(kind)
        return verdicts

    def _decide(self, block: FileBlock, other: FileBlock) -> Verdict:
        """Return how a candidate's block fares against one rival. Raise CombineError if nothing decides that."""
        # 1. Files that come from the same combined references keep the order that they had there.
        if self._have_same_origin(block, other):
            given = self.placement.boxes.priority
            return _compare_priorities(given[block.row], given[other.row])

        candidate = self.candidates[block.file]
        claim = self.claim(block)
        shared = block.holds & other.holds
        settled = claim.settled - claim.changed if other.priority > block.priority else claim.settled
        have_merged = claim.standing == Standing.KEPT and block.priority == other.priority
        was_decided = not have_merged and bool(shared & settled)
        shares_new_variable = not shared <= settled
        each_has_own_variables = bool(block.holds - other.holds and other.holds - block.holds)

        # 2. Files that have merged before, or that each bring variables of their own, merge if they agree.
        if have_merged and not (candidate.has_new_bytes or shares_new_variable):
            return Verdict.EQUALS
        difference = ""
        if have_merged or (each_has_own_variables and not was_decided):
            difference = why_unequal(block, other, self.comparer(), with_coordinates=not each_has_own_variables)
            if not difference:
                return Verdict.EQUALS

        # 3. `prefer` decides, or else an earlier decision does, or else `on_conflict` does. A block has one priority
        # for all its variables, so an order that stands for one of them stands for all.
        wins = self._wins_by_preference(block, other)
        if wins is None:
            is_new_error = shares_new_variable and self.policy.on_conflict == "error"
            if was_decided and not is_new_error:
                return self._repeat_earlier_verdict(block, other)
            wins = self._wins_by_policy(block, other)

        # 4. If nothing names a winner, the two must be equal.
        if wins is None:
            difference = difference or why_unequal(block, other, self.comparer(), with_coordinates=True)
            if difference:
                self._raise_conflict(block, other, difference, each_has_own_variables=each_has_own_variables)
            return Verdict.EQUALS
        if not wins:
            return Verdict.LOSES
        was_winner = claim.standing == Standing.KEPT and block.priority > other.priority
        if not was_winner:
            self._displace(block, other)
        return Verdict.WINS

    def _have_same_origin(self, block: FileBlock, other: FileBlock) -> bool:
        """Return whether two blocks are of candidates that come from the same combined references."""
        origin = self.candidates[block.file].record.origin
        if origin is None or other.file not in self.candidates:
            return False
        return self.candidates[other.file].record.origin is origin

    def _wins_by_preference(self, block: FileBlock, other: FileBlock) -> bool | None:
        """Return whether the `prefer` setting puts a block above another, or None if it does not choose."""
        rules = self.table.settings.prefer
        if not rules:
            return None
        return is_preferred(rules, self.candidates[block.file].record.url, self.table.url(other.file))

    def _wins_by_policy(self, block: FileBlock, other: FileBlock) -> bool | None:
        """Return whether `on_conflict` puts a block above another, or None if it does not choose."""
        wins = self.policy.wins(self._as_newcomer(block), self._as_holder(other))
        if wins:
            self._check_no_loser_returns(block, other)
        elif wins is False and self.policy.on_conflict == "replace":
            self.outdated[block.file] = other.file
        return wins

    def _repeat_earlier_verdict(self, block: FileBlock, other: FileBlock) -> Verdict:
        """Return the verdict that two blocks had before. Raise CombineError if the loser's values may have changed."""
        claim = self.claim(block)
        if self._is_restored(block) and self._is_restored(other):
            return Verdict.WINS if self._former_rank(block) > self._former_rank(other) else Verdict.LOSES
        if claim.standing != Standing.BEATEN and block.priority > other.priority:
            return Verdict.WINS
        had_lost = claim.standing == Standing.BEATEN or self.placement.boxes.priority[other.row] > block.priority
        if claim.is_unhashed and had_lost and self._was_there_before(other):
            raise unknown_values_error(self.table.url(block.file))
        return Verdict.LOSES

    def _is_restored(self, block: FileBlock) -> bool:
        """Return whether a block is stepping back in, after the file to which it had lost has left."""
        return block.file in self.candidates and self.claim(block).standing == Standing.RESTORED

    def _former_rank(self, block: FileBlock) -> tuple[int, float]:
        """Return the key by which blocks that step back in are ordered: their former priority, and then their time.

        Two such blocks have the same priority if they agree, or if they have never met.
        """
        return int(self.placement.boxes.priority[block.row]), self.candidates[block.file].record.modified or 0

    def _was_there_before(self, block: FileBlock) -> bool:
        """Return whether a block had all its variables at its place before this update."""
        if block.file not in self.candidates:
            return True
        claim = self.claim(block)
        return claim.standing == Standing.KEPT and block.holds <= claim.settled

    def _as_newcomer(self, block: FileBlock) -> Contender:
        """Describe a candidate's block for the policy, as a file whose values the dataset does not have yet."""
        record = self.candidates[block.file].record
        return Contender(record.url, record.modified, is_incumbent=False)

    def _as_holder(self, block: FileBlock) -> Contender:
        """Describe a placed block for the policy. It may be of a known file, or of an earlier candidate."""
        candidate = self.candidates.get(block.file)
        if candidate is None:
            needs_time = self.policy.on_conflict == "replace"
            modified = self.comparer().record(block.row).modified if needs_time else None
            return Contender(self.table.url(block.file), modified, is_incumbent=True)
        if candidate.is_incumbent and self.claim(block).standing != Standing.OPEN:
            return Contender(candidate.record.url, candidate.incumbent_since, is_incumbent=True)
        return self._as_newcomer(block)

    def _check_no_loser_returns(self, block: FileBlock, other: FileBlock) -> None:
        """Raise CombineError if a block's new values would bring back other values with which it has lost before."""
        for path in sorted(self.claim(block).unchanged & block.holds & other.holds):
            if self.comparer().why_unequal(path, block.row, other.row):
                place = format_place(self.table, self.placement, block.row)
                raise partly_changed_error(self.table.url(block.file), self.table.url(other.file), path, place)

    def _displace(self, block: FileBlock, other: FileBlock) -> None:
        """Note that a block takes the place of another. Raise CombineError if that would take fields away."""
        new = Side(self.comparer().record(block.row), block.row)
        old = Side(self.comparer().record(other.row), other.row)
        check_no_field_lost(new, old, block.shared_variables(other), self.placement, self.table.settings)
        if other.file not in self.candidates:
            self.displacing.add(block.file)

    def _raise_conflict(
        self, block: FileBlock, other: FileBlock, difference: str, *, each_has_own_variables: bool
    ) -> NoReturn:
        """Raise the conflict error for the file of `block`.

        Under on_conflict="replace" the two files are tied, so the other file's error is recorded in `tied` too.
        """
        is_tie = self.policy.on_conflict == "replace"
        encounter = self.encounter(block, other)
        error = label_conflict(encounter, difference, each_has_own_variables=each_has_own_variables, is_tie=is_tie)
        if is_tie:  # if the other file were taken, this one would beat it in the next append
            self.tied[self.table.url(other.file)] = error
        raise error

    def place(self, block: FileBlock, verdicts: Verdicts) -> None:
        """Give a block a priority beneath all that beat it and, as far as that allows, above all that it beats."""
        placed = self.placed[block.place]
        _make_room(block, verdicts, placed)
        others = [other.priority for other in placed if other is not block]
        if block not in placed:
            placed.append(block)
        ceiling = min(_priorities(verdicts, Verdict.LOSES), default=math.inf)
        floor = max(_priorities(verdicts, Verdict.WINS), default=-math.inf)
        # It would rather have the priority of a block that it equals, or else the priority that it has.
        wishes = sorted(_priorities(verdicts, Verdict.EQUALS), reverse=True)
        if self.claim(block).standing in (Standing.KEPT, Standing.RESTORED) or not others:
            wishes.append(block.priority)
        fitting = [priority for priority in wishes if floor < priority < ceiling]
        if fitting:
            block.priority = fitting[0]
        elif floor == -math.inf:
            block.priority = min(min(others) - 1, self._last_in_line(block))
        elif ceiling == math.inf:
            block.priority = max(others) + 1
        else:
            below = max((priority for priority in others if priority < ceiling), default=ceiling - 2)
            block.priority = (below + ceiling) / 2

    def _last_in_line(self, block: FileBlock) -> float:
        """Return the highest priority for a new loser that puts it behind the files that were skipped before it came.

        Those files are out of the dataset, and so it does not meet them.
        """
        if self.policy.on_conflict != "skip" or self.claim(block).standing != Standing.OPEN:
            return math.inf
        return -self._arrival_numbers[block.file]

    @cached_property
    def _arrival_numbers(self) -> dict[int, int]:
        """For the id of each candidate, how many files have come up to and including it."""
        first = len(self.table) - len(self.candidates) + 1
        return {file: number for number, file in enumerate(self.candidates, first)}


def _blocks_with(verdicts: Verdicts, wanted: Verdict) -> list[FileBlock]:
    """Return the rivals against which a block has one verdict."""
    return [other for other, verdict in verdicts.items() if verdict == wanted]


def _priorities(verdicts: Verdicts, wanted: Verdict) -> list[float]:
    """Return the priorities of the rivals against which a block has one verdict."""
    return [other.priority for other in _blocks_with(verdicts, wanted)]


def _make_room(block: FileBlock, verdicts: Verdicts, placed: Sequence[FileBlock]) -> None:
    """Lift the blocks that beat this one above all that it beats. Files that share no variable are in no order yet.

    Whatever must stay above a lifted block, or level with it, is lifted as far. If that includes a block that this one
    beats, then no order fits all the verdicts, and nothing is lifted.
    """
    beaten = _blocks_with(verdicts, Verdict.WINS)
    lifted = _blocks_with(verdicts, Verdict.LOSES)
    if not beaten or not lifted:
        return
    shortfall = max(other.priority for other in beaten) - min(other.priority for other in lifted)
    if shortfall < 0:
        return
    for lower in lifted:  # the list grows during this loop
        remaining = [other for other in placed if other is not block and other not in lifted]
        lifted += [other for other in remaining if other.holds & lower.holds and other.priority >= lower.priority]
    if not any(other in lifted for other in beaten):
        for other in lifted:
            other.priority += shortfall + 2


def _compare_priorities(priority: int, other_priority: int) -> Verdict:
    """Return the verdict for a block against another, going only by their priorities."""
    if priority == other_priority:
        return Verdict.EQUALS
    return Verdict.WINS if priority > other_priority else Verdict.LOSES
