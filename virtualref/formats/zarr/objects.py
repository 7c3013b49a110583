"""Arrays of variable-length strings. Their elements have no fixed place in a chunk, so they are inlined."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from virtualref.errors import Unsupported
from virtualref.formats.format import MAX_INLINE_BYTES
from virtualref.model.layout import Layout
from virtualref.read.filters import decoder_of
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.parse import ArrayMetadata

MAX_STRINGS = MAX_INLINE_BYTES // 64  # about what Python spends on a short one


def decode_objects(metadata: ArrayMetadata, chunks: Iterable[tuple[int, Buffer]]) -> np.ndarray:
    """Decode a whole array of strings, given each written chunk's position in the grid, in C order, and its bytes.

    Raise ValueError for a damaged chunk, and Unsupported for an array that is too large to hold.
    """
    layout = metadata.layout
    shape = metadata.shape
    room = MAX_INLINE_BYTES
    count = max(math.prod(shape), math.prod(layout.chunks))
    if count > MAX_STRINGS:
        raise Unsupported(f"it has {count} variable-length strings, and the limit is {MAX_STRINGS}")
    values = np.empty(shape, layout.dtype)
    values.fill(metadata.fill)
    for index, data in chunks:
        for step in reversed(layout.filters[1:]):
            if (decoder := decoder_of(step)) is None:
                raise Unsupported(f"its strings are compressed by {step}")
            (data,) = decoder([data], step, MAX_INLINE_BYTES)
        room -= len(data)
        if room < 0:
            raise Unsupported(f"its variable-length strings take more than {MAX_INLINE_BYTES} bytes")
        position = np.unravel_index(index, layout.grid(shape)) if shape else ()
        key: list[Any] = [
            slice(number * size, (number + 1) * size) for number, size in zip(position, layout.chunks, strict=True)
        ]
        target = values[(*key, ...)]  # at the array's edge, this is smaller than the chunk
        target[...] = _decode_chunk(data, layout)[tuple(map(slice, target.shape))]
    return values


def _decode_chunk(data: Buffer, layout: Layout) -> np.ndarray:
    """Return the strings of one decompressed chunk, in the chunk's shape."""
    from numcodecs import VLenBytes, VLenUTF8

    codec = layout.filters[0].id
    count = math.prod(layout.chunks)
    if codec == "json2":  # the elements as nested lists, then a dtype and a shape
        listed = json.loads(bytes(data))
        items = np.array(listed[:-2] if isinstance(listed, list) else (), object).reshape(-1)
        if not all(isinstance(item, str) for item in items):
            raise Unsupported("it holds Python objects other than strings")
    elif int.from_bytes(data[:4], "little") == count:  # numcodecs allocates whatever this header says
        decoder = VLenUTF8() if codec == "vlen-utf8" else VLenBytes()
        items = decoder.decode(data)
    else:
        items = np.empty(0, object)
    if len(items) != count:
        raise ValueError(f"a chunk does not hold {count} strings")
    if layout.order is None or codec == "json2":
        return items.reshape(layout.chunks)
    return items.reshape([layout.chunks[axis] for axis in layout.order]).transpose(*np.argsort(layout.order))
