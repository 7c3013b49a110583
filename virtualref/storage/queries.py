"""Asking a web server which parts of a URL's query it needs to let a client in."""

import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, cast
from urllib.parse import unquote

from virtualref.storage import pages
from virtualref.storage.access import Storage

if TYPE_CHECKING:
    from virtualref.storage.http import HttpTransport, Probe

_PLAIN_VALUE = re.compile(r"\w{0,5}|.*\.[A-Za-z]\w{0,6}")  # a short word or a file's name
_WRONG_VALUE = "0"
_HEAD_BYTES = 512  # every format that is read has a NUL among them, and no message has


class Parameter(NamedTuple):
    """One part of a query, as the URL spells it."""

    text: str

    @property
    def name(self) -> str:
        """Its name, which is empty if it is only a value."""
        name, equals, value = self.text.partition("=")
        return name if equals and value.strip("=") else ""  # a bare Base64 value may end in "="

    @property
    def is_plain(self) -> bool:
        """Whether its value is of a kind that no secret is."""
        return bool(_PLAIN_VALUE.fullmatch(unquote(self.text.removeprefix(f"{self.name}="))))

    def with_value(self, value: str) -> "Parameter":
        return Parameter(f"{self.name}={value}" if self.name else value)


class Needed(NamedTuple):
    """The names of the parameters without which a server turns a client away."""

    names: frozenset[str]
    is_proven: bool = False  # whether it lets one in with them. If not, the client may lack something else


class _Answer(Enum):
    DENIED = auto()  # 401, 403 or a login page
    MESSAGE = auto()  # a page or other text in place of the file, under a status that says all is well
    FILE = auto()
    ABSENT = auto()  # another status from 400 on, as where the parameter says which file is wanted


def parameters(url: str) -> list[Parameter]:
    query = url.partition("#")[0].partition("?")[2]
    return [Parameter(text) for text in query.split("&") if text]


def blanked(url: str, names: Container[str]) -> str:
    """Return the URL with stars for the values of some parameters.

    >>> blanked("https://example.org/get?file=a.nc&code=abc", {"code"})
    'https://example.org/get?file=a.nc&code=***'
    """
    return _with_query(url, [part.with_value("***") if part.name in names else part for part in parameters(url)])


def _with_query(url: str, query: Iterable[Parameter]) -> str:
    path = url.partition("#")[0].partition("?")[0]
    text = "&".join(parameter.text for parameter in query)
    return f"{path}?{text}" if text else path


def find_needed(storage: Storage, url: str) -> Needed:
    """Ask for an HTTP URL without each of its parameters in turn. Raises OSError if that leaves one in doubt."""
    query = tuple(parameters(url))
    ask = _asker(cast("HttpTransport", storage.transport(url)), url)
    names = dict.fromkeys(parameter.name for parameter in query)
    needed = set()
    failures = []
    for name in names:
        try:
            if _is_needed(name, query, ask):
                needed.add(name)
        except OSError as error:
            failures.append(error)
    if failures and not needed:
        raise failures[0]
    if not needed and len(names) > 1:
        # Each of two secrets may do alone. A failure says nothing new here: every part has had its answer.
        with suppress(OSError):
            if ask(()) is _Answer.DENIED:
                needed = {parameter.name for parameter in query if not parameter.is_plain} or set(names)
    with suppress(OSError):
        return Needed(frozenset(needed), is_proven=bool(needed) and ask(query) is not _Answer.DENIED)
    return Needed(frozenset(needed))


_Ask = Callable[[tuple[Parameter, ...]], _Answer]


def _is_needed(name: str, query: tuple[Parameter, ...], ask: _Ask) -> bool:
    with suppress(OSError):
        answer = ask(tuple(parameter for parameter in query if parameter.name != name))
        if answer is not _Answer.MESSAGE:
            return answer is _Answer.DENIED
    # A script may crash, or show its help, for lack of an argument. A wrong value then tells a file from a key.
    answer = ask(tuple(part.with_value(_WRONG_VALUE) if part.name == name else part for part in query))
    if answer is _Answer.MESSAGE:
        return not all(parameter.is_plain for parameter in query if parameter.name == name)
    return answer is _Answer.DENIED


def _asker(transport: "HttpTransport", url: str) -> _Ask:
    """Return a function that asks for `url` under another query.

    Credentials in the options could stand in for a secret and so hide it. They are sent only if the URL needs them.
    """
    query = tuple(parameters(url))
    names = {unquote(parameter.name) for parameter in query}

    @cache
    def probe(asked: tuple[Parameter, ...], anonymous: bool) -> "Probe":
        return transport.probe(_with_query(url, asked), anonymous=anonymous, without=names)

    is_anonymous = False
    if transport.has_credentials:
        with suppress(OSError):
            is_anonymous = _classify(probe(query, True)) is _Answer.FILE

    def ask(asked: tuple[Parameter, ...]) -> _Answer:
        reply = probe(asked, is_anonymous)
        answer = _classify(reply)
        if answer is _Answer.MESSAGE and reply.body and reply.body == probe(query, is_anonymous).body:
            return _Answer.FILE  # one that begins with text
        return answer

    return ask


def _classify(reply: "Probe") -> _Answer:
    if reply.status in (401, 403):
        return _Answer.DENIED
    is_text = b"\0" not in reply.body[:_HEAD_BYTES]
    if reply.status < 400 and not is_text:
        return _Answer.FILE
    if reply.led_to and pages.is_login_url(reply.led_to):
        return _Answer.DENIED
    if reply.status >= 400:
        return _Answer.ABSENT
    return _Answer.DENIED if pages.asks_for_password(reply.body.decode(errors="replace")) else _Answer.MESSAGE
