"""Longitudes that jump by a whole turn still have a direction."""

import datetime as dt

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import grib

pytestmark = pytest.mark.usefixtures("here")


def write_grib(day, first, last, is_westwards):
    """Write a field whose values count the degrees east of 358."""
    keys = {"longitudeOfFirstGridPointInDegrees": first, "longitudeOfLastGridPointInDegrees": last}
    values = np.tile([3, 2, 1, 0] if is_westwards else [0, 1, 2, 3], (2, 1))
    run = dt.datetime(2024, 1, day)
    return grib.write(f"{day}.grib", grib.message(values, keys, iScansNegatively=is_westwards, run=run, sample="GRIB1"))


@pytest.mark.parametrize("eastwards", [(358, 1), (-2, 1)])
@pytest.mark.parametrize("westwards", [(1, 358), (1, -2)])
def test_a_grib_grid_across_greenwich_joins_in_either_direction(eastwards, westwards):
    paths = [write_grib(1, *eastwards, 0), write_grib(2, *westwards, 1)]
    for ordered in (paths, paths[::-1]):
        (field,) = vr.combine(ordered, dim="time").to_xarray().data_vars.values()
        assert field.sizes["time"] == 2
        assert (field == (field["longitude"] + 2) % 360).all()


def test_a_netcdf_grid_across_the_date_line_joins_in_either_direction():
    longitude = xr.Variable("lon", [178.0, 179, -180, -179], {"units": "degree_E"})
    whole = xr.Dataset({"v": (("time", "lon"), grib.noise(0, (2, 4)))}, {"time": [0, 1], "lon": longitude})
    whole.isel(time=[0]).to_netcdf("0.nc")
    whole.isel(time=[1], lon=slice(None, None, -1)).to_netcdf("1.nc")
    xr.testing.assert_equal(vr.combine("*.nc", dim="time").to_xarray(), whole)
