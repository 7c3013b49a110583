"""From a file table to its dataset."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.model.cf import DecodedType
from virtualref.model.chunks import Ints, numbered
from virtualref.model.conventions import is_horizontal
from virtualref.model.grid import chunk_edges
from virtualref.model.pieces import FileBatch, Piece, Pieces
from virtualref.model.semantic_attrs import BY_POSITION, TRANSFORM, without
from virtualref.model.source import NO_SOURCE
from virtualref.model.stored import StoredArray, join_path, split_path
from virtualref.model.times import UNSEEN, TimeUnits
from virtualref.model.virtual import Group, VirtualArray
from virtualref.table.align import Align
from virtualref.table.attributes import present, without_inherited_units
from virtualref.table.file_table import FileTable, distinct, first_of_each
from virtualref.table.labels import MAX_LABELS
from virtualref.table.map_coordinates import without_unfounded_maps
from virtualref.table.pixels import PIXEL_SIZE
from virtualref.table.placement import PieceBounds, Placement, joined
from virtualref.table.schema import VariableSchema
from virtualref.table.window_starts import with_window_starts


@dataclass(frozen=True, eq=False)
class _FileArrays:
    """One variable's array in each file, by the file's id."""

    table: FileTable
    path: str
    dims: tuple[str, ...]

    @cached_property
    def _align(self) -> Align:
        return Align(self.table.settings, self.table.template)

    def fetch(self, numbers: Ints) -> Sequence[Piece]:
        return [self._align.piece(*found, self.path, self.dims) for found in self.table.arrays(numbers, self.path)]

    def url(self, number: int) -> str:
        return self.table.url(number)

    def lengths(self, numbers: Ints, axis: int) -> Ints:
        schemas = self.table.schemas[numbers]
        by_schema = np.zeros(schemas.max(initial=0) + 1, np.int64)
        for number in distinct(schemas).tolist():
            by_schema[number] = self.table.schema(number).variables[self.path].sizes[self.dims[axis]]
        return by_schema[schemas]

    def kinds(self, numbers: Ints) -> Ints:
        return numbered([self.table.schemas[numbers], *self.table.lengths[numbers].T])

    def file_batch(self, numbers: Ints, positions: Ints) -> FileBatch:
        return self.table.file_batch(numbers, self.path, positions)


class _Supply(NamedTuple):
    """Which files supply a variable, and where."""

    windows: PieceBounds
    schemas: dict[int, int]  # theirs, in order of arrival, each with its first file
    variants: Ints  # one of the files for each variant
    complete: bool  # whether every cell has a window
    blocks: Ints  # of the placement, which the windows were joined from


class Assembly:
    """The arrays of a file table. Python works on each schema, and numpy on the files."""

    def __init__(self, table: FileTable) -> None:
        self.table = table
        self.settings = table.settings
        self.template = table.template
        self.align = Align(self.settings, self.template)
        self.placement = Placement.of(table)
        self.first_file = table.first_files(table.active)
        self.schemas = table.active_schemas
        self._supplies: dict[object, _Supply] = {}
        self._blocks: dict[str, Ints] = {}  # by path, once the group is made
        self._chunk_edges: dict[object, Ints] = {}
        self._widths: dict[tuple[str, str], int] = {}  # of the dimensions that hold characters

    def group(self) -> Group:
        holders: dict[str, list[int]] = {path: [] for path in self.template.variables}
        for number, schema in self.schemas.items():
            for path in self.align.along(schema):
                holders[path].append(number)
        supplies = {path: self._supply(path, numbers) for path, numbers in holders.items() if numbers}
        sizes = self._sizes(supplies)
        self._blocks = {path: supply.blocks for path, supply in supplies.items()}
        arrays = {path: self._array(path, one, holders[path], sizes) for path, one in supplies.items() if one.schemas}
        arrays = {path: array for path, array in arrays.items() if array.role != "inherited"}
        arrays = without_unfounded_maps(arrays, self.schemas.values(), self.settings)
        groups = {""}.union(*(schema.groups for schema in self.schemas.values()))
        arrays = without_inherited_units({**arrays, **self._coordinates(arrays)}, self.template.variables)
        group_attrs = {path: attrs for path, attrs in self.template.groups.items() if path in groups}
        return Group.from_paths(*with_window_starts(arrays, group_attrs, self.schemas.values()))

    def written(self, array: VirtualArray) -> VirtualArray:
        """Return one of the group's arrays without the cells at which its files' records say that it is absent."""
        boxes = self.placement.boxes
        dims = self.settings.dims
        pieces = array.pieces
        has_it = np.array([array.name not in absent for absent in boxes.absences])
        if has_it.all() or len(pieces.axes) < len(dims):
            return array
        rows = self._blocks[array.name]
        windows = self.placement.windows(rows[has_it[boxes.absent[rows]]], range(len(dims)))
        return replace(array, pieces=Pieces(pieces.store, pieces.axes, *windows), has_gaps=True)

    def _supply(self, path: str, numbers: list[int]) -> _Supply:
        along = [self.settings.dims.index(dim) for dim in self.align.along(self.schemas[numbers[0]])[path]]
        if not along:
            files = np.array([self.first_file[number] for number in self._static_schemas(path, numbers)], np.int64)
            none = np.empty((len(files), 0), np.int64)
            return self._supplied_by(PieceBounds(files, none, none, none, none), True, files[:0])
        # Where files agree on a variable but are ragged, the largest has all that the others have.
        sizes = [int(np.prod(list(self._own_sizes(path, number).values()), dtype=float)) for number in numbers]
        order = np.unique(sizes, return_inverse=True)[1]
        placement = self.placement
        boxes = self.placement.boxes
        is_full = len(along) == len(self.settings.dims)
        subject = self.schemas[numbers[0]].subject_of(path)
        has_it = np.array([subject not in absent for absent in boxes.absences])
        may_be_absent = is_full or subject != path
        key = (tuple(numbers), tuple(along), order.tobytes(), may_be_absent and has_it.tobytes())
        if key not in self._supplies:
            by_schema = np.full(max(self.schemas) + 1, -1)
            by_schema[numbers] = order
            size = by_schema[self.table.schemas[boxes.file]]
            rows = np.flatnonzero(size >= 0)
            # Where a variable is absent its file reads as missing values, and so will do if no other has it.
            preferences = [size, boxes.priority] if is_full else [size]
            preferences += [self._has_data, has_it[boxes.absent]] if may_be_absent and len(has_it) > 1 else []
            best = placement.best(rows, along, preferences)
            complete = len(best) == math.prod(placement.shape(along))
            self._supplies[key] = self._supplied_by(joined(placement.windows(best, along)), complete, best)
        return self._supplies[key]

    @cached_property
    def _has_data(self) -> np.ndarray:
        """By block. One in which nothing is written yet supplies its coordinates only where no other file has them."""
        boxes = self.placement.boxes
        table = np.zeros((max(self.schemas) + 1, len(boxes.absences)), bool)
        for number, schema in self.schemas.items():
            table[number] = ~(self.align.defining(schema) <= np.array(boxes.absences))
        return table[self.table.schemas[boxes.file], boxes.absent]

    def _supplied_by(self, windows: PieceBounds, complete: bool, blocks: Ints) -> _Supply:
        variants = first_of_each(distinct(windows.file), self.table.variants)
        return _Supply(windows, self.table.first_files(variants), variants, complete, blocks)

    def _own_sizes(self, path: str, number: int) -> dict[str, int]:
        """A variable's length along the dimensions that files are not combined along."""
        sizes = self.schemas[number].variables[path].sizes
        return {dim: size for dim, size in sizes.items() if dim not in self.settings.dims}

    def _static_schemas(self, path: str, numbers: list[int]) -> list[int]:
        """The first schema with the variable; but along ragged dimensions, those that reach furthest."""
        numbers = [number for number in numbers if self._fits(path, number)]
        if not numbers:
            return []
        reach = {
            n: [size for dim, size in sorted(self._own_sizes(path, n).items()) if dim in self.settings.ragged]
            for n in numbers
        }
        dims = set(self._own_sizes(path, numbers[0]))
        chosen: list[int] = []
        for number in sorted(numbers, key=lambda n: -sum(reach[n])):
            fits = set(self._own_sizes(path, number)) == dims
            if fits and not any(all(a <= b for a, b in zip(reach[number], reach[n], strict=True)) for n in chosen):
                chosen.append(number)
        return chosen

    def _fits(self, path: str, number: int) -> bool:
        """A variable in `identical` is not checked, so its length may differ from that of the others."""
        if not self.align.is_unchecked(self.schemas[number], path):
            return True
        group = split_path(path)[0]
        own = self._own_sizes(path, number)
        return all(self._checked_sizes.get((group, dim), size) == size for dim, size in own.items())

    @cached_property
    def _checked_sizes(self) -> dict[tuple[str, str], int]:
        return {
            (split_path(path)[0], dim): size
            for number, schema in self.schemas.items()
            for path in self.align.along(schema)
            if not self.align.is_unchecked(schema, path)
            for dim, size in self._own_sizes(path, number).items()
        }

    def _sizes(self, supplies: Mapping[str, _Supply]) -> dict[tuple[str, str], int]:
        """The length of each dimension of each group. Groups that share a coordinate share its length."""
        sizes: dict[tuple[str, str], int] = {}
        shared = set()
        for path, supply in supplies.items():
            for number in supply.schemas:
                for dim, size in self._own_sizes(path, number).items():
                    key = (split_path(path)[0], dim)
                    sizes[key] = max(sizes.get(key, 0), size)
                    if dim in self.settings.ragged:
                        shared.add((key, split_path(self.schemas[number].variables[path].coordinate(dim))))
        for key, coordinate in sorted(shared):
            sizes[key] = max(sizes[key], sizes.get(coordinate, 0))
        return sizes

    def _array(
        self, path: str, supply: _Supply, holders: list[int], sizes: Mapping[tuple[str, str], int]
    ) -> VirtualArray:
        (number, file) = next(iter(supply.schemas.items()))
        group = split_path(path)[0]
        schema = self.schemas[number]
        variables = [self.schemas[number].variables[path] for number in supply.schemas]
        first = variables[0].sized(self.table.lengths[file].tolist())
        dims = self.align.dims(schema, path)
        along = self.align.along(schema)[path]
        lengths = {dim: len(axis.keys) for dim, axis in zip(self.settings.dims, self.placement.axes, strict=True)}
        shape = tuple(lengths[dim] if dim in along else sizes[group, dim] for dim in dims)
        full = [all(own == sizes[group, dim] for dim, own in self._own_sizes(path, n).items()) for n in supply.schemas]
        gaps = not supply.complete or not (all(full) if along else any(full))
        encodings = self.table.encodings(supply.variants, path)
        alike = len({variable.dims[-1] if variable.characters else None for variable in variables}) == 1
        if first.characters:  # another file may use the name of its characters' dimension for something else
            key = (group, first.dims[-1])
            alike = alike and key not in sizes and self._widths.setdefault(key, first.shape[-1]) == first.shape[-1]
        types = [variable.type for variable in variables]
        others = [self.schemas[n].variables[path].type for n in holders if not self.align.is_unchecked(schema, path)]
        pinned = self.template.variables[path].attrs
        if first.role == "mapping" and self._is_mosaic:
            pinned = without(BY_POSITION, pinned) | self._transform()
        dtype, attrs, common_type = present(types, encodings, pinned, gaps or not alike, gaps, others)
        if common_type is None and first.characters:
            dims = (*dims, first.dims[-1])
            shape = (*shape, first.shape[-1])
            dtype = first.layout.dtype
        axes = tuple(dims.index(dim) for dim in along)
        pieces = Pieces(_FileArrays(self.table, path, dims), axes, *supply.windows)
        chunks = tuple(_chunk_length(first, dim) for dim in dims)
        edges = {axis: self._edges(path, supply, column, dims[axis], shape[axis]) for column, axis in enumerate(axes)}
        time_units = common_type.time_units if common_type else _time_units(types)
        own = {dim: first.coordinate(dim) for dim in dims if len({one.coordinate(dim) for one in variables}) == 1}
        extras = (common_type, gaps, first.role, time_units, self._not_in_tree(path, supply), own)
        return VirtualArray(path, dims, shape, dtype, attrs, pieces, chunks, edges, *extras)

    @cached_property
    def _is_mosaic(self) -> bool:
        """Its rows and columns are then in the order of their labels, which need not be any file's."""
        return any(is_horizontal(dim, self.template.labels.get(dim, {})) for dim in self.settings.dims)

    def _transform(self) -> dict[str, str]:
        """Return the transform, as an attribute, of a raster that has too few rows or columns for x and y to give it.

        Any other has none, so that it can be reversed or thinned in xarray and still be placed rightly.
        """
        axes = {
            str(self.template.labels[dim].get("axis")): axis
            for dim, axis in zip(self.settings.dims, self.placement.axes, strict=True)
            if axis.pixel_size and (np.diff(axis.keys) < 1.5 * axis.pixel_size).all()  # it has no gap
        }
        if axes.keys() != {"X", "Y"} or all(len(axis.keys) > 1 for axis in axes.values()):
            return {}
        x = axes["X"]
        y = axes["Y"]
        terms = (x.keys[0] - x.pixel_size / 2, x.pixel_size, 0, y.keys[0] - y.pixel_size / 2, 0, y.pixel_size)
        return {TRANSFORM: " ".join(str(float(term)) for term in terms)}

    def _not_in_tree(self, path: str, supply: _Supply) -> str:
        for number in supply.schemas if "/" in path else ():
            for dim, coordinate in self.align.reversed_namesakes(self.schemas[number], path):
                url = self.table.url(self.first_file[number])
                return f"{path!r} has a dimension {dim!r} of its own, and {coordinate!r} runs the other way in {url}"
        return ""

    def _edges(self, path: str, supply: _Supply, column: int, dim: str, end: int) -> Ints:
        """Where, along one combine dimension, any file's chunks or windows begin and end."""
        longest = [MAX_LABELS] * len(self.settings.dims)  # one chunk that spans such a file spans any
        lengths = tuple(_chunk_length(self.schemas[n].variables[path].sized(longest), dim) for n in supply.schemas)
        key = (id(supply), column, lengths)
        if key not in self._chunk_edges:
            start, step, length, origin = (values[:, column] for values in supply.windows[1:])
            by_schema = np.ones(max(supply.schemas) + 1, np.int64)
            by_schema[list(supply.schemas)] = lengths
            chunk = by_schema[self.table.schemas[supply.windows.file]]
            self._chunk_edges[key] = chunk_edges(end, origin, length, origin - step * start + (step < 0), chunk)
        return self._chunk_edges[key]

    def _coordinates(self, arrays: Mapping[str, VirtualArray]) -> dict[str, VirtualArray]:
        """The labels, in each group that uses their dimension and in the one that they came from."""
        found = {}
        for number, dim in enumerate(self.settings.dims):
            if self.placement.axes[number].type is not None:
                labels = self._coordinate(number, dim)
                homes = [schema.label_variables[number] for schema in self.schemas.values()]
                users = [path for path, array in arrays.items() if dim in array.dims]
                for group in dict.fromkeys(split_path(path)[0] for path in homes + users):
                    found[join_path(group, dim)] = replace(labels, name=join_path(group, dim))
        return found

    def _coordinate(self, number: int, dim: str) -> VirtualArray:
        axis = self.placement.axes[number]
        types = [decoded for schema in self.schemas.values() if (decoded := schema.label_types[number])]
        encodings = self.table.encodings(first_of_each(self.table.active, self.table.variants), dim)
        is_text = types[0].family == "strings"
        pinned = without((PIXEL_SIZE,), self.template.labels[dim])
        dtype, attrs, common_type = present(types, encodings, pinned, is_text, False)
        if is_text:
            values = np.char.encode(axis.keys) if dtype.kind == "S" else axis.keys.astype(dtype)
        elif common_type is None:
            values = self.table.labels(number, *axis.holders, dtype, raw=True)
        elif time_units := common_type.time_units:
            values = time_units.convert(axis.keys, time_units.finest)
        else:
            values = axis.keys.astype(dtype)
        stored = StoredArray.by_value(dim, (dim,), values, attrs=attrs, role="coordinate")
        ticks = common_type if common_type and common_type.time_units else None
        return replace(VirtualArray.whole(dim, NO_SOURCE, stored), common_type=ticks, time_units=_time_units(types))


def _time_units(types: Sequence[DecodedType]) -> TimeUnits | None:
    """None for values that are no times, or whose range is unknown."""
    all_units = [decoded.time_units for decoded in types if decoded.time_units]
    is_known = any(own.cftime for own in all_units) or all(own.unit != UNSEEN for own in all_units)
    return TimeUnits.common(all_units) if all_units and is_known else None


def _chunk_length(variable: VariableSchema, dim: str) -> int:
    return variable.layout.chunks[variable.dims.index(dim)] if dim in variable.dims else 1
