"""Scans that come ready-made, as references. An archive has one row for each file, so two of one file must be one."""

from dataclasses import replace

import numpy as np

from virtualref.concat.append.arrival import Arrival, Incoming
from virtualref.concat.segment import REMOVED
from virtualref.concat.settings import Settings
from virtualref.concat.table import FileTable
from virtualref.errors import CombineError
from virtualref.formats import narrow
from virtualref.formats.imported import IMPORTED
from virtualref.model.chunks import IN_SOURCE
from virtualref.model.stored import Scan, is_named
from virtualref.storage import Storage


def one_of(earlier: Incoming, later: Incoming, settings: Settings, storage: Storage) -> Incoming:
    """Of two scans of one file, the one that has all of the other. Raises CombineError if neither has."""
    url = later.scan.source.url
    check_same_group(url, earlier.scan.group, later.scan.group)
    if earlier.scan.source.stamp != later.scan.source.stamp:
        return earlier if storage.stamps([url])[url] == earlier.scan.source.stamp else later
    for kept, other in ((later, earlier), (earlier, later)):
        if _has_data_of(kept.scan, other.scan, settings) and _has_cells_of(kept, other):
            return kept
    raise _other_parts(url)


def of_group(scan: Scan, group: str) -> Scan:
    """An export of one group has lost that group's name, so imported references that lack it are taken for it."""
    if scan.source.format == IMPORTED and group not in scan.groups and not scan.group:
        return replace(scan, group=group)
    return narrow(scan, group)


def adds_to_row(table: FileTable, file: int, scan: Scan) -> bool:
    """Whether a scan has more of a known file than its row. Raises CombineError if each has what the other lacks."""
    (entry,) = table.entries(np.array([file]), tables=False)
    check_same_group(scan.source.url, table.group_of(entry.schema), scan.group)
    if entry.source.stamp != scan.source.stamp or entry.source.digest == scan.source.digest:
        return False
    (entry,) = table.entries(np.array([file]))
    if entry.tables is None:
        return False
    active = Scan({path: entry.stored(path) for path in entry.schema.variables}, {})
    if _has_data_of(active, scan, table.settings):
        return False
    if not _has_data_of(scan, active, table.settings):
        raise _other_parts(scan.source.url)
    return True


def unlike_its_import(table: FileTable, file: int, arrival: Arrival) -> CombineError | None:
    """References may give variables other names or groups than their file does. A scan must not empty those."""
    schema, scanned = table.schema(table.schemas[file]), arrival.entry.schema.variables
    if schema.format != IMPORTED:
        return None
    data = [path for path, variable in schema.variables.items() if variable.role == "data"]
    if not data or any(path in scanned or is_named(path, table.settings.drop_variables) for path in data):
        return None
    return CombineError(
        f"cannot combine {arrival.url}: it was imported with {data[:5]}, but a scan finds {list(scanned)[:5]}. If the "
        "references were of one group, add them to a new catalog with that group= (--group). force=True (--force) "
        "takes the scan, and loses the imported variables."
    )


def check_same_group(url: str, one: str, other: str) -> None:
    if one != other:
        raise CombineError(
            f"cannot add {url} twice, for its groups '/{one}' and '/{other}': a dataset takes one group of each file. "
            "Combine the groups separately, or pass the file itself, without a group, for the whole tree."
        )


def _other_parts(url: str) -> CombineError:
    return CombineError(
        f"cannot add {url} twice: two sets of references each refer to other parts of it. Pass that file itself in "
        "their place, with force=True (--force) if a catalog has it."
    )


def _has_data_of(kept: Scan, other: Scan, settings: Settings) -> bool:
    paths = [
        path
        for path, array in other.arrays.items()
        if array.role == "data" and not is_named(path, (*settings.drop_variables, *settings.dims))
    ]
    own, wanted = _data_offsets(kept), _data_offsets(other)  # Kerchunk gives two groups' variables the same names
    return all(path in kept.arrays for path in paths) and not (own and wanted and own.isdisjoint(wanted))


def _data_offsets(scan: Scan) -> set[int]:
    tables = [array.table for array in scan.arrays.values() if array.role == "data"]
    return {at for t in tables for at in (t.offset if t.place is None else t.offset[t.place == IN_SOURCE]).tolist()}


def _has_cells_of(kept: Incoming, other: Incoming) -> bool:
    for dim in kept.labels.keys() & other.labels.keys():
        if not np.array_equal(kept.labels[dim].keys, other.labels[dim].keys):
            return False
    if kept.ranks is None or (kept.ranks != REMOVED).all():
        return True
    same_shape = other.ranks is not None and kept.ranks.shape == other.ranks.shape
    return same_shape and not ((kept.ranks == REMOVED) & (other.ranks != REMOVED)).any()
