"""Servers that ask for patience, encode what they send, or stand for several mirrors."""

import email.utils
import gzip
import itertools
import os
import time

import numpy as np
import pytest

import virtualref as vr
from tests.support.errors import raises
from tests.support.servers import S3Proxy
from tests.support.small import values, write
from virtualref.storage import Storage, retries

DATA = bytes(range(256)) * 4


@pytest.fixture
def url(http):
    (http.folder / "a").write_bytes(DATA)
    return f"{http.url}/a"


def limit(http, status, retry_after, is_limited):
    http.fault = lambda method, path: status if is_limited() else None
    http.distort = lambda status, headers, body: (status, headers | retry_after(), body)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("form", ["seconds", "date"])
def test_no_request_comes_before_the_time_that_the_server_names(http, url, status, form):
    """The server's clock is years behind."""
    dates = {
        "Date": email.utils.formatdate(1e9, usegmt=True),
        "Retry-After": email.utils.formatdate(1e9 + 1, usegmt=True),
    }
    until = time.monotonic() + 0.9
    limit(http, status, lambda: dates if form == "date" else {"Retry-After": "1"}, lambda: time.monotonic() < until)
    assert Storage().read_ranges(url, [(10, 20)])[0] == [DATA[10:20]]
    assert len(http.requests) <= 2


def test_ranges_get_through_a_rate_limit_one_by_one(http, url):
    turns = itertools.count()
    limit(http, 429, lambda: {"Retry-After": "0"}, lambda: next(turns) % 4 == 0)
    assert Storage().read_ranges(url, [(n, n + 1) for n in range(20)])[0] == [bytes([n]) for n in range(20)]


def test_a_wait_past_the_limit_fails_at_once(http, url):
    limit(http, 429, lambda: {"Retry-After": "3600"}, lambda: True)
    with pytest.raises(vr.ScanError, match=rf"429.*3600 s \(Retry-After\).*{retries.MAX_WAIT} s"):
        vr.scan(url)
    assert len(http.requests) == 1


def test_a_server_that_always_asks_for_patience(http, url, monkeypatch):
    monkeypatch.setattr(retries, "PATIENT_ATTEMPTS", 5)
    limit(http, 503, lambda: {"Retry-After": "0"}, lambda: True)
    with pytest.raises(OSError, match="Retry-After"):
        Storage().stamp(url)
    assert len(http.requests) == 5


def test_an_s3_server_may_ask_for_patience_too(s3, bucket):
    Storage(s3).write(f"{bucket}/a", DATA)
    with S3Proxy(s3) as proxy:
        proxy.fault, proxy.fault_headers = lambda *_: 429 if len(proxy.requests) % 2 else None, {"Retry-After": "0"}
        assert Storage(proxy.options).read_ranges(f"{bucket}/a", [(1, 3)])[0] == [DATA[1:3]]
        assert Storage(proxy.options).stamp(f"{bucket}/a").size == len(DATA)


@pytest.mark.parametrize("status", [400, 403, 404, 405, 501])
def test_a_server_that_refuses_head(http, url, status):
    stamp = Storage().stamp(url)
    http.fault = lambda method, path: status if method == "HEAD" else None
    assert Storage().stamp(url) == stamp


def test_a_short_range_of_unknown_size_is_not_the_end(http, url):
    def distort(status, headers, body):
        return (206, headers | {"Content-Range": "bytes 10-14/*"}, DATA[10:15]) if body else (status, headers, body)

    http.distort = distort
    with pytest.raises(OSError, match="cut short"):
        Storage().read_ranges(url, [(10, 20)])


@pytest.mark.parametrize("honour_ranges", [True, False])
def test_content_encoding_is_undone_or_named(http, honour_ranges):
    write(http.folder / "a.nc", [0, 1])
    http.honour_ranges = honour_ranges

    def distort(status, headers, body):
        packed = gzip.compress(body)
        return status, headers | {"Content-Encoding": "gzip", "Content-Length": len(packed)}, packed

    http.distort = distort
    if honour_ranges:
        with pytest.raises(vr.ScanError, match=r"a\.nc.*Content-Encoding: gzip"):
            vr.combine(f"{http.url}/a.nc", dim="time")
    else:
        assert values(vr.combine(f"{http.url}/a.nc", dim="time")) == [0, 1]


def test_mirrors_whose_etags_differ_are_named(http):
    write(http.folder / "a.nc", [0])
    write(http.folder / "b.nc", None, {"v": ("x", np.zeros(100_000))}, {"x": np.arange(100_000)})
    references, turns = vr.scan(f"{http.url}/a.nc"), itertools.count()
    http.distort = lambda status, headers, body: (status, headers | {"ETag": f'"{next(turns) % 2}"'}, body)
    with pytest.raises(vr.ReadError, match="mirrors whose ETags differ"):
        values(references)
    with pytest.raises(vr.ScanError, match="mirrors whose ETags differ"):
        vr.scan(f"{http.url}/b.nc")


def test_the_oldest_form_of_date_is_in_utc_too(http, url, monkeypatch):
    os.utime(http.folder / "a", (1e9, 1e9))
    http.distort = lambda status, headers, body: (status, headers | {"Last-Modified": "Sun Sep  9 01:46:40 2001"}, body)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        stamp = Storage().stamp(url)
    time.tzset()
    assert stamp.modified == 1e9


def test_a_folders_page_is_named(http):

    http.distort = lambda status, headers, body: (200, {}, b"<!DOCTYPE HTML><html></html>")
    with raises("unknown-format", r"web page.*Zarr store is not read over HTTP", kind=vr.ScanError):
        vr.scan(f"{http.url}/a.zarr")


def test_a_server_that_gives_its_tag_only_for_head(http, url):
    http.distort = lambda status, headers, body: (
        status,
        {"Content-Range": headers["Content-Range"]} if body else headers,
        body,
    )
    assert Storage().read_ranges(url, [(0, 1)])[1] == Storage().open(url)[1] == Storage().stamp(url)


def test_a_range_under_the_status_200(http, url):
    http.distort = lambda status, headers, body: (200, headers, body)
    assert Storage().read_ranges(url, [(10, 20)]) == ([DATA[10:20]], Storage().stamp(url))


def test_options_for_https_are_not_sent_in_clear(http, url):
    http.token, options = "project=7", {"params": {"project": "7"}}
    assert Storage({"http": options}).read(url) == DATA
    with pytest.raises(OSError, match="403"):
        Storage({"https": options}).read(url)
