"""The rule that no run deletes values from a copy unless their sources can still be read."""

import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from virtualref.adapters.context import ReadContext
from virtualref.errors import ExportError, ReadError, Remedy, explain
from virtualref.export.materialize.changed_files import ChangedFiles, FileSearch, KnownFiles
from virtualref.export.materialize.comparison import CopyComparison, GroupOpener, LostValue, groups_of
from virtualref.export.materialize.ledger import Slabs
from virtualref.export.materialize.moved_files import MovedFiles
from virtualref.export.materialize.parts import HIDDEN_QUERY, SlabPart, SourceRecord, is_computed, recorded_url
from virtualref.export.materialize.sharding import Shape
from virtualref.export.remedies import ALLOW_LOSS
from virtualref.export.stamps import ask_sources
from virtualref.formats.recheck import reader_for
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import split_path
from virtualref.model.virtual import VirtualArray
from virtualref.storage import urls
from virtualref.storage.evidence import is_precise, unproven

# Why a source cannot be relied on. Each reason continues "They came from URL, which ...".
_FOREIGN = "is no source of this dataset, nor is any other source of the copy"
_CHANGED = "has changed since and cannot be shown to have them still"
_UNNAMED = SourceRecord(url="", size=0, token="", checksum="", format="")

# By array, the parts that a run would remove from a copy, in groups that lie close together.
Removed = Mapping[str, Sequence[Sequence[SlabPart]]]


def unnamed_part(start: Shape, stop: Shape) -> SlabPart:
    """Return the part for a box of a copy that does not record where its values came from."""
    return SlabPart(start, stop, digest="", records=(_UNNAMED,), is_inline=False)


@dataclass(frozen=True)
class Replacement:
    """A dataset that is about to take the place of the copy at `url`."""

    url: str
    context: ReadContext
    known: KnownFiles
    slabs: Mapping[str, Slabs]  # the dataset's slabs, by array
    max_memory: int

    def shares_a_source(self, records: Iterable[SourceRecord]) -> bool:
        """Return whether the dataset knows any of a copy's sources, by its URL, its checksum or its precise stamp."""
        return any(record.url in self._real_urls or _identity(record) in self._identities for record in records)

    def check_no_loss(
        self, removed: Removed, old: GroupOpener, *, is_foreign: bool = False, unnamed_remedies: Sequence[Remedy] = ()
    ) -> None:
        """Raise ExportError if a removed value is neither in a source that can be read, nor in the dataset.

        Parameters
        ----------
        removed
            The parts that would be removed from the copy.
        old
            Opens the groups of the copy.
        is_foreign
            Whether the copy seems to be of another dataset. Its values must then be found in this dataset's files.
        unnamed_remedies
            Further remedies for values whose source the copy does not name.
        """
        records: set[SourceRecord] = set()
        for parts in itertools.chain.from_iterable(removed.values()):
            records.update(_records_in(parts))
        if is_foreign:
            reasons = dict.fromkeys(records, _FOREIGN)
        else:
            reasons = self._find_unavailable(records, self._where_it_was)
        not_moved = self._find_unavailable(reasons, self._where_it_may_have_moved)
        reasons = {record: reasons[record] for record in not_moved}

        new = groups_of(self.context.root, self.context.reader)
        changed = {
            record: self._where_it_was(record)[0].url for record, reason in reasons.items() if reason == _CHANGED
        }
        files = ChangedFiles(changed, self._moved.candidates, self.known.open, reader_for(self.context.storage))
        for path in sorted(removed, key=self._is_coordinate):  # a data variable makes the clearer message
            if self._is_computed(path):
                continue
            at_risk = []
            for parts in removed[path]:
                if unbacked := [part for part in parts if reasons.keys() & part.records]:
                    at_risk.append(unbacked)
            loss = self._find_loss(path, at_risk, old, new, files)
            if loss is not None:
                record = next(record for record in loss.part.records if record in reasons)
                raise self._loss_error(path, loss, record, reasons[record], unnamed_remedies)

    def _find_array(self, path: str) -> VirtualArray | None:
        """Return the dataset's array at a path, or None if it has no such array."""
        group, name = split_path(path)
        node = dict(self.context.root.walk()).get(group)
        return None if node is None else node.arrays.get(name)

    def _is_coordinate(self, path: str) -> bool:
        """Return whether the dataset has an array at a path that is not a data variable."""
        array = self._find_array(path)
        return array is not None and array.role != "data"

    def _is_computed(self, path: str) -> bool:
        """Return whether an array is a static coordinate that its format computes.

        Other values of such a coordinate in a copy are merely outdated.
        """
        array = self._find_array(path)
        if array is None or array.role == "data" or array.pieces.axes or len(array.pieces) != 1:
            return False
        return is_computed(array.pieces[0].stored)

    def _find_loss(
        self, path: str, at_risk: Sequence[Sequence[SlabPart]], old: GroupOpener, new: GroupOpener, files: ChangedFiles
    ) -> LostValue | None:
        """Return the first value in the given parts of an array that would be lost, or None if all survive."""
        if not at_risk:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):  # warnings about decoding are for those who read the values
                comparison = CopyComparison(path, old, new, self.slabs.get(path, {}), self.max_memory)
                search = FileSearch(path, old, files, itertools.chain.from_iterable(at_risk))
                losses = (comparison.find_loss(parts, search) for parts in at_risk)
                return next(filter(None, losses), None)
        except (ReadError, LookupError, TypeError, ValueError, OverflowError, RuntimeError):
            return LostValue(at_risk[0][0], place="")  # what cannot be read is not shown to survive

    def _loss_error(
        self, path: str, loss: LostValue, record: SourceRecord, reason: str, unnamed_remedies: Sequence[Remedy]
    ) -> ExportError:
        """Return the error for values that would be lost, because their source is unavailable for `reason`."""
        facts = {"destination": self.url, "variable": path}
        remedies = [
            Remedy("To keep the values, choose another path."),
            Remedy("To delete them, pass ", ALLOW_LOSS, ".", loses=True),
        ]
        if not record.url:
            detail = "The dataset does not have them, and nothing says from which file they came."
            remedies = [*unnamed_remedies, *remedies]
        else:
            facts["url"] = record.url
            consequence = "" if reason == _FOREIGN else ", so they may exist nowhere else"
            detail = f"They came from {record.url}, which {reason}{consequence}."
        example = f", such as that at {loss.place}" if loss.place else ""
        return ExportError(
            f"cannot write {self.url}: that would delete values of {path!r} from it{example}. Nothing was changed.",
            code="would-lose-data",
            facts=facts,
            details=[detail],
            remedies=remedies,
        )

    @cached_property
    def _real_urls(self) -> dict[str, str]:
        """The real URL of each of the dataset's files, by the URL that a ledger records for it."""
        return {recorded_url(url): url for url in self.known.urls}

    @cached_property
    def _shown_records(self) -> set[SourceRecord]:
        """The sources whose values the dataset shows."""
        return {record for slabs in self.slabs.values() for parts in slabs.values() for record in _records_in(parts)}

    @cached_property
    def _identities(self) -> set[str | Stamp]:
        """The checksums and precise stamps of the sources whose values the dataset shows."""
        return set(filter(None, map(_identity, self._shown_records)))

    @cached_property
    def _hosts(self) -> set[str]:
        """The remote hosts from which the dataset reads."""
        return {urls.origin(url) for url in self.known.urls if urls.is_remote(url)}

    @cached_property
    def _moved(self) -> MovedFiles:
        """The search among the dataset's files for sources that have moved."""
        return MovedFiles(self.known.urls, {record.url for record in self._shown_records}, self.context.storage)

    def _find_unavailable(
        self, records: Collection[SourceRecord], places: Callable[[SourceRecord], list[Source]]
    ) -> dict[SourceRecord, str]:
        """Return the sources that are unchanged in none of their `places`, each with the reason."""
        storage = self.context.storage
        candidates = {record: places(record) for record in records}
        sources = (source for sources in candidates.values() for source in sources)
        answers = ask_sources(sources, reader_for(storage), storage)
        reasons = {}
        for record, possible_sources in candidates.items():
            outcomes = [answers[source] for source in possible_sources]
            if any(isinstance(outcome, Stamp) for outcome in outcomes):
                continue
            if not outcomes:
                reasons[record] = "this dataset gives no way to reach"
            elif isinstance(outcomes[0], OSError):
                reasons[record] = f"cannot be read ({explain(outcomes[0])})"
            else:
                reasons[record] = _CHANGED
        return reasons

    def _where_it_was(self, record: SourceRecord) -> list[Source]:
        """Return a list with the source at its recorded URL, or an empty list if it must not be asked.

        A ledger must not be able to send the dataset's credentials to a host of its own choice.
        """
        url = self._real_urls.get(record.url)
        if url is None:
            url = record.url
            is_on_unknown_host = urls.is_remote(url) and urls.origin(url) not in self._hosts
            if not url or HIDDEN_QUERY in url or is_on_unknown_host:
                return []
        stamp = record.latest_stamp
        if record.checksum and not urls.is_remote(url):
            stamp = unproven(stamp)  # another file may have been given the same time, and the checksum is cheap
        return [Source(url, stamp, record.format, checksum=record.checksum)]

    def _where_it_may_have_moved(self, record: SourceRecord) -> list[Source]:
        """Return the dataset's files of the same name, such that only a checksum or a precise stamp can match."""
        if _identity(record) is None:
            return []
        token = "" if record.checksum else record.latest_stamp.token
        stamp = Stamp(record.size, token)
        return [Source(url, stamp, record.format, checksum=record.checksum) for url in self._moved.namesakes(record)]


def _identity(record: SourceRecord) -> str | Stamp | None:
    """Return what identifies a source under any URL: its checksum, or else a precise stamp, or else None."""
    if record.checksum:
        return record.checksum
    stamp = record.latest_stamp
    return stamp if is_precise(record.url, stamp) else None


def _records_in(parts: Iterable[SlabPart]) -> Iterable[SourceRecord]:
    """Return the sources of the given parts. A source of several parts is given several times."""
    return (record for part in parts for record in part.records)
