"""Keeping, with a file's record, the hashes of the values that were dropped by name or lost a conflict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from virtualref.errors import VirtualRefError
from virtualref.formats.format import ScanOptions
from virtualref.formats.preparation import Preparation
from virtualref.formats.recheck import reader_for
from virtualref.formats.scan import scan_file
from virtualref.model.chunks import Ints
from virtualref.storage import Storage
from virtualref.storage.evidence import unmarked, unproven
from virtualref.table.align import Align
from virtualref.table.cells import Cells, Region, Removal
from virtualref.table.file_table import FileTable
from virtualref.table.records import Decision, FileRecord
from virtualref.table.schema import Schema
from virtualref.update.describing.describe import describe
from virtualref.update.history.hashing import Likeness, ValueHasher, compare_digests
from virtualref.update.history.matching import label_positions
from virtualref.update.rescan import rescan

MOST_PARTS = 16_384  # into which one region is cut. A larger one is a single decision, which falls if any value changes
UNDECIDED = -1
DROPS = (Removal.LABEL_DROPPED, Removal.FILE_DROPPED, Removal.UNKNOWN)
_UNCONDITIONAL = (Removal.RETIRED, Removal.FORGOTTEN)  # what becomes of these does not depend on their values


def decision_grid(cells: Cells, decisions: Sequence[Decision]) -> tuple[Cells, Ints]:
    """Cut the cells at the decisions' edges, and give for each box the number of its decision, or `UNDECIDED`."""
    cells = cells.cut_around(decision.region for decision in decisions)
    numbers = np.full(cells.priority.shape, UNDECIDED)
    for number, decision in enumerate(decisions):
        numbers[cells.boxes_in(*decision.region)] = number
    return cells, numbers


class Decider:
    """Hashes what a record's drops and lost conflicts are about, and later compares a file with those hashes."""

    def __init__(self, table: FileTable, storage: Storage) -> None:
        self.align = Align(table.settings, table.template)
        self._table = table
        self._storage = storage
        self._reader = reader_for(storage)
        self._hasher = ValueHasher(table.settings, self._reader)

    def prepared_like(self, old: FileRecord, new: FileRecord) -> FileRecord | None:
        """Return a file's new record as the settings of its old one would have made it, or None if that fails.

        A record's hashes are of values that were prepared by its own settings, which may have changed since.
        """
        if old.source.scope == new.source.scope:
            return new
        settings = replace(self._table.settings, drop_variables=(), on_unsupported="skip").with_steps(Preparation())
        options = ScanOptions(old.source.scope, "skip", self._table.names())
        try:
            scan = scan_file(new.url, self._storage, options)
            record = describe(scan, new.labels, self._table.with_settings(settings), self._reader)
        except VirtualRefError:
            return None
        return record if unmarked(record.source.stamp) == unmarked(new.source.stamp) else None

    def digests(self, record: FileRecord, positions: Sequence[Ints], paths: Sequence[str]) -> dict[str, str] | None:
        """Hash those of some variables that a file has written at some cells. Return None if it cannot be read."""
        absent = record.cells.like(positions, record.cells.edges).absent if record.cells.absent else {}
        digests = {}
        for path in paths:
            if path in record.schema.variables and not (path in absent and absent[path].all()):
                if (digest := self._hasher.digest(record, path, positions)) is None:
                    return None
                digests[path] = digest
        return digests

    def completed(
        self,
        record: FileRecord,
        losses: Sequence[Decision] = (),
        *,
        has_tables: bool = True,
        present: FileRecord | None = None,
    ) -> FileRecord:
        """Return the record with a decision for each of its `losses`, which lack their digests, and each of its drops.

        A decision is about the values that the file has now. So if it has changed since it was appended, or its record
        has no chunk tables, they are read through a new scan, unless the `present` one is given.
        """
        wanted = [*losses, *self._removed(record)]  # a drop is about more than a conflict that was lost there before
        if not (wanted or record.decisions):
            return record
        cells, numbers = decision_grid(record.cells.cut_around(item.region for item in wanted), record.decisions)
        hash_part = _PartHasher(self, record, has_tables, present)
        decisions = list(record.decisions)
        for item in wanted:
            for part in self._parts(item.region):
                under = set(numbers[_under(cells, part)].ravel().tolist())
                known = [record.decisions[number] for number in under - {UNDECIDED}]
                is_covered = UNDECIDED not in under
                if is_covered and all(_has_hashed(old, item.variables) for old in known):
                    continue
                digests = hash_part(part, item.variables)
                if digests is not None:
                    if known and known[0].region == part:
                        digests = _with_what_is_lacking(digests, by_variable(known[0]))
                    digests = dict(sorted(digests.items()))
                    decisions.append(Decision(part, tuple(digests), tuple(digests.values()), item.priority))
                elif not is_covered:
                    decisions.append(item._replace(region=part))
        return with_decisions(record, decisions)

    def rescanned(self, record: FileRecord) -> FileRecord | None:
        return rescan(self._table, [record], self._storage, changed_too=True).get(record.id)

    def _removed(self, record: FileRecord) -> Iterator[Decision]:
        """Yield each dropped box with the variables that the drop is about, and those that lost in other references."""
        cells = record.cells
        reasons = DROPS if record.origin is None else (*DROPS, Removal.BEATEN)
        if record.schema.is_empty or not any(priority in reasons for priority in cells.priority.flat):
            return
        fields = self.align.defining(record.schema) - {""}
        describing = self._describing(record.schema)
        for region, priority, absent in zip(cells.regions(), cells.priority.flat, cells.lacking(), strict=True):
            if priority in reasons:
                written = fields - absent
                is_about_all = priority != Removal.BEATEN and (written or not fields)
                yield Decision(region, tuple(sorted(written | describing if is_about_all else written)))

    def _describing(self, schema: Schema) -> set[str]:
        """Return the coordinates and the static variables, since a file may have been dropped for a wrong one."""
        along = self.align.along(schema)
        return {
            path
            for path, variable in schema.variables.items()
            if path in along
            and not self.align.is_unchecked(schema, path)
            and (variable.role != "data" or len(along[path]) < len(self.align.settings.dims))
        }

    def _parts(self, region: Region) -> Iterator[Region]:
        """Cut a region into its cells, as far as that gives at most `MOST_PARTS`. Pixels stay together."""
        spans: list[list[tuple[int, int]]] = []
        for dim, start, stop in zip(self.align.settings.dims, *region, strict=True):
            is_pixels = dim in self.align.template.pixel_dims
            if is_pixels or math.prod(map(len, spans)) * (stop - start) > MOST_PARTS:
                spans.append([(start, stop)])
            else:
                spans.append([(at, at + 1) for at in range(start, stop)])
        return (Region(*zip(*box, strict=True)) for box in product(*spans))


class _PartHasher:
    """Hashes parts of one file by its own record, or by a new scan once that record has proved out of date."""

    def __init__(self, decider: Decider, record: FileRecord, has_tables: bool, present: FileRecord | None) -> None:
        self._decider = decider
        self._record = record
        self._present = present
        self._may_use_record = has_tables and present is None

    def __call__(self, region: Region, paths: Sequence[str]) -> dict[str, str] | None:
        if self._may_use_record:
            digests = self._decider.digests(self._record, list(map(np.arange, *region)), paths)
            if digests is not None:
                return digests
            self._may_use_record = False
        if self._rescanned is None:
            return None
        readable, positions = self._rescanned
        wanted = positions_in(region, positions)
        return None if any((at < 0).any() for at in wanted) else self._decider.digests(readable, wanted, paths)

    @cached_property
    def _rescanned(self) -> tuple[FileRecord, list[Ints]] | None:
        present = self._present or self._decider.rescanned(self._record)
        readable = present and self._decider.prepared_like(self._record, present)
        if readable is None:
            return None
        return readable, label_positions(self._record, readable, self._decider.align)


def by_variable(decision: Decision) -> dict[str, str]:
    return {} if decision.digests is None else dict(zip(decision.variables, decision.digests, strict=True))


def _with_what_is_lacking(digests: dict[str, str], earlier: dict[str, str]) -> dict[str, str]:
    """Keep the digests of the variables that a file lacks for now, in whole or in part, since they may come back."""
    merged = earlier | digests
    for path in digests.keys() & earlier.keys():
        if compare_digests(digests[path], earlier[path]) == Likeness.FEWER_FIELDS:
            merged[path] = earlier[path]
    return merged


def positions_in(region: Region, positions: Sequence[Ints]) -> list[Ints]:
    """Return where the labels of a region lie in another record, given where all its record's labels do."""
    return [at[start:stop] for at, start, stop in zip(positions, *region, strict=True)]


def _has_hashed(decision: Decision, variables: Sequence[str]) -> bool:
    return decision.digests is not None and set(variables) <= set(decision.variables)


def _under(cells: Cells, region: Region) -> tuple[slice, ...]:
    """Select the boxes that a region reaches into."""
    bounds = zip(cells.edges, *region, strict=True)
    return tuple(slice(edges.searchsorted(low, "right") - 1, edges.searchsorted(high)) for edges, low, high in bounds)


def with_decisions(record: FileRecord, decisions: Sequence[Decision]) -> FileRecord:
    """Give a record those of the decisions that no later one covers, and whose values still matter."""
    cells, numbers = decision_grid(record.cells, decisions)
    kept = np.unique(numbers[(numbers != UNDECIDED) & ~np.isin(cells.priority, _UNCONDITIONAL)])
    return replace(record, decisions=tuple(decisions[number] for number in kept.tolist()))


def forgotten(record: FileRecord) -> FileRecord:
    """Take a file out of the dataset without banning it. The next append that names it looks at it again."""
    return with_decisions(to_look_at_again(record.dropped(Removal.FORGOTTEN)), record.decisions)


def to_look_at_again(record: FileRecord) -> FileRecord:
    return replace(record, source=replace(record.source, stamp=unproven(record.source.stamp)))
