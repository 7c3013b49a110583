"""Finding the windows that would reach a label where a variable has no file, or values that were never written."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from virtualref.ml.default_fills import default_fill_boxes
from virtualref.ml.gaps import BoolArray, Gaps, any_within
from virtualref.ml.padding import holds_data
from virtualref.ml.variables import WindowVariable
from virtualref.model.conventions import is_horizontal
from virtualref.views.coverage import covered
from virtualref.views.dimensions import index_of
from virtualref.views.view import ViewContext


def find_absences(context: ViewContext, variables: Sequence[WindowVariable], size: Mapping[str, int]) -> list[Gaps]:
    """Return the gaps in each data variable. `size` has only the dimensions that windows do not take whole."""
    all_gaps: list[Gaps] = []
    for variable in variables:
        if variable.array.role != "data" or variable.name.lstrip("/") in context.view.coordinates:
            continue
        all_gaps += _default_fill_gaps(context, variable, size)
        for dims, is_absent in _absent_labels(context, variable, size):
            if not is_absent.any():
                continue
            is_spanned = is_absent
            for axis, dim in enumerate(dims):
                is_spanned = any_within(is_spanned, axis, size[dim])
            all_gaps.append(Gaps(tuple(dims), is_spanned))
    return all_gaps


def _absent_labels(
    context: ViewContext, variable: WindowVariable, size: Mapping[str, int]
) -> Iterator[tuple[list[str], BoolArray]]:
    """Yield masks of the labels that no window of a variable may reach, each with its dimensions, all in `size`."""
    path = variable.name.lstrip("/")
    present = context.present(path)
    if not present.has_gaps:
        return

    # The padding of a ragged dimension, and the space between a mosaic's tiles, are no gaps.
    combined = [dim for dim in variable.dims if dim in context.view.dims and not _is_horizontal_dim(context, path, dim)]
    cut = [dim for dim in combined if dim in size]
    if cut:
        yield cut, ~covered(present, cut)

    dims = [dim for dim in variable.dims if dim in combined or dim in context.sparse_dims(path)]
    is_written = covered(present, dims)
    is_unwritten = covered(variable.array, dims) & ~is_written
    if not is_unwritten.any():
        return
    cut = [dim for dim in dims if dim in size]
    whole = tuple(axis for axis, dim in enumerate(dims) if dim not in size)
    if cut:
        yield cut, is_unwritten.any(axis=whole) & ~is_written.any(axis=whole)


def _default_fill_gaps(context: ViewContext, variable: WindowVariable, size: Mapping[str, int]) -> Iterator[Gaps]:
    """Yield the windows that would hold netCDF's default fill, which would pass for a value."""
    boxes = default_fill_boxes(context, variable.array)
    if not len(boxes.start):
        return
    spans = {}
    for axis, dim in enumerate(variable.dims):
        low = boxes.start[:, axis]
        high = boxes.stop[:, axis]
        if dim in size and (high - low < variable.array.shape[axis]).any():
            spans[dim] = (low, high)
    if not spans:
        yield Gaps((), np.ones((), bool))
        return
    # The boxes that a window touches change only where it enters or leaves one.
    edges = [np.unique(np.r_[0, np.maximum(low - size[dim] + 1, 0), high]) for dim, (low, high) in spans.items()]
    is_touching = holds_data([spans], {dim: size[dim] for dim in spans}, edges)
    yield Gaps(tuple(spans), is_touching, edges)


def _is_horizontal_dim(context: ViewContext, path: str, dim: str) -> bool:
    """Return whether a dimension of the variable at `path` is an axis of the horizontal grid."""
    coordinate = index_of(context.arrays, path, dim)
    return is_horizontal(dim, {} if coordinate is None else coordinate.attrs)
