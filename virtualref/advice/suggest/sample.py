"""Choosing the files that `suggest` scans, if there are too many to scan them all."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

MOST_FILES = 200
METHOD = "the first and the last, others at even steps, each kind of name, and names that differ in one part"
_ENDS = 10  # files at each end of the list
_STEPS = 60  # files at even steps
_KINDS = 40  # files whose names differ in more than their numbers
_SIBLINGS = 26  # files around each of three anchors, including the anchor
_words = re.compile(r"[0-9]+|[^\W\d_]+").findall


def sample(urls: Sequence[str]) -> list[str]:
    """Return at most `MOST_FILES` of the given URLs, in their order.

    The sample includes names that are nearly the same, because it takes two files with the same label to show that a
    dimension is missing.
    """
    if len(urls) <= MOST_FILES:
        return list(urls)
    chosen = {*range(_ENDS), *range(len(urls) - _ENDS, len(urls)), *_spread(range(len(urls)), _STEPS)}
    kinds = {re.sub("[0-9]+", "0", url): number for number, url in enumerate(urls)}
    chosen |= {*_spread(sorted(kinds.values()), _KINDS)}
    words = list(map(_words, urls))
    for anchor in (0, len(urls) // 2, len(urls) - 1):
        chosen |= {anchor, *_siblings(words, anchor)[: _SIBLINGS - 1]}
    return [urls[number] for number in sorted(chosen)]


def _spread(items: Sequence[int], count: int) -> list[int]:
    """Return `count` items at even steps from the first to the last. They repeat if there are too few."""
    return [items[position] for position in np.linspace(0, len(items) - 1, count).astype(int).tolist()]


def _siblings(words: Sequence[list[str]], anchor: int) -> list[int]:
    """Return the numbers of the names that are most like the `anchor`, given the words of all the names.

    For each set of positions at which names differ from the anchor, the two nearest names are taken. The names that
    differ in the fewest words come first.
    """
    anchor_words = words[anchor]
    by_difference = defaultdict(list)
    for number in sorted(range(len(words)), key=lambda number: abs(number - anchor))[1:]:
        if len(words[number]) == len(anchor_words):
            positions = tuple(index for index, word in enumerate(words[number]) if word != anchor_words[index])
            by_difference[positions].append(number)
    return [number for positions in sorted(by_difference, key=len) for number in by_difference[positions][:2]]
