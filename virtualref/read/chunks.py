"""Reading a selection of one stored array into its place in the output."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from virtualref.errors import ReadError, StaleSourceError, explain, remedies_of
from virtualref.model.cf import CommonType, LossError
from virtualref.model.chunks import Ints
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import StoredArray
from virtualref.read.cache import SHARED_CACHE, ChunkCache
from virtualref.read.filters import decode_chunks, to_planes
from virtualref.read.plan import LOCAL, Batch, ChunkBlock, Costs, Geometry
from virtualref.read.scatter import select
from virtualref.read.sources import Fetcher, Restamped
from virtualref.storage import urls
from virtualref.storage.stamps import mirror_advice
from virtualref.storage.transport import Buffer

_RESTAMPS = 3
_LARGE_BYTES = 1 << 20
_FEW = 1000  # one in this many of a chunk's elements


def failure(name: str, url: str, error: Exception) -> ReadError:
    """A failed fetch or decoding as the error that the user sees."""
    if isinstance(error, StaleSourceError):
        return StaleSourceError(f"cannot read {name!r}: {error}")
    if isinstance(error, OSError):
        url = error.filename if isinstance(error.filename, str) else url
        way_out = "Restore it, pass remap= or relocate the catalog if it moved, or check storage_options."
    elif isinstance(error, LossError):  # a catalog of format 1 did not look at the values
        way_out = "Append the file again with force=True (--force), or drop it."
    else:
        way_out = "Replace the file with a sound one and append it again, or drop it." * ("install" not in str(error))
    cause = f"cannot read {name!r} from {url}: {explain(error)}. {way_out}".strip()
    return ReadError(cause, remedies=remedies_of(error))


@dataclass(slots=True)
class ChunkJob:
    name: str
    source: Source
    stored: StoredArray
    geometry: Geometry
    planar: bool
    out: np.ndarray  # a view of the output, with its axes as in `geometry`, behind any that repeat the values
    common_type: CommonType | None
    costs: Costs
    fetcher: Fetcher
    cache: ChunkCache
    decoding: AbstractContextManager[object]  # limits how many threads decode at once
    started: float  # when the read began, by `time.monotonic`

    def run(self, batch: Batch) -> None:
        try:
            changes: list[Source] = []
            self.fetcher.forget_provisional(self.source, self.started)
            while True:
                try:
                    return self._read(batch, self.fetcher.stamp(self.source))
                except Restamped as restamped:
                    source, *stamps = restamped.args
                changes.append(source)
                if changes.count(source) == _RESTAMPS:
                    advice = mirror_advice(*stamps) if urls.is_remote(source.url) else ""
                    raise StaleSourceError(f"{source.url} keeps changing. Read again once it is complete{advice}.")
        except (OSError, ValueError, OverflowError, StaleSourceError) as error:
            raise failure(self.name, self.source.url, error) from error

    def _read(self, batch: Batch, stamp: Stamp) -> None:
        rows = self.stored.table.find(batch.chunks)
        written = rows[rows >= 0]
        since = self.started if len(written) < len(rows) else None
        self.fetcher.check_array(self.source, stamp, self.stored.dataset, unwritten_since=since)
        self.fetcher.with_sidecars_checked(self.source, partial(self._read_rows, batch, rows, written, stamp))

    def _read_rows(self, batch: Batch, rows: Ints, written: Ints, stamp: Stamp) -> None:
        if batch.tiles[0].runs is not None:
            return self._read_runs(batch.tiles[0], batch.tiles[0].runs, int(rows[0]), stamp)
        decoded = self._chunks(written, stamp, keep=self._is_worth_keeping(batch, stamp))
        with self.decoding:
            if len(batch.tiles) == 1 and len(written) == len(rows):
                return self._deliver(batch.tiles[0], decoded)
            chunks = dict(zip(np.flatnonzero(rows >= 0).tolist(), decoded, strict=True))
            first = 0
            for tile in batch.tiles:
                found = [chunks.get(number) for number in range(first, first + len(tile.chunks))]
                self._deliver(tile, self._with_fill(found))
                first += len(tile.chunks)
        return None

    def _is_worth_keeping(self, batch: Batch, stamp: Stamp) -> bool:
        """Only chunks that are used in part can serve the next read.

        Fresh memory for a large one costs as much as decoding it, and a single series at a point would flush the
        cache. So the shared cache takes a local one for so few values only when it is wanted a second time.
        """
        if batch.whole or self.cache is not SHARED_CACHE or self.costs is not LOCAL:
            return not batch.whole
        layout = self.stored.layout
        tile = batch.tiles[0]
        if layout.chunk_nbytes < _LARGE_BYTES or self._place(tile).size * _FEW > math.prod(layout.chunks):
            return True
        return self.cache.note_request((self.source.url, stamp, self.stored.dataset, int(tile.chunks[0])))

    def _chunks(self, rows: Ints, stamp: Stamp, *, keep: bool) -> Sequence[Buffer]:
        """Decoded chunks, through the cache if they are to be kept."""
        table = self.stored.table
        layout = self.stored.layout
        if not (keep and layout.filters and len(rows) and self.cache.max_bytes) or table.inline:
            return self._load(rows, stamp)
        decoding = (layout.filters, layout.chunk_nbytes, self.planar)
        spans = list(zip(table.offset[rows].tolist(), table.nbytes[rows].tolist(), strict=True))  # may share a start
        if table.place is None:
            owner = (self.source.url, stamp.size, stamp.token, self.source.checksum, decoding)
            return self.cache.get_all([(owner, at) for at in spans], lambda some: self._load(rows[some], stamp))
        located = [(place, members) for place, members in table.locate(self.source, rows) if place]
        unfetched = {place: self.fetcher.expected(place, self.source, stamp) for place, _ in located}
        places = {number: place for place, members in located for number in np.arange(len(rows))[members].tolist()}
        keys = [(places[number], unfetched[places[number]], decoding, at) for number, at in enumerate(spans)]

        def load(some: list[int]) -> Sequence[Buffer]:
            for number in some:
                unfetched.pop(places[number], None)
            return self._load(rows[some], stamp)

        chunks = self.cache.get_all(keys, load)
        self.fetcher.check_cached(self.source, stamp, unfetched)
        return chunks

    def _load(self, rows: Ints, stamp: Stamp) -> Sequence[Buffer]:
        table = self.stored.table
        layout = self.stored.layout
        starts = table.offset[rows]
        ranges = list(zip(starts.tolist(), (starts + table.nbytes[rows]).tolist(), strict=True))
        stored = self.fetcher.fetch(self.source, stamp, table, rows, ranges, self.costs.max_gap)
        with self.decoding:
            if table.filter_mask is None:
                return (
                    decode_chunks(stored, layout, 0, planar=self.planar, load_plugin=self.fetcher.load_plugin)
                    if stored
                    else stored
                )
            masks = table.filter_mask[rows].tolist()
            pairs = zip(stored, masks, strict=True)
            return [
                decode_chunks([chunk], layout, mask, planar=self.planar, load_plugin=self.fetcher.load_plugin)[0]
                for chunk, mask in pairs
            ]

    def _read_runs(self, tile: ChunkBlock, runs: Ints, row: int, stamp: Stamp) -> None:
        table = self.stored.table
        layout = self.stored.layout
        if row < 0:
            self._load(np.empty(0, np.int64), stamp)  # unwritten only as long as the file is unchanged
            return self._deliver(tile, ())
        if table.nbytes[row] != layout.chunk_nbytes:
            raise ValueError(f"a chunk has {table.nbytes[row]} bytes, not {layout.chunk_nbytes}")
        size = tile.nbytes(layout.dtype.itemsize) // len(runs)
        ranges = [(start, start + size) for start in (runs + table.offset[row]).tolist()]
        rows = np.full(len(ranges), row)
        return self._deliver(tile, self.fetcher.fetch(self.source, stamp, table, rows, ranges, self.costs.max_gap))

    def _place(self, tile: ChunkBlock) -> np.ndarray:
        key: Any = (..., *tile.into)
        return self.out[key]

    def _with_fill(self, chunks: Sequence[Buffer | None]) -> Sequence[Buffer]:
        written = [chunk for chunk in chunks if chunk is not None]
        if len(written) in (0, len(chunks)):
            return written
        layout = self.stored.layout
        fill: Buffer = layout.fill_value.tobytes() * math.prod(layout.chunks)
        fill = to_planes(fill, layout) if self.planar else fill
        return [fill if chunk is None else chunk for chunk in chunks]

    def _deliver(self, tile: ChunkBlock, chunks: Sequence[Buffer]) -> None:
        """Write a tile to the output. With no chunks, it was never written."""
        layout = self.stored.layout
        common_type = self.common_type
        shape = self.geometry.chunks
        values = select(tile, chunks, shape, layout.dtype, planar=self.planar) if chunks else layout.fill_value
        self._place(tile)[...] = values if common_type is None else common_type.convert(values, layout.encoding)
