"""Detecting that files are the tiles of a mosaic, and measuring how well those tiles fill a time axis."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from virtualref.advice.suggest.coordinates import as_tiles, share_a_raster
from virtualref.advice.suggest.files import ScannedFiles
from virtualref.advice.suggest.guess import DimensionGuess


class DatedTiles(NamedTuple):
    """How the tiles of a mosaic fill a time axis."""

    fill: float  # the share of the dates for which a place has a tile, on average
    has_one_date_each: bool  # whether no place has two dates, so that the tiles also make a single map


class Mosaic:
    """Where some files lie on a map. If they all lie in the same place, `axes` is empty.

    `file_count` is the number of all the files, including those that were not scanned.
    """

    def __init__(self, files: ScannedFiles, file_count: int) -> None:
        self._files = files
        self._file_count = file_count

    @cached_property
    def axes(self) -> list[DimensionGuess]:
        """The dimensions along which the files lie in different parts of one raster."""
        return [guess for guess in self._files.indexes if guess.varies and share_a_raster(guess)]

    @cached_property
    def sides(self) -> list[DimensionGuess]:
        """The dimensions that are the rows or the columns of a map, in the order in which the data has them."""
        data = [array for array in self._files.first.arrays.values() if array.role == "data"]
        order = [dim for array in sorted(data, key=lambda array: -array.nbytes) for dim in array.dims]
        sides = [guess for guess in self._files.indexes if as_tiles(guess.dim, guess.labels)]
        return sorted(sides, key=lambda guess: order.index(guess.dim) if guess.dim in order else len(order))

    @cached_property
    def places(self) -> list[tuple[object, ...]]:
        """For each file, where it begins along the `axes`."""
        return [tuple(axis.firsts[file] for axis in self.axes) for file in range(len(self._files.scans))]

    def measure_dates(self, time: DimensionGuess) -> DatedTiles | None:
        """Measure how the tiles fill a time axis that comes from their names or attributes.

        Return None if the files are not tiles, all have the same time, or have that time as a variable.
        """
        if not (self.axes and time.labels and time.varies) or time.is_stored:
            return None
        # The entry [i, j] says whether file j covers the centre of file i.
        covers = np.ones((len(time.labels), len(time.labels)), bool)
        for axis in self.axes:
            lows = np.array([labels.keys.min() for labels in axis.labels])
            highs = np.array([labels.keys.max() for labels in axis.labels])
            centres = (lows + highs)[:, None] / 2
            covers &= (lows <= centres) & (centres <= highs)
        dates_by_place = np.array([len(np.unique(time.firsts[row])) for row in covers])
        fill = float(dates_by_place.mean()) / len(np.unique(time.firsts))
        if dates_by_place.max() == 1:
            return DatedTiles(fill, has_one_date_each=True)
        # Files that were not scanned fill places too.
        return DatedTiles(fill * self._file_count / len(self._files.scans), has_one_date_each=False)
