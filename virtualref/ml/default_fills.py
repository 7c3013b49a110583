"""Finding where an array gives netCDF's default fill as a number, because its files have not written those chunks."""

import math
from collections.abc import Iterator

import numpy as np

from virtualref.ml.gaps import BoolArray
from virtualref.model.axis_map import NEW
from virtualref.model.chunks import Ints, grouped, numbered, written_pattern
from virtualref.model.layout import Layout
from virtualref.model.pieces import LoadedPieces, Piece
from virtualref.model.stored import StoredArray
from virtualref.model.virtual import VirtualArray
from virtualref.table.presence import is_missing, is_netcdf_default
from virtualref.views.take import spans
from virtualref.views.view import ViewContext
from virtualref.views.written import WrittenBoxes, without_default_fill


def default_fill_boxes(context: ViewContext, array: VirtualArray) -> WrittenBoxes:
    """Return the boxes of an array that read as the default fill. No file is read."""
    rank = len(array.shape)
    starts = [np.empty((0, rank), np.int64)]
    stops = [np.empty((0, rank), np.int64)]
    origins = None
    for rows in _alike_pieces(context, array):
        boxes = _boxes_in(array.pieces[rows[0]])
        if boxes is None:
            continue
        if origins is None:
            origins = np.column_stack([spans(array, axis)[0] for axis in range(rank)])
        corners = origins[rows, np.newaxis]
        starts.append((corners + boxes.start).reshape(-1, rank))
        stops.append((corners + boxes.stop).reshape(-1, rank))
    return WrittenBoxes(np.concatenate(starts), np.concatenate(stops))


def _alike_pieces(context: ViewContext, array: VirtualArray) -> Iterator[Ints]:
    """Yield groups of pieces, by row, that have the same shape, encoding and written chunks.

    Groups that cannot have the default fill may be left out.
    """
    pieces = array.pieces
    if not (len(pieces) and array.shape):
        return
    if context.tables is None or isinstance(pieces.store, LoadedPieces):
        yield from np.arange(len(pieces))[:, np.newaxis]
        return
    for _, rows in grouped(pieces.store.kinds(pieces.number)):
        stored = pieces[rows[0]].stored
        if not any(is_netcdf_default(fill, stored.layout.dtype) for fill in (stored.layout.fill, stored.padding)):
            continue
        files, file_of_row = np.unique(pieces.number[rows], return_inverse=True)
        tables, encodings = context.tables(files, array.name)
        numbers: dict[tuple[bytes, str], int] = {}
        keys = zip(map(written_pattern, tables), encodings, strict=True)
        patterns = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        for _, members in grouped(numbered([patterns[file_of_row], pieces.kinds(rows)])):
            yield rows[members]


def _boxes_in(piece: Piece) -> WrittenBoxes | None:
    """Return the boxes of a piece that read as the default fill, counted from its origin; or None if it has none."""
    stored = without_default_fill(piece.stored)
    is_fill = _unwritten_chunks(stored)
    if is_fill is None:
        return None

    def chunks_at(axis: int, positions: Ints) -> Ints:
        """Return the chunk at each position along a stored axis. The padding comes after the last one."""
        is_padding = positions >= (stored.extent or stored.shape)[axis]
        return np.where(is_padding, stored.grid[axis], positions // stored.layout.chunks[axis])

    # Cut each axis of the piece into runs that lie in one chunk. Any other stored axis has a single position.
    axis_map = piece.axis_map
    key = [chunks_at(axis, np.array(start)) for axis, start in enumerate(axis_map.start)]
    edges = []
    for axis, (stored_axis, length) in enumerate(zip(axis_map.axes, axis_map.shape, strict=True)):
        if stored_axis == NEW:
            edges.append(np.array([0, length]))
            continue
        chunks = chunks_at(stored_axis, np.array(axis_map.positions(axis), np.int64))
        firsts = np.flatnonzero(np.diff(chunks, prepend=-1))
        edges.append(np.append(firsts, length))
        key[stored_axis] = chunks[firsts].reshape([-1 if other == axis else 1 for other in range(len(piece.shape))])
    runs = np.nonzero(np.broadcast_to(is_fill[tuple(key)], [len(along) - 1 for along in edges]))
    start = np.column_stack([along[run] for along, run in zip(edges, runs, strict=True)])
    stop = np.column_stack([along[run + 1] for along, run in zip(edges, runs, strict=True)])
    return WrittenBoxes(start, stop)


def _unwritten_chunks(stored: StoredArray) -> BoolArray | None:
    """Return a mask of the chunks that read as the default fill, or None if there are none.

    The mask has one more entry along each axis, which stands for the padding.
    """
    grid = stored.grid
    has_holes = len(stored.table) < math.prod(grid) and not stored.omits_fill
    holes_show = has_holes and _shows_as_number(stored.layout.fill, stored.layout)
    padding_shows = stored.extent is not None and _shows_as_number(stored.padding, stored.layout)
    if not (holes_show or padding_shows):
        return None
    is_fill = np.full(grid, holes_show)
    is_fill.reshape(-1)[stored.table.index] = False
    return np.pad(is_fill, (0, 1), constant_values=padding_shows) if grid else is_fill


def _shows_as_number(element: bytes | None, layout: Layout) -> bool:
    """Return whether a stored element is netCDF's default fill, and decoding does not mask it."""
    if element is None or not is_netcdf_default(element, layout.dtype):
        return False
    return not is_missing(element, layout.dtype, layout.encoding)
