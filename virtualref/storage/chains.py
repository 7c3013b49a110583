"""Chained URLs: a cache or an archive, and the URL that it wraps.

What they wrap is read through `Storage`, so that it has the same stamps, retries and checks as anywhere else.
"""

import atexit
import hashlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from tarfile import BLOCKSIZE, TarError, TarFile
from typing import Any, BinaryIO, cast
from zipfile import BadZipFile

import fsspec
from fsspec.utils import infer_compression

from virtualref.errors import explain
from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.blocks import BlockFile
from virtualref.storage.evidence import SETTLING_SECONDS, is_too_recent
from virtualref.storage.local import LocalTransport
from virtualref.storage.options import options_for
from virtualref.storage.remote import Entries, RemoteTransport
from virtualref.storage.retries import FinalError
from virtualref.storage.stamps import changed
from virtualref.storage.transport import Buffer, NotAtomicError, Range, Wrapped

_COPY_BYTES = 64 << 20
_DISK = LocalTransport()
_COPYING: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_COPYING.clear)


def _inner(url: str) -> str:
    if not urls.is_chained(url):
        raise FinalError(f"a cache must be followed by the URL that it is for, as in {urls.protocol(url)}::s3://b/a.nc")
    return urls.normalize("::".join(urls.links(url)[1:]))


class CacheTransport:
    """`simplecache::` and `filecache::`, with a copy for each stamp. fsspec's own would serve old bytes.

    The block caches keep nothing here, since the engine fetches only the ranges that it needs.
    """

    def __init__(self, protocol: str, options: Mapping[str, Any], wrapped: Wrapped) -> None:
        self._wrapped = wrapped
        self._keeps = protocol in ("simplecache", "filecache")
        folders = options_for(protocol, options).get("cache_storage", "TMP")
        self._folder = os.fspath(folders if isinstance(folders, str | os.PathLike) else folders[-1])

    def stamp(self, url: str) -> Stamp:
        return self._wrapped.stamp_of_file(_inner(url))

    def read(self, url: str) -> bytes:
        return self._wrapped.read(_inner(url))

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        if not (self._keeps and ranges):
            return self._wrapped.read_ranges(_inner(url), ranges)
        stamp = self.stamp(url)
        return self._read_copy(_inner(url), stamp, ranges)

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        if not self._keeps:
            return self._wrapped.open(_inner(url))
        stamp = self.stamp(url)
        file = BlockFile(partial(self._read_copy, _inner(url), stamp), stamp, is_copied=True)
        return cast(BinaryIO, file), stamp

    def _read_copy(self, url: str, stamp: Stamp, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        root = _temporary_folder() if self._folder == "TMP" else urls.normalize(self._folder)
        folder = os.path.join(root, _digest(url))
        path = os.path.join(folder, _digest(stamp.size, stamp.token))
        with _COPYING.setdefault(folder, threading.Lock()):
            if not (os.path.exists(path) and os.path.getsize(path) == stamp.size):
                self._copy(url, stamp, path)
        try:
            return _DISK.read_ranges(path, ranges)[0], stamp
        except FileNotFoundError:  # another process has cleared the cache, or has put a later version in its place
            return self._wrapped.read_ranges(url, ranges)

    def _copy(self, url: str, stamp: Stamp, path: str) -> None:
        if is_too_recent(url, stamp):  # a copy that was made now could go out of date under the same stamp
            time.sleep(SETTLING_SECONDS)
        with _DISK.writing(path) as file:
            for start in range(0, stamp.size, _COPY_BYTES):
                (data,), found = self._wrapped.read_ranges(url, [(start, start + _COPY_BYTES)])
                if found != stamp or len(data) != min(_COPY_BYTES, stamp.size - start):
                    raise changed(stamp, found)
                file.write(data)
        folder, kept = os.path.split(path)
        for name in os.listdir(folder):
            if name != kept and not name.startswith("."):  # hidden ones are being written
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(folder, name))

    def glob(self, pattern: str) -> Entries:
        found = self._wrapped.glob(_inner(pattern))
        return {urls.normalize(f"{urls.links(pattern)[0]}::{url}"): stamp for url, stamp in found.items()}

    def list(self, url: str, *, recursive: bool) -> Entries:
        return self._wrapped.list(_inner(url), recursive=recursive)

    def writing(self, url: str, *, durable: bool = True) -> AbstractContextManager[BinaryIO]:
        return self._wrapped.writing(_inner(url), durable=durable)

    def create(self, url: str, data: bytes) -> None:
        self.check_can_create(url)

    def check_can_create(self, folder: str) -> None:
        raise NotAtomicError(f"fsspec's {urls.protocol(folder)} filesystem has no conditional write")

    def delete(self, url: str) -> None:
        self._wrapped.delete(_inner(url))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


@cache
def _temporary_folder() -> str:
    folder = tempfile.mkdtemp(prefix="virtualref-")
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder, ignore_errors=True))
    return folder


def _check_end(tar: TarFile) -> None:
    """tarfile takes a missing or damaged header for the end, so that the members after it would seem deleted."""
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(BLOCKSIZE) != bytes(BLOCKSIZE):
        raise TarError("it lacks the block of zeros that ends one")


class ArchiveTransport(RemoteTransport):
    """The members of a zip or tar file. They arrive with it, so their age is the archive's."""

    def __init__(self, protocol: str, options: Mapping[str, Any], wrapped: Wrapped) -> None:
        super().__init__(protocol, options)
        self._wrapped = wrapped

    @contextmanager
    def connected(self, url: str) -> Iterator[tuple[Any, str]]:
        member = urls.links(url)[0]
        archive = _inner(url)
        packed = {"compression": infer_compression(urls.file_name(archive))} if self.protocol == "tar" else {}
        file, stamp = self._wrapped.open(archive)
        with file:
            try:
                fs = fsspec.filesystem(self.protocol, fo=file, **(packed | self.options))
                if self.protocol == "tar":
                    _check_end(fs.tar)
            except (BadZipFile, TarError, EOFError) as error:
                raise FinalError(f"{archive} is no whole {self.protocol} file ({explain(error)})") from error
            fs.archive_stamp = stamp
            yield fs, member.partition("://")[2].strip("/")

    def stamp_in(self, fs: Any, details: Mapping[str, Any]) -> Stamp | None:
        stamp = super().stamp_in(fs, details)
        return stamp and Stamp(stamp.size, stamp.token or fs.archive_stamp.token, fs.archive_stamp.modified)

    def listed(self, fs: Any, path: str, prefix: str, flat: bool) -> Entries:
        """Opening an archive costs more than going through all its names."""
        return self.keyed(fs, path, fs.find(path, detail=True).values() if flat else fs.ls(path, detail=True))

    def glob(self, pattern: str) -> Entries:
        member = urls.links(pattern)[0]
        archive = _inner(pattern)
        dotted = member.replace("tar://", "tar://./", 1)  # as `tar cf a.tar .` names them
        found: Entries = {}
        for url in self._wrapped.glob(archive) if self._wrapped.is_pattern(archive) else [archive]:
            for name in dict.fromkeys([member, dotted]):
                if matches := super().glob(urls.normalize(f"{name}::{url}")):
                    found |= matches
                    break
        return found
