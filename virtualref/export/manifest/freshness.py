"""Checking that the references of an export are not already out of date."""

from collections.abc import Mapping
from dataclasses import replace

from virtualref.adapters.context import ReadContext
from virtualref.errors import ExportError, ReadError, Remedy, Wording, code_of, explain, remedies_of
from virtualref.export.manifest.choice import Export
from virtualref.export.remedies import STORAGE_OPTIONS
from virtualref.export.stamps import StampOutcome, ask_sources
from virtualref.model.source import Source, Stamp
from virtualref.storage import urls


def check_fresh(export: Export, context: ReadContext) -> dict[Source, Stamp]:
    """Check that an export's sources have not changed, and return the present stamps of those that are there.

    An absent source passes, because a reader of the export then gets an error and no value. A remapped source is asked
    at both of its URLs. It need not answer at the new URL, which may exist only for that reader.

    Raises
    ------
    StaleSourceError
        If a source has changed.
    ExportError
        If the storage does not say whether a source has changed.
    """
    sources = dict.fromkeys(source for plan in export.plans.values() for source in plan.sources)
    remapped = [source for source in sources if _is_remapped(source, context)]
    _ask_unchanged(_before_remapping(remapped, context), context)
    for source in _on_silent_hosts(remapped, context):
        del sources[source]
    stamps = {}
    for source, answer in _ask_unchanged(list(sources), context).items():
        if isinstance(answer, Stamp):
            stamps[source] = answer
        elif not isinstance(answer, FileNotFoundError) and not _is_remapped(source, context):
            raise ExportError(
                Wording(f"cannot export: it needs the present stamp of {source.url}, but ", explain(answer), "."),
                code=code_of(answer, "storage-failed"),
                facts={"url": source.url},
                remedies=[*remedies_of(answer), Remedy("Check ", STORAGE_OPTIONS, ", or try again later.")],
            ) from answer
    return stamps


def _is_remapped(source: Source, context: ReadContext) -> bool:
    """Return whether a source's URL comes from the user's `remap`. Only a catalog's sources record that."""
    return source.is_remapped or any(urls.is_under(source.url, new) for _, new in context.remap)


def _ask_unchanged(sources: list[Source], context: ReadContext) -> Mapping[Source, StampOutcome]:
    """Return what each source answers when asked for its stamp. Raise ReadError if any has changed."""
    answers = ask_sources(sources, context.reader, context.storage)
    for answer in answers.values():
        if isinstance(answer, ReadError):
            raise answer.replace(cause=Wording("cannot export: ", answer.cause)) from answer
    return answers


def _before_remapping(sources: list[Source], context: ReadContext) -> list[Source]:
    """Return the remapped sources of a catalog as it has recorded them."""
    backwards = {new: old for old, new in context.remap}
    originals = ((source, urls.remap(source.url, backwards)) for source in sources if source.is_remapped)
    return [replace(source, url=url, is_remapped=False) for source, url in originals if url != source.url]


def _on_silent_hosts(sources: list[Source], context: ReadContext) -> list[Source]:
    """Return the remote sources whose host fails to answer for a sample file.

    Asking for each of the other files would take as long to fail.
    """
    remote = [source for source in sources if urls.is_remote(source.url)]
    samples = {urls.origin(source.url): source.url for source in remote}
    outcomes = context.storage.stamps(samples.values())
    silent = {host for host, url in samples.items() if not isinstance(outcomes[url], Stamp | FileNotFoundError)}
    return [source for source in remote if urls.origin(source.url) in silent]
