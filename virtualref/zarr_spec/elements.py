"""Converting the values of a variable to a type that Zarr has, and encoding them as chunks.

Zarr has most types. Each of the others gets a stand-in type that loses nothing, and `stand_in_note` describes it.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numcodecs import VLenBytes, VLenUTF8, get_codec
from numcodecs.compat import ensure_bytes

from virtualref.model.values import TEXT, is_text, objects_from_bytes
from virtualref.model.virtual import VirtualArray
from virtualref.zarr_spec.codecs import ON_ELEMENTS, SERIALIZERS, Codecs
from virtualref.zarr_spec.dtypes import fixed_dtype, packed

BYTES = np.dtype(object, metadata={"element_type": bytes})
MISSING_TEXT = "<missing>"  # Zarr's strings have no NaN, so this is written and declared as the missing value


def zarr_dtype(array: VirtualArray) -> np.dtype:
    """Return the type that a variable has in Zarr: TEXT, BYTES, or a little-endian type of fixed size."""
    if not array.dtype.hasobject:
        return fixed_dtype(array.dtype).newbyteorder("<")
    return BYTES if _holds_bytes(array) else TEXT


def stand_in_note(array: VirtualArray) -> str | None:
    """Return a description of the stand-in for a variable's type, or None if Zarr has the type itself."""
    if array.dtype.hasobject:
        if is_text(array.dtype) or _holds_bytes(array):
            return None
        return "each element is JSON text: a list for a sequence, an object for a record"
    if fixed_dtype(array.dtype) == packed(array.dtype):
        return None
    return f"the bytes of {packed(array.dtype)}: an array field is one field for each element, a long double is opaque"


def missing_element(array: VirtualArray) -> Any:
    """Return the element that stands in Zarr for a gap between the pieces of a variable, or None if it has no gaps."""
    if array.common_type is None or not array.has_gaps:
        return None
    if not array.dtype.hasobject:
        return array.common_type.missing
    return MISSING_TEXT.encode() if _holds_bytes(array) else MISSING_TEXT


def to_elements(array: VirtualArray, values: np.ndarray) -> np.ndarray:
    """Convert values that were read from a variable to the type that the variable has in Zarr."""
    dtype = zarr_dtype(array)
    if not dtype.hasobject:
        return values.astype(packed(array.dtype).newbyteorder("<"), copy=False).view(dtype)
    missing = MISSING_TEXT if is_text(dtype) else MISSING_TEXT.encode()
    convert: Callable[[Any], str | bytes]
    if stand_in_note(array):
        convert = _to_json_text
    elif is_text(dtype):
        convert = str
    else:
        convert = bytes
    items = (missing if isinstance(item, float) else convert(item) for item in values.flat)  # a gap reads as NaN
    return np.fromiter(items, dtype, values.size).reshape(values.shape)


def chunk_bytes(elements: np.ndarray, shape: Sequence[int]) -> memoryview:
    """Return the bytes of an uncompressed chunk of `shape`, which has `elements` in its first corner.

    The rest of the chunk is zeros or empty strings. If the elements fill the chunk, they are copied only if need be.
    """
    dtype = elements.dtype
    if elements.shape != tuple(shape):
        empty_string = "" if is_text(dtype) else b""
        whole = np.full(shape, empty_string, dtype) if dtype.hasobject else np.zeros(shape, dtype)
        whole[tuple(map(slice, elements.shape))] = elements
        elements = whole
    if dtype.hasobject:
        codec = VLenUTF8() if is_text(dtype) else VLenBytes()
        return memoryview(codec.encode(elements.flatten()))
    return np.ascontiguousarray(elements).reshape(-1).view(np.uint8).data


def encode_chunk(codecs: Codecs, elements: np.ndarray, shape: tuple[int, ...]) -> bytes:
    """Return a chunk of `shape` that has `elements` in its first corner, encoded by a chain of codecs."""
    if codecs.order is not None:
        elements = elements.transpose(codecs.order)
        shape = tuple(shape[axis] for axis in codecs.order)
    data: Any = chunk_bytes(elements.astype(codecs.dtype, copy=False), shape)
    takes_an_array = codecs.configs and codecs.configs[0]["id"] in ON_ELEMENTS + SERIALIZERS
    if takes_an_array and not codecs.dtype.hasobject:
        data = np.frombuffer(data, codecs.dtype).reshape(shape)
    for config in codecs.configs:
        data = get_codec(dict(config)).encode(data)
    return bytes(ensure_bytes(data))


def plain(value: Any) -> Any:
    """Convert any value, such as an attribute with numpy types, to plain JSON data.

    NaN and the infinities stay floats, because zarr itself writes them so.
    """
    if isinstance(value, np.void) and value.dtype.names:
        return {name: plain(value[name]) for name in value.dtype.names}
    if isinstance(value, np.ndarray):
        return [plain(item) for item in value] if value.ndim else plain(value[()])
    if isinstance(value, np.datetime64 | np.timedelta64):
        return str(value)
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, complex | np.complexfloating):
        return [float(value.real), float(value.imag)]
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    return value


def _to_json_text(item: object) -> str:
    """Format one element of a variable as JSON."""
    return json.dumps(plain(item))


def _holds_bytes(array: VirtualArray) -> bool:
    """Return whether a variable is an object array of byte strings.

    Such strings either are not UTF-8, or have a fixed width in their files and lie beside gaps.
    """
    if array.dtype.kind != "O" or is_text(array.dtype) or not len(array.pieces):
        return False
    stored = array.pieces[0].stored
    if stored.layout.dtype.kind == "O" and stored.table.is_inline:
        return all(isinstance(item, bytes) for item in objects_from_bytes(stored.table.inline).flat)
    return stored.layout.dtype.kind == "S"
