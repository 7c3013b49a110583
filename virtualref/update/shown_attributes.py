"""Keeping a dataset's attributes those of files that are in it.

Each variable and group has the attributes of the first active file that has it. A catalog stores no other file's, so
when that file leaves, the next one is scanned for them.
"""

from collections.abc import Mapping

from virtualref.model.semantic_attrs import ROUNDING, is_same
from virtualref.model.stored import Attrs
from virtualref.storage import Storage
from virtualref.table.file_table import FileTable, Table
from virtualref.table.first_file import FirstFileMetadata, PinnedVariable, per_file_attrs
from virtualref.table.records import FileRecord
from virtualref.update.rescan import rescan

Owner = tuple[str, str]  # "variable", "group" or "label", and its path


def refresh_attributes(before: FileTable, after: Table, scanned: Mapping[int, FileRecord], storage: Storage) -> Table:
    """Return the table with the attributes of its present first files, of which some may have just been `scanned`."""
    was = _first_files(before) if before.template.is_current else {}
    changed = set(scanned)
    if before.settings == after.settings:
        changed -= _merely_touched(before, scanned, set(was.values()))
    outdated = {owner: file for owner, file in _first_files(after).items() if file in changed or was.get(owner) != file}
    if not outdated:
        return after
    unscanned = sorted(set(outdated.values()) - scanned.keys())
    records = {**scanned, **rescan(after, after.records(unscanned, tables=False), storage)}
    template = after.template
    variables = dict(template.variables)
    groups = dict(template.groups)
    labels = dict(template.labels)
    for (kind, path), file in outdated.items():
        theirs = records[file].template if file in records else FirstFileMetadata()
        if kind == "variable" and path in theirs.variables:
            attrs = _taking_over(variables[path].attrs, theirs.variables[path].attrs)
            variables[path] = PinnedVariable(variables[path].dims, attrs)
        elif kind == "group" and path in theirs.groups:
            groups[path] = theirs.groups[path]
        elif kind == "label" and path in theirs.labels:
            labels[path] = _taking_over(labels[path], theirs.labels[path])
    is_current = all(file in records for file in unscanned)  # if not, the next change tries again
    return after.extended([], FirstFileMetadata(variables, groups, template.directions, labels, is_current))


def _merely_touched(before: FileTable, scanned: Mapping[int, FileRecord], files: set[int]) -> set[int]:
    """Return those of some files that have the same scan under a new stamp or URL.

    Their attributes stand, and with them those that imported references had added.
    """
    touched = set()
    for old in before.records(sorted(files & scanned.keys()), tables=False):
        was = old.source
        now = scanned[old.id].source
        if was.digest == now.digest and (was.url, was.stamp) != (now.url, now.stamp):
            touched.add(old.id)
    return touched


def _first_files(table: FileTable) -> dict[Owner, int]:
    firsts: dict[Owner, int] = {}
    for number, file in table.first_files(table.active).items():
        schema = table.schema(number)
        for kind, paths in (("variable", schema.variables), ("group", schema.groups), ("label", table.settings.dims)):
            for path in paths:
                firsts.setdefault((kind, path), file)
    return firsts


def _taking_over(shown: Attrs, attrs: Attrs) -> Attrs:
    """Return another file's attributes, less those that hold for it alone, and with the rounding of the labels kept."""
    per_file = per_file_attrs(attrs)
    agreed = {
        name: value
        for name, value in attrs.items()
        if name != ROUNDING and (name not in per_file or is_same(value, shown.get(name)))
    }
    return agreed | {ROUNDING: shown[ROUNDING]} if ROUNDING in shown else agreed
