"""The sources of a dataset that is being copied: whether each is still there, and what the copy records of it."""

from collections.abc import Iterable

from virtualref.adapters.context import ReadContext
from virtualref.errors import ReadError
from virtualref.export.materialize.parts import SourceRecord, recorded_url
from virtualref.export.stamps import StampOutcome, ask_sources
from virtualref.model.source import Source, Stamp


class SourceChecker:
    """Asks each source once, and gives all arrays the same record of it.

    `earlier` are the records in the copy that is being updated.
    """

    def __init__(self, readable: ReadContext, earlier: Iterable[SourceRecord] = ()) -> None:
        self._readable = readable
        self._tokens_when_read = {
            origin._replace(token_when_read=""): origin.token_when_read for origin in earlier if origin.token_when_read
        }
        self._origins: dict[Source, SourceRecord] = {}
        self.answers: dict[Source, StampOutcome] = {}

    def ask(self, sources: Iterable[Source]) -> None:
        """Raise ReadError if a source has changed. One that is gone is no obstacle, as long as its shards are kept."""
        new = [source for source in sources if source not in self.answers]
        for source, answer in ask_sources(new, self._readable.reader, self._readable.storage).items():
            if isinstance(answer, ReadError):
                raise answer
            self.answers[source] = answer
            self._origins.pop(source, None)  # it was recorded unasked, for values that the references hold

    def origin(self, source: Source) -> SourceRecord:
        """Return the record of a source."""
        if source not in self._origins:
            self._origins[source] = self._describe(source)
        return self._origins[source]

    def _describe(self, source: Source) -> SourceRecord:
        origin = SourceRecord(
            recorded_url(source.url), source.stamp.size, source.stamp.token, source.checksum, source.format
        )
        answer = self.answers.get(source)
        if not isinstance(answer, Stamp):
            return origin._replace(token_when_read=self._tokens_when_read.get(origin, ""))
        if source.checksum or answer == source.stamp:
            return origin
        return origin._replace(token_when_read=answer.token)
