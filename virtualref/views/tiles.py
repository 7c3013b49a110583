"""A mosaic with one position for each row and each column of tiles, so that looking at it costs what its tiles do."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.stored import split_path
from virtualref.table.pixels import find_pixel_dims
from virtualref.views.select import isel
from virtualref.views.take import spans
from virtualref.views.view import Recipe, ViewContext, Written


class Tiling(NamedTuple):
    """A dataset whose pixel dimensions are cut wherever a tile begins or ends. Any other dataset has no edges."""

    edges: dict[str, Ints]  # by pixel dimension, from 0 to its length
    corners: ViewContext  # the first pixel between each two edges, which stands for all of them

    @classmethod
    def of(cls, viewed: ViewContext, paths: Iterable[str]) -> "Tiling":
        """Cut a dataset by the tiles of some of its variables."""
        dims = pixel_dims(viewed)
        if not dims:
            return cls({}, viewed)
        cuts: dict[str, list[Ints]] = {}
        for path in paths:
            array = viewed.present(path)
            for axis, dim in enumerate(array.dims):
                if dim in dims and array.shape[axis]:
                    origin, length = spans(array, axis)
                    cuts.setdefault(dim, []).extend([np.array([0, array.shape[axis]]), origin, origin + length])
        edges = {dim: np.unique(np.concatenate(cuts[dim])) for dim in dims if dim in cuts}
        return cls(edges, _selected(viewed, {dim: along[:-1] for dim, along in edges.items()}))

    def pixels(self, dim: str, first: int, last: int) -> tuple[int, int]:
        """Return the first and the last position in the dataset that a range of positions in `corners` stands for."""
        if dim not in self.edges:
            return first, last
        return int(self.edges[dim][first]), int(self.edges[dim][last + 1]) - 1

    def tiles_at(self, dim: str, length: int) -> Ints:
        """Return, for each position of the dataset along a dimension, the one in `corners` that stands for it."""
        if dim not in self.edges:
            return np.arange(length)
        widths = np.diff(self.edges[dim])
        return np.repeat(np.arange(len(widths)), widths)


def pixel_dims(viewed: ViewContext) -> list[str]:
    """Return the combine dimensions that are the rows or the columns of a mosaic."""
    attrs = {split_path(path)[1]: array.attrs for path, array in viewed.arrays.items()}
    return find_pixel_dims(viewed.view.dims, attrs, list(viewed.dims.values()))


def _selected(viewed: ViewContext, keys: dict[str, Ints]) -> ViewContext:
    """Select from a dataset that may be a view, without going back to the whole."""

    def written(path: str) -> Written:
        return Written(viewed.present(path), viewed.sparse_dims(path))

    as_it_is = replace(viewed.view, recipes=dict.fromkeys(viewed.arrays, Recipe()))
    view = isel(ViewContext(viewed.root, as_it_is, viewed.reader, written), keys)
    return ViewContext(view.group(viewed.root), view, viewed.reader, written)
