"""No run deletes values from a copy unless their sources can still be read."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import grib
from tests.support.command import run
from tests.support.errors import raises
from tests.support.tiff import write_tiff
from virtualref.export.netcdf.ledger import read_ledger
from virtualref.storage import Storage

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")


def series(path, times, **variables):
    Path(path).parent.mkdir(exist_ok=True)
    data = {name: ("time", values) for name, values in variables.items()}
    xr.Dataset(data, {"time": times}).to_netcdf(path)
    return path


class Copy:
    """A Zarr or a netCDF copy of a catalog of the files 0.nc to 2.nc, which hold `v` = 10 + time."""

    def __init__(self, path):
        self.path = Path(path)
        self.catalog = vr.Catalog("c.vref")
        self.catalog.append([series(f"in/{time}.nc", [time], v=[10.0 + time]) for time in range(3)], dim="time")
        self.update()

    def update(self, references=None, **options):
        references = self.catalog.load() if references is None else references
        write = references.materialize if self.path.suffix == ".zarr" else references.to_netcdf
        return write(self.path, **options)

    def values(self, name="v"):
        dataset = xr.load_dataset(self.path, engine="zarr" if self.path.suffix == ".zarr" else "netcdf4")
        return dataset[name].to_series().dropna().to_dict()

    def contents(self):
        return {path: path.read_bytes() for path in (self.path, *self.path.rglob("*")) if path.is_file()}

    def assert_refused(self, match, references=None, error=vr.ExportError, **options):
        before = self.contents()
        with pytest.raises(error, match=f"(?s){match}"):
            self.update(references, **options)
        assert self.contents() == before


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["copy.zarr", "copy.nc"])
def copy(request):
    return Copy(request.param)


@pytest.fixture
def zarr_copy():
    return Copy("copy.zarr")


def test_a_dropped_file_leaves_the_copy_while_it_can_be_read(copy):
    copy.catalog.drop(keep_last=2)
    copy.update()
    os.remove("in/0.nc")
    copy.catalog.append(series("in/3.nc", [3], v=[13.0]))
    copy.update()
    assert copy.values() == {1: 11, 2: 12, 3: 13}


@pytest.mark.parametrize("time", [0, 2])
def test_a_deleted_file_stays_in_the_copy_until_the_loss_is_allowed(copy, time):
    os.remove(f"in/{time}.nc")
    copy.catalog.drop(missing=True)
    copy.assert_refused(rf"'v'.*time={time}.*in/{time}\.nc.*does not exist.*allow_loss=True")
    copy.update(allow_loss=True)
    assert copy.values() == {other: 10 + other for other in range(3) if other != time}


def test_restoring_the_file_is_a_remedy(copy):
    copy.catalog.drop(keep_last=2)
    os.rename("in/0.nc", "away")
    copy.assert_refused(r"0\.nc")
    os.rename("away", "in/0.nc")
    copy.update()
    assert copy.values() == {1: 11, 2: 12}


def test_a_dropped_file_that_was_overwritten_is_no_source(copy):
    copy.catalog.drop(keep_last=2)
    series("in/0.nc", [0], v=[-1.0])
    copy.assert_refused(r"0\.nc, which has changed")


def last_two(copy):
    return copy.catalog.load().isel(time=slice(-2, None))


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("first", [13.0, -1.0], ids=["grown", "grown and corrected"])
def test_a_window_moves_through_a_growing_file(copy, monkeypatch, has_checksums, first):
    if not has_checksums:
        monkeypatch.setattr("virtualref.formats.checksums.CHEAP_BYTES", 0)
    copy.catalog.append(series("in/3.nc", [3, 4], v=[13.0, 14.0]))
    copy.update(last_two(copy))
    copy.catalog.append(series("in/3.nc", [3, 4, 5], v=[first, 14.0, 15.0]), on_conflict="replace")
    copy.update(last_two(copy))
    assert copy.values() == {4: 14, 5: 15}


def test_retention_moves_through_a_growing_file(copy):
    copy.catalog.append(series("in/2.nc", [2, 3, 4], v=[12.0, 13.0, 14.0]))
    copy.catalog.drop(keep_last=2)
    copy.update()
    assert copy.values() == {3: 13, 4: 14}


def test_the_last_record_follows_a_growing_file(copy):
    copy.path = Path(f"other{copy.path.suffix}")
    copy.update(vr.scan("in/2.nc").isel(time=-1))
    copy.update(vr.scan(series("in/2.nc", [2, 3], v=[12.0, 13.0])).isel(time=-1))
    assert xr.load_dataset(copy.path)["v"].item() == 13
    copy.assert_refused("2.nc, which has changed", vr.scan(series("in/2.nc", [4], v=[14.0])).isel(time=-1))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda: series("in/0.nc", [-1], v=[10.0]),
        lambda: series("in/0.nc", [0], v=[np.nan]),
        lambda: series("in/0.nc", [0], w=[10.0]),
        lambda: Path("in/0.nc").write_bytes(b""),
        lambda: os.truncate("in/0.nc", 1000),
    ],
    ids=["other label", "missing value", "other variable", "empty", "truncated"],
)
def test_a_changed_file_that_lacks_the_values_is_no_source(copy, spoil):
    spoil()
    with suppress(vr.ScanError):
        copy.catalog.append("in/0.nc", on_conflict="replace")
    copy.assert_refused(r"'v'.*time=0.*0\.nc, which has changed", copy.catalog.load().sel(time=[1, 2]))


@pytest.mark.parametrize("name", ["copy.zarr", "copy.nc"])
@pytest.mark.parametrize("label", [None, "index", r"regex:(\d)\.nc", lambda url: int(url[-4])])
def test_a_dropped_file_without_a_checksum_may_be_touched(monkeypatch, name, label):
    def write(run, value):
        xr.Dataset({"v": ("x", [value, 5.0])}, attrs={"run": run}).to_netcdf(f"{run}.nc")

    def update():
        references = vr.Catalog("c.vref").load()
        (references.materialize if name == "copy.zarr" else references.to_netcdf)(name)

    monkeypatch.setattr("virtualref.formats.checksums.CHEAP_BYTES", 0)
    for number in range(3):
        write(number, 10.0 + number)
    catalog = vr.Catalog("c.vref")
    catalog.append("?.nc", dim="run", label=label)
    update()
    catalog.drop(keep_last=1)
    write(1, -1.0)
    with pytest.raises(vr.ExportError, match=r"1\.nc, which has changed"):
        update()
    write(1, 11.0)
    os.utime("0.nc", (1e9, 1e9))
    update()
    assert xr.load_dataset(name)["v"].values.tolist() == [[12, 5]]


def test_the_best_forecast_follows_runs_that_are_being_filled_in(copy):
    def write(run, steps):
        start = np.datetime64("2024-01-01", "ns") + np.timedelta64(run, "h")
        coords = {"time": [start], "step": np.array(steps, "m8[h]").astype("m8[ns]"), "x": [1, 2]}
        values = [[[100.0 * run + step, -1.0] for step in steps]]
        xr.Dataset({"v": (("time", "step", "x"), values)}, coords).to_netcdf(f"run{run}.nc")

    def best():
        return vr.combine("run?.nc", dim=["time", "step"]).forecast().best()

    copy.path = Path(f"other{copy.path.suffix}")
    write(0, [0, 1, 2, 3])
    write(1, [0, 1])
    copy.update(best())
    write(2, [0])
    write(1, [0, 2, 3])
    copy.assert_refused(r"'v'.*02:00.*run1\.nc, which has changed", best())
    write(1, [0, 1, 2, 3])
    copy.update(best())
    assert xr.load_dataset(copy.path, decode_timedelta=True)["v"].sel(x=1).values.tolist() == [0, 100, 200, 102, 103]


def test_the_command_takes_the_option(copy):
    os.remove("in/0.nc")
    copy.catalog.drop(missing=True)
    run("materialize" if copy.path.suffix == ".zarr" else "export", "c.vref", copy.path, "--allow-loss")
    assert copy.values() == {1: 11, 2: 12}


def test_a_correction_needs_the_superseded_file(copy):
    copy.catalog.append(series("in/1_v2.nc", [1], v=[-11.0]), on_conflict="replace")
    os.rename("in/1.nc", "away")
    copy.assert_refused(r"time=1.*in/1\.nc")
    os.rename("away", "in/1.nc")
    copy.update()
    assert copy.values() == {0: 10, 1: -11, 2: 12}


@pytest.mark.parametrize(("times", "values"), [([2], [-1.0]), ([2, 3], [12.0, 13.0]), ([2, 3], [-1.0, -2.0])])
def test_a_rewritten_file_replaces_its_own_values(copy, times, values):
    copy.catalog.append(series("in/2.nc", times, v=values), on_conflict="replace")
    copy.catalog.append(series("in/early.nc", [-1], v=[9.0]))
    copy.update()
    assert copy.values() == {-1: 9, 0: 10, 1: 11, **dict(zip(times, values, strict=True))}


@pytest.mark.parametrize("rewritten", [{"times": [5], "v": [15.0]}, {"times": [2], "w": [1.0]}], ids=str)
def test_a_rewritten_file_does_not_take_away_what_it_no_longer_has(copy, rewritten):
    series("in/2.nc", **rewritten)
    copy.assert_refused(r"'v'.*time=2.*2\.nc, which has changed", vr.combine("in/*.nc", dim="time"))


def test_a_file_that_is_reused_for_each_time_does_not_take_away_the_last(copy):
    xr.Dataset({"v": ("x", [1.0])}, {"time": 1}).to_netcdf("latest.nc")
    copy.path = Path(f"other{copy.path.suffix}")
    copy.update(vr.scan("latest.nc"))
    xr.Dataset({"v": ("x", [2.0])}, {"time": 2}).to_netcdf("latest.nc")
    copy.assert_refused("'time'", vr.scan("latest.nc"))


def test_a_file_that_was_dropped_after_a_move_is_found_by_its_checksum(copy):
    os.rename("in", "moved")
    copy.catalog.relocate("in", "moved")
    copy.catalog.drop(keep_last=2)
    copy.update()
    assert copy.values() == {1: 11, 2: 12}


def test_another_file_with_the_same_stamp_is_no_source(copy):
    copy.catalog.drop(keep_last=2)
    modified = os.stat("in/0.nc").st_mtime_ns
    os.utime(series("in/0.nc", [0], v=[-1.0]), ns=(modified, modified))
    copy.assert_refused(r"0\.nc, which has changed")


@pytest.mark.parametrize("name", ["copy.zarr", "copy.nc"])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_relocated_files_are_no_loss(monkeypatch, name, has_checksums):
    if not has_checksums:
        monkeypatch.setattr("virtualref.formats.checksums.CHEAP_BYTES", 0)
    copy = Copy(name)
    shutil.copytree("in", "moved", copy_function=shutil.copy)
    shutil.rmtree("in")
    copy.catalog.relocate("in", "moved")
    copy.catalog.append(series("moved/early.nc", [-1], v=[9.0]))
    copy.update()
    assert copy.values() == {-1: 9, 0: 10, 1: 11, 2: 12}
    copy.catalog.drop(keep_last=1)
    copy.update()
    assert copy.values() == {2: 12}


@pytest.mark.parametrize("name", ["copy.zarr", "copy.nc"])
@pytest.mark.parametrize("how", ["moved", "renamed", "copied"])
def test_a_file_without_a_checksum_may_move_before_it_is_dropped(monkeypatch, name, how):
    monkeypatch.setattr("virtualref.formats.checksums.CHEAP_BYTES", 0)
    copy = Copy(name)
    if how == "copied":
        shutil.copytree("in", "moved", copy_function=shutil.copy)
        shutil.rmtree("in")
        copy.catalog.relocate("in", "moved")
    else:
        os.rename("in", "moved")
        if how == "renamed":
            os.rename("moved/0.nc", "moved/first.nc")
        copy.catalog.append("moved/*.nc")
    copy.catalog.drop(keep_last=2)
    dropped = "moved/first.nc" if how == "renamed" else "moved/0.nc"
    os.rename(dropped, "away")
    series(dropped, [0], v=[-1.0])
    copy.assert_refused(r"'v'.*time=0.*in/0\.nc")
    os.rename("away", dropped)
    copy.update()
    assert copy.values() == {1: 11, 2: 12}


def write_run(steps, value, dtype="f4", scale_factor=None, **options):
    """Write a run of three steps, of which only some have been written."""
    with netCDF4.Dataset("run.nc", "w") as file:
        for dim, labels in {"time": [0], "step": [0, 6, 12], "x": [0, 1]}.items():
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "f8", (dim,))[:] = labels
        variable = file.createVariable("v", dtype, ("time", "step", "x"), **options)
        if scale_factor:
            variable.scale_factor = scale_factor
        variable[0, :steps] = value


@pytest.mark.parametrize(
    ("dim", "options"),
    [
        ("time", {"fill_value": np.nan, "chunksizes": (1, 1, 2)}),
        (["time", "step"], {"fill_value": np.nan, "chunksizes": (1, 1, 2)}),
        (["time", "step"], {"chunksizes": (1, 1, 2)}),
        ("time", {"fill_value": -999, "contiguous": True}),
        ("time", {"dtype": "i2", "scale_factor": 0.5}),
    ],
    ids=str,
)
def test_what_a_restarted_run_has_not_written_is_no_correction(copy, dim, options):
    def written(steps, value):
        write_run(steps, value, **options)
        return vr.combine("run.nc", dim=dim)

    copy.path = Path(f"other{copy.path.suffix}")
    copy.update(written(3, 1))
    restarted = written(1, 2)
    copy.assert_refused(r"'v'.*step=6.*run\.nc, which has changed", restarted)
    copy.assert_refused(r"'v'.*step=6.*run\.nc, which has changed", restarted.isel(step=[0]))
    copy.update(written(3, 2))
    assert set(copy.values().values()) == {2}


@pytest.mark.parametrize("drop", [False, True])
def test_the_next_record_is_no_correction_of_the_last(copy, drop):
    def last(time, value):
        copy.catalog.append(series("in/2.nc", [time], v=[value]))
        return copy.catalog.load().isel(time=-1, drop=drop)

    copy.path = Path(f"other{copy.path.suffix}")
    copy.update(last(2, 12.0))
    copy.assert_refused(r"'v'.*2\.nc, which has changed", last(3, 13.0))
    copy.update(last(2, -12.0), allow_loss=drop)
    assert xr.load_dataset(copy.path)["v"].item() == -12


def test_a_rewritten_file_corrects_records_and_text_but_not_with_nothing(zarr_copy):
    def written(number, text):
        with h5py.File("table.h5", "w") as file:
            file["rows"] = np.array([(number, 0.5)], [("count", "i4"), ("share", "f8")])
            file["note"] = np.array([text], h5py.string_dtype())
        return vr.scan("table.h5")

    zarr_copy.path = Path("other.zarr")
    zarr_copy.update(written(1, "first"))
    zarr_copy.assert_refused("'note'", written(2, ""))
    zarr_copy.update(written(2, "second"))
    copied = xr.load_dataset(zarr_copy.path, engine="zarr")
    assert copied["rows"].values.tolist() == [(2, 0.5)] and copied["note"].values.tolist() == ["second"]


def test_records_of_other_dates_are_no_correction(copy):
    def records(day, value):
        dates = ("record", [np.datetime64(f"2024-01-0{day}", "ns")])
        xr.Dataset({"v": ("record", [value])}, {"date": dates}).to_netcdf("records.nc")
        return vr.scan("records.nc")

    copy.path = Path(f"other{copy.path.suffix}")
    copy.update(records(1, 1.0))
    copy.assert_refused(r"'v'.*records\.nc, which has changed", records(2, 2.0))
    copy.update(records(1, -1.0))
    assert copy.values() == {0: -1}


@pytest.mark.parametrize("values", [[1.5], ["text"]], ids=["in the file", "held in the references"])
def test_a_variable_is_not_removed_with_its_only_file(copy, values):
    copy.catalog.append(series("in/extra.nc", [1], w=values))
    copy.update()
    os.remove("in/extra.nc")
    copy.catalog.drop(missing=True)
    copy.assert_refused(r"'w'.*extra\.nc")


def test_missing_values_are_no_loss(copy):
    copy.catalog.append(series("in/extra.nc", [1], w=[np.nan]))
    copy.update()
    os.remove("in/extra.nc")
    copy.catalog.drop(missing=True)
    copy.update()
    assert copy.values() == {0: 10, 1: 11, 2: 12}


def test_a_narrower_view_keeps_what_is_gone(copy):
    os.remove("in/2.nc")
    copy.assert_refused(r"2\.nc", copy.catalog.load().isel(time=slice(2)))


def test_a_variable_in_a_group_is_found_under_the_roots_labels(copy):
    def write(time, value):
        xr.Dataset(coords={"time": [time]}).to_netcdf(f"g{time}.nc")
        with netCDF4.Dataset(f"g{time}.nc", "a") as file:
            file.createGroup("g").createVariable("v", "f4", ("time",))[:] = value

    write(1, 1)
    copy.path = Path(f"other{copy.path.suffix}")
    copy.update(vr.combine("g?.nc", dim="time"))
    write(0, 0)
    write(1, 2)
    copy.update(vr.combine("g?.nc", dim="time"))
    os.remove("g0.nc")
    copy.assert_refused(r"'g/v'.*time=0", vr.combine("g?.nc", dim="time"))


@pytest.mark.parametrize("options", [{"chunks": {"time": 2}}, {"shards": {"time": 2}}, {"compressor": None}], ids=str)
def test_another_layout_needs_all_sources(zarr_copy, options):
    os.remove("in/1.nc")
    zarr_copy.assert_refused(r"1\.nc.*allow_loss=True", error=vr.ReadError, **options)


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_back_fill_does_not_shift_away_what_is_gone(zarr_copy, is_finished):
    def interrupt(done, total):
        raise KeyboardInterrupt

    os.remove("in/1.nc")
    zarr_copy.catalog.append(series("in/3.nc", [3], v=[13.0]))
    if not is_finished:
        with pytest.raises(KeyboardInterrupt):
            zarr_copy.update(progress=interrupt)
    before = zarr_copy.catalog.load()
    zarr_copy.catalog.append(series("in/early.nc", [-1], v=[9.0]))
    zarr_copy.assert_refused(r"1\.nc", error=vr.ReadError)
    zarr_copy.catalog.drop(missing=True)
    zarr_copy.assert_refused(r"time=1.*1\.nc")
    zarr_copy.update(before)
    assert zarr_copy.values() == {0: 10, 1: 11, 2: 12, 3: 13}


def test_a_changed_source_is_reported_and_its_values_are_kept(zarr_copy):
    series("in/1.nc", [1, 7], v=[-1.0, -2.0])
    zarr_copy.assert_refused(r"1\.nc has changed", error=vr.StaleSourceError)


def test_the_copy_of_another_dataset_is_foreign(zarr_copy):
    other = vr.scan(series("other.nc", [0], v=[5.0]))
    zarr_copy.assert_refused(r"0\.nc, which is no source of this dataset", other)
    zarr_copy.update(other, allow_loss=True)
    assert zarr_copy.values() == {0: 5}


def test_a_netcdf_file_that_is_no_mere_copy_is_not_replaced():
    copy = Copy("copy.nc")
    with netCDF4.Dataset("copy.nc", "a") as file:
        file["v"][1] = 99
    copy.assert_refused(r"time=1.*nothing says from which file")
    copy.path = Path(series("mine.nc", [0], mine=[1.0]))
    copy.assert_refused("'mine'")
    copy.path = Path(series("part.nc", [1], v=[11.0]))
    copy.update()
    assert copy.values() == {0: 10, 1: 11, 2: 12}


def test_no_query_is_recorded(copy, http):
    signed = [f"{http.url}/in/{time}.nc?pass=sesame" for time in range(3)]
    copy.update(vr.combine(signed, dim="time"))
    recorded = b"".join(copy.contents().values())
    if copy.path.suffix == ".nc":
        recorded = str(read_ledger(os.path.abspath(copy.path), Storage(), len(recorded))).encode()
    assert f"{http.url}/in/0.nc".encode() in recorded and b"sesame" not in recorded
    copy.update(vr.combine(signed, dim="time").isel(time=[2]))
    assert copy.values() == {2: 12}


def test_a_copy_on_s3(zarr_copy, s3, bucket):
    def update():
        zarr_copy.catalog.load().materialize(f"{bucket}/copy.zarr", shards={"time": 2}, storage_options=s3)
        return xr.open_zarr(f"{bucket}/copy.zarr", storage_options=s3)["v"].values.tolist()

    assert update() == [10, 11, 12]
    os.rename("in", "moved")
    zarr_copy.catalog.relocate("in", "moved")
    assert update() == [10, 11, 12]
    os.remove("moved/0.nc")
    zarr_copy.catalog.drop(missing=True)
    with raises("would-lose-data", r"time=0.*moved/0\.nc", kind=vr.ExportError):
        update()


OVERWRITTEN = {
    "centre": (
        {"dim": ["time", "step"]},
        lambda value, **keys: grib.write("a", grib.message(np.full((2, 2), value), grib.T2M, keys)),
        {"centre": 54},
    ),
    "crs": (
        {"dim": ["y", "x"]},
        lambda value, **options: write_tiff("a", np.full((1, 2, 2), value, "i2"), **options),
        {"crs": "EPSG:32634"},
    ),
}


@pytest.mark.parametrize("method", ["materialize", "to_netcdf"])
@pytest.mark.parametrize("case", OVERWRITTEN)
def test_another_field_under_the_same_labels_is_no_correction(case, method):
    settings, write, otherwise = OVERWRITTEN[case]
    catalog = vr.Catalog("c.vref")
    for value in (1, 2):  # the second is a correction
        catalog.append(write(value), force=True, **settings)
        getattr(catalog.load(), method)("copy")
    catalog.append(write(3, **otherwise), force=True)
    with pytest.raises(vr.ExportError, match="would delete values"):
        getattr(catalog.load(), method)("copy")
    copy = xr.load_dataset("copy", engine="zarr" if method == "materialize" else "netcdf4")
    assert (copy["t2m" if case == "centre" else "band_data"] == 2).all()
