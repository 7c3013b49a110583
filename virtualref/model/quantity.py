"""Comparing the attributes that say which quantity a variable holds: its standard name, statistic and direction."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

from virtualref.model.units import canonical_unit, is_same_unit

RGB_BANDS = "virtualref_rgb_bands"  # the numbers of the red, green and blue bands of a TIFF's image
# For "tag_units", see `model/bands.py`.
QUANTITY_ATTRS = ("standard_name", "cell_methods", "positive", "tag_units", RGB_BANDS)
_COMMUTING_METHODS = ("mean", "sum", "maximum", "minimum")  # each gives the same over its axes in any order
_CELL_METHOD = re.compile(r"((?:[^\s:]+\s*:\s*)+)(.*?)(?=[^\s:]+\s*:|$)")
_INTERVAL = re.compile(r"(?i)\binterval\s*:")  # what opens the part of a comment that CF standardises
_COMMENT = re.compile(r"(?i)\bcomment\s*:")
_MEASURE = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?)[\s-]*(.*)")
# For each unit of an interval, how many of a base unit it is, and that base unit.
_MULTIPLES = {
    canonical_unit(unit): (factor, canonical_unit(base))
    for unit, factor, base in [
        ("min", 60, "s"),
        ("h", 3600, "s"),
        ("d", 86400, "s"),
        ("week", 7 * 86400, "s"),
        ("weeks", 7 * 86400, "s"),
        ("months", 1, "month"),
        ("year", 12, "month"),
        ("years", 12, "month"),
        ("yr", 12, "month"),
        ("km", 1000, "m"),
    ]
}

# An interval in `cell_methods`: a number with its unit, or else the text that could not be read as one.
Interval = tuple[Fraction, str] | str


def quantity_attrs(attrs: Mapping[str, Any]) -> dict[str, str]:
    """Return the attributes that name a variable's quantity, without the comments that may differ in every file."""
    texts = {name: _without_comments(str(attrs[name])) for name in QUANTITY_ATTRS if name in attrs}
    if "cell_methods" in texts:
        texts["cell_methods"] = _with_only_intervals(str(attrs["cell_methods"]))
    return {name: text for name, text in texts.items() if text}


def attr_means_the_same(name: str, text: str, other: str) -> bool:
    """Return whether two values of the named attribute are known to mean the same.

    The attribute is `units`, or one of QUANTITY_ATTRS.

    >>> attr_means_the_same("cell_methods", "lat: lon: mean (interval: 1 km)", "lon:mean lat: MEAN")
    True
    >>> attr_means_the_same("cell_methods", "time: maximum area: mean", "area: mean time: maximum")
    False
    >>> attr_means_the_same("cell_methods", "time: sum (interval: 1 hour)", "time: sum (interval: 6 hours)")
    False
    """
    if text == other:
        return True
    if name in ("units", "tag_units"):
        return is_same_unit(text, other)
    if name == "cell_methods":
        return _parse_cell_methods(text) == _parse_cell_methods(other) and _intervals_agree(text, other)
    return text.casefold().split() == other.casefold().split()


def with_shared_intervals(cell_methods: str, others: Iterable[str]) -> str:
    """Return the `cell_methods` that are true of several files, given those of the first file and of the others.

    The text is unchanged if all the others state the same intervals. Otherwise its comments, which hold the intervals,
    are removed.
    """
    intervals = _parse_intervals(cell_methods).items()
    if all(intervals <= _parse_intervals(other).items() for other in others):
        return cell_methods
    return _without_comments(cell_methods)


@lru_cache(maxsize=4096)
def _without_comments(text: str) -> str:
    """Return a text without anything in parentheses, and with single spaces between its words."""
    removed = 1
    while removed:  # from the innermost parentheses outwards
        text, removed = re.subn(r"\([^()]*\)", " ", text)
    return " ".join(text.split())


def _parse_cell_methods(text: str) -> object:
    """Return a form of `cell_methods` that is equal for all texts that state the same methods.

    It is the set of axes that are sampled at points, and the other methods with their axes, in the order in which they
    were applied. Text that does not follow CF is returned in lower case.
    """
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


def _intervals_agree(text: str, other: str) -> bool:
    """Return whether two values of `cell_methods` have equal intervals wherever both state an interval."""
    intervals = _parse_intervals(text)
    other_intervals = _parse_intervals(other)
    return all(intervals[key] == other_intervals[key] for key in intervals.keys() & other_intervals.keys())


@lru_cache(maxsize=4096)
def _with_only_intervals(cell_methods: str) -> str:
    """Return `cell_methods` with only the intervals left in its comments.

    >>> _with_only_intervals("time: sum (interval: 1 h comment: by (two) gauges) area: mean (weighted)")
    'time: sum (interval: 1 h) area: mean'
    """
    parts = []
    for words, comment in _split_at_comments(cell_methods):
        parts.append(words)
        if intervals := _intervals_in(comment):
            parts.append("(" + " ".join(f"interval: {interval}" for interval in intervals) + ")")
    return " ".join(" ".join(parts).split())


def _split_at_comments(text: str) -> list[tuple[str, str]]:
    """Split a text into pairs of a stretch outside parentheses and the comment in the parentheses that follow it."""
    pairs = []
    depth = 0
    start = 0
    opening = 0
    for position, character in enumerate(text):
        if character == "(":
            if not depth:
                opening = position
            depth += 1
        elif character == ")" and depth:
            depth -= 1
            if not depth:
                pairs.append((text[start:opening], _without_comments(text[opening + 1 : position])))
                start = position + 1
    return [*pairs, (text[start:], "")]


def _intervals_in(comment: str) -> list[str]:
    """Return the intervals that a comment opens with, each as a value with its unit."""
    free_text, *intervals = _INTERVAL.split(_COMMENT.split(comment)[0])
    if free_text.strip():
        return []
    return [interval.strip(" ,;") for interval in intervals]


@lru_cache(maxsize=4096)
def _parse_intervals(cell_methods: str) -> dict[tuple[str, str], list[Interval]]:
    """Return the intervals that `cell_methods` states, by axis and method.

    CF gives either one interval for each of a method's axes, or one for all of them.
    """
    stated: dict[tuple[str, str], list[Interval]] = defaultdict(list)
    for words, comment in _split_at_comments(cell_methods):
        intervals = [_parse_interval(text) for text in _intervals_in(comment)]
        if not intervals:
            continue
        methods = _CELL_METHOD.findall(" ".join(words.split()))
        names, method = methods[-1] if methods else ("", words)
        axes = names.replace(":", " ").split() or [""]
        for number, axis in enumerate(axes):
            axis_intervals = [intervals[number]] if len(intervals) == len(axes) else intervals
            stated[axis, method.strip().casefold()] += axis_intervals
    return dict(stated)


def _parse_interval(text: str) -> Interval:
    """Return an interval in a form that is equal for all known ways of writing it, such as "1 h" and "60 min"."""
    measure = _MEASURE.fullmatch(text)
    if measure is None:
        return text.casefold()
    unit = canonical_unit(measure[2])
    factor, base = _MULTIPLES.get(unit, (1, unit))
    return Fraction(measure[1]) * factor, base
