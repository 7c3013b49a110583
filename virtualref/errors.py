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
_PARAMETER_START = re.compile("[?&]")
# By server, the parameters such as "code=abc" that it was found to need, and then by their length.
_learnt_secrets: dict[str, dict[int, set[str]]] = {}


def remember_secrets(origin: str, parameters: Iterable[str]) -> None:
    """Have `redact` blank these parts of a query from now on, in any text that names the server `origin`."""
    for parameter in parameters:
        _learnt_secrets.setdefault(origin, {}).setdefault(len(parameter), set()).add(parameter)


def redact(text: str) -> str:
    """Blank the passwords, signatures and tokens of any URLs in `text`.

    >>> redact("https://me:pw@example.org/get?key=a.nc&sig=abc")
    'https://***@example.org/get?key=a.nc&sig=***'
    """
    for origin, by_length in list(_learnt_secrets.items()):
        if origin in text:
            text = _redact_learnt(text, by_length)
    return redact_recognised(text)


def redact_recognised(text: str) -> str:
    """Blank only the secrets that are known by their name or their form, as every process would."""
    text = _JWT.sub("***", USER_INFO.sub("***@", text))
    return _QUERY.sub(lambda query: _PARAMETER.sub(_redact_parameter, query[0]), text)


def _redact_learnt(text: str, by_length: dict[int, set[str]]) -> str:
    parts = []
    copied = 0
    for mark in _PARAMETER_START.finditer(text):
        for length in sorted(by_length, reverse=True):
            start = mark.end()
            stop = start + length
            if start < copied or text[start:stop] not in by_length[length] or text[stop : stop + 1].isalnum():
                continue
            name, equals, value = text[start:stop].partition("=")
            parts += [text[copied:start], f"{name}=***" if equals and value.strip("=") else "***"]
            copied = stop
    return "".join([*parts, text[copied:]])


def _redact_parameter(match: re.Match[str]) -> str:
    value = match[2].rstrip(".,:)]")  # as a sentence goes on
    name = unquote(match[1])
    decoded = unquote(value)
    is_secret = _SECRET_NAME.search(name) or (name.lower().endswith("key") and not _OBJECT_KEY.fullmatch(decoded))
    if is_secret or redact_recognised(decoded) != decoded:  # the value may be another URL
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


class AmbiguityError(CombineError):
    """Files can be labelled in several ways, and nothing in them shows which is right.

    Attributes
    ----------
    suggestions
        What `suggest` would return for each reading.
    """

    suggestions: Sequence[Any] = ()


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
