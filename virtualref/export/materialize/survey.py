"""One pass over an array's pieces: what each shard is made of, and what reading them is like."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from virtualref.export.materialize.sharding import Shape, Sharding
from virtualref.model.axis_map import NEW
from virtualref.model.cf import CommonType
from virtualref.model.chunks import StoreObject
from virtualref.model.grid import trailing_box
from virtualref.model.layout import MASKS, Encoding, Layout
from virtualref.model.pieces import Piece
from virtualref.model.source import Source, Stamp
from virtualref.model.values import dumps, native
from virtualref.storage import Storage, urls

_PIECES_AT_ONCE = 256
_RUN_BYTES = 32 << 10  # of an unfiltered chunk: reading less at a time costs about as much as reading this


class Grain(NamedTuple):
    """Along one axis, a stretch whose elements are read `step` at a time, counting from `anchor`."""

    start: int
    stop: int
    step: int
    anchor: int


class Footprint(NamedTuple):
    """What decides how much memory reading a stored array takes."""

    unit: Shape  # the smallest box that is worth reading, along the axes of the combined array
    shape: Shape
    unit_nbytes: int
    itemsize: int
    filters: int
    remote: bool


@dataclass(slots=True)
class Survey:
    """A *slab* is all the shards at one position along the combined axes. They are made of the same pieces."""

    fingerprints: Counter[Shape] = field(default_factory=Counter)  # by slab; a sum, so that order does not matter
    grains: Counter[tuple[int, Grain]] = field(default_factory=Counter)  # by axis, with their cross-sections
    footprints: set[Footprint] = field(default_factory=set)


def survey(sharding: Sharding, storage: Storage, stamps: dict[str, Stamp]) -> Survey:
    """`stamps` gains those that sources have now. One that is gone counts as unchanged, so its shards are kept."""
    array, found = sharding.presented.source, Survey()
    pieces = (piece for piece in array.pieces if all(piece.shape))
    while some := [(p, p.stored.table.sources(p.source)) for p in itertools.islice(pieces, _PIECES_AT_ONCE)]:
        new = {source.url: source.stamp for _, sources in some for source in sources if source.url not in stamps}
        stamps |= new | {url: now for url, now in storage.stamps(new).items() if isinstance(now, Stamp)}
        for piece, sources in some:
            identities = [(one.url, stamps[one.url].size, stamps[one.url].token) for one in sources]
            content = _content(piece, array.common_type), identities
            for slab, part in slabs(piece, sharding):
                digest = hashlib.sha256(dumps([content, part]).encode()).digest()
                found.fingerprints[slab] += int.from_bytes(digest[:12])
            for axis, grain in _grains(piece):
                found.grains[axis, grain] += math.prod(piece.shape) // piece.shape[axis]
            found.footprints.add(_footprint(piece, sources))
    return found


def slabs(piece: Piece, sharding: Sharding) -> Iterator[tuple[Shape, list[tuple[int, int, int]]]]:
    """Each slab that a piece reaches into, with the (start, origin, length) on each axis of the part in it."""
    axes = sharding.presented.source.pieces.axes
    starts = _starts(piece)
    box = list(zip(starts, piece.origin, piece.shape, strict=True))
    sizes = [sharding.shards[axis] for axis in axes]
    spans = [(piece.origin[axis], piece.origin[axis] + piece.shape[axis]) for axis in axes]
    reached = (range(low // size, -(-high // size)) for (low, high), size in zip(spans, sizes, strict=True))
    for slab in itertools.product(*reached):
        part = list(box)
        for axis, number, size, (low, high) in zip(axes, slab, sizes, spans, strict=True):
            origin = max(low, number * size)
            part[axis] = (starts[axis] + origin - low, origin, min(high, (number + 1) * size) - origin)
        yield slab, part


def _starts(piece: Piece) -> list[int]:
    """Where a piece begins in its stored array. Along an axis that runs backwards, that counts from the end."""
    along = piece.axis_map.along
    axes = zip(along(piece.axis_map.start, 0), along(piece.stored.shape, 1), piece.axis_map.steps, strict=True)
    return [length - 1 - start if step < 0 else start for start, length, step in axes]


def _content(piece: Piece, common_type: CommonType | None) -> str:
    """A hash of all that turns the bytes of a piece's sources into its values."""
    stored, (shape, axes, steps, start, picks) = piece.stored, piece.axis_map
    # Each fact is spelled as version 0.1 did, whose shards stay valid. Those of a piece that repeats were wrong.
    layout, table, name = stored.layout, stored.table, str(common_type).replace("CommonType", "Target")
    name = name.replace("time_units", "clock").replace("TimeUnits", "Clock")
    decoding = None if _is_raw(common_type, layout.dtype, layout.encoding) else [name, layout.encoding.key]
    keys = [item for item in table.objects if isinstance(item, StoreObject)]
    flipped = [axis for axis, step in enumerate(steps) if step < 0]
    facts = [layout.storage_to_json(), decoding, stored.shape, stored.extent, axes, flipped, keys]
    repeated = [axis for axis, step in enumerate(steps) if not step and shape[axis] > 1]
    strided = [] if set(steps) <= {-1, 0, 1} and len(set(axes) - {NEW}) == len(start) else [steps, start]
    digest = hashlib.sha256(dumps([facts, stored.padding.hex(), *repeated, *strided, *picks]).encode())
    for column in (table.index, table.offset, table.nbytes, table.filter_mask, table.place):
        digest.update(b"|" if column is None else column.tobytes())
    digest.update(table.inline)
    return digest.hexdigest()


@lru_cache(maxsize=256)
def _is_raw(common_type: CommonType | None, dtype: np.dtype, encoding: Encoding) -> bool:
    """Whether values are copied as they are stored. So floats stay what they were when a variable gains a gap."""
    if common_type is None:
        return True
    masks_only_nan = all(
        name in MASKS and isinstance(value, float | np.floating) and np.isnan(value)
        for name, value in encoding.attrs.items()
    )
    return dtype.kind == "f" and common_type.dtype == native(dtype) and masks_only_nan


def _grains(piece: Piece) -> Iterator[tuple[int, Grain]]:
    axes = zip(piece.origin, piece.shape, piece.axis_map.along(_read_unit(piece.stored.layout), 1), strict=True)
    for axis, (origin, length, unit) in enumerate(axes):
        if unit > 1 and length > 1:
            yield axis, Grain(origin, origin + length, unit, piece.anchors[axis])


def _read_unit(layout: Layout) -> Shape:
    """The smallest box that is worth reading: a chunk, or a run within one that is not filtered."""
    if layout.filters or layout.file_type:
        return layout.chunks
    order = layout.order or range(len(layout.chunks))
    run = trailing_box([layout.chunks[axis] for axis in order], _RUN_BYTES // max(layout.dtype.itemsize, 1))
    return tuple(run[order.index(axis)] for axis in sorted(order))


def _footprint(piece: Piece, sources: Sequence[Source]) -> Footprint:
    layout = piece.stored.layout
    stored_unit, itemsize = _read_unit(layout), max(layout.dtype.itemsize, 1)
    unit, shape = piece.axis_map.along(stored_unit, 1), piece.axis_map.along(piece.stored.shape, 1)
    filters = len(layout.filters) + bool(layout.file_type)
    remote = any(urls.is_remote(source.url) for source in sources)
    return Footprint(unit, shape, math.prod(stored_unit) * itemsize, itemsize, filters, remote)
