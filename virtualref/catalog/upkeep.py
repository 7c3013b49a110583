"""Checking a catalog against its sources, and finding those that are named or gone."""

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from virtualref.errors import (
    CatalogError,
    ReadError,
    ScanError,
    StaleSourceError,
    UsageError,
    VirtualRefError,
    count,
    explain,
    listed,
    redact,
)
from virtualref.formats.pool import Progress
from virtualref.formats.recheck import check_readable, has_checksum, reader_for
from virtualref.formats.sidecars import check_sidecar_contents, sidecar_problems
from virtualref.model.bands import FIRST_TIFF_FORMAT
from virtualref.model.chunks import Ints
from virtualref.model.sidecars import is_tiff_format
from virtualref.model.source import Source, Stamp
from virtualref.read import ChunkCache, Reader
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import unmarked
from virtualref.storage.globs import literal_start
from virtualref.storage.sidecars import sibling
from virtualref.table.file_table import FileTable
from virtualref.table.records import State
from virtualref.update.legacy.early_tiffs import check_early_tiff
from virtualref.update.result import AppendResult

_BATCH = 256
_MOST_STAMPS = 100  # that an append asks for, only to notice that files are gone
GONE = (FileNotFoundError, IsADirectoryError)  # a deleted Zarr store may leave its folders behind


@dataclass(frozen=True, slots=True)
class ChangeResult:
    """The result of `configure`, `drop` or `relocate`.

    Attributes
    ----------
    version
        The catalog's version afterwards.
    files
        The URLs of the files affected.
    restored
        The URLs of the files that had lost a conflict to a dropped one, and have now taken its place.
    """

    version: int
    files: list[str]
    restored: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Verification:
    """The result of `verify`. It is true if there are no problems.

    Attributes
    ----------
    checked
        How many sources are active.
    problems
        By URL, the error that reading that source gives.
    restamped
        Sources with a new stamp but the same checksum. They can be read, each at the price of reading all of it
        until it is appended again.
    """

    checked: int
    problems: dict[str, VirtualRefError]
    restamped: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(table: FileTable, storage: Storage, *, deep: bool, progress: Progress | None) -> Verification:
    result = Verification(len(table.active), {}, [])
    reader = reader_for(storage, with_sidecars=False).tuned(cache=ChunkCache(0))  # those are checked by batch
    for first in range(0, len(table.active), _BATCH):
        records = table.records(table.active[first : first + _BATCH])
        stamps = storage.stamps(record.url for record in records)
        sources = [record.source for record in records]
        tiffs = [source for source in sources if source.sidecars or is_tiff_format(source.format)]  # imported ones too
        outdated = sidecar_problems({source.url: source.sidecars for source in tiffs}, storage)
        for done, record in enumerate(records, first + 1):
            try:
                stamp = _current_stamp(record.source, stamps[record.url], reader)
                if record.url in outdated:
                    raise outdated[record.url]
                if stamp != unmarked(record.source.stamp):
                    result.restamped.append(record.url)
                for path in record.schema.variables if deep else ():
                    reader.check_stored(path, record.source, record.stored(path))
                if deep and stamp == record.source.stamp:
                    _check_bytes(record.source, storage)
                    check_sidecar_contents(record.source, storage)
                if deep and record.source.format == FIRST_TIFF_FORMAT:
                    check_early_tiff(record, table, storage, reader)
            except ReadError as error:
                result.problems[record.url] = error
            if progress is not None:
                progress(done, len(table.active))
    return result


def _current_stamp(source: Source, stamp: Stamp | OSError, reader: Reader) -> Stamp:
    """Raise ReadError if a source, for which the storage has given `stamp`, cannot be read as recorded."""
    try:
        if isinstance(stamp, OSError):
            raise stamp
        check_readable(source)
        return reader.current_stamp(source, stamp)
    except OSError as error:
        raise unreadable(source.url, error) from error


def _check_bytes(source: Source, storage: Storage) -> None:
    """Raise ReadError if a file has other bytes under its recorded stamp."""
    try:
        is_same = not source.checksum or has_checksum(source, storage, source.stamp)
    except OSError as error:
        raise unreadable(source.url, error) from error
    if not is_same:
        raise StaleSourceError(
            f"{source.url} has changed since it was scanned, though its size and time have not: its checksum differs. "
            "Restore the old file, or append it with force=True (--force) to take its new contents."
        )


def unreadable(url: str, error: OSError) -> ReadError:
    way_out = "Check storage_options and the storage"
    if isinstance(error, GONE):
        way_out = "Restore it, relocate it, or drop it with missing=True"
    return ReadError(f"cannot read {url}: {explain(error)}. {way_out}.")


def named_files(table: FileTable, patterns: Sequence[str]) -> Ints:
    """The files that URLs, globs or folders name. They are matched in the table, so they need not exist any more."""
    known = table.urls()
    ids = []
    for pattern in patterns:
        found = [number for number, url in enumerate(known) if urls.is_under(url, pattern)]
        found = found or [number for number, url in enumerate(known) if _matches(url, pattern)]
        if not found:
            raise UsageError(f"the catalog knows no source {pattern}, so nothing was dropped. `log` lists its sources.")
        ids += found
    return np.unique(np.array(ids, np.int64))


def _matches(url: str, pattern: str) -> bool:
    """As in a glob, only ** crosses a slash. A query or a version need not be matched, nor escapes on HTTP."""
    return any(
        fnmatch.fnmatchcase(name, pattern) and ("**" in pattern or name.count("/") == pattern.count("/"))
        for name in ([url] if url.startswith("/") else [url, urls.decoded(url, urls.without_query(url))])
    )


def missing_files(table: FileTable, storage: Storage) -> Ints:
    """Return the active files that no longer exist. Raise CatalogError if that cannot be told, or is all of them."""
    stamps = storage.stamps(table.urls(table.active))
    for url, stamp in stamps.items():
        if isinstance(stamp, OSError) and not isinstance(stamp, GONE):
            raise CatalogError(
                f"cannot tell whether {url} exists: {explain(stamp)}. Nothing was changed. "
                "Check storage_options, or try again later."
            )
    gone = table.active[np.array([isinstance(stamp, GONE) for stamp in stamps.values()], bool)]
    if 0 < len(gone) == len(table.active) and not _has_loser_beside(table, stamps, storage):
        raise CatalogError(
            f"all {len(gone)} sources are missing, {table.url(int(gone[0]))} among them, which looks like an outage "
            "or a move. Nothing was dropped. Mount the storage, relocate the catalog, or drop them by name with "
            "sources=."
        )
    return gone


def _has_loser_beside(table: FileTable, gone: Iterable[str], storage: Storage) -> bool:
    """Tell whether a file that lost a conflict still exists in the folder of one that is gone, which is no outage."""
    folders = {sibling(url, "") for url in gone}
    losers = np.flatnonzero(np.isin(table.states, (State.SUPERSEDED, State.SKIPPED)))
    beside = (url for url in reversed(table.urls(losers)) if url and sibling(url, "") in folders)
    return any(isinstance(stamp, Stamp) for stamp in storage.stamps(islice(beside, _MOST_STAMPS)).values())


def check_unmet(table: FileTable, result: AppendResult, patterns: Sequence[str], storage: Storage) -> None:
    """Look at active files that an append did not meet: those that its `patterns` should have given, and local ones.

    The result gains a notice of those that are gone. If a web page lacked one that is still there, the page was no
    listing, and its glob is rejected.
    """
    if len(result.unchanged) == len(table):
        return
    met = [*result.unchanged, *result.waiting, *result.rejected]
    met += [url for many in result.changes().values() for url in many]
    files = table.active_but(table.matching("url", met)[0])
    starts = {"" if urls.is_http(one) or urls.is_chained(one) else literal_start(one) for one in patterns}
    near = files[np.any([table.starting_with(start) for start in starts], axis=0)[files]] if starts else files[:0]
    newest_first = table.urls(near)[::-1]  # the old ones may be gone for good reason, and would use up the requests
    named = (url for url in newest_first if any(urls.is_under(url, one) or _matches(url, one) for one in patterns))
    suspects = dict.fromkeys([*islice(named, _MOST_STAMPS), *filter(urls.is_local, table.urls(files[:_MOST_STAMPS]))])
    stamps = storage.stamps(sorted(suspects))
    gone = [url for url, stamp in stamps.items() if isinstance(stamp, GONE)]
    if gone:
        how_many = count(len(gone), "held file")
        if len(suspects) >= _MOST_STAMPS:
            how_many = f"at least {how_many}"
        way_out = "Restore, relocate, or drop with missing=True (drop --missing)"
        result.notices.append(
            redact(f"{how_many} {'is' if len(gone) == 1 else 'are'} gone: {listed(gone, 3)}. {way_out}")
        )
    unlisted = [url for url, stamp in stamps.items() if not isinstance(stamp, GONE) and "/." not in url]
    for pattern in patterns:
        lacking = [url for url in unlisted if _matches(url, pattern)]
        if lacking and urls.is_http(urls.without_caches(pattern)):
            result.rejected.setdefault(redact(pattern), _no_listing(pattern, lacking[0]))


def _no_listing(pattern: str, url: str) -> ScanError:
    return ScanError(
        f"cannot list {pattern}: the server's page does not link to {url}, which the catalog holds and the server does "
        "not say is gone. So the page is no listing, such as one for logging in, and new files may be missing. Check "
        "the URL and storage_options. If the server always hides that file, name it among the sources too."
    )
