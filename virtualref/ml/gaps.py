"""Finding the windows that would span a gap in an evenly spaced series, and so join steps that are not adjacent."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from virtualref.forecast.rhythm import JITTER, SHORTEST_GAP
from virtualref.ml.variables import WindowVariable
from virtualref.model.chunks import Ints
from virtualref.model.conventions import is_lead_name
from virtualref.model.dimensions import in_scope
from virtualref.model.stored import split_path
from virtualref.model.times import NAT
from virtualref.views.dimensions import is_level_or_member_dim
from virtualref.views.labels import Dates, is_dates, is_durations, values_of
from virtualref.views.view import ViewContext

BoolArray = NDArray[np.bool_]

_is_time_name = re.compile(r"(?i)(\w*_)?(time|date|year|day|hour)s?").fullmatch
_is_id_name = re.compile(r"(?i)(\w*_)?(sample|station|site|id|index|band|channel)s?").fullmatch


class Gaps(NamedTuple):
    """The places at which a window would span a gap of one coordinate or variable."""

    dims: tuple[str, ...]  # its dimensions along which windows are cut
    is_spanned: BoolArray  # by where a window starts along each of those dimensions
    # If given, each position in `is_spanned` stands for a run of starts, and this has the first of each run by axis.
    edges: Sequence[Ints] = ()


def find_gaps(
    context: ViewContext, variables: Sequence[WindowVariable], size: Mapping[str, int], dims: Sequence[str]
) -> list[Gaps]:
    """Return the gaps in the coordinates along `dims`, for windows that have the lengths in `size`."""
    series: set[tuple[str, str]] = set()  # the path of each coordinate, with the dimension that it spaces
    for variable in variables:
        for dim in dims:
            if dim in variable.dims:
                series.update((path, dim) for path in _series_along(context, variable.name.lstrip("/"), dim))
    all_gaps = []
    for path, dim in sorted(series):
        series_dims = context.dims[path]
        axis = series_dims.index(dim)
        labels = _as_numbers(values_of(context.arrays[path], context.reader))
        steps = np.moveaxis(np.diff(labels, axis=axis), axis, -1)
        is_gap = _is_gap(steps.reshape(-1, steps.shape[-1])).reshape(steps.shape)
        if not is_gap.any():
            continue
        is_spanned = np.moveaxis(is_gap, -1, axis)
        for number, other in enumerate(series_dims):
            length = size.get(other, labels.shape[number])
            is_spanned = any_within(is_spanned, number, length - 1 if other == dim else length)
        whole = tuple(number for number, other in enumerate(series_dims) if other not in size)
        all_gaps.append(Gaps(tuple(other for other in series_dims if other in size), is_spanned.squeeze(whole)))
    return all_gaps


def spans_no_gap(all_gaps: Sequence[Gaps], starts: Mapping[str, Ints]) -> BoolArray:
    """Return a mask of the windows that span no gap. Their `starts`, by dimension, are broadcast together."""
    is_clear = np.ones((), bool)
    for dims, is_spanned, edges in all_gaps:
        key = [starts[dim] for dim in dims]
        if edges:
            key = [along.searchsorted(start, "right") - 1 for along, start in zip(edges, key, strict=True)]
        is_clear = is_clear & ~is_spanned[tuple(key)]
    return is_clear


def _series_along(context: ViewContext, path: str, dim: str) -> Iterator[str]:
    """Yield the coordinates that say how far apart the positions along one of a variable's dimensions are."""
    arrays = context.arrays
    coordinates = [
        other
        for other, dims in context.dims.items()
        if dims.count(dim) == 1 and other in in_scope(path, split_path(other)[1]) and _has_dims_of(context, other, path)
    ]
    named = [other for other in coordinates if split_path(other)[1] == dim]
    if times := [other for other in named if is_dates(arrays[other]) or is_durations(arrays[other])]:
        yield from times
        return
    dated = [
        other
        for other in coordinates
        if other in context.view.coordinates and is_dates(arrays[other]) and context.dims[other][-1] == dim
    ]
    if dated:
        yield from dated
        return
    counts_files = dim in context.view.dims and not _is_id_name(dim) and not is_level_or_member_dim(arrays, path, dim)
    if counts_files or is_lead_name(dim) or _is_time_name(dim):
        yield from (other for other in named if arrays[other].dtype.kind in "iuf")


def _has_dims_of(context: ViewContext, coordinate: str, path: str) -> bool:
    """Return whether a variable has all the dimensions of a coordinate, at the same lengths."""
    sizes = dict(zip(context.dims[path], context.arrays[path].shape, strict=False))
    pairs = zip(context.dims[coordinate], context.arrays[coordinate].shape, strict=False)
    return all(sizes.get(dim) == length for dim, length in pairs)


def _as_numbers(labels: np.ndarray) -> np.ndarray:
    """Return labels as floats that count from the lowest, with NaN where one is missing."""
    if dates := Dates.of(labels):
        ticks = dates.ticks
    elif labels.dtype.kind == "m":
        ticks = labels.astype(np.int64)
    else:
        return labels.astype(float)
    is_known = ticks != NAT
    from_lowest = ticks - ticks[is_known].min(initial=np.iinfo(np.int64).max)
    # Without a sign, the differences hold even for dates that are more than 292 years apart.
    return np.where(is_known, from_lowest.view(np.uint64), np.nan)


def _is_gap(steps: np.ndarray) -> BoolArray:
    """Return a mask of the steps that are gaps.

    Each row has the steps of one series, such as the dates of one sample, with NaN in its padding.
    """
    is_falling = (steps < 0).any(axis=1, keepdims=True)
    is_ordered = ~(is_falling & (steps > 0).any(axis=1, keepdims=True))
    steps = np.where(is_ordered & (steps != 0), np.abs(steps), np.nan)
    spacing = _even_spacing(steps)
    # A series that is too short to show its own spacing takes that of all the series with the most usual step.
    ratios = steps / _lower_median(steps.reshape(1, -1))
    has_usual_step = _are_whole(ratios) & (np.abs(ratios - 1) <= JITTER).any(axis=1, keepdims=True)
    common = _even_spacing(np.where(has_usual_step, steps, np.nan).reshape(1, -1))
    spacing = np.where(np.isnan(spacing) & has_usual_step, common, spacing)
    return np.asarray(steps >= SHORTEST_GAP * spacing)


def _even_spacing(steps: np.ndarray) -> np.ndarray:
    """Return a column with each row's usual step, or NaN where the row is not evenly spaced.

    A row is evenly spaced if three quarters of its steps are the usual step. More than half is enough if the other
    steps are multiples of it.
    """
    counts = np.count_nonzero(~np.isnan(steps), axis=1, keepdims=True)
    usual = _lower_median(steps)
    ratios = steps / usual
    usual_counts = np.count_nonzero(np.abs(ratios - 1) <= JITTER, axis=1, keepdims=True)
    is_even = (4 * usual_counts >= 3 * counts) | ((2 * usual_counts > counts) & _are_whole(ratios))
    return np.where(is_even, usual, np.nan)


def _lower_median(steps: np.ndarray) -> np.ndarray:
    """Return a column with the lower median of each row's known steps, which unlike a mean is one of them."""
    counts = np.count_nonzero(~np.isnan(steps), axis=1, keepdims=True)
    return np.take_along_axis(np.sort(steps, axis=1), np.maximum(counts - 1, 0) // 2, axis=1)


def _are_whole(ratios: np.ndarray) -> BoolArray:
    """Return a column that is true for each row whose known ratios are all close to whole numbers."""
    nearest = np.round(ratios)
    return np.asarray(~(np.abs(ratios - nearest) > JITTER * nearest).any(axis=1, keepdims=True))


def any_within(mask: BoolArray, axis: int, length: int) -> BoolArray:
    """Return whether any value is true in each run of `length` positions along an axis, by the run's start."""
    counts = np.insert(np.moveaxis(mask, axis, 0).cumsum(axis=0), 0, 0, axis=0)
    return np.moveaxis(counts[length:] > counts[:-length], 0, axis)
