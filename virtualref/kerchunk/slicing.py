"""Cutting one file's share out of an imported array."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from virtualref.kerchunk.imported import ArrayPart, in_one_source
from virtualref.kerchunk.slabs import Slab
from virtualref.model.chunks import Ints, grouped
from virtualref.model.stored import StoredArray


class Slicer:
    """Cuts an array into the shares of slabs.

    If the array's chunks make that impossible, it raises ValueError with a clause that follows the array's name.

    Parameters
    ----------
    parts
        The parts of the array.
    dims
        The dimensions to cut along.
    values
        The array's values if it is inline, and otherwise None.

    Attributes
    ----------
    chunks
        How many chunks the whole array has.
    """

    def __init__(self, parts: Sequence[ArrayPart], dims: Sequence[str], values: np.ndarray | None) -> None:
        self._parts = parts
        self._dims = dims
        self._values = values
        self._axes = [parts[0].stored.dims.index(dim) for dim in dims]
        self._cells: dict[int, dict[int, Ints]] = {}
        self.chunks = sum(len(part.stored.table) for part in parts)
        ends = np.max([np.add(origin, stored.shape)[self._axes] for origin, stored in parts], axis=0)
        self._part_at = np.full(ends.astype(np.int64), -1)  # the number of the part at each position
        for number, (origin, stored) in enumerate(parts):
            box: Any = (*(slice(origin[axis], origin[axis] + stored.shape[axis]) for axis in self._axes), ...)
            if (self._part_at[box] >= 0).any():
                raise ValueError("changes its chunks along another dimension")
            self._part_at[box] = number

    def slice(self, slab: Slab) -> StoredArray:
        """Return the share of the array at a slab's positions, as a scan of the slab's file would describe it."""
        wanted = [slab.positions[dim] for dim in self._dims]
        if self._values is not None:
            values = self._values
            for axis, positions in zip(self._axes, wanted, strict=True):
                values = values.take(positions, axis)
            return self._parts[0].stored.inlining(values) if wanted else self._parts[0].stored
        numbers = np.ravel(self._part_at[np.ix_(*wanted)])
        if (numbers != numbers[0]).any():
            raise ValueError("changes its chunks within one file")
        origin, stored = self._parts[numbers[0]]
        in_part = [positions - origin[axis] for axis, positions in zip(self._axes, wanted, strict=True)]
        if any(len(positions) < stored.shape[axis] for axis, positions in zip(self._axes, in_part, strict=True)):
            stored = self._cut_part(int(numbers[0]), in_part)
        place = stored.table.place
        if place is not None and ((place >= 0) & (place != slab.place)).any():
            raise ValueError("comes from several files whose labels overlap, as with tiles or a partial correction")
        return replace(stored, table=in_one_source(stored.table))

    def _cut_part(self, number: int, wanted: Sequence[Ints]) -> StoredArray:
        """Return one part at the given positions within it, which must make up whole chunks."""
        stored = self._parts[number].stored
        shape = list(stored.shape)
        kept_chunks = []  # along each axis that is cut
        for axis, positions in zip(self._axes, wanted, strict=True):
            length = stored.layout.chunks[axis]
            chunk_numbers = np.unique(positions // length)
            elements_in_chunks = np.minimum(shape[axis] - chunk_numbers * length, length).sum()
            if stored.extent or elements_in_chunks != len(positions):
                raise ValueError("has a chunk that reaches from one file's labels into another's")
            kept_chunks.append(chunk_numbers)
            shape[axis] = len(positions)
        if not len(stored.table):
            return replace(stored, shape=tuple(shape))

        grid = stored.grid
        rows_by_cell = self._rows_by_cell(number)
        no_rows = np.empty(0, np.int64)
        cells = np.ravel_multi_index(np.ix_(*kept_chunks), [grid[axis] for axis in self._axes]).reshape(-1)
        rows = np.concatenate([rows_by_cell.get(cell, no_rows) for cell in cells.tolist()])
        manifest = stored.table.take(np.sort(rows))
        position = list(np.unravel_index(manifest.index, grid))
        for axis, chunk_numbers in zip(self._axes, kept_chunks, strict=True):
            position[axis] = chunk_numbers.searchsorted(position[axis])
        index = np.ravel_multi_index(position, stored.layout.grid(tuple(shape)))
        return replace(stored, shape=tuple(shape), table=replace(manifest, index=index))

    def _rows_by_cell(self, number: int) -> dict[int, Ints]:
        """Group the rows of a part's manifest by cell: their flat position in the grid along the axes that are cut."""
        if number not in self._cells:
            stored = self._parts[number].stored
            position = np.unravel_index(stored.table.index, stored.grid)
            lengths = [stored.grid[axis] for axis in self._axes]
            cells = np.ravel_multi_index([position[axis] for axis in self._axes], lengths)
            self._cells[number] = dict(grouped(cells))
        return self._cells[number]
