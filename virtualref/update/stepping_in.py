"""Letting a file that lost a conflict take its labels once the winner has left them, or `prefer` has changed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from virtualref.storage import Storage
from virtualref.table.align import Align
from virtualref.table.cells import Region, Removal, is_live
from virtualref.table.file_table import FileTable, Table
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord, State
from virtualref.update.conflicts.overlaps import find_overlaps
from virtualref.update.conflicts.winners import ConflictPolicy
from virtualref.update.history.decisions import to_look_at_again, with_decisions
from virtualref.update.identity import Origins
from virtualref.update.pipeline import Added, add_records
from virtualref.update.rescan import rescan

Regions = dict[int, list[Region]]  # by file


def step_in(table: Table, vacating: Sequence[FileRecord], storage: Storage) -> Added[Table]:
    """Reconsider the files that were beaten wherever these records, which the table no longer has, were in force."""
    regions: Regions = {}
    if vacating and _beaten_boxes(table).any():
        ghosts = [replace(old.dropped(), id=file) for file, old in enumerate(vacating, len(table))]
        trial = table.extended(ghosts)
        boxes = trial.boxes()
        is_ghost = (boxes.file >= len(table)) & (boxes.priority == Removal.FORGOTTEN)
        is_beaten = _beaten_boxes(trial) & (boxes.file < len(table))
        placement = Placement.of(trial, is_ghost | is_beaten)
        regions = _beaten_beside(placement, placement.boxes.file >= len(table))
    added = _reconsider(table, regions, storage)
    if away := [file for file in regions if file not in added.records]:
        return replace(added, table=_with_claims_reopened(added.table, away))
    return added


def _with_claims_reopened(table: Table, away: Sequence[int]) -> Table:
    """Forget the losses of files that could not step in, wherever a file that ranked below them has done so.

    Such a file never lost to the one that has its place now. So it is in a new conflict with that one when it returns.
    """
    placement = Placement.of(table, _beaten_boxes(table) & np.isin(table.boxes().file, away))
    boxes = placement.boxes
    places = placement.places(range(len(placement.axes)))
    is_beaten = ~is_live(boxes.priority)
    lowest: dict[int, float] = defaultdict(lambda: np.inf)  # by place, the priority of the last file that is in force
    for row in np.flatnonzero(~is_beaten & np.isin(places, places[is_beaten])).tolist():
        lowest[places[row]] = min(lowest[places[row]], boxes.priority[row])
    records = {record.id: record for record in table.records(away)}
    passed: Regions = defaultdict(list)
    for row in np.flatnonzero(is_beaten).tolist():
        file = int(boxes.file[row])
        if _former_priority(records[file], placement.region(row)) > lowest[places[row]]:
            passed[file].append(placement.region(row))
    reopened = [_painted(records[file], passed[file], Removal.FORGOTTEN) for file in sorted(passed)]
    return table.extended([with_decisions(record, record.decisions) for record in reopened])


def _former_priority(record: FileRecord, region: Region) -> float:
    """Return the priority that a region of a file had when it lost its conflict. It is the lowest if none is known."""
    for decision in reversed(record.decisions):
        bounds = zip(*decision.region, region.start, strict=True)
        if decision.priority is not None and all(low <= at < high for low, high, at in bounds):
            return decision.priority
    return -np.inf


def apply_preferences(table: Table, storage: Storage) -> Added[Table]:
    """Decide all conflicts again by the table's `prefer`. Those on which it is silent stand."""
    placement = Placement.of(table, _beaten_boxes(table))
    regions = _beaten_beside(placement, is_live(placement.boxes.priority))
    above: dict[int, set[str]] = defaultdict(set)
    blocks = find_overlaps(table, Align(table.settings, table.template), Placement.of(table), table.active)
    for block in sorted(blocks, key=lambda block: -block.priority):
        if block.holds & above[block.place]:  # it has lost some variables, and supplies others
            regions.setdefault(block.file, [])
        above[block.place] |= block.holds
    return _reconsider(table, regions, storage)


def _beaten_boxes(table: FileTable) -> np.ndarray:
    """Select the boxes that lost a conflict. Earlier formats show that only for a file that lost all of its boxes."""
    boxes = table.boxes()
    has_lost_all = np.isin(table.states, (State.SUPERSEDED, State.SKIPPED))[boxes.file]
    return (boxes.priority == Removal.BEATEN) | ((boxes.priority == Removal.UNKNOWN) & has_lost_all)


def _beaten_beside(placement: Placement, is_winner: np.ndarray) -> Regions:
    """Return the removed blocks that lie at the same place as one of the selected blocks."""
    places = placement.places(range(len(placement.axes)))
    is_loser = ~is_live(placement.boxes.priority) & ~is_winner & np.isin(places, places[is_winner])
    regions: Regions = defaultdict(list)
    for row in np.flatnonzero(is_loser).tolist():
        regions[int(placement.boxes.file[row])].append(placement.region(row))
    return dict(regions)


def _reconsider(table: Table, regions: Regions, storage: Storage) -> Added[Table]:
    """Let files claim these regions again. One that cannot now is left to the next append, which says why."""
    losers = table.records(sorted(regions))
    fresh = rescan(table, losers, storage, with_new_sidecars=True)
    claiming = [
        replace(record, cells=record.cells.painted(dict.fromkeys(regions[record.id], Removal.VACATED)))
        for record in losers
        if record.id in fresh
    ]
    trial = table.extended(claiming) if claiming else table
    added = add_records(trial, list(fresh.values()), Origins(), ConflictPolicy("skip"), storage)
    away = [old for old in losers if old.id not in added.records]
    failed = [to_look_at_again(_painted(old, regions[old.id], Removal.BEATEN)) for old in away]
    taken = [old for old in losers if old.id in added.records]
    risen = {old.url for old in taken if old.cells.as_lists() != added.records[old.id].cells.as_lists()}
    for urls in (added.result.added, added.result.replaced):
        urls[:] = [url for url in urls if url in risen]
    return replace(added, table=added.table.extended(failed)) if failed else added


def _painted(record: FileRecord, regions: Sequence[Region], reason: Removal) -> FileRecord:
    return replace(record, cells=record.cells.painted(dict.fromkeys(regions, reason)).joined())
