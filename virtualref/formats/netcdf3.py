"""netCDF3 files: classic (CDF-1), 64-bit offset (CDF-2) and 64-bit data (CDF-5)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from virtualref.formats.format import Format, OpenFile
from virtualref.formats.netcdf import attribute_numbers, attribute_text
from virtualref.model.chunks import ChunkManifest
from virtualref.model.layout import Layout
from virtualref.model.stored import MAX_RANK, Scan, StoredArray
from virtualref.model.values import native

T = TypeVar("T")
_TYPES = dict(enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"], start=1))
_DIMENSIONS = 10
_VARIABLES = 11
_ATTRIBUTES = 12


class _HeaderVariable(NamedTuple):
    name: str
    dims: list[tuple[str, int]]  # length 0 marks the record dimension
    attrs: dict[str, Any]
    dtype: np.dtype
    begin: int

    @property
    def is_record(self) -> bool:
        return bool(self.dims) and self.dims[0][1] == 0

    @property
    def nbytes(self) -> int:
        """Of one record, or of the whole if it has none. The header's own figure overflows for large variables."""
        return math.prod(length for _, length in self.dims[self.is_record :]) * self.dtype.itemsize


def _malformed(cause: str) -> ValueError:
    return ValueError(f"its netCDF3 header is damaged: {cause}. Replace the file")


class _Header:
    """A cursor over the header. Everything in it is big-endian and padded to 4 bytes."""

    def __init__(self, opened: OpenFile) -> None:
        self._opened = opened
        self.position = 4
        version = opened.read(3, 1)[0]
        self.count_size = 8 if version == 5 else 4
        self._offset_size = 4 if version == 1 else 8
        self._type_count = 11 if version == 5 else 6

    def take(self, size: int) -> bytes:
        self._opened.check_size(self.position + size)
        data = self._opened.read(self.position, size)
        self.position += size + -size % 4
        return data

    def integer(self, size: int | None = None) -> int:
        return int.from_bytes(self.take(size or self.count_size), "big")

    def name(self) -> str:
        name = self.take(self.integer()).decode(errors="replace").rstrip("\0")
        if not name or "/" in name:
            raise _malformed(f"{name!r} is not a valid name")
        return name

    def dtype(self) -> np.dtype:
        code = self.integer(4)
        if not 1 <= code <= self._type_count:
            raise _malformed(f"{code} is not a type")
        return np.dtype(_TYPES[code])

    def items(self, tag: int, parse: Callable[[], T]) -> list[T]:
        found = self.integer(4)
        count = self.integer()
        if found != tag and (found or count):
            raise _malformed(f"a list has tag {found}, not {tag}")
        return [parse() for _ in range(count)]

    def attribute(self) -> tuple[str, Any]:
        name = self.name()
        dtype = self.dtype()
        data = self.take(self.integer() * dtype.itemsize)
        if dtype.kind == "S":
            return name, attribute_text(name, data)
        return name, attribute_numbers(np.frombuffer(data, dtype).astype(native(dtype)))

    def variable(self, dims: list[tuple[str, int]]) -> _HeaderVariable:
        name = self.name()
        rank = self.integer()
        if rank > MAX_RANK:
            raise ValueError(f"{name!r} has {rank} dimensions, and the limit is {MAX_RANK}")
        numbers = [self.integer() for _ in range(rank)]
        if any(number >= len(dims) or (axis and not dims[number][1]) for axis, number in enumerate(numbers)):
            raise _malformed(f"{name!r} has impossible dimensions")
        attrs = dict(self.items(_ATTRIBUTES, self.attribute))
        dtype = self.dtype()
        self.integer()
        return _HeaderVariable(
            name, [dims[number] for number in numbers], attrs, dtype, self.integer(self._offset_size)
        )


def _recognises(opened: OpenFile) -> bool:
    return opened.read(0, 4) in (b"CDF\x01", b"CDF\x02", b"CDF\x05")


def _scan(opened: OpenFile) -> Scan:
    header = _Header(opened)
    size = opened.stamp.size
    records = header.integer()
    dims = header.items(_DIMENSIONS, lambda: (header.name(), header.integer()))
    attrs = dict(header.items(_ATTRIBUTES, header.attribute))
    variables = header.items(_VARIABLES, lambda: header.variable(dims))
    if len(dict(dims)) < len(dims) or len({variable.name for variable in variables}) < len(variables):
        raise _malformed("a name is used twice")

    in_records = [variable for variable in variables if variable.is_record]
    # Each variable's part of a record is padded to 4 bytes, unless it is the only one.
    stride = sum(variable.nbytes + (-variable.nbytes % 4 if len(in_records) > 1 else 0) for variable in in_records)
    if in_records and records == 256**header.count_size - 1:  # "streaming": the writer left the count open
        records = max(size - min(variable.begin for variable in in_records), 0) // stride
    arrays = {}
    for variable in variables:
        count = records if variable.is_record else 1
        if count and variable.begin < header.position:
            raise _malformed(f"{variable.name!r} starts inside the header")
        if variable.nbytes >= 1 << 62:
            raise _malformed(f"{variable.name!r} is impossibly large")
        opened.check_size(count and variable.begin + (count - 1) * stride + variable.nbytes)
        arrays[variable.name] = _stored_array(variable, count, stride)
    return Scan(arrays, {"": attrs})


def _stored_array(variable: _HeaderVariable, count: int, stride: int) -> StoredArray:
    names = tuple(name for name, _ in variable.dims)
    shape = tuple(length or count for _, length in variable.dims)
    if variable.is_record and count:  # each record is a chunk
        layout = Layout((1, *shape[1:]), variable.dtype)
        offsets = variable.begin + (np.arange(count) * stride if count > 1 else np.zeros(1, np.int64))
        table = ChunkManifest.build(np.arange(count), offsets, np.full(count, variable.nbytes))
    else:
        layout = Layout(tuple(max(length, 1) for length in shape), variable.dtype, contiguous=True)
        table = ChunkManifest.build([0], [variable.begin], [variable.nbytes]) if count else ChunkManifest.build()
    return StoredArray(variable.name, names, shape, layout, table, variable.attrs)


FORMAT = Format("netcdf3", "netCDF3", _recognises, _scan)
