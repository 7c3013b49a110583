"""Guessing which of a dataset's files a source of its copy has become. A guess proves nothing until it is checked."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from functools import cached_property

from virtualref.export.materialize.parts import SourceRecord, recorded_url
from virtualref.model.source import Stamp
from virtualref.storage import Storage, urls

_MOST_GUESSES = 8  # files of each kind that are tried for one source
_MOST_ASKED = 1000  # how many of the latest files that the dataset does not show are asked for their size
_COMPARED_NAMES = 4  # a file's own name, and those of the folders above it


class MovedFiles:
    """A search among a dataset's files for those that a source of its copy may have become.

    Parameters
    ----------
    known_urls
        All the files that the dataset knows.
    shown_urls
        The files whose values the dataset shows, with their URLs as a ledger records them.
    """

    def __init__(self, known_urls: Collection[str], shown_urls: Container[str], storage: Storage) -> None:
        self._known_urls = known_urls
        self._shown_urls = shown_urls
        self._storage = storage

    def namesakes(self, record: SourceRecord) -> list[str]:
        """Return the other files that have a source's name. Those whose folders match too come first."""
        namesakes: dict[str, None] = {}
        for ending in _endings(record.url):
            namesakes |= dict.fromkeys(self._urls_by_ending.get(ending, [])[:_MOST_GUESSES])
        return [url for url in namesakes if url != record.url][:_MOST_GUESSES]

    def candidates(self, record: SourceRecord) -> Iterator[str]:
        """Yield a few URLs to which a source may have moved.

        Files of the same name come first. Then come files of the same size that the dataset takes no values from.
        """
        if not record.url:
            return
        namesakes = self.namesakes(record)
        yield from namesakes
        stamps = self._unshown_by_size.get(record.size, {})
        others = [url for url in stamps if url not in namesakes]
        yield from sorted(others, key=lambda url: stamps[url].token != record.token)[:_MOST_GUESSES]

    @cached_property
    def _urls_by_ending(self) -> dict[tuple[str, ...], list[str]]:
        """The known URLs, by each run of names that their paths end with."""
        by_ending = defaultdict(list)
        for url in self._known_urls:
            for ending in _endings(url):
                by_ending[ending].append(url)
        return by_ending

    @cached_property
    def _unshown_by_size(self) -> dict[int, dict[str, Stamp]]:
        """The present stamps of the files that the dataset does not show, by size and then by URL."""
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
