"""Conditional requests and ranges, as sections 13 and 14 of RFC 9110 define them.

No reply has a modification date. So `If-Modified-Since` and `If-Unmodified-Since` are ignored, as the RFC requires, and
an `If-Range` with a date never holds.
"""

import re
from decimal import Decimal
from http import HTTPStatus

from starlette.requests import Request

from virtualref.server.failures import ErrorReply

_ENTITY_TAG = re.compile(r'(?:W/)?"[^"]*"')
_ONE_RANGE = re.compile(r"(?i:bytes)=[ \t,]*([0-9]*)-([0-9]*)[ \t,]*")  # a list may have empty elements


def check_if_match(request: Request, etag: str) -> None:
    """Raise ErrorReply (412) if the request's If-Match does not list this ETag. A weak tag matches nothing."""
    if "If-Match" in request.headers and not _listed_tags(request, "If-Match") & {"*", etag}:
        raise ErrorReply(HTTPStatus.PRECONDITION_FAILED, "The reply has another ETag than If-Match asks for.")


def is_not_modified(request: Request, etag: str) -> bool:
    """Return whether the client already has the reply with this ETag. A weak tag matches too."""
    return bool(_listed_tags(request, "If-None-Match") & {"*", etag, f"W/{etag}"})


def _listed_tags(request: Request, header: str) -> set[str]:
    """Return the entity tags in a header, which may come in several lines, or {"*"} if it is an asterisk."""
    text = ",".join(request.headers.getlist(header))
    return {"*"} if text.strip() == "*" else set(_ENTITY_TAG.findall(text))


def requested_range(request: Request, etag: str, size: int) -> range | None:
    """Return the bytes that a request asks for, or None for the whole reply.

    Raise ErrorReply (416) for a range outside the reply. A server may ignore a header that has several ranges, or that
    it does not understand.
    """
    if request.method != "GET" or not size or request.headers.get("If-Range", etag) != etag:
        return None
    match = _ONE_RANGE.fullmatch(",".join(request.headers.getlist("Range")))
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        span = range(size - _at_most(last, size), size)
    elif not last:
        span = range(_at_most(first, size), size)
    else:
        span = range(_at_most(first, size), _at_most(last, size - 1) + 1)
    if not span:
        headers = {"Content-Range": f"bytes */{size}"}
        raise ErrorReply(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, f"The reply has {size} bytes.", headers)
    return span


def _at_most(digits: str, limit: int) -> int:
    """Return the number in `digits`, or the limit if that is less. Unlike `int`, this takes any count of digits."""
    return int(min(Decimal(digits), Decimal(limit)))
