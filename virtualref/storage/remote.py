"""Any fsspec filesystem."""

import errno
import io
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

import fsspec
import tenacity
from fsspec.implementations.memory import MemoryFileSystem

from virtualref.errors import explain
from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.blocks import BlockFile
from virtualref.storage.transport import SPOOL_BYTES, Buffer, NotAtomicError, Range

T = TypeVar("T")
ATTEMPTS = 4
_EXTRAS = {"s3": "s3", "http": "http", "https": "http"}
_FINAL = (
    *(FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError),
    *(ValueError, TypeError, NotImplementedError),
)
_WRAPPERS = ("dir", "asyncwrapper", "generic")  # asynchronous, but perhaps over a filesystem that checks, then writes
_MEMORY_LOCK = threading.Lock()  # fsspec's in-memory filesystem checks and then writes


def stamp_of(size: int, details: Mapping[str, Any]) -> Stamp:
    """A stamp from fsspec's details of an object, or from response headers."""
    details = {name.lower().replace("-", "").replace("_", ""): value for name, value in details.items()}
    modified = next(filter(None, map(details.get, ("lastmodified", "mtime", "updated", "created"))), None)
    seconds = _seconds(modified)
    token = details.get("etag") or seconds or modified or details.get("crc") or ""
    return Stamp(size, str(token).removeprefix("W/").strip('"'), seconds)


def _seconds(time: str | float | datetime | None) -> float | None:
    if isinstance(time, str):
        try:
            time = datetime.fromisoformat(time) if time[:4].isdigit() else parsedate_to_datetime(time)
        except ValueError:
            return None
    return time.timestamp() if isinstance(time, datetime) else time


def http_status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error of aiohttp or botocore, however it was wrapped."""
    while error is not None:
        response = getattr(error, "response", None)
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
        if isinstance(status := status or getattr(error, "status", None), int):
            return status
        error = error.__cause__
    return None


class RemoteTransport:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self._checked: set[str] = set()

    def resolve(self, url: str) -> tuple[Any, str]:
        return cast(tuple[Any, str], fsspec.core.url_to_fs(url, **self.options))

    def locate(self, url: str) -> tuple[Any, str]:
        """The filesystem, and the path in it."""
        try:
            return self.resolve(url)
        except ImportError as error:
            extra = _EXTRAS.get(urls.protocol(url))
            advice = f"install virtualref with its [{extra}] extra" if extra else str(error)
            raise OSError(f"its filesystem is not installed: {advice}") from error
        except (ValueError, TypeError) as error:
            raise OSError(str(error)) from error

    def is_transient(self, error: BaseException) -> bool:
        if (status := http_status(error)) is not None:
            return (status >= 500 and status != 501) or status in (408, 429)
        return isinstance(error, Exception) and not isinstance(error, _FINAL)

    def attempt(self, call: Callable[[], T], *, attempts: int = ATTEMPTS) -> T:
        """Run `call`, again after a transient failure. Whatever it raises in the end becomes an OSError."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self.is_transient),
            stop=tenacity.stop_after_attempt(attempts),
            wait=tenacity.wait_random_exponential(0.1),
            reraise=True,
        )
        try:
            return retrying(call)
        except OSError:
            raise
        except Exception as error:  # each filesystem lets its own client's errors through
            raise OSError(explain(error)) from error

    def stamp(self, url: str) -> Stamp:
        fs, path = self.locate(url)
        fs.invalidate_cache(path)
        details = self.attempt(lambda: fs.info(path))
        if details["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, "it is a directory")
        return stamp_of(details["size"], details)

    def read(self, url: str) -> bytes:
        fs, path = self.locate(url)
        return bytes(self.attempt(lambda: fs.cat_file(path)))

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        fs, path = self.locate(url)
        buffers = [self.attempt(partial(fs.cat_file, path, start=start, end=stop)) for start, stop in ranges]
        stamp = self.stamp(url)
        for data, (start, stop) in zip(buffers, ranges, strict=True):
            if len(data) > max(min(stop, stamp.size) - start, 0):
                raise OSError("its filesystem ignores byte ranges, or it shrank while it was being read")
        return buffers, stamp

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        file = BlockFile(partial(self.read_ranges, url))
        return cast(BinaryIO, file), file.stamp

    def glob(self, pattern: str) -> dict[str, Stamp | None]:
        fs, path = self.locate(pattern)
        fs.invalidate_cache()
        found = self.attempt(lambda: fs.glob(path, detail=True))
        root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        if not found:  # fsspec takes a folder that it cannot list for an empty one
            with suppress(FileNotFoundError):
                self.attempt(lambda: fs.ls(f"{root}/"))
        if "/." not in f"/{path[len(root) :]}":  # as on a disk, a wildcard does not match hidden names
            found = {name: details for name, details in found.items() if "/." not in f"/{name[len(root) :]}"}
        links = pattern.split("::") if urls.is_chained(pattern) else [pattern]
        own = next(i for i, link in enumerate(links) if "://" in link)
        scheme = "" if urls.is_http(links[own]) else links[own].split("://")[0] + "://"
        return {
            urls.normalize("::".join([*links[:own], scheme + name, *links[own + 1 :]])): _listed_stamp(details)
            for name, details in found.items()
            if not (name.endswith("/") and details["type"] == "file")  # the empty object that marks a folder
        }

    def list(self, url: str, *, recursive: bool) -> dict[str, Stamp | None]:
        fs, path = self.locate(url)
        fs.invalidate_cache()
        found = self.attempt(lambda: fs.find(path, detail=True).values() if recursive else fs.ls(path, detail=True))
        inside = path.strip("/")
        keys = {details["name"].strip("/").removeprefix(inside).lstrip("/"): details for details in found}
        return {key: _listed_stamp(details) for key, details in keys.items() if key}

    @contextmanager
    def writing(self, url: str, *, durable: bool = True) -> Iterator[BinaryIO]:
        fs, path = self.locate(url)
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool:  # lets a failed upload start again
            yield cast(BinaryIO, spool)
            self.attempt(partial(_upload, fs, path, cast(BinaryIO, spool)))

    def create(self, url: str, data: bytes) -> None:
        fs, path = self.locate(url)
        try:
            if fs.async_impl:
                self.attempt(lambda: fs.pipe_file(path, data, mode="create"), attempts=1)
            else:
                with _MEMORY_LOCK:
                    fs.pipe_file(path, data, mode="create")
        except OSError as error:
            # 412: it exists. 409: another conditional write of it is under way. s3fs maps neither reliably.
            if http_status(error) in (409, 412):
                raise FileExistsError(errno.EEXIST, "it exists") from error
            if http_status(error) == 501:
                raise NotAtomicError("the store refuses conditional writes (If-None-Match)") from error
            raise

    def check_can_create(self, folder: str) -> None:
        if folder in self._checked:
            return
        fs, _ = self.locate(folder)
        if urls.is_http(folder):
            raise NotAtomicError("HTTP is read-only")
        is_wrapped = urls.is_chained(folder) or urls.protocol(folder) in _WRAPPERS
        if is_wrapped or not (fs.async_impl or isinstance(fs, MemoryFileSystem)):
            raise NotAtomicError(f"fsspec's {urls.protocol(folder)} filesystem has no conditional write")
        probe = urls.join(folder, f".{uuid.uuid4().hex}.tmp")
        with suppress(FileExistsError):  # a retry may meet its own first try
            self.attempt(partial(self.create, probe, b"first"))
        try:
            self.attempt(partial(self.create, probe, b"second"))
        except FileExistsError:
            self._checked.add(folder)
        else:
            raise NotAtomicError("the store ignores conditional writes (If-None-Match)")
        finally:
            with suppress(OSError):
                self.delete(probe)

    def delete(self, url: str) -> None:
        fs, path = self.locate(url)
        self.attempt(lambda: fs.rm_file(path))


def _listed_stamp(details: Mapping[str, Any]) -> Stamp | None:
    return None if details["type"] == "directory" or details.get("size") is None else stamp_of(details["size"], details)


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
