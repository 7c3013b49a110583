"""What a client is told of a failure. Our errors name source files, so their text goes only to the log."""

import logging
import uuid
from http import HTTPStatus

from virtualref.errors import CatalogError, ReadError, StaleSourceError, UsageError, VirtualRefError

logger = logging.getLogger("virtualref.server")

_CAUSES = {
    StaleSourceError: "A source file has changed since it was appended",
    ReadError: "A source file cannot be read",
    CatalogError: "The catalog cannot be read",
    UsageError: "The server's view or chunks do not fit this version",
    Exception: "The server has failed",
}


class ErrorReply(Exception):
    """An HTTP error with its status. Its message is sent to the client, so it must hold nothing private."""

    def __init__(self, status: HTTPStatus, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def bad_request(message: str) -> ErrorReply:
    """Return the error for a request that is malformed (400)."""
    return ErrorReply(HTTPStatus.BAD_REQUEST, message)


def as_error_reply(error: Exception, path: str) -> ErrorReply:
    """Return what a client may be told of an exception, and log the rest under an incident number."""
    if isinstance(error, ErrorReply):
        return error
    incident = uuid.uuid4().hex[:8]
    if isinstance(error, VirtualRefError):
        logger.error("incident %s, at %r: %s", incident, path, error.for_command())
    else:
        logger.error("incident %s, at %r: %s", incident, path, error, exc_info=error)
    cause = next(text for kind, text in _CAUSES.items() if isinstance(error, kind))
    message = f"{cause}. The server's log has the details and the remedies, as incident {incident}."
    return ErrorReply(HTTPStatus.INTERNAL_SERVER_ERROR, message)
