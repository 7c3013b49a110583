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

_EXTENSION = r"\.[A-Za-z]\w{0,6}"
_FILE_NAME = re.compile(rf".*{_EXTENSION}")
_DATE = r"(19|20)\d\d([-/]?[01]\d([-/]?[0-3]\d([T _]?[0-2]\d(:?[0-5]\d){0,2}Z?)?)?)?"
_PLAIN_VALUE = re.compile(rf"\w{{0,5}}|-?\d{{1,3}}(\.\d{{1,6}})?|{_DATE}")  # a short word, a small number or a date
# Those of parameters that choose the data, and have a value from a list that a server may check.
_PLAIN_NAME = re.compile(r"(?i)accept|(out(put)?_?)?format|var(iable)?s?|dataset|product|model|level|version|download")
_REPLACEABLE = re.compile(rf"%[0-9A-Fa-f]{{2}}|{_EXTENSION}$|(?P<character>[0-9A-Za-z])")
_NOT_FOUND = (404, 410)
_BAD_REQUEST = (400, 405, 406, 415, 416, 422)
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
    def value(self) -> str:
        return self.text.removeprefix(f"{self.name}=")

    @property
    def names_a_file(self) -> bool:
        return bool(_FILE_NAME.fullmatch(unquote(self.value)))

    @property
    def is_plain(self) -> bool:
        """Whether it is of a kind that no secret is."""
        has_plain_value = self.names_a_file or _PLAIN_VALUE.fullmatch(unquote(self.value))
        return bool(has_plain_value or _PLAIN_NAME.fullmatch(self.name))

    def with_wrong_value(self) -> "Parameter":
        """Give it another value of the same form, so that a server looks that up and does not reject it unread.

        >>> Parameter("file=2024%2Fa7.nc").with_wrong_value().text, Parameter("dl=1").with_wrong_value().text
        ('file=1111%2F11.nc', 'dl=0')
        """
        wrong = _REPLACEABLE.sub(lambda match: "1" if match["character"] else match[0], self.value)
        return self.with_value("0" if wrong == self.value else wrong)

    def with_value(self, value: str) -> "Parameter":
        return Parameter(f"{self.name}={value}" if self.name else value)


class Needed(NamedTuple):
    """The names of the parameters without which a server turns a client away."""

    names: frozenset[str]
    is_proven: bool = False  # whether it lets one in with them. If not, the client may lack something else


class _ServerAnswer(Enum):
    FILE = auto()
    NOT_FOUND = auto()  # as where the parameter says which file is wanted
    BAD_REQUEST = auto()  # which a server says of a wrong argument and of a wrong key alike
    MESSAGE = auto()  # a page or other text in place of the file, under a status that says all is well
    DENIED = auto()  # 401, 403 or a login page
    REFUSED = auto()  # any other status from 400 on, such as 402, or the 498 and 499 of ArcGIS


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
            if _are_needed({name}, query, ask):
                needed.add(name)
        except OSError as error:
            failures.append(error)
    if failures and not needed:
        raise failures[0]
    if not needed and len(names) > 1:
        # Each of two secrets may do alone. A failure says nothing new here: every part has had its answer.
        suspects = {parameter.name for parameter in query if not parameter.is_plain}
        with suppress(OSError):
            if ask(()) is _ServerAnswer.DENIED or (len(suspects) > 1 and _are_needed(suspects, query, ask)):
                needed = suspects or set(names)
    with suppress(OSError):
        is_proven = bool(needed) and ask(query) not in (_ServerAnswer.DENIED, _ServerAnswer.REFUSED)
        return Needed(frozenset(needed), is_proven)
    return Needed(frozenset(needed))


_Ask = Callable[[tuple[Parameter, ...]], _ServerAnswer]


def _are_needed(names: Container[str], query: tuple[Parameter, ...], ask: _Ask) -> bool:
    """Tell whether some parameters let a client in. They do unless the answers or their form show otherwise."""
    tested = [parameter for parameter in query if parameter.name in names]
    are_plain = all(parameter.is_plain for parameter in tested)
    if_absent = None
    with suppress(OSError):  # a script may crash for lack of an argument
        if_absent = ask(tuple(parameter for parameter in query if parameter not in tested))
    if if_absent in (_ServerAnswer.FILE, _ServerAnswer.DENIED):
        return if_absent is _ServerAnswer.DENIED

    # A wrong value tells a file from a key.
    try:
        if_wrong = ask(tuple(part.with_wrong_value() if part in tested else part for part in query))
    except OSError:
        if if_absent is None or not are_plain:
            raise
        return False
    if if_wrong is _ServerAnswer.FILE:
        return False
    if if_absent is _ServerAnswer.REFUSED or if_wrong in (_ServerAnswer.DENIED, _ServerAnswer.REFUSED):
        return not all(parameter.names_a_file for parameter in tested)  # a bucket denies a file that it lacks
    return if_wrong is not _ServerAnswer.NOT_FOUND and not are_plain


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
            is_anonymous = _classify(probe(query, True)) is _ServerAnswer.FILE

    def ask(asked: tuple[Parameter, ...]) -> _ServerAnswer:
        reply = probe(asked, is_anonymous)
        answer = _classify(reply)
        if answer is _ServerAnswer.MESSAGE and reply.body and reply.body == probe(query, is_anonymous).body:
            return _ServerAnswer.FILE  # one that begins with text
        return answer

    return ask


def _classify(reply: "Probe") -> _ServerAnswer:
    if reply.status in (401, 403):
        return _ServerAnswer.DENIED
    is_text = b"\0" not in reply.body[:_HEAD_BYTES]
    if reply.status < 400 and not is_text:
        return _ServerAnswer.FILE
    if reply.led_to and pages.is_login_url(reply.led_to):
        return _ServerAnswer.DENIED
    if reply.status in _NOT_FOUND:
        return _ServerAnswer.NOT_FOUND
    if reply.status in _BAD_REQUEST:
        return _ServerAnswer.BAD_REQUEST
    if reply.status >= 400:
        return _ServerAnswer.REFUSED
    return (
        _ServerAnswer.DENIED if pages.asks_for_password(reply.body.decode(errors="replace")) else _ServerAnswer.MESSAGE
    )
