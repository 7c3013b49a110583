"""Versions, headers, refusals, and what a reply may show."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from starlette.applications import Starlette
from starlette.routing import Mount

import virtualref as vr
from tests.support import forecasts, small
from tests.support.command import run
from tests.support.files import release_file
from tests.support.serving import address, by_opendap, by_zarr, command, get, latest, running, serving

CHUNK = "V.zarr/t2m/c/1/0/0/0"


def within(url, path):
    """The URL of a path in a catalog, where a first V stands for the tagged name of version 1."""
    return address(url) + path[1:] if path.startswith("V") else f"{url}/{path}"


def test_a_catalog_from_which_all_was_dropped(archive):
    archive.catalog.drop(sources=archive.paths)
    with serving(archive.catalog) as url:
        assert not by_zarr(f"{address(url, 2)}.zarr").variables and not by_opendap(f"{address(url, 2)}.dap").variables
        assert b"there is no release" in get(f"{url}/").body


def test_more_versions_than_stay_open(here):
    catalog = vr.Catalog("a.vref")
    for day in range(12):
        catalog.append(small.write(f"{day}.nc", [-day]), dim="time")
    with serving(catalog) as url:
        for version in [*range(1, 13), 1, 12]:
            assert by_opendap(f"{address(url, version)}.dap")["v"].values.tolist() == list(range(1 - version, 1))


def test_the_command_with_workers_and_a_view(here):
    leads = [0, 3, 6, 9]
    (catalog := vr.Catalog("gfs.2024.vref")).append(forecasts.write_runs({0: leads, 6: leads}))
    with command("gfs.2024.vref/", "--forecast", "best", "--variables", "t", "--workers", 2) as (process, url):
        assert url.startswith("http://127.0.0.1:") and url.endswith("/gfs.2024")
        for version in (1, 2):
            urls, best = latest(url, version), catalog.load()[["t"]].forecast().best().to_xarray()
            xr.testing.assert_identical(by_zarr(urls["zarr"]), best)
            xr.testing.assert_identical(by_opendap(urls["opendap"]), best)
            catalog.append(forecasts.write_runs({6 + 6 * version: leads}))
        process.terminate()
        assert process.wait(30) == 0
    with pytest.raises(ConnectionError):
        get(url)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["absent.vref"], 1, "there is no catalog"),
        (["data.vref", "other/data.vref"], 2, "would both be served as 'data'"),
        (["data.vref", "--chunks", "level=2"], 2, "not a dimension"),
        (["data.vref", "--chunks", "lat=0"], 2, "positive integer"),
        (["data.vref", "--variables", "rain"], 2, "rain"),
        (["data.vref", "--max-reply", "much"], 2, "--max-reply must be"),
        (["data.vref", "--root-path", 'a"b'], 2, "plain path"),
    ],
)
def test_what_is_wrong_is_said_before_it_starts(archive, here, arguments, code, words):
    assert words in run("serve", *arguments, code=code).output


def test_a_port_in_use(site):
    port = site.url.split(":")[2].partition("/")[0]
    assert "another --port" in run("serve", site.catalog.url, "--port", port, code=2).output


def test_chunks(here):
    def chunks(**options):
        with serving("a.vref", **options) as url:
            grid = json.loads(get(f"{address(url)}.zarr/v/zarr.json").body)["chunk_grid"]
        return grid["configuration"]["chunk_shape"]

    for day in range(3):
        with small.editing(small.write(f"{day}.nc", [day], {})) as file:
            for dim, length in {"z": 50, "y": 1000, "x": 1000}.items():
                file.createDimension(dim, length)
            file.createVariable("v", "f4", ("time", "z", "y", "x"), chunksizes=(1, 1, 10, 10))[0, 0, 0, 0] = day
    vr.Catalog("a.vref").append("*.nc", dim="time")
    assert chunks() == [1, 1, 520, 1000]
    assert chunks(chunks={"time": -1, "x": 5, "y": 5}) == [3, 50, 5, 5]
    assert chunks(chunks={"z": -1, "x": -1}) == [1, 50, 10, 1000]
    with pytest.raises(ValueError, match="limit is 128 MiB"):
        chunks(chunks={"z": -1, "x": -1, "y": -1})


@pytest.mark.parametrize("path", [CHUNK, "V.zarr/zarr.json", "V.dap.dods?t2m", "V.dap.das", "V.png", "latest.json"])
def test_head_ranges_and_etags(site, path):
    whole, head = get(url := within(site.url, path)), get(url, "HEAD")
    tag, size = whole.headers["ETag"], len(whole.body)
    assert (head.status, head.body, head.headers["ETag"], head.headers["Content-Length"]) == (200, b"", tag, str(size))
    assert whole.headers["Cache-Control"] == ("no-cache" if "latest" in path else "max-age=3600, immutable")
    for asked, part in {"2-9": np.s_[2:10], "5-": np.s_[5:], "-7": np.s_[-7:], "3-999999": np.s_[3:]}.items():
        found, span = get(url, Range=f"bytes={asked}", If_Range=tag), range(size)[part]
        assert (found.status, found.body) == (206, whole.body[part])
        assert found.headers["Content-Range"] == f"bytes {span[0]}-{span[-1]}/{size}"
    beyond = get(url, Range=f"bytes={size}-")
    assert (beyond.status, beyond.headers["Content-Range"]) == (416, f"bytes */{size}")
    for headers in (
        {"Range": "bytes=0-1,4-5"},
        {"Range": "bytes=0-1", "If_Range": '"old"'},
        {"If_None_Match": '"old"'},
    ):
        assert get(url, **headers).body == whole.body
    assert get(url, If_None_Match=f'"old", W/{tag}').status == 304


def test_preconditions_in_their_order(site):
    url = within(site.url, CHUNK)
    whole = get(url)
    tag = whole.headers["ETag"]
    date = "Sun, 06 Nov 1994 08:49:37 GMT"
    cases = [
        (200, {"If_Match": f'"a,b", {tag}'}),
        (200, {"If_Match": "*"}),
        (412, {"If_Match": f"W/{tag}"}),
        (412, {"If_Match": '"old"', "If_None_Match": tag}),
        (412, {"If_Match": '"old"', "Range": "bytes=999999-"}),
        (304, {"If_Match": tag, "If_None_Match": "*"}),
        (304, {"If_None_Match": tag, "Range": "bytes=999999-"}),
        (200, {"If_None_Match": '"a,*,b"'}),
        (200, {"If_Unmodified_Since": date, "If_Modified_Since": date}),
        (200, {"If_Range": date, "Range": "bytes=0-1"}),
        (200, {"If_Range": f"W/{tag}", "Range": "bytes=0-1"}),
    ]
    for status, headers in cases:
        for method in ("GET", "HEAD"):
            assert get(url, method, **headers).status == status, (method, headers)
    unchanged = get(url, If_None_Match=tag).headers
    assert (unchanged["ETag"], unchanged["Cache-Control"]) == (tag, whole.headers["Cache-Control"])


def test_unusual_ranges(site):
    url = within(site.url, CHUNK)
    whole = get(url).body
    head = get(url, "HEAD", Range="bytes=0-1")
    assert (head.status, head.headers["Content-Length"], head.headers["Content-Range"]) == (200, str(len(whole)), None)
    huge = "9" * 5000
    for asked, part in {f"3-{huge}": whole[3:], f"-{huge}": whole, "0-1, ": whole[:2]}.items():
        reply = get(url, Range=f"BYTES={asked}")
        assert (reply.status, reply.body) == (206, part)
    assert [get(url, Range=f"bytes={asked}").status for asked in (f"{huge}-", "-0")] == [416, 416]
    assert get(url, Range="items=0-1").body == whole


REFUSED = {
    400: [
        *(f"V.zarr/{key}" for key in ("t2m/c/4/0/0/0", "t2m/c/0", "t2m/c/-1/0/0/0", "t2m/c/01/0/0/0", "rain/c/0")),
        *(f"{version}.zarr/t2m/c/0/0/0/0" for version in (0, "latest", "1-abc", "9" * 99)),
        *(f"V.dap.dods?t2m{slab}" for slab in ("[4]", "[1:0]", "[0:0:1]", "[-1]", "[0", "[]", "[0:1:2:3]", "[0]" * 5)),
        *(f"V.dap.dds?{query}" for query in ("rain", "t2m,,lat", "t2m&lat>1", "mean(t2m)", "t2m[0],t2m[1]", "%ff%00")),
        *(f"V.png?{query}" for query in ("variable=lat", "at=0", "at=0&at=9", "at=0&at=x", f"at=0&at={'9' * 5000}")),
        *("V.dap", "V.dap.ascii", "?variable=rain"),
    ],
    404: [
        *(
            "V.zarr/.zmetadata",
            "V.zarr/rain/zarr.json",
            "2.json",
            "one.json",
            "latest.zarr/zarr.json",
            "latest.dap.dds",
        ),
        *(
            "V.dap/g.dds",
            "versions/1.json",
            "V.zarr/../latest",
            "V.zarr/%2e%2e/%2e%2e/secret_0.nc",
            "../other/latest.json",
        ),
    ],
    410: ["1.zarr/zarr.json", "1.zarr/t2m/c/0/0/0/0", "1.dap.dds", "1.png", f"2-{'0' * 16}.zarr/zarr.json"],
    414: ["V.dap.dods?" + "t2m," * 9000],
}


@pytest.mark.parametrize("status", REFUSED)
def test_refusals(site, status):
    found = {path: get(within(site.url, path)) for path in REFUSED[status]}
    assert {path: reply.status for path, reply in found.items()} == dict.fromkeys(found, status)


def test_it_is_read_only(site):
    assert {get(within(site.url, CHUNK), method).status for method in ("PUT", "POST", "DELETE", "PATCH")} == {405}


def test_a_failure_names_its_file_only_in_the_log(archive, tmp_path, caplog, eager):
    with serving(archive.catalog) as url:
        os.unlink(archive.paths[1])
        for path in (CHUNK, "V.dap.dods?t2m", "V.png?at=1&at=0"):
            reply = get(within(url, path), If_None_Match="*")
            assert (reply.status, reply.headers["Cache-Control"]) == (500, "no-store")
            incident = reply.body.decode().partition("incident ")[2][:8]
            assert archive.paths[1] in next(line for line in caplog.messages if incident in line)
            assert b"secret" not in reply.body and tmp_path.name.encode() not in reply.body
        page = get(f"{url}/").body.decode()
        assert "Gone: 1 file" in page and "secret" not in page and tmp_path.name not in page
        assert get(f"{address(url)}.zarr/t2m/c/0/0/0/0").status == 200


def test_a_catalog_on_s3(here, s3, bucket):
    import s3fs

    s3fs.S3FileSystem(**s3).put(path := release_file(here, 0), f"{bucket}/a.nc")
    vr.Catalog(f"{bucket}/a.vref", storage_options=s3).append(f"{bucket}/a.nc")
    with serving(f"{bucket}/a.vref", storage_options=s3) as url:
        xr.testing.assert_identical(by_zarr(f"{address(url)}.zarr"), xr.load_dataset(path))
        s3fs.S3FileSystem(**s3).rm(f"{bucket}/a.nc")
        failed, page = get(f"{address(url)}.dap.dods"), get(f"{url}/")
    assert (failed.status, page.status) == (500, 200)
    assert not [word for word in (bucket[5:], s3["key"], s3["secret"]) if word.encode() in failed.body + page.body]


def test_slow_reads_hold_up_no_other(tmp_path, http):
    """They are stuck until the others are done, and have more files than a shared pool has threads."""
    paths = [release_file(tmp_path, number) for number in range(14)]
    vr.Catalog(tmp_path / "a.vref").append([path.replace(str(tmp_path), http.url) for path in paths])
    stuck, go_on = threading.Semaphore(0), threading.Event()

    def hang(method, name):
        if name < "fc_012":
            stuck.release()
            go_on.wait()

    http.fault = hang
    with serving(tmp_path / "a.vref") as url, ThreadPoolExecutor(48) as pool:
        try:
            asked = ["V.dap.dods?t2m[0:11]"] * 3 + ["V.zarr/t2m/c/0/0/0/0"] * 45
            slow = [pool.submit(get, within(url, path)) for path in asked]
            assert all(stuck.acquire(timeout=30) for _ in range(60))
            for path in ("latest.json", "V.zarr/zarr.json", "V.zarr/t2m/c/13/0/0/0", "V.dap.dods?t2m[12:13]"):
                assert get(within(url, path)).status == 200
            assert not any(future.done() for future in slow)
        finally:
            go_on.set()
        assert {future.result().status for future in slow} == {200}


def test_cors(site):
    assert "Access-Control-Allow-Origin" not in get(within(site.url, CHUNK), Origin="https://a.example").headers
    for cors, allowed in [(True, "*"), ("https://a.example/", "https://a.example"), (["https://b.example"], None)]:
        with serving(site.catalog, cors=cors) as url:
            for path in (CHUNK, "9.dap.dds"):
                assert (
                    get(within(url, path), Origin="https://a.example").headers["Access-Control-Allow-Origin"] == allowed
                )
            asking = {"Access_Control_Request_Method": "GET", "Access_Control_Request_Headers": "range"}
            assert get(within(url, CHUNK), "OPTIONS", Origin="https://a.example", **asking).status == (
                200 if allowed else 400
            )


def test_behind_a_proxy(site):
    def zarr_url(url, **headers):
        return json.loads(get(f"{url}/latest.json", **headers).body)["zarr"]

    store = site.zarr.rpartition("/")[2]
    public = {"X_Forwarded_Host": "example.org:8443, inner", "X_Forwarded_Proto": "https"}
    assert zarr_url(site.url, **public, X_Forwarded_Prefix="/a/") == f"https://example.org:8443/a/data/{store}"
    assert get(f"{site.url}/latest.json", X_Forwarded_Host='a"$(b)').status == 400
    assert get(site.url).headers["Location"] == "./data/"
    with serving(site.catalog, root_path="data/", chunks={"lat": 2}) as url:
        assert zarr_url(url, Host="example.org") == f"http://example.org/data/data/{store}"
    with serving(site.catalog, root_path="/pre/fix", chunks={"lat": 2}) as url:
        inside = url.replace("/data", "/pre/fix/data")
        assert zarr_url(url) == zarr_url(inside) == f"{inside}/{store}"
    with running(Starlette(routes=[Mount("/in", vr.server.app({"é 1": site.catalog}, chunks={"lat": 2}))])) as url:
        assert zarr_url(f"{url}/in/%C3%A9%201") == f"{url}/in/%C3%A9%201/{store}"
        xr.testing.assert_equal(by_zarr(f"{url}/in/%C3%A9%201/{store}"), site.expected)


def test_wrong_arguments(site):
    for catalogs in (site.catalog, {}, {"a/b": site.catalog}, {"..": site.catalog}, {"a": site.catalog.load()}):
        with pytest.raises(ValueError, match="catalog"):
            vr.server.app(catalogs)
