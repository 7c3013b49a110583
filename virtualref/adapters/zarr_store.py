"""A read-only Zarr store whose chunks are assembled, on request, from the stored chunks under them."""

import asyncio
import math
import uuid
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.buffer import default_buffer_prototype

from virtualref.adapters.chunked import Chunked, find_chunk, for_sweeps, locate
from virtualref.adapters.context import ReadContext
from virtualref.adapters.hierarchy import METADATA, check_presentable, documents, present
from virtualref.adapters.rechunk import file_grids, parse_lengths, regular_grid
from virtualref.errors import ExportError
from virtualref.model.grid import ChunkGrid
from virtualref.model.stored import join_path
from virtualref.read import Reader
from virtualref.zarr_spec.elements import zarr_dtype
from virtualref.zarr_spec.keys import V3_KEYS
from virtualref.zarr_spec.metadata import array_v3, encode


def to_store(readable: ReadContext, *, chunks: Mapping[str, int] | Literal["file"] | None) -> Store:
    arrays = readable.root.all_arrays()
    if isinstance(chunks, str) and chunks == "file":
        grids = file_grids(arrays)
        _check_rectilinear(grids)
    else:
        lengths = parse_lengths("chunks", chunks, readable.root)
        grids = {path: ChunkGrid(array.shape, regular_grid(array, lengths)) for path, array in arrays.items()}
    check_presentable(readable.root, readable.reader)
    return VirtualStore(readable, grids)


class ReadOnlyStore(Store):
    """A store that cannot be written, and that answers asynchronous requests with `get_sync` in a thread."""

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self) -> None:
        super().__init__(read_only=True)

    @abstractmethod
    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None: ...

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return await asyncio.to_thread(self.get_sync, key, prototype=prototype, byte_range=byte_range)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, byte_range) for key, byte_range in key_ranges))

    def with_read_only(self, read_only: bool = False) -> Store:
        if not read_only:
            self._check_writable()
        return self

    def set_sync(self, key: str, value: Buffer | None = None) -> None:
        self._check_writable()

    async def set(self, key: str, value: Buffer | None = None) -> None:
        self._check_writable()

    delete_sync = set_sync
    delete = set
    set_if_not_exists = set

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")


class VirtualStore(ReadOnlyStore):
    """A virtual dataset as Zarr v3, uncompressed and with consolidated metadata. `References.to_store` makes it.

    Every chunk exists, so a failure to read one is an error and never a fill value.
    """

    def __init__(self, readable: ReadContext, grids: Mapping[str, ChunkGrid], token: str | None = None) -> None:
        super().__init__()
        self._readable = readable
        self._grids = grids
        self._token = token or uuid.uuid4().hex
        self._arrays = {path: Chunked(presented, grids[path]) for path, presented in present(readable.root).items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return VirtualStore, (self._readable, self._grids, self._token)

    def __dask_tokenize__(self) -> str:
        return self._token

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VirtualStore) and other._token == self._token

    def __hash__(self) -> int:
        return hash(self._token)

    def __repr__(self) -> str:
        return f"<virtualref store of {len(self._arrays)} arrays>"

    @cached_property
    def _metadata(self) -> dict[str, bytes]:
        arrays = {path: array_v3(item.presented.array, item.grid.lengths) for path, item in self._arrays.items()}
        nodes = documents(self._readable.root, arrays)
        return {join_path(path, METADATA): encode(node) for path, node in nodes.items()}

    @cached_property
    def _reader(self) -> Reader:
        return for_sweeps(self._readable.reader, self._arrays.values())

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if chunk := find_chunk(self._arrays, key):
            data = chunk[0].read(self._reader, chunk[1])
        elif key in self._metadata:
            data = memoryview(self._metadata[key])
        else:
            return None
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data[span_of(byte_range, len(data))])  # type: ignore[arg-type]

    async def exists(self, key: str) -> bool:
        return find_chunk(self._arrays, key) is not None or key in self._metadata

    async def getsize(self, key: str) -> int:
        if (chunk := find_chunk(self._arrays, key)) and not chunk[0].presented.array.dtype.hasobject:
            return math.prod(chunk[0].grid.chunk_shape(chunk[1])) * zarr_dtype(chunk[0].presented.array).itemsize
        return await super().getsize(key)

    def _keys(self, prefix: str) -> Iterator[str]:
        yield from (key for key in self._metadata if key.startswith(prefix))
        for path, array in self._arrays.items():
            if f"{path}/c".startswith(prefix) or prefix.startswith(f"{path}/c"):
                keys = (f"{path}/{V3_KEYS.key(position)}" for position in np.ndindex(array.grid.counts))
                yield from (key for key in keys if key.startswith(prefix))

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._keys(prefix):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = prefix.strip("/")
        names: Iterable[str]
        if found := locate(self._arrays, folder):
            below = found[0].grid.counts[len(found[1]) :]
            names = map(str, range(below[0] if below else 0))
        elif folder in self._arrays:
            names = [METADATA, "c"] if self._arrays[folder].holds(()) else [METADATA]
        else:
            start = f"{folder}/" if folder else ""
            names = dict.fromkeys(key[len(start) :].split("/")[0] for key in self._metadata if key.startswith(start))
        for name in names:
            yield name


def span_of(request: ByteRequest | None, size: int) -> slice:
    """Return the bytes that a request asks for, of an object of `size` bytes."""
    match request:
        case None:
            return slice(0, size)
        case RangeByteRequest():
            return slice(request.start, request.end)
        case OffsetByteRequest():
            return slice(request.offset, size)
        case SuffixByteRequest():
            return slice(max(size - request.suffix, 0), size)
    raise TypeError(f"Unexpected byte_range, got {request!r}")


def _check_rectilinear(grids: Mapping[str, ChunkGrid]) -> None:
    uneven = [path for path, grid in grids.items() if not grid.is_regular]
    if uneven and zarr.config.get("array.rectilinear_chunks", None) is None:
        raise ExportError(
            f'the files of {uneven[0]!r} differ in length, so chunks="file" needs a rectilinear grid, which zarr '
            f"{zarr.__version__} cannot read. Install zarr 3.2 or later, or pass a length for each dimension."
        )
