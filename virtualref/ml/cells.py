"""Cutting the dataset into cells along its stored chunks. The windows that start in one cell make a block."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from virtualref.ml.fields import WindowVariable
from virtualref.model.chunks import Ints

_SLICED_BYTES = 1 << 20  # of a block of uncompressed data, which can be read in any parts
_LARGE_CHUNK_BYTES = 4 << 20
_OVERHEAD = 1 << 10  # what Python spends on one variable of a block


def cell_edges(
    fields: Sequence[WindowVariable], size: Mapping[str, int], lengths: Mapping[str, int], limit: int
) -> list[Ints]:
    """Along each dimension, where the cells begin, and then its length.

    A cell is a stored chunk, or as many as a window spans. It is smaller only if its block would exceed `limit` bytes.
    """
    chunked = [field for field in fields if not _is_sliceable(field)]
    limit = limit if chunked else min(limit, _SLICED_BYTES)
    edges = [np.append(_cell_starts(chunked or fields, dim, size[dim]), lengths[dim]) for dim in size]
    while True:
        cells = [int(np.diff(along).max()) for along in edges]
        reach = [min(cell + size[dim] - 1, lengths[dim]) for dim, cell in zip(size, cells, strict=True)]
        axis = next((axis for axis, dim in enumerate(size) if cells[axis] > size[dim]), None)
        if axis is None or box_bytes(fields, list(size), np.array([reach]))[0] <= limit:
            return edges
        edges[axis] = np.union1d(edges[axis], (edges[axis][:-1] + edges[axis][1:]) // 2)


def box_bytes(fields: Sequence[WindowVariable], dims: Sequence[str], shapes: Ints) -> Ints:
    """The memory that all variables take, once decoded, in boxes with these lengths along `dims`."""
    total = np.full(len(shapes), _OVERHEAD * len(fields))
    for field in fields:
        whole = math.prod(length for dim, length in zip(field.dims, field.array.shape, strict=False) if dim not in dims)
        cut = [dims.index(dim) for dim in field.dims if dim in dims]
        total += shapes[:, cut].prod(axis=1) * whole * field.variable.dtype.itemsize
    return total


def _is_sliceable(field: WindowVariable) -> bool:
    if not len(field.array.pieces):
        return True
    layout = field.array.pieces[0].stored.layout
    return not layout.filters and (layout.contiguous or layout.chunk_nbytes > _LARGE_CHUNK_BYTES)


def _cell_starts(fields: Sequence[WindowVariable], dim: str, window: int) -> Ints:
    """By the variable with the longest chunks, among those with the most dimensions."""
    having = [field for field in fields if dim in field.dims]
    if not having:
        return np.zeros(1, np.int64)
    field, starts = min(
        ((field, field.array.grid.starts(field.dims.index(dim))) for field in having),
        key=lambda pair: (-len(pair[0].dims), len(pair[1])),
    )
    longest = int(np.diff(starts, append=field.array.shape[field.dims.index(dim)]).max())
    return starts[:: -(-window // longest)]
