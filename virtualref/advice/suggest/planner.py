"""Choosing the dimensions and labels under which no two files have the same variable at the same label."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from virtualref.advice.suggest.audit import LEAST_FILL, Objection, find_objection
from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.clashes import Clashes, Pairs, count_shared, data_variables, find_clashes, still_meeting
from virtualref.advice.suggest.forecasts import along_valid_times, find_run, lead_since, plan_forecasts
from virtualref.advice.suggest.guess import DimensionGuess, is_function_of
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.labels import DAY

_MOST_DIMS = 5


@dataclass
class Planner:
    """Makes the plans that pass the audit, and keeps the objections to the other plans.

    Attributes
    ----------
    candidates
        The guesses that plans are made of.
    needed
        The dimensions that every plan with a time must have.
    given_dims
        The dimensions that the caller passed. They may be as empty as the caller likes.
    objections
        The objections to the plans that have been rejected so far.
    dated_tiles
        The plan with a time axis for the tiles of a mosaic, if it was passed over for being mostly empty.
    """

    candidates: DimensionGuesser
    needed: Sequence[DimensionGuess] = ()
    given_dims: Sequence[str] = ()
    objections: list[Objection] = field(default_factory=list)
    dated_tiles: DimensionPlan | None = None
    _clashes_by_time: dict[DimensionGuess, Clashes] = field(default_factory=dict)

    def plans(self) -> Iterator[DimensionPlan]:
        """Yield the plans, the likeliest first."""
        conflicting = None
        for time in map(self._complete_date, self._likely_times()):
            if self._is_one_map(time):
                self.dated_tiles = self.dated_tiles or next(self.plans_along(time), None)
                continue
            has_plan = False
            for plan in self.plans_along(time):
                has_plan = True
                yield plan
            if has_plan:
                continue
            conflicting = conflicting or self._least_conflicting_plan(time)
            if _is_the_files_own(time):
                break
        if conflicting:
            yield conflicting  # its trial fails with the user's choices, unless the files agree where they meet
        yield from self.plans_without_times()

    def plans_along(self, time: DimensionGuess, *, trusts_names: bool = False) -> Iterator[DimensionPlan]:
        """Yield the plans that begin with one time. With `trusts_names`, any part of the names may be a dimension."""
        hard, soft = self._clashes(time)
        plan = self._separating_plan(hard, time, trusts_names=trusts_names)
        if plan and _is_the_files_own(time) and _may_repeat_records(hard, time, plan):
            yield self._with_map_axes(DimensionPlan([time, *self.needed], needs_equal_records=True))
        if plan is None or any(guess.is_doubtful for guess in plan.dims[1:]):
            yield from self._plans_by_finer_time(time, hard)
        if plan:
            yield plan
        if soft:
            without_merging = self._separating_plan(hard | soft, time, trusts_names=trusts_names)
            if without_merging:
                yield without_merging

    def plans_without_times(self) -> Iterator[DimensionPlan]:
        """Yield the plans that have no time, the likeliest first."""
        return map(self._with_map_axes, self._timeless_plans())

    def plans_by_all_of_the_name(self, time: DimensionGuess) -> Iterator[DimensionPlan]:
        """Yield the plans in which any part of the names may separate files, even if it may mark a correction."""
        return replace(self, objections=[]).plans_along(time, trusts_names=True)

    def with_part(self, plan: DimensionPlan, part: DimensionGuess) -> DimensionPlan:
        """Add a part of the name to the dimensions of a plan, before the sides of a map."""
        sides = [guess for guess in plan.dims if guess in self.candidates.mosaic.sides]
        others = [guess for guess in plan.dims if guess not in sides]
        return replace(plan, dims=self._with_unique_names([*others, part, *sides]))

    def _likely_times(self) -> list[DimensionGuess]:
        """Return the times that are worth a plan, the likeliest first."""
        times = [time for time in self.candidates.times if not time.is_doubtful]
        map_axes = self.candidates.mosaic.axes
        if map_axes and not find_clashes(self.candidates.scans, map_axes).hard:
            # Each tile of a map may have a date of its own, and four digits in its name may be its place.
            times = [time for time in times if time.role != "tag"]
            return [time for time in times if time.origin != "name" or str(time.rule).count("%") > 1]
        return times

    def _complete_date(self, time: DimensionGuess) -> DimensionGuess:
        """Extend a date in the name by the parts of the name that would otherwise have to be members."""
        if time.origin != "name":
            return time
        in_contents = [guess for guess in self.candidates.others if guess.origin != "name"]
        in_names = [guess for guess in self.candidates.others if guess.origin == "name"]
        pairs = reduce(still_meeting, in_contents, self._clashes(time).hard)
        parts = [part for part in in_names if still_meeting(pairs, part) != pairs]
        parts = [part for part in parts if not self.candidates.is_of_another_day(part, time)]
        return self.candidates.complete_date(time, parts) if parts else time

    def _is_one_map(self, time: DimensionGuess) -> bool:
        """Return whether the files are the tiles of one map, with so many different dates that those make no axis."""
        if self.given_dims:
            return False
        tiles = self.candidates.mosaic.measure_dates(time)
        return tiles is not None and tiles.has_one_date_each and tiles.fill < LEAST_FILL

    def _least_conflicting_plan(self, time: DimensionGuess) -> DimensionPlan | None:
        """Return the plan that leaves the fewest files in conflict, or else the time alone, if the audit passes it."""
        plan = self._separating_plan(self._clashes(time).hard, time, is_final=True)
        return plan or self._separating_plan(set(), time, is_final=True)

    def _clashes(self, time: DimensionGuess) -> Clashes:
        """Return the files that clash under a time and the `needed` dimensions. The result is cached."""
        if time not in self._clashes_by_time:
            dims = [time, *self.needed]
            self._clashes_by_time[time] = find_clashes(self.candidates.scans, dims, self.candidates.identities)
        return self._clashes_by_time[time]

    def _audit(self, plan: DimensionPlan) -> Objection | None:
        """Return and remember the objection to a plan, if any. Of the caller's dimensions, only the time is audited."""
        objection = find_objection(plan, self.candidates)
        if objection is None or (self.given_dims and objection.dim is not plan.time):
            return None
        self.objections.append(objection)
        return objection

    def _plans_by_finer_time(self, day: DimensionGuess, pairs: Pairs) -> Iterator[DimensionPlan]:
        """Yield plans by the start of each file, if its own time is only the day, as for Sentinel-5P's orbits."""
        if not (pairs and day.is_single and day.is_instants and day.is_stored):
            return
        expand = [day.labels[0].variable] if day.labels[0].variable else []
        for start in self._likely_times():
            if not start.is_stored and start.is_instants and _refines(start, day) and not still_meeting(pairs, start):
                plan = self._with_map_axes(DimensionPlan([start, *self.needed], expand=expand))
                if self._audit(plan) is None:
                    yield plan

    def _separating_plan(
        self, pairs: Pairs, time: DimensionGuess | None, *, trusts_names: bool = False, is_final: bool = False
    ) -> DimensionPlan | None:
        """Return a plan that separates all the `pairs` of files and passes the audit, or None if there is none.

        With `is_final`, the plan only has to separate as many pairs as it can, so that resolving the remaining
        conflicts loses no more than it must.
        """
        choices = self._extra_dims(time, pairs, trusts_names=trusts_names)
        if is_final:
            choices = [guess for guess in choices if not guess.is_doubtful]
        base = DimensionPlan([time] if time else [])
        run = find_run(time, pairs, self.candidates) if time else None
        if time and run:
            base = plan_forecasts(run, time, self.candidates)
            pairs = still_meeting(pairs, run)
            choices = [guess for guess in choices if not guess.is_since and guess.dim not in (run.dim, time.dim)]
        needed = self.needed if time else ()
        while True:
            extra, remaining = _choose_separating_dims(pairs, choices)
            if (remaining or len(extra) >= _MOST_DIMS) and not is_final:
                return None
            dims = [*self._with_unique_names([*base.dims, *extra]), *needed]
            plan = self._with_map_axes(replace(base, dims=dims, is_final=is_final))
            if time and self.candidates.name_dates.is_called_valid(time):
                plan = along_valid_times(plan, self.candidates) or plan
            objection = self._audit(plan)
            if objection is None:
                return plan
            # Try again without the dimension at fault. Renaming a guess copies it, but keeps its labels.
            fewer = [guess for guess in choices if guess.labels is not objection.dim.labels]
            if len(fewer) == len(choices):
                return None
            choices = fewer

    def _extra_dims(self, time: DimensionGuess | None, pairs: Pairs, *, trusts_names: bool) -> list[DimensionGuess]:
        """Return the dimensions that could be added to a time to separate some files, the surest first."""
        if not pairs:
            return []
        candidates = self.candidates
        file_count = len(candidates.scans)
        all_clash = file_count > 2 and len(set(itertools.chain(*pairs))) == file_count
        others = [guess for guess in candidates.others if trusts_names or all_clash or not guess.is_doubtful]
        leads = []
        spans = []
        if time:
            others = [guess for guess in others if guess.rule or guess.dim != time.dim]
            others = [guess for guess in others if not candidates.is_of_another_day(guess, time)]
            leads = self._leads_to_valid_times(time)
            spans = [span for span in candidates.spans(time) if trusts_names or not span.is_doubtful]
        stored = [guess for guess in others if guess.is_stored]
        marked = [guess for guess in others if not guess.is_stored and _says_what_it_is(guess)]
        unmarked = [guess for guess in others if guess not in stored and guess not in marked]
        return [*stored, *leads, *marked, *spans, *unmarked]

    def _leads_to_valid_times(self, run: DimensionGuess) -> list[DimensionGuess]:
        """Return the lead times from each file's single date to its "valid_time", if it has both."""
        if not (run.is_single and run.is_dates) or run.dim == VALID_TIME:
            return []
        description = f"{VALID_TIME!r} minus {run.dim!r}"
        valid_times = [guess for guess in self.candidates.times if guess.dim == VALID_TIME]
        return [lead_since(valid, run, self.candidates, description) for valid in valid_times]

    def _with_map_axes(self, plan: DimensionPlan) -> DimensionPlan:
        """Add the axes of a mosaic to a plan, in place of any part of the name that only says where a tile lies."""
        mosaic = self.candidates.mosaic
        axes = [side for side in mosaic.sides if side in mosaic.axes or side in plan.dims]
        if axes and len(mosaic.sides) == 2:  # so that the tiles of one row can be joined by those of the next
            axes = [side for side in mosaic.sides if side in axes or not side.varies]
        kept = [guess for guess in plan.dims if guess not in axes and not self._only_names_the_tile(guess)]
        drops_a_part = any(guess not in (*kept, *axes) for guess in plan.dims)
        return replace(plan, dims=[*kept, *axes], is_final=plan.is_final or drops_a_part)

    def _only_names_the_tile(self, part: DimensionGuess) -> bool:
        """Return whether a part of the name only says where each file lies. It would keep overlapping tiles apart."""
        mosaic = self.candidates.mosaic
        if not mosaic.axes or part.origin != "name" or part.is_dates or not part.labels:
            return False
        return is_function_of(part.firsts.tolist(), mosaic.places)

    def _timeless_plans(self) -> Iterator[DimensionPlan]:
        """Yield the plans without a time, down to the mere order of the files. The axes of a map are added later."""
        candidates = self.candidates
        scans = candidates.scans
        release = candidates.files.free_name("release")
        hard = find_clashes(scans, []).hard
        plan = self._separating_plan(hard, None) if hard else None
        if plan and not any(guess.is_doubtful for guess in plan.dims):
            yield plan
        elif plan and len(plan.dims) == 1:
            yield DimensionPlan([replace(plan.dims[0], dim=release)])
        if candidates.mosaic.axes:  # if the tiles overlap, the trial fails with the user's choices
            yield DimensionPlan(candidates.mosaic.axes, is_final=True)
        if hard:
            for part in (*candidates.in_names(is_long=True), *candidates.in_names(is_long=False)):
                if not still_meeting(hard, part):
                    yield DimensionPlan([replace(part, dim=release)])
        elif len(scans) > 1:  # each file has its own variables, so any dimension will do
            for dim in dict.fromkeys(dim for array in scans[0].arrays.values() for dim in array.dims):
                if candidates.files.data_share(dim) >= 0.5:
                    yield from (DimensionPlan([axis]) for axis in candidates.files.try_dimension(dim))
        if frozenset.intersection(*map(data_variables, scans)):
            description = "the positions of the files in the list, because nothing else labels them"
            yield DimensionPlan([DimensionGuess(release, "index", "name", description, labels=[])])

    def _with_unique_names(self, dims: Sequence[DimensionGuess]) -> list[DimensionGuess]:
        """Give a name to each dimension that has none, or that has the name of an earlier dimension."""
        spare_names = ["member", "part", *(f"part_{number}" for number in range(2, 9))]
        named: list[DimensionGuess] = []
        for guess in dims:
            used = {other.dim for other in named}
            if not guess.dim or guess.dim in used:
                taken = used | self.candidates.files.taken_names
                guess = replace(guess, dim=next(name for name in spare_names if name not in taken))
            named.append(guess)
        return named


def _says_what_it_is(guess: DimensionGuess) -> bool:
    """Return whether a guess has a meaningful name, as an attribute has, or a marked part of the name such as f006."""
    return guess.origin != "name" or (bool(guess.role) and not guess.is_in_date)


def _is_the_files_own(time: DimensionGuess) -> bool:
    """Return whether a time is a coordinate or a variable of the files, and is more than one constant."""
    return time.origin in ("dimension", "variable") and (time.varies or not time.is_single)


def _may_repeat_records(pairs: Pairs, time: DimensionGuess, separating: DimensionPlan) -> bool:
    """Return whether files overlap only in part, as ROMS's do at their ends, and only their names separate them."""
    only_by_name = all(guess.origin == "name" for guess in separating.dims if guess.labels is not time.labels)
    lengths = [len(labels.keys) for labels in time.labels]
    only_in_part = all(shared < min(lengths[a], lengths[b]) for (a, b), shared in count_shared(pairs, time).items())
    return bool(pairs) and only_by_name and only_in_part


def _refines(start: DimensionGuess, day: DimensionGuess) -> bool:
    """Return whether some dates lie within the files' days, or are said to be their starts and have the same order."""
    offsets = start.firsts - day.firsts
    if ((offsets >= 0) & (offsets < DAY)).all():
        return True
    days_by_start = day.firsts[np.argsort(start.firsts)]
    return not start.is_vague and day.varies and bool((np.diff(days_by_start) >= 0).all())


def _choose_separating_dims(pairs: Pairs, choices: Sequence[DimensionGuess]) -> tuple[list[DimensionGuess], Pairs]:
    """Take dimensions in turn until no pair of files meets. Return those dimensions, and the pairs that still meet."""
    chosen: list[DimensionGuess] = []
    remaining = pairs
    for guess in choices:
        is_used = guess.rule is None and any(other.dim == guess.dim for other in chosen)
        if is_used or not remaining:
            continue
        left = still_meeting(remaining, guess)
        if left == remaining:
            continue
        # An earlier choice of the same origin may now be needless. A variant's label, say, includes its realization.
        by_itself = still_meeting(pairs, guess)
        chosen = [old for old in chosen if old.origin != guess.origin or not by_itself <= still_meeting(pairs, old)]
        chosen.append(guess)
        remaining = left
    return chosen, remaining
