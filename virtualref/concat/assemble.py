"""From an archive to its dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.concat.align import Align
from virtualref.concat.attributes import present, without_inherited_units
from virtualref.concat.placement import Boxes, Cells, distinct
from virtualref.concat.schema import Variable
from virtualref.concat.table import FileTable
from virtualref.model.cf import DecodedType
from virtualref.model.chunks import Ints
from virtualref.model.source import NO_SOURCE
from virtualref.model.stored import StoredArray, join_path, split_path
from virtualref.model.times import UNSEEN, TimeUnits
from virtualref.model.virtual import Group, Piece, Pieces, VirtualArray


@dataclass(frozen=True, eq=False)
class _ArchiveArrays:
    """One variable's array in each file, by the file's id."""

    table: FileTable
    path: str
    dims: tuple[str, ...]
    needs_tables: bool

    @cached_property
    def _align(self) -> Align:
        return Align(self.table.settings, self.table.template)

    def fetch(self, numbers: Ints) -> Sequence[Piece]:
        entries = self.table.entries(numbers, tables=self.needs_tables)
        return [self._align.piece(entry, self.path, self.dims) for entry in entries]

    def url(self, number: int) -> str:
        return self.table.url(number)


class _Supply(NamedTuple):
    """Which files supply a variable, and where."""

    boxes: Boxes
    schemas: list[int]  # theirs, in order of arrival
    variants: list[tuple[int, list[str]]]  # their distinct pairs of form and encoding lines
    complete: bool  # whether every label has a box


class Assembly:
    """The arrays of one archive. The work is proportional to its forms, plus vectorised steps over its files."""

    def __init__(self, table: FileTable) -> None:
        self.table, self.settings, self.template = table, table.settings, table.template
        self.align = Align(self.settings, self.template)
        self.cells = Cells.of(table)
        self.first_file = first_files(table, table.active)
        self.schemas = {number: table.schema(number) for number in self.first_file}
        self._supplies: dict[object, _Supply] = {}
        self._chunk_starts: dict[object, Ints] = {}
        self._widths: dict[tuple[str, str], int] = {}  # of the dimensions that hold characters

    def group(self) -> Group:
        holders: dict[str, list[int]] = {path: [] for path in self.template.variables}
        for number, schema in self.schemas.items():
            for path in self.align.along(schema):
                holders[path].append(number)
        supplies = {path: self._supply(path, numbers) for path, numbers in holders.items() if numbers}
        sizes = self._sizes(supplies)
        arrays = {
            path: self._array(path, supply, holders[path], sizes) for path, supply in supplies.items() if supply.schemas
        }
        arrays = {path: array for path, array in arrays.items() if array.role != "inherited"}
        groups = {path for schema in self.schemas.values() for path in schema.groups}
        arrays = without_inherited_units({**arrays, **self._coordinates(arrays)}, self.template.variables)
        return Group.from_paths(
            arrays, {path: attrs for path, attrs in self.template.groups.items() if path in groups or not path}
        )

    def _supply(self, path: str, numbers: list[int]) -> _Supply:
        along = [self.settings.dims.index(dim) for dim in self.align.along(self.schemas[numbers[0]])[path]]
        if not along:
            files = np.array([self.first_file[number] for number in self._static_schemas(path, numbers)], np.int64)
            none = np.empty((len(files), 0), np.int64)
            return self._supplied_by(Boxes(files, none, none, none), complete=True)
        # Where files agree on a variable but are ragged, the largest has all that the others have.
        sizes = [int(np.prod(list(self._own_sizes(path, number).values()), dtype=float)) for number in numbers]
        key = (tuple(numbers), tuple(along), tuple(np.unique(sizes, return_inverse=True)[1].tolist()))
        if key not in self._supplies:
            size = np.full(len(self.table.blobs), -1)
            size[numbers] = key[2]
            by_file = size[self.table.schemas]
            rows = self.cells.winners(np.flatnonzero(by_file[self.cells.file] >= 0), along, by_file)
            self._supplies[key] = self._supplied_by(
                self.cells.boxes(rows, along), len(rows) == self.cells.volume(along)
            )
        return self._supplies[key]

    def _supplied_by(self, boxes: Boxes, complete: bool) -> _Supply:
        schemas = list(first_files(self.table, distinct(boxes.file)))
        return _Supply(boxes, schemas, self._variants(boxes.file), complete)

    def _variants(self, files: Ints) -> list[tuple[int, list[str]]]:
        codes, texts = self.table.encodings
        pairs = self.table.schemas[files].astype(np.int64) * len(texts) + codes[files]
        pairs = np.unique(pairs[np.diff(pairs, prepend=-1) != 0])
        lines = [text.split("\n") for text in texts.take(pairs % len(texts)).to_pylist()] if len(pairs) else []
        return list(zip((pairs // max(len(texts), 1)).tolist(), lines, strict=True))

    def _own_sizes(self, path: str, number: int) -> dict[str, int]:
        """A variable's length along the dimensions that files are not combined along."""
        return {
            dim: size
            for dim, size in self.schemas[number].variables[path].sizes.items()
            if dim not in self.settings.dims
        }

    def _static_schemas(self, path: str, numbers: list[int]) -> list[int]:
        """The first form with the variable; but along ragged dimensions, those that reach furthest."""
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
        """What `identical` spared a comparison may be of another length than the variables that it would lie beside."""
        if not self.align.is_unchecked(self.schemas[number], path):
            return True
        group = split_path(path)[0]
        return all(
            self._checked_sizes.get((group, dim), size) == size for dim, size in self._own_sizes(path, number).items()
        )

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
        schema, group = self.schemas[supply.schemas[0]], split_path(path)[0]
        first, variables = schema.variables[path], [self.schemas[number].variables[path] for number in supply.schemas]
        dims, along = self.align.dims(schema, path), self.align.along(schema)[path]
        lengths = {dim: len(axis.keys) for dim, axis in zip(self.settings.dims, self.cells.axes, strict=True)}
        shape = tuple(lengths[dim] if dim in along else sizes[group, dim] for dim in dims)
        full = [
            all(size == sizes[group, dim] for dim, size in self._own_sizes(path, n).items()) for n in supply.schemas
        ]
        gaps = not supply.complete or not (all(full) if along else any(full))
        encodings = {lines[self.schemas[number].positions[path][0]] for number, lines in supply.variants}
        alike = len({variable.dims[-1] if variable.characters else None for variable in variables}) == 1
        if first.characters:  # another file may use the name of its characters' dimension for something else
            key = (group, first.dims[-1])
            alike = alike and key not in sizes and self._widths.setdefault(key, first.shape[-1]) == first.shape[-1]
        types = [variable.type for variable in variables]
        others = (
            [] if self.align.is_unchecked(schema, path) else [self.schemas[n].variables[path].type for n in holders]
        )
        pinned = self.template.variables[path].attrs
        dtype, attrs, common_type = present(types, encodings, pinned, gaps or not alike, gaps, others)
        if common_type is None and first.characters:
            dims, shape, dtype = (*dims, first.dims[-1]), (*shape, first.shape[-1]), first.layout.dtype
        axes, boxes = tuple(dims.index(dim) for dim in along), supply.boxes
        store = _ArchiveArrays(self.table, path, dims, any(variable.home == "tables" for variable in variables))
        pieces = Pieces(store, axes, boxes.file, boxes.start, np.ones_like(boxes.start), boxes.length, boxes.origin)
        chunks = tuple(_chunk_length(first, dim) for dim in dims)
        starts = {axis: self._starts(path, supply, column, dims[axis]) for column, axis in enumerate(axes)}
        array = VirtualArray(path, dims, shape, dtype, attrs, pieces, chunks, starts, common_type, gaps, first.role)
        return replace(
            array,
            time_units=common_type.time_units if common_type else _time_units(types),
            not_in_tree=self._not_in_tree(path, supply),
        )

    def _not_in_tree(self, path: str, supply: _Supply) -> str:
        for number in supply.schemas if "/" in path else ():
            for dim, coordinate in self.align.reversed_namesakes(self.schemas[number], path):
                url = self.table.urls(np.array([self.first_file[number]]))[0]
                return f"{path!r} has a dimension {dim!r} of its own, and {coordinate!r} runs the other way in {url}"
        return ""

    def _starts(self, path: str, supply: _Supply, column: int, dim: str) -> Ints:
        """Where, along one combine dimension, any file's chunks begin or its box ends."""
        lengths = tuple(_chunk_length(self.schemas[number].variables[path], dim) for number in supply.schemas)
        key = (id(supply), column, lengths)
        if key not in self._chunk_starts:
            boxes = supply.boxes
            start, origin, length = boxes.start[:, column], boxes.origin[:, column], boxes.length[:, column]
            is_start = np.zeros(len(self.cells.axes[self.settings.dims.index(dim)].keys) + 1, bool)
            is_start[0] = is_start[origin] = is_start[origin + length] = True
            if length.max() > 1:
                by_schema = np.ones(len(self.table.blobs), np.int64)
                by_schema[supply.schemas] = lengths
                chunk = by_schema[self.table.schemas[boxes.file]]
                counts = (start + length - 1) // chunk - start // chunk
                box = np.repeat(np.arange(len(counts)), counts)
                number = np.arange(len(box)) - (counts.cumsum() - counts)[box] + 1 + (start // chunk)[box]
                is_start[(origin - start)[box] + number * chunk[box]] = True
            self._chunk_starts[key] = np.flatnonzero(np.append(is_start[:-1], True))
        return self._chunk_starts[key]

    def _coordinates(self, arrays: Mapping[str, VirtualArray]) -> dict[str, VirtualArray]:
        """The labels, in each group that uses their dimension and in the one that they came from."""
        found = {}
        for number, dim in enumerate(self.settings.dims):
            if self.cells.axes[number].type is not None:
                labels = self._coordinate(number, dim)
                homes = [schema.label_variables[number] for schema in self.schemas.values()]
                users = [path for path, array in arrays.items() if dim in array.dims]
                for group in dict.fromkeys(split_path(path)[0] for path in homes + users):
                    found[join_path(group, dim)] = replace(labels, name=join_path(group, dim))
        return found

    def _coordinate(self, number: int, dim: str) -> VirtualArray:
        axis = self.cells.axes[number]
        variants = self._variants(self.table.active)
        types = [decoded for schema in self.schemas.values() if (decoded := schema.label_types[number])]
        encodings = {lines[number - len(self.settings.dims)] for _, lines in variants}
        is_text = types[0].family == "strings"
        dtype, attrs, common_type = present(types, encodings, self.template.labels[dim], is_text, False)
        if is_text:
            values = np.char.encode(axis.keys) if dtype.kind == "S" else axis.keys.astype(dtype)
        elif common_type is None:
            bits = self.table.lists(f"raws_{number}")[1][axis.item]
            values = (bits.view(np.float64) if dtype.kind == "f" else bits).astype(dtype, copy=False)
        else:
            values = (
                common_type.time_units.convert(axis.keys, common_type.time_units.finest)
                if common_type.time_units
                else axis.keys.astype(dtype)
            )
        stored = StoredArray.by_value(dim, (dim,), values, attrs=attrs, role="coordinate")
        ticks = common_type if common_type and common_type.time_units else None
        return replace(VirtualArray.whole(dim, NO_SOURCE, stored), common_type=ticks, time_units=_time_units(types))


def _time_units(types: Sequence[DecodedType]) -> TimeUnits | None:
    """None for values that are no times, or whose range is unknown."""
    all_units = [decoded.time_units for decoded in types if decoded.time_units]
    is_known = any(time_units.cftime for time_units in all_units) or all(
        time_units.unit != UNSEEN for time_units in all_units
    )
    return TimeUnits.common(all_units) if all_units and is_known else None


def first_files(table: FileTable, files: Ints) -> dict[int, int]:
    """The forms among some files, which must ascend, each with the first file that has it, in that order."""
    schemas = table.schemas[files]
    changes = np.flatnonzero(np.diff(schemas, prepend=-1))
    firsts = changes[np.sort(np.unique(schemas[changes], return_index=True)[1])]
    return dict(zip(schemas[firsts].tolist(), files[firsts].tolist(), strict=True))


def _chunk_length(variable: Variable, dim: str) -> int:
    return variable.layout.chunks[variable.dims.index(dim)] if dim in variable.dims else 1
