"""Reading the values that a copy holds before an update, also if the copy is unfinished."""

from collections.abc import AsyncIterator, Mapping
from functools import cache

import xarray as xr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.buffer import default_buffer_prototype

from virtualref.adapters.hierarchy import METADATA
from virtualref.adapters.zarr_store import ReadOnlyStore, span_of
from virtualref.export.materialize.comparison import GroupOpener
from virtualref.export.materialize.destination import Destination
from virtualref.model.stored import join_path, split_path
from virtualref.storage import Storage, urls
from virtualref.zarr_spec.keys import V3_KEYS
from virtualref.zarr_spec.metadata import encode, group_v3


def open_earlier(destination: Destination) -> GroupOpener:
    """Return the function that opens the groups of a copy. They lack the arrays of which no shard is left."""

    @cache
    def open_one(group: str) -> xr.Dataset:
        metadata = {METADATA: encode(group_v3({}))}
        sizes: dict[str, int] = {}
        for path, shards in destination.shards.items():
            parent, name = split_path(path)
            written = {position: stamp.size for position, stamp in shards.items() if stamp.size}
            if parent == group and written and (document := destination.array_metadata(path)):
                metadata[join_path(name, METADATA)] = document
                sizes |= {join_path(name, V3_KEYS.key(position)): size for position, size in written.items()}
        store = _GroupStore(urls.join(destination.url, group), destination.storage, metadata, sizes)
        return xr.open_dataset(store, engine="zarr", zarr_format=3, consolidated=False, cache=False)  # type: ignore[arg-type]

    return open_one


class _GroupStore(ReadOnlyStore):
    """One group of a copy, with metadata that is handed in."""

    def __init__(self, url: str, storage: Storage, metadata: Mapping[str, bytes], sizes: Mapping[str, int]) -> None:
        super().__init__()
        self._url = url
        self._storage = storage
        self._metadata = metadata
        self._sizes = sizes  # of the shards, by key

    def __eq__(self, other: object) -> bool:
        return other is self

    def __hash__(self) -> int:
        return id(self)

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if key in self._metadata:
            data = self._metadata[key]
        elif key in self._sizes:
            span = span_of(byte_range, self._sizes[key])
            buffers, _ = self._storage.read_ranges(urls.join(self._url, key), [(span.start, span.stop)])
            data = bytes(buffers[0])
        else:
            return None
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)

    async def exists(self, key: str) -> bool:
        return key in self._metadata or key in self._sizes

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in (*self._metadata, *self._sizes):
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = f"{prefix.strip('/')}/".lstrip("/")
        for name in {key.removeprefix(folder).partition("/")[0] async for key in self.list_prefix(folder)}:
            yield name
