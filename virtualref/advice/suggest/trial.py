"""Trying one plan: append the files to a table in memory, and follow the refusals' advice while that loses nothing."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from virtualref.advice.notices import find_notices
from virtualref.advice.suggest.objections import check_repeats, is_new_grid
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.errors import CombineError, VirtualRefError, count, listed
from virtualref.model.stored import Scan
from virtualref.table.file_table import FileTable
from virtualref.table.keywords import parse_names
from virtualref.table.labels import show
from virtualref.table.placement import Placement
from virtualref.table.settings import Settings
from virtualref.update.append import append
from virtualref.update.conflicts.errors import Conflict
from virtualref.update.conflicts.winners import ConflictPolicy
from virtualref.update.rejections import SUGGEST, Fix, by_cause, for_all, joined, spelled
from virtualref.update.result import AppendResult
from virtualref.update.scanning.scanner import Scanner
from virtualref.update.sources import Found

Step = tuple[Fix, str]  # settings, and the reason for them
_ROUNDS = 8
_REASONS = {
    "ragged": "the files differ in length along {}, and shorter ones are padded",
    "expand": "the files differ in {}, and each keeps its own",
    "tolerance": "the values of {} differ by rounding. Any static float may now differ that much from the first",
    "rename": "the dimensions of {} have several names",
    "dim_names": "only some files name the axes of {}",
    "promote": "the files differ in attributes that describe {}, and each label shows its own",
    "set_attrs": "each file's own attributes say what the numbers of {} stand for",
    "isel": "in some files {} have a needless dimension of length 1",
}


class TrialOutcome(NamedTuple):
    settings: dict[str, Any]
    reasons: list[str]
    notices: list[str]
    tried: list[str]


@dataclass(frozen=True)
class TrialFiles:
    """The files of one call, and the means to append them."""

    find: Callable[[Settings], Sequence[Found]]  # those to try
    new_table: Callable[[Mapping[str, Any]], FileTable]  # an empty one, with these settings
    urls: Sequence[str]  # of all files
    scanner: Scanner
    policy: ConflictPolicy


def try_plan(
    files: TrialFiles,
    plan: DimensionPlan,
    given: Mapping[str, Any],
    steps: Sequence[Step],
    scans: Sequence[Scan],
    unreadable: Container[str],
) -> TrialOutcome:
    """Return the settings under which a plan takes all the files. Raise CombineError if there are none."""
    chosen = plan.settings()
    placing: dict[str, Any] = {name: chosen[name] for name in ("dim", "label") if name in chosen}
    settings = with_fixes({**given, **placing}, [*(fix for fix, _ in steps), chosen])
    causes: dict[str, list[str]] = defaultdict(list)
    for _ in range(_ROUNDS):
        table = files.new_table(settings)
        sources = [item for item in files.find(table.settings) if item[0] not in unreadable]
        policy = files.policy
        table, result = append(
            table, sources, files.scanner, policy.on_conflict, mentions=policy.mentions, find_notices=find_notices
        )
        if not result.rejected:
            return _outcome(settings, table, result, [*_about_dims(plan, table), *_about_settings(steps, causes)])
        differences = [each for error in result.rejected.values() for each in getattr(error, "differences", ())]
        fixable = [difference for difference in differences if difference.fix and not is_new_grid(difference, scans)]
        check_repeats(fixable, table.settings, scans)
        stuck = {difference.url for difference in differences if difference not in fixable}
        extended = with_fixes(settings, [difference.fix for difference in fixable])
        if stuck or extended == settings:
            break
        for difference in fixable:
            for name, value in difference.fix.items():
                causes[name] += value if name == "ragged" else [difference.name]
        settings = extended
    raise _refusal({url: error for url, error in result.rejected.items() if url in stuck or not stuck}, settings)


def with_fixes(settings: Mapping[str, Any], fixes: Sequence[Fix]) -> dict[str, Any]:
    """Add to some settings. What is set already stays, and so do the dimensions and labels."""
    lists = {name: list(parse_names(settings[name])) for name in ("expand", "ragged") if name in settings}
    added = ({name: value for name, value in fix.items() if name not in ("dim", "label")} for fix in fixes)
    return joined([{**settings, **lists}, *added])


def _outcome(settings: Mapping[str, Any], table: FileTable, result: AppendResult, reasons: list[str]) -> TrialOutcome:
    ordered = {name: settings[name] for name in (*dict(table.settings), *settings) if name in settings}
    return TrialOutcome(ordered, reasons, result.notices, [*result.added, *result.replaced, *result.skipped])


def _refusal(errors: Mapping[str, VirtualRefError], settings: Mapping[str, Any]) -> CombineError:
    urls = by_cause(errors)[0]
    error = errors[urls[0]]
    along = spelled({name: settings[name] for name in ("dim", "label") if settings.get(name)})
    kind = Conflict if isinstance(error, Conflict) else CombineError
    return kind(f"Under {along}: {for_all(str(error).removesuffix(SUGGEST), urls)}")


def _about_dims(plan: DimensionPlan, table: FileTable) -> Iterator[str]:
    whats = {guess.dim: guess.what for guess in plan.dims}
    for dim, axis in zip(table.settings.dims, Placement.of(table).axes, strict=True):
        ends = dict.fromkeys(show(axis.keys[at], axis.type) for at in (0, -1)) if axis.type and len(axis.keys) else {}
        span = f", {' to '.join(ends)}" if ends else ""
        yield f"dim {dim}: its labels are {whats.get(dim, 'as given')} ({count(len(axis.keys), 'label')}{span})"


def _about_settings(steps: Sequence[Step], causes: Mapping[str, list[str]]) -> Iterator[str]:
    for fix, reason in steps:
        yield f"{', '.join(fix)}: {reason}"
    for setting, names in causes.items():
        yield f"{setting}: {_REASONS[setting].format(listed(dict.fromkeys(names), 4))}"
