"""One handle on all storage, which picks the transport for each URL."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.blocks import BlockFile
from virtualref.storage.local import LocalTransport
from virtualref.storage.transport import Buffer, Range, Transport

T = TypeVar("T")
Options = Mapping[str, Any] | None
STORE_METADATA = ("zarr.json", ".zmetadata", ".zgroup", ".zarray")  # what makes a directory a Zarr store
CONCURRENT_REQUESTS = 32
_LOCAL = LocalTransport()


def store_stamp(listing: Mapping[str, Stamp | None]) -> Stamp:
    """Of a sorted listing. Its root metadata would not do: writing chunks leaves that as it is."""
    stamps = {key: stamp for key, stamp in listing.items() if stamp is not None}
    digest = hashlib.sha256(ascii([(key, stamp.size, stamp.token) for key, stamp in stamps.items()]).encode())
    modified = max((stamp.modified for stamp in stamps.values() if stamp.modified is not None), default=None)
    return Stamp(sum(stamp.size for stamp in stamps.values()), digest.hexdigest()[:24], modified)


class Storage:
    """Storage with one set of fsspec options. It pickles as those options, and is safe across a fork."""

    def __init__(self, options: Options = None) -> None:
        self.options = dict(options or {})
        self._transports: dict[str, Transport] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.options,)

    def transport(self, url: str) -> Transport:
        if url.startswith("/") or urls.is_local(url):
            return _LOCAL
        kind = "chained" if urls.is_chained(url) else urls.protocol(url)
        if kind not in self._transports:
            from virtualref.storage import ranged, remote  # fsspec's async machinery is slow to import

            special = {"s3": ranged.S3Transport, "http": ranged.HttpTransport, "https": ranged.HttpTransport}
            self._transports[kind] = special.get(kind, remote.RemoteTransport)(self.options)
        return self._transports[kind]

    def stamp(self, url: str) -> Stamp:
        """The stamp of a file, or of all that is in a Zarr store. Any other directory is an IsADirectoryError."""
        transport = self.transport(url)
        try:
            return transport.stamp(url)
        except IsADirectoryError:
            for name in STORE_METADATA:
                with suppress(FileNotFoundError):
                    transport.stamp(urls.join(url, name))
                    return store_stamp(self.list(url, recursive=True))
            raise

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
        return self.transport(url).read_ranges(url, ranges)

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        """A seekable file and its stamp."""
        return self.transport(url).open(url)

    def open_immutable(self, url: str, size: int) -> BinaryIO:
        """A seekable file over an object of known size. It holds no descriptor, so it needs no closing."""
        return cast(BinaryIO, BlockFile(partial(self.read_ranges, url), Stamp(size, "")))

    def is_pattern(self, url: str) -> bool:
        """Whether `url` is a glob. A file that has such a name is not."""
        if urls.is_http(url):  # where "?" starts a query and "[" an IPv6 address
            return "*" in url.split("?")[0]
        if not any(mark in url for mark in "*?["):
            return False
        if urls.is_local(url):
            return not os.path.lexists(url)
        return "*" in url or not isinstance(self.stamps([url])[url], Stamp | IsADirectoryError)

    def glob(self, pattern: str) -> dict[str, Stamp | None]:
        """The matching URLs in sorted order, with their stamps where the listing gives them."""
        return dict(sorted(self.transport(pattern).glob(pattern).items()))

    def list(self, url: str, *, recursive: bool = False) -> dict[str, Stamp | None]:
        """The keys in a directory, in sorted order, with their stamps; None marks a directory."""
        return dict(sorted(self.transport(url).list(url, recursive=recursive).items()))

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
