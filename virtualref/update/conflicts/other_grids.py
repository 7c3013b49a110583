"""Distinguishing a file that lies on another grid from a correction, before either can win a conflict."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from virtualref.errors import ReadError, Wording, listed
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
    """What is to be compared between the files of two schemas.

    Attributes
    ----------
    difference
        How the schemas alone show two grids, or "" if they do not.
    shared
        The coordinates that both schemas have in the same form, by path.
    static, other_static
        If they share no coordinate, the paths of the static coordinates of each, which may be the same ones renamed.
    """

    difference: str = ""
    shared: Mapping[str, _Coordinate] = {}
    static: Sequence[str] = ()
    other_static: Sequence[str] = ()


class GridComparer:
    """Compares where the values of two files lie, along the dimensions that they are not combined along."""

    def __init__(self, table: FileTable, align: Align, comparer: Callable[[], Comparer]) -> None:
        self._table = table
        self._align = align
        self._comparer = comparer
        self._plans: dict[tuple[Schema, Schema, frozenset[str]], _ComparisonPlan] = {}
        self._attrs_by_name = {split_path(path)[1]: pinned.attrs for path, pinned in table.template.variables.items()}

    def why_elsewhere(self, block: FileBlock, other: FileBlock) -> str:
        """Return a clause that says why the variables that two blocks share lie on different grids, or else ""."""
        schema = self._table.schema(self._table.schemas[block.file])
        other_schema = self._table.schema(self._table.schemas[other.file])
        key = (schema, other_schema, (block.holds & other.holds) - {""})
        if key not in self._plans:
            self._plans[key] = self._make_plan(*key)
        plan = self._plans[key]
        if plan.difference:
            return plan.difference
        with suppress(ReadError, ValueError):  # a file that is gone or damaged must remain replaceable
            for path, coordinate in plan.shared.items():
                difference = self._why_other_values(path, block, other, is_exact=coordinate.is_exact)
                if difference:
                    return difference
            if plan.static and plan.other_static:
                return self._why_other_extent(plan, block, other)
        return ""

    def _why_other_values(self, path: str, block: FileBlock, other: FileBlock, *, is_exact: bool) -> str:
        """Return a clause that says how a coordinate differs between two blocks, or "" if a correction could do so."""
        comparer = self._comparer()
        record = comparer.record(block.row)
        inequality = comparer.compare(path, record, block.row, other.row, self._table.settings.tolerance)
        if inequality is None or inequality.tolerance:  # it names a tolerance if the difference is only rounding
            return ""
        if not is_exact and _are_near(comparer.paired_values(path, block.row, other.row)):
            return ""
        return Wording(f"its {path!r} ", inequality.found, ", and the other's ", inequality.expected)

    def _why_other_extent(self, plan: _ComparisonPlan, block: FileBlock, other: FileBlock) -> str:
        """Return a clause that says how the ranges of two blocks' differently named coordinates differ, or else ""."""
        extents = sorted(self._extent(path, block) for path in plan.static)
        other_extents = sorted(self._extent(path, other) for path in plan.other_static)
        if len(extents) != len(other_extents):
            return ""
        if np.allclose(extents, other_extents, rtol=_SINGLE_PRECISION, atol=self._table.settings.tolerance):
            return ""
        found = f"{listed(plan.static)} span {extents}"
        return f"its {found}, and the other's {listed(plan.other_static)} span {other_extents}"

    def _extent(self, path: str, block: FileBlock) -> tuple[float, float]:
        """Return the lowest and the highest finite value of a coordinate in a block's file."""
        comparer = self._comparer()
        values = np.concatenate([part.ravel() for part in comparer.blocks_of(path, comparer.record(block.row))])
        finite = values[np.isfinite(values)]
        return float(finite.min()), float(finite.max())

    def _make_plan(self, schema: Schema, other: Schema, variables: frozenset[str]) -> _ComparisonPlan:
        """Work out what shows whether some variables lie on the same grid in the files of two schemas."""
        for path in sorted(variables):
            difference = self._why_other_shape(path, schema, other)
            if difference:
                return _ComparisonPlan(difference=difference)
        coordinates = self._find_coordinates(schema, variables)
        other_coordinates = self._find_coordinates(other, variables)
        shared = {}
        for path, coordinate in coordinates.items():
            counterpart = other_coordinates.get(path)
            if counterpart is None:
                continue
            lengths = sorted(self._without_ragged(coordinate.sizes).values())
            if lengths != sorted(self._without_ragged(counterpart.sizes).values()):
                return _ComparisonPlan(difference=_describe_lengths(path, coordinate.sizes, counterpart.sizes))
            if coordinate.along == counterpart.along and coordinate.sizes.keys() == counterpart.sizes.keys():
                shared[path] = coordinate
        if shared:
            return _ComparisonPlan(shared=shared)
        return _ComparisonPlan(
            static=[path for path, coordinate in coordinates.items() if not coordinate.along],
            other_static=[path for path, coordinate in other_coordinates.items() if not coordinate.along],
        )

    def _why_other_shape(self, path: str, schema: Schema, other: Schema) -> str:
        """Return a clause that says how a variable's numbers of rows and columns differ in two schemas, or else "".

        The names of the dimensions do not matter. This also works for files that have no coordinates.
        """
        sizes = self._inner_sizes(schema, path)
        other_sizes = self._inner_sizes(other, path)
        for first, second in ((sizes, other_sizes), (other_sizes, sizes)):
            map_dims = find_pixel_dims(first, self._attrs_by_name, [tuple(first)])
            map_lengths = [length for dim, length in self._without_ragged(first).items() if dim in map_dims]
            if not Counter(map_lengths) <= Counter(second.values()):
                return _describe_lengths(path, sizes, other_sizes)
        return ""

    def _find_coordinates(self, schema: Schema, variables: frozenset[str]) -> dict[str, _Coordinate]:
        """Return, by path, the coordinates that place some variables on a map.

        The positions of the observations at one label are not a grid, since a correction may well have others.
        """
        used_dims = {dim for path in variables for dim in schema.variables[path].value_dims}
        grib_coordinates = {path for grid in grib_grids(schema) for path in grid.places}
        coordinates = {}
        for path, along in self._align.along(schema).items():
            variable = schema.variables[path]
            sizes = self._inner_sizes(schema, path)
            if not sizes or not sizes.keys() <= used_dims or self._align.is_unchecked(schema, path):
                continue
            pinned = self._table.template.variables.get(path)
            is_on_map = is_horizontal(path, pinned.attrs if pinned else {}) and are_numbers(variable.type)
            is_grid = path in grib_coordinates or (is_on_map and (is_index(path, variable) or len(sizes) > 1))
            is_static = len(along) < len(self._table.settings.dims)
            if is_grid or (is_on_map and is_static):
                coordinates[path] = _Coordinate(along, sizes, is_exact=is_grid and is_static)
        return coordinates

    def _inner_sizes(self, schema: Schema, path: str) -> dict[str, int]:
        """Return the lengths of a variable's dimensions, other than the combine dimensions."""
        sizes = schema.variables[path].sizes
        return {dim: length for dim, length in sizes.items() if dim not in self._table.settings.dims}

    def _without_ragged(self, sizes: dict[str, int]) -> dict[str, int]:
        """Return the lengths of some dimensions, without those in which files may differ."""
        return {dim: length for dim, length in sizes.items() if dim not in self._table.settings.ragged}


def _describe_lengths(path: str, sizes: Mapping[str, int], other_sizes: Mapping[str, int]) -> str:
    """Return a clause that says that a variable has other lengths in one file than in another."""
    return f"its {path!r} has the lengths {sizes}, and the other's {other_sizes}"


def _are_near(pairs: Iterable[list[np.ndarray]]) -> bool:
    """Return whether most points of two coordinates lie close together, compared with the extent that they span.

    The coordinates are given part by part, as pairs of arrays of the same shape.
    """
    for part, other_part in pairs:
        is_finite = np.isfinite(part) & np.isfinite(other_part)
        if not is_finite.any():
            continue
        values = part[is_finite].astype(np.float64)
        others = other_part[is_finite].astype(np.float64)
        distances = np.abs(values - others)
        if max(np.abs(values).max(), np.abs(others).max()) <= _FULL_CIRCLE:  # longitudes have two conventions
            distances = np.minimum(distances, np.abs(distances - _FULL_CIRCLE))
        if np.median(distances) > _LARGEST_CORRECTION * max(np.ptp(values), np.ptp(others)):
            return False
    return True
