"""What becomes of a record of the format "imported" when an append names its file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from virtualref.concat.append.imports import CheckedImport, Import, ReferencesMismatch
from virtualref.concat.attributes import with_meaning
from virtualref.concat.labels import Labels
from virtualref.concat.records import FileRecord, State
from virtualref.concat.table import FileTable
from virtualref.errors import ScanError, VirtualRefError
from virtualref.formats.comparison.verdicts import Age
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import IMPORTED, is_digest_of_scan
from virtualref.formats.pool import Outcome, scan_files
from virtualref.formats.scan import scan_file
from virtualref.model.layout import PACKING
from virtualref.model.source import Stamp
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.storage import Storage

Renewal = Stamp | Scan | VirtualRefError  # a stamp asks for a plain scan

_REMEDY = "Append it with force=True (--force) to take the file as it is."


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


def renewals(stamps: Mapping[str, Stamp], table: FileTable, storage: Storage) -> dict[str, Renewal]:
    """Scan those of some files that were imported without a scan or have a new stamp, and return what to record."""
    files = imported_files(table, list(stamps))
    if not files:
        return {}
    ids = np.array(list(files.values()), np.int64)
    has_stamp = dict(zip(files, table.has_stamps(ids, [stamps[url] for url in files]), strict=True))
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
    try:
        source = scan_file(record.url, storage, ScanOptions(record.source.scope, "skip", table.names())).source
    except ScanError:
        return None
    if source.digest != record.source.digest:
        return None
    return replace(_as_imported(record, table), source=replace(source, format=IMPORTED), is_whole=True)


def _scanned(parts: Mapping[str, Scan], table: FileTable, storage: Storage) -> dict[str, Scan | VirtualRefError]:
    def scan(urls: Sequence[str], options: ScanOptions) -> Mapping[str, Outcome]:
        return scan_files(urls, storage, options, workers=1)

    options = table.settings.scan_options._replace(names=table.names())
    references = Import(
        "the references that it was imported from", table.settings.dims, options, storage, scan, _REMEDY
    )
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
