"""Deciding whether a source with a new stamp is still the file that was scanned."""

from virtualref.model.source import Source, Stamp
from virtualref.read import Reader
from virtualref.scanners.files import scan_file
from virtualref.scanners.format import ScanOptions
from virtualref.storage import Storage


def reader_for(storage: Storage) -> Reader:
    """A reader that, on meeting a new stamp, scans that file again to see if its table still holds."""
    return Reader(storage, recheck=Recheck(storage))


class Recheck:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def __call__(self, source: Source) -> Stamp | None:
        found = scan_file(source.url, self._storage, ScanOptions(source.scope, "skip")).source
        return found.stamp if found.digest == source.digest else None
