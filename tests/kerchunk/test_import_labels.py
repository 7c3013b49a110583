"""The times, labels and subsets of Kerchunk references, through an import, a touch and a move."""

import os
import re

import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.kerchunk.test_import_checks import day, edited, in_catalog, kerchunked, oracle, renamed, saved
from tests.support.errors import raises
from tests.support.kerchunk import single
from virtualref.compat import MultiZarrToZarr

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_own_epochs(count=3):
    return [day(number, label=0, time_units=f"days since 2020-01-0{number + 1}") for number in range(count)]


def without_time(number):
    path = os.path.abspath(f"d_{number}.nc")
    xr.Dataset({"a": ("x", np.full(200, number + 1.0))}).to_netcdf(path)
    return path


@pytest.mark.filterwarnings("ignore:Concatenated coordinate")
@pytest.mark.parametrize("route", [vr.combine, in_catalog])
def test_files_that_kerchunk_collapsed_are_not_shown_under_another_date(route):
    paths = with_own_epochs()
    references = kerchunked(paths)
    for attempt in (lambda: vr.load(references).to_xarray().load(), lambda: route(saved(references), dim="time")):
        with raises("references-differ", r"2\.nc.*units.*Name all the data files", kind=vr.VirtualRefError) as caught:
            attempt()
        assert "write them to a file" not in str(caught.value)
    xr.testing.assert_equal(route([saved(references), *paths], dim="time").to_xarray(), oracle(paths))


def test_labels_that_contradict_the_files_times_need_the_label_that_gave_them():
    paths = [day(number, name=f"2031010{number + 1}.nc") for number in range(2)]
    options = {"dim": "time", "label": "name:%Y%m%d"}
    references = saved(vr.combine(paths, **options).to_dict())
    with raises("references-differ", r"20310101\.nc.*'time' has other values.*label\b", kind=vr.ScanError):
        vr.combine(references)
    assert vr.combine(references, **options).to_xarray().time.dt.year.values.tolist() == [2031, 2031]


def test_references_may_give_units_to_times_that_the_file_cannot_decode():
    paths = [day(number, time_units="day number") for number in range(2)]
    references = saved(edited(kerchunked(paths), "time", units="days since 2020-03-01"))
    assert vr.combine(references).to_xarray().time.dt.dayofyear.values.tolist() == [61, 62]


@pytest.mark.parametrize("selector", [[0, 1, 2], "INDEX"])
def test_compat_counts_given_numbers_in_the_first_inputs_units(selector):
    paths = with_own_epochs()
    combined = MultiZarrToZarr([single(path) for path in paths], coo_map={"time": selector}).translate()
    xr.testing.assert_equal(vr.load(combined).to_xarray(), oracle(paths))


def test_compat_appends_given_numbers_in_the_originals_units():
    paths = with_own_epochs()
    original = MultiZarrToZarr([single(path) for path in paths[:2]], coo_map={"time": [0, 1]}).translate()
    combined = MultiZarrToZarr.append([single(paths[2])], original, coo_map={"time": [2]}).translate()
    xr.testing.assert_equal(vr.load(combined).to_xarray(), oracle(paths))


def test_compat_refuses_numbers_whose_units_are_in_doubt():
    paths = with_own_epochs()
    inputs = [single(path) for path in paths]
    with pytest.raises(vr.CombineError, match="cf:time"):
        MultiZarrToZarr(inputs, coo_map={"time": lambda index, *_: index}).translate()
    combined = MultiZarrToZarr(inputs, coo_map={"time": "cf:time"}).translate()
    xr.testing.assert_equal(vr.load(combined).to_xarray(), oracle(paths))


@pytest.mark.parametrize("route", [vr.combine, in_catalog])
def test_text_labels_are_kept(route):
    paths = [without_time(number) for number in range(2)]
    references = kerchunked(paths, concat_dims="member", coo_map={"member": [f"m{number}" for number in range(2)]})
    dataset = route(saved(references), dim="member").to_xarray()
    assert dataset.member.values.tolist() == ["m0", "m1"]
    assert dataset.a[:, 0].values.tolist() == [1, 2]


def test_a_coordinate_that_counts_the_files_gives_way_to_the_index():
    paths = [without_time(number) for number in range(3)]
    in_catalog(saved(kerchunked(paths[:2], coo_map={"time": "INDEX"})), label="index")
    dataset = in_catalog(paths).to_xarray()
    assert dataset.time.values.tolist() == [0, 1, 2]
    assert dataset.a[:, 0].values.tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", ["a", "heat"])
@pytest.mark.parametrize("event", ["touch", "move"])
@pytest.mark.parametrize("number", [0, 1])
def test_a_touched_or_moved_file_stays_as_its_references_present_it(name, event, number):
    paths = [day(number) for number in range(2)]
    expected = oracle(paths)[["a"]].rename(a=name)
    refs = renamed(edited(kerchunked(paths), "a", comment="mine"), "a", name)["refs"]
    in_catalog(saved({key: value for key, value in refs.items() if not re.match("b/", key)}))
    if event == "touch":
        os.utime(paths[number], (2e9, 2e9))
    else:
        os.rename(paths[number], "moved.nc")
        paths[number] = os.path.abspath("moved.nc")
    catalog = vr.Catalog("c.vref")
    assert catalog.append(paths).added == []
    dataset = catalog.load().to_xarray()
    xr.testing.assert_equal(dataset, expected)
    assert dataset[name].comment == "mine"
    assert catalog.append(paths).unchanged == paths


def test_an_attribute_that_references_added_outlasts_a_touch():
    paths = [day(number) for number in range(2)]
    in_catalog(saved(edited(kerchunked(paths), "a", comment="mine")["refs"]))
    os.utime(paths[0], (2e9, 2e9))
    catalog = vr.Catalog("c.vref")
    catalog.append(paths)
    assert catalog.load().to_xarray().a.comment == "mine"


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_an_export_has_no_forecast_where_its_files_have_netcdfs_default_fill(compression):
    for run, written in enumerate([4, 2]):
        with netCDF4.Dataset(f"fc{run}.nc", "w") as file:
            for dim, values, units in [
                ("time", [6 * run], "hours since 2024-01-01"),
                ("step", [0, 6, 12, 18], "hours"),
            ]:
                file.createDimension(dim, len(values))
                file.createVariable(dim, "i4", (dim,))[:] = values
                file[dim].units = units
            file.createDimension("x", 200)
            field = file.createVariable("t", "f4", ("time", "step", "x"), compression, chunksizes=(1, 1, 200))
            for step in range(written):
                field[0, step] = 100 * run + step
    forecast = vr.load(saved(vr.combine("fc*.nc", dim="time").to_dict())).forecast()
    assert forecast.best().to_xarray().t[:, 0].values.tolist() == [0, 100, 101, 3]
    assert forecast.latest().to_xarray().t[:, 0].values.tolist() == [0, 1, 2, 3]
