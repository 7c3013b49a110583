"""Recognising a known file under a new URL.

An equal scan is no proof: uncompressed files with other values have one. It takes the same stamp as well, or, where
labels tell files apart, the same file name.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from virtualref.concat.labels import key_dtype
from virtualref.concat.records import FileRecord, State
from virtualref.concat.table import FileTable
from virtualref.errors import ReadError, ScanError, redact
from virtualref.formats.recheck import Recheck
from virtualref.model.chunks import Ints
from virtualref.model.source import Stamp
from virtualref.model.stored import DIGEST_LENGTH, split_path
from virtualref.storage import Storage, urls

logger = logging.getLogger(__name__)


class _Clue(NamedTuple):
    """What an old and a new file may have in common."""

    stamp: bool
    parts: int  # how many of the last parts of the URL

    def of(self, record: FileRecord) -> Hashable:
        source = record.source
        labels = tuple(tuple(found.keys.tolist()) for found in record.labels)
        return labels, self.stamp and source.stamp, tuple(source.url.split("/")[::-1][: self.parts])


def find_moves(
    table: FileTable, records: Sequence[FileRecord], present: Mapping[str, Stamp], storage: Storage
) -> dict[str, int]:
    """By new URL, the ids of the files that have left their old one. `present` has the stamps that are known."""
    ids = _lookalikes(table, records) if records and len(table) else np.empty(0, np.int64)
    if not len(ids):
        return {}
    names = {urls.file_name(record.url) for record in records}
    stamped = set(table.matching("token", [record.source.stamp.token for record in records])[0].tolist())
    known = {
        url: number
        for url, number in zip(table.urls(ids), ids.tolist(), strict=True)
        if url and (number in stamped or urls.file_name(url) in names)
    }
    now = {**storage.stamps(url for url in known if url not in present), **present}
    ids_known = np.array(list(known.values()), np.int64)
    gone = {number for url, number in known.items() if isinstance(now[url], FileNotFoundError)}
    # Another file may have taken the old name, as when logs rotate. Then only the stamp can show where the old one is.
    ousted = {
        number
        for (url, number), stamp in zip(known.items(), table.stamps(ids_known), strict=True)
        if number in stamped and isinstance(now[url], Stamp) and now[url] != stamp
    }
    if not (gone or ousted):
        return {}
    scans = Counter(table.digests(ids))
    moves: dict[str, int] = {}
    doubtful = []
    for clue, old, new in _pairs(table.records(ids_known, tables=False), records):
        source, has_left = new.source, old.id in gone or (clue.stamp and old.id in ousted)
        if has_left and source.url not in moves and _is_same_scan(table, old, new, storage):
            is_singular = len(table) > 1 and scans[old.source.digest] == 1
            if bool(source.stamp.token) if clue.stamp else _is_labelled(new, table.settings.dims, is_singular):
                moves[source.url] = old.id
                gone.discard(old.id)
                ousted.discard(old.id)
            elif old.state == State.ACTIVE:
                doubtful.append((source.url, old.source.url))
    if doubtful := [pair for pair in doubtful if pair[0] not in moves]:
        logger.warning(
            "%s counts as a new file, though it looks like %s, which is gone: under label='index' only an equal stamp "
            "proves a move. If it is a copy, drop the missing files; next time, relocate before appending.",
            *map(redact, doubtful[0]),
        )
    return moves


def possible_moves(moves: Mapping[str, int], rows: Mapping[str, int]) -> dict[str, int]:
    """No two records have one URL. So a file moves to a URL of the `rows` only if the file there moves too."""
    moves = dict(moves)
    while True:
        leaving = set(moves.values())
        if not (blocked := [url for url in moves if url in rows and rows[url] not in leaving]):
            return moves
        for url in blocked:
            del moves[url]


def overwritten(record: FileRecord) -> FileRecord:
    """The record of a file that another was moved over. It gives up its URL, and stands for no file any more."""
    return replace(record.dropped(), source=replace(record.source, url=""))


def _lookalikes(table: FileTable, records: Sequence[FileRecord]) -> Ints:
    """The files that may have the scan and the labels of one of the `records`, found without a look at each."""
    schemas, found = table.all_schemas, []
    for dtype in {record.labels[0].keys.dtype for record in records}:
        numbers = [number for number, schema in schemas.items() if key_dtype(schema.label_types[0]) == dtype]
        some = np.flatnonzero(np.isin(table.schemas, numbers))
        keys = table.labels(0, some, np.zeros(len(some), np.int64), dtype)
        firsts = {record.labels[0].keys[0] for record in records if record.labels[0].keys.dtype == dtype}
        found.append(some[[key in firsts for key in keys] if dtype.hasobject else np.isin(keys, list(firsts))])
    if not len(ids := np.sort(np.concatenate(found))):
        return ids
    sources = [record.source for record in records]
    digests = {source.digest[:end] for source in sources for end in (DIGEST_LENGTH, 2 * DIGEST_LENGTH, None)}
    ways = {(source.format, source.scope) for source in sources}
    otherwise = [number for number, schema in schemas.items() if ways != {(schema.format, schema.scope)}]
    return ids[np.isin(ids, table.matching("digest", list(digests))[0]) | np.isin(table.schemas[ids], otherwise)]


def _pairs(olds: Sequence[FileRecord], news: Sequence[FileRecord]) -> Iterator[tuple[_Clue, FileRecord, FileRecord]]:
    """The old and new files that share a clue which no other has, the strongest clues first."""
    depth = max(new.source.url.count("/") for new in news)
    for clue in (_Clue(stamp, parts) for stamp in (True, False) for parts in range(depth, -stamp, -1)):
        sharing: dict[Hashable, tuple[list[FileRecord], list[FileRecord]]] = defaultdict(lambda: ([], []))
        for side, records in enumerate((olds, news)):
            for record in records:
                sharing[clue.of(record)][side].append(record)
        yield from ((clue, *old, *new) for old, new in sharing.values() if len(old) == len(new) == 1)  # type: ignore[misc]


def _is_same_scan(table: FileTable, old: FileRecord, new: FileRecord, storage: Storage) -> bool:
    before, now = old.source, new.source
    if table.group_of(old.schema) != new.schema.group:
        return False
    if (before.format, before.scope) == (now.format, now.scope):
        return now.is_scan_of(before)
    with suppress(ScanError, ReadError):  # it was imported, or scanned before more variables were dropped
        return Recheck(storage)(replace(before, url=now.url)) == now.stamp
    return False


def _is_labelled(record: FileRecord, dims: Sequence[str], is_singular: bool) -> bool:
    """Under label="index", a file's own times do as labels, provided that they set it apart from the other files."""
    schema = record.schema
    timed = {split_path(path)[1] for path, variable in schema.variables.items() if variable.type.time_units}
    return all(decoded or (is_singular and dim in timed) for dim, decoded in zip(dims, schema.label_types, strict=True))
