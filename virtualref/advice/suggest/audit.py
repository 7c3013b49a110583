"""Checking that the labels of a plan are true. A trial only shows that nothing is lost."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.guess import DimensionGuess, disagreeing_files, is_function_of, is_start_of, lead_times
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.chunks import Ints
from virtualref.model.labels import format_key
from virtualref.table.label_rules import LabelRule
from virtualref.update.describing.name_patterns import find_in_url

LEAST_FILL = 0.5  # the share of a new dimension's positions that must have a file


class Objection(NamedTuple):
    """The reason why a plan would mislead. `cause` is a clause for a message."""

    dim: DimensionGuess  # the dimension that is at fault
    cause: str
    plan: DimensionPlan | None  # what a user who knows better can pass, unless the files format_key that it is wrong


def find_objection(plan: DimensionPlan, candidates: DimensionGuesser) -> Objection | None:
    """Return the first way in which the labels of a plan would mislead, if there is one."""
    checks = (
        _object_to_replaced_runs,
        _object_to_valid_times_as_runs,
        _object_to_contradicted_dates,
        _object_to_false_axes,
    )
    return next((objection for check in checks for objection in check(plan, candidates)), None)


def _object_to_replaced_runs(plan: DimensionPlan, candidates: DimensionGuesser) -> Iterator[Objection]:
    """Yield an objection if the plan labels the runs of a forecast by anything other than their starts."""
    time = plan.time
    if time is None:
        return
    for run in candidates.times:
        is_replaced = time.rule and run.rule is None and run.dim == time.dim and run.is_dates and run.is_reference
        if is_replaced and not np.array_equal(run.firsts, time.firsts):
            yield Objection(
                time, f"{time.description} would take the place of the starts of the runs in {run.dim!r}", None
            )
    if time.origin == "name" and any(guess.is_lead for guess in plan.dims):
        for cycle in plan.dims:
            if cycle.role == "cycle":
                yield Objection(time, f"{time.dim!r} would have only the day of each run, and not its hour", plan)


def _object_to_valid_times_as_runs(plan: DimensionPlan, candidates: DimensionGuesser) -> Iterator[Objection]:
    """Yield an objection if the plan has lead times beside valid times, which readers would take for runs."""
    time = plan.time
    if time is None or not time.is_instants or time.is_reference or time.dim == VALID_TIME:
        return
    for lead in plan.dims:
        standard_names = [str(guess.labels[0].attrs.get("standard_name")) for guess in (time, lead) if guess.labels]
        if not lead.is_lead or standard_names == ["time", "forecast_period"]:  # which makes it clear
            continue
        if evidence := _evidence_of_valid_times(time, lead, candidates):
            rename = {time.dim: VALID_TIME} if time.dim in candidates.files.taken_names else {}
            dims = [replace(time, dim=VALID_TIME), *plan.dims[1:]]
            honest = replace(plan, dims=dims, rename={**plan.rename, **rename})
            cause = f"the dates along {time.dim!r} are valid times and not the starts of runs, since {evidence}"
            yield Objection(time, cause, None if VALID_TIME in candidates.files.taken_names else honest)


def _evidence_of_valid_times(time: DimensionGuess, lead: DimensionGuess, candidates: DimensionGuesser) -> str:
    """Return a clause that says why the dates of `time` already include the lead time, or "" if nothing shows that."""
    leads = next(iter(lead_times(lead)), None)
    if leads is None or not leads.any() or any(is_start_of(time, valid, lead) for valid in candidates.times):
        return ""
    for start in candidates.times:
        if is_start_of(start, time, lead):
            return f"they are {start.description} plus the lead time"
    if candidates.name_dates.is_called_valid(time):
        return "the name calls them so"
    if re.match("(?i)(var|attr):.*valid", str(time.rule)):
        return f"they are {time.description}"
    if len(np.unique(time.firsts - leads)) < len(np.unique(time.firsts)):
        return "they advance with the lead time"
    return ""


def _object_to_contradicted_dates(plan: DimensionPlan, candidates: DimensionGuesser) -> Iterator[Objection]:
    """Yield an objection if dates from a name or an attribute agree with none of the times that the files state."""
    time = plan.time
    if time is None or time.is_stored or not time.is_instants or any(guess.is_since for guess in plan.dims):
        return
    witnesses = [guess for guess in candidates.times if guess.is_instants and guess.varies and not guess.is_vague]
    if not time.is_vague:  # an attribute that says what it is may stand beside a time variable, but not for it
        witnesses = [guess for guess in witnesses if guess.is_stored and guess.dim == time.dim]
    if not witnesses:
        return
    shifts: list[Ints | int] = [0]
    for guess in plan.dims:
        if guess.is_lead:
            shifts += lead_times(guess)
    if any(not len(disagreeing_files(time, witness, shift)) for witness in witnesses for shift in shifts):
        return
    file = int(disagreeing_files(time, witnesses[0])[0])
    url = candidates.scans[file].source.url
    label = format_key(time.firsts[file], time.labels[file].type)
    stated = format_key(witnesses[0].firsts[file], witnesses[0].labels[file].type)
    yield Objection(time, f"{time.description} is {label} for {url}, whose own time is {stated}", plan)


def _object_to_false_axes(plan: DimensionPlan, candidates: DimensionGuesser) -> Iterator[Objection]:
    """Yield an objection to each dimension from the names that repeats another dimension, or is mostly empty."""
    for axis in plan.dims:
        others = [guess for guess in plan.dims if guess is not axis]
        if not (others and axis.labels and axis.origin == "name" and not axis.is_dates):
            continue
        labels = axis.firsts.tolist()
        example = f"{axis.dim!r}, a part of the name such as {format_key(labels[0], axis.labels[0].type)},"
        for other in others:
            if _repeats(labels, _keys_by_file(other, plan)):
                yield Objection(axis, f"{example} would repeat {other.dim!r}", plan)
        if axis.is_lead and axis.role != "span" and all(guess.is_single or not guess.is_dates for guess in others):
            continue  # most runs of a feed may be much shorter than the longest
        fill = _estimate_fill(axis, [_keys_by_file(other, plan) for other in others], candidates)
        if fill < LEAST_FILL:
            yield Objection(axis, f"{example} would leave {1 - fill:.0%} of the dataset empty", plan)


def _keys_by_file(guess: DimensionGuess, plan: DimensionPlan) -> list[np.ndarray]:
    """Return each file's labels along a dimension. A tile or a set of levels counts as one label."""
    if guess.is_since:
        return [labels.keys - start for labels, start in zip(guess.labels, plan.dims[0].firsts, strict=True)]
    return [labels.keys if guess.is_dates else labels.keys[:1] for labels in guess.labels]


def _repeats(labels: Sequence[object], other_keys: Sequence[np.ndarray]) -> bool:
    """Return whether each file's label determines its single key along another dimension, and those keys vary."""
    if any(len(keys) > 1 for keys in other_keys):
        return False
    firsts = [keys[0] for keys in other_keys]
    return len(set(firsts)) > 1 and is_function_of(firsts, labels)


def _estimate_fill(axis: DimensionGuess, others: Sequence[list[np.ndarray]], candidates: DimensionGuesser) -> float:
    """Estimate the share of the positions along an axis that have a file, given the files' keys along the `others`."""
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
    """Return what a rule finds in each of the given URLs, as text."""
    if rule.kind == "name":
        return {url: str(match.label) for url in urls if (match := find_in_url(url, rule.argument))}
    pattern = re.compile(rule.argument)
    return {url: hit[1] for url in urls if (hit := pattern.search(url))}


def _count_places(dims: Sequence[list[np.ndarray]], files: Sequence[int]) -> int:
    """Count the positions that some files occupy. Except along the longest dimension, only a first label counts."""
    longest, *rest = sorted(dims, key=lambda keys: -len(keys[0]))
    by_rest = defaultdict(list)
    for file in files:
        by_rest[tuple(keys[file][0] for keys in rest)].append(longest[file])
    return sum(len(np.unique(np.concatenate(arrays))) for arrays in by_rest.values())
