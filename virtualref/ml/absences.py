"""Which windows would reach a label at which a variable has no file, or a field that was never written."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from virtualref.concat.conventions import is_horizontal
from virtualref.ml.fields import Field
from virtualref.ml.gaps import Gaps, Mask, any_within
from virtualref.model.layout import Layout
from virtualref.model.virtual import VirtualArray
from virtualref.views.coverage import covered
from virtualref.views.dimensions import index_of
from virtualref.views.view import Viewed


def find_absences(viewed: Viewed, fields: Sequence[Field], size: Mapping[str, int]) -> list[Gaps]:
    """Return the gaps in each data variable. `size` has only the dimensions that windows do not take whole."""
    all_gaps = []
    for field in fields:
        for dims, is_absent in _absent_labels(viewed, field, size):
            if not is_absent.any():
                continue
            is_spanned = is_absent
            for axis, dim in enumerate(dims):
                is_spanned = any_within(is_spanned, axis, size[dim])
            all_gaps.append(Gaps(tuple(dims), is_spanned))
    return all_gaps


def _absent_labels(viewed: Viewed, field: Field, size: Mapping[str, int]) -> Iterator[tuple[list[str], Mask]]:
    """Yield masks of the labels that no window of a variable may reach, each with its dimensions, all in `size`."""
    path = field.name.lstrip("/")
    if field.array.role != "data" or path in viewed.view.coordinates:
        return
    present = viewed.present(path)
    if not present.has_gaps:
        return

    # The padding of a ragged dimension, and the space between a mosaic's tiles, are no gaps.
    combined = [dim for dim in field.dims if dim in viewed.view.dims and not _is_horizontal_dim(viewed, path, dim)]
    if cut := [dim for dim in combined if dim in size]:
        yield cut, ~covered(present, cut)

    dims = [dim for dim in field.dims if dim in combined or dim in viewed.sparse_dims(path)]
    is_written = covered(present, dims)
    is_unwritten = covered(field.array, dims) & ~is_written
    if not is_unwritten.any():
        return
    cut = [dim for dim in dims if dim in size]
    whole = tuple(axis for axis, dim in enumerate(dims) if dim not in size)
    if cut:
        yield cut, is_unwritten.any(axis=whole) & ~is_written.any(axis=whole)
    if whole or not cut:
        # A whole dimension is taken as it is, with NaN for what it lacks. But a default fill would pass for a value.
        yield cut, (is_unwritten & _is_unmasked(field.array, dims)).any(axis=whole)


def _is_horizontal_dim(viewed: Viewed, path: str, dim: str) -> bool:
    coordinate = index_of(viewed.arrays, path, dim)
    return is_horizontal(dim, {} if coordinate is None else coordinate.attrs)


def _is_unmasked(array: VirtualArray, dims: Sequence[str]) -> Mask:
    """Tell, along some dimensions, where a file supplies an array in which nothing unwritten reads as missing."""
    axes = [array.dims.index(dim) for dim in dims]
    is_unmasked = np.zeros([array.shape[axis] for axis in axes], bool)
    for piece in array.pieces:
        if not _masks_its_fill(piece.stored.layout):
            box = tuple(slice(piece.origin[axis], piece.origin[axis] + piece.shape[axis]) for axis in axes)
            is_unmasked[box] = True
    return is_unmasked


def _masks_its_fill(layout: Layout) -> bool:
    """Tell whether what a file has not written of an array reads as NaN."""
    if layout.encoding.has("_FillValue"):
        return True
    return layout.dtype.kind == "f" and bool(np.isnan(np.frombuffer(layout.fill or b"", layout.dtype)).any())
