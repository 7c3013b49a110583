"""At which labels a dataset has each variable. Only the columns of its pieces are looked at."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from virtualref.errors import UsageError
from virtualref.model.virtual import VirtualArray
from virtualref.views.labels import labels_along
from virtualref.views.take import spans
from virtualref.views.tile_mask import lazy_mask
from virtualref.views.tiles import Tiling
from virtualref.views.view import ViewContext

MAX_CELLS = 1 << 28


def coverage(viewed: ViewContext) -> xr.Dataset:
    dims = viewed.view.dims
    data = [path for path, one in viewed.arrays.items() if one.role == "data" and path not in viewed.view.coordinates]
    along = {path: [dim for dim in viewed.dims[path] if dim in dims] for path in data}
    shown = [path for path in data if path in viewed.view.fields or along[path]]
    tiling = Tiling.of(viewed, shown)
    masks = {path: _mask(viewed, tiling, path, along[path]) for path in shown}
    indexed = {path.rpartition("/")[2] for path, own in viewed.dims.items() if own == (path.rpartition("/")[2],)}
    return xr.Dataset(masks, {dim: labels_along(viewed, dim) for dim in dims if dim in indexed})


def _mask(viewed: ViewContext, tiling: Tiling, path: str, dims: Sequence[str]) -> xr.Variable:
    """Return one variable's coverage. In a mosaic, that of a pixel is looked up only when it is read."""
    by_tile = np.array(covered(tiling.corners.present(path), dims))
    if tiling.edges.keys().isdisjoint(dims):
        return xr.Variable(dims, by_tile)
    tiles_at = [tiling.tiles_at(dim, length) for dim, length in zip(dims, by_tile.shape, strict=True)]
    return xr.Variable(dims, lazy_mask(by_tile, tiles_at))


def covered(array: VirtualArray, dims: Sequence[str]) -> np.ndarray:
    """Along some of an array's dimensions, whether any piece is there. The result may be read-only."""
    axes = [array.dims.index(dim) for dim in dims]
    shape = tuple(array.shape[axis] for axis in axes)
    if math.prod(shape) > MAX_CELLS:
        raise UsageError(
            f"{array.name!r} has {math.prod(shape)} combinations of {list(dims)}, and the limit for looking at each is "
            f"{MAX_CELLS}. First select a part, with sel or isel."
        )
    if not (array.has_gaps and axes and len(array.pieces)):
        return np.broadcast_to(bool(len(array.pieces)), shape)
    origins, lengths = zip(*(spans(array, axis) for axis in axes), strict=True)
    long = [at for at, length in enumerate(lengths) if (length != 1).any()]
    # Along the axes where pieces are long, mark where each begins and ends, and add up.
    counts = np.zeros([length + (at in long) for at, length in enumerate(shape)], np.int32)
    for ends in itertools.product(*((0, 1) if at in long else (0,) for at in range(len(axes)))):
        corner = [origin + length * end for origin, length, end in zip(origins, lengths, ends, strict=True)]
        np.add.at(counts.reshape(-1), np.ravel_multi_index(corner, counts.shape), np.int32((-1) ** sum(ends)))
    for at in long:
        counts.cumsum(axis=at, out=counts)
    return counts[tuple(map(slice, shape))] > 0
