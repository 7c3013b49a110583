"""How the netCDF library presents attributes and unwritten values, in either of its file formats."""

from typing import Any

import numpy as np

_FLOAT_FILL = 9.969209968386869e36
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
    """Text is UTF-8 without NULs. A char variable's fill stays bytes, like its values."""
    return np.bytes_(data) if name == "_FillValue" else data.decode(errors="replace").replace("\0", "")


def attribute_numbers(values: np.ndarray) -> Any:
    """netCDF has only 1-D attributes, and gives one of length 1 as a scalar."""
    return values.reshape(())[()] if values.shape in ((), (1,)) else values


def default_fill(dtype: np.dtype) -> np.ndarray:
    fill = np.zeros((), dtype)
    if dtype.str[1:] in DEFAULT_FILLS:
        fill[()] = DEFAULT_FILLS[dtype.str[1:]]
    return fill
