"""A version as Zarr v3 for clients in any language: strict JSON, types that all have, and compressed chunks."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numcodecs import Blosc

from virtualref.adapters.chunked import Chunked, for_sweeps
from virtualref.adapters.hierarchy import METADATA, ZarrArraySpec, documents
from virtualref.adapters.rechunk import Lengths, regular_grid, whole
from virtualref.errors import Unsupported, UsageError
from virtualref.model.dimensions import is_index
from virtualref.model.grid import ChunkGrid
from virtualref.model.stored import join_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.server import gdal
from virtualref.server.arrays import as_type, check_dates, decoded, is_constant, noting
from virtualref.zarr_spec.codecs import Document, serializer
from virtualref.zarr_spec.elements import missing_element, zarr_dtype
from virtualref.zarr_spec.metadata import array_v3, encode, fill_v2

MAX_CHUNK_BYTES = 128 << 20
# bytes of a chunk whose shape we choose
_GROW_TO = 2 << 20
_SPLIT_ABOVE = 16 << 20
_INLINE_FILES = 256  # in one chunk, of values that the catalog holds itself
_BLOSC = {"cname": "lz4", "clevel": 5}
# An integer array's fill value is the first bytes of this, negated if its type has a sign. Data often have the ends of
# a type's range, and seldom this. GDAL reads no fill value above 2**63 - 1.
_UNUSUAL = 0x7EDC_BA98_0000_0000


class Hierarchy:
    """`metadata` and `gdal_metadata` have documents by key, `arrays` arrays by path, and `left_out` reasons."""

    def __init__(self, root: Group, reader: Reader, lengths: Lengths) -> None:
        self.arrays: dict[str, Chunked] = {}
        self.left_out: dict[str, str] = {}
        self.root = self._kept(root, "", reader, lengths)
        self.reader = for_sweeps(reader, self.arrays.values())
        nodes = documents(self.root, {path: _document(array) for path, array in self.arrays.items()})
        self.metadata = _by_key(nodes)
        self.gdal_metadata = _by_key(gdal.documents(nodes))

    def _kept(self, group: Group, path: str, reader: Reader, lengths: Lengths) -> Group:
        arrays = {}
        groups = {}
        left_out = {}
        members: dict[str, Group | VirtualArray] = {**group.arrays, **group.groups}
        for name, node in members.items():
            try:
                _check_name(name)
                if isinstance(node, Group):
                    groups[name] = self._kept(node, join_path(path, name), reader, lengths)
                else:
                    check_dates(node, reader)
                    self.arrays[join_path(path, name)] = _chunked(node, lengths)
                    arrays[name] = node
            except Unsupported as reason:
                left_out[name] = self.left_out[join_path(path, name)] = str(reason)
        return Group(arrays, noting(group.attrs, left_out), groups)

    def write_chunk(self, array: Chunked, position: Sequence[int], write: Callable[[bytes], None]) -> bool:
        """Write a compressed chunk, and return whether a value in it equals the fill value without being missing."""
        served = array.presented.array
        data = array.read(self.reader, position)
        elements = np.frombuffer(data, f"V{_typesize(served)}")
        write(bytes(Blosc(**_BLOSC, shuffle=Blosc.SHUFFLE).encode(elements)))
        if served.dtype.kind not in "iu" or fill_v2(served) is not None:
            return False
        return bool((np.frombuffer(data, zarr_dtype(served)) == _fill(served)).any())


def array_metadata(array: VirtualArray, lengths: Lengths) -> bytes:
    """Return the type, the chunks and the codecs that an array is served with, as JSON. No source is read."""
    try:
        document = _document(_chunked(array, lengths))
    except (Unsupported, UsageError):  # OPeNDAP may still serve it
        return b""
    return _strict_json({name: value for name, value in document.items() if name != "attributes"})


def _check_name(name: str) -> None:
    """Clients put a name into a URL as it is, and would then ask for another key."""
    if name == METADATA or not name.strip(".") or not name.isprintable() or {*name} & {*"?#%\\"}:
        raise Unsupported("its name cannot be part of a URL; the catalog's owner can rename it")


def _chunked(source: VirtualArray, lengths: Lengths) -> Chunked:
    presented = _with_spare_value(decoded(source))
    if source.not_in_tree:
        raise Unsupported("Zarr would label a dimension of its own with the coordinate of that name in a group above")
    if isinstance(missing_element(source), bytes):
        raise Unsupported("some files lack it, and Zarr has no missing byte string")
    array = Chunked(presented, ChunkGrid(source.shape, _chunk_shape(presented.array, lengths)))
    if chunk_nbytes(array) > MAX_CHUNK_BYTES:
        raise UsageError(
            f"the chunks {array.grid.lengths} of {source.name!r} would hold {chunk_nbytes(array) >> 20} MiB, and the "
            f"limit is {MAX_CHUNK_BYTES >> 20} MiB. Pass smaller chunks."
        )
    return array


def chunk_nbytes(array: Chunked) -> int:
    return math.prod(array.grid.chunk_shape([0] * len(array.grid.shape))) * array.presented.array.dtype.itemsize


def _with_spare_value(presented: ZarrArraySpec) -> ZarrArraySpec:
    """Zarr must have a `fill_value`, and GDAL masks it. Integers of 8 or 16 bits may use every value, so they widen."""
    array = presented.array
    if array.dtype.kind not in "iu" or array.dtype.itemsize > 2 or str(array.attrs.get("dtype")) == "bool":
        return presented
    if is_index(array.name, array) and is_constant(presented.source) and not presented.packing:
        labels = presented.source.pieces[0].stored.values()
        if _fill(array) not in labels:
            return presented
    return as_type(presented, np.dtype(f"{array.dtype.kind}{2 * array.dtype.itemsize}"), array.attrs)


def _fill(array: VirtualArray) -> Any:
    if (declared := fill_v2(array)) is not None or array.dtype.kind not in "iufc":
        return declared
    if array.dtype.kind in "fc":
        return array.dtype.type(np.nan)
    magnitude = _UNUSUAL >> (64 - 8 * array.dtype.itemsize)
    return -magnitude if array.dtype.kind == "i" else magnitude


def _chunk_shape(array: VirtualArray, lengths: Lengths) -> tuple[int, ...]:
    """Stored chunks are joined or split to a size that suits a request. They are not joined across files, so that a
    slow or lost file affects only its own values.
    """
    shape = list(regular_grid(array, lengths))
    most = list(whole(array))
    free = [] if is_index(array.name, array) else [at for at, dim in enumerate(array.dims) if dim not in lengths]
    if len(array.pieces) and array.pieces.axes:
        usual = np.median(array.pieces.length, axis=0).astype(int)
        usual[0] *= _INLINE_FILES if array.pieces[0].stored.is_by_value else 1
        for axis, length in zip(array.pieces.axes, usual.tolist(), strict=True):
            most[axis] = min(most[axis], max(length, 1))
    for axis in free:
        shape[axis] = min(shape[axis], most[axis])
    for axis in reversed(free):
        shape[axis] = min(shape[axis] * max(_GROW_TO // (math.prod(shape) * array.dtype.itemsize), 1), most[axis])
    for axis in free:
        shape[axis] = math.ceil(shape[axis] / math.ceil(math.prod(shape) * array.dtype.itemsize / _SPLIT_ABOVE))
    return tuple(shape)


def _typesize(array: VirtualArray) -> int:
    return zarr_dtype(array).itemsize if array.dtype.kind in "iuf" and array.dtype.itemsize <= 8 else 1


def _document(chunked: Chunked) -> Document:
    array = chunked.presented.array
    blosc = {**_BLOSC, "shuffle": "shuffle", "typesize": _typesize(array), "blocksize": 0}
    codecs = [serializer(zarr_dtype(array)), {"name": "blosc", "configuration": blosc}]
    return array_v3(array, chunked.grid.lengths, codecs, fill=_fill(array))


def _by_key(nodes: Mapping[str, Document]) -> dict[str, bytes]:
    return {join_path(path, METADATA): _strict_json(node) for path, node in nodes.items()}


def _strict_json(document: Document) -> bytes:
    """JSON has no NaN and no infinity, and JavaScript refuses a whole document for one. So they become text."""
    return encode(json.loads(encode(document), parse_constant=str))
