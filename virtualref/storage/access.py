"""One handle on all storage, which picks the transport for each URL."""

import io
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.blocks import BlockFile
from virtualref.storage.local import LocalTransport
from virtualref.storage.stamps import hashed_stamp, store_stamp
from virtualref.storage.transport import Buffer, Range, Transport

T = TypeVar("T")
Options = Mapping[str, Any] | None
STORE_METADATA = ("zarr.json", ".zmetadata", ".zgroup", ".zarray")  # what makes a directory a Zarr store
CONCURRENT_REQUESTS = 32
MAX_HASHED_BYTES = 256 << 20  # of a file that has neither a time nor a tag, and so is fetched whole for each read
_LOCAL = LocalTransport()


class Storage:
    """Storage with one set of fsspec options. It pickles as those options, and is safe across a fork.

    Where the storage has neither a time nor a tag for a file, the token of its stamp is a hash of its bytes.
    """

    def __init__(self, options: Options = None) -> None:
        self.options = dict(options or {})
        self._transports: dict[tuple[str, bool], Transport] = {}
        self._hashing: dict[int, threading.Semaphore] = {}  # by process

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.options,)

    def transport(self, url: str) -> Transport:
        if url.startswith("/") or urls.is_local(url):
            return _LOCAL
        kind = urls.protocol(url), urls.is_chained(url)
        if kind not in self._transports:
            from virtualref.storage.protocols import transport_for  # fsspec's async machinery is slow to import

            self._transports[kind] = transport_for(*kind, self.options, Storage)
        return self._transports[kind]

    def stamp(self, url: str) -> Stamp:
        """The stamp of a file, or of all that is in a Zarr store. Any other directory is an IsADirectoryError."""
        try:
            return _LOCAL.stamp(url) if url[:1] == "/" else self.stamp_of_file(url)
        except IsADirectoryError:
            for name in STORE_METADATA:
                with suppress(FileNotFoundError):
                    self.transport(url).stamp(urls.join(url, name))
                    return store_stamp(self.list(url, recursive=True))
            raise

    def stamp_of_file(self, url: str) -> Stamp:
        stamp = self.transport(url).stamp(url)
        return stamp if _is_usable(url, stamp) else self._hashed(url, stamp)[1]

    def _hashed(self, url: str, stamp: Stamp, ranges: Sequence[Range] = ()) -> tuple[list[Buffer], Stamp]:
        """The ranges and the stamp from one fetch of the whole file. Only two such files are in memory at once."""
        if stamp.size > MAX_HASHED_BYTES:
            raise OSError(
                "its storage gives neither a modification time nor an ETag, so only all its bytes can show a change, "
                f"and it is past the limit of {MAX_HASHED_BYTES >> 20} MiB. Have it served with one, or copy it"
            )
        with self._hashing.setdefault(os.getpid(), threading.Semaphore(2)):
            data = self.read(url)
            return [data[start:stop] for start, stop in ranges], hashed_stamp(data, stamp.modified)

    def stamps(self, many: Iterable[str]) -> dict[str, Stamp | OSError]:
        """The stamp of each URL, or why there is none."""
        return self.each(self.stamp, many)

    def each(self, call: Callable[[str], T], many: Iterable[str]) -> dict[str, T | OSError]:
        """`call` for each URL, concurrently where they are remote, with failures as values."""

        def outcome(url: str) -> T | OSError:
            try:
                return call(url)
            except OSError as error:
                return error

        many = list(many)
        if len(many) < 2 or not urls.is_remote(many[0]):
            return {url: outcome(url) for url in many}
        with ThreadPoolExecutor(min(len(many), CONCURRENT_REQUESTS)) as pool:
            return dict(zip(many, pool.map(outcome, many), strict=True))

    def read(self, url: str) -> bytes:
        return self.transport(url).read(url)

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        """The ranges, cut short at the object's end, and the stamp of the object that they came from."""
        buffers, stamp = self.transport(url).read_ranges(url, ranges)
        return (buffers, stamp) if _is_usable(url, stamp) else self._hashed(url, stamp, ranges)

    def open_sparingly(self, url: str, head: int) -> tuple[BinaryIO, Stamp]:
        """As `open`, but of a remote file no more than `head` bytes are fetched until it is read."""
        if urls.is_remote(url) and not urls.is_chained(url):
            with suppress(IsADirectoryError, FileNotFoundError):
                (first,), stamp = self.transport(url).read_ranges(url, [(0, head)])
                if stamp.token and stamp.size > 0 and len(first) == min(head, stamp.size):
                    return cast(BinaryIO, BlockFile(partial(self.read_ranges, url), stamp, head=first)), stamp
        return self.open(url)

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        """A seekable file and its stamp."""
        file, stamp = self.transport(url).open(url)
        if _is_usable(url, stamp):
            return file, stamp
        file.close()
        (data,), stamp = self._hashed(url, stamp, [(0, sys.maxsize)])
        return io.BytesIO(data), stamp

    def open_immutable(self, url: str, size: int) -> BinaryIO:
        """A seekable file over an object of known size. It holds no descriptor, so it needs no closing."""
        return cast(BinaryIO, BlockFile(partial(self.transport(url).read_ranges, url), Stamp(size, "")))

    def is_pattern(self, url: str) -> bool:
        """Whether `url` is a glob. A file that has such a name is not."""
        if not (marks := urls.wildcards(url)):
            return False
        if urls.is_local(url):
            return not os.path.lexists(url)
        return "*" in marks or not isinstance(self.stamps([url])[url], Stamp | IsADirectoryError)

    def glob(self, pattern: str) -> dict[str, Stamp | None]:
        """The matching URLs in sorted order, with their stamps as `list` gives them."""
        return _in_order(self.transport(pattern).glob(pattern))

    def list(self, url: str, *, recursive: bool = False) -> dict[str, Stamp | None]:
        """The keys in a directory, in sorted order, with their stamps; None marks a directory.

        Only a recursive listing asks for the tokens that the storage does not list.
        """
        found = _in_order(self.transport(url).list(url, recursive=recursive))
        lacking = {urls.join(url, key): key for key, stamp in found.items() if recursive and stamp and not stamp.token}
        for located, stamp in self.each(self.stamp_of_file, lacking).items():
            if isinstance(stamp, FileNotFoundError):
                del found[lacking[located]]
            elif isinstance(stamp, OSError):
                raise stamp
            else:
                found[lacking[located]] = stamp
        return found

    def writing(self, url: str, *, durable: bool = True) -> AbstractContextManager[BinaryIO]:
        """A file that takes the place of `url` whole when the block ends without an error.

        With `durable`, it is on disk by then, and so outlasts a power cut.
        """
        return self.transport(url).writing(url, durable=durable)

    def write(self, url: str, data: Buffer, *, durable: bool = True) -> None:
        with self.writing(url, durable=durable) as file:
            file.write(data)

    def create(self, url: str, data: bytes) -> None:
        """Write `url` whole, or raise FileExistsError. Call `check_can_create` first."""
        self.transport(url).create(url, data)

    def check_can_create(self, folder: str) -> None:
        self.transport(folder).check_can_create(folder)

    def delete(self, url: str) -> None:
        with suppress(FileNotFoundError):
            self.transport(url).delete(url)


def _in_order(found: dict[str, T]) -> dict[str, T]:
    keys = sorted(found)
    return found if keys == list(found) else {key: found[key] for key in keys}


def _is_usable(url: str, stamp: Stamp) -> bool:
    return bool(stamp.token) or urls.protocol(url) == "data"  # a data URL is its own contents
