"""Zarr's JSON forms of data types and of fill values."""

import base64
import re
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from virtualref.errors import Unsupported
from virtualref.model.values import TEXT, is_text

MAX_ITEMSIZE = 16 << 20
_V2_TYPE = re.compile(r"[<>|=]?([biufcSUV]\d+|[Mm]8(\[\w+\])?)")
_V3_NUMBER = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_V3_SIZED = {"fixed_length_utf32": ("U", 4), "null_terminated_bytes": ("S", 1), "raw_bytes": ("V", 1)}
_V3_OBJECTS = {"string": TEXT, "bytes": np.dtype(object), "variable_length_bytes": np.dtype(object)}


def named(entry: Any) -> tuple[str, dict[str, Any]]:
    """The name and the configuration of a version 3 extension, which may be just its name."""
    return (entry, {}) if isinstance(entry, str) else (str(entry["name"]), dict(entry.get("configuration") or {}))


def parse_v2_dtype(spec: Any) -> np.dtype:
    """A type of fixed size."""
    if isinstance(spec, list):
        return _checked(np.dtype([(name, parse_v2_dtype(kind), *map(tuple, shape)) for name, kind, *shape in spec]))
    if not _V2_TYPE.fullmatch(spec):
        raise Unsupported(f"its data type {spec!r} is unknown")
    return _checked(np.dtype(spec))


def parse_v3_dtype(spec: Any) -> np.dtype:
    """In native byte order: the stored order is a codec's setting."""
    name, settings = named(spec)
    if _V3_NUMBER.fullmatch(name):
        return np.dtype(name)
    if name in _V3_OBJECTS:
        return _V3_OBJECTS[name]
    if name in _V3_SIZED:
        code, width = _V3_SIZED[name]
        return parse_v2_dtype(f"{code}{settings['length_bytes'] // width}")
    if bits := re.fullmatch(r"r(\d+)", name):
        return parse_v2_dtype(f"V{int(bits[1]) // 8}")
    if name in ("numpy.datetime64", "numpy.timedelta64"):
        unit = "" if settings["unit"] == "generic" else f"[{settings['scale_factor']}{settings['unit']}]"
        return parse_v2_dtype(f"{'M' if name == 'numpy.datetime64' else 'm'}8{unit}")
    if name in ("struct", "structured"):
        pairs = [(f["name"], f["data_type"]) if isinstance(f, Mapping) else f for f in settings["fields"]]
        return _checked(np.dtype([(field, parse_v3_dtype(kind)) for field, kind in pairs]))
    raise Unsupported(f"its data type {name!r} is unknown")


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
    return {"i": int, "u": int, "b": bool}.get(dtype.kind, lambda value: parse_fill(value, dtype))(value)
