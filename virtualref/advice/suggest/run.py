"""One search: scan, find what the files need prepared, and try the plans in turn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from virtualref.advice.conventions.odim import is_odim, odim_settings, quantity_path
from virtualref.advice.suggest.audit import Objection, find_objection
from virtualref.advice.suggest.candidates import DimensionGuesser, data_attributes
from virtualref.advice.suggest.declared import grib_dims
from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.advice.suggest.mosaics import date_tiles
from virtualref.advice.suggest.objections import (
    NO_SETTINGS,
    check_calendars,
    check_dated_tiles,
    check_series,
    check_supported,
    no_series,
    several_series,
)
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.advice.suggest.planner import Planner, along_valid_times, as_forecasts
from virtualref.advice.suggest.renames import renamed_time, renamed_variables
from virtualref.advice.suggest.series import find_mixture
from virtualref.advice.suggest.trial import Step, TrialFiles, TrialOutcome, try_plan, with_fixes
from virtualref.errors import CombineError, PreparationError, UsageError, VirtualRefError
from virtualref.formats.recheck import reader_for
from virtualref.model.stored import Scan
from virtualref.table.keywords import parse_names
from virtualref.update.conflicts.errors import Conflict
from virtualref.update.rejections import by_cause, for_all, spelled
from virtualref.update.sources import resolve


class Search:
    """The search for the settings of some files. It scans them when it is made."""

    def __init__(self, files: TrialFiles, given: Mapping[str, Any]) -> None:
        self._files = files
        self._given = given
        self._base = {name: value for name, value in given.items() if name not in ("dim", "label")}
        self._steps: list[Step] = []
        trees, self._unreadable = self._scan({**self._base, "group": ""})
        group = files.new_table(self._base).settings.group or ""
        is_radar = all(map(is_odim, trees))
        if is_radar:
            self._steps += [step for step in odim_settings(trees, group) if any(step[0].values())]
        scans = self._prepared_scans(trees)
        urls = [url for url in files.urls if url not in self._unreadable] or [scan.source.url for scan in scans]
        self._candidates = DimensionGuesser(scans, urls, reader_for(files.scanner.storage))
        needed = []
        if is_radar and (path := quantity_path(trees, group)):
            needed += self._candidates.of("quantity", f"attr:{path}", "attribute", "what each file holds")
        if not (given.get("dim") or given.get("label")):
            needed += grib_dims(scans, self._candidates)
        # ODIM and GRIB say what they hold, whatever their names are.
        self._may_be_mixed = not (is_radar or all(scan.source.format.startswith("grib/") for scan in scans))
        self._planner = Planner(self._candidates, needed, parse_names(given.get("dim")))

    def run(self) -> list[TrialOutcome]:
        """Return the outcome of each reading that fits. Raise CombineError, with the choices, if none does."""
        times = self._candidates.times
        if times and not self._given.get("label") and self._given.get("dim") in (None, times[0].dim):
            check_calendars(times[0], self._candidates.scans)
        failure: CombineError | None = None
        failed: DimensionPlan | None = None
        for plan in _agreeing(self._planner.plans(), self._given, times):
            if plan.needs_equal_records and self._files.policy.on_conflict != "error":
                continue  # it would hold whatever the records are, and the next plan keeps them all
            try:
                outcome = self._attempt(plan)
            except CombineError as error:
                if not (plan.needs_equal_records and isinstance(error, Conflict)) and failure is None:
                    failure = error
                    failed = plan
                is_sure = plan.time is not None and plan.time.origin in ("dimension", "variable")
                if plan.is_final or (is_sure and not isinstance(error, Conflict)):
                    break
            else:
                return self._readings(plan, outcome)
        cause = str(failure or no_series(self._candidates.scans))
        objections: Iterable[Objection] = self._planner.objections
        if failed and isinstance(failure, Conflict):
            objections = chain(objections, self._ways_to_keep_all(failed))
        raise CombineError("\n".join([f"{NO_SETTINGS} {cause[:1].upper()}{cause[1:]}", *_about_declined(objections)]))

    def _ways_to_keep_all(self, failed: DimensionPlan) -> Iterator[Objection]:
        """Yield the plans that were passed over, and that would settle the conflicts of another with nothing lost."""
        if dated := self._planner.dated_tiles:
            yield Objection(dated.dims[0], "each tile has one date, so a time axis would be mostly empty", dated)
        if failed.time is None or not failed.time.labels:
            return
        causes = dict.fromkeys(failed.time.rivals, "the names can be read in another way, which is less usual")
        causes[failed.time] = "what tells these files apart may only mark a correction"
        for time in self._candidates.times:
            if time.origin == failed.time.origin == "name" and not time.is_doubtful:
                causes.setdefault(time, "the other date in the names may be only that of a copy or a correction")
        for time, cause in causes.items():
            for plan, _ in self._first_that_works(self._planner.plans_by_all_of_the_name(time)):
                yield Objection(time, cause, plan)

    def _readings(self, plan: DimensionPlan, outcome: TrialOutcome) -> list[TrialOutcome]:
        """Return the outcomes of a plan that takes all the files, and of the others that fit them as well."""
        if others := list(self._other_readings(plan)):
            outcomes = []
            for reading, result in [(plan, outcome), *others]:
                try:
                    outcomes += self._as_series(reading, result)
                except CombineError as error:  # which must not leave another reading to be chosen by default
                    outcomes.append(result._replace(reasons=[*result.reasons, _first_sentence(error)]))
            return outcomes
        return self._as_series(plan, outcome)

    def _as_series(self, plan: DimensionPlan, outcome: TrialOutcome) -> list[TrialOutcome]:
        """Return the outcome of a plan, or of one that keeps apart the series that the names show, or both."""
        if self._given.get("dim"):
            return [outcome]
        check_dated_tiles(plan, self._candidates)
        mixture = find_mixture(plan, self._candidates) if self._may_be_mixed else None
        if mixture is None:
            return [outcome]
        apart = self._planner.with_part(plan, mixture.part) if mixture.part else None
        if apart is None or find_objection(apart, self._candidates):
            raise several_series(mixture, plan, apart)
        outcomes = self._as_series(apart, self._attempt(apart))
        if mixture.is_sure:
            return outcomes
        reason = f"{' and '.join(mixture.urls)} are taken for one series, though their names differ in more than a date"
        return [*outcomes, outcome._replace(reasons=[*outcome.reasons, reason])]

    def _first_that_works(self, plans: Iterable[DimensionPlan]) -> Iterator[tuple[DimensionPlan, TrialOutcome]]:
        for plan in plans:
            with suppress(CombineError):
                yield plan, self._attempt(plan)
                return

    def _other_readings(self, plan: DimensionPlan) -> Iterator[tuple[DimensionPlan, TrialOutcome]]:
        """Yield each rival to a plan's dimensions that also takes all the files, with its outcome."""
        if plan.time is None or any(guess.is_since for guess in plan.dims):
            return
        tiles = date_tiles(plan.time, self._candidates)
        if tiles and tiles.has_one_date_each and not self._given.get("dim"):
            yield from self._first_that_works(islice(self._planner.plans_without_times(), 1))
        for rival in plan.time.rivals:
            plans = self._planner.plans_along(rival, trusts_names=True)
            yield from self._first_that_works(_with_given_dims(plans, self._given) if self._given.get("dim") else plans)
        if plan.time.origin != "name" or self._given.get("dim"):
            return
        if self._candidates.name_dates.may_be_called_valid() and (valid := along_valid_times(plan, self._candidates)):
            yield from self._first_that_works([valid])
        for part in plan.dims[1:]:
            for rival in part.rivals:
                dims = [rival if dim is part else dim for dim in plan.dims]
                yield from self._first_that_works([replace(plan, dims=dims)])

    def _attempt(self, plan: DimensionPlan) -> TrialOutcome:
        scans = self._candidates.scans
        check_series(scans, plan)
        taken = {*parse_names(self._given.get("dim")), *(self._base.get("promote") or ())}
        steps = [*self._steps, *_origins(plan, self._candidates, taken)]
        if plan.time:
            steps += renamed_variables(scans, [(labels.keys.min(), labels.keys.max()) for labels in plan.time.labels])
        outcome = try_plan(self._files, plan, self._given, steps, scans, self._unreadable)
        notices = [*_about_unreadable(self._unreadable), *_about_runs(plan, self._candidates), *outcome.notices]
        if plan.time is None and (dated := self._planner.dated_tiles):
            settings = spelled(dated.settings())
            notices.append(f"each tile has one date, which this map leaves out. For a map per date, pass {settings}")
        return outcome._replace(notices=notices)

    def _prepared_scans(self, trees: Sequence[Scan]) -> list[Scan]:
        """Scan the files as the steps prepare them. Each scan gets all the attributes that a label could be."""
        scans, _ = self._scan(with_fixes(self._base, [fix for fix, _ in self._steps]))
        if not self._given.get("dim") and (renames := list(renamed_time(scans))):
            self._steps += renames
            scans, _ = self._scan(with_fixes(self._base, [fix for fix, _ in self._steps]))
        check_supported(scans, self._base)
        attrs = {tree.source.url: _attributes(tree) for tree in trees}
        return [
            replace(scan, asked={**attrs.get(scan.source.url, {}), **data_attributes(scan)})
            for scan in _with_records(scans)
        ]

    def _scan(self, settings: Mapping[str, Any]) -> tuple[list[Scan], dict[str, VirtualRefError]]:
        files = self._files
        table = files.new_table({**settings, "on_unsupported": "skip"})
        sources, result = resolve(files.find(table.settings), table, files.scanner.storage)
        outcomes = result.rejected | dict(files.scanner.scans(sources, table))
        errors = {url: outcome for url, outcome in outcomes.items() if not isinstance(outcome, Scan)}
        scans = [outcome for outcome in outcomes.values() if isinstance(outcome, Scan)]
        for error in errors.values():
            if isinstance(error, PreparationError) or not scans:
                raise error
        if not scans:
            raise UsageError("there is nothing to look at: the list of sources is empty")
        return scans, errors


def _first_sentence(error: CombineError) -> str:
    return str(error).partition(". ")[0]


def _attributes(tree: Scan) -> dict[str, Any]:
    return {
        f"{path}/{name}" if path else name: value
        for path, attrs in tree.groups.items()
        for name, value in attrs.items()
    }


def _with_records(scans: Sequence[Scan]) -> Sequence[Scan]:
    """Leave out the scans whose time dimension is empty, unless that is all."""
    filled = [
        scan
        for scan in scans
        if not any(0 in array.shape and "time" in "".join(array.dims).lower() for array in scan.arrays.values())
    ]
    return filled or scans


def _agreeing(
    plans: Iterator[DimensionPlan], given: Mapping[str, Any], times: Sequence[DimensionGuess]
) -> Iterator[DimensionPlan]:
    """Yield the plans, or where dimensions or labels are given: those, and then those with rules for the rest."""
    label = given.get("label")
    if not (given.get("dim") or label):
        yield from plans
        return
    is_along_the_data = isinstance(label, str) and (label == "index" or label.startswith("var:"))
    if is_along_the_data and not given.get("dim") and times and times[0].origin in ("dimension", "auxiliary"):
        # A refusal advises such a label for the dimension that it was under.
        yield DimensionPlan([DimensionGuess(times[0].dim, label, "dimension", "as given", [])])
    yield DimensionPlan([])
    if given.get("dim") and (isinstance(label, Mapping) or not label):
        yield from _with_given_dims(plans, given)


def _with_given_dims(plans: Iterator[DimensionPlan], given: Mapping[str, Any]) -> Iterator[DimensionPlan]:
    """Yield the plans whose dimensions can take the names and the labels that were given."""
    dims = parse_names(given.get("dim"))
    rules = given.get("label") or {}
    for plan in plans:
        if len(dims) != len(plan.dims) or plan.rename:
            continue
        pairs = list(zip(dims, plan.dims, strict=True))
        if all(guess.dim == dim or _takes_any_name(guess) for dim, guess in pairs):
            renamed = [
                replace(guess, dim=dim, rule=rules.get(dim, guess.rule), rivals=() if dim in rules else guess.rivals)
                for dim, guess in pairs
            ]
            yield DimensionPlan(renamed, is_final=plan.is_final)


def _takes_any_name(guess: DimensionGuess) -> bool:
    return bool(guess.rule) and not guess.is_since and guess.origin != "auxiliary"


def _origins(plan: DimensionPlan, candidates: DimensionGuesser, taken: set[str]) -> Iterator[Step]:
    """Promote what tells members or stations apart. Where their times do not meet, they are one series."""
    if not plan.dims:
        return
    others = [guess for guess in plan.dims if guess.labels and not guess.is_dates]
    places = [tuple(str(other.labels[file].keys) for other in others) for file in range(len(candidates.scans))]
    for identity in candidates.identities:
        is_shown = len(set(zip(places, identity.firsts.tolist(), strict=True))) == len(set(places))
        if identity.origin == "attribute" and identity.dim not in taken and not is_shown:
            reason = f"the files differ in {identity.dim!r}, and each label shows its own"
            yield {"promote": {identity.dim: identity.dim}}, reason


def _about_runs(plan: DimensionPlan, candidates: DimensionGuesser) -> list[str]:
    time = plan.time
    if time is None or len(plan.dims) > 1 or time.rule or time.is_reference:
        return []
    for run in candidates.times:
        if run.is_reference and run.is_single and run.origin == "variable":
            settings = spelled(as_forecasts(run, time, candidates).settings())
            return [f"the files are forecasts from {run.dim!r}. If later runs will overlap them, pass {settings}"]
    return []


def _about_declined(objections: Iterable[Objection]) -> list[str]:
    """Describe the first plan that would have kept the files apart, for a user who knows more than they show."""
    for objection in objections:
        if objection.plan and not objection.plan.is_final:
            settings = spelled(objection.plan.settings())
            return [f"Another plan is not suggested: {objection.cause}. To have it all the same, pass {settings}."]
    return []


def _about_unreadable(errors: Mapping[str, VirtualRefError]) -> list[str]:
    return [
        f"left out, as an append would reject it: {for_all(errors[urls[0]], urls).removesuffix('.')}"
        for urls in by_cause(errors)
    ]
