"""Which of many files to look at."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

MOST_FILES = 200
METHOD = "the first and the last, others at even steps, each kind of name, and names that differ in one part"
_ENDS = 10
_STEPS = 60
_KINDS = 40
_SIBLINGS = 26
_words = re.compile(r"[0-9]+|[^\W\d_]+").findall


def sample(urls: Sequence[str]) -> list[str]:
    """At most `MOST_FILES`, in their order. It takes two files of one label to show that a dimension is missing."""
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
    return [items[at] for at in np.linspace(0, len(items) - 1, count).astype(int).tolist()]


def _siblings(words: Sequence[list[str]], anchor: int) -> list[int]:
    """For each set of words in which names differ from one name, the nearest two. The smallest sets come first."""
    own = words[anchor]
    found = defaultdict(list)
    for number in sorted(range(len(words)), key=lambda number: abs(number - anchor))[1:]:
        if len(words[number]) == len(own):
            found[tuple(at for at, word in enumerate(words[number]) if word != own[at])].append(number)
    return [number for places in sorted(found, key=len) for number in found[places][:2]]
