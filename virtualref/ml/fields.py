"""The variables that windows are cut from, and their values as `to_xarray()` decodes them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from virtualref.api import References
from virtualref.errors import UsageError, is_integer
from virtualref.model.cf import decode
from virtualref.model.layout import Encoding
from virtualref.model.stored import split_path
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.read.selection import Selection, as_key

if TYPE_CHECKING:
    import xarray as xr


class WindowVariable(NamedTuple):
    name: str  # as the caller spelled it
    array: VirtualArray
    variable: "xr.Variable"  # lazy
    encoding: Encoding | None  # of numbers. Times and text need their dataset, and are read through `variable`

    @property
    def dims(self) -> tuple[str, ...]:
        """Without the last of a char array."""
        return self.array.dims[: self.variable.ndim]


def choose_variables(refs: References, names: str | Sequence[str] | None, dims: Sequence[str]) -> list[str]:
    """By default, the data variables in any group that have one of `dims`."""
    arrays = refs.root.all_arrays()
    if names is None:
        chosen = [path for path, array in arrays.items() if array.role == "data" and set(dims) & set(array.dims)]
        if not chosen:
            known = sorted({dim for array in arrays.values() for dim in array.dims})
            raise UsageError(f"no data variable has any of the dimensions {list(dims)}. Give `size` some of {known}.")
        return chosen
    chosen = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if unknown := [name for name in chosen if not isinstance(name, str) or name.lstrip("/") not in arrays]:
        raise UsageError(f"there is no variable {unknown[0]!r}. Pass some of {list(arrays)[:40]} as `variables`.")
    if not chosen:
        raise UsageError("`variables` is empty. Name at least one, or leave it out to take all.")
    return chosen


def open_field(refs: References, name: str) -> WindowVariable:
    group, own = split_path(name.lstrip("/"))
    arrays = refs.root.subgroup(group).arrays
    # Bounds take their units from their coordinate. No other variable has a say, or a chance to fail.
    others = [other for other, array in arrays.items() if other != own and str(array.attrs.get("bounds")) != own]
    array = arrays[own]
    if array.dtype == "S1":  # whether its characters are joined depends on what else has its last dimension
        others = [other for other in others if array.dims[-1:] and array.dims[-1] not in arrays[other].dims]
    variable = refs.to_xarray(group=group or None, drop_variables=others, cache=False).variables[own]
    return WindowVariable(
        name, array, variable, Encoding.from_attrs(array.attrs) if variable.dtype.kind in "biufc" else None
    )


def parse_size(fields: Sequence[WindowVariable], size: Mapping[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """The window's and the dataset's length along each dimension in `size`, in the variables' order of dimensions."""
    lengths: dict[str, int] = {}
    first: dict[str, str] = {}
    for field in sorted(fields, key=lambda field: -len(field.dims)):
        for dim, length in zip(field.dims, field.array.shape, strict=False):
            first.setdefault(dim, field.name)
            if dim in size and lengths.setdefault(dim, length) != length:
                raise UsageError(
                    f"{dim!r} has length {lengths[dim]} in {first[dim]!r} and {length} in {field.name!r}, so one "
                    "window cannot cover both. Leave it out of `size`, or make separate Windows."
                )
    for dim, length in size.items():
        if dim not in lengths:
            raise UsageError(f"`size` names {dim!r}, which none of the variables has. They have {list(first)}.")
        if not is_integer(length) or not (1 <= length <= lengths[dim] or (length == -1 and lengths[dim])):
            raise UsageError(f"`size` is {length!r} for {dim!r}. Pass 1 to {lengths[dim]}, or -1 for all of it.")
    return {dim: length if size[dim] == -1 else int(size[dim]) for dim, length in lengths.items()}, lengths


def read_fields(reader: Reader, requests: Sequence[tuple[WindowVariable, Selection]]) -> list[np.ndarray]:
    """Decoded values. All the numbers are read in one plan."""
    stored = reader.read_many((field.array, box) for field, box in requests if field.encoding is not None)[::-1]
    return [
        field.variable[tuple(map(as_key, box))].values
        if field.encoding is None
        else decode(stored.pop(), field.encoding)
        for field, box in requests
    ]
