"""What becomes of a record that came from references when an append names its file, at its old URL or a new one."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from virtualref.errors import ScanError, VirtualRefError
from virtualref.formats.comparison.verdicts import Age
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import IMPORTED, is_digest_of_scan
from virtualref.formats.pool import ScanOutcome, scan_files
from virtualref.formats.scan import scan_file
from virtualref.formats.sidecars import changed_sidecars
from virtualref.model.chunks import Ints
from virtualref.model.layout import PACKING
from virtualref.model.source import Scope, Stamp
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.storage import Storage, urls
from virtualref.storage.sidecars import SidecarFinder
from virtualref.table.attributes import with_meaning
from virtualref.table.file_table import FileTable
from virtualref.table.labels import Labels
from virtualref.table.records import FileRecord, State
from virtualref.update.identity import has_same_bytes
from virtualref.update.imports.scans import CheckedImport, Import, ReferencesMismatch
from virtualref.update.sidecars import recorded_sidecars

Renewal = Stamp | Scan | VirtualRefError  # a stamp asks for a plain scan

_REMEDY = "Append it with force=True (--force) to take the file as it is."


def schemas_from_references(table: FileTable) -> list[int]:
    """Return the active schemas that a plain scan would not give: the imported ones, and those that leave out more."""
    dropped = set(table.settings.scan_options.scope.dropped)
    return [
        number
        for number, schema in table.active_schemas.items()
        if schema.format == IMPORTED or any(path.startswith("/") for path in set(schema.scope.dropped) - dropped)
    ]


def has_imports(table: FileTable) -> bool:
    return any(schema.format == IMPORTED for schema in table.active_schemas.values())


def imported_files(table: FileTable, urls: Sequence[str]) -> dict[str, int]:
    """Return by URL those of some files that are active and have a record of the format "imported"."""
    if not urls or not has_imports(table):
        return {}
    return {
        url: file
        for url, file in table.find(urls).items()
        if table.states[file] == State.ACTIVE and table.schema(table.schemas[file]).format == IMPORTED
    }


def find_renewals(stamps: Mapping[str, Stamp], table: FileTable, storage: Storage) -> dict[str, Renewal]:
    """Return what to record of those of some files whose plain scan would lose what references made of them."""
    active = table.active
    presented = active[np.isin(table.schemas[active], schemas_from_references(table))]
    known = table.find(stamps)
    arrived = {url: stamp for url, stamp in stamps.items() if url not in known}
    unnamed = np.setdiff1d(presented, list(known.values()))
    return {
        **_touched_subsets(stamps, known, presented, table, storage),
        **_renewed_imports(stamps, table, storage),
        **_moved(arrived, unnamed, table, storage),
    }


def _touched_subsets(
    stamps: Mapping[str, Stamp], known: Mapping[str, int], presented: Ints, table: FileTable, storage: Storage
) -> dict[str, Scan]:
    """Scan each file that has a new stamp without the variables that its references left out, if it is the same."""
    files = np.array(list(known.values()), np.int64)
    has_stamp = np.array(table.has_stamps(files, [stamps[url] for url in known]), bool)
    is_touched = ~has_stamp & np.isin(files, presented)
    scans = {}
    for record in table.records(files[is_touched], tables=False):
        if record.source.format != IMPORTED and (scan := _restamped(record, table, storage)):
            scans[record.url] = scan
    return scans


def _moved(arrived: Mapping[str, Stamp], files: Ints, table: FileTable, storage: Storage) -> dict[str, Scan]:
    """Return each file at a new URL that is one of the table's `files`, as its record presents it."""
    if not arrived or not len(files):
        return {}
    sizes = {stamp.size for stamp in arrived.values()}
    files = files[[stamp.size in sizes for stamp in table.stamps(files)]]
    scopes: dict[int, set[Scope]] = defaultdict(set)  # by size
    for file, stamp in zip(files.tolist(), table.stamps(files), strict=True):
        scopes[stamp.size].add(table.schema(table.schemas[file]).scope)

    moved = {}
    taken: set[int] = set()
    for url, stamp in arrived.items():
        for scope in scopes[stamp.size]:
            scan = _scan_in_scope(url, scope, table, storage)
            if scan is None:
                continue
            alike = np.intersect1d(table.matching("digest", [scan.source.digest])[0], files)
            if record := _record_that_left(scan, alike, taken, table, storage):
                taken.add(record.id)
                moved[url] = _as_recorded(scan, record, table)
                break
    return moved


def _record_that_left(
    scan: Scan, files: Ints, taken: Collection[int], table: FileTable, storage: Storage
) -> FileRecord | None:
    """Return the one of some files that has a scan's bytes and is gone from its URL. One of its name comes first."""
    name = urls.file_name(scan.source.url)
    records = sorted(table.records(files, tables=False), key=lambda record: urls.file_name(record.url) != name)
    for record in records:
        if record.id in taken or not has_same_bytes(record.source, scan.source, storage):
            continue
        if isinstance(storage.stamps([record.url])[record.url], FileNotFoundError):
            return table.records([record.id])[0]
    return None


def _renewed_imports(stamps: Mapping[str, Stamp], table: FileTable, storage: Storage) -> dict[str, Renewal]:
    """Scan those of some files that were imported without a scan, or have a new stamp or other sidecars."""
    files = imported_files(table, list(stamps))
    if not files:
        return {}
    ids = np.array(list(files.values()), np.int64)
    has_stamp = dict(zip(files, table.has_stamps(ids, [stamps[url] for url in files]), strict=True))
    has_stamp |= dict.fromkeys(changed_sidecars(recorded_sidecars(table, ids), SidecarFinder(storage)), False)
    was_scanned = {record.url: is_digest_of_scan(record.source.digest) for record in table.records(ids, tables=False)}
    records = table.records([file for url, file in files.items() if not (was_scanned[url] and has_stamp[url])])

    outcomes: dict[str, Renewal] = {}
    for record in records:
        if was_scanned[record.url]:
            outcomes[record.url] = _restamped(record, table, storage) or stamps[record.url]
    parts = {record.url: _as_imported(record, table) for record in records if not was_scanned[record.url]}
    for url, outcome in _scanned(parts, table, storage).items():
        is_unscannable = isinstance(outcome, Scan) and outcome.source is parts[url].source
        if is_unscannable and has_stamp[url]:
            continue
        is_partial = isinstance(outcome, CheckedImport) and not outcome.is_whole
        has_changed = isinstance(outcome, ReferencesMismatch) and (outcome.is_certain or not has_stamp[url])
        outcomes[url] = stamps[url] if is_unscannable or is_partial or has_changed else outcome
    return outcomes


def _restamped(record: FileRecord, table: FileTable, storage: Storage) -> Scan | None:
    """Return a file with all that references added to it, if its scan is still the one that they were checked by."""
    scan = _scan_in_scope(record.url, record.source.scope, table, storage)
    if scan is None or scan.source.digest != record.source.digest:
        return None
    return _as_recorded(scan, record, table)


def _scan_in_scope(url: str, scope: Scope, table: FileTable, storage: Storage) -> Scan | None:
    try:
        return scan_file(url, storage, ScanOptions(scope, "skip", table.names()))
    except ScanError:
        return None


def _as_recorded(scan: Scan, record: FileRecord, table: FileTable) -> Scan:
    """Give a new scan of a record's file, under that record's scope, the names and the labels that it had."""
    if record.source.format != IMPORTED:
        return scan
    imported = _as_imported(record, table)
    labels = dict(imported.labels)
    for dim, rule in zip(table.settings.dims, table.settings.rules, strict=True):
        if scan.source.url != record.url and rule and rule.kind in ("name", "regex", "function"):
            labels.pop(dim, None)  # the new URL gives it
    return replace(imported, source=replace(scan.source, format=IMPORTED), labels=labels, is_whole=True)


def _scanned(parts: Mapping[str, Scan], table: FileTable, storage: Storage) -> dict[str, Scan | VirtualRefError]:
    def scan(urls: Sequence[str], options: ScanOptions) -> Mapping[str, ScanOutcome]:
        return scan_files(urls, storage, options, workers=1)

    options = table.settings.scan_options._replace(names=table.names())
    references = Import("the references that it was imported from", table.settings, options, storage, scan, _REMEDY)
    return references.scans(parts, dict.fromkeys(parts, Age.UNKNOWN))


def _as_imported(record: FileRecord, table: FileTable) -> CheckedImport:
    """Return what the references said of a file, as far as its record has kept that."""
    schema = record.schema
    template = table.template
    arrays = {}
    for path, variable in schema.variables.items():
        stored = record.stored(path)
        attrs = with_meaning(template.variables[path].attrs, [variable.type])
        attrs = {name: value for name, value in attrs.items() if name not in PACKING}
        arrays[path] = replace(stored, attrs=attrs | stored.layout.encoding.attrs)

    given = {}
    for dim, labels, lacks in zip(table.settings.dims, record.labels, schema.lacks, strict=True):
        labels = labels._replace(attrs=template.labels[dim])
        if split_path(labels.variable)[1] == dim and labels.raw is not None:
            arrays[labels.variable] = _coordinate(labels, labels.raw, () if lacks else (dim,))
        elif labels.type is not None:
            given[dim] = labels
    groups = {path: template.groups.get(path, {}) for path in schema.groups}
    return CheckedImport(arrays, groups, schema.skipped, record.source, table.group_of(schema), labels=given)


def _coordinate(labels: Labels, values: np.ndarray, dims: tuple[str, ...]) -> StoredArray:
    attrs = {name: value for name, value in labels.attrs.items() if name not in PACKING} | labels.encoding.attrs
    stored = StoredArray.by_value(labels.variable, dims, values if dims else values.reshape(()), attrs=attrs)
    return replace(stored, role="coordinate", layout=replace(stored.layout, encoding=labels.encoding))
