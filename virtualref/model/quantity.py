"""Comparing the attributes that say which quantity a variable holds: its standard name, statistic and direction."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from virtualref.model.units import is_same_unit

QUANTITY_ATTRS = ("standard_name", "cell_methods", "positive")
_COMMUTING_METHODS = ("mean", "sum", "maximum", "minimum")  # each gives the same over its axes in any order
_CELL_METHOD = re.compile(r"((?:[^\s:]+\s*:\s*)+)(.*?)(?=[^\s:]+\s*:|$)")


def quantity_in(attrs: Mapping[str, Any]) -> dict[str, str]:
    """Return those of `QUANTITY_ATTRS` that a variable has, without the comments that may differ in every file."""
    texts = {name: _without_comments(str(attrs[name])) for name in QUANTITY_ATTRS if name in attrs}
    return {name: text for name, text in texts.items() if text}


def says_the_same(name: str, text: str, other: str) -> bool:
    """Say whether two values of `units`, or of one of `QUANTITY_ATTRS`, are known to mean the same.

    >>> says_the_same("cell_methods", "lat: lon: mean (interval: 1 km)", "lon:mean lat: MEAN")
    True
    >>> says_the_same("cell_methods", "time: maximum area: mean", "area: mean time: maximum")
    False
    """
    if text == other:
        return True
    if name == "units":
        return is_same_unit(text, other)
    if name == "cell_methods":
        return _parse_cell_methods(text) == _parse_cell_methods(other)
    return text.casefold().split() == other.casefold().split()


@lru_cache(maxsize=4096)
def _without_comments(text: str) -> str:
    removed = 1
    while removed:  # from the innermost parentheses outwards
        text, removed = re.subn(r"\([^()]*\)", " ", text)
    return " ".join(text.split())


def _parse_cell_methods(text: str) -> object:
    """Return the axes that are sampled at points, and the other methods in the order in which they were applied."""
    text = _without_comments(text)
    if not _CELL_METHOD.match(text):
        return text.casefold()
    points: set[str] = set()
    steps: list[tuple[set[str], str]] = []
    for names, words in _CELL_METHOD.findall(text):
        axes = set(names.replace(":", " ").split())
        method = words.strip().casefold()
        if method == "point":
            points |= axes
        elif steps and steps[-1][1] == method and method in _COMMUTING_METHODS:
            steps[-1][0].update(axes)
        else:
            steps.append((axes, method))
    return points, steps
