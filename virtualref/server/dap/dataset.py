"""A group in DAP2's types. Each variable is converted exactly, or left out with a note."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from virtualref.adapters.netcdf_types import nan_as_missing
from virtualref.errors import ReadError, Unsupported
from virtualref.model.cf import decode, is_wide, join_characters, known_times, rounded, with_odd_attrs_renamed
from virtualref.model.dimensions import is_index
from virtualref.model.layout import MASKS, Encoding
from virtualref.model.stored import Attrs, split_path
from virtualref.model.values import is_text
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.read.selection import everything
from virtualref.server.arrays import check_dates, decoded, is_constant, is_time, noting
from virtualref.server.dap.names import identifier, with_identifiers
from virtualref.server.failures import ErrorReply
from virtualref.zarr_spec.elements import missing_element, stand_in_note, zarr_dtype
from virtualref.zarr_spec.metadata import STAND_IN

Hyperslab = tuple[range, ...]
SlabReader = Callable[[Hyperslab], np.ndarray]

# netCDF clients take DAP2's bytes and unsigned types for signed ones, so those are not used.
TYPES = {"i1": "Int16", "u1": "Int16", "i2": "Int16", "u2": "Int32", "i4": "Int32", "u4": "Float64"}
TYPES |= {"f4": "Float32", "f8": "Float64"}
# The netCDF library fetches all variables of up to 4,096 values in one request, which none of them may fail.
_SMALL_VALUES = 1 << 16
_SMALL_PIECES = 1 << 12
_UNSEEN_WIDTH = 256  # bytes, for text that is too much to look at
_INEXACT = "DAP2 has no 64-bit integers, and some of its values have no equal as a float"
_NA_IN_R = -(2**31)  # R's integers have no such number: those bits mean a missing value


class DapVariable(NamedTuple):
    name: str  # like the names in `dims` and `attrs`, an identifier
    type: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: Attrs
    read: SlabReader  # strings are read as bytes
    width: int = 0  # the most bytes in a string. The netCDF library cuts it there
    width_dim: str = ""  # its name for that axis


class Dataset(NamedTuple):
    variables: dict[str, DapVariable]
    attrs: Attrs
    left_out: dict[str, str]

    @classmethod
    def of(cls, root: Group, path: str, reader: Reader) -> "Dataset":
        """DAP2 has no groups, so each is a dataset, with the coordinates that it has from others."""
        group = root.subgroup(path)
        variables = dict[str, DapVariable]()
        left_out = {name: f"it is a group; add /{quote(name)} to this URL" for name in group.groups}
        arrays = dict(_inherited(root, group)) | dict(group.arrays)
        owners = {identifier(name): name for name in sorted(arrays, key=len)}  # the longer has gained no underscore
        known = {*arrays, *(dim for array in arrays.values() for dim in array.dims)}
        for name, array in arrays.items():
            try:
                if owners[identifier(name)] != name:
                    raise Unsupported("another variable has its name in DAP2")
                variables[identifier(name)] = _variable(array, reader, known)
            except Unsupported as reason:
                left_out[name] = str(reason)
        return cls(variables, with_identifiers(noting(group.attrs, left_out), known), left_out)


def _inherited(root: Group, group: Group) -> Iterator[tuple[str, VirtualArray]]:
    """Of each dimension for which all the group's variables have one and the same."""
    arrays = root.all_arrays()
    found = defaultdict[str, set[tuple[str, int]]](set)
    for array in group.arrays.values():
        for dim, length in zip(array.dims, array.shape, strict=True):
            found[dim].add((array.coordinates.get(dim, ""), length))
    for dim, ((path, length), *others) in found.items():
        one = arrays.get(path)
        if one and not others and is_index(path, one) and (one.dims, one.shape) == ((dim,), (length,)):
            yield dim, one


def _variable(source: VirtualArray, reader: Reader, known: Container[str]) -> DapVariable:
    """Convert an array. `known` has the names of the dataset's variables and dimensions."""
    if not all(source.shape):
        raise Unsupported("it is empty, and netCDF clients cannot read that through DAP2")
    check_dates(source, reader)
    presented = decoded(source)
    array = presented.array
    dtype = zarr_dtype(presented.array)
    attrs = with_identifiers(with_odd_attrs_renamed(array.attrs), known)
    name = identifier(split_path(array.name)[1])
    dims = tuple(map(identifier, array.dims))
    read = partial(presented.read, reader)
    variable = DapVariable(name, TYPES.get(dtype.str[1:], ""), dims, array.shape, attrs, read)
    if dtype.str[1:] == "i4":
        return _safe_for_r(variable, array)
    if variable.type:
        has_nan = dtype.kind == "f" and not is_index(array.name, array)
        return variable._replace(attrs={**attrs, **nan_as_missing(source, dtype)}) if has_nan else variable
    if is_wide(dtype):
        return _narrowed(variable, array)
    if (dtype.kind in "SU" or dtype.hasobject) and not stand_in_note(array):
        return _strings(variable, array)
    raise Unsupported(f"DAP2 has no type for {'sequences' if dtype.hasobject else array.dtype}")


def _is_small(array: VirtualArray) -> bool:
    return is_constant(array) or (math.prod(array.shape) <= _SMALL_VALUES and len(array.pieces) <= _SMALL_PIECES)


def _safe_for_r(variable: DapVariable, array: VirtualArray) -> DapVariable:
    """Give 32-bit integers as floats if R would take one for missing. Many values are checked as they are read."""
    with suppress(ReadError):  # the request for those values will say so
        if _is_small(array) and (variable.read(everything(array.shape)) == _NA_IN_R).any():
            return variable._replace(type="Float64")

    def read(box: Hyperslab) -> np.ndarray:
        values = variable.read(box)
        if (values == _NA_IN_R).any():
            raise _inexact(variable, f"it has the value {_NA_IN_R}, which R would take for a missing one")
        return values

    return variable._replace(read=read)


def _narrowed(variable: DapVariable, array: VirtualArray) -> DapVariable:
    """64-bit integers. Those that are too many to look at now are checked as they are read."""
    encoding = Encoding.from_attrs(variable.attrs) if is_time(variable.attrs) else None
    attrs: dict[str, Any] = {name: value for name, value in variable.attrs.items() if name not in MASKS}
    is_coarse = array.time_units is not None and array.time_units.unit in ("s", "ms") and len(array.pieces) > 1
    with suppress(ReadError):  # the request for those values will say so
        if _is_small(array) and not is_coarse:
            values = variable.read(everything(array.shape))
            if is_constant(array) and attrs.keys() == variable.attrs.keys() and np.abs(values + 0.0).max() < 2**31 - 1:
                return variable._replace(type="Int32")
            if _as_floats(values, encoding) is None:
                return _as_dates(variable, array, values, encoding)

    def read(box: Hyperslab) -> np.ndarray:
        if (floats := _as_floats(variable.read(box), encoding)) is None:
            raise _inexact(variable, _INEXACT)
        return floats

    attrs |= {} if is_index(array.name, array) else {"_FillValue": np.float64(np.nan)}
    return variable._replace(type="Float64", attrs=attrs, read=read)


def _as_floats(values: np.ndarray, times: Encoding | None) -> np.ndarray | None:
    """None unless that is exact."""
    floats = values.astype(np.float64)
    known = known_times(values, times) if times else np.True_
    return None if (rounded(values, floats) & known).any() else np.where(known, floats, np.nan)


def _as_dates(variable: DapVariable, array: VirtualArray, values: np.ndarray, times: Encoding | None) -> DapVariable:
    """Times that are too fine for a float become ISO 8601 text."""
    if not times or (dates := decode(values, times)).dtype.kind != "M":
        raise Unsupported(_INEXACT)
    text = np.asarray(np.datetime_as_string(dates), "S")
    attrs = {name: value for name, value in variable.attrs.items() if name not in times.attrs}
    attrs |= {"_Encoding": "utf-8", STAND_IN: "dates as text, since no float has their nanoseconds"}
    return variable._replace(type="String", attrs=attrs, read=lambda box: text[np.ix_(*box)], width=text.itemsize)


def _strings(variable: DapVariable, array: VirtualArray) -> DapVariable:
    """Like 64-bit integers, they are looked at now if they are few, and otherwise as they are read."""
    dtype = zarr_dtype(array)
    attrs = {name: one for name, one in variable.attrs.items() if name != "_FillValue"}
    if (missing := missing_element(array) or variable.attrs.get("_FillValue")) is not None:
        attrs["missing_value"] = missing
    attrs |= {"_Encoding": "utf-8"} if dtype.kind == "U" or is_text(dtype) else {}
    text = variable._replace(type="String", attrs=attrs, read=partial(_encoded, variable.read), width=dtype.itemsize)
    if dtype == "S1" and array.dims and not is_index(array.name, array):  # the client splits them again
        (*dims, dim) = variable.dims
        (*shape, length) = variable.shape
        text = text._replace(dims=tuple(dims), shape=tuple(shape), width=length, width_dim=dim)
        text = text._replace(read=lambda box: join_characters(variable.read((*box, range(length)))))
    text = text._replace(width=_UNSEEN_WIDTH) if dtype.hasobject else text
    # All processes must find one width. So where that depends on the values, a failure to read them is an error.
    with nullcontext() if dtype.hasobject else suppress(ReadError):
        if _is_small(array):
            values = text.read(everything(text.shape))
            text = text._replace(width=values.itemsize) if dtype.hasobject else text
            if fault := _fault(values, text.width):
                raise Unsupported(fault)

    def read(box: Hyperslab) -> np.ndarray:
        if fault := _fault(values := text.read(box), text.width):
            raise _inexact(text, fault)
        return values

    return text._replace(read=read)


def _encoded(read: SlabReader, box: Hyperslab) -> np.ndarray:
    values = read(box)
    items = [one.encode(errors="surrogateescape") if isinstance(one, str) else one for one in values.flat]
    return np.array(items, "S").reshape(values.shape)


def _fault(strings: np.ndarray, width: int) -> str:
    if strings.itemsize > width:
        return f"netCDF clients would cut its strings at {width} bytes"
    is_altered = any(b"\\" in one or b"\0" in one for one in strings.ravel().tolist())
    return "netCDF clients would alter its strings, which have a backslash or a NUL" if is_altered else ""


def _inexact(variable: DapVariable, cause: str) -> ErrorReply:
    return ErrorReply(HTTPStatus.NOT_IMPLEMENTED, f"Cannot give {variable.name}: {cause}. Read it as Zarr.")
