"""Checking imported references against the file that they name, by scanning it."""

from functools import partial

from virtualref.errors import ReadError, ScanError, explain
from virtualref.formats.annotate import with_roles
from virtualref.formats.fingerprints import still_hold
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import confirms, is_digest_of_scan
from virtualref.formats.scan import open_source, recognise, scan_file
from virtualref.model.source import Scope, Source, Stamp
from virtualref.read.decompress import compression_of
from virtualref.storage import Storage


def confirm_imported(source: Source, digest: str, storage: Storage) -> Stamp | None:
    """Return the file's present stamp if its scan bears out the references with this digest, and otherwise None."""
    if is_digest_of_scan(digest):
        stamp = storage.stamp(source.url)
        is_same = scan_file(source.url, storage, ScanOptions(source.scope, "skip")).source.digest == digest
        return stamp if is_same else None
    try:
        with open_source(source.url, storage, Scope()) as opened:
            kind, _, recorded = recognise(opened)
            if compression_of(recorded):  # references count in the bytes as they are stored
                return None
            scan = with_roles(kind.scan(opened))
            now = Source(source.url, opened.stamp)
            reader = opened.reader()
            holds = confirms(digest, scan, partial(reader.read_stored, now))
            holds = holds and still_hold(source, now, scan.arrays.values(), reader)
            return opened.stamp if holds and not opened.has_changed() else None
    except (OSError, ValueError, ReadError) as error:
        raise ScanError(f"cannot scan {source.url}: {explain(error)}") from error
