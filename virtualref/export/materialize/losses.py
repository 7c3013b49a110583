"""The rule that no run deletes values from a copy unless their sources can still be read."""

import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from virtualref.adapters.context import ReadContext
from virtualref.errors import ExportError, ReadError, explain
from virtualref.export.materialize.changed_files import ChangedFiles, FileSearch, KnownFiles
from virtualref.export.materialize.comparison import CopyComparison, GroupOpener, LostValue, groups_of
from virtualref.export.materialize.ledger import Slabs
from virtualref.export.materialize.moved_files import MovedFiles
from virtualref.export.materialize.parts import HIDDEN_QUERY, SlabPart, SourceRecord, is_computed, recorded_url
from virtualref.export.materialize.sharding import Shape
from virtualref.export.stamps import ask_sources
from virtualref.formats.recheck import reader_for
from virtualref.model.source import Source, Stamp
from virtualref.model.stored import split_path
from virtualref.model.virtual import VirtualArray
from virtualref.storage import urls
from virtualref.storage.evidence import is_precise, unproven

ALLOW_LOSS = "allow_loss=True (--allow-loss)"
_CHANGED = "has changed since and cannot be shown to have them still"
_UNNAMED = SourceRecord(url="", size=0, token="", checksum="", format="")

# By array, the parts that a run would remove from a copy, in groups that lie close together.
Removed = Mapping[str, Sequence[Sequence[SlabPart]]]


def unnamed_part(start: Shape, stop: Shape) -> SlabPart:
    """Describe a box of a copy that does not say where its values came from."""
    return SlabPart(start, stop, digest="", origins=(_UNNAMED,), is_inline=False)


@dataclass(frozen=True)
class Replacement:
    """A dataset that is about to take the place of the copy at `url`."""

    url: str
    readable: ReadContext
    known: KnownFiles
    slabs: Mapping[str, Slabs]  # by array
    max_memory: int

    def shares_a_source(self, origins: Iterable[SourceRecord]) -> bool:
        """Tell whether the dataset knows any of a copy's sources, by its URL, its checksum or its precise stamp."""
        return any(origin.url in self._known or _identity(origin) in self._identities for origin in origins)

    def check_no_loss(
        self, removed: Removed, old: GroupOpener, *, is_foreign: bool = False, if_unnamed: str = ""
    ) -> None:
        """Raise ExportError if a removed value is neither in a source that can be read, nor in the dataset.

        Parameters
        ----------
        old
            Opens the groups of the copy.
        is_foreign
            Whether the copy seems to be of another dataset. Its values must then be found in this dataset's files.
        if_unnamed
            A further remedy, for values of which the copy does not name the source.
        """
        origins = {origin for groups in removed.values() for parts in groups for origin in _origins_in(parts)}
        if is_foreign:
            causes = dict.fromkeys(origins, "is no source of this dataset, nor is any other source of the copy")
        else:
            causes = self._ask(origins, self._where_it_was)
        causes = {origin: causes[origin] for origin in self._ask(causes, self._where_it_may_have_moved)}
        new = groups_of(self.readable.root, self.readable.reader)
        changed = {origin: self._where_it_was(origin)[0].url for origin, cause in causes.items() if cause == _CHANGED}
        reader = reader_for(self.readable.storage)
        files = ChangedFiles(changed, self._moved.candidates, self.known.open, reader)
        for path in sorted(removed, key=self._is_coordinate):  # a data variable makes the clearer message
            if self._is_computed(path):
                continue
            at_risk = [[part for part in parts if causes.keys() & part.origins] for parts in removed[path]]
            loss = self._find_loss(path, [parts for parts in at_risk if parts], old, new, files)
            if loss is not None:
                origin = next(origin for origin in loss.part.origins if origin in causes)
                cause = _explain(origin, causes[origin], is_foreign, if_unnamed)
                raise self._refusal(path, loss.place, cause)

    def _array(self, path: str) -> VirtualArray | None:
        group, name = split_path(path)
        node = dict(self.readable.root.walk()).get(group)
        return None if node is None else node.arrays.get(name)

    def _is_coordinate(self, path: str) -> bool:
        array = self._array(path)
        return array is not None and array.role != "data"

    def _is_computed(self, path: str) -> bool:
        """Tell whether a format works out a static coordinate, so that other values in a copy are only outdated."""
        array = self._array(path)
        if array is None or array.role == "data" or array.pieces.axes or len(array.pieces) != 1:
            return False
        return is_computed(array.pieces[0].stored)

    def _find_loss(
        self, path: str, at_risk: Sequence[Sequence[SlabPart]], old: GroupOpener, new: GroupOpener, files: ChangedFiles
    ) -> LostValue | None:
        if not at_risk:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):  # of decoding, which are for those who read the values
                comparison = CopyComparison(path, old, new, self.slabs.get(path, {}), self.max_memory)
                search = FileSearch(path, old, files, itertools.chain.from_iterable(at_risk))
                losses = (comparison.find_loss(parts, search) for parts in at_risk)
                return next(filter(None, losses), None)
        except (ReadError, LookupError, TypeError, ValueError, OverflowError, RuntimeError):
            return LostValue(at_risk[0][0], place="")  # what cannot be read is not shown to survive

    def _refusal(self, path: str, place: str, cause: str) -> ExportError:
        example = f", such as that at {place}" if place else ""
        return ExportError(
            f"cannot write {self.url}: that would delete values of {path!r} from it{example}. {cause} "
            f"Nothing was changed. To keep them, choose another path. To delete them, pass {ALLOW_LOSS}."
        )

    @cached_property
    def _known(self) -> dict[str, str]:
        """Map each URL of the dataset, as a ledger spells it, to the real one."""
        return {recorded_url(url): url for url in self.known.urls}

    @cached_property
    def _shown(self) -> set[SourceRecord]:
        """Return the sources whose values the dataset shows."""
        return {origin for slabs in self.slabs.values() for parts in slabs.values() for origin in _origins_in(parts)}

    @cached_property
    def _identities(self) -> set[str | Stamp]:
        return set(filter(None, map(_identity, self._shown)))

    @cached_property
    def _hosts(self) -> set[str]:
        return {urls.origin(url) for url in self.known.urls if urls.is_remote(url)}

    @cached_property
    def _moved(self) -> MovedFiles:
        return MovedFiles(self.known.urls, {origin.url for origin in self._shown}, self.readable.storage)

    def _ask(
        self, origins: Collection[SourceRecord], places: Callable[[SourceRecord], list[Source]]
    ) -> dict[SourceRecord, str]:
        """Return the sources that are in none of their places, each with the reason."""
        storage = self.readable.storage
        candidates = {origin: places(origin) for origin in origins}
        sources = (source for sources in candidates.values() for source in sources)
        answers = ask_sources(sources, reader_for(storage), storage)
        causes = {}
        for origin, sources_of_origin in candidates.items():
            outcomes = [answers[source] for source in sources_of_origin]
            if any(isinstance(outcome, Stamp) for outcome in outcomes):
                continue
            if not outcomes:
                causes[origin] = "this dataset gives no way to reach"
            elif isinstance(outcomes[0], OSError):
                causes[origin] = f"cannot be read ({explain(outcomes[0])})"
            else:
                causes[origin] = _CHANGED
        return causes

    def _where_it_was(self, origin: SourceRecord) -> list[Source]:
        """Return the source as recorded. A ledger cannot send the dataset's credentials to a host of its own choice."""
        url = self._known.get(origin.url)
        if url is None:
            url = origin.url
            if not url or HIDDEN_QUERY in url or (urls.is_remote(url) and urls.origin(url) not in self._hosts):
                return []
        stamp = Stamp(origin.size, origin.token_when_read or origin.token)
        if origin.checksum and not urls.is_remote(url):
            stamp = unproven(stamp)  # another file may have been given the same time, and the checksum is cheap
        return [Source(url, stamp, origin.format, checksum=origin.checksum)]

    def _where_it_may_have_moved(self, origin: SourceRecord) -> list[Source]:
        """Return the dataset's files of the same name, such that only a checksum or a precise stamp can match."""
        if _identity(origin) is None:
            return []
        stamp = Stamp(origin.size, "" if origin.checksum else origin.token_when_read or origin.token)
        return [Source(url, stamp, origin.format, checksum=origin.checksum) for url in self._moved.namesakes(origin)]


def _identity(origin: SourceRecord) -> str | Stamp | None:
    """Return what shows a file under any other URL to be this source: its checksum, or else a precise stamp."""
    stamp = Stamp(origin.size, origin.token_when_read or origin.token)
    return origin.checksum or (stamp if is_precise(origin.url, stamp) else None)


def _origins_in(parts: Iterable[SlabPart]) -> Iterable[SourceRecord]:
    return (origin for part in parts for origin in part.origins)


def _explain(origin: SourceRecord, cause: str, is_foreign: bool, if_unnamed: str) -> str:
    if not origin.url:
        return f"The dataset lacks them, and nothing says from which file they came.{if_unnamed}"
    if is_foreign:
        return f"They came from {origin.url}, which {cause}."
    return f"They came from {origin.url}, which {cause}, so they may exist nowhere else."
