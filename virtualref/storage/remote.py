"""Any fsspec filesystem."""

import errno
import io
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

from virtualref.errors import explain
from virtualref.model.source import Stamp
from virtualref.storage import globs, urls
from virtualref.storage.blocks import BlockFile
from virtualref.storage.options import by_protocol, options_for
from virtualref.storage.retries import FinalError, as_os_error, attempt, http_status
from virtualref.storage.stamps import UNKNOWN, stamp_of
from virtualref.storage.transport import SPOOL_BYTES, Buffer, NotAtomicError, Range

T = TypeVar("T")
Entries = dict[str, Stamp | None]
CONCURRENT_RANGES = 8  # of one call; the engine makes several calls at once
_EXTRAS = {"s3": "s3", "http": "http", "https": "http"}
_OBJECT_STORES = ("s3", "gs", *urls.AZURE)  # they list all keys under a prefix at once, or fail
_WRAPPERS = ("dir", "asyncwrapper", "generic")  # asynchronous, but perhaps over a filesystem that checks, then writes
_MEMORY_LOCK = threading.Lock()  # fsspec's in-memory filesystem checks and then writes


class RemoteTransport:
    def __init__(self, protocol: str, options: Mapping[str, Any]) -> None:
        self.protocol = protocol
        self.options = options_for(protocol, options)
        self._nested = by_protocol(options)
        if protocol in _OBJECT_STORES:  # they answer `info` from a listing that any thread has left in the cache
            self.options["use_listings_cache"] = False
        self._checked: set[str] = set()

    def resolve(self, url: str) -> tuple[Any, str]:
        """The filesystem, and the path in it."""
        names = (link.partition("://")[0] for link in urls.links(url)[1:])
        inner = {name: options_for(name, self._nested) for name in names}
        return cast(tuple[Any, str], fsspec.core.url_to_fs(url, **(inner | self.options)))

    @contextmanager
    def connected(self, url: str) -> Iterator[tuple[Any, str]]:
        with setting_up(self.protocol):
            fs, path = self.resolve(urls.without_caches(url))
        yield fs, path

    def call(self, url: str, action: Callable[[Any, str], T]) -> T:
        """Run `action` on the filesystem and the path, again after a transient failure."""

        def once() -> T:
            with self.connected(url) as (fs, path):
                return action(fs, path)

        return attempt(once)

    def stamp(self, url: str) -> Stamp:
        stamp = self.call(url, self.look_up)
        if stamp is None or (not stamp.size and self._marks_folder(url)):
            raise IsADirectoryError(errno.EISDIR, "it is a directory")
        return stamp

    def _marks_folder(self, url: str) -> bool:
        """Of an empty object: some clients make one for each folder."""
        return self.protocol in _OBJECT_STORES and not urls.names_version(url) and bool(self.entries(url))

    def look_up(self, fs: Any, path: str) -> Stamp | None:
        """None for a directory."""
        _forget_listings(fs)
        return self.stamp_in(fs, fs.info(path))

    def stamp_in(self, fs: Any, details: Mapping[str, Any]) -> Stamp | None:
        if details["type"] == "directory":
            return None
        if isinstance(fs, MemoryFileSystem):  # where each write creates the file anew
            details = {"mtime": details.get("created"), **details}
        return UNKNOWN if details.get("size") is None else stamp_of(details["size"], details)

    def read(self, url: str) -> bytes:
        return bytes(self.call(url, lambda fs, path: fs.cat_file(path)))

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        """The stamp is taken last, so that a write during the read shows."""
        wanted = [span for span in ranges if span[0] < span[1]]
        fetched = iter(self.call(url, lambda fs, path: self.fetch(fs, path, wanted)) if wanted else ())
        buffers: list[Buffer] = [next(fetched) if start < stop else b"" for start, stop in ranges]
        stamp = self.stamp(url)
        for data, (start, stop) in zip(buffers, ranges, strict=True) if stamp.token else ():
            if len(data) > max(min(stop, stamp.size) - start, 0):
                raise OSError(
                    "it shrank while it was being read, or its storage ignores byte ranges, as for an object with "
                    "Content-Encoding: gzip"
                )
        return buffers, stamp

    def fetch(self, fs: Any, path: str, ranges: Sequence[Range]) -> Iterable[bytes]:
        """The ranges, none of them empty. An asynchronous filesystem fetches them concurrently."""
        _forget_listings(fs)  # a file object takes its size from there
        limit = {"batch_size": CONCURRENT_RANGES} if fs.async_impl and self.protocol not in _WRAPPERS else {}
        starts, stops = map(list, zip(*ranges, strict=True))
        replies = fs.cat_ranges([path] * len(ranges), starts, stops, on_error="return", **limit)
        for reply in replies:
            if isinstance(reply, Exception) and http_status(reply) != 416:  # 416: it starts past the end
                raise reply
        return [b"" if isinstance(reply, Exception) else reply for reply in replies]

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        """Each block is read between two equal stamps."""
        stamp = self.stamp(url)
        return cast(BinaryIO, BlockFile(partial(self.read_ranges, url), stamp)), stamp

    def glob(self, pattern: str) -> Entries:
        head, rest, tail = urls.split_pattern(pattern)

        def lister(folder: str, prefix: str, is_deep: bool) -> Entries:
            return self.entries(head + folder + tail, prefix=prefix, flat=is_deep)

        found = globs.expand(rest, lister, partial(urls.decoded, pattern))
        return {urls.normalize(head + path + tail): stamp for path, stamp in found.items()}

    def list(self, url: str, *, recursive: bool) -> Entries:
        found = self.entries(url, flat=recursive)
        for folder in [key for key, stamp in found.items() if recursive and stamp is None]:
            del found[folder]
            with suppress(FileNotFoundError):  # deleted since it was listed
                below = self.list(urls.join(url, urls.decoded(url, folder)), recursive=True)
                found |= {f"{folder}/{key}": stamp for key, stamp in below.items()}
        return found

    def entries(self, url: str, *, prefix: str = "", flat: bool = False) -> Entries:
        """What is in one folder. An object store may leave out what lacks the `prefix`, and with `flat` it descends."""
        with globs.listing(url):
            return self.call(url, lambda fs, path: self.listed(fs, path, prefix, flat))

    def listed(self, fs: Any, path: str, prefix: str, flat: bool) -> Entries:
        _forget_listings(fs)
        if self.protocol in _OBJECT_STORES and (flat or prefix):
            found = fs.find(path, prefix=prefix, detail=True).values()
            return self.keyed(fs, path, (details for details in found if details["type"] != "directory"))
        return self.keyed(fs, path, fs.ls(path, detail=True))

    def keyed(self, fs: Any, path: str, found: Iterable[Mapping[str, Any]]) -> Entries:
        entries: Entries = {}
        inside = f"{path.strip('/')}/".lstrip("/")
        for details in found:
            name = details["name"].strip("/")
            key = name.removeprefix(inside)
            stamp = self.stamp_in(fs, details)
            if not (key and name.startswith(inside)) or entries.get(key, UNKNOWN) is None:
                continue  # the folder itself; or an object that has a folder's name, and marks it
            if details["type"] == "link":  # SFTP lists the link's own size and time
                stamp = UNKNOWN
                with suppress(FileNotFoundError):
                    stamp = self.look_up(fs, details["name"])
            entries[key] = stamp
        return entries

    @contextmanager
    def writing(self, url: str, *, durable: bool = True) -> Iterator[BinaryIO]:
        self.call(url, lambda fs, path: None)  # wrong options show before the work is done
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool:  # lets a failed upload start again
            yield cast(BinaryIO, spool)
            self.call(url, partial(_upload, spool=cast(BinaryIO, spool)))

    def create(self, url: str, data: bytes) -> None:
        """One try only: after a failure, the caller must look whether it took effect."""
        with as_os_error():
            self._create(url, data)

    def _create(self, url: str, data: bytes) -> None:
        try:
            with self.connected(url) as (fs, path), nullcontext() if fs.async_impl else _MEMORY_LOCK:
                fs.pipe_file(path, data, mode="create")
        except Exception as error:
            # 412: it exists. 409: another conditional write of it is under way. s3fs maps neither reliably.
            if http_status(error) in (409, 412):
                raise FileExistsError(errno.EEXIST, "it exists") from error
            if http_status(error) == 501:
                raise NotAtomicError("the store refuses conditional writes (If-None-Match)") from error
            raise

    def check_can_create(self, folder: str) -> None:
        if folder in self._checked:
            return
        if urls.is_http(folder):
            raise NotAtomicError("HTTP is read-only")
        is_wrapped = urls.is_chained(folder) or self.protocol in _WRAPPERS
        if is_wrapped or not self.call(folder, lambda fs, _: fs.async_impl or isinstance(fs, MemoryFileSystem)):
            raise NotAtomicError(f"fsspec's {self.protocol} filesystem has no conditional write")
        probe = urls.temporary(folder)
        with suppress(FileExistsError):  # a retry may meet its own first try
            attempt(partial(self._create, probe, b"first"))
        try:
            attempt(partial(self._create, probe, b"second"))
        except FileExistsError:
            self._checked.add(folder)
        else:
            raise NotAtomicError("the store ignores conditional writes (If-None-Match)")
        finally:
            with suppress(OSError):
                self.delete(probe)

    def delete(self, url: str) -> None:
        self.call(url, lambda fs, path: fs.rm_file(path))


@contextmanager
def setting_up(protocol: str) -> Iterator[None]:
    """Around the making of a filesystem."""
    try:
        yield
    except ImportError as error:
        advice = f"install virtualref with its [{_EXTRAS[protocol]}] extra" if protocol in _EXTRAS else str(error)
        raise FinalError(f"its filesystem is not installed: {advice}") from error
    except FileNotFoundError as error:  # such as a key file, which must not pass for the source
        raise FinalError(f"its filesystem needs {error.filename or error}, which does not exist") from error
    except TypeError as error:
        raise wrong_options(protocol, error) from error


def wrong_options(protocol: str, error: TypeError) -> OSError:
    return FinalError(
        f"the storage_options do not suit {protocol} ({explain(error)}). Options that are for one protocol go under "
        'its name, as in {"s3": {...}, "http": {...}} (--storage-option s3.KEY=VALUE)'
    )


def _forget_listings(fs: Any) -> None:
    """Also those of the filesystems that it wraps."""
    while isinstance(fs, fsspec.AbstractFileSystem):
        fs.invalidate_cache()
        fs.dircache.clear()
        fs = getattr(fs, "fs", None)


def _upload(fs: Any, path: str, spool: BinaryIO) -> None:
    size = spool.seek(0, io.SEEK_END)
    spool.seek(0)
    if not fs.async_impl:  # object stores have no folders, and would take this as a request for a bucket
        fs.makedirs(fs._parent(path), exist_ok=True)
    if size <= SPOOL_BYTES:
        fs.pipe_file(path, spool.read())
        return
    file = fs.open(path, "wb", block_size=SPOOL_BYTES, autocommit=False)
    try:
        shutil.copyfileobj(spool, file)
        file.close()
        file.commit()
    except BaseException:
        file.discard()
        raise
