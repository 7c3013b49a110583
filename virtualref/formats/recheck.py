"""Deciding whether a source with a new stamp is still the file that was scanned, or imported."""

from dataclasses import dataclass, replace

from virtualref.errors import MissingFilterError, ReadError, ScanError
from virtualref.formats.checksums import fetch_checksum
from virtualref.formats.fingerprints import still_hold
from virtualref.formats.format import ScanOptions
from virtualref.formats.imported import IMPORTED
from virtualref.formats.plugins import load_plugin
from virtualref.formats.recheck_imported import confirm_imported
from virtualref.formats.scan import scan_file
from virtualref.formats.sidecars import SidecarWatch
from virtualref.model.bands import FIRST_TIFF_FORMAT
from virtualref.model.source import Source, Stamp
from virtualref.read import ChunkCache, Reader
from virtualref.read.plugins import check_plugin
from virtualref.read.stores import STORE
from virtualref.storage import Storage
from virtualref.storage.evidence import is_precise, is_too_recent, unmarked, unproven


def reader_for(storage: Storage, *, with_sidecars: bool = True) -> Reader:
    """Make a reader that goes on after a new stamp if the file can be shown to be the same."""
    return Reader(
        storage, load_plugin, recheck=Recheck(storage), sidecars=SidecarWatch(storage) if with_sidecars else None
    )


def check_readable(source: Source) -> None:
    """Raise ReadError if it needs a plug-in that is not there."""
    try:
        check_plugin(load_plugin, source.format)
    except MissingFilterError as error:
        raise ReadError(f"cannot read {source.url}: {error}.") from error


def has_checksum(source: Source, storage: Storage, stamp: Stamp) -> bool:
    """Tell whether the file at a source's URL, which has `stamp` now, has its checksum. Raise OSError."""
    if not source.checksum or stamp.size != source.stamp.size:
        return False
    return fetch_checksum(source.url, storage, stamp, is_store=source.format == STORE) == source.checksum


def vouched_for(source: Source, reader: Reader) -> Source:
    """Return a source with the stamp of the file at its URL, which the user says is the same file.

    That is checked by the size and the checksum, or else by the scan. Raises ReadError or OSError.
    """
    is_proved = not source.checksum and is_precise(source.url, source.stamp)
    doubted = replace(source, stamp=source.stamp if is_proved else unproven(source.stamp), is_remapped=True)
    stamp = reader.current_stamp(doubted)
    is_recent = bool(source.checksum) and is_too_recent(source.url, stamp)
    return replace(source, stamp=unproven(stamp) if is_recent else stamp, is_remapped=False)


@dataclass(frozen=True)
class Recheck:
    """Gives a source's present stamp if it is still the file that was recorded, and otherwise None.

    An equal scan does not show that, because other values can lie at the same offsets. It suffices only on the user's
    word.
    """

    storage: Storage

    def __call__(self, source: Source) -> Stamp | None:
        stamp = self.storage.stamp(source.url)
        if stamp.size != source.stamp.size:
            return None
        if source.checksum:
            return stamp if has_checksum(source, self.storage, stamp) else None
        if source.is_remapped:
            return self._by_scan(source)
        return stamp if stamp == unmarked(source.stamp) else None

    def _by_scan(self, source: Source) -> Stamp | None:
        """Return the present stamp if the file's scan, and the values that it shares with others, are as recorded."""
        if source.format == IMPORTED:
            return confirm_imported(source, source.digest, self.storage) if source.digest else None
        check_readable(source)
        options = ScanOptions(source.scope, "skip")
        if source.format == FIRST_TIFF_FORMAT:  # which looked for no sidecars
            options = options._replace(sidecar_spellings=frozenset())
        scan = scan_file(source.url, self.storage, options)
        if not scan.source.is_scan_of(source):
            return None
        now = replace(scan.source, stamp=unmarked(scan.source.stamp))
        arrays = [array for part in (scan, scan.outer) if part for array in part.arrays.values()]
        try:
            reader = Reader(
                self.storage, load_plugin, cache=ChunkCache(0), threads=1, requests=1
            )  # it may run in a reading thread
            holds = still_hold(source, now, [*arrays, *scan.hidden.values()], reader)
        except ReadError as error:
            raise ScanError(str(error)) from error
        return now.stamp if holds else None
