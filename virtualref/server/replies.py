"""Replies that are complete before their first byte is sent, so that a failure can still be an error."""

from collections.abc import Iterator
from http import HTTPStatus
from tempfile import SpooledTemporaryFile

import deflate
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from virtualref.server.conditions import check_if_match, is_not_modified, requested_range
from virtualref.storage.transport import Buffer

MEMORY_BYTES = 4 << 20  # a longer body waits in a temporary file
_SLICE_BYTES = 1 << 20
_KEPT_IF_NOT_MODIFIED = ("Cache-Control", "ETag", "Vary")

# A tagged URL never gives other values, but its version may be withdrawn, so its replies are not kept for long.
# Without "public", shared caches keep nothing that a proxy asked a password for.
PINNED = "max-age=3600, immutable"
CHANGING = "no-cache"


class Body:
    """The body of a reply. It is kept in memory while it is small, and otherwise in a temporary file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self.size = 0
        self._checksum = 0

    def write(self, data: Buffer) -> None:
        """Append bytes to the body, and add them to the checksum that becomes its ETag."""
        self.size += self._file.write(data)
        self._checksum = deflate.crc32(data, self._checksum)

    def close(self) -> None:
        """Free the memory or the temporary file."""
        self._file.close()

    def reply(self, request: Request, headers: dict[str, str]) -> Response:
        """Return a response with the whole body, with the range that was asked for, or with status 304."""
        etag = f'"{self.size:x}-{self._checksum:08x}"'
        headers = {**headers, "ETag": etag, "Accept-Ranges": "bytes"}
        check_if_match(request, etag)
        if is_not_modified(request, etag):
            kept = {name: value for name, value in headers.items() if name in _KEPT_IF_NOT_MODIFIED}
            return Response(None, HTTPStatus.NOT_MODIFIED, kept)
        span = requested_range(request, etag, self.size)
        if span is None:
            status = HTTPStatus.OK
            span = range(self.size)
        else:
            status = HTTPStatus.PARTIAL_CONTENT
            headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{self.size}"
        headers["Content-Length"] = str(len(span))
        if request.method == "HEAD":
            return Response(None, status, headers)
        self._file.seek(span.start)
        if len(span) <= MEMORY_BYTES:
            return Response(self._file.read(len(span)), status, headers)
        return StreamingResponse(self._slices(len(span)), status, headers)

    def _slices(self, length: int) -> Iterator[bytes]:
        """Yield the next `length` bytes of the body, a slice at a time."""
        for remaining in range(length, 0, -_SLICE_BYTES):
            yield self._file.read(min(remaining, _SLICE_BYTES))
