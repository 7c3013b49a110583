"""Asking many sources whether they have changed since they were recorded."""

from collections import defaultdict
from collections.abc import Iterable

from virtualref.errors import ReadError
from virtualref.formats.sidecars import sidecar_problems
from virtualref.formats.traits import traits_of
from virtualref.model.source import Source, Stamp
from virtualref.read import Reader
from virtualref.storage import Storage, urls

# A source's present stamp; an OSError if it is absent or gives no answer; or a ReadError if it has changed.
StampOutcome = Stamp | OSError | ReadError


def ask_sources(sources: Iterable[Source], reader: Reader, storage: Storage) -> dict[Source, StampOutcome]:
    """Return the present stamp of each source, or the error that it gives, in the order of `sources`.

    Remote sources are asked concurrently. A TIFF has changed if its sidecars have.
    """
    reader.forget_sidecars()
    answers: dict[Source, StampOutcome] = {source: source.stamp for source in sources}
    by_url = defaultdict(list)
    for source in answers:
        by_url[source.url].append(source)

    def ask(url: str) -> None:
        """Record the answer of each source at one URL."""
        for source in by_url[url]:
            try:
                answers[source] = reader.current_stamp(source)
            except (OSError, ReadError) as error:
                answers[source] = error.with_traceback(None)

    storage.each(ask, [url for url in by_url if not urls.is_remote(url)])
    storage.each(ask, [url for url in by_url if urls.is_remote(url)])

    # A reader checks only the sidecars of a TIFF whose scan has looked for them.
    unchecked = [
        source for source, answer in answers.items() if _has_unchecked_sidecars(source) and isinstance(answer, Stamp)
    ]
    problems = sidecar_problems({source.url: "" for source in unchecked}, storage)
    return answers | {source: problems[source.url] for source in unchecked if source.url in problems}


def _has_unchecked_sidecars(source: Source) -> bool:
    """Return whether a source was scanned by a release that did not look for its sidecars.

    A copy's own record of a source does not count. It has no digest, and says nothing about sidecars.
    """
    return traits_of(source.format).needs_rescan and bool(source.digest)
