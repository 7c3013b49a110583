"""One append: find the sources, pass over those that the ledger knows, scan the rest, and admit them."""

import logging
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from virtualref.concat.append.arrival import Incoming, arrivals_of
from virtualref.concat.append.moves import find_moves
from virtualref.concat.append.sources import adds_to_row, check_same_group, of_group, one_of, unlike_its_import
from virtualref.concat.append.spellings import as_first_spelled
from virtualref.concat.append.update import Admission, admit
from virtualref.concat.assemble import first_files
from virtualref.concat.segment import FileRecord
from virtualref.concat.settings import OnConflict, Settings, check_choice
from virtualref.concat.table import FileTable
from virtualref.concat.template import Template
from virtualref.errors import CombineError, ScanError, VirtualRefError, explain, redact
from virtualref.formats import ScanOptions, reader_for
from virtualref.formats.discovery import find_sources, names_references
from virtualref.formats.imported import IMPORTED
from virtualref.formats.pool import Outcome, Progress, scan_files
from virtualref.model.source import Stamp
from virtualref.model.stored import is_named
from virtualref.storage import Storage, urls

logger = logging.getLogger(__name__)

Provider = Callable[[Settings], Iterable[Incoming]]  # references that exist already, as one scan for each file


@dataclass(frozen=True, slots=True)
class AppendResult:
    """What an append did with each source. A URL is in exactly one of the lists, or in `rejected`.

    Attributes
    ----------
    version
        The catalog's version afterwards; None if there is still no catalog.
    added
        New files.
    replaced
        Files that changed, or that took a label from another file.
    moved
        Known files under a new URL.
    unchanged
        Known files. Without `force`, they were not opened.
    skipped
        Files whose labels other files keep.
    waiting
        Files younger than `min_age`.
    rejected
        Files that were refused, each with its error. They are tried again next time.
    """

    version: int | None = None
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    rejected: dict[str, VirtualRefError] = field(default_factory=dict)

    def changes(self) -> dict[str, list[str]]:
        """The lists that make a new version."""
        return {name: many for name in ("added", "replaced", "moved", "skipped") if (many := getattr(self, name))}


@dataclass(eq=False)
class Intake:
    """The sources of one call. It keeps its scans, so that a writer who lost a race can apply them again."""

    items: Sequence[str | Provider]  # normalised names, or references
    storage: Storage
    open_references: Callable[[str], Provider]
    on_conflict: OnConflict = "error"
    workers: int | None = None
    executor: Executor | None = None
    min_age: float = 0
    force: bool = False
    progress: Progress | None = None
    storable: bool = False  # whether the URLs will be written to a catalog
    _scans: dict[str, Incoming] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("on_conflict", self.on_conflict, ("error", "skip", "replace"))

    def apply(self, table: FileTable, *, must_match: bool) -> tuple[FileTable, AppendResult]:
        """The archive with whatever can go in. With `must_match`, a glob that matches nothing is an error."""
        settings, result = table.settings, AppendResult()
        stamps, provided = self._find(settings, result, must_match)
        stamps = as_first_spelled(stamps, table, self.storage, exempt=provided)
        known = table.find(stamps)
        recorded = dict(zip(known, table.stamps(np.array(list(known.values()), np.int64)), strict=True))
        self._vet(table, known, recorded, stamps, provided, result)
        wanted = self._sort_out(stamps, recorded, provided, result)
        options = {url: _scan_options(table, known.get(url)) for url in wanted if url not in provided}
        incoming = self._scan(options, stamps, result) | provided
        reader = reader_for(self.storage)
        arrivals, unfit = arrivals_of([incoming[url] for url in wanted if url in incoming], table, reader)
        result.rejected.update(unfit)
        for arrival in arrivals if not self.force else ():
            if arrival.url in known and (error := unlike_its_import(table, known[arrival.url], arrival)):
                result.rejected[arrival.url] = error
        arrivals = [arrival for arrival in arrivals if arrival.url not in result.rejected]
        moves = find_moves(table, arrivals, stamps, self.storage)
        admission = admit(table, arrivals, self.on_conflict, reader, moves=moves, force=self.force)
        if admission.added:
            _warn_of_unknown_names(admission.table)
        same = _as_before(table, admission, known) if self.force else set()
        order = {url: number for number, url in enumerate(stamps)}
        rejected = sorted((result.rejected | admission.rejected).items(), key=lambda item: order.get(item[0], -1))
        return admission.table, replace(
            result,
            added=admission.added,
            replaced=[url for url in admission.replaced if url not in same],
            moved=admission.moved,
            unchanged=[*result.unchanged, *sorted(same, key=order.__getitem__)],
            skipped=[url for url in admission.skipped if url not in same],
            rejected={redact(url) if self.storable else url: error for url, error in rejected},
        )

    def _vet(
        self,
        table: FileTable,
        known: Mapping[str, int],
        recorded: dict[str, Stamp],
        stamps: dict[str, Stamp],
        provided: dict[str, Incoming],
        result: AppendResult,
    ) -> None:
        """Take out the ready-made scans that must not displace what the archive has: old ones, and other parts."""
        may_displace = self.on_conflict == "replace" and len(table) > 0
        doubtful = [url for url in provided if url in known or may_displace]
        now = self.storage.stamps(url for url in doubtful if stamps[url] != recorded.get(url))
        for url in doubtful:
            scan, stamp = provided[url].scan, now.get(url, stamps[url])
            try:
                if url in known and not self.force and adds_to_row(table, known[url], scan):
                    del recorded[url]
                if url not in known and isinstance(stamp, FileNotFoundError):
                    raise ScanError(f"cannot add {url} with on_conflict='replace': it no longer exists. Leave it out.")
            except (CombineError, ScanError) as error:
                result.rejected[url] = error
                del stamps[url], provided[url]
                continue
            # Imported references are stamped at import, so they cannot vouch for a file that is known already.
            is_old = stamp != scan.source.stamp and (url in known or isinstance(stamp, Stamp))
            if is_old or (url in known and scan.source.format == IMPORTED):
                stamps[url] = stamp if isinstance(stamp, Stamp) else recorded.get(url, stamps[url])
                del provided[url]

    def _sort_out(
        self, stamps: dict[str, Stamp], recorded: dict[str, Stamp], provided: Container[str], result: AppendResult
    ) -> list[str]:
        """The URLs to consider. The others go into `result`."""
        wanted = []
        for url, stamp in stamps.items():
            if recorded.get(url) == stamp and not self.force:
                result.unchanged.append(url)
            elif self.storable and urls.holds_secret(url):
                result.rejected[url] = ScanError(f"{url} holds a secret, which no catalog stores. {urls.SECRET_ADVICE}")
            elif url not in provided and self.min_age > 0 and stamp.modified is None:
                result.rejected[url] = ScanError(
                    f"cannot tell whether {url} is older than min_age: its storage gives no modification time. "
                    "Have the producer publish only finished files, and leave min_age (--min-age) out."
                )
            elif url not in provided and self._is_young(stamp):
                result.waiting.append(url)
            else:
                wanted.append(url)
        return wanted

    def survey(self, settings: Settings) -> tuple[list[Incoming], dict[str, VirtualRefError]]:
        """The scans of all sources in the order given, and the errors of those that have none."""
        result = AppendResult()
        stamps, provided = self._find(settings, result, must_match=True)
        options = {url: settings.scan_options for url in stamps if url not in provided}
        found = self._scan(options, stamps, result) | provided
        return [found[url] for url in stamps if url in found], result.rejected

    def _find(
        self, settings: Settings, result: AppendResult, must_match: bool
    ) -> tuple[dict[str, Stamp], dict[str, Incoming]]:
        """Each source's stamp, in the order given, and the scans of those that came as references."""
        listings = iter(find_sources([item for item in self.items if isinstance(item, str)], self.storage))
        stamps: dict[str, Stamp] = {}
        provided: dict[str, Incoming] = {}
        group = settings.group or ""

        def take(provider: Provider) -> None:
            taken, blank = {}, Template()  # `taken` is kept apart, so that a failure leaves nothing behind
            for incoming in provider(settings):
                url = incoming.scan.source.url
                if (scan := of_group(incoming.scan, group)) is not incoming.scan:  # its origin's paths no longer apply
                    incoming = replace(incoming, scan=scan, origin=incoming.origin and blank)
                if url in provided:
                    taken[url] = one_of(provided[url], incoming, settings, self.storage)
                elif url in stamps:  # the file itself has all that any scan of it has
                    check_same_group(url, group, incoming.scan.group)
                else:
                    taken[url] = incoming
            provided.update(taken)
            stamps.update({url: incoming.scan.source.stamp for url, incoming in taken.items()})

        for item in self.items:
            if not isinstance(item, str):
                try:
                    take(item)
                except VirtualRefError as error:
                    result.rejected[str(item)] = error
                continue
            listing = next(listings)
            if must_match and not listing:
                raise ScanError(
                    f"{item} matches no file. Check the path; a glob such as 'incoming/*.nc' needs its quotes."
                )
            for url, stamp in listing.items():
                try:
                    if names_references(url):
                        take(self.open_references(url))
                    elif isinstance(stamp, OSError):
                        raise ScanError(f"cannot scan {url}: {explain(stamp)}. Check the path and storage_options.")
                    else:
                        stamps[url] = stamp
                        if url in provided:
                            check_same_group(url, provided.pop(url).scan.group, group)
                except VirtualRefError as error:
                    stamps.pop(url, None)
                    provided.pop(url, None)
                    result.rejected[url] = error
        return stamps, provided

    def _is_young(self, stamp: Stamp) -> bool:
        return self.min_age > 0 and stamp.modified is not None and time.time() - stamp.modified < self.min_age

    def _scan(
        self, many: Mapping[str, ScanOptions], stamps: dict[str, Stamp], result: AppendResult
    ) -> dict[str, Incoming]:
        batches: dict[ScanOptions, list[str]] = {options: [] for options in many.values()}
        for url, options in many.items():
            source = self._scans[url].scan.source if url in self._scans else None
            if source is None or (source.stamp, source.scope) != (stamps[url], options.scope):
                batches[options].append(url)
        scan = partial(scan_files, workers=self.workers, executor=self.executor, progress=self.progress)
        outcomes: dict[str, Outcome] = {}
        for options, batch in batches.items() or [(ScanOptions(), [])]:  # so that wrong options always show
            outcomes |= scan(batch, self.storage, options)
        for url, outcome in outcomes.items():
            self._scans.pop(url, None)
            if isinstance(outcome, ScanError):
                result.rejected[url] = outcome
            elif outcome.source.stamp != stamps[url] and self._is_young(outcome.source.stamp):
                result.waiting.append(url)
            else:
                self._scans[url] = Incoming(outcome)
        return {url: self._scans[url] for url in many if url in self._scans}


def _scan_options(table: FileTable, file: int | None) -> ScanOptions:
    """A file that came as references keeps the group that they had."""
    options = table.settings.scan_options
    if file is None:
        return options
    return options._replace(scope=options.scope._replace(group=table.group_of(table.schema(table.schemas[file]))))


def _as_before(before: FileTable, admission: Admission, known: dict[str, int]) -> set[str]:
    """The known files whose reconsidering came to the same result."""

    def essence(record: FileRecord) -> tuple[object, ...]:
        entry = record.entry
        return entry.source, entry.schema_data, record.ranks.tolist(), [keys.tolist() for keys in record.keys]

    ids = np.array([known[url] for url in (*admission.replaced, *admission.skipped) if url in known], np.int64)
    pairs = zip(before.records(ids, tables=False), admission.table.records(ids, tables=False), strict=True)
    return {new.entry.source.url for old, new in pairs if essence(old) == essence(new)}


def _warn_of_unknown_names(table: FileTable) -> None:
    """A name that no file has may be a typo, or a variable that is yet to come."""
    settings = table.settings
    if not (settings.expand or settings.identical or settings.ragged):
        return
    variables = [item for number in first_files(table, table.active) for item in table.schema(number).variables.items()]
    paths, dims = {path for path, _ in variables}, {dim for _, variable in variables for dim in variable.dims}
    for option, known in (("expand", paths), ("identical", paths), ("ragged", dims)):
        for name in settings[option]:
            if not any(is_named(path, (name,)) for path in known):
                logger.warning("%s names %r, which no file has so far; they have %s", option, name, sorted(known)[:20])
