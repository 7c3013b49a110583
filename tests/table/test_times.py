"""What an append, a drop or an export accepts must open and read."""

import os

import cftime
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import stock
from tests.support.small import editing, values, write

pytestmark = pytest.mark.usefixtures("here")


def with_times(day, times, units="days since 2000-01-01", calendar="standard", **options):
    seen = (("time", "x"), [times], {"units": units, "calendar": calendar})
    return write(f"{day}.nc", [day], {"v": ("time", [float(day)]), "seen": seen}, **options)


def each_by_itself(paths, name="seen", **keywords):
    return [time for path in paths for time in xr.load_dataset(path, **keywords)[name].values.ravel()]


@pytest.mark.parametrize("fill", [-1.0, None])
@pytest.mark.parametrize("drifts", [False, True])
@pytest.mark.parametrize(("calendar", "year"), [("noleap", 2000), ("standard", 3000)])
def test_a_missing_cftime_is_never_the_epoch(calendar, year, drifts, fill):
    for day, times in enumerate([[10.0, 11], [12.0, np.nan]]):
        units = f"days since {year + day * drifts}-01-01"
        with_times(day, times, units, calendar, encoding={"seen": {"_FillValue": fill}})
    references = vr.combine("*.nc", dim="time")
    for keywords in ({}, {"chunks": {}}):
        found = [time and time.day for row in values(references, "seen", **keywords) for time in row]
        assert found == [11, 12, 13, None]
    for export in (references.to_dict, references.to_store, lambda: references.materialize("copy.zarr")):
        with pytest.raises(vr.ExportError, match=r"'seen'.*missing in .*1\.nc"):
            export()


def test_a_missing_cftime_in_one_file_or_on_request():
    assert values(vr.scan(with_times(0, [1.0, np.nan], calendar="360_day")), "seen")[0][1] is None
    coder = xr.coders.CFDatetimeCoder(use_cftime=True)
    paths = [with_times(day, [1 / 7, np.nan], f"days since 200{day}-01-01") for day in range(2)]
    found = values(vr.combine(paths, dim="time"), "seen", decode_times=coder)
    assert found == [[each_by_itself([path], decode_times=coder)[0], None] for path in paths]


@pytest.mark.parametrize("calendar", ["noleap", "proleptic_gregorian"])
def test_labels_are_exact_to_the_microsecond_in_any_century(calendar):
    years = [101, 2000, 9001]
    for year in years:
        write(f"{year}.nc", [1, 3], units=f"microseconds since {year:04}-01-01", calendar=calendar)
    catalog = vr.Catalog("c.vref")
    catalog.append("*.nc", dim="time")
    expected = [cftime.datetime(year, 1, 1, 0, 0, 0, tick, calendar=calendar) for year in years for tick in (1, 3)]
    assert values(catalog, "time") == expected
    with pytest.raises(vr.ExportError, match="microseconds"):
        catalog.load().to_store()
    catalog.drop(labels=["9001-01-01T00:00:00.000001"])
    assert values(catalog, "time") == expected[:4] + expected[5:]


def test_text_labels_of_near_and_far_years():
    texts = ["2000-01-01T00:00:00.000001", "2500-01-01T00:00:00.000001"]
    path = write("a.nc", None, {"v": ("time", [1.0, 2]), "stamp": ("time", texts)})
    assert [time.isoformat() for time in values(vr.combine(path, dim="time", label="var:stamp"), "time")] == texts


@pytest.mark.parametrize("units", ["days since 2000-01-01", "hours since 1990-01-01"])
@pytest.mark.parametrize("order", [1, -1])
def test_far_dates_beside_near_ones(units, order):
    paths = [with_times(0, [1.0, 2, 3], units), with_times(1, [1.5, 4e5, 2])]
    catalog = vr.Catalog("c.vref")
    for path in paths[::order]:
        catalog.append(path, dim="time")
    expected = each_by_itself(paths, decode_times=xr.coders.CFDatetimeCoder(use_cftime=True))
    assert catalog.load().to_xarray()["seen"].values.ravel().tolist() == expected
    assert catalog.load().to_xarray()["seen"][0, 0].item() == expected[0]
    assert stock.open_dataset(catalog.load().to_dict())["seen"].values.ravel().tolist() == expected


@pytest.mark.parametrize("written", [slice(0), slice(0, 3, 2)], ids=["none", "the ends"])
def test_an_unwritten_time_rejects_its_file_alone(written):
    for day in range(2):
        with editing(write(f"{day}.nc", [day])) as file:
            file.createDimension("x", 3)
            file.createVariable("seen", "f8", ("time", "x")).units = "seconds since 1970-01-01"
            file["seen"][0, written if day else slice(None)] = 1e9
    catalog = vr.Catalog("c.vref")
    (error,) = catalog.append("*.nc", dim="time", on_error="skip").rejected.values()
    assert "1.nc" in str(error) and "drop_variables=['seen']" in str(error)
    assert catalog.load().to_xarray().load()["seen"].dt.year.values.tolist() == [[2001] * 3]
    with pytest.raises(vr.ReadError, match=r"1\.nc"):
        vr.scan("1.nc").to_xarray().load()


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_opening_reads_no_source(calendar):
    for day in range(3):
        with editing(with_times(day, [1.0], f"days since 0001-01-0{1 + day // 2}", calendar)) as file:
            file.createDimension(f"characters{day}", 2), file.createDimension("y", 1)
            file.createVariable("name", "S1", ("time", "y", f"characters{day}"))._Encoding = "utf-8"
    vr.Catalog("c.vref").append("*.nc", dim="time")
    os.unlink("0.nc"), os.unlink("2.nc")
    for dataset in (xr.open_dataset("c.vref"), xr.open_datatree("c.vref")):
        assert (dataset["v"][1], dataset["seen"][1, 0].item().day) == (1, 2)


@pytest.mark.parametrize("option", [{"time_unit": "s"}, {"use_cftime": False}, {"use_cftime": True}])
def test_xarrays_options_for_times(option):
    paths, coder = [with_times(day, [day + 1]) for day in range(2)], xr.coders.CFDatetimeCoder(**option)
    expected = xr.concat([xr.load_dataset(path, decode_times=coder) for path in paths], "time")
    ours = vr.combine(paths, dim="time").to_xarray(decode_times=coder)
    xr.testing.assert_identical(ours, expected)
    assert (ours["seen"].dtype, ours["seen"].encoding["units"]) == (expected["seen"].dtype, "days since 2000-01-01")


def test_months_stay_numbers():
    paths = [write(f"{month}.nc", [month], units="months since 2000-01-01") for month in range(2)]
    time = vr.combine(paths, dim="time").to_xarray()["time"]
    assert (time.values.tolist(), time.attrs["units"]) == ([0, 1], "months since 2000-01-01")


def test_a_drop_that_would_round_an_integer_is_refused():
    for day in range(2):
        write(f"id{day}.nc", [day], {"id": ("time", [2**53 + 1])})
        write(f"v{day}.nc", [day])
    catalog = vr.Catalog("c.vref")
    catalog.append("*.nc", dim="time")
    with pytest.raises(vr.CombineError, match=r"nothing was dropped: 'id'.*id1\.nc.*9007199254740993"):
        catalog.drop(sources="id0.nc")
    catalog.drop(keep_last=1)
    assert values(catalog, "id") == [2**53 + 1]


def test_a_setting_that_would_round_an_integer_is_refused():
    references = vr.combine([write("0.nc", [0], {"id": 2**53 + 1}), write("1.nc", [1])], dim="time")
    with pytest.raises(vr.CombineError, match=r"'id'.*9007199254740993"):
        references.append([], expand="id")


def test_bytes_that_are_no_text_do_not_join_text():
    write("0.nc", [0], {"name": ("time", np.array([b"\xff"]))})
    with pytest.raises(vr.CombineError, match=r"'name'.*UTF-8"):
        vr.combine(["0.nc", write("1.nc", [1], {"name": ("time", ["a"])})], dim="time")
