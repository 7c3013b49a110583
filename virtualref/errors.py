"""The errors that virtualref raises, told apart by what a caller can do next."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any
from urllib.parse import unquote

# What follows the colon is a password, slashes and all, unless it is a port.
USER_INFO = re.compile(r"(?<=://)(?:[^/\s:@]*:[^/\s]*|[^/\s:@\[]*:(?!\d*[/?#]|:)(?:(?!::)[^\s@])*)@")
_PARAMETER = re.compile(r"""(?i)(?<=[?&;#])([\w.%-]+)=((?:Bearer )?[^&;\s'"\\]+)""")
_QUERY = re.compile(r'[?;#][^\n"]*')  # it may hold spaces
_JWT = re.compile(r"\beyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]*")
_SECRET_NAME = re.compile(
    r"(?i)(signature|sig|token|credentials?|secret|passw(or)?d|jwt|authz|authorization|hmac|bearer|ticket|sessionid"
    r"|keyid|(api|access|secret|private|auth|subscription)[_.-]?key|(^|[_.-])(auth|pwd|sas|hdnts))_*$"
)
# A "key" may be an API's, or an object's. It is taken for the latter if it is a file name, a date or a short word.
_OBJECT_KEY = re.compile(r"(.*\.[A-Za-z]\w{0,6}|[\dT:_/-]{,19}|\w{,5})")


def redact(text: str) -> str:
    """Blank the passwords, signatures and tokens of any URLs in `text`.

    >>> redact("https://me:pw@example.org/get?key=a.nc&sig=abc")
    'https://***@example.org/get?key=a.nc&sig=***'
    """
    text = _JWT.sub("***", USER_INFO.sub("***@", text))
    return _QUERY.sub(lambda query: _PARAMETER.sub(_redact_parameter, query[0]), text)


def _redact_parameter(match: re.Match[str]) -> str:
    value = match[2].rstrip(".,:)]")  # as a sentence goes on
    name, decoded = unquote(match[1]), unquote(value)
    is_secret = _SECRET_NAME.search(name) or (name.lower().endswith("key") and not _OBJECT_KEY.fullmatch(decoded))
    if is_secret or redact(decoded) != decoded:  # the value may be another URL
        return f"{match[1]}=***{match[2][len(value) :]}"
    return match[0]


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


class SelectionError(UsageError, KeyError, IndexError):
    """A view asks for a variable, a label or a position that is not there."""

    __str__ = Exception.__str__  # a KeyError would quote its message


class PlatformError(VirtualRefError, ImportError):
    """virtualref does not run on this operating system."""


class ScanError(VirtualRefError):
    """A file, or a dataset in it, cannot be indexed."""


class CombineError(VirtualRefError):
    """Files differ in a way that cannot be reconciled exactly."""


class PreparationError(CombineError, ScanError):
    """A setting cannot be applied to a file, which shows when that is scanned."""


class ExportError(VirtualRefError):
    """The dataset cannot be written exactly in the form asked for."""


class ReadError(VirtualRefError):
    """Stored values cannot be fetched or decoded."""


class StaleSourceError(ReadError):
    """A file has changed since it was scanned."""


class CatalogError(VirtualRefError):
    """A catalog is absent, damaged, unreachable, too new or cannot be written."""


class Unsupported(Exception):
    """One dataset cannot be represented. The message completes "since ..."."""


def check_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise UsageError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 12) -> str:
    """
    >>> listed("abcd", 2)
    "'a', 'b' and 2 more"
    """
    quoted = list(map(repr, names))
    return ", ".join(quoted[:most]) + f" and {len(quoted) - most} more" * (len(quoted) > most)


class MissingFilterError(ValueError):
    """The chunk may be sound, but this process cannot decode it."""
