"""Reading the small tables of a packed field, as far as its bytes go."""

import numpy as np

MOST_BITS = 64  # of a packed number
_MOST_TABLE_BITS = 56  # so that one that begins anywhere in a byte ends within eight


def require(condition: object, found: str) -> None:
    """Raise ValueError, which says what a field has, unless a condition holds."""
    if not condition:
        raise ValueError(f"a field is damaged: it has {found}")


def count_ones(bitmap: memoryview, length: int) -> int:
    """Count the bits that are set among the first `length`."""
    require(length <= 8 * len(bitmap), f"a bitmap of {8 * len(bitmap)} bits for {length} points")
    return (int.from_bytes(bitmap[: (length + 7) // 8]) >> (-length % 8)).bit_count()


class BitReader:
    """Reads one table after another of numbers of equal width. Each begins with a new byte."""

    def __init__(self, data: memoryview) -> None:
        self._rest = data

    def skip(self, count: int, width: int) -> memoryview:
        """Pass over a table, and return its bytes."""
        require(width <= MOST_BITS, f"numbers of {width} bits")
        return self._take(count * width)

    def read(self, count: int, width: int) -> np.ndarray:
        require(width <= _MOST_TABLE_BITS, f"sizes of {width} bits")
        table = bytes(self.skip(count, width))
        if not width:
            return np.zeros(count, np.int64)
        # Eight numbers fill `width` bytes. So every eighth begins at the same bit of a byte, and one shift serves all.
        padded = table + bytes(width + 8)
        numbers = np.empty(((count + 7) // 8, 8), np.int64)
        for place in range(8):
            start, bit = divmod(place * width, 8)
            words = np.ndarray(len(numbers), ">i8", padded, offset=start, strides=width)
            np.right_shift(words, 64 - width - bit, out=numbers[:, place])
        numbers &= (1 << width) - 1
        return numbers.ravel()[:count]

    def skip_groups(self, lengths: np.ndarray, widths: np.ndarray, count: int) -> None:
        """Pass over `count` values in groups, of which each has a width of its own."""
        total = lengths.sum(dtype=float)  # which cannot overflow
        require(total == count, f"{count} values in groups that hold {total:.0f}")
        require(widths.max(initial=0) <= MOST_BITS, f"a group of numbers of {widths.max(initial=0)} bits")
        self._take(int(lengths @ widths))

    def _take(self, bits: int) -> memoryview:
        size = (bits + 7) // 8
        require(size <= len(self._rest), f"{len(self._rest)} bytes left for numbers that need {size}")
        table = self._rest[:size]
        self._rest = self._rest[size:]
        return table
