"""What HTTP and S3 share: they are asked directly, through the clients inside fsspec's filesystems.

fsspec returns only a response's body. The headers say which bytes came, since a server may ignore Range, and
carry the stamp, which saves a second request for each read.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

import fsspec
from fsspec.asyn import sync

from virtualref.model.source import Stamp
from virtualref.storage.blocks import BLOCK_SIZE, BlockFile
from virtualref.storage.remote import CONCURRENT_RANGES, RemoteTransport
from virtualref.storage.retries import as_os_error, attempt_async, http_status
from virtualref.storage.stamps import changed
from virtualref.storage.transport import Buffer, Range

T = TypeVar("T")
_CUT_SHORT = "the response was cut short. Try again, or use a copy if the server limits the length of a range"
UNSAID = -1  # the size in a stamp from a response that gives none


class RangedTransport(RemoteTransport):
    def __init__(self, protocol: str, options: Mapping[str, Any]) -> None:
        super().__init__(protocol, options)
        self._filesystems: dict[object, Any] = {}

    def filesystem(self, **more: Any) -> Any:
        """One serves all threads, so that they share its connections. Those do not survive a fork."""
        key = (os.getpid(), *more.items())
        if key not in self._filesystems:
            self._filesystems[key] = fsspec.filesystem(self.protocol, **(self.options | more))
        return self._filesystems[key]

    async def get(self, fs: Any, path: str, span: Range | None) -> tuple[bytes, Stamp]:
        raise NotImplementedError

    def run(self, url: str, request: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Wait for `request(fs, path, *arguments)`, which makes its own retries."""
        with as_os_error(), self.connected(url) as (fs, path):
            return cast(T, sync(fs.loop, request, fs, path, *arguments))

    def read(self, url: str) -> bytes:
        return self.run(url, partial(attempt_async, self.get), None)[0]

    def read_ranges(self, url: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp]:
        buffers, seen = self.run(url, self._get_all, ranges)
        if seen and seen.token and seen.size != UNSAID:
            return buffers, seen
        stamp = self.stamp(url)
        if seen and seen.token not in ("", stamp.token):
            raise changed(Stamp(stamp.size, seen.token), stamp)
        lengths = [max(min(stop, stamp.size) - start, 0) for start, stop in ranges]
        if seen and seen.token and lengths != list(map(len, buffers)):
            raise OSError(_CUT_SHORT)
        return buffers, stamp

    async def _get_all(self, fs: Any, path: str, ranges: Sequence[Range]) -> tuple[list[Buffer], Stamp | None]:
        """Each range is retried by itself, since a server that limits its rate would never let all through at once."""
        slots = asyncio.Semaphore(CONCURRENT_RANGES)

        async def get(span: Range) -> tuple[bytes, Stamp | None]:
            try:
                async with slots:
                    return await attempt_async(self.get, fs, path, span) if span[0] < span[1] else (b"", None)
            except Exception as error:
                if http_status(error) != 416:
                    raise
                return b"", None  # it starts past the end

        tasks = [asyncio.ensure_future(get(span)) for span in ranges]
        try:
            replies = await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        stamps = list({stamp for _, stamp in replies if stamp})
        if len(stamps) > 1:
            raise changed(*stamps[:2])
        return [data for data, _ in replies], next(iter(stamps), None)

    def open(self, url: str) -> tuple[BinaryIO, Stamp]:
        """The first block mostly brings the stamp with it. An empty object may mark a folder."""
        (first,), stamp = self.run(url, self._get_all, [(0, BLOCK_SIZE)])
        if not (stamp and stamp.token and stamp.size > 0):
            return super().open(url)
        return cast(BinaryIO, BlockFile(partial(self.read_ranges, url), stamp, first)), stamp


async def read_span(stream: Any, span: Range, content_range: str | None, length: int | None) -> tuple[bytes, int]:
    """The bytes of `span` from a body that may start before it and go on after it, and the size of the object."""
    skip, end, size = _place(span, content_range, length)
    wanted = max(min(span[1], end) - span[0], 0)
    parts = []
    left = skip + wanted if wanted else 0
    while left:
        part = await stream.read(min(left - wanted, 1 << 20) if left > wanted else left)
        if not part:
            raise OSError(_CUT_SHORT)
        if left <= wanted:
            parts.append(part)
        left -= len(part)
    return b"".join(parts), size


def _place(span: Range, content_range: str | None, length: int | None) -> tuple[int, int, int]:
    """How many bytes of the body lie before `span`, how far into the object it can reach, and the object's size."""
    if content_range is None and length is not None:
        return span[0], length, length
    if match := re.fullmatch(r"(?i)bytes (\d+)-(\d+)/(\d+|\*)", content_range or ""):
        first = int(match[1])
        last = int(match[2])
        if first <= span[0] and length in (None, last + 1 - first):
            size = UNSAID if match[3] == "*" else int(match[3])
            return span[0] - first, last + 1 if size == UNSAID else size, size
    raise OSError(
        f"the server answered a request for bytes from {span[0]} with {length} bytes as the range {content_range!r}"
    )
