"""Variables in the types that netCDF has, such that xarray reads the same values back."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.adapters.hierarchy import ZarrArraySpec
from virtualref.adapters.netcdf_types import as_attributes, as_numbers, enum_attrs, nan_as_missing
from virtualref.errors import ExportError, Remedy
from virtualref.export.remedies import COPY_THE_DATA, PICK_OTHER_VARIABLES
from virtualref.model.layout import Encoding, packing_of
from virtualref.model.stored import Attrs
from virtualref.model.values import is_text
from virtualref.model.virtual import VirtualArray
from virtualref.zarr_spec.elements import missing_element, stand_in_note, zarr_dtype

_READ_WITH_XARRAY = Remedy("Read the variable in Python, with to_xarray().")


class NetCDFVariable(NamedTuple):
    """A variable as a netCDF file stores it."""

    spec: ZarrArraySpec  # how the dataset's values become the stored elements
    dtype: Any  # the numpy type in the file, or `str` for text
    characters: int  # the length of a last axis that holds the characters of byte strings, or 0
    fill: Any  # the value of `_FillValue`, or None
    attrs: Attrs  # all the other attributes

    @classmethod
    def of(cls, array: VirtualArray) -> "NetCDFVariable":
        """Choose how netCDF stores an array. Raise ExportError if it has no type for the values or for their fill."""
        spec = _storable_spec(array)
        dtype, type_attrs = as_numbers(spec.array.dtype)
        attrs = {**spec.array.attrs, **type_attrs}
        if dtype.kind == "U" or (dtype.hasobject and is_text(zarr_dtype(array)) and not stand_in_note(array)):
            missing = missing_element(array) or attrs.get("_FillValue")
            return cls(_unchanged(array), dtype=str, characters=0, fill=missing, attrs=_without_fill(attrs))
        is_long_double = dtype.kind == "f" and dtype.itemsize > 8
        if dtype.kind not in "iufS" or is_long_double:
            raise _no_type_error(array, dtype)

        attrs = {**enum_attrs(dtype), **attrs}
        stored = np.dtype(dtype.str).newbyteorder("<")
        # A char array that is not decoded has its axis of characters already.
        needs_character_axis = stored.kind == "S" and (stored.itemsize > 1 or array.common_type is not None)
        characters = stored.itemsize if needs_character_axis else 0
        element = np.dtype("S1") if characters else stored
        if stored.kind == "f" and (array.common_type is not None or spec.packing):
            attrs = {**nan_as_missing(array, stored), **attrs}

        default_fill = None if stored.kind == "f" else missing_element(array)
        wanted_fill = attrs.get("_FillValue", default_fill)
        fill = _cast_fill(wanted_fill, element)
        is_fill_lost = wanted_fill is not None and fill is None
        if is_fill_lost and stored.kind == "S" and np.asarray(wanted_fill).dtype.kind == "S":
            raise ExportError(
                f"cannot write {array.name!r} as netCDF, where the fill of characters is one character, and not "
                f"{wanted_fill!r}.",
                facts={"variable": array.name},
                remedies=[PICK_OTHER_VARIABLES, _READ_WITH_XARRAY],
            )
        spec = replace(spec, array=replace(array, dtype=np.dtype(dtype.str)))
        return cls(spec, dtype=element, characters=characters, fill=fill, attrs=_without_fill(attrs))


def _no_type_error(array: VirtualArray, dtype: np.dtype) -> ExportError:
    """Return the error for an array whose values have a type that netCDF does not have."""
    remedy = COPY_THE_DATA
    if not dtype.hasobject:
        contents = str(dtype)
    elif stand_in_note(array):
        contents = "sequences or records"
    else:
        contents = "byte strings that are missing from some files, or that are not UTF-8"
        remedy = _READ_WITH_XARRAY
    return ExportError(
        f"cannot write {array.name!r} as netCDF: it holds {contents}, which netCDF has no plain type for.",
        facts={"variable": array.name},
        remedies=[remedy, PICK_OTHER_VARIABLES],
    )


def _unchanged(array: VirtualArray) -> ZarrArraySpec:
    """Return the spec that stores an array's values as they are."""
    return ZarrArraySpec(array, array, Encoding())


def _storable_spec(array: VirtualArray) -> ZarrArraySpec:
    """Return how an array is stored. Numbers are unpacked if netCDF has no type for their packing or their fill."""
    packing = packing_of(array.attrs)
    if not packing or array.dtype.kind not in "biuf":
        return _unchanged(array)
    types = {array.dtype, *(np.asarray(value).dtype for value in packing.values())}
    has_unsupported_type = bool(types & {np.dtype("f2"), np.dtype(bool)})
    has_unsupported_fill = "_FillValue" in packing and _cast_fill(packing["_FillValue"], array.dtype) is None
    if not (has_unsupported_type or has_unsupported_fill):
        return _unchanged(array)
    unpacked = ZarrArraySpec.unpacked(array, packing)
    if unpacked.array.dtype.hasobject:
        return replace(unpacked, array=replace(unpacked.array, dtype=np.dtype("f4")))
    return unpacked


def _cast_fill(value: Any, dtype: np.dtype) -> Any:
    """Return a fill value in the variable's type, as netCDF requires, or None if that type cannot hold it."""
    if value is None or np.size(value) != 1:
        return None
    is_textual = np.asarray(value).dtype.kind in "SU"
    if is_textual != (dtype.kind == "S"):
        return None
    with np.errstate(all="ignore"):
        value = np.ravel(value)[0]
        cast = np.asarray(value).astype(dtype)[()]
    is_nan = cast != cast
    return cast if cast == value or is_nan else None


def _without_fill(attrs: Attrs) -> Attrs:
    """Return attributes in netCDF's types, without `_FillValue`, which is set when the variable is created."""
    return as_attributes({name: value for name, value in attrs.items() if name != "_FillValue"})
