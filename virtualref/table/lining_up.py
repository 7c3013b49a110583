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

_STEP_ERROR = 1e-7  # the relative error of a pixel size that was written with too few digits
_MARGIN = 0.99  # so that labels which pass here are sure to be within the rounding that the mosaic allows
_LONGEST_USUAL_STEP = 1.5  # times the median. A longer step is a hole in its tile, which other tiles may fill


class Cause(Enum):
    """Why two tiles do not line up: their pixels differ in size, or are offset by a fraction of a pixel."""

    RESOLUTION = auto()
    SHIFT = auto()


class Clash(NamedTuple):
    """The reason why a file's tile cannot be in one mosaic with another file's tile."""

    axis: int  # the number of the combine dimension
    cause: Cause
    tile: Tile
    other: Tile
    other_file: int


def find_clashes(
    table: FileTable,
    accepted: Ints,
    newcomers: Ints,
    templates: Mapping[int, FirstFileMetadata] = {},
    *,
    only_accepted: bool = False,
) -> dict[int, Clash]:
    """Return, by file, the clash of each newcomer whose tile does not line up with the mosaic.

    Each of the `newcomers` in turn is compared with the `accepted` files and with the newcomers that have passed.
    `templates` has, by file, the metadata of the files that have just been scanned. With `only_accepted`, the newcomers
    are not compared with each other.
    """
    axes = checked_axes(table)
    if not (axes and len(newcomers)):
        return {}
    files = np.concatenate([accepted, newcomers])
    lineups = []
    for axis in axes:
        dim = table.settings.dims[axis]
        attrs_by_file = {file: template.labels[dim] for file, template in templates.items() if dim in template.labels}
        tiles = read_tiles(table, axis, files, attrs_by_file)
        lineups.append(_Lineup(axis, table.template.labels[dim], tiles))
    clashes = {}
    accepted_files = set(accepted.tolist())
    for file in files.tolist():
        if file not in accepted_files and (clash := _first_clash(lineups, file)):
            clashes[file] = clash
        elif file in accepted_files or not only_accepted:
            for lineup in lineups:
                lineup.add(file)
    return clashes


def checked_axes(table: FileTable) -> list[int]:
    """Return the numbers of the combine dimensions along which tiles must line up.

    Stored coordinates may interleave along a single pixel dimension, because that cuts no file into single pixels.
    """
    template = table.template
    has_rows_and_columns = len(template.pixel_dims) > 1
    return [
        axis
        for axis, dim in enumerate(table.settings.dims)
        if dim in template.pixel_dims and (has_rows_and_columns or is_raster(template.labels[dim]))
    ]


class _Lineup:
    """The tiles along one axis that line up so far. Among tiles that differ only by rounding, it keeps the first."""

    def __init__(self, axis: int, attrs: Attrs, tiles_by_file: Mapping[int, Tile]) -> None:
        self._axis = axis
        self._attrs = attrs
        self._tiles_by_file = tiles_by_file
        self._seen: set[Tile] = set()
        self._kept: list[tuple[Tile, int]] = []  # each tile with its file
        self._ends = np.empty((len(set(tiles_by_file.values())), 2))  # the lowest and highest label of each kept tile

    def add(self, file: int) -> None:
        """Accept a file's tile, if it has one along this axis."""
        tile = self._tiles_by_file.get(file)
        if tile is None or tile in self._seen:
            return
        self._seen.add(tile)
        if not any(self._are_alike(tile, other) for other, _ in self._nearest(tile)):
            self._ends[len(self._kept)] = (tile.low, tile.high)
            self._kept.append((tile, file))

    def find_clash(self, file: int) -> Clash | None:
        """Return the clash of a file's tile with an accepted tile, or None if it lines up."""
        tile = self._tiles_by_file.get(file)
        if tile is None or tile in self._seen:
            return None
        for other, other_file in self._nearest(tile):
            if cause := why_apart(tile, other, self._attrs):
                return Clash(self._axis, cause, tile, other, other_file)
        return None

    def _nearest(self, tile: Tile) -> list[tuple[Tile, int]]:
        """Return the kept tiles that overlap a tile, or else the nearest ones, each with its file."""
        lows, highs = self._ends[: len(self._kept)].T
        gaps = np.maximum(lows - tile.high, tile.low - highs).clip(min=0)
        nearest = np.flatnonzero(gaps == gaps.min(initial=np.inf))
        return [self._kept[position] for position in nearest.tolist()]

    def _are_alike(self, tile: Tile, other: Tile) -> bool:
        """Return whether two tiles have the same labels, apart from rounding."""
        rounding = rounding_among((tile, other), self._attrs)
        if len(tile.keys) != len(other.keys) or abs(tile.low - other.low) > rounding:
            return False
        return bool(np.abs(tile.keys - other.keys).max() <= rounding)


def _first_clash(lineups: Iterable[_Lineup], file: int) -> Clash | None:
    """Return a file's clash along the first axis on which it has one, or None if it lines up along all."""
    for lineup in lineups:
        if clash := lineup.find_clash(file):
            return clash
    return None


def why_apart(tile: Tile, other: Tile, attrs: Attrs) -> Cause | None:
    """Return why two tiles do not line up, or None if they do. `attrs` are those of their coordinate.

    A raster has one pixel size throughout. Stored coordinates may be uneven, and must only not interleave.
    """
    rounding = _MARGIN * rounding_among((tile, other), attrs)
    steps_are_known = bool(tile.step and other.step)
    steps_differ = steps_are_known and abs(tile.step / other.step - 1) > ROUNDING_SHARE
    if is_raster(attrs) and tile.is_even and other.is_even:
        return Cause.RESOLUTION if steps_differ else _why_off_raster(tile, other, rounding)
    if _cuts_into(tile, other, rounding) or _cuts_into(other, tile, rounding):
        return Cause.RESOLUTION if steps_differ else Cause.SHIFT
    return None


def _why_off_raster(tile: Tile, other: Tile, rounding: float) -> Cause | None:
    """Return why a tile's pixels are not on the even grid that extends another tile, or None if they are."""
    step = other.step or tile.step
    if not step:
        return None
    # All of these are in pixels.
    first = (tile.low - other.low) / step
    last = (tile.high - other.low) / step
    gap = max(tile.low - other.high, other.low - tile.high, 0) / step
    allowed = max(rounding / step, min(gap * _STEP_ERROR, MOST_DRIFT))
    if abs(last - first - (len(tile.keys) - 1)) > 2 * allowed:
        return Cause.RESOLUTION
    shift = max(abs(first - round(first)), abs(last - round(last)))
    return Cause.SHIFT if shift > allowed else None


def _cuts_into(tile: Tile, other: Tile, rounding: float) -> bool:
    """Return whether a label of one tile lies between two neighbouring labels of the other."""
    inside = tile.keys[(tile.keys > other.low) & (tile.keys < other.high)]
    if not len(inside):
        return False
    following = other.keys.searchsorted(inside)
    before = other.keys[following - 1]
    after = other.keys[following]
    is_between = np.minimum(inside - before, after - inside) > rounding
    is_in_a_hole = after - before > _LONGEST_USUAL_STEP * np.median(np.diff(other.keys))
    return bool((is_between & ~is_in_a_hole).any())
