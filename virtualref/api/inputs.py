"""From whatever a user passes as sources to what an append takes."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from virtualref.api.dataset_sources import CombinedDatasetSource, DatasetSource, ImportedDatasetSource
from virtualref.api.loading import import_dict, load_dataset_source
from virtualref.api.trust import Access
from virtualref.errors import CombineError, ScanError, UsageError, VirtualRefError, explain, redact
from virtualref.formats.format import ScanOptions
from virtualref.formats.pool import ScanOutcome, scan_files
from virtualref.formats.preparation import STEPS
from virtualref.formats.scan import narrow
from virtualref.kerchunk.check import present_ages
from virtualref.model.stored import Scan
from virtualref.sources.discovery import ListedStamps, deeper_glob, find_sources, names_references
from virtualref.storage import urls
from virtualref.storage.access import Storage
from virtualref.table.file_table import FileTable
from virtualref.table.keywords import LISTS, CombineOptions, OnConflict, parse_names
from virtualref.table.settings import Settings
from virtualref.update.append import append
from virtualref.update.configure import Rescans, configure
from virtualref.update.conflicts.mentions import Mention
from virtualref.update.imports.records import imported_files
from virtualref.update.imports.scans import Import
from virtualref.update.rejections import spelled
from virtualref.update.scanning.scanner import Scanner
from virtualref.update.sources import Found

logger = logging.getLogger(__name__)


@runtime_checkable
class HasContent(Protocol):
    """`References`, or a `Catalog`."""

    def _as_dataset_source(self) -> DatasetSource: ...


_OneInput = str | os.PathLike[str] | HasContent | Mapping[str, Any]
Sources = _OneInput | Iterable[_OneInput]
_Item = str | Mapping[str, Any] | DatasetSource


class Inputs:
    """The sources of one call. Without a `storage` of the call's own, references know how to reach their files."""

    def __init__(self, sources: Sources, storage: Storage | None) -> None:
        if isinstance(sources, str | os.PathLike | Mapping | HasContent):
            sources = [sources]
        if not isinstance(sources, Iterable):
            raise UsageError(f"sources must be a glob, a folder, paths, References or Kerchunk dicts, not {sources!r}")
        self._given = list(sources)
        self._items = [(f"sources[{number}]", _item(source)) for number, source in enumerate(self._given)]
        self._contents = [item for _, item in self._items if isinstance(item, DatasetSource)]
        self.storage = storage or (self._contents[0].storage if self._contents else Storage())
        self._opened: dict[str, DatasetSource] = {}  # the references that were opened for their settings
        self.patterns: list[str] = []  # the globs and folders among the sources, once they have been listed
        self.mentions: list[Mention] = []  # one for each source, once it has been listed
        self._scanner = Scanner(self.storage)  # says how to scan the files that Kerchunk references name
        self._table: FileTable | None = None  # that the sources are to be added to

    @property
    def names(self) -> list[str]:
        """As a command would take them."""
        return [os.fspath(source) if isinstance(source, str | os.PathLike) else "SOURCES" for source in self._given]

    def find(self, settings: Settings, *, must_match: bool) -> Iterator[Found]:
        """What is there now, in the order given. With `must_match`, a glob that matches nothing is an error."""
        neighbours: dict[str, ListedStamps] = {}
        named = [item for _, item in self._items if isinstance(item, str)]
        listings = iter(find_sources(named, self.storage, neighbours))
        self.patterns = []
        self.mentions.clear()
        for name, item in self._items:
            if not isinstance(item, str):
                files = self._files_of(name, item, settings)
                self.mentions.append(Mention(_urls_in(files), is_pattern=False))
                yield from files
                continue
            listing = next(listings)
            is_pattern = item not in listing
            if is_pattern:
                self.patterns.append(item)
            mentioned = list(listing)
            self.mentions.append(Mention(mentioned, is_pattern, neighbours.get(item, {})))
            if not listing and (must_match or not self.storage.is_pattern(item)):
                self._tell_of_nothing(item, must_match)
            for url, stamp in listing.items():
                if names_references(url):
                    files = self._files_of(url, url, settings)
                    mentioned += _urls_in(files)
                    yield from files
                elif isinstance(stamp, OSError):
                    yield url, ScanError(f"cannot scan {url}: {explain(stamp)}. Check the path and storage_options.")
                else:
                    yield url, stamp

    def _tell_of_nothing(self, name: str, is_error: bool) -> None:
        deeper = deeper_glob(name, self.storage)
        way_out = f"For the files in the subfolders there, use **, as in '{deeper}'."
        if is_error:
            way_out = way_out if deeper else "Check the path; a glob such as 'incoming/*.nc' needs its quotes."
            raise ScanError(f"{name} matches no file. {way_out}")
        if deeper:
            logger.warning("%s", redact(f"{name} holds only folders. {way_out}"))

    def settings(self, given: CombineOptions) -> Settings:
        """Those of a new table. References among the sources bring theirs along, and their group."""
        contents = [*self._contents, *self._first_named()]
        inner = [found for content in contents if (found := content.settings_for(given))]
        groups = {content.group() for content in contents}
        group = groups.pop() if given.get("group") is None and len(groups) == 1 else given.get("group")
        first_dim = given.get("dim") or (inner[0].dim if inner else None)
        settings = Settings.from_keywords({**given, "dim": first_dim, "group": group})
        steps = {table.settings.steps for content in contents if (table := content.table()) is not None}
        for other in inner:
            rules = dict(zip(other.dims, other.rules, strict=True))
            rules |= {dim: rule for dim, rule in zip(settings.dims, settings.rules, strict=True) if rule}
            dims = parse_names(settings.dims + other.dims)
            functions = {**other.functions, **settings.functions}
            added = {name: other[name] for name in (*LISTS, "tolerance", *(STEPS if len(steps) == 1 else ()))}
            if other.prefer and not settings.prefer:
                added["prefer"] = other.prefer
            if other.on_unsupported == "skip" and not given.get("on_unsupported"):
                added["on_unsupported"] = "skip"
            settings = replace(settings, dims=dims, rules=tuple(map(rules.get, dims)), functions=functions)
            settings = settings.merge(added)
        return settings

    def combined(
        self,
        table: FileTable | None,
        given: CombineOptions,
        on_conflict: OnConflict,
        workers: int | None,
        executor: Executor | None,
    ) -> DatasetSource:
        """A table, or a new one, with all the sources. Raises the first refusal."""
        if table is None and not self._items:
            raise UsageError("there is nothing to combine: the list of sources is empty")
        is_new = table is None
        with Scanner(self.storage, workers, executor) as scanner:
            table, _ = self.start(table, given, scanner, on_conflict)
            found = self.find(table.settings, must_match=True)
            table, result = append(table, found, scanner, on_conflict, mentions=self.mentions)
        for error in result.rejected.values():
            raise error
        if is_new and result.skipped and not len(table.active):
            raise CombineError(
                f"cannot combine {result.skipped[0]}: it is empty, as are all. Combine it once it has data."
            )
        return CombinedDatasetSource(self.storage, table.compacted())

    def start(
        self, table: FileTable | None, given: CombineOptions, scanner: Scanner, on_conflict: OnConflict
    ) -> tuple[FileTable, Rescans]:
        """The table to append to, under the settings that the call has `given`."""
        if table is None:
            table = FileTable(self.settings(given))
            rescans = Rescans([], [])
        else:
            wanted = replace(table, settings=table.settings.merge(given))
            table, rescans = configure(table, wanted, scanner, on_conflict)
        self._scanner = scanner
        self._table = table
        return table, rescans

    def _open(self, name: str, item: _Item) -> DatasetSource:
        if isinstance(item, DatasetSource) or name in self._opened:
            return item if isinstance(item, DatasetSource) else self._opened[name]
        if isinstance(item, Mapping):
            return import_dict(item, Access(name, None, {}), self.storage)
        return load_dataset_source(item, storage_options=self.storage.options)

    def _first_named(self) -> list[DatasetSource]:
        """The first references that come as a dict or by URL, of those that can be opened."""
        for name, item in self._items:
            with suppress(VirtualRefError, OSError):
                if isinstance(item, str) and names_references(item):
                    name = item = next(iter(self.storage.glob(item)), item) if self.storage.is_pattern(item) else item
                elif not isinstance(item, Mapping):
                    continue
                return [self._opened.setdefault(name, self._open(name, item))]
        return []

    def _files_of(self, name: str, item: _Item, settings: Settings) -> list[Found]:
        """Return the scans of the files of some references. A file that is refused is listed by its own URL."""
        try:
            content = self._open(name, item)
            if (table := content.table()) is not None:
                _check_labels_carry_over(name, table.settings, settings)
                with Scanner(content.storage) as scanner:
                    content = CombinedDatasetSource(content.storage, _prepared(name, table, settings, scanner))
            if not isinstance(content, ImportedDatasetSource):
                return [(name, list(content.scans(settings)))]
            outcomes = self._imported_files(content, settings)
        except VirtualRefError as error:
            return [(name, error)]
        refused = [(url, outcome) for url, outcome in outcomes.items() if not isinstance(outcome, Scan)]
        return [(name, [outcome for outcome in outcomes.values() if isinstance(outcome, Scan)]), *refused]

    def _imported_files(self, content: ImportedDatasetSource, settings: Settings) -> dict[str, Scan | VirtualRefError]:
        """Return by URL what to record of each file of some Kerchunk references, or why it is refused."""
        outcomes = self._scan_imported(content, content.scans(settings), settings)
        group = settings.group
        fits = any(isinstance(outcome, Scan) for outcome in outcomes.values())
        if fits or not group or group not in content.imported.groups:
            return outcomes
        # References of one group do not name it. These may be of that group, with a subgroup of the same name.
        parts = [replace(part, group=group) for part in content.scans(replace(settings, group=None))]
        as_group = self._scan_imported(content, parts, settings)
        return as_group if any(isinstance(outcome, Scan) for outcome in as_group.values()) else outcomes

    def _scan_imported(
        self, content: ImportedDatasetSource, parts: Iterable[Scan], settings: Settings
    ) -> dict[str, Scan | VirtualRefError]:
        """Scan the files that Kerchunk references name, but for those that the table has a scan of already."""
        imported = content.imported
        storage = content.storage
        by_url = {part.source.url: narrow(part, settings.group or "") for part in parts}
        ages = present_ages(imported, storage)
        table = self._table or FileTable(settings)
        scanned = table.find(by_url).keys() - imported_files(table, list(by_url)).keys()
        wanted = {url: part for url, part in by_url.items() if url in ages and url not in scanned}

        def scan(many: Sequence[str], options: ScanOptions) -> Mapping[str, ScanOutcome]:
            how = self._scanner
            return scan_files(many, storage, options, workers=how.workers, executor=how.executor, progress=how.progress)

        options = settings.scan_options._replace(names=imported.names() or table.names())
        recorded = frozenset(source.url for source in imported.recorded.values())
        references = Import(imported.origin, settings, options, storage, scan, recorded=recorded)
        return by_url | references.scans(wanted, ages)


def _urls_in(files: Sequence[Found]) -> list[str]:
    return [scan.source.url for _, scans in files if isinstance(scans, Sequence) for scan in scans]


def _item(source: Any) -> _Item:
    if hasattr(source, "_as_dataset_source"):  # isinstance is slow for a protocol, and there may be a million paths
        return source._as_dataset_source()
    return source if isinstance(source, Mapping) else urls.normalize(source)


def _check_labels_carry_over(name: str, own: Settings, settings: Settings) -> None:
    if lost := set(own.dims) - set(settings.dims):
        raise CombineError(
            f"cannot add {name}, which is combined along {min(lost)!r}, to files combined along {settings.dim!r}. "
            f"Combine them all with dim={[*settings.dims, *sorted(lost)]}."
        )
    for dim, old in zip(own.dims, own.rules, strict=True):
        if (rule := settings.rules[settings.dims.index(dim)]) not in (None, old):
            raise CombineError(
                f"cannot add {name} with label={rule!r}: it was combined with label={old!r}, and keeps those labels. "
                "Pass its files themselves."
            )


def _prepared(name: str, table: FileTable, settings: Settings, scanner: Scanner) -> FileTable:
    """All files of a dataset are prepared alike, since any of them may be scanned again."""
    own = table.settings
    wanted = set(settings.steps.entries())
    if lost := dict.fromkeys(entry[0][0] for entry in own.steps.entries() if entry not in wanted):
        raise CombineError(
            f"cannot add {name}: it was combined with {spelled({step: own[step] for step in lost})}, and the other "
            "files are not. Pass that too, if it is right for all the files. Otherwise keep them apart."
        )
    return configure(table, replace(table, settings=own.with_steps(settings.steps)), scanner)[0]
