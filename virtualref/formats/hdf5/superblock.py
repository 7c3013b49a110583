"""The first bytes of an HDF5 file: whether it is one, and whether its writer has closed it."""

import io
import math
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

from virtualref.errors import BadData, Remedy
from virtualref.model.stored import StoredArray

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAD_BYTES = 128  # enough for the flags and the addresses in any version of the superblock
_OPEN_FOR_WRITING = 0b101  # by an ordinary writer, and by a SWMR one
_LEFT_BY_EARLY_LIBRARIES = 0b011  # in files that were closed properly, too


class Superblock(NamedTuple):
    """The fields of a superblock that show whether the file is complete."""

    version: int
    is_marked_open: bool  # whether a writer has opened the file and has not closed it
    end_of_file: int  # the file's length when its writer last flushed it


def find_superblock(file: BinaryIO) -> Superblock | None:
    """Read a file's superblock, or return None if it has none.

    The superblock is at the start, or after a user block of 512 bytes times a power of two.
    """
    size = file.seek(0, io.SEEK_END)
    user_block_sizes = [512 << power for power in range((size // 512).bit_length())]
    for start in (0, *user_block_sizes):
        file.seek(start)
        head = file.read(_HEAD_BYTES)
        if head.startswith(_SIGNATURE):
            return _parse_superblock(head.ljust(_HEAD_BYTES, b"\0"))
    return None


def _parse_superblock(head: bytes) -> Superblock:
    """Parse the bytes from the signature on. The end of the file is the third address in every version."""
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
    """Raise ValueError if HDF5 would not open a file by its path. It omits this check for a file object."""
    superblock = find_superblock(file)
    if superblock and superblock.version >= 3 and superblock.is_marked_open:
        raise _not_closed()


def check_finished(file: BinaryIO, arrays: Iterable[StoredArray], *, is_netcdf: bool) -> None:
    """Raise ValueError if a file, whose scan gave these `arrays`, was not closed by its writer.

    HDF5 marks open files of the earlier formats as well, but then ignores the mark. Complete files of the earliest
    format are published with the mark. So plain HDF5 of that format is accepted if every chunk is there, and nothing
    was written after the last flush.
    """
    superblock = find_superblock(file)
    if superblock is None or not superblock.is_marked_open:
        return
    is_flushed = file.seek(0, io.SEEK_END) == superblock.end_of_file
    if superblock.version >= 2 or is_netcdf or not is_flushed or not all(map(_has_every_chunk, arrays)):
        raise _not_closed()


def _not_closed() -> BadData:
    """Return the exception for a file that is marked as open for writing."""
    return BadData(
        "it is marked as open for writing, so its writer is still at work or was killed",
        code="file-changing",
        remedies=[
            Remedy("Try again once that has finished, or replace the file."),
            Remedy("If you know it to be complete, `h5clear -s FILE` clears the mark.", loses=True),
        ],
    )


def _has_every_chunk(array: StoredArray) -> bool:
    """Return whether an array is known to be fully written. A contiguous one gets all its space at its first write."""
    return not array.layout.contiguous and len(array.table) == math.prod(array.grid)
