"""Where the tiles of a mosaic lie, for the status of one that has no releases."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from virtualref.forecast.picture import CELLS, ROWS, Column, Picture
from virtualref.model.chunks import Ints
from virtualref.views.coverage import covered
from virtualref.views.labels import labels_along, spell, spell_range
from virtualref.views.tiles import Tiling
from virtualref.views.view import ViewContext


class Footprint(NamedTuple):
    viewed: ViewContext
    edges: dict[str, Ints]  # as in `Tiling`
    masks: dict[str, np.ndarray]  # by path: whether a tile lies between each two edges of all dimensions

    @classmethod
    def of(cls, viewed: ViewContext, paths: Sequence[str]) -> "Footprint":
        tiling = Tiling.of(viewed, paths)
        dims = list(tiling.edges)
        fields = [path for path in paths if set(dims) <= set(viewed.dims[path])]
        return cls(viewed, tiling.edges, {path: covered(tiling.corners.present(path), dims) for path in fields})

    def sentence(self) -> str:
        if not self.edges:
            return "The mosaic has no values."
        lengths = " by ".join(f"{along[-1]} ({dim})" for dim, along in self.edges.items())
        areas = reduce(np.multiply.outer, [np.diff(along) for along in self.edges.values()])
        is_covered = reduce(np.logical_or, self.masks.values(), np.zeros(areas.shape, bool))
        percent = math.floor(1000 * int(areas[is_covered].sum()) / int(areas.sum())) / 10
        share = f"{percent:g}%" if percent else "less than 0.1%"
        return f"The mosaic has {lengths} pixels, and its tiles cover {share} of them."

    def picture(self) -> Picture | None:
        """Draw a map in which labels grow upwards. A cell is held if a tile has any of its pixels."""
        if len(self.edges) != 2:
            return None
        row_dim, column_dim = self.edges
        rows = _bands(self.edges[row_dim], ROWS)[::-1]
        cells = _bands(self.edges[column_dim], CELLS)
        column_labels = labels_along(self.viewed, column_dim)
        span = spell_range(column_dim, column_labels, 0, len(column_labels) - 1)
        columns: dict[tuple[str, ...], Column] = {}
        for path, mask in self.masks.items():
            strips = tuple("".join("#" if mask[row, cell].any() else "." for _, cell in cells) for _, row in rows)
            columns.setdefault(strips, Column([], span, strips)).names.append(path)
        row_labels = labels_along(self.viewed, row_dim)
        return Picture.fitting(row_dim, [spell(row_labels[start]) for start, _ in rows], list(columns.values()))


def _bands(edges: Ints, most: int) -> list[tuple[int, slice]]:
    """Cut a dimension evenly. Return for each part its first pixel, and the intervals between edges that it meets."""
    bounds = np.unique(np.arange(most + 1) * edges[-1] // most)
    firsts = edges.searchsorted(bounds[:-1], "right") - 1
    stops = edges.searchsorted(bounds[1:])
    return [(int(start), slice(first, stop)) for start, first, stop in zip(bounds, firsts, stops, strict=False)]
