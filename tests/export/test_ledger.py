"""What a copy records of its shards: it decides which are kept, and its hashes outlast releases."""

import json
import os
import shutil

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.catalog.make_stored import COPIED, STORED
from tests.catalog.stored_kinds import KINDS
from tests.support.errors import raises

KIND = KINDS[COPIED]


@pytest.fixture
def folder(tmp_path):
    """A catalog and its copy, with a ledger of format 1. The catalog's sources are at URLs that do not exist."""
    return shutil.copytree(STORED / "format2" / "kinds" / COPIED, tmp_path / COPIED)


def append_one(folder):
    """Append a file that changes no variable's type."""
    dataset = KIND.make(2)["/"]
    dataset = dataset.assign_coords(time=dataset["time"] + np.timedelta64(9, "D"))
    dataset.to_netcdf(folder / "archive" / "9.nc")
    vr.Catalog(folder / "catalog.vref").append(folder / "archive" / "9.nc")


def update(folder, version=None, **options):
    return vr.load(folder / "catalog.vref", version=version).materialize(folder / "copy.zarr", **options)


def test_a_copy_of_format_1_takes_updates_without_its_sources(folder):
    append_one(folder)
    assert update(folder).written == 4  # a shard of each of three variables, and the labels
    xr.testing.assert_equal(xr.open_zarr(folder / "copy.zarr"), KIND.expected(folder / "archive")["/"])
    assert update(folder).written == 0


def test_a_copy_of_format_1_loses_nothing_and_learns_its_sources(folder):
    catalog = vr.Catalog(folder / "catalog.vref")
    version = catalog.info()["version"]
    catalog.drop(labels="2024-01-03")
    with raises("would-lose-data", r"time=2024-01-03.*version=", kind=vr.ExportError):
        update(folder)
    assert update(folder, version).written == 0
    with pytest.raises(vr.ExportError, match=r"2\.nc, which cannot be read"):
        update(folder)
    xr.testing.assert_equal(xr.open_zarr(folder / "copy.zarr"), KIND.expected(folder / "archive")["/"])


def test_the_hashes_stay_as_they_are(folder):
    """If this fails, every copy would be written again. That needs a new format, which can still read this one."""
    update(folder)
    hashes = {}
    for name in ("v", "count", "seen", "y"):
        ledger = json.loads((folder / "copy.zarr" / name / ".virtualref.json").read_text())
        hashes[name] = (ledger["format"], ledger["form"], ledger["parts"][0][3])
    assert hashes == {
        "v": (2, "afe4d58f8541c8aed0c9d87a", "bd126b28358c6a0f06e51a42"),
        "count": (2, "42bafed998d0e5427b42af78", "9d08aba6cea85332a6745957"),
        "seen": (2, "0ab38276b4d6d456b13024e3", "b2cc9aab9192bd1df2fd8ebf"),
        "y": (2, "d66efb4449c424cba95b60a2", "f2cedc5e67d809e3d20f8e48"),
    }


@pytest.mark.parametrize("is_small", [True, False])
def test_only_a_checksum_shows_that_a_moved_file_is_the_same(tmp_path, monkeypatch, is_small):
    def write_and_copy(path, value):
        if value is not None:
            xr.Dataset({"v": ("x", [value])}).to_netcdf(path)
            os.utime(path, (1.5, 1.5))
        return vr.scan(path).materialize(tmp_path / "copy.zarr").written

    if not is_small:
        monkeypatch.setattr("virtualref.formats.checksums.CHEAP_BYTES", 0)
    assert write_and_copy(tmp_path / "a.nc", 1.0) == 1
    moved = (tmp_path / "a.nc").rename(tmp_path / "b.nc")
    os.utime(moved, (2.5, 2.5))
    assert write_and_copy(moved, None) == (0 if is_small else 1)
    assert write_and_copy(moved, 2.0) == 1
    assert xr.open_zarr(tmp_path / "copy.zarr")["v"].values.tolist() == [2]
