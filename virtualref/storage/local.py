"""The local disk, through system calls: fsspec has no positional reads, fsync or atomic create."""

import errno
import fcntl
import glob
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import BinaryIO

from virtualref.model.source import Stamp
from virtualref.storage import globs, urls
from virtualref.storage.stamps import UNKNOWN
from virtualref.storage.transport import Buffer, NotAtomicError, Range

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EXDEV, errno.EMLINK)
_LARGEST_READ = 1 << 30  # Linux returns at most 2 GiB from one call


def _stamp(status: os.stat_result) -> Stamp:
    if stat.S_ISREG(status.st_mode):
        return Stamp(status.st_size, str(status.st_mtime_ns), status.st_mtime)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "it is a directory")
    raise OSError(errno.EINVAL, "it is not a regular file")


def _pread(descriptor: int, start: int, stop: int) -> bytes:
    if stop - start <= _LARGEST_READ:
        return os.pread(descriptor, stop - start, start)
    steps = range(start, min(stop, os.fstat(descriptor).st_size), _LARGEST_READ)
    return b"".join(os.pread(descriptor, min(_LARGEST_READ, stop - at), at) for at in steps)


class LocalTransport:
    def stamp(self, url: str) -> Stamp:
        return _stamp(os.stat(url))

    def read(self, url: str) -> bytes:
        with open(url, "rb") as file:
            return file.read()

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        descriptor = os.open(url, os.O_RDONLY | os.O_NONBLOCK)
        try:
            buffers: list[Buffer] = [_pread(descriptor, start, stop) for start, stop in ranges]
            return buffers, _stamp(os.fstat(descriptor))  # taken last, so that a write during the read shows
        finally:
            os.close(descriptor)

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        """Raises BlockingIOError while a writer holds the lock that the HDF5 library takes."""
        stamp = self.stamp(url)
        file = open(url, "rb")  # noqa: SIM115
        if _is_locked(file):
            file.close()
            cause = "it is locked by a program that is writing it. Try again once that has finished"
            raise BlockingIOError(errno.EAGAIN, cause)
        return file, stamp

    def glob(self, pattern: str) -> dict[str, Stamp | None]:
        """A folder that exists is taken by its name, since the working directory may be called run[1]."""
        pattern = os.path.abspath(pattern)
        root = os.path.dirname(pattern)
        while not os.path.isdir(root):
            root = os.path.dirname(root)
        root = root.rstrip("/") + "/"
        return globs.expand(pattern[len(root) :], lambda folder, prefix, is_deep: _names(folder, is_deep), root=root)

    def list(self, url: str, *, recursive: bool) -> dict[str, Stamp | None]:
        found: dict[str, Stamp | None] = {}
        with globs.listing(url), os.scandir(url) as entries:
            for entry in sorted(entries, key=attrgetter("name")):  # cheaper than sorting the result
                if recursive and entry.is_dir():
                    below = self.list(entry.path, recursive=True)
                    found.update({f"{entry.name}/{key}": stamp for key, stamp in below.items()})
                elif not recursive and _may_be_folder(entry, follows_links=True):
                    found[entry.name] = None
                else:
                    with suppress(FileNotFoundError):  # deleted since it was listed
                        found[entry.name] = _stamp(entry.stat()) if entry.is_file() else None
        return found

    @contextmanager
    def writing(self, url: str, *, exclusive: bool = False, durable: bool = True) -> Iterator[BinaryIO]:
        folder = os.path.dirname(url)
        _make_folder(folder, durable=durable)
        temporary = urls.temporary(folder, os.path.basename(url))
        try:
            with open(temporary, "x+b") as file:
                yield file
                file.flush()
                if durable:
                    _sync(file.fileno())
            if exclusive:
                _link(temporary, url)
            else:
                os.replace(temporary, url)
            if durable:
                _sync_folder(folder)
        finally:
            with suppress(OSError):
                os.unlink(temporary)

    def create(self, url: str, data: bytes) -> None:
        with self.writing(url, exclusive=True) as file:
            file.write(data)

    def check_can_create(self, folder: str) -> None:
        """Nothing to probe: the hard link itself fails where it is not supported."""

    def delete(self, url: str) -> None:
        os.unlink(url)


def hold(file: BinaryIO | int) -> None:
    """Mark a temporary file or folder as in use, so that `clear_leftovers` spares it, for as long as it is open."""
    with suppress(OSError):  # many cluster filesystems have no locks
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def _opened(path: str) -> Iterator[int]:
    """Give a descriptor of a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def temporary_folder(parent: str) -> Iterator[str]:
    """Make a hidden folder that `clear_leftovers` spares until the block ends."""
    folder = urls.temporary(parent)
    _make_folder(folder, durable=True)
    with _opened(folder) as descriptor:
        hold(descriptor)
        yield folder


def clear_leftovers(folder: str, target: str | None = None) -> None:
    """Delete the temporary files and folders that killed writers have left in a folder, as far as that is permitted.

    Given the name of a `target`, delete only those that were to become it.
    """
    prefix = "." if target is None else urls.temporary_prefix(target)
    for name in filter(urls.TEMPORARY.fullmatch, glob.glob(f"{prefix}*.tmp", root_dir=folder)):
        leftover = os.path.join(folder, name)
        with suppress(OSError), _opened(leftover) as descriptor:
            if _is_locked(descriptor):
                continue
            if os.path.isdir(leftover):
                shutil.rmtree(leftover)
            else:
                os.unlink(leftover)


def _is_locked(file: BinaryIO | int) -> bool:
    """Tell whether a writer holds the lock on a file."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_UN)  # held any longer, it would make the writer's next open fail
    except BlockingIOError:
        return True
    except OSError:  # many cluster filesystems have no locks
        pass
    return False


def _names(folder: str, is_deep: bool) -> dict[str, Stamp | None]:
    """Without stamps, which would cost a call for each name. So does following a link, which only `**` needs."""
    with globs.listing(folder), os.scandir(folder) as entries:
        return {entry.name: None if _may_be_folder(entry, is_deep) else UNKNOWN for entry in entries}


def _may_be_folder(entry: os.DirEntry[str], follows_links: bool) -> bool:
    try:
        return (not follows_links and entry.is_symlink()) or entry.is_dir()
    except OSError:  # a link that cannot be followed. It fails again if the glob needs it
        return True


def _link(temporary: str, url: str) -> None:
    try:
        os.link(temporary, url)
    except OSError as error:
        if error.errno in _NO_HARD_LINKS:
            raise NotAtomicError(f"its filesystem has no hard links ({error.strerror})") from error
        raise


def _make_folder(folder: str, *, durable: bool) -> None:
    if os.path.isdir(folder):
        return
    parent = os.path.dirname(folder)
    _make_folder(parent, durable=durable)
    try:
        os.mkdir(folder)
    except FileExistsError:
        if not os.path.isdir(folder):
            raise NotADirectoryError(errno.ENOTDIR, f"{folder} is a file, not a folder") from None
    if durable:
        _sync_folder(parent)


def _sync(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache. Not every filesystem there has the call that does not."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network filesystems sync only files
            raise
    finally:
        os.close(descriptor)
