"""Knowing a file by its contents: whether two scans are of the same bytes, and which files were moved or copied.

A name proves nothing. Nor does an equal scan, since other values can lie at the same offsets.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from virtualref.errors import ReadError, StaleSourceError
from virtualref.formats.recheck import has_checksum, reader_for
from virtualref.model.chunks import Ints
from virtualref.model.sidecars import parse_sidecars
from virtualref.model.source import Source
from virtualref.storage import Storage, urls
from virtualref.storage.evidence import is_precise, unmarked, unproven
from virtualref.table.file_table import FileTable
from virtualref.table.labels import key_dtype
from virtualref.table.records import FileRecord


def has_same_bytes(old: Source, new: Source, storage: Storage) -> bool:
    """Return whether there is evidence that two scans are of the same bytes, under sidecars with the same effect."""
    if old.stamp.size != new.stamp.size:
        return False
    if parse_sidecars(old.sidecars).effect != parse_sidecars(new.sidecars).effect:
        return False
    if old.checksum and new.checksum:
        return old.checksum == new.checksum
    if old.format == new.format and old.scope == new.scope and not new.is_scan_of(old):
        return False
    stamp = unmarked(new.stamp)
    if old.checksum:  # as after a copy from a disk to a server, from which the scan fetched only a part
        try:
            return has_checksum(replace(old, url=new.url), storage, stamp)
        except OSError:
            return False
    return unmarked(old.stamp) == stamp and (old.url == new.url or is_precise(new.url, stamp))


class Origins(NamedTuple):
    """The known files whose bytes and labels have turned up at other URLs.

    Attributes
    ----------
    moves
        By new URL, the id of a file that has left its old URL.
    copies
        By new URL, the record of a file that is still there, and whose drops or lost conflicts the copy shares.
    """

    moves: Mapping[str, int] = {}
    copies: Mapping[str, FileRecord] = {}


def find_origins(table: FileTable, records: Sequence[FileRecord], storage: Storage) -> Origins:
    """Find which of the given new records are of known files that have moved, and which are copies of known files."""
    arrived = {record.url: record.source for record in records}
    lookalikes = [old for old in table.records(_find_lookalikes(table, records), tables=False) if old.url]
    if not lookalikes:
        return Origins()
    rescanned = [old for old in lookalikes if old.url in arrived]
    stayed = {old.url for old in rescanned if has_same_bytes(old.source, arrived[old.url], storage)}
    departed = _find_departed([old for old in lookalikes if old.url not in arrived], storage)
    departed |= {old.url for old in rescanned} - stayed
    lookalikes_by_key: dict[Hashable, list[FileRecord]] = defaultdict(list)
    for old in lookalikes:
        for key in _identity_keys(old):
            lookalikes_by_key[key].append(old)

    def is_same_file(old: FileRecord, new: FileRecord) -> bool:
        """Return whether two records are of the same group in the same bytes."""
        return table.group_of(old.schema) == new.schema.group and has_same_bytes(old.source, new.source, storage)

    moves: dict[str, int] = {}
    moved_ids: set[int] = set()
    copies = {}
    for new in records:
        if new.url in stayed:
            continue
        similar = {old.id: old for key in _identity_keys(new) for old in lookalikes_by_key.get(key, ())}.values()
        may_have_moved = (old for old in similar if old.url in departed and old.id not in moved_ids)
        mover = next((old for old in may_have_moved if is_same_file(old, new)), None)
        if mover is not None:
            moves[new.url] = mover.id
            moved_ids.add(mover.id)
        elif any(old.has_history for old in similar):
            originals = [old for old in similar if is_same_file(old, new)]
            if originals and all(old.has_history for old in originals):  # a twin that is in the dataset vouches for it
                copies[new.url] = originals[0]
    return Origins(moves, copies)


def possible_moves(moves: Mapping[str, int], occupants: Mapping[str, int]) -> dict[str, int]:
    """Return the moves without those to a URL whose occupant does not move too, since no two records may share a URL.

    Both mappings have the ids of files: `moves` by their new URLs, and `occupants` by their present ones.
    """
    moves = dict(moves)
    while True:
        leaving = set(moves.values())
        blocked = [url for url in moves if url in occupants and occupants[url] not in leaving]
        if not blocked:
            return moves
        for url in blocked:
            del moves[url]


def overwritten(record: FileRecord) -> FileRecord:
    """Return the record for a file that another has taken the place of. It has no URL, and stands for no file."""
    return replace(record.dropped(), source=replace(record.source, url=""), decisions=())


def _find_lookalikes(table: FileTable, records: Sequence[FileRecord]) -> Ints:
    """Return the ids of the known files that may be one of the `records`. It goes by columns, not file by file."""
    if not records or not len(table):
        return np.empty(0, np.int64)
    files = _find_by_first_label(table, records)
    if not len(files):
        return files
    sources = [record.source for record in records]
    tokens = [mark(source.stamp).token for source in sources for mark in (unmarked, unproven)]
    checksums = [source.checksum for source in sources if source.checksum]
    is_alike = np.isin(files, table.matching("token", tokens)[0])
    is_alike |= np.isin(files, table.matching("checksum", checksums)[0])
    # A new file without a checksum can still be checked against the checksum of a known file with an equal scan.
    digests = [source.digest for source in sources if not source.checksum]
    if digests:
        is_checksummed = ~np.isin(files, table.matching("checksum", [""])[0])
        is_alike |= is_checksummed & np.isin(files, table.matching("digest", digests)[0])
    return files[is_alike]


def _find_by_first_label(table: FileTable, records: Sequence[FileRecord]) -> Ints:
    """Return the ids of the known files whose first label is also the first label of one of the `records`."""
    first_labels = defaultdict(set)  # by their dtype
    for record in records:
        keys = record.labels[0].keys
        first_labels[keys.dtype].add(keys[0])
    matches = []
    for dtype, wanted in first_labels.items():
        schemas = [number for number, schema in table.all_schemas.items() if key_dtype(schema.label_types[0]) == dtype]
        files = np.flatnonzero(np.isin(table.schemas, schemas))
        keys = table.labels(0, files, np.zeros(len(files), np.int64), dtype)
        is_wanted = [key in wanted for key in keys] if dtype.hasobject else np.isin(keys, list(wanted))
        matches.append(files[is_wanted])
    return np.sort(np.concatenate(matches))


def _find_departed(records: Sequence[FileRecord], storage: Storage) -> set[str]:
    """Return the URLs at which the recorded file is no longer. Another may have taken its name, as when logs rotate."""
    reader = reader_for(storage)
    stamps = storage.stamps(record.url for record in records)
    departed = set()
    for record in records:
        stamp = stamps[record.url]
        try:
            if isinstance(stamp, OSError):
                raise stamp
            reader.current_stamp(record.source, stamp)
        except (FileNotFoundError, IsADirectoryError, StaleSourceError):
            departed.add(record.url)
        except (OSError, ReadError):
            continue  # a file that is out of reach may well be there
    return departed


def _identity_keys(record: FileRecord) -> Iterator[Hashable]:
    """Yield keys for a record, of which another record of the same file shares at least one.

    Those with the file's name come first. It proves nothing, but it chooses among files that all have the same bytes.
    """
    source = record.source
    labels = tuple(tuple(along.keys.tolist()) for along in record.labels)
    signatures = [text for text in (source.checksum, unmarked(source.stamp).token, source.digest) if text]
    for name in (urls.file_name(source.url), None):
        for signature in signatures:
            yield labels, name, signature
