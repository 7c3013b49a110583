"""Arrays cut into Zarr chunks of any shape. Each chunk is assembled on request from the stored chunks under it."""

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

_CACHE_GROWTH = (1, 2, 4, 8)  # the sizes that a store's cache may have, as multiples of the shared cache's size
_CACHES_BY_SIZE: weakref.WeakValueDictionary[int, ChunkCache] = weakref.WeakValueDictionary()


class Chunked(NamedTuple):
    """One array, together with the grid of Zarr chunks in which a store presents it."""

    presented: ZarrArraySpec
    grid: ChunkGrid

    def has_position(self, position: Sequence[int]) -> bool:
        """Return whether `position` is the position of a chunk in the grid, or the first few numbers of one."""
        counts = self.grid.counts
        if len(position) > len(counts) or not all(counts):
            return False
        return all(number < count for number, count in zip(position, counts, strict=False))

    def read(self, reader: Reader, position: Sequence[int]) -> memoryview:
        """Return the uncompressed bytes of the Zarr chunk at a position in the grid."""
        values = self.presented.read(reader, self.grid.box(position))
        return chunk_bytes(values, self.grid.chunk_shape(position))


class ChunkLocation(NamedTuple):
    """An array and a position in its chunk grid. The position may give only the first few axes."""

    array: Chunked
    position: tuple[int, ...]


def find_chunk_prefix(arrays: Mapping[str, Chunked], key: str) -> ChunkLocation | None:
    """Return the array and the position that a chunk's key, or a folder above it, names. Return None for other keys."""
    path, marker, rest = key.rpartition("/c")
    array = arrays.get(path)
    position = V3_KEYS.position(marker[1:] + rest)
    if array is None or position is None or not array.has_position(position):
        return None
    return ChunkLocation(array, position)


def find_chunk(arrays: Mapping[str, Chunked], key: str) -> ChunkLocation | None:
    """Return the array and the position of the chunk that a Zarr key names, or None if it names no chunk."""
    location = find_chunk_prefix(arrays, key)
    if location is None or len(location.position) != len(location.array.grid.counts):
        return None
    return location


def for_sweeps(reader: Reader, arrays: Iterable[Chunked]) -> Reader:
    """Return a reader whose cache is large enough to read the arrays' chunks in order without decoding twice.

    Readers that need the same size of cache share one.
    """
    needed = max((_bytes_kept_by_sweep(array.presented.source, array.grid) for array in arrays), default=0)
    sizes = [factor * SHARED_CACHE.max_bytes for factor in _CACHE_GROWTH]
    size = next((size for size in sizes if size >= needed), sizes[-1])
    return reader.tuned(cache=_CACHES_BY_SIZE.setdefault(size, ChunkCache(size)))


def _bytes_kept_by_sweep(array: VirtualArray, grid: ChunkGrid) -> int:
    """Estimate how many decoded bytes must be cached to read all Zarr chunks in C order and decode nothing twice.

    Such a sweep returns to the same stored chunks along the first axis on which the Zarr chunks cut through them.
    It does so only after it has passed over all the later axes. The first and the last file are taken as samples.
    """
    if not len(array.pieces):
        return 0
    zarr_lengths = [length if isinstance(length, int) else max(length) for length in grid.lengths]
    most_bytes = 0
    for piece in array.pieces.at(np.unique([0, len(array.pieces) - 1])):
        layout = piece.stored.layout
        elements = 1
        is_cut = False
        for zarr_length, stored_length, axis_length in zip(zarr_lengths, piece.chunks, array.shape, strict=False):
            kept_length = axis_length if is_cut else zarr_length
            elements *= math.ceil(kept_length / stored_length) * stored_length
            is_cut |= zarr_length < axis_length and zarr_length % stored_length > 0
        if is_cut and layout.filters:
            # The size is doubled because concurrent requests reach into the next row of stored chunks.
            most_bytes = max(most_bytes, 2 * elements * layout.dtype.itemsize)
    return most_bytes
