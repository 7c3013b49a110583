"""The transports for chained URLs whose first link is a cache or an archive.

The rest of such a URL is read through `Storage`, so that it has the same stamps, retries and checks as anywhere else.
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

from virtualref.errors import Remedy, explain
from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.blocks import BlockFile
from virtualref.storage.evidence import SETTLING_SECONDS, is_too_recent
from virtualref.storage.failures import FinalError, NotAtomicError
from virtualref.storage.local import LocalTransport
from virtualref.storage.options import options_for
from virtualref.storage.remote import RemoteTransport
from virtualref.storage.stamps import changed_error
from virtualref.storage.transport import Buffer, Entries, Range, Wrapped

_COPY_BYTES = 64 << 20  # a file is copied to the cache this much at a time
_DISK = LocalTransport()
_COPY_LOCKS: dict[str, threading.Lock] = {}  # by the folder that holds the copy of one file
os.register_at_fork(after_in_child=_COPY_LOCKS.clear)


class CacheTransport:
    """The `Transport` for fsspec's caches.

    `simplecache::` and `filecache::` keep a local copy of a file for as long as its stamp stays the same. fsspec's own
    implementations would serve outdated bytes. The block caches keep nothing, because a reader fetches only the ranges
    that it needs anyway.
    """

    def __init__(self, protocol: str, options: Mapping[str, Any], wrapped: Wrapped) -> None:
        self._wrapped = wrapped
        self._keeps_copies = protocol in ("simplecache", "filecache")
        cache_storage = options_for(protocol, options).get("cache_storage", "TMP")
        if not isinstance(cache_storage, str | os.PathLike):  # fsspec writes to the last of several folders
            cache_storage = cache_storage[-1]
        self._folder = os.fspath(cache_storage)

    def stamp(self, url: str) -> Stamp:
        """Return the current stamp of the original file."""
        return self._wrapped.stamp_of_file(_inner_url(url))

    def read(self, url: str) -> bytes:
        """Return all the bytes of the original file, without caching them."""
        return self._wrapped.read(_inner_url(url))

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        """Return the bytes of each range, from an up-to-date copy if copies are kept, and the original's stamp."""
        if not self._keeps_copies or not ranges:
            return self._wrapped.read_ranges(_inner_url(url), ranges)
        stamp = self.stamp(url)
        return self._read_copy(_inner_url(url), stamp, ranges)

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        """Open a file for reading, and return it with the original's stamp. The first read makes any copy."""
        if not self._keeps_copies:
            return self._wrapped.open(_inner_url(url))
        stamp = self.stamp(url)
        file = BlockFile(partial(self._read_copy, _inner_url(url), stamp), stamp, is_copied=True)
        return cast(BinaryIO, file), stamp

    def _read_copy(self, url: str, stamp: Stamp, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        """Read ranges from the copy of the file with this stamp, which is made if need be. Return them and a stamp."""
        root = _temporary_cache_folder() if self._folder == "TMP" else urls.normalize(self._folder)
        folder = os.path.join(root, _hash_as_name(url))
        path = os.path.join(folder, _hash_as_name(stamp.size, stamp.token))
        with _COPY_LOCKS.setdefault(folder, threading.Lock()):
            is_copied = os.path.exists(path) and os.path.getsize(path) == stamp.size
            if not is_copied:
                self._make_copy(url, stamp, path)
                _delete_other_copies(path)
        try:
            buffers, _ = _DISK.read_ranges(path, ranges)
        except FileNotFoundError:  # another process has cleared the cache, or has put a later version in its place
            return self._wrapped.read_ranges(url, ranges)
        return buffers, stamp

    def _make_copy(self, url: str, stamp: Stamp, path: str) -> None:
        """Copy a file to a local path. Raise OSError if it does not have this stamp throughout."""
        if is_too_recent(url, stamp):  # a copy that was made at once could go out of date under the same stamp
            time.sleep(SETTLING_SECONDS)
        with _DISK.writing(path) as file:
            for start in range(0, stamp.size, _COPY_BYTES):
                (data,), current_stamp = self._wrapped.read_ranges(url, [(start, start + _COPY_BYTES)])
                if current_stamp != stamp or len(data) != min(_COPY_BYTES, stamp.size - start):
                    raise changed_error(stamp, current_stamp)
                file.write(data)

    def glob(self, pattern: str) -> Entries:
        """Return the entries that match a glob, by URLs that begin with the same cache."""
        matches = self._wrapped.glob(_inner_url(pattern))
        cache_link = urls.links(pattern)[0]
        return {urls.normalize(f"{cache_link}::{url}"): stamp for url, stamp in matches.items()}

    def list(self, url: str, *, recursive: bool) -> Entries:
        """Return the entries of the original directory, by their paths relative to it."""
        return self._wrapped.list(_inner_url(url), recursive=recursive)

    def writing(self, url: str, *, durable: bool = True) -> AbstractContextManager[BinaryIO]:
        """Open the original file for writing. The cache is bypassed."""
        return self._wrapped.writing(_inner_url(url), durable=durable)

    def create(self, url: str, data: bytes) -> None:
        """Raise NotAtomicError, because a file cannot be created atomically through a cache."""
        self.check_can_create(url)

    def check_can_create(self, folder: str) -> None:
        """Raise NotAtomicError for every folder, because a cache has no conditional write."""
        raise NotAtomicError(f"fsspec's {urls.protocol(folder)} filesystem has no conditional write")

    def delete(self, url: str) -> None:
        """Delete the original file."""
        self._wrapped.delete(_inner_url(url))


class ArchiveTransport(RemoteTransport):
    """The `Transport` for the members of a zip or tar file. They arrive with the archive, so they have its age."""

    def __init__(self, protocol: str, options: Mapping[str, Any], wrapped: Wrapped) -> None:
        super().__init__(protocol, options)
        self._wrapped = wrapped

    @contextmanager
    def connected(self, url: str) -> Iterator[tuple[Any, str]]:
        """Open the archive of a URL, and yield a filesystem over it with the path of the member."""
        member_path = urls.links(url)[0].partition("://")[2].strip("/")
        archive_url = _inner_url(url)
        options = self.options
        if self.protocol == "tar":
            options = {"compression": infer_compression(urls.file_name(archive_url))} | options
        file, stamp = self._wrapped.open(archive_url)
        with file:
            try:
                fs = fsspec.filesystem(self.protocol, fo=file, **options)
                if self.protocol == "tar":
                    _check_tar_end(fs.tar)
            except (BadZipFile, TarError, EOFError) as error:
                raise FinalError(
                    f"{archive_url} is not a complete {self.protocol} file ({explain(error)})",
                    remedies=[Remedy("Try again once the archive is complete, or replace it with a sound copy.")],
                ) from error
            fs.archive_stamp = stamp
            yield fs, member_path

    def stamp_from_details(self, fs: Any, details: Mapping[str, Any]) -> Stamp | None:
        """Make the stamp of a member, or return None for a directory.

        It has the time of the archive, and also the archive's token if the member has none.
        """
        stamp = super().stamp_from_details(fs, details)
        if stamp is None:
            return None
        return Stamp(stamp.size, stamp.token or fs.archive_stamp.token, fs.archive_stamp.modified)

    def list_path(self, fs: Any, path: str, prefix: str, descend: bool) -> Entries:
        """Return the entries of a folder in the archive, and with `descend` all the files below it.

        Those are listed at once because opening an archive again costs more than going through all its names.
        """
        listing = fs.find(path, detail=True).values() if descend else fs.ls(path, detail=True)
        return self.parse_listing(fs, path, listing)

    def glob(self, pattern: str) -> Entries:
        """Return the members that match a glob, by URL. The URL of the archive may be a glob too."""
        member_pattern = urls.links(pattern)[0]
        dotted_pattern = member_pattern.replace("tar://", "tar://./", 1)  # as `tar cf a.tar .` names the members
        archive_url = _inner_url(pattern)
        is_pattern = self._wrapped.is_pattern(archive_url)
        archive_urls = self._wrapped.glob(archive_url) if is_pattern else [archive_url]
        members: Entries = {}
        for url in archive_urls:
            for link in dict.fromkeys([member_pattern, dotted_pattern]):
                matches = super().glob(urls.normalize(f"{link}::{url}"))
                if matches:
                    members |= matches
                    break
        return members


def _inner_url(url: str) -> str:
    """Return a chained URL without its first link. Raise FinalError for a cache that has no further link."""
    if not urls.is_chained(url):
        raise FinalError(
            "it names a cache, but no file to cache",
            remedies=[Remedy(f"Follow the cache with the file's URL, as in {urls.protocol(url)}::s3://bucket/a.nc.")],
        )
    return urls.normalize("::".join(urls.links(url)[1:]))


def _hash_as_name(*values: object) -> str:
    """Return a file name that is made of a hash of some values."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _delete_other_copies(path: str) -> None:
    """Delete the cached copies of a file's other versions, which lie in the same folder as the copy at `path`."""
    folder, kept_name = os.path.split(path)
    for name in os.listdir(folder):
        if name != kept_name and not name.startswith("."):  # hidden files are still being written
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))


@cache
def _temporary_cache_folder() -> str:
    """Return the folder for copies if the options name none. It is deleted when the process that made it exits."""
    folder = tempfile.mkdtemp(prefix="virtualref-")
    owner = os.getpid()

    def delete_folder() -> None:
        """Delete the folder, unless this is a forked child, whose parent may still use it."""
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(delete_folder)
    return folder


def _check_tar_end(tar: TarFile) -> None:
    """Raise TarError unless a block of zeros follows the last member of a tar file.

    tarfile takes a missing or damaged header for the end, so the members after it would seem to have been deleted.
    """
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(BLOCKSIZE) != bytes(BLOCKSIZE):
        raise TarError("the final block of zeros is missing")
