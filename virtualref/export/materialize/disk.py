"""Locking a copy on a local disk, and syncing it so that it outlasts a power cut."""

import fcntl
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

_MOST_SINGLE_SYNCS = 500  # for more files, it is quicker to have the system write out all that it holds


@contextmanager
def locking(folder: str) -> Iterator[None]:
    """Lock a folder, or raise BlockingIOError. The lock ends with the process, so a killed run leaves none."""
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # many cluster filesystems have no locks
            pass
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked process may share the descriptor
        os.close(descriptor)


def sync(root: str, paths: Collection[str]) -> None:
    """Bring some files onto the disk, or their removal, with the folders that lead to them from `root`."""
    if len(paths) > _MOST_SINGLE_SYNCS:
        os.sync()
        return
    folders = set()
    for path in paths:
        folder = path
        while len(folder) > len(root):
            folder = os.path.dirname(folder)
            folders.add(folder)
        with suppress(FileNotFoundError):
            _sync_path(path)
    for folder in folders:
        with suppress(OSError):  # it was removed, or its filesystem syncs only files
            _sync_path(folder)


def _sync_path(path: str) -> None:
    """Wait until one file or folder is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def boot_time() -> float:
    """Return when this machine started, in seconds since 1970."""
    clock = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # on macOS, the latter counts sleep too
    return time.time() - time.clock_gettime(clock)
