"""One request: its limits, the threads that work for it, and what it holds until its reply is sent."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress
from http import HTTPStatus
from typing import Any, TypeVar

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from virtualref.server.failures import ErrorReply, as_refusal
from virtualref.server.replies import Body

T = TypeVar("T")
MAX_URL_BYTES = 32 << 10
LARGE_BYTES = 1 << 20
_STALLED_SECONDS = 60  # after which a client that takes nothing is dropped
_SAFETY = {"X-Content-Type-Options": "nosniff"}
TEXT = "text/plain; charset=utf-8"


class Lanes:
    """How much work one catalog does at once. Lanes are apart, so that a full one holds up no other."""

    def __init__(self) -> None:
        self.lookups = anyio.CapacityLimiter(16)  # of versions
        self.small = anyio.CapacityLimiter(128)  # reads of less than LARGE_BYTES, and descriptions
        self.large = anyio.CapacityLimiter(16)
        self.on_disk = anyio.Semaphore(16)  # replies in temporary files

    def reading(self, nbytes: int) -> anyio.CapacityLimiter:
        return self.large if nbytes >= LARGE_BYTES else self.small


async def in_thread(lane: anyio.CapacityLimiter, call: Callable[..., T], *arguments: Any) -> T:
    return await anyio.to_thread.run_sync(call, *arguments, limiter=lane)


class Exchange:
    def __init__(self, request: Request, held: AsyncExitStack) -> None:
        self.request = request
        self.held = held
        self.body = held.enter_context(closing(Body()))

    def reply(self, data: bytes, kind: str, cache: str, **headers: str) -> Response:
        """`data` is the end of the body. In the names of `headers`, an underscore stands for a hyphen."""
        self.body.write(data)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.body.reply(self.request, {"Content-Type": kind, "Cache-Control": cache, **_SAFETY, **named})


def as_text(refusal: ErrorReply) -> Response:
    return failure(refusal, f"{refusal}\n".encode(errors="backslashreplace"))


def failure(refusal: ErrorReply, body: bytes, **headers: str) -> Response:
    return Response(body, refusal.status, {"Cache-Control": "no-store", **_SAFETY, **refusal.headers, **headers}, TEXT)


class Endpoint:
    """A handler as an ASGI application. `spell` makes the reply for a failure."""

    def __init__(
        self, handle: Callable[[Exchange], Awaitable[Response]], spell: Callable[[ErrorReply], Response] = as_text
    ) -> None:
        self._handle = handle
        self._spell = spell

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            with anyio.fail_after(_STALLED_SECONDS):
                await send(message)

        async with AsyncExitStack() as held:
            try:
                if len(scope["path"]) + len(scope["query_string"]) > MAX_URL_BYTES:
                    raise ErrorReply(HTTPStatus.REQUEST_URI_TOO_LONG, f"The limit for a URL is {MAX_URL_BYTES} bytes.")
                response = await self._handle(Exchange(Request(scope, receive), held))
            except Exception as error:
                response = self._spell(as_refusal(error, scope["path"]))
            with suppress(TimeoutError):
                await response(scope, receive, send_in_time)
