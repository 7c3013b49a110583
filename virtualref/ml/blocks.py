"""Reading windows block by block, so that a stored chunk is decoded once for all the windows that share it."""

import multiprocessing
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from virtualref.ml.cells import box_bytes
from virtualref.ml.positions import WindowPositions
from virtualref.ml.variables import WindowVariable, read_decoded
from virtualref.model.chunks import Ints
from virtualref.read import ChunkCache, Reader
from virtualref.read.cache import BoundedCache
from virtualref.read.selection import Selection


@dataclass(frozen=True, slots=True)
class MemoryBudget:
    """How one process's memory is shared out, in bytes."""

    blocks: int  # decoded, and waiting for their windows to be drawn
    loading: int  # blocks being read
    chunks: int  # stored chunks that a block used only in part

    @classmethod
    def of(cls, total: int) -> "MemoryBudget":
        """Share out a total number of bytes."""
        return cls(total * 5 // 8, total // 4, total // 8)


@dataclass(frozen=True, slots=True)
class _LoadedBlock:
    """The decoded values in the box that the windows of one block cover."""

    corner: list[int]  # where the box starts, along each dimension of the windows
    values: list[np.ndarray]  # an array for each variable
    nbytes: int


class Blocks:
    """A reader of windows that keeps the most recently used blocks. A forked process starts with none."""

    def __init__(
        self,
        variables: Sequence[WindowVariable],
        size: Mapping[str, int],
        positions: WindowPositions,
        reader: Reader,
        budget: MemoryBudget,
    ) -> None:
        self._variables = variables
        self._positions = positions
        self._budget = budget
        self._dims = list(size)
        self._size = list(size.values())
        # For each axis of each variable, its position among the windows' dimensions, or None if it is taken whole.
        axis_of_dim = {dim: axis for axis, dim in enumerate(size)}
        self._axes = [[axis_of_dim.get(dim) for dim in variable.dims] for variable in variables]
        self._reader = reader.tuned(cache=ChunkCache(budget.chunks))
        self._cache: BoundedCache[_LoadedBlock] = BoundedCache(budget.blocks, attrgetter("nbytes"))
        low, high = positions.bounds(np.arange(len(positions.counts)))
        self.nbytes = box_bytes(variables, self._dims, high - low + self._size)  # of each block

    def read(self, windows: Ints) -> list[dict[str, Any]]:
        """Return the values of the given windows, each as a dict of arrays by variable."""
        starts, blocks = self._positions.locate(windows)
        members: dict[int, list[tuple[int, list[int]]]] = {}
        for number, (block, start) in enumerate(zip(blocks.tolist(), starts.tolist(), strict=True)):
            members.setdefault(block, []).append((number, start))
        items: list[dict[str, Any]] = [{}] * len(windows)
        for group in self._groups(list(members)):
            for key, block in zip(group, self._get(group), strict=True):
                for number, start in members[key]:
                    items[number] = self._cut_window(block, start)
        return items

    def _groups(self, blocks: list[int]) -> Iterator[list[int]]:
        """Yield the blocks in groups that can be loaded together without taking too much memory."""
        first = 0
        group_bytes = 0
        for number, nbytes in enumerate(self.nbytes[blocks].tolist()):
            if group_bytes and group_bytes + nbytes > self._budget.loading:
                yield blocks[first:number]
                first = number
                group_bytes = 0
            group_bytes += nbytes
        yield blocks[first:]

    def _get(self, blocks: list[int]) -> list[_LoadedBlock]:
        """Return the given blocks from the cache, and load those that are not there in one plan."""

        def load(missing: list[int]) -> list[_LoadedBlock]:
            return self._load(np.array(blocks)[missing]) if missing else []

        return self._cache.get_all(blocks, load)

    def _load(self, blocks: Ints) -> list[_LoadedBlock]:
        """Read and decode the values of the given blocks."""
        low, high = self._positions.bounds(blocks)
        corners = low.tolist()
        ends = (high + self._size).tolist()
        requests = []
        for corner, end in zip(corners, ends, strict=True):
            for variable, axes in zip(self._variables, self._axes, strict=True):
                requests.append((variable, _selection(variable, axes, corner, end)))
        is_worker = multiprocessing.current_process().daemon  # a DataLoader has a worker for each core
        reader = self._reader.tuned(threads=1) if is_worker else self._reader
        decoded = deque(read_decoded(reader, requests))  # each array is released once it is rearranged
        loaded = []
        for corner, nbytes in zip(corners, self.nbytes[blocks].tolist(), strict=True):
            values = [self._arrange_for_cutting(decoded.popleft(), axes) for axes in self._axes]
            loaded.append(_LoadedBlock(corner, values, nbytes))
        return loaded

    def _arrange_for_cutting(self, values: np.ndarray, axes: Sequence[int | None]) -> np.ndarray:
        """Return an equal array in whose memory the axes of which a window takes one step come first.

        With time last, a single date would otherwise cost a cache line for each pixel.
        """
        order = np.argsort([axis is None or self._size[axis] > 1 for axis in axes], kind="stable")
        return np.asarray(values.transpose(*order), order="C").transpose(*order.argsort())

    def _cut_window(self, block: _LoadedBlock, start: list[int]) -> dict[str, Any]:
        """Return one window's values by variable. They are copies, which may be changed and keep no block alive."""
        box = [
            slice(first - corner, first - corner + length)
            for first, corner, length in zip(start, block.corner, self._size, strict=True)
        ]
        window = {}
        for variable, axes, values in zip(self._variables, self._axes, block.values, strict=True):
            key = [slice(None) if axis is None else box[axis] for axis in axes]
            window[variable.name] = values[(*key, ...)].copy()  # the ellipsis keeps a scalar an array
        return window


def _selection(variable: WindowVariable, axes: Sequence[int | None], corner: list[int], end: list[int]) -> Selection:
    """Return the selection of a variable from `corner` up to `end`. Its other dimensions are taken whole."""
    pairs = zip(axes, variable.array.shape, strict=False)
    return tuple(range(length) if axis is None else range(corner[axis], end[axis]) for axis, length in pairs)
