"""Settling conflicts: which file supplies a variable at a cell where several have it.

Files that each bring a variable of their own, and agree in those that they share, do not conflict. They get one and
the same priority, which says that they must go on agreeing when either comes again.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from virtualref.concat.align import Align
from virtualref.concat.cells import REMOVED, Cells
from virtualref.concat.checks.compare import Comparer
from virtualref.concat.conflict_advice import held_by_another, place_of
from virtualref.concat.corrections import lost_fields
from virtualref.concat.placement import Placement
from virtualref.concat.records import FileRecord, State
from virtualref.concat.settings import OnConflict, Settings
from virtualref.concat.table import FileTable
from virtualref.concat.template import Template
from virtualref.errors import CombineError
from virtualref.model.chunks import Ints


class Candidate(NamedTuple):
    """A file's new record, before conflicts are settled. The lists are by box of its cells."""

    record: FileRecord
    is_open: Sequence[bool]  # whether its priority is yet to be decided. Elsewhere it has the one that it had
    settled: Sequence[frozenset[str]]  # the variables that it had there before, over which a conflict is no news


class Settlement(NamedTuple):
    records: dict[int, FileRecord]  # the candidates, and known files that lost a cell, by id
    displacing: set[int]  # the candidates that took a variable from a known file
    rejected: dict[str, CombineError]
    is_contested: bool  # whether any of the candidates met another file


@dataclass(slots=True, eq=False)
class _Block:
    """A file's block at a place where it meets another."""

    row: int  # in the placement
    file: int
    place: int
    priority: int
    declares: frozenset[str]  # the data variables of its file
    holds: frozenset[str]  # those of them that are not absent here
    news: frozenset[str]  # those of them that its file did not have here before
    party: object  # its file; or the references that it comes from, whose files have no conflicts among them


def settle(
    table: FileTable,
    placement: Placement,
    new: Sequence[Candidate],
    on_conflict: OnConflict,
    comparer: Callable[[], Comparer],
) -> Settlement:
    """Give priorities to the `new` files, in the order given. `table` has them as if there were no conflict."""
    by_id = {one.record.id: one for one in new}
    contested = list(_contested(table, table.settings, placement, by_id, list(by_id)))
    records = {one.id: replace(one, cells=one.cells.joined()) for one, _, _ in new}
    result = Settlement(records, set(), {}, bool(contested))
    placed: dict[int, list[_Block]] = defaultdict(list)  # by place: those whose priority is decided
    waiting: dict[tuple[int, object], list[_Block]] = defaultdict(list)  # the others, by place and party
    by_file: dict[int, list[_Block]] = defaultdict(list)
    for block, is_open in contested:
        by_file[block.file].append(block)
        (waiting[block.place, block.party] if is_open else placed[block.place]).append(block)
    comparer = cache(comparer)
    for file, record in result.records.items():
        met = {
            pair: cause for block in by_file[file] for pair, cause in _meetings(block, placed[block.place], comparer)
        }
        rivals = [pair for pair, cause in met.items() if cause is not None]
        if rivals and on_conflict == "error":
            result.rejected[record.url] = _refusal(table, placement, *rivals[0], met[rivals[0]] or "", record.template)
            continue
        if on_conflict == "replace" and (loss := next(_losses(rivals, comparer, table.settings), None)):
            result.rejected[record.url] = loss
            continue
        if on_conflict == "replace" and any(other.file not in result.records for _, other in rivals):
            result.displacing.add(file)
        for block, _ in rivals:
            if block in placed[block.place]:  # it had its priority, but has gained a variable that another file has
                placed[block.place].remove(block)
                waiting[block.place, block.party].append(block)
        contesting, equals = {block for block, _ in rivals}, defaultdict(list)
        for block, other in met:
            equals[block].append(other.priority)
        for block in by_file[file]:
            blocks, others = waiting.pop((block.place, block.party), []), placed[block.place]
            if blocks == [block] and equals[block] and block not in contesting:
                block.priority = max(equals[block])
                others.append(block)
            else:
                wins = block in contesting or any(one.news & other.holds for one in blocks for other in others)
                _insert(blocks, others, above=wins and on_conflict == "replace")
    loser = State.SUPERSEDED if on_conflict == "replace" else State.SKIPPED
    changes = _changes(placed.values(), result.records)
    known = table.records([file for file in changes if file not in result.records])
    for record in [*(result.records[file] for file in changes if file in result.records), *known]:
        cells = _with_priorities(record.cells, placement, changes[record.id])
        result.records[record.id] = record.with_cells(cells, loser if record.id in result.records else State.SUPERSEDED)
    return result


def _meetings(
    block: _Block, placed: Sequence[_Block], comparer: Callable[[], Comparer]
) -> Iterator[tuple[tuple[_Block, _Block], str | None]]:
    """With those that share a variable over which no conflict was settled; each with None if they merge."""
    for other in placed:
        have_merged = block.priority == other.priority and block in placed
        if other.party != block.party and other.holds & (block.holds if have_merged else block.news):
            may_merge = have_merged or (block.holds - other.holds and other.holds - block.holds)
            yield (block, other), _why_apart(block, other, comparer) if may_merge else ""


def _why_apart(block: _Block, other: _Block, comparer: Callable[[], Comparer]) -> str | None:
    """None if the variables that two blocks share are equal."""
    shared = (block.holds & other.holds - {""}) | comparer().expanded(block.row) & comparer().expanded(other.row)
    causes = (comparer().why_unequal(path, block.row, other.row) for path in sorted(shared))
    return next(filter(None, causes), None)


def _losses(
    rivals: Sequence[tuple[_Block, _Block]], comparer: Callable[[], Comparer], settings: Settings
) -> Iterator[CombineError]:
    for block, other in {other.file: (block, other) for block, other in rivals}.values():
        new, old = (comparer().record(one.row) for one in (block, other))
        yield from filter(None, [lost_fields(new, old, block.holds & other.holds, settings)])


def _refusal(
    table: FileTable, placement: Placement, block: _Block, holder: _Block, cause: str, own: Template | None = None
) -> CombineError:
    shared = sorted(block.holds & holder.holds - {""})
    return held_by_another(table, placement, block.row, holder.row, shared, cause, own or table.template)


def check_no_new_conflict(
    before: FileTable, after: FileTable, placement: Placement, files: Ints, comparer: Comparer
) -> None:
    """Under new settings, `files` may come to share a variable with others. Raises CombineError unless they agree.

    A record has the variables that were not dropped when it came, so two that both have one have met over it.
    """
    earlier = Placement.of(before)
    settled = {
        (one.file, other.file)
        for settings in (before.settings, replace(before.settings, drop_variables=()))
        for one, other in _sharing(before, settings, earlier, before.active)
        if one.priority != other.priority
    }
    for block, other in _sharing(after, after.settings, placement, files):
        if (block.file, other.file) not in settled and (cause := _why_apart(block, other, lambda: comparer)):
            urls = (after.url(block.file), after.url(other.file))
            raise CombineError(
                f"cannot combine {urls[0]} and {urls[1]} under the new settings: they would both have the same "
                f"variable at {place_of(after, placement, block.row)}, and {cause}. Keep the settings, or first drop "
                "one of the files."
            )


def _sharing(
    table: FileTable, settings: Settings, placement: Placement, files: Ints
) -> Iterator[tuple[_Block, _Block]]:
    """All pairs of blocks that have a variable at one place, the later file first."""
    by_place: dict[int, list[_Block]] = defaultdict(list)
    for block, _ in _contested(table, settings, placement, {}, files):
        yield from ((block, other) for other in by_place[block.place] if block.holds & other.holds)
        by_place[block.place].append(block)


def _contested(
    table: FileTable, settings: Settings, placement: Placement, new: Mapping[int, Candidate], files: ArrayLike
) -> Iterator[tuple[_Block, bool]]:
    """The blocks at the places where one of the `files` meets another, and whether their priorities are open."""
    boxes, places = placement.boxes, placement.places(range(len(placement.axes)))
    rows = np.flatnonzero(np.isin(places, places[np.isin(boxes.file, files)]))
    _, inverse, counts = np.unique(places[rows], return_inverse=True, return_counts=True)
    rows = rows[counts[inverse] > 1]
    defining = cache(Align(settings, table.template).defining)
    columns = (column[rows].tolist() for column in (boxes.file, places, boxes.priority, boxes.number, boxes.absent))
    for row, file, place, priority, box, absent in zip(rows.tolist(), *columns, strict=True):
        declares, one = defining(table.schema(table.schemas[file])), new.get(file)
        holds = declares - boxes.absences[absent]
        news, party = (holds - one.settled[box], one.record.origin or file) if one else (frozenset(), file)
        yield _Block(row, file, place, priority, declares, holds, news, party), bool(one and one.is_open[box])


def _insert(new: list[_Block], placed: list[_Block], *, above: bool) -> None:
    """Put blocks beneath the placed ones, or `above` them, in their own order."""
    priorities, own = [other.priority for other in placed], sorted({block.priority for block in new})
    lowest = max(priorities) + 1 if above else min(priorities, default=1) - len(own)
    for block in new:
        block.priority = lowest + own.index(block.priority)
    placed += new


def _changes(places: Iterable[list[_Block]], new: Container[int]) -> dict[int, dict[int, int]]:
    """By file and row, the priorities to write down. A block is removed once those above it have all that it has.

    One that holds nothing has lost nothing, and stays for its labels and coordinates.
    """
    changes: dict[int, dict[int, int]] = defaultdict(dict)
    for blocks in places:
        declared, held = set[str](), set[str]()
        ordered = sorted(blocks, key=lambda block: (not block.holds, -block.priority))
        for equals in (list(some) for _, some in groupby(ordered, key=attrgetter("priority"))):
            for block in equals:
                if block.holds and block.declares <= declared and block.holds <= held:
                    changes[block.file][block.row] = REMOVED
                elif block.file in new:
                    changes[block.file][block.row] = block.priority
            declared.update(*(block.declares for block in equals))
            held.update(*(block.holds for block in equals))
    return changes


def _with_priorities(cells: Cells, placement: Placement, by_row: Mapping[int, int]) -> Cells:
    _, start, step, length, _ = placement.windows(np.array(list(by_row)), range(len(placement.axes)))
    low = np.minimum(start, start + step * (length - 1))
    bounds = np.array([low, low + length]).T  # (axes, blocks, 2)
    cells = cells.cut(bounds)
    boxes = (edges.searchsorted(along).tolist() for edges, along in zip(cells.edges, bounds, strict=True))
    for priority, *box in zip(by_row.values(), *boxes, strict=True):
        cells.priority[tuple(slice(*span) for span in box)] = priority
    return cells
