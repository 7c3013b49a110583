"""Variables and attributes in the types that netCDF has, such that xarray reads the same values back."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import ExportError
from virtualref.model.layout import Encoding
from virtualref.model.stored import Attrs
from virtualref.model.times import NAT
from virtualref.model.values import is_text
from virtualref.model.virtual import VirtualArray
from virtualref.views.hierarchy import Presented
from virtualref.zarr_spec.elements import missing_element, plain, stand_in_note, zarr_dtype

# netCDF keeps its own structure under these names.
_RESERVED = (
    "CLASS",
    "DIMENSION_LIST",
    "NAME",
    "REFERENCE_LIST",
    "_NCProperties",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
    "_nc3_strict",
)
_TIME_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_TIME_UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


class Variable(NamedTuple):
    presented: Presented
    dtype: Any  # in the file; `str` for text
    characters: int  # the length of a last axis that holds the characters of byte strings, or 0
    fill: Any
    attrs: Attrs

    @classmethod
    def of(cls, array: VirtualArray) -> "Variable":
        """Raises ExportError for a type that netCDF lacks."""
        attrs, dtype, characters = dict(array.attrs), array.dtype, 0
        if dtype.kind == "b":
            dtype, attrs["dtype"] = np.dtype("i1"), "bool"
        elif dtype.kind in "mM" and (unit := _TIME_UNITS.get(np.datetime_data(dtype)[0])):
            since = {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
            attrs |= since if dtype.kind == "M" else {"units": unit, "dtype": "timedelta64[ns]"}
            dtype, attrs["_FillValue"] = np.dtype("i8"), NAT
        elif dtype.kind == "f" and dtype.itemsize == 2:
            dtype = np.dtype("f4")
        elif dtype.kind == "U" or (dtype.hasobject and is_text(zarr_dtype(array)) and not stand_in_note(array)):
            missing = missing_element(array) or attrs.get("_FillValue")
            return cls(Presented(array, array, Encoding()), str, 0, missing, _without_fill(attrs))
        elif dtype.kind not in "iufS" or (dtype.kind == "f" and dtype.itemsize > 8):
            held = "byte strings with gaps, or sequences" if dtype.hasobject else dtype
            raise ExportError(
                f"cannot write {array.name!r} as netCDF: it holds {held}, which netCDF has no plain type for. "
                "Pick the other variables (--variables), or copy it with materialize."
            )
        attrs = {**_enum_attrs(dtype), **attrs}
        stored = np.dtype(dtype.str).newbyteorder("<")
        if stored.kind == "S" and (stored.itemsize > 1 or array.common_type is not None):  # else it has that axis
            characters = stored.itemsize
        fill = _fill(attrs.get("_FillValue", missing_element(array)), stored)
        presented = Presented(array, replace(array, dtype=np.dtype(dtype.str)), Encoding())
        return cls(presented, np.dtype("S1") if characters else stored, characters, fill, _without_fill(attrs))


def _enum_attrs(dtype: np.dtype) -> Attrs:
    members = dict(dtype.metadata or ()).get("enum")
    if not members:
        return {}
    meanings = " ".join("_".join(name.split()) for name in members)
    return {"flag_values": np.array(list(members.values()), dtype.str), "flag_meanings": meanings}


def _fill(value: Any, dtype: np.dtype) -> Any:
    """netCDF wants it in the variable's type. One that the type cannot hold masks nothing."""
    if value is None or np.size(value) != 1 or (dtype.kind == "S") != (np.asarray(value).dtype.kind in "SU"):
        return None
    with np.errstate(all="ignore"):
        value = np.ravel(value)[0]
        cast = np.asarray(value).astype(dtype)[()]
    is_too_long = dtype.kind == "S" and dtype.itemsize > 1
    return cast if (cast == value or cast != cast) and not is_too_long else None


def _without_fill(attrs: Attrs) -> Attrs:
    return as_attributes({name: value for name, value in attrs.items() if name != "_FillValue"})


def as_attributes(attrs: Attrs) -> dict[str, Any]:
    """What is neither text nor a list of numbers becomes JSON text, and a reserved name gains an underscore."""
    return {name + "_" * (name in _RESERVED): _attribute(value) for name, value in attrs.items()}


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
