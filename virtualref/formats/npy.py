"""NumPy's .npy files: one variable, `data`, along `dim_0`, `dim_1` and so on."""

import ast
import math
import warnings
from typing import Any

import numpy as np

from virtualref.formats.format import Format, OpenFile
from virtualref.model.chunks import ChunkManifest
from virtualref.model.layout import Layout
from virtualref.model.stored import MAX_RANK, Scan, StoredArray

NAME = "data"
MAX_HEADER_BYTES = 64 << 10  # the header is a Python literal, which is costly to parse if it is long
_MAGIC = b"\x93NUMPY"
_VERSIONS = {b"\1\0": (2, "latin1"), b"\2\0": (4, "latin1"), b"\3\0": (4, "utf8")}  # width of the length; encoding


def dimension_names(rank: int) -> tuple[str, ...]:
    return tuple(f"dim_{axis}" for axis in range(rank))


def _malformed(cause: object) -> ValueError:
    return ValueError(f"its .npy header is damaged: {cause}. Replace the file")


def _read_header(opened: OpenFile) -> tuple[str, int]:
    """The header's text, and where the values begin. numpy has no public reader for version 3."""
    opened.check_size(12)
    version = opened.read(6, 2)
    if version not in _VERSIONS:
        raise ValueError(f"it is in version {version[0]}.{version[1]} of the .npy format. Save it with numpy.save")
    width, encoding = _VERSIONS[version]
    start = 8 + width
    length = int.from_bytes(opened.read(8, width), "little")
    if length > MAX_HEADER_BYTES:
        raise _malformed(f"it has {length} bytes, and the limit is {MAX_HEADER_BYTES}")
    opened.check_size(start + length)
    return opened.read(start, length).decode(encoding), start + length


def _parse_header(text: str) -> tuple[np.dtype, tuple[int, ...], bool]:
    fields, marker, lengths = text.rpartition("'shape'")
    try:
        with warnings.catch_warnings(action="ignore"):
            header: Any = ast.literal_eval(fields + marker + lengths.replace("L", ""))  # Python 2 wrote (3L, 4L)
            dtype = np.lib.format.descr_to_dtype(header["descr"])
        shape = header["shape"]
        fortran = header["fortran_order"]
    except (SyntaxError, ValueError, TypeError, LookupError, OverflowError, MemoryError, RecursionError) as error:
        raise _malformed(error) from error
    is_shape = isinstance(shape, tuple) and all(type(length) is int and length >= 0 for length in shape)
    if not (is_shape and isinstance(fortran, bool) and len(header) == 3) or dtype.subdtype:
        raise _malformed(f"{text.strip():.200} does not describe an array")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 62:
        raise _malformed(f"the shape {shape} is impossibly large")
    return dtype, shape, fortran


def _scan(opened: OpenFile) -> Scan:
    text, start = _read_header(opened)
    dtype, shape, fortran = _parse_header(text)
    refusals = {
        "it holds pickled Python objects, which can run code when they are read": dtype.hasobject,
        "its elements have no bytes": not dtype.itemsize,
        f"it has {len(shape)} dimensions, and the limit is {MAX_RANK}": len(shape) > MAX_RANK,
    }
    if reason := next((reason for reason, applies in refusals.items() if applies), None):
        return Scan({}, {"": {}}, {NAME: reason})
    nbytes = math.prod(shape) * dtype.itemsize
    opened.check_size(start + nbytes)
    order = tuple(reversed(range(len(shape)))) if fortran and len(shape) > 1 else None
    layout = Layout(tuple(max(length, 1) for length in shape), dtype, order=order, contiguous=True)
    table = ChunkManifest.build([0], [start], [nbytes]) if nbytes else ChunkManifest.build()
    return Scan({NAME: StoredArray(NAME, dimension_names(len(shape)), shape, layout, table)}, {"": {}})


FORMAT = Format("npy", ".npy", lambda opened: opened.read(0, 6) == _MAGIC, _scan)
