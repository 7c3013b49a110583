"""One append: resolve the sources, scan those that are new or have changed, and add their records."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from virtualref.advice.notices import find_notices
from virtualref.errors import CombineError, ReadError, ScanError, check_choice, count, listed, redact
from virtualref.formats.collector import collector_paused
from virtualref.formats.recheck import reader_for, vouched_for
from virtualref.formats.sidecars import sidecar_times, with_time_of_sidecars
from virtualref.model.source import Stamp
from virtualref.model.stored import Scan, is_named
from virtualref.read import Reader
from virtualref.storage import urls
from virtualref.storage.access import Storage
from virtualref.storage.evidence import is_in_future
from virtualref.storage.secrets import find_secrets
from virtualref.storage.sidecars import SidecarFinder
from virtualref.table.file_table import FileTable, Table
from virtualref.table.keywords import OnConflict
from virtualref.update.conflicts.mentions import Mention
from virtualref.update.conflicts.winners import ConflictPolicy
from virtualref.update.describing.convert import to_records
from virtualref.update.founding import add_founding
from virtualref.update.identity import find_origins
from virtualref.update.legacy.early_tiffs import advise_dropping, early_tiff_notices, keep_merged_tiffs
from virtualref.update.pipeline import Added, add_records
from virtualref.update.rejections import SUGGEST
from virtualref.update.result import AppendResult
from virtualref.update.scanning.scanner import Scanner
from virtualref.update.shown_attributes import refresh_attributes
from virtualref.update.sidecars import outdated_tiffs
from virtualref.update.sources import Found, emptying, resolve, source_stamp
from virtualref.update.stepping_in import step_in

logger = logging.getLogger(__name__)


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
    """Return the table with whatever can go in.

    If it is to be `storable`, URLs that hold a secret cannot, and it is founded by the most files that agree.
    """
    check_choice("on_conflict", on_conflict, ("error", "skip", "replace"))
    storage = scanner.storage
    reader = reader_for(scanner.storage)
    with collector_paused():  # which would go through all the stamps again and again
        sources, result = resolve(found, table, storage, on_conflict, force)
        finder = SidecarFinder(storage, (mention.neighbours for mention in mentions))
        sources |= outdated_tiffs(table, result, finder, storage)
    stamps = {url: source_stamp(source) for url, source in sources.items()}

    def is_young(url: str, stamp: Stamp) -> bool:
        is_timed = min_age > 0 and isinstance(sources[url], Stamp)
        return is_timed and stamp.modified is not None and time.time() - stamp.modified < min_age

    wanted = {}
    remarks = {}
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
        elif is_young(url, stamps[url]) and is_in_future(stamps[url]):
            result.rejected[url] = ScanError(
                f"cannot tell whether {url} is older than min_age: its modification time lies more than a day in the "
                "future. Correct that, as with touch, or append it once without min_age (--min-age)."
            )
        elif is_young(url, stamps[url]):
            result.waiting.append(url)
        else:
            wanted[url] = _at_its_new_place(source, reader) if storable else source

    def scans() -> Iterator[Scan]:
        for url, outcome in scanner.scans(wanted, table, finder, renames=True):
            if isinstance(outcome, ScanError):
                result.rejected[url] = outcome
            elif outcome.source.stamp != stamps[url] and is_young(url, outcome.source.stamp):
                result.waiting.append(url)
            elif any(0 <= time.time() - modified < min_age for modified in sidecar_times(outcome.source)):
                result.waiting.append(url)  # one of them may be half written
            else:
                remarks.update({url: outcome.remarks} if outcome.remarks else {})
                source = with_time_of_sidecars(outcome.source)
                yield outcome if source is outcome.source else replace(outcome, source=source)

    records, unfit = to_records(scans(), table, reader)
    unfit |= {} if force else emptying(table, records)
    records = [record for record in records if record.url not in unfit and record.url not in result.rejected]
    policy = ConflictPolicy(on_conflict, mentions)
    origins = find_origins(table, records, storage)
    add = partial(add_records, origins=origins, policy=policy, storage=storage, force=force)
    added = add_founding(table, records, add) if storable and not len(table.active) else add(table, records)
    after, done = _completed(table, added, storage)
    if not force:
        done = keep_merged_tiffs(table, records, done)
    stepped_in = {*done.added, *done.replaced}
    unchanged = [url for url in result.unchanged if url not in stepped_in] if stepped_in else result.unchanged
    if done.added:
        warn_of_unknown_names(after)
    if with_notices:
        done.notices.extend(find_notices(after, remarks, records, done))
        done.notices.extend(map(redact, early_tiff_notices(table, after, records, done)))
    order = {url: number for number, url in enumerate(sources)}
    refusals = sorted((result.rejected | unfit | done.rejected).items(), key=lambda item: order.get(item[0], -1))
    rejected = {secrets.get(url, redact(url)) if storable else url: error for url, error in refusals}
    rejected = advise_dropping(table, rejected)
    for error in rejected.values():
        if isinstance(error, CombineError) and not isinstance(error, ScanError) and SUGGEST not in str(error):
            error.args = (f"{error}{SUGGEST}",)
    return after, replace(done, unchanged=unchanged + done.unchanged, waiting=result.waiting, rejected=rejected)


def _at_its_new_place(source: Stamp | Scan, reader: Reader) -> Stamp | Scan:
    """Give remapped references the stamp that their file has now, since a catalog does not store the user's word."""
    if isinstance(source, Stamp) or not source.source.is_remapped:
        return source
    try:
        return replace(source, source=vouched_for(source.source, reader))
    except (OSError, ReadError):
        return source


def _completed(before: FileTable, added: Added[Table], storage: Storage) -> tuple[Table, AppendResult]:
    """Let beaten files take the labels that the added ones have left, and bring the attributes up to date."""
    result = added.result
    if not added.records:
        return added.table, result
    restored = step_in(added.table, added.vacating, storage)
    if stepped_in := [*restored.result.added, *restored.result.replaced]:
        result = _with_restored(result, restored.result)
        result.notices.append(redact(f"{listed(stepped_in, 3)} took back the labels that a correction no longer has"))
    if added.kept_out:
        line = f"the values of {listed(added.kept_out, 3)} were dropped or replaced before, and so stay out"
        result.notices.append(redact(f"{line}. To take them, append with --force"))
    if added.withheld:
        line = f"{listed(added.withheld, 3)} gained fields at dropped labels, which stay out as their other values do"
        result.notices.append(redact(f"{line}. To take them, append with --force"))
    if added.outdated:
        result.notices.append(redact(_about_outdated(added.outdated)))
    return refresh_attributes(before, restored.table, added.records | restored.records, storage), result


def _with_restored(result: AppendResult, restored: AppendResult) -> AppendResult:
    """Move the files that have stepped in to the lists of those that have changed."""
    stepped_in = {*restored.added, *restored.replaced} - {*result.added, *result.replaced, *result.moved}
    return replace(
        result,
        added=result.added + [url for url in restored.added if url in stepped_in],
        replaced=result.replaced + [url for url in restored.replaced if url in stepped_in],
        unchanged=[url for url in result.unchanged if url not in stepped_in],
        skipped=[url for url in result.skipped if url not in stepped_in],
    )


def _about_outdated(winners: Mapping[str, str]) -> str:
    (url, winner), *others = winners.items()
    line = f"{url} lost to {winner}, which is the later"
    if others:
        line += f", and {count(len(others), 'other file')} lost likewise"
    return f"{line}. To take it all the same, append it by itself with --force --on-conflict replace"


def warn_of_unknown_names(table: FileTable) -> None:
    """A name that no file has may be a typo, or a variable that is yet to come."""
    settings = table.settings
    if not (settings.expand or settings.identical or settings.ragged or settings.steps):
        return
    schemas = table.active_schemas.values()
    variables = [item for schema in schemas for item in schema.variables.items()]
    paths = {path for path, _ in variables}
    dims = {dim for _, variable in variables for dim in filter(None, variable.dims)}
    groups = {path for schema in schemas for path in schema.groups}
    stored = {one.dataset for _, one in variables}
    others = {*settings.dims, *settings.drop_variables, *settings.isel, *settings.promote}
    known = {"expand": paths, "identical": paths, "ragged": dims, "dim_names": paths | stored | others}
    known |= {"set_attrs": paths | groups | others, "rename": paths | dims | others}
    for option, some in known.items():
        for name in settings[option] if schemas else ():
            wanted = settings.rename[name] if option == "rename" else name.removeprefix(f"{settings.group}/")
            if not any(is_named(path, (name, wanted)) for path in some):
                shown = sorted(dims if option == "ragged" else paths)[:20]
                logger.warning("%s names %r, which no file has so far; they have %s", option, name, shown)
