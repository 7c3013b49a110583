"""One file may have several URLs. It keeps the one under which it came first."""

from collections.abc import Container

from virtualref.concat.table import FileTable
from virtualref.model.source import Stamp
from virtualref.storage import Storage, urls


def as_first_spelled(
    stamps: dict[str, Stamp], table: FileTable, storage: Storage, *, exempt: Container[str]
) -> dict[str, Stamp]:
    """`stamps`, with each new URL in the spelling that the archive has, or that came before it.

    A URL that leaves its host or account to the options may stand for one that names it. The globs of version 0.1 gave
    such URLs. The stamp must bear that out.
    """
    doubtful = [url for url in stamps if not url.startswith("/") and url not in exempt and urls.has_spellings(url)]
    known = table.find(doubtful) if doubtful else {}
    if not (new := [url for url in doubtful if url not in known]):
        return stamps
    first = {urls.canonical(url): url for url in table.source_urls() if urls.has_spellings(url)}
    without_server = {url: found for url in new if urls.server(url) and (found := first.get(urls.canonical(url, "")))}
    now = storage.stamps(without_server.values())
    spelled = {url: found for url, found in without_server.items() if now[found] == stamps[url]}
    spelled |= {url: first.setdefault(urls.canonical(url), url) for url in new if url not in spelled}
    return {spelled.get(url, url): stamp for url, stamp in stamps.items()}
