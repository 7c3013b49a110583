"""Adding records to a file table: each goes in whole, or is refused and leaves no trace."""

import itertools
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.append.convert import by_label
from virtualref.concat.append.history import candidate
from virtualref.concat.append.moves import overwritten, possible_moves
from virtualref.concat.append.result import AppendResult
from virtualref.concat.checks.losses import Loss, find_losses
from virtualref.concat.checks.structure import Structure, Url, check_label_types
from virtualref.concat.checks.values import SharedValues
from virtualref.concat.conflicts import settle
from virtualref.concat.placement import Placement
from virtualref.concat.records import FileRecord, State
from virtualref.concat.refusals import leave_out, separately
from virtualref.concat.schema import Schema
from virtualref.concat.settings import OnConflict
from virtualref.concat.table import FileTable, Table, first_of_each
from virtualref.concat.template import Template
from virtualref.errors import CombineError
from virtualref.read.reader import Reader

Refusals = dict[str, CombineError]  # by URL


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
        for record in by_label(pending, attrgetter("labels"), attrgetter("origin")):
            new = replace(record, id=known[record.url] if record.url in known else next(fresh))
            candidates[new.url] = candidate(earlier.get(new.id), new, align, on_conflict, force)
        given, ordered = [candidates[record.url] for record in pending], [one.record for one in candidates.values()]

        placed = _unlike_labels(base, [one.record for one in given]) or _place(base, ordered)
        if isinstance(placed, dict):
            unfit |= placed
            continue
        settled = settle(*placed, given, on_conflict)
        if settled.rejected:
            losers |= settled.rejected
            continue
        active = [new for record in ordered if (new := settled.records[record.id]).state == State.ACTIVE]
        after = base.extended([settled.records[file] for file in sorted(settled.records)], _template(base, active))
        placement = Placement.of(after) if settled.is_contested else placed[1]
        shared = SharedValues(after, placement, [record.id for record in active], reader)
        if found := _misfits(after, active, shared) or _losses(table, after, active or ordered, reader):
            unfit, losers = unfit | found, {}  # the file that one of the losers lost to may be out now
            continue

        result = AppendResult(rejected={**unfit, **losers})
        for new in (settled.records[one.record.id] for one in given):
            _list_for(result, earlier.get(new.id), new, new.id in settled.displacing, force).append(new.url)
        return after, result
    return table, AppendResult(rejected={**unfit, **losers})


def check_new_settings(table: FileTable, after: FileTable, reader: Reader) -> None:
    """Raises CombineError unless the active files fit the settings of `after`, which a later call has added to."""
    if after.settings == table.settings:
        return
    old, new = (Align(one.settings, one.template) for one in (table, after))
    # What `identical` has spared a comparison may need one now.
    compare = any(
        old.is_unchecked(schema, path) and not new.is_unchecked(schema, path)
        for schema in after.active_schemas.values()
        for path in new.along(schema)
    )
    records = after.records(after.active if compare else first_of_each(after.active, after.schemas), tables=compare)
    shared = SharedValues(after, Placement.of(after), after.active.tolist(), reader) if compare else None
    for error in _misfits(after, records, shared, others=False).values():
        raise error
    for loss in find_losses(table, after, (), reader):
        raise _lossy(loss, "it has gaps under these settings")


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


def _other_schemas(table: FileTable, records: Sequence[FileRecord]) -> Iterator[tuple[Schema, Url]]:
    """Those of the active files that are not among the `records`, each with the URL of one such file."""
    others = table.active[~np.isin(table.active, [record.id for record in records])]
    return ((table.schema(number), partial(table.url, file)) for number, file in table.first_files(others).items())


def _unlike_labels(table: FileTable, records: Sequence[FileRecord]) -> Refusals:
    seen, refused = dict[object, tuple[Schema, Url]](), {}  # one file for each combination of label types
    for schema, url in _other_schemas(table, records):
        seen.setdefault(schema.label_types, (schema, url))
    for record in records:
        if record.state == State.ACTIVE and record.schema.label_types not in seen:
            try:
                for other in seen.values():
                    check_label_types(table.settings, record.schema, record.url, *other)
                seen[record.schema.label_types] = record.schema, partial(str, record.url)
            except CombineError as error:
                refused[record.url] = error
    return refused


def _place(table: FileTable, records: Sequence[FileRecord]) -> tuple[FileTable, Placement] | Refusals:
    """As if there were no conflict. If the labels then have no order, the first file to make it so is refused."""

    def attempt(count: int) -> tuple[FileTable, Placement] | ValueError:
        trial = table.extended(records[:count])
        try:
            return trial, Placement.of(trial)
        except ValueError as error:
            return error

    if not isinstance(placed := attempt(len(records)), ValueError):
        return placed
    url = records[bisect_left(range(1, len(records)), True, key=lambda n: isinstance(attempt(n), ValueError))].url
    way_out = "Correct the file, or combine it separately."
    return {url: CombineError(f"cannot place {url} among the other files' labels: {placed}. {way_out}")}


def _template(table: FileTable, records: Sequence[FileRecord]) -> Template:
    template, seen = table.template, set()
    for record in records:
        if (schema := record.schema) not in seen:
            seen.add(schema)
            # If it is unknown which way the earlier files' dropped coordinates run, no later file is flipped by them.
            dropped = sorted(schema.directions.keys() - schema.variables.keys())
            if dropped and not all(old.knows_dropped for old in table.active_schemas.values()):
                template = template.extended(Template(directions=dict.fromkeys(dropped, 0)))
            template = template.extended(record.template)
        template = template.agreeing_with(record.template)
    return template


def _misfits(
    table: FileTable, records: Sequence[FileRecord], shared: SharedValues | None, *, others: bool = True
) -> Refusals:
    """Check active files in turn, against the `others` and each other. Without `shared`, no values are compared."""
    structure, refused = Structure(Align(table.settings, table.template)), {}
    for schema, url in _other_schemas(table, records) if others else ():
        structure.add(schema, url)
    for record in records:
        try:
            structure.check(record.schema, record.url)
            if shared:
                shared.check(record)
                shared.accept(record.id)
            structure.add(record.schema, partial(str, record.url))
        except CombineError as error:
            refused[record.url] = error
    return refused


def _losses(before: FileTable, after: FileTable, records: Sequence[FileRecord], reader: Reader) -> Refusals:
    urls, refused = {record.id: record.url for record in records}, {}
    for loss in find_losses(before, after, urls, reader):
        culprit = next(file for file in (loss.file, *loss.others, records[0].id) if file in urls)
        other = culprit if culprit != loss.file else next(iter(loss.others), None)
        reason = "it has gaps" if other is None else f"{after.url(other)} differs or lacks it"
        refused[urls[culprit]] = _lossy(loss, reason)
    return refused


def _lossy(loss: Loss, reason: str) -> CombineError:
    return CombineError(
        f"cannot combine {loss.path!r}: {reason}, so it would become {loss.dtype}, but in {loss.url} {loss.cause}. "
        + separately(leave_out(loss.path))
    )
