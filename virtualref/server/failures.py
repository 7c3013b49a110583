"""What a client is told of a failure. Our errors name sources, so their text goes only to the log."""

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
    """An error reply. Anyone may see its message."""

    def __init__(self, status: HTTPStatus, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def malformed(message: str) -> ErrorReply:
    return ErrorReply(HTTPStatus.BAD_REQUEST, message)


def as_refusal(error: Exception, path: str) -> ErrorReply:
    if isinstance(error, ErrorReply):
        return error
    incident = uuid.uuid4().hex[:8]
    cause = next(text for kind, text in _CAUSES.items() if isinstance(error, kind))
    traceback = None if isinstance(error, VirtualRefError) else error
    logger.error("incident %s, at %r: %s", incident, path, error, exc_info=traceback)
    message = f"{cause}. The server's log has the details and the way out, as incident {incident}."
    return ErrorReply(HTTPStatus.INTERNAL_SERVER_ERROR, message)
