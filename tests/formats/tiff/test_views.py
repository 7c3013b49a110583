"""A part of an image lies where its pixels do."""

import json

import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine, GCPTransformer, RPCTransformer

import virtualref as vr
from tests.support.tiff import UTM, pixels, write_tiff, write_tiles

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore:Use `@` matmul")]
ROTATED = Affine(30, 5, 900, 7, -30, 900)
NUMBERS = np.arange(37 * 41, dtype="u2").reshape(1, 37, 41)  # each pixel's value says where it is
KEYS = [
    {"x": slice(3, 9), "y": slice(2, 6)},
    {"x": slice(30, 2, -4), "y": slice(1, None, 3)},
    {"y": slice(None, None, -1)},
    {"x": [5, 7, 9], "y": slice(4, 5)},
]


def assert_placed(numbers, transform, whole):
    """Each pixel of a part has the centre that it has in the whole image."""
    rows, columns = np.indices(numbers.shape) + 0.5
    old_rows, old_columns = np.array(np.divmod(numbers, 41)) + 0.5
    np.testing.assert_allclose(transform * (columns, rows), whole * (old_columns, old_rows), rtol=0, atol=1e-6)


@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("transform", [UTM, ROTATED], ids=["upright", "rotated"])
def test_a_view_and_its_copies(tmp_path, transform, key):
    view = vr.scan(write_tiff(tmp_path / "a.tif", NUMBERS, transform=transform)).isel(**key)
    dataset = view.to_xarray()
    assert_placed(dataset["band_data"].values[0], dataset.rio.transform(), transform)
    view.to_netcdf(tmp_path / "copy.nc")
    with rasterio.open(f"netcdf:{tmp_path}/copy.nc:band_data") as copy:
        assert_placed(copy.read(1), copy.transform, transform)


@pytest.mark.parametrize("names", [{}, {"x": "column", "y": "row"}], ids=str)
def test_a_view_of_a_view_of_a_rotated_stack(tmp_path, names):
    path = write_tiff(tmp_path / "a.tif", NUMBERS, transform=ROTATED)
    stack = vr.combine([path], dim="n", label="index", rename=names)
    x, y = names.values() or "xy"
    dataset = stack.isel(n=0, band=0, **{y: 5}).isel(**{x: slice(9, 2, -2)}).to_xarray()
    transform = Affine.from_gdal(*map(float, dataset["spatial_ref"].attrs["GeoTransform"].split()))
    assert_placed(dataset["band_data"].values[np.newaxis], transform, ROTATED)


def test_the_copy_of_an_image_that_is_stored_south_up(tmp_path):
    transform = Affine(30, 0, 900, 0, 30, 900)
    vr.scan(write_tiff(tmp_path / "a.tif", NUMBERS, transform=transform)).to_netcdf(tmp_path / "copy.nc")
    with rasterio.open(f"netcdf:{tmp_path}/copy.nc:band_data") as copy:
        assert_placed(copy.read(1), copy.transform, transform)


def test_a_row_that_a_setting_takes(tmp_path):
    path = write_tiff(tmp_path / "a.tif", NUMBERS)
    dataset = vr.combine([path], dim="n", label="index", isel={"y": 5}).to_xarray()
    transform = Affine.from_gdal(*map(float, dataset["spatial_ref"].attrs["GeoTransform"].split()))
    assert_placed(dataset["band_data"].values[0], transform, UTM)


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_view_of_a_mosaic(tmp_path, key):
    tiles = write_tiles(tmp_path, NUMBERS, [(0, 16), (16, 37)], [(0, 41)])
    dataset = vr.combine(tiles, dim=["y", "x"]).isel(**key).to_xarray()
    assert_placed(dataset["band_data"].values[0], dataset.rio.transform(), UTM)


def test_control_points_and_rpcs_follow_a_view(tmp_path):
    gcps = [GroundControlPoint(row, column, 9 + column, 50 - row) for row, column in ((0, 0), (0, 9), (9, 0))]
    one, by_longitude, by_latitude = np.eye(3, 20).tolist()
    rpcs = RPC(0, 1, 50, 1, one, by_latitude, 18, 20, 9, 1, one, by_longitude, 20, 22)
    whole = vr.scan(write_tiff(tmp_path / "a.tif", pixels(), transform=None, gcps=gcps, rpcs=rpcs))
    part = whole.isel(y=slice(4, None, 3), x=slice(30, None, -2)).to_xarray()
    moved_rpcs = RPC(**json.loads(part["spatial_ref"].attrs["rpcs"]))
    for transformer, before, after in ((GCPTransformer, gcps, part.rio.get_gcps()), (RPCTransformer, rpcs, moved_rpcs)):
        with transformer(before) as old, transformer(after) as new:
            np.testing.assert_allclose(new.xy([0, 2], [0, 5]), old.xy([4, 10], [30, 20]))
