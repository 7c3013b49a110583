"""A drop or a correction stands while a file gains or lacks levels and steps, and while its labels are only rounded."""

from itertools import accumulate
from pathlib import Path

import netCDF4
import numpy as np
import pytest
from rasterio.transform import Affine

import virtualref as vr
from tests.support import grib
from tests.support.small import UNITS, deliver, touch, values
from tests.support.tiff import UTM, write_tiff
from virtualref.read import selection

pytestmark = pytest.mark.usefixtures("here")
BAD = -999


@pytest.fixture
def catalog():
    return vr.Catalog("c.vref")


def field(value, parameter, hpa, day):
    return grib.message(np.full((2, 2), value), parameter, grib.pressure(hpa), run=grib.RUN.replace(day=day))


def run_of(day, temperatures):
    """Return the messages of one run: wind on two levels, and then temperature on as many as there are values."""
    winds = [field(day, grib.U, hpa, day) for hpa in (850, 500)]
    return winds + [field(value, grib.T, hpa, day) for value, hpa in zip(temperatures, (850, 500), strict=False)]


def deliver_grib(catalog, path, messages):
    touch(grib.write(path, *messages))
    return catalog.append("*.grib2", dim=["time", "step"], on_conflict="replace")


def temperatures(catalog):
    return catalog.load().to_xarray()["t"].sel(isobaricInhPa=[850, 500]).values[:, 0, :, 0, 0].tolist()


DECISIONS = {
    "label": (lambda catalog: catalog.drop(labels="2024-01-02"), [[1, 1]]),
    "file": (lambda catalog: catalog.drop(sources="2.grib2"), [[1, 1]]),
    "correction": (lambda catalog: deliver_grib(catalog, "fix.grib2", run_of(2, [2, 2])[2:]), [[1, 1], [2, 2]]),
}


def decided(catalog, decision, bad_temperatures):
    deliver_grib(catalog, "1.grib2", run_of(1, [1, 1]))
    deliver_grib(catalog, "2.grib2", run_of(2, bad_temperatures))
    decide, expected = DECISIONS[decision]
    decide(catalog)
    return expected


@pytest.mark.parametrize("decision", DECISIONS)
def test_a_file_that_is_downloaded_again_stays_out_after_each_message(catalog, decision):
    expected = decided(catalog, decision, [BAD, BAD + 1])
    for so_far in accumulate([message] for message in run_of(2, [BAD, BAD + 1])):
        if len(so_far) > 1 or decision != "correction":  # the wind that it supplies must have both levels
            deliver_grib(catalog, "2.grib2", so_far)
            assert temperatures(catalog) == expected


@pytest.mark.parametrize("decision", DECISIONS)
@pytest.mark.parametrize("is_large", [False, True])
def test_a_level_that_comes_later_brings_no_other_back(catalog, decision, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(selection, "_BLOCK_ELEMENTS", 4)  # one field
    expected = decided(catalog, decision, [BAD])
    result = deliver_grib(catalog, "2.grib2", run_of(2, [BAD, 7]))
    assert temperatures(catalog) == expected
    assert any("gained fields" in notice for notice in result.notices) == (decision != "correction")


@pytest.mark.parametrize("decision", ["label", "file"])
@pytest.mark.parametrize("delivered", [[5, 6], [6, BAD]], ids=["corrected", "levels swapped"])
def test_other_values_come_in_after_a_partial_download(catalog, decision, delivered):
    decided(catalog, decision, [BAD, 6])
    deliver_grib(catalog, "2.grib2", run_of(2, [BAD]))
    deliver_grib(catalog, "2.grib2", run_of(2, delivered))
    assert temperatures(catalog) == [[1, 1], delivered]


def test_a_change_in_the_level_that_was_lacking_is_noticed(catalog):
    """The partial file has a new variable, so its values are hashed again. That must not forget the other level."""
    decided(catalog, "label", [5, BAD])
    deliver_grib(catalog, "2.grib2", [*run_of(2, [5]), field(3, grib.V, 850, 2)])
    deliver_grib(catalog, "2.grib2", run_of(2, [5, 6]))
    assert temperatures(catalog) == [[1, 1], [5, 6]]


def write_levels(path, day, by_level):
    """Write only some of the levels, which descend."""
    with netCDF4.Dataset(path, "w") as file:
        for dim, labels in {"time": [day], "level": [850, 700, 500], "lat": [0, 1], "lon": [0, 1]}.items():
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "f8", (dim,))[:] = labels
        file["time"].units = UNITS
        variable = file.createVariable("v", "f4", tuple(file.dimensions), chunksizes=(1, 1, 2, 2), fill_value=np.nan)
        for level, value in enumerate(by_level):
            variable[0, level] = value
    return touch(path)


@pytest.mark.parametrize(("first", "comes_back"), [([BAD], False), ([BAD, np.nan], True)])
def test_only_a_level_that_was_never_written_counts_as_gained(catalog, first, comes_back):
    catalog.append([write_levels("a.nc", 0, [1, 1, 1]), write_levels("b.nc", 1, first)], dim="time")
    catalog.drop(sources="b.nc")
    catalog.append(write_levels("b.nc", 1, [BAD, 2]))
    assert len(values(catalog)) == 1 + comes_back


def test_a_correction_stands_while_a_ragged_dimension_grows(catalog):
    def append(path, day, by_step):
        deliver(path, [day], {"v": (("time", "step"), [np.float64(by_step)])}, {"step": np.arange(len(by_step))})
        catalog.append("*.nc", dim="time", ragged=["step"], on_conflict="replace")

    append("a.nc", 0, [BAD, 2])
    append("fix.nc", 0, [1, 2, 3])
    append("a.nc", 0, [BAD, 2, 4])
    assert values(catalog) == [[1, 2, 3]]
    append("a.nc", 0, [5, 2, 4, 6])
    assert values(catalog) == [[5, 2, 4, 6]]


@pytest.mark.parametrize("decision", ["drop", "correction"])
def test_a_tile_whose_origin_is_rounded_otherwise_is_the_same_tile(catalog, decision):
    def append(path, value, column):
        touch(write_tiff(path, np.full((1, 2, 2), value, "i2"), transform=UTM * Affine.translation(column, 0)))
        catalog.append("*.tif", dim=["y", "x"], on_conflict="replace")

    append("a.tif", 1, 0)
    append("b.tif", BAD, 2)
    if decision == "drop":
        catalog.drop(sources="b.tif")
    else:
        append("fix.tif", 2, 2)
    expected = values(catalog, "band_data")
    append("b.tif", BAD, 2 + 1e-6)
    assert values(catalog, "band_data") == expected
    append("b.tif", 3, 2 + 2e-6)
    assert values(catalog, "band_data") == [[[1, 1, 3, 3]] * 2]


def test_labels_that_become_narrower_floats_are_the_same_labels(catalog):
    def append(dtype):
        deliver("a.nc", None, {"v": ("depth", [1.0, BAD])}, {"depth": np.array([0.1, 0.2], dtype)})
        catalog.append("a.nc", dim="depth")

    append("f8")
    catalog.drop(labels=0.2)
    append("f4")
    assert values(catalog) == [1]


@pytest.mark.parametrize(("shift", "refused"), [(1e-7, []), (0.5, ["b.nc"])])
def test_a_dropped_file_whose_grid_moves_within_the_tolerance_stays_out(catalog, shift, refused):
    def append(path, day, value, x):
        deliver(path, [day], {"v": (("time", "x"), [[float(value)]])}, {"x": [x]})
        return catalog.append("*.nc", dim="time", tolerance=1e-4, on_error="skip")

    append("a.nc", 0, 1, 10.0)
    append("b.nc", 1, BAD, 10.0)
    catalog.drop(sources="b.nc")
    result = append("b.nc", 1, BAD, 10.0 + shift)
    assert values(catalog) == [[1]]
    assert [Path(url).name for url in result.rejected] == refused


def test_a_dropped_file_whose_coordinates_become_narrower_floats_stays_out(catalog):
    def append(path, day, value, dtype):
        deliver(path, [day], {"v": (("time", "x"), [[float(value)]])}, {"x": np.array([0.1], dtype)})
        catalog.append("*.nc", dim="time")

    append("a.nc", 0, 1, "f8")
    append("b.nc", 1, BAD, "f8")
    catalog.drop(sources="b.nc")
    append("b.nc", 1, BAD, "f4")
    assert values(catalog) == [[1]]


@pytest.mark.parametrize("prefer", [r"highest:v(\d)", "not:*unrelated*"])
def test_a_beaten_tile_that_is_cropped_is_taken_only_if_prefer_decides(catalog, prefer):
    def append(path, value, width):
        touch(write_tiff(path, np.full((1, 2, width), value, "i2")))
        return catalog.append("*.tif", dim=["y", "x"], prefer=prefer, on_conflict="replace", on_error="skip")

    append("v1.tif", BAD, 3)
    append("v2.tif", 2, 3)
    result = append("v1.tif", BAD, 2)
    assert values(catalog, "band_data") == [[[2, 2, 2]] * 2]
    assert bool(result.rejected) == prefer.startswith("not")
