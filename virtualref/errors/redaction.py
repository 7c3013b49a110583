"""Blanking the passwords, signatures and tokens in URLs before a text is shown, logged or stored."""

import re
from collections.abc import Iterable, Mapping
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


def redact_values(value: Any) -> Any:
    """Return a copy of nested dicts and lists in which `redact` has been applied to all text."""
    if isinstance(value, str):
        return redact(str(value))
    if isinstance(value, Mapping):
        return {redact_values(key): redact_values(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(entry) for entry in value]
    return value


def redact_recognised(text: str) -> str:
    """Blank only the secrets that are known by their name or their form, as every process would."""
    text = _JWT.sub("***", USER_INFO.sub("***@", text))
    return _QUERY.sub(lambda query: _PARAMETER.sub(_redact_parameter, query[0]), text)


def _redact_learnt(text: str, by_length: dict[int, set[str]]) -> str:
    """Blank each query parameter in the text that one server is known to need."""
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
    """Return one `name=value` of a query, with its value blanked if that is a secret."""
    value = match[2].rstrip(".,:)]")  # this punctuation belongs to the sentence around the URL
    name = unquote(match[1])
    decoded = unquote(value)
    is_secret = _SECRET_NAME.search(name) or (name.lower().endswith("key") and not _OBJECT_KEY.fullmatch(decoded))
    if is_secret or redact_recognised(decoded) != decoded:  # the value may be another URL
        return f"{match[1]}=***{match[2][len(value) :]}"
    return match[0]
