"""What one file supplies at each of its cells.

A *cell* is a combination of a file's labels, one for each combine dimension. A *box* is a rectangular set of cells that
are all alike: they have one priority, and the same variables are absent from them. Most files are a single box.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import compress, pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from virtualref.model.chunks import Ints

MAX_BOXES = 1 << 25  # of one file


class Removal(IntEnum):
    """Why a box is not part of the dataset. These numbers are stored in place of a priority."""

    UNKNOWN = -(2**31)  # catalog formats 1 and 2 recorded no reason
    RETIRED = -(2**31) + 1  # by `before`, `older_than` or `keep_last`
    LABEL_DROPPED = -(2**31) + 2
    FILE_DROPPED = -(2**31) + 3
    BEATEN = -(2**31) + 4  # other files have won all its variables
    FORGOTTEN = -(2**31) + 5  # its file was missing or empty
    VACATED = -(2**31) + 6  # it was beaten, and the winner has just left. This reason is never stored


REMOVED = int(Removal.UNKNOWN)
HIGHEST_REMOVAL = int(max(Removal))


def is_live(priority: np.ndarray) -> np.ndarray:
    """Return, for each priority, whether its box is part of the dataset."""
    return priority > HIGHEST_REMOVAL


class Region(NamedTuple):
    """A rectangular part of a file's cells, as positions in the file along each combine dimension."""

    start: tuple[int, ...]
    stop: tuple[int, ...]  # exclusive


class Cells(NamedTuple):
    """A file's cells, as a grid of boxes.

    Attributes
    ----------
    edges
        The edges of the boxes along each combine dimension, from 0 to the file's length.
    priority
        The priority of each box, or a `Removal`. At each cell, the file with the highest priority supplies a variable.
    absent
        For each variable that the file has only in part, whether it is absent from each box.

    Examples
    --------
    >>> cells = Cells.whole([4, 3]).cut([[1, 3], []])
    >>> cells.priority[:2] = REMOVED
    >>> [edges.tolist() for edges in cells.joined().edges]
    [[0, 3, 4], [0, 3]]
    """

    edges: tuple[Ints, ...]
    priority: np.ndarray
    absent: Mapping[str, np.ndarray]

    @classmethod
    def whole(cls, lengths: Sequence[int]) -> "Cells":
        """Return the cells of a file with these lengths as one box of priority 0, from which nothing is absent."""
        edges = tuple(np.array([0, length]) for length in lengths)
        return cls(edges, priority=np.zeros((1,) * len(lengths), np.int32), absent={})

    def lacking(self) -> list[frozenset[str]]:
        """Return, for each box in C order, the paths of the variables that are absent from it."""
        if not self.absent:
            return [frozenset()] * self.priority.size
        masks = [mask.ravel().tolist() for mask in self.absent.values()]
        return [frozenset(compress(self.absent, is_absent)) for is_absent in zip(*masks, strict=True)]

    def like(self, positions: Sequence[Ints], edges: Sequence[Ints]) -> "Cells":
        """Return a grid with other edges, each of whose boxes copies one of these cells.

        Along each combine dimension, `positions` has the position of the cell that each new box copies.
        """
        box_numbers = [
            old_edges.searchsorted(axis_positions, "right") - 1
            for old_edges, axis_positions in zip(self.edges, positions, strict=True)
        ]
        boxes = np.ix_(*box_numbers)
        return Cells(tuple(edges), self.priority[boxes], {path: mask[boxes] for path, mask in self.absent.items()})

    def cut(self, more: Iterable[ArrayLike]) -> "Cells":
        """Return a copy whose boxes are also cut at `more` edges, which are given for each combine dimension."""
        edges = [np.union1d(old, np.array(new, np.int64)) for old, new in zip(self.edges, more, strict=True)]
        return self._with_edges(edges)

    def boxes_in(self, start: Sequence[int], stop: Sequence[int]) -> tuple[slice, ...]:
        """Return the slices that select the boxes between two corners, which must lie on edges of the grid."""
        bounds = zip(self.edges, start, stop, strict=True)
        return tuple(slice(*edges.searchsorted((low, high)).tolist()) for edges, low, high in bounds)

    def cut_around(self, regions: Iterable[Region]) -> "Cells":
        """Return a copy that has edges wherever one of the regions begins or ends."""
        corners = np.array([corner for region in regions for corner in region], np.int64)
        return self.cut(corners.reshape(-1, len(self.edges)).T)

    def painted(self, priorities: Mapping[Region, int]) -> "Cells":
        """Return a copy in which each of the given regions has been given a new priority."""
        cells = self.cut_around(priorities)
        for region, priority in priorities.items():
            cells.priority[cells.boxes_in(region.start, region.stop)] = priority
        return cells

    def regions(self) -> list[Region]:
        """Return the region of each box, in C order."""
        spans_by_axis = [pairwise(edges.tolist()) for edges in self.edges]
        return [Region(*zip(*spans, strict=True)) for spans in product(*spans_by_axis)]

    def as_lists(self) -> list[list[int]]:
        """Return the edges and the priorities as lists, which can be compared with ==."""
        return [array.ravel().tolist() for array in (*self.edges, self.priority)]

    def joined(self) -> "Cells":
        """Return the same cells in the fewest boxes, without the edges that have equal boxes on both sides."""
        if self.priority.size == 1:
            return self
        layers = [self.priority, *self.absent.values()]
        kept_edges = []
        for axis, edges in enumerate(self.edges):
            other_axes = tuple(other for other in range(len(self.edges)) if other != axis)
            changes_by_layer = [np.diff(layer, axis=axis).any(axis=other_axes) for layer in layers]
            is_needed = np.concatenate([[True], np.any(changes_by_layer, axis=0), [True]])
            kept_edges.append(edges[is_needed])
        return self._with_edges(kept_edges)

    def _with_edges(self, edges: Sequence[Ints]) -> "Cells":
        """Return a grid with other edges, each of whose boxes copies the cell at its first corner."""
        return self.like([axis_edges[:-1] for axis_edges in edges], edges)
