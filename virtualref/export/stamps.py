"""Asking many sources whether they still are what was recorded."""

from collections import defaultdict
from collections.abc import Iterable

from virtualref.errors import ReadError
from virtualref.model.source import Source, Stamp
from virtualref.read import Reader
from virtualref.storage import Storage, urls

# A source's present stamp; an OSError if it is absent or gives no answer; or a ReadError if it has changed.
Answer = Stamp | OSError | ReadError


def ask_sources(sources: Iterable[Source], reader: Reader, storage: Storage) -> dict[Source, Answer]:
    """Return each source's answer, in the order given. Remote sources are asked concurrently."""
    answers: dict[Source, Answer] = {source: source.stamp for source in sources}
    by_url = defaultdict(list)
    for source in answers:
        by_url[source.url].append(source)

    def ask(url: str) -> None:
        for source in by_url[url]:
            try:
                answers[source] = reader.current_stamp(source)
            except (OSError, ReadError) as error:
                answers[source] = error.with_traceback(None)

    storage.each(ask, [url for url in by_url if not urls.is_remote(url)])
    storage.each(ask, [url for url in by_url if urls.is_remote(url)])
    return answers
