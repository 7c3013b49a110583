"""A mosaic's life: drawn tiles come, change and go, and its catalog must equal them pasted together with numpy.

To add a step, write a method of `MosaicLife` that changes both the catalog and the model and then calls `check`, and
list it in `live`.
"""

import itertools
import os
import random
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.life import routes
from tests.life.files import time_of
from tests.life.history import Undecided
from tests.support import mosaics

PREFER = "not:*_preliminary*"
GRIDS = [
    mosaics.Grid(left=500_000, bottom=4_000_000, step=30),
    mosaics.Grid(left=10, bottom=50, step=0.1),
    mosaics.Grid(left=-120.000138888889, bottom=-0.001, step=1 / 3600),
]


@dataclass(frozen=True, eq=False)
class Tile:
    """One file of a mosaic, with its place on the grid and its values."""

    path: str
    day: int
    row: int  # of its southernmost pixels, on the grid
    column: int
    values: np.ndarray  # south first, and NaN where it is masked

    def pixels(self):
        """Return its values by day, row and column."""
        return {(self.day, self.row + j, self.column + i): value for (j, i), value in np.ndenumerate(self.values)}


class Conflict(Exception):
    """Two tiles differ, and nothing says which wins."""


class Model:
    """The model of a mosaic. `stacks` has the tiles at each pixel (a day, a row and a column), the winner first."""

    def __init__(self):
        self.stacks = {}
        self.prefers = False

    def copy(self):
        """Return a model that can be changed without changing this model."""
        model = Model()
        model.stacks = {pixel: list(stack) for pixel, stack in self.stacks.items()}
        model.prefers = self.prefers
        return model

    def tiles(self):
        """Return every tile that has some pixel, whether or not it wins there."""
        return list(dict.fromkeys(tile for stack in self.stacks.values() for tile in stack))

    def winners(self):
        """Return the tiles that win at some pixel."""
        return list(dict.fromkeys(stack[0] for stack in self.stacks.values()))

    def is_avoided(self, tile):
        """Return whether `prefer` ranks a tile below the others."""
        return self.prefers and "_preliminary" in tile.path

    def add(self, tile, on_conflict):
        """Add a tile. Raise Conflict if it differs from a winner and neither `prefer` nor `on_conflict` decides."""
        for pixel, value in tile.pixels().items():
            stack = self.stacks.setdefault(pixel, [])
            is_open = stack and self.is_avoided(stack[0]) == self.is_avoided(tile)  # `prefer` does not decide
            is_conflict = is_open and not np.array_equal(stack[0].pixels()[pixel], value, equal_nan=True)
            if is_conflict and on_conflict == "error":
                raise Conflict
            stack.insert(0 if on_conflict == "replace" else len(stack), tile)
            stack.sort(key=self.is_avoided)

    def prefer(self):
        """Switch `prefer` on, and rank the tiles at every pixel again."""
        self.prefers = True
        for stack in self.stacks.values():
            stack.sort(key=self.is_avoided)

    def exchange(self, old, new):
        """Put a new tile in the place of an old tile at every pixel."""
        for stack in self.stacks.values():
            stack[:] = [new if tile is old else tile for tile in stack]

    def drop(self, is_dropped):
        """Remove a tile from a pixel wherever `is_dropped(pixel, tile)` is true."""
        kept = {pixel: [t for t in stack if not is_dropped(pixel, t)] for pixel, stack in self.stacks.items()}
        self.stacks = {pixel: stack for pixel, stack in kept.items() if stack}

    def pasted(self):
        """Return the days, rows and columns of the mosaic, and its values."""
        days, rows, columns = (sorted(set(along)) for along in zip(*self.stacks, strict=True))
        values = np.full((len(days), len(rows), len(columns)), np.nan)
        for (day, row, column), (tile, *_) in self.stacks.items():
            at = (days.index(day), rows.index(row), columns.index(column))
            values[at] = tile.values[row - tile.row, column - tile.column]
        return days, rows, columns, values


class MosaicLife:
    """An archive of tiles, its catalog and its model. `format` is "tif" or "nc". `tally` and `log` are as in `Life`."""

    def __init__(self, folder, seed, format):
        self.folder = folder
        self.rng = random.Random(f"mosaic {seed}")
        self.format = format
        self.grid = self.rng.choice(GRIDS)
        self.has_dates = self.rng.random() < 0.5
        # Where all tiles are cut from one image, they overlap without a conflict.
        self.image = self.new_values(20, 20) if self.rng.random() < 0.2 else None
        self.catalog = vr.Catalog(folder / "catalog.vref")
        self.model = Model()
        self.numbers = itertools.count()
        self.tally = Counter()
        self.log = [f"{format} on {self.grid}"]
        self.settings = {"dim": ["y", "x"]}
        if self.has_dates:
            self.settings = {"dim": ["time", "y", "x"], "label": {"time": "name:%Y-%m-%d"}}
        if self.rng.random() < 0.3:
            self.settings["prefer"] = PREFER
            self.model.prefer()

    def live(self, count):
        """Deliver the first tiles, take `count` drawn steps, and return the tally."""
        steps = [self.deliver] * 4 + [self.withdraw] * 3 + [self.drop_labels, self.touch, self.move]
        steps += [self.configure, self.deliver_stray, self.add_sidecar, self.look_at_status]
        try:
            self.deliver(self.rng.randint(2, 5), self.rng.choice(["skip", "replace", "replace"]))
            for _ in range(count):
                step = self.rng.choice(steps)
                self.log.append(step.__name__)
                step()
        except Undecided:
            self.tally["undecided"] += 1
        except BaseException as error:
            error.add_note("\n".join(self.log))
            raise
        return self.tally

    # Files

    def new_values(self, *shape):
        """Draw an array of positive 16-bit integers."""
        return np.random.default_rng(self.rng.randrange(10**9)).integers(1, 30_000, shape).astype("i2")

    def new_path(self, day, *, is_preliminary):
        """Return a new path. A random digit keeps the order of the names from being the order of arrival."""
        name = f"{time_of(day).astype('M8[D]')}_{self.rng.randrange(10)}{next(self.numbers):03}"
        ending = "_preliminary" if is_preliminary else ""
        return str(self.folder / f"{name}{ending}.{self.format}")

    def new_tile(self):
        """Draw a tile, which mostly overlaps others and sometimes leaves a gap."""
        day = self.rng.randrange(3) if self.has_dates else 0
        row, column = (self.rng.choice([0, 0, 1, 2, 3, 4, 12]) for _ in "yx")
        height, width = (self.rng.randint(1, 6) for _ in "yx")
        values = self.new_values(height, width)
        if self.image is not None:
            values = self.image[row : row + height, column : column + width]
        elif self.format == "tif" and self.rng.random() < 0.25:
            values = np.where(values % 3, values, np.nan)
        return Tile(self.new_path(day, is_preliminary=self.rng.random() < 0.4), day, row, column, values)

    def write(self, tile, grid=None):
        """Write a tile with drawn axis directions and a drawn rounding error in its position, and return its path."""
        options = {
            "error": self.rng.choice([0, 0, 1e-9, -1e-7, 1e-4]),
            "descending": self.rng.choice(["y", "y", "", "x", "yx"]),
        }
        self.log.append(f"  {Path(tile.path).name}: at {tile.row}, {tile.column}, {tile.values.shape}, {options}")
        return mosaics.write_tile(tile.path, tile.values, grid or self.grid, tile.row, tile.column, **options)

    # Steps

    def deliver(self, count=None, on_conflict=None):
        """Append new tiles, and expect an error if the model finds a conflict."""
        on_conflict = on_conflict or self.rng.choice(["skip", "replace", "replace", "error"])
        count = count or self.rng.randint(1, 1 if on_conflict == "error" else 3)
        tiles = [self.new_tile() for _ in range(count)]
        paths = [self.write(tile) for tile in tiles]
        self.log.append(f"  append under {on_conflict}")
        self.require_pixel_size([*self.model.winners(), *tiles])
        model = self.model.copy()
        try:
            for tile in tiles:
                model.add(tile, on_conflict)
        except Conflict:
            with pytest.raises(vr.CombineError, match="on_conflict"):
                self.catalog.append(paths, workers=1)
            self.tally["refused"] += 1
            return self.check()
        result = self.catalog.append(paths, on_conflict=on_conflict, workers=1, **self.settings)
        self.tally.update(list(result.changes()))
        self.model = model
        return self.check()

    def deliver_stray(self):
        """Check that a tile is rejected if it overlaps the mosaic on a shifted or a finer grid."""
        large = [tile for tile in self.model.winners() if tile.values.shape[1] > 2]
        if not large:
            return
        held = self.rng.choice(large)
        left = self.grid.left + held.column * self.grid.step
        shifted = replace(self.grid, left=left + self.grid.step / 2)
        finer = replace(self.grid, left=left, step=self.grid.step / 3)
        stray = replace(held, path=self.new_path(held.day, is_preliminary=False), column=0)
        path = self.write(stray, self.rng.choice([shifted, finer]))
        with pytest.raises(vr.CombineError, match="nothing is resampled"):
            self.catalog.append(path, on_conflict="replace", workers=1)
        self.tally["stray"] += 1

    def withdraw(self):
        """Drop a winning tile, either by name or by deleting it, so that the tiles beneath it show."""
        tile = self.rng.choice(self.model.winners())
        if len(self.model.winners()) == 1:
            return
        self.log.append(f"  {Path(tile.path).name}")
        if self.image is None and self.rng.random() < 0.5:
            os.unlink(tile.path)
            change = self.catalog.drop(missing=True)
        else:
            change = self.catalog.drop(sources=tile.path)
        self.tally["restored"] += len(change.restored)
        self.model.drop(lambda _, other: other is tile)
        self.check()

    def drop_labels(self):
        """Drop a day, or a row or a column by the label that the mosaic shows."""
        dim = self.rng.choice(self.settings["dim"])
        axis = ["time", "y", "x"].index(dim)
        held = sorted({pixel[axis] for pixel in self.model.stacks})
        if len(held) == 1:
            return
        dropped = self.rng.choice(held)
        self.log.append(f"  {dim} {dropped}")
        position = self.model.pasted()[axis].index(dropped)
        self.catalog.drop(labels={dim: self.catalog.load().to_xarray()[dim].values[position]})
        self.model.drop(lambda pixel, _: pixel[axis] == dropped)
        self.check()

    def touch(self):
        """Give one tile a new modification time, and append all tiles again."""
        tiles = self.model.tiles()
        os.utime(self.rng.choice(tiles).path, (next(self.numbers) + 10_000,) * 2)
        self.catalog.append([tile.path for tile in tiles], workers=1)
        self.check()

    def move(self):
        """Rename a tile and its sidecar, and check that an append recognizes the move."""
        old = self.rng.choice(self.model.tiles())
        new = replace(old, path=self.new_path(old.day, is_preliminary="_preliminary" in old.path))
        for ending in "", ".aux.xml":
            if os.path.exists(old.path + ending):
                os.rename(old.path + ending, new.path + ending)
        assert self.catalog.append(new.path, workers=1).moved == [new.path]
        self.model.exchange(old, new)
        self.check()

    def add_sidecar(self):
        """Give a tile that wins all its pixels a sidecar, which declares one of its values to be nodata."""
        whole = [
            tile
            for tile in self.model.winners()
            if all(self.model.stacks.get(pixel, [None])[0] is tile for pixel in tile.pixels())
            if not np.isnan(tile.values).any()
        ]
        if not whole or self.format != "tif" or self.image is not None:
            return
        old = self.rng.choice(whole)
        nodata = old.values[0, 0]
        band = f'<PAMRasterBand band="1"><NoDataValue>{nodata}</NoDataValue></PAMRasterBand>'
        Path(f"{old.path}.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
        assert self.catalog.append(old.path, workers=1).replaced == [old.path]
        self.model.exchange(old, replace(old, values=np.where(old.values == nodata, np.nan, old.values)))
        self.tally["sidecar"] += 1
        self.check()

    def configure(self):
        """Set `prefer`, which decides all conflicts again. If it is set, change an attribute, which causes a rescan."""
        if self.model.prefers:
            self.catalog.configure(set_attrs={"band_data": {"comment": str(next(self.numbers))}})
        else:
            self.catalog.configure(prefer=PREFER)
            self.model.prefer()
        self.tally["configured"] += 1
        self.check()

    # Checks

    def require_pixel_size(self, tiles):
        """Raise Undecided if tiles share a row or a column, and none of them shows how large a pixel is there.

        A netCDF tile that is one pixel high has no spacing along `y`. If all tiles are like that, labels that differ by
        a rounding error cannot be recognized as the same row.
        """
        if self.format != "nc":
            return
        rows = {tile.row for tile in tiles}
        columns = {tile.column for tile in tiles}
        for axis, positions in enumerate([rows, columns]):
            if len(positions) < len(tiles) and all(tile.values.shape[axis] == 1 for tile in tiles):
                raise Undecided

    def look_at_status(self):
        """Check the coverage of each pixel, and that the status reports nothing but gaps in time."""
        days, rows, columns, _ = self.model.pasted()
        is_held = [pixel in self.model.stacks for pixel in itertools.product(days, rows, columns)]
        coverage = self.catalog.load().coverage()["band_data"]
        np.testing.assert_array_equal(coverage.values.ravel(), is_held)
        status = self.catalog.status()
        assert status.ok or (self.has_dates and (status.missing or status.incomplete))
        self.tally["status"] += 1

    def check(self):
        """Read the mosaic by a drawn route, and compare its values, coordinates and georeferencing with the model."""
        self.require_pixel_size(self.model.winners())
        days, rows, columns, values = self.model.pasted()
        references = self.catalog.load()
        route = self.rng.choice([routes.engine] * 12 + [routes.dask_by_file, routes.combined_again, routes.netcdf])
        self.log.append(f"  check by {route.__name__}")
        found = route(references, [""], self.folder)[""]
        np.testing.assert_array_equal(found["band_data"].values.reshape(values.shape), values)
        expected = self.grid.centres(rows, columns)
        centres = xr.Dataset(coords=found[["y", "x"]].indexes)
        xr.testing.assert_allclose(centres, expected, rtol=0, atol=self.grid.step / 1000)
        if self.has_dates:
            np.testing.assert_array_equal(found["time"], list(map(time_of, days)))
        has_gap = any(len(along) <= along[-1] - along[0] for along in (rows, columns))
        if self.format == "tif" and not has_gap:
            mosaics.assert_placed(found, self.grid, rows[0], columns[0])
        self.tally["gap"] += has_gap
