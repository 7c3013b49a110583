"""Keeping, with a file's record, the hashes of the values that were dropped by name or lost a conflict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.append.describe import describe
from virtualref.concat.append.hashing import ValueHasher
from virtualref.concat.cells import Cells, Region, Removal
from virtualref.concat.records import UNREAD, Decision, FileRecord
from virtualref.concat.schema import Schema
from virtualref.concat.table import FileTable
from virtualref.errors import VirtualRefError
from virtualref.formats.format import ScanOptions
from virtualref.formats.preparation import Preparation
from virtualref.formats.recheck import reader_for
from virtualref.formats.scan import scan_file
from virtualref.model.chunks import Ints
from virtualref.model.dimensions import is_index
from virtualref.model.meaning import ROUNDING
from virtualref.storage import Storage
from virtualref.storage.evidence import unmarked, unproven

MOST_PARTS = 1024  # into which one region is cut. A larger one is a single decision, which falls if any value changes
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


def label_positions(old: FileRecord, new: FileRecord) -> list[Ints]:
    """Return, along each combine dimension, the position in the new record of each label of the old one, or -1."""
    result = []
    for before, now in zip(old.labels, new.labels, strict=True):
        positions = {key: at for at, key in enumerate(now.keys.tolist())}
        result.append(np.array([positions.get(key, -1) for key in before.keys.tolist()]))
    return result


def without_other_coordinates(positions: list[Ints], old: FileRecord, new: FileRecord, dims: Sequence[str]) -> None:
    """Under label="index", a position is the same label only where the file's own coordinate is still the same."""
    for path, variable in new.schema.variables.items():
        if not (is_index(path, variable) and variable.dims[0] in dims):
            continue
        before = old.values_of(path)
        now = new.values_of(path)
        if before is not None and now is not None:
            count = min(len(before), len(now))
            is_missing = (before[:count] != before[:count]) & (now[:count] != now[:count])
            positions[dims.index(variable.dims[0])][:count][(before[:count] != now[:count]) & ~is_missing] = -1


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
        settings = replace(self._table.settings, drop_variables=(), on_unsupported="skip", steps=Preparation())
        options = ScanOptions(old.source.scope, "skip", self._table.names())
        try:
            scan = scan_file(new.url, self._storage, options)
            record = describe(scan, new.labels, self._table.with_settings(settings), self._reader)
        except VirtualRefError:
            return None
        return record if unmarked(record.source.stamp) == unmarked(new.source.stamp) else None

    def digest_of(self, decision: Decision, record: FileRecord, positions: Sequence[Ints]) -> str | None:
        """Hash a decision's values in a later record, whose `positions` are known. Return None if labels are gone."""
        wanted = [at[start:stop] for at, start, stop in zip(positions, *decision.region, strict=True)]
        if any((at < 0).any() for at in wanted):
            return None
        return self._hasher.digest(record, wanted, decision.variables)

    def completed(
        self,
        record: FileRecord,
        losses: Sequence[Decision] = (),
        *,
        present: FileRecord | None = None,
        can_read: bool = True,
    ) -> FileRecord:
        """Return the record with a decision for each of its `losses`, which lack their digests, and each of its drops.

        Values are read through the `present` record of the file, where its own is out of date or has no chunk tables.
        Without `can_read`, there is no such record, and the new decisions say that their values were not read.
        """
        removed = list(self._removed(record))
        if not (losses or removed or record.decisions):
            return record
        readable = record if present is None else self.prepared_like(record, present)
        positions = label_positions(record, present or record)
        wanted = [*losses, *removed]  # a drop is about more than a conflict that was lost there before
        cells, numbers = decision_grid(record.cells.cut_around(item.region for item in wanted), record.decisions)
        decisions = list(record.decisions)
        for item in wanted:
            for part in self._parts(item.region):
                known = {record.decisions[n] if n >= 0 else None for n in np.unique(numbers[_under(cells, part)])}
                if all(old and old.variables == item.variables and old.digest != UNREAD for old in known):
                    continue
                decision = item._replace(region=part)
                digest = (self.digest_of(decision, readable, positions) if readable and can_read else None) or UNREAD
                if digest != UNREAD or None in known:
                    decisions.append(decision._replace(digest=digest))
        return with_decisions(record, decisions)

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
                yield Decision(region, tuple(sorted(written | describing if is_about_all else written)), UNREAD)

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
            is_pixels = ROUNDING in self.align.template.labels.get(dim, {})
            if is_pixels or math.prod(map(len, spans)) * (stop - start) > MOST_PARTS:
                spans.append([(start, stop)])
            else:
                spans.append([(at, at + 1) for at in range(start, stop)])
        return (Region(*zip(*box, strict=True)) for box in product(*spans))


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
