"""Cutting the dataset into cells along its stored chunks. The windows that start in one cell make a block."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from virtualref.ml.variables import WindowVariable
from virtualref.model.chunks import Ints

_SLICED_BYTES = 1 << 20  # of a block of uncompressed data, which can be read in any parts
_LARGE_CHUNK_BYTES = 4 << 20
_OVERHEAD = 1 << 10  # what Python spends on one variable of a block


def cell_edges(
    variables: Sequence[WindowVariable], size: Mapping[str, int], lengths: Mapping[str, int], limit: int
) -> list[Ints]:
    """Return the edges of the cells along each dimension in `size`, from 0 to the dimension's length.

    A cell is a stored chunk, or as many as a window spans. It is smaller only if its block would exceed `limit` bytes.
    """
    chunked = [variable for variable in variables if not _is_sliceable(variable)]
    if not chunked:
        limit = min(limit, _SLICED_BYTES)
    edges = [np.append(_cell_starts(chunked or variables, dim, size[dim]), lengths[dim]) for dim in size]
    while True:
        longest_cells = [int(np.diff(along).max()) for along in edges]
        block_shape = [min(cell + size[dim] - 1, lengths[dim]) for dim, cell in zip(size, longest_cells, strict=True)]
        axis = next((axis for axis, dim in enumerate(size) if longest_cells[axis] > size[dim]), None)
        if axis is None or box_bytes(variables, list(size), np.array([block_shape]))[0] <= limit:
            return edges
        midpoints = (edges[axis][:-1] + edges[axis][1:]) // 2
        edges[axis] = np.union1d(edges[axis], midpoints)


def box_bytes(variables: Sequence[WindowVariable], dims: Sequence[str], shapes: Ints) -> Ints:
    """Return the memory that all variables take, once decoded, in each box. `shapes` has a row for each box."""
    total = np.full(len(shapes), _OVERHEAD * len(variables))
    for variable in variables:
        whole = math.prod(
            length for dim, length in zip(variable.dims, variable.array.shape, strict=False) if dim not in dims
        )
        cut = [dims.index(dim) for dim in variable.dims if dim in dims]
        total += shapes[:, cut].prod(axis=1) * whole * variable.lazy.dtype.itemsize
    return total


def _is_sliceable(variable: WindowVariable) -> bool:
    """Return whether a variable is stored so that any part of it can be read without reading a whole chunk."""
    if not len(variable.array.pieces):
        return True
    layout = variable.array.pieces[0].stored.layout
    return not layout.filters and (layout.contiguous or layout.chunk_nbytes > _LARGE_CHUNK_BYTES)


def _cell_starts(variables: Sequence[WindowVariable], dim: str, window: int) -> Ints:
    """Return where the cells start along a dimension, for windows of length `window`.

    They follow the variable with the longest chunks, among the variables with the most dimensions.
    """
    candidates = [
        (variable, variable.array.grid.starts(variable.dims.index(dim)))
        for variable in variables
        if dim in variable.dims
    ]
    if not candidates:
        return np.zeros(1, np.int64)
    leading, starts = min(candidates, key=lambda candidate: (-len(candidate[0].dims), len(candidate[1])))
    length = leading.array.shape[leading.dims.index(dim)]
    longest_chunk = int(np.diff(starts, append=length).max())
    chunks_per_cell = -(-window // longest_chunk)
    return starts[::chunks_per_cell]
