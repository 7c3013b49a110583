"""Giving the GRIB fields of references, or of another catalog, their names in the table that they join."""

from collections.abc import Mapping
from dataclasses import replace

from virtualref.errors import ScanError
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import IMPORTED
from virtualref.formats.pool import ScanOutcome
from virtualref.formats.scan import narrow, scan_file
from virtualref.model.stored import Scan
from virtualref.storage import Storage
from virtualref.table.records import LabelledScan


def with_other_names(given: Scan, names: Mapping[str, str], storage: Storage) -> ScanOutcome:
    """Scan a file again under some `ScanOptions.names`, and keep its labels, its drops and its lost conflicts."""
    source = given.source
    if source.format == IMPORTED:
        return _refusal(source.url, "its references differ from it in names, labels or attributes, or it is absent")
    try:
        scan = narrow(scan_file(source.url, storage, ScanOptions(source.scope, "skip", names)), given.group)
    except ScanError as error:
        return _refusal(source.url, f"it cannot be scanned for that ({error})")
    if not scan.source.is_scan_of(source):
        has_history = isinstance(given, LabelledScan)
        return _refusal(source.url, "it has changed since its references were made") if has_history else scan
    if _offsets(scan) != _offsets(given):
        return _refusal(source.url, "other fields of it would then be left out")
    if not isinstance(given, LabelledScan):
        return scan
    return replace(given, arrays=scan.arrays, groups=scan.groups, hidden=scan.hidden, is_renamed=True)


def _offsets(scan: Scan) -> set[int]:
    """Return where the chunks of a file's data variables begin, which no name changes."""
    tables = (array.table for array in scan.arrays.values() if array.role == "data")
    return {offset for table in tables for offset in table.offset.tolist()}


def _refusal(url: str, cause: str) -> ScanError:
    return ScanError(
        f"cannot add {url}: its fields need other names here, where theirs stand for another kind of field or another "
        f"centre, but {cause}. Pass the data files themselves, with any label= or rename= that the references had."
    )
