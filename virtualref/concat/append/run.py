"""One append: resolve the sources, scan those that are new or have changed, and add their records."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

from virtualref.concat.append.convert import to_records
from virtualref.concat.append.moves import find_moves
from virtualref.concat.append.notices import find_notices
from virtualref.concat.append.result import AppendResult
from virtualref.concat.append.sources import Found, emptying, resolve, source_stamp
from virtualref.concat.append.spool import Spool
from virtualref.concat.append.update import add_records
from virtualref.concat.mentions import Mention
from virtualref.concat.refusals import SUGGEST
from virtualref.concat.settings import OnConflict
from virtualref.concat.table import FileTable, Table
from virtualref.errors import CombineError, ScanError, check_choice, redact
from virtualref.formats.collector import collector_paused
from virtualref.formats.pool import Outcome, Progress, scanning
from virtualref.formats.recheck import reader_for
from virtualref.model.source import Scope, Stamp
from virtualref.model.stored import Scan, is_named, split_path
from virtualref.storage import urls
from virtualref.storage.access import Storage
from virtualref.storage.secrets import find_secrets

logger = logging.getLogger(__name__)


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


def append(
    table: Table,
    found: Iterable[Found],
    scanner: Scanner,
    on_conflict: OnConflict = "error",
    *,
    mentions: Sequence[Mention] = (),
    min_age: float = 0,
    force: bool = False,
    storable: bool = False,
    with_notices: bool = False,
) -> tuple[Table, AppendResult]:
    """The table with whatever can go in. If it is to be `storable`, URLs that hold a secret cannot."""
    check_choice("on_conflict", on_conflict, ("error", "skip", "replace"))
    storage, reader = scanner.storage, reader_for(scanner.storage)
    with collector_paused():  # which would go through all the stamps again and again
        sources, result = resolve(found, table, storage, on_conflict, force)
    stamps = {url: source_stamp(source) for url, source in sources.items()}

    def is_young(url: str, stamp: Stamp) -> bool:
        is_timed = min_age > 0 and isinstance(sources[url], Stamp)
        return is_timed and stamp.modified is not None and time.time() - stamp.modified < min_age

    wanted, remarks = {}, {}
    secrets = find_secrets(sources, storage) if storable else {}
    for url, source in sources.items():
        if url in secrets:
            cause = f"{secrets[url]} holds a secret, which no catalog stores"
            result.rejected[url] = ScanError(f"{cause}. {urls.SECRET_ADVICE}")
        elif min_age > 0 and isinstance(source, Stamp) and source.modified is None:
            result.rejected[url] = ScanError(
                f"cannot tell whether {url} is older than min_age: its storage gives no modification time. "
                "Have the producer publish only finished files, and leave min_age (--min-age) out."
            )
        elif is_young(url, stamps[url]):
            result.waiting.append(url)
        else:
            wanted[url] = source

    def scans() -> Iterator[Scan]:
        for url, outcome in scanner.scans(wanted, table):
            if isinstance(outcome, ScanError):
                result.rejected[url] = outcome
            elif outcome.source.stamp != stamps[url] and is_young(url, outcome.source.stamp):
                result.waiting.append(url)
            else:
                remarks.update({url: outcome.remarks} if outcome.remarks else {})
                yield outcome

    records, unfit = to_records(scans(), table, reader)
    unfit |= {} if force else emptying(table, records)
    records = [record for record in records if record.url not in unfit]
    after, done = add_records(table, records, find_moves(table, records, stamps, storage), on_conflict, force, reader)
    if done.added:
        warn_of_unknown_names(after)
    if with_notices:
        done.notices.extend(find_notices(after, remarks, records, done))
    order = {url: number for number, url in enumerate(sources)}
    refusals = sorted((result.rejected | unfit | done.rejected).items(), key=lambda item: order.get(item[0], -1))
    rejected = {secrets.get(url, redact(url)) if storable else url: error for url, error in refusals}
    for error in rejected.values():
        if isinstance(error, CombineError) and not isinstance(error, ScanError) and SUGGEST not in str(error):
            error.args = (f"{error}{SUGGEST}",)
    return after, replace(done, unchanged=result.unchanged + done.unchanged, waiting=result.waiting, rejected=rejected)


def warn_of_unknown_names(table: FileTable) -> None:
    """A name that no file has may be a typo, or a variable that is yet to come."""
    settings = table.settings
    if not (settings.expand or settings.identical or settings.ragged or settings.steps):
        return
    schemas = table.active_schemas.values()
    variables = [item for schema in schemas for item in schema.variables.items()]
    paths, dims = (
        {path for path, _ in variables},
        {dim for _, variable in variables for dim in filter(None, variable.dims)},
    )
    groups, stored = {path for schema in schemas for path in schema.groups}, {one.dataset for _, one in variables}
    others = {*settings.dims, *settings.drop_variables, *settings.isel, *settings.promote}
    known = {"expand": paths, "identical": paths, "ragged": dims, "dim_names": paths | stored | others}
    known |= {"set_attrs": paths | groups | others, "rename": paths | dims | others}
    for option, some in known.items():
        for name in settings[option] if schemas else ():
            wanted = settings.rename[name] if option == "rename" else name.removeprefix(f"{settings.group}/")
            if not any(is_named(path, (name, wanted)) for path in some):
                shown = sorted(dims if option == "ragged" else paths)[:20]
                logger.warning("%s names %r, which no file has so far; they have %s", option, name, shown)
