"""Finding the files of a catalog that URLs, globs and folders name. No storage is asked, so they need not exist."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from virtualref.errors import Remedy, UsageError, Wording
from virtualref.model.chunks import Ints
from virtualref.model.source import Stamp
from virtualref.storage import globs, urls
from virtualref.table.file_table import FileTable

_ANY_STAMP = Stamp(0, "")  # in a listing, a stamp marks an entry as a file and not a folder


def named_files(table: FileTable, patterns: Sequence[str]) -> Ints:
    """Return the ids of the files that some URLs, globs or folders name. Raise UsageError if one of them names none."""
    known = table.urls()
    files = []
    for pattern in patterns:
        named = [file for file, url in enumerate(known) if urls.is_under(url, pattern)]
        if not named:
            matched = match_glob(known, pattern)
            named = [file for file, url in enumerate(known) if url in matched]
        if not named:
            log = Wording.either(python="`Catalog.history`", command="`virtualref log`")
            raise UsageError(
                f"the catalog knows no source {pattern}, so nothing was dropped.",
                code="unknown-file",
                facts={"url": pattern},
                remedies=[Remedy("Check the name against the files that ", log, " lists.")],
            )
        files += named
    return np.unique(np.array(files, np.int64))


def match_glob(known: Sequence[str], pattern: str) -> set[str]:
    """Return those of the given URLs that a glob would give if their files existed.

    The glob does not have to match a URL's query or version, nor its escapes on HTTP.
    """
    urls_by_path: dict[str, list[str]] = defaultdict(list)
    for url in filter(None, known):
        urls_by_path[_as_path(url)].append(url)
        if not url.startswith("/"):
            urls_by_path[_as_path(urls.decoded(url, urls.without_query(url)))].append(url)

    def list_all_below(folder: str, _start: str, _is_recursive: bool) -> dict[str, Stamp]:
        """Answer for the storage: give every known path below a folder."""
        return {path.removeprefix(folder): _ANY_STAMP for path in urls_by_path if path.startswith(folder)}

    matched_paths = globs.expand(_as_path(pattern), list_all_below)
    return {url for path in matched_paths for url in urls_by_path.get(path, ())}


def _as_path(url: str) -> str:
    """Return a URL as names between single slashes. The "::" between the links of a chained URL is a name too."""
    return url.replace("::", "/::/").replace("///", "/").replace("//", "/").lstrip("/")
