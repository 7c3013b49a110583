"""Arrays cut into Zarr chunks of any shape, each assembled on request from the stored chunks under it."""

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from virtualref.adapters.hierarchy import ZarrArraySpec
from virtualref.model.grid import ChunkGrid
from virtualref.model.virtual import VirtualArray
from virtualref.read import ChunkCache, Reader
from virtualref.read.cache import SHARED_CACHE
from virtualref.zarr_spec.elements import chunk_bytes
from virtualref.zarr_spec.keys import V3_KEYS

_CACHE_GROWTH = (1, 2, 4, 8)  # the sizes that a store's cache may have, as multiples of the engine's
_CACHES: weakref.WeakValueDictionary[int, ChunkCache] = weakref.WeakValueDictionary()


class Chunked(NamedTuple):
    """One array, cut into the store's chunks."""

    presented: ZarrArraySpec
    grid: ChunkGrid

    def holds(self, position: Sequence[int]) -> bool:
        """Whether `position` is that of a chunk, or the first numbers of one."""
        inside = all(number < count for number, count in zip(position, self.grid.counts, strict=False))
        return inside and len(position) <= len(self.grid.counts) and all(self.grid.counts)

    def read(self, reader: Reader, position: Sequence[int]) -> memoryview:
        return chunk_bytes(self.presented.read(reader, self.grid.box(position)), self.grid.chunk_shape(position))


Located = tuple[Chunked, tuple[int, ...]]


def locate(arrays: Mapping[str, Chunked], key: str) -> Located | None:
    """The array and the position that a chunk's key, or the first parts of one, names."""
    path, marker, rest = key.rpartition("/c")
    array = arrays.get(path)
    position = V3_KEYS.position(marker[1:] + rest)
    return (array, position) if array and position is not None and array.holds(position) else None


def find_chunk(arrays: Mapping[str, Chunked], key: str) -> Located | None:
    found = locate(arrays, key)
    return found if found and len(found[1]) == len(found[0].grid.counts) else None


def for_sweeps(reader: Reader, arrays: Iterable[Chunked]) -> Reader:
    """With a cache that is large enough for a sweep. Readers that need the same size share one."""
    wanted = max((_sweep_bytes(item.presented.source, item.grid) for item in arrays), default=0)
    sizes = [factor * SHARED_CACHE.max_bytes for factor in _CACHE_GROWTH]
    size = next((size for size in sizes if size >= wanted), sizes[-1])
    return reader.tuned(cache=_CACHES.setdefault(size, ChunkCache(size)))


def _sweep_bytes(array: VirtualArray, grid: ChunkGrid) -> int:
    """About how many decoded bytes a sweep in C order must keep, so as to decode no stored chunk twice.

    It comes back to stored chunks along the first axis on which it cuts them, after all the later axes.
    """
    lengths = [length if isinstance(length, int) else max(length) for length in grid.lengths]
    most = 0
    for piece in array.pieces.at(np.unique([0, len(array.pieces) - 1])) if len(array.pieces) else ():
        layout = piece.stored.layout
        size = 1
        cut = False
        for length, stored, end in zip(lengths, piece.chunks, array.shape, strict=False):
            size *= math.ceil((end if cut else length) / stored) * stored
            cut |= length < end and length % stored > 0
        if cut and layout.filters:
            most = max(most, 2 * size * layout.dtype.itemsize)  # concurrent requests reach into the next slab
    return most
