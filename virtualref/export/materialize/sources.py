"""The sources of a dataset that is being copied: whether each is still there, and what the copy records of it."""

from collections.abc import Iterable

from virtualref.adapters.context import ReadContext
from virtualref.errors import ReadError
from virtualref.export.materialize.parts import SourceRecord, recorded_url
from virtualref.export.stamps import StampOutcome, ask_sources
from virtualref.model.source import Source, Stamp


class SourceRecorder:
    """A cache of what the sources answer, so that each is asked once and all arrays get the same record of it.

    `earlier` has the records in the copy that is being updated.
    """

    def __init__(self, context: ReadContext, earlier: Iterable[SourceRecord] = ()) -> None:
        self._context = context
        self._tokens_when_read = {
            record._replace(token_when_read=""): record.token_when_read for record in earlier if record.token_when_read
        }
        self._records: dict[Source, SourceRecord] = {}
        self.answers: dict[Source, StampOutcome] = {}

    def ask(self, sources: Iterable[Source]) -> None:
        """Ask for the stamps of sources, and raise ReadError if any has changed.

        A source that is gone is no obstacle, as long as its shards are kept.
        """
        unasked = [source for source in sources if source not in self.answers]
        for source, answer in ask_sources(unasked, self._context.reader, self._context.storage).items():
            if isinstance(answer, ReadError):
                raise answer
            self.answers[source] = answer
            self._records.pop(source, None)  # it was recorded unasked, for values that the references hold

    def record(self, source: Source) -> SourceRecord:
        """Return the record that the copy keeps of a source."""
        if source not in self._records:
            self._records[source] = self._make_record(source)
        return self._records[source]

    def _make_record(self, source: Source) -> SourceRecord:
        """Make the record of a source. If the source has not answered, what the copy knew of it is kept."""
        record = SourceRecord(
            url=recorded_url(source.url),
            size=source.stamp.size,
            token=source.stamp.token,
            checksum=source.checksum,
            format=source.format,
        )
        answer = self.answers.get(source)
        if not isinstance(answer, Stamp):
            return record._replace(token_when_read=self._tokens_when_read.get(record, ""))
        if source.checksum or answer == source.stamp:
            return record
        return record._replace(token_when_read=answer.token)
