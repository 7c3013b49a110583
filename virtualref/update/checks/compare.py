"""Comparing one variable of two files, where they lie at the same labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import ReadError
from virtualref.formats import fingerprints
from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.dimensions import is_index
from virtualref.model.pieces import LoadedPieces, Piece, Pieces
from virtualref.model.stored import is_named
from virtualref.model.values import differ
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.read.selection import blocks
from virtualref.table.align import Align
from virtualref.table.file_table import FileTable
from virtualref.table.labels import show
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord
from virtualref.table.schema import Schema
from virtualref.update.checks.places import SharedPlaces

Along = tuple[int, ...]  # positions among the combine dimensions


class Inequality(NamedTuple):
    found: str  # the first value that differs, and where
    expected: str
    tolerance: float  # that would cover all differences, if they look like rounding; else 0


class Comparer:
    def __init__(self, table: FileTable, placement: Placement, reader: Reader, align: Align) -> None:
        self._dims = table.settings.dims
        self._placement = placement
        self._reader = reader
        self._align = align
        self._expand = table.settings.expand
        self._places = SharedPlaces(align, lambda path, record: reader.read(self._own_array(path, record)))
        self._record = lru_cache(maxsize=256)(lambda file: table.records([file])[0])

    def record(self, row: int) -> FileRecord:
        """Of the file that a block of the placement is from."""
        return self._record(int(self._placement.boxes.file[row]))

    def expanded(self, row: int) -> set[str]:
        """The data variables that a block has through `expand`. They make no files rivals, but can keep them apart."""
        variables = self.record(row).schema.variables
        return {path for path, one in variables.items() if one.role == "data" and is_named(path, self._expand)}

    def accompanying(self, row: int) -> set[str]:
        """Return what a block has along all combine dimensions beside its data, such as coordinates and bounds."""
        schema = self.record(row).schema
        along = self._align.along(schema)
        return {path for path in along if len(along[path]) == len(self._dims)} - self._align.defining(schema)

    def compare(self, path: str, record: FileRecord, row: int, peer: int, tolerance: float = 0) -> Inequality | None:
        """In the part that two blocks both have. `record` is that of the first. Raises ReadError or SparseError."""
        placement = self._placement
        other = self.record(peer)
        along = self._along(other.schema, path)
        lies_alike = all(
            (record.lengths[axis], placement.start[row, axis], placement.step[row, axis])
            == (other.lengths[axis], placement.start[peer, axis], placement.step[peer, axis])
            for axis in along
        )
        if lies_alike and (_same_bytes(path, record, other) or self._places.agree(path, record, other)):
            return None
        dims, pieces = self._pieces(path, record, row, peer)
        types = [one.schema.variables[path].type for one in (record, other)]
        return self._inequality(path, dims, pieces, types, tolerance)

    def paired_values(self, path: str, row: int, peer: int) -> Iterator[list[np.ndarray]]:
        """Yield the values that two blocks have in the same parts of a variable, a comfortable amount at a time."""
        records = [self.record(row), self.record(peer)]
        dims, pieces = self._pieces(path, records[0], row, peer)
        common_type = CommonType.common([record.schema.variables[path].type for record in records])
        arrays = [_as_array(path, dims, piece, common_type) for piece in pieces]
        for block in blocks(_common_shape(*pieces)):
            yield self._reader.read_many([(array, block) for array in arrays])

    def why_unequal(self, path: str, row: int, peer: int) -> str:
        """Empty if two blocks have the very same variable, with the same lengths."""
        new, old = (self.record(one).schema.variables[path] for one in (row, peer))
        own, other = ({dim: n for dim, n in one.sizes.items() if dim not in self._dims} for one in (new, old))
        if own != other:
            return f"{path!r} has the lengths {own} in one and {other} in the other"
        try:
            found = self.compare(path, self.record(row), row, peer)
        except (ReadError, ValueError) as error:
            if isinstance(error.__cause__, FileNotFoundError):
                return (
                    "the two cannot be compared, as one no longer exists. If it has moved, use relocate. If it was "
                    "deleted, or has changed on the way, drop it with sources= or missing=True (drop --missing)"
                )
            return f"{path!r} cannot be compared, as {str(error).removesuffix('.')}"
        return f"{path!r} {found.found} in one but {found.expected} in the other" if found else ""

    def blocks_of(self, path: str, record: FileRecord) -> Iterator[np.ndarray]:
        """Yield the values of a file's variable in parts that are comfortable in memory."""
        array = self._own_array(path, record)
        for block in blocks(array.shape):
            yield from self._reader.read_many([(array, block)])

    def _own_array(self, path: str, record: FileRecord) -> VirtualArray:
        """Return all of a file's variable, turned as it would be shown."""
        variable = record.schema.variables[path]
        dims = self._align.template.order(path, variable.value_dims)
        piece = self._align.piece(record.source, record.schema, record.stored(path), path, dims)
        return _as_array(path, dims, piece, CommonType.common([variable.type]))

    def _along(self, schema: Schema, path: str) -> Along:
        return tuple(map(self._dims.index, self._align.along(schema)[path]))

    def _pieces(self, path: str, record: FileRecord, row: int, peer: int) -> tuple[tuple[str, ...], list[Piece]]:
        """Return a variable's dimensions, and its piece in each of two blocks. `record` is that of the first."""
        other = self.record(peer)
        dims = self._align.dims(other.schema, path)
        along = self._along(other.schema, path)
        return dims, [self._piece(*side, path, dims, along) for side in ((record, row), (other, peer))]

    def _piece(self, record: FileRecord, row: int, path: str, dims: tuple[str, ...], along: Along) -> Piece:
        """A file's variable within one of its blocks."""
        piece = self._align.piece(record.source, record.schema, record.stored(path), path, dims)
        axes = tuple(dims.index(self._dims[axis]) for axis in along)
        _, start, step, length, origin = self._placement.windows(np.array([row]), along)
        return Pieces(LoadedPieces([piece]), axes, np.zeros(1, np.int64), start, step, length, 0 * origin)[0]

    def _inequality(
        self, path: str, dims: tuple[str, ...], pieces: Sequence[Piece], types: Sequence[DecodedType], tolerance: float
    ) -> Inequality | None:
        common_type = CommonType.common(types)
        arrays = [_as_array(path, dims, piece, common_type) for piece in pieces]
        shape = _common_shape(*pieces)
        first = None
        worst = 0.0
        low = math.inf
        high = -math.inf
        for block in blocks(shape):
            found, expected = self._reader.read_many([(array, block) for array in arrays])
            differs = _differences(found, expected, [decoded.dtype for decoded in types])
            if is_float := all(decoded.dtype.kind == "f" for decoded in types):
                with np.errstate(all="ignore"):
                    gaps = np.where(differs, np.abs(found.astype(np.float64) - expected), 0)
                differs = differs & ~(gaps <= (tolerance or -1))
                finite = np.isfinite(expected)
                worst = float(np.maximum(worst, gaps.max()))
                low = float(expected.min(initial=low, where=finite))
                high = float(expected.max(initial=high, where=finite))
            if first is None and differs.any():
                at = np.unravel_index(differs.argmax(), differs.shape)
                indices = zip(dims, block, at, strict=True)
                where = ", ".join(f"{dim}[{part[i]}]" for dim, part, i in indices if dim not in self._dims)
                value, other = (_show(values[at], common_type) for values in (found, expected))
                first = Inequality(f"is {value}" + (f" at {where}" if where else ""), other, 0)
            if first and not is_float:
                return first
        if first is None or not _is_rounding(worst, low, high, max(shape, default=1), is_index(path, arrays[0])):
            return first
        return first._replace(tolerance=float(f"1e{math.ceil(math.log10(2 * worst))}"))


def _common_shape(piece: Piece, other: Piece) -> list[int]:
    """Return the shape of the part that two pieces both have, less the repeats along axes that neither stores."""
    varies = np.logical_or(piece.axis_map.steps, other.axis_map.steps)
    return np.where(varies, np.minimum(piece.shape, other.shape), 1).tolist()


def _as_array(path: str, dims: tuple[str, ...], piece: Piece, common_type: CommonType) -> VirtualArray:
    SparseError.check(piece.stored)
    array = VirtualArray(path, dims, piece.shape, common_type.dtype, {}, Pieces.of([piece]), piece.chunks)
    return replace(array, common_type=common_type)


def _is_rounding(worst: float, low: float, high: float, length: int, is_axis: bool) -> bool:
    """Whether differences up to `worst` are tiny, both beside the values and beside the steps between them."""
    scale = max(abs(low), abs(high))
    step = (high - low) / max(length - 1, 1)
    if not (0 < worst < math.inf and low <= high):
        return False
    if not step:
        return worst <= min(3e-7 * scale, 1e-4)  # a few float32 steps
    return worst <= 1e-3 * step and (is_axis or worst <= 1e-5 * scale)


def _same_bytes(path: str, record: FileRecord, other: FileRecord) -> bool:
    own, known = (fingerprints.from_text(one.source.fingerprints).get(path) for one in (record, other))
    variable = record.schema.variables[path]
    if own and known and own.digest == known.digest:
        linked_alike = variable.coordinates == other.schema.variables[path].coordinates
        return linked_alike and record.schema.directions == other.schema.directions
    is_alike = record.schema is other.schema or _are_alike(record.schema, other.schema, path)
    if variable.home == "tables" or not is_alike:
        return False
    return record.table_bytes(path) == other.table_bytes(path) and record.encodings[path] == other.encodings[path]


@lru_cache(maxsize=1024)
def _are_alike(one: Schema, other: Schema, path: str) -> bool:
    """Whether equal bytes of a variable are equal values, the same way round."""
    ours = one.variables[path]
    theirs = other.variables[path]
    is_plain = ours.layout.dtype.kind in "iuf" and not (ours.layout.dtype.metadata or theirs.layout.dtype.metadata)
    return is_plain and ours == theirs and (one.directions, one.lacks) == (other.directions, other.lacks)


def _show(value: Any, common_type: CommonType) -> str:
    if (time_units := common_type.time_units) is None:
        return str(value)
    key = time_units.finest.convert(np.array([value]), time_units)[0]
    return show(key, DecodedType(common_type.dtype, common_type.dtype, time_units))


def _differences(found: np.ndarray, expected: np.ndarray, dtypes: Sequence[np.dtype]) -> np.ndarray:
    """Missing values equal each other. `dtypes` are the types that the two sides had before they were promoted."""
    if found.dtype.names:
        parts = [_differences(found[name], expected[name], ()) for name in found.dtype.names]
        return np.any([part.reshape(*found.shape, -1).any(axis=-1) for part in parts], axis=0)
    if found.dtype.hasobject:
        equal = [np.array_equal(a, b) for a, b in zip(found.flat, expected.flat, strict=True)]
        return ~np.array(equal, bool).reshape(found.shape)
    if all(dtype.kind == found.dtype.kind for dtype in dtypes) and found.dtype.kind in "fc" and dtypes:
        found, expected = (values.astype(dtype) for values, dtype in zip((found, expected), dtypes, strict=True))
    return differ(found, expected)
