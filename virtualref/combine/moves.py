"""Recognising a known file under a new URL."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from virtualref.combine.archive import Archive
from virtualref.combine.arrival import Arrival
from virtualref.combine.segment import Record
from virtualref.storage import Storage


def find_moves(
    archive: Archive, arrivals: Sequence[Arrival], present: Collection[str], storage: Storage
) -> dict[str, Record]:
    """By new URL, the rows of files that have an arrival's scan and labels, and are gone from their old URL."""
    by_digest: dict[str, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        if arrival.entry.source.digest:
            by_digest[arrival.entry.source.digest].append(arrival)
    if not by_digest or not len(archive):
        return {}
    ids = archive.matching("digest", by_digest)
    if len(ids) and all(arrival.labels[0].keys.dtype != object for arrival in arrivals):  # narrow down cheaply
        starts, keys = archive.lists("keys_0")
        wanted = [arrival.labels[0].keys[:1].view(np.int64)[0] for arrival in arrivals]
        ids = ids[starts[ids] < starts[ids + 1]]
        ids = ids[np.isin(keys[starts[ids]], wanted)]
    absent = {url: number for url, number in zip(archive.urls(ids), ids.tolist(), strict=True) if url not in present}
    gone = [absent[url] for url, stamp in storage.stamps(absent).items() if isinstance(stamp, FileNotFoundError)]
    moves = {}
    for record in archive.records(np.array(gone, np.int64)):
        for arrival in by_digest[record.entry.source.digest]:
            same = all(
                np.array_equal(found.keys, keys) for found, keys in zip(arrival.labels, record.keys, strict=True)
            )
            if same and arrival.url not in moves:
                moves[arrival.url] = replace(record, entry=replace(record.entry, source=arrival.entry.source))
                break
    return moves
