"""Refusing the tiles that do not line up with a mosaic."""

import math
from collections.abc import Sequence

import numpy as np

from virtualref.table.file_table import FileTable
from virtualref.table.lining_up import Cause, Clash, checked_axes, find_clashes, why_apart
from virtualref.table.pixels import is_raster
from virtualref.table.records import FileRecord, State
from virtualref.table.tiles import Tile, read_tiles
from virtualref.update.rejections import Difference


def stray_tiles(before: FileTable, trial: FileTable, records: Sequence[FileRecord]) -> list[Difference]:
    """Describe each of the records that does not line up with the other files. `trial` is `before` with them."""
    if not checked_axes(trial):
        return []
    by_id = {record.id: record for record in records if record.state == State.ACTIVE}
    newcomers = sorted(by_id.keys() - _still_in_place(before, by_id))
    templates = {file: record.template for file, record in by_id.items()}
    clashes = find_clashes(trial, trial.active_but(newcomers), np.array(newcomers, np.int64), templates)
    return [_difference(trial, by_id[file], clash) for file, clash in clashes.items()]


def _still_in_place(before: FileTable, records: dict[int, FileRecord]) -> set[int]:
    """Return the files that were in the dataset, and have come again with the same labels."""
    return {
        old.id
        for old in before.records(np.intersect1d(before.active, list(records)).astype(np.int64), tables=False)
        if all(np.array_equal(was.keys, now.keys) for was, now in zip(old.labels, records[old.id].labels, strict=True))
    }


def _difference(table: FileTable, record: FileRecord, clash: Clash) -> Difference:
    dim = table.settings.dims[clash.axis]
    problem = "Their pixels differ in size" if clash.cause == Cause.RESOLUTION else "Their pixels do not line up"
    way_out = (
        f"{problem}, and nothing is resampled. Give the files of each grid a catalog of their own. Or resample "
        f"this file to the other's grid, and put the result in its place{_warp_command(table, record, clash)}."
    )
    found = f"has {_centres(clash.tile)}"
    return Difference(dim, record.url, found, table.url(clash.other_file), _centres(clash.other), way_out, is_grid=True)


def _centres(tile: Tile) -> str:
    if len(tile.keys) == 1:
        return f"the label {tile.low:.12g}" + (f", for a pixel of {tile.step:.12g}," if tile.step else "")
    return f"labels from {tile.low:.12g} to {tile.high:.12g} in steps of {tile.step:.12g}"


def _warp_command(table: FileTable, record: FileRecord, clash: Clash) -> str:
    """Spell how GDAL resamples a raster, to those of the mosaic's pixels that have their centre within it."""
    steps = {}
    edges = {}
    for axis in checked_axes(table):
        dim = table.settings.dims[axis]
        attrs = record.template.labels.get(dim, {})
        tiles = read_tiles(table, axis, np.array([record.id, clash.other_file]), {record.id: attrs})
        if not (is_raster(attrs) and len(tiles) == 2 and all(tile.step for tile in tiles.values())):
            return ""
        tile = tiles[record.id]
        other = tiles[clash.other_file]
        reach = 0.499 * tile.step
        first = math.ceil((tile.low - reach - other.low) / other.step)
        last = math.floor((tile.high + reach - other.low) / other.step)
        if last < first:
            return ""
        name = str(attrs.get("axis"))
        steps[name] = other.step
        edges[name] = [other.low + (first - 0.5) * other.step, other.low + (last + 0.5) * other.step]
    if steps.keys() != {"X", "Y"}:
        return ""
    (left, right) = edges["X"]
    (bottom, top) = edges["Y"]
    extent = " ".join(f"{edge:.15g}" for edge in (left, bottom, right, top))
    return f": `gdalwarp -tr {steps['X']:.15g} {steps['Y']:.15g} -te {extent} INPUT OUTPUT`"


def would_line_up(table: FileTable, urls: Sequence[str], paths: Sequence[str]) -> bool:
    """Tell whether two files could be in one mosaic along some coordinates that they are not combined along now."""
    records = table.records(list(table.find(urls).values()), tables=False)
    for path in paths:
        coordinates = [values for record in records if (values := record.values_of(path)) is not None]
        tiles = [Tile.of(values, values.dtype, {}) for values in coordinates]
        if len(tiles) == 2 and why_apart(tiles[0], tiles[1], table.template.variables[path].attrs):
            return False
    return True
