"""What a scanner finds in one file."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from virtualref.model.chunks import ChunkManifest
from virtualref.model.layout import Encoding, Layout
from virtualref.model.source import NO_SOURCE, Source
from virtualref.model.values import array_to_bytes, attrs_to_json, dumps, objects_from_bytes

DIGEST_LENGTH = 24
MAX_RANK = 32
Attrs = Mapping[str, Any]
# "inherited" is a coordinate or a grid mapping from outside the scanned group. It is compared, but is not shown.
# "lateral" is one in a group that is neither above nor below. Only `Scan.hidden` has it, and no digest covers it.
Role = Literal["data", "coordinate", "bounds", "mapping", "inherited", "lateral"]


def split_path(path: str) -> tuple[str, str]:
    """The group and the name in a path. Paths have no outer slashes, so the root group is ""."""
    group, _, name = path.rpartition("/")
    return group, name


def join_path(group: str, name: str) -> str:
    return f"{group}/{name}" if group and name else group or name


def ancestors(path: str) -> Iterator[str]:
    """The groups that hold a path, from its own up to the root."""
    while path:
        yield (path := split_path(path)[0])


def is_named(path: str, names: tuple[str, ...]) -> bool:
    """Whether a user's list names `path`: by its whole path, or by its bare name in any group."""
    return bool(names) and (path in names or f"/{path}" in names or split_path(path)[1] in names)


@dataclass(frozen=True, slots=True, eq=False)
class StoredArray:
    """One array of one file."""

    dataset: str  # its path in the file
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    layout: Layout
    table: ChunkManifest
    attrs: Attrs = field(default_factory=dict)
    role: Role = "data"
    bounds_of: str = ""  # the path of the coordinate, if the role is "bounds"
    # A netCDF variable may be shorter than its unlimited dimension. The chunk grid then covers only
    # `extent`, and the rest of `shape` reads as the one element in `padding`.
    extent: tuple[int, ...] | None = None
    padding: bytes = b""
    # For each axis, the path of the coordinate variable of its dimension, or "". None where only names can tell.
    coordinates: tuple[str, ...] | None = None
    omits_fill: bool = False  # whether, as in Zarr, a chunk may be unwritten because its values equal the fill
    # The axes of which `isel` takes one position, each with that position. In `dims` they have the name "".
    fixed: tuple[tuple[int, int], ...] = ()
    is_recoded: bool = False  # whether `set_attrs` has given it another encoding than the file has
    keys: tuple[str, ...] = ()  # what the file itself calls it, where `dataset` comes from a table that may change

    def __post_init__(self) -> None:
        if not len(self.dims) == len(self.shape) == len(self.layout.chunks):
            raise ValueError(f"{self.dataset}: dims {self.dims}, shape {self.shape} and {self.layout} do not fit")

    @classmethod
    def by_value(cls, dataset: str, dims: tuple[str, ...], values: np.ndarray, **fields: Any) -> "StoredArray":
        """An array that carries its own values, as one inline chunk."""
        return cls(dataset, dims, values.shape, *_as_one_chunk(values, Encoding()), **fields)

    def inlining(self, values: np.ndarray) -> "StoredArray":
        """This array with `values`, which lack its fixed axes, in place of references to its file."""
        layout, table = _as_one_chunk(values, self.layout.encoding)
        axes: dict[str, Any] = {"dims": self.kept_dims, "shape": values.shape, "fixed": ()}
        axes["coordinates"] = self.coordinates and self._kept(self.coordinates)
        return replace(self, layout=layout, table=table, extent=None, padding=b"", **axes)

    @property
    def kept_dims(self) -> tuple[str, ...]:
        """Without the fixed axes."""
        return self._kept(self.dims)

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return self._kept(self.shape)

    def _kept(self, by_axis: tuple[Any, ...]) -> tuple[Any, ...]:
        fixed = dict(self.fixed)
        return tuple(one for axis, one in enumerate(by_axis) if axis not in fixed) if fixed else by_axis

    @property
    def is_by_value(self) -> bool:
        """Whether it is its values themselves, as `by_value` makes it."""
        layout = self.layout
        plain = layout.contiguous and not (layout.filters or layout.file_type or layout.order or self.extent)
        return plain and layout.chunks == self.shape and self.table.is_inline

    def values(self) -> np.ndarray:
        """Of an array that `is_by_value`."""
        if self.layout.dtype.hasobject:
            return objects_from_bytes(self.table.inline)
        count = math.prod(self.shape)
        offset = int(self.table.offset[0])
        return np.frombuffer(self.table.inline, self.layout.dtype, count, offset).reshape(self.shape)

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of the chunk grid that `table.index` counts in."""
        return self.layout.grid(self.extent or self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.layout.dtype.itemsize

    @property
    def unwritten_nbytes(self) -> int:
        """About how much of the array is only declared. A tiny file can declare more than could ever be read."""
        return self.nbytes - len(self.table) * self.layout.chunk_nbytes


def _as_one_chunk(values: np.ndarray, encoding: Encoding) -> tuple[Layout, ChunkManifest]:
    """Return the layout and the table of an array that carries its own values."""
    chunks = tuple(max(length, 1) for length in values.shape)
    table = ChunkManifest.inlining(array_to_bytes(values)) if values.size else ChunkManifest.build()
    return Layout(chunks, values.dtype, encoding=encoding, contiguous=True), table


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """What one file holds. The tree is flat: each mapping is keyed by path, and parents come before their children.

    A format gives the first three fields.
    """

    arrays: Mapping[str, StoredArray]
    groups: Mapping[str, Attrs]
    skipped: Mapping[str, str] = field(default_factory=dict)  # datasets that cannot be represented, and why
    source: Source = NO_SOURCE
    group: str = ""  # where only one group was scanned: that group, to which the paths are relative
    outer: "Scan | None" = None  # and then the groups above it, where its labels may be
    # Coordinates and grid mappings that are not shown, being dropped or outside the group. They are still checked.
    hidden: Mapping[str, StoredArray] = field(default_factory=dict)
    asked: Attrs = field(default_factory=dict)  # by path, the attributes that labels need, wherever in the file
    remarks: tuple[str, ...] = ()  # what preparing it did that a person should know
    identity: bytes = b""  # where a format gives it: what of the file decides all the rest, and so its source's digest

    def digest(self) -> str:
        """Equal for two files exactly when they have the same arrays and groups."""
        digest = hashlib.sha256(dumps({path: attrs_to_json(attrs) for path, attrs in self.groups.items()}).encode())
        for path, array in self.arrays.items():
            layout = array.layout.storage_to_json()
            attrs = attrs_to_json(array.attrs)
            if isinstance(layout["dtype"], dict):  # format 1 did not record it, and its digests must still be met
                layout["dtype"].pop("enum_name", None)
            digest.update(dumps([path, array.dims, array.shape, array.extent, layout, attrs, *array.fixed]).encode())
            digest.update(array.table.to_bytes())
        return digest.hexdigest()[:DIGEST_LENGTH]
