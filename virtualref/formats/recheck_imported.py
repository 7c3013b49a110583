"""Checking imported references against the file that they name, by scanning it."""

from functools import partial

from virtualref.errors import ReadError
from virtualref.formats.annotate import with_roles
from virtualref.formats.failures import scan_error
from virtualref.formats.fingerprints import still_hold
from virtualref.formats.format import OpenFile, ScanOptions
from virtualref.formats.imported import confirms, is_digest_of_scan
from virtualref.formats.scan import open_source, recognise, scan_file
from virtualref.model.source import Scope, Source, Stamp, parse_format
from virtualref.storage import Storage


def confirm_imported(source: Source, digest: str, storage: Storage) -> Stamp | None:
    """Return a file's present stamp if a scan confirms the imported references with this digest, and otherwise None.

    Raise ScanError if the file cannot be scanned.
    """
    if is_digest_of_scan(digest):
        stamp = storage.stamp(source.url)
        scan = scan_file(source.url, storage, ScanOptions(source.scope, "skip"))
        return stamp if scan.source.digest == digest else None
    try:
        with open_source(source.url, storage, Scope()) as opened:
            is_confirmed = _has_fingerprints(opened, source, digest) and not opened.has_changed()
            return opened.stamp if is_confirmed else None
    except (OSError, ValueError, ReadError) as error:
        raise scan_error(source.url, error) from error


def _has_fingerprints(opened: OpenFile, source: Source, digest: str) -> bool:
    """Return whether an open file has the fingerprints in an import's digest, and those of its shared values."""
    recognition = recognise(opened)
    if parse_format(recognition.format_text).compression:  # references give offsets in the bytes as they are stored
        return False
    scan = with_roles(recognition.file_format.scan(opened))
    present = Source(source.url, opened.stamp)
    reader = opened.reader()
    if not confirms(digest, scan, partial(reader.read_stored, present)):
        return False
    return still_hold(source, present, scan.arrays.values(), reader)
