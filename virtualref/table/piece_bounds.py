"""The rectangular parts of files that make up a variable, and joining those that continue each other."""

from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.table.file_table import distinct


class PieceBounds(NamedTuple):
    """Parts of files and where they lie in the dataset, as the columns of `Pieces`.

    Each field has a row for each piece. All but `file` have a column for each of some combine dimensions.
    """

    file: Ints
    start: Ints  # the position in the file of the piece's first element
    step: Ints  # 1, or -1 if the file is read backwards
    length: Ints
    origin: Ints  # the position in the dataset of the piece's first element

    def take(self, rows: Ints) -> "PieceBounds":
        """Return a copy of some of the pieces."""
        return PieceBounds._make(values[rows] for values in self)


def join_neighbours(bounds: PieceBounds) -> PieceBounds:
    """Join the pieces that are neighbours both in their file and in the dataset."""
    if len(distinct(bounds.file)) == len(bounds.file):
        return bounds
    for column in reversed(range(bounds.start.shape[1])):
        bounds = _join_along(bounds, column)
    return bounds.take(np.lexsort(bounds.origin.T[::-1]))


def _join_along(bounds: PieceBounds, column: int) -> PieceBounds:
    """Join the pieces that continue each other along one dimension, and cover the same range along all others."""
    other_columns = [other for other in range(bounds.start.shape[1]) if other != column]
    must_be_equal = [bounds.file, *bounds.origin[:, other_columns].T, *bounds.length[:, other_columns].T]
    order = np.lexsort((bounds.origin[:, column], *must_be_equal[::-1]))
    start = bounds.start[order, column]
    step = bounds.step[order, column]
    length = bounds.length[order, column]
    origin = bounds.origin[order, column]

    last_in_file = start + step * (length - 1)
    step_to_next = start[1:] - last_in_file[:-1]
    is_continued = (np.abs(step_to_next) == 1) & (origin[1:] == (origin + length)[:-1])
    for values in must_be_equal:
        is_continued &= np.diff(values[order]) == 0
    step[:-1][is_continued] = step_to_next[is_continued]  # a piece of one element has had no direction until now

    firsts = np.flatnonzero(np.concatenate([[True], ~is_continued]))
    joined = bounds.take(order[firsts])
    joined.step[:, column] = step[firsts]
    joined.length[:, column] = np.add.reduceat(length, firsts)
    return joined
