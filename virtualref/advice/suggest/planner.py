"""Choosing the dimensions and labels under which no two files have one variable at one place."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from virtualref.advice.suggest.audit import LEAST_FILL, Objection, find_objection
from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.clashes import Clashes, Pairs, count_shared, data_of, find_clashes, still_meeting
from virtualref.advice.suggest.guess import DAY, DimensionGuess, is_function_of, is_start_of
from virtualref.advice.suggest.mosaics import date_tiles
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.formats.preparation import VALID_TIME

_MOST_DIMS = 5
_is_about_a_run = re.compile("(?i)simulation|init|run|cycle|analysis|reference").search


@dataclass
class Planner:
    """Makes the plans that pass the audit, and keeps the objections to the others."""

    candidates: DimensionGuesser
    needed: Sequence[DimensionGuess] = ()  # dimensions that each plan with a time must have
    given_dims: Sequence[str] = ()  # the caller's, which may be as empty as they like
    objections: list[Objection] = field(default_factory=list)
    dated_tiles: DimensionPlan | None = None  # the plan with the dates of a mosaic's tiles, if that is mostly empty
    _clashes_by_time: dict[DimensionGuess, Clashes] = field(default_factory=dict)

    def plans(self) -> Iterator[DimensionPlan]:
        """Yield the plans, the likeliest first."""
        unsettled = None
        times = self._times()
        for time in map(self._completed, times):
            if self._is_one_map(time):
                self.dated_tiles = self.dated_tiles or next(self.plans_along(time), None)
                continue
            is_settled = False
            for plan in self.plans_along(time):
                is_settled = True
                yield plan
            if is_settled:
                continue
            unsettled = unsettled or self._unsettled(time)
            if _is_the_files_own(time):
                break
        if unsettled:
            yield unsettled  # to be refused, with the choices, unless the files agree where they meet
        yield from self.plans_without_times()

    def plans_without_times(self) -> Iterator[DimensionPlan]:
        """Yield the plans that have no time."""
        return map(self._on_the_map, self._without_times())

    def _completed(self, time: DimensionGuess) -> DimensionGuess:
        """Complete a date in the name with the parts of the name that would otherwise have to be members."""
        if time.origin != "name":
            return time
        others = self.candidates.others
        pairs = reduce(still_meeting, (guess for guess in others if guess.origin != "name"), self._clashes(time).hard)
        parts = [guess for guess in others if guess.origin == "name" and still_meeting(pairs, guess) != pairs]
        parts = [part for part in parts if not self.candidates.is_of_another_day(part, time)]
        return self.candidates.completed(time, parts) if parts else time

    def _is_one_map(self, time: DimensionGuess) -> bool:
        """Tell whether the files are the tiles of one map, and have so many dates that those make no axis."""
        tiles = None if self.given_dims else date_tiles(time, self.candidates)
        return tiles is not None and tiles.has_one_date_each and tiles.fill < LEAST_FILL

    def with_part(self, plan: DimensionPlan, part: DimensionGuess) -> DimensionPlan:
        """Add a part of the name to the dimensions of a plan, before those of a map."""
        sides = [guess for guess in plan.dims if guess in self.candidates.map_sides]
        others = [guess for guess in plan.dims if guess not in sides]
        return replace(plan, dims=_named([*others, part, *sides], self.candidates))

    def plans_by_all_of_the_name(self, time: DimensionGuess) -> Iterator[DimensionPlan]:
        """Yield the plans in which any part of the names may keep files apart, though it may mark a correction."""
        return replace(self, objections=[]).plans_along(time, trusts_names=True)

    def _unsettled(self, time: DimensionGuess) -> DimensionPlan | None:
        """Return the plan that leaves the fewest files in conflict, or else the time by itself, if it is the files'."""
        hard = self._clashes(time).hard
        return self._separating(hard, time, is_final=True) or self._separating(set(), time, is_final=True)

    def _times(self) -> list[DimensionGuess]:
        times = [time for time in self.candidates.times if not time.is_doubtful]
        map_axes = self.candidates.map_axes
        if map_axes and not find_clashes(self.candidates.scans, map_axes).hard:
            # Four digits in a tile's name may be its place, and each tile of a map may have a date of its own.
            times = [time for time in times if time.role != "tag"]
            return [time for time in times if time.origin != "name" or str(time.rule).count("%") > 1]
        return times

    def plans_along(self, time: DimensionGuess, *, trusts_names: bool = False) -> Iterator[DimensionPlan]:
        """Yield the plans that begin with one time. With `trusts_names`, any part of the names may be a dimension."""
        hard, soft = self._clashes(time)
        plan = self._separating(hard, time, trusts_names=trusts_names)
        if plan and _is_the_files_own(time) and _may_repeat_records(hard, time, plan):
            yield self._on_the_map(DimensionPlan([time, *self.needed], needs_equal_records=True))
        if plan is None or any(guess.is_doubtful for guess in plan.dims[1:]):
            yield from self._finer(time, hard)
        if plan:
            yield plan
        if soft and (plan := self._separating(hard | soft, time, trusts_names=trusts_names)):
            yield plan

    def _clashes(self, time: DimensionGuess) -> Clashes:
        if time not in self._clashes_by_time:
            dims = [time, *self.needed]
            self._clashes_by_time[time] = find_clashes(self.candidates.scans, dims, self.candidates.identities)
        return self._clashes_by_time[time]

    def _objection(self, plan: DimensionPlan) -> Objection | None:
        objection = find_objection(plan, self.candidates)
        if objection is None or (self.given_dims and objection.dim is not plan.time):
            return None
        self.objections.append(objection)
        return objection

    def _finer(self, day: DimensionGuess, pairs: Pairs) -> Iterator[DimensionPlan]:
        """Yield plans by the start of each file, where its own time is only the day, as for Sentinel-5P's orbits."""
        if not (pairs and day.is_single and day.is_instants and day.is_stored):
            return
        for start in self._times():
            if not start.is_stored and start.is_instants and _refines(start, day) and not still_meeting(pairs, start):
                expand = [day.labels[0].variable] if day.labels[0].variable else []
                plan = self._on_the_map(DimensionPlan([start, *self.needed], expand=expand))
                if self._objection(plan) is None:
                    yield plan

    def _separating(
        self, pairs: Pairs, time: DimensionGuess | None, *, trusts_names: bool = False, is_final: bool = False
    ) -> DimensionPlan | None:
        """Return a plan that tells all those pairs apart and passes the audit, or None if there is none.

        One that `is_final` tells apart as many as it can, so that settling its conflicts loses no more than it must.
        """
        choices = self._choices(time, pairs, trusts_names=trusts_names)
        if is_final:
            choices = [guess for guess in choices if not guess.is_doubtful]
        plan = DimensionPlan([time] if time else [])
        if time and (run := self._run_of(time, pairs)):
            plan = as_forecasts(run, time, self.candidates)
            pairs = still_meeting(pairs, run)
            choices = [guess for guess in choices if not guess.is_since and guess.dim not in (run.dim, time.dim)]
        while True:
            extra, remaining = _telling_apart(pairs, choices)
            if (remaining or len(extra) >= _MOST_DIMS) and not is_final:
                return None
            dims = [*_named([*plan.dims, *extra], self.candidates), *(self.needed if time else ())]
            whole = self._on_the_map(replace(plan, dims=dims, is_final=is_final))
            if time and self.candidates.name_dates.is_called_valid(time):
                whole = along_valid_times(whole, self.candidates) or whole
            objection = self._objection(whole)
            if objection is None:
                return whole
            fewer = [guess for guess in choices if guess.labels is not objection.dim.labels]
            if len(fewer) == len(choices):
                return None
            choices = fewer

    def _choices(self, time: DimensionGuess | None, pairs: Pairs, *, trusts_names: bool) -> list[DimensionGuess]:
        """List the dimensions that could be added to a time, the surest first."""
        if not pairs:
            return []
        files = len(self.candidates.scans)
        all_clash = files > 2 and len(set(itertools.chain(*pairs))) == files
        others = [guess for guess in self.candidates.others if trusts_names or all_clash or not guess.is_doubtful]
        others = [guess for guess in others if guess.rule or not time or guess.dim != time.dim]
        if time:
            others = [guess for guess in others if not self.candidates.is_of_another_day(guess, time)]
        leads = []
        if time and time.is_single and time.is_dates and time.dim != VALID_TIME:
            for valid in self.candidates.times:
                if valid.dim == VALID_TIME:
                    leads.append(_since(valid, time, self.candidates, f"{VALID_TIME!r} less {time.dim!r}"))
        stored = [guess for guess in others if guess.is_stored]
        marked = [guess for guess in others if not guess.is_stored and _says_what_it_is(guess)]
        spans = [span for span in self.candidates.spans(time) if trusts_names or not span.is_doubtful] if time else []
        return [*stored, *leads, *marked, *spans, *(guess for guess in others if guess not in (*stored, *marked))]

    def _run_of(self, time: DimensionGuess, pairs: Pairs) -> DimensionGuess | None:
        """Return the starts of the forecasts whose valid times overlap, if that is what the files are."""
        if not pairs or (time.rule and time.origin != "auxiliary") or not time.is_dates or time.is_reference:
            return None
        others = self.candidates.others
        members = [guess for guess in others if not (guess.is_doubtful or guess.is_lead or guess.is_in_date)]
        meeting: dict[DimensionGuess, Pairs] = {}  # by run, the pairs that share it and their member
        runs = []
        for date in self.candidates.times:
            if time.rule and date.dim == time.dim and not date.is_stored:  # named after an axis that seemed undated
                date = replace(date, dim=self.candidates.free("release"), rivals=())
            if date.dim in (time.dim, VALID_TIME) or not (date.is_single and date.is_dates):
                continue
            # Of two readings of a name, the right one gives all runs the same lead times.
            run = min((date, *date.rivals), key=lambda reading: len(np.unique(_leads_by_run(reading, time))))
            if any(is_start_of(run, time, lead) for lead in self.candidates.leads) and run.varies:
                return run
            within_members = reduce(still_meeting, (part for part in members if not _names_the_run(part, run)), pairs)
            meeting[run] = still_meeting(within_members, run)
            if meeting[run] == within_members:
                continue
            if run.is_reference:
                return run
            if _look_like_forecasts(run, time, within_members):
                runs.append(run)
        return min(runs, key=lambda run: len(meeting[run]), default=None)

    def _on_the_map(self, plan: DimensionPlan) -> DimensionPlan:
        """Add the axes of a mosaic, in place of any part of the name that only says where each tile lies."""
        map_axes = self.candidates.map_axes
        sides = self.candidates.map_sides
        axes = [side for side in sides if side in map_axes or side in plan.dims]
        if axes and len(sides) == 2:  # so that the tiles of one row can be joined by those of the next
            axes = [side for side in sides if side in axes or not side.varies]
        kept = [guess for guess in plan.dims if guess not in axes and not _names_the_tile(guess, self.candidates)]
        is_final = plan.is_final or any(guess not in (*kept, *axes) for guess in plan.dims)
        return replace(plan, dims=[*kept, *axes], is_final=is_final)

    def _without_times(self) -> Iterator[DimensionPlan]:
        candidates = self.candidates
        scans = candidates.scans
        release = candidates.free("release")
        hard = find_clashes(scans, []).hard
        if hard and (plan := self._separating(hard, None)):
            if not any(guess.is_doubtful for guess in plan.dims):
                yield plan
            elif len(plan.dims) == 1:
                yield DimensionPlan([replace(plan.dims[0], dim=release)])
        if candidates.map_axes:  # tiles that overlap are to be refused, with the choices
            yield DimensionPlan(candidates.map_axes, is_final=True)
        if hard:
            for part in (*candidates.in_names(is_long=True), *candidates.in_names(is_long=False)):
                if not still_meeting(hard, part):
                    yield DimensionPlan([replace(part, dim=release)])
        elif len(scans) > 1:  # each has its own variables, and any dimension will do
            for dim in dict.fromkeys(dim for array in scans[0].arrays.values() for dim in array.dims):
                if candidates.share(dim) >= 0.5:
                    yield from (
                        DimensionPlan([axis]) for axis in candidates.of(dim, None, "dimension", "the files' own")
                    )
        if frozenset.intersection(*map(data_of, scans)):
            yield DimensionPlan(
                [DimensionGuess(release, "index", "name", "the files' order, as no label was found", [])]
            )


def as_forecasts(run: DimensionGuess, time: DimensionGuess, candidates: DimensionGuesser) -> DimensionPlan:
    """Return the plan that turns valid times into lead times."""
    lead = _since(time, run, candidates, f"the times less {run.dim!r}")
    if time.rule is None:
        return DimensionPlan([run, lead], {time.dim: lead.dim})
    # The times are in a variable of another name, as WRF's are in XTIME. Text gives no lead times.
    arrays = candidates.scans[0].arrays
    for guess in (time, *candidates.times):
        path = guess.labels[0].variable
        if guess.dim == time.dim and path in arrays and arrays[path].dims and arrays[path].layout.encoding.is_time:
            return DimensionPlan([run, lead], {time.dim: lead.dim, path: VALID_TIME})
    return DimensionPlan([time, run])


def along_valid_times(plan: DimensionPlan, candidates: DimensionGuesser) -> DimensionPlan | None:
    """Return a plan with lead times under the name that keeps its dates from being taken for the runs, if it can be."""
    time = plan.time
    if time is None or time.dim == VALID_TIME or {time.dim, VALID_TIME} & candidates.taken:
        return None
    if not any(guess.is_lead for guess in plan.dims):
        return None
    valid = replace(time, dim=VALID_TIME, what=f"{time.what}, as the valid time")
    return replace(plan, dims=[valid, *plan.dims[1:]])


def _since(valid: DimensionGuess, run: DimensionGuess, candidates: DimensionGuesser, what: str) -> DimensionGuess:
    return replace(valid, dim=candidates.free("step", "lead"), rule=f"since:{run.dim}", what=what)


def _says_what_it_is(guess: DimensionGuess) -> bool:
    return guess.origin != "name" or (bool(guess.role) and not guess.is_in_date)


def _is_the_files_own(time: DimensionGuess) -> bool:
    return time.origin in ("dimension", "variable") and (time.varies or not time.is_single)


def _names_the_tile(part: DimensionGuess, candidates: DimensionGuesser) -> bool:
    """Tell whether a part of the name only says where each file lies. It would keep tiles that overlap apart."""
    if not candidates.map_axes or part.origin != "name" or part.is_dates or not part.labels:
        return False
    return is_function_of(part.firsts.tolist(), candidates.places)


def _names_the_run(part: DimensionGuess, run: DimensionGuess) -> bool:
    """Tell whether a part of the name, such as a folder, only numbers the starts that the files say they ran from."""
    is_a_start = run.is_reference or (run.origin == "attribute" and _is_about_a_run(str(run.rule)))
    is_unmarked = part.origin == "name" and not part.role
    return bool(is_a_start) and is_unmarked and is_function_of(part.firsts.tolist(), run.firsts.tolist())


def _may_repeat_records(pairs: Pairs, time: DimensionGuess, separating: DimensionPlan) -> bool:
    """Tell whether files overlap only in part, as ROMS's do at their ends, and only their names set them apart."""
    by_name = all(guess.origin == "name" for guess in separating.dims if guess.labels is not time.labels)
    lengths = [len(labels.keys) for labels in time.labels]
    in_part = all(shared < min(lengths[a], lengths[b]) for (a, b), shared in count_shared(pairs, time).items())
    return bool(pairs) and by_name and in_part


def _refines(start: DimensionGuess, day: DimensionGuess) -> bool:
    """Tell whether some dates lie within the files' days, or are said to be their starts and have their order."""
    offsets = start.firsts - day.firsts
    if ((offsets >= 0) & (offsets < DAY)).all():
        return True
    days_by_start = day.firsts[np.argsort(start.firsts)]
    return not start.is_vague and day.varies and bool((np.diff(days_by_start) >= 0).all())


def _leads_by_run(run: DimensionGuess, time: DimensionGuess) -> np.ndarray:
    """Return the distinct lead times of each run, end to end."""
    by_run = defaultdict(list)
    for labels, start in zip(time.labels, run.firsts.tolist(), strict=True):
        by_run[start].append(labels.keys - start)
    return np.concatenate([np.unique(np.concatenate(arrays)) for arrays in by_run.values()])


def _look_like_forecasts(run: DimensionGuess, time: DimensionGuess, pairs: Pairs) -> bool:
    """Tell whether files overlap by much, and have the same lead times. A spin-up may come before the run."""
    leads = _leads_by_run(run, time)
    if (leads > 0).sum() <= (leads < 0).sum():
        return False
    counts = Counter(leads.tolist())
    is_regular = sum(count for count in counts.values() if count > 1) >= len(leads) / 2
    is_much = False
    for pair, shared in count_shared(pairs, time).items():
        shorter = min(len(time.labels[file].keys) for file in pair)
        is_much = is_much or shared >= max(shorter / 4, min(shorter, 2))
    return is_much and (is_regular or (time.is_single and leads.min() >= 0 and len(counts) > 1))


def _telling_apart(pairs: Pairs, choices: Sequence[DimensionGuess]) -> tuple[list[DimensionGuess], Pairs]:
    """Take dimensions in turn until none of the pairs meets. Return them, and the pairs that still do."""
    chosen: list[DimensionGuess] = []
    remaining = pairs
    for guess in choices:
        is_used = guess.rule is None and guess.dim in [other.dim for other in chosen]
        left = still_meeting(remaining, guess) if remaining and not is_used else remaining
        if left != remaining:
            # One from the same place may now be needless: a variant's label, say, has its realization in it.
            by_itself = still_meeting(pairs, guess)
            chosen = [old for old in chosen if old.origin != guess.origin or not by_itself <= still_meeting(pairs, old)]
            chosen.append(guess)
            remaining = left
    return chosen, remaining


def _named(dims: Sequence[DimensionGuess], candidates: DimensionGuesser) -> list[DimensionGuess]:
    """Give a name to each dimension that has none, or has that of an earlier one."""
    named: list[DimensionGuess] = []
    for guess in dims:
        used = {other.dim for other in named}
        if guess.dim and guess.dim not in used:
            named.append(guess)
            continue
        names = ["member", "part", *(f"part_{number}" for number in range(2, 9))]
        named.append(replace(guess, dim=next(name for name in names if name not in used | candidates.taken)))
    return named
