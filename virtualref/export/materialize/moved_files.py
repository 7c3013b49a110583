"""Guessing which of a dataset's files a source of its copy has become. A guess proves nothing until it is checked."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from functools import cached_property

from virtualref.export.materialize.parts import SourceRecord, recorded_url
from virtualref.model.source import Stamp
from virtualref.storage import Storage, urls

_MOST_GUESSES = 8  # files of each kind that are tried for one source
_MOST_ASKED = 1000  # of the files that the dataset no longer shows, the latest that are asked for their size
_COMPARED_NAMES = 4  # a file's own, and those of the folders above it


class MovedFiles:
    """Finds candidates among `known_urls`. The dataset shows the files of `shown_urls`, as a ledger spells those."""

    def __init__(self, known_urls: Collection[str], shown_urls: Container[str], storage: Storage) -> None:
        self._known_urls = known_urls
        self._shown_urls = shown_urls
        self._storage = storage

    def namesakes(self, origin: SourceRecord) -> list[str]:
        """Return the other files of a source's name, first those whose folders have its folders' names too."""
        namesakes: dict[str, None] = {}
        for ending in _endings(origin.url):
            namesakes |= dict.fromkeys(self._urls_by_ending.get(ending, [])[:_MOST_GUESSES])
        return [url for url in namesakes if url != origin.url][:_MOST_GUESSES]

    def candidates(self, origin: SourceRecord) -> Iterator[str]:
        """Yield a source's namesakes, and then the files of its size that are out of view, as it may be renamed."""
        if not origin.url:
            return
        namesakes = self.namesakes(origin)
        yield from namesakes
        stamps = self._unshown_by_size.get(origin.size, {})
        others = [url for url in stamps if url not in namesakes]
        yield from sorted(others, key=lambda url: stamps[url].token != origin.token)[:_MOST_GUESSES]

    @cached_property
    def _urls_by_ending(self) -> dict[tuple[str, ...], list[str]]:
        by_ending = defaultdict(list)
        for url in self._known_urls:
            for ending in _endings(url):
                by_ending[ending].append(url)
        return by_ending

    @cached_property
    def _unshown_by_size(self) -> dict[int, dict[str, Stamp]]:
        unshown = [url for url in self._known_urls if url and recorded_url(url) not in self._shown_urls]
        by_size: dict[int, dict[str, Stamp]] = defaultdict(dict)
        for url, stamp in self._storage.stamps(unshown[-_MOST_ASKED:]).items():
            if isinstance(stamp, Stamp):
                by_size[stamp.size][url] = stamp
        return by_size


def _endings(url: str) -> list[tuple[str, ...]]:
    """Return the last few names of a URL's path, from the longest such ending to the file's name alone."""
    names = [*urls.without_query(url).split("/")[-_COMPARED_NAMES:-1], urls.file_name(url)]
    return [tuple(names[start:]) for start in range(len(names))]
