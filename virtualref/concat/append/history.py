"""What a known file keeps of its corrections and drops when it comes again: moved, grown, touched or rewritten."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.cells import REMOVED
from virtualref.concat.conflicts import Candidate
from virtualref.concat.records import FileRecord, State
from virtualref.concat.settings import OnConflict
from virtualref.errors import ReadError
from virtualref.model.chunks import Ints
from virtualref.model.dimensions import is_index
from virtualref.model.source import Source, Stamp
from virtualref.read import Reader


def candidate(
    old: FileRecord | None,
    new: FileRecord,
    align: Align,
    on_conflict: OnConflict,
    force: bool,
    reader: Reader,
    *,
    is_renewed: bool = False,
) -> Candidate:
    """`is_renewed` says that the settings have changed since the old record was made."""
    count = new.cells.priority.size
    as_new = Candidate(new, [True] * count, [frozenset()] * count)
    if old is None or old.schema.is_empty or new.schema.is_empty:
        return as_new
    positions = [_positions(before.keys, now.keys) for before, now in zip(old.labels, new.labels, strict=True)]
    # Cut the new cells so that each box lay within one old box, or is wholly new.
    old_boxes = (edges.searchsorted(at, "right") for edges, at in zip(old.cells.edges, positions, strict=True))
    cells = new.cells.cut(np.flatnonzero(np.diff(boxes)) + 1 for boxes in old_boxes)
    corners = [at[edges[:-1]] for at, edges in zip(positions, cells.edges, strict=True)]
    before = old.cells.like([np.maximum(at, 0) for at in corners], cells.edges)
    is_old = reduce(np.logical_and.outer, [at >= 0 for at in corners])
    variables, declared = align.defining(old.schema), align.defining(new.schema)
    # A file that is not active was not scanned again for new settings, so it may have had its variables by other names.
    is_renewed = is_renewed or (old.state != State.ACTIVE and old.schema.scope != new.schema.scope)
    variables |= declared if is_renewed else set()
    lacked = zip(before.lacking(), is_old.ravel().tolist(), strict=True)
    had = np.array([variables - absent if was_there else frozenset() for absent, was_there in lacked])
    has = np.array([declared - absent for absent in cells.lacking()])
    gains = ~(has <= had).reshape(is_old.shape)

    has_more = old.lengths != new.lengths or bool(gains.any() and (had <= has).all())  # labels, or fields
    has_grown = has_more and declared <= variables and _keeps_its_labels(old, new, positions, align)
    keeps_all = (old.url != new.url or has_grown or _lacked_only_a_token(old, new)) and not force
    keeps_active = old.state == State.ACTIVE or (old.state != State.DROPPED and _has_same_scan(old, new, reader))
    if not keeps_all and (on_conflict == "replace" or not keeps_active):
        return as_new
    kept = is_old & ((keeps_all & ~gains) | (before.priority != REMOVED))
    cells = cells._replace(priority=np.where(kept & (cells.priority != REMOVED), before.priority, cells.priority))
    record = new.with_cells(cells, State.SKIPPED if old.state == State.ACTIVE else old.state)
    return Candidate(replace(record, cells=cells), (~kept).ravel().tolist(), had.tolist())


def _positions(before: np.ndarray, now: np.ndarray) -> Ints:
    """Where each label was in the old file, or -1."""
    positions = {key: at for at, key in enumerate(before.tolist())}
    return np.array([positions.get(key, -1) for key in now.tolist()])


def _has_same_scan(old: FileRecord, new: FileRecord, reader: Reader) -> bool:
    if old.source.scope == new.source.scope:
        return new.source.is_scan_of(old.source)
    return is_unchanged(old, new.source, reader)


def is_unchanged(old: FileRecord, now: Source, reader: Reader) -> bool:
    """Whether all that a record has still holds of a file, which was scanned again under other settings."""
    try:
        return reader.current_stamp(replace(old.source, url=now.url), now.stamp) == now.stamp
    except ReadError:
        return False


def _lacked_only_a_token(old: FileRecord, new: FileRecord) -> bool:
    """A stamp may have been only a size. Getting a token is no change of the file."""
    return old.source.stamp == Stamp(new.source.stamp.size, "") and new.source.is_scan_of(old.source)


def _keeps_its_labels(old: FileRecord, new: FileRecord, positions: Sequence[Ints], align: Align) -> bool:
    """Whether it has all its old labels. Under label="index", its own coordinate must bear that out."""
    if tuple(int((at >= 0).sum()) for at in positions) != old.lengths:
        return False
    for path, variable in new.schema.variables.items():
        if is_index(path, variable) and variable.dims[0] in align.settings.dims:
            before, now = old.values_of(path), new.values_of(path)
            if before is not None and now is not None and not np.array_equal(before, now[: len(before)]):
                return False
    return True
