"""Not exporting references that are already out of date."""

from collections.abc import Mapping
from dataclasses import replace

from virtualref.adapters.context import ReadContext
from virtualref.errors import ExportError, ReadError, explain
from virtualref.export.manifest.choice import Export
from virtualref.export.stamps import StampOutcome, ask_sources
from virtualref.model.source import Source, Stamp
from virtualref.storage import urls


def check_fresh(export: Export, readable: ReadContext) -> dict[Source, Stamp]:
    """Raise StaleSourceError if a source has changed, and ExportError if its storage does not say.

    An absent source passes, since a reader of the export then gets an error and no value. A remapped one is asked at
    both of its URLs. It need not answer at the new one, which may exist only for that reader.

    Returns
    -------
    The present stamps of the sources that are there.
    """
    sources = dict.fromkeys(source for plan in export.plans.values() for source in plan.sources)
    remapped = [source for source in sources if _is_remapped(source, readable)]
    _ask(_before_remapping(remapped, readable), readable)
    for source in _on_silent_hosts(remapped, readable):
        del sources[source]
    stamps = {}
    for source, answer in _ask(list(sources), readable).items():
        if isinstance(answer, Stamp):
            stamps[source] = answer
        elif not isinstance(answer, FileNotFoundError) and not _is_remapped(source, readable):
            raise ExportError(
                f"cannot export: it needs the present stamp of {source.url}, but {explain(answer)}. "
                "Check storage_options, or try again later."
            ) from answer
    return stamps


def _is_remapped(source: Source, readable: ReadContext) -> bool:
    """Tell whether a source's URL is the user's. Only those of a catalog say so themselves."""
    return source.is_remapped or any(urls.is_under(source.url, new) for _, new in readable.remap)


def _ask(sources: list[Source], readable: ReadContext) -> Mapping[Source, StampOutcome]:
    answers = ask_sources(sources, readable.reader, readable.storage)
    for answer in answers.values():
        if isinstance(answer, ReadError):
            raise type(answer)(f"cannot export: {answer}") from answer
    return answers


def _before_remapping(sources: list[Source], readable: ReadContext) -> list[Source]:
    """Return the remapped sources of a catalog as it has recorded them."""
    backwards = {new: old for old, new in readable.remap}
    originals = ((source, urls.remap(source.url, backwards)) for source in sources if source.is_remapped)
    return [replace(source, url=url, is_remapped=False) for source, url in originals if url != source.url]


def _on_silent_hosts(sources: list[Source], readable: ReadContext) -> list[Source]:
    """Return the remote sources whose host fails for one of them. Each of the others would take as long to fail."""
    remote = [source for source in sources if urls.is_remote(source.url)]
    samples = {urls.origin(source.url): source.url for source in remote}
    outcomes = readable.storage.stamps(samples.values())
    silent = {host for host, url in samples.items() if not isinstance(outcomes[url], Stamp | FileNotFoundError)}
    return [source for source in remote if urls.origin(source.url) in silent]
