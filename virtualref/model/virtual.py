"""Arrays made of pieces of stored arrays, and groups of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from virtualref.errors import UsageError
from virtualref.model.cf import CommonType
from virtualref.model.chunks import Ints
from virtualref.model.grid import ChunkGrid, regular_if_possible
from virtualref.model.pieces import Piece, Pieces
from virtualref.model.source import Source
from virtualref.model.stored import Attrs, Scan, StoredArray, join_path, split_path
from virtualref.model.times import TimeUnits
from virtualref.model.values import native


@dataclass(frozen=True, slots=True, eq=False)
class VirtualArray:
    """An array whose values lie in other files."""

    name: str  # its path, for messages
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype  # of the values as read; always in native byte order
    attrs: Attrs  # with the CF attributes that describe those values
    pieces: Pieces
    chunks: tuple[int, ...]  # the first file's chunk shape
    edges: Mapping[int, Ints] = field(default_factory=dict)  # of the files' own chunks, by combined axis
    common_type: CommonType | None = None  # set where each piece is decoded by its own encoding
    has_gaps: bool = False  # whether some space is under no piece, and so reads as `common_type.missing`
    role: str = "data"
    time_units: TimeUnits | None = None  # of times whose range is known without reading them
    not_in_tree: str = ""  # why it would be mislabelled in a DataTree, where groups inherit coordinates by name
    coordinates: Mapping[str, str] = field(default_factory=dict)  # by dimension, its path in all combined files

    @classmethod
    def whole(cls, name: str, source: Source, stored: StoredArray) -> "VirtualArray":
        """One stored array as it is."""
        pieces = Pieces.of([Piece.whole(source, stored)])
        dtype = native(stored.layout.dtype)
        return cls(name, stored.dims, stored.shape, dtype, stored.attrs, pieces, stored.layout.chunks, role=stored.role)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def grid(self) -> ChunkGrid:
        """The files' own chunks."""
        axes = (
            regular_if_possible(self.edges[axis]) if axis in self.edges else max(min(chunk, length), 1)
            for axis, (chunk, length) in enumerate(zip(self.chunks, self.shape, strict=True))
        )
        return ChunkGrid(self.shape, tuple(axes))

    def narrowed(self, selection: Sequence[range | Ints]) -> "VirtualArray":
        """A copy that can read only within `selection`, and carries only the references for that."""
        return replace(self, pieces=self.pieces.detach(self.pieces.under(selection)), edges={})


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    """Arrays, attributes and child groups, each by its bare name."""

    arrays: Mapping[str, VirtualArray]
    attrs: Attrs
    groups: Mapping[str, "Group"]
    coordinates: tuple[str, ...] = ()  # the arrays that are coordinates, though no name or attribute says so

    @classmethod
    def from_paths(cls, arrays: Mapping[str, VirtualArray], groups: Mapping[str, Attrs]) -> "Group":
        """Build the tree from mappings by path. Groups that only the paths imply are made."""
        nodes: dict[str, Any] = {"": cls({}, groups.get("", {}), {})}

        def node(path: str) -> Any:
            if path not in nodes:
                parent, name = split_path(path)
                nodes[path] = node(parent).groups[name] = cls({}, groups.get(path, {}), {})
            return nodes[path]

        for path in groups:
            node(path)
        for path, array in arrays.items():
            parent, name = split_path(path)
            node(parent).arrays[name] = array
        return nodes[""]

    @classmethod
    def of_scan(cls, scan: Scan) -> "Group":
        arrays = {path: VirtualArray.whole(path, scan.source, stored) for path, stored in scan.arrays.items()}
        return cls.from_paths(arrays, scan.groups)

    def walk(self, path: str = "") -> Iterator[tuple[str, "Group"]]:
        """This group and all below it with their paths, parents first."""
        yield path, self
        for name, child in self.groups.items():
            yield from child.walk(join_path(path, name))

    def all_arrays(self) -> dict[str, VirtualArray]:
        """Every array in the tree, by path."""
        return {join_path(path, name): array for path, group in self.walk() for name, array in group.arrays.items()}

    def subgroup(self, path: str | None) -> "Group":
        group = self
        for name in filter(None, (path or "").split("/")):
            if name not in group.groups:
                known = [f"/{found}" for found, _ in self.walk()]
                raise UsageError(f"there is no group {path!r}; pass one of {known[:20]}")
            group = group.groups[name]
        return group
