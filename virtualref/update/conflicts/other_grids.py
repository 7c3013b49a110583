"""Telling a file that lies on another grid from a correction, before either can win a conflict."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from virtualref.errors import ReadError, listed
from virtualref.model.conventions import is_horizontal
from virtualref.model.dimensions import is_index
from virtualref.model.stored import split_path
from virtualref.table.align import Align
from virtualref.table.file_table import FileTable
from virtualref.table.map_coordinates import grib_grids
from virtualref.table.pixels import find_pixel_dims
from virtualref.table.schema import Schema
from virtualref.table.tiles import are_numbers
from virtualref.update.checks.compare import Comparer
from virtualref.update.conflicts.overlaps import FileBlock

_LARGEST_CORRECTION = 0.1  # of a grid's extent: how far better geolocation may move points that need not be exact
_FULL_CIRCLE = 360
_SINGLE_PRECISION = 1e-6


class _Coordinate(NamedTuple):
    """A coordinate that says where on a map some values lie."""

    along: tuple[str, ...]  # its combine dimensions
    sizes: dict[str, int]  # the lengths of its other dimensions
    is_exact: bool  # whether a correction must have the same values. Those of a swath or of stations may be improved


class _ComparisonPlan(NamedTuple):
    """What is to be compared between the files of two schemas."""

    cause: str = ""  # how the schemas alone show two grids
    shared: Mapping[str, _Coordinate] = {}  # the coordinates that both have alike, by path
    renamed: Sequence[Sequence[str]] = ()  # where there are none such, the static coordinates of each


class GridComparer:
    """Compares where the values of two files lie, along the dimensions that they are not combined along."""

    def __init__(self, table: FileTable, align: Align, comparer: Callable[[], Comparer]) -> None:
        self._table = table
        self._align = align
        self._comparer = comparer
        self._plans: dict[tuple[Schema, Schema, frozenset[str]], _ComparisonPlan] = {}
        self._attrs_by_name = {split_path(path)[1]: pinned.attrs for path, pinned in table.template.variables.items()}

    def why_elsewhere(self, block: FileBlock, other: FileBlock) -> str:
        """Say what puts the variables that two blocks share at different places, or return ""."""
        schema = self._table.schema(self._table.schemas[block.file])
        other_schema = self._table.schema(self._table.schemas[other.file])
        key = (schema, other_schema, (block.holds & other.holds) - {""})
        if key not in self._plans:
            self._plans[key] = self._plan(*key)
        plan = self._plans[key]
        if plan.cause:
            return plan.cause
        with suppress(ReadError, ValueError):  # a file that is gone or damaged must remain replaceable
            for path, coordinate in plan.shared.items():
                if cause := self._why_apart(path, block, other, is_exact=coordinate.is_exact):
                    return cause
            if plan.renamed:
                return self._why_other_extent(plan.renamed, (block, other))
        return ""

    def _why_apart(self, path: str, block: FileBlock, other: FileBlock, *, is_exact: bool) -> str:
        comparer = self._comparer()
        record = comparer.record(block.row)
        inequality = comparer.compare(path, record, block.row, other.row, self._table.settings.tolerance)
        if inequality is None or inequality.tolerance:  # which it has if the difference is rounding
            return ""
        if not is_exact and _are_near(comparer.paired_values(path, block.row, other.row)):
            return ""
        return f"its {path!r} {inequality.found}, and the other's {inequality.expected}"

    def _why_other_extent(self, paths: Sequence[Sequence[str]], blocks: Sequence[FileBlock]) -> str:
        """Compare the lowest and the highest values of coordinates that each block has under names of its own."""
        ours, theirs = (
            sorted(self._extent(path, block) for path in own) for own, block in zip(paths, blocks, strict=True)
        )
        tolerance = self._table.settings.tolerance
        if len(ours) != len(theirs) or np.allclose(ours, theirs, _SINGLE_PRECISION, tolerance):
            return ""
        return f"its {listed(paths[0])} span {ours}, and the other's {listed(paths[1])} span {theirs}"

    def _extent(self, path: str, block: FileBlock) -> tuple[float, float]:
        comparer = self._comparer()
        values = np.concatenate([part.ravel() for part in comparer.blocks_of(path, comparer.record(block.row))])
        known = values[np.isfinite(values)]
        return float(known.min()), float(known.max())

    def _plan(self, schema: Schema, other: Schema, variables: frozenset[str]) -> _ComparisonPlan:
        for path in sorted(variables):
            if cause := self._why_other_shape(path, schema, other):
                return _ComparisonPlan(cause)
        ours = self._coordinates(schema, variables)
        theirs = self._coordinates(other, variables)
        shared = {}
        for path in (path for path in ours if path in theirs):
            sizes = ours[path].sizes
            other_sizes = theirs[path].sizes
            if sorted(self._fixed(sizes).values()) != sorted(self._fixed(other_sizes).values()):
                return _ComparisonPlan(_about_lengths(path, sizes, other_sizes))
            if ours[path].along == theirs[path].along and sizes.keys() == other_sizes.keys():
                shared[path] = ours[path]
        static = [[path for path, coordinate in side.items() if not coordinate.along] for side in (ours, theirs)]
        return _ComparisonPlan(renamed=static) if not shared and all(static) else _ComparisonPlan(shared=shared)

    def _why_other_shape(self, path: str, schema: Schema, other: Schema) -> str:
        """Compare a variable's numbers of rows and columns, whatever they are called. Files may have no coordinates."""
        sizes = self._own_sizes(schema, path)
        other_sizes = self._own_sizes(other, path)
        for first, second in ((sizes, other_sizes), (other_sizes, sizes)):
            lengths = [length for dim, length in self._fixed(first).items() if dim in self._map_dims(first)]
            if not Counter(lengths) <= Counter(second.values()):
                return _about_lengths(path, sizes, other_sizes)
        return ""

    def _coordinates(self, schema: Schema, variables: frozenset[str]) -> dict[str, _Coordinate]:
        """Return by path the coordinates that place some variables.

        A label's own list of observations is no grid, as a correction may well have another.
        """
        used = {dim for path in variables for dim in schema.variables[path].value_dims}
        of_grib = {path for grid in grib_grids(schema) for path in grid.places}
        coordinates = {}
        for path, along in self._align.along(schema).items():
            variable = schema.variables[path]
            sizes = self._own_sizes(schema, path)
            if not (sizes and sizes.keys() <= used) or self._align.is_unchecked(schema, path):
                continue
            pinned = self._table.template.variables.get(path)
            is_on_map = is_horizontal(path, pinned.attrs if pinned else {}) and are_numbers(variable.type)
            is_grid = path in of_grib or (is_on_map and (is_index(path, variable) or len(sizes) > 1))
            is_static = len(along) < len(self._table.settings.dims)
            if is_grid or (is_on_map and is_static):
                coordinates[path] = _Coordinate(along, sizes, is_exact=is_grid and is_static)
        return coordinates

    def _own_sizes(self, schema: Schema, path: str) -> dict[str, int]:
        sizes = schema.variables[path].sizes
        return {dim: length for dim, length in sizes.items() if dim not in self._table.settings.dims}

    def _fixed(self, sizes: dict[str, int]) -> dict[str, int]:
        """Leave out the lengths in which files may differ."""
        return {dim: length for dim, length in sizes.items() if dim not in self._table.settings.ragged}

    def _map_dims(self, sizes: dict[str, int]) -> list[str]:
        return find_pixel_dims(sizes, self._attrs_by_name, [tuple(sizes)])


def _about_lengths(path: str, sizes: Mapping[str, int], other_sizes: Mapping[str, int]) -> str:
    return f"its {path!r} has the lengths {sizes}, and the other's {other_sizes}"


def _are_near(pairs: Iterable[list[np.ndarray]]) -> bool:
    """Tell whether most points of two coordinates lie close together, beside the extent that they span."""
    for values, others in pairs:
        is_known = np.isfinite(values) & np.isfinite(others)
        if not is_known.any():
            continue
        ours = values[is_known].astype(np.float64)
        theirs = others[is_known].astype(np.float64)
        distances = np.abs(ours - theirs)
        if max(np.abs(ours).max(), np.abs(theirs).max()) <= _FULL_CIRCLE:  # longitudes have two conventions
            distances = np.minimum(distances, np.abs(distances - _FULL_CIRCLE))
        if np.median(distances) > _LARGEST_CORRECTION * max(np.ptp(ours), np.ptp(theirs)):
            return False
    return True
