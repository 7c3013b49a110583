"""Converting a group to DAP2's types. Each variable is converted exactly, or is left out with a note."""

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
from virtualref.errors import ReadError, Unsupported, explain
from virtualref.model.cf import decode, is_wide, join_characters, known_times, rounded, with_odd_attrs_renamed
from virtualref.model.dimensions import is_index
from virtualref.model.layout import MASKS, Encoding
from virtualref.model.stored import Attrs, split_path
from virtualref.model.values import is_text
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.read.selection import everything
from virtualref.server.arrays import check_dates, is_constant, is_time, portable_spec, with_left_out_note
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
_UNSEEN_WIDTH = 256  # in bytes; the width that is declared for strings that are too many to read in advance
_INEXACT = "DAP2 has no 64-bit integers, and some of its values have no equal as a float"
_NA_IN_R = -(2**31)  # R's integers have no such number: those bits mean a missing value


class DapVariable(NamedTuple):
    """A variable as DAP2 describes it, with a function that reads a part of it."""

    name: str  # a DAP2 identifier, as are the names in `dims` and `attrs`
    type: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: Attrs
    read: SlabReader  # strings are read as bytes
    width: int = 0  # the most bytes in a string. The netCDF library cuts it there
    width_dim: str = ""  # the name that the netCDF library gives to the axis of a string's characters


class DapDataset(NamedTuple):
    """The variables of one group by identifier, its attributes, and the reason why each other member is left out."""

    variables: dict[str, DapVariable]
    attrs: Attrs
    left_out: dict[str, str]

    @classmethod
    def of(cls, root: Group, path: str, reader: Reader) -> "DapDataset":
        """Convert the group at `path`.

        DAP2 has no groups, so each is a dataset of its own, which includes the coordinates that it takes from others.
        """
        group = root.subgroup(path)
        variables: dict[str, DapVariable] = {}
        left_out = {name: f"it is a group; add /{quote(name)} to this URL" for name in group.groups}
        arrays = dict(_inherited_coordinates(root, group)) | dict(group.arrays)
        # Where two names have one identifier, the longer keeps it, since that one has gained no underscore.
        owners = {identifier(name): name for name in sorted(arrays, key=len)}
        known = {*arrays, *(dim for array in arrays.values() for dim in array.dims)}
        for name, array in arrays.items():
            try:
                if owners[identifier(name)] != name:
                    raise Unsupported("another variable has its name in DAP2")
                variables[identifier(name)] = _convert_array(array, reader, known)
            except Unsupported as reason:
                left_out[name] = explain(reason)
        return cls(variables, with_identifiers(with_left_out_note(group.attrs, left_out), known), left_out)


def _inherited_coordinates(root: Group, group: Group) -> Iterator[tuple[str, VirtualArray]]:
    """Yield each dimension of a group with its coordinate, if all the group's variables have the same one for it."""
    arrays = root.all_arrays()
    uses: dict[str, set[tuple[str, int]]] = defaultdict(set)  # by dimension, the coordinates' paths with the lengths
    for array in group.arrays.values():
        for dim, length in zip(array.dims, array.shape, strict=True):
            uses[dim].add((array.coordinates.get(dim, ""), length))
    for dim, distinct in uses.items():
        if len(distinct) > 1:
            continue
        path, length = distinct.pop()
        coordinate = arrays.get(path)
        if coordinate and is_index(path, coordinate) and coordinate.dims == (dim,) and coordinate.shape == (length,):
            yield dim, coordinate


def _convert_array(source: VirtualArray, reader: Reader, known: Container[str]) -> DapVariable:
    """Convert an array to a DAP2 variable, or raise Unsupported.

    `known` has the names of the dataset's variables and dimensions, which its attributes may refer to.
    """
    if not all(source.shape):
        raise Unsupported("it is empty, and netCDF clients cannot read that through DAP2")
    check_dates(source, reader)
    spec = portable_spec(source)
    array = spec.array
    dtype = zarr_dtype(spec.array)
    attrs = with_identifiers(with_odd_attrs_renamed(array.attrs), known)
    name = identifier(split_path(array.name)[1])
    dims = tuple(map(identifier, array.dims))
    read = partial(spec.read, reader)
    variable = DapVariable(name, TYPES.get(dtype.str[1:], ""), dims, array.shape, attrs, read)
    if dtype.str[1:] == "i4":
        return _convert_int32(variable, array)
    if variable.type:
        if dtype.kind == "f" and not is_index(array.name, array):
            return variable._replace(attrs={**attrs, **nan_as_missing(source, dtype)})
        return variable
    if is_wide(dtype):
        return _convert_int64(variable, array)
    if (dtype.kind in "SU" or dtype.hasobject) and not stand_in_note(array):
        return _convert_strings(variable, array)
    raise Unsupported(f"DAP2 has no type for {'sequences' if dtype.hasobject else array.dtype}")


def _is_small(array: VirtualArray) -> bool:
    """Return whether an array is cheap enough to read whole, in order to choose its DAP2 type."""
    return is_constant(array) or (math.prod(array.shape) <= _SMALL_VALUES and len(array.pieces) <= _SMALL_PIECES)


def _convert_int32(variable: DapVariable, array: VirtualArray) -> DapVariable:
    """Serve 32-bit integers so that R takes none of them for a missing value.

    A small array that has R's missing value becomes floats. A large one is checked as it is read.
    """
    with suppress(ReadError):  # the request for those values will say so
        if _is_small(array) and (variable.read(everything(array.shape)) == _NA_IN_R).any():
            return variable._replace(type="Float64")

    def read(box: Hyperslab) -> np.ndarray:
        values = variable.read(box)
        if (values == _NA_IN_R).any():
            raise _inexact_error(variable, f"it has the value {_NA_IN_R}, which R would take for a missing one")
        return values

    return variable._replace(read=read)


def _convert_int64(variable: DapVariable, array: VirtualArray) -> DapVariable:
    """Serve 64-bit integers, which DAP2 does not have, as 32-bit integers, floats or dates in text.

    The values of a small array decide which. A large one becomes floats, and is checked as it is read.
    """
    encoding = Encoding.from_attrs(variable.attrs) if is_time(variable.attrs) else None
    attrs: dict[str, Any] = {name: value for name, value in variable.attrs.items() if name not in MASKS}
    is_coarse = array.time_units is not None and array.time_units.unit in ("s", "ms") and len(array.pieces) > 1
    with suppress(ReadError):  # the request for those values will say so
        if _is_small(array) and not is_coarse:
            values = variable.read(everything(array.shape))
            has_mask = attrs.keys() != variable.attrs.keys()
            if is_constant(array) and not has_mask and np.abs(values.astype(float)).max() < 2**31 - 1:
                return variable._replace(type="Int32")
            if _as_floats(values, encoding) is None:
                return _as_dates(variable, array, values, encoding)

    def read(box: Hyperslab) -> np.ndarray:
        floats = _as_floats(variable.read(box), encoding)
        if floats is None:
            raise _inexact_error(variable, _INEXACT)
        return floats

    if not is_index(array.name, array):
        attrs["_FillValue"] = np.float64(np.nan)
    return variable._replace(type="Float64", attrs=attrs, read=read)


def _as_floats(values: np.ndarray, times: Encoding | None) -> np.ndarray | None:
    """Convert integers to floats, with NaN for missing times. Return None if a value would be rounded."""
    floats = values.astype(np.float64)
    known = known_times(values, times) if times else np.True_
    if (rounded(values, floats) & known).any():
        return None
    return np.where(known, floats, np.nan)


def _as_dates(variable: DapVariable, array: VirtualArray, values: np.ndarray, times: Encoding | None) -> DapVariable:
    """Serve times that are too fine for a float as ISO 8601 text. Raise Unsupported for values that are not times."""
    if not times:
        raise Unsupported(_INEXACT)
    dates = decode(values, times)
    if dates.dtype.kind != "M":
        raise Unsupported(_INEXACT)
    text = np.asarray(np.datetime_as_string(dates), "S")
    attrs = {name: value for name, value in variable.attrs.items() if name not in times.attrs}
    attrs |= {"_Encoding": "utf-8", STAND_IN: "dates as text, since no float has their nanoseconds"}
    return variable._replace(type="String", attrs=attrs, read=lambda box: text[np.ix_(*box)], width=text.itemsize)


def _convert_strings(variable: DapVariable, array: VirtualArray) -> DapVariable:
    """Serve an array of text as DAP2 strings.

    Strings that netCDF clients would change are not served. That is checked now if the array is small, and otherwise
    as it is read.
    """
    has_fixed_width = not zarr_dtype(array).hasobject
    strings = _as_strings(variable, array)
    # All processes must find the same width. So where that depends on the values, a failure to read them is an error.
    with suppress(ReadError) if has_fixed_width else nullcontext():
        if _is_small(array):
            values = strings.read(everything(strings.shape))
            if not has_fixed_width:
                strings = strings._replace(width=values.itemsize)
            if reason := _why_strings_change(values, strings.width):
                raise Unsupported(reason)

    def read(box: Hyperslab) -> np.ndarray:
        values = strings.read(box)
        if reason := _why_strings_change(values, strings.width):
            raise _inexact_error(strings, reason)
        return values

    return strings._replace(read=read)


def _as_strings(variable: DapVariable, array: VirtualArray) -> DapVariable:
    """Describe an array of text as DAP2 strings, without reading it. An axis of single characters is joined."""
    dtype = zarr_dtype(array)
    attrs = {name: value for name, value in variable.attrs.items() if name != "_FillValue"}
    missing = missing_element(array) or variable.attrs.get("_FillValue")
    if missing is not None:
        attrs["missing_value"] = missing
    if dtype.kind == "U" or is_text(dtype):
        attrs["_Encoding"] = "utf-8"
    width = _UNSEEN_WIDTH if dtype.hasobject else dtype.itemsize
    strings = variable._replace(type="String", attrs=attrs, read=partial(_read_as_bytes, variable.read), width=width)
    if dtype != "S1" or not array.dims or is_index(array.name, array):
        return strings

    length = variable.shape[-1]

    def read_joined(box: Hyperslab) -> np.ndarray:
        return join_characters(variable.read((*box, range(length))))

    # The client splits the strings into characters again, along `width_dim`.
    return strings._replace(
        dims=variable.dims[:-1], shape=variable.shape[:-1], width=length, width_dim=variable.dims[-1], read=read_joined
    )


def _read_as_bytes(read: SlabReader, box: Hyperslab) -> np.ndarray:
    """Read a part of an array of text, and return it as byte strings in UTF-8."""
    values = read(box)
    items = [item.encode(errors="surrogateescape") if isinstance(item, str) else item for item in values.flat]
    return np.array(items, "S").reshape(values.shape)


def _why_strings_change(strings: np.ndarray, width: int) -> str:
    """Return why netCDF clients would not show these strings as they are, or "" if they would."""
    if strings.itemsize > width:
        return f"netCDF clients would cut its strings at {width} bytes"
    if any(b"\\" in text or b"\0" in text for text in strings.ravel().tolist()):
        return "netCDF clients would alter its strings, which have a backslash or a NUL"
    return ""


def _inexact_error(variable: DapVariable, cause: str) -> ErrorReply:
    """Return the error for values that were asked for, but that DAP2 cannot give exactly."""
    return ErrorReply(HTTPStatus.NOT_IMPLEMENTED, f"Cannot give {variable.name}: {cause}. Read it as Zarr.")
