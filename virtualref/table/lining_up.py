"""Finding the tiles whose pixels do not line up with those of a mosaic, before their labels can interleave."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from virtualref.model.chunks import Ints
from virtualref.model.stored import Attrs
from virtualref.table.file_table import FileTable
from virtualref.table.first_file import FirstFileMetadata
from virtualref.table.pixels import is_raster
from virtualref.table.tiles import MOST_DRIFT, ROUNDING_SHARE, Tile, read_tiles, rounding_among

_STEP_ERROR = 1e-7  # of a pixel size that was written with too few digits, as a share of it
_MARGIN = 0.99  # so that labels which pass here are sure to be within the rounding that the mosaic allows
_LONGEST_USUAL_STEP = 1.5  # times the median. A longer one is a hole in its tile, which other tiles may fill


class Cause(Enum):
    RESOLUTION = auto()
    SHIFT = auto()


class Clash(NamedTuple):
    """Two files that cannot be in one mosaic."""

    axis: int
    cause: Cause
    tile: Tile
    other: Tile
    other_file: int


def find_clashes(
    table: FileTable, held: Ints, newcomers: Ints, templates: Mapping[int, FirstFileMetadata] = {}
) -> dict[int, Clash]:
    """Hold each of the `newcomers` in turn against the `held` files and the newcomers that have passed.

    `templates` has, by file, those of the files that have just been scanned.
    """
    axes = checked_axes(table)
    if not (axes and len(newcomers)):
        return {}
    rows = {}
    tiles = {}
    for axis in axes:
        dim = table.settings.dims[axis]
        own_attrs = {file: template.labels[dim] for file, template in templates.items() if dim in template.labels}
        tiles[axis] = read_tiles(table, axis, np.concatenate([held, newcomers]), own_attrs)
        rows[axis] = _Row(axis, table.template.labels[dim], len(set(tiles[axis].values())))
    clashes = {}
    is_held = set(held.tolist())
    for file in [*held.tolist(), *newcomers.tolist()]:
        pairs = [(rows[axis], along[file]) for axis, along in tiles.items() if file in along]
        clash = None if file in is_held else next(filter(None, (row.clash(tile) for row, tile in pairs)), None)
        if clash:
            clashes[file] = clash
            continue
        for row, tile in pairs:
            row.add(tile, file)
    return clashes


def checked_axes(table: FileTable) -> list[int]:
    """Return the combine dimensions along which tiles must line up.

    Stored coordinates may interleave along a single pixel dimension. That cuts no file into single pixels.
    """
    template = table.template
    return [
        axis
        for axis, dim in enumerate(table.settings.dims)
        if dim in template.pixel_dims and (len(template.pixel_dims) > 1 or is_raster(template.labels[dim]))
    ]


class _Row:
    """The tiles along one axis that line up so far. Of those that differ only by rounding, it keeps the first."""

    def __init__(self, axis: int, attrs: Attrs, most_tiles: int) -> None:
        self._axis = axis
        self._attrs = attrs
        self._seen: set[Tile] = set()
        self._kept: list[tuple[Tile, int]] = []  # each with its file
        self._ends = np.empty((most_tiles, 2))

    def add(self, tile: Tile, file: int) -> None:
        if tile in self._seen:
            return
        self._seen.add(tile)
        if not any(self._are_alike(tile, other) for other, _ in self._near(tile)):
            self._ends[len(self._kept)] = (tile.low, tile.high)
            self._kept.append((tile, file))

    def clash(self, tile: Tile) -> Clash | None:
        if tile in self._seen:
            return None
        for other, file in self._near(tile):
            if cause := why_apart(tile, other, self._attrs):
                return Clash(self._axis, cause, tile, other, file)
        return None

    def _near(self, tile: Tile) -> Iterable[tuple[Tile, int]]:
        """Return the tiles that overlap this one, or else the nearest."""
        lows, highs = self._ends[: len(self._kept)].T
        gaps = np.maximum(lows - tile.high, tile.low - highs).clip(min=0)
        return [self._kept[at] for at in np.flatnonzero(gaps == gaps.min(initial=np.inf)).tolist()]

    def _are_alike(self, tile: Tile, other: Tile) -> bool:
        rounding = rounding_among((tile, other), self._attrs)
        if len(tile.keys) != len(other.keys) or abs(tile.low - other.low) > rounding:
            return False
        return bool(np.abs(tile.keys - other.keys).max() <= rounding)


def why_apart(tile: Tile, other: Tile, attrs: Attrs) -> Cause | None:
    """Tell why two tiles do not line up, or return None if they do. `attrs` are their coordinate's.

    A raster has one pixel size throughout. Stored coordinates may be uneven, and must only not interleave.
    """
    rounding = _MARGIN * rounding_among((tile, other), attrs)
    is_coarser_or_finer = tile.step and other.step and abs(tile.step / other.step - 1) > ROUNDING_SHARE
    if is_raster(attrs) and tile.is_even and other.is_even:
        return Cause.RESOLUTION if is_coarser_or_finer else _off_the_raster(tile, other, rounding)
    if _cuts_into(tile, other, rounding) or _cuts_into(other, tile, rounding):
        return Cause.RESOLUTION if is_coarser_or_finer else Cause.SHIFT
    return None


def _off_the_raster(tile: Tile, other: Tile, rounding: float) -> Cause | None:
    step = other.step or tile.step
    if not step:
        return None
    first = (tile.low - other.low) / step
    last = (tile.high - other.low) / step
    gap = max(tile.low - other.high, other.low - tile.high, 0) / step
    allowed = max(rounding / step, min(gap * _STEP_ERROR, MOST_DRIFT))
    if abs(last - first - (len(tile.keys) - 1)) > 2 * allowed:
        return Cause.RESOLUTION
    return Cause.SHIFT if max(abs(first - round(first)), abs(last - round(last))) > allowed else None


def _cuts_into(tile: Tile, other: Tile, rounding: float) -> bool:
    """Tell whether a label of one tile lies between two neighbouring labels of the other."""
    inside = tile.keys[(tile.keys > other.low) & (tile.keys < other.high)]
    if not len(inside):
        return False
    following = other.keys.searchsorted(inside)
    before = other.keys[following - 1]
    after = other.keys[following]
    is_between = np.minimum(inside - before, after - inside) > rounding
    is_in_a_hole = after - before > _LONGEST_USUAL_STEP * np.median(np.diff(other.keys))
    return bool((is_between & ~is_in_a_hole).any())
