"""What preparing an ODIM_H5 file does beyond its settings, so that they mean the same for every file."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from virtualref.formats.odim.attributes import (
    AttrsByGroup,
    has_odim_header,
    is_dataset,
    most_local,
    path_for,
    undetect_is_a_value,
    unit_in,
    value_for,
)
from virtualref.formats.odim.description import attribute_paths, describe_dataset
from virtualref.formats.preparation import attribute_path
from virtualref.formats.prepared import as_prepared, with_new_attrs
from virtualref.model.dimensions import is_phony
from virtualref.model.semantic_attrs import QUANTITY, UNDETECT
from virtualref.model.stored import Attrs, Scan, StoredArray, split_path
from virtualref.model.units import is_same_unit

_SCALING = {"scale_factor": 1.0, "add_offset": 0.0}  # with the values that change nothing
# By CF's name, the attributes that it can take from each file. They are then applied, or compared as a meaning.
_TAKEN_FROM_FILE = {
    "scale_factor": ("gain",),
    "add_offset": ("offset",),
    "_FillValue": ("nodata", "undetect"),
    "missing_value": ("nodata", "undetect"),
    QUANTITY: ("quantity",),
    UNDETECT: ("undetect",),
}
# Units that measure the same thing, each with its power of ten.
_SCALES = (
    {"km": 3, "m": 0, "cm": -2, "mm": -3},
    {"dB km-1": -3, "dB m-1": 0},
    {"us": -6, "s": 0},
    {"MHz": 6, "Hz": 0},
)


def with_descriptions(scan: Scan) -> Scan:
    """Give each dataset of an ODIM file the description and the unit that it is compared by.

    This is for a file to which no setting applies. A scan of any other format is returned as it is.
    """
    if not has_odim_header(scan.groups):
        return scan
    arrays = dict(scan.arrays)
    for path, array in scan.arrays.items():
        if is_dataset(scan.groups, array.dataset) and _is_as_written(array.dims):
            description = describe_dataset(scan.groups, array.dataset)
            arrays[path] = as_prepared(array, odim_unit=_unit_of(scan.groups, array), odim_description=description)
    return replace(scan, arrays=arrays)


def _is_as_written(stored_dims: Sequence[str]) -> bool:
    """Return whether a dataset is as a radar wrote it, which its nameless axes show.

    A copy of several datasets has named axes. It has the groups of the first file, which do not describe it.
    """
    return all(map(is_phony, stored_dims))


def _unit_of(groups: AttrsByGroup, array: StoredArray) -> str:
    """Return the unit of a dataset's quantity, if that depends on the file's version. Otherwise return ""."""
    return unit_in(groups, str(value_for(groups, array.dataset, "what", "quantity")))


def with_description(
    groups: AttrsByGroup, array: StoredArray, stored_dims: Sequence[str], given: Attrs, shown: Collection[str]
) -> StoredArray:
    """Return a dataset with its description, less the attributes whose value in each file a setting applies or shows.

    `stored_dims` are its dimensions in the file, and `given` its attributes from `set_attrs`. `shown` are the paths of
    the attributes that are promoted or are labels.
    """
    if not _is_as_written(stored_dims):
        return array
    taken = {most_local(groups, array.dataset, path) or path.lstrip("/") for path in shown}
    for name, odim_names in _TAKEN_FROM_FILE.items():
        path = path_for(groups, array.dataset, attribute_path(given.get(name))).lstrip("/")
        if split_path(path)[1] in odim_names:
            taken.add(path)
    if _masks_undetect(given):
        taken.add(most_local(groups, array.dataset, f"{split_path(array.dataset)[0]}/what/undetect"))
    description = describe_dataset(groups, array.dataset)
    left = {path: value for path, value in description.items() if not taken.issuperset(attribute_paths(path))}
    return as_prepared(array, odim_description=left)


def _masks_undetect(given: Attrs) -> bool:
    """Return whether the attributes that `set_attrs` gives a dataset call for masking `undetect`, if it is a flag."""
    return "missing_value" not in given and any(attribute_path(given.get(name)) for name in _SCALING)


def prepared_dataset(groups: AttrsByGroup, array: StoredArray, given: Attrs) -> StoredArray:
    """Return a dataset with `undetect` masked and its unit converted, as far as its new attributes call for that.

    `given` are the attributes that `set_attrs` has applied to it.
    """
    attrs = dict(array.attrs)
    if _masks_undetect(given):
        attrs |= _masking_undetect(groups, array)
    unit = _unit_of(groups, array)
    power = _power_to_given_unit(unit, given)
    if power:
        attrs |= {name: _times_power_of_ten(attrs.get(name, neutral), power)[()] for name, neutral in _SCALING.items()}
    return as_prepared(with_new_attrs(array, attrs), odim_unit=unit if power is None else "")


def prepared_attribute(groups: AttrsByGroup, array: StoredArray, path: str, given: Attrs) -> StoredArray:
    """Return the variable that `promote` has made of the attribute at `path`, converted to the units that are `given`.

    If its unit depends on the file's version and is not converted, that unit is recorded for comparison.
    """
    unit = unit_in(groups, path)
    if not unit or array.layout.dtype.kind not in "iuf":
        return array
    power = _power_to_given_unit(unit, given)
    if power is None:
        return as_prepared(array, odim_unit=unit)
    return array.inlining(_times_power_of_ten(array.values(), power)) if power else array


def _masking_undetect(groups: AttrsByGroup, array: StoredArray) -> dict[str, Any]:
    """Return the attribute that masks `undetect`, where gain and offset would make a false measurement of it."""
    undetect = value_for(groups, array.dataset, "what", "undetect")
    if not isinstance(undetect, int | float | np.number) or np.array_equal(undetect, array.attrs.get("_FillValue", ())):
        return {}
    return {} if undetect_is_a_value(groups, array.dataset, array.layout.dtype) else {"missing_value": undetect}


def _power_to_given_unit(unit: str, given: Attrs) -> int | None:
    """Return the power of ten that converts a file's unit to the `units` that a user has given.

    Return None if there is none, or if the user gives a fixed scale and so has converted the values already.
    """
    wanted = given.get("units")
    has_fixed_scale = any(given.get(name) is not None and not attribute_path(given[name]) for name in _SCALING)
    if not unit or not isinstance(wanted, str) or has_fixed_scale:
        return None
    powers = next((scale for scale in _SCALES if unit in scale), {unit: 0})
    for other_unit, power in powers.items():
        if is_same_unit(other_unit, wanted):
            return powers[unit] - power
    return None


def _times_power_of_ten(numbers: Any, power: int) -> np.ndarray:
    """Multiply numbers by a power of ten in decimal, so that 0.05 km is 50 m and not a rounding error more."""
    products = [float(Decimal(str(number)).scaleb(power)) for number in np.ravel(numbers)]
    return np.reshape(products, np.shape(numbers))
