"""The first bytes of an HDF5 file: whether it is one, and whether its writer has closed it."""

import io
import math
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

from virtualref.model.stored import StoredArray

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAD_BYTES = 128  # enough for the flags and the addresses in any version of the superblock
_OPEN_FOR_WRITING = 0b101  # by an ordinary writer, and by a SWMR one
_LEFT_BY_EARLY_LIBRARIES = 0b011  # in files that were closed properly, too
_NOT_CLOSED = (
    "it is marked as open for writing, so its writer is still at work or was killed. Try again once that has "
    "finished, or replace the file. If you know it to be complete, `h5clear -s FILE` clears the mark"
)


class Superblock(NamedTuple):
    version: int
    is_marked_open: bool
    end_of_file: int  # the file's length when its writer last flushed it


def find_superblock(file: BinaryIO) -> Superblock | None:
    """Read the superblock, which is at 0, or after a user block of 512 bytes times a power of two."""
    size = file.seek(0, io.SEEK_END)
    for start in (0, *(512 << power for power in range((size // 512).bit_length()))):
        file.seek(start)
        head = file.read(_HEAD_BYTES)
        if head.startswith(_SIGNATURE):
            return _parse_superblock(head.ljust(_HEAD_BYTES, b"\0"))
    return None


def _parse_superblock(head: bytes) -> Superblock:
    version = head[8]
    if version >= 2:
        address_bytes = head[9]
        flags = head[11]
        first_address = 12
    else:
        address_bytes = head[13]
        flags = 0 if head[20] == _LEFT_BY_EARLY_LIBRARIES else head[20]
        first_address = 24 if version == 0 else 28
    third_address = first_address + 2 * address_bytes
    end_of_file = int.from_bytes(head[third_address : third_address + address_bytes], "little")
    return Superblock(version, bool(flags & _OPEN_FOR_WRITING), end_of_file)


def check_openable(file: BinaryIO) -> None:
    """Refuse a file that HDF5 would refuse by its path. It does not make this check on a file object."""
    superblock = find_superblock(file)
    if superblock and superblock.version >= 3 and superblock.is_marked_open:
        raise ValueError(_NOT_CLOSED)


def check_finished(file: BinaryIO, arrays: Iterable[StoredArray], *, is_netcdf: bool) -> None:
    """Refuse a file that was not closed. HDF5 marks the earlier formats as well, but then ignores the mark.

    Complete files of the earliest format are published with the mark. So plain HDF5 of that format is let in if every
    chunk is there, and nothing was written after the last flush.
    """
    superblock = find_superblock(file)
    if superblock is None or not superblock.is_marked_open:
        return
    is_flushed = file.seek(0, io.SEEK_END) == superblock.end_of_file
    if superblock.version >= 2 or is_netcdf or not is_flushed or not all(map(_has_every_chunk, arrays)):
        raise ValueError(_NOT_CLOSED)


def _has_every_chunk(array: StoredArray) -> bool:
    """Say whether an array is seen to be written. An unchunked one gets all its space with its first value."""
    return not array.layout.contiguous and len(array.table) == math.prod(array.grid)
