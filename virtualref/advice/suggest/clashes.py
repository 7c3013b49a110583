"""Finding the files that would have the same variable at the same label, under some dimensions.

Two files *meet* if they share a label along every dimension. They *clash* if they also share a variable.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.model.stored import Scan

Pairs = set[tuple[int, int]]  # of files, by number


class Clashes(NamedTuple):
    """The pairs of files that clash."""

    hard: Pairs  # the pairs that cannot be merged
    soft: Pairs  # the pairs that also have variables of their own, and can be merged if the shared variables are equal


def data_variables(scan: Scan, dims: Sequence[str] = ()) -> frozenset[str]:
    """Return the paths of a file's data variables that lie along all of those `dims` that the file has."""
    wanted = {dim for array in scan.arrays.values() for dim in array.dims} & set(dims)
    return frozenset(path for path, array in scan.arrays.items() if array.role == "data" and wanted <= set(array.dims))


def find_clashes(
    scans: Sequence[Scan], dims: Sequence[DimensionGuess], identities: Sequence[DimensionGuess] = ()
) -> Clashes:
    """Find the files that clash under some dimensions. Files that differ in any of the `identities` never merge."""
    data = [data_variables(scan, [guess.dim for guess in dims]) for scan in scans]
    pairs = set(itertools.combinations(range(len(scans)), 2))
    for guess in dims:
        pairs = still_meeting(pairs, guess)
    clashes = Clashes(set(), set())
    for a, b in pairs:
        if any(guess.firsts[a] != guess.firsts[b] for guess in identities):
            clashes.hard.add((a, b))
        elif data[a] & data[b] or data[a] == data[b]:
            are_complementary = data[a] - data[b] and data[b] - data[a]
            (clashes.soft if are_complementary else clashes.hard).add((a, b))
    return clashes


def still_meeting(pairs: Pairs, guess: DimensionGuess) -> Pairs:
    """Return those pairs of files that share a label along one more dimension."""
    if guess.is_single:
        keys = guess.firsts.tolist()
        return {(a, b) for a, b in pairs if keys[a] == keys[b]}
    return {pair for pair, shared in count_shared(pairs, guess).items() if shared}


def count_shared(pairs: Pairs, guess: DimensionGuess) -> dict[tuple[int, int], int]:
    """Count the labels that each pair of files has in common along a dimension."""
    keys = [set(labels.keys.tolist()) for labels in guess.labels]
    lowest = list(map(min, keys))
    highest = list(map(max, keys))
    counts = {}
    for a, b in pairs:
        ranges_overlap = lowest[a] <= highest[b] and lowest[b] <= highest[a]
        counts[a, b] = len(keys[a] & keys[b]) if ranges_overlap else 0
    return counts
