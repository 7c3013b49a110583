"""The attributes that hold values of their own variable, such as `valid_range`, and so must be unpacked with it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from virtualref.model.semantic_attrs import FLAGS, VALID, without

RANGES = (*VALID, "actual_range")
VALUE_ATTRS = (*RANGES, "flag_values", "flag_masks")
_OPPOSITES = {"valid_min": "valid_max", "valid_max": "valid_min"}


def with_values_unpacked(
    attrs: Mapping[str, Any], packing: Mapping[str, Any], stored: np.dtype, unpacked: np.dtype
) -> dict[str, Any]:
    """Return a variable's attributes as they are once its values are unpacked from one type to another.

    An attribute that cannot be unpacked with certainty is left out, because a client would apply it to other numbers.

    Parameters
    ----------
    attrs
        The variable's attributes.
    packing
        The attributes by which the values are unpacked, such as `scale_factor` and `_Unsigned`.
    stored, unpacked
        The type of the values before and after they are unpacked.

    Examples
    --------
    >>> with_values_unpacked({"flag_values": np.int8([1, -56])}, {"_Unsigned": "true"}, np.dtype("i1"), np.dtype("u1"))
    {'flag_values': array([  1, 200], dtype=uint8)}
    """
    intended = _intended_type(stored, packing)
    is_scaled = bool(np.any(packing.get("scale_factor", 1) != 1) or np.any(packing.get("add_offset", 0) != 0))
    if intended == stored and not is_scaled:
        return dict(attrs)
    is_reversing = bool(np.any(np.less(packing.get("scale_factor", 1), 0)))
    result = without(VALUE_ATTRS, attrs)
    for name in attrs.keys() & VALUE_ATTRS:
        values = np.asarray(attrs[name])
        are_flags_in_text = values.dtype.kind == "U" and name in FLAGS
        if not is_in_stored_numbers(name, values) or (are_flags_in_text and not is_scaled):
            result[name] = attrs[name]
            continue
        numbers = _cast_to_intended(values, stored, intended)
        if numbers is None or (is_scaled and name == "flag_masks"):
            continue
        if is_scaled:
            numbers = _scale(numbers, packing, unpacked)
        if is_reversing and name in RANGES:
            result[_OPPOSITES.get(name, name)] = np.flip(numbers)[()]
        else:
            result[name] = numbers[()]
    if attrs.keys() & FLAGS != result.keys() & FLAGS:  # the flags mean something only together
        result = without(FLAGS, result)
    return {name: result[name] for name in [*attrs, *result] if name in result}


def is_in_stored_numbers(name: str, value: object) -> bool:
    """Return whether an attribute may be given in its variable's stored numbers, and not in the unpacked ones.

    CF wants `actual_range` to be unpacked, so it counts only if it holds integers.
    """
    if name == "actual_range":
        return np.asarray(value).dtype.kind in "iu"
    return name in VALUE_ATTRS


def _intended_type(stored: np.dtype, packing: Mapping[str, Any]) -> np.dtype:
    """Return the type that stored numbers are meant to have. `_Unsigned` can give it the other sign."""
    kind = {"true": "u", "false": "i"}.get(str(packing.get("_Unsigned")))
    if kind and stored.kind in "iu":
        return np.dtype(f"{kind}{stored.itemsize}")
    return stored


def _cast_to_intended(values: np.ndarray, stored: np.dtype, intended: np.dtype) -> np.ndarray | None:
    """Cast an attribute to the type that the stored numbers are meant to have. Return None if it is of another kind.

    Some producers give the range of packed integers as floats. Some of them mean it packed, and others unpacked.
    """
    if stored.kind == "f":
        return values if values.dtype == stored else None
    if values.dtype.kind not in "iu" or stored.kind not in "iu":
        return None
    numbers = values.astype(intended)
    fits = (numbers == values) | (values.astype(stored) == values)
    return numbers if fits.all() else None


def _scale(numbers: np.ndarray, packing: Mapping[str, Any], unpacked: np.dtype) -> np.ndarray:
    """Scale numbers in the steps that xarray takes, so that a limit is rounded as the values at that limit are."""
    scaled = numbers.astype(unpacked)
    scaled *= np.ravel(packing.get("scale_factor", 1))[0]
    scaled += np.ravel(packing.get("add_offset", 0))[0]
    return scaled
