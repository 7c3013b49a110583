"""Where an array's chunks lie: each in an object of its own, or in shards."""

from collections.abc import Mapping, Sequence

import numpy as np

from virtualref.formats.format import OpenFile
from virtualref.formats.zarr.tree import damaged
from virtualref.model.chunks import ChunkManifest, Ints, StoreObject
from virtualref.model.grid import strides
from virtualref.model.stored import join_path
from virtualref.read.filters import decode_chunks
from virtualref.storage import urls
from virtualref.storage.transport import Buffer, Range
from virtualref.zarr_spec.parse import ArrayMetadata, Sharding

_EMPTY = 2**64 - 1  # as both offset and length, in a shard's index
_SHARDS_AT_ONCE = 256


def chunk_table(opened: OpenFile, path: str, metadata: ArrayMetadata, sizes: Mapping[str, int]) -> ChunkManifest:
    """`sizes` has the objects under the array. Those outside its shape, as a resize leaves them, are passed over."""
    grid = metadata.layout.grid(metadata.shape)
    sharding = metadata.sharding
    counts = sharding.counts if sharding else (1,) * len(grid)
    found = sorted(
        (position, StoreObject(join_path(path, key), size))
        for key, size in sizes.items()
        if (position := metadata.keys.position(key, len(grid))) is not None
        and all(at * count < length for at, count, length in zip(position, counts, grid, strict=True))
    )
    if not found:
        return ChunkManifest.build()
    objects = tuple(holder for _, holder in found)
    positions = np.array([position for position, _ in found], np.int64)
    if sharding is None:
        places = np.arange(len(objects))
        offsets = np.zeros(len(objects))
        nbytes = [item.size for item in objects]
        return ChunkManifest.build(_flat(positions, grid), offsets, nbytes, place=places, objects=objects)
    rows = []
    for first in range(0, len(objects), _SHARDS_AT_ONCE):
        some = objects[first : first + _SHARDS_AT_ONCE]
        for place, index in enumerate(_read_indexes(opened, some, sharding), start=first):
            inner, ranges = _parse_index(index, objects[place], sharding)
            chunks = positions[place] * counts + inner
            columns = np.column_stack([_flat(chunks, grid), ranges, np.full(len(ranges), place)])
            rows.append(columns[(chunks < grid).all(axis=1)])
    flat, starts, lengths, places = np.concatenate(rows).T
    return ChunkManifest.build(flat, starts, lengths, place=places, objects=objects)


def _flat(positions: Ints, grid: tuple[int, ...]) -> Ints:
    return positions @ np.array(strides(grid), np.int64)


def _index_range(shard: StoreObject, sharding: Sharding) -> Range:
    size = sharding.index_layout.chunk_nbytes + 4 * len(sharding.index_layout.filters)
    if shard.size < size:
        raise damaged(f"shard {shard.key}", f"it has {shard.size} bytes, and its index alone takes {size}")
    return (shard.size - size, shard.size) if sharding.index_at_end else (0, size)


def _read_indexes(opened: OpenFile, shards: Sequence[StoreObject], sharding: Sharding) -> list[Buffer]:
    ranges = {urls.join(opened.url, shard.key): _index_range(shard, sharding) for shard in shards}
    indexes = []
    for found in opened.storage.each(lambda url: opened.storage.read_ranges(url, [ranges[url]]), ranges).values():
        if isinstance(found, OSError):
            raise found
        indexes.append(found[0][0])
    return indexes


def _parse_index(data: Buffer, shard: StoreObject, sharding: Sharding) -> tuple[Ints, Ints]:
    """For each written chunk, its position in the shard, and its offset and length."""
    try:
        (data,) = decode_chunks([data], sharding.index_layout, 0, planar=False)
    except ValueError as error:
        raise damaged(f"shard {shard.key}", "its index fails its checksum") from error
    index = np.frombuffer(data, sharding.index_layout.dtype).reshape(sharding.index_layout.chunks)
    written = (index != _EMPTY).any(axis=-1)
    ranges = index[written]
    start, stop = _index_range(shard, sharding)
    low, high = (0, start) if sharding.index_at_end else (stop, shard.size)
    if (ranges > high).any() or (ranges[:, 0] < low).any() or (ranges.sum(axis=1) > high).any():
        raise damaged(f"shard {shard.key}", "its index points outside its data")
    return np.argwhere(written), ranges.astype(np.int64)
