"""The first bytes of an HDF5 file: whether it is one, and whether its writer has closed it."""

import io
from typing import BinaryIO

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_VERSION, _FLAGS = 8, 11  # their offsets
_OPEN_FOR_WRITING = 0b101  # by an ordinary writer, and by a SWMR one


def find_superblock(file: BinaryIO) -> bytes:
    """Its start, or nothing. It is at 0, or after a user block of 512 bytes times a power of two."""
    size = file.seek(0, io.SEEK_END)
    for start in (0, *(512 << power for power in range((size // 512).bit_length()))):
        file.seek(start)
        if (head := file.read(_FLAGS + 1)).startswith(_SIGNATURE):
            return head
    return b""


def check_closed(file: BinaryIO) -> None:
    """HDF5 makes this check only for a file that it opens by path, and only from version 3 of the superblock on."""
    head = find_superblock(file)
    if len(head) > _FLAGS and head[_VERSION] >= 3 and head[_FLAGS] & _OPEN_FOR_WRITING:
        raise ValueError(
            "it is marked as open for writing, so its writer is still at work or was killed. Try again once that has "
            "finished, or replace the file. If you know it to be complete, `h5clear -s FILE` clears the mark"
        )
