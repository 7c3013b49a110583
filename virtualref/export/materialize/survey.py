"""One pass over an array's pieces: what each shard is made of, and what reading them is like."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from virtualref.export.materialize.parts import SlabPart, parts_of
from virtualref.export.materialize.sharding import Shape, ShardLayout
from virtualref.export.materialize.sources import SourceRecorder
from virtualref.model.grid import trailing_box
from virtualref.model.layout import Layout
from virtualref.model.pieces import Piece
from virtualref.model.source import Source
from virtualref.model.virtual import VirtualArray
from virtualref.storage import urls

_PIECES_AT_ONCE = 256
_RUN_BYTES = 32 << 10  # of an unfiltered chunk: reading less at a time costs about as much as reading this


class Grain(NamedTuple):
    """A stretch of one axis whose elements are stored in groups of `step`, with an edge of a group at `anchor`."""

    start: int
    stop: int
    step: int
    anchor: int


class ReadCost(NamedTuple):
    """What decides how much memory reading a stored array takes."""

    unit: Shape  # the smallest box that is worth reading, along the axes of the combined array
    shape: Shape  # of the stored array, along the same axes
    unit_nbytes: int
    itemsize: int
    filters: int  # how many steps decoding takes
    remote: bool


@dataclass(slots=True)
class ArraySurvey:
    """What one pass over an array's pieces has found."""

    parts: defaultdict[Shape, list[SlabPart]] = field(default_factory=lambda: defaultdict(list))  # by slab
    grains: Counter[tuple[int, Grain]] = field(default_factory=Counter)  # by axis, with their cross-sections
    read_costs: set[ReadCost] = field(default_factory=set)


def survey_array(sharding: ShardLayout, sources: SourceRecorder) -> ArraySurvey:
    """Collect the parts and the costs of reading of an array's pieces. Raise ReadError if a source has changed."""
    array = sharding.spec.source
    survey = ArraySurvey()
    pieces = (piece for piece in array.pieces if all(piece.shape))
    while batch := list(itertools.islice(pieces, _PIECES_AT_ONCE)):
        sources.ask(source for piece in batch for source in _sources_to_read(piece))
        for piece in batch:
            records = tuple(map(sources.record, _sources_of_values(piece, array)))
            for slab, part in parts_of(piece, records, sharding):
                survey.parts[slab].append(part)
            for axis, grain in _grains(piece):
                survey.grains[axis, grain] += math.prod(piece.shape) // piece.shape[axis]
            survey.read_costs.add(_read_cost(piece, _sources_to_read(piece)))
    return survey


def _sources_to_read(piece: Piece) -> Sequence[Source]:
    """Return the files that must be read for a piece. There are none if the references hold its values."""
    return piece.stored.table.sources(piece.source)


def _sources_of_values(piece: Piece, array: VirtualArray) -> Sequence[Source]:
    """Return the files that a piece's values come from, even if they are inlined. Labels come from no file."""
    if to_read := _sources_to_read(piece):
        return to_read
    return [piece.source] if piece.source.url or array.role == "data" else []


def _grains(piece: Piece) -> Iterator[tuple[int, Grain]]:
    """Yield each axis along which a piece is read several elements at a time, with its grain there."""
    axes = zip(piece.origin, piece.shape, piece.axis_map.along(_read_unit(piece.stored.layout), 1), strict=True)
    for axis, (origin, length, unit) in enumerate(axes):
        if unit > 1 and length > 1:
            yield axis, Grain(origin, origin + length, unit, piece.anchors[axis])


def _read_unit(layout: Layout) -> Shape:
    """Return the smallest box that is worth reading: a chunk, or a run of bytes within an unfiltered chunk."""
    if layout.filters or layout.file_type:
        return layout.chunks
    order = layout.order or range(len(layout.chunks))
    run = trailing_box([layout.chunks[axis] for axis in order], _RUN_BYTES // max(layout.dtype.itemsize, 1))
    return tuple(run[order.index(axis)] for axis in sorted(order))


def _read_cost(piece: Piece, sources: Sequence[Source]) -> ReadCost:
    """Return the facts that decide how much memory reading a piece from its sources takes."""
    layout = piece.stored.layout
    stored_unit = _read_unit(layout)
    itemsize = max(layout.dtype.itemsize, 1)
    conversions = 1 if layout.file_type else 0
    return ReadCost(
        unit=piece.axis_map.along(stored_unit, 1),
        shape=piece.axis_map.along(piece.stored.shape, 1),
        unit_nbytes=math.prod(stored_unit) * itemsize,
        itemsize=itemsize,
        filters=len(layout.filters) + conversions,
        remote=any(urls.is_remote(source.url) for source in sources),
    )
