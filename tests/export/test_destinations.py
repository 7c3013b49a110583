"""No export overwrites a source, or destroys the earlier export when it fails."""

import errno
import importlib.util
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import stock
from tests.support.catalogs import snapshot
from tests.support.small import write
from virtualref.storage import Storage

pytestmark = pytest.mark.usefixtures("here")
needs_icechunk = pytest.mark.skipif(not importlib.util.find_spec("icechunk"), reason="Icechunk needs Python 3.12")


@pytest.mark.parametrize("export", ["to_json", "to_parquet", "materialize", "to_icechunk"])
def test_no_source_is_written_to(here, export):
    os.mkdir("data")
    np.save("data/0.npy", np.arange(3))
    xr.Dataset({"data": ("dim_0", [3])}).to_zarr("data/1.zarr")
    os.symlink("data", "link")
    catalog = vr.Catalog("c.vref")
    catalog.append("data", dim="dim_0")
    before = snapshot(here)
    places = ["data", "link/0.npy", "data/1.zarr", "data/1.zarr/zarr.json", "data/1.zarr/new", "c.vref/versions/1.json"]
    for place in places:
        with pytest.raises(vr.ExportError, match="Nothing was changed"):
            getattr(catalog.load(), export)(place)
    assert snapshot(here) == before


def test_nor_is_another_data_file():
    np.save("other.npy", np.arange(3))
    with pytest.raises(vr.ExportError, match="data file"):
        vr.scan(write("0.nc", [0])).to_json("other.npy")
    assert np.load("other.npy").tolist() == [0, 1, 2]


@pytest.mark.parametrize("remote", [False, True])
def test_a_failed_parquet_export_leaves_the_earlier_one(request, monkeypatch, remote):
    options = request.getfixturevalue("s3") if remote else None
    url = f"{request.getfixturevalue('bucket')}/refs.parq" if remote else os.path.abspath("refs.parq")
    vr.scan(write("0.nc", [0])).to_parquet(url, storage_options=options)
    storage, longer = Storage(options), vr.combine(["0.nc", write("1.nc", [1], {"w": ("time", [1.0])})], dim="time")

    def contents():
        return {key: storage.read(f"{url}/{key}") for key in storage.list(url, recursive=True)}

    before, original = contents(), Storage.writing
    for failing in range(100):
        calls = iter(range(100))

        def writing(self, *arguments, calls=calls, failing=failing, **keywords):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return original(self, *arguments, **keywords)

        monkeypatch.setattr(Storage, "writing", writing)
        try:
            longer.to_parquet(url, storage_options=options)
            break
        except vr.ExportError:
            assert contents() == before
    assert failing > 3
    assert vr.load(url, storage_options=options, allow=[Path.cwd()]).to_xarray()["w"][1] == 1


def test_a_damaged_source_leaves_the_earlier_copy():
    vr.combine(write("0.nc", [0]), dim="time").materialize("copy.zarr")
    write("1.nc", [1, 2], encoding={"v": {"zlib": True, "chunksizes": (1,)}})
    with h5py.File("1.nc", "a") as file:
        file["v"].id.write_direct_chunk((1,), b"no gzip stream")
    with pytest.raises(vr.ReadError, match=r"1\.nc"):
        vr.combine("*.nc", dim="time").materialize("copy.zarr")
    assert xr.open_zarr("copy.zarr")["v"].values.tolist() == [0]


def test_a_parquet_export_drops_the_variables_that_left():
    vr.scan(write("0.nc", [0])).to_parquet("refs.parq")
    vr.scan(write("1.nc", [1], {"w": ("time", [1.0])})).to_parquet("refs.parq")
    assert list(stock.open_dataset("refs.parq")) == ["w"]
    assert not list(Path("refs.parq").glob("v/*")) + list(Path("refs.parq").glob(".*.tmp"))


@needs_icechunk
def test_icechunk_loses_what_left_the_dataset_and_keeps_what_others_wrote():
    import icechunk
    import zarr

    write("0.nc", [0], {"v": ("time", [0.0]), "old": ("time", [9.0]), "crs": 0})
    for group in ("gone", "shared"):
        write("0.nc", [0], group=group, mode="a")
    vr.scan("0.nc").to_icechunk("repository")
    repository = icechunk.Repository.open(icechunk.local_filesystem_storage("repository"))
    with repository.transaction("main", message="Add our own") as store:
        for name in ("notes", "shared/notes"):
            zarr.create_array(store, name=name, data=np.arange(2))
    vr.scan(write("1.nc", [1])).to_icechunk("repository")
    root = zarr.open_group(repository.readonly_session("main").store, mode="r")
    assert sorted(dict(root.members(max_depth=None))) == ["notes", "shared", "shared/notes", "time", "v"]


def test_a_folder_that_cannot_be_created_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(os, "mkdir", lambda *arguments, **keywords: None)  # as on a file system that makes no folders
    with pytest.raises(vr.ExportError, match=r"a\.json: its folder does not exist"):
        vr.scan(write("a.nc", [0])).to_json("exports/a.json")
