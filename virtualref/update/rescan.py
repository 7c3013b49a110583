"""Scanning again files that a table knows, for what their records do not hold."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np

from virtualref.errors import ReadError
from virtualref.formats.imported import IMPORTED
from virtualref.formats.recheck import reader_for
from virtualref.model.source import Stamp
from virtualref.model.stored import Scan
from virtualref.read import Reader
from virtualref.storage import Storage
from virtualref.table.file_table import FileTable
from virtualref.table.records import FileRecord, LabelledScan
from virtualref.update.describing.convert import to_records
from virtualref.update.identity import has_same_bytes
from virtualref.update.scanning.scanner import Scanner


def rescan(
    table: FileTable,
    records: Sequence[FileRecord],
    storage: Storage,
    *,
    changed_too: bool = False,
    with_new_sidecars: bool = False,
) -> dict[int, FileRecord]:
    """Return by id a new record of each of these files that can be scanned, and is still the same file.

    Files that came as Kerchunk references are left out, since a scan lacks the names and labels that those gave.
    `with_new_sidecars`, a TIFF counts as the same whatever its sidecars say, unless they have moved it.
    """
    reader = reader_for(storage, with_sidecars=not with_new_sidecars)
    stamps = storage.stamps(record.url for record in records if record.url and record.source.format != IMPORTED)
    by_url = {}
    wanted: dict[str, Stamp] = {}
    for record in records:
        stamp = stamps.get(record.url)
        if isinstance(stamp, Stamp) and (changed_too or _is_unchanged(record, stamp, reader)):
            by_url[record.url] = record
            wanted[record.url] = stamp
    if not wanted:
        return {}

    def scans(scanner: Scanner) -> Iterator[Scan]:
        for url, scan in scanner.scans(wanted, table):
            if isinstance(scan, Scan):
                yield with_recorded_labels(scan, by_url[url], table, keeps_all=False)

    with Scanner(storage) as scanner:
        fresh, _ = to_records(scans(scanner), table, reader)

    def is_wanted(old: FileRecord, new: FileRecord) -> bool:
        if changed_too or has_same_bytes(old.source, new.source, storage):
            return True
        if not (with_new_sidecars and new.source.sidecars and _have_same_labels(old, new)):
            return False
        # The digest covers the sidecars' effect, so it is left out too.
        as_recorded = replace(new.source, sidecars=old.source.sidecars, digest=old.source.digest)
        return has_same_bytes(old.source, as_recorded, storage)

    return {
        by_url[record.url].id: replace(record, id=by_url[record.url].id)
        for record in fresh
        if not record.schema.is_empty and is_wanted(by_url[record.url], record)
    }


def _have_same_labels(old: FileRecord, new: FileRecord) -> bool:
    return all(np.array_equal(was.keys, now.keys) for was, now in zip(old.labels, new.labels, strict=True))


def _is_unchanged(record: FileRecord, stamp: Stamp, reader: Reader) -> bool:
    try:
        reader.current_stamp(record.source, stamp)
    except (OSError, ReadError):
        return False
    return True


def with_recorded_labels(scan: Scan, old: FileRecord, table: FileTable, *, keeps_all: bool) -> Scan:
    """Give a scan the labels that came from its URL, since that may have changed and a function is not stored."""
    settings = table.settings
    labels = {
        dim: own._replace(attrs=table.template.labels[dim])
        for dim, rule, own in zip(settings.dims, settings.rules, old.labels, strict=True)
        if keeps_all or (rule and rule.kind in ("name", "regex", "function") and not _has_several(scan, dim))
    }
    return LabelledScan(**{one.name: getattr(scan, one.name) for one in fields(scan)}, labels=labels)


def _has_several(scan: Scan, dim: str) -> bool:
    return any(one.shape[one.dims.index(dim)] != 1 for one in scan.arrays.values() if dim in one.dims)
