"""How each variable of a file lies in the combined dataset."""

from collections.abc import Iterator

from virtualref.model.axis_map import NEW, AxisMap
from virtualref.model.dimensions import is_index
from virtualref.model.pieces import Piece
from virtualref.model.source import Source
from virtualref.model.stored import StoredArray, is_named, split_path
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.map_coordinates import MapRoles, map_roles
from virtualref.table.schema import Schema
from virtualref.table.settings import Settings


class Align:
    """Decides which variables gain the combine dimensions, and how each is transposed or flipped."""

    def __init__(self, settings: Settings, template: FirstFileMetadata) -> None:
        self.settings = settings
        self.template = template
        self._along: dict[Schema, dict[str, tuple[str, ...]]] = {}
        self._map_roles: dict[Schema, MapRoles] = {}
        self._axis_maps: dict[tuple[Schema, str, tuple[str, ...], tuple[int, ...]], AxisMap] = {}

    def along(self, schema: Schema) -> dict[str, tuple[str, ...]]:
        """The combine dimensions of each variable that is not dropped. A static variable has none."""
        if schema not in self._along:
            self._along[schema] = {
                path: tuple(
                    dim for dim in self.settings.dims if dim in variable.value_dims or self._gains(schema, path, dim)
                )
                for path, variable in schema.variables.items()
                if not is_named(path, self.settings.drop_variables) and path not in self.map_roles(schema).left_out
            }
        return self._along[schema]

    def map_roles(self, schema: Schema) -> MapRoles:
        if schema not in self._map_roles:
            self._map_roles[schema] = map_roles(schema, self.settings)
        return self._map_roles[schema]

    def _gains(self, schema: Schema, path: str, dim: str, *, as_parent: bool = False) -> bool:
        variable = schema.variables[path]
        number = self.settings.dims.index(dim)
        name = split_path(path)[1]
        if name in self.settings.dims:  # a file's own coordinate, kept under label="index"
            return name == dim
        if is_named(path, self.settings.expanded) or path == schema.label_variables[number]:
            return True
        if is_named(path, self.settings.identical):
            return False
        if variable.role == "bounds" and not as_parent:
            parent = variable.bounds_of
            if parent not in schema.variables:
                return schema.lacks[number] and split_path(parent)[1] == dim
            return dim not in schema.variables[parent].dims and self._gains(schema, parent, dim, as_parent=True)
        is_time = variable.type.family == "times" or variable.type.dtype.kind == "M"
        varies = variable.role == "data" or (variable.role == "coordinate" and is_time and not is_index(path, variable))
        return schema.lacks[number] and varies

    def is_unchecked(self, schema: Schema, path: str) -> bool:
        """Whether `identical`, or the comparison of another, covers a variable that lacks a combine dimension."""
        names = (path, schema.variables[path].bounds_of)
        named = any(is_named(name, self.settings.identical) for name in names)
        return (named or path in self.map_roles(schema).implied) and self.may_go_unchecked(schema, path)

    def may_go_unchecked(self, schema: Schema, path: str) -> bool:
        """Along a ragged dimension, one file's coordinate says nothing of where another's values lie."""
        is_ragged = any(dim in self.settings.ragged for dim in schema.variables[path].dims)
        return len(self.along(schema)[path]) < len(self.settings.dims) and not is_ragged

    def defining(self, schema: Schema) -> frozenset[str]:
        """A file's data variables. Two files conflict at a cell only if both have the same one of these there."""
        full = [path for path, along in self.along(schema).items() if len(along) == len(self.settings.dims)]
        expanded = self.settings.expanded
        own = [path for path in full if path not in schema.label_variables and not is_named(path, expanded)]
        data = [path for path in own if schema.variables[path].role == "data"]
        return frozenset(data or [*full, ""])  # so that files with no data at all conflict too

    def dims(self, schema: Schema, path: str) -> tuple[str, ...]:
        """A variable's dimensions in the combined dataset: those that the first file gained come first."""
        own = schema.variables[path].value_dims
        along = self.along(schema)[path]
        return self.template.order(path, (*along, *(dim for dim in own if dim not in along)))

    def piece(self, source: Source, schema: Schema, stored: StoredArray, path: str, dims: tuple[str, ...]) -> Piece:
        """One file's whole array, with the axes `dims` in the template's directions."""
        key = (schema, path, dims, stored.shape)
        if (axis_map := self._axis_maps.get(key)) is None:
            axis_map = self._axis_maps[key] = self._axis_map(*key)
        return Piece(source, stored, axis_map, (0,) * len(dims), len(axis_map.start) < len(stored.dims))

    def _axis_map(self, schema: Schema, path: str, dims: tuple[str, ...], shape: tuple[int, ...]) -> AxisMap:
        variable = schema.variables[path]
        unused: list[str | None] = list(variable.dims)
        order = []
        for dim in dims:
            order.append(unused.index(dim) if dim in unused else NEW)
            if dim in unused:
                unused[order[-1]] = None  # a square matrix may have one dimension twice
        axis_map = AxisMap.identity(shape[: unused.count(None) + len(variable.fixed)])
        for axis, position in variable.fixed:
            axis_map = axis_map.window(axis, position, 1, 1)
        axis_map = axis_map.transposed(order)
        for axis, (dim, length) in enumerate(zip(dims, axis_map.shape, strict=True)):
            if self.is_reversed(schema, path, dim):
                axis_map = axis_map.window(axis, length - 1, -1, length)
        return axis_map

    def is_reversed(self, schema: Schema, path: str, dim: str) -> bool:
        """Whether the coordinate of one of a variable's dimensions runs against the template."""
        return self.runs_backwards(schema, schema.variables[path].coordinate(dim))

    def reversed_namesakes(self, schema: Schema, path: str) -> Iterator[tuple[str, str]]:
        """A variable's dimensions that have no coordinate, but the name and length of one that is shown reversed."""
        variable = schema.variables[path]
        shown = self.along(schema)
        for other in schema.directions:
            dim = split_path(other)[1]
            is_namesake = other in shown and schema.variables[other].shape == (variable.sizes.get(dim),)
            if is_namesake and not variable.coordinate(dim) and self.runs_backwards(schema, other):
                yield dim, other

    def runs_backwards(self, schema: Schema, coordinate: str) -> bool:
        """Tell whether a file's coordinate runs against the template."""
        direction = schema.directions.get(coordinate, 0)
        return direction * self.template.directions.get(coordinate, direction) < 0
