"""The pixels of a TIFF that GDAL masks, against rioxarray."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile

import virtualref as vr
from tests.support import stock
from tests.support.tiff import TILED, assert_like_rioxarray, by_rioxarray, opened, pixels, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")
LOWEST = np.finfo("f4").min


def assert_masked_like_rioxarray(path):
    dataset = vr.scan(path).to_xarray().load()
    assert 0 < dataset["band_data"].isnull().mean() < 1
    assert_like_rioxarray(path, dataset)


def write_masked(path, values=None, *, internal=True, **options):
    write_tiff(path, values, **options)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), opened(path, "r+") as target:
        is_valid = pixels(shape=target.shape, seed=1) > 30
        is_valid[:16, :16] = False
        target.write_mask(is_valid)
    return str(path)


def as_cog(path, **options):
    rasterio.shutil.copy(path, f"{path}.cog.tif", driver="COG", **options)
    return f"{path}.cog.tif"


@pytest.mark.parametrize("internal", [True, False], ids=["internal", ".msk"])
@pytest.mark.parametrize("options", [{}, {"interleave": "band", "nodata": 7, **TILED}], ids=str)
def test_a_mask_comes_before_nodata(tmp_path, internal, options):
    assert_masked_like_rioxarray(write_masked(tmp_path / "a.tif", internal=internal, **options))


@pytest.mark.parametrize(
    ("dtype", "options"), [("u1", {"compress": "jpeg"}), ("f4", {"compress": "none"}), ("i4", {"sparse_ok": True})]
)
def test_a_cog_with_a_mask_is_read_tile_by_tile(tmp_path, dtype, options):
    values = pixels(dtype, (3, 150, 290))
    values[:, :128, :128] = 0
    whole = write_masked(tmp_path / "a.tif", values, bands={"scales": [0.5] * 3})
    with opened(whole, "r+") as target:
        target.write_mask(np.zeros((128, 128), bool), window=((0, 128), (0, 128)))
    path = as_cog(whole, blocksize=128, **options)
    assert_masked_like_rioxarray(path)
    assert vr.scan(path).to_xarray(chunks={})["band_data"].encoding["preferred_chunks"]["x"] == 128


def test_a_mask_in_a_subdirectory(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(pixels("u1", (4, 8)), subifds=1)
        writer.write(np.eye(4, 8, dtype=bool), subfiletype=4, photometric=4)
    with opened(path) as source:
        expected = source.read(masked=True).astype("f4").filled(np.nan)
    np.testing.assert_array_equal(vr.scan(path).to_xarray()["band_data"], expected)


@pytest.mark.parametrize(("dtype", "bands"), [("u1", 4), ("u2", 2)])
@pytest.mark.parametrize(
    "options",
    [{}, {"interleave": "band"}, {"nodata": 7}, {"sparse_ok": True, "window": ((0, 16), (0, 32)), **TILED}],
    ids=str,
)
def test_alpha(tmp_path, dtype, bands, options):
    values = pixels(dtype, (bands, 37, 41))
    values[-1] %= 3
    assert_masked_like_rioxarray(write_tiff(tmp_path / "a.tif", values, alpha="yes", **options))


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_nodata_for_all_bands_together(tmp_path, dtype, interleave):
    values = pixels("u1", high=4).astype(dtype)
    tags = {"NODATA_VALUES": "1 2 3"}
    assert_masked_like_rioxarray(write_tiff(tmp_path / "a.tif", values, tags=tags, nodata=1, interleave=interleave))


@pytest.mark.parametrize("compress", ["none", "lzw"])
@pytest.mark.parametrize(
    ("dtype", "nodata"), [("f4", -9999), ("f4", -3.40282e38), ("f4", 1e20), ("f8", 0.1), ("c8", 0), ("c16", -5)]
)
def test_values_near_nodata(tmp_path, dtype, nodata, compress):
    near = nodata * (1 + np.arange(-12, 7) * 1e-7)
    values = np.array([[[*near, LOWEST, -1e33, -1e30, 1]]], dtype)
    values += 1j if dtype[0] == "c" else 0
    assert_masked_like_rioxarray(write_tiff(tmp_path / "a.tif", values, nodata=nodata, compress=compress))


def test_floats_keep_stock_codecs_only_where_no_value_is_near_nodata(tmp_path):
    values = pixels("f4", (1, 32, 32))
    for odd, is_stock in ((-9999, True), (-9999.001, False)):
        values[0, 3, 4] = odd
        path = write_tiff(tmp_path / f"{odd}.tif", values, nodata=-9999, compress="deflate", **TILED)
        exported = vr.scan(path).to_dict()
        assert ("virtualref.format" not in str(exported)) == is_stock
        np.testing.assert_array_equal(stock.open_dataset(exported)["band_data"], by_rioxarray(path)["band_data"])


@pytest.mark.parametrize("scales", [[1, 1, 1], [1, 2, 3]])
def test_integers_that_an_item_calls_unsigned(tmp_path, scales):
    values = pixels("i2") - 50
    path = write_tiff(tmp_path / "a.tif", values, nodata=7, tags={"_Unsigned": "true"}, bands={"scales": scales})
    assert_masked_like_rioxarray(path)


def test_files_with_and_without_masks_stack(tmp_path):
    paths = [write_tiff(tmp_path / "a.tif"), write_masked(tmp_path / "b.tif"), as_cog(tmp_path / "b.tif")]
    stack = vr.combine(paths, dim="n", label="index").to_xarray()["band_data"]
    np.testing.assert_array_equal(stack, [by_rioxarray(path)["band_data"] for path in paths])
