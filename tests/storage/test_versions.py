"""A catalog's tables, a file's stamp and its bytes are of one version, on every kind of storage."""

import io
import os
import tarfile
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.storage.test_transports import without_validators
from tests.support import stock
from tests.support.errors import raises
from tests.support.servers import FileServer, ftp_server
from tests.support.small import values, write
from virtualref.storage import Storage, access

pytestmark = pytest.mark.usefixtures("here")
TIMED = ["ftp", "simplecache", "filecache", "blockcache", "zip", "tar", "zip in a cache"]
TIMELESS = ["http without validators", "ftp without times"]


def pair(value, order, *, age=1000):
    """`order` swaps the bytes of two variables, and keeps the size. Each archive gives its member a time of 0."""
    write("a.nc", [0], {name: ("time", [value if name == "v" else -value]) for name in order})
    with zipfile.ZipFile("a.zip", "w") as zipped, tarfile.open("a.tar.gz", "w:gz") as tarred:
        zipped.writestr(zipfile.ZipInfo("a.nc"), data := Path("a.nc").read_bytes())
        member = tarfile.TarInfo("a.nc")
        member.size = len(data)
        tarred.addfile(member, io.BytesIO(data))
    for name in ("a.nc", "a.zip", "a.tar.gz"):
        os.utime(name, (time.time() - age,) * 2)


@pytest.fixture
def url(request, http):
    kind = request.param
    with ExitStack() as stack:
        if kind.startswith("ftp"):
            yield stack.enter_context(ftp_server(http.folder, without=("MLSD", "MDTM") * (kind != "ftp"))) + "/a.nc"
            return
        http.distort = without_validators if kind in TIMELESS else http.distort
        yield {
            "http without validators": f"{http.url}/a.nc",
            "zip": f"zip://a.nc::{http.url}/a.zip",
            "zip in a cache": f"zip://a.nc::simplecache::{http.url}/a.zip",
            "tar": f"tar://a.nc::{http.folder}/a.tar.gz",
        }.get(kind, f"{kind}::{http.url}/a.nc")


def cached(folder):
    return {name: {"cache_storage": folder} for name in ("simplecache", "filecache", "blockcache")}


@pytest.mark.parametrize("url", TIMED + TIMELESS, indirect=True)
def test_a_rewrite_of_the_same_size(url):
    pair(1.0, "vw")
    catalog = vr.Catalog("c.vref", storage_options=cached("writer"))
    catalog.append(url, dim="time")
    assert len(catalog.append(url).unchanged) == 1
    before = vr.load("c.vref", storage_options=cached("reader"))
    assert values(before) == [1]
    pair(2.0, "wv", age=500)
    with pytest.raises(vr.StaleSourceError):
        values(before)
    assert not catalog.verify()
    assert len(catalog.append(url).replaced) == 1
    for folder in ("writer", "reader", "another"):
        assert values(vr.load("c.vref", storage_options=cached(folder))) == [2]


@pytest.mark.parametrize("url", TIMED, indirect=True)
def test_min_age(url):
    pair(1.0, "vw")
    assert vr.Catalog("c.vref").append(url, dim="time", min_age="1h").waiting
    assert vr.Catalog("c.vref").append(url, dim="time", min_age="5m").added


@pytest.mark.parametrize("url", TIMELESS, indirect=True)
def test_min_age_is_rejected_where_there_is_no_time(url):
    pair(1.0, "vw")
    with pytest.raises(vr.ScanError, match=r"(?s)a\.nc.*no modification time.*leave `min_age` out"):
        vr.Catalog("c.vref").append(url, dim="time", min_age="5m")


@pytest.mark.parametrize("url", TIMELESS[:1], indirect=True)
def test_a_file_that_is_too_large_to_hash(url, http, monkeypatch):
    pair(1.0, "vw")
    monkeypatch.setattr(access, "MAX_HASHED_BYTES", 100)
    with pytest.raises(vr.ScanError, match=r"neither a modification time nor an ETag.*limit"):
        vr.combine(url, dim="time")
    assert sum(sent for *_, sent in http.requests) <= 1


@pytest.mark.parametrize("url", ["simplecache"], indirect=True)
def test_a_cache_saves_the_download_and_keeps_one_copy(url, http):
    for value, order, age in (1.0, "vw", 1000), (2.0, "wv", 500):
        pair(value, order, age=age)
        references = vr.scan(url, storage_options={"cache_storage": "cache"})
        http.requests.clear()
        assert values(references) == [value]
        assert {method for method, *_ in http.requests} == {"HEAD"}
    assert [path.read_bytes() for path in Path("cache").glob("*/*")] == [Path("a.nc").read_bytes()]


def test_a_file_that_is_replaced_during_its_first_read():
    """Where a response carries no stamp, the one that is asked for afterwards may already be the next version's."""
    Storage().write("memory://replaced/a", b"old")
    file, stamp = Storage().open("memory://replaced/a")
    Storage().write("memory://replaced/a", b"new")
    assert stamp != Storage().stamp("memory://replaced/a")
    with pytest.raises(OSError, match="changed"):
        file.read()


@pytest.mark.parametrize("url", ["simplecache", "zip", "tar"], indirect=True)
def test_an_export_leaves_a_cache_out_and_rejects_an_archive(url):
    pair(1.0, "vw")
    references = vr.combine(url, dim="time")
    if url.startswith("simplecache"):
        options = {"remote_options": {"asynchronous": True}}
        assert stock.open_dataset(references.to_dict(), options=options).v.values.tolist() == [1]
        return
    for export in (references.to_json, references.to_parquet):
        with raises("inexact-export", r"a\.nc.*chained.*materialize", kind=vr.ExportError):
            export("out")
    references.materialize("out")
    assert xr.load_dataset("out", engine="zarr", consolidated=False).v.values.tolist() == [1]


def test_an_export_rejects_two_ftp_servers():
    write("0.nc", [0]), write("1.nc", [1])
    with ftp_server(".") as first, ftp_server(".") as other:
        references = vr.combine([f"{first}/0.nc", f"{other}/1.nc"], dim="time")
        with pytest.raises(vr.ExportError, match="two servers"):
            references.to_dict()


def test_a_url_that_names_a_version(s3, bucket):
    fs, name = Storage(s3).transport(bucket).filesystem(), bucket.removeprefix("s3://")
    fs.call_s3("put_bucket_versioning", Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    puts = [Path(write("a.nc", None, {"v": ("x", [value])})).read_bytes() for value in (1.0, 2.0)]
    versions = [fs.call_s3("put_object", Bucket=name, Key="#2024.nc", Body=data)["VersionId"] for data in puts]
    url, catalog = f"{bucket}/#2024.nc?versionId={versions[0]}", vr.Catalog("c.vref", storage_options=s3)
    catalog.append(url, label=r"name:%Y", expand=["v"])
    fs.rm_file(f"{bucket}/#2024.nc")
    assert catalog.append(url).unchanged == [url]
    assert catalog.verify()
    assert values(catalog) == [[1]]
    assert catalog.load().to_xarray().release.values == np.datetime64("2024")
    with pytest.raises(vr.ExportError, match="one version of an object"):
        catalog.load().to_dict()
    with pytest.raises(vr.ScanError, match="does not exist"):
        catalog.append(f"{bucket}/#2024.nc?versionId=absent")
    assert catalog.drop(sources=f"{bucket}/*.nc").files == [url]


def test_a_store_without_validators_is_known_by_its_objects(tmp_path):
    xr.Dataset({"v": ("x", [1.0])}).to_zarr("a.zarr", consolidated=False, encoding={"v": {"compressors": None}})
    with ftp_server(tmp_path, without=("MLSD", "MDTM")) as root:
        before = Storage().stamp(f"{root}/a.zarr")
        assert values(vr.scan(f"{root}/a.zarr")) == [1]
        Path("a.zarr/v/c/0").write_bytes(np.float64(2).tobytes())
        assert Storage().stamp(f"{root}/a.zarr") != before


def test_a_catalog_is_read_from_a_server_without_validators(tmp_path):
    with FileServer(tmp_path) as server:
        server.distort = without_validators
        write("a.nc", [3], {"v": (("time", "x"), np.ones((1, 10_000)))})
        vr.Catalog("c.vref").append(f"{server.url}/a.nc", dim="time")
        assert values(vr.load(f"{server.url}/c.vref")) == [[1] * 10_000]


def test_a_file_that_only_gains_a_token_keeps_its_drop(http, monkeypatch):
    """Version 0.1 stored stamps without one."""
    http.distort = without_validators
    catalog, sources = vr.Catalog("c.vref"), [f"{http.url}/{write(f'{day}.nc', [day])}" for day in (0, 1)]
    with monkeypatch.context() as patch:
        patch.setattr(access, "_is_usable", lambda url, stamp: True)
        catalog.append(sources, dim="time")
        catalog.drop(keep_last=1)
    assert values(catalog) == [1]
    assert sources[1] in catalog.append(sources, on_conflict="replace").replaced
    assert catalog.append(sources).unchanged == sources
    assert values(catalog) == [1]


@pytest.mark.parametrize("kept", [0, 100, 1000])
def test_the_members_of_a_tar_file_that_is_cut_short_are_not_missing(kept):
    with tarfile.open("a.tar", "w") as archive:
        archive.add(write("0.nc", [0]))
        second = archive.offset
        archive.add(write("1.nc", [1]))
    catalog = vr.Catalog("c.vref")
    catalog.append("tar://*.nc::a.tar", dim="time")
    os.truncate("a.tar", second + kept)
    with pytest.raises(vr.CatalogError, match="not a complete tar file"):
        catalog.drop(missing=True)
