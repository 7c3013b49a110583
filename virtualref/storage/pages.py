"""A folder's web page as a listing."""

import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from virtualref.model.source import Stamp
from virtualref.storage.stamps import UNKNOWN


class _Links(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.base, self.found = url, list[str]()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        href = (dict(attrs).get("href") or "").strip()
        if tag == "base":
            self.base = urljoin(self.base, href)
        elif tag == "a":
            self.found.append(urljoin(self.base, href))

    def handle_data(self, data: str) -> None:
        self.found += re.findall(r"""https?://[^\s"'<>]+""", data)


def page_entries(text: str, url: str) -> dict[str, Stamp | None]:
    """What the page at `url` links to within its own folder, spelled as it is there. None marks a folder.

    >>> list(page_entries('<a href="?C=N">Name</a><a href=../>Up</a><a href="./a%20b.nc">', "http://h/in/"))
    ['a%20b.nc']
    """
    links, own = _Links(url), urlsplit(url)
    links.feed(text)
    links.close()
    folder = own.path.split("/")[:-1]
    entries: dict[str, Stamp | None] = {}
    for link in map(urlsplit, links.found):
        parts = link.path.split("/")
        is_inside = link.hostname == own.hostname and [*map(unquote, parts[: len(folder)])] == [*map(unquote, folder)]
        if is_inside and (key := "/".join(parts[len(folder) :]).strip("/")) and not {".", ".."} & set(parts):
            key = key.replace("::", "%3A%3A")  # or else it would chain to whatever URL the page likes
            entries[key] = UNKNOWN if parts[-1] and entries.get(key, UNKNOWN) else None
    return entries
