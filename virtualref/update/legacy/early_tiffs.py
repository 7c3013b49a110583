"""The records of TIFFs that version 1 of the format scanned. Only a new scan shows whether their values are right."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from virtualref.errors import (
    CombineError,
    ReadError,
    Remedy,
    ScanError,
    StaleSourceError,
    VirtualRefError,
    count,
    listed,
    option_name,
)
from virtualref.formats.scan import scan_file
from virtualref.model.bands import FIRST_TIFF_FORMAT, NAME, is_image, name_pattern
from virtualref.model.cf import decode
from virtualref.model.chunks import Ints
from virtualref.model.sidecars import is_tiff_format, parse_sidecars
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray
from virtualref.model.units import is_same_unit
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.storage import Storage
from virtualref.table.file_table import FileTable
from virtualref.table.records import FileRecord
from virtualref.update.conflicts.errors import Conflict
from virtualref.update.result import AppendResult

_DROP_EARLY_FILE = Remedy(
    "The catalog holds this file from an earlier release: to take it out, drop it with ",
    option_name("sources"),
    ".",
    loses=True,
)


def find_early_tiffs(table: FileTable) -> Ints:
    """Return the active files that only version 1 of the format has scanned."""
    numbers = [number for number, schema in table.all_schemas.items() if schema.format == FIRST_TIFF_FORMAT]
    if not numbers:
        return np.empty(0, np.int64)
    return table.active[np.isin(table.schemas[table.active], numbers)]


def is_confirmed(old: FileRecord, new: FileRecord) -> bool:
    """Tell whether a new scan shows that an early record of the same file has given the right values."""
    if old.source.format != FIRST_TIFF_FORMAT or parse_sidecars(new.source.sidecars).effect:
        return False
    if (old.source.stamp, old.source.scope) != (new.source.stamp, new.source.scope):
        return False
    if old.schema.variables.keys() != new.schema.variables.keys() or old.encodings != new.encodings:
        return False
    return all(variable.layout == new.schema.variables[path].layout for path, variable in old.schema.variables.items())


def keep_merged_tiffs(table: FileTable, records: Sequence[FileRecord], result: AppendResult) -> AppendResult:
    """Return the result with those early TIFFs as unchanged that conflict only now that sparse blocks are nodata.

    Version 1 let other files show through such blocks. That stands until `on_conflict` or `prefer` names a winner.
    """
    conflicting = {record.url: record for record in records if isinstance(result.rejected.get(record.url), Conflict)}
    if not conflicting:
        return result
    held = table.records(list(table.find(conflicting).values()), tables=False)
    merged = [old.url for old in held if old.cells.absent and is_confirmed(old, conflicting[old.url])]
    rejected = {url: error for url, error in result.rejected.items() if url not in merged}
    return replace(result, unchanged=[*result.unchanged, *merged], rejected=rejected)


def advise_dropping(table: FileTable, rejected: Mapping[str, VirtualRefError]) -> dict[str, VirtualRefError]:
    """Return the errors of rejected files, with the remedy of dropping each file that has an early record.

    Such a record stays in the dataset, so its file is rejected by every append until it is dropped.
    """
    errors = dict(rejected)
    early = find_early_tiffs(table)
    if not errors or not len(early):
        return errors
    for url in errors.keys() & set(table.urls(early)):
        error = errors[url]
        if isinstance(error, CombineError):
            errors[url] = error.replace(remedies=[*error.remedies, _DROP_EARLY_FILE])
    return errors


def early_tiff_notices(
    before: FileTable, after: FileTable, records: Sequence[FileRecord], result: AppendResult
) -> list[str]:
    """Tell of the early records that an append has mended, and of those left beside TIFFs that version 1 misread."""
    early = find_early_tiffs(before)
    if not len(early):
        return []
    notices = []
    if mended := sorted({*before.urls(early)}.intersection(result.replaced)):
        notices.append(
            f"{listed(mended, 3)} had been scanned by an earlier release, which applied no masks or sidecars, and may "
            "have other values now. Write any copies and exports again"
        )
    left = find_early_tiffs(after)
    if len(left) and any(map(_is_beyond_version_1, records)):
        notices.append(
            f"an earlier release, which applied no masks or sidecars, scanned {count(len(left), 'TIFF')} of this "
            f"catalog, such as {after.url(int(left[0]))}. Append those again, or they may show masked pixels as values"
        )
    return notices


def _is_beyond_version_1(record: FileRecord) -> bool:
    """Tell whether a new TIFF has a sidecar, a mask or a nodata that version 1 would have passed over."""
    if not is_tiff_format(record.source.format):
        return False
    if parse_sidecars(record.source.sidecars).effect or any(own.has("_Unsigned") for own in record.encodings.values()):
        return True
    filters = (step for variable in record.schema.variables.values() for step in variable.layout.filters)
    return any('"nodata":' in str(step.params) for step in filters)


def check_early_tiff(record: FileRecord, table: FileTable, storage: Storage, reader: Reader) -> None:
    """Raise ReadError if an early record gives other values, units or names than a scan of its file does now."""
    options = table.settings.scan_options._replace(scope=record.source.scope, names=table.names())
    try:
        scan = scan_file(record.url, storage, options._replace(on_unsupported="skip"))
    except ScanError as error:
        raise ReadError(str(error)) from error
    for path in record.schema.variables.keys() & scan.arrays.keys():
        array = scan.arrays[path]
        if not is_image(array.attrs):
            continue
        units = array.attrs.get("units")
        shown = table.template.variables[path].attrs
        shown_units = shown.get("units", shown.get("tag_units"))
        if units and shown_units and not is_same_unit(str(units), str(shown_units)):
            raise StaleSourceError(
                f"{record.url} has {path!r} in {units!r}, but the catalog shows {shown_units!r}, since an earlier "
                "release did not compare the units in a TIFF's metadata. Drop it, and combine it separately."
            )
        if NAME in shown and name_pattern(array.attrs) != name_pattern(shown):
            raise StaleSourceError(
                f"{record.url} does not have the name {shown[NAME]!r} that the catalog shows for {path!r}. Append it "
                "again to mend that, or drop it if it holds another quantity."
            )
        if not _have_same_values(path, record.source, record.stored(path), array, reader):
            raise StaleSourceError(
                f"{record.url} has other values of {path!r} than the catalog shows, since an earlier release scanned "
                "it and did not apply its mask, its nodata or its type as GDAL does. Append it again to mend that."
            )


def _have_same_values(path: str, source: Source, old: StoredArray, new: StoredArray, reader: Reader) -> bool:
    if old.shape != new.shape:
        return False
    if old.layout == new.layout:
        return True

    def blocks(stored: StoredArray) -> Iterator[np.ndarray]:
        for block in reader.read_piece(VirtualArray.whole(path, source, stored)):
            yield decode(block, stored.layout.encoding)

    try:
        return all(np.array_equal(*pair, equal_nan=True) for pair in zip(blocks(old), blocks(new), strict=True))
    except SparseError:
        return False
