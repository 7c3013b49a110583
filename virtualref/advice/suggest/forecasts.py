"""Recognising the runs of forecasts whose files have valid times, and planning a run and a lead time for them."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import reduce

import numpy as np

from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.clashes import Pairs, count_shared, still_meeting
from virtualref.advice.suggest.guess import DimensionGuess, is_function_of, is_start_of
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.formats.preparation import VALID_TIME

_is_about_a_run = re.compile("(?i)simulation|init|run|cycle|analysis|reference").search


def find_run(time: DimensionGuess, pairs: Pairs, candidates: DimensionGuesser) -> DimensionGuess | None:
    """Return the start of each file's run, if the `pairs` of files that overlap in `time` are forecasts, or None."""
    is_in_a_variable = not time.rule or time.origin == "auxiliary"
    if not (pairs and is_in_a_variable and time.is_dates) or time.is_reference:
        return None
    members = [guess for guess in candidates.others if not (guess.is_doubtful or guess.is_lead or guess.is_in_date)]
    meeting: dict[DimensionGuess, Pairs] = {}  # for each possible run, the pairs that share it and their member
    runs = []
    for date in candidates.times:
        if time.rule and date.dim == time.dim and not date.is_stored:  # it was named after an axis that seemed undated
            date = replace(date, dim=candidates.files.free_name("release"), rivals=())
        if date.dim in (time.dim, VALID_TIME) or not (date.is_single and date.is_dates):
            continue
        # If a name has two readings, the right reading gives all runs the same lead times.
        run = min((date, *date.rivals), key=lambda reading: len(np.unique(_leads_by_run(reading, time))))
        if run.varies and any(is_start_of(run, time, lead) for lead in candidates.leads):
            return run
        true_members = [member for member in members if not _only_numbers_the_runs(member, run)]
        within_members = reduce(still_meeting, true_members, pairs)
        meeting[run] = still_meeting(within_members, run)
        if meeting[run] == within_members:
            continue
        if run.is_reference:
            return run
        if _look_like_forecasts(run, time, within_members):
            runs.append(run)
    return min(runs, key=lambda run: len(meeting[run]), default=None)


def plan_forecasts(run: DimensionGuess, time: DimensionGuess, candidates: DimensionGuesser) -> DimensionPlan:
    """Return the plan that combines along the `run`, and turns the valid times in `time` into lead times."""
    lead = lead_since(time, run, candidates, f"the times minus {run.dim!r}")
    if time.rule is None:
        return DimensionPlan([run, lead], rename={time.dim: lead.dim})
    # The times are in a variable of another name, as WRF's are in XTIME. Times as text give no lead times.
    arrays = candidates.files.first.arrays
    for guess in (time, *candidates.times):
        path = guess.labels[0].variable
        if guess.dim == time.dim and path in arrays and arrays[path].dims and arrays[path].layout.encoding.is_time:
            return DimensionPlan([run, lead], rename={time.dim: lead.dim, path: VALID_TIME})
    return DimensionPlan([time, run])


def along_valid_times(plan: DimensionPlan, candidates: DimensionGuesser) -> DimensionPlan | None:
    """Rename the time of a plan with lead times to "valid_time", so that its dates are not taken for runs.

    Return None if the plan has no lead times, or if the files already use either name.
    """
    time = plan.time
    if time is None or time.dim == VALID_TIME or {time.dim, VALID_TIME} & candidates.files.taken_names:
        return None
    if not any(guess.is_lead for guess in plan.dims):
        return None
    valid = replace(time, dim=VALID_TIME, description=f"{time.description}, as the valid time")
    return replace(plan, dims=[valid, *plan.dims[1:]])


def lead_since(
    valid: DimensionGuess, run: DimensionGuess, candidates: DimensionGuesser, description: str
) -> DimensionGuess:
    """Return the dimension of the lead times that lie between a run and its valid times."""
    dim = candidates.files.free_name("step", "lead")
    return replace(valid, dim=dim, rule=f"since:{run.dim}", description=description)


def _only_numbers_the_runs(part: DimensionGuess, run: DimensionGuess) -> bool:
    """Return whether a part of the name, such as a folder, only numbers the runs whose starts the files state."""
    is_a_start = run.is_reference or (run.origin == "attribute" and _is_about_a_run(str(run.rule)))
    is_unmarked = part.origin == "name" and not part.role
    return bool(is_a_start) and is_unmarked and is_function_of(part.firsts.tolist(), run.firsts.tolist())


def _leads_by_run(run: DimensionGuess, time: DimensionGuess) -> np.ndarray:
    """Return the distinct lead times of each run, concatenated."""
    by_run = defaultdict(list)
    for labels, start in zip(time.labels, run.firsts.tolist(), strict=True):
        by_run[start].append(labels.keys - start)
    return np.concatenate([np.unique(np.concatenate(arrays)) for arrays in by_run.values()])


def _look_like_forecasts(run: DimensionGuess, time: DimensionGuess, pairs: Pairs) -> bool:
    """Return whether files overlap by much, and their runs have the same lead times. A spin-up may precede a run."""
    leads = _leads_by_run(run, time)
    if (leads > 0).sum() <= (leads < 0).sum():
        return False
    runs_by_lead = Counter(leads.tolist())
    leads_repeat = sum(count for count in runs_by_lead.values() if count > 1) >= len(leads) / 2
    are_single_steps = time.is_single and leads.min() >= 0 and len(runs_by_lead) > 1
    return _overlap_by_much(pairs, time) and (leads_repeat or are_single_steps)


def _overlap_by_much(pairs: Pairs, time: DimensionGuess) -> bool:
    """Return whether any pair shares a quarter of the shorter file's times, and two times unless that has only one."""
    for pair, shared in count_shared(pairs, time).items():
        shorter = min(len(time.labels[file].keys) for file in pair)
        if shared >= max(shorter / 4, min(shorter, 2)):
            return True
    return False
