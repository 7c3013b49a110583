"""Scanning the files of one call, in other processes where that helps."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Self

from virtualref.formats.pool import Progress, ScanOutcome, scan_files, scanning
from virtualref.model.source import Scope, Stamp
from virtualref.model.stored import Scan
from virtualref.storage.access import Storage
from virtualref.storage.sidecars import SidecarFinder
from virtualref.table.file_table import FileTable
from virtualref.update.scanning.naming import NamedKeys, Naming, named_keys
from virtualref.update.scanning.renaming import with_other_names
from virtualref.update.scanning.spool import Spool


@dataclass(eq=False)
class Scanner:
    """Scans the files of one call. It keeps the scans, for a writer who loses a race and has to start again."""

    storage: Storage
    workers: int | None = None
    executor: Executor | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        self._resources = ExitStack()
        self._outcomes = Spool[ScanOutcome](self._resources)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ends the workers and frees the temporary file, though an error may keep this object alive."""
        self._resources.close()

    def scans(
        self,
        sources: Mapping[str, Stamp | Scan],
        table: FileTable,
        finder: SidecarFinder | None = None,
        *,
        renames: bool = False,
    ) -> Iterator[tuple[str, ScanOutcome]]:
        """Of each source in turn. A file that the table knows is scanned for the group that it has there.

        With `renames`, the fields of the table's files may get other names, and a source comes a second time at the end
        if a later one has shown that it needs them.
        """
        known = table.find(sources)
        naming = Naming(table, self.storage, known.values() if renames else ())
        options = table.settings.scan_options._replace(names=dict(naming.stored))
        if finder is not None:  # its listings spare the scan of a TIFF the search for sidecars
            options = options._replace(sidecar_spellings=finder.spellings(sources))
        yielded_keys: dict[str, NamedKeys] = {}
        distinct_keys: dict[NamedKeys, NamedKeys] = {}  # most files share theirs

        def scope_of(url: str) -> Scope:
            if url not in known:
                return options.scope
            return options.scope._replace(group=table.group_of(table.schema(table.schemas[known[url]])))

        def named(url: str, scan: Scan) -> ScanOutcome:
            """Return a scan whose names agree with the table's, and with those of the files before it in this call."""
            if scan is sources[url]:
                naming.adopt(scan)
            if not naming.agrees_with(scan):
                again = scanned_again(url)
                if not isinstance(again, Scan):
                    return again
                scan = again
            keys = named_keys(scan)
            if refusal := naming.refusal(url, keys):
                return refusal
            naming.add(keys)
            if keys:
                yielded_keys[url] = distinct_keys.setdefault(keys, keys)
            return naming.with_dropped_keys(scan)

        def scanned_again(url: str) -> ScanOutcome:
            if isinstance(given := sources[url], Scan):
                return with_other_names(given, naming.stored, self.storage)
            with_all_names = options._replace(scope=scope_of(url), names=naming.stored)
            outcome = self._outcomes[url] = scan_files([url], self.storage, with_all_names, workers=1)[url]
            return outcome

        batches: dict[Scope, list[str]] = {options.scope: []}  # even for no file, so that wrong options always show
        for url in (url for url, source in sources.items() if isinstance(source, Stamp)):
            scope = scope_of(url)
            kept = self._outcomes.get(url)
            is_known = isinstance(kept, Scan) and (kept.source.stamp, kept.source.scope) == (sources[url], scope)
            if not is_known:
                batches.setdefault(scope, []).append(url)
        scan = partial(scanning, workers=self.workers, executor=self.executor, progress=self.progress)
        runs = (scan(batch, self.storage, options._replace(scope=scope)) for scope, batch in batches.items())
        arrivals = chain(*(self._resources.enter_context(closing(run)) for run in runs))
        awaited = set(chain(*batches.values()))
        for url, source in sources.items():  # the caller works on each while the workers scan the next
            outcome: ScanOutcome | None = source if isinstance(source, Scan) else None
            while url in awaited:
                arrived, outcome = next(arrivals)
                self._outcomes[arrived] = outcome
                awaited.remove(arrived)
            outcome = outcome or self._outcomes[url]
            if isinstance(outcome, Scan):
                outcome = named(url, outcome)
            yield url, outcome
        next(arrivals, None)  # which reports the last progress, and ends the workers
        if not renames:
            return
        for url, keys in list(yielded_keys.items()):
            if naming.agrees_with_keys(keys):
                naming.add(keys)
            else:
                outcome = scanned_again(url)
                yield url, named(url, outcome) if isinstance(outcome, Scan) else outcome
