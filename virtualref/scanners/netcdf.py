"""How the netCDF library presents attributes and unwritten values, in either of its file formats."""

from typing import Any

import numpy as np

_FLOAT_FILL = 9.969209968386869e36
_DEFAULT_FILLS = {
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
    """Text is UTF-8 without NULs. A char variable's fill stays bytes, like its values."""
    return np.bytes_(data) if name == "_FillValue" else data.decode(errors="replace").replace("\0", "")


def attribute_numbers(values: np.ndarray) -> Any:
    """netCDF has only 1-D attributes, and gives one of length 1 as a scalar."""
    return values.reshape(())[()] if values.shape in ((), (1,)) else values


def fill_of(dtype: np.dtype, attrs: dict[str, Any]) -> np.ndarray:
    """What a variable reads as beyond the records that were written to it."""
    fill = np.zeros((), dtype)
    value = attrs.get("_FillValue", _DEFAULT_FILLS.get(dtype.str[1:]))
    if value is not None and np.size(value) == 1:
        fill[()] = np.ravel(value)[0]
    return fill
