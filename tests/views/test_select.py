"""What a view costs, what it rejects, and what takes one."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import small, stock
from tests.support.command import run
from tests.support.errors import advised_settings, raises
from tests.support.files import concatenated, release_file
from tests.support.forecasts import write_fields
from tests.support.samples import combine_samples, padded, write_samples
from virtualref.errors import UsageError

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def paths(here):
    """The chunks drift at the third."""
    paths = [release_file(here / "in", n, chunks=(1, 2, 3, 4) if n < 2 else (1, 4, 5, 3)) for n in range(4)]
    vr.Catalog("c.vref").append(paths, workers=1)
    return paths


@pytest.fixture
def whole(paths):
    return vr.load("c.vref")


def test_making_views_reads_no_source_and_no_chunk_table(http):
    paths = write_fields([0, 6, 12], [0, 3, 6], [(6, 0, "t")])
    vr.Catalog("c.vref").append([f"{http.url}/{path}" for path in paths], dim=["release", "step"], workers=1)
    whole = vr.load(f"{http.url}/c.vref", allow=http.url)
    whole.to_xarray()
    http.requests.clear()
    forecast = whole[["t"]].sel(lat=slice(55, 45)).isel(lon=[2, 0]).forecast()
    views = [forecast.best(), forecast.latest(), forecast.at_lead("3h"), forecast.valid_at("2024-01-01T06")]
    assert all(view.coverage()["t"].any() and view.to_xarray().sizes["lon"] == 2 for view in views)
    assert not http.requests
    views[0].isel(valid_time=2).to_xarray().load()
    assert {path for _, path, _ in http.requests if path.endswith(".nc")} == {"0000-06-t.nc"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda whole: whole[["t2"]], "no variable 't2'.*'t2m'"),
        (lambda whole: whole.isel(level=0), "no dimension 'level'.*'release'.*'lat'"),
        (lambda whole: whole.isel(release=4), "no position 4.*length is 4"),
        (lambda whole: whole.isel(release=slice("a", None)), "no position"),
        (lambda whole: whole.sel(release="2023"), "no label '2023'.*2024-01-01T00:00:00"),
        (lambda whole: whole.sel(lat=1e3, method="nearest", tolerance=1), "no label 1000.0"),
    ],
)
def test_errors_list_what_there_is(whole, call, message):
    for kind in (vr.VirtualRefError, KeyError, IndexError):
        with pytest.raises(kind, match=message):
            call(whole)


def test_labels_that_differ_by_file_are_not_taken_for_positions():
    for day in range(2):
        small.write(f"{day}.nc", [day], {"v": (("time", "z"), [[10.0, 20, 30]])}, {"z": np.arange(3) + 1 - day})
    whole = vr.combine("*.nc", dim="time", expand="z", workers=1)
    with raises("invalid-selection", r"lie along \['time', 'z'\].*First select", kind=UsageError):
        whole.sel(z=1)
    assert [small.values(whole.isel(time=day).sel(z=1)) for day in range(2)] == [10, 20]


@pytest.mark.parametrize("above", [[1, 2], [1, 2, 3]])
def test_a_group_has_its_own_dimension(above):
    small.write("a.nc", None, {"a": ("y", above)}, {"y": above})
    small.write("a.nc", None, {"v": ("y", [7, 8, 9])}, {"y": [10, 20, 30]}, mode="a", group="g")
    assert small.values(vr.scan("a.nc")[["g/v"]].sel(y=[30]), group="g") == [9]


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_dates_in_any_calendar(calendar):
    for day in (0, 1, 2):
        small.write(
            f"{day}.nc", [day], {"v": ("time", [day]), "b": (("time", "n"), [[day, day + 1]])}, calendar=calendar
        )
        with small.editing(f"{day}.nc") as file:
            file["time"].bounds = "b"
    run("append", "t.vref", "*.nc", "--dim", "time")
    for flags, days in {
        "time=2020-01-03,2020-01-01": [2, 0],
        "time=2020-01-02T03 --method nearest": 1,
        "time=2020-01-02T01:00+01:00": 1,
        "time=2020-01": [0, 1, 2],
    }.items():
        run("export", "t.vref", "out.nc", "--sel", *flags.split())
        assert xr.load_dataset("out.nc")["v"].values.tolist() == days
    assert "selects nothing" in run("info", "t.vref", "--sel", "time=2030..", code=2).stderr
    for key in ({"time": slice(0)}, {"n": slice(0)}):
        xr.testing.assert_identical(vr.load("t.vref").isel(key).to_xarray(), xr.open_dataset("t.vref").isel(key))


def test_points_are_left_to_xarray(whole):
    with pytest.raises(UsageError, match="select points from to_xarray"):
        whole.isel(lat=xr.DataArray([0, 1], dims="station"))


def test_a_view_is_not_appended_to_and_keeps_its_version(whole, paths, here):
    view, new = whole.isel(release=slice(-2, None)), release_file(here / "in", 4)
    for call in (lambda: view.append(new), lambda: vr.combine(view), lambda: vr.Catalog("d.vref").append(view)):
        with pytest.raises(UsageError, match="a view cannot be appended to"):
            call()
    vr.Catalog("c.vref").append(new, workers=1)
    xr.testing.assert_identical(view.to_xarray(), concatenated(paths[2:]))


def test_another_process_computes_a_pickled_view(whole, paths, here):
    view = whole.isel(release=[3, 0], lon=slice(None, None, -2))
    (here / "view.pickle").write_bytes(pickle.dumps([view, view.to_xarray(chunks={})]))
    code = (
        "import pickle; view, lazy = pickle.load(open('view.pickle', 'rb')); "
        "print([view.to_xarray().t2m.values.tolist(), lazy.t2m.values.tolist()])"
    )
    found = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert found == [concatenated(paths)["t2m"].isel(release=[3, 0], lon=slice(None, None, -2)).values.tolist()] * 2


def test_windows_of_a_view(here):
    paths, key = write_samples(here, [4, 4, 4]), {"sample": [2, 0], "y": slice(None, None, -2), "x": [5, 1, 2]}
    view = combine_samples(paths).isel(key)
    windows = vr.ml.Windows(view, size={"sample": 1, "y": 2}, variables=[name := next(iter(view.coverage()))])
    assert len(windows) == 4
    found = np.concatenate([windows[at][name] for at in (2, 3)], axis=-3)
    np.testing.assert_array_equal(found.squeeze(), padded(paths)[name].isel(key)[1])


def test_dask_gets_a_chunk_for_each_file(whole):
    assert whole.to_xarray(chunks="file")["t2m"].chunks == ((1, 1, 1, 1), (4,), (5,), (6,))
    assert whole.isel(release=[0, 3], lat=slice(2)).to_xarray(chunks="file")["t2m"].chunks == ((1, 1), (4,), (2,), (6,))


@pytest.mark.parametrize("key", [{"release": [1, 0]}, {"release": slice(2), "step": slice(2, 4)}, {"release": 3}])
def test_whole_chunks_are_exported_for_any_reader(whole, paths, key):
    exported = whole.isel(key).to_dict(chunks="native")
    xr.testing.assert_equal(stock.open_dataset(exported), concatenated(paths).isel(key))


@pytest.mark.parametrize("key", [{"step": slice(1, 3)}, {"lat": slice(None, None, -1)}, {"lon": 1}])
def test_parts_of_chunks_are_rejected_with_a_remedy(whole, key):
    with pytest.raises(vr.ExportError, match=r"(?s)'t2m'.*to_store"):
        whole.isel(key).to_dict()
    pytest.importorskip("icechunk")
    with pytest.raises(vr.ExportError, match=r"(?s)'t2m'.*to_store"):
        whole.isel(key).to_icechunk("repository")


def test_export_says_who_can_read_it(whole):
    assert "Any Zarr reader" in run("export", "c.vref", "a.json", "--isel", "release=..2").stdout.splitlines()[-1]
    assert "virtualref" in run("export", "c.vref", "b.json", "--chunks", "file").stdout.splitlines()[-1]
    assert "netCDF" in run("export", "c.vref", "c.nc").stdout.splitlines()[-1]


def test_one_folder_takes_one_view_after_another(whole, paths):
    for key in ({"release": [0, 1]}, {"release": [1, 0]}, {"lat": [0, 1]}, {"lat": [1, 2]}, {"step": 0}, {"step": 1}):
        whole.isel(key).materialize("copy.zarr")
        xr.testing.assert_equal(xr.open_zarr("copy.zarr", consolidated=False), concatenated(paths).isel(key))
    assert not whole.isel(key).materialize("copy.zarr").written


def test_a_changed_source_is_noticed_through_a_view(whole, paths):
    view = whole.isel(release=[0, 2], lat=1)
    shutil.copy(paths[3], paths[2])
    os.remove(paths[1])
    xr.testing.assert_identical(view.isel(release=0).to_xarray(), concatenated(paths[:1]).isel(release=0, lat=1))
    with pytest.raises(vr.VirtualRefError, match=os.path.basename(paths[2])):
        view.to_xarray().load()


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        ("--isel release=-3..-1 --isel lat=4,0", {"release": [1, 2], "lat": [4, 0]}),
        ("--sel release=2024-01-01T06.. --isel lon=....-2", {"release": [1, 2, 3], "lon": [5, 3, 1]}),
        ("--sel release=2024-01-01T07 --method nearest", {"release": 1}),
    ],
)
def test_the_flags(paths, flags, key):
    expected = concatenated(paths).isel(key)
    run("materialize", "c.vref", "copy.zarr", *flags.split())
    xr.testing.assert_equal(xr.open_zarr("copy.zarr", consolidated=False), expected)
    assert json.loads(run("info", "c.vref", "--json", *flags.split()).stdout)["dims"] == dict(expected.sizes)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sel release=2030..", "selects nothing"),
        ("--isel lat=north", "whole number"),
        ("--forecast worst", "latest, best"),
        ("--lead step", "need --forecast"),
        ("--isel lat=0 --isel lat=1", "twice"),
    ],
)
def test_wrong_flags_write_nothing(paths, flags, message):
    assert message in run("export", "c.vref", "out.nc", *flags.split(), code=2).stderr
    assert not os.path.exists("out.nc")


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("--isel lat=::-1", "--isel lat=....-1"),
        ("--isel lat=0,2,lon=1:3", "--isel lat=0,2 --isel lon=1..3"),
        ("--sel x=10:20", "--sel x=10..20"),
        ("--sel x=10,lat=51.5", "--sel x=10 --sel lat=51.5"),
        ("--sel time=2020-01-01T00:00:2020-01-02", "--sel time=2020-01-01T00:00..2020-01-02"),
    ],
)
def test_a_selection_in_another_syntax_is_corrected(wrong, right):
    coords = {"lat": [50.5, 51.5, 52.5], "lon": [1.0, 2.0, 3.0], "x": [10.0, 20.0]}
    path = small.write("a.nc", [0], {"v": (("time", *coords), np.ones((1, 3, 3, 2)))}, coords)
    run("append", "c.vref", path, "--dim", "time")
    assert f": {right}\n" in run("info", "c.vref", *wrong.split(), code=2).stderr
    run("info", "c.vref", *right.split())


def test_a_time_of_day_is_not_taken_for_a_slice(paths):
    assert "START..STOP" not in run("info", "c.vref", "--sel", "release=2030-01-01T06:30:00", code=2).stderr


@pytest.mark.parametrize(
    ("labels", "wanted", "advice"),
    [
        ([3.5, 2.5, 1.5], 2.4, [{"method": "nearest"}]),
        ([1.5, 2.5, 3.5], [2, 3], [{"method": "nearest"}]),
        ([1.5, 3.5, 2.5], 2.4, []),
        ([1.5, 2.5, 3.5], "north", []),
    ],
)
def test_the_nearest_label_is_offered_where_it_can_be_found(labels, wanted, advice):
    references = vr.scan(small.write("a.nc", None, {"v": ("x", [1, 2, 3])}, {"x": labels}))
    with raises("unknown-label", "'x' has no label") as caught:
        references.sel(x=wanted)
    assert advised_settings(caught.value) == advice
    for settings in advice:
        expected = xr.load_dataset("a.nc").sel(x=wanted, **settings)
        xr.testing.assert_equal(references.sel(x=wanted, **settings).to_xarray(), expected)


def test_the_summary_of_an_empty_view_has_no_range(whole):
    assert "release: no labels" in repr(whole.isel(release=slice(0))).splitlines()


@pytest.mark.parametrize(
    ("out", "message"), [("a.zarr", "`virtualref materialize`"), ("a.tif", "does not write GeoTIFF")]
)
def test_a_format_that_export_does_not_write_is_named(paths, out, message):
    stderr = run("export", "c.vref", out, code=2).stderr
    assert message in stderr
    assert "--format" not in stderr


def test_the_command_advises_only_what_a_netcdf_export_takes(paths):
    too_little_memory = run("export", "c.vref", "a.nc", "--max-memory", "10", code=1).stderr
    assert "--max-memory" in too_little_memory
    assert "--chunks" not in too_little_memory
    inexact = run("export", "c.vref", "a.json", "--isel", "step=1..3", code=1).stderr
    assert "a name that ends in .nc" in inexact
    assert "--format" not in inexact


def test_materialize_reports_that_dimensions_have_changed(whole):
    assert "dimensions" not in run("materialize", "c.vref", "copy.zarr", "--isel", "release=..2").stdout
    assert whole.materialize("copy.zarr").reshaped == ()
    stdout = run("materialize", "c.vref", "copy.zarr", "--isel", "step=0").stdout
    assert re.search("The dimensions of .*'t2m'.* have changed", stdout)


def test_the_engine_points_from_a_glob_to_combine(paths):
    with raises("no-catalog", r"in/\*\.nc") as caught:
        xr.open_dataset("in/*.nc", engine="virtualref")
    assert "`virtualref.combine`" in caught.value.remedies[0].text


def test_coverage_leaves_out_a_scalar_that_became_the_coordinate():
    paths = [small.write(f"{n}.nc", None, {"v": ("x", [1.0, n]), "time": 10.0 + n}) for n in range(2)]
    whole = vr.combine(paths, dim="time", label="index", workers=1)
    assert list(whole.coverage().data_vars) == list(whole.to_xarray().data_vars) == ["v"]
    assert whole.coverage()["v"].values.tolist() == [True, True]
