"""Indexing a virtual array without reading it.

A *piece* is the part of an array that one file supplies. `Pieces` holds them as a table, with a row for each piece.
An axis along which the pieces differ has a *column* in that table, which says where each piece lies in the array
(`origin`, `length`) and in its file (`start`, `step`). A selection along any other axis is the same for all pieces, and
is recorded once, in `Pieces.axis_selection`. All work here is vectorised over the rows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from virtualref.model.axis_map import NEW
from virtualref.model.chunks import Ints
from virtualref.model.grid import ranges
from virtualref.model.pieces import AxisSelection, Pieces
from virtualref.model.virtual import VirtualArray

AxisIndexer = int | range | Ints  # positions that are not negative, in any order


def take(array: VirtualArray, axis: int, key: AxisIndexer) -> VirtualArray:
    """Select positions along one axis, as numpy would. An int removes the axis."""
    if isinstance(key, int):
        return _remove_axis(take(array, axis, range(key, key + 1)), axis)
    pieces = _pieces_with_selection(array)
    if not len(key):
        pieces = pieces.rows(np.empty(0, np.int64))
    elif axis not in pieces.axes and _all_pieces_span(array, axis):
        pieces = _take_from_every_piece(pieces, axis, key)
    elif isinstance(key, range):
        pieces = _take_range(with_column(array, pieces, axis), axis, key)
    else:
        pieces = _take_positions(with_column(array, pieces, axis), {axis: key})
    return _resize(array, pieces, axis, len(key), _chunk_edges(array, {axis: key}))


def take_points(array: VirtualArray, outer: int, inner: int, keys: tuple[Ints, Ints]) -> VirtualArray:
    """Select points by pairs of positions along two axes. The points lie along `inner`, and `outer` is removed."""
    pieces = _pieces_with_selection(array)
    pieces = with_column(array, pieces, outer)
    pieces = with_column(array, pieces, inner)
    keys_by_axis = {outer: keys[0], inner: keys[1]}
    points = _take_positions(pieces, keys_by_axis)
    resized = _resize(array, points, inner, len(keys[0]), _chunk_edges(array, keys_by_axis))
    return _remove_axis(resized, outer)


def transpose(array: VirtualArray, order: Sequence[int], dims: tuple[str, ...]) -> VirtualArray:
    """Return an array with its axes in another order, and with `dims` as their names.

    NEW in `order` adds an axis of length 1. An axis that `order` leaves out must have no column.
    """

    def reorder(values: Sequence[int], for_new_axis: int) -> tuple[int, ...]:
        return tuple(for_new_axis if axis == NEW else values[axis] for axis in order)

    pieces = _pieces_with_selection(array)
    assert pieces.axis_selection is not None
    selection = pieces.axis_selection._replace(order=reorder(pieces.axis_selection.order, NEW))
    pieces = replace(pieces, axes=tuple(map(order.index, pieces.axes)), axis_selection=selection)
    edges = {order.index(axis): axis_edges for axis, axis_edges in array.edges.items() if axis in order}
    shape = reorder(array.shape, 1)
    chunks = reorder(array.chunks, 1)
    return replace(array, dims=dims, shape=shape, chunks=chunks, pieces=pieces, edges=edges)


def spans(array: VirtualArray, axis: int) -> tuple[Ints, Ints]:
    """Return the position at which each piece begins along an axis, and the length of each piece along it."""
    pieces = array.pieces
    if axis in pieces.axes:
        column = pieces.axes.index(axis)
        return pieces.origin[:, column], pieces.length[:, column]
    return np.zeros(len(pieces), np.int64), _piece_lengths(array, axis)


def is_covered(array: VirtualArray) -> bool:
    """Return whether an array's pieces leave no gap, given that they do not overlap."""
    volumes = np.ones(len(array.pieces))
    for axis in range(len(array.shape)):
        volumes *= spans(array, axis)[1]
    size = math.prod(array.shape)
    is_exact_as_float = size < 1 << 53
    return is_exact_as_float and bool(volumes.sum() == size)


def with_column(array: VirtualArray, pieces: Pieces, axis: int) -> Pieces:
    """Give the pieces of an array a column for one more axis, so that they can be cut along it."""
    if axis in pieces.axes:
        return pieces
    zeros = np.zeros(len(pieces), np.int64)
    return replace(
        pieces,
        axes=(*pieces.axes, axis),
        start=np.column_stack([pieces.start, zeros]),
        step=np.column_stack([pieces.step, zeros + 1]),
        length=np.column_stack([pieces.length, _piece_lengths(array, axis)]),
        origin=np.column_stack([pieces.origin, zeros]),
    )


def _pieces_with_selection(array: VirtualArray) -> Pieces:
    """Return an array's pieces with `axis_selection` set. If they had none, it is a selection that takes everything."""
    pieces = array.pieces
    if pieces.axis_selection:
        return pieces
    everything = AxisSelection(
        order=tuple(range(len(array.shape))), keys={}, fixed_axes=(), fixed=np.empty((len(pieces), 0), np.int64)
    )
    return replace(pieces, axis_selection=everything)


def _piece_lengths(array: VirtualArray, axis: int) -> Ints:
    """Return the length of each piece along an axis without a column. It is the array's, unless the axis is ragged."""
    pieces = array.pieces
    selection = pieces.axis_selection
    original_axis = selection.order[axis] if selection else axis
    is_selected = selection is not None and original_axis in selection.keys
    if not array.has_gaps or original_axis == NEW or is_selected:
        return np.full(len(pieces), array.shape[axis])
    return pieces.store.lengths(pieces.number, original_axis)


def _all_pieces_span(array: VirtualArray, axis: int) -> bool:
    """Return whether every piece has the array's full length along an axis without a column."""
    length = array.shape[axis]
    return bool(_piece_lengths(array, axis).min(initial=length) == length)


def _take_from_every_piece(pieces: Pieces, axis: int, key: range | Ints) -> Pieces:
    """Take the same positions from every piece, along an axis without a column."""
    assert pieces.axis_selection is not None
    original_axis = pieces.axis_selection.order[axis]
    keys = pieces.axis_selection.keys
    earlier = keys.get(original_axis)
    if earlier is None:
        composed = key if isinstance(key, range) else tuple(key.tolist())
    elif isinstance(key, range):
        composed = earlier[key.start :: key.step][: len(key)]
    else:
        composed = tuple(map(earlier.__getitem__, key.tolist()))
    return replace(pieces, axis_selection=pieces.axis_selection._replace(keys={**keys, original_axis: composed}))


def _count_before(key: range, edges: Ints) -> Ints:
    """Return, for each edge, how many of a range's positions come before the range crosses that edge."""
    distances = edges - key.start if key.step > 0 else key.start + 1 - edges
    steps_rounded_up = -(-distances // abs(key.step))
    return np.clip(steps_rounded_up, 0, len(key))


def _take_range(pieces: Pieces, axis: int, key: range) -> Pieces:
    """Cut the pieces to an evenly spaced range along an axis with a column. Pieces that it misses are left out."""
    column = pieces.axes.index(axis)
    origin = pieces.origin[:, column]
    end = origin + pieces.length[:, column]
    entry_edges, exit_edges = (origin, end) if key.step > 0 else (end, origin)
    first = _count_before(key, entry_edges)
    stop = _count_before(key, exit_edges)
    rows = np.flatnonzero(stop > first)
    first = first[rows]
    taken = pieces.rows(rows)
    offset_in_piece = key.start + first * key.step - origin[rows]
    taken.start[:, column] += offset_in_piece * taken.step[:, column]
    taken.step[:, column] *= key.step
    taken.length[:, column] = stop[rows] - first
    taken.origin[:, column] = first
    return taken


def _take_positions(pieces: Pieces, keys: dict[int, Ints]) -> Pieces:
    """Cut the pieces to a list of points, which `keys` gives by their positions along one or two axes with columns.

    The points lie along the last of those axes. Consecutive points that are neighbours in a file stay one piece.
    """
    *outer_columns, inner_column = map(pieces.axes.index, keys)
    *outer_keys, inner_key = keys.values()

    # Cut each piece into lines along the inner axis, and number all cells in C order, so that a line is an interval.
    row_of_line = np.arange(len(pieces))
    line_starts = pieces.origin[:, inner_column]
    cells = inner_key
    for column, key in zip(outer_columns, outer_keys, strict=True):
        line_ends = line_starts + pieces.length[:, inner_column]
        width = max(inner_key.max(initial=0) + 1, line_ends.max(initial=0))
        row_of_line, line_in_piece = ranges(pieces.length[:, column])
        line_starts = line_starts[row_of_line] + (pieces.origin[row_of_line, column] + line_in_piece) * width
        cells = inner_key + key * width
    line_stops = line_starts + pieces.length[row_of_line, inner_column]

    # List every pair of a line and a point that lies on it.
    by_cell = np.argsort(cells, kind="stable")
    first, stop = cells[by_cell].searchsorted([line_starts, line_stops])
    lines, rank_in_line = ranges(stop - first)
    points = by_cell[first[lines] + rank_in_line]

    # Each run of consecutive points at consecutive cells of one line becomes a piece.
    continues_run = (np.diff(lines) == 0) & (np.diff(points) == 1) & (np.diff(inner_key[points]) == 1)
    run_starts = np.flatnonzero(np.append(True, ~continues_run)[: len(points)])
    taken = pieces.rows(row_of_line[lines[run_starts]])
    first_points = points[run_starts]
    for column, key in zip((*outer_columns, inner_column), keys.values(), strict=True):
        taken.start[:, column] += (key[first_points] - taken.origin[:, column]) * taken.step[:, column]
    taken.length[:, outer_columns] = 1
    taken.length[:, inner_column] = np.diff(run_starts, append=len(points))
    taken.origin[:, inner_column] = first_points
    return taken.rows(np.argsort(first_points, kind="stable"))


def _remove_axis(array: VirtualArray, axis: int) -> VirtualArray:
    """Remove an axis along which each piece has exactly one position, and record that position for each piece."""
    pieces = array.pieces
    assert pieces.axis_selection is not None
    if axis in pieces.axes:
        column = pieces.axes.index(axis)
        selection = pieces.axis_selection._replace(
            fixed_axes=(*pieces.axis_selection.fixed_axes, pieces.axis_selection.order[axis]),
            fixed=np.column_stack([pieces.axis_selection.fixed, pieces.start[:, column]]),
        )
        pieces = replace(
            pieces,
            axes=tuple(other for other in pieces.axes if other != axis),
            start=np.delete(pieces.start, column, axis=1),
            step=np.delete(pieces.step, column, axis=1),
            length=np.delete(pieces.length, column, axis=1),
            origin=np.delete(pieces.origin, column, axis=1),
            axis_selection=selection,
        )
    order = [other for other in range(len(array.shape)) if other != axis]
    return transpose(replace(array, pieces=pieces), order, tuple(array.dims[other] for other in order))


def _chunk_edges(array: VirtualArray, keys: Mapping[int, range | Ints]) -> Ints:
    """Return the places in a selection at which it passes from one stored chunk to another, and both its ends."""
    crossings = []
    for axis, key in keys.items():
        chunk_starts = array.grid.starts(axis)
        if isinstance(key, range):
            crossings.append(_count_before(key, chunk_starts))
        else:
            chunk_numbers = chunk_starts.searchsorted(key, "right")
            crossings.append(np.flatnonzero(np.diff(chunk_numbers)) + 1)
    is_edge = np.zeros(len(key) + 1, bool)
    is_edge[np.concatenate([[0, -1], *crossings])] = True
    return np.flatnonzero(is_edge)


def _resize(array: VirtualArray, pieces: Pieces, axis: int, length: int, edges: Ints) -> VirtualArray:
    """Return an array with new pieces, and with a new length and new chunk edges along one axis."""
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    all_edges = {**array.edges, axis: edges}
    edges_of_nonempty_axes = {other: other_edges for other, other_edges in all_edges.items() if shape[other]}
    return replace(array, shape=shape, pieces=pieces, edges=edges_of_nonempty_axes)
