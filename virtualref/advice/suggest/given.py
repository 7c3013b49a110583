"""Adapting plans to the `dim` and the `label` that the caller of `suggest` has given."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.advice.suggest.plan import DimensionPlan
from virtualref.table.keywords import parse_names


def plans_to_try(
    plans: Iterator[DimensionPlan], given: Mapping[str, Any], times: Sequence[DimensionGuess]
) -> Iterator[DimensionPlan]:
    """Yield the plans that are compatible with the caller's settings.

    If `dim` or `label` is given, those are tried as they are, and then with rules for the unlabelled dimensions.
    `times` are the guesses for the files' time.
    """
    label = given.get("label")
    if not (given.get("dim") or label):
        yield from plans
        return
    is_along_the_data = isinstance(label, str) and (label == "index" or label.startswith("var:"))
    if is_along_the_data and not given.get("dim") and times and times[0].origin in ("dimension", "auxiliary"):
        # An error advises such a label for the dimension that was being tried, without naming that dimension.
        yield DimensionPlan([DimensionGuess(times[0].dim, label, "dimension", "your settings", labels=[])])
    yield DimensionPlan([])
    if given.get("dim") and (isinstance(label, Mapping) or not label):
        yield from with_given_dims(plans, given)


def with_given_dims(plans: Iterator[DimensionPlan], given: Mapping[str, Any]) -> Iterator[DimensionPlan]:
    """Yield each plan under the given names and labels of its dimensions, if it can take them."""
    dims = parse_names(given.get("dim"))
    rules = given.get("label") or {}
    for plan in plans:
        if len(dims) != len(plan.dims) or plan.rename:
            continue
        pairs = list(zip(dims, plan.dims, strict=True))
        if not all(guess.dim == dim or _takes_any_name(guess) for dim, guess in pairs):
            continue
        renamed = []
        for dim, guess in pairs:
            if dim in rules:
                guess = replace(guess, rule=rules[dim], rivals=())
            renamed.append(replace(guess, dim=dim))
        yield DimensionPlan(renamed, is_final=plan.is_final)


def _takes_any_name(guess: DimensionGuess) -> bool:
    """Return whether a guess's rule gives the same labels whatever its dimension is called."""
    return bool(guess.rule) and not guess.is_since and guess.origin != "auxiliary"
