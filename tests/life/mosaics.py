"""A mosaic's life: drawn tiles come, change and go, and its catalog must equal them pasted together with numpy."""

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
from tests.support import mosaics

PREFER = "not:*_preliminary*"
GRIDS = [
    mosaics.Grid(left=500_000, bottom=4_000_000, step=30),
    mosaics.Grid(left=10, bottom=50, step=0.1),
    mosaics.Grid(left=-120.000138888889, bottom=-0.001, step=1 / 3600),
]


@dataclass(frozen=True, eq=False)
class Tile:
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
    """For each pixel, the tiles that have it. The first wins."""

    def __init__(self):
        self.stacks = {}
        self.prefers = False

    def copy(self):
        model = Model()
        model.stacks = {pixel: list(stack) for pixel, stack in self.stacks.items()}
        model.prefers = self.prefers
        return model

    def tiles(self):
        return list(dict.fromkeys(tile for stack in self.stacks.values() for tile in stack))

    def winners(self):
        return list(dict.fromkeys(stack[0] for stack in self.stacks.values()))

    def is_avoided(self, tile):
        return self.prefers and "_preliminary" in tile.path

    def add(self, tile, on_conflict):
        for pixel, value in tile.pixels().items():
            stack = self.stacks.setdefault(pixel, [])
            is_open = stack and self.is_avoided(stack[0]) == self.is_avoided(tile)
            if on_conflict == "error" and is_open and not np.array_equal(stack[0].pixels()[pixel], value, True):
                raise Conflict
            stack.insert(0 if on_conflict == "replace" else len(stack), tile)
            stack.sort(key=self.is_avoided)

    def prefer(self):
        self.prefers = True
        for stack in self.stacks.values():
            stack.sort(key=self.is_avoided)

    def exchange(self, old, new):
        for stack in self.stacks.values():
            stack[:] = [new if tile is old else tile for tile in stack]

    def drop(self, is_dropped):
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
        steps = [self.deliver] * 4 + [self.withdraw] * 3 + [self.drop_labels, self.touch, self.move]
        steps += [self.configure, self.deliver_stray, self.add_sidecar, self.look_at_status]
        try:
            self.deliver(self.rng.randint(2, 5), self.rng.choice(["skip", "replace", "replace"]))
            for _ in range(count):
                step = self.rng.choice(steps)
                self.log.append(step.__name__)
                step()
        except BaseException as error:
            error.add_note("\n".join(self.log))
            raise
        return self.tally

    # Files

    def new_values(self, *shape):
        return np.random.default_rng(self.rng.randrange(10**9)).integers(1, 30_000, shape).astype("i2")

    def new_path(self, day, *, is_preliminary):
        name = f"{time_of(day).astype('M8[D]')}_{self.rng.randrange(10)}{next(self.numbers):03}"
        ending = "_preliminary" if is_preliminary else ""
        return str(self.folder / f"{name}{ending}.{self.format}")

    def new_tile(self):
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
        options = {
            "error": self.rng.choice([0, 0, 1e-9, -1e-7, 1e-4]),
            "descending": self.rng.choice(["y", "y", "", "x", "yx"]),
        }
        self.log.append(f"  {Path(tile.path).name}: at {tile.row}, {tile.column}, {tile.values.shape}, {options}")
        return mosaics.write_tile(tile.path, tile.values, grid or self.grid, tile.row, tile.column, **options)

    # Steps

    def deliver(self, count=None, on_conflict=None):
        on_conflict = on_conflict or self.rng.choice(["skip", "replace", "replace", "error"])
        tiles = [self.new_tile() for _ in range(count or self.rng.randint(1, 1 if on_conflict == "error" else 3))]
        paths = [self.write(tile) for tile in tiles]
        self.log.append(f"  append under {on_conflict}")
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
        """A tile of another grid lies over one that is in the mosaic."""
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
        """A job appends all files again, of which one has a new time."""
        tiles = self.model.tiles()
        os.utime(self.rng.choice(tiles).path, (next(self.numbers) + 10_000,) * 2)
        self.catalog.append([tile.path for tile in tiles], workers=1)
        self.check()

    def move(self):
        old = self.rng.choice(self.model.tiles())
        new = replace(old, path=self.new_path(old.day, is_preliminary="_preliminary" in old.path))
        for ending in "", ".aux.xml":
            if os.path.exists(old.path + ending):
                os.rename(old.path + ending, new.path + ending)
        assert self.catalog.append(new.path, workers=1).moved == [new.path]
        self.model.exchange(old, new)
        self.check()

    def add_sidecar(self):
        """A tile that wins all its pixels gets a sidecar, which makes one of its values nodata."""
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
        """Either `prefer` decides all conflicts again, or all files are scanned again for another attribute."""
        if self.model.prefers:
            self.catalog.configure(set_attrs={"band_data": {"comment": str(next(self.numbers))}})
        else:
            self.catalog.configure(prefer=PREFER)
            self.model.prefer()
        self.tally["configured"] += 1
        self.check()

    # Checks

    def look_at_status(self):
        days, rows, columns, _ = self.model.pasted()
        is_held = [pixel in self.model.stacks for pixel in itertools.product(days, rows, columns)]
        coverage = self.catalog.load().coverage()["band_data"]
        np.testing.assert_array_equal(coverage.values.ravel(), is_held)
        status = self.catalog.status()
        assert status.ok or (self.has_dates and (status.missing or status.incomplete))
        self.tally["status"] += 1

    def check(self):
        days, rows, columns, values = self.model.pasted()
        references = self.catalog.load()
        route = self.rng.choice([routes.engine] * 12 + [routes.dask_by_file, routes.combined_again, routes.netcdf])
        self.log.append(f"  check by {route.__name__}")
        found = route(references, [""], self.folder)[""]
        np.testing.assert_array_equal(found["band_data"].values.reshape(values.shape), values)
        expected = self.grid.centres(rows, columns)
        xr.testing.assert_allclose(xr.Dataset(coords=found[["y", "x"]].indexes), expected, 0, self.grid.step / 1000)
        if self.has_dates:
            np.testing.assert_array_equal(found["time"], list(map(time_of, days)))
        has_gap = any(len(along) <= along[-1] - along[0] for along in (rows, columns))
        if self.format == "tif" and not has_gap:
            mosaics.assert_placed(found, self.grid, rows[0], columns[0])
        self.tally["gap"] += has_gap
