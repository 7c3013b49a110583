"""What one file supplies at each of its cells. A cell is a combination of labels, one for each combine dimension."""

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
    BEATEN = -(2**31) + 4  # other files have won all that it holds
    FORGOTTEN = -(2**31) + 5  # its file was missing or empty
    VACATED = -(2**31) + 6  # it was beaten, and the winner has just left. This one is never stored


REMOVED = int(Removal.UNKNOWN)
HIGHEST_REMOVAL = int(max(Removal))


def is_live(priority: np.ndarray) -> np.ndarray:
    """Tell, for each priority, whether its box is part of the dataset."""
    return priority > HIGHEST_REMOVAL


class Region(NamedTuple):
    """A rectangular part of a file's cells, as positions in the file along each combine dimension."""

    start: tuple[int, ...]
    stop: tuple[int, ...]  # exclusive


class Cells(NamedTuple):
    """A file's cells as a grid of boxes, within each of which all cells are alike. Most files are one box.

    >>> cells = Cells.whole([4, 3]).cut([[1, 3], []])
    >>> cells.priority[:2] = REMOVED
    >>> [edges.tolist() for edges in cells.joined().edges]
    [[0, 3, 4], [0, 3]]
    """

    edges: tuple[Ints, ...]  # along each combine dimension, from 0 to the file's length
    priority: np.ndarray  # by box. Of the files that have a variable at a cell, the one of the highest supplies it
    absent: Mapping[str, np.ndarray]  # for each variable that the file has only in part: by box, whether it is absent

    @classmethod
    def whole(cls, lengths: Sequence[int]) -> "Cells":
        return cls(tuple(np.array([0, length]) for length in lengths), np.zeros((1,) * len(lengths), np.int32), {})

    def lacking(self) -> list[frozenset[str]]:
        """For each box in C order, the variables that are absent."""
        columns = zip(*(mask.ravel().tolist() for mask in self.absent.values()), strict=True)
        return [frozenset(compress(self.absent, column)) for column in columns] or [frozenset()] * self.priority.size

    def like(self, positions: Sequence[Ints], edges: Sequence[Ints]) -> "Cells":
        """Another grid, each of whose boxes is like our cell at one combination of `positions`."""
        boxes = np.ix_(*(own.searchsorted(at, "right") - 1 for own, at in zip(self.edges, positions, strict=True)))
        return Cells(tuple(edges), self.priority[boxes], {path: mask[boxes] for path, mask in self.absent.items()})

    def cut(self, more: Iterable[ArrayLike]) -> "Cells":
        """A copy with more edges."""
        edges = [np.union1d(own, np.array(new, np.int64)) for own, new in zip(self.edges, more, strict=True)]
        return self.like([along[:-1] for along in edges], edges)

    def boxes_in(self, start: Sequence[int], stop: Sequence[int]) -> tuple[slice, ...]:
        """Select the boxes between two corners, which must lie on edges of the grid."""
        bounds = zip(self.edges, start, stop, strict=True)
        return tuple(slice(*edges.searchsorted((low, high)).tolist()) for edges, low, high in bounds)

    def cut_around(self, regions: Iterable[Region]) -> "Cells":
        """Return a copy that has edges wherever one of the regions begins or ends."""
        corners = np.array([corner for region in regions for corner in region], np.int64)
        return self.cut(corners.reshape(-1, len(self.edges)).T)

    def painted(self, priorities: Mapping[Region, int]) -> "Cells":
        """Return a copy in which some regions have another priority."""
        cells = self.cut_around(priorities)
        for region, priority in priorities.items():
            cells.priority[cells.boxes_in(*region)] = priority
        return cells

    def regions(self) -> list[Region]:
        """Return the boxes in C order."""
        spans = product(*(pairwise(edges.tolist()) for edges in self.edges))
        return [Region(*zip(*box, strict=True)) for box in spans]

    def as_lists(self) -> list[list[int]]:
        """Return the edges and the priorities in a form that can be compared."""
        return [array.ravel().tolist() for array in (*self.edges, self.priority)]

    def joined(self) -> "Cells":
        """Without the edges that separate nothing."""
        if self.priority.size == 1:
            return self
        layers = [self.priority, *self.absent.values()]
        edges = []
        for axis, own in enumerate(self.edges):
            others = tuple(other for other in range(len(self.edges)) if other != axis)
            separates = np.any([np.diff(layer, axis=axis).any(axis=others) for layer in layers], axis=0)
            edges.append(own[np.concatenate([[True], separates, [True]])])
        return self.like([along[:-1] for along in edges], edges)
