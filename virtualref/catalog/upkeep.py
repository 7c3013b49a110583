"""Checking a catalog against its sources, and changing which sources it has or where they are."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from virtualref.catalog.store import Update
from virtualref.catalog.table import PackedTable
from virtualref.concat.append.result import AppendResult
from virtualref.concat.checks.losses import find_losses
from virtualref.concat.records import FileRecord, State
from virtualref.concat.refusals import leave_out
from virtualref.concat.table import FileTable
from virtualref.errors import (
    CatalogError,
    CombineError,
    ReadError,
    UsageError,
    VirtualRefError,
    count,
    explain,
    listed,
    redact,
)
from virtualref.formats.pool import Progress
from virtualref.formats.recheck import check_readable, reader_for
from virtualref.model.chunks import Ints
from virtualref.model.source import Source, Stamp
from virtualref.read import ChunkCache, Reader
from virtualref.storage import Storage, urls
from virtualref.storage.globs import literal_start
from virtualref.storage.secrets import find_secrets

_BATCH = 256
_MOST_STAMPS = 100  # that an append asks for, only to notice that files are gone
_GONE = (FileNotFoundError, IsADirectoryError)  # a deleted Zarr store may leave its folders behind


@dataclass(frozen=True, slots=True)
class Change:
    """The result of `configure`, `drop` or `relocate`: the version afterwards, and the URLs of the files affected."""

    version: int
    files: list[str]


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
        Sources with a new stamp but an unchanged scan. They can be read, each at the price of a scan until
        they are appended again.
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
    reader = reader_for(storage).tuned(cache=ChunkCache(0))
    for first in range(0, len(table.active), _BATCH):
        records = table.records(table.active[first : first + _BATCH])
        stamps = storage.stamps(record.url for record in records)
        for done, record in enumerate(records, first + 1):
            try:
                if _current_stamp(record.source, stamps[record.url], reader) != record.source.stamp:
                    result.restamped.append(record.url)
                for path in record.schema.variables if deep else ():
                    reader.check_stored(path, record.source, record.stored(path))
            except ReadError as error:
                result.problems[record.url] = error
            if progress is not None:
                progress(done, len(table.active))
    return result


def _current_stamp(source: Source, found: Stamp | OSError, reader: Reader) -> Stamp:
    """Raises ReadError if the source cannot be read as recorded."""
    if isinstance(found, OSError):
        way_out = "Restore it, relocate it, or drop it with missing=True"
        way_out = way_out if isinstance(found, _GONE) else "Check storage_options and the storage"
        raise ReadError(f"cannot read {source.url}: {explain(found)}. {way_out}.")
    check_readable(source)
    return reader.current_stamp(source, found)


def named_files(table: FileTable, patterns: Sequence[str]) -> Ints:
    """The files that URLs, globs or folders name. They are matched in the table, so they need not exist any more."""
    known, ids = table.urls(), []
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


def gone_files(table: FileTable, files: Ints, storage: Storage) -> Ints:
    """Those of the `files` that no longer exist."""
    stamps = storage.stamps(table.urls(files))
    for url, stamp in stamps.items():
        if isinstance(stamp, OSError) and not isinstance(stamp, _GONE):
            raise CatalogError(
                f"cannot tell whether {url} exists: {explain(stamp)}. Nothing was changed. "
                "Check storage_options, or try again later."
            )
    return files[np.array([isinstance(stamp, _GONE) for stamp in stamps.values()], bool)]


def missing_files(table: FileTable, storage: Storage) -> Ints:
    gone = gone_files(table, table.active, storage)
    if 0 < len(gone) == len(table.active):
        raise CatalogError(
            f"all {len(gone)} sources are missing, {table.url(int(gone[0]))} among them, which looks like an outage "
            "or a move. Nothing was dropped. Mount the storage, relocate the catalog, or drop them by name with "
            "sources=."
        )
    return gone


def gone_notices(table: FileTable, result: AppendResult, patterns: Sequence[str], storage: Storage) -> list[str]:
    """Of active files that an append did not meet: those that its `patterns` should have given, and local ones."""
    if len(result.unchanged) == len(table):
        return []
    met = [*result.unchanged, *result.waiting, *(url for many in result.changes().values() for url in many)]
    files = table.active_but(table.matching("url", met)[0])
    starts = {"" if urls.is_http(one) or urls.is_chained(one) else literal_start(one) for one in patterns}
    near = files[np.any([table.starting_with(start) for start in starts], axis=0)[files]] if starts else files[:0]
    named = (url for url in table.urls(near) if any(urls.is_under(url, one) or _matches(url, one) for one in patterns))
    suspects = dict.fromkeys([*islice(named, _MOST_STAMPS), *filter(urls.is_local, table.urls(files[:_MOST_STAMPS]))])
    gone = [url for url, stamp in storage.stamps(suspects).items() if isinstance(stamp, _GONE)]
    how_many = f"{'at least ' * (len(suspects) >= _MOST_STAMPS)}{count(len(gone), 'held file')}"
    way_out = "Restore, relocate, or drop with missing=True (drop --missing)"
    return (
        [redact(f"{how_many} {'is' if len(gone) == 1 else 'are'} gone: {listed(gone, 3)}. {way_out}")] if gone else []
    )


def dropping(table: PackedTable, records: Sequence[FileRecord], storage: Storage) -> Update | None:
    if not records:
        return None
    rest = table.extended(records)
    for loss in find_losses(table, rest, (), reader_for(storage)):
        raise CombineError(
            f"nothing was dropped: {loss.path!r} would have gaps, and so become {loss.dtype}, but in {loss.url} "
            f"{loss.cause}. Drop whole releases, or first append with {leave_out(loss.path)}."
        )
    return Update(rest, "drop", {"dropped": [record.url for record in records]})


def relocating(table: PackedTable, old: str, new: str, storage: Storage) -> Update | None:
    """Give the files under `old` their URLs under `new`, and the stamps that they have there."""
    known = table.urls()
    ids = np.array([number for number, url in enumerate(known) if _lies_under(url, old)], np.int64)
    if not len(ids):
        example = f" Its sources are like {table.source_urls()[0]}." if known else ""
        raise CatalogError(f"no source lies under {old}, so nothing was relocated.{example}")
    if old == new:
        return None
    records = table.records(ids)
    moved = [urls.remap(record.url, {old: new}) for record in records]
    for shown in find_secrets(moved, storage).values():
        raise UsageError(f"{shown} holds a secret, which no catalog stores. {urls.SECRET_ADVICE}")
    displaced = _displaced(table, dict(zip(moved, records, strict=True)))
    stamps, reader = storage.stamps(moved), reader_for(storage)
    for number, (record, url) in enumerate(zip(records, moved, strict=True)):
        source = replace(record.source, url=url)
        try:
            source = replace(source, stamp=_current_stamp(source, stamps[url], reader))
        except ReadError as error:
            if record.state == State.ACTIVE:
                raise CatalogError(f"nothing was relocated: {error}") from error
        records[number] = replace(record, source=source)
    return Update(table.extended(records + displaced), "relocate", {"moved": moved})


def _lies_under(url: str, prefix: str) -> bool:
    """It, or the file that it wraps."""
    return urls.is_under(url, prefix) or (urls.is_chained(url) and urls.remap(url, {prefix: "/"}) != url)


def _displaced(table: FileTable, arriving: Mapping[str, FileRecord]) -> list[FileRecord]:
    """Rows that have one of the new URLs but hold nothing, as skipped copies do. They get the old URL in exchange."""
    leaving = {record.id for record in arriving.values()}
    ids = [number for number in table.find(arriving).values() if number not in leaving]
    displaced = []
    for record in table.records(ids, tables=False):
        own, old = record.source, arriving[record.url].source
        if record.state == State.ACTIVE or old.url in arriving:
            raise CatalogError(
                f"cannot relocate {old.url} to {own.url}, which the catalog holds already. Nothing was relocated. "
                "Drop one of them, or name a narrower prefix."
            )
        displaced.append(replace(record, source=replace(own, url=old.url, stamp=old.stamp)))
    return displaced
