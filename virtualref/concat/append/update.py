"""Adding files to an archive: each goes in whole, or is refused and leaves no trace."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.append.arrival import Arrival, by_label
from virtualref.concat.append.history import Claimant, claimant
from virtualref.concat.append.moves import overwritten, possible_moves
from virtualref.concat.assemble import first_files
from virtualref.concat.checks.losses import Loss, find_losses
from virtualref.concat.checks.structure import LabelTypes, Structure
from virtualref.concat.checks.values import SharedValues
from virtualref.concat.conflicts import Ruling, settle
from virtualref.concat.placement import Cells
from virtualref.concat.records import Entry
from virtualref.concat.refusals import leave_out, separately
from virtualref.concat.schema import Schema
from virtualref.concat.segment import FileRecord, State
from virtualref.concat.settings import OnConflict, Settings
from virtualref.concat.table import FileTable
from virtualref.concat.template import Template
from virtualref.errors import CombineError
from virtualref.read import Reader


@dataclass(slots=True)
class Admission:
    """The new archive, and what became of each arrival's URL."""

    table: FileTable
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # it changed, or took a label from another file
    moved: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # other files supply all that it has
    rejected: dict[str, CombineError] = field(default_factory=dict)


def admit(
    table: FileTable,
    arrivals: Sequence[Arrival],
    on_conflict: OnConflict,
    reader: Reader,
    *,
    moves: Mapping[str, int],
    force: bool,
) -> Admission:
    """Decide on arrivals with distinct URLs. A known URL, or one in `moves`, takes the place of its old row."""
    rows = table.find(arrival.url for arrival in arrivals)
    ids = np.array([*rows.values(), *moves.values()], np.int64)
    earlier = {record.id: record for record in table.records(ids, tables=False)}
    align = Align(table.settings, table.template)

    def claim(number: int, arrival: Arrival) -> Claimant:
        old = earlier.get(number)
        moved = old is not None and old.entry.source.url != arrival.url
        found = claimant(old, arrival.record(number), align, on_conflict, moved=moved, force=force)
        return found._replace(origin=arrival.origin)

    movers = set(moves.values())
    targets = {url: number for url, number in rows.items() if number in movers}  # the other rows can be overwritten
    unfit: dict[str, CombineError] = {}
    losers: dict[str, CombineError] = {}
    # Each refusal changes what the others must agree with, so go round until nobody is refused.
    while pending := [arrival for arrival in arrivals if arrival.url not in unfit and arrival.url not in losers]:
        moving = possible_moves({one.url: moves[one.url] for one in pending if one.url in moves}, targets)
        leaving = set(moving.values())
        known = {url: number for url, number in rows.items() if number not in leaving} | moving
        lost = [overwritten(earlier[rows[url]]) for url in moving if url in rows and url not in targets]
        trial = _Trial(table, pending, known, lost, claim, reader)
        ruling, found = trial.settle(on_conflict)
        if found:
            unfit |= found
            continue
        if ruling.rejected:
            losers |= {trial.arrivals[number].url: error for number, error in ruling.rejected.items()}
            continue
        result, found = trial.check(ruling)
        if found:
            unfit |= found
            losers = {}  # the file that one of them lost to may be out now
            continue
        admission = Admission(result, rejected=unfit | losers)
        for number, arrival in trial.given.items():
            old, new = earlier.get(number), ruling.records[number]
            if old and arrival.url in moving and (not force or np.array_equal(old.ranks, new.ranks)):
                admission.moved.append(arrival.url)
            elif new.state != State.ACTIVE:
                admission.skipped.append(arrival.url)
            elif (old and old.state == State.ACTIVE) or number in ruling.displacing:
                admission.replaced.append(arrival.url)
            else:
                admission.added.append(arrival.url)
        return admission
    return Admission(table, rejected=unfit | losers)


def resettled(table: FileTable, settings: Settings, reader: Reader) -> FileTable:
    """Under settings that a later call has added to. Raises CombineError unless the held files fit them."""
    trial = replace(table, settings=settings)
    if settings == table.settings:
        return trial
    old, new = (Align(one.settings, one.template) for one in (table, trial))
    firsts = first_files(trial, trial.active)
    # What `identical` has spared a comparison may need one now.
    compare = any(
        old.is_unchecked(schema, path) and not new.is_unchecked(schema, path)
        for schema in map(trial.schema, firsts)
        for path in new.along(schema)
    )
    files = trial.active if compare else np.array(list(firsts.values()), np.int64)
    entries = dict(zip(files.tolist(), trial.entries(files, tables=compare), strict=True))
    for error in _misfits(trial, entries, reader if compare else None, others=False).values():
        raise error
    for loss in find_losses(table, trial, (), reader):
        raise _lossy(loss, "it has gaps under these settings")
    return trial


def _misfits(
    trial: FileTable, entries: Mapping[int, Entry], reader: Reader | None, *, others: bool = True
) -> dict[int, CombineError]:
    """Check held files in turn, against the `others` and each other. Without `reader`, no values are compared."""
    align = Align(trial.settings, trial.template)
    structure, shared = Structure(align), reader and SharedValues(trial, list(entries), align, reader)
    for number, url in _other_schemas(trial, list(entries)) if others else ():
        structure.add(trial.schema(number), url)
    refused = {}
    for number, entry in entries.items():
        try:
            structure.check(entry.schema, entry.source.url)
            if shared:
                shared.check(number, entry)
        except CombineError as error:
            refused[number] = error
        else:
            structure.add(entry.schema, partial(str, entry.source.url))
            if shared:
                shared.accept(number)
    return refused


def _other_schemas(table: FileTable, files: Sequence[int]) -> Iterator[tuple[int, Callable[[], str]]]:
    """The forms of the held files that are not among `files`, each with the URL of one such file."""
    for number, file in first_files(table, table.active[~np.isin(table.active, files)]).items():
        yield number, partial(_url, table, file)


class _Trial:
    """One attempt to add some arrivals."""

    def __init__(
        self,
        table: FileTable,
        arrivals: Sequence[Arrival],
        known: Mapping[str, int],
        lost: Sequence[FileRecord],
        claim: Callable[[int, Arrival], Claimant],
        reader: Reader,
    ) -> None:
        self._before, self._table, self._reader = table, table.extended(lost) if lost else table, reader
        ordered = [arrivals[at] for at in by_label([one.labels for one in arrivals], [one.origin for one in arrivals])]
        fresh = iter(range(len(table), len(table) + len(arrivals)))
        ids = {arrival.url: known[arrival.url] if arrival.url in known else next(fresh) for arrival in ordered}
        self.arrivals = {ids[arrival.url]: arrival for arrival in ordered}
        self.given = {ids[arrival.url]: arrival for arrival in arrivals}
        self._claimants = {number: claim(number, arrival) for number, arrival in self.given.items()}

    def settle(self, on_conflict: OnConflict) -> tuple[Ruling, dict[str, CombineError]]:
        """The ruling, which holds only if no arrival is refused for labels that cannot be ordered among the others."""
        if found := dict(self._unlabelled()):
            return Ruling(), found
        trial, cells = self._placed(len(self.arrivals))
        if isinstance(cells, Cells):
            return settle(trial, cells, list(self._claimants.values()), on_conflict), {}
        # The kinds go together, but not the values. Blame the first arrival that makes it so.
        counts = range(1, len(self.arrivals))
        count = bisect_left(counts, True, key=lambda count: not isinstance(self._placed(count)[1], Cells))
        url = list(self.arrivals.values())[count].url
        way_out = "Correct the file, or combine it separately."
        return Ruling(), {url: CombineError(f"cannot place {url} among the other files' labels: {cells}. {way_out}")}

    def _placed(self, count: int) -> tuple[FileTable, Cells | ValueError]:
        """The archive with its first arrivals in it, as if there were no conflict."""
        trial = self._table.extended([self._claimants[number].record for number in list(self.arrivals)[:count]])
        try:
            return trial, Cells.of(trial)
        except ValueError as error:
            return trial, error

    def _unlabelled(self) -> Iterator[tuple[str, CombineError]]:
        types = LabelTypes(self._table.settings)
        for number, url in _other_schemas(self._table, list(self.arrivals)):
            types.add(self._table.schema(number), url)
        for number, arrival in self.given.items():
            try:
                if self._claimants[number].record.state == State.ACTIVE:
                    types.check(arrival.entry.schema, arrival.url)
                    types.add(arrival.entry.schema, partial(str, arrival.url))
            except CombineError as error:
                yield arrival.url, error

    def check(self, ruling: Ruling) -> tuple[FileTable, dict[str, CombineError]]:
        """The archive with the arrivals in it, which is sound only if none of them is refused."""
        dims, template, schemas = self._table.settings.dims, self._table.template, set()
        active = {
            number: arrival for number, arrival in self.arrivals.items() if ruling.records[number].state == State.ACTIVE
        }
        for arrival in active.values():
            labels = dict(zip(dims, arrival.labels, strict=True))
            if arrival.entry.schema_data not in schemas:
                schemas.add(arrival.entry.schema_data)
                template = self._unturned(template, arrival.entry.schema)
                template = template.with_file(arrival.contents, arrival.entry.schema, labels, arrival.origin)
            template = template.agreeing_with(arrival.contents, labels)
        trial = self._table.extended([ruling.records[number] for number in sorted(ruling.records)], template=template)
        refused = _misfits(trial, {number: arrival.entry for number, arrival in active.items()}, self._reader)
        refused = refused or dict(self._losses(trial, list(active) or list(self.arrivals)))
        return trial, {self.arrivals[number].url: error for number, error in refused.items()}

    def _unturned(self, template: Template, schema: Schema) -> Template:
        """Format 1 did not look at a dropped coordinate. Beside its files, which lie as they came, none is turned."""
        unseen = schema.directions.keys() - schema.variables.keys() - template.directions.keys()
        schemas = map(self._table.schema, first_files(self._table, self._table.active) if unseen else ())
        if not any(old.version == 1 for old in schemas):
            return template
        return replace(template, directions={**template.directions, **dict.fromkeys(sorted(unseen), 0)})

    def _losses(self, trial: FileTable, new: Sequence[int]) -> Iterator[tuple[int, CombineError]]:
        for loss in find_losses(self._before, trial, new, self._reader):
            culprit = loss.file if loss.file in new else next(iter(set(loss.others) & set(new)), new[0])
            other = culprit if culprit != loss.file else next(iter(loss.others), None)
            yield culprit, _lossy(loss, "it has gaps" if other is None else f"{_url(trial, other)} differs or lacks it")


def _lossy(loss: Loss, reason: str) -> CombineError:
    return CombineError(
        f"cannot combine {loss.path!r}: {reason}, so it would become {loss.dtype}, but in {loss.url} {loss.cause}. "
        + separately(leave_out(loss.path))
    )


def _url(table: FileTable, file: int) -> str:
    return table.urls(np.array([file]))[0]
