"""Telling a file that lies on another grid from a correction, before either can win a conflict."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.checks.compare import Comparer
from virtualref.concat.conventions import is_horizontal
from virtualref.concat.grib_maps import grib_grids
from virtualref.concat.overlaps import Block
from virtualref.concat.pixels import find_pixel_dims
from virtualref.concat.schema import Schema
from virtualref.concat.table import FileTable
from virtualref.concat.tiles import are_numbers
from virtualref.errors import ReadError
from virtualref.model.dimensions import is_index
from virtualref.model.stored import split_path

_LARGEST_CORRECTION = 0.1  # of a grid's extent: how far better geolocation may move a grid that is a label's own
_FULL_CIRCLE = 360


class _Plan(NamedTuple):
    """What is to be compared between the files of two schemas."""

    cause: str  # how the schemas alone show two grids, or ""
    static: list[str]  # the coordinates that hold for several labels
    moving: list[str]  # those that each label has of its own, as in a swath or under `expand`


class Grids:
    """Compares where the values of two files lie, along the dimensions that they are not combined along."""

    def __init__(self, table: FileTable, align: Align, comparer: Callable[[], Comparer]) -> None:
        self._table = table
        self._align = align
        self._comparer = comparer
        self._plans: dict[tuple[Schema, Schema, frozenset[str]], _Plan] = {}
        self._attrs_by_name = {split_path(path)[1]: pinned.attrs for path, pinned in table.template.variables.items()}

    def why_elsewhere(self, block: Block, other: Block) -> str:
        """Say what puts the variables that two blocks share at different places, or return ""."""
        schema = self._table.schema(self._table.schemas[block.file])
        other_schema = self._table.schema(self._table.schemas[other.file])
        key = (schema, other_schema, (block.holds & other.holds) - {""})
        if key not in self._plans:
            self._plans[key] = self._plan(*key)
        plan = self._plans[key]
        if plan.cause:
            return plan.cause
        for path in (*plan.static, *plan.moving):
            with suppress(ReadError, ValueError):  # a file that is gone or damaged must remain replaceable
                if cause := self._why_apart(path, block, other, is_moving=path in plan.moving):
                    return cause
        return ""

    def _why_apart(self, path: str, block: Block, other: Block, *, is_moving: bool) -> str:
        comparer = self._comparer()
        record = comparer.record(block.row)
        inequality = comparer.compare(path, record, block.row, other.row, self._table.settings.tolerance)
        if inequality is None or inequality.tolerance:
            return ""
        if is_moving and _are_near(comparer.paired_values(path, block.row, other.row)):
            return ""
        return f"its {path!r} {inequality.found}, and the other's {inequality.expected}"

    def _plan(self, schema: Schema, other: Schema, shared: frozenset[str]) -> _Plan:
        for path in sorted(shared):
            if cause := self._why_other_shape(path, schema, other):
                return _Plan(cause, [], [])
        other_places = self._places(other, shared)
        places = self._places(schema, shared)
        plan = _Plan("", [], [])
        for path, (along, sizes) in places.items():
            if path not in other_places:
                continue
            other_along, other_sizes = other_places[path]
            if Counter(self._fixed(sizes).values()) != Counter(self._fixed(other_sizes).values()):
                return _Plan(f"its {path!r} has the lengths {sizes}, and the other's {other_sizes}", [], [])
            if along == other_along and sizes.keys() == other_sizes.keys():
                is_moving = len(along) == len(self._table.settings.dims)
                (plan.moving if is_moving else plan.static).append(path)
        return plan

    def _why_other_shape(self, path: str, schema: Schema, other: Schema) -> str:
        """Compare a variable's numbers of rows and columns, whatever they are called. Files may have no coordinates."""
        sizes = self._own_sizes(schema, path)
        other_sizes = self._own_sizes(other, path)
        for first, second in ((sizes, other_sizes), (other_sizes, sizes)):
            lengths = [length for dim, length in self._fixed(first).items() if dim in self._map_dims(first)]
            if not Counter(lengths) <= Counter(second.values()):
                return f"its {path!r} has the lengths {sizes}, and the other's {other_sizes}"
        return ""

    def _places(self, schema: Schema, shared: frozenset[str]) -> dict[str, tuple[tuple[str, ...], dict[str, int]]]:
        """Return the coordinates that place some variables, each with its combine dimensions and its other lengths.

        A list of stations or of observations is no grid, as a correction may well have another.
        """
        used = {dim for path in shared for dim in schema.variables[path].value_dims}
        of_grib = {path for grid in grib_grids(schema) for path in grid.places}
        places = {}
        for path, along in self._align.along(schema).items():
            variable = schema.variables[path]
            sizes = self._own_sizes(schema, path)
            if not (sizes and sizes.keys() <= used) or self._align.is_unchecked(schema, path):
                continue
            pinned = self._table.template.variables.get(path)
            is_place = is_horizontal(path, pinned.attrs if pinned else {}) and are_numbers(variable.type)
            if path in of_grib or (is_place and (is_index(path, variable) or len(sizes) > 1)):
                places[path] = (along, sizes)
        return places

    def _own_sizes(self, schema: Schema, path: str) -> dict[str, int]:
        sizes = schema.variables[path].sizes
        return {dim: length for dim, length in sizes.items() if dim not in self._table.settings.dims}

    def _fixed(self, sizes: dict[str, int]) -> dict[str, int]:
        """Leave out the lengths in which files may differ."""
        return {dim: length for dim, length in sizes.items() if dim not in self._table.settings.ragged}

    def _map_dims(self, sizes: dict[str, int]) -> list[str]:
        return find_pixel_dims(sizes, self._attrs_by_name, [tuple(sizes)])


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
