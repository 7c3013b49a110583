"""Which file supplies a label that several have."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.append.history import Claimant
from virtualref.concat.labels import show
from virtualref.concat.placement import Cells
from virtualref.concat.records import Entry
from virtualref.concat.refusals import NEW_CATALOG, labelling, passing
from virtualref.concat.segment import REMOVED, FileRecord, State
from virtualref.concat.settings import OnConflict
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError


@dataclass(slots=True)
class Ruling:
    records: dict[int, FileRecord] = field(default_factory=dict)  # new files, and old ones that lost a label, by id
    displacing: set[int] = field(default_factory=set)  # new files that took a label from an old one
    rejected: dict[int, CombineError] = field(default_factory=dict)


@dataclass(slots=True)
class _Claim:
    row: int  # in `Cells`
    file: int
    cell: int
    rank: int
    variables: frozenset[str]
    party: object  # its file; or the archive that it comes from, whose files have no conflicts among them


def settle(trial: FileTable, cells: Cells, new: Sequence[Claimant], on_conflict: OnConflict) -> Ruling:
    """Rank the open cells of the `new` files, in the order given. `trial` holds them as if there were no conflict."""
    ruling, claimants = Ruling({one.record.id: one.record for one in new}), {one.record.id: one for one in new}
    places = cells.places(range(len(cells.axes)))
    rows = np.flatnonzero(np.isin(places, places[np.isin(cells.file, list(claimants))]))
    _, inverse, counts = np.unique(places[rows], return_inverse=True, return_counts=True)
    rows = rows[counts[inverse] > 1]
    if not len(rows):
        return ruling

    align = Align(trial.settings, trial.template)
    defining = {
        number: align.defining(trial.schema(number)) for number in np.unique(trial.schemas[cells.file[rows]]).tolist()
    }
    ranked: dict[int, list[_Claim]] = defaultdict(list)  # by place
    waiting: dict[tuple[int, object], list[_Claim]] = defaultdict(list)  # the open ones, by place and party
    contested: dict[int, list[_Claim]] = defaultdict(list)  # by file
    for row in rows.tolist():
        file, cell, place = int(cells.file[row]), int(cells.cell[row]), int(places[row])
        party = (file in claimants and claimants[file].origin) or file
        claim = _Claim(row, file, cell, int(cells.rank[row]), defining[int(trial.schemas[file])], party)
        contested[file].append(claim)
        (waiting[place, party] if file in claimants and claimants[file].is_open[cell] else ranked[place]).append(claim)

    for file, claimant in claimants.items():
        rivals = [
            (claim, other)
            for claim in contested[file]
            for other in ranked[int(places[claim.row])]
            if other.party != claim.party and other.variables & claim.variables - claimant.settled(claim.cell)
        ]
        if rivals and on_conflict == "error":
            ruling.rejected[file] = _held_by_another(trial, cells, *rivals[0])
            continue
        if on_conflict == "replace" and any(other.file not in claimants for _, other in rivals):
            ruling.displacing.add(file)
        for claim in contested[file]:
            place = int(places[claim.row])
            _rank(waiting.pop((place, claim.party), []), ranked[place], above=on_conflict == "replace")
    _apply(trial, ruling, ranked.values(), State.SUPERSEDED if on_conflict == "replace" else State.SKIPPED)
    return ruling


def _rank(new: list[_Claim], ranked: list[_Claim], *, above: bool) -> None:
    """Put claims beneath the ranked ones, in their own order; or `above`, if they have a variable in common."""
    ranks = [other.rank for other in ranked]
    wins = above and any(claim.variables & other.variables for claim in new for other in ranked)
    lowest = max(ranks) + 1 if wins else min(ranks, default=1) - len(new)
    for rank, claim in enumerate(sorted(new, key=lambda claim: claim.rank), lowest):
        claim.rank = rank
    ranked += new


def _apply(trial: FileTable, ruling: Ruling, contests: Iterable[list[_Claim]], loser: State) -> None:
    """Write the ranks down. A file loses a cell once those above it have all its variables."""
    changes: dict[int, dict[int, int]] = defaultdict(dict)
    for claims in contests:
        covered: set[str] = set()
        for claim in sorted(claims, key=lambda claim: -claim.rank):
            if claim.variables <= covered:
                changes[claim.file][claim.cell] = REMOVED
            elif claim.file in ruling.records:
                changes[claim.file][claim.cell] = claim.rank
            covered |= claim.variables
    old = trial.records(np.array([file for file in changes if file not in ruling.records], np.int64))
    for record in [*(ruling.records[file] for file in changes if file in ruling.records), *old]:
        state = loser if record.id in ruling.records else State.SUPERSEDED
        ranks = record.ranks.copy()
        ranks[list(changes[record.id])] = list(changes[record.id].values())
        ruling.records[record.id] = record.with_ranks(ranks, state)


def _held_by_another(trial: FileTable, cells: Cells, claim: _Claim, holder: _Claim) -> CombineError:
    new, old = trial.entries(np.array([claim.file, holder.file]), tables=False)
    axes = zip(trial.settings.dims, cells.axes, cells.position[claim.row], strict=True)
    label = ", ".join(f"{dim}={show(axis.keys[at], axis.type)}" for dim, axis, at in axes)
    shared = sorted(claim.variables & holder.variables - {""})
    what = f"{', '.join(map(repr, shared[:3]))} at {label}" if shared else label
    dim = trial.settings.dims[0]
    if path := _other_times(new, old, dim):
        keeping = f"{labelling(trial.settings, dim, f'var:{path}')}, in which they differ. {NEW_CATALOG}"
    elif shared and claim.variables - holder.variables and holder.variables - claim.variables:
        keeping = f"{passing('expand', *shared)}: files with variables of their own then merge, if those are equal."
    else:
        by_order = f", or {labelling(trial.settings, dim, 'index')} for the order given" * (len(cells.axes) == 1)
        keeping = f"a label= that tells them apart{by_order}. {NEW_CATALOG}"
    return CombineError(
        f"cannot combine {new.source.url}: it has {what}, which {old.source.url} already holds. To keep both, pass "
        f'{keeping} If one is a correction, on_conflict="replace" discards the old values and on_conflict="skip" the '
        "new (--on-conflict)."
    )


def _other_times(new: Entry, old: Entry, dim: str) -> str:
    """A time variable that could be the label along `dim`, and has no value in both files; or ""."""
    for path, variable in new.schema.variables.items():
        if variable.type.family == "times" and variable.dims in ((), (dim,)) and variable.role != "bounds":
            times = [entry.values_of(path) for entry in (new, old)]
            if times[0] is not None and times[1] is not None and not set(times[0].flat) & set(times[1].flat):
                return path
    return ""
