"""Catalogs and data on S3 and over HTTP: what is requested, what is trusted, and what is kept secret."""

import io
import logging
import os
import shutil
import traceback
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import xarray as xr

import virtualref as vr
from tests.support.catalogs import assert_holds, correction, releases, snapshot, upload
from tests.support.errors import raises
from tests.support.files import concatenated
from tests.support.servers import FileServer, S3Proxy
from virtualref.errors import UsageError
from virtualref.storage import Storage
from virtualref.storage.retries import ATTEMPTS


def test_a_life_on_s3(s3, bucket, originals, data):
    catalog = vr.Catalog(f"{bucket}/c.vref", storage_options=s3)
    urls = upload(originals[:3], f"{bucket}/in", s3)
    assert catalog.append(f"{bucket}/in/*.nc", min_age="1h").waiting == urls
    assert catalog.append(f"{bucket}/in/*.nc").added == urls
    fixed = correction(data / "fc_001.nc", 1)
    upload([fixed], f"{bucket}/in", s3)
    assert list(catalog.verify().problems) == urls[1:2]
    assert catalog.append(f"{bucket}/in").replaced == urls[1:2]
    Storage(s3).delete(urls[0])
    assert catalog.drop(missing=True).files == urls[:1]
    upload([fixed, originals[2]], f"{bucket}/moved", s3)
    catalog.relocate(f"{bucket}/in", f"{bucket}/moved")
    bare = vr.Catalog(catalog.url)
    assert bare.expire(older_than=0, storage_options=s3).versions == [1, 2, 3]
    assert len(bare.history(storage_options=s3)) == 4
    assert bare.verify(deep=True, storage_options=s3)
    opened = xr.load_dataset(catalog.url, engine="virtualref", storage_options=s3)
    xr.testing.assert_identical(opened, concatenated([fixed, originals[2]]))


@pytest.mark.parametrize("sources", ["in/*.nc", "in/*", "in"])
def test_known_objects_cost_no_request(s3, bucket, originals, catalog, sources):
    urls = upload(originals[:2], f"{bucket}/in", s3)
    fs = Storage(s3).transport(bucket).filesystem()
    fs.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key="in/")  # as consoles make a folder
    with S3Proxy(s3) as proxy:
        assert catalog.append(f"{bucket}/{sources}", storage_options=proxy.options).added == urls
        proxy.requests.clear()
        assert catalog.append(f"{bucket}/{sources}", storage_options=proxy.options).unchanged == urls
    assert proxy.requests and not [path for _, path in proxy.requests if "fc_" in path]


@pytest.mark.parametrize("honour_ranges", [True, False])
def test_awkward_names_over_http(tmp_path, originals, honour_ranges):
    (tmp_path / "my data").mkdir()
    for original, name in zip(originals, ["a b.nc", "100%.nc", "%41.nc", "#1.nc", "é€.nc"], strict=False):
        shutil.copy(original, tmp_path / "my data" / name)
    vr.Catalog(tmp_path / "c #1.vref").append(tmp_path / "my data")
    with FileServer(tmp_path, honour_ranges=honour_ranges, indexes=True) as server:
        assert_holds(vr.load(f"{server.url}/c%20%231.vref", remap={tmp_path: server.url}), originals[:5])
        direct = vr.Catalog(tmp_path / "direct.vref")
        direct.append(f"{server.url}/my%20data/*.nc")
        assert len(direct.append(f"{server.url}/my%20data/*.nc").unchanged) == 5
        assert_holds(direct, originals[:5])
        direct.relocate(server.url, tmp_path)
    assert_holds(direct, originals[:5])


@pytest.fixture
def served(http, catalog, arrive):
    """The URL of a catalog with 5 versions on an HTTP server that has its data too, but no listings."""
    for path in arrive(*range(5)):
        catalog.append(f"{http.url}/data/{Path(path).name}")
    return f"{http.url}/forecasts.vref"


def test_the_latest_version_is_found_whatever_the_hint_says(http, catalog, served):
    hint = Path(catalog.url, "latest")
    http.requests.clear()
    vr.load(served).to_xarray()
    assert len(http.requests) <= 8
    assert not [name for _, name, _ in http.requests if "tables" in name or "data/" in name]
    for text in (b"", b"[]", b'{"version": 99}'):
        hint.write_bytes(text)
        assert vr.Catalog(served).info()["version"] == 5
    catalog.expire(older_than=0)
    hint.unlink()
    assert releases(vr.load(served)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("status", [403, 500])
def test_a_failure_is_never_taken_for_the_end_of_the_history(http, catalog, served, status):
    Path(catalog.url, "latest").unlink()
    http.fault = lambda method, path: status if path.endswith("/5.json") else None
    with pytest.raises(vr.CatalogError, match=rf"5\.json.*{status}"):
        vr.load(served)


def test_failing_data_is_retried_and_then_an_error(http, served):
    field = vr.load(served).to_xarray()["t2m"][0]
    http.requests.clear()
    http.fault = lambda method, path: 503 if "fc_000" in path else None
    with pytest.raises(vr.ReadError, match=r"fc_000\.nc.*503"):
        field.load()
    assert sum("fc_000" in name for _, name, _ in http.requests) == ATTEMPTS


def test_a_remote_catalog_may_point_only_to_its_own_host(http, catalog, arrive, data, tmp_path):
    paths = arrive(0)
    catalog.append(paths)
    url = f"{http.url}/forecasts.vref"
    for allow in (None, [], [tmp_path / "dat"], [f"{data}2"]):
        with pytest.raises(vr.CatalogError, match="allow="):
            vr.load(url, allow=allow)
    assert_holds(vr.load(url, allow=[data]), paths)
    with FileServer(data) as other:
        catalog.relocate(data, other.url)
        other.requests.clear()
        for allow in (None, [other.url[:-1]]):
            with pytest.raises(vr.CatalogError, match="allow="):
                xr.open_dataset(url, engine="virtualref", allow=allow)
        assert other.requests == []
        assert_holds(vr.load(url, allow=other.url), paths)


@pytest.mark.parametrize("source", ["{url}/public/../data/fc_000.nc", "simplecache::{url}/data/fc_000.nc"])
def test_dots_and_chains_do_not_get_past_allow(http, catalog, arrive, source):
    arrive(0)
    catalog.append(source.format(url=http.url))
    with pytest.raises(vr.CatalogError, match="allow="):
        vr.load(f"{http.url}/forecasts.vref", allow=[f"{http.url}/public"])


def test_a_catalog_on_s3_may_point_only_into_its_own_bucket(s3, bucket, originals):
    Storage(s3).transport(bucket).filesystem().call_s3("create_bucket", Bucket=f"{bucket[5:]}2")
    catalog = vr.Catalog(f"{bucket}/c.vref", storage_options=s3)
    catalog.append(upload(originals[:1], f"{bucket}2", s3))
    with pytest.raises(vr.CatalogError, match="allow="):
        catalog.load()
    assert_holds(catalog, originals[:1], allow=[f"{bucket}2"])


def stored_text(folder):
    """All that a catalog holds, with its packs decompressed."""
    return "".join(
        str(pq.read_table(io.BytesIO(data)).to_pylist() if path.suffix == ".parquet" else data)
        for path, (data, _) in snapshot(folder).items()
    )


def test_credentials_are_neither_stored_nor_shown(s3, bucket, originals, catalog, caplog):
    urls = upload(originals[:1], bucket, s3)
    catalog = vr.Catalog(catalog.url, storage_options=s3)
    with caplog.at_level(logging.DEBUG, "virtualref"):
        result = catalog.append([*urls, f"{bucket}/absent.nc"], on_error="skip")
    references = catalog.load()
    dataset = references.to_xarray()
    shown = [
        result,
        catalog,
        catalog.info(),
        catalog.history(),
        catalog.settings,
        references,
        dataset,
        dataset.encoding,
    ]
    text = f"{shown!r}{catalog._repr_html_()}{caplog.text}{traceback.format_exception(*result.rejected.values())}"
    assert urls[0] in text and urls[0] in stored_text(catalog.url)
    for secret in (s3["key"], s3["secret"]):
        assert secret not in text + stored_text(catalog.url)


def test_secrets_in_urls_are_refused_and_not_repeated(http, arrive, catalog, data):
    catalog.append(arrive(0))
    arrive(1)
    secret = "hunter2"
    signed = [f"{http.url}/data/{name}?X-Amz-Signature={secret}" for name in ("fc_001.nc", "absent.nc")]
    result = catalog.append(signed, on_error="skip")
    assert (result.version, len(result.rejected)) == (1, 2)
    with pytest.raises(UsageError) as caught:
        catalog.relocate(data, f"{http.url}/data?token={secret}")
    reader = vr.Catalog(f"{http.url}/forecasts.vref?sig={secret}")
    assert reader.info()["version"] == 1
    assert secret not in repr([result, caught.value, reader, reader.info()]) + stored_text(catalog.url)


def test_a_page_that_lacks_a_held_file_is_no_listing(catalog, http, arrive, data):
    arrive(0, 1)
    http.indexes = True
    pattern = f"{http.url}/data/*.nc"
    catalog.append(pattern)
    os.rename(data / "fc_000.nc", data / "gone")
    assert "1 file of the dataset is gone" in catalog.append(pattern).notices[0]
    http.distort = lambda status, headers, body: (status, headers, body.replace(b'href="fc_001.nc"', b'href="a.txt"'))
    with raises("listing-failed", r"does not link to \S*fc_001\.nc.*no listing", kind=vr.ScanError):
        catalog.append(pattern)


@pytest.mark.parametrize("command", ["verify", "status"])
def test_a_remote_catalog_gets_no_headers_sent_to_another_server(catalog, http, arrive, tmp_path, command):
    arrive(0)
    with FileServer(tmp_path) as other:
        catalog.append(f"{other.url}/data/fc_000.nc")
        url = f"{http.url}/{os.path.relpath(catalog.url, tmp_path)}"
        assert getattr(vr.Catalog(url), command)().ok
        check = getattr(vr.Catalog(url, storage_options={"http": {"headers": {"X-Key": "mine"}}}), command)
        other.requests.clear()
        with raises("untrusted-location", "allow=", kind=vr.CatalogError):
            check()
        assert not other.requests
        assert check(allow=other.url).ok
