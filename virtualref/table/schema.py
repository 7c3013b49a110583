"""The structure of a file. Most files share theirs, so work that is done for each schema does not grow with files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from virtualref.model.cf import DecodedType
from virtualref.model.layout import Layout
from virtualref.model.source import Scope
from virtualref.model.stored import Role

# Where a variable's chunk table is kept: with those that are loaded on demand, or, for values that opening
# needs, with the file's own or with those that files have in common.
StorageClass = Literal["tables", "values", "common"]


class VariableSchema(NamedTuple):
    """A stored array without what may differ in every file: its encoding, attributes, chunk table and length."""

    dataset: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    layout: Layout
    role: Role
    bounds_of: str
    extent: tuple[int, ...] | None
    padding: bytes
    coordinates: tuple[str, ...]  # for each axis, the path of its dimension's coordinate, or ""
    omits_fill: bool
    fixed: tuple[tuple[int, int], ...]
    is_recoded: bool
    keys: tuple[str, ...]
    type: DecodedType
    characters: bool  # whether its last axis holds the characters of strings
    home: StorageClass
    # For each axis that is as long as the file is along a combine dimension: the axis, the number of that dimension,
    # and whether one chunk spans it. `shape`, and in that case the chunk shape, have 1 there.
    own_lengths: tuple[tuple[int, int, bool], ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each dimension, those of the characters and the fixed axes aside."""
        return {dim: size for dim, size in zip(self._axes, self.shape, strict=False) if dim}

    @property
    def value_dims(self) -> tuple[str, ...]:
        return tuple(filter(None, self._axes)) if self.fixed else self._axes

    @property
    def _axes(self) -> tuple[str, ...]:
        return self.dims[:-1] if self.characters else self.dims

    def coordinate(self, dim: str) -> str:
        return self.coordinates[self.dims.index(dim)] if dim in self.dims else ""

    def without_lengths(self, lengths: Mapping[str, int]) -> "VariableSchema":
        """The inverse of `sized`, with the lengths by dimension. One that is only partly stored keeps its shape."""
        own = tuple(
            (axis, list(lengths).index(dim), self.layout.chunks[axis] == size)
            for axis, (dim, size) in enumerate(zip(self.dims, self.shape, strict=True))
            if size == lengths.get(dim) and self.extent is None
        )
        return self._replace(own_lengths=own).sized([1] * len(lengths)) if own else self

    def sized(self, lengths: Sequence[int]) -> "VariableSchema":
        """As it is in a file that has these lengths along the combine dimensions."""
        shape = list(self.shape)
        chunks = list(self.layout.chunks)
        for axis, dim, is_one_chunk in self.own_lengths:
            shape[axis] = lengths[dim]
            chunks[axis] = lengths[dim] if is_one_chunk else chunks[axis]
        return self._replace(shape=tuple(shape), layout=replace(self.layout, chunks=tuple(chunks)))


@dataclass(frozen=True, eq=False)
class Schema:
    """Schemas are compared by identity. `FileTable.shared` makes equal ones identical."""

    format: str
    scope: Scope
    variables: Mapping[str, VariableSchema]
    groups: tuple[str, ...]
    skipped: Mapping[str, str]
    directions: Mapping[str, int]  # by path: 1 for a coordinate that ascends, -1 if it descends. Dropped ones too
    # For each combine dimension:
    label_types: tuple[DecodedType | None, ...]  # None where the label is "index"
    label_variables: tuple[str, ...]  # the path of the variable that gave the labels, if any
    lacks: tuple[bool, ...]  # whether the file lacks that dimension
    group: str  # that its paths are relative to
    knows_dropped: bool = True  # whether `directions` does have the coordinates that were dropped
    widens_labels: bool = True  # whether a float label counts as a wider one that equals it in its own type

    @property
    def is_empty(self) -> bool:
        """Whether it stands for a file with no records, of which nothing else is kept."""
        return not self.groups

    def subject_of(self, path: str) -> str:
        """Return the variable that must be written at a cell for another to say anything there; mostly that itself.

        A GRIB file knows the start of a window only where it has the field.
        """
        return self.window_owners.get(path) or path

    def window_starts(self, paths: frozenset[str]) -> frozenset[str]:
        """Return the coordinates that have the starts of the windows of some variables."""
        return frozenset(start for start, owner in self.window_owners.items() if owner in paths)

    @cached_property
    def window_owners(self) -> dict[str, str]:
        """Return for each coordinate with the starts of GRIB windows its variable, or "" if that has been dropped."""
        if not any(variable.keys for variable in self.variables.values()):
            return {}
        owners = {f"{variable.dataset}_start": path for path, variable in self.variables.items() if variable.keys}
        return {
            path: owners.get(variable.dataset, "")
            for path, variable in self.variables.items()
            if variable.dataset.endswith("_start") and not variable.keys
        }
