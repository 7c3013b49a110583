"""Types and attributes as netCDF has them, for netCDF copies and for the clients of the OPeNDAP server."""

import json
from typing import Any

import numpy as np

from virtualref.model.stored import Attrs
from virtualref.model.times import NAT
from virtualref.model.virtual import VirtualArray
from virtualref.zarr_spec.elements import plain

# netCDF keeps its own structure under these names.
_RESERVED = (
    "CLASS",
    "DIMENSION_LIST",
    "NAME",
    "REFERENCE_LIST",
    "_ARRAY_DIMENSIONS",
    "_Codecs",
    "_Format",
    "_IsNetcdf4",
    "_NCProperties",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
    "_SuperblockVersion",
    "_nc3_strict",
    "_nczarr_attr",
)
_TIME_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_SUBSTITUTE_TYPES = {"b1": "i1", "f2": "f4"}  # netCDF has no booleans and no half floats


def as_numbers(dtype: np.dtype) -> tuple[np.dtype, Attrs]:
    """Return the type that netCDF stores in place of a dtype, and the attributes that say what the numbers mean.

    Booleans, times and half floats need another type. Any other dtype is returned as it is, without attributes.
    """
    if dtype.kind == "b":
        return np.dtype("i1"), {"dtype": "bool"}
    unit = _TIME_UNITS.get(np.datetime_data(dtype)[0]) if dtype.kind in "mM" else None
    if unit and dtype.kind == "M":
        attrs = {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian", "_FillValue": NAT}
        return np.dtype("i8"), attrs
    if unit:
        return np.dtype("i8"), {"units": unit, "dtype": "timedelta64[ns]", "_FillValue": NAT}
    if dtype.kind == "f" and dtype.itemsize == 2:
        return np.dtype("f4"), {}
    return dtype, {}


def nan_as_missing(source: VirtualArray, dtype: np.dtype) -> Attrs:
    """Return the attribute that tells netCDF clients that NaN is missing, for an array that they get as floats.

    Without a `_FillValue`, they also take netCDF's default fill for missing. Any `_FillValue` would unmask that, so
    `missing_value` is used instead wherever a source file may have no `_FillValue`.
    """
    may_have_default_fill = source.dtype.kind == "f" and "_FillValue" not in source.attrs
    return {"missing_value" if may_have_default_fill else "_FillValue": dtype.type(np.nan)}


def enum_attrs(dtype: np.dtype) -> Attrs:
    """Return the CF flag attributes that list the members of an enum. Any other dtype has none."""
    members = dict(dtype.metadata or ()).get("enum")
    if not members:
        return {}
    meanings = " ".join("_".join(name.split()) for name in members)
    return {"flag_values": np.array(list(members.values()), dtype.str), "flag_meanings": meanings}


def as_attributes(attrs: Attrs) -> dict[str, Any]:
    """Convert attributes to names and values that netCDF can store.

    A reserved name gains an underscore. A value that is neither text nor numbers, nor a flat list of either, becomes
    JSON text.
    """
    return {_escape_name(name): _convert_value(value) for name, value in attrs.items()}


def _escape_name(name: str) -> str:
    """Add an underscore to a reserved name. One that already has some gains another, so that no two names collide."""
    return f"{name}_" if name.rstrip("_") in _RESERVED else name


def _convert_value(value: Any) -> Any:
    """Convert an attribute's value to text, a list of texts, or a numpy array of numbers."""
    if isinstance(value, str | bytes):
        return plain(value)
    if not _is_mixed_or_nested(value):
        array = np.asarray(value)
        if array.ndim <= 1 and array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
            native_type = array.dtype.str[1:]  # without the byte order
            return array.astype(_SUBSTITUTE_TYPES.get(native_type, native_type))
    as_json = plain(value)
    if isinstance(as_json, list) and as_json and all(isinstance(entry, str) for entry in as_json):
        return as_json
    return json.dumps(as_json)


def _is_mixed_or_nested(value: Any) -> bool:
    """Return whether a value is a list that holds other lists, or holds both text and other things."""
    if not isinstance(value, list | tuple):
        return False
    is_mixed = len({type(entry) is str for entry in value}) > 1
    return is_mixed or any(np.ndim(entry) for entry in value)
