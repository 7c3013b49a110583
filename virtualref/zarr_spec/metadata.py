"""Zarr's metadata documents, in both formats, spelled so that xarray reads back the same variable."""

import base64
import itertools
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from zarr.dtype import parse_dtype

from virtualref.model.cf import with_odd_attrs_renamed
from virtualref.model.stored import Attrs
from virtualref.model.values import dumps, is_text
from virtualref.model.virtual import VirtualArray
from virtualref.zarr_spec.codecs import COMPRESSORS, Document, serializer, vlen_codec
from virtualref.zarr_spec.dtypes import data_type, packed, zarr_type
from virtualref.zarr_spec.elements import missing_element, plain, stand_in_note, zarr_dtype

ChunkEdges = tuple[int | tuple[int, ...], ...]  # as `ChunkGrid.lengths`
STAND_IN = "virtualref_stand_in"  # the attribute that describes a stand-in for a type that Zarr lacks


def encode(document: Document) -> bytes:
    return dumps(document).encode()


def group_v2(attrs: Attrs) -> dict[str, Document]:
    """The documents by their names."""
    return {".zgroup": {"zarr_format": 2}, ".zattrs": plain(dict(attrs))}


def group_v3(attrs: Attrs) -> Document:
    return {"zarr_format": 3, "node_type": "group", "attributes": plain(dict(attrs))}


def array_v2(
    array: VirtualArray,
    grid: ChunkEdges,
    codecs: Sequence[Document] = (),
    *,
    dtype: np.dtype | None = None,
    order: str = "C",
) -> dict[str, Document]:
    """The documents by their names. `codecs` are numcodecs settings in the order applied when writing.

    `dtype` is `zarr_dtype(array)`, perhaps in another byte order. Absent chunks read as `fill_v2(array)`.
    """
    dtype = zarr_dtype(array) if dtype is None else dtype
    attrs = _attrs(array)
    fill = fill_v2(array)
    if fill is not None and _exactly(attrs.get("_FillValue"), dtype) is not None:
        del attrs["_FillValue"]
    if any(dtype[name].names for name in dtype.names or ()) and not _reads_nested_v2():
        dtype = np.dtype(_leaves(dtype))
        fill = None
        attrs[STAND_IN] = f"the fields of {packed(array.dtype)} in one flat record, with dots in their names"
    filters = [{"id": vlen_codec(dtype)}] * dtype.hasobject + list(codecs)
    compressor = filters.pop() if codecs and codecs[-1]["id"] in COMPRESSORS else None
    zarray = {
        "zarr_format": 2,
        "shape": list(array.shape),
        "chunks": list(grid),
        "dtype": data_type(dtype, 2)["name"],
        "fill_value": None if fill is None else _scalar(fill, dtype, 2),
        "order": order,
        "filters": filters or None,
        "compressor": compressor,
    }
    return {".zarray": zarray, ".zattrs": {**plain(attrs), "_ARRAY_DIMENSIONS": list(array.dims)}}


def array_v3(
    array: VirtualArray, grid: ChunkEdges, codecs: Sequence[Document] | None = None, *, fill: Any = None
) -> Document:
    """`codecs` is the whole chain; by default the one that reads `elements.chunk_bytes`.

    Absent chunks read as `fill`, by default `fill_v3(array)`. xarray does not mask on it in this format.
    """
    dtype = zarr_dtype(array)
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(array.shape),
        "data_type": data_type(dtype, 3),
        "chunk_grid": chunk_grid(grid),
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": _scalar(fill_v3(array) if fill is None else fill, dtype, 3),
        "codecs": [serializer(dtype)] if codecs is None else list(codecs),
        "attributes": plain(_with_mask_v3(_attrs(array), dtype)),
        "dimension_names": list(array.dims),
    }


def chunk_grid(grid: ChunkEdges) -> Document:
    if all(isinstance(lengths, int) for lengths in grid):
        return {"name": "regular", "configuration": {"chunk_shape": list(grid)}}
    shapes = [lengths if isinstance(lengths, int) else _runs(lengths) for lengths in grid]
    return {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": shapes}}


def fill_v2(array: VirtualArray) -> Any:
    """The value that xarray is to mask, or None. zarr reads absent chunks as this, or else as zeros."""
    dtype = zarr_dtype(array)
    return _exactly(_attrs(array).get("_FillValue", missing_element(array)), dtype)


def fill_v3(array: VirtualArray) -> Any:
    """What gaps hold, or else `_FillValue`, or else zero."""
    dtype = zarr_dtype(array)
    fill = fill_v2(array)
    if fill is not None:
        return fill
    return ("" if is_text(dtype) else b"") if dtype.hasobject else np.zeros((), dtype)[()]


@cache
def _reads_nested_v2() -> bool:
    """zarr 3.1 writes records within records in v2, but then cannot open them, nor the group that they are in."""
    try:
        parse_dtype({"name": [["a", [["b", "<i4"]]]], "object_codec_id": None}, zarr_format=2)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True


def _leaves(dtype: np.dtype, prefix: str = "") -> list[tuple[str, np.dtype]]:
    if dtype.names is None:
        return [(prefix.removesuffix("."), dtype)]
    return [leaf for name in dtype.names for leaf in _leaves(dtype[name], f"{prefix}{name}.")]


def _attrs(array: VirtualArray) -> dict[str, Any]:
    attrs = with_odd_attrs_renamed(array.attrs)
    if array.dtype.hasobject and (missing := missing_element(array)) is not None:
        attrs["_FillValue"] = missing
    fill = np.asarray(attrs.get("_FillValue"))
    if "_Unsigned" in attrs and fill.size == 1 and fill.dtype.kind in "iu" and array.dtype.kind in "iu":
        attrs["_FillValue"] = fill.astype(array.dtype).flat[0]  # xarray wraps one of numpy's, and fails on JSON's
    if note := stand_in_note(array):
        attrs[STAND_IN] = note
    return attrs


def _with_mask_v3(attrs: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """xarray takes a v3 `_FillValue` only in its own spelling, and fails to open the group on any other.

    It masks on `missing_value` too, so that takes the values that have no such spelling.
    """
    if "_FillValue" not in attrs:
        return attrs
    value = attrs["_FillValue"]
    number = np.ravel(value)[0] if np.size(value) == 1 and np.asarray(value).dtype.kind in "biufc" else None
    if number is not None and dtype.kind == "c":
        return {**attrs, "_FillValue": [_base64_float(number.real), _base64_float(number.imag)]}
    if number is not None and dtype.kind == "f" and np.isrealobj(number):
        return {**attrs, "_FillValue": _base64_float(number)}
    if dtype.kind in "biu" and (exact := _exactly(value, dtype)) is not None:
        return {**attrs, "_FillValue": exact}
    rest = {name: item for name, item in attrs.items() if name != "_FillValue"}
    if "missing_value" in rest:
        value = [*np.ravel(np.array(rest["missing_value"], object)), *np.ravel(np.array(value, object))]
    return {**rest, "missing_value": value}


def _base64_float(number: Any) -> str:
    return base64.b64encode(struct.pack("<d", float(number))).decode()


def _exactly(value: Any, dtype: np.dtype) -> Any:
    """`value` as one element of `dtype`, or None if that would change it."""
    if value is None or np.size(value) != 1:
        return None
    given = np.ravel(value)
    if dtype.hasobject:
        return value if isinstance(value, str if is_text(dtype) else bytes) else None
    if given.dtype.kind != dtype.kind and not (given.dtype.kind in "biuf" and dtype.kind in "biufc"):
        return None
    if dtype.kind == "V":
        return given[0] if given.dtype == dtype else None
    with np.errstate(all="ignore"):
        cast = given.astype(dtype)
    return cast[0] if cast[0] == given[0] or (cast[0] != cast[0] and given[0] != given[0]) else None


def _scalar(value: Any, dtype: np.dtype, zarr_format: int) -> Any:
    return plain(zarr_type(dtype).to_json_scalar(value, zarr_format=zarr_format))


def _runs(lengths: Sequence[int]) -> list[int | list[int]]:
    counted = ((length, len(list(run))) for length, run in itertools.groupby(lengths))
    return [length if count == 1 else [length, count] for length, count in counted]
