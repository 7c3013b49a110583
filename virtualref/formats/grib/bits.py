"""Reading the tables of packed numbers in a field, without ever reading past the field's bytes."""

import numpy as np

from virtualref.errors import BadData

MOST_BITS = 64  # the width of the widest packed number
_MOST_TABLE_BITS = 56  # a number of this width ends within eight bytes, at whichever bit of a byte it begins


def require(condition: object, found: str) -> None:
    """Raise BadData for a damaged field unless `condition` is true. `found` completes the phrase "it has ..."."""
    if not condition:
        raise BadData(f"a field is damaged: it has {found}")


def count_ones(bitmap: memoryview, length: int) -> int:
    """Count the bits that are set among the first `length` bits of a bitmap. Raise BadData if it is shorter."""
    require(length <= 8 * len(bitmap), f"a bitmap of {8 * len(bitmap)} bits for {length} points")
    bits = int.from_bytes(bitmap[: (length + 7) // 8])
    unused_bits = -length % 8
    return (bits >> unused_bits).bit_count()


class BitReader:
    """A reader of consecutive tables of unsigned numbers.

    The numbers of a table have the same width in bits, and each table begins at a new byte. Every method raises BadData
    if the table reaches past the end of the data.
    """

    def __init__(self, data: memoryview) -> None:
        self._rest = data

    def skip(self, count: int, width: int) -> memoryview:
        """Move past a table of `count` numbers of `width` bits, and return its bytes."""
        require(width <= MOST_BITS, f"numbers of {width} bits")
        return self._take(count * width)

    def read(self, count: int, width: int) -> np.ndarray:
        """Read a table of `count` numbers of `width` bits, and return them as 64-bit integers."""
        require(width <= _MOST_TABLE_BITS, f"sizes of {width} bits")
        table = bytes(self.skip(count, width))
        if not width:
            return np.zeros(count, np.int64)
        # Eight numbers fill `width` bytes. So every eighth begins at the same bit of a byte, and one shift serves all.
        padded = table + bytes(width + 8)
        numbers = np.empty(((count + 7) // 8, 8), np.int64)
        for column in range(8):
            first_byte, first_bit = divmod(column * width, 8)
            words = np.ndarray(len(numbers), ">i8", padded, offset=first_byte, strides=width)
            np.right_shift(words, 64 - width - first_bit, out=numbers[:, column])
        numbers &= (1 << width) - 1
        return numbers.ravel()[:count]

    def skip_groups(self, lengths: np.ndarray, widths: np.ndarray, count: int) -> None:
        """Move past `count` values that are stored in groups, given each group's length and its width in bits."""
        total = lengths.sum(dtype=float)  # a sum of floats cannot overflow
        require(total == count, f"{count} values in groups that hold {total:.0f}")
        widest = widths.max(initial=0)
        require(widest <= MOST_BITS, f"a group of numbers of {widest} bits")
        self._take(int(lengths @ widths))

    def _take(self, bits: int) -> memoryview:
        """Move past the bytes that hold the next `bits` bits, and return them."""
        size = (bits + 7) // 8
        require(size <= len(self._rest), f"{len(self._rest)} bytes left for numbers that need {size}")
        table = self._rest[:size]
        self._rest = self._rest[size:]
        return table
