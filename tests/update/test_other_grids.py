"""A file on another grid is no correction of one that has its label, whatever is to choose between corrections."""

import numpy as np
import pytest
import xarray as xr
from rasterio.transform import Affine

import virtualref as vr
from tests.support import grib
from tests.support.tiff import UTM, by_rioxarray, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")
BY_DATE = {"dim": "time", "label": "name:%Y%m%d", "workers": 1}
CHOICES = [{"on_conflict": "replace"}, {"on_conflict": "skip"}, {"prefer": "not:a_*"}, {"prefer": "not:b_*"}]


def scene(path, value, *, shift=0, scale=1, columns=4, **options):
    transform = UTM * Affine.translation(shift, 0) * Affine.scale(scale)
    return write_tiff(path, np.full((1, 3, columns), value, "i2"), **{"transform": transform, **options})


def bare_scene(path, value, **grid):
    return scene(path, value, crs=None, transform=None, **grid)


def axes(shift, scale, columns):
    return 50.1 + scale * np.arange(3.0), 350.1 + shift + scale * np.arange(columns)


def regular(path, value, *, shift=0, scale=1, columns=4, dtype="f8", step=1, names=("lat", "lon")):
    latitude, longitude = (axis.astype(dtype)[::step] for axis in axes(shift, scale, columns))
    field = xr.DataArray(np.full((3, columns), value), {names[0]: latitude, names[1]: longitude}, name="v")
    field.to_netcdf(path)
    return str(path)


def curvilinear(path, value, *, shift=0, scale=1, columns=4, leading=()):
    """Write a domain as WRF does. With a `leading` dimension, its coordinates may move."""
    dims = (*leading, "south_north", "west_east")
    latitude, longitude = np.meshgrid(*axes(shift, scale, columns), indexing="ij")
    fields = {"v": np.full(latitude.shape, value), "XLAT": latitude, "XLONG": longitude}
    dataset = xr.Dataset({name: (dims, field[(None,) * len(leading)]) for name, field in fields.items()})
    dataset.set_coords(["XLAT", "XLONG"]).to_netcdf(path)
    return str(path)


def moving(path, value, **grid):
    return curvilinear(path, value, leading=("time",), **grid)


def unstructured(path, value, *, shift=0, scale=1, columns=4):
    latitude, longitude = np.meshgrid(*axes(shift, scale, columns))
    coordinates = {"lat": ("cell", latitude.ravel()), "lon": ("cell", longitude.ravel())}
    xr.Dataset({"v": ("cell", np.full(latitude.size, value))}, coordinates).to_netcdf(path)
    return str(path)


def grib_field(path, value, *, shift=0, scale=1, columns=4):
    pytest.importorskip("eccodes")
    grib.write(
        path, grib.message(np.full((3, columns), value), grib.T2M, grib.grid(3, columns, west=shift, step=scale))
    )
    return str(path)


def values_in(catalog):
    (field,) = catalog.load().to_xarray().data_vars.values()
    return np.unique(field).tolist()


OTHER_GRIDS = [
    (write, grid)
    for write in (scene, regular, curvilinear, moving, unstructured, grib_field)
    for grid in ({"shift": 2}, {"columns": 5})
]
OTHER_GRIDS += [(scene, {"scale": 0.25}), (moving, {"scale": 0.25})]
OTHER_GRIDS += [(bare_scene, {"columns": 5}), (regular, {"shift": 2, "names": ("y", "x")})]


@pytest.mark.parametrize("number", range(len(OTHER_GRIDS)))
def test_a_file_on_another_grid_neither_wins_nor_loses(tmp_path, number):
    write, grid = OTHER_GRIDS[number]
    paths = [write(tmp_path / "a_20240101", 1), write(tmp_path / "b_20240101", 2, **grid)]
    settings = {"dim": "time", "workers": 1} if write is grib_field else BY_DATE
    choice = CHOICES[number % len(CHOICES)]
    catalog = vr.Catalog(tmp_path / "c.vref")
    result = catalog.append(paths, on_error="skip", **settings, **choice)
    assert "it lies on another grid" in str(result.rejected[paths[1]])
    assert values_in(catalog) == [1]


@pytest.mark.parametrize(
    ("write", "grid"),
    [
        (scene, {"shift": 1e-5}),
        (regular, {"dtype": "f4"}),
        (regular, {"step": -1}),
        (moving, {"shift": 0.05}),
        (moving, {"shift": -360}),
        (unstructured, {"shift": 0.05}),
        (regular, {"names": ("latitude", "longitude"), "dtype": "f4"}),
    ],
)
def test_a_correction_may_spell_its_grid_otherwise(tmp_path, write, grid):
    catalog = vr.Catalog(tmp_path / "c.vref")
    catalog.append(write(tmp_path / "a_20240101", 1), **BY_DATE)
    catalog.append(write(tmp_path / "b_20240101", 2, **grid), on_conflict="replace")
    assert values_in(catalog) == [2]


@pytest.mark.parametrize(
    ("setting", "grid"), [({"ragged": "lon"}, {"columns": 5}), ({"identical": "lon"}, {"shift": 2})]
)
def test_a_correction_may_differ_as_the_settings_allow(tmp_path, setting, grid):
    paths = [regular(tmp_path / "a_20240101", 1), regular(tmp_path / "b_20240101", 2, **grid)]
    assert (vr.combine(paths, on_conflict="replace", **BY_DATE, **setting).to_xarray()["v"] == 2).all()


def test_expand_makes_no_correction_of_a_scene_elsewhere(tmp_path):
    paths = [scene(tmp_path / "a_20240101", 1), scene(tmp_path / "b_20240101", 2, shift=4)]
    with pytest.raises(vr.CombineError, match="another grid"):
        vr.combine(paths, on_conflict="replace", expand="x", **BY_DATE)


def test_a_catalog_goes_over_to_another_grid_by_a_rewrite_or_a_drop(tmp_path):
    catalog = vr.Catalog(tmp_path / "c.vref")
    for shift in (0, 9):
        paths = [scene(tmp_path / f"{name}_20240101", shift + value, shift=shift) for value, name in enumerate("ab")]
        catalog.append(paths, on_conflict="replace", **BY_DATE)
        assert values_in(catalog) == [shift + 1]
    newcomer = scene(tmp_path / "c_20240101", 20, shift=20)
    with pytest.raises(vr.CombineError, match="drop it from the catalog"):
        catalog.append(newcomer, on_conflict="replace")
    catalog.drop(sources=paths)
    catalog.append(newcomer)
    assert values_in(catalog) == [20]
    np.testing.assert_array_equal(catalog.load().to_xarray()["x"], by_rioxarray(newcomer)["x"])
