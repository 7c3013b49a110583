"""Which windows hold some data, as opposed to lying wholly in the space that no file covers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from virtualref.errors import UsageError
from virtualref.ml.fields import WindowVariable
from virtualref.model.chunks import Ints

MAX_POSITIONS = 1 << 26

SpansByDim = dict[str, tuple[Ints, Ints]]  # by dimension: where each piece starts and stops


def gap_spans(fields: Sequence[WindowVariable], size: Mapping[str, int]) -> list[SpansByDim]:
    """The pieces of each variable that decides, along the windows' dimensions that they do not all fill.

    A variable without one of those dimensions, such as a label for each sample, does not make a window hold data.
    """
    spans = [_spans(field, size) for field in fields]
    gappy = {dim for found in spans for dim in found}
    deciding = [found for field, found in zip(fields, spans, strict=True) if gappy <= set(field.dims)]
    deciding = deciding or [found for found in spans if found]
    return deciding if all(deciding) else []


def _spans(field: WindowVariable, size: Mapping[str, int]) -> SpansByDim:
    array = field.array
    if not array.has_gaps:
        return {}
    boxes = np.array([(piece.origin, piece.shape) for piece in array.pieces], np.int64)
    starts, lengths = boxes.reshape(-1, 2, len(array.shape)).transpose(1, 2, 0)
    return {
        dim: (starts[axis], starts[axis] + lengths[axis])
        for axis, dim in enumerate(field.dims)
        if dim in size and (lengths[axis] < array.shape[axis]).any()
    }


def holds_data(gaps: Sequence[SpansByDim], size: Mapping[str, int], starts: Sequence[Ints]) -> NDArray[np.bool_]:
    """For each combination of ascending `starts`. An axis on which that does not depend has length 1."""
    shape = [len(along) if any(dim in spans for spans in gaps) else 1 for dim, along in zip(size, starts, strict=True)]
    check_positions(shape)
    mask = np.full(shape, not gaps)
    for spans in gaps:
        count = len(next(iter(spans.values()))[0])
        keys = [
            _touching(along, size[dim], *spans[dim]) if dim in spans else [slice(None)] * count
            for dim, along in zip(size, starts, strict=True)
        ]
        for key in zip(*keys, strict=True):
            mask[key] = True
    return mask


def check_positions(shape: Sequence[int]) -> None:
    """Raise if a mask of that shape, which tells the windows that are kept, would be too large."""
    if math.prod(shape) > MAX_POSITIONS:
        raise UsageError(
            f"windows start at {math.prod(shape)} positions along the dimensions with padding or gaps, and the limit "
            f"is {MAX_POSITIONS}. Pass a longer `stride`, or fewer distinct `origins`."
        )


def _touching(starts: Ints, length: int, low: Ints, high: Ints) -> list[slice]:
    """For each piece, the windows that overlap it along one axis."""
    first = starts.searchsorted(low - length, "right")
    stop = starts.searchsorted(high)
    return list(map(slice, first.tolist(), np.where(high > low, stop, first).tolist()))
