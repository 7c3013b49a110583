"""A seekable file over range requests, for parsers that make many small reads."""

import io
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from virtualref.model.source import Stamp
from virtualref.storage.stamps import changed
from virtualref.storage.transport import Buffer, Range

BLOCK_SIZE = 256 << 10
_MAX_BLOCKS = 128


class BlockFile(io.RawIOBase):
    """Keeps recent blocks, and fails if the object changes between two requests, unless its stamp has no token."""

    def __init__(
        self,
        fetch: Callable[[Sequence[Range]], tuple[list[Buffer], Stamp]],
        stamp: Stamp,
        first: Buffer | None = None,
        head: Buffer = b"",
        *,
        is_copied: bool = False,
    ) -> None:
        """`first` is the first block, and `head` any part of it from the start.

        `is_copied` says that `fetch` reads from a whole copy on the local disk.
        """
        self._is_copied = is_copied
        self._fetch = fetch
        self.stamp = stamp
        self._position = 0
        self._head = head
        self._blocks: OrderedDict[int, Buffer] = OrderedDict() if first is None else OrderedDict({0: first})

    @property
    def is_fetched_whole(self) -> bool:
        """Whether all of it can be read without another request."""
        size = self.stamp.size
        return self._is_copied or len(self._head) >= size or len(self._blocks) * BLOCK_SIZE >= size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.stamp.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        start = self._position
        stop = min(self._position + len(target), self.stamp.size)
        if start >= stop:
            return 0
        if stop <= len(self._head):
            target[: stop - start] = self._head[start:stop]
            self._position = stop
            return stop - start
        numbers = range(start // BLOCK_SIZE, (stop - 1) // BLOCK_SIZE + 1)
        self._load([number for number in numbers if number not in self._blocks])
        for number in numbers:
            self._blocks.move_to_end(number)
            at = number * BLOCK_SIZE
            first = max(start, at)
            last = min(stop, at + BLOCK_SIZE)
            target[first - start : last - start] = memoryview(self._blocks[number])[first - at : last - at]
        while len(self._blocks) > _MAX_BLOCKS:
            self._blocks.popitem(last=False)
        self._position = stop
        return stop - start

    def _load(self, numbers: list[int]) -> None:
        if not numbers:
            return
        start = numbers[0] * BLOCK_SIZE
        stop = min((numbers[-1] + 1) * BLOCK_SIZE, self.stamp.size)
        (data,), stamp = self._fetch([(start, stop)])
        if (self.stamp.token and stamp != self.stamp) or len(data) != stop - start:
            raise changed(self.stamp, stamp)
        for number in numbers:
            at = number * BLOCK_SIZE - start
            self._blocks[number] = data[at : at + BLOCK_SIZE]
