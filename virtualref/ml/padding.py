"""Finding the windows that hold some data, as opposed to lying wholly in the space that no file covers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from virtualref.errors import Remedy, UsageError
from virtualref.ml.variables import WindowVariable
from virtualref.model.chunks import Ints

MAX_POSITIONS = 1 << 26

SpansByDim = dict[str, tuple[Ints, Ints]]  # by dimension: where each piece starts and stops


def data_spans(variables: Sequence[WindowVariable], size: Mapping[str, int]) -> list[SpansByDim]:
    """Return where the pieces lie of each variable that decides whether a window holds data.

    Only the dimensions with padding are given. A variable without one of those dimensions, such as a label for each
    sample, does not make a window hold data. The list is empty if every window holds data.
    """
    all_spans = [_piece_spans(variable, size) for variable in variables]
    padded_dims = {dim for spans in all_spans for dim in spans}
    deciding = [
        spans for variable, spans in zip(variables, all_spans, strict=True) if padded_dims <= set(variable.dims)
    ]
    if not deciding:
        deciding = [spans for spans in all_spans if spans]
    return deciding if all(deciding) else []


def _piece_spans(variable: WindowVariable, size: Mapping[str, int]) -> SpansByDim:
    """Return where a variable's pieces start and stop, along each dimension in `size` that some do not fill."""
    array = variable.array
    if not array.has_gaps:
        return {}
    boxes = np.array([(piece.origin, piece.shape) for piece in array.pieces], np.int64)
    starts, lengths = boxes.reshape(-1, 2, len(array.shape)).transpose(1, 2, 0)
    return {
        dim: (starts[axis], starts[axis] + lengths[axis])
        for axis, dim in enumerate(variable.dims)
        if dim in size and (lengths[axis] < array.shape[axis]).any()
    }


def holds_data(all_spans: Sequence[SpansByDim], size: Mapping[str, int], starts: Sequence[Ints]) -> NDArray[np.bool_]:
    """Return a mask of the windows that overlap any of the spans, for each combination of ascending `starts`.

    The mask has length 1 along each axis that it does not depend on. With no spans, it is true.
    """
    shape = [
        len(along) if any(dim in spans for spans in all_spans) else 1 for dim, along in zip(size, starts, strict=True)
    ]
    check_positions(shape)
    mask = np.full(shape, not all_spans)
    for spans in all_spans:
        count = len(next(iter(spans.values()))[0])
        keys = [
            _overlapping_windows(along, size[dim], *spans[dim]) if dim in spans else [slice(None)] * count
            for dim, along in zip(size, starts, strict=True)
        ]
        for key in zip(*keys, strict=True):
            mask[key] = True
    return mask


def check_positions(shape: Sequence[int]) -> None:
    """Raise UsageError if a mask of this shape, which says which windows are kept, would be too large."""
    if math.prod(shape) > MAX_POSITIONS:
        raise UsageError(
            f"windows start at {math.prod(shape)} positions along the dimensions with padding or gaps, and the limit "
            f"is {MAX_POSITIONS}.",
            code="limit-exceeded",
            remedies=[Remedy("Pass a longer `stride`, or fewer distinct `origins`.")],
        )


def _overlapping_windows(starts: Ints, length: int, low: Ints, high: Ints) -> list[slice]:
    """Return, for each span from `low` to `high`, the slice of `starts` whose windows overlap it."""
    first = starts.searchsorted(low - length, "right")
    stop = starts.searchsorted(high)
    return list(map(slice, first.tolist(), np.where(high > low, stop, first).tolist()))
