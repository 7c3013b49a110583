"""One array of the copy: its chunks, its shards and its codecs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from virtualref.adapters.hierarchy import ZarrArraySpec
from virtualref.adapters.rechunk import WHOLE, Lengths, regular_grid, whole
from virtualref.errors import UsageError
from virtualref.export.materialize.compressors import Compressor
from virtualref.model.dimensions import is_index
from virtualref.zarr_spec.codecs import Document, serializer
from virtualref.zarr_spec.elements import zarr_dtype
from virtualref.zarr_spec.metadata import array_v3

Shape = tuple[int, ...]
INDEX_DTYPE = np.dtype("<u8")
_STRING_BYTES = 256  # allowed for each element of variable length, with its Python object


@dataclass(frozen=True, eq=False)
class ShardLayout:
    """A shard is one file. Where the array is not `sharded`, that is a bare chunk."""

    presented: ZarrArraySpec
    chunks: Shape
    shards: Shape
    sharded: bool
    compressor: Compressor

    @classmethod
    def of(cls, presented: ZarrArraySpec, chunks: Lengths, shards: Lengths, compressor: Compressor) -> "ShardLayout":
        array = presented.array
        grid = regular_grid(array, chunks)
        if is_index(array.name, array) or not shards.keys() & set(array.dims):
            shards = {}
        pairs = []
        for dim, chunk, end in zip(array.dims, grid, whole(array), strict=True):
            if chunks.get(dim, WHOLE) != WHOLE and not is_index(array.name, array):
                chunk = chunks[dim]  # even if the dimension is shorter for now
            shard = shards.get(dim, chunk)
            if shard == WHOLE:
                shard = -(-end // chunk) * chunk
            elif shard % chunk and chunks.get(dim, WHOLE) == WHOLE and chunk == end <= shard:
                shard = chunk  # one of each covers the dimension
            elif shard % chunk and dim not in chunks and array.role != "data":
                chunk = shard
            elif shard % chunk:
                raise UsageError(
                    f"shards[{dim!r}] is {shard}, which is not a multiple of {chunk}, the length of the chunks of "
                    f"{array.name!r} along it. Change it, or pass chunks={{{dim!r}: N}} with an N that divides it."
                )
            pairs.append((chunk, shard))
        return cls(presented, tuple(c for c, _ in pairs), tuple(s for _, s in pairs), bool(shards), compressor)

    @property
    def shape(self) -> Shape:
        return self.presented.array.shape

    @cached_property
    def dtype(self) -> np.dtype:
        return zarr_dtype(self.presented.array)

    @cached_property
    def counts(self) -> Shape:
        """How many shards lie along each axis."""
        return tuple(-(-end // shard) for end, shard in zip(self.shape, self.shards, strict=True))

    @cached_property
    def chunks_per_shard(self) -> Shape:
        return tuple(shard // chunk for shard, chunk in zip(self.shards, self.chunks, strict=True))

    @cached_property
    def chunk_nbytes(self) -> int:
        return math.prod(self.chunks) * element_bytes(self.dtype)

    @property
    def shard_nbytes(self) -> int:
        """Before compression."""
        return math.prod(self.chunks_per_shard) * self.chunk_nbytes

    @property
    def typesize(self) -> int:
        return 1 if self.dtype.hasobject else self.dtype.itemsize

    @cached_property
    def document(self) -> Document:
        codecs = [serializer(self.dtype), *self.compressor.codecs(self.typesize)]
        if self.sharded:
            configuration = {
                "chunk_shape": list(self.chunks),
                "codecs": codecs,
                "index_codecs": [serializer(INDEX_DTYPE), {"name": "crc32c"}],
                "index_location": "end",  # so that a shard can be streamed
            }
            codecs = [{"name": "sharding_indexed", "configuration": configuration}]
        return array_v3(self.presented.array, self.shards, codecs)


def element_bytes(dtype: np.dtype) -> int:
    return _STRING_BYTES if dtype.hasobject else dtype.itemsize
