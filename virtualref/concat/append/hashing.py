"""Hashing the values that a drop by name or a lost conflict is about.

A digest depends on the decoded values and their units. It does not depend on chunks, compression, packing, the width of
a type, the order or the direction of the axes, or any other attribute.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import xxhash

from virtualref.concat.align import Align
from virtualref.concat.records import UNREAD, FileRecord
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

_DAMAGED = b"damaged"  # stands for values that were fetched, but do not decode
_LARGEST_EXACT_FLOAT = 1 << 53

Positions = tuple[tuple[int, ...], ...]  # in a file, along each combine dimension


class ValueHasher:
    def __init__(self, settings: Settings, reader: Reader) -> None:
        self._settings = settings
        self._reader = reader
        # A variable that lies along only some of the combine dimensions is the same for many cells.
        self._of_variable = lru_cache(maxsize=4096)(self._hash_variable)
        self._array = lru_cache(maxsize=256)(self._canonical_array)

    def digest(self, record: FileRecord, positions: Sequence[Ints], variables: Sequence[str]) -> str:
        """Return the digest of some variables at some cells of a file, or `UNREAD`."""
        digest = xxhash.xxh3_64()
        for path in variables:
            if path not in record.schema.variables:
                digest.update(b"absent")
                continue
            dims = record.schema.variables[path].value_dims
            along = zip(self._settings.dims, positions, strict=True)
            hashed = self._of_variable(record, path, tuple(tuple(at.tolist()) for dim, at in along if dim in dims))
            if hashed is None:
                return UNREAD
            digest.update(hashed)
        return digest.hexdigest()

    def _hash_variable(self, record: FileRecord, path: str, positions: Positions) -> bytes | None:
        array = self._array(record, path)
        key = [np.array(at) for at in positions] + [np.arange(length) for length in array.shape[len(positions) :]]
        shape = tuple(map(len, key))
        decoded = record.schema.variables[path].type
        digest = xxhash.xxh3_64(ascii((shape, canonical_unit(decoded.units or ""))).encode())
        try:
            SparseError.check(record.stored(path))
            for block in blocks(shape):
                values = self._reader.read(array, [at[as_array(part)] for at, part in zip(key, block, strict=True)])
                if array.common_type and (time_units := array.common_type.time_units):
                    values = time_units.finest.convert(values, time_units)
                for part in _canonical_bytes(values):
                    digest.update(part)
        except (ReadError, ValueError) as error:
            is_out_of_reach = isinstance(error.__cause__, OSError | MissingFilterError)
            return None if is_out_of_reach or isinstance(error, StaleSourceError) else _DAMAGED
        return digest.digest()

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
