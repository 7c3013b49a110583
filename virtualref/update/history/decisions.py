"""Keeping, with a file's record, hashes of the values that were dropped by name or lost a conflict.

Such a drop or lost conflict is called a decision. It stands for as long as the file has the same values there.
"""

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
from virtualref.update.history.matching import NO_POSITION, label_positions
from virtualref.update.rescan import rescan

MOST_PARTS = 16_384  # into which one region is cut. A larger one is a single decision, which falls if any value changes
UNDECIDED = -1
DROPS = (Removal.LABEL_DROPPED, Removal.FILE_DROPPED, Removal.UNKNOWN)
_UNCONDITIONAL = (Removal.RETIRED, Removal.FORGOTTEN)  # what becomes of these does not depend on their values


def decision_grid(cells: Cells, decisions: Sequence[Decision]) -> tuple[Cells, Ints]:
    """Return the cells cut at the edges of some decisions, and by box the number of its decision, or `UNDECIDED`."""
    cells = cells.cut_around(decision.region for decision in decisions)
    numbers = np.full(cells.priority.shape, UNDECIDED)
    for number, decision in enumerate(decisions):
        numbers[cells.boxes_in(*decision.region)] = number
    return cells, numbers


class Decider:
    """Hashes the values that the drops and lost conflicts of a table's files are about."""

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
        """Return, by path, the digests of some variables at some cells of a file, or None if it cannot be read.

        Variables that the file has not written at those cells are left out.
        """
        absent = record.cells.like(positions, record.cells.edges).absent if record.cells.absent else {}
        digests = {}
        for path in paths:
            if path not in record.schema.variables or (path in absent and absent[path].all()):
                continue
            digest = self._hasher.digest(record, path, positions)
            if digest is None:
                return None
            digests[path] = digest
        return digests

    def hash_decisions(
        self,
        record: FileRecord,
        losses: Sequence[Decision] = (),
        *,
        has_tables: bool = True,
        present: FileRecord | None = None,
    ) -> FileRecord:
        """Return a record with a hashed decision for each of its drops by name and each of its lost conflicts.

        A decision is about the values that the file has now. So if the file has changed since it was appended, or the
        record has no chunk manifests, the values are read through a new scan.

        Parameters
        ----------
        losses
            The conflicts that the file has just lost, without digests.
        has_tables
            Whether the record has the chunk manifests through which its values can be read.
        present
            The record from a new scan of the file, if there is one already.
        """
        wanted = [*losses, *self._find_drops(record)]  # a drop comes last, as it covers more than a lost conflict
        if not (wanted or record.decisions):
            return record
        cells = record.cells.cut_around(decision.region for decision in wanted)
        cells, numbers = decision_grid(cells, record.decisions)
        hasher = _RegionHasher(self, record, has_tables=has_tables, present=present)
        decisions = list(record.decisions)
        for decision in wanted:
            for part in self._split_region(decision.region):
                numbers_there = set(numbers[_boxes_touching(cells, part)].ravel().tolist())
                earlier = [record.decisions[number] for number in numbers_there - {UNDECIDED}]
                is_covered = UNDECIDED not in numbers_there
                if is_covered and all(_has_hashed(old, decision.variables) for old in earlier):
                    continue
                digests = hasher.digests(part, decision.variables)
                if digests is not None:
                    if earlier and earlier[0].region == part:
                        digests = _merge_digests(digests, digests_by_variable(earlier[0]))
                    paths = tuple(sorted(digests))
                    in_order = tuple(digests[path] for path in paths)
                    decisions.append(decision._replace(region=part, variables=paths, digests=in_order))
                elif not is_covered:  # the file cannot be read, so the decision is recorded without hashes
                    decisions.append(decision._replace(region=part))
        return with_decisions(record, decisions)

    def rescanned(self, record: FileRecord) -> FileRecord | None:
        """Return the record from a new scan of a file, whether or not it has changed, or None if the scan fails."""
        return rescan(self._table, [record], self._storage, changed_too=True).get(record.id)

    def _find_drops(self, record: FileRecord) -> Iterator[Decision]:
        """Yield an unhashed decision for each box that is dropped by name, or that had lost in imported references."""
        cells = record.cells
        reasons = DROPS if record.origin is None else (*DROPS, Removal.BEATEN)
        if record.schema.is_empty or not any(priority in reasons for priority in cells.priority.flat):
            return
        data_variables = self.align.defining(record.schema) - {""}
        accompanying = self._accompanying_variables(record.schema)
        for region, priority, absent in zip(cells.regions(), cells.priority.flat, cells.lacking(), strict=True):
            if priority not in reasons:
                continue
            variables = data_variables - absent
            is_unwritten = bool(data_variables) and not variables
            if priority != Removal.BEATEN and not is_unwritten:  # it may have been dropped for a wrong coordinate
                variables |= accompanying
            yield Decision(region, tuple(sorted(variables)))

    def _accompanying_variables(self, schema: Schema) -> set[str]:
        """Return the coordinates and the static variables of a schema, other than those that are taken unchecked."""
        paths = set()
        for path, along in self.align.along(schema).items():
            is_static = len(along) < len(self.align.settings.dims)
            if (is_static or schema.variables[path].role != "data") and not self.align.is_unchecked(schema, path):
                paths.add(path)
        return paths

    def _split_region(self, region: Region) -> Iterator[Region]:
        """Cut a region into its cells, as far as that gives at most `MOST_PARTS`. Pixels stay together."""
        spans: list[list[tuple[int, int]]] = []  # by combine dimension
        for dim, start, stop in zip(self.align.settings.dims, region.start, region.stop, strict=True):
            part_count = math.prod(map(len, spans)) * (stop - start)
            if dim in self.align.template.pixel_dims or part_count > MOST_PARTS:
                spans.append([(start, stop)])
            else:
                spans.append([(position, position + 1) for position in range(start, stop)])
        for box in product(*spans):
            starts, stops = zip(*box, strict=True)
            yield Region(starts, stops)


class _RegionHasher:
    """Hashes regions of one file through its own record, or through a new scan once that has proved out of date."""

    def __init__(self, decider: Decider, record: FileRecord, *, has_tables: bool, present: FileRecord | None) -> None:
        self._decider = decider
        self._record = record
        self._present = present
        self._may_use_record = has_tables and present is None

    def digests(self, region: Region, paths: Sequence[str]) -> dict[str, str] | None:
        """Return, by path, the digests of some variables in a region of the record, or None if they cannot be read."""
        if self._may_use_record:
            digests = self._decider.digests(self._record, list(map(np.arange, *region)), paths)
            if digests is not None:
                return digests
            self._may_use_record = False
        if self._rescanned is None:
            return None
        new_record, positions = self._rescanned
        wanted = positions_in(region, positions)
        if any((along == NO_POSITION).any() for along in wanted):
            return None
        return self._decider.digests(new_record, wanted, paths)

    @cached_property
    def _rescanned(self) -> tuple[FileRecord, list[Ints]] | None:
        """A record of the file as it is now, and where the labels of its own record are in that; or None."""
        present = self._present or self._decider.rescanned(self._record)
        if present is None:
            return None
        comparable = self._decider.prepared_like(self._record, present)
        if comparable is None:
            return None
        return comparable, label_positions(self._record, comparable, self._decider.align)


def digests_by_variable(decision: Decision) -> dict[str, str]:
    """Return the digests of a decision by the paths of its variables. There are none if it was never hashed."""
    if decision.digests is None:
        return {}
    return dict(zip(decision.variables, decision.digests, strict=True))


def _merge_digests(digests: dict[str, str], earlier: dict[str, str]) -> dict[str, str]:
    """Return new digests, but keep the earlier one of each variable that the file is now missing in whole or in part.

    Those values may come back, as at the end of a download.
    """
    merged = earlier | digests
    for path in digests.keys() & earlier.keys():
        if compare_digests(digests[path], earlier[path]) == Likeness.FEWER_FIELDS:
            merged[path] = earlier[path]
    return merged


def positions_in(region: Region, positions: Sequence[Ints]) -> list[Ints]:
    """Return where the labels of one region of a record lie in another record, given where all its labels do."""
    return [along[start:stop] for along, start, stop in zip(positions, region.start, region.stop, strict=True)]


def _has_hashed(decision: Decision, variables: Sequence[str]) -> bool:
    """Return whether a decision has digests for all of the given variables."""
    return decision.digests is not None and set(variables) <= set(decision.variables)


def _boxes_touching(cells: Cells, region: Region) -> tuple[slice, ...]:
    """Return the index that selects the boxes into which a region reaches."""
    bounds = zip(cells.edges, region.start, region.stop, strict=True)
    return tuple(slice(edges.searchsorted(low, "right") - 1, edges.searchsorted(high)) for edges, low, high in bounds)


def with_decisions(record: FileRecord, decisions: Sequence[Decision]) -> FileRecord:
    """Return a record with some decisions, less those that later ones cover and those whose values no longer matter."""
    cells, numbers = decision_grid(record.cells, decisions)
    kept = np.unique(numbers[(numbers != UNDECIDED) & ~np.isin(cells.priority, _UNCONDITIONAL)])
    return replace(record, decisions=tuple(decisions[number] for number in kept.tolist()))


def forgotten(record: FileRecord) -> FileRecord:
    """Return a record that is out of the dataset but not banned, so that the next append of its file takes it again."""
    return with_decisions(to_look_at_again(record.dropped(Removal.FORGOTTEN)), record.decisions)


def to_look_at_again(record: FileRecord) -> FileRecord:
    """Return a record whose stamp is marked so that the next append scans the file, even if it has not changed."""
    return replace(record, source=replace(record.source, stamp=unproven(record.source.stamp)))
