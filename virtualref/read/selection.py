"""Selections: for each axis, ascending indices without repeats."""

import math
import operator
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from virtualref.model.chunks import Ints

Index = range | Ints
Selection = tuple[Index, ...]
AxisKey = slice | Ints  # an `Index` in the form that numpy takes
_BLOCK_ELEMENTS = 4 << 20


def everything(shape: Sequence[int]) -> tuple[range, ...]:
    return tuple(range(length) for length in shape)


def blocks(shape: Sequence[int]) -> Iterator[tuple[range, ...]]:
    """Cut a shape along its longest axis into blocks that are comfortable in memory."""
    whole = everything(shape)
    if math.prod(shape) <= _BLOCK_ELEMENTS:
        yield whole
        return
    axis = int(np.argmax(shape))
    step = max(_BLOCK_ELEMENTS * shape[axis] // math.prod(shape), 1)
    for start in range(0, shape[axis], step):
        yield (*whole[:axis], whole[axis][start : start + step], *whole[axis + 1 :])


def parse_index(key: Any, length: int) -> tuple[Index, Any]:
    """One axis of an outer key, as the indices to read and the numpy key that arranges them as asked."""
    if isinstance(key, slice):
        indices = range(*key.indices(length))
        return (indices, slice(None)) if indices.step > 0 else (indices[::-1], slice(None, None, -1))
    if np.ndim(key) == 0:
        at = range(length)[operator.index(key)]
        return range(at, at + 1), 0
    wanted = check_indices(key, length)
    if (np.diff(wanted) > 0).all():
        return simplify(wanted), slice(None)
    distinct, arrangement = np.unique(wanted, return_inverse=True)
    return simplify(distinct), arrangement


def check_indices(key: Any, length: int) -> Ints:
    """An array of indices, with those that count from the end resolved."""
    wanted = np.asarray(key, np.int64)
    if wanted.size and not (-length <= wanted.min() and wanted.max() < length):
        raise IndexError(f"an index is out of bounds for an axis of length {length}")
    return np.where(wanted < 0, wanted + length, wanted)


def simplify(indices: Ints) -> Index:
    """A range where the indices are consecutive, since numpy slices without copying."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return range(int(indices[0]), int(indices[-1]) + 1)
    return indices


def between(indices: Index, start: int, stop: int) -> slice:
    """The positions of the indices from `start` up to `stop`."""
    if isinstance(indices, range):
        return slice(bisect_left(indices, start), bisect_left(indices, stop))
    return slice(*indices.searchsorted((start, stop)).tolist())


def positions_of(indices: Index, wanted: Ints) -> Ints:
    """How many of the indices lie below each of `wanted`."""
    if isinstance(indices, range):
        return np.clip(-((indices.start - wanted) // indices.step), 0, len(indices))
    return indices.searchsorted(wanted)


def values_at(indices: Index, positions: Ints) -> Ints:
    return indices.start + positions * indices.step if isinstance(indices, range) else indices[positions]


def shifted(indices: Index, by: int, step: int = 1) -> Index:
    """`indices * step + by`, in ascending order."""
    indices = indices[::-1] if step < 0 else indices
    if isinstance(indices, range):
        return range(indices.start * step + by, indices.stop * step + by, indices.step * step)
    return simplify(indices * step + by)


def as_array(indices: Index) -> Ints:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices


def as_key(indices: Index) -> AxisKey:
    return slice(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices


def take(array: np.ndarray, keys: Sequence[AxisKey]) -> np.ndarray:
    """Outer indexing: each key selects along its own axis."""
    if all(isinstance(key, slice) for key in keys):
        return array[(*keys, ...)]
    array = array[tuple(key if isinstance(key, slice) else slice(None) for key in keys)]
    for axis, key in enumerate(keys):
        if not isinstance(key, slice):
            array = array[(slice(None),) * axis + (key,)]
    return array
