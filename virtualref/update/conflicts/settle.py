"""Settling conflicts: which file supplies a variable at a cell where several have it.

There are three steps: find where files overlap, decide between each two that share a variable, and record the order.
Files that agree in what they share get one and the same priority, which says that they must go on agreeing.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from operator import attrgetter

from virtualref.errors import CombineError
from virtualref.model.chunks import Ints
from virtualref.table.align import Align
from virtualref.table.cells import Region, Removal
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.table.records import Decision, FileRecord, State
from virtualref.update.checks.compare import Comparer
from virtualref.update.conflicts.claims import Candidate, Standing
from virtualref.update.conflicts.errors import on_another_grid, place_of
from virtualref.update.conflicts.other_grids import Grids
from virtualref.update.conflicts.overlaps import FileBlock, find_overlaps, why_unequal
from virtualref.update.conflicts.verdicts import Judge
from virtualref.update.conflicts.winners import ConflictPolicy


@dataclass
class Settlement:
    records: dict[int, FileRecord]  # by id: the candidates, and the known files whose priority or losses change
    is_contested: bool  # whether any of the candidates met another file
    displacing: set[int]  # as `Judge` has them
    outdated: dict[int, int]
    losses: dict[int, list[Decision]] = field(default_factory=lambda: defaultdict(list))  # by id, yet to be hashed
    rejected: dict[str, CombineError] = field(default_factory=dict)


def settle(
    table: FileTable,
    placement: Placement,
    candidates: Sequence[Candidate],
    policy: ConflictPolicy,
    comparer: Callable[[], Comparer],
) -> Settlement:
    """Give priorities to the candidates, in the order given. `table` has them as if there were no conflict."""
    by_id = {candidate.record.id: candidate for candidate in candidates}
    align = Align(table.settings, table.template)
    blocks = list(find_overlaps(table, align, placement, list(by_id)))
    records = {file: replace(item.record, cells=item.record.cells.joined()) for file, item in by_id.items()}
    judge = Judge(table, placement, by_id, policy, cache(comparer))
    grids = Grids(table, align, judge.comparer)
    result = Settlement(records, bool(blocks), judge.displacing, judge.outdated)
    by_file: dict[int, list[FileBlock]] = defaultdict(list)
    for block in blocks:
        by_file[block.file].append(block)
        if block.file not in by_id or judge.claim(block).standing == Standing.KEPT:
            judge.placed[block.place].append(block)
    for file, record in records.items():
        try:
            for block in by_file[file]:
                _check_one_grid(block, judge, grids)
            verdicts = [(block, judge.verdicts(block)) for block in by_file[file]]
        except CombineError as error:
            result.rejected[record.url] = error
            continue
        for block, verdict in verdicts:
            judge.place(block, verdict)
    result.rejected |= judge.tied
    loser = State.SUPERSEDED if policy.on_conflict == "replace" else State.SKIPPED
    _record(table, placement, list(judge.placed.values()), result, loser)
    return result


def _check_one_grid(block: FileBlock, judge: Judge, grids: Grids) -> None:
    """Raise CombineError if a block meets one on another grid, since neither is then a correction of the other."""
    candidate = judge.candidates[block.file]
    if judge.claim(block).standing != Standing.OPEN and not candidate.has_new_bytes:
        return  # what was decided about these very bytes stands
    for other in judge.placed[block.place]:
        shared = block.holds & other.holds
        if other is not block and shared and (difference := grids.why_elsewhere(block, other)):
            raise on_another_grid(
                judge.table,
                judge.placement,
                (block.row, other.row),
                shared=sorted(shared - {""}),
                difference=difference,
                template=candidate.record.template,
            )


def _record(
    table: FileTable, placement: Placement, places: Sequence[list[FileBlock]], result: Settlement, loser: State
) -> None:
    """Write the blocks' priorities into the records, and note which variables each block has lost."""
    changes: dict[int, dict[Region, int]] = defaultdict(dict)
    for blocks in places:
        for block, priority, lost, is_beaten in _ranked(blocks):
            if not (lost or priority != placement.boxes.priority[block.row]):
                continue
            region = placement.region(block.row)
            changes[block.file][region] = Removal.BEATEN if is_beaten else priority
            if lost:
                result.losses[block.file].append(Decision(region, tuple(sorted(lost - {""})), priority=priority))
    known = table.records([file for file in changes if file not in result.records])
    for record in [*(result.records[file] for file in changes if file in result.records), *known]:
        idle = loser if record.id in result.records else State.SUPERSEDED
        result.records[record.id] = record.with_cells(record.cells.painted(changes[record.id]), idle)


def _ranked(blocks: Sequence[FileBlock]) -> Iterator[tuple[FileBlock, int, frozenset[str], bool]]:
    """Yield each block of one place with its whole priority, the variables that it has lost, and whether that is all.

    A block that holds nothing has lost nothing, and stays for its labels and coordinates.
    """
    whole: dict[float, int] = {}
    previous = -math.inf
    for priority in sorted({block.priority for block in blocks}):
        previous = whole[priority] = int(max(math.ceil(priority), previous + 1))
    declared: set[str] = set()
    held: set[str] = set()
    ordered = sorted(blocks, key=lambda block: (not block.holds, -block.priority))
    for priority, group in groupby(ordered, key=attrgetter("priority")):
        equals = list(group)
        for block in equals:
            is_beaten = bool(block.holds) and block.declares <= declared and block.holds <= held
            yield block, whole[priority], block.holds & held, is_beaten
        declared.update(*(block.declares for block in equals))
        held.update(*(block.holds for block in equals))


def check_no_new_conflict(
    before: FileTable, after: FileTable, placement: Placement, files: Ints, comparer: Comparer
) -> None:
    """Under new settings, `files` may come to share a variable with others. Raise CombineError unless they agree.

    A record has the variables that were not dropped when it came, so two that both have one have met over it.
    """
    earlier = Placement.of(before)
    settled = {
        (block.file, other.file)
        for settings in (before.settings, replace(before.settings, drop_variables=()))
        for block, other in _sharing(before, Align(settings, before.template), earlier, before.active)
        if block.priority != other.priority
    }
    for block, other in _sharing(after, Align(after.settings, after.template), placement, files):
        if (block.file, other.file) not in settled and (cause := why_unequal(block, other, comparer)):
            raise CombineError(
                f"cannot combine {after.url(block.file)} and {after.url(other.file)} under the new settings: they "
                f"would both have the same variable at {place_of(after, placement, block.row)}, and {cause}. Keep "
                "the settings, or first drop one of the files."
            )


def _sharing(
    table: FileTable, align: Align, placement: Placement, files: Ints
) -> Iterator[tuple[FileBlock, FileBlock]]:
    """Yield all pairs of blocks that have a variable at one place, the later file first."""
    by_place: dict[int, list[FileBlock]] = defaultdict(list)
    for block in find_overlaps(table, align, placement, files):
        yield from ((block, other) for other in by_place[block.place] if block.holds & other.holds)
        by_place[block.place].append(block)
