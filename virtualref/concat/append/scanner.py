"""Scanning the files of one call, in other processes where that helps."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Self

from virtualref.concat.append.spool import Spool
from virtualref.concat.table import FileTable
from virtualref.formats.pool import Outcome, Progress, scanning
from virtualref.model.source import Scope, Stamp
from virtualref.model.stored import Scan, split_path
from virtualref.storage.access import Storage


@dataclass(eq=False)
class Scanner:
    """Scans the files of one call. It keeps the scans, for a writer who loses a race and has to start again."""

    storage: Storage
    workers: int | None = None
    executor: Executor | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        self._resources = ExitStack()
        self._outcomes = Spool[Outcome](self._resources)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ends the workers and frees the temporary file, though an error may keep this object alive."""
        self._resources.close()

    def scans(self, sources: Mapping[str, Stamp | Scan], table: FileTable) -> Iterator[tuple[str, Outcome]]:
        """Of each source in turn. A file that the table knows is scanned for the group that it has there."""
        known, names = table.find(sources), table.names()
        options = table.settings.scan_options._replace(names=names)
        # A file that was scanned by itself may call an array otherwise than the table has come to.
        sources = {
            url: one.source.stamp if type(one) is Scan and _is_misnamed(one, names) else one
            for url, one in sources.items()
        }
        batches: dict[Scope, list[str]] = {options.scope: []}  # even for no file, so that wrong options always show
        for url in (url for url, source in sources.items() if isinstance(source, Stamp)):
            scope, kept = options.scope, self._outcomes.get(url)
            if url in known:
                scope = scope._replace(group=table.group_of(table.schema(table.schemas[known[url]])))
            is_known = isinstance(kept, Scan) and (kept.source.stamp, kept.source.scope) == (sources[url], scope)
            if not is_known or _is_misnamed(kept, names):
                batches.setdefault(scope, []).append(url)
        scan = partial(scanning, workers=self.workers, executor=self.executor, progress=self.progress)
        runs = (scan(batch, self.storage, options._replace(scope=scope)) for scope, batch in batches.items())
        arrivals = chain(*(self._resources.enter_context(closing(run)) for run in runs))
        awaited = set(chain(*batches.values()))
        for url, source in sources.items():  # the caller works on each while the workers scan the next
            outcome: Outcome | None = source if isinstance(source, Scan) else None
            while url in awaited:
                arrived, outcome = next(arrivals)
                self._outcomes[arrived] = outcome
                awaited.remove(arrived)
            yield url, outcome or self._outcomes[url]
        next(arrivals, None)  # which reports the last progress, and ends the workers


def _is_misnamed(scan: Outcome | None, names: Mapping[str, str]) -> bool:
    arrays = scan.arrays.values() if names and isinstance(scan, Scan) else ()
    return any(names[key] != split_path(one.dataset)[1] for one in arrays for key in one.keys if key in names)
