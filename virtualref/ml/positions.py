"""Where each window starts and which block it is in: on a grid, or as listed. All methods are vectorised."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from virtualref.model.chunks import Ints
from virtualref.model.grid import ranges


class PositionGrid:
    """The windows at the combinations of `starts` that `mask` keeps, numbered in C order.

    Nothing is stored for each window.

    Parameters
    ----------
    starts
        The ascending positions at which windows start, along each dimension.
    mask
        Whether each combination is kept. It has length 1 along the axes that it does not depend on.
    edges
        The edges of the cells along each dimension.
    """

    def __init__(self, starts: Sequence[Ints], mask: NDArray[np.bool_], edges: Sequence[Ints]) -> None:
        self._starts = starts
        self._mask = mask
        self._cuts = [np.unique(along.searchsorted(cells)) for along, cells in zip(starts, edges, strict=True)]
        self._block_grid = tuple(len(cuts) - 1 for cuts in self._cuts)
        # For each axis, and each position in `mask` up to that axis: how many windows come before it.
        self._before: list[Ints] = []
        counts = mask.astype(np.int64)
        below = counts  # the windows under each position of the axes that are left
        for axis in reversed(range(mask.ndim)):
            self._before.insert(0, np.append(0, below.cumsum()))
            cuts = self._cuts[axis]
            if mask.shape[axis] > 1:
                below = below.sum(axis)
                counts = np.add.reduceat(counts, cuts[:-1], axis)
            else:
                below = below.sum(axis) * len(starts[axis])
                counts = counts * np.diff(cuts).reshape(-1, *[1] * (mask.ndim - axis - 1))
        self.counts = counts.reshape(-1)  # of the windows in each block; some may have none

    def locate(self, windows: Ints) -> tuple[Ints, Ints]:
        """Return where some windows start, with a row for each window, and the block that each is in."""
        starts = np.empty((len(windows), len(self._starts)), np.int64)
        rest = windows
        row = np.zeros_like(windows)
        blocks = np.zeros_like(windows)
        for axis, (before, length) in enumerate(zip(self._before, self._mask.shape, strict=True)):
            if length > 1:
                rest = rest + before[row * length]
                row = before.searchsorted(rest, "right") - 1
                position = row % length
                rest = rest - before[row]
            else:
                position, rest = np.divmod(rest, before[row + 1] - before[row])
            starts[:, axis] = self._starts[axis][position]
            blocks = blocks * self._block_grid[axis] + self._cuts[axis].searchsorted(position, "right") - 1
        return starts, blocks

    def members(self, blocks: Ints) -> Ints:
        """Return the numbers of the windows in the given blocks, block after block."""
        spans = self._start_spans(blocks)
        volumes = math.prod(stop - first for first, stop in spans)
        owner, rest = ranges(np.asarray(volumes))
        windows = np.zeros_like(rest)
        row = np.zeros_like(rest)
        for (first, stop), before, length in zip(spans, self._before, self._mask.shape, strict=True):
            volumes = volumes // (stop - first)
            position, rest = np.divmod(rest, volumes[owner])
            position += first[owner]
            if length > 1:
                windows += before[row * length + position] - before[row * length]
                row = row * length + position
            else:
                windows += position * (before[row + 1] - before[row])
        return windows[self._mask.reshape(-1)[row]]

    def bounds(self, blocks: Ints) -> tuple[Ints, Ints]:
        """Return the least and the greatest start in the given blocks, each with a row for each block."""
        pairs = list(zip(self._starts, self._start_spans(blocks), strict=True))
        low = np.column_stack([starts[first] for starts, (first, _) in pairs])
        high = np.column_stack([starts[stop - 1] for starts, (_, stop) in pairs])
        return low, high

    def _start_spans(self, blocks: Ints) -> list[tuple[Ints, Ints]]:
        """Return, along each axis, the first and the stop index of the starts that lie in each block."""
        cells = np.unravel_index(blocks, self._block_grid)
        return [(cuts[cell], cuts[cell + 1]) for cuts, cell in zip(self._cuts, cells, strict=True)]


class ListedPositions:
    """A window for each row of `starts`. It has the methods of `PositionGrid`."""

    def __init__(self, starts: Ints, edges: Sequence[Ints]) -> None:
        cells = [along.searchsorted(column, "right") - 1 for along, column in zip(edges, starts.T, strict=True)]
        flat = np.ravel_multi_index(cells, [len(along) for along in edges])
        _, self._blocks, self.counts = np.unique(flat, return_inverse=True, return_counts=True)
        self._starts = starts
        self._order = np.argsort(self._blocks, kind="stable")  # the windows, block after block
        self._first = self.counts.cumsum() - self.counts  # where each block begins in that order
        self._low = np.minimum.reduceat(starts[self._order], self._first)
        self._high = np.maximum.reduceat(starts[self._order], self._first)

    def locate(self, windows: Ints) -> tuple[Ints, Ints]:
        """Return where some windows start, with a row for each window, and the block that each is in."""
        return self._starts[windows], self._blocks[windows]

    def members(self, blocks: Ints) -> Ints:
        """Return the numbers of the windows in the given blocks, block after block."""
        owner, within = ranges(self.counts[blocks])
        return self._order[self._first[blocks][owner] + within]

    def bounds(self, blocks: Ints) -> tuple[Ints, Ints]:
        """Return the least and the greatest start in the given blocks, each with a row for each block."""
        return self._low[blocks], self._high[blocks]


WindowPositions = PositionGrid | ListedPositions
