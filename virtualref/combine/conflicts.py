"""Which file supplies a label that several have."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from virtualref.combine.archive import Archive
from virtualref.combine.labels import show
from virtualref.combine.placement import Cells
from virtualref.combine.segment import GONE, Record, State
from virtualref.combine.settings import OnConflict
from virtualref.combine.shaping import Shaping
from virtualref.errors import CombineError


@dataclass(slots=True)
class Ruling:
    records: dict[int, Record] = field(default_factory=dict)  # new files, and old ones that lost a label, by id
    displacing: set[int] = field(default_factory=set)  # new files that took a label from an old one
    rejected: dict[int, CombineError] = field(default_factory=dict)


@dataclass(slots=True)
class _Claim:
    file: int
    cell: int
    rank: int
    variables: frozenset[str]


def settle(trial: Archive, new: Sequence[Record], earlier: Mapping[int, Record], on_conflict: OnConflict) -> Ruling:
    """Rank the cells of the `new` records, in the order given.

    `trial` holds them as if there were no conflict, and `earlier` has the rows that some of them replace.
    """
    ruling = Ruling({record.id: record for record in new})
    cells = Cells.of(trial)
    places = cells.places(range(len(cells.axes)))
    is_new = np.isin(cells.file, list(ruling.records))
    rows = np.flatnonzero(np.isin(places, places[is_new]))
    _, inverse, counts = np.unique(places[rows], return_inverse=True, return_counts=True)
    rows = rows[counts[inverse] > 1]
    if not len(rows):
        return ruling

    shaping = Shaping(trial.settings, trial.template)
    defining = {
        number: shaping.defining(trial.form(number)) for number in np.unique(trial.forms[cells.file[rows]]).tolist()
    }
    claims: dict[int, list[_Claim]] = defaultdict(list)
    wanted: dict[int, list[tuple[int, _Claim]]] = defaultdict(list)
    for row in rows.tolist():
        file = int(cells.file[row])
        claim = _Claim(file, int(cells.cell[row]), int(cells.rank[row]), defining[int(trial.forms[file])])
        if is_new[row]:
            wanted[file].append((row, claim))
        else:
            claims[int(places[row])].append(claim)

    # A changed file keeps the labels that it held, so it makes its claims before the newcomers.
    first = on_conflict != "replace"
    for record in sorted(new, key=lambda r: not (first and r.id in earlier and earlier[r.id].state == State.HELD)):
        decided = _decided(earlier.get(record.id), record) if first and wanted[record.id] else {}
        contests = [(row, claim, claims[int(places[row])]) for row, claim in wanted[record.id]]
        rivals = [
            (row, claim, other)
            for row, claim, others in contests
            for other in others
            if other.variables & claim.variables
        ]
        if on_conflict == "error" and (
            clash := next((rival for rival in rivals if rival[1].cell not in decided), None)
        ):
            ruling.rejected[record.id] = _held_by_another(trial, cells, *clash)
            del ruling.records[record.id]
            continue
        if on_conflict == "replace" and any(other.file not in ruling.records for _, _, other in rivals):
            ruling.displacing.add(record.id)
        for _, claim, others in contests:
            ranks = [other.rank for other in others]
            wins = on_conflict == "replace" and any(other.variables & claim.variables for other in others)
            claim.rank = decided.get(claim.cell, GONE)
            if claim.rank == GONE:
                claim.rank = max(ranks) + 1 if wins else min(ranks, default=1) - 1
            others.append(claim)
    _apply(trial, ruling, claims.values(), State.SUPERSEDED if on_conflict == "replace" else State.SKIPPED)
    return ruling


def _decided(old: Record | None, new: Record) -> dict[int, int]:
    """The ranks that a known file had for those of its cells whose fate was settled before."""
    if old is None or old.state == State.DROPPED:
        return {}
    if old.state != State.HELD and old.entry.source.digest != new.entry.source.digest:
        return {}
    known = [{key: at for at, key in enumerate(keys.tolist())} for keys in old.keys]
    ranks = old.ranks.reshape([len(keys) for keys in old.keys])
    decided = {}
    for cell, local in enumerate(np.ndindex(*map(len, new.keys))):
        before = tuple(positions.get(keys[at]) for positions, keys, at in zip(known, new.keys, local, strict=True))
        if None not in before:
            decided[cell] = int(ranks[before])
    return decided


def _apply(trial: Archive, ruling: Ruling, contests: Iterable[list[_Claim]], loser: State) -> None:
    """Write the ranks down. A file loses a cell once those above it have all its variables."""
    changes: dict[int, dict[int, int]] = defaultdict(dict)
    for claims in contests:
        covered: set[str] = set()
        for claim in sorted(claims, key=lambda claim: -claim.rank):
            if claim.variables <= covered:
                changes[claim.file][claim.cell] = GONE
            elif claim.file in ruling.records:
                changes[claim.file][claim.cell] = claim.rank
            covered |= claim.variables
    old = trial.records(np.array([file for file in changes if file not in ruling.records], np.int64))
    for record in [*(ruling.records[file] for file in changes if file in ruling.records), *old]:
        state = loser if record.id in ruling.records else State.SUPERSEDED
        ranks = record.ranks.copy()
        ranks[list(changes[record.id])] = list(changes[record.id].values())
        ruling.records[record.id] = record.released(state) if (ranks == GONE).all() else replace(record, ranks=ranks)


def _held_by_another(trial: Archive, cells: Cells, row: int, claim: _Claim, holder: _Claim) -> CombineError:
    url, other = trial.urls(np.array([claim.file, holder.file]))
    axes = zip(trial.settings.dims, cells.axes, cells.position[row], strict=True)
    label = ", ".join(f"{dim}={show(axis.keys[at], axis.kind)}" for dim, axis, at in axes)
    shared = sorted(claim.variables & holder.variables - {""})
    what = f"{', '.join(map(repr, shared[:3]))} at {label}" if shared else label
    return CombineError(
        f'cannot combine {url}: it has {what}, which {other} already holds. Pass on_conflict="replace" to take the '
        'new file or "skip" to keep the old one (--on-conflict). If the files differ in something else, pass label=.'
    )
