"""Converting variables to a form that a client reads correctly without knowing xarray's conventions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from virtualref.adapters.hierarchy import ZarrArraySpec
from virtualref.adapters.netcdf_types import as_numbers, enum_attrs
from virtualref.adapters.times import check_times, time_encodings
from virtualref.errors import ExportError, Unsupported
from virtualref.model.cf import calendar_of, is_wide
from virtualref.model.layout import Encoding, packing_of
from virtualref.model.stored import Attrs
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader

LEFT_OUT = "virtualref_left_out"  # the attribute of a group that says which of its members a protocol cannot serve


def with_units_on_time_bounds(group: Group) -> Group:
    """Return a dataset in which time bounds state their own units.

    In CF they take those from their coordinate, which a protocol may have to convert or leave out.
    """
    arrays = dict(group.arrays)
    for name, encoding in time_encodings(arrays).items():
        inherited = encoding.attrs if encoding else {}
        arrays[name] = replace(arrays[name], attrs={**inherited, **arrays[name].attrs})
    groups = {name: with_units_on_time_bounds(child) for name, child in group.groups.items()}
    return replace(group, arrays=arrays, groups=groups)


def unpacked_spec(array: VirtualArray) -> ZarrArraySpec:
    """Describe an array as unpacked values with NaN for missing ones, as xarray gives it. Times stay numbers."""
    packing = packing_of(array.attrs)
    is_64_bit_time = is_wide(array.dtype) and is_time(array.attrs)  # floats could not hold it
    if array.dtype.kind in "biuf" and packing and not is_64_bit_time:
        return ZarrArraySpec.unpacked(array, packing)
    return ZarrArraySpec(array, array, Encoding())


def check_dates(array: VirtualArray, reader: Reader) -> None:
    """Raise Unsupported if clients would misread the array's dates. This may read it."""
    try:
        check_times(array, reader)
    except ExportError:
        raise Unsupported("clients would misread some of its dates, which are missing or too fine") from None


def portable_spec(array: VirtualArray) -> ZarrArraySpec:
    """Describe an array as unpacked values of a type that every language has."""
    spec = unpacked_spec(array)
    dtype, type_attrs = as_numbers(spec.array.dtype)
    return as_type(spec, dtype, {**enum_attrs(array.dtype), **spec.array.attrs, **type_attrs})


def as_type(spec: ZarrArraySpec, dtype: np.dtype, attrs: Attrs) -> ZarrArraySpec:
    """Return a description under which the same values are served with another type and other attributes."""
    return replace(spec, array=replace(spec.array, dtype=dtype, attrs=attrs))


def is_constant(array: VirtualArray) -> bool:
    """Return whether the catalog holds all the array's values itself, so that every process sees the same."""
    return len(array.pieces) == 1 and array.pieces[0].stored.is_by_value


def is_time(attrs: Attrs) -> bool:
    """Return whether a variable with these attributes holds dates."""
    return calendar_of(Encoding.from_attrs(attrs)) is not None


def with_left_out_note(attrs: Attrs, left_out: Mapping[str, str]) -> Attrs:
    """Return a group's attributes with a note of the members that are not served. `left_out` has the reason by name."""
    lines = [f"{name}: {reason}" for name, reason in left_out.items()]
    return {**attrs, LEFT_OUT: "\n".join(lines)} if lines else attrs
