"""Tiles of one grid, as GeoTIFF or netCDF. Each computes its coordinates by itself, and so rounds them its own way."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import xarray as xr
from rasterio.transform import Affine

from tests.support.tiff import write_tiff


@dataclass(frozen=True)
class Grid:
    left: float
    bottom: float
    step: float

    def centres(self, rows, columns):
        y = self.bottom + (np.asarray(rows) + 0.5) * self.step
        x = self.left + (np.asarray(columns) + 0.5) * self.step
        return xr.Dataset(coords={"y": y, "x": x})


def write_tile(path, values, grid, row=0, column=0, *, error=0, descending="y", **options):
    """Write `values`, whose first row is the southernmost. They lie off the grid by `error` pixels.

    A GeoTIFF holds NaN as a mask.
    """
    height, width = values.shape
    north = -1 if "y" in descending else 1
    east = -1 if "x" in descending else 1
    first_y = grid.bottom + (row + error + (height if north < 0 else 0)) * grid.step
    first_x = grid.left + (column + error + (width if east < 0 else 0)) * grid.step
    stored = values[::north, ::east]
    if str(path).endswith(".tif"):
        transform = Affine(east * grid.step, 0, first_x, 0, north * grid.step, first_y)
        write_tiff(path, np.nan_to_num(stored, nan=1).astype("i2")[np.newaxis], transform=transform, **options)
        if np.isnan(stored).any():
            with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as file:
                file.write_mask(~np.isnan(stored))
        return str(path)
    y = first_y + north * grid.step * (np.arange(height) + 0.5)
    x = first_x + east * grid.step * (np.arange(width) + 0.5)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    xr.Dataset({"band_data": (("y", "x"), stored)}, {"y": y, "x": x}).to_netcdf(path, engine="netcdf4", **options)
    return str(path)


def assert_placed(dataset, grid, row, column):
    """Check that rioxarray's transform puts the first and the last pixel where the grid has them."""
    transform = dataset.rio.transform()
    for j, i in (0, 0), (dataset.sizes["y"], dataset.sizes["x"]):
        found = (transform.c + i * transform.a, transform.f + j * transform.e)
        expected = (grid.left + (column + i) * grid.step, grid.bottom + (row + j) * grid.step)
        np.testing.assert_allclose(found, expected, rtol=0, atol=grid.step / 1000)
