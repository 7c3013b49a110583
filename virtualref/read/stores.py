"""Noticing that a Zarr store has changed, without listing all of it for each read.

A store's stamp sums up its listing. A listing that matches the stamp is remembered, and each read compares with it
just the objects that it relies on.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from virtualref.model.source import Source, Stamp
from virtualref.model.stored import join_path, split_path
from virtualref.read.cache import ChunkCache
from virtualref.storage import Storage, urls
from virtualref.storage.access import STORE_METADATA
from virtualref.storage.stamps import store_stamp

STORE = "zarr"  # the `Source.format` of a store
_ARRAY_METADATA = ("zarr.json", ".zarray", ".zattrs")
_LISTINGS = ChunkCache(64 << 20)


class _StoreListing:
    def __init__(self, objects: Mapping[str, Stamp | None], checked: float) -> None:
        self._hashes = np.sort(np.fromiter(map(hash, objects.items()), np.int64, len(objects)))
        self._documents = {key for key in objects if split_path(key)[1] in (*STORE_METADATA, *_ARRAY_METADATA)}
        self.checked = checked  # when the last listing that matched this one began

    def __len__(self) -> int:
        """About how many bytes it takes, which is what the cache counts."""
        return self._hashes.nbytes + 128 * len(self._documents)

    def has(self, key: str, stamp: object) -> bool:
        wanted = hash((key, stamp))
        return self._hashes[self._hashes.searchsorted(wanted) % len(self._hashes)] == wanted

    def metadata_of(self, dataset: str) -> list[str]:
        """The keys of the root's first document, and of the array's own. A bare array's lie at the root."""
        own = [key for name in _ARRAY_METADATA if (key := join_path(dataset, name)) in self._documents]
        root = [name for name in (*STORE_METADATA, ".zattrs") if name in self._documents]
        return own + root[:1] if own else root


class StoreWatch:
    """`compare` takes a source, the stamp expected of it and the one found. It raises if they differ."""

    def __init__(self, storage: Storage, compare: Callable[[Source, Stamp, Stamp], None]) -> None:
        self._storage = storage
        self._compare = compare

    def check_array(self, source: Source, stamp: Stamp, dataset: str, *, listed_since: float | None) -> None:
        """Before a read. That a chunk is still unwritten shows only in a listing made since the read began."""
        listing, is_new = self._listing(source, stamp)
        if is_new:
            return
        if listed_since is not None and listing.checked < listed_since:
            start = time.monotonic()
            self.check_all(source, stamp)
            listing.checked = start
        else:
            self.check_objects(source, stamp, listing.metadata_of(dataset))

    def check_objects(self, source: Source, stamp: Stamp, keys: Iterable[str]) -> None:
        located = {urls.join(source.url, key): key for key in keys}
        self.check_found(source, stamp, {located[url]: found for url, found in self._storage.stamps(located).items()})

    def check_found(self, source: Source, stamp: Stamp, found: Mapping[str, Stamp | OSError]) -> None:
        listing, _ = self._listing(source, stamp)
        if not all(listing.has(*item) for item in found.items()):
            self.check_all(source, stamp)

    def check_all(self, source: Source, stamp: Stamp) -> dict[str, Stamp | None]:
        objects = self._storage.list(source.url, recursive=True)
        if not objects:  # an object store has no folders to miss
            raise FileNotFoundError("it does not exist")
        self._compare(source, stamp, store_stamp(objects))
        return objects

    def _listing(self, source: Source, stamp: Stamp) -> tuple[_StoreListing, bool]:
        """And whether it was made just now."""
        made: Any = []

        def load(missing: list[int]) -> Any:
            if missing:
                start = time.monotonic()
                objects = self.check_all(source, stamp)
                made.append(_StoreListing(objects, start))
            return made

        (listing,) = _LISTINGS.get_all([(source.url, stamp)], load)
        return listing, bool(made)  # type: ignore[return-value]
