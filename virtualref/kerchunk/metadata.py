"""Parsing the Zarr metadata in references, which may have a rectilinear grid and the quirks of their writer."""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import Remedy, Unsupported
from virtualref.kerchunk.imported import ArrayPart
from virtualref.model.chunks import ChunkManifest, grouped
from virtualref.model.layout import MASKS
from virtualref.model.stored import Attrs, StoredArray
from virtualref.model.values import native
from virtualref.zarr_spec.codecs import WHOLE_FILE, Document
from virtualref.zarr_spec.dtypes import named, parse_fill_attribute
from virtualref.zarr_spec.parse import MAX_CHUNK_BYTES, ArrayMetadata, parse_v2_array, parse_v3_array

MAX_PARTS = 1_000_000


class ChunkRun(NamedTuple):
    """Consecutive chunks of one length along an axis."""

    first: int  # the number of the first chunk
    chunks: int  # how many chunks there are
    start: int  # the first element
    length: int  # of each chunk


class DescribedArray(NamedTuple):
    """The metadata of an array in references, and its rectilinear grid if it has one."""

    metadata: ArrayMetadata
    runs: tuple[list[ChunkRun], ...] | None = None  # for each axis. It is None if the grid is regular

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of chunks along each axis."""
        if self.runs is None:
            return self.metadata.layout.grid(self.metadata.shape)
        return tuple(runs[-1].first + runs[-1].chunks for runs in self.runs)


def describe_v2(document: Document, attributes: Document) -> DescribedArray:
    """Parse the `.zarray` and the `.zattrs` of an array in Zarr v2."""
    metadata = parse_v2_array(document, attributes)
    attrs = dict(metadata.attrs)
    if attributes.get("_FillValue") is not None:  # from VirtualiZarr, where `fill_value` is HDF5's storage fill
        attrs["_FillValue"] = parse_fill_attribute(attributes["_FillValue"], metadata.layout.dtype)
    elif metadata.layout.dtype.kind == "S" and metadata.fill == b" ":  # what Kerchunk writes where strings have none
        del attrs["_FillValue"]
    return DescribedArray(replace(metadata, attrs=_restore_attribute_types(attrs, metadata.layout.dtype)))


def describe_v3(document: Document) -> DescribedArray:
    """Parse the `zarr.json` of an array in Zarr v3. Raise Unsupported if the array is sharded."""
    runs = None
    grid_name, grid_settings = named(document["chunk_grid"])
    if grid_name == "rectilinear":
        axes = zip(grid_settings["chunk_shapes"], document["shape"], strict=True)
        runs = tuple(_parse_runs(lengths, size) for lengths, size in axes)
        if math.prod(map(len, runs)) > MAX_PARTS:
            raise Unsupported(f"its chunks change shape more than {MAX_PARTS} times")
        regular = {"name": "regular", "configuration": {"chunk_shape": [axis[0].length for axis in runs]}}
        document = {**document, "chunk_grid": regular}

    codecs = [named(codec) for codec in document["codecs"]]
    if [name for name, _ in codecs] == [WHOLE_FILE]:  # the same as numcodecs' codec of that name, after "bytes"
        whole_file = {"name": f"numcodecs.{WHOLE_FILE}", "configuration": codecs[0][1]}
        document = {**document, "codecs": ["bytes", whole_file]}

    metadata = parse_v3_array(document)
    if metadata.sharding is not None:
        raise Unsupported("its chunks are shards", remedies=[Remedy("Scan the Zarr store itself.")])
    if runs:
        largest_chunk = [max(run.length for run in axis) for axis in runs]
        if math.prod(largest_chunk) > MAX_CHUNK_BYTES:
            raise Unsupported(f"a chunk has more than {MAX_CHUNK_BYTES} bytes")
    metadata = replace(metadata, attrs=_restore_attribute_types(metadata.attrs, metadata.layout.dtype))
    return DescribedArray(metadata, runs if math.prod(metadata.shape) else None)


def _parse_runs(lengths: Any, size: int) -> list[ChunkRun]:
    """Parse the chunk lengths along one axis of a rectilinear grid, which has `size` elements.

    They are a single length, or a list of lengths and of [length, count] pairs. They may reach past the axis's end.
    """
    items = lengths if isinstance(lengths, list) else [[lengths, max(size, 1)]]
    runs: list[ChunkRun] = []
    first = 0
    start = 0
    for item in items:
        length, count = item if isinstance(item, list) else (item, 1)
        if not (type(length) is type(count) is int and length > 0 and count > 0):
            raise ValueError(f"{lengths!r:.80} are not chunk lengths")
        remaining = max(size - start, 0)
        count = min(count, -(-remaining // length))
        if runs and runs[-1].length == length:
            runs[-1] = runs[-1]._replace(chunks=runs[-1].chunks + count)
        elif count or not runs:
            runs.append(ChunkRun(first=first, chunks=count, start=start, length=length))
        first += count
        start += count * length
    if start < size or not runs:
        raise ValueError(f"chunks of {lengths!r:.80} do not cover a length of {size}")
    return runs


def _restore_attribute_types(attrs: Attrs, dtype: np.dtype) -> dict[str, Any]:
    """Give the attributes for packing and masking the types that a scan usually finds, because JSON has lost them."""
    typed = dict(attrs)
    for name in ("scale_factor", "add_offset"):
        if type(typed.get(name)) is float:
            typed[name] = np.float64(typed[name])
    for name in MASKS:
        value = typed.get(name)
        if dtype.kind in "iuf" and isinstance(value, int | float | np.number):
            with np.errstate(all="ignore"):
                cast = np.array(value).astype(native(dtype))[()]
            are_both_nan = cast != cast and value != value
            if cast.item() == value or are_both_nan:
                typed[name] = cast
    return typed


def split_into_regular_parts(stored: StoredArray, described: DescribedArray) -> tuple[ArrayPart, ...]:
    """Split an array on a rectilinear grid into rectangular parts that each have a regular grid."""
    assert described.runs is not None
    position = np.unravel_index(stored.table.index, described.grid)
    run_numbers = []  # along each axis, the run that each chunk lies in
    for runs, chunk_numbers in zip(described.runs, position, strict=True):
        run_numbers.append(np.searchsorted([run.first for run in runs], chunk_numbers, "right") - 1)
    rows_by_part = dict(grouped(np.ravel_multi_index(run_numbers, tuple(map(len, described.runs)))))

    parts = []
    for number, box in enumerate(itertools.product(*described.runs)):
        rows = rows_by_part.get(number, np.empty(0, np.int64))
        in_part = [chunk_numbers[rows] - run.first for chunk_numbers, run in zip(position, box, strict=True)]
        index = np.ravel_multi_index(in_part, [run.chunks for run in box])
        manifest: ChunkManifest = replace(stored.table.take(rows), index=index)
        axes = zip(box, stored.shape, strict=True)
        shape = tuple(min(run.chunks * run.length, size - run.start) for run, size in axes)
        layout = replace(stored.layout, chunks=tuple(run.length for run in box))
        origin = tuple(run.start for run in box)
        parts.append(ArrayPart(origin, replace(stored, shape=shape, layout=layout, table=manifest)))
    return tuple(parts)
