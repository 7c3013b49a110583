"""Writing Zarr's metadata documents, in both versions of the format, so that xarray reads back the same variable."""

import base64
import itertools
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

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
STAND_IN = "virtualref_stand_in"  # the attribute that describes a stand-in for a type that Zarr does not have


def encode(document: Document) -> bytes:
    """Return a metadata document as compact JSON."""
    return dumps(document).encode()


def group_v2(attrs: Attrs) -> dict[str, Document]:
    """Return the metadata documents of a Zarr v2 group, by their names."""
    return {".zgroup": {"zarr_format": 2}, ".zattrs": plain(dict(attrs))}


def group_v3(attrs: Attrs) -> Document:
    """Return the metadata document of a Zarr v3 group."""
    return {"zarr_format": 3, "node_type": "group", "attributes": plain(dict(attrs))}


def array_v2(
    array: VirtualArray,
    grid: ChunkEdges,
    codecs: Sequence[Document] = (),
    *,
    dtype: np.dtype | None = None,
    order: str = "C",
) -> dict[str, Document]:
    """Return the metadata documents of a Zarr v2 array, by their names. Absent chunks read as `fill_v2(array)`.

    Parameters
    ----------
    array
        The variable.
    grid
        The length of a chunk along each axis.
    codecs
        The numcodecs configs, in the order in which they are applied when writing.
    dtype
        The stored type. It is `zarr_dtype(array)`, which is the default, or the same type in another byte order.
    order
        The order of the elements in a chunk: "C" or "F".
    """
    dtype = zarr_dtype(array) if dtype is None else dtype
    attrs = _zarr_attrs(array)
    fill = fill_v2(array)
    if fill is not None and _cast_exactly(attrs.get("_FillValue"), dtype) is not None:
        del attrs["_FillValue"]  # in this version, xarray takes it from "fill_value"
    has_nested_records = any(dtype[name].names for name in dtype.names or ())
    if has_nested_records and not _reads_nested_v2():
        dtype = np.dtype(_flatten_fields(dtype))
        fill = None
        attrs[STAND_IN] = f"the fields of {packed(array.dtype)} in one flat record, with dots in their names"
    filters = list(codecs)
    if dtype.hasobject:
        filters.insert(0, {"id": vlen_codec(dtype)})
    compressor = filters.pop() if codecs and codecs[-1]["id"] in COMPRESSORS else None
    zarray = {
        "zarr_format": 2,
        "shape": list(array.shape),
        "chunks": list(grid),
        "dtype": data_type(dtype, 2)["name"],
        "fill_value": None if fill is None else _format_scalar(fill, dtype, 2),
        "order": order,
        "filters": filters or None,
        "compressor": compressor,
    }
    return {".zarray": zarray, ".zattrs": {**plain(attrs), "_ARRAY_DIMENSIONS": list(array.dims)}}


def array_v3(
    array: VirtualArray, grid: ChunkEdges, codecs: Sequence[Document] | None = None, *, fill: Any = None
) -> Document:
    """Return the metadata document of a Zarr v3 array.

    Parameters
    ----------
    array
        The variable.
    grid
        For each axis, the one length of all its chunks, or the length of each.
    codecs
        The whole chain of codecs. The default is the chain that reads what `elements.chunk_bytes` returns.
    fill
        What absent chunks read as. The default is `fill_v3(array)`. In this version, xarray does not mask that value.
    """
    dtype = zarr_dtype(array)
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(array.shape),
        "data_type": data_type(dtype, 3),
        "chunk_grid": chunk_grid(grid),
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": _format_scalar(fill_v3(array) if fill is None else fill, dtype, 3),
        "codecs": [serializer(dtype)] if codecs is None else list(codecs),
        "attributes": plain(_with_mask_v3(_zarr_attrs(array), dtype)),
        "dimension_names": list(array.dims),
    }


def chunk_grid(grid: ChunkEdges) -> Document:
    """Return the "chunk_grid" of a Zarr v3 array, which is regular if it can be and otherwise rectilinear."""
    if all(isinstance(lengths, int) for lengths in grid):
        return {"name": "regular", "configuration": {"chunk_shape": list(grid)}}
    shapes = [lengths if isinstance(lengths, int) else _encode_run_lengths(lengths) for lengths in grid]
    return {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": shapes}}


def fill_v2(array: VirtualArray) -> Any:
    """Return the "fill_value" of a variable in Zarr v2, which is the value that xarray masks, or None if it has none.

    zarr reads absent chunks as this value, or else as zeros.
    """
    dtype = zarr_dtype(array)
    return _cast_exactly(_zarr_attrs(array).get("_FillValue", missing_element(array)), dtype)


def fill_v3(array: VirtualArray) -> Any:
    """Return the "fill_value" of a variable in Zarr v3: its missing value if it has one, or else zero or no text."""
    dtype = zarr_dtype(array)
    fill = fill_v2(array)
    if fill is not None:
        return fill
    if dtype.hasobject:
        return "" if is_text(dtype) else b""
    return np.zeros((), dtype)[()]


@cache
def _reads_nested_v2() -> bool:
    """Return whether the installed zarr can read records within records in Zarr v2.

    zarr 3.1 writes them, but then cannot open them, or the group that they are in.
    """
    try:
        parse_dtype({"name": [["a", [["b", "<i4"]]]], "object_codec_id": None}, zarr_format=2)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True


def _flatten_fields(dtype: np.dtype, prefix: str = "") -> list[tuple[str, np.dtype]]:
    """Return the innermost fields of a nested record, with names such as "outer.inner"."""
    if dtype.names is None:
        return [(prefix.removesuffix("."), dtype)]
    return [leaf for name in dtype.names for leaf in _flatten_fields(dtype[name], f"{prefix}{name}.")]


def _zarr_attrs(array: VirtualArray) -> dict[str, Any]:
    """Return the attributes that a variable has in Zarr, with its missing value and a note on any stand-in type."""
    attrs = with_odd_attrs_renamed(array.attrs)
    missing = missing_element(array)
    if array.dtype.hasobject and missing is not None:
        attrs["_FillValue"] = missing
    fill = np.asarray(attrs.get("_FillValue"))
    if "_Unsigned" in attrs and fill.size == 1 and fill.dtype.kind in "iu" and array.dtype.kind in "iu":
        # xarray wraps a numpy integer that is out of range, but fails on such an integer from JSON.
        attrs["_FillValue"] = fill.astype(array.dtype).flat[0]
    if note := stand_in_note(array):
        attrs[STAND_IN] = note
    return attrs


def _with_mask_v3(attrs: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """Return a variable's attributes with `_FillValue` written so that xarray masks it in Zarr v3.

    xarray accepts that attribute only in its own notation, and fails to open the group if it has any other. It masks
    `missing_value` too, so a value that cannot be written in that notation goes there.
    """
    if "_FillValue" not in attrs:
        return attrs
    value = attrs["_FillValue"]
    is_number = np.size(value) == 1 and np.asarray(value).dtype.kind in "biufc"
    number = np.ravel(value)[0] if is_number else None
    if number is not None and dtype.kind == "c":
        return {**attrs, "_FillValue": [_base64_float(number.real), _base64_float(number.imag)]}
    if number is not None and dtype.kind == "f" and np.isrealobj(number):
        return {**attrs, "_FillValue": _base64_float(number)}
    exact = _cast_exactly(value, dtype) if dtype.kind in "biu" else None
    if exact is not None:
        return {**attrs, "_FillValue": exact}
    rest = {name: item for name, item in attrs.items() if name != "_FillValue"}
    if "missing_value" in rest:
        value = [*np.ravel(np.array(rest["missing_value"], object)), *np.ravel(np.array(value, object))]
    return {**rest, "missing_value": value}


def _base64_float(number: float) -> str:
    """Format a number as xarray writes a `_FillValue` of floats: as the base64 of a little-endian double."""
    return base64.b64encode(struct.pack("<d", float(number))).decode()


def _cast_exactly(value: Any, dtype: np.dtype) -> Any:
    """Return a value as one element of a type, or None if it is not a single value or the cast would change it."""
    if value is None or np.size(value) != 1:
        return None
    given = np.ravel(value)
    if dtype.hasobject:
        element_type = str if is_text(dtype) else bytes
        return value if isinstance(value, element_type) else None
    are_numbers = given.dtype.kind in "biuf" and dtype.kind in "biufc"
    if given.dtype.kind != dtype.kind and not are_numbers:
        return None
    if dtype.kind == "V":
        return given[0] if given.dtype == dtype else None
    with np.errstate(all="ignore"):
        cast = given.astype(dtype)
    are_both_nan = cast[0] != cast[0] and given[0] != given[0]
    return cast[0] if cast[0] == given[0] or are_both_nan else None


def _format_scalar(value: Any, dtype: np.dtype, zarr_format: Literal[2, 3]) -> Any:
    """Return a scalar of a type as the JSON data that Zarr has for a fill value."""
    return plain(zarr_type(dtype).to_json_scalar(value, zarr_format=zarr_format))


def _encode_run_lengths(lengths: Sequence[int]) -> list[int | list[int]]:
    """Shorten chunk lengths as a rectilinear grid allows, by writing repeats as a pair of the length and the count."""
    counted = ((length, len(list(run))) for length, run in itertools.groupby(lengths))
    return [length if count == 1 else [length, count] for length, count in counted]
