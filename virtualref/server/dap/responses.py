"""What DAP2 sends: the structure (DDS), the attributes (DAS), the values in XDR, and errors."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from virtualref.adapters.netcdf_types import as_attributes
from virtualref.model.boxes import tiles
from virtualref.model.grid import trailing_box
from virtualref.model.stored import Attrs
from virtualref.server.dap.constraints import Projection
from virtualref.server.dap.dataset import TYPES, DapVariable, Dataset
from virtualref.server.dap.names import escaped

BLOCK_BYTES = 8 << 20  # read at a time
_XDR = {"Int16": ">i4", "Int32": ">i4", "Float32": ">f4", "Float64": ">f8"}
_STRING_BYTES = 64  # what Python spends on each, beyond its text


def dds(name: str, projections: Sequence[Projection]) -> bytes:
    lines = ["Dataset {"]
    for variable, box in projections:
        dims = "".join(f"[{dim} = {len(indices)}]" for dim, indices in zip(variable.dims, box, strict=True))
        lines.append(f"    {variable.type} {variable.name}{dims};")
    return "\n".join([*lines, f"}} {escaped(name)};\n"]).encode()


def das(dataset: Dataset) -> bytes:
    lines = ["Attributes {"]
    for variable in dataset.variables.values():
        width = {"DODS.strlen": variable.width, "DODS.dimName": variable.width_dim}
        lines += _container(variable.name, {**variable.attrs, **{key: one for key, one in width.items() if one}})
    return "\n".join([*lines, *_container("NC_GLOBAL", dataset.attrs), "}\n"]).encode(errors="backslashreplace")


def _container(name: str, attrs: Attrs) -> list[str]:
    typed = ((key, *_typed(value)) for key, value in as_attributes(attrs).items())
    lines = [f"    {kind} {key} {', '.join(items)};" for key, kind, items in typed]
    return [f"    {line}" for line in (f"{name} {{", *lines, "}")]


def _typed(value: Any) -> tuple[str, list[str]]:
    """Numbers that no type of DAP2 holds become text."""
    if isinstance(value, str | list):
        return "String", list(map(quoted, [value] if isinstance(value, str) else value))
    items = value.ravel().tolist()
    kind = TYPES.get(value.dtype.str[1:])
    if not kind and all(abs(item) < 2**31 for item in items):
        kind = "Int32"
    if not items or not (kind or all(float(item) == item for item in items)):
        return "String", [quoted(" ".join(map(str, items)))]
    return kind or "Float64", [{"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}.get(str(item), str(item)) for item in items]


def quoted(text: str) -> str:
    """A NUL would end the whole reply for a client in C, so it is spelled out."""
    spelled = text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return '"' + spelled.replace("\\", "\\\\").replace('"', '\\"') + '"'


def error(code: int, message: str) -> bytes:
    return f"Error {{\n    code = {code};\n    message = {quoted(message)};\n}};\n".encode()


def _itemsize(variable: DapVariable) -> int:
    return variable.width + 8 if variable.type == "String" else np.dtype(_XDR[variable.type]).itemsize


def nbytes(projections: Sequence[Projection]) -> int:
    """Of the values, or for strings a bound on that."""
    return sum(math.prod(map(len, box)) * _itemsize(variable) for variable, box in projections)


def dods(name: str, projections: Sequence[Projection]) -> Iterator[bytes | memoryview]:
    """Part by part. Each step reads at most one block."""
    yield dds(name, projections) + b"Data:\n"
    for variable, box in projections:
        shape = tuple(map(len, box))
        is_string = variable.type == "String"
        if shape:  # an array of numbers has its count twice
            yield struct.pack(">I", math.prod(shape)) * (1 if is_string else 2)
        block = trailing_box(shape, BLOCK_BYTES // (_itemsize(variable) + _STRING_BYTES * is_string))
        for part in tiles(box, block):
            values = variable.read(part)
            if is_string:
                yield b"".join(struct.pack(">I", len(one)) + one + bytes(-len(one) % 4) for one in values.flat)
            else:
                yield np.ascontiguousarray(values, _XDR[variable.type]).reshape(-1).view(np.uint8).data
