"""The folder that holds a copy: whether it is ours, what is in it, and marking it unfinished or whole."""

import json
import os
import sys
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

from virtualref.errors import ExportError
from virtualref.export.materialize.ledger import LEDGER, Ledger
from virtualref.export.materialize.sharding import Shape
from virtualref.model.stored import ancestors, join_path, split_path
from virtualref.storage import Storage, urls
from virtualref.storage.transport import Buffer
from virtualref.views.hierarchy import METADATA
from virtualref.zarr_spec.keys import V3_KEYS
from virtualref.zarr_spec.metadata import encode, group_v3

# Zarr v3 requires a reader to fail on a field that it does not know. Were the metadata merely absent,
# `zarr.open_group` would create it, and show whichever arrays happen to be finished as the whole dataset.
UNFINISHED = "unfinished_copy_run_virtualref_materialize_again"
_GUARDED_BYTES = 1 << 20
_WRITE_BACK_BYTES = 8 << 20


class Destination:
    """Raises ExportError for a folder that holds anything but a copy with some of the arrays at `paths`."""

    def __init__(self, url: str, storage: Storage, paths: Collection[str]) -> None:
        self.url, self._storage = url, storage
        self._marker = encode({**group_v3({}), UNFINISHED: {"must_understand": True, "run": uuid.uuid4().hex}})
        self.ledgers: dict[str, Ledger] = {}
        self.shards: dict[str, dict[Shape, int]] = {}  # the size of each, by its array
        self._leftovers: list[str] = []  # the keys of a killed run's temporary files, and of its groups' markers
        self.is_whole = False
        if any(not urls.TEMPORARY.fullmatch(key) for key in self._list(recursive=False)):
            root = self._read(METADATA)
            self.is_whole = root is not None and not _is_marker(root)
            if not (_is_marker(root) or any(map(self._ledger, paths)) or (not paths and self._holds_only_groups())):
                raise self._foreign("something that is not a copy of this dataset made by materialize")
        self._take_stock(paths)

    def _take_stock(self, paths: Collection[str]) -> None:
        sizes = self._list(recursive=True)
        folders = [split_path(key)[0] for key in sizes if split_path(key)[1] == LEDGER]
        self.ledgers = {path: ledger for path in folders if (ledger := self._ledger(path))}
        self.shards = {path: {} for path in self.ledgers}
        for key, size in sizes.items():
            folder, marker, rest = key.rpartition("/c")
            if folder in self.ledgers and (position := V3_KEYS.position(marker[1:] + rest)) is not None:
                self.shards[folder][position] = size
                continue
            parent, name = split_path(key)
            in_the_way = any(path in paths and path not in self.ledgers for path in (key, *ancestors(key)))
            node = self._read(key) if name == METADATA and parent not in self.ledgers else None
            if urls.TEMPORARY.fullmatch(name) or _is_marker(node):
                self._leftovers.append(key)
            elif in_the_way or (node is not None and not _is_group(node)):
                raise self._foreign(f"{key!r}, which materialize did not write")

    def _holds_only_groups(self) -> bool:
        """A dataset without arrays leaves no ledger, but then there are no values to lose either."""
        return all(split_path(key)[1] == METADATA for key in self._list(recursive=True))

    def _foreign(self, what: str) -> ExportError:
        return ExportError(f"{self.url} holds {what}. Nothing was changed. Choose another path, or move that away.")

    def _list(self, *, recursive: bool) -> dict[str, int]:
        try:
            found = self._storage.list(self.url, recursive=recursive)
            if not found and not urls.is_local(self.url) and self._is_object():
                raise NotADirectoryError
        except FileNotFoundError:
            return {}
        except NotADirectoryError:
            raise self._foreign("a file, not a folder") from None
        return {key: stamp.size if stamp else 0 for key, stamp in found.items()}

    def _is_object(self) -> bool:
        """An object store lists an object as if it were an empty folder."""
        with suppress(IsADirectoryError):
            return self._storage.transport(self.url).stamp(self.url).size > 0
        return False

    def _read(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return self._storage.read(urls.join(self.url, key))
        return None

    def _ledger(self, path: str) -> Ledger | None:
        """One that names another path belongs to a copy further down, or further up."""
        ledger = Ledger.from_bytes(self._read(join_path(path, LEDGER)) or b"")
        return ledger if ledger and ledger.path == path else None

    def holds(self, documents: Mapping[str, bytes]) -> bool:
        """Whether the metadata, by path, is in place."""
        return all(self._read(join_path(path, METADATA)) == data for path, data in documents.items())

    def mark_unfinished(self, groups: Iterable[str], arrays: Iterable[str]) -> None:
        """Make these groups, the root first, and these arrays impossible to open."""
        markers = [join_path(path, METADATA) for path in groups]
        for key in markers:
            self._write(key, self._marker)
        self._delete([join_path(path, METADATA) for path in arrays if path in self.ledgers])
        self._delete({*self._leftovers} - {*markers})

    def remove_arrays(self, paths: Collection[str], keeping: Collection[str]) -> None:
        """Remove arrays that the dataset no longer has, and their groups, unless these are among `keeping`."""
        groups = {group for path in paths for group in ancestors(path)} - set(keeping)
        self._delete([join_path(path, METADATA) for path in (*groups, *paths)])
        for path in paths:
            self.remove_shards(path, self.shards[path])
            self._delete([join_path(path, LEDGER)])

    def remove_shards(self, path: str, positions: Iterable[Shape]) -> None:
        self._delete([join_path(path, V3_KEYS.key(position)) for position in positions])

    def write_ledger(self, ledger: Ledger) -> None:
        if ledger != self.ledgers.get(ledger.path):
            self._write(join_path(ledger.path, LEDGER), ledger.to_bytes())

    @contextmanager
    def writing_shard(self, path: str, position: Shape, *, nbytes: int) -> Iterator[Callable[[Buffer], object]]:
        """Gives the function that writes to it. Syncing a small file, or looking for a rival, costs more than it."""
        url, guarded = urls.join(self.url, join_path(path, V3_KEYS.key(position))), nbytes >= _GUARDED_BYTES
        with self._storage.writing(url, durable=guarded) as file:
            yield partial(_write_through, file) if guarded and urls.is_local(self.url) else file.write
            if guarded:
                self.check_no_rival()

    def check_no_rival(self) -> None:
        """A run that started later has its own ledgers, which our shards might not fit."""
        if self._read(METADATA) != self._marker:
            raise ExportError(f"another run has taken over {self.url}, so this one stopped. Run one at a time.")

    def finish(self, documents: Mapping[str, bytes]) -> None:
        """Write the metadata, by path, that is not in place. The root's comes last."""
        for path, data in documents.items():
            if not self.holds({path: data}):
                self._write(join_path(path, METADATA), data)

    def _write(self, key: str, data: bytes) -> None:
        self._storage.write(urls.join(self.url, key), data)

    def _delete(self, keys: Collection[str]) -> None:
        for outcome in self._storage.each(self._storage.delete, [urls.join(self.url, key) for key in keys]).values():
            if outcome is not None:
                raise outcome
        if urls.is_local(self.url):  # an empty folder would make zarr warn, or be in a file's way
            for folder in sorted({folder for key in keys for folder in ancestors(key) if folder}, reverse=True):
                with suppress(OSError):
                    os.rmdir(urls.join(self.url, folder))


def _write_through(file: BinaryIO, data: Buffer) -> None:
    """Have the disk start on a shard while it grows, so that little is left to wait for when it is synced."""
    file.write(data)
    if sys.platform == "linux" and file.tell() % _WRITE_BACK_BYTES < len(data):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _fields(data: bytes | None) -> Mapping[str, object]:
    with suppress(ValueError):
        if isinstance(document := json.loads(data or b""), dict):
            return document
    return {}


def _is_marker(data: bytes | None) -> bool:
    return UNFINISHED in _fields(data)


def _is_group(data: bytes | None) -> bool:
    return _fields(data).get("node_type") == "group"
