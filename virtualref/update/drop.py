"""Taking labels or files out of a file table. It remembers them, so that they do not come back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from virtualref.errors import CombineError
from virtualref.formats.recheck import reader_for
from virtualref.model.chunks import Ints
from virtualref.model.source import Stamp
from virtualref.storage import Storage
from virtualref.storage.evidence import unmarked
from virtualref.table.cells import Removal
from virtualref.table.file_table import FileTable, Table
from virtualref.table.records import FileRecord, State
from virtualref.update.checks.losses import find_losses
from virtualref.update.checks.tolerance import find_tolerance_error
from virtualref.update.history.decisions import Decider, forgotten, with_decisions
from virtualref.update.history.returning import Returning
from virtualref.update.rejections import leave_out
from virtualref.update.rescan import rescan
from virtualref.update.shown_attributes import refresh_attributes
from virtualref.update.stepping_in import step_in

_OUTLAST_THE_FILE = (Removal.RETIRED, Removal.LABEL_DROPPED)  # these still hold if a dropped file comes back


class Dropped(NamedTuple, Generic[Table]):
    table: Table
    files: list[str]  # the URLs of the files that were taken out, wholly or in part
    restored: list[str]  # and of those that have taken their place


def retire(table: Table, records: Sequence[FileRecord], storage: Storage) -> Dropped[Table]:
    """Store records from which retention has taken labels. That is not about values, so none are read."""
    pruned = [with_decisions(record, record.decisions) if record.decisions else record for record in records]
    return _finished(table, pruned, _active_urls(table, records), [], storage)


def drop_labels(table: Table, records: Sequence[FileRecord], storage: Storage) -> Dropped[Table]:
    """Store records from which labels were dropped by name, with hashes of the values that their files have there."""
    decider = Decider(table, storage)
    hashed = [decider.completed(record, has_tables=table.states[record.id] == State.ACTIVE) for record in records]
    return _finished(table, hashed, _active_urls(table, records), [], storage)


def drop_files(table: Table, files: Ints, storage: Storage) -> Dropped[Table]:
    """Drop files by name. One that has changed since it was appended is dropped as it is now."""
    known = [record for record in table.records(files) if record.url and not record.schema.is_empty]
    changed = _changed(known, storage)
    records = [record for record in known if record.id in changed or _without_file(record) is not record]
    unreadable = [record for record in records if record.id in changed or record.state != State.ACTIVE]
    present = rescan(table, unreadable, storage, changed_too=True)
    decider = Decider(table, storage)
    dropped = []
    for old in records:
        new = present.get(old.id)
        if old.id in changed and new is not None:
            kept = Returning(old, new, decider, storage).regions_with(_OUTLAST_THE_FILE)
            new = replace(new, cells=new.cells.painted(kept), retired=old.retired)
            dropped.append(decider.completed(_without_file(new)))
        elif (record := _without_file(old)) is not old:
            dropped.append(decider.completed(record, has_tables=old.state == State.ACTIVE, present=new))
    vacating = [record for record in records if record.state == State.ACTIVE]
    return _finished(table, dropped, [record.url for record in dropped], vacating, storage)


def forget_files(table: Table, files: Ints, storage: Storage) -> Dropped[Table]:
    """Take out files that no longer exist. They come in again if they return."""
    records = table.records(files, tables=False)
    return _finished(table, list(map(forgotten, records)), [record.url for record in records], records, storage)


def _changed(records: Sequence[FileRecord], storage: Storage) -> set[int]:
    """Return the ids of the files that exist with another stamp than their record has."""
    stamps = storage.stamps(record.url for record in records if record.url)
    return {
        record.id
        for record in records
        if isinstance(stamp := stamps.get(record.url), Stamp) and stamp != unmarked(record.source.stamp)
    }


def _without_file(record: FileRecord) -> FileRecord:
    """Return the record with all of it dropped, or the very same object if that changes nothing."""
    cells = record.cells
    priority = np.where(np.isin(cells.priority, _OUTLAST_THE_FILE), cells.priority, np.int32(Removal.FILE_DROPPED))
    if (priority == cells.priority).all() and record.state != State.ACTIVE:
        return record
    return record.with_cells(cells._replace(priority=priority), State.DROPPED)


def _active_urls(table: FileTable, records: Sequence[FileRecord]) -> list[str]:
    return [record.url for record in records if table.states[record.id] == State.ACTIVE]


def _finished(
    table: Table, records: Sequence[FileRecord], urls: list[str], vacating: Sequence[FileRecord], storage: Storage
) -> Dropped[Table]:
    """Store the records, and let the files that the `vacating` ones had beaten step in."""
    if not records:
        return Dropped(table, [], [])
    restored = step_in(table.extended(records), vacating, storage)
    reader = reader_for(storage)
    if error := find_tolerance_error(table, restored.table, (), reader):
        raise CombineError(f"nothing was dropped: {error}")
    for loss in find_losses(table, restored.table, list(restored.records), reader):
        raise CombineError(
            f"nothing was dropped: {loss.path!r} would have gaps, and so become {loss.dtype}, but in {loss.url} "
            f"{loss.cause}. Drop whole releases, or first append with {leave_out(loss.path)}."
        )
    after = refresh_attributes(table, restored.table, restored.records, storage)
    return Dropped(after, urls, [*restored.result.added, *restored.result.replaced])
