"""Giving a time coordinate and its bounds the same units. In CF, bounds have the units of their coordinate, or none."""

from dataclasses import replace

import numpy as np

from virtualref.model.cf import CommonType
from virtualref.model.layout import MASKS, Encoding
from virtualref.model.semantic_attrs import without
from virtualref.model.source import NO_SOURCE
from virtualref.model.stored import StoredArray
from virtualref.model.times import NAT, TimeUnits
from virtualref.model.value_attrs import RANGES
from virtualref.model.virtual import VirtualArray


def convert_time_units(units: TimeUnits, array: VirtualArray) -> VirtualArray:
    """Return a copy of an array of times that reads as ticks of `units`, which must count all its times exactly."""
    common_type = CommonType(np.dtype(np.int64), units)
    if array.common_type == common_type:
        return replace(array, attrs={**array.attrs, **units.attrs})
    old_encoding = Encoding.from_attrs(array.attrs)
    attrs = without({*old_encoding.attrs, *RANGES}, array.attrs) | units.attrs
    if array.attrs.keys() & MASKS:
        attrs["_FillValue"] = np.int64(NAT)
    holds_labels = len(array.pieces) == 1 and not array.pieces[0].stored.layout.encoding
    if holds_labels:  # the reader does not decode labels, so they are converted here
        ticks = common_type.convert(array.pieces[0].stored.values(), old_encoding)
        stored = StoredArray.by_value(array.name, array.dims, ticks, attrs=attrs, role="coordinate")
        array = VirtualArray.whole(array.name, NO_SOURCE, stored)
    return replace(array, dtype=common_type.dtype, attrs=attrs, common_type=common_type, time_units=units)
