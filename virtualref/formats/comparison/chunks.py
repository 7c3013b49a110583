"""Finding the dataset of a file, and the place in it, that some byte ranges lead to."""

import math
from typing import NamedTuple

import numpy as np

from virtualref.formats.imported import sizes_without_checksums
from virtualref.model.chunks import INLINE, Ints
from virtualref.model.layout import FLETCHER32, Layout
from virtualref.model.stored import StoredArray


class ReferencedArray(NamedTuple):
    """An array of some references, or one rectangular part of it, as far as it concerns one file."""

    path: str
    stored: StoredArray
    rows: Ints  # the rows of its chunk manifest that point into the file
    origin: tuple[int, ...]  # where the part begins in the array

    @classmethod
    def of_one_file(cls, path: str, stored: StoredArray) -> "ReferencedArray":
        """Describe an array whose chunks are all either inline or in the file."""
        table = stored.table
        rows = np.arange(len(table)) if table.place is None else np.flatnonzero(table.place != INLINE)
        return cls(path, stored, rows, (0,) * len(stored.shape))

    @property
    def corners(self) -> Ints:
        """The first element of each chunk that lies in the file, as an array of (chunks, axes)."""
        return chunk_corners(self.stored, self.rows)


class ChunkPlacement(NamedTuple):
    """Where the chunks of a `ReferencedArray` lie in a dataset."""

    axes: tuple[int | None, ...]  # for each axis of the array, that of the dataset; None if the references added it
    rows: Ints  # for each chunk, the row of the dataset's chunk manifest that contains it
    corners: Ints  # for each chunk, its first element in the dataset


def chunk_corners(stored: StoredArray, rows: Ints) -> Ints:
    """Return the first element of the given chunks, as an array of (chunks, axes)."""
    if not stored.shape or not len(rows):
        return np.zeros((len(rows), len(stored.shape)), np.int64)
    positions = np.stack(np.unravel_index(stored.table.index[rows], stored.grid), axis=1)
    return positions * np.array(stored.layout.chunks)


def is_compressed(layout: Layout) -> bool:
    """Return whether a chunk can only be decoded whole."""
    return any(step.id not in (FLETCHER32, "fletcher32") for step in layout.filters)


def containing_rows(referenced: ReferencedArray, dataset: StoredArray) -> Ints | None:
    """Return the row of the dataset's chunk in which each byte range begins, or None if any is outside them all."""
    table = dataset.table
    if not len(table) or table.place is not None:
        return None
    offsets = referenced.stored.table.offset[referenced.rows]
    order = table.offset.argsort()
    rows = order[table.offset[order].searchsorted(offsets, "right") - 1]
    is_inside = (table.offset[rows] <= offsets) & (offsets < table.offset[rows] + table.nbytes[rows])
    return rows if is_inside.all() else None


def locate(referenced: ReferencedArray, dataset: StoredArray) -> ChunkPlacement | None:
    """Return where an array's chunks lie in a dataset, or None if they are not in it, or not in that shape.

    References may add or remove axes of length 1, and may cut an uncompressed chunk into runs of whole rows.
    """
    stored = referenced.stored
    rows = containing_rows(referenced, dataset)
    if rows is None:
        return None
    axes = matching_axes(stored, dataset)
    if [axes[axis] for axis in _long_axes(stored.layout)] != _expected_long_axes(stored.layout, dataset.layout):
        return None

    within = stored.table.offset[referenced.rows] - dataset.table.offset[rows]
    corners = chunk_corners(dataset, rows)
    if is_compressed(dataset.layout):
        has_same_sizes = np.array_equal(
            sizes_without_checksums(stored)[referenced.rows], sizes_without_checksums(dataset)[rows]
        )
        has_same_shape = math.prod(stored.layout.chunks) == math.prod(dataset.layout.chunks)
        are_whole_chunks = has_same_sizes and has_same_shape and not within.any()
        return ChunkPlacement(axes, rows, corners) if are_whole_chunks else None

    elements, remainders = np.divmod(within, dataset.layout.dtype.itemsize)
    row_length = math.prod(stored.layout.chunks[axis] for axis in _long_axes(stored.layout)[1:])
    if remainders.any() or (elements % row_length).any() or (elements >= math.prod(dataset.layout.chunks)).any():
        return None
    for axis in reversed(_memory_order(dataset.layout)):
        elements, position = np.divmod(elements, dataset.layout.chunks[axis])
        corners[:, axis] += position
    return ChunkPlacement(axes, rows, corners)


def matching_axes(stored: StoredArray, dataset: StoredArray) -> tuple[int | None, ...]:
    """Return the dataset's axis for each axis of an array, or None where the dataset has no axis left for it.

    Axes are matched by name, and the rest by counting from the last.
    """
    named = {dim: axis for axis, dim in enumerate(dataset.dims) if _is_unique_name(dim, stored, dataset)}
    unnamed = [axis for axis in range(len(dataset.dims)) if axis not in named.values()]
    axes: list[int | None] = []
    for dim in reversed(stored.dims):
        if dim in named:
            axes.append(named[dim])
        else:
            axes.append(unnamed.pop() if unnamed else None)
    return tuple(reversed(axes))


def has_shape_of(stored: StoredArray, dataset: StoredArray) -> bool:
    """Return whether an array has a dataset's axes and shape, apart from added axes of length 1 in front."""
    added = len(stored.shape) - len(dataset.shape)
    expected_axes = (None,) * added + tuple(range(len(dataset.shape)))
    return matching_axes(stored, dataset) == expected_axes and stored.shape == (1,) * added + dataset.shape


def _is_unique_name(dim: str, stored: StoredArray, dataset: StoredArray) -> bool:
    """Return whether a name stands for one axis in both arrays. Phony names differ between programs."""
    return not dim.startswith("phony_dim_") and stored.dims.count(dim) == dataset.dims.count(dim) == 1


def _memory_order(layout: Layout) -> tuple[int, ...]:
    """Return a chunk's axes from the slowest to the fastest."""
    return layout.order or tuple(range(len(layout.chunks)))


def _long_axes(layout: Layout) -> list[int]:
    """Return the axes along which a chunk has several elements, from the slowest to the fastest."""
    return [axis for axis in _memory_order(layout) if layout.chunks[axis] > 1]


def _expected_long_axes(layout: Layout, in_file: Layout) -> list[int] | None:
    """Return the axes of the dataset that a chunk of `layout` must run along, or None if no run has its shape."""
    lengths = [layout.chunks[axis] for axis in _long_axes(layout)]
    if not lengths:
        return []
    fastest = _long_axes(in_file)[-len(lengths) :]
    lengths_in_file = [in_file.chunks[axis] for axis in fastest]
    if len(fastest) < len(lengths) or lengths[1:] != lengths_in_file[1:] or lengths[0] > lengths_in_file[0]:
        return None
    return fastest
