"""Adding records to a file table: each goes in whole, or is refused and leaves no trace."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Generic

import numpy as np

from virtualref.errors import CombineError, VirtualRefError
from virtualref.formats.recheck import reader_for
from virtualref.read.reader import Reader
from virtualref.storage import Storage
from virtualref.storage.evidence import unmarked
from virtualref.table.align import Align
from virtualref.table.cells import Removal, is_live
from virtualref.table.file_table import FileTable, Table
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord, State
from virtualref.update.checks.compare import Comparer
from virtualref.update.checks.fit import (
    extend_template,
    find_incompatible_labels,
    find_lossy_files,
    find_misfits,
    place_records,
)
from virtualref.update.checks.tolerance import find_tolerance_error
from virtualref.update.checks.values import SharedValues
from virtualref.update.conflicts.claims import Candidate
from virtualref.update.conflicts.errors import Conflict
from virtualref.update.conflicts.settle import Settlement, settle
from virtualref.update.conflicts.winners import ConflictPolicy
from virtualref.update.describing.convert import sort_by_label
from virtualref.update.history.decisions import DROPS, Decider, forgotten
from virtualref.update.history.returning import FileChange, Returning
from virtualref.update.identity import Origins, overwritten, possible_moves
from virtualref.update.legacy.early_tiffs import is_confirmed
from virtualref.update.result import AppendResult

Rejections = dict[str, VirtualRefError]  # by URL
_FORCE_AGAIN = "Keep force=True (--force) with it, or the file is not looked at again."


@dataclass
class Added(Generic[Table]):
    """What adding records gave."""

    table: Table
    result: AppendResult
    records: dict[int, FileRecord] = field(default_factory=dict)  # those that went in, by id
    vacating: list[FileRecord] = field(default_factory=list)  # the old records of files that may now win less
    unfit: set[str] = field(default_factory=set)  # the URLs that were rejected for differing from other files
    outdated: dict[str, str] = field(default_factory=dict)  # the URLs that lost under "replace", with the winners
    kept_out: list[str] = field(default_factory=list)  # the URLs of files that stay out as they have the same values
    withheld: list[str] = field(default_factory=list)  # the URLs of files that have gained a field at a dropped label


@dataclass
class CandidateBuilder:
    """Makes the candidates of one update, and compares each returning file with its old record only once."""

    table: FileTable
    storage: Storage
    policy: ConflictPolicy
    force: bool = False

    def __post_init__(self) -> None:
        self.reader = reader_for(self.storage)
        self.decider = Decider(self.table, self.storage)
        self._made: dict[tuple[str, int], tuple[Candidate, bool]] = {}
        self._emptied: set[int] = set()

    def of(self, old: FileRecord | None, new: FileRecord) -> Candidate:
        """Return a record with all that it keeps of its old one. Raise a VirtualRefError if that cannot be decided."""
        if old is None:
            return Candidate.of_new_file(new)
        if (new.url, old.id) not in self._made:
            self._made[new.url, old.id] = self._returning(old, new)
        candidate = self._made[new.url, old.id][0]
        return candidate._replace(record=replace(candidate.record, id=new.id))  # a copy's changes if others are refused

    def vacates(self, old: FileRecord, url: str) -> bool:
        """Tell whether a file that has come again at `url` may leave a label to one that it had beaten."""
        return old.state == State.ACTIVE and self._made[url, old.id][1]

    def _returning(self, old: FileRecord, new: FileRecord) -> tuple[Candidate, bool]:
        if old.schema.is_empty:
            return Candidate.of_new_file(new), False
        if new.schema.is_empty:  # it may be in the middle of a rewrite, after which its drops must still stand
            self._emptied.add(old.id)
            return Candidate.of_new_file(forgotten(old) if old.has_history and not self.force else new), True
        returning = Returning(old, new, self.decider, self.storage)
        candidate = returning.candidate(force=self.force, reopen=self.force and self.policy.on_conflict == "replace")
        may_be_less_preferred = returning.change == FileChange.MOVED and bool(self.table.settings.prefer)
        return candidate, returning.has_lost_fields or may_be_less_preferred

    def hashed(self, settled: Settlement, template: FirstFileMetadata | None = None) -> list[FileRecord]:
        """Return the settled records in the order of their ids, with hashes of the values that they have lost.

        The `template` that they lead to tells which dimensions are pixels. A table that has no file yet cannot.
        """
        records = settled.records
        decider = (
            self.decider if self.table.template.labels else Decider(self.table.extended([], template), self.storage)
        )
        return [
            decider.completed(records[file], settled.losses.get(file, ()), has_tables=file not in self._emptied)
            for file in sorted(records)
        ]


def add_records(
    table: Table,
    records: Sequence[FileRecord],
    origins: Origins,
    policy: ConflictPolicy,
    storage: Storage,
    *,
    force: bool = False,
) -> Added[Table]:
    """Add records of distinct URLs. One that is known, or has moved, takes the place of its old record."""
    rows = table.find(record.url for record in records)
    moves = origins.moves
    # Whoever names a copy by itself, or forces it, asks for it whatever has become of its original.
    copies = {url: old for url, old in origins.copies.items() if not (url in rows or force or policy.is_named(url))}
    movers = set(moves.values())
    earlier = {record.id: record for record in table.records([*rows.values(), *movers], tables=False)}
    targets = {url: file for url, file in rows.items() if file in movers}  # the other files can be overwritten
    candidates = CandidateBuilder(table, storage, policy, force)
    reader = candidates.reader
    undecided = Rejections()
    unfit = Rejections()
    losers = Rejections()
    # Each refusal changes what the others must agree with, so go round until none is refused.
    while pending := [one for one in records if not (one.url in undecided or one.url in unfit or one.url in losers)]:
        moving = possible_moves({one.url: moves[one.url] for one in pending if one.url in moves}, targets)
        leaving = set(moving.values())
        known = {url: file for url, file in rows.items() if file not in leaving} | moving
        ousted = [earlier[rows[url]] for url in moving if url in rows and url not in targets]
        base = table.extended([overwritten(record) for record in ousted]) if ousted else table
        by_url = {}
        for new in _with_ids(pending, known, len(table)):
            try:
                by_url[new.url] = candidates.of(earlier.get(new.id) or copies.get(new.url), new)
            except VirtualRefError as error:
                undecided[new.url] = error
        if len(by_url) < len(pending):
            continue
        given = [by_url[record.url] for record in pending]
        ordered = [candidate.record for candidate in by_url.values()]

        placed = find_incompatible_labels(base, [candidate.record for candidate in given]) or place_records(
            base, ordered
        )
        if isinstance(placed, dict):
            unfit |= placed
            continue
        settled = settle(*placed, given, policy, partial(_comparer, *placed, ordered, reader))
        if settled.rejected:
            for url, conflict in settled.rejected.items():
                losers[url] = Conflict(f"{conflict} {_FORCE_AGAIN}") if force and url in rows else conflict
            continue
        active = [new for record in ordered if (new := settled.records[record.id]).state == State.ACTIVE]
        template = extend_template(base, active)
        unhashed = [settled.records[file] for file in sorted(settled.records)]
        after = base.extended(unhashed, template)
        placement = Placement.of(after) if settled.is_contested else placed[1]
        shared = SharedValues(after, placement, [record.id for record in active], reader)
        if refused := find_misfits(after, active, shared) or find_lossy_files(table, after, active or ordered, reader):
            unfit |= refused
            losers = {}  # the file that one of the losers lost to may be out now
            continue

        rewritten = {item.record.id for item in given if item.has_new_bytes and item.record.id in earlier}
        if too_far := find_tolerance_error(table, after, rewritten, reader):
            culprits = [item.record.url for item in given if item.record.id in rewritten | settled.displacing]
            undecided |= {url: CombineError(f"cannot take {url}: {too_far}") for url in culprits or by_url}
            continue

        hashed = candidates.hashed(settled, template)
        if hashed != unhashed:
            after = base.extended(hashed, template)
        added = Added(after, AppendResult(rejected=undecided | unfit | losers), vacating=ousted, unfit=set(unfit))
        for url, candidate in zip((record.url for record in pending), given, strict=True):
            new = added.records[candidate.record.id] = settled.records[candidate.record.id]
            old = earlier.get(new.id)
            _list_for(added.result, old, new, new.id in settled.displacing, force).append(url)
            if old is not None and candidates.vacates(old, url):
                added.vacating.append(old)
            if candidate.withholds_fields:
                added.withheld.append(url)
            elif _is_kept_out(old, new, is_copy=url in copies):
                added.kept_out.append(url)
            if new.id in settled.outdated:
                added.outdated[url] = after.url(settled.outdated[new.id])
        return added
    return Added(table, AppendResult(rejected=undecided | unfit | losers), unfit=set(unfit))


def _with_ids(records: Sequence[FileRecord], known: Mapping[str, int], first: int) -> list[FileRecord]:
    """Give the records their known ids, and to the others new ones from `first` on, in the order of their labels."""
    fresh = itertools.count(first)
    empty = [record for record in records if record.schema.is_empty]
    filled = [record for record in records if not record.schema.is_empty]
    return [
        replace(record, id=known[record.url] if record.url in known else next(fresh))
        for record in [*sort_by_label(filled, attrgetter("labels"), attrgetter("origin")), *empty]
    ]


def _comparer(trial: FileTable, placement: Placement, records: Sequence[FileRecord], reader: Reader) -> Comparer:
    template = extend_template(trial, [record for record in records if record.state == State.ACTIVE])
    return Comparer(trial, placement, reader, Align(trial.settings, template))


def _list_for(result: AppendResult, old: FileRecord | None, new: FileRecord, displaces: bool, force: bool) -> list[str]:
    """Return the list of the result in which a file belongs."""
    if old and old.url != new.url and (_live_cells(old) == _live_cells(new) or not force):
        return result.moved
    if old and _essence(old) == _essence(new) and not displaces:
        return result.unchanged
    if old and is_confirmed(old, new) and _live_cells(old) == _live_cells(new) and not displaces:
        return result.unchanged
    if new.state != State.ACTIVE:
        return result.skipped
    return result.replaced if displaces or (old and old.state == State.ACTIVE) else result.added


def _is_kept_out(old: FileRecord | None, new: FileRecord, *, is_copy: bool) -> bool:
    """Tell whether a user may have expected a file that stays out to come in, as it was delivered again."""
    if new.state == State.ACTIVE or (old and unmarked(old.source.stamp) == unmarked(new.source.stamp)):
        return False
    reasons = (*DROPS, Removal.BEATEN) if is_copy else DROPS
    return bool(old or is_copy) and bool(np.isin(new.cells.priority, reasons).any())


def _live_cells(record: FileRecord) -> object:
    """Return a value that is equal for two records of a file if they have the same cells in the dataset."""
    return record.cells._replace(priority=is_live(record.cells.priority), absent={}).joined().as_lists()


def _essence(record: FileRecord) -> object:
    """Return all of a record that makes a new version if it changes. That a stamp has been proved does not."""
    source = replace(record.source, stamp=unmarked(record.source.stamp))
    return source, record.schema, record.cells.as_lists(), [labels.keys.tolist() for labels in record.labels]
