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

from virtualref.concat.append.arrival import Arrival
from virtualref.concat.assemble import first_files
from virtualref.concat.segment import FileRecord, State
from virtualref.concat.table import FileTable
from virtualref.errors import ScanError, redact
from virtualref.formats import Recheck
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
        source = record.entry.source
        labels = tuple(tuple(keys.tolist()) for keys in record.keys)
        return labels, self.stamp and source.stamp, tuple(source.url.split("/")[::-1][: self.parts])


def find_moves(
    table: FileTable, arrivals: Sequence[Arrival], present: Mapping[str, Stamp], storage: Storage
) -> dict[str, int]:
    """By new URL, the ids of the files that have left their old one. `present` has the stamps that are known."""
    ids = _lookalikes(table, arrivals) if arrivals and len(table) else np.empty(0, np.int64)
    if not len(ids):
        return {}
    names = {urls.file_name(arrival.url) for arrival in arrivals}
    stamped = set(table.matching("token", {arrival.entry.source.stamp.token for arrival in arrivals}).tolist())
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
    scans = Counter(table.column("digest").take(ids).to_pylist())
    moves: dict[str, int] = {}
    doubtful = []
    for clue, old, new in _pairs(table.records(ids_known, tables=False), [one.record(-1) for one in arrivals]):
        source, has_left = new.entry.source, old.id in gone or (clue.stamp and old.id in ousted)
        if has_left and source.url not in moves and _is_same_scan(table, old, new, storage):
            is_singular = len(table) > 1 and scans[old.entry.source.digest] == 1
            if bool(source.stamp.token) if clue.stamp else _is_labelled(new, table.settings.dims, is_singular):
                moves[source.url] = old.id
                gone.discard(old.id)
                ousted.discard(old.id)
            elif old.state == State.ACTIVE:
                doubtful.append((source.url, old.entry.source.url))
    if doubtful := [pair for pair in doubtful if pair[0] not in moves]:
        logger.warning(
            "%s counts as a new file, though it looks like %s, which is gone: under label='index' only an equal stamp "
            "proves a move. If it is a copy, drop the missing files; next time, relocate before appending.",
            *map(redact, doubtful[0]),
        )
    return moves


def possible_moves(moves: Mapping[str, int], rows: Mapping[str, int]) -> dict[str, int]:
    """No two rows have one URL. So a file moves to a URL that is among the `rows` only if that row moves too."""
    moves = dict(moves)
    while True:
        leaving = set(moves.values())
        if not (blocked := [url for url in moves if url in rows and rows[url] not in leaving]):
            return moves
        for url in blocked:
            del moves[url]


def overwritten(record: FileRecord) -> FileRecord:
    """The row of a file that another was moved over. It gives up its URL, and stands for no file any more."""
    record = record.released(State.DROPPED)
    return replace(record, entry=replace(record.entry, source=replace(record.entry.source, url="")))


def _lookalikes(table: FileTable, arrivals: Sequence[Arrival]) -> Ints:
    """The files that may have an arrival's scan and labels, found without a look at each."""
    sources = [arrival.entry.source for arrival in arrivals]
    digests = {source.digest[:end] for source in sources for end in (DIGEST_LENGTH, 2 * DIGEST_LENGTH, None)}
    ways = {(source.format, source.scope) for source in sources}
    schemas = {number: table.schema(number) for number in first_files(table, np.arange(len(table)))}
    otherwise = [number for number, schema in schemas.items() if ways != {(schema.format, schema.scope)}]
    ids = np.union1d(table.matching("digest", digests), np.flatnonzero(np.isin(table.schemas, otherwise)))
    if len(ids) and all(arrival.labels[0].keys.dtype != object for arrival in arrivals):
        starts, keys = table.lists("keys_0")
        wanted = [arrival.labels[0].keys[:1].view(np.int64)[0] for arrival in arrivals]
        ids = ids[starts[ids] < starts[ids + 1]]
        ids = ids[np.isin(keys[starts[ids]], wanted)]
    return ids


def _pairs(olds: Sequence[FileRecord], news: Sequence[FileRecord]) -> Iterator[tuple[_Clue, FileRecord, FileRecord]]:
    """The old and new files that share a clue which no other has, the strongest clues first."""
    depth = max(new.entry.source.url.count("/") for new in news)
    for clue in (_Clue(stamp, parts) for stamp in (True, False) for parts in range(depth, -stamp, -1)):
        sharing: dict[Hashable, tuple[list[FileRecord], list[FileRecord]]] = defaultdict(lambda: ([], []))
        for side, records in enumerate((olds, news)):
            for record in records:
                sharing[clue.of(record)][side].append(record)
        yield from ((clue, *old, *new) for old, new in sharing.values() if len(old) == len(new) == 1)  # type: ignore[misc]


def _is_same_scan(table: FileTable, old: FileRecord, new: FileRecord, storage: Storage) -> bool:
    before, now = old.entry.source, new.entry.source
    if table.group_of(old.entry.schema) != new.entry.schema.group:
        return False
    if (before.format, before.scope) == (now.format, now.scope):
        return now.is_scan_of(before)
    with suppress(ScanError):  # it was imported, or scanned before more variables were dropped
        return Recheck(storage)(replace(before, url=now.url)) == now.stamp
    return False


def _is_labelled(record: FileRecord, dims: Sequence[str], is_singular: bool) -> bool:
    """Under label="index", a file's own times do as labels, provided that they set it apart from the other files."""
    schema = record.entry.schema
    timed = {split_path(path)[1] for path, variable in schema.variables.items() if variable.type.time_units}
    return all(decoded or (is_singular and dim in timed) for dim, decoded in zip(dims, schema.label_types, strict=True))
