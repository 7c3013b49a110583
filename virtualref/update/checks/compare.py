"""Comparing the values of one variable in two files, where they lie at the same labels.

A block of a file is named by its row in the `Placement`.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from virtualref.errors import ReadError, Wording, explain
from virtualref.formats import fingerprints
from virtualref.model.cf import CommonType, DecodedType
from virtualref.model.dimensions import is_index
from virtualref.model.labels import format_key
from virtualref.model.pieces import LoadedPieces, Piece, Pieces
from virtualref.model.stored import is_named
from virtualref.model.values import differ
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.read.selection import blocks
from virtualref.table.align import Align
from virtualref.table.file_table import FileTable
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord
from virtualref.table.schema import Schema
from virtualref.update.checks.places import SharedPlaces

Along = tuple[int, ...]  # some of the combine dimensions, by their positions among them


class FileIsGone(str):
    """The clause that says why two blocks are not known to be equal, where one of their files does not exist."""

    url: str  # of the file that does not exist

    @classmethod
    def at(cls, url: str) -> Self:
        """Make the clause for the file at a URL."""
        clause = cls(f"the two cannot be compared, because {url} no longer exists")
        clause.url = url
        return clause


class Inequality(NamedTuple):
    """The first value in which a variable differs between two files."""

    found: str  # the value in the first file, and its position, as in "is 5.0 at y[0]"
    expected: str  # the value in the other file
    tolerance: float  # a tolerance that would cover all the differences if they look like rounding, and otherwise 0


class Comparer:
    """Reads and compares the variables of the blocks of a placement."""

    def __init__(self, table: FileTable, placement: Placement, reader: Reader, align: Align) -> None:
        self._dims = table.settings.dims
        self._placement = placement
        self._reader = reader
        self._align = align
        self._expand = table.settings.expand
        self._places = SharedPlaces(align, lambda path, record: reader.read(self._whole_array(path, record)))
        self._record_of_file = lru_cache(maxsize=256)(lambda file: table.records([file])[0])

    def record(self, row: int) -> FileRecord:
        """Return the record of the file that a block belongs to."""
        return self._record_of_file(int(self._placement.boxes.file[row]))

    def expanded(self, row: int) -> set[str]:
        """Return the paths of the data variables that a block has because `expand` names them.

        Sharing such a variable is not a conflict, but two files merge only if its values are equal.
        """
        variables = self.record(row).schema.variables
        return {
            path for path, variable in variables.items() if variable.role == "data" and is_named(path, self._expand)
        }

    def accompanying(self, row: int) -> set[str]:
        """Return the paths of what a block has along all combine dimensions besides data, such as time bounds."""
        schema = self.record(row).schema
        along_all = {path for path, along in self._align.along(schema).items() if len(along) == len(self._dims)}
        return along_all - self._align.defining(schema)

    def compare(self, path: str, record: FileRecord, row: int, peer: int, tolerance: float = 0) -> Inequality | None:
        """Compare the part of a variable that two blocks both have, and return None if it is equal.

        Raise ReadError or SparseError if the values cannot be read.

        Parameters
        ----------
        record, row
            The record of the first block's file, and that block.
        peer
            The other block.
        tolerance
            By how much floats may differ.
        """
        placement = self._placement
        other = self.record(peer)
        lie_alike = all(
            record.lengths[axis] == other.lengths[axis]
            and placement.start[row, axis] == placement.start[peer, axis]
            and placement.step[row, axis] == placement.step[peer, axis]
            for axis in self._along(other.schema, path)
        )
        if lie_alike and (_have_same_bytes(path, record, other) or self._places.agree(path, record, other)):
            return None
        dims, pieces = self._pieces(path, record, row, peer)
        types = [record.schema.variables[path].type, other.schema.variables[path].type]
        return self._first_inequality(path, dims, pieces, types, tolerance)

    def paired_values(self, path: str, row: int, peer: int) -> Iterator[list[np.ndarray]]:
        """Yield the values that two blocks have in the same part of a variable, in parts that fit in memory."""
        records = [self.record(row), self.record(peer)]
        dims, pieces = self._pieces(path, records[0], row, peer)
        common_type = CommonType.common([record.schema.variables[path].type for record in records])
        arrays = [_as_array(path, dims, piece, common_type) for piece in pieces]
        for selection in blocks(_common_shape(*pieces)):
            yield self._reader.read_many([(array, selection) for array in arrays])

    def why_unequal(self, path: str, row: int, peer: int) -> str:
        """Return a clause that says how a variable differs in two blocks, or "" if its lengths and values are equal."""
        sizes = self._fixed_sizes(path, row)
        other_sizes = self._fixed_sizes(path, peer)
        if sizes != other_sizes:
            return f"{path!r} has the lengths {sizes} in one and {other_sizes} in the other"
        try:
            inequality = self.compare(path, self.record(row), row, peer)
        except (ReadError, ValueError) as error:
            if isinstance(error, ReadError) and isinstance(error.__cause__, FileNotFoundError):
                return FileIsGone.at(error.facts.get("url") or self.record(peer).url)
            return Wording(f"{path!r} cannot be compared, as ", explain(error))
        if inequality is None:
            return ""
        return f"{path!r} {inequality.found} in one but {inequality.expected} in the other"

    def blocks_of(self, path: str, record: FileRecord) -> Iterator[np.ndarray]:
        """Yield all the values of a file's variable, in parts that fit in memory."""
        array = self._whole_array(path, record)
        for selection in blocks(array.shape):
            yield from self._reader.read_many([(array, selection)])

    def _fixed_sizes(self, path: str, row: int) -> dict[str, int]:
        """Return the lengths of a block's variable along the dimensions that files are not combined along."""
        variable = self.record(row).schema.variables[path]
        return {dim: size for dim, size in variable.sizes.items() if dim not in self._dims}

    def _whole_array(self, path: str, record: FileRecord) -> VirtualArray:
        """Return all of a file's variable, transposed and reversed as the dataset would show it."""
        variable = record.schema.variables[path]
        dims = self._align.template.order(path, variable.value_dims)
        piece = self._align.piece(record.source, record.schema, record.stored(path), path, dims)
        return _as_array(path, dims, piece, CommonType.common([variable.type]))

    def _along(self, schema: Schema, path: str) -> Along:
        """Return the positions of the combine dimensions that a variable has in the dataset."""
        return tuple(map(self._dims.index, self._align.along(schema)[path]))

    def _pieces(self, path: str, record: FileRecord, row: int, peer: int) -> tuple[tuple[str, ...], list[Piece]]:
        """Return a variable's dimensions, and its piece in each of two blocks. `record` belongs to the first block."""
        other = self.record(peer)
        dims = self._align.dims(other.schema, path)
        along = self._along(other.schema, path)
        return dims, [self._piece(record, row, path, dims, along), self._piece(other, peer, path, dims, along)]

    def _piece(self, record: FileRecord, row: int, path: str, dims: tuple[str, ...], along: Along) -> Piece:
        """Return the part of a file's variable that lies within one of its blocks."""
        whole = self._align.piece(record.source, record.schema, record.stored(path), path, dims)
        axes = tuple(dims.index(self._dims[axis]) for axis in along)
        bounds = self._placement.windows(np.array([row]), along)
        pieces = Pieces(
            LoadedPieces([whole]),
            axes=axes,
            number=np.zeros(1, np.int64),
            start=bounds.start,
            step=bounds.step,
            length=bounds.length,
            origin=np.zeros_like(bounds.origin),
        )
        return pieces[0]

    def _first_inequality(
        self, path: str, dims: tuple[str, ...], pieces: Sequence[Piece], types: Sequence[DecodedType], tolerance: float
    ) -> Inequality | None:
        """Read two pieces, and return the first value in which they differ, or None if there is none.

        Floats are read to the end, to see whether all their differences look like rounding.
        """
        common_type = CommonType.common(types)
        arrays = [_as_array(path, dims, piece, common_type) for piece in pieces]
        shape = _common_shape(*pieces)
        dtypes = [decoded.dtype for decoded in types]
        are_floats = all(dtype.kind == "f" for dtype in dtypes)
        gaps = _FloatGaps()
        first = None
        for selection in blocks(shape):
            values, expected = self._reader.read_many([(array, selection) for array in arrays])
            differs = _where_different(values, expected, dtypes)
            if are_floats:
                differs = gaps.beyond(tolerance, values, expected, differs)
            if first is None and differs.any():
                index = np.unravel_index(differs.argmax(), differs.shape)
                found = f"is {_format_value(values[index], common_type)}"
                axes = zip(dims, selection, index, strict=True)
                positions = [f"{dim}[{taken[offset]}]" for dim, taken, offset in axes if dim not in self._dims]
                if positions:
                    found += f" at {', '.join(positions)}"
                first = Inequality(found, _format_value(expected[index], common_type), tolerance=0)
                if not are_floats:
                    return first
        if first is not None and gaps.look_like_rounding(max(shape, default=1), is_index(path, arrays[0])):
            return first._replace(tolerance=gaps.covering_tolerance())
        return first


class _FloatGaps:
    """The largest difference between two arrays of floats, and the range of the second, gathered part by part."""

    def __init__(self) -> None:
        self._largest = 0.0
        self._low = math.inf
        self._high = -math.inf

    def beyond(self, tolerance: float, values: np.ndarray, expected: np.ndarray, differs: np.ndarray) -> np.ndarray:
        """Take in one more part of the arrays, and return where it differs by more than the tolerance."""
        with np.errstate(all="ignore"):
            gaps = np.where(differs, np.abs(values.astype(np.float64) - expected), 0)
        is_finite = np.isfinite(expected)
        self._largest = float(np.maximum(self._largest, gaps.max()))
        self._low = float(expected.min(initial=self._low, where=is_finite))
        self._high = float(expected.max(initial=self._high, where=is_finite))
        if not tolerance:
            return differs
        return differs & ~(gaps <= tolerance)  # a gap is NaN where only one value is missing

    def look_like_rounding(self, length: int, is_axis: bool) -> bool:
        """Return whether the differences are tiny, both beside the values and beside the steps between them.

        Parameters
        ----------
        length
            The number of values along the longest dimension.
        is_axis
            Whether the values are a dimension's coordinate, for which only the steps matter.
        """
        if not (0 < self._largest < math.inf and self._low <= self._high):
            return False
        scale = max(abs(self._low), abs(self._high))
        step = (self._high - self._low) / max(length - 1, 1)
        if not step:
            return self._largest <= min(3e-7 * scale, 1e-4)  # a few steps of float32
        return self._largest <= 1e-3 * step and (is_axis or self._largest <= 1e-5 * scale)

    def covering_tolerance(self) -> float:
        """Return the lowest power of ten that is at least twice the largest difference."""
        return float(f"1e{math.ceil(math.log10(2 * self._largest))}")


def _common_shape(piece: Piece, other: Piece) -> list[int]:
    """Return the shape of the part that two pieces both have, with length 1 along the axes that both only repeat."""
    varies = np.logical_or(piece.axis_map.steps, other.axis_map.steps)
    return np.where(varies, np.minimum(piece.shape, other.shape), 1).tolist()


def _as_array(path: str, dims: tuple[str, ...], piece: Piece, common_type: CommonType) -> VirtualArray:
    """Return an array that reads one piece in a common type. Raise SparseError if it is too large to read whole."""
    SparseError.check(piece.stored)
    return VirtualArray(
        path, dims, piece.shape, common_type.dtype, {}, Pieces.of([piece]), piece.chunks, common_type=common_type
    )


def _have_same_bytes(path: str, record: FileRecord, other: FileRecord) -> bool:
    """Return whether the records alone show that a variable is equal in two files, so that neither need be read."""
    variable = record.schema.variables[path]
    fingerprint = fingerprints.from_text(record.source.fingerprints).get(path)
    other_fingerprint = fingerprints.from_text(other.source.fingerprints).get(path)
    if fingerprint and other_fingerprint and fingerprint.digest == other_fingerprint.digest:
        has_same_coordinates = variable.coordinates == other.schema.variables[path].coordinates
        return has_same_coordinates and record.schema.directions == other.schema.directions
    is_stored_alike = record.schema is other.schema or _is_stored_alike(record.schema, other.schema, path)
    if variable.home == "tables" or not is_stored_alike:
        return False
    return record.table_bytes(path) == other.table_bytes(path) and record.encodings[path] == other.encodings[path]


@lru_cache(maxsize=1024)
def _is_stored_alike(schema: Schema, other: Schema, path: str) -> bool:
    """Return whether equal bytes of a variable stand for equal values, in the same order, under two schemas."""
    variable = schema.variables[path]
    other_variable = other.variables[path]
    has_metadata = variable.layout.dtype.metadata or other_variable.layout.dtype.metadata
    if variable.layout.dtype.kind not in "iuf" or has_metadata:
        return False
    return variable == other_variable and schema.directions == other.directions and schema.lacks == other.lacks


def _format_value(value: Any, common_type: CommonType) -> str:
    """Write one value for a message. A time is written as a date or a duration, and not as a number."""
    time_units = common_type.time_units
    if time_units is None:
        return str(value)
    key = time_units.finest.convert(np.array([value]), time_units)[0]
    return format_key(key, DecodedType(common_type.dtype, common_type.dtype, time_units))


def _where_different(values: np.ndarray, expected: np.ndarray, dtypes: Sequence[np.dtype[Any]]) -> np.ndarray:
    """Return where two arrays differ. Missing values equal each other.

    Parameters
    ----------
    dtypes
        The types that the two arrays had before they were promoted. It is empty for the fields of a compound type.
    """
    if values.dtype.names:
        by_field = [_where_different(values[name], expected[name], ()) for name in values.dtype.names]
        return np.any([differs.reshape(*values.shape, -1).any(axis=-1) for differs in by_field], axis=0)
    if values.dtype.hasobject:
        equal = [np.array_equal(value, other) for value, other in zip(values.flat, expected.flat, strict=True)]
        return ~np.array(equal, bool).reshape(values.shape)
    kind = values.dtype.kind
    if dtypes and kind in "fc" and all(dtype.kind == kind for dtype in dtypes):
        values = values.astype(dtypes[0])
        expected = expected.astype(dtypes[1])
    return differ(values, expected)
