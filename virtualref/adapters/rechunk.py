"""Turning the chunk lengths that a user asks for, by dimension, into a chunk grid for each array."""

from collections.abc import Mapping

import numpy as np

from virtualref.errors import UsageError, Wording, is_integer, option_name
from virtualref.model.chunks import Ints
from virtualref.model.dimensions import is_index
from virtualref.model.grid import ChunkGrid, chunk_edges, regular_if_possible
from virtualref.model.virtual import Group, VirtualArray

WHOLE = -1  # the length that stands for a whole dimension
Lengths = Mapping[str, int]  # by dimension


def parse_lengths(option: str, given: object, root: Group) -> Lengths:
    """Validate the value of `chunks` or `shards`, and return a positive length or WHOLE for each dimension in it."""
    if given is None:
        return {}
    dims = list(dict.fromkeys(dim for array in root.all_arrays().values() for dim in array.dims))
    name = option_name(option)
    if not isinstance(given, Mapping):
        raise UsageError(
            Wording(name, f" must map dimensions to lengths, not be {given!r}. The dimensions are {dims}."),
            facts={"option": option},
        )
    for dim, length in given.items():
        if dim not in dims:
            raise UsageError(
                Wording(name, f" names {dim!r}, which is not a dimension. The dimensions are {dims}."),
                code="unknown-name",
                facts={"option": option, "dimension": str(dim)},
            )
        if not is_integer(length) or not (length > 0 or length == WHOLE):
            raise UsageError(
                Wording(name, f" must give {dim!r} a positive integer, or -1 for the whole dimension, not {length!r}."),
                facts={"option": option, "dimension": dim},
            )
    return {dim: int(length) for dim, length in given.items()}


def whole(array: VirtualArray) -> tuple[int, ...]:
    """Return the shape of a single chunk that holds the whole array. Even an empty axis gets a positive length."""
    return tuple(max(length, 1) for length in array.shape)


def regular_grid(array: VirtualArray, chunks: Lengths) -> tuple[int, ...]:
    """Return an array's chunk shape for the lengths that a user has asked for.

    A dimension that is not in `chunks` keeps its stored length. No chunk is longer than its dimension.
    """
    if is_index(array.name, array):  # xarray reads a dimension's coordinate whole
        return whole(array)
    shape = []
    for dim, stored_length, longest in zip(array.dims, array.chunks, whole(array), strict=True):
        length = chunks.get(dim, stored_length)
        shape.append(longest if length == WHOLE else min(length, longest))
    return tuple(shape)


def file_grids(arrays: Mapping[str, VirtualArray]) -> dict[str, ChunkGrid]:
    """Return for each array the grid in which each file is one chunk, including files that do not have that array."""
    edges = _file_edges(arrays)
    grids = {}
    for path, array in arrays.items():
        axes: list[int | Ints] = list(whole(array))
        if not is_index(array.name, array) and 0 not in array.shape:
            for axis in array.pieces.axes:
                axes[axis] = regular_if_possible(edges[array.dims[axis]])
        grids[path] = ChunkGrid(array.shape, tuple(axes))
    return grids


def _file_edges(arrays: Mapping[str, VirtualArray]) -> dict[str, Ints]:
    """Return for each dimension the positions at which a file begins or ends in any of the arrays."""
    edges: dict[str, Ints] = {}
    for array in arrays.values():
        pieces = array.pieces
        for axis, origins, lengths in zip(pieces.axes, pieces.origin.T, pieces.length.T, strict=True):
            dim = array.dims[axis]
            array_edges = chunk_edges(array.shape[axis], origins, lengths)
            edges[dim] = np.union1d(edges.get(dim, array_edges), array_edges)
    return edges


def file_chunks(arrays: Mapping[str, VirtualArray]) -> dict[str, int | tuple[int, ...]]:
    """Return the `chunks` argument with which xarray gives dask one chunk for each file."""
    chunks: dict[str, int | tuple[int, ...]] = {dim: WHOLE for array in arrays.values() for dim in array.dims}
    for path, grid in file_grids(arrays).items():
        for dim, lengths, chunk_count in zip(arrays[path].dims, grid.lengths, grid.counts, strict=True):
            if chunk_count > 1:
                chunks[dim] = lengths
    return chunks
