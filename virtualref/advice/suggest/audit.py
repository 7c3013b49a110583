"""Holding a plan against the files. An append only shows that nothing is lost, and not that the labels are true."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.guess import DimensionGuess, disagreeing, is_start_of, lead_times
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.chunks import Ints
from virtualref.table.label_rules import LabelRule
from virtualref.table.labels import show
from virtualref.update.describing.name_patterns import find_in_url

LEAST_FILL = 0.5


class Objection(NamedTuple):
    """Why a plan would mislead."""

    dim: DimensionGuess  # the dimension that is at fault
    cause: str
    plan: DimensionPlan | None  # what a user who knows better can pass, unless the files show that it is wrong


def find_objection(plan: DimensionPlan, candidates: DimensionGuesser) -> Objection | None:
    """Return the first way in which the labels of a plan would mislead, if there is one."""
    checks = (_replaced_runs, _leads_added_twice, _contradicted_dates, _false_axes)
    return next((objection for check in checks for objection in check(plan, candidates)), None)


def _replaced_runs(plan: DimensionPlan, candidates: DimensionGuesser) -> Iterator[Objection]:
    """Object unless a run is labelled by its start."""
    time = plan.time
    if time is None:
        return
    for run in candidates.times:
        is_replaced = time.rule and run.rule is None and run.dim == time.dim and run.is_dates and run.is_reference
        if is_replaced and not np.array_equal(run.firsts, time.firsts):
            yield Objection(time, f"{time.what} would take the place of the starts of the runs in {run.dim!r}", None)
    if time.origin == "name" and any(guess.is_lead for guess in plan.dims):
        for cycle in plan.dims:
            if cycle.role == "cycle":
                yield Objection(time, f"{time.dim!r} would have only the day of each run, and not its hour", plan)


def _leads_added_twice(plan: DimensionPlan, candidates: DimensionGuesser) -> Iterator[Objection]:
    """Object to lead times beside valid times, since those would be taken for the runs."""
    time = plan.time
    if time is None or not time.is_instants or time.is_reference or time.dim == VALID_TIME:
        return
    for lead in plan.dims:
        standard_names = [str(guess.labels[0].attrs.get("standard_name")) for guess in (time, lead) if guess.labels]
        if not lead.is_lead or standard_names == ["time", "forecast_period"]:  # by which readers can tell
            continue
        if evidence := _why_valid(time, lead, candidates):
            rename = {time.dim: VALID_TIME} if time.dim in candidates.taken else {}
            dims = [replace(time, dim=VALID_TIME), *plan.dims[1:]]
            honest = replace(plan, dims=dims, rename={**plan.rename, **rename})
            cause = f"the dates along {time.dim!r} are valid times and not the starts of runs, since {evidence}"
            yield Objection(time, cause, None if VALID_TIME in candidates.taken else honest)


def _why_valid(time: DimensionGuess, lead: DimensionGuess, candidates: DimensionGuesser) -> str:
    """Say what shows that dates already include a lead time, or return ""."""
    leads = next(iter(lead_times(lead)), None)
    if leads is None or not leads.any() or any(is_start_of(time, valid, lead) for valid in candidates.times):
        return ""
    for start in candidates.times:
        if is_start_of(start, time, lead):
            return f"they are {start.what} plus the lead time"
    if candidates.name_dates.is_called_valid(time):
        return "the name calls them so"
    if re.match("(?i)(var|attr):.*valid", str(time.rule)):
        return f"they are {time.what}"
    if len(np.unique(time.firsts - leads)) < len(np.unique(time.firsts)):
        return "they advance with the lead time"
    return ""


def _contradicted_dates(plan: DimensionPlan, candidates: DimensionGuesser) -> Iterator[Objection]:
    """Object to dates from a name or an attribute that agree with none of the times which the files state."""
    time = plan.time
    if time is None or time.is_stored or not time.is_instants or any(guess.is_since for guess in plan.dims):
        return
    witnesses = [guess for guess in candidates.times if guess.is_instants and guess.varies and not guess.is_vague]
    if not time.is_vague:  # an attribute that says what it is may stand beside a time variable, but not for it
        witnesses = [guess for guess in witnesses if guess.is_stored and guess.dim == time.dim]
    shifts: list[Ints | int] = [0, *(leads for guess in plan.dims if guess.is_lead for leads in lead_times(guess))]
    if not witnesses or any(not len(disagreeing(time, witness, shift)) for witness in witnesses for shift in shifts):
        return
    file = int(disagreeing(time, witnesses[0])[0])
    url = candidates.scans[file].source.url
    label, stated = (show(guess.firsts[file], guess.labels[file].type) for guess in (time, witnesses[0]))
    yield Objection(time, f"{time.what} is {label} for {url}, whose own time is {stated}", plan)


def _false_axes(plan: DimensionPlan, candidates: DimensionGuesser) -> Iterator[Objection]:
    """Object to a dimension from the names that repeats another, or along which most places have no file."""
    for axis in plan.dims:
        others = [guess for guess in plan.dims if guess is not axis]
        if not (others and axis.labels and axis.origin == "name" and not axis.is_dates):
            continue
        labels = axis.firsts.tolist()
        example = f"{axis.dim!r}, a part of the name such as {show(labels[0], axis.labels[0].type)},"
        for other in others:
            if _repeats(labels, _keys(other, plan)):
                yield Objection(axis, f"{example} would repeat {other.dim!r}", plan)
        if axis.is_lead and axis.role != "span" and all(guess.is_single or not guess.is_dates for guess in others):
            continue  # most runs of a feed may be much shorter than the longest
        fill = _fill(axis, [_keys(other, plan) for other in others], candidates)
        if fill < LEAST_FILL:
            yield Objection(axis, f"{example} would leave {1 - fill:.0%} of the dataset empty", plan)


def _keys(guess: DimensionGuess, plan: DimensionPlan) -> list[np.ndarray]:
    """Return each file's labels along a dimension. A tile or a set of levels counts as one label."""
    if guess.is_since:
        return [labels.keys - start for labels, start in zip(guess.labels, plan.dims[0].firsts, strict=True)]
    return [labels.keys if guess.is_dates else labels.keys[:1] for labels in guess.labels]


def _repeats(labels: Sequence[object], keys: Sequence[np.ndarray]) -> bool:
    """Tell whether each of the files' labels comes with only one of some keys, which vary."""
    if any(len(each) > 1 for each in keys):
        return False
    firsts = [each[0] for each in keys]
    return len(set(firsts)) > 1 and len(set(zip(labels, firsts, strict=True))) == len(set(labels))


def _fill(axis: DimensionGuess, others: Sequence[list[np.ndarray]], candidates: DimensionGuesser) -> float:
    """Estimate which share of the places along an axis have a file, of those that the other dimensions have."""
    by_label = defaultdict(list)
    for file, label in enumerate(axis.firsts.tolist()):
        by_label[label].append(file)
    places = _count_places(others, range(len(axis.labels)))
    # Files that were not scanned fill places too.
    texts = _texts_by_url(LabelRule(axis.rule), candidates.urls)
    totals = Counter(texts.values())
    filled = 0.0
    for files in by_label.values():
        total = totals[texts.get(candidates.scans[files[0]].source.url, "")]
        filled += min(places, _count_places(others, files) * max(total / len(files), 1))
    return filled / (places * len(by_label))


def _texts_by_url(rule: LabelRule, urls: Sequence[str]) -> dict[str, str]:
    """Return what a rule finds in each of some URLs, as text."""
    if rule.kind == "name":
        return {url: str(match.label) for url in urls if (match := find_in_url(url, rule.argument))}
    pattern = re.compile(rule.argument)
    return {url: found[1] for url in urls if (found := pattern.search(url))}


def _count_places(dims: Sequence[list[np.ndarray]], files: Sequence[int]) -> int:
    """Count the places that some files hold. But for the longest dimension, only a file's first label counts."""
    longest, *rest = sorted(dims, key=lambda keys: -len(keys[0]))
    by_rest = defaultdict(list)
    for file in files:
        by_rest[tuple(keys[file][0] for keys in rest)].append(longest[file])
    return sum(len(np.unique(np.concatenate(arrays))) for arrays in by_rest.values())
