"""Indexing a virtual array without reading it: numpy works on the columns of its pieces."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from virtualref.model.axis_map import NEW
from virtualref.model.chunks import Ints
from virtualref.model.grid import ranges
from virtualref.model.pieces import AxisSelection, Pieces
from virtualref.model.virtual import VirtualArray

AxisIndexer = int | range | Ints  # positions that are not negative, in any order


def take(array: VirtualArray, axis: int, key: AxisIndexer) -> VirtualArray:
    """As numpy indexes one axis."""
    if isinstance(key, int):
        return _without_axis(take(array, axis, range(key, key + 1)), axis)
    pieces = _through(array)
    if not len(key):
        pieces = pieces.rows(np.empty(0, np.int64))
    elif axis not in pieces.axes and _lengths(array, axis).min(initial=array.shape[axis]) == array.shape[axis]:
        pieces = _with_key(pieces, axis, key)
    elif isinstance(key, range):
        pieces = _strided(with_column(array, pieces, axis), axis, key)
    else:
        pieces = _gathered(with_column(array, pieces, axis), {axis: key})
    return _resized(array, pieces, axis, len(key), _edges(array, {axis: key}))


def take_points(array: VirtualArray, outer: int, inner: int, keys: tuple[Ints, Ints]) -> VirtualArray:
    """Pairs of positions along two axes. The points lie along `inner`, and `outer` goes."""
    pieces = with_column(array, with_column(array, _through(array), outer), inner)
    by_axis = {outer: keys[0], inner: keys[1]}
    return _without_axis(
        _resized(array, _gathered(pieces, by_axis), inner, len(keys[0]), _edges(array, by_axis)), outer
    )


def transpose(array: VirtualArray, order: Sequence[int], dims: tuple[str, ...]) -> VirtualArray:
    """With these of its axes, named `dims`. NEW adds one of length 1. One that is left out must have no column."""
    pieces = _through(array)
    assert pieces.through is not None
    shape, chunks, own = (
        tuple(new if axis == NEW else old[axis] for axis in order)
        for old, new in ((array.shape, 1), (array.chunks, 1), (pieces.through.order, NEW))
    )
    pieces = replace(pieces, axes=tuple(map(order.index, pieces.axes)), through=pieces.through._replace(order=own))
    edges = {order.index(axis): along for axis, along in array.edges.items() if axis in order}
    return replace(array, dims=dims, shape=shape, chunks=chunks, pieces=pieces, edges=edges)


def spans(array: VirtualArray, axis: int) -> tuple[Ints, Ints]:
    """Where each piece begins along an axis, and its length."""
    pieces = array.pieces
    if axis in pieces.axes:
        return pieces.origin[:, pieces.axes.index(axis)], pieces.length[:, pieces.axes.index(axis)]
    return np.zeros(len(pieces), np.int64), _lengths(array, axis)


def is_covered(array: VirtualArray) -> bool:
    """Whether pieces that do not overlap leave no gap."""
    volume = np.ones(len(array.pieces))
    for axis in range(len(array.shape)):
        volume *= spans(array, axis)[1]
    return bool(volume.sum() == math.prod(array.shape) < 1 << 53)


def _through(array: VirtualArray) -> Pieces:
    pieces = array.pieces
    plain = AxisSelection(tuple(range(len(array.shape))), {}, (), np.empty((len(pieces), 0), np.int64))
    return pieces if pieces.through else replace(pieces, through=plain)


def _lengths(array: VirtualArray, axis: int) -> Ints:
    """Of the pieces, along an axis that has no column. Only where it is ragged do they differ from the array's."""
    pieces = array.pieces
    own = pieces.through.order[axis] if pieces.through else axis
    if not array.has_gaps or own == NEW or (pieces.through and own in pieces.through.keys):
        return np.full(len(pieces), array.shape[axis])
    return pieces.store.lengths(pieces.number, own)


def _with_key(pieces: Pieces, axis: int, key: range | Ints) -> Pieces:
    """The same positions of every piece."""
    assert pieces.through is not None
    own = pieces.through.order[axis]
    keys = pieces.through.keys
    if own not in keys:
        new = key if isinstance(key, range) else tuple(key.tolist())
    elif isinstance(key, range):
        new = keys[own][key.start :: key.step][: len(key)]
    else:
        new = tuple(map(keys[own].__getitem__, key.tolist()))
    return replace(pieces, through=pieces.through._replace(keys={**keys, own: new}))


def with_column(array: VirtualArray, pieces: Pieces, axis: int) -> Pieces:
    """Give the pieces of an array a column for one more axis, so that they can be cut along it."""
    if axis in pieces.axes:
        return pieces
    zeros = np.zeros(len(pieces), np.int64)
    columns = (pieces.start, pieces.step, pieces.length, pieces.origin)
    start, step, length, origin = map(
        np.column_stack, zip(columns, (zeros, zeros + 1, _lengths(array, axis), zeros), strict=True)
    )
    return replace(pieces, axes=(*pieces.axes, axis), start=start, step=step, length=length, origin=origin)


def _before(key: range, edges: Ints) -> Ints:
    """How many of the key's positions come before it crosses each edge."""
    crossed = (edges - key.start) if key.step > 0 else (key.start + 1 - edges)
    return np.clip(-(-crossed // abs(key.step)), 0, len(key))


def _strided(pieces: Pieces, axis: int, key: range) -> Pieces:
    column = pieces.axes.index(axis)
    origin = pieces.origin[:, column]
    length = pieces.length[:, column]
    first, stop = (_before(key, edges) for edges in (origin, origin + length)[:: 1 if key.step > 0 else -1])
    rows = np.flatnonzero(stop > first)
    taken = pieces.rows(rows)
    first = first[rows]
    taken.start[:, column] += (key.start + first * key.step - origin[rows]) * taken.step[:, column]
    taken.step[:, column] *= key.step
    taken.length[:, column] = stop[rows] - first
    taken.origin[:, column] = first
    return taken


def _gathered(pieces: Pieces, keys: dict[int, Ints]) -> Pieces:
    """Points along one axis or two. They lie along the last, on which neighbours in a file stay one piece."""
    *outer, column = map(pieces.axes.index, keys)
    *outer_keys, key = keys.values()
    rows = np.arange(len(pieces))
    low = pieces.origin[:, column]
    places = key
    for other, along in zip(outer, outer_keys, strict=True):  # number the cells in C order, and cut the rows into lines
        width = max(key.max(initial=0) + 1, (low + pieces.length[:, column]).max(initial=0))
        rows, line = ranges(pieces.length[:, other])
        low = low[rows] + (pieces.origin[rows, other] + line) * width
        places = key + along * width
    order = np.argsort(places, kind="stable")
    first, stop = places[order].searchsorted([low, low + pieces.length[rows, column]])
    line, within = ranges(stop - first)
    point = order[first[line] + within]
    continues = (np.diff(line) == 0) & (np.diff(point) == 1) & (np.diff(key[point]) == 1)
    begins = np.flatnonzero(np.append(True, ~continues)[: len(point)])
    taken = pieces.rows(rows[line[begins]])
    corner = point[begins]
    for at, along in zip((*outer, column), keys.values(), strict=True):
        taken.start[:, at] += (along[corner] - taken.origin[:, at]) * taken.step[:, at]
    taken.length[:, outer] = 1
    taken.length[:, column] = np.diff(begins, append=len(point))
    taken.origin[:, column] = corner
    return taken.rows(np.argsort(corner, kind="stable"))


def _without_axis(array: VirtualArray, axis: int) -> VirtualArray:
    """Each piece has one position along it."""
    pieces = array.pieces
    through = array.pieces.through
    assert through is not None
    if axis in pieces.axes:
        column = pieces.axes.index(axis)
        fixed = np.column_stack([through.fixed, pieces.start[:, column]])
        through = through._replace(fixed_axes=(*through.fixed_axes, through.order[axis]), fixed=fixed)
        columns = (np.delete(one, column, axis=1) for one in (pieces.start, pieces.step, pieces.length, pieces.origin))
        start, step, length, origin = columns
        axes = tuple(other for other in pieces.axes if other != axis)
        pieces = Pieces(pieces.store, axes, pieces.number, start, step, length, origin, through)
    order = [other for other in range(len(array.shape)) if other != axis]
    return transpose(replace(array, pieces=pieces), order, tuple(array.dims[other] for other in order))


def _edges(array: VirtualArray, keys: dict[int, range | Ints] | dict[int, Ints]) -> Ints:
    """Where the selected positions pass from one stored chunk to another."""
    found = []
    for axis, key in keys.items():
        starts = array.grid.starts(axis)
        if isinstance(key, range):
            found.append(_before(key, starts))
        else:
            found.append(np.flatnonzero(np.diff(starts.searchsorted(key, "right"))) + 1)
    is_edge = np.zeros(len(key) + 1, bool)
    is_edge[np.concatenate([[0, -1], *found])] = True
    return np.flatnonzero(is_edge)


def _resized(array: VirtualArray, pieces: Pieces, axis: int, length: int, edges: Ints) -> VirtualArray:
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    by_axis = {other: own for other, own in {**array.edges, axis: edges}.items() if shape[other]}
    return replace(array, shape=shape, pieces=pieces, edges=by_axis)
