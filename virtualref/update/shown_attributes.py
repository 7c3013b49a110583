"""Keeping a dataset's attributes those of files that are in it.

Each variable and group has the attributes of the first active file that has it. A catalog stores no other file's
attributes, so when that file leaves, the next one is scanned for them.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from virtualref.model.semantic_attrs import ROUNDING, is_same
from virtualref.model.stored import Attrs
from virtualref.storage import Storage
from virtualref.table.file_table import FileTable
from virtualref.table.first_file import FirstFileMetadata, PinnedVariable, per_file_attrs
from virtualref.table.records import FileRecord
from virtualref.update.rescan import rescan


class _Owner(NamedTuple):
    """Something that has attributes: a variable, a group, or the labels of a combine dimension."""

    kind: Literal["variable", "group", "label"]
    path: str


def refresh_attributes(
    before: FileTable, after: FileTable, scanned: Mapping[int, FileRecord], storage: Storage
) -> FileTable:
    """Return a changed table with the attributes of the files that are now the first to have each variable and group.

    Parameters
    ----------
    before, after
        The table without the change, and with it.
    scanned
        By id, the records of the files that were scanned for the change, and so need no further scan.
    """
    earlier_firsts = _find_first_files(before) if before.template.is_current else {}
    changed = set(scanned)
    if before.settings == after.settings:
        changed -= _find_merely_touched(before, scanned, set(earlier_firsts.values()))
    outdated = {
        owner: file
        for owner, file in _find_first_files(after).items()
        if file in changed or earlier_firsts.get(owner) != file
    }
    if not outdated:
        return after
    unscanned = sorted(set(outdated.values()) - scanned.keys())
    records = {**scanned, **rescan(after, after.records(unscanned, tables=False), storage)}

    variables = dict(after.template.variables)
    groups = dict(after.template.groups)
    labels = dict(after.template.labels)
    for (kind, path), file in outdated.items():
        if file not in records:
            continue
        of_file = records[file].template
        if kind == "variable" and path in of_file.variables:
            attrs = _take_over_attrs(variables[path].attrs, of_file.variables[path].attrs)
            variables[path] = PinnedVariable(variables[path].dims, attrs)
        elif kind == "group" and path in of_file.groups:
            groups[path] = of_file.groups[path]
        elif kind == "label" and path in of_file.labels:
            labels[path] = _take_over_attrs(labels[path], of_file.labels[path])
    template = FirstFileMetadata(
        variables=variables,
        groups=groups,
        directions=after.template.directions,
        labels=labels,
        is_current=all(file in records for file in unscanned),  # if a scan has failed, the next change tries again
    )
    return after.extended([], template)


def _find_merely_touched(before: FileTable, scanned: Mapping[int, FileRecord], files: set[int]) -> set[int]:
    """Return the ids, among `files`, of the files that have given the same scan under a new stamp or URL.

    Their attributes stand, including those that imported references had added.
    """
    touched = set()
    for record in before.records(sorted(files & scanned.keys()), tables=False):
        old = record.source
        new = scanned[record.id].source
        if old.digest == new.digest and (old.url, old.stamp) != (new.url, new.stamp):
            touched.add(record.id)
    return touched


def _find_first_files(table: FileTable) -> dict[_Owner, int]:
    """Return the id of the first active file that has each variable, group and combine dimension."""
    firsts: dict[_Owner, int] = {}
    for number, file in table.first_files(table.active).items():
        schema = table.schema(number)
        owners = [_Owner("variable", path) for path in schema.variables]
        owners += [_Owner("group", path) for path in schema.groups]
        owners += [_Owner("label", dim) for dim in table.settings.dims]
        for owner in owners:
            firsts.setdefault(owner, file)
    return firsts


def _take_over_attrs(shown: Attrs, attrs: Attrs) -> Attrs:
    """Return the attributes to show when a file with `attrs` becomes the first, in place of those `shown` so far.

    Attributes that hold for that file alone are left out, and the rounding of the labels stays as it was.
    """
    per_file = per_file_attrs(attrs)
    taken = {
        name: value
        for name, value in attrs.items()
        if name != ROUNDING and (name not in per_file or is_same(value, shown.get(name)))
    }
    if ROUNDING in shown:
        taken[ROUNDING] = shown[ROUNDING]
    return taken
