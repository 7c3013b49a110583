"""Reading the same tile of many small local files in one go.

Python's work for a piece costs several times as much as reading a small file. So pieces that differ only in their file
and their place are stacked: numpy works out all offsets, each file is read once, and the values are placed once.

Only the plain case is handled here. A file with a new stamp, an unwritten chunk or any failure is handed back, to be
read as a piece by itself, with the checks and the messages that go with that.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from virtualref.model.cf import CommonType
from virtualref.model.chunks import Ints, grouped, numbered
from virtualref.model.layout import Encoding, Layout
from virtualref.model.pieces import FileBatch, Piece
from virtualref.model.virtual import VirtualArray
from virtualref.read.filters import decode_chunks, is_planar
from virtualref.read.locate import in_stored_order, inside, locate
from virtualref.read.plan import LOCAL, TILE_BYTES, ChunkBlock, plan_batches
from virtualref.read.plugins import check_plugin
from virtualref.read.scatter import select
from virtualref.read.selection import Selection, positions_of, values_at
from virtualref.read.sources import Fetcher, is_plain_file
from virtualref.read.threads import Task, local_weight

FEWEST = 8  # with fewer pieces, making a stack costs more than it saves
_LARGEST_BYTES = 128 << 10  # with more of each file, the extra copies of a stack can cost more than it saves
_UNCACHED_BYTES = 64 << 10  # a stack decodes this much of a file sooner than a piece finds its chunks in the cache
_RANGE_BYTES = 64  # what Python spends on a byte range


@dataclass(slots=True)
class FileBatcher:
    """Stacks the pieces under one selection."""

    array: VirtualArray
    selection: Selection
    out: np.ndarray
    fetcher: Fetcher
    has_cache: bool
    handed_back: list[Ints] = field(default_factory=list)  # the rows that its tasks have not read

    def split(self, rows: Ints) -> tuple[list[Task], Ints]:
        """The tasks for those of the pieces that stack, and the rows of the others."""
        tasks = []
        is_single = np.ones(len(rows), bool)
        for members, corners in self._alike(rows):
            if len(members) >= FEWEST and (own := self._tasks(rows[members], corners)):
                tasks += own
                is_single[members] = False
        return tasks, rows[is_single]

    def _alike(self, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Groups of pieces of one kind, of which the selection takes the same part; and their corners in the output."""
        pieces = self.array.pieces
        traits = [pieces.kinds(rows)]
        firsts = []
        for axis, origin, length in zip(pieces.axes, pieces.origin[rows].T, pieces.length[rows].T, strict=True):
            indices = self.selection[axis]
            first = positions_of(indices, origin)
            stop = positions_of(indices, origin + length)
            count = stop - first
            low = values_at(indices, first)
            high = values_at(indices, stop - 1)
            is_even = isinstance(indices, range) | (count <= 2) | (high - low == count - 1)  # so those three tell all
            traits += [count, low - origin, high - origin, np.where(is_even, -1, rows)]
            firsts.append(first)
        corners = np.column_stack(firsts)
        return ((members, corners[members]) for _, members in grouped(numbered(traits)))

    def _tasks(self, rows: Ints, corners: Ints) -> list[Task]:
        """None, if these pieces are better read one by one. The first stands for all."""
        pieces = self.array.pieces
        piece = pieces[rows[0]]
        own = inside(piece, self.selection)[1]
        layout = piece.stored.layout
        box = self.out[tuple(slice(len(indices)) for indices in own)]
        if not _is_plain(piece) or box.dtype.hasobject or (located := locate(piece, own, box)) is None:
            return []
        geometry, local, view = in_stored_order(piece.stored, *located)
        tiles = (tile for batch in plan_batches(geometry, local, LOCAL) for tile in batch.tiles)
        tile, *others = itertools.islice(tiles, 2)
        nbytes = tile.nbytes(geometry.itemsize)
        ranges = len(tile.chunks if tile.runs is None else tile.runs)
        is_for_cache = self.has_cache and layout.filters and not tile.whole and nbytes > _UNCACHED_BYTES
        size = max(nbytes, view.nbytes, _RANGE_BYTES * ranges)
        is_worth_it = not (others or is_for_cache) and size <= _LARGEST_BYTES
        if not is_worth_it or not (stack := pieces.store.file_batch(pieces.number[rows], tile.chunks)):
            return []
        shape = [self.out.shape[axis] - box.shape[axis] + 1 for axis in pieces.axes]
        strides = [self.out.strides[axis] for axis in pieces.axes]
        movable = np.lib.stride_tricks.as_strided(view, (*shape, *view.shape), (*strides, *view.strides))
        stored = (stack, piece.source.format, layout, geometry.chunks, tile)
        job = _BatchJob(*stored, corners, movable, self.array.common_type, self.fetcher)
        parts = np.array_split(np.arange(len(rows)), -(-len(rows) // (TILE_BYTES // size)))
        return [(local_weight(layout.chunk_nbytes), partial(self._run, job, rows, files)) for files in parts]

    def _run(self, job: "_BatchJob", rows: Ints, files: Ints) -> None:
        done = files[:0]
        with suppress(ValueError, OverflowError):
            done = job.read(files)
        if len(done) < len(files):
            self.handed_back.append(rows[np.setdiff1d(files, done)])


def _is_plain(piece: Piece) -> bool:
    stored = piece.stored
    is_odd = piece.axis_map.picks or piece.characters or stored.extent is not None or stored.table.place is not None
    return not is_odd and len(stored.table) > 0 and is_plain_file(piece.source)


@dataclass(slots=True)
class _BatchJob:
    stack: FileBatch
    format: str
    layout: Layout
    chunks: tuple[int, ...]  # the layout's, with the axes in stored order
    tile: ChunkBlock
    corners: Ints  # (files, combined axes)
    out: np.ndarray  # indexed with a file's corner, it gives that file's view of the output
    common_type: CommonType | None
    fetcher: Fetcher

    def read(self, files: Ints) -> Ints:
        """Returns those of the files that it has read."""
        check_plugin(self.fetcher.load_plugin, self.format)
        layout = self.layout
        tile = self.tile
        planar = is_planar(self.layout)
        is_plain, starts, sizes = (column[files] for column in self.stack.spans)
        if tile.runs is not None:
            is_plain &= sizes[:, 0] == layout.chunk_nbytes
            starts = starts + tile.runs
            sizes = np.array(tile.nbytes(layout.dtype.itemsize) // len(tile.runs))
        ranges = (starts[is_plain], (starts + sizes)[is_plain])
        files, chunks = self.fetcher.fetch_unchanged(self.stack, files[is_plain], *ranges, LOCAL.max_gap)
        if not len(files):
            return files
        decoded = (
            decode_chunks(chunks, layout, 0, planar=planar, load_plugin=self.fetcher.load_plugin)
            if tile.runs is None
            else chunks
        )
        values = select(tile.stacked(len(files)), decoded, (1, *self.chunks), layout.dtype, planar=planar)
        repeated = self.out.ndim - self.corners.shape[1] - len(tile.shape)
        values = values[(slice(None), *[np.newaxis] * repeated)]
        if self.common_type is None:
            self._place(files, values)
        else:
            for code, members in grouped(self.stack.codes[files]):
                encoding = Encoding(self.stack.encodings[code])
                self._place(files[members], self.common_type.convert(values[members], encoding))
        return files

    def _place(self, files: Ints, values: np.ndarray) -> None:
        key: Any = (*self.corners[files].T, ..., *self.tile.into)
        self.out[key] = values
