"""The errors that virtualref raises, told apart by what a caller can do next."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]*@")
_SIGNED_QUERY = re.compile(r"(?i)([?&][\w-]*(?:signature|sig|token|credential|key|keyid|secret|password)=)[^&\s'\"]+")


def redact(text: str) -> str:
    """Blank the passwords and signatures of any URLs in `text`.

    >>> redact("https://me:pw@example.org/a.nc?sig=abc")
    'https://***@example.org/a.nc?sig=***'
    """
    return _SIGNED_QUERY.sub(r"\1***", _USER_INFO.sub("***@", text))


def explain(error: BaseException) -> str:
    """Another library's error as a short cause, for use inside one of our messages."""
    if isinstance(error, FileNotFoundError):
        return "it does not exist"
    if isinstance(error, OSError) and error.strerror:
        return str(error.strerror)
    return str(error) or type(error).__name__


class VirtualRefError(Exception):
    """Base of every virtualref error. Messages name the file, the cause and the way out."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redact(message))


class UsageError(VirtualRefError, ValueError):
    """An argument is wrong, whatever the files hold."""


class ScanError(VirtualRefError):
    """A file, or a dataset in it, cannot be indexed."""


class CombineError(VirtualRefError):
    """Files differ in a way that cannot be reconciled exactly."""


class ExportError(VirtualRefError):
    """The dataset cannot be written exactly in the form asked for."""


class ReadError(VirtualRefError):
    """Stored values cannot be fetched or decoded."""


class StaleSourceError(ReadError):
    """A file has changed since it was scanned."""


class CatalogError(VirtualRefError):
    """A catalog is absent, damaged, unreachable, too new or cannot be written."""
