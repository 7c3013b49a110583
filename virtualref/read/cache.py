"""A bounded cache of decoded chunks, in which concurrent readers of one chunk share one decoding."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from virtualref.read.environment import whole_number
from virtualref.storage.transport import Buffer

_ENTRY_BYTES = 400  # what Python spends on an entry and its key


class ChunkCache:
    """Least recently used chunks go first. It pickles, and crosses a fork, as an empty cache."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.reset()
        _CACHES.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        return "SHARED_CACHE" if self is SHARED_CACHE else (ChunkCache, (self.max_bytes,))  # type: ignore[return-value]

    def reset(self) -> None:
        """Forget everything. No read may be under way."""
        self._lock = threading.Lock()
        self._chunks: OrderedDict[Hashable, Buffer] = OrderedDict()
        self._claims: dict[Hashable, threading.Lock] = {}
        self.nbytes = 0

    def was_asked(self, key: Hashable) -> bool:
        """Whether this was asked recently with the same key."""
        with self._lock:
            asked = ("asked", key) in self._chunks
        if not asked:
            self._release([("asked", key)], [b""])
        return asked

    def get_all(self, keys: Sequence[Hashable], load: Callable[[list[int]], Sequence[Buffer]]) -> list[Buffer]:
        """The chunk for each key.

        `load` gets the positions of the keys that nobody has or is loading. It is called at least once.
        """
        found: dict[int, Buffer] = {}
        wanted = list(range(len(keys)))
        while True:
            claim = threading.Lock()
            with claim:
                mine, awaited = self._claim(keys, wanted, found, claim)
                loaded: Sequence[Buffer] = ()
                try:
                    loaded = load(mine)
                    found.update(zip(mine, loaded, strict=True))
                finally:
                    self._release([keys[position] for position in mine], loaded)
            if not awaited:
                return [found[position] for position in range(len(keys))]
            for other in set(awaited.values()):  # only now, with no claim held, so two threads cannot deadlock
                with other:
                    pass
            wanted = list(awaited)

    def _claim(
        self, keys: Sequence[Hashable], wanted: list[int], found: dict[int, Buffer], claim: threading.Lock
    ) -> tuple[list[int], dict[int, threading.Lock]]:
        mine = []
        awaited = {}
        with self._lock:
            for position in wanted:
                key = keys[position]
                if (chunk := self._chunks.get(key)) is not None:
                    self._chunks.move_to_end(key)
                    found[position] = chunk
                elif (holder := self._claims.setdefault(key, claim)) is claim:
                    mine.append(position)
                else:
                    awaited[position] = holder
        return mine, awaited

    def _release(self, keys: list[Hashable], chunks: Sequence[Buffer]) -> None:
        with self._lock:
            for key in keys:
                self._claims.pop(key, None)
            for key, chunk in zip(keys, chunks, strict=False):
                if len(chunk) <= self.max_bytes and key not in self._chunks:
                    self._chunks[key] = chunk
                    self.nbytes += len(chunk) + _ENTRY_BYTES
            while self.nbytes > self.max_bytes and self._chunks:
                self.nbytes -= len(self._chunks.popitem(last=False)[1]) + _ENTRY_BYTES


def _reset_all() -> None:
    for cache in _CACHES:
        cache.reset()


_CACHES: weakref.WeakSet[ChunkCache] = weakref.WeakSet()
SHARED_CACHE = ChunkCache(whole_number("VIRTUALREF_CACHE_BYTES", 128 << 20))
os.register_at_fork(after_in_child=_reset_all)
