"""A folder's web page as a listing, and what shows that a page is no listing, or not a whole one."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from html.parser import HTMLParser
from urllib.parse import SplitResult, parse_qsl, unquote, urljoin, urlsplit

from virtualref.model.source import Stamp
from virtualref.storage.stamps import UNKNOWN

# As in Apache and nginx, Python and Tomcat, Node's serve-index, Jetty, Hyrax; then the bare path of IIS and Caddy.
_LISTING_HEADING = re.compile(
    r"(?i)(index of|directory listing (for|of)|listing directory|directory:|contents of)\s.*|(\S+ - )?/(\S*|.*/)"
)
_PARENT_TEXT = re.compile(r"(?i)\.\./?|\W*(to )?parent directory\W*")
_NEXT_TEXT = re.compile(r"(?i)\W*(next|next page|(load|show) more|more)\W*")
_PAGING_NAME = re.compile(r"(?i)p|page(_?(num|no|token))?|offset|skip|start|after|marker|cursor|continuation.*")
_CUT_NOTE = re.compile(
    r"(?i)\b(list|listing|results?) (is |was |are |were |has been )?truncated"
    r"|\b(only|showing) (the )?first [\d,]+ (files|entries|items|results)"
)
_COUNT_NOTE = re.compile(r"(?i)\b(?:showing|displaying) (?:\d[\d,]* ?(?:-|\u2013|to) ?)?(\d[\d,]*) of (\d[\d,]*)")
_LOGIN_WORD = re.compile(r"(?i)(?<![a-z])(log[_-]?[io]n|sign[_-]?in|oauth|auth|authori[sz]e|sso|saml|idp)(?![a-z])")
_WEB_PAGE = re.compile(r"(?i).*\.(s?html?|php|aspx?|jsp|cgi)")
_HEADINGS = ("title", "h1", "h2")
_LIST_TAGS = ("pre", "table", "ul")  # HTML requires their end tags


class NoListingError(Exception):
    """A page does not show what a folder holds. The message says what the page is instead."""


@dataclass
class _Link:
    url: SplitResult
    text: str = ""


class _Page(HTMLParser):
    """What a page links to, what it says, and how it is built."""

    def __init__(self, text: str, url: str) -> None:
        super().__init__()
        self.links: list[_Link] = []
        self.headings: list[str] = []
        self.prose: list[str] = []  # the text outside links
        self.opened: Counter[str] = Counter()
        self.closed: Counter[str] = Counter()
        self.has_password_field = False
        self.has_next_page = False
        self.leads_elsewhere = False
        self._base = url
        self._link: _Link | None = None  # the one that is being read
        self._in_heading = False
        self._in_code = False
        self.feed(text)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: (value or "").strip() for name, value in attrs}
        self.opened[tag] += 1
        if tag in ("a", "link") and "next" in values.get("rel", "").lower().split():
            self.has_next_page = True
        if tag == "a":
            self._link = self._add_link(values.get("href", ""))
        elif tag == "base":
            self._base = urljoin(self._base, values.get("href", ""))
        elif tag == "input" and values.get("type", "").lower() == "password":
            self.has_password_field = True
        elif tag == "meta" and values.get("http-equiv", "").lower() == "refresh":
            self.leads_elsewhere |= "url" in values.get("content", "").lower()
        elif tag in _HEADINGS:
            self.headings.append("")
            self._in_heading = True
        elif tag in ("script", "style"):
            self._in_code = True

    def handle_endtag(self, tag: str) -> None:
        self.closed[tag] += 1
        if tag == "a":
            self._link = None
        elif tag in _HEADINGS:
            self._in_heading = False
        elif tag in ("script", "style"):
            self._in_code = False

    def handle_data(self, data: str) -> None:
        for url in re.findall(r"""https?://[^\s"'<>]+""", data):
            self._add_link(url)
        if self._in_heading:
            self.headings[-1] += data
        if self._link:
            self._link.text += data
        elif data.strip() and not self._in_code:
            self.prose.append(data)

    def _add_link(self, href: str) -> _Link | None:
        try:
            self.links.append(_Link(urlsplit(urljoin(self._base, href))))
        except ValueError:  # it is no URL, so it names no file
            return None
        return self.links[-1]

    def is_marked_as_listing(self) -> bool:
        """Tell whether it has the heading of a listing, or its link to the parent folder."""
        if any(_LISTING_HEADING.fullmatch(" ".join(heading.split())) for heading in self.headings):
            return True
        return any(_PARENT_TEXT.fullmatch(link.text.strip()) for link in self.links)

    def is_only_links(self) -> bool:
        return not (self.prose or any(self.opened[tag] for tag in ("script", "form", "iframe", "frame")))

    def breaks_off(self) -> bool:
        is_ended = self.closed["html"] or self.closed["body"]
        return not is_ended and any(self.opened[tag] > self.closed[tag] for tag in _LIST_TAGS)


def asks_for_password(text: str) -> bool:
    return _Page(text, "").has_password_field


def is_login_url(url: str) -> bool:
    """Tell whether the host or the path of a URL is named as those of login pages are."""
    parts = urlsplit(url)
    return bool(_LOGIN_WORD.search(f"{parts.hostname}{parts.path}"))


def page_entries(text: str, url: str, asked: str | None = None) -> dict[str, Stamp | None]:
    """Return what the page at `url` links to within its own folder, spelled as it is there. None marks a folder.

    `asked` is the URL that the server led to `url` from. Raises NoListingError unless the page is a whole listing.

    >>> list(page_entries('<a href="?C=N">Name</a><a href=../>Up</a><a href="./a%20b.nc">', "http://h/in/"))
    ['a%20b.nc']
    """
    page = _Page(text, url)
    address = urlsplit(url)
    entries: dict[str, Stamp | None] = {}
    for link in page.links:
        if key := _key_within(address, link.url):
            is_file = not link.url.path.endswith("/") and entries.get(key, UNKNOWN) is not None
            entries[key] = UNKNOWN if is_file else None
    if not page.is_marked_as_listing():
        _check_not_led_away(page, address, urlsplit(asked or url), bool(entries))
        _check_unmarked_listing(page, entries)
    _check_whole(page, address)
    return entries


@lru_cache(maxsize=8)  # it is asked for each link of a page
def _folder_of(url: SplitResult) -> list[str]:
    return [unquote(part) for part in url.path.split("/")[:-1]]


def _key_within(page: SplitResult, link: SplitResult) -> str:
    """Return the path of a link below the folder of a page, or "" if it does not lie there."""
    folder = _folder_of(page)
    parts = link.path.split("/")
    if link.hostname != page.hostname or [unquote(part) for part in parts[: len(folder)]] != folder:
        return ""
    if "." in parts or ".." in parts:
        return ""
    key = "/".join(parts[len(folder) :]).strip("/")
    return key.replace("::", "%3A%3A")  # or else it would chain to whatever URL the page likes


def _check_not_led_away(page: _Page, address: SplitResult, asked: SplitResult, has_entries: bool) -> None:
    """Refuse a redirect, unless it leads to the same folder, as on a mirror, or to a page that is only links."""
    if _folder_of(address) == _folder_of(asked) and (has_entries or address.path == asked.path):
        return
    if has_entries and page.is_only_links() and address.path.endswith("/"):
        return
    place = address._replace(query="", fragment="").geturl()
    raise NoListingError(f"the server leads to {place} instead, as for logging in")


def _check_unmarked_listing(page: _Page, entries: dict[str, Stamp | None]) -> None:
    """Refuse a page that does not call itself a listing, unless its links show that it is one."""
    if page.has_password_field:
        raise NoListingError("its page asks for a password")
    if page.leads_elsewhere:
        raise NoListingError("its page only leads to another")
    if page.is_only_links() and (entries or not page.links):  # the plainest servers give an empty page for no files
        return
    if all(_WEB_PAGE.fullmatch(key) for key in entries):
        raise NoListingError("its page links to no file in it, and may be a login page, an error or an index.html")


def _check_whole(page: _Page, address: SplitResult) -> None:
    if page.has_next_page or any(_leads_to_more(link, address) for link in page.links):
        raise NoListingError("its listing goes on over several pages")
    prose = " ".join(" ".join(page.prose).split())
    counts = [[int(number.replace(",", "")) for number in match] for match in _COUNT_NOTE.findall(prose)]
    if _CUT_NOTE.search(prose) or any(shown < total for shown, total in counts):
        raise NoListingError("its page says that it shows only some of the files")
    if page.breaks_off():
        raise NoListingError("its page breaks off")


def _leads_to_more(link: _Link, address: SplitResult) -> bool:
    """Tell whether a link leads to a later page of the same listing, rather than to another order or to an entry."""
    is_same_path = link.url.path.rstrip("/") == address.path.rstrip("/") and link.url.hostname == address.hostname
    is_called_next = bool(_NEXT_TEXT.fullmatch(link.text))
    if is_same_path:
        added = set(parse_qsl(link.url.query)) - set(parse_qsl(address.query))
        is_later = any(_PAGING_NAME.fullmatch(name) and value not in ("0", "1") for name, value in added)
        return is_later or (is_called_next and bool(added))
    if not is_called_next:
        return False
    key = _key_within(address, link.url)
    return bool(key) and unquote(key) != link.text.strip().strip("/")  # a folder may be called "next"
