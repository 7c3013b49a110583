"""Serving a version as Zarr v3 to clients in any language: with strict JSON, common types and compressed chunks."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from virtualref.adapters.chunked import Chunked, for_sweeps
from virtualref.adapters.hierarchy import METADATA, ZarrArraySpec, documents
from virtualref.adapters.rechunk import Lengths, regular_grid, whole
from virtualref.errors import Remedy, Unsupported, UsageError, explain, option_name
from virtualref.model.dimensions import is_index
from virtualref.model.grid import ChunkGrid
from virtualref.model.stored import join_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.server import gdal
from virtualref.server.arrays import as_type, check_dates, is_constant, portable_spec, with_left_out_note
from virtualref.zarr_spec.blosc import blosc_codec, blosc_settings
from virtualref.zarr_spec.codecs import Document, serializer
from virtualref.zarr_spec.elements import missing_element, zarr_dtype
from virtualref.zarr_spec.metadata import array_v3, encode, fill_v2
from virtualref.zarr_spec.names import is_node_name
from virtualref.zarr_spec.strict_json import to_strict_json

MAX_CHUNK_BYTES = 128 << 20
# A chunk whose shape we choose is grown towards the first size, and split above the second. Both are in bytes.
_GROW_TO = 2 << 20
_SPLIT_ABOVE = 16 << 20
_INLINE_FILES = 256  # how many files one chunk may span, if the catalog holds their values itself
_BLOSC = blosc_settings("lz4")
# An integer array's fill value is the first bytes of this, negated if its type has a sign. Data often have the ends of
# a type's range, and seldom this. GDAL reads no fill value above 2**63 - 1.
_UNUSUAL_BITS = 0x7EDC_BA98_0000_0000


class ZarrHierarchy:
    """A dataset as the keys of a Zarr store.

    Attributes
    ----------
    root
        The dataset, without the arrays and groups that cannot be served.
    arrays
        The arrays that are served, by path.
    left_out
        For each of the others, the reason, by path.
    metadata, gdal_metadata
        The encoded metadata documents by key, for most clients and for GDAL.
    """

    def __init__(self, root: Group, reader: Reader, lengths: Lengths) -> None:
        self.arrays: dict[str, Chunked] = {}
        self.left_out: dict[str, str] = {}
        self.root = self._add_group(root, "", reader, lengths)
        self.reader = for_sweeps(reader, self.arrays.values())
        nodes = documents(self.root, {path: _array_document(array) for path, array in self.arrays.items()})
        self.metadata = _encode_by_key(nodes)
        self.gdal_metadata = _encode_by_key(gdal.documents(nodes))

    def _add_group(self, group: Group, path: str, reader: Reader, lengths: Lengths) -> Group:
        """Add a group's members to `arrays` or `left_out`, and return the group with only those that are served."""
        arrays = {}
        groups = {}
        left_out = {}
        members: dict[str, Group | VirtualArray] = {**group.arrays, **group.groups}
        for name, node in members.items():
            try:
                _check_name(name)
                if isinstance(node, Group):
                    groups[name] = self._add_group(node, join_path(path, name), reader, lengths)
                else:
                    check_dates(node, reader)
                    self.arrays[join_path(path, name)] = _as_chunked(node, lengths)
                    arrays[name] = node
            except Unsupported as reason:
                left_out[name] = explain(reason)
                self.left_out[join_path(path, name)] = left_out[name]
        return Group(arrays, with_left_out_note(group.attrs, left_out), groups)

    def write_chunk(self, array: Chunked, position: Sequence[int], write: Callable[[bytes], None]) -> bool:
        """Write a compressed chunk, and return whether a value in it equals the fill value without being missing."""
        served = array.presented.array
        data = array.read(self.reader, position)
        write(bytes(blosc_codec(_BLOSC, _typesize(served)).encode(data)))
        if served.dtype.kind not in "iu" or fill_v2(served) is not None:
            return False
        return bool((np.frombuffer(data, zarr_dtype(served)) == _fill_value(served)).any())


def array_metadata(array: VirtualArray, lengths: Lengths) -> bytes:
    """Return the type, the chunks and the codecs that an array is served with, as JSON. No source is read."""
    try:
        document = _array_document(_as_chunked(array, lengths))
    except (Unsupported, UsageError):  # OPeNDAP may still serve it
        return b""
    without_attrs = {name: value for name, value in document.items() if name != "attributes"}
    return encode(to_strict_json(without_attrs))


def _check_name(name: str) -> None:
    """Raise Unsupported for a name that clients cannot ask for, since they put it into a URL without escaping it."""
    if not (is_node_name(name) and name.isprintable() and set(name).isdisjoint("?#%")):
        raise Unsupported("its name cannot be part of a URL; the catalog's owner can rename it")


def _as_chunked(source: VirtualArray, lengths: Lengths) -> Chunked:
    """Give an array the type and the chunks that it is served with. Raise Unsupported if it cannot be served."""
    spec = _with_spare_value(portable_spec(source))
    if source.not_in_tree:
        raise Unsupported("Zarr would label a dimension of its own with the coordinate of that name in a group above")
    if isinstance(missing_element(source), bytes):
        raise Unsupported("some files do not have it, and Zarr has no missing byte string")
    array = Chunked(spec, ChunkGrid(source.shape, _chunk_shape(spec.array, lengths)))
    if chunk_nbytes(array) > MAX_CHUNK_BYTES:
        raise UsageError(
            f"the chunks {array.grid.lengths} of {source.name!r} would hold {chunk_nbytes(array) >> 20} MiB, and the "
            f"limit is {MAX_CHUNK_BYTES >> 20} MiB.",
            code="limit-exceeded",
            facts={"variable": source.name},
            remedies=[Remedy("Pass smaller ", option_name("chunks"), ".")],
        )
    return array


def chunk_nbytes(array: Chunked) -> int:
    """Return the size of one of an array's chunks before compression."""
    first = [0] * len(array.grid.shape)
    return math.prod(array.grid.chunk_shape(first)) * array.presented.array.dtype.itemsize


def _with_spare_value(spec: ZarrArraySpec) -> ZarrArraySpec:
    """Widen integers of 8 or 16 bits, so that the type has a value to spare.

    Zarr must have a `fill_value`, and GDAL masks it, but such data may use every value of their own type.
    """
    array = spec.array
    if array.dtype.kind not in "iu" or array.dtype.itemsize > 2 or str(array.attrs.get("dtype")) == "bool":
        return spec
    if is_index(array.name, array) and is_constant(spec.source) and not spec.packing:
        labels = spec.source.pieces[0].stored.values()
        if _fill_value(array) not in labels:
            return spec
    return as_type(spec, np.dtype(f"{array.dtype.kind}{2 * array.dtype.itemsize}"), array.attrs)


def _fill_value(array: VirtualArray) -> Any:
    """Return an array's Zarr fill value: the one that it declares, or else NaN or an integer that data seldom have."""
    declared = fill_v2(array)
    if declared is not None or array.dtype.kind not in "iufc":
        return declared
    if array.dtype.kind in "fc":
        return array.dtype.type(np.nan)
    magnitude = _UNUSUAL_BITS >> (64 - 8 * array.dtype.itemsize)
    return -magnitude if array.dtype.kind == "i" else magnitude


def _chunk_shape(array: VirtualArray, lengths: Lengths) -> tuple[int, ...]:
    """Choose the shape of an array's chunks, by joining or splitting the stored ones to a size that suits a request.

    The `lengths` that the user gave stay as they are, and so do the chunks of an index coordinate.
    """
    shape = list(regular_grid(array, lengths))
    longest = _longest_chunks(array)
    free_axes = []
    if not is_index(array.name, array):
        free_axes = [axis for axis, dim in enumerate(array.dims) if dim not in lengths]

    def nbytes() -> int:
        return math.prod(shape) * array.dtype.itemsize

    for axis in free_axes:
        shape[axis] = min(shape[axis], longest[axis])
    for axis in reversed(free_axes):
        factor = max(_GROW_TO // nbytes(), 1)
        shape[axis] = min(shape[axis] * factor, longest[axis])
    for axis in free_axes:
        parts = math.ceil(nbytes() / _SPLIT_ABOVE)
        shape[axis] = math.ceil(shape[axis] / parts)
    return tuple(shape)


def _longest_chunks(array: VirtualArray) -> list[int]:
    """Return the longest that a chunk may be along each axis, which is the length of a typical file.

    Chunks are not joined across files, so that a slow or lost file affects only its own values.
    """
    longest = list(whole(array))
    if len(array.pieces) and array.pieces.axes:
        typical = np.median(array.pieces.length, axis=0).astype(int)
        if array.pieces[0].stored.is_by_value:
            typical[0] *= _INLINE_FILES
        for axis, length in zip(array.pieces.axes, typical.tolist(), strict=True):
            longest[axis] = min(longest[axis], max(length, 1))
    return longest


def _typesize(array: VirtualArray) -> int:
    """Return the size of the elements that Blosc shuffles: that of a number, or 1 for any other type."""
    return zarr_dtype(array).itemsize if array.dtype.kind in "iuf" and array.dtype.itemsize <= 8 else 1


def _array_document(chunked: Chunked) -> Document:
    """Return the contents of an array's zarr.json."""
    array = chunked.presented.array
    blosc = {**_BLOSC, "typesize": _typesize(array)}
    codecs = [serializer(zarr_dtype(array)), {"name": "blosc", "configuration": blosc}]
    return array_v3(array, chunked.grid.lengths, codecs, fill=_fill_value(array))


def _encode_by_key(nodes: Mapping[str, Document]) -> dict[str, bytes]:
    """Encode the metadata of each node, and return it under its key in the store."""
    return {join_path(path, METADATA): encode(to_strict_json(node)) for path, node in nodes.items()}
