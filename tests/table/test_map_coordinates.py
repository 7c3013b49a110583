"""GRIB files are compared by their latitudes and longitudes, and x, y and the grid mapping follow those."""

import datetime as dt
import shutil

import numpy as np
import pyproj
import pytest
import xarray as xr

import virtualref as vr
from tests.catalog.make_stored import PREFIX, STORED
from tests.catalog.stored_kinds import LAMBERT
from tests.support import grib
from tests.support.errors import raises
from tests.support.grib_grids import COLUMNS, ROWS, first_point, on_grid

pytestmark = pytest.mark.usefixtures("here")
PLACES = ["latitude", "longitude"]
MAP = {"x", "y", "spatial_ref"}
AS_IN_EDITION_1 = {"shapeOfTheEarth": 0}


def day_file(day, name, **keys):
    values = np.arange(ROWS * COLUMNS) + day
    keys = {"values": values, "paramId": 130, "typeOfLevel": "isobaricInhPa", "level": 10, "centre": 7} | keys
    return grib.write(f"{day}.grib", on_grid(name, run=grib.RUN + dt.timedelta(days=day), **keys))


def assert_map_gives_places(dataset, tolerance=1e-5):
    crs = pyproj.CRS(dataset.spatial_ref.crs_wkt)
    transformer = pyproj.Transformer.from_crs(crs, crs.source_crs, always_xy=True)
    _, latitude = transformer.transform(*np.meshgrid(dataset.x, dataset.y))
    np.testing.assert_allclose(dataset.latitude, latitude, rtol=0, atol=tolerance)


def assert_has_no_map(dataset):
    assert not MAP & set(dataset.variables)
    assert not any("grid_mapping" in field.attrs for field in dataset.data_vars.values())


SAME_GRIDS = {
    **{
        f"{name} in two editions": (name, {"edition": 1}, AS_IN_EDITION_1)
        for name in ("lambert", "albers", "polar", "polar_south", "mercator_date_line")
    },
    "a western meridian": ("lambert", {"edition": 1, "LoVInDegrees": -97.5}, AS_IN_EDITION_1),
    "parallels swapped": ("lambert", {}, {"Latin1InDegrees": 60.0, "Latin2InDegrees": 30.0, "LaDInDegrees": 60.0}),
    "another origin": ("albers", {}, {"LaDInDegrees": 45.0}),
    "another Earth": ("rotated", {"edition": 1}, {}),
    "microdegrees": ("lambert", {"edition": 1}, AS_IN_EDITION_1 | first_point(40.000912, 250.000877)),
    "millimetres": ("lambert", {"edition": 1}, AS_IN_EDITION_1 | {"Dx": 90_000_406}),
    "beside the pole": ("polar", first_point(89.999, 200), first_point(89.9995, 230)),
    "across Greenwich": ("azimuthal", first_point(45, 0), first_point(45, 359.9999)),
}


@pytest.mark.parametrize(("name", "first", "second"), SAME_GRIDS.values(), ids=SAME_GRIDS)
def test_one_grid_in_two_spellings_needs_no_setting(name, first, second):
    catalog = vr.Catalog("c.vref")
    paths = [day_file(0, name, **first), day_file(1, name, **second)]
    catalog.append(paths, dim="time")
    for day in (0, 1):
        dataset = catalog.load().to_xarray()
        np.testing.assert_array_equal(dataset.t[-1].values.ravel(), np.arange(ROWS * COLUMNS) + 1)
        own = vr.scan(paths[day]).to_xarray()
        for coordinate in (*PLACES, "x", "y"):
            np.testing.assert_array_equal(dataset[coordinate], own[coordinate])
        assert_map_gives_places(dataset)
        if not day:
            catalog.drop(sources=paths[0])


def test_a_regular_grid_in_two_editions():
    paths = []
    for day, (sample, west, north) in enumerate(
        [("regular_ll_sfc_grib1", -100, 60.062), ("regular_ll_sfc_grib2", 260, 60.0625)]
    ):
        keys = grib.grid(ROWS, COLUMNS, north=north, west=west) | {"centre": 7, "paramId": 167}
        message = grib.message(grib.noise(day), keys, sample=sample, run=grib.RUN + dt.timedelta(days=day))
        paths.append(grib.write(f"{day}.grib", message))
    dataset = vr.combine(paths, dim="time").to_xarray()
    np.testing.assert_array_equal(dataset.t2m, [grib.noise(0), grib.noise(1)])
    np.testing.assert_array_equal(dataset.longitude, np.arange(-100, -95))


def test_a_projected_grid_may_change_its_direction():
    north = vr.scan(day_file(0, "lambert")).to_xarray().isel(y=-1, x=0)
    values = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS)
    day_file(1, "lambert", mode=0, values=values[::-1].ravel(), **first_point(north.latitude, north.longitude))
    np.testing.assert_array_equal(vr.combine("?.grib", dim="time").to_xarray().t.squeeze(), [values, values])


FINE = {"DxInMetres": 100, "DyInMetres": 100}
OTHER_GRIDS = {
    "beyond the precision": ("lambert", {}, first_point(40.002, 250)),
    "half of a fine cell": ("lambert", FINE, FINE | first_point(40.0005, 250)),
    "another spacing": ("lambert", {}, {"DxInMetres": 90_200}),
    "another Earth": ("lambert", {}, {"shapeOfTheEarth": 2}),
    "another pole": ("rotated", {}, {"latitudeOfSouthernPoleInDegrees": -30.0}),
}


@pytest.mark.parametrize(("name", "first", "second"), OTHER_GRIDS.values(), ids=OTHER_GRIDS)
def test_other_grids_are_refused(name, first, second):
    with pytest.raises(vr.CombineError, match="new grid"):
        vr.combine([day_file(0, name, **first), day_file(1, name, **second)], dim="time")


def test_a_rounded_first_point_lets_no_level_drift():
    catalog = vr.Catalog("c.vref")
    catalog.append([day_file(0, "lambert"), day_file(1, "lambert", **first_point(40.00001, 250))], dim="time")
    with pytest.raises(vr.CombineError, match="isobaricInhPa"):
        catalog.append(day_file(2, "lambert", level=20))


def test_the_advice_for_another_pole_keeps_each_files_places():
    paths = [day_file(0, "rotated"), day_file(1, "rotated", latitudeOfSouthernPoleInDegrees=-30.0)]
    with raises("files-differ", r"expand=\['latitude', 'longitude'\][^\n]*lose nothing", kind=vr.CombineError):
        vr.combine(paths, dim="time")
    dataset = vr.combine(paths, dim="time", expand=PLACES).to_xarray(decode_coords="all")
    assert_has_no_map(dataset)
    np.testing.assert_array_equal(dataset.latitude, [vr.scan(path).to_xarray().latitude for path in paths])


def test_x_and_y_may_be_expanded_too():
    paths = [day_file(0, "lambert"), day_file(1, "lambert", **first_point(41, 250))]
    dataset = vr.combine(paths, dim="time", expand=[*PLACES, "x", "y"]).to_xarray()
    for day in (0, 1):
        assert_map_gives_places(dataset.isel(time=day))


@pytest.fixture
def stored(tmp_path):
    """Return a catalog of format 2, whose three files have no x and y."""
    folder = shutil.copytree(STORED / "format2" / "kinds" / "projected_grib", tmp_path / "stored")
    catalog = vr.Catalog(folder / "catalog.vref")
    catalog.relocate(f"{PREFIX}-projected_grib", folder / "archive")
    return catalog


def append_days(catalog, *latitudes):
    for day, latitude in enumerate(latitudes, 3):
        keys = LAMBERT | grib.T2M | first_point(latitude, 260)
        catalog.append(grib.write(f"{day}.grib", grib.message(np.ones(6), keys, run=grib.RUN + dt.timedelta(days=day))))
    dataset = catalog.load().to_xarray()
    assert dataset.sizes["time"] == 3 + len(latitudes)
    return dataset


@pytest.mark.parametrize(("settings", "shift"), [({}, 1e-4), ({"tolerance": 0.02}, 0.01)], ids=str)
def test_format_2_gains_the_map_of_files_that_lie_alike(stored, settings, shift):
    stored.configure(**settings)
    assert_map_gives_places(append_days(stored, 40 + shift, 40 - shift, 40), 1.1 * shift)


@pytest.mark.parametrize("setting", ["expand", "identical", "drop_variables"])
def test_format_2_gains_no_map_of_files_that_may_lie_elsewhere(stored, setting):
    stored.configure(**{setting: PLACES})
    dataset = append_days(stored, 41, 42)
    assert_has_no_map(dataset)
    if setting == "expand":
        np.testing.assert_allclose(dataset.latitude[:, 0, 0], [40, 40, 40, 41, 42])


def test_a_grid_without_coordinates_does_not_take_those_of_another():
    paths = []
    for day, mode in enumerate([0, 8]):
        run = grib.RUN + dt.timedelta(days=day)
        message = grib.message(np.ones(6114), sample="reduced_gg_pl_32_grib2", run=run, scanningMode=mode)
        paths.append(grib.write(f"{day}.grib", message))
    with pytest.raises(vr.CombineError, match=r"'latitude'.*unknown for the grid in \S*1\.grib"):
        vr.combine(paths, dim="time")
    assert vr.combine(paths, dim="time", drop_variables=PLACES).to_xarray().sizes["time"] == 2


def test_a_position_may_be_taken_from_grids_that_differ_by_rounding():
    paths = [day_file(0, "lambert"), day_file(1, "lambert", **first_point(40.0001, 250.0001))]
    dataset = vr.combine(paths, dim="time", isel={"x": 1}).to_xarray()
    xr.testing.assert_equal(dataset.latitude.variable, vr.scan(paths[0]).to_xarray().latitude[:, 1].variable)
    with pytest.raises(vr.CombineError, match="latitude"):
        vr.combine([paths[0], day_file(2, "lambert", mode=192)], dim="time", isel={"x": 1})
    with pytest.raises(vr.CombineError, match="latitude"):
        vr.combine([paths[0], "2.grib"], dim="time", isel={"x": 1, "y": 1})
