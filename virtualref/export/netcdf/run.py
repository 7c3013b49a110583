"""h5netcdf lays out the file. The values go in as chunks that are read and compressed as those of a Zarr copy are."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import deflate
import h5netcdf
import h5py
import numpy as np
from numcodecs import Shuffle

from virtualref.adapters.context import ReadContext
from virtualref.adapters.netcdf_types import as_attributes
from virtualref.adapters.rechunk import Lengths, parse_lengths, regular_grid, whole
from virtualref.adapters.text import check_missing_text
from virtualref.adapters.times import check_times
from virtualref.adapters.trees import check_tree
from virtualref.errors import ExportError, UsageError, explain, is_integer
from virtualref.export.destinations import replacing_file
from virtualref.export.materialize.budget import CopyBudget, plan
from virtualref.export.materialize.changed_files import KnownFiles
from virtualref.export.materialize.compressors import Compress, Compressor
from virtualref.export.materialize.ledger import sorted_slabs
from virtualref.export.materialize.losses import Replacement
from virtualref.export.materialize.sharding import Shape, ShardLayout, element_bytes
from virtualref.export.materialize.sources import SourceChecker
from virtualref.export.materialize.survey import survey
from virtualref.export.materialize.writer import ShardWriter, Write
from virtualref.export.netcdf.ledger import append_ledger, check_replaceable
from virtualref.export.netcdf.names import NON_COORDINATE, check_names, spelled, with_spelled_names
from virtualref.export.netcdf.output import GuardedFile
from virtualref.export.netcdf.types import NetCDFVariable
from virtualref.formats.pool import Progress
from virtualref.model.boxes import tiles
from virtualref.model.dimensions import is_index
from virtualref.model.grid import trailing_box
from virtualref.model.memory import parse_memory
from virtualref.model.stored import ancestors, split_path
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import ChunkCache, Reader
from virtualref.read.selection import as_key, everything
from virtualref.storage import Storage, urls
from virtualref.views.georeference import without_south_up_transform

_SMALLEST_CHUNK_BYTES = 16 << 10
_LARGEST_CHUNK_BYTES = 4 << 20
_HDF5_BYTES = 4 << 20  # what the library keeps for its index of the chunks


@dataclass(frozen=True, slots=True)
class _Deflate(Compressor):
    """HDF5's shuffle and deflate filters."""

    def function(self, itemsize: int) -> Compress:
        if not self.name:
            return lambda data: data
        shuffle = Shuffle(self.settings["typesize"])
        return lambda data: deflate.zlib_compress(shuffle.encode(data), self.settings["level"])

    def workspace(self, nbytes: int) -> int:
        return nbytes + (1 << 20)


def to_netcdf(
    readable: ReadContext,
    url: str,
    storage: Storage,
    *,
    chunks: Mapping[str, int] | None,
    complevel: int,
    max_memory: int | str,
    progress: Progress | None,
    known: KnownFiles,
    allow_loss: bool,
) -> None:
    """Write a netCDF copy."""
    if urls.is_http(url):
        raise UsageError(f"cannot write {url}: HTTP is read-only. Choose a local file or an object store.")
    if not (is_integer(complevel) and 0 <= complevel <= 9):
        raise UsageError(f"complevel must be a whole number from 0 to 9, not {complevel!r}")
    root = readable.root
    limit = parse_memory(max_memory)
    lengths = parse_lengths("chunks", chunks, readable.root)
    check_names(root)
    check_tree(root)
    sources = SourceChecker(readable)
    variables = {}
    shardings = {}
    budgets = {}
    slabs = {}
    for path, array in root.all_arrays().items():
        check_times(array, readable.reader)
        check_missing_text(array, readable.reader)
        variable = variables[path] = NetCDFVariable.of(without_south_up_transform(array, root))
        settings = {"level": complevel, "typesize": 1 if variable.dtype is str else variable.dtype.itemsize}
        grid = _chunks(array, lengths, limit)
        compressor = _Deflate("deflate" * bool(complevel), settings)
        sharding = shardings[path] = ShardLayout(variable.presented, grid, grid, False, compressor)
        surveyed = survey(sharding, sources)
        slabs[path] = sorted_slabs(surveyed)
        if array.shape and all(array.shape) and variable.dtype is not str:
            budgets[path] = plan(sharding, surveyed, limit, remote=False, reserved=_HDF5_BYTES)
    total = sum(math.prod(one.counts) for one in shardings.values())
    done = 0

    def count(output: GuardedFile, _: int) -> None:
        nonlocal done
        output.check()
        done += 1
        if progress:
            progress(done, total)

    try:
        if not allow_loss:
            check_replaceable(Replacement(url, readable, known, slabs, limit), storage)
        with replacing_file(url, storage) as destination:
            output = GuardedFile(destination.fileno())
            with h5netcdf.File(output, "w") as file:
                _define(file, root, variables, shardings)
            with h5py.File(output, "r+", rdcc_nbytes=0) as file:
                for path, sharding in shardings.items():
                    _write(_dataset(file, path), sharding, budgets.get(path), readable.reader, partial(count, output))
            output.check()
            append_ledger(destination, slabs)
    except (OSError, RuntimeError) as error:
        raise ExportError(
            f"cannot write {url}: {explain(error)}. Check the path, the free space and storage_options."
        ) from error


def _chunks(array: VirtualArray, lengths: Lengths, max_memory: int) -> Shape:
    """Those of the files, unless they are too small to compress well or too large to read a part of."""
    grid = regular_grid(array, lengths)
    itemsize = max(element_bytes(array.dtype), 1)
    if lengths.keys() & set(array.dims) and not is_index(array.name, array):
        return grid
    if math.prod(grid) * itemsize < _SMALLEST_CHUNK_BYTES:
        return trailing_box(whole(array), max(min(max_memory // 64, 16 * _SMALLEST_CHUNK_BYTES) // itemsize, 1))
    return trailing_box(grid, max(min(max_memory // 64, _LARGEST_CHUNK_BYTES) // itemsize, 1))


def _define(
    file: Any, root: Group, variables: Mapping[str, NetCDFVariable], shardings: Mapping[str, ShardLayout]
) -> None:
    sizes: dict[tuple[str, str], int] = {}
    for path, group in root.walk():
        node = file.create_group(spelled(path)) if path else file
        node.attrs.update(with_spelled_names(as_attributes(group.attrs)))
        axes = {}
        for name, array in group.arrays.items():
            width = variables[array.name].characters
            axes[name] = [*zip(array.dims, array.shape, strict=True), *[(f"string{width}", width)] * bool(width)]
        for dim, length in dict.fromkeys(axis for own in axes.values() for axis in own):
            if (path, dim) in sizes:
                raise ExportError(f"cannot write netCDF: {dim!r} has two lengths in '/{path}'. Pick fewer variables.")
            above = next((sizes[at, dim] for at in ancestors(path) if (at, dim) in sizes), None)
            is_own = dim in group.arrays or any(array.not_in_tree for array in group.arrays.values())
            if is_own or above != length:
                node.dimensions[spelled(dim)] = length or None
                sizes[path, dim] = length
        for name, array in sorted(group.arrays.items(), key=lambda item: item[0] not in item[1].dims):
            variable = variables[array.name]
            sharding = shardings[array.name]
            options = dict[str, Any]()
            if array.shape and all(array.shape) and variable.dtype is not str:
                options["chunks"] = (*sharding.chunks, *[variable.characters] * bool(variable.characters))
                if level := sharding.compressor.settings["level"]:
                    options |= {"compression": "gzip", "compression_opts": level, "shuffle": True}
            dtype = h5py.string_dtype() if variable.dtype is str else variable.dtype
            dims = tuple(spelled(dim) for dim, _ in axes[name])
            created = node.create_variable(spelled(name), dims, dtype, fillvalue=variable.fill, **options)
            created.attrs.update(with_spelled_names(variable.attrs))


def _dataset(file: h5py.File, path: str) -> h5py.Dataset:
    """A variable that has the name of a dimension, and is not its coordinate, is stored under a prefix."""
    group, name = split_path(spelled(path))
    return file[f"/{group}"].get(NON_COORDINATE + name) or file[f"/{group}"][name]


def _write(
    dataset: h5py.Dataset, sharding: ShardLayout, budget: CopyBudget | None, reader: Reader, done: Callable[[int], None]
) -> None:
    if budget is not None:
        opener = partial(_chunk_writer, dataset, sharding.chunks)
        ShardWriter(sharding, budget, reader, opener).write(np.ones(sharding.counts, bool), done)
        return
    presented = sharding.presented
    reader = reader.tuned(cache=ChunkCache(0))
    for box in tiles(everything(sharding.shape), sharding.chunks):  # text and single values, which have no filters
        values = presented.read(reader, box)
        if dataset.ndim > values.ndim:
            values = values.reshape(-1).view("S1")
        dataset[tuple(map(as_key, box))] = values.astype(object) if values.dtype.kind == "U" else values
        done(0)


@contextmanager
def _chunk_writer(dataset: h5py.Dataset, chunks: Shape, position: Shape) -> Iterator[Write]:
    corner = [at * length for at, length in zip(position, chunks, strict=True)]
    yield partial(dataset.id.write_direct_chunk, (*corner, 0)[: dataset.ndim])
