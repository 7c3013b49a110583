"""From a selection of a virtual array to one of a piece's stored array, and the part of the output that it fills."""

from functools import lru_cache
from typing import Any

import numpy as np

from virtualref.model.grid import strides
from virtualref.model.pieces import Piece
from virtualref.model.stored import StoredArray
from virtualref.read.plan import Geometry
from virtualref.read.selection import Index, Selection, between, shifted


def inside(piece: Piece, selection: Selection) -> tuple[tuple[slice, ...], Selection]:
    """Where along each axis the selection runs through the piece, and its indices there."""
    boxes = zip(selection, piece.origin, piece.shape, strict=True)
    parts = tuple(between(indices, origin, origin + length) for indices, origin, length in boxes)
    return parts, tuple(indices[part] for indices, part in zip(selection, parts, strict=True))


def locate(piece: Piece, selection: Selection, out: np.ndarray) -> tuple[Selection, np.ndarray] | None:
    """The selection within a piece's stored array, and the view of `out` that it fills, both in stored order.

    The axes along which the piece repeats its values come first in the view.
    """
    _, axes, steps, start, _ = piece.axis_map
    local: list[Index] = [range(at, at + 1) for at in start]
    into: list[Any] = []
    order = []
    for indices, origin, length, axis, step in zip(selection, piece.origin, piece.shape, axes, steps, strict=True):
        positions = between(indices, origin, origin + length)
        if positions.start == positions.stop:
            return None
        if not step and positions.stop - positions.start == 1:
            into.append(positions.start)
            continue
        if step:
            local[axis] = shifted(indices[positions], start[axis] - origin * step, step)
        if step < 0:
            positions = slice(positions.stop - 1, positions.start - 1 if positions.start else None, -1)
        into.append(positions)
        order.append(axis)
    fixed = [axis for axis in range(len(start)) if axis not in order]
    view = out[(*into, *[np.newaxis] * len(fixed), ...)]
    order = order + fixed
    return tuple(local), view if order == sorted(order) else view.transpose(*np.argsort(order, kind="stable"))


def in_stored_order(
    stored: StoredArray, selection: Selection, out: np.ndarray
) -> tuple[Geometry, Selection, np.ndarray]:
    """With the axes in the order that a chunk has them in."""
    layout = stored.layout
    if layout.order is not None:
        last = range(-len(selection), 0)
        selection = tuple(selection[axis] for axis in layout.order)
        out = np.moveaxis(out, [last[axis] for axis in layout.order], last)
    shape = stored.extent or stored.shape
    unfiltered = not (layout.filters or layout.file_type)
    return _geometry(shape, layout.chunks, layout.order, layout.dtype.itemsize, unfiltered), selection, out


@lru_cache(maxsize=1024)
def _geometry(
    shape: tuple[int, ...], chunks: tuple[int, ...], order: tuple[int, ...] | None, itemsize: int, unfiltered: bool
) -> Geometry:
    steps = strides([-(-length // chunk) for length, chunk in zip(shape, chunks, strict=True)])
    axes = order or range(len(shape))
    shape, chunks, steps = (tuple(values[axis] for axis in axes) for values in (shape, chunks, steps))
    return Geometry(shape, chunks, steps, itemsize, unfiltered)
