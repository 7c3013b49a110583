"""Comparing the coordinates that several files have along one dimension."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from virtualref.advice.suggest.guess import DimensionGuess
from virtualref.model.conventions import is_horizontal, is_lead_name
from virtualref.model.semantic_attrs import ROUNDING
from virtualref.table.axes import without_rounding
from virtualref.table.labels import Labels
from virtualref.table.tiles import MOST_DRIFT, Tile, are_numbers, common_step, rounding_among

_is_longitude_name = re.compile("(?i)lons?|long|longitudes?").fullmatch
_is_longitude_unit = re.compile("(?i)degrees?_?e(ast)?").fullmatch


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


def as_positions(dim: str, labels: list[Labels]) -> list[Labels]:
    """Rewrite the files' coordinates along a dimension, so that files which cover the same positions have equal labels.

    A file is not a tile of its own just because its axis is reversed or rounded, has another float type, or counts
    longitudes from another meridian. The trial decides whether such a file can be combined with the others.
    """
    types = [file.type for file in labels if file.type and are_numbers(file.type)]
    if len(types) < len(labels) or is_lead_name(dim):  # lead times must stay aligned with their valid times
        return labels
    labels = [file._replace(keys=np.sort(file.keys)) for file in labels]
    first = labels[0]
    if any(len(file.keys) != len(first.keys) for file in labels):
        return labels
    tiles = [Tile.of(file.keys, kind.dtype, file.attrs) for file, kind in zip(labels, types, strict=True)]
    tolerance = 0.0
    if len({tile.dtype.itemsize for tile in tiles}) > 1:
        tolerance = max(tile.precision for tile in tiles)
    if as_tiles(dim, labels):
        tolerance = max(tolerance, MOST_DRIFT * tiles[0].shortest_step)
    if not tolerance:
        return labels
    positions = np.array([tile.keys for tile in tiles])
    if _is_longitude(dim, first):
        meridian = tiles[0].low - tolerance
        positions = np.sort((positions - meridian) % 360, axis=1)
    if np.allclose(positions, positions[0], rtol=0, atol=tolerance):
        return [file._replace(keys=first.keys) for file in labels]
    return labels


def _is_longitude(dim: str, labels: Labels) -> bool:
    """Return whether a coordinate is a longitude, by its name, its standard name or its units."""
    names = (dim, str(labels.attrs.get("standard_name")))
    return any(map(_is_longitude_name, names)) or bool(_is_longitude_unit(str(labels.attrs.get("units"))))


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
