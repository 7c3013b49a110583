"""A lazy array of booleans that has a value for each pixel, but holds one only for each tile."""

from collections.abc import Sequence

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from virtualref.model.chunks import Ints


def lazy_mask(by_tile: np.ndarray, tiles_at: Sequence[Ints]) -> indexing.LazilyIndexedArray:
    """Return a lazy mask of pixels, given one of tiles. `tiles_at` has each pixel's tile along each axis."""
    return indexing.LazilyIndexedArray(_TileMask(by_tile, tiles_at))


class _TileMask(BackendArray):
    """The array through which xarray reads a mask of pixels."""

    def __init__(self, by_tile: np.ndarray, tiles_at: Sequence[Ints]) -> None:
        self._by_tile = by_tile
        self._tiles_at = tiles_at
        self.shape = tuple(map(len, tiles_at))
        self.dtype = np.dtype(bool)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        """Look up the selected pixels."""
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read_outer)

    def _read_outer(self, key: tuple[int | slice | Ints, ...]) -> np.ndarray:
        """Look up the pixels of an outer selection, one axis at a time."""
        values = self._by_tile
        for axis in reversed(range(len(key))):
            values = values.take(self._tiles_at[axis][key[axis]], axis=axis)
        return np.asarray(values)
