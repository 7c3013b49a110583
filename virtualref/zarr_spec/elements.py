"""A variable's elements as a type that Zarr has.

Most types are Zarr's own. The others get a stand-in that loses nothing, and `stand_in_note` says which.
"""

import json
from collections.abc import Sequence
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
    """The type of a variable in Zarr, in little-endian order: TEXT, BYTES or one of fixed size."""
    if not array.dtype.hasobject:
        return fixed_dtype(array.dtype).newbyteorder("<")
    return BYTES if _holds_bytes(array) else TEXT


def stand_in_note(array: VirtualArray) -> str | None:
    """What stands in for a type that Zarr lacks, in words; None if the type is Zarr's own."""
    if array.dtype.hasobject:
        plain = is_text(array.dtype) or _holds_bytes(array)
        return None if plain else "each element is JSON text: a list for a sequence, an object for a record"
    if fixed_dtype(array.dtype) == packed(array.dtype):
        return None
    return f"the bytes of {packed(array.dtype)}: an array field is one field for each element, a long double is opaque"


def missing_element(array: VirtualArray) -> Any:
    """What gaps hold in Zarr; None if the variable has no missing value of its own making."""
    if array.common_type is None or not array.has_gaps:
        return None
    if not array.dtype.hasobject:
        return array.common_type.missing
    return MISSING_TEXT.encode() if _holds_bytes(array) else MISSING_TEXT


def to_elements(array: VirtualArray, values: np.ndarray) -> np.ndarray:
    """Values read from `array`, as `zarr_dtype(array)`."""
    dtype = zarr_dtype(array)
    if not dtype.hasobject:
        return values.astype(packed(array.dtype).newbyteorder("<"), copy=False).view(dtype)
    missing = MISSING_TEXT if is_text(dtype) else MISSING_TEXT.encode()
    convert = _json_text if stand_in_note(array) else str if is_text(dtype) else bytes
    items = (missing if isinstance(item, float) else convert(item) for item in values.flat)
    return np.fromiter(items, dtype, values.size).reshape(values.shape)


def chunk_bytes(elements: np.ndarray, shape: Sequence[int]) -> memoryview:
    """An uncompressed chunk of `shape`, with `elements` in its first corner. If they fill it, it is no copy."""
    dtype = elements.dtype
    if elements.shape != tuple(shape):
        whole = np.full(shape, "" if is_text(dtype) else b"", dtype) if dtype.hasobject else np.zeros(shape, dtype)
        whole[tuple(map(slice, elements.shape))] = elements
        elements = whole
    if dtype.hasobject:
        return memoryview((VLenUTF8() if is_text(dtype) else VLenBytes()).encode(elements.flatten()))
    return np.ascontiguousarray(elements).reshape(-1).view(np.uint8).data


def encode_chunk(codecs: Codecs, elements: np.ndarray, shape: tuple[int, ...]) -> bytes:
    """`chunk_bytes`, passed through the codecs."""
    if codecs.order is not None:
        elements = elements.transpose(codecs.order)
        shape = tuple(shape[axis] for axis in codecs.order)
    data: Any = chunk_bytes(elements.astype(codecs.dtype, copy=False), shape)
    if not codecs.dtype.hasobject and codecs.configs and codecs.configs[0]["id"] in ON_ELEMENTS + SERIALIZERS:
        data = np.frombuffer(data, codecs.dtype).reshape(shape)
    for config in codecs.configs:
        data = get_codec(dict(config)).encode(data)
    return bytes(ensure_bytes(data))


def plain(value: Any) -> Any:
    """Any value as JSON data. NaN and the infinities stay floats, as zarr itself writes them."""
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
    return {str(name): plain(item) for name, item in value.items()} if isinstance(value, dict) else value


def _json_text(item: Any) -> str:
    return json.dumps(plain(item))


def _holds_bytes(array: VirtualArray) -> bool:
    """Whether an object array holds byte strings: those that are not UTF-8, or fixed-width ones beside gaps."""
    if array.dtype.kind != "O" or is_text(array.dtype) or not len(array.pieces):
        return False
    stored = array.pieces[0].stored
    if stored.layout.dtype.kind == "O" and stored.table.is_inline:
        return all(isinstance(item, bytes) for item in objects_from_bytes(stored.table.inline).flat)
    return stored.layout.dtype.kind == "S"
