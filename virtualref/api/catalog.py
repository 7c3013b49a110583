"""`Catalog`: references that are kept, and appended to, for years."""

import html
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Unpack

from virtualref.advice.notices import find_notices
from virtualref.api.dataset_sources import CombinedDatasetSource, DatasetSource
from virtualref.api.inputs import Inputs, Sources
from virtualref.api.loading import open_catalog
from virtualref.api.references import References
from virtualref.api.summary import Summary
from virtualref.api.trust import Access, names_a_server
from virtualref.catalog import expiry
from virtualref.catalog.change_result import ChangeResult
from virtualref.catalog.missing_files import check_unmet, missing_files
from virtualref.catalog.named_files import named_files
from virtualref.catalog.relocation import relocating
from virtualref.catalog.store import CatalogStore, Update
from virtualref.catalog.verification import Verification, verify
from virtualref.errors import CatalogError, UsageError, check_choice, count, is_integer, redact
from virtualref.formats.pool import Progress
from virtualref.storage import Options, Storage, urls
from virtualref.table.file_table import FileTable
from virtualref.table.keywords import CombineOptions, OnConflict
from virtualref.table.settings import Settings
from virtualref.update.append import append
from virtualref.update.configure import Rescans, configure
from virtualref.update.drop import drop_files, drop_labels, forget_files, retire
from virtualref.update.drop_selection import without_labels
from virtualref.update.legacy.early_tiffs import find_early_tiffs
from virtualref.update.result import AppendResult
from virtualref.update.scanning.scanner import Scanner

if TYPE_CHECKING:
    from virtualref.forecast.status import Status

logger = logging.getLogger(__name__)

Duration = str | float | timedelta
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_duration(option: str, duration: Duration) -> float:
    """Seconds, from a number of them, a timedelta, or text.

    >>> parse_duration("min_age", "1.5h")
    5400.0
    """
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    text = f"{seconds:f}" if isinstance(seconds, float) else str(seconds)
    match = re.fullmatch(r"(\d+\.?\d*) ?([a-z]*)", text.strip())
    if match is None or match[2] not in _SECONDS:
        raise UsageError(f"{option}={duration!r} is not a duration, such as 90s, 10m, 6h, 30d or 2w")
    return float(match[1]) * _SECONDS[match[2]]


class Catalog:
    """A versioned directory of references, safe against crashes and concurrent writers.

    Parameters
    ----------
    url
        A folder, as a path or any fsspec URL. The first `append` makes it.
    storage_options
        Passed to fsspec, for the data and the catalog. They are never stored.
    catalog_options
        Passed to fsspec for the catalog instead.

    Examples
    --------
    >>> catalog = vr.Catalog("runs.vref")
    >>> for run in (1, 2):
    ...     xr.Dataset({"t": 10 * run}, attrs={"release": run}).to_netcdf(f"run{run}.nc")
    ...     result = catalog.append("run*.nc")
    >>> result.version, len(result.added), len(result.unchanged)
    (2, 1, 1)
    >>> catalog.load().to_xarray().t.values
    array([10, 20])
    """

    def __init__(self, url: urls.PathLike, *, storage_options: Options = None, catalog_options: Options = None) -> None:
        self.url = urls.normalize(url)
        self._data = Storage(storage_options)
        self._catalog_options = catalog_options
        self._store = CatalogStore(self.url, self._data if catalog_options is None else Storage(catalog_options))

    def _with_options(self, storage_options: Options, catalog_options: Options) -> "Catalog":
        """This catalog with one call's own options."""
        if storage_options is None and catalog_options is None:
            return self
        data = self._data.options if storage_options is None else storage_options
        own = self._catalog_options if catalog_options is None else catalog_options
        return Catalog(self.url, storage_options=data, catalog_options=own)

    @property
    def settings(self) -> Settings:
        """How the latest version combines its files."""
        return Settings.from_json(self._store.version().settings)

    def append(
        self,
        sources: Sources,
        *,
        on_conflict: OnConflict = "error",
        on_error: Literal["raise", "skip"] = "raise",
        min_age: Duration | None = None,
        dry_run: bool = False,
        force: bool = False,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: Progress | None = None,
        storage_options: Options = None,
        catalog_options: Options = None,
        **settings: Unpack[CombineOptions],
    ) -> AppendResult:
        """Add what is new or has changed, as one version. Safe to run again, and from many processes at once.

        Takes the arguments of `virtualref.combine`. The settings are remembered: `dim`, `label` and `group`
        for good, while the others may be added to, as by `configure`.

        Parameters
        ----------
        on_error
            With ``"raise"``, one bad file means that nothing is committed. With ``"skip"`` the others go in, and
            the bad ones are listed under `rejected`.
        min_age
            Leave files that were modified more recently than this, such as ``"10m"``, for a later run.
        dry_run
            Decide everything, but write nothing.
        force
            Reconsider known files too, which restores dropped ones.
        progress
            Called with how many files are scanned, and of how many.
        """
        check_choice("on_error", on_error, ("raise", "skip"))
        catalog = self._with_options(storage_options, catalog_options)
        age = parse_duration("min_age", min_age or 0)
        inputs = Inputs(sources, catalog._data)
        scanner = Scanner(catalog._data, workers, executor, progress)

        def change(head: FileTable | None) -> tuple[Update | None, AppendResult]:
            if head is None:
                catalog._store.check_can_start()
            start, rescans = inputs.start(head, settings, scanner, on_conflict)
            found = inputs.find(start.settings, must_match=head is None)
            options = {"force": force, "storable": True, "find_notices": find_notices}
            table, result = append(start, found, scanner, on_conflict, min_age=age, mentions=inputs.mentions, **options)
            check_unmet(table, result, inputs.patterns, catalog._data)
            if result.rejected and on_error == "raise":
                raise next(iter(result.rejected.values()))
            # New settings are not kept from a run that brought only refusals: they may be the cause.
            has_settings = head is not None and head.settings != start.settings
            # A scan that has only confirmed an early record is kept too, or each append would repeat it.
            has_news = bool(result.changes()) or len(find_early_tiffs(table)) < len(find_early_tiffs(start))
            if has_settings and (has_news or not result.rejected):
                result = _with_new_settings(result, rescans)
            elif not has_news:
                table = head or table
            worthwhile = (has_news or (has_settings and not result.rejected)) and not dry_run
            return Update(table, "append", result.changes()) if worthwhile else None, result

        with scanner:
            version, result = catalog._store.transact(change)
        for error in result.rejected.values():
            logger.info("rejected: %s", error)
        for notice in result.notices:
            logger.info("notice: %s", notice)
        return replace(result, version=version)

    def configure(
        self,
        *,
        dry_run: bool = False,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: Progress | None = None,
        storage_options: Options = None,
        catalog_options: Options = None,
        **settings: Unpack[CombineOptions],
    ) -> ChangeResult:
        """Replace each setting that is given, as one version. An empty one, or None, is unset.

        `dim`, `label` and `group` cannot change. The files that the change can touch are scanned again, and are the
        result's `files`. Drops and corrections stand. Nothing changes unless every file in the dataset fits.

        Examples
        --------
        >>> for run, name in enumerate(["t2m", "2t"]):
        ...     xr.Dataset({name: 280.0 + run}, attrs={"release": run}).to_netcdf(f"run{run}.nc")
        >>> catalog = vr.Catalog("runs.vref")
        >>> len(catalog.append("run*.nc").notices), len(catalog.configure(rename={"2t": "t2m"}).files)
        (2, 1)
        >>> catalog.load().to_xarray().t2m.values
        array([280., 281.])
        """
        catalog = self._with_options(storage_options, catalog_options)
        scanned = list[str]()
        scanner = Scanner(catalog._data, workers, executor, progress)

        def change(head: FileTable) -> Update | None:
            table, (scanned[:], _) = configure(head, replace(head, settings=head.settings.replace(settings)), scanner)
            is_new = table.settings != head.settings and not dry_run
            return Update(table, "configure", {"rescanned": scanned} if scanned else {}) if is_new else None

        with scanner:
            return replace(catalog._update(change), files=scanned)

    def load(
        self,
        version: int | None = None,
        *,
        allow: Iterable[urls.PathLike] | None = None,
        remap: Mapping[Any, urls.PathLike] | None = None,
        storage_options: Options = None,
        catalog_options: Options = None,
    ) -> References:
        """The references of one version, by default the latest. See `virtualref.load`."""
        catalog = self._with_options(storage_options, catalog_options)
        return References(open_catalog(catalog._store, version, Access.of(self.url, allow, remap), catalog._data))

    def _as_dataset_source(self) -> DatasetSource:
        return self.load()._source

    def info(
        self, version: int | None = None, *, storage_options: Options = None, catalog_options: Options = None
    ) -> dict[str, Any]:
        """As `References.info`, with the version's number. No source is touched."""
        number, summary = self._with_options(storage_options, catalog_options)._summary(version)
        return {"catalog": redact(self.url), "version": number, **summary.to_dict()}

    def history(self, *, storage_options: Options = None, catalog_options: Options = None) -> list[expiry.Commit]:
        """Every version, oldest first: when it was made, and with which files."""
        return expiry.history(self._with_options(storage_options, catalog_options)._store)

    def verify(
        self,
        *,
        deep: bool = False,
        allow: Iterable[urls.PathLike] | None = None,
        progress: Progress | None = None,
        storage_options: Options = None,
        catalog_options: Options = None,
    ) -> Verification:
        """Check that every source is still as recorded; with `deep`, also check its checksum and decode every chunk.

        `allow` names the servers, other than a remote catalog's own, to which `storage_options` may be sent.
        """
        catalog = self._with_options(storage_options, catalog_options)
        version, table = catalog._store.open()
        catalog._check_servers(table, allow)
        for item in version.objects:
            catalog._store.packs.read_all([item])
        return verify(table, catalog._data, deep=deep, progress=progress)

    def status(
        self,
        *,
        every: Any = None,
        max_age: Duration | None = None,
        since: Any = None,
        allow: Iterable[urls.PathLike] | None = None,
        storage_options: Options = None,
        catalog_options: Options = None,
    ) -> "Status":
        """Whether the feed is well: no release is late, missing or incomplete, and no file is gone or has changed.

        Only a file with a new stamp is opened.

        Parameters
        ----------
        every
            The spacing of the releases, such as ``"6h"``. By default it is the usual one.
        max_age
            The longest that the newest label may lie in the past.
        since
            The label to look from, or a duration that counts back from the newest. By default it looks at all.
        allow
            The servers, other than a remote catalog's own, to which `storage_options` may be sent.
        """
        catalog = self._with_options(storage_options, catalog_options)
        _, table = catalog._store.open()
        catalog._check_servers(table, allow)
        return CombinedDatasetSource(catalog._data, table).status(every, max_age, since)

    def _check_servers(self, table: FileTable, allow: Iterable[urls.PathLike] | None) -> None:
        """Keep a remote catalog, which may be a stranger's, from having headers or passwords sent to any server."""
        access = Access.of(self.url, allow, None)
        if access.prefixes is not None and self._data.options:
            access.check(url for url in table.urls(table.active) if names_a_server(url))

    def drop(
        self,
        *,
        keep_last: int | None = None,
        labels: Any = None,
        sources: urls.PathLike | Iterable[urls.PathLike] | None = None,
        before: Any = None,
        missing: bool = False,
        older_than: Duration | None = None,
        storage_options: Options = None,
        catalog_options: Options = None,
    ) -> ChangeResult:
        """Take releases out, by exactly one criterion. No source is deleted.

        What `keep_last`, `before` and `older_than` take stays out, whatever becomes of its files. What `labels` and
        `sources` take stays out for as long as its values are the same, so these two read the values to hash them.
        A file that had lost a conflict to one that `sources` or `missing` takes gets its place.

        Parameters
        ----------
        keep_last
            Keep only this many of the highest labels of the first combine dimension at which something is written.
        labels
            These labels of the first combine dimension, or a dict of labels by dimension.
        sources
            These files, by URL, glob or folder.
        before
            The labels below this one, which itself stays.
        missing
            The files that no longer exist. They come in again if they return. Refused if that is all of them.
        older_than
            The labels that lie further in the past than this, such as ``"30d"``, of the first dimension with dates.
            The newest at which something is written stays, however old it is.
        """
        if sum(one is not None for one in (keep_last, labels, sources, before, missing or None, older_than)) != 1:
            raise UsageError("drop takes exactly one of keep_last, labels, sources, before, missing and older_than")
        age = None if older_than is None else parse_duration("older_than", older_than)
        if isinstance(older_than, str) and not older_than.strip()[-1].isalpha():
            raise UsageError(f"older_than={older_than!r} needs a unit, as in 30d. Nothing was dropped.")
        if keep_last is not None and not (is_integer(keep_last) and keep_last >= 1):
            raise UsageError(f"keep_last must be a whole number, at least 1, not {keep_last!r}")
        catalog = self._with_options(storage_options, catalog_options)
        named = [sources] if isinstance(sources, str | os.PathLike) else sources or ()
        patterns = [urls.normalize(source) for source in named]

        def change(table: FileTable) -> Update | None:
            storage = catalog._data
            if missing:
                dropped = forget_files(table, missing_files(table, storage), storage)
            elif sources is not None:
                dropped = drop_files(table, named_files(table, patterns), storage)
            else:
                records = without_labels(table, labels=labels, before=before, keep_last=keep_last, age=age)
                dropped = retire(table, records, storage) if labels is None else drop_labels(table, records, storage)
            files = {"dropped": dropped.files} | ({"restored": dropped.restored} if dropped.restored else {})
            return None if dropped.table is table else Update(dropped.table, "drop", files)

        return catalog._update(change)

    def relocate(
        self,
        old: urls.PathLike,
        new: urls.PathLike,
        *,
        storage_options: Options = None,
        catalog_options: Options = None,
    ) -> ChangeResult:
        """Record that the sources under the prefix `old` are now under `new`. Each is checked at its new place."""
        catalog = self._with_options(storage_options, catalog_options)
        old = urls.normalize(old)
        new = urls.normalize(new)
        return catalog._update(lambda table: relocating(table, old, new, catalog._data))

    def expire(
        self, *, older_than: Duration = "30d", storage_options: Options = None, catalog_options: Options = None
    ) -> expiry.Expiry:
        """Free the versions that were superseded longer ago than this, and what crashed writers left behind."""
        store = self._with_options(storage_options, catalog_options)._store
        return expiry.expire(store, parse_duration("older_than", older_than))

    def _update(self, change: Callable[[FileTable], Update | None]) -> ChangeResult:
        def attempt(head: FileTable | None) -> tuple[Update | None, dict[str, list[str]]]:
            if head is None:
                raise self._store.absent()
            update = change(head)
            return update, dict(update.files) if update else {}

        version, files = self._store.transact(attempt)
        assert version is not None
        restored = files.pop("restored", [])
        return ChangeResult(version, [url for many in files.values() for url in many], restored)

    def _summary(self, version: int | None = None) -> tuple[int, Summary]:
        found, table = self._store.open(version)
        return found.version, CombinedDatasetSource(self._data, table).summary()

    def _shown(self) -> tuple[str, Summary | None]:
        title = f"virtualref.Catalog {redact(self.url)!r}"
        try:
            number, summary = self._summary()
        except CatalogError as error:
            return f"{title}: {error}", None
        return f"{title}, version {number}", summary

    def __repr__(self) -> str:
        title, summary = self._shown()
        return summary.text(title, brief=True) if summary else f"<{title}>"

    def _repr_html_(self) -> str:
        title, summary = self._shown()
        return summary.html(title) if summary else f"<pre>{html.escape(title)}</pre>"


def _with_new_settings(result: AppendResult, rescans: Rescans) -> AppendResult:
    """A file that had changed when it was scanned for them is up to date by the time that the append looks at it."""
    changed = set(rescans.changed)
    listed = {url for many in result.changes().values() for url in many}
    replaced = [*result.replaced, *(url for url in rescans.changed if url not in listed and url not in result.rejected)]
    unchanged = [url for url in result.unchanged if url not in changed]
    notice = f"the settings have changed, for which {count(len(rescans.urls), 'file')} had to be scanned again"
    return replace(
        result, replaced=replaced, unchanged=unchanged, notices=[*[notice] * bool(rescans.urls), *result.notices]
    )
