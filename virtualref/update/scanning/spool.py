"""Keeping more scans than memory should hold."""

import pickle
import tempfile
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Generic, TypeVar

from zlib_ng import zlib_ng

from virtualref.errors import ScanError, explain
from virtualref.model.stored import Scan

T = TypeVar("T")
MEMORY_BYTES = 32 << 20
# about what each takes as objects
_ARRAY_BYTES = 2500
_CHUNK_BYTES = 28


class Spool(Generic[T]):
    """Values by URL. Past `MEMORY_BYTES`, the scans among them go to a nameless file, until `resources` closes."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._entries: dict[str, T | range] = {}
        self._room = MEMORY_BYTES
        self._end = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._resources.enter_context(tempfile.TemporaryFile(buffering=0))

    def get(self, url: str) -> T | None:
        return self[url] if url in self._entries else None

    def __setitem__(self, url: str, value: T) -> None:
        is_plain = type(value) is Scan  # one that was combined before is told from others by the identity of its origin
        self._room -= _size(value) if isinstance(value, Scan) else 0
        self._entries[url] = self._written(value) if is_plain and self._room < 0 else value

    def __getitem__(self, url: str) -> T:
        if not isinstance(entry := self._entries[url], range):
            return entry
        self._file.seek(entry.start)
        return pickle.loads(zlib_ng.decompress(self._file.read(len(entry))))

    def _written(self, value: T) -> range:
        data = zlib_ng.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1)
        start = self._end
        try:
            self._file.seek(start)
            while self._end < start + len(data):
                self._end += self._file.write(data[self._end - start :])
        except OSError as error:
            raise ScanError(
                f"cannot keep the scans in a temporary file in {tempfile.tempdir or 'any folder'}: {explain(error)}. "
                "Nothing was changed. Set TMPDIR to a folder with room, or take fewer files at a time."
            ) from error
        return range(start, self._end)


def _size(scan: Scan) -> int:
    tables = [array.table for array in (*scan.arrays.values(), *scan.hidden.values())]
    own = sum(_ARRAY_BYTES + _CHUNK_BYTES * len(table) + 2 * len(table.inline) for table in tables)
    return own + (_size(scan.outer) if scan.outer else _ARRAY_BYTES)
