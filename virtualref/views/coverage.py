"""Finding at which labels a dataset has each variable. This looks only at where the pieces lie, and reads no data."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from virtualref.errors import Remedy, UsageError, Wording
from virtualref.model.stored import split_path
from virtualref.model.virtual import VirtualArray
from virtualref.views.labels import labels_along
from virtualref.views.take import spans
from virtualref.views.tile_mask import lazy_mask
from virtualref.views.tiles import Tiling
from virtualref.views.view import ViewContext

MAX_CELLS = 1 << 28


def coverage(context: ViewContext) -> xr.Dataset:
    """Return a boolean variable for each data variable that says, along the combine dimensions, where it has values."""
    combine_dims = context.view.dims
    dims_by_path = {}
    for path, array in context.arrays.items():
        is_data = array.role == "data" and path not in context.view.coordinates
        dims = [dim for dim in context.dims[path] if dim in combine_dims]
        if is_data and (dims or path in context.view.fields):
            dims_by_path[path] = dims
    tiling = Tiling.of(context, dims_by_path)
    masks = {path: _coverage_of_variable(tiling, path, dims) for path, dims in dims_by_path.items()}
    indexed_dims = {split_path(path)[1] for path in context.dims if context.is_index(path)}
    coordinates = {dim: labels_along(context, dim) for dim in combine_dims if dim in indexed_dims}
    return xr.Dataset(masks, coordinates)


def _coverage_of_variable(tiling: Tiling, path: str, dims: Sequence[str]) -> xr.Variable:
    """Return one variable's coverage along `dims`. In a mosaic, a pixel's value is looked up only when it is read."""
    by_tile = np.array(covered(tiling.corners.present(path), dims))
    if tiling.edges.keys().isdisjoint(dims):
        return xr.Variable(dims, by_tile)
    tiles_at = [tiling.tiles_at(dim, length) for dim, length in zip(dims, by_tile.shape, strict=True)]
    return xr.Variable(dims, lazy_mask(by_tile, tiles_at))


def covered(array: VirtualArray, dims: Sequence[str]) -> np.ndarray:
    """Return a mask over some of an array's dimensions that is true wherever any piece lies. It may be read-only."""
    axes = [array.dims.index(dim) for dim in dims]
    shape = tuple(array.shape[axis] for axis in axes)
    if math.prod(shape) > MAX_CELLS:
        selecting = Wording.either(python="sel or isel", command="--sel or --isel")
        raise UsageError(
            f"{array.name!r} has {math.prod(shape)} combinations of {list(dims)}, and the limit for looking at each is "
            f"{MAX_CELLS}.",
            code="limit-exceeded",
            facts={"variable": array.name},
            remedies=[Remedy("First select a part, with ", selecting, ".")],
        )
    has_pieces = len(array.pieces) > 0
    if not (array.has_gaps and axes and has_pieces):
        return np.broadcast_to(has_pieces, shape)

    # Along each axis on which some piece is longer than 1, count +1 where a piece begins and -1 where it ends.
    # Cumulative sums along those axes then give the number of pieces over each position.
    origins, lengths = zip(*(spans(array, axis) for axis in axes), strict=True)
    is_long = [bool((length != 1).any()) for length in lengths]
    counts = np.zeros([size + 1 if long else size for size, long in zip(shape, is_long, strict=True)], np.int32)
    for ends in itertools.product(*((0, 1) if long else (0,) for long in is_long)):
        corner = [origin + length * end for origin, length, end in zip(origins, lengths, ends, strict=True)]
        sign = np.int32((-1) ** sum(ends))
        np.add.at(counts.reshape(-1), np.ravel_multi_index(corner, counts.shape), sign)
    for axis, long in enumerate(is_long):
        if long:
            counts.cumsum(axis=axis, out=counts)
    return counts[tuple(map(slice, shape))] > 0
