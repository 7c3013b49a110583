"""Recording that sources are at another place. That is the user's word, which is checked as far as it can be."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from virtualref.catalog.missing_files import unreadable
from virtualref.catalog.store import Update
from virtualref.errors import CatalogError, ReadError, StaleSourceError, UsageError
from virtualref.formats.checksums import fetch_checksum, is_cheap
from virtualref.formats.recheck import check_readable, reader_for, vouched_for
from virtualref.model.source import Source
from virtualref.read import Reader
from virtualref.read.stores import STORE
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import unmarked
from virtualref.storage.secrets import find_secrets
from virtualref.table.file_table import FileTable
from virtualref.table.records import FileRecord, State
from virtualref.update.history.decisions import to_look_at_again
from virtualref.update.identity import overwritten
from virtualref.update.pipeline import apply_preferences
from virtualref.update.shown_attributes import refresh_attributes


def relocating(table: FileTable, old: str, new: str, storage: Storage) -> Update | None:
    """Give the files under `old` their URLs under `new`, and the stamps that they have there."""
    known = table.urls()
    ids = np.array([number for number, url in enumerate(known) if _lies_under(url, old)], np.int64)
    if not len(ids):
        example = f" Its sources are like {table.source_urls()[0]}." if known else ""
        raise CatalogError(f"no source lies under {old}, so nothing was relocated.{example}")
    if old == new:
        return None
    arriving = {urls.remap(record.url, {old: new}): record for record in table.records(ids)}
    for shown in find_secrets(arriving, storage).values():
        raise UsageError(f"{shown} holds a secret, which no catalog stores. {urls.SECRET_ADVICE}")
    occupants = _occupants(table, arriving)
    reader = reader_for(storage)
    checked = storage.each(lambda url: _checked(replace(arriving[url].source, url=url), reader, storage), arriving)
    records = []
    for url, record in arriving.items():
        source = checked[url]
        if isinstance(source, Exception):
            if record.state == State.ACTIVE:
                raise CatalogError(f"nothing was relocated: {_explain(source, record.url, url)}") from source
            source = replace(record.source, url=url)
        occupant = occupants.get(url)
        if occupant is not None and occupant.state == State.ACTIVE:  # an append has taken the copy already
            records.append(overwritten(record))
            continue
        if occupant is not None:  # it holds nothing, as a skipped copy does, and gets the old URL in exchange
            exchanged = replace(occupant.source, url=record.url, stamp=record.source.stamp)
            records.append(replace(occupant, source=exchanged))
        moved = replace(record, source=source)
        is_marked = record.source.stamp != unmarked(record.source.stamp)
        records.append(to_look_at_again(moved) if is_marked else moved)
    after = table.extended(records)
    if table.settings.prefer:  # whose rules go by the URLs
        after, stepped_in = apply_preferences(after, storage)
        after = refresh_attributes(table, after, stepped_in.records, storage)
    return Update(after, "relocate", {"moved": list(arriving)})


def _checked(source: Source, reader: Reader, storage: Storage) -> Source | ReadError:
    """Return a source as it is at its new URL, with a checksum if it had none and one is cheap. Raise OSError."""
    try:
        check_readable(source)
        source = vouched_for(source, reader)
    except ReadError as error:
        return error
    if source.checksum or not is_cheap(source.url, source.stamp):
        return source
    return replace(source, checksum=fetch_checksum(source.url, storage, source.stamp, is_store=source.format == STORE))


def _explain(error: Exception, old_url: str, url: str) -> str:
    """Say why a file cannot be relocated, and what can be done."""
    if isinstance(error, OSError):
        return str(unreadable(url, error))
    if not isinstance(error, StaleSourceError):
        return str(error)
    return (
        f"{error} A file that has both moved and changed is a new one. So before you append it, drop {old_url} with "
        "sources= (drop --sources)."
    )


def _lies_under(url: str, prefix: str) -> bool:
    """Tell whether a file lies under a prefix, or the archive that holds it does."""
    return urls.is_under(url, prefix) or (urls.is_chained(url) and urls.remap(url, {prefix: "/"}) != url)


def _occupants(table: FileTable, arriving: Mapping[str, FileRecord]) -> dict[str, FileRecord]:
    """Return by URL the records that have one of the new URLs already. Raise CatalogError if one cannot give way."""
    leaving = {record.id for record in arriving.values()}
    ids = [number for number in table.find(arriving).values() if number not in leaving]
    occupants = {record.url: record for record in table.records(ids, tables=False)}
    for url, occupant in occupants.items():
        record = arriving[url]
        labels = [[along.keys.tolist() for along in one.labels] for one in (record, occupant)]
        is_copy = all(occupant.schema.label_types) and labels[0] == labels[1]
        if record.url in arriving or (occupant.state == State.ACTIVE and not is_copy):
            raise CatalogError(
                f"cannot relocate {record.url} to {url}, which the catalog holds already. Nothing was relocated. "
                "Drop one of them, or name a narrower prefix."
            )
    return occupants
