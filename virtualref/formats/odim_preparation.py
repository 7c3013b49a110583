"""What preparing an ODIM_H5 file does beyond its settings, so that they mean the same for every file."""

from collections.abc import Collection
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from virtualref.formats.odim import AREA, Groups, level_with, most_local, undetect_is_a_value, unit_in, value_for
from virtualref.formats.preparation import attribute_path
from virtualref.formats.prepared import as_prepared
from virtualref.model.layout import Encoding
from virtualref.model.stored import Attrs, StoredArray
from virtualref.model.units import is_same_unit

_SCALING = {"scale_factor": 1.0, "add_offset": 0.0}  # with the values that change nothing
# Units that measure the same thing, each with its power of ten.
_SCALES = (
    {"km": 3, "m": 0, "cm": -2, "mm": -3},
    {"dB km-1": -3, "dB m-1": 0},
    {"us": -6, "s": 0},
    {"MHz": 6, "Hz": 0},
)


def prepared_dataset(groups: Groups, array: StoredArray, given: Attrs, read: Collection[str]) -> StoredArray:
    """Finish a dataset to which `set_attrs` has applied the attributes `given`.

    `read` has the paths of the attributes that settings read from each file.
    """
    attrs = dict(array.attrs)
    is_unpacked = any(attribute_path(given.get(name)) for name in _SCALING)
    if is_unpacked and "missing_value" not in given:
        attrs |= _masking_undetect(groups, array)
    unit = unit_in(groups, str(value_for(groups, array.dataset, "what", "quantity")))
    power = _power_to_given_unit(unit, given)
    if power:
        attrs |= {name: _shifted(attrs.get(name, neutral), power)[()] for name, neutral in _SCALING.items()}
    is_recoded = array.is_recoded or Encoding.from_attrs(attrs) != Encoding.from_attrs(array.attrs)
    array = replace(array, attrs=attrs, is_recoded=is_recoded)
    return as_prepared(array, odim_unit=unit if power is None else "", odim_area=_area(groups, array.dataset, read))


def prepared_attribute(groups: Groups, array: StoredArray, path: str, given: Attrs) -> StoredArray:
    """Finish the variable that `promote` has made of the attribute at `path`, and that has the attributes `given`."""
    unit = unit_in(groups, path)
    if not unit or array.layout.dtype.kind not in "iuf":
        return array
    power = _power_to_given_unit(unit, given)
    if power is None:
        return as_prepared(array, odim_unit=unit)
    return array.inlining(_shifted(array.values(), power)) if power else array


def _masking_undetect(groups: Groups, array: StoredArray) -> dict[str, Any]:
    """Return the attribute that masks `undetect`, where gain and offset would make a false measurement of it."""
    undetect = value_for(groups, array.dataset, "what", "undetect")
    if not isinstance(undetect, int | float | np.number) or np.array_equal(undetect, array.attrs.get("_FillValue", ())):
        return {}
    return {} if undetect_is_a_value(groups, array.dataset, array.layout.dtype) else {"missing_value": undetect}


def _power_to_given_unit(unit: str, given: Attrs) -> int | None:
    """Return the power of ten that converts a file's unit to the `units` that a user has given, if there is one.

    A user who gives a fixed scale has converted the values already.
    """
    wanted = given.get("units")
    has_fixed_scale = any(given.get(name) is not None and not attribute_path(given[name]) for name in _SCALING)
    if not unit or not isinstance(wanted, str) or has_fixed_scale:
        return None
    powers = next((scale for scale in _SCALES if unit in scale), {unit: 0})
    return next((powers[unit] - power for other, power in powers.items() if is_same_unit(other, wanted)), None)


def _shifted(numbers: Any, power: int) -> np.ndarray:
    """Multiply by a power of ten in decimal, so that 0.05 km is 50 m and not a rounding error more."""
    shifted = [float(Decimal(str(number)).scaleb(power)) for number in np.ravel(numbers)]
    return np.reshape(shifted, np.shape(numbers))


def _area(groups: Groups, dataset: str, read: Collection[str]) -> dict[str, Any]:
    """Return the attributes that place an image or a composite, by path, but for those that each file shows anyway."""
    area = {}
    for name in AREA:
        level = level_with(groups, dataset, "where", name)
        if level and not any(most_local(groups, dataset, path) == f"{level}/{name}" for path in read):
            area[f"{level}/{name}"] = groups[level][name]
    return area
