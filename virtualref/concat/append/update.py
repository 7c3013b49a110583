"""Adding records to a file table: each goes in whole, or is refused and leaves no trace."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from virtualref.concat.align import Align
from virtualref.concat.append.convert import by_label
from virtualref.concat.append.history import candidate
from virtualref.concat.append.moves import overwritten, possible_moves
from virtualref.concat.append.result import AppendResult
from virtualref.concat.checks.compare import Comparer
from virtualref.concat.checks.fit import Refusals, losses, misfits, place, template_with, unlike_labels
from virtualref.concat.checks.values import SharedValues
from virtualref.concat.conflicts import settle
from virtualref.concat.placement import Placement
from virtualref.concat.records import FileRecord, State
from virtualref.concat.settings import OnConflict
from virtualref.concat.table import FileTable, Table
from virtualref.read.reader import Reader


def add_records(
    table: Table,
    records: Sequence[FileRecord],
    moves: Mapping[str, int],
    on_conflict: OnConflict,
    force: bool,
    reader: Reader,
) -> tuple[Table, AppendResult]:
    """The records have distinct URLs. One that is known, or is among the `moves`, takes the place of its old record."""
    rows, movers = table.find(record.url for record in records), set(moves.values())
    earlier = {record.id: record for record in table.records([*rows.values(), *movers], tables=False)}
    targets = {url: file for url, file in rows.items() if file in movers}  # the other files can be overwritten
    align, unfit, losers = Align(table.settings, table.template), Refusals(), Refusals()
    # Each refusal changes what the others must agree with, so go round until none is refused.
    while pending := [record for record in records if record.url not in unfit and record.url not in losers]:
        moving = possible_moves({one.url: moves[one.url] for one in pending if one.url in moves}, targets)
        leaving, fresh = set(moving.values()), itertools.count(len(table))
        known = {url: file for url, file in rows.items() if file not in leaving} | moving
        lost = [overwritten(earlier[rows[url]]) for url in moving if url in rows and url not in targets]
        base, candidates = table.extended(lost) if lost else table, {}
        empty = [record for record in pending if record.schema.is_empty]
        filled = [record for record in pending if not record.schema.is_empty]
        for record in [*by_label(filled, attrgetter("labels"), attrgetter("origin")), *empty]:
            new = replace(record, id=known[record.url] if record.url in known else next(fresh))
            candidates[new.url] = candidate(earlier.get(new.id), new, align, on_conflict, force, reader)
        given, ordered = [candidates[record.url] for record in pending], [one.record for one in candidates.values()]

        placed = unlike_labels(base, [one.record for one in given]) or place(base, ordered)
        if isinstance(placed, dict):
            unfit |= placed
            continue
        settled = settle(*placed, given, on_conflict, partial(_comparer, *placed, ordered, reader))
        if settled.rejected:
            losers |= settled.rejected
            continue
        active = [new for record in ordered if (new := settled.records[record.id]).state == State.ACTIVE]
        after = base.extended([settled.records[file] for file in sorted(settled.records)], template_with(base, active))
        placement = Placement.of(after) if settled.is_contested else placed[1]
        shared = SharedValues(after, placement, [record.id for record in active], reader)
        if found := misfits(after, active, shared) or losses(table, after, active or ordered, reader):
            unfit, losers = unfit | found, {}  # the file that one of the losers lost to may be out now
            continue

        result = AppendResult(rejected={**unfit, **losers})
        for new in (settled.records[one.record.id] for one in given):
            _list_for(result, earlier.get(new.id), new, new.id in settled.displacing, force).append(new.url)
        return after, result
    return table, AppendResult(rejected={**unfit, **losers})


def _comparer(trial: FileTable, placement: Placement, records: Sequence[FileRecord], reader: Reader) -> Comparer:
    template = template_with(trial, [record for record in records if record.state == State.ACTIVE])
    return Comparer(trial, placement, reader, Align(trial.settings, template))


def _list_for(result: AppendResult, old: FileRecord | None, new: FileRecord, displaces: bool, force: bool) -> list[str]:
    def cells(record: FileRecord) -> list[Any]:
        return [array.tolist() for array in (*record.cells.edges, record.cells.priority)]

    def essence(record: FileRecord) -> tuple[object, ...]:
        return record.source, record.schema, cells(record), [labels.keys.tolist() for labels in record.labels]

    if old and old.url != new.url and (not force or cells(old) == cells(new)):
        return result.moved
    if old and force and essence(old) == essence(new):
        return result.unchanged
    if new.state != State.ACTIVE:
        return result.skipped
    return result.replaced if displaces or (old and old.state == State.ACTIVE) else result.added
