"""Zarr's data types and fill values. zarr is imported late, as most scans have no use for it."""

import base64
import re
import struct
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from virtualref.errors import Unsupported
from virtualref.model.values import TEXT, is_text

MAX_ITEMSIZE = 16 << 20
_V2_TYPE = re.compile(r"[<>|=]?([biufcSUV]\d+|[Mm]8(\[\w+\])?)")
_V3_OBJECTS = {"string": TEXT, "bytes": np.dtype(object), "variable_length_bytes": np.dtype(object)}


def named(entry: Any) -> tuple[str, dict[str, Any]]:
    """The name and the configuration of a version 3 extension, which may be just its name."""
    return (entry, {}) if isinstance(entry, str) else (str(entry["name"]), dict(entry.get("configuration") or {}))


def parse_v2_dtype(spec: Any) -> np.dtype:
    """A type of fixed size, in numpy's spelling. zarr refuses some that Kerchunk and NCZarr write, such as ">S1"."""
    if isinstance(spec, list):
        return _checked(np.dtype([(name, parse_v2_dtype(kind), *map(tuple, shape)) for name, kind, *shape in spec]))
    if not _V2_TYPE.fullmatch(spec):
        raise Unsupported(f"its data type {spec!r} is unknown")
    return _checked(np.dtype(spec))


def parse_v3_dtype(spec: Any) -> np.dtype:
    """In native byte order: the stored order is a codec's setting."""
    from zarr.dtype import data_type_registry

    name, settings = named(spec)
    if name in _V3_OBJECTS:
        return _V3_OBJECTS[name]
    if bits := re.fullmatch(r"r(\d+)", name):  # in the specification, but not in zarr
        return parse_v2_dtype(f"V{int(bits[1]) // 8}")
    if name in ("struct", "structured"):  # each release of zarr knows only some of the spellings
        pairs = [(f["name"], f["data_type"]) if isinstance(f, Mapping) else f for f in settings["fields"]]
        return _checked(np.dtype([(field, parse_v3_dtype(kind)) for field, kind in pairs]))
    try:
        return _checked(data_type_registry.match_json(spec if settings else name, zarr_format=3).to_native_dtype())
    except ValueError:
        raise Unsupported(f"its data type {name!r} is unknown") from None


def zarr_type(dtype: np.dtype) -> Any:
    from zarr.dtype import VariableLengthBytes, VariableLengthUTF8, parse_dtype

    if dtype.hasobject:
        return VariableLengthUTF8() if is_text(dtype) else VariableLengthBytes()
    return parse_dtype(dtype, zarr_format=3)


def data_type(dtype: np.dtype, zarr_format: int) -> Any:
    with warnings.catch_warnings(action="ignore"):  # that v3 has no specification yet for strings and records
        return zarr_type(dtype).to_json(zarr_format=zarr_format)


def fixed_dtype(dtype: np.dtype) -> np.dtype:
    """Zarr's records have no padding and no arrays as fields, and it has no long double."""
    if dtype.subdtype is not None:
        return np.dtype([("_".join(map(str, at)), fixed_dtype(dtype.base)) for at in np.ndindex(dtype.shape)])
    if dtype.names is not None:
        return np.dtype([(name, fixed_dtype(dtype[name])) for name in dtype.names])
    return np.dtype(f"V{dtype.itemsize}" if dtype.char in "gG" else dtype.str)


def packed(dtype: np.dtype) -> np.dtype:
    """`dtype` without padding between its fields: the bytes of `fixed_dtype`."""
    if dtype.subdtype is not None:
        return np.dtype((packed(dtype.base), dtype.shape))
    return dtype if dtype.names is None else np.dtype([(name, packed(dtype[name])) for name in dtype.names])


def dtype_setting(dtype: np.dtype) -> Any:
    """A type from `fixed_dtype` as Zarr v2 spells it."""
    return dtype.str if dtype.names is None else [[name, dtype_setting(dtype[name])] for name in dtype.names]


def _checked(dtype: np.dtype) -> np.dtype:
    if dtype.hasobject or not 0 < dtype.itemsize <= MAX_ITEMSIZE:
        raise Unsupported(f"its data type {dtype} is not of a fixed size between 1 and {MAX_ITEMSIZE} bytes")
    return dtype


def parse_fill(value: Any, dtype: np.dtype) -> Any:
    """A `fill_value` as a scalar of `dtype`. For null, it is what zarr reads unwritten chunks as."""
    if dtype.hasobject:
        if is_text(dtype):
            return "" if value is None else str(value)
        return base64.standard_b64decode(value) if value else b""
    if value is None:
        return np.array("NaT", dtype)[()] if dtype.kind in "mM" else np.zeros((), dtype)[()]
    with np.errstate(over="ignore"):
        return np.array(_parse_scalar(value, dtype), dtype).reshape(())[()]


def _parse_scalar(value: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "f":
        if isinstance(value, str) and value.startswith("0x"):
            return np.frombuffer(bytes.fromhex(value[2:]), dtype.newbyteorder(">"))
        return float(value)
    if dtype.kind == "c":
        real, imaginary = (_parse_scalar(part, np.dtype(f"f{dtype.itemsize // 2}")) for part in value)
        return complex(np.asarray(real).item(), np.asarray(imaginary).item())
    if dtype.kind in "iumM" and value != "NaT":
        if isinstance(value, float) and not value.is_integer():
            raise ValueError(f"the fill value {value} is not an integer")
        return int(value)
    if dtype.kind == "V" and isinstance(value, Mapping):
        return tuple(parse_fill(value.get(name), dtype[name]) for name in dtype.names or ())
    if dtype.kind in "SV":
        data = bytes(value) if isinstance(value, list) else base64.standard_b64decode(value or "")
        return data if dtype.kind == "S" else np.frombuffer(data or bytes(dtype.itemsize), dtype)
    return str(value) if dtype.kind == "U" else value


def parse_fill_attribute(value: Any, dtype: np.dtype) -> Any:
    """The `_FillValue` attribute of a version 3 array, where xarray writes a float as the base64 of a double."""
    if value is None:
        return None
    if dtype.kind == "c":
        return np.complex128(complex(*(parse_fill_attribute(part, np.dtype(float)) for part in value)))
    if dtype.kind == "f" and isinstance(value, str) and value.endswith("="):
        return struct.unpack("<d", base64.standard_b64decode(value))[0]
    if dtype.kind == "S":
        return np.array(str(value), dtype)[()]
    if dtype.kind in "iu" and isinstance(value, float) and not value.is_integer():  # it masks nothing
        return value
    return {"i": int, "u": int, "b": bool}.get(dtype.kind, lambda value: parse_fill(value, dtype))(value)
