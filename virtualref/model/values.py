"""JSON forms of dtypes and values that keep their numpy types, so that nothing needs pickle."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

TEXT = np.dtype(object, metadata={"element_type": str})  # xarray's mark for an object array of str


def is_text(dtype: np.dtype) -> bool:
    """Whether `dtype` is variable-length text."""
    return dtype.kind == "O" and dtype.metadata is not None and dtype.metadata.get("element_type") is str


def native(dtype: np.dtype) -> np.dtype:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative and not dtype.names else dtype.newbyteorder("=")


def differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Where two arrays are unequal. NaN equals NaN, and floats of two widths are compared in the narrower."""
    if one.dtype.kind == other.dtype.kind and one.dtype.kind in "fc" and one.itemsize != other.itemsize:
        narrow, wide = sorted((one, other), key=lambda values: values.itemsize)
        with np.errstate(over="ignore"):
            rounded = wide.astype(narrow.dtype)
        return differ(narrow, rounded) | (np.isinf(rounded) != np.isinf(wide))
    return np.asarray((one != other) & ((one == one) | (other == other)))


def dumps(document: Any) -> str:
    """Compact ASCII JSON on one line."""
    return json.dumps(document, separators=(",", ":"))


def dtype_to_json(dtype: np.dtype) -> Any:
    if dtype.names is not None:
        places: Any = dtype.fields
        fields = [[name, dtype_to_json(dtype[name]), places[name][1]] for name in dtype.names]
        return {"fields": fields, "itemsize": dtype.itemsize}
    if dtype.subdtype is not None:
        return {"base": dtype_to_json(dtype.base), "shape": list(dtype.shape)}
    if dtype.metadata and "enum" in dtype.metadata:
        members = {str(name): int(code) for name, code in dtype.metadata["enum"].items()}
        named = {"enum_name": dtype.metadata["enum_name"]} if "enum_name" in dtype.metadata else {}
        return {"base": dtype.str, "enum": members, **named}
    return "text" if is_text(dtype) else dtype.str


def dtype_from_json(spec: Any) -> np.dtype:
    if isinstance(spec, str):
        return TEXT if spec == "text" else np.dtype(spec)
    if "fields" in spec:
        names, formats, offsets = ([field[i] for field in spec["fields"]] for i in range(3))
        formats = [dtype_from_json(item) for item in formats]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": spec["itemsize"]})
    if "enum" in spec:
        return np.dtype(spec["base"], metadata={name: spec[name] for name in ("enum", "enum_name") if name in spec})
    return np.dtype((dtype_from_json(spec["base"]), tuple(spec["shape"])))


def value_to_json(value: Any) -> Any:
    """An attribute value or an array as JSON data."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        return _array_to_json(value)
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, list | tuple):
        return [value_to_json(item) for item in value]
    if isinstance(value, Mapping):
        return {"mapping": attrs_to_json(value)}
    return value


def value_from_json(document: Any) -> Any:
    if isinstance(document, list):
        return [value_from_json(item) for item in document]
    if not isinstance(document, dict):
        return document
    if "bytes" in document:
        return base64.b64decode(document["bytes"])
    if "mapping" in document:
        return attrs_from_json(document["mapping"])
    array = _array_from_json(document)
    return array if "shape" in document else array[()]


def attrs_to_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value_to_json(value) for name, value in attrs.items()}


def attrs_from_json(document: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value_from_json(value) for name, value in document.items()}


def array_to_bytes(array: np.ndarray) -> bytes:
    """The elements in C order, or JSON where they are Python objects."""
    return dumps(_array_to_json(array)).encode() if array.dtype.hasobject else array.tobytes()


def objects_from_bytes(data: bytes) -> np.ndarray:
    """The inverse of `array_to_bytes` for an array of Python objects."""
    return _array_from_json(json.loads(data))


def _array_to_json(value: np.ndarray | np.generic) -> dict[str, Any]:
    array = np.asarray(value)
    document = {"dtype": dtype_to_json(array.dtype)}
    if isinstance(value, np.ndarray):
        document["shape"] = list(array.shape)
    if array.dtype.names:  # field by field, since the bytes between fields are arbitrary
        document["columns"] = [_array_to_json(array[name]) for name in array.dtype.names]
    elif array.dtype.hasobject:
        document["items"] = [value_to_json(item) for item in array.flat]
    else:
        document["data"] = base64.b64encode(array.tobytes()).decode()
    return document


def _array_from_json(document: Mapping[str, Any]) -> np.ndarray:
    dtype = dtype_from_json(document["dtype"])
    shape = tuple(document.get("shape", ()))
    if "data" in document:
        return np.frombuffer(base64.b64decode(document["data"]), dtype).reshape(shape).copy()
    if "items" in document:
        return np.fromiter(map(value_from_json, document["items"]), dtype, len(document["items"])).reshape(shape)
    array = np.zeros(shape, dtype)
    for name, column in zip(dtype.names or (), document["columns"], strict=True):
        array[name] = _array_from_json(column)
    return array
