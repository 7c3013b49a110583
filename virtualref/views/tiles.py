"""Reducing a mosaic to one position for each row and column of tiles, so that work scales with tiles, not pixels."""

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
    """The places at which a tile begins or ends along the pixel dimensions of a mosaic.

    Attributes
    ----------
    edges
        Those places, by pixel dimension, from 0 to its length. A dataset that is not a mosaic has none.
    corners
        A view of the first pixel between each two edges, which stands for all the pixels between them.
    """

    edges: dict[str, Ints]
    corners: ViewContext

    @classmethod
    def of(cls, context: ViewContext, paths: Iterable[str]) -> "Tiling":
        """Find the edges of the tiles of some of a dataset's variables."""
        dims = pixel_dims(context)
        if not dims:
            return cls({}, context)
        cuts: dict[str, list[Ints]] = {}
        for path in paths:
            array = context.present(path)
            for axis, dim in enumerate(array.dims):
                if dim in dims and array.shape[axis]:
                    origin, length = spans(array, axis)
                    cuts.setdefault(dim, []).extend([np.array([0, array.shape[axis]]), origin, origin + length])
        edges = {dim: np.unique(np.concatenate(cuts[dim])) for dim in dims if dim in cuts}
        first_pixels = {dim: dim_edges[:-1] for dim, dim_edges in edges.items()}
        return cls(edges, _select_positions(context, first_pixels))

    def pixels(self, dim: str, first: int, last: int) -> tuple[int, int]:
        """Return the first and the last position in the dataset that a range of positions in `corners` stands for."""
        if dim not in self.edges:
            return first, last
        return int(self.edges[dim][first]), int(self.edges[dim][last + 1]) - 1

    def tiles_at(self, dim: str, length: int) -> Ints:
        """Return the position in `corners` that stands for each of the dataset's positions along a dimension."""
        if dim not in self.edges:
            return np.arange(length)
        widths = np.diff(self.edges[dim])
        return np.repeat(np.arange(len(widths)), widths)


def pixel_dims(context: ViewContext) -> list[str]:
    """Return the combine dimensions that are the rows or the columns of a mosaic."""
    attrs = {split_path(path)[1]: array.attrs for path, array in context.arrays.items()}
    return find_pixel_dims(context.view.dims, attrs, list(context.dims.values()))


def _select_positions(context: ViewContext, keys: dict[str, Ints]) -> ViewContext:
    """Select positions from a dataset that may itself be a view, treating it as if it were the whole."""

    def written(path: str) -> Written:
        return Written(context.present(path), context.sparse_dims(path))

    unchanged = replace(context.view, recipes=dict.fromkeys(context.arrays, Recipe()))
    view = isel(ViewContext(context.root, unchanged, context.reader, written), keys)
    return ViewContext(view.group(context.root), view, context.reader, written)
