"""Knowing a file by its contents: whether two scans are of the same bytes, and which files were moved or copied.

A name proves nothing, and nor does an equal scan, since other values can lie at the same offsets.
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
    """Tell whether there is evidence that a new scan is of the very bytes that an old one was, under like sidecars."""
    if old.stamp.size != new.stamp.size or parse_sidecars(old.sidecars).effect != parse_sidecars(new.sidecars).effect:
        return False
    if old.checksum and new.checksum:
        return old.checksum == new.checksum
    if (old.format, old.scope) == (new.format, new.scope) and not new.is_scan_of(old):
        return False
    stamp = unmarked(new.stamp)
    if old.checksum:  # as after a copy from a disk to a server, from which the scan fetched only a part
        try:
            return has_checksum(replace(old, url=new.url), storage, stamp)
        except OSError:
            return False
    return unmarked(old.stamp) == stamp and (old.url == new.url or is_precise(new.url, stamp))


class Origins(NamedTuple):
    """The known files that some files at other URLs have the bytes and the labels of. Both are by the new URL."""

    moves: Mapping[str, int] = {}  # the id of a file that has left its old URL
    copies: Mapping[str, FileRecord] = {}  # a file that is still there, and whose drops or lost conflicts a copy shares


def find_origins(table: FileTable, records: Sequence[FileRecord], storage: Storage) -> Origins:
    """Find which of some new records are of known files that have moved, and which are copies of known files."""
    arrived = {record.url: record.source for record in records}
    lookalikes = [old for old in table.records(_lookalikes(table, records), tables=False) if old.url]
    returned = [old for old in lookalikes if old.url in arrived]
    stayed = {old.url for old in returned if has_same_bytes(old.source, arrived[old.url], storage)}
    has_left = _have_left([old for old in lookalikes if old.url not in arrived], storage)
    has_left |= {old.url: old.url not in stayed for old in returned}
    by_key: dict[Hashable, list[FileRecord]] = defaultdict(list)
    for old in lookalikes:
        for key in _keys(old):
            by_key[key].append(old)

    def is_same_file(old: FileRecord, new: FileRecord) -> bool:
        return table.group_of(old.schema) == new.schema.group and has_same_bytes(old.source, new.source, storage)

    moves: dict[str, int] = {}
    taken: set[int] = set()
    copies = {}
    for new in records:
        if not by_key or new.url in stayed:
            continue
        alike = list({old.id: old for key in _keys(new) for old in by_key.get(key, ())}.values())
        movers = (old for old in alike if has_left[old.url] and old.id not in taken)
        if mover := next((old for old in movers if is_same_file(old, new)), None):
            moves[new.url] = mover.id
            taken.add(mover.id)
        elif any(old.has_history for old in alike):
            originals = [old for old in alike if is_same_file(old, new)]
            if originals and all(old.has_history for old in originals):  # a twin that is in the dataset vouches for it
                copies[new.url] = originals[0]
    return Origins(moves, copies)


def possible_moves(moves: Mapping[str, int], rows: Mapping[str, int]) -> dict[str, int]:
    """Leave out each move to a URL of the `rows` whose file does not move too, as no two records may have one URL."""
    moves = dict(moves)
    while True:
        leaving = set(moves.values())
        blocked = [url for url in moves if url in rows and rows[url] not in leaving]
        if not blocked:
            return moves
        for url in blocked:
            del moves[url]


def overwritten(record: FileRecord) -> FileRecord:
    """Return the record of a file that another has taken the place of. It gives up its URL, and stands for no file."""
    return replace(record.dropped(), source=replace(record.source, url=""), decisions=())


def _lookalikes(table: FileTable, records: Sequence[FileRecord]) -> Ints:
    """Return the known files that may be one of the `records`. This looks at columns, and not at each file."""
    files = _with_first_labels(table, records) if records and len(table) else np.empty(0, np.int64)
    if not len(files):
        return files
    sources = [record.source for record in records]
    tokens = [mark(source.stamp).token for source in sources for mark in (unmarked, unproven)]
    is_alike = np.isin(files, table.matching("token", tokens)[0])
    is_alike |= np.isin(files, table.matching("checksum", [one.checksum for one in sources if one.checksum])[0])
    if digests := [source.digest for source in sources if not source.checksum]:
        is_checksummed = ~np.isin(files, table.matching("checksum", [""])[0])
        is_alike |= is_checksummed & np.isin(files, table.matching("digest", digests)[0])
    return files[is_alike]


def _with_first_labels(table: FileTable, records: Sequence[FileRecord]) -> Ints:
    """Return the known files whose first label is the first of one of the `records`."""
    firsts = defaultdict(set)
    for record in records:
        keys = record.labels[0].keys
        firsts[keys.dtype].add(keys[0])
    matches = []
    for dtype, wanted in firsts.items():
        numbers = [number for number, schema in table.all_schemas.items() if key_dtype(schema.label_types[0]) == dtype]
        files = np.flatnonzero(np.isin(table.schemas, numbers))
        keys = table.labels(0, files, np.zeros(len(files), np.int64), dtype)
        matches.append(files[[key in wanted for key in keys] if dtype.hasobject else np.isin(keys, list(wanted))])
    return np.sort(np.concatenate(matches))


def _have_left(records: Sequence[FileRecord], storage: Storage) -> dict[str, bool]:
    """Tell by URL whether each file is gone from there. Another may have taken its name, as when logs rotate."""
    reader = reader_for(storage)
    stamps = storage.stamps(record.url for record in records)
    has_left = {}
    for record in records:
        stamp = stamps[record.url]
        try:
            if isinstance(stamp, OSError):
                raise stamp
            reader.current_stamp(record.source, stamp)
            has_left[record.url] = False
        except (OSError, ReadError) as error:
            has_left[record.url] = isinstance(error, FileNotFoundError | IsADirectoryError | StaleSourceError)
    return has_left


def _keys(record: FileRecord) -> Iterator[Hashable]:
    """Yield the keys under which a record may meet another of the same file.

    Those with the file's name come first. It proves nothing, but it chooses among files that all have the same bytes.
    """
    source = record.source
    labels = tuple(tuple(along.keys.tolist()) for along in record.labels)
    for name in (urls.file_name(source.url), None):
        for sign in filter(None, (source.checksum, unmarked(source.stamp).token, source.digest)):
            yield labels, name, sign
