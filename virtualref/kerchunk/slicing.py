"""One file's share of an imported array."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from virtualref.kerchunk.imported import ArrayPart, in_one_source
from virtualref.kerchunk.slabs import Slab
from virtualref.model.chunks import Ints, grouped
from virtualref.model.stored import StoredArray


class Slicer:
    """Cuts an array along `dims`. It raises ValueError, with what the array does, where chunks are in the way."""

    def __init__(self, parts: Sequence[ArrayPart], dims: Sequence[str], values: np.ndarray | None) -> None:
        """`values` are those of an array that is inline."""
        self._parts = parts
        self._dims = dims
        self._values = values
        self._axes = [parts[0].stored.dims.index(dim) for dim in dims]
        self._cells: dict[int, dict[int, Ints]] = {}
        self.chunks = sum(len(part.stored.table) for part in parts)
        ends = np.max([np.add(origin, stored.shape)[self._axes] for origin, stored in parts], axis=0)
        self._which = np.full(ends.astype(np.int64), -1)  # the part at each position
        for number, (origin, stored) in enumerate(parts):
            box: Any = (*(slice(origin[axis], origin[axis] + stored.shape[axis]) for axis in self._axes), ...)
            if (self._which[box] >= 0).any():
                raise ValueError("changes its chunks along another dimension")
            self._which[box] = number

    def slice(self, slab: Slab) -> StoredArray:
        wanted = [slab.positions[dim] for dim in self._dims]
        if self._values is not None:
            values = self._values
            for axis, positions in zip(self._axes, wanted, strict=True):
                values = values.take(positions, axis)
            return self._parts[0].stored.inlining(values) if wanted else self._parts[0].stored
        numbers = np.ravel(self._which[np.ix_(*wanted)])
        if (numbers != numbers[0]).any():
            raise ValueError("changes its chunks within one file")
        origin, stored = self._parts[numbers[0]]
        local = [positions - origin[axis] for axis, positions in zip(self._axes, wanted, strict=True)]
        if any(len(positions) < stored.shape[axis] for axis, positions in zip(self._axes, local, strict=True)):
            stored = self._within(int(numbers[0]), local)
        place = stored.table.place
        if place is not None and ((place >= 0) & (place != slab.place)).any():
            raise ValueError("comes from several files whose labels overlap, as with tiles or a partial correction")
        return replace(stored, table=in_one_source(stored.table))

    def _within(self, number: int, local: Sequence[Ints]) -> StoredArray:
        stored = self._parts[number].stored
        shape = list(stored.shape)
        grid = stored.grid
        kept = []
        for axis, positions in zip(self._axes, local, strict=True):
            length = stored.layout.chunks[axis]
            kept.append(np.unique(positions // length))
            if stored.extent or np.minimum(shape[axis] - kept[-1] * length, length).sum() != len(positions):
                raise ValueError("has a chunk that reaches from one file's labels into another's")
            shape[axis] = len(positions)
        if not len(stored.table):
            return replace(stored, shape=tuple(shape))
        cells = self._rows_by_cell(number)
        none = np.empty(0, np.int64)
        wanted = np.ravel_multi_index(np.ix_(*kept), [grid[axis] for axis in self._axes]).reshape(-1)
        table = stored.table.take(np.sort(np.concatenate([cells.get(cell, none) for cell in wanted.tolist()])))
        position = list(np.unravel_index(table.index, grid))
        for axis, numbers in zip(self._axes, kept, strict=True):
            position[axis] = numbers.searchsorted(position[axis])
        index = np.ravel_multi_index(position, stored.layout.grid(tuple(shape)))
        return replace(stored, shape=tuple(shape), table=replace(table, index=index))

    def _rows_by_cell(self, number: int) -> dict[int, Ints]:
        """A part's rows, by their position in its grid along the dimensions that are cut."""
        if number not in self._cells:
            stored = self._parts[number].stored
            position = np.unravel_index(stored.table.index, stored.grid)
            cells = np.ravel_multi_index([position[at] for at in self._axes], [stored.grid[at] for at in self._axes])
            self._cells[number] = dict(grouped(cells))
        return self._cells[number]
