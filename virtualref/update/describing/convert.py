"""From scans to the records that they would have in a file table, and back."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from virtualref.errors import CombineError, UsageError, VirtualRefError
from virtualref.model.bands import NAME
from virtualref.model.dimensions import is_phony
from virtualref.model.stored import Scan, StoredArray, split_path
from virtualref.read.reader import Reader
from virtualref.storage import Storage
from virtualref.storage.evidence import time_in_token
from virtualref.table.attributes import with_meaning
from virtualref.table.file_table import FileTable
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.labels import Labels
from virtualref.table.records import FileRecord, LabelledScan, origin_of
from virtualref.update.describing.describe import describe, describe_empty
from virtualref.update.describing.labelling import NoDimension, find_labels, is_empty
from virtualref.update.describing.phony import PhonyNames
from virtualref.update.describing.sharing import Sharing
from virtualref.update.rejections import Mismatch
from virtualref.update.scanning.naming import keys_of_format_2
from virtualref.update.scanning.spool import Spool

T = TypeVar("T")


def to_records(
    scans: Iterable[Scan], table: FileTable, reader: Reader
) -> tuple[list[FileRecord], dict[str, VirtualRefError]]:
    """In the order given; and by URL, the errors of the files that cannot be labelled or described.

    It keeps no scan in memory for longer than it must.
    """
    settings = table.settings
    names = PhonyNames(table.template)
    errors = dict[str, VirtualRefError]()
    records = dict[str, FileRecord | None]()
    sharing = Sharing()
    labels: dict[
        str, tuple[tuple[Labels, ...], FirstFileMetadata | None]
    ] = {}  # of those that wait, with their origins
    first = table.url(int(table.active[0])) if len(table.active) else ""  # of the files that have labels

    def find(scan: Scan) -> tuple[Labels, ...]:
        given = scan.labels if isinstance(scan, LabelledScan) else {}
        scan = names.matched(scan) if any(map(is_phony, settings.dims)) else scan
        if not given and is_empty(scan, settings):
            return ()
        return tuple(given.get(dim) or find_labels(scan, dim, settings, reader) for dim in settings.dims)

    def add(scan: Scan, found: tuple[Labels, ...]) -> None:
        with _noting(scan.source.url, errors):
            record = describe(names.matched(scan), found, table, reader) if found else describe_empty(scan, table)
            stamp = scan.source.stamp
            modified = time_in_token(record.url, stamp.token) if stamp.modified is None else stamp.modified
            records[record.url] = sharing(table.packed(replace(record, modified=modified)))

    with ExitStack() as resources:
        waiting = Spool[Scan](resources)
        for scan in scans:
            url = scan.source.url
            with _noting(url, errors):
                found = find(scan)
            if url in errors:
                continue
            records[url] = None
            first = first or (url if found else "")
            if found and any(is_phony(dim) for array in scan.arrays.values() for dim in array.dims):
                waiting[url] = scan
                labels[url] = (found, origin_of(scan))
            else:
                add(scan, found)
        for url in sort_by_label(labels, lambda url: labels[url][0], lambda url: labels[url][1]):
            add(waiting[url], labels[url][0])  # the first fixes the names of nameless dimensions
    for url, error in errors.items():
        if isinstance(error, NoDimension) and error.renaming and first:
            errors[url] = Mismatch.of(error.renaming._replace(other=first))
    return list(filter(None, records.values())), errors


@contextmanager
def _noting(url: str, errors: dict[str, VirtualRefError]) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except VirtualRefError as error:
        errors[url] = error
    except Exception as error:  # odd attributes can make xarray raise anything
        errors[url] = CombineError(f"cannot combine {url}: {error!r}. Correct the file, or leave it out.")
        errors[url].__cause__ = error


def sort_by_label(
    files: Collection[T], labels: Callable[[T], Sequence[Labels]], origin: Callable[[T], object]
) -> list[T]:
    """Lowest label first, but files of one origin stay together. Where any label is "index", the order is kept."""
    if any(found.type is None for file in files for found in labels(file)):
        return list(files)
    lowest: dict[object, Any] = {}
    for file in files:
        key = [_lowest(found) for found in labels(file)]
        party = origin(file) or file
        lowest[party] = min(lowest.get(party, key), key)
    return sorted(files, key=lambda file: lowest[origin(file) or file])


def _lowest(labels: Labels) -> tuple[bool, Any]:
    key = min(labels.keys) if labels.keys.dtype == object else labels.keys.min().item()
    time_units = labels.type and labels.type.time_units
    return isinstance(key, str), key * 1000 if time_units and time_units.cftime else key


def to_scans(table: FileTable, storage: Storage) -> Iterator[LabelledScan]:
    """Yield the active files, ready to go into another table. Only a few GRIB files of format 2 are read for that."""
    shown_keys = keys_of_format_2(table, storage)
    template = table.template
    dims = table.settings.dims
    for record in table.records(table.active):
        schema = record.schema
        arrays = {}
        for path, variable in schema.variables.items():
            attrs = with_meaning(template.variables[path].attrs, [variable.type])
            if variable.type.name:  # a name with a date is not shown, but the other table must know of it
                attrs.setdefault(NAME, variable.type.name)
            keys = variable.keys
            if shown := shown_keys.get(split_path(variable.dataset)[1]):
                keys = tuple(sorted(shown.union(keys)))
            arrays[path] = replace(record.stored(path), attrs=attrs, keys=keys)
        groups = {path: template.groups.get(path, {}) for path in schema.groups}
        # Of a coordinate that was dropped, only the direction is known, and only that is needed.
        hidden = {
            path: StoredArray.by_value(path, (split_path(path)[1],), np.array([0, direction]))
            for path, direction in schema.directions.items()
            if path not in arrays
        }
        labels = {dim: own._replace(attrs=template.labels[dim]) for dim, own in zip(dims, record.labels, strict=True)}
        for (dim, own), lacks in zip(labels.items(), schema.lacks, strict=True):
            if own.type and not lacks:  # so that it has the dimension, even if no variable along it is left
                arrays[dim] = StoredArray.by_value(dim, (dim,), np.arange(len(own.keys)), role="coordinate")
        scanned = (arrays, groups, schema.skipped, record.source, table.group_of(schema))
        yield LabelledScan(*scanned, hidden=hidden, labels=labels, cells=record.cells, origin=template)
