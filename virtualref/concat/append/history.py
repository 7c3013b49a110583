"""What a known file keeps of its corrections and drops when it comes again: moved, grown, touched or rewritten."""

from typing import NamedTuple

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.segment import REMOVED, FileRecord, State
from virtualref.concat.settings import OnConflict
from virtualref.model.dimensions import is_index
from virtualref.model.source import Stamp


class Claimant(NamedTuple):
    """A file's new row, before conflicts are settled. The masks are by cell."""

    record: FileRecord
    is_open: np.ndarray  # where its rank is yet to be decided. Elsewhere `record` has the rank that it had
    was_settled: np.ndarray  # where a conflict over `variables` is no news
    variables: frozenset[str] = frozenset()
    origin: object = None  # shared by files that come from one archive, and have settled their conflicts there

    def settled(self, cell: int) -> frozenset[str]:
        return self.variables if self.was_settled[cell] else frozenset()


def claimant(
    old: FileRecord | None, new: FileRecord, align: Align, on_conflict: OnConflict, *, moved: bool, force: bool
) -> Claimant:
    nowhere = np.zeros(len(new.ranks), bool)
    if old is None:
        return Claimant(new, ~nowhere, nowhere)
    (ranks, is_old), variables = _old_ranks(old, new), align.defining(old.entry.schema)
    has_grown = align.defining(new.entry.schema) <= variables and _has_only_grown(old, new, is_old, align)
    if (moved or has_grown or _lacked_only_a_token(old, new)) and not force:
        kept = is_old
    elif on_conflict == "replace" or old.state == State.DROPPED:
        return Claimant(new, ~nowhere, nowhere)
    elif old.state == State.ACTIVE or new.entry.source.is_scan_of(old.entry.source):
        kept = is_old & (ranks != REMOVED)
    else:
        return Claimant(new, ~nowhere, nowhere)
    ranks = np.where(kept & (new.ranks != REMOVED), ranks, new.ranks)
    idle = State.SKIPPED if old.state == State.ACTIVE else old.state
    return Claimant(new.with_ranks(ranks, idle), ~kept, is_old, variables)


def _lacked_only_a_token(old: FileRecord, new: FileRecord) -> bool:
    """Format 1 has stamps that are only a size. Getting a token is no change of the file."""
    before, now = old.entry.source, new.entry.source
    return before.stamp == Stamp(now.stamp.size, "") and now.is_scan_of(before)


def _old_ranks(old: FileRecord, new: FileRecord) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of the new row: the rank that its labels had in the old one, and whether they were there."""
    places = []
    for before, now in zip(old.keys, new.keys, strict=True):
        positions = {key: at for at, key in enumerate(before.tolist())}
        places.append([positions.get(key, -1) for key in now.tolist()])
    shape, box = [len(keys) for keys in old.keys], np.ix_(*places)
    is_old = np.pad(np.ones(shape, bool), (0, 1))[box]  # -1 picks the padding
    return old.ranks.reshape(shape)[box].reshape(-1), is_old.reshape(-1)


def _has_only_grown(old: FileRecord, new: FileRecord, is_old: np.ndarray, align: Align) -> bool:
    """Whether it has all its old labels and more. Under label="index", its own coordinate must bear that out."""
    if not len(old.ranks) == is_old.sum() < len(new.ranks):
        return False
    for path, variable in new.entry.schema.variables.items():
        if is_index(path, variable) and variable.dims[0] in align.settings.dims:
            before, now = old.entry.values_of(path), new.entry.values_of(path)
            if before is not None and now is not None and not np.array_equal(before, now[: len(before)]):
                return False
    return True
