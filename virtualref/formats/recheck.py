"""Deciding whether a source with a new stamp is still the file that was scanned, or imported."""

from collections.abc import Callable
from dataclasses import dataclass

from virtualref.errors import MissingFilterError, ReadError, ScanError
from virtualref.formats.fingerprints import still_hold
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import IMPORTED
from virtualref.formats.recheck_imported import confirm_imported
from virtualref.formats.scan import scan_file
from virtualref.model.source import Source, Stamp
from virtualref.read import ChunkCache, Reader
from virtualref.read.plugins import check_plugin
from virtualref.storage import Storage

DigestOf = Callable[[str], str]  # by URL, for imported sources whose digests are worked out only when needed


def reader_for(storage: Storage, digests: DigestOf | None = None) -> Reader:
    """A reader that, on meeting a new stamp, scans that file again to see if its table still holds."""
    return Reader(storage, recheck=Recheck(storage, digests))


def check_readable(source: Source) -> None:
    """Raise ReadError if it needs a plug-in that is not there."""
    try:
        check_plugin(source.format)
    except MissingFilterError as error:
        raise ReadError(f"cannot read {source.url}: {error}.") from error


@dataclass(frozen=True)
class Recheck:
    """Gives a source's present stamp if all that was recorded of it still holds, and else None."""

    storage: Storage
    digests: DigestOf | None = None

    def __call__(self, source: Source) -> Stamp | None:
        if source.format == IMPORTED:
            digest = source.digest or (self.digests and self.digests(source.url))
            return confirm_imported(source, digest, self.storage) if digest else None
        check_readable(source)
        scan = scan_file(source.url, self.storage, ScanOptions(source.scope, "skip"))
        if not scan.source.is_scan_of(source):
            return None
        arrays = [array for part in (scan, scan.outer) if part for array in part.arrays.values()]
        try:
            reader = Reader(self.storage, cache=ChunkCache(0), threads=1, requests=1)  # it may run in a reading thread
            holds = still_hold(source, scan.source, [*arrays, *scan.hidden.values()], reader)
        except ReadError as error:
            raise ScanError(str(error)) from error
        return scan.source.stamp if holds else None
