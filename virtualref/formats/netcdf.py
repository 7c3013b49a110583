"""How the netCDF library presents attributes and unwritten values, in either of its file formats."""

from typing import Any

import numpy as np

_FLOAT_FILL = 9.969209968386869e36
# What netCDF reads where nothing was written, by numpy's code for the type.
DEFAULT_FILLS = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": _FLOAT_FILL,
    "f8": _FLOAT_FILL,
}


def attribute_text(name: str, data: bytes) -> str | np.bytes_:
    """Decode a text attribute as UTF-8 without NULs. A `_FillValue` stays bytes, like the values that it stands for."""
    return np.bytes_(data) if name == "_FillValue" else data.decode(errors="replace").replace("\0", "")


def attribute_numbers(values: np.ndarray) -> Any:
    """Return a numeric attribute as netCDF gives it: as a scalar if it has one element, and otherwise as an array."""
    return values.reshape(())[()] if values.shape in ((), (1,)) else values


def default_fill(dtype: np.dtype) -> np.ndarray:
    """Return netCDF's default fill value for a type, as a 0-d array. It is zero where netCDF has none."""
    fill = np.zeros((), dtype)
    if dtype.str[1:] in DEFAULT_FILLS:
        fill[()] = DEFAULT_FILLS[dtype.str[1:]]
    return fill
