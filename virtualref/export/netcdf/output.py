"""A file for the HDF5 library to write to, on which no write fails.

HDF5 cannot close a file after a failed write, as on a full disk, and then crashes the interpreter. So the failure is
kept from it: what does not reach the disk stays in memory, until the caller has stopped and closed the file.
"""

import io
import os
from typing import Any


class GuardedFile(io.RawIOBase):
    """A view of a new file that is open for reading and writing. Call `check` often, and after HDF5 has closed it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._position = 0
        self._size = 0
        self._error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []  # each write since the error, with its position

    def check(self) -> None:
        """Raise the error of the first write that failed, if there is one."""
        if self._error is not None:
            raise self._error

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move to a position in the file, and return that position."""
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def write(self, buffer: Any) -> int:
        """Write bytes at the position. From the first failure on, they are kept in memory instead."""
        data = memoryview(buffer).cast("B")
        written = 0
        try:
            while self._error is None and written < len(data):
                written += os.pwrite(self._descriptor, data[written:], self._position + written)
        except OSError as error:
            self._error = error
        if self._error is not None:
            self._unwritten.append((self._position, bytes(data)))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        """Read bytes at the position, including any that are kept in memory. Return how many there were."""
        view = memoryview(buffer).cast("B")
        start = self._position
        stop = start + len(view)
        view[:] = os.pread(self._descriptor, len(view), start).ljust(len(view), b"\0")
        for position, data in self._unwritten:
            low = max(start, position)
            high = min(stop, position + len(data))
            if low < high:
                view[low - start : high - start] = data[low - position : high - position]
        self._position = min(stop, max(self._size, start))
        return self._position - start

    def truncate(self, size: int | None = None) -> int:
        """Set the file's size, by default to the position. A failure is kept for `check`."""
        self._size = self._position if size is None else size
        try:
            os.ftruncate(self._descriptor, self._size)
        except OSError as error:
            self._error = self._error or error
        return self._size
