"""Comparing the coordinates that several files have along one dimension."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.model.conventions import is_horizontal
from virtualref.model.semantic_attrs import ROUNDING
from virtualref.table.axes import without_rounding
from virtualref.table.labels import Labels
from virtualref.table.tiles import MOST_DRIFT, Tile, are_numbers, common_step, rounding_among


def as_tiles(dim: str, labels: Sequence[Labels]) -> list[Tile]:
    """Return each file's labels as a tile, or an empty list unless they are positions along a side of a map."""
    types = [file.type for file in labels if file.type and are_numbers(file.type)]
    is_a_side = any(len(file.keys) > 1 for file in labels) or ROUNDING in labels[0].attrs
    if not (is_a_side and is_horizontal(dim, labels[0].attrs) and len(types) == len(labels)):
        return []
    return [Tile.of(file.keys, kind.dtype, file.attrs) for file, kind in zip(labels, types, strict=True)]


def unify_rounded_labels(dim: str, labels: list[Labels]) -> list[Labels]:
    """Give the same key to labels of a map that differ only by rounding, as a catalog does."""
    rounding = rounding_among(as_tiles(dim, labels), labels[0].attrs)
    if not rounding:
        return labels
    keys = without_rounding(np.concatenate([file.keys for file in labels]), rounding)
    keys_by_file = np.split(keys, np.cumsum([len(file.keys) for file in labels])[:-1])
    return [file._replace(keys=file_keys) for file, file_keys in zip(labels, keys_by_file, strict=True)]


def share_a_raster(guess: DimensionGuess) -> bool:
    """Return whether images, which may overlap, have pixels of one size that lie a whole number of pixels apart."""
    tiles = as_tiles(guess.dim, guess.labels)
    step = common_step(tiles)
    if not step:
        return False
    if ROUNDING not in guess.labels[0].attrs:  # stored coordinates that mostly overlap are those of a changed grid
        spans = sorted({(tile.low, tile.high + step) for tile in tiles})
        if any(high - following > (high - low) / 4 for (low, high), (following, _) in pairwise(spans)):
            return False
    offsets = (np.array([tile.low for tile in tiles]) - tiles[0].low) / step
    return np.allclose(offsets, offsets.round(), rtol=0, atol=MOST_DRIFT)


def are_equal_or_apart(labels: Sequence[Labels]) -> bool:
    """Return whether any two files have the same range of labels or ranges that lie apart. Shifted grids interleave."""
    spans = sorted({(file.keys.min(), file.keys.max(), len(file.keys)) for file in labels})
    return all(high < following_low for (_, high, _), (following_low, _, _) in pairwise(spans))
