"""The chunk grid that a user asks for, by dimension."""

from collections.abc import Mapping

import numpy as np

from virtualref.errors import UsageError, is_integer
from virtualref.model.chunks import Ints
from virtualref.model.dimensions import is_index
from virtualref.model.grid import ChunkGrid, chunk_edges, regular_if_possible
from virtualref.model.virtual import Group, VirtualArray

WHOLE = -1
Lengths = Mapping[str, int]


def parse_lengths(option: str, given: object, root: Group) -> Lengths:
    """The value of `chunks` or `shards` as a positive length, or WHOLE, for some of the dataset's dimensions."""
    if given is None:
        return {}
    dims = list(dict.fromkeys(dim for array in root.all_arrays().values() for dim in array.dims))
    if not isinstance(given, Mapping):
        raise UsageError(f"{option} must map dimensions to lengths, not be {given!r}. The dimensions are {dims}.")
    for dim, length in given.items():
        if dim not in dims:
            raise UsageError(f"{option} names {dim!r}, which is not a dimension. The dimensions are {dims}.")
        if not is_integer(length) or not (length > 0 or length == WHOLE):
            raise UsageError(f"{option}[{dim!r}] must be a positive integer, or -1 for all of it, not {length!r}")
    return {dim: int(length) for dim, length in given.items()}


def whole(array: VirtualArray) -> tuple[int, ...]:
    """The shape of one chunk that holds the array. Even an empty axis needs a positive length."""
    return tuple(max(length, 1) for length in array.shape)


def regular_grid(array: VirtualArray, chunks: Lengths) -> tuple[int, ...]:
    """The chunk shape. A dimension left out keeps its stored length; no chunk is longer than its dimension."""
    if is_index(array.name, array):  # xarray reads a dimension's coordinate whole
        return whole(array)
    asked = (chunks.get(dim, stored) for dim, stored in zip(array.dims, array.chunks, strict=True))
    return tuple(
        most if length == WHOLE else min(length, most) for length, most in zip(asked, whole(array), strict=True)
    )


def file_grids(arrays: Mapping[str, VirtualArray]) -> dict[str, ChunkGrid]:
    """For each array, the grid in which each file is one chunk, also where that file lacks the array."""
    edges: dict[str, Ints] = {}
    for array in arrays.values():
        for axis, origin, length in zip(array.pieces.axes, array.pieces.origin.T, array.pieces.length.T, strict=True):
            own = chunk_edges(array.shape[axis], origin, length)
            edges[array.dims[axis]] = np.union1d(edges.get(array.dims[axis], own), own)
    grids = {}
    for path, array in arrays.items():
        cut = () if is_index(array.name, array) or 0 in array.shape else array.pieces.axes
        axes = (regular_if_possible(edges[array.dims[at]]) if at in cut else n for at, n in enumerate(whole(array)))
        grids[path] = ChunkGrid(array.shape, tuple(axes))
    return grids


def file_chunks(arrays: Mapping[str, VirtualArray]) -> dict[str, int | tuple[int, ...]]:
    """`file_grids` by dimension, as xarray takes it for dask."""
    chunks: dict[str, int | tuple[int, ...]] = {dim: WHOLE for array in arrays.values() for dim in array.dims}
    for path, grid in file_grids(arrays).items():
        chunks |= {dim: own for dim, own, n in zip(arrays[path].dims, grid.lengths, grid.counts, strict=True) if n > 1}
    return chunks
