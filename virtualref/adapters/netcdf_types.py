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
_TIME_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_TIME_UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def as_numbers(dtype: np.dtype) -> tuple[np.dtype, Attrs]:
    """The type that stands for booleans, times or half floats, and the attributes that say so. Others stay."""
    if dtype.kind == "b":
        return np.dtype("i1"), {"dtype": "bool"}
    if dtype.kind in "mM" and (unit := _TIME_UNITS.get(np.datetime_data(dtype)[0])):
        since = {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
        attrs = since if dtype.kind == "M" else {"units": unit, "dtype": "timedelta64[ns]"}
        return np.dtype("i8"), {**attrs, "_FillValue": NAT}
    return np.dtype("f4") if dtype.kind == "f" and dtype.itemsize == 2 else dtype, {}


def nan_as_missing(source: VirtualArray, dtype: np.dtype) -> Attrs:
    """Return the attribute that tells netCDF clients that NaN is missing, for an array that they get as floats.

    Without a `_FillValue`, they also take netCDF's default fill for missing. Any `_FillValue` would unmask that, so
    `missing_value` stands in for it wherever one of the files may lack it.
    """
    may_have_default_fill = source.dtype.kind == "f" and "_FillValue" not in source.attrs
    return {"missing_value" if may_have_default_fill else "_FillValue": dtype.type(np.nan)}


def enum_attrs(dtype: np.dtype) -> Attrs:
    members = dict(dtype.metadata or ()).get("enum")
    if not members:
        return {}
    meanings = " ".join("_".join(name.split()) for name in members)
    return {"flag_values": np.array(list(members.values()), dtype.str), "flag_meanings": meanings}


def as_attributes(attrs: Attrs) -> dict[str, Any]:
    """What is neither text nor a list of numbers becomes JSON text, and a reserved name gains an underscore."""

    def allowed(name: str) -> str:
        return name + "_" * (name.rstrip("_") in _RESERVED)

    return {allowed(name): _attribute(value) for name, value in attrs.items()}


def _attribute(value: Any) -> Any:
    if isinstance(value, str | bytes):
        return plain(value)
    is_mixed = isinstance(value, list | tuple) and len({type(item) is str for item in value}) > 1
    is_nested = isinstance(value, list | tuple) and any(np.ndim(item) for item in value)
    array = np.empty((), object) if is_mixed or is_nested else np.asarray(value)
    if array.ndim <= 1 and array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return array.astype({"b1": "i1", "f2": "f4"}.get(array.dtype.str[1:], array.dtype.str[1:]))
    items = plain(value)
    return (
        items if isinstance(items, list) and items and all(isinstance(one, str) for one in items) else json.dumps(items)
    )
