"""A stamp in whole seconds that is as recent as the scan proves nothing."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import virtualref as vr
from tests.support.servers import ftp_server
from tests.support.small import deliver, touch, values
from virtualref.formats import checksums, scan
from virtualref.model.source import Stamp
from virtualref.storage import chains, evidence

pytestmark = pytest.mark.usefixtures("here")


def soon():
    """Return a second that stays recent however slowly the test runs, as from a server whose clock is ahead."""
    return int(time.time()) + 600


@pytest.fixture(params=["disk", "ftp"])
def url(request, here):
    with ftp_server(here) as root:
        yield {"disk": str(here), "ftp": root}[request.param] + "/a.nc"


def test_a_second_write_within_the_second_is_seen(url):
    second = soon()
    catalog = vr.Catalog("c.vref")

    def write(value):
        data = {"v": (("time", "x"), np.full((1, 2), value))}
        deliver("a.nc", [0], data, stamp=second, encoding={"v": {"fletcher32": True}})

    def read(references):
        return references.to_xarray()["v"][0, 0].item()  # part of a chunk, which is therefore cached

    write(1.0)
    catalog.append(url, dim="time")
    references = catalog.load()
    assert read(references) == 1
    result = catalog.append(url)
    assert (result.version, result.unchanged) == (1, [url])
    write(2.0)
    with pytest.raises(vr.StaleSourceError, match="checksum differs"):
        read(references)
    assert catalog.append(url).replaced == [url]
    assert read(catalog.load()) == 2


def test_a_cache_copies_a_file_after_its_second(here, monkeypatch):
    second = soon()
    deliver("a.nc", [0], [1], stamp=second)
    monkeypatch.setattr(chains, "time", SimpleNamespace(sleep=lambda seconds: deliver("a.nc", [0], [2], stamp=second)))
    with ftp_server(here) as root:
        assert values(vr.scan(f"simplecache::{root}/a.nc")) == [2]


def test_the_next_version_stores_the_stamp_once_it_has_been_proved(monkeypatch):
    catalog = vr.Catalog("c.vref")
    catalog.append(deliver("a.nc", [0], stamp=soon()), dim="time")
    monkeypatch.setattr(evidence, "_CLOCK_ERROR_SECONDS", 0)  # as if that second had passed
    scanned = []
    for _ in range(2):
        deliver("b.nc", [1], [len(scanned)])
        catalog.append("*.nc", progress=lambda done, total: scanned.append(total))
    assert (scanned[0], scanned[-1]) == (2, 1)


def test_a_file_without_a_checksum_is_scanned_after_its_second(monkeypatch):
    second = soon()
    deliver("a.nc", [0], [1], stamp=second)
    monkeypatch.setattr(checksums, "CHEAP_BYTES", 0)
    monkeypatch.setattr(scan.time, "sleep", lambda seconds: deliver("a.nc", [1], [2], stamp=second))
    references = vr.scan("a.nc")
    assert (values(references), values(references, "time", decode_times=False)) == ([2], [1])
    monkeypatch.setattr(scan.time, "sleep", lambda seconds: touch("a.nc", second + 1))
    with pytest.raises(vr.ScanError, match="changed during the scan"):
        vr.scan("a.nc")


@pytest.mark.parametrize(
    ("url", "token", "is_recent"),
    [
        ("https://host/a.nc", "{seconds:x}-3e8", True),  # nginx: the time in seconds, and the size
        ("https://host/a.nc", "3e8-{microseconds:x}", True),  # Apache, on a disk that keeps whole seconds
        ("https://host/a.nc", "3e8-60dd710230240", False),  # Apache, with microseconds
        ("https://host/a.nc", "9e107d9d372bb6826bd81d3542a419d6", False),  # a bucket: a hash of the bytes
        ("s3://bucket/a.nc", "9e107d9d372bb6826bd81d3542a419d6", False),
        ("sftp://host/a.nc", "{seconds}.0", True),
    ],
)
def test_which_tags_are_finer_than_a_second(url, token, is_recent):
    second = soon()
    token = token.format(seconds=second, microseconds=second * 10**6)
    assert evidence.is_too_recent(url, Stamp(1000, token, second)) == is_recent
    assert not evidence.is_too_recent(url, Stamp(1000, token, time.time() - 60))
