"""Settling conflicts: which file supplies a variable at a cell where several have it."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.cells import REMOVED, Cells
from virtualref.concat.labels import show
from virtualref.concat.placement import Placement
from virtualref.concat.records import FileRecord, State
from virtualref.concat.refusals import NEW_CATALOG, labelling, passing
from virtualref.concat.schema import Variable
from virtualref.concat.settings import OnConflict
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError
from virtualref.model.dimensions import is_index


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


def settle(table: FileTable, placement: Placement, new: Sequence[Candidate], on_conflict: OnConflict) -> Settlement:
    """Give priorities to the `new` files, in the order given. `table` has them as if there were no conflict."""
    contested = list(_contested(table, placement, {one.record.id: one for one in new}))
    records = {one.id: replace(one, cells=one.cells.joined()) for one, _, _ in new}
    result = Settlement(records, set(), {}, bool(contested))
    placed: dict[int, list[_Block]] = defaultdict(list)  # by place: those whose priority is decided
    waiting: dict[tuple[int, object], list[_Block]] = defaultdict(list)  # the others, by place and party
    by_file: dict[int, list[_Block]] = defaultdict(list)
    for block, is_open in contested:
        by_file[block.file].append(block)
        (waiting[block.place, block.party] if is_open else placed[block.place]).append(block)
    for file, record in result.records.items():
        rivals = [
            (block, other)
            for block in by_file[file]
            for other in placed[block.place]
            if other.party != block.party and other.holds & block.news
        ]
        if rivals and on_conflict == "error":
            result.rejected[record.url] = _held_by_another(table, placement, *rivals[0])
            continue
        if on_conflict == "replace" and any(other.file not in result.records for _, other in rivals):
            result.displacing.add(file)
        for block, _ in rivals:
            if block in placed[block.place]:  # it had its priority, but has gained a variable that another file has
                placed[block.place].remove(block)
                waiting[block.place, block.party].append(block)
        for block in by_file[file]:
            _insert(waiting.pop((block.place, block.party), []), placed[block.place], above=on_conflict == "replace")
    loser = State.SUPERSEDED if on_conflict == "replace" else State.SKIPPED
    changes = _changes(placed.values(), result.records)
    known = table.records([file for file in changes if file not in result.records])
    for record in [*(result.records[file] for file in changes if file in result.records), *known]:
        cells = _with_priorities(record.cells, placement, changes[record.id])
        result.records[record.id] = record.with_cells(cells, loser if record.id in result.records else State.SUPERSEDED)
    return result


def _contested(table: FileTable, placement: Placement, new: Mapping[int, Candidate]) -> Iterator[tuple[_Block, bool]]:
    """The blocks at the places where a new file meets another, and whether their priorities are open."""
    boxes, places = placement.boxes, placement.places(range(len(placement.axes)))
    rows = np.flatnonzero(np.isin(places, places[np.isin(boxes.file, list(new))]))
    _, inverse, counts = np.unique(places[rows], return_inverse=True, return_counts=True)
    rows = rows[counts[inverse] > 1]
    defining = cache(Align(table.settings, table.template).defining)
    columns = (column[rows].tolist() for column in (boxes.file, places, boxes.priority, boxes.number, boxes.absent))
    for row, file, place, priority, box, absent in zip(rows.tolist(), *columns, strict=True):
        declares, one = defining(table.schema(table.schemas[file])), new.get(file)
        holds = declares - boxes.absences[absent]
        news, party = (holds - one.settled[box], one.record.origin or file) if one else (frozenset(), file)
        yield _Block(row, file, place, priority, declares, holds, news, party), bool(one and one.is_open[box])


def _insert(new: list[_Block], placed: list[_Block], *, above: bool) -> None:
    """Put blocks beneath the placed ones, in their own order; or `above`, if they bring a variable that one has."""
    priorities = [other.priority for other in placed]
    wins = above and any(block.news & other.holds for block in new for other in placed)
    lowest = max(priorities) + 1 if wins else min(priorities, default=1) - len(new)
    for priority, block in enumerate(sorted(new, key=lambda block: block.priority), lowest):
        block.priority = priority
    placed += new


def _changes(places: Iterable[list[_Block]], new: Container[int]) -> dict[int, dict[int, int]]:
    """By file and row, the priorities to write down. A block is removed once those above it have all that it has.

    One that holds nothing has lost nothing, and stays for its labels and coordinates.
    """
    changes: dict[int, dict[int, int]] = defaultdict(dict)
    for blocks in places:
        declared, held = set[str](), set[str]()
        for block in sorted(blocks, key=lambda block: (not block.holds, -block.priority)):
            if block.holds and block.declares <= declared and block.holds <= held:
                changes[block.file][block.row] = REMOVED
            elif block.file in new:
                changes[block.file][block.row] = block.priority
            declared |= block.declares
            held |= block.holds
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


def _held_by_another(table: FileTable, placement: Placement, block: _Block, holder: _Block) -> CombineError:
    (new, old), axes = table.records([block.file, holder.file], tables=False), placement.axes
    corner = zip(table.settings.dims, axes, placement.edges, placement.interval[block.row], strict=True)
    label = ", ".join(f"{dim}={show(axis.keys[edges[at]], axis.type)}" for dim, axis, edges, at in corner)
    shared = sorted(block.holds & holder.holds - {""})
    what = f"{', '.join(map(repr, shared[:3]))} at {label}" if shared else label
    dim, apart = table.settings.dims[0], dict(_apart(new, old))
    if times := [path for path, one in apart.items() if one.type.family == "times" and one.dims in ((), (dim,))]:
        keeping = f"{labelling(table.settings, dim, f'var:{times[0]}')}, in which they differ. {NEW_CATALOG}"
    elif shared and block.holds - holder.holds and holder.holds - block.holds:
        keeping = f"{passing('expand', *shared)}: files with variables of their own then merge, if those are equal."
    elif more := [one.dims[0] for path, one in apart.items() if is_index(path, one)]:
        dims = dict.fromkeys([*table.settings.dims, *more])
        keeping = f"{passing('dim', *dims)}, since they differ along {more[0]!r}. {NEW_CATALOG}"
    else:
        by_order = f", or {labelling(table.settings, dim, 'index')} for the order given" * (len(axes) == 1)
        keeping = f"a label= that tells them apart{by_order}. {NEW_CATALOG}"
    return CombineError(
        f"cannot combine {new.url}: it has {what}, which {old.url} already holds. To keep both, pass "
        f'{keeping} If one is a correction, on_conflict="replace" discards the old values and on_conflict="skip" the '
        "new (--on-conflict)."
    )


def _apart(new: FileRecord, old: FileRecord) -> Iterator[tuple[str, Variable]]:
    """The inline variables that have no value in both files, and so could tell them apart."""
    for path, variable in new.schema.variables.items():
        if variable.role != "bounds" and (variable.type.family == "times" or is_index(path, variable)):
            ours, theirs = (record.values_of(path) for record in (new, old))
            if ours is not None and theirs is not None and not set(ours.flat) & set(theirs.flat):
                yield path, variable
