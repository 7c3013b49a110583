"""Giving the GRIB fields of references, or of another catalog, their names in the table that they join."""

from collections.abc import Mapping
from dataclasses import replace

from virtualref.errors import Remedy, ScanError, Wording, explain, option_name, remedies_of
from virtualref.formats.format import ScanOptions
from virtualref.formats.pool import ScanOutcome
from virtualref.formats.scan import narrow, scan_file
from virtualref.model.stored import Scan
from virtualref.storage import Storage
from virtualref.table.records import LabelledScan

_PASS_DATA_FILES = Remedy(
    "Pass the data files themselves, with any ",
    Wording(option_name("label"), " or ", option_name("rename")),
    " that the references had.",
)


def rescan_with_names(given: Scan, names: Mapping[str, str], storage: Storage) -> ScanOutcome:
    """Scan a file again under some `ScanOptions.names`, and keep the labels, drops and lost conflicts that it had.

    Return an error if the new scan cannot stand for the given one.
    """
    source = given.source
    url = source.url
    if not source.was_scanned:
        return _cannot_rename(url, "its references differ from it in names, labels or attributes, or it is absent")
    try:
        scan = narrow(scan_file(url, storage, ScanOptions(source.scope, "skip", names)), given.group)
    except ScanError as error:
        reason = Wording("it cannot be scanned for that (", explain(error), ")")
        return _cannot_rename(url, reason, *remedies_of(error))
    if not scan.source.is_scan_of(source):
        if isinstance(given, LabelledScan):  # what was decided about it may not hold for its new contents
            return _cannot_rename(url, "it has changed since its references were made")
        return scan
    if _chunk_offsets(scan) != _chunk_offsets(given):
        return _cannot_rename(url, "other fields of it would then be left out")
    if not isinstance(given, LabelledScan):
        return scan
    return replace(given, arrays=scan.arrays, groups=scan.groups, hidden=scan.hidden, is_renamed=True)


def _chunk_offsets(scan: Scan) -> set[int]:
    """Return where the chunks of a file's data variables begin, which does not depend on their names."""
    tables = (array.table for array in scan.arrays.values() if array.role == "data")
    return {offset for table in tables for offset in table.offset.tolist()}


def _cannot_rename(url: str, reason: str, *remedies: Remedy) -> ScanError:
    """Make the error for a file whose fields need other names, and for some reason cannot get them."""
    return ScanError(
        Wording(f"cannot add {url}: its fields need other names here, but ", reason, "."),
        code="references-differ",
        facts={"url": url, "reason": reason},
        details=["Their own names stand for another kind of field, or for another centre."],
        remedies=[*remedies, _PASS_DATA_FILES],
    )
