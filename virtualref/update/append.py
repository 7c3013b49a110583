"""One append: resolve the sources, scan those that are new or have changed, and add their records to a file table."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from virtualref.errors import (
    CombineError,
    ScanError,
    VirtualRefError,
    Wording,
    check_choice,
    count,
    listed,
    options,
    redact,
)
from virtualref.errors.remedy import single_line
from virtualref.formats.collector import collector_paused
from virtualref.formats.recheck import reader_for
from virtualref.storage.access import Storage
from virtualref.storage.secrets import find_secrets
from virtualref.storage.sidecars import SidecarFinder
from virtualref.table.file_table import FileTable
from virtualref.table.keywords import OnConflict
from virtualref.table.records import FileRecord
from virtualref.update.arrivals import Arrivals
from virtualref.update.conflicts.mentions import Mention
from virtualref.update.conflicts.winners import ConflictPolicy
from virtualref.update.describing.convert import to_records
from virtualref.update.format_changes import find_emptying_scans
from virtualref.update.founding import add_founding
from virtualref.update.identity import find_origins
from virtualref.update.legacy.early_tiffs import advise_dropping, early_tiff_notices
from virtualref.update.pipeline import add_records
from virtualref.update.remedies import RUN_SUGGEST, include_settings_in_force
from virtualref.update.result import Admission, AppendResult, SteppedIn
from virtualref.update.scanning.scanner import Scanner
from virtualref.update.screening import Screening, restamp_if_remapped
from virtualref.update.sidecars import take_outdated_tiffs
from virtualref.update.sources import Found, resolve
from virtualref.update.unknown_names import warn_of_unknown_names

# Takes the new table, the scanner's remarks by URL, the records that were scanned and the result. Returns notices.
FindNotices = Callable[[FileTable, Mapping[str, Sequence[str]], Sequence[FileRecord], AppendResult], Iterable[str]]


def append(
    table: FileTable,
    found: Iterable[Found],
    scanner: Scanner,
    on_conflict: OnConflict = "error",
    *,
    mentions: Sequence[Mention] = (),
    min_age: float = 0,
    force: bool = False,
    storable: bool = False,
    find_notices: FindNotices | None = None,
) -> tuple[FileTable, AppendResult]:
    """Add to a table whichever files can go in, and return the new table and what became of each file.

    Parameters
    ----------
    found
        The names that the user's sources stand for, each with what is there.
    mentions
        How the user named the files, which decides between two of them under on_conflict="replace".
    min_age
        A file that was modified fewer seconds ago than this is left for a later append.
    force
        Whether to look at unchanged files too, and to undo their drops and lost conflicts.
    storable
        Whether the table is for a catalog. If so, a URL that holds a secret is rejected, and a table that has no file
        yet is founded by the most files that agree.
    find_notices
        Looks for what else a person should know about the files that went in.
    """
    check_choice("on_conflict", on_conflict, ("error", "skip", "replace"))
    storage = scanner.storage
    reader = reader_for(storage)
    with collector_paused():  # the garbage collector would go through all the stamps again and again
        sources, unscanned = resolve(found, table, storage, on_conflict, force)
        finder = SidecarFinder(storage, (mention.neighbours for mention in mentions))
        sources |= take_outdated_tiffs(table, unscanned, finder, storage)

    secrets = find_secrets(sources, storage) if storable else {}
    screening = Screening(sources, min_age, unscanned)
    wanted = screening.select_sources(secrets)
    if storable:
        wanted = {url: restamp_if_remapped(source, reader) for url, source in wanted.items()}
    scans = screening.select_scans(scanner.scans(wanted, table, finder, renames=True))
    records, unusable = to_records(scans, table, reader)
    if not force:
        unusable |= find_emptying_scans(table, records)
    records = [record for record in records if record.url not in unusable and record.url not in unscanned.rejected]

    policy = ConflictPolicy(on_conflict, mentions)
    admission = _admit(table, records, policy, storage, force=force, founds=storable and not len(table.active))
    after = admission.table
    result = _with_stepped_in(admission.result, admission.stepped_in)
    if result.added:
        warn_of_unknown_names(after)
    notices: list[str] = list(_describe_admission(admission))
    if find_notices is not None:
        notices += find_notices(after, screening.remarks, records, result)
        notices += early_tiff_notices(table, after, records, result)

    rejected = _sort_like(sources, unscanned.rejected | unusable | result.rejected)
    if storable:
        rejected = {secrets.get(url, redact(url)): error for url, error in rejected.items()}
    rejected = advise_dropping(table, rejected)
    rejected = {url: include_settings_in_force(error, table.settings) for url, error in rejected.items()}
    return after, replace(
        result,
        unchanged=_without(unscanned.unchanged, admission.stepped_in.urls) + result.unchanged,
        waiting=unscanned.waiting,
        rejected={url: _advise_suggest(error) for url, error in rejected.items()},
        notices=[single_line(notice) for notice in notices],
    )


def _admit(
    table: FileTable,
    records: Sequence[FileRecord],
    policy: ConflictPolicy,
    storage: Storage,
    *,
    force: bool,
    founds: bool,
) -> Admission:
    """Pass the records of scanned files through the pipeline. If it `founds` a catalog, try several first files."""
    origins = find_origins(table, records, storage)

    def add(target: FileTable, batch: Sequence[FileRecord]) -> Admission:
        return add_records(Arrivals(target, batch, origins, policy, storage, force=force))

    return add_founding(table, records, add) if founds else add(table, records)


def _with_stepped_in(result: AppendResult, stepped_in: SteppedIn) -> AppendResult:
    """Return a result in which the files that have stepped in are listed as added or replaced."""
    if not stepped_in.urls:
        return result
    already_listed = {*result.added, *result.replaced, *result.moved}
    return replace(
        result,
        added=result.added + _without(stepped_in.added, already_listed),
        replaced=result.replaced + _without(stepped_in.replaced, already_listed),
        unchanged=_without(result.unchanged, stepped_in.urls),
        skipped=_without(result.skipped, stepped_in.urls),
    )


def _without(urls: list[str], unwanted: Collection[str]) -> list[str]:
    """Return a list of URLs without some of them."""
    if not unwanted:
        return urls
    unwanted = set(unwanted)
    return [url for url in urls if url not in unwanted]


def _describe_admission(admission: Admission) -> Iterator[str]:
    """Yield the notices about files that took labels back, and about those that stay out though nothing is wrong."""
    take_them = Wording(". To take them, append with ", options(force=True))
    if admission.stepped_in.urls:
        yield f"{listed(admission.stepped_in.urls, 3)} took back the labels that a correction no longer has"
    if admission.kept_out:
        files = listed(admission.kept_out, 3)
        yield Wording(f"the values of {files} were dropped or replaced before, and so stay out", take_them)
    if admission.withheld:
        files = listed(admission.withheld, 3)
        yield Wording(f"{files} gained fields at dropped labels, which stay out as their other values do", take_them)
    if admission.outdated:
        (url, winner), *others = admission.outdated.items()
        line = f"{url} lost to {winner}, which is the later"
        if others:
            line += f", and {count(len(others), 'other file')} lost likewise"
        forcing = options(force=True, on_conflict="replace")
        yield Wording(line, ". To take it all the same, append it by itself with ", forcing)


def _sort_like(urls: Iterable[str], errors: dict[str, VirtualRefError]) -> dict[str, VirtualRefError]:
    """Return errors in the order of the given URLs. Those of any other URL, such as a glob, come first."""
    positions = {url: position for position, url in enumerate(urls)}
    return {url: errors[url] for url in sorted(errors, key=lambda url: positions.get(url, -1))}


def _advise_suggest(error: VirtualRefError) -> VirtualRefError:
    """Return an error with the remedy of running `suggest`, if it is about how the files fit together."""
    if isinstance(error, CombineError) and not isinstance(error, ScanError):
        return error.replace(remedies=[*error.remedies, RUN_SUGGEST])
    return error
