"""Noticing that a forced append has brought back a file, but not the file that may have corrected it.

A drop of labels erases which file had won a conflict there. What the records still show is that another file has the
same variable at the same label, and that it would have won by arriving later, by its age or by `prefer`.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from virtualref.errors import Wording, count, options
from virtualref.errors.remedy import single_line
from virtualref.table.align import Align
from virtualref.table.cells import Removal, is_live
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.table.prefer import is_preferred
from virtualref.table.records import FileRecord
from virtualref.update.result import AppendResult


def describe_dropped_corrections(before: FileTable, after: FileTable, result: AppendResult) -> Iterator[str]:
    """Yield a notice if a forced append has restored labels of a file whose possible correction is still dropped."""
    restored = list(before.find([*result.added, *result.replaced]).values())
    pairs = sorted(_find_dropped_rivals(after, restored))
    if not pairs:
        return
    files = sorted({file for pair in pairs for file in pair})
    records = {record.id: record for record in after.records(files, tables=False)}
    corrections = {}
    for file, rival in pairs:
        if _may_correct(records[rival], records[file], after.settings.prefer):
            corrections[records[file].url] = records[rival].url
    if not corrections:
        return
    (url, correction), *others = corrections.items()
    fact = f"{url} is back at labels for which {correction} may be a correction, and that file is still dropped"
    if others:
        fact += f". The same holds for {count(len(others), 'more file')}"
    forcing = options(force=True, on_conflict="replace")
    yield single_line(Wording(fact, ". To restore a correction, append its file with ", forcing))


def _find_dropped_rivals(table: FileTable, files: list[int]) -> set[tuple[int, int]]:
    """Return the pairs of one of these files and another file that has one of its variables at a dropped label."""
    is_dropped = np.isin(table.boxes().priority, (Removal.RETIRED, Removal.LABEL_DROPPED))
    has_labels = all(all(schema.label_types) for schema in table.active_schemas.values())
    if not (files and has_labels and is_dropped.any()):
        return set()
    try:
        placement = Placement.of(table, is_dropped)
    except ValueError:  # the dropped labels have no common order with those of the dataset
        return set()
    boxes = placement.boxes
    align = Align(table.settings, table.template)

    def variables(row: int) -> frozenset[str]:
        """Return the data variables that are written in one block."""
        schema = table.schema(int(table.schemas[boxes.file[row]]))
        return align.defining(schema) - boxes.absences[boxes.absent[row]]

    dropped_rows = defaultdict(list)  # by place
    for row in np.flatnonzero(~is_live(boxes.priority)).tolist():
        dropped_rows[placement.interval[row].tobytes()].append(row)
    pairs = set()
    for row in np.flatnonzero(is_live(boxes.priority) & np.isin(boxes.file, files)).tolist():
        for rival_row in dropped_rows.get(placement.interval[row].tobytes(), ()):
            if variables(row) & variables(rival_row):
                pairs.add((int(boxes.file[row]), int(boxes.file[rival_row])))
    return pairs


def _may_correct(rival: FileRecord, record: FileRecord, prefer: tuple[str, ...]) -> bool:
    """Return whether a rival could have won a conflict with a file, and is not merely a copy of it."""
    if rival.source.checksum and rival.source.checksum == record.source.checksum:
        return False
    preference = is_preferred(prefer, rival.url, record.url)
    if preference is not None:
        return preference
    arrived_later = rival.id > record.id
    return arrived_later or (rival.modified or 0) > (record.modified or 0)
