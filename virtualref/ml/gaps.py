"""Which windows would span a gap in an evenly spaced series, and so join steps that do not follow each other."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from virtualref.forecast.rhythm import JITTER, SHORTEST_GAP
from virtualref.ml.fields import WindowVariable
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

    dims: tuple[str, ...]  # those of its dimensions that windows are cut along
    is_spanned: BoolArray  # by where a window starts along each of them
    edges: Sequence[Ints] = ()  # if given, by dimension: the start from which on each position of `is_spanned` holds


def find_gaps(
    viewed: ViewContext, fields: Sequence[WindowVariable], size: Mapping[str, int], dims: Sequence[str]
) -> list[Gaps]:
    """Return the gaps along some `dims`, for windows of a `size`."""
    series = {
        (path, dim)
        for field in fields
        for dim in dims
        if dim in field.dims
        for path in _series_along(viewed, field.name.lstrip("/"), dim)
    }
    all_gaps = []
    for path, dim in sorted(series):
        own_dims = viewed.dims[path]
        axis = own_dims.index(dim)
        labels = _as_numbers(values_of(viewed.arrays[path], viewed.reader))
        steps = np.moveaxis(np.diff(labels, axis=axis), axis, -1)
        is_gap = _is_gap(steps.reshape(-1, steps.shape[-1])).reshape(steps.shape)
        if not is_gap.any():
            continue
        is_spanned = np.moveaxis(is_gap, -1, axis)
        for number, other in enumerate(own_dims):
            length = size.get(other, labels.shape[number])
            is_spanned = any_within(is_spanned, number, length - 1 if other == dim else length)
        whole = tuple(number for number, other in enumerate(own_dims) if other not in size)
        all_gaps.append(Gaps(tuple(other for other in own_dims if other in size), is_spanned.squeeze(whole)))
    return all_gaps


def spans_no_gap(all_gaps: Sequence[Gaps], starts: Mapping[str, Ints]) -> BoolArray:
    """Tell which windows span no gap. Their `starts`, by dimension, are broadcast against each other."""
    is_clear = np.ones((), bool)
    for dims, is_spanned, edges in all_gaps:
        key = [starts[dim] for dim in dims]
        if edges:
            key = [along.searchsorted(start, "right") - 1 for along, start in zip(edges, key, strict=True)]
        is_clear = is_clear & ~is_spanned[tuple(key)]
    return is_clear


def _series_along(viewed: ViewContext, path: str, dim: str) -> Iterator[str]:
    """Yield the coordinates that say how far apart the positions along one of a variable's dimensions are."""
    arrays = viewed.arrays
    coordinates = [
        other
        for other, dims in viewed.dims.items()
        if dims.count(dim) == 1 and other in in_scope(path, split_path(other)[1]) and _fits(viewed, other, path)
    ]
    named = [other for other in coordinates if split_path(other)[1] == dim]
    if times := [other for other in named if is_dates(arrays[other]) or is_durations(arrays[other])]:
        yield from times
        return
    dated = [
        other
        for other in coordinates
        if other in viewed.view.coordinates and is_dates(arrays[other]) and viewed.dims[other][-1] == dim
    ]
    if dated:
        yield from dated
        return
    counts_files = dim in viewed.view.dims and not _is_id_name(dim) and not is_level_or_member_dim(arrays, path, dim)
    if counts_files or is_lead_name(dim) or _is_time_name(dim):
        yield from (other for other in named if arrays[other].dtype.kind in "iuf")


def _fits(viewed: ViewContext, coordinate: str, path: str) -> bool:
    """Tell whether a variable has all the dimensions of a coordinate, at the same lengths."""
    sizes = dict(zip(viewed.dims[path], viewed.arrays[path].shape, strict=False))
    pairs = zip(viewed.dims[coordinate], viewed.arrays[coordinate].shape, strict=False)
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
    """Tell which steps are gaps. Each row is a series, such as one sample's dates, with NaN in its padding."""
    is_falling = (steps < 0).any(axis=1, keepdims=True)
    is_ordered = ~(is_falling & (steps > 0).any(axis=1, keepdims=True))
    steps = np.where(is_ordered & (steps != 0), np.abs(steps), np.nan)
    spacing = _even_spacing(steps)
    # A series that is too short to show its spacing goes by all those that keep to the step which is usual overall.
    ratios = steps / _middle(steps.reshape(1, -1))
    keeps_to_it = _are_whole(ratios) & (np.abs(ratios - 1) <= JITTER).any(axis=1, keepdims=True)
    common = _even_spacing(np.where(keeps_to_it, steps, np.nan).reshape(1, -1))
    spacing = np.where(np.isnan(spacing) & keeps_to_it, common, spacing)
    return np.asarray(steps >= SHORTEST_GAP * spacing)


def _even_spacing(steps: np.ndarray) -> np.ndarray:
    """Return a column with each row's usual step, or NaN where the row is not evenly spaced.

    A row is so if three quarters of its steps are the usual one; or over half, and the rest are multiples of it.
    """
    counts = np.count_nonzero(~np.isnan(steps), axis=1, keepdims=True)
    usual = _middle(steps)
    ratios = steps / usual
    usual_counts = np.count_nonzero(np.abs(ratios - 1) <= JITTER, axis=1, keepdims=True)
    is_even = (4 * usual_counts >= 3 * counts) | ((2 * usual_counts > counts) & _are_whole(ratios))
    return np.where(is_even, usual, np.nan)


def _middle(steps: np.ndarray) -> np.ndarray:
    """Return a column with the lower median of each row's known steps, which unlike a mean is one of them."""
    counts = np.count_nonzero(~np.isnan(steps), axis=1, keepdims=True)
    return np.take_along_axis(np.sort(steps, axis=1), np.maximum(counts - 1, 0) // 2, axis=1)


def _are_whole(ratios: np.ndarray) -> BoolArray:
    """Return a column that tells whether all of each row's known ratios are about whole numbers."""
    nearest = np.round(ratios)
    return np.asarray(~(np.abs(ratios - nearest) > JITTER * nearest).any(axis=1, keepdims=True))


def any_within(mask: BoolArray, axis: int, length: int) -> BoolArray:
    """Tell, for each run of `length` positions along an axis, whether any of them is true."""
    counts = np.insert(np.moveaxis(mask, axis, 0).cumsum(axis=0), 0, 0, axis=0)
    return np.moveaxis(counts[length:] > counts[:-length], 0, axis)
