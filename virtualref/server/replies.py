"""Replies that are complete before their first byte is sent, so that a failure can still be an error."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from tempfile import SpooledTemporaryFile

import deflate
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from virtualref.server.failures import Refusal
from virtualref.storage.transport import Buffer

MEMORY_BYTES = 4 << 20  # a longer body waits in a temporary file
_SLICE_BYTES = 1 << 20
_RANGE = re.compile(r"(?i:bytes)=([0-9]{0,18})-([0-9]{0,18})")

# A tagged URL never gives other values, but its version may be withdrawn, so its replies are not kept for long.
# Without "public", shared caches keep nothing that a proxy asked a password for.
PINNED = "max-age=3600, immutable"
CHANGING = "no-cache"


class Body:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self.size = self._checksum = 0

    def write(self, data: Buffer) -> None:
        self.size += self._file.write(data)
        self._checksum = deflate.crc32(data, self._checksum)

    def close(self) -> None:
        self._file.close()

    def reply(self, request: Request, headers: dict[str, str]) -> Response:
        """All of it, the range that was asked for, or that the client has it already."""
        tag = f'"{self.size:x}-{self._checksum:08x}"'
        headers = {**headers, "ETag": tag, "Accept-Ranges": "bytes"}
        if {tag, "*"} & {one.strip().removeprefix("W/") for one in request.headers.get("If-None-Match", "").split(",")}:
            return Response(None, HTTPStatus.NOT_MODIFIED, headers)
        span = self._span(request.headers.get("Range", "")) if request.headers.get("If-Range", tag) == tag else None
        if span:
            headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{self.size}"
        status, span = (HTTPStatus.PARTIAL_CONTENT, span) if span else (HTTPStatus.OK, range(self.size))
        headers["Content-Length"] = str(len(span))
        if request.method == "HEAD":
            return Response(None, status, headers)
        self._file.seek(span.start)
        if len(span) <= MEMORY_BYTES:
            return Response(self._file.read(len(span)), status, headers)
        return StreamingResponse(self._slices(len(span)), status, headers)

    def _slices(self, length: int) -> Iterator[bytes]:
        return (self._file.read(min(left, _SLICE_BYTES)) for left in range(length, 0, -_SLICE_BYTES))

    def _span(self, header: str) -> range | None:
        """HTTP lets a server pass over a header that has several ranges, or that it does not understand."""
        if not (match := _RANGE.fullmatch(header)) or not any(match.groups()):
            return None
        first, last = match.groups()
        start = int(first) if first else max(self.size - int(last), 0)
        if span := range(start, min(int(last) + 1, self.size) if first and last else self.size):
            return span
        size = {"Content-Range": f"bytes */{self.size}"}
        raise Refusal(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, f"The reply has {self.size} bytes.", size)
