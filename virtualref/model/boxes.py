"""Boxes of an array, each given as a range of indices along every axis."""

import itertools
from collections.abc import Iterator, Sequence

IndexBox = tuple[range, ...]


def tiles(box: IndexBox, lengths: Sequence[int]) -> Iterator[IndexBox]:
    """Cut a box into smaller boxes of the given lengths, in C order. The last along each axis may be shorter."""
    cuts = []
    for span, length in zip(box, lengths, strict=True):
        cuts.append([span[start : start + length] for start in range(0, len(span), length)])
    return itertools.product(*cuts)
