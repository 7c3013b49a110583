"""What an array's metadata in references adds to that in a Zarr store: irregular grids, and each writer's habits."""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import Unsupported
from virtualref.kerchunk.imported import ArrayPart
from virtualref.model.chunks import ChunkManifest, grouped
from virtualref.model.layout import MASKS
from virtualref.model.stored import Attrs, StoredArray
from virtualref.model.values import native
from virtualref.zarr_spec.codecs import WHOLE_FILE, Document
from virtualref.zarr_spec.dtypes import named, parse_fill_attribute
from virtualref.zarr_spec.parse import MAX_CHUNK_BYTES, ArrayMetadata, parse_v2_array, parse_v3_array

MAX_PARTS = 1_000_000


class Run(NamedTuple):
    """Chunks of one length that follow each other along an axis."""

    first: int  # the number of its first chunk
    many: int
    start: int  # its first element
    chunk: int


class DescribedArray(NamedTuple):
    metadata: ArrayMetadata
    runs: tuple[list[Run], ...] | None = None  # for each axis, where the grid is not regular

    @property
    def grid(self) -> tuple[int, ...]:
        if self.runs is None:
            return self.metadata.layout.grid(self.metadata.shape)
        return tuple(runs[-1].first + runs[-1].many for runs in self.runs)


def describe_v2(document: Document, attributes: Document) -> DescribedArray:
    metadata = parse_v2_array(document, attributes)
    attrs = dict(metadata.attrs)
    if attributes.get("_FillValue") is not None:  # VirtualiZarr's, whose `fill_value` is HDF5's storage fill
        attrs["_FillValue"] = parse_fill_attribute(attributes["_FillValue"], metadata.layout.dtype)
    elif metadata.layout.dtype.kind == "S" and metadata.fill == b" ":  # what Kerchunk writes where strings have none
        del attrs["_FillValue"]
    return DescribedArray(replace(metadata, attrs=_typed(attrs, metadata.layout.dtype)))


def describe_v3(document: Document) -> DescribedArray:
    runs = None
    (grid, settings) = named(document["chunk_grid"])
    if grid == "rectilinear":
        runs = tuple(itertools.starmap(_parse_runs, zip(settings["chunk_shapes"], document["shape"], strict=True)))
        if math.prod(map(len, runs)) > MAX_PARTS:
            raise Unsupported(f"its chunks change shape more than {MAX_PARTS} times")
        regular = {"name": "regular", "configuration": {"chunk_shape": [axis[0].chunk for axis in runs]}}
        document = {**document, "chunk_grid": regular}
    codecs = [named(codec) for codec in document["codecs"]]
    if [name for name, _ in codecs] == [WHOLE_FILE]:  # the same as numcodecs' codec of that name, after "bytes"
        document = {**document, "codecs": ["bytes", {"name": f"numcodecs.{WHOLE_FILE}", "configuration": codecs[0][1]}]}
    metadata = parse_v3_array(document)
    if metadata.sharding is not None:
        raise Unsupported("its chunks are shards. Scan the Zarr store itself")
    if runs and math.prod(max(run.chunk for run in axis) for axis in runs) > MAX_CHUNK_BYTES:
        raise Unsupported(f"a chunk has more than {MAX_CHUNK_BYTES} bytes")
    metadata = replace(metadata, attrs=_typed(metadata.attrs, metadata.layout.dtype))
    return DescribedArray(metadata, runs if math.prod(metadata.shape) else None)


def _parse_runs(lengths: Any, size: int) -> list[Run]:
    """One axis of a rectilinear grid: a length, or a list of lengths and of [length, count]. It may overhang."""
    items = lengths if isinstance(lengths, list) else [[lengths, max(size, 1)]]
    runs: list[Run] = []
    first = start = 0
    for chunk, count in (item if isinstance(item, list) else (item, 1) for item in items):
        if not (type(chunk) is type(count) is int and chunk > 0 and count > 0):
            raise ValueError(f"{lengths!r:.80} are not chunk lengths")
        count = min(count, max(-(-(size - start) // chunk), 0))
        if runs and runs[-1].chunk == chunk:
            runs[-1] = runs[-1]._replace(many=runs[-1].many + count)
        elif count or not runs:
            runs.append(Run(first, count, start, chunk))
        first = first + count
        start = start + count * chunk
    if start < size or not runs:
        raise ValueError(f"chunks of {lengths!r:.80} do not cover a length of {size}")
    return runs


def _typed(attrs: Attrs, dtype: np.dtype) -> dict[str, Any]:
    """JSON has lost the attributes' types. Those that say how to decode get the ones that a scan would mostly find."""
    typed = dict(attrs)
    for name in ("scale_factor", "add_offset"):
        if type(typed.get(name)) is float:
            typed[name] = np.float64(typed[name])
    for name in MASKS:
        if dtype.kind in "iuf" and isinstance(value := typed.get(name), int | float | np.number):
            with np.errstate(all="ignore"):
                cast = np.array(value).astype(native(dtype))[()]
            typed[name] = cast if cast.item() == value or (cast != cast and value != value) else value
    return typed


def cut(stored: StoredArray, described: DescribedArray) -> tuple[ArrayPart, ...]:
    """An array whose table counts in an irregular grid, as boxes that each have a regular one."""
    assert described.runs is not None
    table = stored.table
    counts = tuple(map(len, described.runs))
    position = np.unravel_index(table.index, described.grid)
    firsts = ([run.first for run in runs] for runs in described.runs)
    which = [np.searchsorted(first, at, "right") - 1 for first, at in zip(firsts, position, strict=True)]
    members = dict(grouped(np.ravel_multi_index(which, counts)))
    parts = []
    for number, box in enumerate(itertools.product(*described.runs)):
        rows = members.get(number, np.empty(0, np.int64))
        local = [at[rows] - run.first for at, run in zip(position, box, strict=True)]
        own: ChunkManifest = replace(table.take(rows), index=np.ravel_multi_index(local, [run.many for run in box]))
        shape = tuple(min(run.many * run.chunk, size - run.start) for run, size in zip(box, stored.shape, strict=True))
        layout = replace(stored.layout, chunks=tuple(run.chunk for run in box))
        parts.append(ArrayPart(tuple(run.start for run in box), replace(stored, shape=shape, layout=layout, table=own)))
    return tuple(parts)
