"""Which files an append has to consider. A table has one record for each file, so two mentions of one must be one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from virtualref.errors import CombineError, ScanError, VirtualRefError
from virtualref.formats.imported import IMPORTED
from virtualref.formats.scan import narrow
from virtualref.model.chunks import IN_SOURCE
from virtualref.model.source import Stamp
from virtualref.model.stored import Scan, is_named
from virtualref.storage.access import Storage
from virtualref.table.cells import is_live
from virtualref.table.file_table import FileTable
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.keywords import OnConflict
from virtualref.table.records import FileRecord, LabelledScan, State
from virtualref.table.settings import Settings
from virtualref.update.imports.records import find_renewals, imported_files, schemas_from_references
from virtualref.update.imports.scans import CheckedImport, ReferencesMismatch
from virtualref.update.result import AppendResult
from virtualref.update.spellings import as_first_spelled

# A name, and what is there: a file with its stamp, references as a scan for each of their files, or neither.
Found = tuple[str, Stamp | Sequence[Scan] | VirtualRefError]


def resolve(
    found: Iterable[Found], table: FileTable, storage: Storage, on_conflict: OnConflict = "error", force: bool = False
) -> tuple[dict[str, Stamp | Scan], AppendResult]:
    """Return by URL each new or changed file's scan, or its stamp if it needs one; and what became of the others."""
    result = AppendResult()
    sources = as_first_spelled(_one_for_each_file(found, table.settings, storage, result), table, storage)
    scans = {url: scan for url, scan in sources.items() if isinstance(scan, Scan)}
    known = table.find(scans)
    recorded = dict(zip(known, table.stamps(np.array(list(known.values()), np.int64)), strict=True))
    imported = imported_files(table, list(known))
    differing = set()  # the files whose record must be replaced even if it has their stamp

    group = table.settings.group
    for url, scan in list(scans.items()):
        if group and scan.group != group and (force or url not in known):
            result.rejected[url] = CombineError(
                f"cannot add references of the group '/{scan.group}' of {url} to a dataset of the group '/{group}'. "
                "Pass the file itself, or combine the groups separately."
            )
            del sources[url], scans[url]

    # References may describe an older version of a file, or other parts of it. Such ones must not replace a record.
    may_displace = on_conflict == "replace" and len(table) > 0
    scans = {url: scan for url, scan in scans.items() if url in known or may_displace}
    now = storage.stamps(url for url, scan in scans.items() if scan.source.stamp != recorded.get(url))
    for url, scan in scans.items():
        stamp = now.get(url, scan.source.stamp)
        try:
            if url in known and not force and _adds_to_record(table, known[url], scan):
                differing.add(url)
            if url not in known and isinstance(stamp, FileNotFoundError):
                raise ScanError(f"cannot add {url} with on_conflict='replace': it no longer exists. Leave it out.")
        except (CombineError, ScanError) as error:
            result.rejected[url] = error
            del sources[url]
            continue
        is_checked = isinstance(scan, CheckedImport)
        is_unchecked = scan.source.format == IMPORTED and not is_checked
        is_outdated = not is_checked and stamp != scan.source.stamp and (url in known or isinstance(stamp, Stamp))
        if is_outdated or (url in known and is_unchecked):
            sources[url] = stamp if isinstance(stamp, Stamp) else recorded.get(url, scan.source.stamp)
        elif url in imported and table.records([imported[url]], tables=False)[0].source.digest != scan.source.digest:
            differing.add(url)

    if not force and schemas_from_references(table):
        stamps = {url: stamp for url, stamp in sources.items() if isinstance(stamp, Stamp)}
        for url, renewal in find_renewals(stamps, table, storage).items():
            if isinstance(renewal, VirtualRefError):
                result.rejected[url] = renewal
                del sources[url]
            else:
                sources[url] = renewal
                differing.add(url)

    is_unchanged = np.zeros(len(sources), bool) if force else _have_recorded_stamps(sources, table)
    if differing:
        is_unchanged &= np.array([url not in differing for url in sources], bool)
    result.unchanged.extend(compress(sources, is_unchanged.tolist()))
    return dict(compress(sources.items(), (~is_unchanged).tolist())), result


def _one_for_each_file(
    found: Iterable[Found], settings: Settings, storage: Storage, result: AppendResult
) -> dict[str, Stamp | Scan]:
    """Merge the mentions of each file, and put what cannot be taken among the result's rejections."""
    sources: dict[str, Stamp | Scan] = {}
    mismatches = {}
    for name, item in found:
        if isinstance(item, Stamp) and name not in sources:
            sources[name] = item
            continue
        if isinstance(item, ReferencesMismatch):
            mismatches[name] = item
            continue
        try:
            if isinstance(item, VirtualRefError):
                raise item
            many = {name: item} if isinstance(item, Stamp) else _narrowed(item, settings.group or "")
            sources |= {
                url: _one_of(url, sources[url], new, settings, storage) if url in sources else new
                for url, new in many.items()
            }
        except VirtualRefError as error:
            sources.pop(name, None)
            result.rejected[name] = error
    result.rejected.update({url: error for url, error in mismatches.items() if url not in sources})
    return sources


def _have_recorded_stamps(sources: Mapping[str, Stamp | Scan], table: FileTable) -> np.ndarray:
    (files, at) = table.matching("url", list(sources))
    stamps = list(map(source_stamp, sources.values()))
    found = np.zeros(len(sources), bool)
    found[at] = table.has_stamps(files, [stamps[position] for position in at.tolist()])
    return found


def source_stamp(source: Stamp | Scan) -> Stamp:
    return source if isinstance(source, Stamp) else source.source.stamp


def emptying(table: FileTable, records: Sequence[FileRecord]) -> dict[str, CombineError]:
    """Refuse each known file that comes in another format without its variables, as when references renamed them."""
    known = table.find(record.url for record in records)
    refused = {}
    for record in records:
        if record.url not in known:
            continue
        schema = table.schema(table.schemas[known[record.url]])
        if schema.format != record.schema.format and (lost := _lost_variables(table, known[record.url], record)):
            refused[record.url] = CombineError(
                f"cannot combine {record.url}: it had {lost[:5]} ({schema.format}), but a scan finds "
                f"{list(record.schema.variables)[:5]}. If references gave it other names, or were of one group, append "
                "new references, or start a new catalog with rename= (--rename) or group= (--group). force=True "
                "(--force) takes the scan, and loses the earlier variables."
            )
    return refused


def _lost_variables(table: FileTable, file: int, new: FileRecord) -> list[str]:
    """Return the data variables that a file's new record must have and lacks.

    Of an imported file that is each one, with the packing that the references gave it. Of any other it is at least one.
    """
    (old,) = table.records([file])
    scanned = new.schema.variables
    is_prepared_anew = old.source.scope.preparation != new.source.scope.preparation
    renamed = {variable.dataset for variable in scanned.values()}
    is_imported = old.schema.format == IMPORTED and old.state == State.ACTIVE
    data = [path for path, variable in old.schema.variables.items() if variable.role == "data"]

    def is_kept(path: str) -> bool:
        variable = old.schema.variables[path]
        if is_named(path, (*table.settings.drop_variables, *table.settings.dims)):
            return True
        if path in scanned:
            return not (is_imported and variable.is_recoded) or scanned[path].is_recoded or is_prepared_anew
        if is_imported:
            return not len(old.tables[path]) or (is_prepared_anew and variable.dataset in renamed)
        return variable.dataset in renamed

    lost = [path for path in data if not is_kept(path)]
    return lost if is_imported or lost == data else []


def _narrowed(scans: Sequence[Scan], group: str) -> Mapping[str, Stamp | Scan]:
    found = {}
    blank = FirstFileMetadata()
    for scan in scans:
        part = narrow(scan, group)
        if part is not scan and isinstance(part, LabelledScan) and part.origin:  # whose paths no longer apply
            part = replace(part, origin=blank)
        found[part.source.url] = part
    return found


def _one_of(url: str, earlier: Stamp | Scan, later: Stamp | Scan, settings: Settings, storage: Storage) -> Stamp | Scan:
    """Of two mentions of one file, the one that has all of the other. Raises CombineError if neither has."""
    _check_same_group(url, *(one.group if isinstance(one, Scan) else settings.group or "" for one in (earlier, later)))
    if isinstance(earlier, Stamp) or isinstance(later, Stamp):
        # The file itself has all that any scan of it has, but not the labels and the names that references gave it.
        for mention in (earlier, later):
            if isinstance(mention, CheckedImport) and mention.is_whole:
                return mention
        return later if isinstance(later, Stamp) else earlier
    if earlier.source.stamp != later.source.stamp:
        return earlier if storage.stamps([url])[url] == earlier.source.stamp else later
    for kept, other in ((later, earlier), (earlier, later)):
        if _has_data_of(kept, other, settings) and _has_cells_of(kept, other):
            return kept
    raise _other_parts(url)


def _adds_to_record(table: FileTable, file: int, scan: Scan) -> bool:
    """Whether a scan has more of a known file than its record. Raises CombineError if each has what the other lacks."""
    (record,) = table.records([file], tables=False)
    _check_same_group(scan.source.url, table.group_of(record.schema), scan.group)
    source = record.source
    if source.stamp != scan.source.stamp or source.digest == scan.source.digest or record.state != State.ACTIVE:
        return False
    (record,) = table.records([file])
    recorded = Scan({path: record.stored(path) for path in record.schema.variables}, {})
    if _has_data_of(recorded, scan, table.settings):
        return False
    if not _has_data_of(scan, recorded, table.settings):
        raise _other_parts(scan.source.url)
    return True


def _check_same_group(url: str, one: str, other: str) -> None:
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
    ignored = (*settings.drop_variables, *settings.dims)
    paths = [path for path, array in other.arrays.items() if array.role == "data" and not is_named(path, ignored)]
    # Kerchunk gives two groups' variables the same names
    own = _data_offsets(kept)
    wanted = _data_offsets(other)
    return all(path in kept.arrays for path in paths) and not (own and wanted and own.isdisjoint(wanted))


def _data_offsets(scan: Scan) -> set[int]:
    tables = [array.table for array in scan.arrays.values() if array.role == "data"]
    return {at for t in tables for at in (t.offset if t.place is None else t.offset[t.place == IN_SOURCE]).tolist()}


def _has_cells_of(kept: Scan, other: Scan) -> bool:
    if not isinstance(kept, LabelledScan):
        return True
    labels, cells = (other.labels, other.cells) if isinstance(other, LabelledScan) else ({}, None)
    if not all(np.array_equal(kept.labels[dim].keys, labels[dim].keys) for dim in kept.labels.keys() & labels.keys()):
        return False
    if kept.cells is None or is_live(kept.cells.priority).all():
        return True
    if cells is None or list(labels) != list(kept.labels):
        return False
    lost = ~is_live(kept.cells.cut(cells.edges).priority)
    return not is_live(cells.cut(kept.cells.edges).priority[lost]).any()
