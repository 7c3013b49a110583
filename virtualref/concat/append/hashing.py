"""Hashing the values that a drop by name or a lost conflict is about.

A digest has a hash of the decoded values, and one of their units if they have any. It does not depend on chunks,
compression, packing, the width of a type, the order or the direction of the axes, or any other attribute.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import xxhash

from virtualref.concat.align import Align
from virtualref.concat.records import FileRecord
from virtualref.concat.settings import Settings
from virtualref.concat.template import Template
from virtualref.errors import MissingFilterError, ReadError, StaleSourceError
from virtualref.model.cf import CommonType
from virtualref.model.chunks import Ints
from virtualref.model.dimensions import is_phony
from virtualref.model.pieces import Pieces
from virtualref.model.units import canonical_unit
from virtualref.model.values import array_to_bytes
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.read.selection import as_array, blocks

_DAMAGED = "damaged"  # stands for values that were fetched, but do not decode
_DIGITS = 8  # a digest is only ever compared with that of the same field, and a catalog may hold millions
_LARGEST_EXACT_FLOAT = 1 << 53
_WINDOW_ELEMENTS = 1 << 18  # that are read at once, to hash neighbouring cells one by one

Positions = tuple[tuple[int, ...], ...]  # in a file, along each combine dimension that a variable has


def are_of_same_values(digest: str, other: str) -> bool:
    """Compare two digests. As between files, to state no units contradicts none."""
    values, _, units = digest.partition("/")
    other_values, _, other_units = other.partition("/")
    return values == other_values and (units == other_units or not (units and other_units))


class ValueHasher:
    def __init__(self, settings: Settings, reader: Reader) -> None:
        self._settings = settings
        self._reader = reader
        # A variable that lies along only some of the combine dimensions is the same for many cells.
        self._digest = lru_cache(maxsize=4096)(self._hash_variable)
        self._array = lru_cache(maxsize=256)(self._canonical_array)
        self._window = lru_cache(maxsize=32)(self._read_window)

    def digest(self, record: FileRecord, path: str, positions: Sequence[Ints]) -> str | None:
        """Return the digest of a variable at some cells of a file, or None if its values cannot be fetched."""
        dims = record.schema.variables[path].value_dims
        along = zip(self._settings.dims, positions, strict=True)
        return self._digest(record, path, tuple(tuple(at.tolist()) for dim, at in along if dim in dims))

    def _hash_variable(self, record: FileRecord, path: str, positions: Positions) -> str | None:
        array = self._array(record, path)
        # The combine dimensions are not in the shape, since a file with one label may have it as a scalar.
        digest = xxhash.xxh3_64(ascii(array.shape[len(positions) :]).encode())
        try:
            for values in self._values(record, path, positions):
                if array.common_type and (time_units := array.common_type.time_units):
                    values = time_units.finest.convert(values, time_units)
                for part in _canonical_bytes(values.ravel()):
                    digest.update(part)
        except (ReadError, ValueError) as error:
            is_out_of_reach = isinstance(error.__cause__, OSError | MissingFilterError)
            return None if is_out_of_reach or isinstance(error, StaleSourceError) else _DAMAGED
        of_values = digest.hexdigest()[:_DIGITS]
        if units := record.schema.variables[path].type.units:
            return f"{of_values}/{xxhash.xxh32_hexdigest(ascii(canonical_unit(units)).encode())}"
        return of_values

    def _values(self, record: FileRecord, path: str, positions: Positions) -> Iterator[np.ndarray]:
        """Yield a variable's values at some cells, in blocks of bounded size."""
        array = self._array(record, path)
        rest = array.shape[len(positions) :]
        if positions and all(len(at) == 1 for at in positions):
            first, *others = (at[0] for at in positions)
            length = min(array.chunks[0], _WINDOW_ELEMENTS // max(math.prod(rest), 1))  # it needs no other chunk
            if length > 1:
                start = first - first % length
                yield self._window(record, path, start, start + length, tuple(others))[first - start, ...]
                return
        SparseError.check(record.stored(path))
        key = [np.array(at) for at in positions] + [np.arange(length) for length in rest]
        for block in blocks(tuple(map(len, key))):
            yield self._reader.read(array, [at[as_array(part)] for at, part in zip(key, block, strict=True)])

    def _read_window(self, record: FileRecord, path: str, start: int, stop: int, others: tuple[int, ...]) -> np.ndarray:
        array = self._array(record, path)
        key = [slice(start, stop), *others]
        return self._reader.read(array, key + [slice(None)] * (len(array.shape) - len(key)))

    def _canonical_array(self, record: FileRecord, path: str) -> VirtualArray:
        """Return one variable of a file: the combine dimensions first, the others by name, and each one ascending."""
        schema = record.schema
        variable = schema.variables[path]
        along = [dim for dim in self._settings.dims if dim in variable.value_dims]
        others = [dim for dim in variable.value_dims if dim not in along]
        dims = (*along, *(others if any(map(is_phony, others)) else sorted(others)))
        align = Align(self._settings, Template(directions=dict.fromkeys(schema.directions, 1)))
        piece = align.piece(record.source, schema, record.stored(path), path, dims)
        common_type = CommonType.common([variable.type])
        array = VirtualArray(path, dims, piece.shape, common_type.dtype, {}, Pieces.of([piece]), piece.chunks)
        return replace(array, common_type=common_type)


def _canonical_bytes(values: np.ndarray) -> Iterator[bytes]:
    """Yield bytes that are equal for equal values, whatever their type."""
    kind = values.dtype.kind
    if values.dtype.names:
        for name in values.dtype.names:
            yield from _canonical_bytes(values[name])
    elif kind == "c":
        yield from _canonical_bytes(values.real)
        yield from _canonical_bytes(values.imag)
    elif kind in "bf" or (kind in "iu" and _are_exact_as_floats(values)):
        numbers = np.array(values, np.float64, ndmin=1)
        numbers += 0.0  # which turns -0.0 into 0.0
        numbers[np.isnan(numbers)] = np.nan  # a NaN may have any sign and payload
        yield numbers.tobytes()
    elif kind in "SU":
        yield ascii(values.tolist()).encode()
    else:
        yield array_to_bytes(values)


def _are_exact_as_floats(integers: np.ndarray) -> bool:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0))) <= _LARGEST_EXACT_FLOAT
