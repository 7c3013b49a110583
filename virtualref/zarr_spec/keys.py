"""How chunks are named."""

from collections.abc import Sequence
from typing import NamedTuple

from virtualref.model.chunks import Ints


class ChunkKeys(NamedTuple):
    """How the objects of an array are named, relative to the array's own path."""

    prefix: str  # "c" in version 3's default encoding, else ""
    separator: str

    def key(self, position: Sequence[int | str]) -> str:
        return self.separator.join(filter(None, [self.prefix, *map(str, position)])) or "0"

    def keys(self, path: str, positions: Ints) -> list[str]:
        """The keys of many chunks of the array at `path`, given as (chunks, axes)."""
        pattern = self.key(["%d"] * positions.shape[1])
        return [f"{path}/{pattern % tuple(position)}" for position in positions.tolist()]

    def position(self, key: str, rank: int | None = None) -> tuple[int, ...] | None:
        """The inverse of `key`; None for any other key."""
        parts = key.split(self.separator)[bool(self.prefix) :] if rank != 0 else []
        if rank not in (None, len(parts)) or not all(part.isdecimal() and len(part) < 20 for part in parts):
            return None
        position = tuple(map(int, parts))
        return position if self.key(position) == key else None


# the default of each version
V2_KEYS = ChunkKeys("", ".")
V3_KEYS = ChunkKeys("c", "/")
