"""The keys under which a Zarr store holds the chunks of an array."""

from collections.abc import Sequence
from typing import NamedTuple

from virtualref.model.chunks import Ints

_MOST_DIGITS = 19  # in a 64-bit position


class ChunkKeys(NamedTuple):
    """A way of naming the chunks of an array, relative to the array's own path.

    Attributes
    ----------
    prefix
        What comes before the position. It is "c" in the default encoding of Zarr v3, and otherwise empty.
    separator
        What stands between the parts of a key: "." or "/".
    """

    prefix: str
    separator: str

    def key(self, position: Sequence[int | str]) -> str:
        """Return the key of the chunk at a position in the chunk grid.

        >>> V2_KEYS.key((1, 0)), V3_KEYS.key((1, 0)), V2_KEYS.key(()), V3_KEYS.key(())
        ('1.0', 'c/1/0', '0', 'c')
        """
        parts = [self.prefix, *map(str, position)]
        return self.separator.join(filter(None, parts)) or "0"

    def keys(self, path: str, positions: Ints) -> list[str]:
        """Return the whole keys of many chunks of the array at `path`. `positions` has the shape (chunks, axes)."""
        pattern = self.key(["%d"] * positions.shape[1])
        return [f"{path}/{pattern % tuple(position)}" for position in positions.tolist()]

    def position(self, key: str, rank: int | None = None) -> tuple[int, ...] | None:
        """Return the position of the chunk with a key, or None if the key is not that of a chunk.

        If `rank` is given, the position must have that many axes.
        """
        parts = [] if rank == 0 else key.split(self.separator)
        if self.prefix:
            parts = parts[1:]
        if rank is not None and len(parts) != rank:
            return None
        if not all(part.isdecimal() and len(part) <= _MOST_DIGITS for part in parts):
            return None
        position = tuple(map(int, parts))
        return position if self.key(position) == key else None


# The default of each version of Zarr.
V2_KEYS = ChunkKeys("", ".")
V3_KEYS = ChunkKeys("c", "/")
