"""Reading the values that a copy holds before an update, even if the copy is unfinished."""

from collections.abc import AsyncIterator, Mapping
from functools import cache

import xarray as xr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.buffer import default_buffer_prototype

from virtualref.adapters.zarr_store import ReadOnlyStore, span_of
from virtualref.export.materialize.comparison import GroupOpener
from virtualref.export.materialize.destination import Destination
from virtualref.model.stored import join_path, split_path
from virtualref.storage import Storage, urls
from virtualref.zarr_spec.keys import V3_KEYS
from virtualref.zarr_spec.metadata import encode, group_v3
from virtualref.zarr_spec.names import V3_METADATA


def open_earlier(destination: Destination) -> GroupOpener:
    """Return the function that opens the groups of a copy. Arrays with no shard left are omitted."""

    @cache
    def open_by_path(group: str) -> xr.Dataset:
        """Open one group lazily, with the metadata that the ledgers have kept."""
        metadata = {V3_METADATA: encode(group_v3({}))}
        sizes: dict[str, int] = {}
        for path, shards in destination.shards.items():
            parent, name = split_path(path)
            written = {position: stamp.size for position, stamp in shards.items() if stamp.size}
            if parent != group or not written:
                continue
            if document := destination.array_metadata(path):
                metadata[join_path(name, V3_METADATA)] = document
                sizes |= {join_path(name, V3_KEYS.key(position)): size for position, size in written.items()}
        store = _GroupStore(urls.join(destination.url, group), destination.storage, metadata, sizes)
        return xr.open_dataset(store, engine="zarr", zarr_format=3, consolidated=False, cache=False)  # type: ignore[arg-type]

    return open_by_path


class _GroupStore(ReadOnlyStore):
    """A Zarr store for one group of a copy, which takes its metadata from memory and its shards from the copy."""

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
        """Return a metadata document, or a range of a shard, or None if there is no such key."""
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
        """Return whether a key is that of a metadata document or of a shard."""
        return key in self._metadata or key in self._sizes

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """Yield the keys that begin with a prefix."""
        for key in (*self._metadata, *self._sizes):
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Yield the names directly under a folder."""
        folder = f"{prefix.strip('/')}/".lstrip("/")
        for name in {key.removeprefix(folder).partition("/")[0] async for key in self.list_prefix(folder)}:
            yield name
