"""Holding the time axis of a mosaic against its tiles, which may each have a date of their own."""

from typing import NamedTuple

import numpy as np

from virtualref.advice.suggest.candidates import DimensionGuesser
from virtualref.advice.suggest.guess import DimensionGuess


class DatedTiles(NamedTuple):
    """How the tiles of a mosaic fill a time axis."""

    fill: float  # the share of the dates that a place has a tile for, on average
    has_one_date_each: bool  # whether no place has two, so that the tiles are one map too


def date_tiles(time: DimensionGuess, candidates: DimensionGuesser) -> DatedTiles | None:
    """Measure a time axis that the files do not have themselves. Return None unless they lie apart and vary in it."""
    if not (candidates.map_axes and time.labels and time.varies) or time.is_stored:
        return None
    covers = np.ones((len(time.labels),) * 2, bool)  # whether the file of a column has the centre of that of a row
    for axis in candidates.map_axes:
        lows = np.array([labels.keys.min() for labels in axis.labels])
        highs = np.array([labels.keys.max() for labels in axis.labels])
        centres = (lows + highs)[:, None] / 2
        covers &= (lows <= centres) & (centres <= highs)
    dates = np.array([len(np.unique(time.firsts[row])) for row in covers])
    fill = float(dates.mean()) / len(np.unique(time.firsts))
    if dates.max() == 1:
        return DatedTiles(fill, has_one_date_each=True)
    # Files that were not scanned fill places too.
    return DatedTiles(fill * len(candidates.urls) / len(candidates.scans), has_one_date_each=False)
