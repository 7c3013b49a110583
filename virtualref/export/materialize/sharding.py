"""One array of the copy: its chunks, its shards and its codecs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from virtualref.adapters.hierarchy import ZarrArraySpec
from virtualref.adapters.rechunk import WHOLE, Lengths, regular_grid, whole
from virtualref.errors import Remedy, UsageError, option_name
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
    """How one array of a copy is cut into files and encoded.

    Attributes
    ----------
    spec
        The array as the dataset has it, and as Zarr stores it.
    chunks, shards
        The lengths of a chunk and of a shard, in elements. A shard is one file.
    sharded
        Whether a file holds several chunks and an index. Otherwise each file is a bare chunk.
    compressor
        What compresses each chunk.
    """

    spec: ZarrArraySpec
    chunks: Shape
    shards: Shape
    sharded: bool
    compressor: Compressor

    @classmethod
    def of(cls, spec: ZarrArraySpec, chunks: Lengths, shards: Lengths, compressor: Compressor) -> "ShardLayout":
        """Lay out an array with the lengths that the user has given by dimension.

        Raise UsageError if a shard would not be a whole number of chunks.
        """
        array = spec.array
        holds_labels = is_index(array.name, array)
        if holds_labels or not shards.keys() & set(array.dims):
            shards = {}
        chunk_shape = []
        shard_shape = []
        for dim, chunk, end in zip(array.dims, regular_grid(array, chunks), whole(array), strict=True):
            has_given_length = chunks.get(dim, WHOLE) != WHOLE
            if has_given_length and not holds_labels:
                chunk = chunks[dim]  # even if the dimension is still shorter than that
            shard = shards.get(dim, chunk)
            if shard == WHOLE:
                shard = -(-end // chunk) * chunk
            elif shard % chunk:
                if not has_given_length and chunk == end <= shard:
                    shard = chunk  # one chunk in one shard covers the dimension
                elif dim not in chunks and array.role != "data":
                    chunk = shard
                else:
                    raise _indivisible_error(array.name, dim, chunk, shard)
            chunk_shape.append(chunk)
            shard_shape.append(shard)
        return cls(spec, tuple(chunk_shape), tuple(shard_shape), sharded=bool(shards), compressor=compressor)

    @property
    def combined_axes(self) -> tuple[int, ...]:
        """The axes along which the dataset's files are combined."""
        return self.spec.source.pieces.axes

    @property
    def shape(self) -> Shape:
        """The shape of the array."""
        return self.spec.array.shape

    @cached_property
    def dtype(self) -> np.dtype:
        """The type of the elements that the copy stores."""
        return zarr_dtype(self.spec.array)

    @cached_property
    def counts(self) -> Shape:
        """The number of shards along each axis."""
        return tuple(-(-end // shard) for end, shard in zip(self.shape, self.shards, strict=True))

    @cached_property
    def chunks_per_shard(self) -> Shape:
        """The number of chunks in a shard along each axis."""
        return tuple(shard // chunk for shard, chunk in zip(self.shards, self.chunks, strict=True))

    @cached_property
    def chunk_nbytes(self) -> int:
        """The size of a chunk before compression."""
        return math.prod(self.chunks) * element_bytes(self.dtype)

    @property
    def shard_nbytes(self) -> int:
        """The size of a shard before compression."""
        return math.prod(self.chunks_per_shard) * self.chunk_nbytes

    @property
    def typesize(self) -> int:
        """The size of an element for a compressor that shuffles. It is 1 for elements of variable length."""
        return 1 if self.dtype.hasobject else self.dtype.itemsize

    @cached_property
    def document(self) -> Document:
        """The array's Zarr v3 metadata."""
        codecs = [serializer(self.dtype), *self.compressor.codecs(self.typesize)]
        if self.sharded:
            configuration = {
                "chunk_shape": list(self.chunks),
                "codecs": codecs,
                "index_codecs": [serializer(INDEX_DTYPE), {"name": "crc32c"}],
                "index_location": "end",  # so that a shard can be streamed
            }
            codecs = [{"name": "sharding_indexed", "configuration": configuration}]
        return array_v3(self.spec.array, self.shards, codecs)


def element_bytes(dtype: np.dtype) -> int:
    """Return the memory to allow for one element of a type."""
    return _STRING_BYTES if dtype.hasobject else dtype.itemsize


def _indivisible_error(name: str, dim: str, chunk: int, shard: int) -> UsageError:
    """Return the error for a length of shards that is not a multiple of the length of the chunks."""
    return UsageError(
        f"the shards have length {shard} along {dim!r}, which is not a multiple of {chunk}, "
        f"the length of the chunks of {name!r}.",
        facts={"option": "shards", "variable": name, "dimension": dim},
        remedies=[
            Remedy("Give ", option_name("shards"), f" a multiple of {chunk} for {dim!r}."),
            Remedy("Give ", option_name("chunks"), f" a length for {dim!r} that divides {shard}."),
        ],
    )
