"""Reading windows by the block, so that those which share stored chunks share one decoding."""

import multiprocessing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from virtualref.ml.cells import box_bytes
from virtualref.ml.fields import WindowVariable, read_fields
from virtualref.ml.positions import WindowPositions
from virtualref.model.chunks import Ints
from virtualref.read import ChunkCache, Reader
from virtualref.read.selection import Selection


@dataclass(frozen=True, slots=True)
class MemoryBudget:
    """How one process's memory is shared out, in bytes."""

    blocks: int  # decoded, and waiting for their windows to be drawn
    loading: int  # blocks being read
    chunks: int  # stored chunks that a block used only in part

    @classmethod
    def of(cls, total: int) -> "MemoryBudget":
        return cls(total * 5 // 8, total // 4, total // 8)


@dataclass(frozen=True, slots=True)
class _LoadedBlock:
    """Each variable in the box that some windows cover."""

    corner: list[int]
    values: list[np.ndarray]
    nbytes: int

    def __len__(self) -> int:
        """What the cache counts."""
        return self.nbytes


class Blocks:
    """The most recently used blocks. A forked process starts with none."""

    def __init__(
        self,
        fields: Sequence[WindowVariable],
        size: Mapping[str, int],
        positions: WindowPositions,
        reader: Reader,
        budget: MemoryBudget,
    ) -> None:
        self._fields = fields
        self._positions = positions
        self._budget = budget
        self._dims = list(size)
        self._size = list(size.values())
        self._axes = [[self._dims.index(dim) if dim in size else None for dim in field.dims] for field in fields]
        self._reader = reader.tuned(cache=ChunkCache(budget.chunks))
        self._cache = ChunkCache(budget.blocks)
        low, high = positions.bounds(np.arange(len(positions.counts)))
        self.nbytes = box_bytes(fields, self._dims, high - low + self._size)  # of each block

    def read(self, windows: Ints) -> list[dict[str, Any]]:
        starts, blocks = self._positions.locate(windows)
        members: dict[int, list[tuple[int, list[int]]]] = {}
        for number, (block, start) in enumerate(zip(blocks.tolist(), starts.tolist(), strict=True)):
            members.setdefault(block, []).append((number, start))
        items: list[dict[str, Any]] = [{}] * len(windows)
        for group in self._groups(list(members)):
            for key, block in zip(group, self._get(group), strict=True):
                for number, start in members[key]:
                    items[number] = self._cut(block, start)
        return items

    def _groups(self, blocks: list[int]) -> Iterator[list[int]]:
        """All in one, unless loading them together could take too much memory."""
        first = held = 0
        for number, nbytes in enumerate(self.nbytes[blocks].tolist()):
            if held and held + nbytes > self._budget.loading:
                yield blocks[first:number]
                first = number
                held = 0
            held += nbytes
        yield blocks[first:]

    def _get(self, blocks: list[int]) -> list[_LoadedBlock]:
        def load(missing: list[int]) -> Any:
            return self._load(np.array(blocks)[missing]) if missing else []

        return self._cache.get_all(blocks, load)  # type: ignore[return-value]

    def _load(self, blocks: Ints) -> list[_LoadedBlock]:
        low, high = self._positions.bounds(blocks)
        corners = low.tolist()
        requests = [
            (field, _selection(field, axes, corner, end))
            for corner, end in zip(corners, (high + self._size).tolist(), strict=True)
            for field, axes in zip(self._fields, self._axes, strict=True)
        ]
        is_worker = multiprocessing.current_process().daemon  # a DataLoader has one for each core
        values = read_fields(self._reader.tuned(threads=1) if is_worker else self._reader, requests)[::-1]
        return [
            _LoadedBlock(corner, [self._arranged(values.pop(), axes) for axes in self._axes], nbytes)
            for corner, nbytes in zip(corners, self.nbytes[blocks].tolist(), strict=True)
        ]

    def _arranged(self, values: np.ndarray, axes: Sequence[int | None]) -> np.ndarray:
        """The same array, laid out with the axes that a window takes one step of outermost.

        With time last, a single date would otherwise cost a cache line for each pixel.
        """
        order = np.argsort([axis is None or self._size[axis] > 1 for axis in axes], kind="stable")
        return np.asarray(values.transpose(*order), order="C").transpose(*order.argsort())

    def _cut(self, block: _LoadedBlock, start: list[int]) -> dict[str, Any]:
        """Copies, which the caller may change, and which keep no block alive."""
        box = [slice(at - low, at - low + n) for at, low, n in zip(start, block.corner, self._size, strict=True)]
        return {
            field.name: values[(*[slice(None) if axis is None else box[axis] for axis in axes], ...)].copy()
            for field, axes, values in zip(self._fields, self._axes, block.values, strict=True)
        }


def _selection(field: WindowVariable, axes: Sequence[int | None], corner: list[int], end: list[int]) -> Selection:
    pairs = zip(axes, field.array.shape, strict=False)
    return tuple(range(length) if axis is None else range(corner[axis], end[axis]) for axis, length in pairs)
