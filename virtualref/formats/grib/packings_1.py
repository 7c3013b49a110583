"""Checking that the sizes of a packed field of edition 1 agree, before ecCodes decodes it.

Every check here raises BadData. The offsets are the octets of the binary data section, counted from 0.
"""

import struct

import numpy as np

from virtualref.errors import BadData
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
_BOUSTROPHEDONIC = 0x04  # every other row is reversed
_ORDER_OF_DIFFERENCES = 0x03


def check_packing_1(grid: GridSize, bitmap: memoryview, data: memoryview, *, has_grid: bool) -> None:
    """Raise BadData unless a field of edition 1 holds a value or a gap for each point of its grid.

    Parameters
    ----------
    bitmap
        The field's section 3, which is empty if there is no bitmap.
    data
        Its section 4.
    has_grid
        Whether the message defines the grid. Otherwise it names a grid that its centre predefines.
    """
    predefined_bitmap = int.from_bytes(bitmap[4:6])
    if predefined_bitmap:
        raise BadData(f"a field has its centre's bitmap number {predefined_bitmap}, which is not in the file")
    count = count_ones(bitmap[6:], grid.points) if bitmap else grid.points
    flags = data[3]
    width = data[10]
    is_spectral = bool(flags & _HARMONICS)
    require(is_spectral == (grid.truncation is not None), "a packing that is not for its kind of grid")
    if data[4:6] == ALL_MISSING_1 and not flags & _COMPLEX:
        return
    if is_spectral and flags & _COMPLEX:
        require(len(data) >= 18, f"{len(data)} bytes for its values")
        check_harmonics(grid, data[18:], limits=tuple(data[15:18]), float_bits=32, width=width)
    elif is_spectral:  # the first coefficient is stored apart
        BitReader(data[15:]).skip(count - 1, width)
    elif flags & _COMPLEX:
        _check_second_order(grid, bitmap, data, count)
    elif flags & _MORE_FLAGS and flags & _INTEGERS:  # ECMWF's mark of IEEE floats
        require(len(data) > 11 and data[11] in FLOAT_BITS, "floats of an unknown precision")
        BitReader(data[12:]).skip(count, FLOAT_BITS[data[11]])
    elif flags & _MORE_FLAGS:  # the packing for matrices
        require(len(data) >= 24, f"{len(data)} bytes for its values")
        require(not data[13] & 0x08, "a matrix at each point, which virtualref cannot read")
        tables = BitReader(data[24:])
        tables.skip(data[19] + data[21], 32)  # the coefficients of the matrix's two dimensions
        tables.skip(count, width)
    else:  # a grid that its centre predefines may store a pole only once
        BitReader(data[11:]).skip(count if has_grid else 1, width)


def _check_second_order(grid: GridSize, bitmap: memoryview, data: memoryview, count: int) -> None:
    """Check that the groups of a field in second-order packing hold its `count` values."""
    require(len(data) >= 22, f"{len(data)} bytes for its values")
    first_bits, _, flags, _, groups, stated_count, more_groups = struct.unpack_from(">BHBHHHB", data, 10)
    groups += more_groups << 16
    require(not flags & _MATRIX and flags & (_SECONDARY_BITMAP | _WIDTHS_DIFFER), "an unknown second-order packing")
    if flags & _BOUSTROPHEDONIC:
        check_rows_fill(grid)
    if flags & _EXTENDED:
        require(len(data) >= 25 and not flags & _SECONDARY_BITMAP, "an unknown second-order packing")
        order = flags & _ORDER_OF_DIFFERENCES
        tables = BitReader(data[25:])
        skip_first_values(tables, order)
        check_groups(tables, count - order, groups, width_bits=data[21], length_bits=data[22], first_bits=first_bits)
        return
    require(0 < groups <= grid.points, f"{groups} groups for {grid.points} points")
    tables = BitReader(data[21:])
    widths = tables.read(groups if flags & _WIDTHS_DIFFER else 1, 8)
    if flags & _SECONDARY_BITMAP:  # that bitmap marks the first value of each group
        require(stated_count == count, f"{stated_count} values for {count} points")
        starts = np.flatnonzero(tables.read(count, 1))
        lengths = np.diff(starts, append=count)
    else:
        lengths = _count_values_by_row(grid, bitmap)
    require(len(lengths) == groups, f"{groups} groups, and lengths for {len(lengths)}")
    tables.skip(groups, first_bits)
    tables.skip_groups(lengths, np.broadcast_to(widths, groups), count)


def _count_values_by_row(grid: GridSize, bitmap: memoryview) -> np.ndarray:
    """Return the number of values in each row of a grid, without the points that the bitmap marks as missing."""
    check_rows_fill(grid)
    if not bitmap:
        return grid.runs
    is_present = np.unpackbits(np.frombuffer(bitmap[6:], np.uint8), count=grid.points)
    values_before_point = np.concatenate([[0], np.cumsum(is_present, dtype=np.int64)])
    row_ends = np.cumsum(grid.runs)
    return np.diff(values_before_point[row_ends], prepend=0)
