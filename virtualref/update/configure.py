"""Giving a file table other settings. Drops and corrections stand, and nothing changes unless every file fits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from virtualref.errors import CombineError, PreparationError, ScanError, VirtualRefError, listed
from virtualref.formats.preparation import VALID_TIME
from virtualref.formats.recheck import reader_for
from virtualref.model.chunks import Ints
from virtualref.model.stored import Scan, is_named, split_path
from virtualref.read import Reader
from virtualref.storage.evidence import unmarked
from virtualref.table.align import Align
from virtualref.table.cells import is_live
from virtualref.table.file_table import FileTable, Table, first_of_each
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.keywords import LISTS, OnConflict
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord, State
from virtualref.table.schema import Schema
from virtualref.update.append import warn_of_unknown_names
from virtualref.update.checks.compare import Comparer
from virtualref.update.checks.fit import find_incompatible_labels, find_misfits, loss_error, place_records
from virtualref.update.checks.losses import find_losses
from virtualref.update.checks.values import SharedValues
from virtualref.update.conflicts.settle import check_no_new_conflict, settle
from virtualref.update.conflicts.winners import ConflictPolicy
from virtualref.update.describing.convert import to_records
from virtualref.update.history.decisions import Decider
from virtualref.update.history.past import new_names
from virtualref.update.identity import has_same_bytes
from virtualref.update.pipeline import CandidateBuilder
from virtualref.update.rejections import by_cause, for_all
from virtualref.update.rescan import with_recorded_labels
from virtualref.update.scanning.scanner import Scanner
from virtualref.update.shown_attributes import refresh_attributes
from virtualref.update.sources import emptying
from virtualref.update.stepping_in import apply_preferences, step_in


class Rescans(NamedTuple):
    urls: list[str]  # of the files that were scanned again
    changed: list[str]  # those of them that have a new stamp, or have taken labels from another file


def configure(
    before: FileTable, table: Table, scanner: Scanner, on_conflict: OnConflict = "error"
) -> tuple[Table, Rescans]:
    """`table` is `before` with the new settings. Raises CombineError or ScanError."""
    if table.settings == before.settings:
        return table, Rescans([], [])
    reader = reader_for(scanner.storage)
    change = _SettingsChange(before, table)
    numbers = [number for number, schema in before.active_schemas.items() if change.needs_scan(schema)]
    files = before.active[np.isin(before.schemas[before.active], numbers)]
    old = before.records(files, tables=False)
    table, renewed, vacating = _renewed(table, old, change, scanner, on_conflict) if old else (table, {}, [])
    _check(before, table, table.active if change.is_stricter() else np.intersect1d(files, table.active), files, reader)
    scanned = [record.url for record in old]
    changed = [one.url for one in old if unmarked(one.source.stamp) != unmarked(renewed[one.id].source.stamp)]
    if table.settings.prefer and table.settings.prefer != before.settings.prefer:
        reconsidered = apply_preferences(table, scanner.storage)
        table = reconsidered.table
        renewed |= reconsidered.records
        changed += [*reconsidered.result.added, *reconsidered.result.replaced]
    restored = step_in(table, vacating, scanner.storage)
    renewed |= restored.records
    changed += [*restored.result.added, *restored.result.replaced]
    table = refresh_attributes(before, restored.table, renewed, scanner.storage)
    warn_of_unknown_names(table)
    scanned += [record.url for record in renewed.values()]
    return table, Rescans(list(dict.fromkeys(scanned)), list(dict.fromkeys(changed)))


class _SettingsChange:
    """Which files the difference between two settings can touch. In doubt, it does."""

    def __init__(self, before: FileTable, after: FileTable) -> None:
        self._schemas = before.active_schemas.values()
        self._old = before.settings
        self._new = after.settings
        self._aligns = [Align(settings, before.template) for settings in (self._old, self._new)]
        keys = {key for key, _ in set(self._old.steps.entries()) ^ set(self._new.steps.entries())}
        self._promotes = any(step == "promote" for step, *_ in keys)
        self._names = {name for _, name, *_ in keys}
        self._names |= {self._old.rename.get(name, name) for step, name, *_ in keys if step == "rename"}
        self._names = {split_path(name)[1] for name in self._names}
        self._axes = {dim for one in (self._old, self._new) for names in one.dim_names.values() for dim in names}
        self._axes = self._axes if any(step == "dim_names" for step, *_ in keys) else set()
        self._axes |= {
            self._new.rename[name] for step, name, *_ in keys if step == "rename" and name in self._new.rename
        }

    def needs_scan(self, schema: Schema) -> bool:
        variables = schema.variables
        old = self._old
        new = self._new
        paths = [*variables, *schema.groups, *schema.skipped, *schema.directions, *schema.scope.dropped, *old.isel]
        paths += [name for one in variables.values() for name in (one.dataset, *filter(None, one.dims))]
        paths += [split_path(path)[0] for path in old.preparation.attribute_paths()]
        if self._promotes or self._names & ({split_path(path)[1] for path in paths} | self._label_names(schema)):
            return True
        for name in set(old.drop_variables) - set(new.drop_variables):
            if name in schema.scope.dropped or not any(is_named(path, (name,)) for path in variables):
                return True
        if (old.on_unsupported, new.on_unsupported) == ("skip", "raise") and schema.skipped:
            return True
        return any(variables[path].home == "tables" for path in self._newly_shared(schema))  # for their fingerprints

    def may_relabel(self, schema: Schema) -> bool:
        return bool((self._names | self._axes) & self._label_names(schema))

    def _label_names(self, schema: Schema) -> set[str]:
        """Of all that labels may be read from. A group's attributes go by its name, and the root's by ""."""
        ruled = [
            part for rule in self._old.rules if rule for path in rule.names for part in (path, split_path(path)[0])
        ]
        paths = [
            *self._old.dims,
            *schema.label_variables,
            *ruled,
            schema.group,
            "",
            *[VALID_TIME] * len(self._old.leads),
        ]
        return {split_path(path)[1] for path in paths}

    def _newly_shared(self, schema: Schema) -> set[str]:
        """The variables that must now equal those of other files."""
        was, now = (
            {
                (path, along)
                for path, along in align.along(schema).items()
                if len(along) < len(self._old.dims) and not align.is_unchecked(schema, path)
            }
            for align in self._aligns
        )
        return {path for path, _ in now - was}

    def is_stricter(self) -> bool:
        """Whether values that were spared a comparison may need one now."""
        is_shorter = any(set(self._old[name]) - set(self._new[name]) for name in LISTS)
        return is_shorter or self._new.tolerance < self._old.tolerance or any(map(self._newly_shared, self._schemas))


def _renewed(
    table: Table, old: Sequence[FileRecord], change: _SettingsChange, scanner: Scanner, on_conflict: OnConflict
) -> tuple[Table, dict[int, FileRecord], list[FileRecord]]:
    """Scan those files again. Return the table, their new records, and the old ones of files that have lost fields."""
    returning = CandidateBuilder(table, scanner.storage, ConflictPolicy(on_conflict))
    reader = returning.reader
    for record in (record for record in old if record.url.startswith("data:")):
        raise CombineError(
            f"cannot change the settings for {listed(record.schema.variables)}, which came from references that hold "
            "all their values and name no file to scan again. Append those to a new catalog, with the new settings."
        )
    outcomes = scanner.scans({record.url: record.source.stamp for record in old}, table)
    same = set()
    unscannable = {}

    def scans() -> Iterator[Scan]:
        for record, (url, scan) in zip(old, outcomes, strict=True):
            if isinstance(scan, ScanError):
                unscannable[url] = _unscannable(scan)
                continue
            if has_same_bytes(record.source, scan.source, scanner.storage):
                same.add(record.id)
            keeps_all = record.id in same and not change.may_relabel(record.schema)
            yield with_recorded_labels(scan, record, table, keeps_all=keeps_all)

    records, refused = to_records(scans(), table, reader)
    _raise_any(unscannable)
    _raise_any(refused | emptying(table, records))
    carried = []
    candidates = []
    vacating = []
    for before, record in zip(old, records, strict=True):
        new = replace(record, id=before.id)
        if before.id in same:
            carried.append(_with_history(new, before, returning.decider))
        else:
            candidates.append(returning.of(before, new))
            if returning.vacates(before, new.url):
                vacating.append(before)
    renewed = sorted([*carried, *(one.record for one in candidates)], key=lambda record: record.id)
    template = _template(table, old, [record for record in renewed if record.state == State.ACTIVE])
    _raise_any(find_incompatible_labels(table, renewed))
    if isinstance(placed := place_records(table.extended([], template), renewed), dict):
        raise next(iter(placed.values()))
    comparer = partial(Comparer, *placed, reader, Align(table.settings, template))
    settled = settle(*placed, candidates, returning.policy, comparer)
    _raise_any(settled.rejected)
    final = {record.id: record for record in [*carried, *returning.hashed(settled)]}
    by_id = {record.id: record for record in renewed}
    return table.extended([final[file] for file in sorted(final)], template), by_id, vacating


def _unscannable(error: ScanError) -> ScanError:
    if isinstance(error, PreparationError):
        return error
    return ScanError(
        f"{str(error).removesuffix('.')}. The new settings need that scan, so nothing was changed. If the file has "
        "moved, first append it with the old settings, or use relocate. If it is gone, drop it (drop --missing)."
    )


def _raise_any(errors: Mapping[str, VirtualRefError]) -> None:
    for urls in by_cause(errors):
        error = errors[urls[0]]
        error.args = (VirtualRefError(for_all(error, urls)).args[0],)
        raise error


def _with_history(new: FileRecord, old: FileRecord, decider: Decider) -> FileRecord:
    """Give the same file its priorities by position, whatever its labels have become, and hash its decisions anew."""
    source = replace(new.source, checksum=new.source.checksum or old.source.checksum)
    new = replace(new, source=source, modified=old.modified)
    if all(np.array_equal(now.keys, before.keys) for now, before in zip(new.labels, old.labels, strict=True)):
        new = replace(new, retired=old.retired)
    if new.schema.is_empty or (new.lengths != old.lengths and is_live(old.cells.priority).all()):
        return new
    if new.lengths != old.lengths:
        raise CombineError(
            f"cannot combine {new.url} under the new settings: it would have {new.lengths} labels and not "
            f"{old.lengths}, so its drops and corrections cannot stand. Drop it, or start a new catalog."
        )
    cells = new.cells.cut(old.cells.edges)
    new = new.with_cells(cells._replace(priority=old.cells.cut(cells.edges).priority), State.SUPERSEDED)
    names = new_names(old.schema, new.schema)
    losses = [
        decision._replace(variables=tuple(sorted(names.get(path, path) for path in decision.variables)), digests=None)
        for decision in old.decisions
        if decision.priority is not None
    ]
    return decider.completed(new, losses)


def _template(table: FileTable, old: Sequence[FileRecord], records: Sequence[FileRecord]) -> FirstFileMetadata:
    """Each thing has the attributes of the first active file with it. Axes keep their order and their direction."""
    before = table.template
    by_id = {record.id: record for record in records}
    others = table.active[~np.isin(table.active, [record.id for record in old])]
    kept = {file: _part_of(before, table.schema(number)) for number, file in table.first_files(others).items()}
    firsts = {record.schema: record.id for record in reversed(records)}.values()
    schemas = {record.id: record.schema for record in old}
    template = FirstFileMetadata()
    for file in sorted([*kept, *firsts]):
        template = template.extended(kept.get(file) or _lying_as(before, by_id[file], schemas[file]))
    for own in [*kept.values(), *(record.template for record in records)]:
        template = template.agreeing_with(own)
    return replace(template, is_current=before.is_current)


def _part_of(template: FirstFileMetadata, schema: Schema) -> FirstFileMetadata:
    wanted = (schema.variables, schema.groups, schema.directions, template.labels)
    parts = zip((template.variables, template.groups, template.directions, template.labels), wanted, strict=True)
    return FirstFileMetadata(*({key: value for key, value in part.items() if key in keys} for part, keys in parts))  # type: ignore[arg-type]


def _lying_as(before: FirstFileMetadata, record: FileRecord, old: Schema) -> FirstFileMetadata:
    """A file's own template, turned as it was under the old one."""
    paths = {variable.dataset: path for path, variable in old.variables.items()}
    variables = dict(record.template.variables)
    directions = dict(record.template.directions)
    for path, was in _old_paths(record.schema, paths):
        pinned = before.variables.get(was)
        variable = old.variables.get(was)
        if path in variables and pinned and variable and len(variable.value_dims) == len(variables[path].dims):
            names = dict(zip(variable.value_dims, variables[path].dims, strict=True))
            order = tuple(map(names.__getitem__, before.order(was, variable.value_dims)))
            variables[path] = variables[path]._replace(dims=order) if len(names) == len(order) else variables[path]
        if path in directions and was in old.directions:
            directions[path] *= before.directions.get(was, old.directions[was]) * old.directions[was]
    return replace(record.template, variables=variables, directions=directions)


def _old_paths(schema: Schema, by_dataset: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for path in dict.fromkeys([*schema.variables, *schema.directions]):
        yield path, by_dataset.get(schema.variables[path].dataset, path) if path in schema.variables else path


def _check(before: FileTable, table: FileTable, compared: Ints, scanned: Ints, reader: Reader) -> None:
    """The structure of all files, and the values of the `compared` ones."""
    if len(compared):
        placement = Placement.of(table)
        shared = SharedValues(table, placement, compared.tolist(), reader)
        _raise_any(find_misfits(table, table.records(compared), shared))
        comparer = Comparer(table, placement, reader, Align(table.settings, table.template))
        check_no_new_conflict(before, table, placement, compared, comparer)
    _raise_any(
        find_misfits(table, table.records(first_of_each(table.active, table.schemas), tables=False), None, others=False)
    )
    for loss in find_losses(before, table, scanned.tolist(), reader):
        raise loss_error(loss, "it has gaps under these settings")
