"""`suggest` takes files for tiles only if they lie in different places, however each of them writes its grid."""

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.errors import raises
from virtualref.model.semantic_attrs import ROUNDING

pytestmark = [pytest.mark.usefixtures("here")]
LAT = 40.1 + 0.3 * np.arange(4)
LON = 350.1 + 0.3 * np.arange(5)


def field(day, lat=LAT, lon=LON):
    """Make one day of a variable whose values are all different."""
    values = 1000.0 * day + lat[0] + np.arange(2 * len(lat) * len(lon)).reshape(1, 2, len(lat), len(lon))
    coords = {"time": [np.datetime64(f"2024-01-0{day}", "ns")], "depth": [0.1, 0.7], "lat": lat, "lon": lon}
    return xr.Dataset({"v": (("time", "depth", "lat", "lon"), values)}, coords)


def write_days(change, changed_day, **grid):
    """Write three days on one grid, and apply `change` to one of them. Return the days as they were before that."""
    days = [field(day, **grid) for day in (1, 2, 3)]
    for day, dataset in enumerate(days, 1):
        (change(dataset) if day == changed_day else dataset).to_netcdf(f"{day}.nc")
    return xr.concat(days, "time")


def reverse(*dims):
    return lambda dataset: dataset.isel(dict.fromkeys(dims, slice(None, None, -1)))


def as_float32(dataset):
    return dataset.assign_coords({dim: dataset[dim].astype("f4") for dim in ("depth", "lat", "lon")})


def transpose(dataset):
    return dataset.transpose("time", "depth", "lon", "lat")


SAME_GRID = {
    "reversed latitudes": reverse("lat"),
    "all axes reversed": reverse("depth", "lat", "lon"),
    "transposed": transpose,
    "transposed and reversed": lambda dataset: transpose(reverse("lon")(dataset)),
    "float32": as_float32,
    "float32 and reversed": lambda dataset: as_float32(reverse("lat")(dataset)),
    "rounded and reversed": lambda dataset: reverse("lat")(dataset.assign_coords(lat=LAT + 1e-6)),
}


@pytest.mark.parametrize("changed_day", [1, 3])
@pytest.mark.parametrize("name", SAME_GRID)
def test_days_on_one_grid_are_combined_along_time_alone(name, changed_day):
    expected = write_days(SAME_GRID[name], changed_day)
    settings = vr.suggest("*.nc", workers=1).settings
    assert settings["dim"] == "time"
    assert settings.keys() <= {"dim", "tolerance"}
    combined = vr.combine("*.nc", workers=1, **settings).to_xarray()
    xr.testing.assert_allclose(combined.sortby(["depth", "lat", "lon"]).transpose(*expected["v"].dims), expected)


@pytest.mark.parametrize("lon", [LON, np.arange(0.0, 360, 90)], ids=["regional", "global"])
def test_longitudes_from_another_meridian_make_no_mosaic(lon):
    write_days(lambda dataset: dataset.assign_coords(lon=(lon + 180) % 360 - 180).sortby("lon"), 3, lon=lon)
    with raises("no-suggestion", r'dim="time".*\'lon\'.*3\.nc') as caught:
        vr.suggest("*.nc", workers=1)
    assert caught.value.facts["variable"] == "lon"


def test_an_image_that_is_off_by_a_fraction_of_a_pixel_is_no_tile():
    for day in (1, 2):
        dataset = field(day, lon=LON + 0.003 * day)
        dataset["lon"].attrs[ROUNDING] = 1e-9  # as a GeoTIFF has, whose tiles may overlap
        dataset.to_netcdf(f"{day}.nc")
    with raises("no-suggestion", r'dim="time".*\'lon\''):
        vr.suggest("*.nc", workers=1)


def test_a_second_copy_of_a_day_in_another_float_type_is_no_new_level():
    field(1).isel(depth=[0]).to_netcdf("a.nc")
    as_float32(field(1).isel(depth=[0]) + 1).to_netcdf("a_v2.nc")
    with raises("no-suggestion", r'dim="time"'):
        vr.suggest("*.nc", workers=1)


def test_real_tiles_are_found_although_one_is_reversed():
    tiles = {(day, row): field(day, lat=LAT + 1.2 * row) for day in (1, 2) for row in (0, 1)}
    for (day, row), tile in tiles.items():
        (reverse("lat")(tile) if (day, row) == (2, 1) else tile).to_netcdf(f"{day}_{'ab'[row]}.nc")
    settings = vr.suggest("*.nc", workers=1).settings
    assert settings == {"dim": ["time", "lat", "lon"]}
    combined = vr.combine("*.nc", workers=1, **settings).to_xarray()
    expected = xr.combine_by_coords(list(tiles.values()))
    xr.testing.assert_allclose(combined.sortby("lat").transpose(*expected["v"].dims), expected)


def test_projected_tiles_that_lie_360_apart_are_tiles():
    for column in (0, 1):
        tile = field(1, lon=360.0 * column + np.arange(0.0, 360, 90))
        tile.rename(lat="y", lon="x").to_netcdf(f"{column}.nc")
    assert vr.suggest("*.nc", workers=1).settings == {"dim": ["time", "y", "x"]}
