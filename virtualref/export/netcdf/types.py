"""Variables and attributes in the types that netCDF has, such that xarray reads the same values back."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.adapters.hierarchy import ZarrArraySpec
from virtualref.adapters.netcdf_types import as_attributes, as_numbers, enum_attrs, nan_as_missing
from virtualref.errors import ExportError
from virtualref.model.layout import Encoding, packing_of
from virtualref.model.stored import Attrs
from virtualref.model.values import is_text
from virtualref.model.virtual import VirtualArray
from virtualref.zarr_spec.elements import missing_element, stand_in_note, zarr_dtype

_WAYS = "copy it with materialize", "read it with to_xarray()"


class NetCDFVariable(NamedTuple):
    presented: ZarrArraySpec
    dtype: Any  # in the file; `str` for text
    characters: int  # the length of a last axis that holds the characters of byte strings, or 0
    fill: Any
    attrs: Attrs

    @classmethod
    def of(cls, array: VirtualArray) -> "NetCDFVariable":
        """Raises ExportError for a type that netCDF lacks."""
        presented = _storable(array)
        dtype, more = as_numbers(presented.array.dtype)
        attrs = {**presented.array.attrs, **more}
        characters = 0
        if dtype.kind == "U" or (dtype.hasobject and is_text(zarr_dtype(array)) and not stand_in_note(array)):
            missing = missing_element(array) or attrs.get("_FillValue")
            return cls(ZarrArraySpec(array, array, Encoding()), str, 0, missing, _without_fill(attrs))
        if dtype.kind not in "iufS" or (dtype.kind == "f" and dtype.itemsize > 8):
            is_bytes = dtype.hasobject and not stand_in_note(array)
            held = "byte strings that some files lack, or that are not UTF-8" if is_bytes else "sequences or records"
            raise ExportError(
                f"cannot write {array.name!r} as netCDF: it holds {held if dtype.hasobject else dtype}, which netCDF "
                f"has no plain type for. Pick the other variables (--variables), or {_WAYS[is_bytes]}."
            )
        attrs = {**enum_attrs(dtype), **attrs}
        stored = np.dtype(dtype.str).newbyteorder("<")
        if stored.kind == "S" and (stored.itemsize > 1 or array.common_type is not None):  # else it has that axis
            characters = stored.itemsize
        if stored.kind == "f" and (array.common_type is not None or presented.packing):
            attrs = {**nan_as_missing(array, stored), **attrs}
        given = attrs.get("_FillValue", None if stored.kind == "f" else missing_element(array))
        fill = _fill(given, element := np.dtype("S1") if characters else stored)
        if given is not None and fill is None and np.asarray(given).dtype.kind == "S" == stored.kind:
            raise ExportError(
                f"cannot write {array.name!r} as netCDF, where the fill of characters is one character, and not "
                f"{given!r}. Pick the other variables (--variables), or {_WAYS[True]}."
            )
        presented = replace(presented, array=replace(array, dtype=np.dtype(dtype.str)))
        return cls(presented, element, characters, fill, _without_fill(attrs))


def _storable(array: VirtualArray) -> ZarrArraySpec:
    """Numbers go decoded where netCDF has no such type for their packing or their fill as the files have."""
    packing = packing_of(array.attrs)
    if not packing or array.dtype.kind not in "biuf":
        return ZarrArraySpec(array, array, Encoding())
    types = {array.dtype, *(np.asarray(value).dtype for value in packing.values())}
    has_odd_fill = "_FillValue" in packing and _fill(packing["_FillValue"], array.dtype) is None
    if not (has_odd_fill or types & {np.dtype("f2"), np.dtype(bool)}):
        return ZarrArraySpec(array, array, Encoding())
    unpacked = ZarrArraySpec.unpacked(array, packing)
    return (
        replace(unpacked, array=replace(unpacked.array, dtype=np.dtype("f4")))
        if unpacked.array.dtype.hasobject
        else unpacked
    )


def _fill(value: Any, dtype: np.dtype) -> Any:
    """netCDF wants it in the variable's type. None if that cannot hold it."""
    if value is None or np.size(value) != 1 or (dtype.kind == "S") != (np.asarray(value).dtype.kind in "SU"):
        return None
    with np.errstate(all="ignore"):
        value = np.ravel(value)[0]
        cast = np.asarray(value).astype(dtype)[()]
    return cast if cast == value or cast != cast else None


def _without_fill(attrs: Attrs) -> Attrs:
    return as_attributes({name: value for name, value in attrs.items() if name != "_FillValue"})
