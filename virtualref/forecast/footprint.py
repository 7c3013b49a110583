"""Where the tiles of a mosaic lie, for the status of one that has no releases."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from virtualref.forecast.picture import CELLS, ROWS, Column, Picture
from virtualref.model.chunks import Ints
from virtualref.model.labels import format_label
from virtualref.views.coverage import covered
from virtualref.views.labels import format_range, labels_along
from virtualref.views.tiles import Tiling
from virtualref.views.view import ViewContext


class Footprint(NamedTuple):
    """Where the tiles of a mosaic lie.

    Attributes
    ----------
    context
        The dataset.
    edges
        The places at which a tile begins or ends, by pixel dimension.
    masks
        For each variable, by path, whether a tile covers each rectangle between neighbouring edges.
    """

    context: ViewContext
    edges: dict[str, Ints]
    masks: dict[str, np.ndarray]

    @classmethod
    def of(cls, context: ViewContext, paths: Sequence[str]) -> "Footprint":
        """Find the tiles of those variables in `paths` that lie along all the pixel dimensions."""
        tiling = Tiling.of(context, paths)
        dims = list(tiling.edges)
        fields = [path for path in paths if set(dims) <= set(context.dims[path])]
        return cls(context, tiling.edges, {path: covered(tiling.corners.present(path), dims) for path in fields})

    def sentence(self) -> str:
        """Describe the size of the mosaic, and the share of it that the tiles cover."""
        if not self.edges:
            return "The mosaic has no values."
        lengths = " by ".join(f"{edges[-1]} ({dim})" for dim, edges in self.edges.items())
        areas = reduce(np.multiply.outer, [np.diff(edges) for edges in self.edges.values()])
        is_covered = reduce(np.logical_or, self.masks.values(), np.zeros(areas.shape, bool))
        covered_pixels = int(areas[is_covered].sum())
        percent = math.floor(1000 * covered_pixels / int(areas.sum())) / 10  # never rounded up to 100
        share = f"{percent:g}%" if percent else "less than 0.1%"
        return f"The mosaic has {lengths} pixels, and its tiles cover {share} of them."

    def picture(self) -> Picture | None:
        """Draw a map in which labels grow upwards, or return None unless there are two pixel dimensions.

        A cell is marked if a tile has any of its pixels.
        """
        if len(self.edges) != 2:
            return None
        row_dim, column_dim = self.edges
        rows = _divide(self.edges[row_dim], ROWS)[::-1]
        cells = _divide(self.edges[column_dim], CELLS)
        column_labels = labels_along(self.context, column_dim)
        span = format_range(column_dim, column_labels, 0, len(column_labels) - 1)
        columns: dict[tuple[str, ...], Column] = {}
        for path, mask in self.masks.items():
            strips = tuple(_draw_strip(mask[intervals], cells) for _, intervals in rows)
            columns.setdefault(strips, Column([], span, strips)).names.append(path)
        row_labels = labels_along(self.context, row_dim)
        return Picture.fitting(row_dim, [format_label(row_labels[start]) for start, _ in rows], list(columns.values()))


def _draw_strip(mask: np.ndarray, cells: Sequence[tuple[int, slice]]) -> str:
    """Draw one line of the map, given the rows of the mask that the line stands for."""
    return "".join("#" if mask[:, intervals].any() else "." for _, intervals in cells)


def _divide(edges: Ints, most: int) -> list[tuple[int, slice]]:
    """Divide a dimension into at most `most` equal parts.

    Return each part's first pixel, together with the slice of the intervals between edges that the part overlaps.
    """
    bounds = np.unique(np.arange(most + 1) * edges[-1] // most)
    firsts = edges.searchsorted(bounds[:-1], "right") - 1
    stops = edges.searchsorted(bounds[1:])
    return [(int(start), slice(first, stop)) for start, first, stop in zip(bounds, firsts, stops, strict=False)]
