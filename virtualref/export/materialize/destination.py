"""The folder that holds a copy: whether it is ours, what is in it, and marking it unfinished or whole."""

import os
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import BinaryIO

from virtualref.adapters.hierarchy import METADATA
from virtualref.errors import ExportError
from virtualref.export.materialize import disk
from virtualref.export.materialize.ledger import LEDGER, Ledger, parse_json
from virtualref.export.materialize.ledger1 import Ledger1
from virtualref.export.materialize.parts import SourceRecord
from virtualref.export.materialize.sharding import Shape
from virtualref.model.source import Stamp
from virtualref.model.stored import ancestors, join_path, split_path
from virtualref.storage import Storage, urls
from virtualref.storage.stamps import UNKNOWN
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.keys import V3_KEYS
from virtualref.zarr_spec.metadata import encode, group_v3

# Zarr v3 requires a reader to fail on a field that it does not know. Were the metadata merely absent,
# `zarr.open_group` would create it, and show whichever arrays happen to be finished as the whole dataset.
UNFINISHED = "unfinished_copy_run_virtualref_materialize_again"
_SYNCED_BYTES = 1 << 20  # a smaller shard is synced only at the end of the run, as that costs more than writing it
_CLOCK_SLACK = 2  # seconds by which a file's time may lag behind the clock
_WRITE_BACK_BYTES = 8 << 20


class Destination:
    """Raises ExportError for a folder that holds anything but a copy with some of the arrays at `paths`."""

    def __init__(self, url: str, storage: Storage, paths: Collection[str]) -> None:
        self.url = url
        self.storage = storage
        self.ledgers: dict[str, Ledger | Ledger1] = {}
        self.shards: dict[str, dict[Shape, Stamp]] = {}  # by their array
        self._leftovers: list[str] = []  # the keys of a killed run's temporary files, and of its groups' markers
        self._unsynced: list[str] = []  # the keys that this run has changed, and that a power cut could undo
        self._seen: dict[str, int] = {}  # by key, a hash of the root's metadata and of each ledger when it was read
        is_empty = all(urls.TEMPORARY.fullmatch(key) for key in self._list(recursive=False))
        root = self._read_and_remember(METADATA)
        self.is_whole = root is not None and not _is_marker(root)
        # When the first run began that left the copy unfinished, if one did.
        self._unfinished_since: float | None = parse_json(root).get(UNFINISHED, {}).get("since")
        self._marker = _new_marker(self._unfinished_since or time.time())
        self._boot_time = disk.boot_time()
        self._take_stock(paths, is_known=is_empty or _is_marker(root))

    def _take_stock(self, paths: Collection[str], *, is_known: bool) -> None:
        """Read the ledgers and list the shards. Unless the folder `is_known`, it must first show that it is a copy."""
        for path in paths:
            self._read_ledger(path)
        if not (is_known or self.ledgers or (not paths and self._holds_only_groups())):
            raise self._foreign("something that is not a copy of this dataset made by materialize")
        stamps = self._list(recursive=True)
        for folder, name in map(split_path, stamps):
            if name == LEDGER and folder not in paths:
                self._read_ledger(folder)
        self.shards = {path: {} for path in self.ledgers}
        for key, stamp in stamps.items():
            folder, marker, rest = key.rpartition("/c")
            if folder in self.ledgers and (position := V3_KEYS.position(marker[1:] + rest)) is not None:
                self.shards[folder][position] = stamp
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

    def _list(self, *, recursive: bool) -> dict[str, Stamp]:
        try:
            found = self.storage.list(self.url, recursive=recursive)
            if not found and not urls.is_local(self.url) and self._is_object():
                raise NotADirectoryError
        except FileNotFoundError:
            return {}
        except NotADirectoryError:
            raise self._foreign("a file, not a folder") from None
        return {key: stamp or UNKNOWN for key, stamp in found.items()}

    def _is_object(self) -> bool:
        """An object store lists an object as if it were an empty folder."""
        with suppress(IsADirectoryError):
            return self.storage.transport(self.url).stamp(self.url).size > 0
        return False

    def _read(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return self.storage.read(urls.join(self.url, key))
        return None

    def _read_and_remember(self, key: str) -> bytes | None:
        data = self._read(key)
        self._seen[key] = hash(data)
        return data

    def _read_ledger(self, path: str) -> None:
        """Add an array's ledger, if it has one. One that names another path is of a copy further down, or up."""
        document = parse_json(self._read_and_remember(join_path(path, LEDGER)))
        with suppress(ValueError, LookupError, TypeError):
            ledger = Ledger.from_json(document) if "format" in document else Ledger1.from_json(document)
            if ledger.path == path:
                self.ledgers[path] = ledger

    def array_metadata(self, path: str) -> bytes | None:
        """Return the metadata that goes with the shards of an array, if any is left."""
        ledger = self.ledgers[path]
        return ledger.metadata.encode() if isinstance(ledger, Ledger) else self._read(join_path(path, METADATA))

    def origins(self) -> Iterator[SourceRecord]:
        """Yield the sources that the ledgers name, some of them several times."""
        for ledger in self.ledgers.values():
            if isinstance(ledger, Ledger):
                yield from ledger.origins()

    def is_intact(self, stamp: Stamp, nbytes: int) -> bool:
        """Tell whether a shard, of `nbytes` before compression, is neither emptied nor exposed to a power cut."""
        if not stamp.size:
            return False
        if self._unfinished_since is None or nbytes >= _SYNCED_BYTES or not urls.is_local(self.url):
            return True
        return not self._unfinished_since - _CLOCK_SLACK <= (stamp.modified or 0) < self._boot_time

    @contextmanager
    def taking_over(self) -> Iterator[None]:
        """Keep other runs out where the storage has locks, and make sure that none has been here since the listing."""
        busy = ExportError(f"another run is writing {self.url}, so this one changed nothing. Run one at a time.")
        with ExitStack() as stack:
            if urls.is_local(self.url):
                try:
                    stack.enter_context(disk.locking(self.url))
                except BlockingIOError:
                    raise busy from None
            if any(hash(self._read(key)) != seen for key, seen in self._seen.items()):
                raise busy
            yield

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
        self.sync()
        self._delete([join_path(path, LEDGER) for path in paths])

    def remove_shards(self, path: str, positions: Iterable[Shape]) -> None:
        self._delete([join_path(path, V3_KEYS.key(position)) for position in positions])

    def empty_shards(self, path: str, positions: Iterable[Shape]) -> None:
        """Empty shards that are to be written again. A reader fails on those, but takes absent ones for fill values."""
        keys = [join_path(path, V3_KEYS.key(position)) for position in positions]
        self._change_each(partial(self.storage.write, data=b"", durable=False), keys)

    def write_ledger(self, ledger: Ledger) -> None:
        if ledger != self.ledgers.get(ledger.path):
            self.check_no_rival()
            self._write(join_path(ledger.path, LEDGER), ledger.to_bytes())

    @contextmanager
    def writing_shard(self, path: str, position: Shape, *, nbytes: int) -> Iterator[Callable[[Buffer], object]]:
        """Give the function that writes to a shard, which appears when the block ends."""
        key = join_path(path, V3_KEYS.key(position))
        is_synced = nbytes >= _SYNCED_BYTES
        with self.storage.writing(urls.join(self.url, key), durable=is_synced) as file:
            yield partial(_write_through, file) if is_synced and urls.is_local(self.url) else file.write
            self.check_no_rival()
        if not is_synced:
            self._unsynced.append(key)
        try:
            self.check_no_rival()
        except ExportError:
            # The shard may have landed on the rival's. So neither run may finish, and the next one writes it again.
            self.empty_shards(path, [position])
            self._write(METADATA, _new_marker(time.time()))
            raise

    def sync(self) -> None:
        """Bring the changes so far onto the disk, so that nothing that is written later gets there before them."""
        if urls.is_local(self.url):
            disk.sync(self.url, [urls.join(self.url, key) for key in self._unsynced])
        self._unsynced.clear()

    def check_no_rival(self) -> None:
        """A run that started later has its own ledgers, which our shards might not fit."""
        if self._read(METADATA) != self._marker:
            raise ExportError(f"another run has taken over {self.url}, so this one stopped. Run one at a time.")

    def finish(self, documents: Mapping[str, bytes]) -> None:
        """Write the metadata, by path, that is not in place. The root's comes last."""
        if self._unfinished_since is not None:  # the runs before this one did not get to sync what they wrote
            for path, shards in self.shards.items():
                self._unsynced += [join_path(path, V3_KEYS.key(position)) for position in shards]
        self.sync()
        self.check_no_rival()
        for path, data in documents.items():
            if not self.holds({path: data}):
                self._write(join_path(path, METADATA), data)

    def _write(self, key: str, data: bytes) -> None:
        self.storage.write(urls.join(self.url, key), data)

    def _change_each(self, change: Callable[[str], None], keys: Collection[str]) -> None:
        self._unsynced += keys
        for outcome in self.storage.each(change, [urls.join(self.url, key) for key in keys]).values():
            if outcome is not None:
                raise outcome

    def _delete(self, keys: Collection[str]) -> None:
        self._change_each(self.storage.delete, keys)
        if urls.is_local(self.url):  # an empty folder would make zarr warn, or be in a file's way
            for folder in sorted({folder for key in keys for folder in ancestors(key) if folder}, reverse=True):
                with suppress(OSError):
                    os.rmdir(urls.join(self.url, folder))


def _write_through(file: BinaryIO, data: Buffer) -> None:
    """Have the disk start on a shard while it grows, so that little is left to wait for when it is synced."""
    file.write(data)
    if sys.platform == "linux" and file.tell() % _WRITE_BACK_BYTES < len(data):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _new_marker(since: float) -> bytes:
    return encode({**group_v3({}), UNFINISHED: {"must_understand": True, "run": uuid.uuid4().hex, "since": since}})


def _is_marker(data: bytes | None) -> bool:
    return UNFINISHED in parse_json(data)


def _is_group(data: bytes | None) -> bool:
    return parse_json(data).get("node_type") == "group"
