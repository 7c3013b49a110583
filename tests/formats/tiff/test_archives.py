"""Stacks and mosaics of GeoTIFFs, against rioxarray and the image that the tiles were cut from."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.transform import Affine

import virtualref as vr
from tests.support import stock
from tests.support.errors import advised_settings, raises
from tests.support.files import CORPUS, needs_corpus
from tests.support.tiff import TILED, UTM, assert_transform_fits, by_rioxarray, pixels, write_tiff, write_tiles

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")
BY_DATE = {"dim": "time", "label": "name:%Y%m%d", "workers": 1}
ROWS, COLUMNS = [(0, 16), (16, 37)], [(0, 32), (32, 41)]
ARC_SECONDS = Affine(1 / 3600, 0, -120.000138888889, 0, -1 / 3600, 38.000138888889)
DRIFT = [
    ("u2", {"nodata": 7, "compress": "deflate", **TILED}),
    ("i2", {"nodata": 9, "compress": "lzw", "predictor": 2, "bands": {"scales": [0.5] * 3, "offsets": [4] * 3}}),
    ("f4", {"interleave": "band", "endianness": "big"}),
]


def scenes(folder, kinds):
    return [
        write_tiff(folder / f"scene_2024010{day}.tif", pixels(dtype, seed=day), **options)
        for day, (dtype, options) in enumerate(kinds, 1)
    ]


def stacked(paths, **options):
    return xr.concat(map(by_rioxarray, paths), pd.date_range("2024-01-01", periods=len(paths), name="time"), **options)


def test_scenes_that_drift_stack_by_date(tmp_path):
    paths, catalog = scenes(tmp_path / "scenes", DRIFT), vr.Catalog(tmp_path / "scenes.vref")
    for suffix in (".tif.aux.xml", ".tif.ovr", ".tif.msk", ".tfw", ".prj"):
        Path(paths[0]).with_suffix(suffix).write_text("?")
    settings = vr.suggest(tmp_path / "scenes", workers=1).settings
    assert settings == {"dim": "time", "label": "name:%Y%m%d"}
    catalog.append(paths[1:], **BY_DATE)
    assert not catalog.append(f"{tmp_path}/scenes/*", workers=1).rejected
    found = catalog.load().to_xarray()
    xr.testing.assert_equal(found, stacked(paths))
    assert (found.rio.crs, found.rio.transform()) == ("EPSG:32633", UTM)
    chips = vr.ml.Windows(catalog.load(), size={"time": 1, "y": 16, "x": 16})
    np.testing.assert_array_equal(chips[len(chips) - 1]["band_data"], found["band_data"][2:, :, 16:32, 16:32])


def test_a_scene_that_is_stored_south_up(tmp_path):
    first = write_tiff(tmp_path / "20240101.tif")
    second = write_tiff(tmp_path / "20240102.tif", pixels()[:, ::-1], transform=UTM * Affine(1, 0, 0, 0, -1, 37))
    found = vr.combine([second, first], **BY_DATE).to_xarray()
    xr.testing.assert_equal(found.sortby("y"), stacked([first, first]).sortby("y"))
    assert_transform_fits(found)


@pytest.mark.parametrize("key", [slice(3, 20), slice(None, None, 2), slice(None, None, -1)], ids=str)
def test_the_transform_of_a_selection(tmp_path, key):
    references = vr.combine(scenes(tmp_path, DRIFT[:2]), **BY_DATE)
    assert_transform_fits(references.isel(y=key, x=key, time=0).to_xarray())


@pytest.mark.parametrize("transform", [UTM, ARC_SECONDS], ids=["metres", "degrees"])
def test_tiles_make_a_mosaic(tmp_path, transform):
    whole = by_rioxarray(write_tiff(tmp_path / "whole.tif", transform=transform)).sortby("y")
    write_tiles(tmp_path / "tiles", pixels(), ROWS, COLUMNS, transform=transform, compress="lzw")
    for number, path in enumerate(sorted((tmp_path / "tiles").iterdir())):  # with numbers that look like years
        path.rename(path.with_name(f"tile_{2000 + number % 2 * 32}_{2048 + number // 2 * 16}.tif"))
    assert vr.suggest(tmp_path / "tiles", workers=1).settings == {"dim": ["y", "x"]}
    references = vr.combine(tmp_path / "tiles", dim=["y", "x"], workers=1)
    found = references.to_xarray()
    xr.testing.assert_allclose(found, whole, rtol=1e-14, atol=0)
    assert found.rio.crs == "EPSG:32633"
    assert_transform_fits(found)
    chips = vr.ml.Windows(references, size={"y": 30, "x": 40})
    np.testing.assert_array_equal(chips[0]["band_data"], whole["band_data"][:, :30, :40])


def test_centres_that_differ_by_rounding_are_one_label(tmp_path):
    upper = write_tiles(tmp_path, pixels(), [(0, 17)], [(0, 14), (13, 41)], transform=ARC_SECONDS, name="upper")
    lower = write_tiles(tmp_path, pixels(), [(16, 37)], [(0, 23), (23, 41)], transform=ARC_SECONDS, name="lower")
    assert len({x for path in upper + lower for x in by_rioxarray(path)["x"].values}) > 41
    catalog = vr.Catalog(tmp_path / "tiles.vref")
    for paths in (upper, lower):
        catalog.append(paths, dim=["y", "x"], on_conflict="replace", workers=1)
    np.testing.assert_array_equal(catalog.load().to_xarray()["band_data"], pixels()[:, ::-1])


def test_a_mosaic_for_each_date_with_a_tile_missing(tmp_path):
    values = np.stack([pixels(seed=day) for day in (1, 2)])
    paths = [path for n in (0, 1) for path in write_tiles(tmp_path, values[n], ROWS, COLUMNS, name=f"2024010{n + 1}")]
    Path(paths[-1]).unlink()
    settings = vr.suggest(tmp_path, workers=1).settings
    assert settings == {"dim": ["time", "y", "x"], "label": {"time": "name:%Y%m%d"}}
    expected = values.astype("f4")
    expected[1, :, 16:, 32:] = np.nan
    np.testing.assert_array_equal(
        vr.combine(tmp_path, workers=1, **settings).to_xarray()["band_data"], expected[:, :, ::-1]
    )


def test_scenes_with_extents_of_their_own(tmp_path):
    paths = scenes(tmp_path, [("u2", {"transform": UTM * Affine.translation(n, 2 * n)}) for n in (0, 3)])
    found = vr.combine(paths, workers=1, **vr.suggest(paths, workers=1).settings).to_xarray()
    xr.testing.assert_equal(found, stacked(paths, join="outer"))
    write_tiff(paths[1], transform=UTM * Affine.translation(0.5, 0))
    with pytest.raises(vr.CombineError, match="new grid"):
        vr.suggest(paths, workers=1)


def test_suggest_leaves_the_choice_among_tiles_that_overlap(tmp_path):
    paths = write_tiles(tmp_path, pixels(), [(0, 17), (16, 37)], [(0, 33), (32, 41)])
    assert vr.suggest(paths, workers=1).settings == {"dim": ["y", "x"]}  # their edges are equal
    write_tiles(tmp_path, pixels() + 1, [(0, 17)], [(0, 33)])
    with raises("no-suggestion", r"dim=\['y', 'x'\].*on_conflict", kind=vr.CombineError):
        vr.suggest(paths, workers=1)


def test_the_transform_of_a_mosaic_of_one_tile(tmp_path):
    assert_transform_fits(vr.combine([write_tiff(tmp_path / "a.tif")], dim=["y", "x"], workers=1).to_xarray())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"expand": ["spatial_ref", "x", "y"]},
        {"identical": ["x", "y"]},
        {"tolerance": 1.0, "ragged": ["x", "y"]},
        {"dim": ["time", "y", "x"], "label": {"time": "name:%Y%m%d"}, "on_conflict": "replace"},
    ],
    ids=str,
)
def test_a_change_of_crs_is_refused(tmp_path, settings):
    paths = scenes(tmp_path, [("u2", {}), ("u2", {"crs": "EPSG:32634"})])
    with pytest.raises(vr.CombineError, match=r"(?s)spatial_ref.*central_meridian 21.*20240102.*but 15"):
        vr.combine(paths, **BY_DATE | settings)


def tied(shift):
    return {"transform": None, "gcps": [GroundControlPoint(j, i, i + shift, j) for j, i in ((0, 0), (0, 9), (9, 0))]}


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        ({}, {"crs": None}, "virtualref_crs"),
        ({}, {"transform": None}, "not georeferenced"),
        ({"transform": Affine(9, 1, 0, 1, 9, 0)}, {"transform": Affine(9, 2, 0, 2, 9, 0)}, "by the transform"),
        (tied(0), tied(1), "ground control points"),
        ({"bands": {"units": ["m", "m", "s"]}}, {"bands": {"units": ["m", "ft", "s"]}}, "units by band"),
        ({"bands": {"descriptions": [*"rgb"]}}, {"bands": {"descriptions": [*"bgr"]}}, "band_name"),
    ],
)
def test_files_that_mean_something_else_do_not_stack(tmp_path, one, other, cause):
    with pytest.raises(vr.CombineError, match=cause):
        vr.combine(scenes(tmp_path / "unlike", [("u2", one), ("u2", other)]), **BY_DATE)
    assert vr.combine(scenes(tmp_path / "alike", [("u2", other)] * 2), **BY_DATE).to_xarray().sizes["time"] == 2


def test_a_crs_that_is_spelled_otherwise_is_the_same(tmp_path):
    wkt = CRS.from_proj4("+proj=aea +lat_1=29.5 +lat_2=45.5 +lon_0=-96 +datum=WGS84").to_wkt()
    spellings = [wkt.replace('PROJCS["unknown"', f'PROJCS["{name}"') for name in ("Albers", "AEA WGS84")]
    paths = scenes(tmp_path, [("u2", {"crs": crs}) for crs in spellings])
    assert len({by_rioxarray(path)["spatial_ref"].attrs["crs_wkt"] for path in paths}) == 2
    assert vr.combine(paths, **BY_DATE).to_xarray().rio.crs == CRS.from_wkt(wkt)


def test_a_projection_by_its_parameters_is_that_of_its_code(tmp_path):
    utm = CRS.from_epsg(32633)
    by_parameters = CRS.from_proj4("+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500000 +datum=WGS84")
    from_esri = CRS.from_wkt(utm.to_wkt(version="WKT1_ESRI"))
    paths = scenes(tmp_path, [("u2", {"crs": crs}) for crs in (utm, by_parameters, from_esri)])
    assert vr.combine(paths, **BY_DATE).to_xarray().rio.crs == utm


def exported(references, how, folder):
    if how in ("json", "parquet"):
        getattr(references, f"to_{how}")(folder / f"export.{how}")
        return stock.open_dataset(folder / f"export.{how}")
    if how == "netcdf":
        references.to_netcdf(folder / "export.nc")
        return xr.load_dataset(folder / "export.nc")
    references.materialize(folder / "export.zarr")
    return xr.load_dataset(folder / "export.zarr", engine="zarr", consolidated=False)


@pytest.mark.parametrize("how", ["json", "parquet", "netcdf", "zarr"])
def test_exports_of_a_stack(tmp_path, how):
    options = {"compress": "lzw", "predictor": 2, "nodata": 7, "blockysize": 16}
    paths = scenes(tmp_path, [("u2", options)] * 2)
    found = exported(vr.combine(paths, **BY_DATE), how, tmp_path)
    xr.testing.assert_equal(found, stacked(paths))
    assert (found.rio.crs, found.rio.transform()) == ("EPSG:32633", UTM)


@needs_corpus
def test_two_years_of_a_public_map():
    paths = sorted(CORPUS.glob("tiff/kerchunk__lcmap_*"))
    found = vr.combine(paths, workers=1, **vr.suggest(paths, workers=1).settings).to_xarray()
    assert found["time"].dt.year.values.tolist() == [2019, 2020]
    np.testing.assert_array_equal(found["band_data"][1], by_rioxarray(paths[1])["band_data"])


def test_a_mosaic_with_a_gap_is_told_of_and_tiles_that_overlap_are_not_stacked(tmp_path):
    apart = write_tiles(tmp_path / "apart", pixels(), [(0, 9), (9, 18)], [(0, 9), (18, 27)])
    assert "'x' is uneven" in " ".join(vr.suggest(apart, workers=1).notices)
    overlapping = write_tiles(tmp_path / "overlapping", pixels(), [(0, 10), (9, 18)], [(0, 10), (9, 18)])
    write_tiles(tmp_path / "overlapping", pixels() + 1, [(0, 10)], [(0, 10)])
    with pytest.raises(vr.CombineError, match="on_conflict"):
        vr.suggest(overlapping, workers=1)


def test_shifted_scenes_are_offered_the_axes_of_their_raster(tmp_path):
    places = {"a_20240101.tif": UTM, "a_20240102.tif": UTM * Affine.translation(3, 0)}
    paths = [write_tiff(tmp_path / name, transform=transform) for name, transform in places.items()]
    with raises("grid-differs", r"a_20240102\.tif", kind=vr.CombineError) as caught:
        vr.combine(paths, **BY_DATE)
    assert {"dim": ["time", "y", "x"], "label": {"time": "name:%Y%m%d"}} in advised_settings(caught.value)
    found = vr.combine(paths, dim=["time", "y", "x"], label={"time": "name:%Y%m%d"}).to_xarray()
    np.testing.assert_array_equal(found["band_data"][1, :, ::-1, 3:], pixels())
