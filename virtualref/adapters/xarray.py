"""A group as a lazy xarray dataset. xarray's backend API, and so its private parts, are used only here."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray, StoreBackendEntrypoint
from xarray.coders import CFDatetimeCoder
from xarray.core import indexing

from virtualref.adapters.times import TimeDecoding, time_encodings
from virtualref.errors import redact
from virtualref.model.cf import odd_attrs
from virtualref.model.layout import Encoding
from virtualref.model.values import is_text
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.read.selection import parse_index

Reopen = Callable[[str], VirtualArray]  # gives an array by its path, in any process, from a small pickle
_CARRIED_PIECES = 16  # with more, a pickle says how to reopen the catalog and carries no references


class _Values(BackendArray):
    def __init__(
        self, array: VirtualArray, reader: Reader, reopen: Reopen | None, times: TimeDecoding | None = None
    ) -> None:
        self.array = array
        self.reader = reader
        self.reopen = reopen
        self.times = times
        self.shape = array.shape
        self.dtype = times.dtype if times else array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        outer = None
        if isinstance(key, indexing.VectorizedIndexer):
            values = self.reader.read_points(self.array, indexing._arrayize_vectorized_indexer(key, self.shape).tuple)
        else:
            outer = key.tuple
            values = self.reader.read(self.array, outer)
        if self.times is None:
            return values
        try:
            return self.times.decode(self.array, values)
        except (ValueError, OverflowError) as error:
            raise self.times.explain(self.array, self.reader, outer, error) from error

    def __deepcopy__(self, memo: Any) -> "_Values":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self.within([slice(None)] * len(self.shape))

    def within(self, key: Any) -> tuple[Any, ...]:
        """How to rebuild an array that can read at least an outer `key`."""
        selection = [parse_index(part, length)[0] for part, length in zip(key, self.shape, strict=True)]
        if self.reopen is not None and len(self.array.pieces.under(selection)) > _CARRIED_PIECES:
            return _reopened, (self.array.name, self.reader, self.reopen, self.times)
        return _Values, (self.array.narrowed(selection), self.reader, None, self.times)


def _reopened(path: str, reader: Reader, reopen: Reopen, times: TimeDecoding | None) -> _Values:
    return _Values(reopen(path), reader, reopen, times)


class _Lazy(indexing.LazilyIndexedArray):
    """A lazy selection whose pickle carries only the references under it."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (*self.array.within(self.key.tuple), self.key)

    def __deepcopy__(self, memo: Any) -> "_Lazy":
        return _Lazy(self.array, self.key)

    def _vindex_get(self, indexer: indexing.VectorizedIndexer) -> "_LazyPoints":
        return _LazyPoints(self.array, self.key)._vindex_get(indexer)

    def transpose(self, order: Any) -> "_LazyPoints":
        return _LazyPoints(self.array, self.key).transpose(order)


class _LazyPoints(indexing.LazilyVectorizedIndexedArray):
    """A lazy vectorised selection. xarray's own spells out the indices of every element, also along sliced axes."""

    __slots__ = ()

    def __getitem__(self, indexer: indexing.ExplicitIndexer) -> Any:
        if not all(isinstance(at, int | np.integer) for at in indexer.tuple):
            return super().__getitem__(indexer)
        spelled_out = np.broadcast_arrays(*self.key.tuple)
        return _Lazy(self.array, indexing.BasicIndexer(tuple(indices[indexer.tuple] for indices in spelled_out)))

    def _updated_key(self, new_key: Any) -> indexing.VectorizedIndexer:
        shape = self.shape
        if isinstance(new_key, indexing.VectorizedIndexer):
            new = indexing._arrayize_vectorized_indexer(new_key, shape).tuple
        else:
            new = indexing._outer_to_vectorized_indexer(new_key, shape).tuple
        if not new:
            return super()._updated_key(new_key)
        # An array of indices that is only broadcast along an axis stays so.
        first = np.zeros((1,) * np.ndim(new[0]), np.intp)

        def taken(old: np.ndarray) -> np.ndarray:
            return old[tuple(at if own == end else first for at, own, end in zip(new, old.shape, shape, strict=True))]

        return indexing.VectorizedIndexer(tuple(map(taken, self.key.tuple)))


def _rebuilt(make: Callable[..., _Values], arguments: tuple[Any, ...], key: indexing.ExplicitIndexer) -> _Lazy:
    return _Lazy(make(*arguments), key)


class _Store(AbstractDataStore):
    def __init__(self, variables: Mapping[str, xr.Variable], attrs: Mapping[str, Any]) -> None:
        self._variables = variables
        self._attrs = attrs

    def get_variables(self) -> Mapping[str, xr.Variable]:
        return self._variables

    def get_attrs(self) -> Mapping[str, Any]:
        return self._attrs


def open_group(group: Group, reader: Reader, reopen: Reopen | None, **decoding: Any) -> xr.Dataset:
    """`decoding` holds the keywords of `xarray.open_dataset` that say what to decode or drop."""
    encodings = time_encodings(group.arrays)
    coders = {name: coder for name in encodings if encodings[name] and (coder := _time_coder(decoding, name))}
    # xarray reads a sample of times and of objects. So it decodes a stand-in, and gets their values afterwards.
    late = coders.keys() | {name for name, array in group.arrays.items() if array.common_type and array.dtype.hasobject}
    variables = {}
    odd = {}
    sources = {name: redact(array.pieces.first_url()) for name, array in group.arrays.items()}
    for name, array in group.arrays.items():
        stand_in = np.broadcast_to(np.zeros((), array.dtype), array.shape) if name in late else None
        variables[name] = _variable(array, _Lazy(_Values(array, reader, reopen)) if stand_in is None else stand_in)
        if source := sources[name] or next(filter(None, sources.values()), ""):  # labels are from no one file
            variables[name].encoding["source"] = source
        if name in coders and coders[name].use_cftime and array.common_type and "units" in array.attrs:
            variables[name].attrs["units"] = array.attrs["units"].replace("nanoseconds", "microseconds")
        odd[name] = _take_odd_attrs(variables[name], has_odd_times=encodings.get(name, "") is None)
    if empty := [name for name in coders if not all(group.arrays[name].shape)]:  # cftime fails on an empty sample
        asked = {name: _option(decoding, "decode_times", name, True) for name in variables}
        decoding["decode_times"] = asked | dict.fromkeys(empty, False)
    with warnings.catch_warnings() if coders else nullcontext():
        if coders:
            warnings.filterwarnings("ignore", "Unable to decode time axis")  # of the stand-in, the reference date
        dataset = StoreBackendEntrypoint().open_dataset(_Store(variables, _copied(group.attrs)), **decoding)
    for name in late & dataset.variables.keys():
        array = group.arrays[name]
        variable = dataset.variables[name]
        times = None
        for key in variable.attrs.keys() & {"units", "calendar"} if name in empty else ():
            variable.encoding[key] = variable.attrs.pop(key)
        if coder := coders.get(name):
            times = TimeDecoding.of(
                array, Encoding.from_attrs(variable.encoding), coder.use_cftime, coder.time_unit, reader
            )
        values: Any = _Lazy(_Values(array, reader, reopen, times))
        variable.data = values
    for name in odd.keys() & dataset.variables.keys():
        dataset.variables[name].attrs.update(odd[name])
    if more := [name for name in group.coordinates if name in dataset.variables]:
        dataset = dataset.set_coords(more)
    dataset.set_close(None)  # no file is held open
    return dataset


def _take_odd_attrs(variable: xr.Variable, *, has_odd_times: bool) -> dict[str, Any]:
    """What would fail the whole dataset: no text where xarray expects it, or units such as "months since"."""
    odd = odd_attrs(variable.attrs)
    odd += ["units"] if has_odd_times and "units" in variable.attrs else []
    return {name: variable.attrs.pop(name) for name in odd}


def _option(decoding: Mapping[str, Any], key: str, name: str, default: Any) -> Any:
    """Each may be given by variable."""
    return option.get(name, default) if isinstance(option := decoding.get(key, default), Mapping) else option


def _time_coder(decoding: Mapping[str, Any], name: str) -> CFDatetimeCoder | None:
    coder = _option(decoding, "decode_times", name, True)
    use_cftime = _option(decoding, "use_cftime", name, None)
    return coder if isinstance(coder, CFDatetimeCoder) else CFDatetimeCoder(use_cftime) if coder else None


def _copied(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """References are immutable, and a dataset's attributes are not."""
    return {
        name: value.copy() if isinstance(value, np.ndarray | list | dict) else value for name, value in attrs.items()
    }


def _variable(array: VirtualArray, data: Any) -> xr.Variable:
    attrs = _copied(array.attrs)
    encoding: dict[str, Any] = {"preferred_chunks": dict(zip(array.dims, array.grid.lengths, strict=True))}
    if "least_significant_digit" in attrs:  # as xarray's netCDF engines do
        encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
    if is_text(array.dtype) and len(array.pieces) == 1 and not array.common_type and "_FillValue" not in attrs:
        encoding["dtype"] = str  # makes xarray load it as fixed-width text, as from a netCDF file
    return xr.Variable(array.dims, data, attrs, encoding)


def name_tasks_after(identity: str) -> None:
    """Make the `xarray.open_*` call that is under way name dask's tasks after `identity` too.

    xarray names them after its own arguments, and a URL comes to mean other values when its catalog gains a version.
    dask takes tasks of one name for the same, so it would mix the versions. The backend API has no say in the names.
    But xarray hashes the keywords for the backend only after the backend has returned, so one is added to those.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "xarray.backends.api":
        frame = frame.f_back
    if frame is not None and isinstance(keywords := frame.f_locals.get("kwargs"), dict):
        keywords["virtualref_identity"] = identity


def chunk_by_block(dataset: xr.Dataset, chunked: xr.Dataset) -> xr.Dataset:
    """`chunked`, which is `dataset` with dask arrays, with tasks that each carry only their own references.

    xarray's own graph has one object for a whole variable, which every worker receives.
    """
    import dask.array as da
    from dask.base import tokenize
    from dask.task_spec import DataNode, Task

    for name, variable in chunked.variables.items():
        if isinstance(variable.data if variable.chunks else None, da.Array):
            lazy = dataset.variables[name].drop_encoding()
            like = variable.data
            key = f"virtualref-{name}-{tokenize(like.name)}"
            blocks = zip(np.ndindex(like.numblocks), da.core.slices_from_chunks(like.chunks), strict=True)
            graph = {(key, *at): Task((key, *at), np.asarray, DataNode(None, lazy[box])) for at, box in blocks}
            variable.data = da.Array(graph, key, like.chunks, meta=like._meta)
    return chunked
