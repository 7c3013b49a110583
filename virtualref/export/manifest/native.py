"""Exporting a variable as one reference for each stored chunk, which stock Zarr reads."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.export.manifest.inline import inlined_chunk
from virtualref.export.manifest.native_grid import NativeGrid
from virtualref.export.manifest.plan import ArrayPlan, ChunkRanges, Chunks, Inexact, Inlined, pieces_within
from virtualref.model.chunks import Ints, Location
from virtualref.model.layout import MASKS, Encoding, Layout
from virtualref.model.pieces import Piece
from virtualref.model.source import Source
from virtualref.model.values import native
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.read.decompress import compression_of
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.codecs import ZSTD, Codecs, stored_codecs
from virtualref.zarr_spec.dtypes import fixed_dtype
from virtualref.zarr_spec.elements import encode_chunk, to_elements

MAX_PATCH_BYTES = 16 << 20  # of one variable's chunks that are inlined because no stored bytes will do
_MAX_FILL_CHUNK_BYTES = 256 << 20
_KEY_BYTES = 64  # charged for each inlined chunk, however well it compresses


class _Window(NamedTuple):
    """The stored chunks under one piece. Cells count from the piece's first chunk."""

    counts: tuple[int, ...]
    rows: Ints  # of the chunks whose stored bytes are right as they are
    cells: Ints  # theirs
    odd: Ints  # the cells of those that skipped a filter, or that reach into a short variable's padding
    absent: int  # how many chunks were never written


def plan_native(array: VirtualArray, reader: Reader, zarr_format: int) -> ArrayPlan:
    """Raises Inexact unless the stored chunks make one Zarr array."""
    lead = next((piece for piece in pieces_within(array, None) if not piece.stored.table.is_inline), None)
    if lead is None:
        raise Inexact("it has no stored chunks")
    return _Native(array, reader, zarr_format, lead).plan()


class _Native:
    def __init__(self, array: VirtualArray, reader: Reader, zarr_format: int, lead: Piece) -> None:
        self.combined = array
        self.reader = reader
        self.zarr_format = zarr_format
        self.lead = lead
        self.array = _undecoded(array, lead)
        self.is_written = any(len(piece.stored.table) for piece in pieces_within(array, None))
        self.codecs = self._codecs(lead)
        self.fill = self._absent_value()
        self._fill_chunks: dict[tuple[bytes, tuple[int, ...]], bytes] = {}

    def plan(self) -> ArrayPlan:
        grid = NativeGrid(self.array)
        patched = 0
        sources: dict[Source, bool] = {}
        keys: set[str] = set()
        for piece in pieces_within(self.array, None):
            keys.update(piece.stored.keys)
            if self._is_inline(piece):
                patched += math.prod(piece.shape) * self.array.dtype.itemsize
            else:
                self._check_alike(piece)
                grid.add(piece)
                window = _window(piece)
                patched += self._patch_bytes(piece, window)
                sources.update((place.source, bool(place.within)) for place, _ in _places(piece, window) if place)
            if patched > MAX_PATCH_BYTES:
                raise Inexact(
                    f"{piece.source.url} has chunks that Zarr would read differently (unwritten, or stored "
                    f"without a filter), and inlining them passes the limit of {MAX_PATCH_BYTES >> 20} MiB"
                )
        self.grid = grid.grid()
        return ArrayPlan(self.array, self.grid, self.codecs, self._chunks, sources, self.fill, frozenset(keys))

    def _codecs(self, piece: Piece) -> Codecs:
        layout = piece.stored.layout
        axes = piece.axis_map.axes
        try:
            if (whole := compression_of(piece.source.format)) and not piece.stored.table.is_inline:
                raise ValueError(f"{whole} around the whole file, so that its chunks have no byte ranges")
            if piece.characters:
                raise ValueError("characters that must be joined into strings")
            # Where an axis of length 1 lies makes no difference to a chunk's bytes.
            stored = [axis for axis in layout.order or range(len(layout.chunks)) if layout.chunks[axis] > 1]
            if not set(stored) <= set(axes):
                raise ValueError("chunks that reach along an axis of which only one index is taken")
            long = list(map(axes.index, stored))
            short = [axis for axis in range(len(axes)) if axis not in long]
            order = sorted(short + long, reverse=True) if long == sorted(long, reverse=True) else short + long
            # With no stored chunk to match, the chunks of fill that may be inlined can be compressed.
            codecs = stored_codecs(layout) if self.is_written else Codecs(fixed_dtype(layout.dtype), (ZSTD,))
            codecs = codecs._replace(order=None if long == sorted(long) else tuple(order))
            codecs.check_format(self.zarr_format)
        except ValueError as lack:
            raise Inexact(f"{piece.source.url} stores it with {lack}") from None
        return codecs

    def _absent_value(self) -> Any:
        """What Zarr will read where there is no chunk; None if zarr's releases disagree."""
        if self.zarr_format == 3 and not self.combined.has_gaps:
            return to_elements(self.array, self.lead.stored.layout.fill_value)[()]
        known = metadata.fill_v2(self.array) is not None or self.codecs.dtype.kind in "biufcS"
        return metadata.fill_v3(self.array) if known else None

    def _is_inline(self, piece: Piece) -> bool:
        """Whether a piece is inline, and so can be cut into any chunks."""
        stored = piece.stored
        return stored.table.is_inline and stored.layout.contiguous and self.combined.common_type is None

    def _check_alike(self, piece: Piece) -> None:
        one = self.lead.stored.layout
        other = piece.stored.layout
        codecs = self._codecs(piece)
        aspect = None
        if self.combined.common_type is not None and _meaning(one) != _meaning(other):
            aspect = "encoding"
        elif codecs.dtype != self.codecs.dtype:
            aspect = "dtype"
        elif codecs.order != self.codecs.order:
            raise Inexact(f"its axes are in another order in {piece.source.url} than in {self.lead.source.url}")
        elif codecs.decoding != self.codecs.decoding:
            aspect = "filters"
        if aspect is not None:
            raise Inexact(
                f"it has {aspect} {other.describe()[aspect]} in {piece.source.url} "
                f"but {one.describe()[aspect]} in {self.lead.source.url}"
            )

    def _absent_differs(self, piece: Piece) -> bool:
        stored = piece.stored
        values = np.frombuffer(stored.layout.fill_value.tobytes() + stored.padding, stored.layout.dtype)
        if self.fill is None:
            return True
        elements = to_elements(self.array, values)
        return not ((elements == self.fill) | ((elements != elements) & (self.fill != self.fill))).all()

    def _patch_bytes(self, piece: Piece, window: _Window) -> int:
        stored = piece.stored
        cost = len(window.odd) * stored.layout.chunk_nbytes
        if window.absent and self._absent_differs(piece):
            cheap = stored.extent is None and stored.layout.chunk_nbytes <= _MAX_FILL_CHUNK_BYTES
            size = len(self._fill_chunk(piece)) if cheap else stored.layout.chunk_nbytes
            cost += window.absent * (_KEY_BYTES + size)
        return cost

    def _fill_chunk(self, piece: Piece) -> bytes:
        layout = piece.stored.layout
        shape = piece.chunks
        if (layout.fill, shape) not in self._fill_chunks:
            elements = np.broadcast_to(to_elements(self.array, layout.fill_value), shape)
            self._fill_chunks[layout.fill, shape] = encode_chunk(self.codecs, elements, shape)
        return self._fill_chunks[layout.fill, shape]

    def _chunks(self, rows: range | None) -> Chunks:
        locate = self.grid.locate
        done: set[tuple[int, ...]] = set()
        for piece in pieces_within(self.array, rows):
            first = locate(piece.origin)
            if not self._is_inline(piece):
                yield from self._stored_chunks(piece, first)
                continue
            last = locate(tuple(at + length - 1 for at, length in zip(piece.origin, piece.shape, strict=True)))
            cells = {tuple((first + step).tolist()) for step in np.ndindex(*(last - first + 1))} - done
            done |= cells
            yield from self._patches(np.array(sorted(cells), np.int64).reshape(len(cells), len(first)))

    def _stored_chunks(self, piece: Piece, first: Ints) -> Chunks:
        stored = piece.stored
        window = _window(piece)
        offset = stored.table.offset[window.rows]
        nbytes = stored.table.nbytes[window.rows]
        for place, some in _places(piece, window):
            cells = window.cells[some] + first
            if place is not None:
                yield ChunkRanges(
                    cells, place.source, offset[some], nbytes[some], place.within.key if place.within else ""
                )
                continue
            for cell, start, size in zip(cells, offset[some].tolist(), nbytes[some].tolist(), strict=True):
                yield Inlined(cell[np.newaxis], stored.table.inline[start : start + size])
        yield from self._patches(window.odd + first)
        if window.absent and self._absent_differs(piece):
            absent = np.ones(window.counts, bool)
            if len(window.rows) + len(window.odd):
                absent[tuple(np.concatenate([window.cells, window.odd]).T)] = False
            cells = np.argwhere(absent) + first
            yield from self._patches(cells) if stored.extent else [Inlined(cells, self._fill_chunk(piece))]

    def _patches(self, cells: Ints) -> Chunks:
        return (inlined_chunk(self.array, self.reader, self.codecs, self.grid, cell) for cell in cells.tolist())


def _undecoded(array: VirtualArray, lead: Piece) -> VirtualArray:
    """The variable in the first file's stored type and encoding, with gaps as a value that xarray masks."""
    if array.common_type is None:
        return array
    layout = lead.stored.layout
    url = lead.source.url
    if array.common_type.time_units is not None or array.dtype.hasobject:
        raise Inexact("its values must be converted file by file")
    attrs = {**array.attrs, **layout.encoding.attrs}
    if array.has_gaps and "_FillValue" not in attrs:
        attrs["_FillValue"] = np.nan if layout.dtype.kind in "fc" else attrs.get("missing_value")
    raw = replace(array, dtype=native(layout.dtype), attrs=attrs, common_type=None, has_gaps=False)
    if array.has_gaps and metadata.fill_v2(raw) is None:
        raise Inexact(f"it has gaps, and in {url} it is {layout.dtype} with no _FillValue to mark them")
    return raw


def _meaning(layout: Layout) -> Encoding:
    """The encoding, but for a declaration that NaN is missing, which changes no value."""
    attrs = layout.encoding.attrs
    return layout.encoding.without([name for name in MASKS if np.all(attrs.get(name, 0) != attrs.get(name, 0))])


def _window(piece: Piece) -> _Window:
    stored = piece.stored
    table = piece.stored.table
    (_, axes, steps, start, _) = piece.axis_map
    counts = -(-np.array(piece.shape, np.int64) // np.array(piece.chunks, np.int64))
    cells = np.zeros((len(table), len(axes)), np.int64)
    inside = np.ones(len(table), bool)
    odd = np.zeros(len(table), bool) if table.filter_mask is None else table.filter_mask != 0
    for axis, position in enumerate(np.unravel_index(table.index, stored.grid) if stored.shape and len(table) else ()):
        chunk = stored.layout.chunks[axis]
        rest = position - start[axis] // chunk
        if axis in axes:
            cells[:, axes.index(axis)], rest = np.divmod(rest, steps[axes.index(axis)])
        inside &= rest == 0
        if stored.extent is not None and stored.extent[axis] < stored.shape[axis]:
            odd |= (position + 1) * chunk > stored.extent[axis]
    inside &= ((cells >= 0) & (cells < counts)).all(axis=1)
    rows = np.flatnonzero(inside & ~odd)
    sizes = tuple(counts.tolist())
    return _Window(sizes, rows, cells[rows], cells[inside & odd], math.prod(sizes) - int(inside.sum()))


def _places(piece: Piece, window: _Window) -> list[tuple[Location | None, slice | Ints]]:
    try:
        return piece.stored.table.locate(piece.source, window.rows)
    except ValueError as error:
        raise Inexact(str(error)) from None
