"""Handling one request: its limits, the threads that work for it, and what it keeps open until it is answered."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from http import HTTPStatus
from typing import Any, TypeVar

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from virtualref.server.failures import ErrorReply, as_error_reply
from virtualref.server.replies import Body

T = TypeVar("T")
MAX_URL_BYTES = 32 << 10
LARGE_BYTES = 1 << 20
_STALLED_SECONDS = 60  # after which a client that accepts no more bytes is dropped
_SAFETY = {"X-Content-Type-Options": "nosniff"}
TEXT = "text/plain; charset=utf-8"


class Lanes:
    """The limits on how much work one catalog does at once.

    Each kind of work has a limit of its own, called a lane, so that a full lane holds up no other.
    """

    def __init__(self) -> None:
        self.lookups = anyio.CapacityLimiter(16)  # finding and opening versions
        self.small = anyio.CapacityLimiter(128)  # reads of less than LARGE_BYTES, and metadata
        self.large = anyio.CapacityLimiter(16)  # larger reads, and pictures
        self.on_disk = anyio.Semaphore(16)  # replies in temporary files

    def reading(self, nbytes: int) -> anyio.CapacityLimiter:
        """Return the lane for a read of so many bytes."""
        return self.large if nbytes >= LARGE_BYTES else self.small


async def in_thread(lane: anyio.CapacityLimiter, call: Callable[..., T], *arguments: Any) -> T:
    """Call a blocking function in a worker thread, as soon as the lane has room."""
    return await anyio.to_thread.run_sync(call, *arguments, limiter=lane)


class Exchange:
    """One request, and the body of its reply while that is being written.

    `resources` is closed once the reply has been sent.
    """

    def __init__(self, request: Request, resources: AsyncExitStack) -> None:
        self.request = request
        self.resources = resources
        self.body = resources.enter_context(closing(Body()))

    def reply(self, data: bytes, content_type: str, cache: str, **headers: str) -> Response:
        """Append `data` to the body, and return the finished response.

        `cache` is the value of Cache-Control. In the names of `headers`, an underscore stands for a hyphen.
        """
        self.body.write(data)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.body.reply(self.request, {"Content-Type": content_type, "Cache-Control": cache, **_SAFETY, **named})


def error_as_text(error: ErrorReply) -> Response:
    """Return the response for an error, with its message as plain text."""
    return error_response(error, f"{error}\n".encode(errors="backslashreplace"))


def error_response(error: ErrorReply, body: bytes, **headers: str) -> Response:
    """Return a response with an error's status and headers, which no cache may keep."""
    all_headers = {"Cache-Control": "no-store", **_SAFETY, **error.headers, **headers}
    return Response(body, error.status, all_headers, TEXT)


class Endpoint:
    """An ASGI application that runs one handler. `format_error` makes the response for a failure."""

    def __init__(
        self,
        handle: Callable[[Exchange], Awaitable[Response]],
        format_error: Callable[[ErrorReply], Response] = error_as_text,
    ) -> None:
        self._handle = handle
        self._format_error = format_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request. Any exception becomes an error reply, and a client that stalls is dropped."""

        async def send_in_time(message: Message) -> None:
            with anyio.fail_after(_STALLED_SECONDS):
                await send(message)

        async with AsyncExitStack() as resources:
            try:
                if len(scope["path"]) + len(scope["query_string"]) > MAX_URL_BYTES:
                    raise ErrorReply(HTTPStatus.REQUEST_URI_TOO_LONG, f"The limit for a URL is {MAX_URL_BYTES} bytes.")
                response = await self._handle(Exchange(Request(scope, receive), resources))
            except Exception as error:
                response = self._format_error(as_error_reply(error, scope["path"]))
            with suppress(TimeoutError):
                await response(scope, receive, send_in_time)
