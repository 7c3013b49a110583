"""Choosing the files from which each variable of the dataset is read."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.stored import split_path
from virtualref.table.align import Align
from virtualref.table.file_table import FileTable, distinct, first_of_each
from virtualref.table.piece_bounds import PieceBounds, join_neighbours
from virtualref.table.placement import Placement

GroupSizes = dict[tuple[str, str], int]  # the length of each dimension, by its group and its name


class Supply(NamedTuple):
    """Which files supply one variable, and where."""

    bounds: PieceBounds
    first_files: dict[int, int]  # the first of those files for each schema, by schema number and in order of arrival
    variants: Ints  # one of those files for each combination of schema and encodings
    is_complete: bool  # whether the pieces cover every cell
    blocks: Ints  # the blocks of the placement from which the pieces were joined


class Supplies:
    """Finds the `Supply` of each variable. Variables that lie in the same files in the same way share one."""

    def __init__(self, table: FileTable, align: Align, placement: Placement) -> None:
        self._table = table
        self._settings = table.settings
        self._align = align
        self._placement = placement
        self._schemas = table.active_schemas
        self.first_files = table.first_files(table.active)
        self._shared: dict[object, Supply] = {}

    def of(self, path: str, schema_numbers: list[int]) -> Supply:
        """Return the supply of a variable, given the numbers of the active schemas that have it."""
        combine_dims = self._align.along(self._schemas[schema_numbers[0]])[path]
        if not combine_dims:
            return self._static_supply(path, schema_numbers)
        axes = [self._settings.dims.index(dim) for dim in combine_dims]
        return self._varying_supply(path, schema_numbers, axes)

    def inner_sizes(self, path: str, schema_number: int) -> dict[str, int]:
        """Return a variable's length in one schema along each of its dimensions that is not a combine dimension."""
        sizes = self._schemas[schema_number].variables[path].sizes
        return {dim: size for dim, size in sizes.items() if dim not in self._settings.dims}

    def _make_supply(self, bounds: PieceBounds, blocks: Ints, *, is_complete: bool) -> Supply:
        """Return the supply that consists of these pieces."""
        variants = first_of_each(distinct(bounds.file), self._table.variants)
        return Supply(bounds, self._table.first_files(variants), variants, is_complete, blocks)

    # Variables that lie along combine dimensions

    def _varying_supply(self, path: str, schema_numbers: list[int], axes: list[int]) -> Supply:
        """Choose the best block at each place of a variable that lies along some of the combine dimensions."""
        placement = self._placement
        boxes = placement.boxes
        # Where files agree on a variable but are ragged, the largest has all that the others have.
        sizes = [float(math.prod(self.inner_sizes(path, number).values())) for number in schema_numbers]
        size_ranks = np.unique(sizes, return_inverse=True)[1]
        has_all_dims = len(axes) == len(self._settings.dims)
        subject = self._schemas[schema_numbers[0]].subject_of(path)
        may_be_absent = has_all_dims or subject != path
        is_present = np.array([subject not in absent for absent in boxes.absences])

        key = (tuple(schema_numbers), tuple(axes), size_ranks.tobytes(), may_be_absent and is_present.tobytes())
        if key not in self._shared:
            rank_by_schema = np.full(max(self._schemas) + 1, -1)
            rank_by_schema[schema_numbers] = size_ranks
            rank_by_block = rank_by_schema[self._table.schemas[boxes.file]]
            preferences = [rank_by_block]  # the last one counts most
            if has_all_dims:
                preferences.append(boxes.priority)
            if may_be_absent and len(boxes.absences) > 1:
                # Where a variable is absent, its file reads as missing values. That will do if no other file has it.
                preferences += [self._has_data, is_present[boxes.absent]]
            blocks = placement.best(np.flatnonzero(rank_by_block >= 0), axes, preferences)
            bounds = join_neighbours(placement.windows(blocks, axes))
            is_complete = len(blocks) == math.prod(placement.shape(axes))
            self._shared[key] = self._make_supply(bounds, blocks, is_complete=is_complete)
        return self._shared[key]

    @cached_property
    def _has_data(self) -> np.ndarray:
        """Whether each block has any data variable. One that has none supplies coordinates only as a last resort."""
        boxes = self._placement.boxes
        by_schema_and_absence = np.zeros((max(self._schemas) + 1, len(boxes.absences)), bool)
        for number, schema in self._schemas.items():
            data_variables = self._align.defining(schema)
            by_schema_and_absence[number] = [not data_variables <= absent for absent in boxes.absences]
        by_block: np.ndarray = by_schema_and_absence[self._table.schemas[boxes.file], boxes.absent]
        return by_block

    # Static variables

    def _static_supply(self, path: str, schema_numbers: list[int]) -> Supply:
        """Return the supply of a variable that has no combine dimension. Each of its pieces is a whole array."""
        files = np.array([self.first_files[number] for number in self._static_schemas(path, schema_numbers)], np.int64)
        no_axes = np.empty((len(files), 0), np.int64)
        bounds = PieceBounds(file=files, start=no_axes, step=no_axes, length=no_axes, origin=no_axes)
        return self._make_supply(bounds, np.empty(0, np.int64), is_complete=True)

    def _static_schemas(self, path: str, schema_numbers: list[int]) -> list[int]:
        """Return the schemas that supply a static variable: the first, or along ragged dimensions the longest ones."""
        candidates = [number for number in schema_numbers if self._fits(path, number)]
        if not candidates:
            return []
        dims = set(self.inner_sizes(path, candidates[0]))
        ragged_sizes = {number: self._ragged_sizes(path, number) for number in candidates}
        chosen: list[int] = []
        for number in sorted(candidates, key=lambda candidate: -sum(ragged_sizes[candidate])):
            if set(self.inner_sizes(path, number)) != dims:
                continue
            if not any(_lies_within(ragged_sizes[number], ragged_sizes[other]) for other in chosen):
                chosen.append(number)
        return chosen

    def _ragged_sizes(self, path: str, schema_number: int) -> list[int]:
        """Return a variable's lengths in one schema along its ragged dimensions, in the order of their names."""
        sizes = self.inner_sizes(path, schema_number)
        return [sizes[dim] for dim in sorted(sizes) if dim in self._settings.ragged]

    def _fits(self, path: str, schema_number: int) -> bool:
        """Return whether a variable has the lengths that the other variables have. An unchecked one may not."""
        if not self._align.is_unchecked(self._schemas[schema_number], path):
            return True
        group = split_path(path)[0]
        sizes = self.inner_sizes(path, schema_number)
        return all(self._checked_sizes.get((group, dim), size) == size for dim, size in sizes.items())

    @cached_property
    def _checked_sizes(self) -> GroupSizes:
        """The lengths of the dimensions of those variables that are compared between files."""
        sizes = {}
        for number, schema in self._schemas.items():
            for path in self._align.along(schema):
                if self._align.is_unchecked(schema, path):
                    continue
                for dim, size in self.inner_sizes(path, number).items():
                    sizes[split_path(path)[0], dim] = size
        return sizes


def _lies_within(shape: Sequence[int], other_shape: Sequence[int]) -> bool:
    """Return whether one shape is no longer than another along any axis."""
    return all(length <= other_length for length, other_length in zip(shape, other_shape, strict=True))
