"""Names and lengths for the axes of datasets: netCDF's dimensions, other dimension scales, or phony ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from h5py import h5d, h5r, h5s

from virtualref.formats.hdf5.attributes import read_array, read_attributes
from virtualref.formats.hdf5.types import Type, type_of
from virtualref.model.dimensions import in_scope
from virtualref.model.stored import join_path, split_path

_PLACEHOLDER = b"This is a netCDF dimension but not a netCDF variable"
_POINTER_BYTES = (12, 16)  # what a string of variable length takes in an attribute, with addresses of 4 or 8 bytes
_NON_COORDINATE = "_nc4_non_coord_"  # prefixes a variable that has a dimension's name but is not its coordinate


@dataclass(slots=True, eq=False)
class HDF5Variable:
    path: str
    name: str  # the path that it is shown under
    dataset: h5d.DatasetID
    type: Type | Exception  # or why numpy has none
    shape: tuple[int, ...]  # with an array type's axes. A null dataspace has one axis, of length 0
    unlimited: tuple[bool, ...]  # for the axes of the dataspace
    attrs: dict[str, Any]
    hidden: frozenset[str]
    is_scale: bool
    is_placeholder: bool
    unreadable: dict[str, str]  # for each attribute that h5py cannot read, why

    @classmethod
    def of(cls, path: str, dataset: h5d.DatasetID) -> "HDF5Variable":
        attrs, hidden, unreadable, title_bytes = read_attributes(dataset)
        is_scale = "CLASS" in hidden or (isinstance(attrs.get("CLASS"), str) and attrs["CLASS"] == "DIMENSION_SCALE")
        has_title = is_scale and ("NAME" in hidden or "NAME" in attrs)
        if is_scale:
            attrs = {name: value for name, value in attrs.items() if name not in ("CLASS", "NAME")}
        space = dataset.get_space()
        shape = space.get_simple_extent_dims()
        unlimited = tuple(length == h5s.UNLIMITED for length in space.get_simple_extent_dims(True) or ())
        try:
            kind: Type | Exception = type_of(dataset)
        except (TypeError, ValueError) as error:
            kind = error
        shape = (0,) if shape is None else shape + kind.dtype.shape if isinstance(kind, Type) else shape
        group, name = split_path(path)
        shown = join_path(group, name.removeprefix(_NON_COORDINATE))
        is_placeholder = has_title and _says_placeholder(dataset, title_bytes)
        is_scale = is_scale and bool(unlimited)
        return cls(path, shown, dataset, kind, shape, unlimited, attrs, hidden, is_scale, is_placeholder, unreadable)


def _says_placeholder(scale: h5d.DatasetID, title_bytes: int) -> bool:
    """Tell whether a scale's title marks it as no variable. Most titles are too short for that, and are not read."""
    if title_bytes < len(_PLACEHOLDER) and title_bytes not in _POINTER_BYTES:
        return False
    title = next((title for title in read_array(scale, b"NAME").flat if isinstance(title, bytes)), b"")
    return title.startswith(_PLACEHOLDER)


@dataclass(slots=True, eq=False)
class HDF5Dimension:
    name: str
    length: int
    unlimited: bool = False
    coordinates: list[str] = field(default_factory=list)  # the paths of its coordinate variables, in any group

    def coordinate_for(self, path: str) -> str:
        """As CF searches: the nearest in a variable's group or above, or else the highest in any other."""
        nearest = (found for found in in_scope(path, self.name) if found in self.coordinates)
        return next(nearest, "") or min(self.coordinates, key=lambda found: found.count("/"), default="")


def name_dimensions(
    variables: Sequence[HDF5Variable], groups: Sequence[str], *, is_netcdf: bool
) -> Iterator[tuple[HDF5Variable, list[HDF5Dimension]]]:
    """Each variable that is shown, with its dimensions. An unlimited one is as long as its longest variable."""
    scales = _Scales([variable for variable in variables if variable.is_scale])
    shown = [variable for variable in variables if not variable.is_placeholder]
    axes = {variable: scales.attached_to(variable) for variable in shown}
    for variable, dimensions in axes.items():
        for dimension, length in zip(dimensions, variable.shape, strict=False):
            if dimension is not None and dimension.unlimited:
                dimension.length = max(dimension.length, length)

    by_group = defaultdict(list)
    for variable in shown:
        by_group[split_path(variable.path)[0]].append(variable)
    count = len(scales.by_path)
    for group in _children_first(groups):  # the netCDF library's order, so that the numbers are its numbers
        named = {d.name: d for path, d in scales.by_path.items() if split_path(path)[0] == group}
        spare = list(named.values()) if is_netcdf else []
        for variable in by_group[group]:
            for axis, length in enumerate(variable.shape):
                if not _fits(axes[variable][axis], length, named):
                    unused = (d for d in spare if d.length == length and d not in axes[variable])
                    if (dimension := next(unused, None)) is None:
                        spare.append(dimension := HDF5Dimension(f"phony_dim_{count}", length))
                        count += 1
                    axes[variable][axis] = dimension
    for variable in shown:
        match axes[variable]:
            case [HDF5Dimension() as dimension] if dimension.name == split_path(variable.name)[1]:
                dimension.coordinates.append(variable.name)
    for variable in shown:
        yield variable, [dimension for dimension in axes[variable] if dimension is not None]


def _fits(dimension: HDF5Dimension | None, length: int, named: dict[str, HDF5Dimension]) -> bool:
    """Outside netCDF, a scale may have another length than its axis, or share its name with another group's."""
    if dimension is None or not (dimension.unlimited or dimension.length == length):
        return False
    return named.setdefault(dimension.name, dimension).length == dimension.length


def _children_first(groups: Sequence[str]) -> list[str]:
    """Turn an order that has each group before its children into one that has it after them."""
    done: list[str] = []
    open_groups: list[str] = []
    for group in groups:
        while open_groups and open_groups[-1] != split_path(group)[0]:
            done.append(open_groups.pop())
        open_groups.append(group)
    return done + open_groups[::-1]


class _Scales:
    def __init__(self, scales: Sequence[HDF5Variable]) -> None:
        self.by_path: dict[str, HDF5Dimension] = {}
        self._by_dataset: dict[h5d.DatasetID, HDF5Dimension] = {}
        self._by_number: dict[int, HDF5Dimension | None] = {}
        for scale in scales:
            # Without a coordinate, only the variables that use an unlimited dimension say how long it is.
            grows = scale.unlimited[0] and (scale.is_placeholder or "_Netcdf4Dimid" in scale.hidden)
            length = 0 if grows else scale.shape[0]
            name = split_path(scale.path)[1]
            dimension = self._by_dataset.setdefault(scale.dataset, HDF5Dimension(name, length, grows))
            # of several links to it, netCDF takes the last
            self.by_path[scale.path] = dimension
            dimension.name = name
            if "_Netcdf4Dimid" in scale.hidden:
                for number in read_array(scale.dataset, b"_Netcdf4Dimid").reshape(-1)[:1].tolist():
                    self._by_number[number] = dimension if self._by_number.get(number, dimension) is dimension else None

    def attached_to(self, variable: HDF5Variable) -> list[HDF5Dimension | None]:
        rank = len(variable.unlimited)
        found = []
        if variable.is_scale and rank == 1:
            found = [self.by_path[variable.path]]
        elif "_Netcdf4Coordinates" in variable.hidden:
            numbers = read_array(variable.dataset, b"_Netcdf4Coordinates").reshape(-1).tolist()
            found = [self._by_number.get(number) for number in numbers]  # type: ignore[misc]
        if len(found) != rank or None in found:
            found = self._listed(variable, rank)  # type: ignore[assignment]
        return [*found, *[None] * (len(variable.shape) - rank)]

    def _listed(self, variable: HDF5Variable, rank: int) -> list[HDF5Dimension | None]:
        found: list[HDF5Dimension | None] = [None] * rank
        if variable.is_scale:
            found[0] = self.by_path[variable.path]
        elif "DIMENSION_LIST" in variable.hidden:
            lists = read_array(variable.dataset, b"DIMENSION_LIST").reshape(-1)[:rank]
            for axis, references in enumerate(lists):
                # Of several scales on one axis, netCDF takes the last. A copy or a deletion may leave it dangling.
                if isinstance(references, np.ndarray) and len(references):
                    with suppress(KeyError, ValueError, OSError, RuntimeError):
                        found[axis] = self._by_dataset.get(h5r.dereference(references[-1], variable.dataset))
        return found
