"""Deciding between the files that share a variable at one place, and putting them in order."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from virtualref.errors import CombineError
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.table.prefer import is_preferred
from virtualref.update.checks.compare import Comparer
from virtualref.update.conflicts.claims import Candidate, Claim, Standing, partly_changed, unknown_values
from virtualref.update.conflicts.corrections import Side, check_no_field_lost
from virtualref.update.conflicts.errors import held_by_another, place_of
from virtualref.update.conflicts.overlaps import FileBlock, why_unequal
from virtualref.update.conflicts.winners import ConflictPolicy, Contender


class Verdict(Enum):
    WINS = auto()
    LOSES = auto()
    EQUALS = auto()


@dataclass
class Judge:
    """Decides between a candidate's block and the blocks that have their priority at the same place."""

    table: FileTable
    placement: Placement
    candidates: dict[int, Candidate]
    policy: ConflictPolicy
    comparer: Callable[[], Comparer]
    placed: dict[int, list[FileBlock]] = field(default_factory=lambda: defaultdict(list))  # by place
    displacing: set[int] = field(default_factory=set)  # the candidates that took a variable from a known file
    outdated: dict[int, int] = field(default_factory=dict)  # those that lost under "replace", each with the winner
    tied: dict[str, CombineError] = field(default_factory=dict)  # by URL, new files that a later one has tied with

    def claim(self, block: FileBlock) -> Claim:
        return self.candidates[block.file].claims[block.box]

    def verdicts(self, block: FileBlock) -> list[tuple[FileBlock, Verdict]]:
        """Decide against each block that shares a variable with this one. Raise CombineError for a conflict."""
        verdicts: list[tuple[FileBlock, Verdict]] = []
        equals = set()  # blocks of one priority agree, so being equal to one is being equal to its like
        for other in self.placed[block.place]:
            if other is block or not block.holds & other.holds:
                continue
            kind = (other.priority, other.holds, self.table.schemas[other.file])
            verdict = Verdict.EQUALS if kind in equals else self._decide(block, other)
            if verdict == Verdict.EQUALS:
                equals.add(kind)
            verdicts.append((other, verdict))
        return verdicts

    def _decide(self, block: FileBlock, other: FileBlock) -> Verdict:
        candidate = self.candidates[block.file]
        claim = self.claim(block)
        if self._have_one_origin(block, other):  # they were combined before, and keep their order
            given = self.placement.boxes.priority
            return _by_priority(given[block.row], given[other.row])
        have_merged = claim.standing == Standing.KEPT and block.priority == other.priority
        shared = block.holds & other.holds
        settled = claim.settled - claim.changed if other.priority > block.priority else claim.settled
        is_settled = not have_merged and bool(shared & settled)
        has_news = not shared <= settled
        if have_merged and not (candidate.has_new_bytes or has_news):
            return Verdict.EQUALS
        are_complementary = bool(block.holds - other.holds and other.holds - block.holds)
        cause = ""
        if have_merged or (are_complementary and not is_settled):
            cause = why_unequal(block, other, self.comparer(), with_coordinates=not are_complementary)
            if not cause:
                return Verdict.EQUALS
        rules = self.table.settings.prefer
        wins = is_preferred(rules, candidate.record.url, self.table.url(other.file)) if rules else None
        # A block has one priority for all its variables, so an order that stands for one of them stands for all.
        if wins is None and is_settled and not (has_news and self.policy.on_conflict == "error"):
            return self._as_before(block, other)
        if wins is None:
            wins = self.policy.wins(self._newcomer(block), self._holder(other))
            if wins is False and self.policy.on_conflict == "replace":
                self.outdated[block.file] = other.file
            if wins:
                self._check_no_loser_returns(block, other)
        if wins is None:
            difference = cause or why_unequal(block, other, self.comparer(), with_coordinates=True)
            if not difference:
                return Verdict.EQUALS
            refusal = self._refusal(block, other, difference, are_complementary)
            if self.policy.on_conflict == "replace":  # were the other one taken, this one would beat it in the next run
                self.tied[self.table.url(other.file)] = refusal
            raise refusal
        if wins and not (claim.standing == Standing.KEPT and block.priority > other.priority):
            self._check_replacement(block, other)
        return Verdict.WINS if wins else Verdict.LOSES

    def _have_one_origin(self, block: FileBlock, other: FileBlock) -> bool:
        origin = self.candidates[block.file].record.origin
        return (
            origin is not None and other.file in self.candidates and self.candidates[other.file].record.origin is origin
        )

    def _as_before(self, block: FileBlock, other: FileBlock) -> Verdict:
        claim = self.claim(block)
        if self._is_restored(block) and self._is_restored(other):
            return Verdict.WINS if self._former_rank(block) > self._former_rank(other) else Verdict.LOSES
        if claim.standing != Standing.BEATEN and block.priority > other.priority:
            return Verdict.WINS
        had_lost = claim.standing == Standing.BEATEN or self.placement.boxes.priority[other.row] > block.priority
        if claim.is_unhashed and had_lost and self._was_there(other):
            raise unknown_values(self.table.url(block.file))
        return Verdict.LOSES

    def _is_restored(self, block: FileBlock) -> bool:
        return block.file in self.candidates and self.claim(block).standing == Standing.RESTORED

    def _former_rank(self, block: FileBlock) -> tuple[int, float]:
        """Order the blocks that step back in. Two have one priority if they agree, or have never met."""
        return int(self.placement.boxes.priority[block.row]), self.candidates[block.file].record.modified or 0

    def _was_there(self, block: FileBlock) -> bool:
        """Tell whether a block had all its variables at its place before this update."""
        if block.file not in self.candidates:
            return True
        return self.claim(block).standing == Standing.KEPT and block.holds <= self.claim(block).settled

    def _newcomer(self, block: FileBlock) -> Contender:
        record = self.candidates[block.file].record
        return Contender(record.url, record.modified, is_held=False)

    def _holder(self, block: FileBlock) -> Contender:
        candidate = self.candidates.get(block.file)
        if candidate is None:
            is_timed = self.policy.on_conflict == "replace"
            modified = self.comparer().record(block.row).modified if is_timed else None
            return Contender(self.table.url(block.file), modified, is_held=True)
        if candidate.is_held and self.claim(block).standing != Standing.OPEN:
            return Contender(candidate.record.url, candidate.held_since, is_held=True)
        return self._newcomer(block)

    def _check_no_loser_returns(self, block: FileBlock, other: FileBlock) -> None:
        """Raise CombineError if a block's new values would bring back others with which it has lost."""
        for path in sorted(self.claim(block).unchanged & block.holds & other.holds):
            if self.comparer().why_unequal(path, block.row, other.row):
                place = place_of(self.table, self.placement, block.row)
                raise partly_changed(self.table.url(block.file), self.table.url(other.file), path, place)

    def _check_replacement(self, block: FileBlock, other: FileBlock) -> None:
        new = Side(self.comparer().record(block.row), block.row)
        old = Side(self.comparer().record(other.row), other.row)
        check_no_field_lost(new, old, block.holds & other.holds, self.placement, self.table.settings)
        if other.file not in self.candidates:
            self.displacing.add(block.file)

    def _refusal(self, block: FileBlock, holder: FileBlock, difference: str, are_complementary: bool) -> CombineError:
        return held_by_another(
            self.table,
            self.placement,
            (block.row, holder.row),
            shared=sorted((block.holds & holder.holds) - {""}),
            difference=difference,
            are_complementary=are_complementary,
            is_tie=self.policy.on_conflict == "replace",
            template=self.candidates[block.file].record.template,
        )

    def place(self, block: FileBlock, verdicts: Sequence[tuple[FileBlock, Verdict]]) -> None:
        """Give a block a priority beneath all that beat it and, as far as that allows, above all that it beats."""
        placed = self.placed[block.place]
        _make_room(block, verdicts, placed)
        others = [other.priority for other in placed if other is not block]
        if block not in placed:
            placed.append(block)
        ceiling = min((other.priority for other, verdict in verdicts if verdict == Verdict.LOSES), default=math.inf)
        floor = max((other.priority for other, verdict in verdicts if verdict == Verdict.WINS), default=-math.inf)
        wishes = sorted((other.priority for other, verdict in verdicts if verdict == Verdict.EQUALS), reverse=True)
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

        Those are out of the dataset, and so it does not meet them.
        """
        if self.policy.on_conflict != "skip" or self.claim(block).standing != Standing.OPEN:
            return math.inf
        return -self._arrivals[block.file]

    @cached_property
    def _arrivals(self) -> dict[int, int]:
        """For each candidate, how many files have come up to it."""
        first = len(self.table) - len(self.candidates) + 1
        return {file: count for count, file in enumerate(self.candidates, first)}


def _make_room(block: FileBlock, verdicts: Sequence[tuple[FileBlock, Verdict]], placed: Sequence[FileBlock]) -> None:
    """Lift the blocks that beat this one above all that it beats. Files that share no variable are in no order yet.

    Whatever must stay above a lifted block, or level with it, is lifted as far. If that includes one that this block
    beats, no order fits all the verdicts, and nothing is lifted.
    """
    beaten = [other for other, verdict in verdicts if verdict == Verdict.WINS]
    lifted = [other for other, verdict in verdicts if verdict == Verdict.LOSES]
    if not beaten or not lifted:
        return
    shortfall = max(other.priority for other in beaten) - min(other.priority for other in lifted)
    if shortfall < 0:
        return
    for lower in lifted:  # which grows meanwhile
        others = (other for other in placed if other is not block and other not in lifted)
        lifted += [other for other in others if other.holds & lower.holds and other.priority >= lower.priority]
    if not any(other in lifted for other in beaten):
        for other in lifted:
            other.priority += shortfall + 2


def _by_priority(ours: int, theirs: int) -> Verdict:
    if ours == theirs:
        return Verdict.EQUALS
    return Verdict.WINS if ours > theirs else Verdict.LOSES
