"""What DAP2 sends: the structure (DDS), the attributes (DAS), the values in XDR, and errors."""

import math
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from virtualref.adapters.netcdf_types import as_attributes
from virtualref.model.boxes import tiles
from virtualref.model.grid import trailing_box
from virtualref.model.stored import Attrs
from virtualref.server.dap.constraints import Projection
from virtualref.server.dap.dataset import TYPES, DapDataset, DapVariable
from virtualref.server.dap.names import escape_name

BLOCK_BYTES = 8 << 20  # read at a time
_XDR = {"Int16": ">i4", "Int32": ">i4", "Float32": ">f4", "Float64": ">f8"}
_SPECIAL_FLOATS = {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}
_STRING_BYTES = 64  # the memory that Python needs for a string, beyond its text


def dds(name: str, projections: Sequence[Projection]) -> bytes:
    """Write the DDS, which has the type and the shape of each variable that was asked for."""
    lines = ["Dataset {"]
    for variable, box in projections:
        dims = "".join(f"[{dim} = {len(indices)}]" for dim, indices in zip(variable.dims, box, strict=True))
        lines.append(f"    {variable.type} {variable.name}{dims};")
    return "\n".join([*lines, f"}} {escape_name(name)};\n"]).encode()


def das(dataset: DapDataset) -> bytes:
    """Write the DAS, which has the attributes of each variable and of the dataset."""
    lines = ["Attributes {"]
    for variable in dataset.variables.values():
        attrs = dict(variable.attrs)
        if variable.width:
            attrs["DODS.strlen"] = variable.width
        if variable.width_dim:
            attrs["DODS.dimName"] = variable.width_dim
        lines += _attribute_lines(variable.name, attrs)
    lines += _attribute_lines("NC_GLOBAL", dataset.attrs)
    lines.append("}\n")
    return "\n".join(lines).encode(errors="backslashreplace")


def _attribute_lines(name: str, attrs: Attrs) -> list[str]:
    """Write the lines of the DAS that hold the attributes of one variable, or of the dataset."""
    lines = [f"    {name} {{"]
    for key, value in as_attributes(attrs).items():
        dap_type, items = _format_attribute(value)
        lines.append(f"        {dap_type} {key} {', '.join(items)};")
    lines.append("    }")
    return lines


def _format_attribute(value: str | list[str] | np.ndarray) -> tuple[str, list[str]]:
    """Return an attribute's DAP2 type and its items as text. Numbers that no DAP2 type holds become one string."""
    if isinstance(value, str):
        return "String", [_quote(value)]
    if isinstance(value, list):
        return "String", list(map(_quote, value))
    items = value.ravel().tolist()
    dap_type = TYPES.get(value.dtype.str[1:])
    if not dap_type and all(abs(item) < 2**31 for item in items):
        dap_type = "Int32"
    if not dap_type and all(float(item) == item for item in items):
        dap_type = "Float64"
    texts = list(map(str, items))
    if not items or not dap_type:
        return "String", [_quote(" ".join(texts))]
    return dap_type, [_SPECIAL_FLOATS.get(text, text) for text in texts]


def _quote(text: str) -> str:
    """Write a text as a DAP2 string. A NUL would end the whole reply for a client in C, so it is written as \\0."""
    printable = text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return '"' + printable.replace("\\", "\\\\").replace('"', '\\"') + '"'


def error(code: int, message: str) -> bytes:
    """Write the body of a DAP2 error."""
    return f"Error {{\n    code = {code};\n    message = {_quote(message)};\n}};\n".encode()


def _itemsize(variable: DapVariable) -> int:
    """Return the bytes that one value takes in XDR. For a string, that is an upper bound."""
    return variable.width + 8 if variable.type == "String" else np.dtype(_XDR[variable.type]).itemsize


def values_nbytes(projections: Sequence[Projection]) -> int:
    """Return the size of the values that a request asks for. For strings, that is an upper bound."""
    return sum(math.prod(map(len, box)) * _itemsize(variable) for variable, box in projections)


def dods(name: str, projections: Sequence[Projection]) -> Iterator[bytes | memoryview]:
    """Yield the reply that has the values, part by part. Each step reads at most one block."""
    yield dds(name, projections) + b"Data:\n"
    for variable, box in projections:
        shape = tuple(map(len, box))
        is_string = variable.type == "String"
        if shape:
            count = struct.pack(">I", math.prod(shape))
            yield count if is_string else count + count  # an array of numbers has its count twice
        item_memory = _itemsize(variable) + (_STRING_BYTES if is_string else 0)
        block = trailing_box(shape, BLOCK_BYTES // item_memory)
        for part in tiles(box, block):
            values = variable.read(part)
            if is_string:
                yield b"".join(map(_xdr_string, values.flat))
            else:
                yield np.ascontiguousarray(values, _XDR[variable.type]).reshape(-1).view(np.uint8).data


def _xdr_string(text: bytes) -> bytes:
    """Encode a string in XDR: its length, its bytes, and zeros up to a multiple of four."""
    return struct.pack(">I", len(text)) + text + bytes(-len(text) % 4)
