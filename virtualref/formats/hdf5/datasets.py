"""The layout and the chunk table of one dataset."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5i, h5p, h5s, h5t

from virtualref.errors import MissingFilterError, Unsupported
from virtualref.formats.format import MAX_INLINE_BYTES, OpenFile
from virtualref.formats.hdf5 import quirks
from virtualref.formats.hdf5.dimensions import HDF5Dimension, HDF5Variable
from virtualref.formats.hdf5.heap import detach
from virtualref.formats.netcdf import default_fill
from virtualref.model.chunks import ChunkManifest
from virtualref.model.layout import SHUFFLE, Filter, Layout
from virtualref.model.semantic_attrs import ACTED_ON
from virtualref.model.stored import MAX_RANK, StoredArray
from virtualref.model.values import is_text
from virtualref.read.hdf5_filters import check_available

MAX_FILTER_PARAMETERS = 256  # n-bit has five for each field of a compound
_OBJECT_BYTES = 32  # charged for each variable-length element before its size is known


def check_self_contained(properties: h5p.PropDCID) -> None:
    """Raise Unsupported if a dataset's values lie in other files."""
    if properties.get_layout() == h5d.VIRTUAL:
        raise Unsupported("it is a virtual dataset, whose values lie in other datasets")
    if properties.get_external_count():
        raise Unsupported("it uses external storage, so its values lie in another file")


def _check_attributes(variable: HDF5Variable) -> None:
    """Raise Unsupported if an attribute that cannot be read would decode the values or say what they mean."""
    for name, cause in variable.unreadable.items():
        if name in ACTED_ON:
            raise Unsupported(f"its values depend on its attribute {name!r}, which h5py cannot read ({cause})")


def read_filters(properties: h5p.PropDCID) -> tuple[Filter, ...]:
    """Past its buffer for the parameters, h5py fails an assertion. Under `python -O` it gives stray memory."""
    with suppress(AssertionError):
        steps = [properties.get_filter(number) for number in range(properties.get_nfilters())]
        if all(len(params) <= MAX_FILTER_PARAMETERS for _, _, params, _ in steps):
            return tuple(Filter(number, tuple(params)) for number, _, params, _ in steps)
    raise Unsupported(
        f"one of its filters has more than {MAX_FILTER_PARAMETERS} parameters, which is h5py's limit "
        "(`h5repack -f NONE` rewrites a file without filters)"
    )


class DatasetScanner:
    def __init__(self, root: h5g.GroupID, opened: OpenFile, enums: Sequence[tuple[str, h5t.TypeID]] = ()) -> None:
        self._opened = opened
        self._enums = enums
        self._unnamed: list[tuple[str, h5t.TypeID]] = []
        self._user_block = h5i.get_file_id(root).get_create_plist().get_userblock()
        self._room = MAX_INLINE_BYTES
        self._last_fill: tuple[h5p.PropDCID, np.dtype, bytes] | None = None

    def scan(self, variable: HDF5Variable, dimensions: Sequence[HDF5Dimension]) -> StoredArray:
        """Raises Unsupported for a dataset that cannot be represented."""
        dataset = variable.dataset
        properties = variable.dataset.get_create_plist()
        check_self_contained(properties)
        _check_attributes(variable)
        if isinstance(variable.type, Exception):
            raise Unsupported(f"numpy has no such type ({variable.type})")
        dtype = self._named(variable.type.dtype, dataset)
        if dtype.hasobject and h5py.check_ref_dtype(dtype.base) is h5py.RegionReference:
            raise Unsupported("it holds region references, which mean nothing outside the file")
        dims = tuple(d.name for d in dimensions)
        shape = tuple(d.length for d in dimensions)
        coordinates = tuple(d.coordinate_for(variable.name) for d in dimensions)
        extent = variable.shape
        if len(shape) > MAX_RANK:
            raise Unsupported(f"it has {len(shape)} dimensions, and the limit is {MAX_RANK}")
        kind = properties.get_layout()
        if dtype.hasobject or kind == h5d.COMPACT or not math.prod(shape):
            values = self._values(variable, properties, dtype, shape)
            return StoredArray.by_value(variable.path, dims, values, attrs=variable.attrs, coordinates=coordinates)

        chunks = properties.get_chunk() + dtype.shape if kind == h5d.CHUNKED else extent
        layout = Layout(
            tuple(max(length, 1) for length in chunks),
            dtype.base,
            tuple(_with_width(step, dataset) for step in read_filters(properties)),
            self._fill(dataset, properties, dtype),
            file_type=variable.type.to_convert,
            contiguous=kind != h5d.CHUNKED,
        )
        if math.prod(layout.grid(extent)) >= 1 << 62 or layout.chunk_nbytes >= 1 << 62:
            raise Unsupported(f"its shape {extent} is past the limit of 2**62 chunks or bytes in one")
        table = self._chunk_table(variable, properties, layout) if kind == h5d.CHUNKED else _block(dataset)
        if len(table) and int((table.offset + table.nbytes).max()) > self._opened.stamp.size:
            raise OSError(f"it is truncated: chunks of {variable.path!r} lie past its end")
        padded = {"extent": extent, "padding": _padding(properties, layout.dtype).tobytes()} if extent != shape else {}
        return StoredArray(variable.path, dims, shape, layout, table, variable.attrs, coordinates=coordinates, **padded)  # type: ignore[arg-type]

    def _fill(self, dataset: h5d.DatasetID, properties: h5p.PropDCID, dtype: np.dtype) -> bytes:
        """Neighbours mostly have the same properties, and comparing those is far quicker than reading a fill."""
        last = self._last_fill
        if last is None or last[1] is not dtype or not properties.equal(last[0]):
            last = self._last_fill = properties, dtype, _storage_fill(dataset, properties, dtype)
        return last[2]

    def _named(self, dtype: np.dtype, dataset: h5d.DatasetID) -> np.dtype:
        """As in netCDF, an enum has the name of the first type in the file that equals it, or one that is made up."""
        if not (members := h5py.check_enum_dtype(dtype)):
            return dtype
        own = dataset.get_type()
        if not (name := next((name for name, enum in (*self._enums, *self._unnamed) if enum.equal(own)), "")):
            self._unnamed.append((name := f"_AnonymousEnum{len(self._unnamed) + 1}", own))
        return np.dtype(dtype.str, metadata={"enum": members, "enum_name": name})

    def _values(self, variable: HDF5Variable, properties: h5p.PropDCID, dtype: np.dtype, shape: tuple) -> np.ndarray:
        """Read a dataset that has no byte ranges to refer to: heap data, or data in its object header."""
        self._spend(math.prod(shape) * (dtype.base.itemsize + _OBJECT_BYTES * dtype.hasobject))
        values = np.zeros(extent := variable.shape, dtype.base)
        if values.size:
            try:
                check_available(read_filters(properties))
                values = np.zeros(extent[: len(variable.unlimited)], dtype)
                memory_type = h5t.py_create(dtype)
                for space in self._readable(variable, properties, values):
                    variable.dataset.read(space, space, values, memory_type)
            except (MissingFilterError, TypeError) as error:
                raise Unsupported(str(error)) from error
        if values.dtype.hasobject:
            values = detach(values, variable.dataset)
            sizes = (len(one) if isinstance(one, str | bytes) else getattr(one, "nbytes", 0) for one in values.flat)
            self._spend(sum(sizes))
        if extent == shape:
            return values
        padded = np.empty(shape, values.dtype)
        if values.dtype.hasobject:
            empty = np.empty(0, h5py.check_vlen_dtype(dtype))
            padded.fill(variable.attrs.get("_FillValue", "") if is_text(values.dtype) else empty)
        else:
            padded[...] = _padding(properties, values.dtype)
        padded[tuple(map(slice, extent))] = values
        return padded

    def _readable(self, variable: HDF5Variable, properties: h5p.PropDCID, values: np.ndarray) -> Iterator[h5s.SpaceID]:
        """The selections to read. The rest of `values` is filled here.

        To fill an unwritten chunk of strings, HDF5 writes to the file's heap, and so fails on a read-only file.
        """
        are_strings = h5py.check_string_dtype(values.dtype) and values.ndim == len(variable.unlimited)  # not arrays
        if are_strings and properties.get_layout() == h5d.CHUNKED:
            layout = Layout(properties.get_chunk(), values.dtype)
            space = variable.dataset.get_space()
            written = self._chunk_table(variable, properties, layout).index
            grid = layout.grid(values.shape)
            if 0 < len(written) < math.prod(grid):
                values.fill(h5py.Dataset(variable.dataset).fillvalue)
                for corner in np.transpose(np.unravel_index(written, grid)) * layout.chunks:
                    count = np.minimum(layout.chunks, values.shape - corner)
                    space.select_hyperslab(tuple(corner.tolist()), tuple(count.tolist()))
                    yield space
                return
        yield h5s.ALL

    def _spend(self, nbytes: int) -> None:
        if nbytes > self._room:
            raise Unsupported(f"its values must be inlined, and the limit is {MAX_INLINE_BYTES >> 20} MiB a file")
        self._room -= nbytes

    def _chunk_table(self, variable: HDF5Variable, properties: h5p.PropDCID, layout: Layout) -> ChunkManifest:
        found = list[Any]()
        extent = variable.shape
        variable.dataset.chunk_iter(found.append)
        if not found:
            return ChunkManifest.build()
        rank = len(variable.unlimited)  # an array type's axes follow these, and are never cut
        listed, *columns = zip(*found, strict=True)
        corners = np.fromiter(chain.from_iterable(listed), np.int64, len(found) * rank).reshape(-1, rank)
        masks, offsets, sizes = (np.fromiter(column, np.int64, len(found)) for column in columns)
        chunks = layout.chunks[:rank]
        grid = layout.grid(extent)[:rank]
        positions = corners // chunks
        if sum(variable.unlimited) == 1 and not variable.unlimited[0]:
            positions = quirks.true_positions(variable.dataset, positions, chunks, variable.unlimited.index(True))
        if self._user_block and quirks.addresses_omit_user_block():
            offsets += self._user_block
        if layout.filters and (sizes == layout.chunk_nbytes).any():
            at_edge = ((positions + 1) * chunks > extent[:rank]).any(axis=1)
            are_whole = at_edge.any() and (sizes[at_edge] == layout.chunk_nbytes).all()
            if are_whole and quirks.leaves_edges_unfiltered(properties):
                masks[at_edge] = (1 << len(layout.filters)) - 1
        inside = slice(None) if (is_inside := positions < grid).all() else is_inside.all(axis=1)
        index = np.ravel_multi_index(tuple(positions[inside].T), grid)
        return ChunkManifest.build(index, offsets[inside], sizes[inside], filter_mask=masks[inside])


def _with_width(step: Filter, dataset: h5d.DatasetID) -> Filter:
    return Filter(SHUFFLE, (dataset.get_type().get_size(),)) if step.id == SHUFFLE and not step.params else step


def _block(dataset: h5d.DatasetID) -> ChunkManifest:
    """The table of a contiguous dataset. Its offset always counts the user block."""
    nbytes = dataset.get_storage_size()
    return ChunkManifest.build([0], [dataset.get_offset()], [nbytes]) if nbytes else ChunkManifest.build()


def _padding(properties: h5p.PropDCID, dtype: np.dtype) -> np.ndarray:
    """What netCDF reads beyond a short variable's end. It asks HDF5 for the fill value, not the attribute."""
    fill = default_fill(dtype).reshape(1)
    if properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED and dtype.kind != "S":
        properties.get_fill_value(fill)
    return fill.reshape(())


def _storage_fill(dataset: h5d.DatasetID, properties: h5p.PropDCID, dtype: np.dtype) -> bytes:
    """What h5py reads from unwritten space: zeros, unless a fill value is both set and in use."""
    is_set = properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    if not is_set or properties.get_fill_time() == h5d.FILL_TIME_NEVER:
        return b""
    if dtype.subdtype is not None:
        raise Unsupported("it has an array type with a fill value of its own")
    fill = np.zeros(1, dtype)
    if dtype.kind == "S":
        fill[0] = h5py.Dataset(dataset).fillvalue  # h5py has its own way with strings
    else:
        properties.get_fill_value(fill)
    return fill.tobytes() if any(fill.tobytes()) else b""
