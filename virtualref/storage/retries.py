"""Which failed requests are made again, when, and what is raised in the end."""

import ftplib
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import tenacity

from virtualref.errors import explain, redact
from virtualref.storage.stamps import parse_time

T = TypeVar("T")
ATTEMPTS = 4
PATIENT_ATTEMPTS = 10  # while the server says when to come back
MAX_WAIT = 120  # seconds, over all the tries of one request
_RETRY_THEMSELVES = ("azure", "botocore", "gcsfs")


class FinalError(OSError):
    """A failure that another try would not mend."""


_FINAL = (
    *(FinalError, FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError),
    *(ValueError, TypeError, NotImplementedError, ImportError, ftplib.error_perm),
)


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    client: str  # the package that made the request


def _reply(error: BaseException | None) -> _Reply | None:
    """The HTTP response behind an error of aiohttp, botocore, Azure's SDK or gcsfs, however it was wrapped."""
    while error is not None:
        client = type(error).__module__.partition(".")[0]
        response = getattr(error, "response", None)
        if isinstance(response, dict):
            status, headers = map(response.get("ResponseMetadata", {}).get, ("HTTPStatusCode", "HTTPHeaders"))
        else:
            status = getattr(error, {"azure": "status_code", "gcsfs": "code"}.get(client, "status"), None)
            headers = getattr(error if response is None else response, "headers", None)
        if isinstance(status, int):
            return _Reply(status, headers or {}, client)
        error = error.__cause__
    return None


def http_status(error: BaseException | None) -> int | None:
    return reply.status if (reply := _reply(error)) else None


def _retry_after(error: BaseException | None) -> float | None:
    """The seconds that the server asked for. A date counts from the server's own clock."""
    reply = _reply(error)
    if reply is None or reply.status not in (429, 503):
        return None
    asked = reply.headers.get("retry-after", "").strip()
    if asked.isdecimal():
        return float(asked)
    then = parse_time(asked)
    return None if then is None else max(then - (parse_time(reply.headers.get("date")) or time.time()), 0)


def _is_transient(error: BaseException) -> bool:
    if reply := _reply(error):
        if reply.client in _RETRY_THEMSELVES:
            return _retry_after(error) is not None
        return (reply.status >= 500 and reply.status != 501) or reply.status in (408, 429)
    if type(error).__module__.startswith(_RETRY_THEMSELVES):
        return "Stream" in type(error).__name__  # botocore does not retry a body that broke off
    is_login = "Authentication" in type(error).__name__  # paramiko's. Servers lock out those who keep trying
    return isinstance(error, Exception) and not (isinstance(error, _FINAL) or is_login)


def _asked(state: tenacity.RetryCallState) -> float | None:
    return _retry_after(state.outcome.exception() if state.outcome else None)


def _wait(state: tenacity.RetryCallState) -> float:
    return (_asked(state) or 0) + random.uniform(0, min(0.05 * 2**state.attempt_number, 1))


def _stop(state: tenacity.RetryCallState) -> bool:
    if (asked := _asked(state)) is None:
        return state.attempt_number >= ATTEMPTS
    return state.attempt_number >= PATIENT_ATTEMPTS or state.idle_for + asked > MAX_WAIT


_POLICY: dict[str, Any] = {"retry": tenacity.retry_if_exception(_is_transient), "stop": _stop, "wait": _wait}


def attempt(call: Callable[[], T]) -> T:
    """Run `call`, again after a transient failure. Whatever it raises in the end becomes an OSError."""
    with as_os_error():
        return tenacity.Retrying(**_POLICY, reraise=True)(call)


async def attempt_async(call: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """As `attempt`, but the client's own error is raised."""
    return await tenacity.AsyncRetrying(**_POLICY, reraise=True)(call, *arguments)


@contextmanager
def as_os_error() -> Iterator[None]:
    """Each filesystem lets its own client's errors through. Those may quote a signed URL, as a traceback would."""
    try:
        yield
    except Exception as error:
        reply = _reply(error)
        is_safe = not _quotes_secret(error)
        if reply and reply.client == "aiohttp":  # its text is the URL, with the `params` of the options
            answer = f"{reply.status} {getattr(error, 'message', '')}" if reply.status else type(error).__name__
            cause = f"the server answered {answer}".strip()
            is_safe = False
        else:
            cause = redact(explain(error)).strip()
        if (asked := _retry_after(error)) is not None:
            cause += (
                f", and asks to be tried after {asked:.0f} s (Retry-After). "
                f"The limit is {PATIENT_ATTEMPTS} tries in {MAX_WAIT} s, so try again later"
            )
        elif isinstance(error, OSError) and is_safe:
            raise
        kind = next((kind for kind in _FINAL if isinstance(error, kind) and issubclass(kind, OSError)), FinalError)
        if reply and reply.status in (401, 403):
            kind = PermissionError
        raise kind(cause) from (error if is_safe else None)


def _quotes_secret(error: BaseException | None) -> bool:
    while error is not None:
        if redact(str(error)) != str(error):
            return True
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return False
