"""Which files would have one variable at one place, under some dimensions."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.model.stored import Scan

Pairs = set[tuple[int, int]]  # of files, by number


class Clashes(NamedTuple):
    """The files that meet at a label."""

    hard: Pairs  # those that cannot merge
    soft: Pairs  # those that share a variable, but may merge


def data_of(scan: Scan, dims: Sequence[str] = ()) -> frozenset[str]:
    """Return the variables that a file is for."""
    wanted = {dim for array in scan.arrays.values() for dim in array.dims} & set(dims)
    return frozenset(path for path, array in scan.arrays.items() if array.role == "data" and wanted <= set(array.dims))


def find_clashes(
    scans: Sequence[Scan], dims: Sequence[DimensionGuess], identities: Sequence[DimensionGuess] = ()
) -> Clashes:
    """Find the files that meet under some dimensions. Those that differ in one of the `identities` never merge."""
    data = [data_of(scan, [guess.dim for guess in dims]) for scan in scans]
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
    """Return the pairs that a dimension does not tell apart."""
    if guess.is_single:
        keys = guess.firsts.tolist()
        return {(a, b) for a, b in pairs if keys[a] == keys[b]}
    return {pair for pair, shared in count_shared(pairs, guess).items() if shared}


def count_shared(pairs: Pairs, guess: DimensionGuess) -> dict[tuple[int, int], int]:
    """Count the labels that each pair has in common."""
    keys = [set(labels.keys.tolist()) for labels in guess.labels]
    lowest = list(map(min, keys))
    highest = list(map(max, keys))
    return {
        (a, b): len(keys[a] & keys[b]) if lowest[a] <= highest[b] and lowest[b] <= highest[a] else 0 for a, b in pairs
    }
