"""Recognising a known file under another form of its URL. A file keeps the URL under which it came first."""

from virtualref.model.source import Stamp
from virtualref.model.stored import Scan
from virtualref.storage import Storage, urls
from virtualref.table.file_table import FileTable


def use_known_urls(sources: dict[str, Stamp | Scan], table: FileTable, storage: Storage) -> dict[str, Stamp | Scan]:
    """Return the sources with each new URL in the form that the table has for that file, or that an earlier source has.

    A recorded URL that leaves its host or account to the storage options may stand for one that names it. The globs of
    version 0.1 recorded such URLs. The two count as one file only if they have the same stamp.
    """
    ambiguous = [
        url
        for url, source in sources.items()
        if url[0] != "/" and isinstance(source, Stamp) and urls.has_spellings(url)
    ]
    if not ambiguous:
        return sources
    known = table.find(ambiguous)
    new_urls = [url for url in ambiguous if url not in known]
    if not new_urls:
        return sources
    first_forms = {urls.canonical(url): url for url in table.source_urls() if urls.has_spellings(url)}

    without_server = {}  # by new URL, a recorded URL that differs from it only in naming no server
    for url in filter(urls.server, new_urls):
        recorded = first_forms.get(urls.canonical(url, ""))
        if recorded:
            without_server[url] = recorded
    stamps = storage.stamps(without_server.values())
    chosen = {url: recorded for url, recorded in without_server.items() if stamps[recorded] == sources[url]}
    for url in new_urls:
        if url not in chosen:
            chosen[url] = first_forms.setdefault(urls.canonical(url), url)
    return {chosen.get(url, url): source for url, source in sources.items()}
