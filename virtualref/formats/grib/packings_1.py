"""Checking that the sizes of a packed field of edition 1 agree, before ecCodes decodes it.

The positions are the octets of the binary data section, counted from 0.
"""

import struct

import numpy as np

from virtualref.formats.grib.bits import BitReader, count_ones, require
from virtualref.formats.grib.grid_sizes import GridSize
from virtualref.formats.grib.messages import ALL_MISSING_1
from virtualref.formats.grib.packings import (
    FLOAT_BITS,
    check_groups,
    check_harmonics,
    check_rows_fill,
    skip_first_values,
)

# The flags of octet 3.
_HARMONICS = 0x80
_COMPLEX = 0x40
_INTEGERS = 0x20
_MORE_FLAGS = 0x10
# The flags of octet 13, in second-order packing.
_MATRIX = 0x40
_SECONDARY_BITMAP = 0x20
_WIDTHS_DIFFER = 0x10
_EXTENDED = 0x08
_BOUSTROPHEDONIC = 0x04


def check_packing_1(grid: GridSize, bitmap: memoryview, data: memoryview, *, has_grid: bool) -> None:
    """Raise ValueError unless a field's sections 3, which may be empty, and 4 cover its grid."""
    if any(bitmap[4:6]):
        number = int.from_bytes(bitmap[4:6])
        raise ValueError(f"a field has its centre's bitmap number {number}, which is not in the file")
    count = count_ones(bitmap[6:], grid.points) if bitmap else grid.points
    flags = data[3]
    width = data[10]
    require(bool(flags & _HARMONICS) == (grid.truncation is not None), "a packing that is not for its kind of grid")
    if data[4:6] == ALL_MISSING_1 and not flags & _COMPLEX:
        return
    if flags & _HARMONICS and flags & _COMPLEX:
        require(len(data) >= 18, f"{len(data)} bytes for its values")
        check_harmonics(grid, data[18:], tuple(data[15:18]), 32, width)
    elif flags & _HARMONICS:
        BitReader(data[15:]).skip(count - 1, width)
    elif flags & _COMPLEX:
        _check_second_order(grid, bitmap, data, count)
    elif flags & _MORE_FLAGS and flags & _INTEGERS:  # ECMWF's mark of IEEE floats
        require(len(data) > 11 and data[11] in FLOAT_BITS, "floats of an unknown precision")
        BitReader(data[12:]).skip(count, FLOAT_BITS[data[11]])
    elif flags & _MORE_FLAGS:
        require(len(data) >= 24, f"{len(data)} bytes for its values")
        require(not data[13] & 0x08, "a matrix at each point, which virtualref cannot read")
        tables = BitReader(data[24:])
        tables.skip(data[19] + data[21], 32)
        tables.skip(count, width)
    else:  # a grid that its centre predefines may store a pole only once
        BitReader(data[11:]).skip(count if has_grid else 1, width)


def _check_second_order(grid: GridSize, bitmap: memoryview, data: memoryview, count: int) -> None:
    require(len(data) >= 22, f"{len(data)} bytes for its values")
    first_bits, _, flags, _, groups, stated_count, more_groups = struct.unpack_from(">BHBHHHB", data, 10)
    groups += more_groups << 16
    require(not flags & _MATRIX and flags & (_SECONDARY_BITMAP | _WIDTHS_DIFFER), "an unknown second-order packing")
    if flags & _BOUSTROPHEDONIC:
        check_rows_fill(grid)
    if flags & _EXTENDED:
        require(len(data) >= 25 and not flags & _SECONDARY_BITMAP, "an unknown second-order packing")
        order = flags & 3
        tables = BitReader(data[25:])
        skip_first_values(tables, order)
        check_groups(tables, count - order, groups, (data[21], data[22], first_bits))
        return
    require(0 < groups <= grid.points, f"{groups} groups for {grid.points} points")
    tables = BitReader(data[21:])
    widths = tables.read(groups if flags & _WIDTHS_DIFFER else 1, 8)
    if flags & _SECONDARY_BITMAP:  # which marks the first value of each group
        require(stated_count == count, f"{stated_count} values for {count} points")
        starts = np.flatnonzero(tables.read(count, 1))
        lengths = np.diff(starts, append=count)
    else:
        lengths = _row_lengths(grid, bitmap)
    require(len(lengths) == groups, f"{groups} groups, and lengths for {len(lengths)}")
    tables.skip(groups, first_bits)
    tables.skip_groups(lengths, np.broadcast_to(widths, groups), count)


def _row_lengths(grid: GridSize, bitmap: memoryview) -> np.ndarray:
    """Count the values of each row."""
    check_rows_fill(grid)
    if not bitmap:
        return grid.runs
    is_present = np.unpackbits(np.frombuffer(bitmap[6:], np.uint8), count=grid.points)
    before = np.concatenate([[0], np.cumsum(is_present, dtype=np.int64)])
    return np.diff(before[np.cumsum(grid.runs)], prepend=0)
