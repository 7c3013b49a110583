"""Loaded references whose files are older than they are: other programs', and our own with and without evidence."""

import json
import os
import pickle
import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.kerchunk.test_import_checks import ROUTES, day, edited, kerchunked, oracle, saved
from tests.support import stock
from tests.support.errors import raises
from tests.support.files import CORPUS
from tests.support.kerchunk import multi, single, touch
from virtualref.compat import MultiZarrToZarr
from virtualref.formats import checksums

GRIB = CORPUS / "grib/cfgrib__nam.t00z.awp21100.tm00.grib2"
EDITS = {"dim": "time", "label": "name:%Y%m%d", "set_attrs": {"a": {"units": "C"}}}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["checksum", "scan"])
def _either_evidence(request, monkeypatch):
    if request.param == "scan":
        monkeypatch.setattr(checksums, "CHEAP_BYTES", 0)


def dated(number, **options):
    return day(number, name=f"2031010{number + 1}.nc", **options)


def field(number, *, written=(0, 1), total=0.0, height=2.0, lat=1.0, **options):
    """Write a variable of two chunks, a number for each time, a scalar coordinate and a large coordinate."""
    path = os.path.abspath(f"{number}.nc")
    with netCDF4.Dataset(path, "w") as file:
        for dim, length in {"time": 1, "y": 2, "x": 5000}.items():
            file.createDimension(dim, length)
        file.createVariable("time", "f8", ("time",))[:] = number
        file.createVariable("total", "f8", ("time",))[:] = total
        file.createVariable("height", "f8")[:] = height
        file.createVariable("lat", "f8", ("y", "x"))[:] = lat
        variable = file.createVariable("v", "i2", ("time", "y", "x"), chunksizes=(1, 1, 5000), **options)
        variable.coordinates = "height lat"
        for row in written:
            variable[0, row] = number + 1
    return path


def of_fields(paths):
    singles = [single(path, 10) for path in paths]
    return multi(singles, concat_dims="time", identical_dims=["height", "lat"], inline_threshold=0)


@pytest.mark.parametrize(
    "drift",
    [{"units": "m"}, {"missing_value": np.int16(2)}, {"time_units": "hours since 2020-01-01"}],
    ids=lambda drift: next(iter(drift)),
)
def test_attributes_that_kerchunk_took_from_the_first_file_are_refused(drift):
    paths = [day(0), day(1, **drift), day(2)]
    references = saved(kerchunked(paths))
    for dataset in (vr.load(references).to_xarray(), xr.open_dataset(references, engine="virtualref", chunks={})):
        assert dataset.a[2, 0] == 3
        with raises("references-differ", r"1\.nc does not match.*virtualref\.combine", kind=vr.StaleSourceError):
            dataset.a.load()


@pytest.mark.parametrize("drift", [{"zlib": True}, {"endian": "big"}, {"height": 10.0}, {"lat": 5.0}], ids=str)
@pytest.mark.filterwarnings("ignore:endian-ness")
def test_storage_and_coordinates_that_kerchunk_took_from_the_first_file_are_refused(drift):
    dataset = vr.load(saved(of_fields([field(0), field(1, **drift)]))).to_xarray()
    assert dataset.v[0, 0, 0] == 1
    with pytest.raises(vr.StaleSourceError, match=r"1\.nc does not match"):
        dataset.v[1].load()


def test_an_attribute_of_one_file_is_not_taken_for_an_edit():
    paths = [day(number, **({"missing_value": np.int16(1)} if number == 1 else {})) for number in range(8)]
    references = saved(kerchunked([paths[1], paths[0], *paths[2:]]))
    with pytest.raises(vr.StaleSourceError, match=r"0\.nc.*_FillValue"):
        vr.load(references).to_xarray().a[0].load()


def test_an_attribute_that_no_file_has_is_kept():
    references = saved(edited(kerchunked([day(0), day(1)]), "a", scale_factor=10.0))
    assert vr.load(references).to_xarray().a[:, 0].values.tolist() == [10, 20]


def test_dates_under_the_first_files_units_are_refused_on_opening():
    paths = [day(number, time_units=f"days since 202{number}-01-01") for number in range(3)]
    with raises("references-differ", r"2\.nc.*'time'.*Name all the data files", kind=vr.StaleSourceError):
        vr.load(saved(kerchunked(paths))).to_xarray()


def test_inlined_data_is_checked_against_its_own_file():
    references = of_fields([field(number, total=7.0) for number in range(3)])
    field(1, total=8.0)
    for given in (references, saved(references)):
        dataset = pickle.loads(pickle.dumps(vr.load(given).to_xarray()))
        assert dataset.total[[0, 2]].values.tolist() == [7, 7]
        with pytest.raises(vr.StaleSourceError, match=r"1\.nc.*'total' has other values"):
            dataset.total[1].load()


@pytest.mark.parametrize("route", ROUTES)
def test_a_chunk_that_was_written_later_is_not_shown_as_missing(route):
    references = of_fields([field(0), field(1, written=[0])])
    with netCDF4.Dataset("1.nc", "a") as file:
        file["v"][0, 1] = 9
    with pytest.raises(vr.VirtualRefError, match=r"1\.nc.*chunks in the file that the references lack"):
        ROUTES[route](saved(references)).to_xarray().v[1, 1].load()


@pytest.mark.parametrize("own_units", ["days since 2020-01-01", "record"])
def test_dates_from_the_files_names_are_kept(own_units):
    paths = [day(number, name=f"2031010{number + 1}.nc", time_units=own_units) for number in range(3)]
    dates = np.array(["2031-01-01", "2031-01-02", "2031-01-03"], "M8[s]")
    references = kerchunked(paths, coo_map={"time": list(dates)}, coo_dtypes={"time": "M8[s]"})
    dataset = vr.load(saved(references)).to_xarray()
    np.testing.assert_array_equal(dataset.time, dates)
    assert dataset.a[:, 0].values.tolist() == [1, 2, 3]


def test_files_that_were_all_overwritten_with_later_dates_are_refused():
    references = kerchunked([day(number) for number in range(3)])
    for number in range(3):
        day(number, label=number + 1)
    with pytest.raises(vr.StaleSourceError, match="'time' has other values"):
        vr.load(saved(references)).to_xarray().load()


@pytest.mark.usefixtures("_either_evidence")
@pytest.mark.parametrize("name", ["refs.json", "refs.parq"])
def test_an_export_keeps_its_edits_for_copied_files_and_notices_a_change(name, tmp_path):
    paths = [dated(number) for number in range(2)]
    combined = vr.combine(paths, **EDITS)
    expected = combined.to_xarray().load()
    (combined.to_json if name == "refs.json" else combined.to_parquet)(name)
    os.mkdir("moved")
    for path in paths:
        shutil.copy(path, "moved")
        touch(path)
    for remap in (None, {tmp_path: tmp_path / "moved"}):
        dataset = vr.load(name, remap=remap).to_xarray()
        xr.testing.assert_equal(dataset, expected)
        assert dataset.a.units == "C"
    xr.testing.assert_equal(vr.combine(name, dim="time", label=EDITS["label"]).to_xarray(), expected)

    os.utime(dated(1, units="m"), (1e9, 1e9))
    dataset = vr.load(name).to_xarray()
    assert dataset.a[0, 0] == 1
    with pytest.raises(vr.StaleSourceError, match=r"20310102\.nc has changed since the export"):
        dataset.a[1].load()


def test_an_export_reads_a_changed_file_that_still_bears_it_out():
    paths = [day(number) for number in range(2)]
    references = vr.combine(paths, dim="time").to_dict()
    day(1, value=9)
    xr.testing.assert_equal(vr.load(saved(references)).to_xarray(), oracle(paths))


def test_an_export_refuses_a_changed_file_whose_label_it_cannot_confirm():
    def write(number, run):
        xr.Dataset({"v": ("x", np.full(200, float(run)))}, attrs={"run": run}).to_netcdf(f"{number}.nc")
        return f"{number}.nc"

    references = vr.combine([write(0, 1), write(1, 2)], dim="member", label="attr:run").to_dict()
    write(1, 3)
    with pytest.raises(vr.StaleSourceError, match=r"1\.nc has changed.*no 'member'"):
        vr.load(saved(references)).to_xarray().load()


@pytest.mark.usefixtures("_either_evidence")
def test_data_that_compat_inlined_is_checked_after_a_change():
    inputs = [single(field(number)) for number in range(2)]
    references = MultiZarrToZarr(inputs, concat_dims="time", identical_dims=["height", "lat"]).translate()
    field(1, total=8.0)
    with pytest.raises(vr.StaleSourceError, match=r"1\.nc.*'total' has other values"):
        vr.load(saved(references)).to_xarray().total.load()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_export_without_evidence_keeps_its_edits_and_its_ranges_are_checked(zarr_format):
    paths = [dated(number) for number in range(2)]
    combined = vr.combine(paths, **EDITS)
    bare = {"version": 1, "refs": dict(combined.to_dict(zarr_format=zarr_format)["refs"])}
    xr.testing.assert_equal(vr.load(saved(bare)).to_xarray(), combined.to_xarray())
    dated(1, order="ba")
    with pytest.raises(vr.StaleSourceError, match=r"20310102\.nc.*'a' lies where the file has 'b'"):
        vr.load(saved(bare)).to_xarray().load()


def test_kerchunk_and_fsspec_pass_over_the_evidence():
    paths = [day(0), day(1, units="m")]
    exports = [json.loads(json.dumps(vr.scan(path).to_dict())) for path in paths]
    xr.testing.assert_equal(stock.open_dataset(exports[0]), oracle(paths[:1]))
    with pytest.raises(vr.StaleSourceError, match=r"1\.nc.*units"):
        vr.load(saved(multi(exports, concat_dims="time", inline_threshold=0))).to_xarray().load()


@pytest.mark.parametrize("evidence", ["{", "[]", '{"files": {"a.nc": {}}}', 7])
def test_malformed_evidence_is_named(evidence):
    with pytest.raises(vr.ScanError, match="'virtualref' is malformed"):
        vr.load(single(day(0)) | {"virtualref": evidence})


@pytest.mark.skipif(not GRIB.exists(), reason="needs the corpus")
def test_kerchunks_references_to_later_grib_messages_keep_their_levels():
    pytest.importorskip("cfgrib")
    grib2 = pytest.importorskip("kerchunk.grib2")
    messages = grib2.scan_grib(str(GRIB), filter={"shortName": "t", "typeOfLevel": "isobaricInhPa"}, skip=40)
    static = ["latitude", "longitude", "time", "step", "valid_time"]
    references = multi(messages[1:3], concat_dims="isobaricInhPa", identical_dims=static)
    found = vr.load(references).to_xarray().t
    keys = {"indexpath": "", "filter_by_keys": {"shortName": "t", "typeOfLevel": "isobaricInhPa"}}
    expected = xr.load_dataset(GRIB, engine="cfgrib", backend_kwargs=keys).t.sel(
        isobaricInhPa=found.isobaricInhPa.values
    )
    assert found.sizes["isobaricInhPa"] == 2
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_labels_that_an_export_has_in_another_order_keep_their_values(tmp_path):
    dataset = xr.Dataset({"t": (("time", "level"), [[850.0, 500.0]])}, {"time": [1], "level": [850, 500]})
    dataset.to_netcdf(tmp_path / "a.nc", encoding={"t": {"chunksizes": (1, 1)}})
    exported = vr.combine(tmp_path / "a.nc", dim=["time", "level"]).to_dict()
    xr.testing.assert_equal(vr.combine(exported, dim=["time", "level"]).to_xarray(), dataset.sortby("level"))


def test_an_edit_of_an_export_that_only_some_files_need_is_kept(tmp_path):
    for time, attrs in enumerate([{"missing_value": -999.0}, {}]):
        xr.Dataset({"t": ("time", [-999.0], attrs)}, {"time": [time]}).to_netcdf(tmp_path / f"{time}.nc")
    exported = vr.combine(tmp_path / "*.nc", dim="time", set_attrs={"t": {"missing_value": -999.0}}).to_dict()
    assert vr.combine(exported, dim="time").to_xarray().t.isnull().all()
