"""The chunk grid that a user asks for, by dimension."""

from collections.abc import Mapping
from numbers import Integral

import numpy as np

from virtualref.errors import UsageError
from virtualref.model.stored import split_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.zarr_spec.metadata import Grid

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
        if isinstance(length, bool) or not isinstance(length, Integral) or not (int(length) > 0 or length == WHOLE):
            raise UsageError(f"{option}[{dim!r}] must be a positive integer, or -1 for all of it, not {length!r}")
    return {dim: int(length) for dim, length in given.items()}


def is_index(array: VirtualArray) -> bool:
    """Whether the array is a dimension's coordinate. xarray reads those whole, so each is kept in one chunk."""
    return array.dims == (split_path(array.name)[1],)


def whole(array: VirtualArray) -> tuple[int, ...]:
    """The shape of one chunk that holds the array. Even an empty axis needs a positive length."""
    return tuple(max(length, 1) for length in array.shape)


def regular_grid(array: VirtualArray, chunks: Lengths) -> tuple[int, ...]:
    """The chunk shape. A dimension left out keeps its stored length; no chunk is longer than its dimension."""
    if is_index(array):
        return whole(array)
    asked = (chunks.get(dim, stored) for dim, stored in zip(array.dims, array.chunks, strict=True))
    return tuple(
        most if length == WHOLE else min(length, most) for length, most in zip(asked, whole(array), strict=True)
    )


def file_grids(arrays: Mapping[str, VirtualArray]) -> dict[str, Grid]:
    """For each array, the grid in which each file is one chunk, also where that file lacks the array."""
    edges: dict[str, set[int]] = {}
    for array in arrays.values():
        pieces = array.pieces
        for column, axis in enumerate(pieces.axes):
            origin, length = pieces.origin[:, column], pieces.length[:, column]
            edges.setdefault(array.dims[axis], set()).update(origin.tolist(), (origin + length).tolist())
    return {
        path: tuple(
            _between(edges[array.dims[axis]], length) if axis in array.pieces.axes and not is_index(array) else length
            for axis, length in enumerate(whole(array))
        )
        for path, array in arrays.items()
    }


def _between(edges: set[int], end: int) -> int | tuple[int, ...]:
    lengths = np.diff(sorted(edges | {0, end})).tolist()
    regular = len(set(lengths[:-1])) <= 1 and lengths[-1] <= lengths[0]
    return lengths[0] if regular else tuple(lengths)
