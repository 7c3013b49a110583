"""One file may have several URLs. It keeps the one under which it came first."""

from virtualref.model.source import Stamp
from virtualref.model.stored import Scan
from virtualref.storage import Storage, urls
from virtualref.table.file_table import FileTable


def as_first_spelled(sources: dict[str, Stamp | Scan], table: FileTable, storage: Storage) -> dict[str, Stamp | Scan]:
    """With the URL of each new file in the spelling that the table has, or that came before it.

    A URL that leaves its host or account to the options may stand for one that names it. The globs of version 0.1 gave
    such URLs. The stamp must bear that out.
    """
    doubtful = [url for url in sources if url[0] != "/" and isinstance(sources[url], Stamp) and urls.has_spellings(url)]
    known = table.find(doubtful) if doubtful else {}
    if not (new := [url for url in doubtful if url not in known]):
        return sources
    first = {urls.canonical(url): url for url in table.source_urls() if urls.has_spellings(url)}
    without_server = {url: found for url in new if urls.server(url) and (found := first.get(urls.canonical(url, "")))}
    now = storage.stamps(without_server.values())
    spelled = {url: found for url, found in without_server.items() if now[found] == sources[url]}
    spelled |= {url: first.setdefault(urls.canonical(url), url) for url in new if url not in spelled}
    return {spelled.get(url, url): source for url, source in sources.items()}
