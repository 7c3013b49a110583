"""A read never goes through a stale table."""

import os
import shutil

import h5py
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.catalogs import HOUR, age, assert_holds, correction, upload
from tests.support.errors import raises
from tests.support.files import forecast, opened, write
from virtualref.formats import recheck

pytestmark = pytest.mark.quick

POINT = {"release": 1, "step": 0, "lat": 0, "lon": 0}  # part of a chunk, which is therefore cached


@pytest.fixture(params=["cold", "warm"])
def opening(request, catalog, arrive):
    """An open dataset, and its sources."""
    paths = arrive(0, 1)
    catalog.append(paths)
    dataset = catalog.load().to_xarray(cache=False)
    if request.param == "warm":
        dataset["t2m"][POINT].load()
    return dataset, paths


@pytest.mark.parametrize("how", ["touch", "copy"])
def test_a_new_stamp_on_the_same_file_costs_one_check(opening, originals, monkeypatch, how):
    (dataset, paths), scans, original = opening, [], recheck.Recheck.__call__
    monkeypatch.setattr(recheck.Recheck, "__call__", lambda self, source: scans.append(1) or original(self, source))
    if how == "copy":
        os.replace(shutil.copy(originals[1], f"{paths[1]}.part"), paths[1])
    age(paths[1], HOUR)
    assert dataset["t2m"][POINT] == forecast([0, 1])["t2m"][POINT]
    xr.testing.assert_equal(dataset, forecast([0, 1]))
    assert len(scans) == 1


def edit_attribute(path):
    with h5py.File(path, "r+") as file:
        file["t2m"].attrs["scale_factor"] = 2.0


@pytest.mark.parametrize(
    "change",
    [lambda path: correction(path, 1), edit_attribute, lambda path: os.truncate(path, 2000)],
    ids=["rewrite", "attribute", "truncate"],
)
def test_a_changed_source_is_an_error_for_its_own_part_only(opening, change):
    dataset, paths = opening
    change(paths[1])
    with raises("stale-source", r"fc_001\.nc.*Append it again", kind=vr.StaleSourceError):
        dataset["t2m"][POINT].load()
    xr.testing.assert_equal(dataset.isel(release=[0]), forecast(0))


def test_a_deleted_source_is_an_error(opening):
    dataset, paths = opening
    os.remove(paths[1])
    with pytest.raises(vr.ReadError, match=r"fc_001\.nc.*does not exist"):
        dataset["t2m"][POINT].load()


def test_new_bytes_under_the_same_table_are_not_served_from_the_cache(catalog, data):
    path = write(forecast(0), data / "a.nc", chunksizes=(1, 2, 3, 4), fletcher32=True)
    catalog.append(path)
    point = catalog.load().to_xarray(cache=False)["t2m"][0, 0, 0, 0]
    assert point.values != -1
    with h5py.File(path, "r+") as file:
        file["t2m"][0, 0, 0, 0] = -1
    age(path, HOUR)
    with pytest.raises(vr.StaleSourceError, match="checksum differs"):
        point.load()
    catalog.append(path)
    assert catalog.load().to_xarray()["t2m"][0, 0, 0, 0] == -1


def test_a_chunk_written_since_the_scan_is_not_read_as_the_fill(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (4,), "f4", chunks=(2,))
    dataset = vr.scan(tmp_path / "a.h5").to_xarray()
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["x"][:] = np.arange(4)
    with pytest.raises(vr.StaleSourceError):
        dataset.load()


def test_an_old_version_refuses_a_file_that_was_rewritten(catalog, arrive):
    paths = arrive(0, 1)
    catalog.append(paths)
    correction(paths[1], 1)
    catalog.append(paths)
    assert_holds(catalog, paths)
    with pytest.raises(vr.StaleSourceError):
        catalog.load(1).to_xarray().load()


def test_over_http(http, arrive):
    (path,) = arrive(0)
    references = vr.scan(f"{http.url}/data/fc_000.nc")
    age(path, HOUR)
    xr.testing.assert_identical(references.to_xarray().load(), opened(path))
    correction(path, 0)
    with pytest.raises(vr.StaleSourceError):
        references.to_xarray().load()


def test_on_s3(s3, bucket, arrive):
    paths = arrive(0)
    references = vr.combine(upload(paths, bucket, s3), storage_options=s3)
    upload([correction(paths[0], 0)], bucket, s3)
    with pytest.raises(vr.StaleSourceError):
        references.to_xarray().load()
