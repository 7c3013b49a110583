"""A group as a lazy xarray dataset. xarray's backend API, and so its private parts, are used only here."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray, StoreBackendEntrypoint
from xarray.core import indexing

from virtualref.model.values import is_text
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.read.selection import parse_index

Reopen = Callable[[str], VirtualArray]  # gives an array by its path, in any process, from a small pickle
_TEXT_ATTRS = ("bounds", "coordinates", "dtype", "grid_mapping", "_Encoding")
_CARRIED_PIECES = 16  # with more, a pickle says how to reopen the catalog and carries no references


class _Values(BackendArray):
    def __init__(self, array: VirtualArray, reader: Reader, reopen: Reopen | None, as_times: bool = False) -> None:
        self.array, self.reader, self.reopen, self.as_times = array, reader, reopen, as_times
        self.shape, self.dtype = array.shape, np.dtype(object) if as_times else array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        if isinstance(key, indexing.VectorizedIndexer):
            values = self.reader.read_points(self.array, indexing._arrayize_vectorized_indexer(key, self.shape).tuple)
        else:
            values = self.reader.read(self.array, key.tuple)
        clock = self.array.target and self.array.target.clock
        return clock.times(values) if self.as_times and clock else values

    def __deepcopy__(self, memo: Any) -> "_Values":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self.within([slice(None)] * len(self.shape))

    def within(self, key: Any) -> tuple[Any, ...]:
        """How to rebuild an array that can read at least an outer `key`."""
        selection = [parse_index(part, length)[0] for part, length in zip(key, self.shape, strict=True)]
        if self.reopen is not None and len(self.array.pieces.under(selection)) > _CARRIED_PIECES:
            return _reopened, (self.array.name, self.reader, self.reopen, self.as_times)
        return _Values, (self.array.narrowed(selection), self.reader, None, self.as_times)


def _reopened(path: str, reader: Reader, reopen: Reopen, as_times: bool) -> _Values:
    return _Values(reopen(path), reader, reopen, as_times)


class _Lazy(indexing.LazilyIndexedArray):
    """A lazy selection whose pickle carries only the references under it."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (*self.array.within(self.key.tuple), self.key)

    def __deepcopy__(self, memo: Any) -> "_Lazy":
        return _Lazy(self.array, self.key)


def _rebuilt(make: Callable[..., _Values], arguments: tuple[Any, ...], key: indexing.ExplicitIndexer) -> _Lazy:
    return _Lazy(make(*arguments), key)


class _Store(AbstractDataStore):
    def __init__(self, variables: Mapping[str, xr.Variable], attrs: Mapping[str, Any]) -> None:
        self._variables, self._attrs = variables, attrs

    def get_variables(self) -> Mapping[str, xr.Variable]:
        return self._variables

    def get_attrs(self) -> Mapping[str, Any]:
        return self._attrs


def open_group(group: Group, reader: Reader, reopen: Reopen | None, **decoding: Any) -> xr.Dataset:
    """`decoding` holds the keywords of `xarray.open_dataset` that say what to decode or drop."""
    variables = {name: _variable(array, _Lazy(_Values(array, reader, reopen))) for name, array in group.arrays.items()}
    # xarray cannot decode a missing value to cftime. So it decodes a stand-in, and then gets the times from us.
    own_times = {
        name: array
        for name, array in group.arrays.items()
        if array.target
        and array.target.clock
        and array.target.clock.cftime
        and _is_on(decoding.get("decode_times", True), name)
    }
    variables |= {
        name: _variable(array, np.broadcast_to(np.int64(0), array.shape)) for name, array in own_times.items()
    }
    odd = {name: _take_odd_attrs(variable) for name, variable in variables.items()}
    dataset = StoreBackendEntrypoint().open_dataset(_Store(variables, _copied(group.attrs)), **decoding)
    for name in own_times.keys() & dataset.variables.keys():
        times: Any = _Lazy(_Values(own_times[name], reader, reopen, as_times=True))
        dataset.variables[name].data = times
    for name in odd.keys() & dataset.variables.keys():
        dataset.variables[name].attrs.update(odd[name])
    dataset.set_close(None)  # no file is held open
    return dataset


def _take_odd_attrs(variable: xr.Variable) -> dict[str, Any]:
    """Outside CF, a name that xarray expects to hold text may hold anything, and would fail the whole file."""
    odd = [name for name in _TEXT_ATTRS if not isinstance(variable.attrs.get(name, ""), str)]
    return {name: variable.attrs.pop(name) for name in odd}


def _is_on(option: Any, name: str) -> bool:
    return bool(option.get(name, True) if isinstance(option, Mapping) else option)


def _copied(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """References are immutable, and a dataset's attributes are not."""
    return {
        name: value.copy() if isinstance(value, np.ndarray | list | dict) else value for name, value in attrs.items()
    }


def _variable(array: VirtualArray, data: Any) -> xr.Variable:
    attrs = _copied(array.attrs)
    encoding: dict[str, Any] = {
        "preferred_chunks": {dim: array.chunk_lengths(axis) for axis, dim in enumerate(array.dims)}
    }
    if "least_significant_digit" in attrs:  # as xarray's netCDF engines do
        encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
    if is_text(array.dtype) and len(array.pieces) == 1 and not array.has_gaps and "_FillValue" not in attrs:
        encoding["dtype"] = str  # makes xarray load it as fixed-width text, as from a netCDF file
    return xr.Variable(array.dims, data, attrs, encoding)


def chunk_by_block(dataset: xr.Dataset, chunked: xr.Dataset) -> xr.Dataset:
    """`chunked`, which is `dataset` with dask arrays, with tasks that each carry only their own references.

    xarray's own graph has one object for a whole variable, which every worker receives.
    """
    import dask.array as da
    from dask.base import tokenize
    from dask.task_spec import DataNode, Task

    for name, variable in chunked.variables.items():
        if isinstance(variable.data if variable.chunks else None, da.Array):
            lazy, like = dataset.variables[name], variable.data
            key = f"virtualref-{name}-{tokenize(like.name)}"
            blocks = zip(np.ndindex(like.numblocks), da.core.slices_from_chunks(like.chunks), strict=True)
            graph = {(key, *at): Task((key, *at), np.asarray, DataNode(None, lazy[box])) for at, box in blocks}
            variable.data = da.Array(graph, key, like.chunks, meta=like._meta)
    return chunked
