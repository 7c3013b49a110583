"""Variables in a form that a client reads rightly without knowing xarray's conventions."""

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

LEFT_OUT = "virtualref_left_out"  # the attribute of a group that says what a route cannot give of it


def with_own_units(group: Group) -> Group:
    """Time bounds take their units from their coordinate, which a route may convert or leave out."""
    arrays = dict(group.arrays)
    for name, encoding in time_encodings(arrays).items():
        arrays[name] = replace(arrays[name], attrs={**(encoding.attrs if encoding else {}), **arrays[name].attrs})
    return replace(group, arrays=arrays, groups={name: with_own_units(one) for name, one in group.groups.items()})


def unpacked(array: VirtualArray) -> ZarrArraySpec:
    """With NaN for what is missing, as xarray gives it; but times stay numbers."""
    packing = packing_of(array.attrs)
    if array.dtype.kind in "biuf" and packing and not (is_wide(array.dtype) and is_time(array.attrs)):
        return ZarrArraySpec.unpacked(array, packing)
    return ZarrArraySpec(array, array, Encoding())


def check_dates(array: VirtualArray, reader: Reader) -> None:
    """Raise Unsupported if clients would misread the array's dates. This may read it."""
    try:
        check_times(array, reader)
    except ExportError:
        raise Unsupported("clients would misread some of its dates, which are missing or too fine") from None


def decoded(array: VirtualArray) -> ZarrArraySpec:
    """Return the array unpacked, and in a type that every language has."""
    presented = unpacked(array)
    dtype, more = as_numbers(presented.array.dtype)
    return as_type(presented, dtype, {**enum_attrs(array.dtype), **presented.array.attrs, **more})


def as_type(presented: ZarrArraySpec, dtype: np.dtype, attrs: Attrs) -> ZarrArraySpec:
    return replace(presented, array=replace(presented.array, dtype=dtype, attrs=attrs))


def is_constant(array: VirtualArray) -> bool:
    """Tell whether the catalog holds all the array's values itself, so that every process sees the same."""
    return len(array.pieces) == 1 and array.pieces[0].stored.is_by_value


def is_time(attrs: Attrs) -> bool:
    return calendar_of(Encoding.from_attrs(attrs)) is not None


def noting(attrs: Attrs, left_out: Mapping[str, str]) -> Attrs:
    """`left_out` has the reasons by name."""
    lines = [f"{name}: {reason}" for name, reason in left_out.items()]
    return {**attrs, LEFT_OUT: "\n".join(lines)} if lines else attrs
