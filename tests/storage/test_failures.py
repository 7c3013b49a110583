"""Servers that fail, or answer something else than was asked."""

import os

import pytest

from tests.support.servers import S3Proxy, free_port, s3_options
from virtualref.storage import Storage
from virtualref.storage.blocks import BLOCK_SIZE
from virtualref.storage.failures import ListingError
from virtualref.storage.retries import ATTEMPTS

pytestmark = pytest.mark.quick

DATA = bytes(range(256)) * 4


@pytest.fixture
def url(http):
    (http.folder / "a").write_bytes(DATA)
    return f"{http.url}/a"


def not_absent(error):
    return not isinstance(error, FileNotFoundError)


@pytest.mark.parametrize("status", [429, 503])
def test_a_transient_failure_is_retried(http, url, status):
    http.fault = lambda method, path: status if len(http.requests) < 2 else None
    assert Storage().read_ranges(url, [(10, 20)])[0] == [DATA[10:20]]
    assert len(http.requests) == 3


@pytest.mark.parametrize(("status", "requests"), [(500, ATTEMPTS), (401, 1)])
@pytest.mark.parametrize("call", ["read", "stamp"])
def test_a_lasting_failure_is_raised_and_is_not_absence(http, url, call, status, requests):
    http.fault = lambda method, path: status
    with pytest.raises(OSError, match=str(status), check=not_absent):
        getattr(Storage(), call)(url)
    assert len(http.requests) == requests


def test_a_server_without_head(http, url):
    stamp = Storage().stamp(url)
    http.fault = lambda method, path: 405 if method == "HEAD" else None
    assert Storage().stamp(url) == stamp


def test_a_body_that_breaks_off_is_fetched_again(http, url):
    def distort(status, headers, body):
        return status, {**headers, "Content-Length": len(body)}, body if http.requests else body[:3]

    http.distort = distort
    assert Storage().read_ranges(url, [(10, 20)])[0] == [DATA[10:20]]
    assert len(http.requests) == 2


@pytest.mark.parametrize(
    ("content_range", "body"),
    [("bytes 10-19/1024", DATA), ("bytes 12-21/1024", DATA[12:22]), ("bytes 10-14/1024", DATA[10:15]), ("", DATA)],
    ids=["whole body", "later", "shorter", "unsaid"],
)
def test_another_range_than_was_asked_is_an_error(http, url, content_range, body):
    http.distort = lambda status, headers, _: (206, {**headers, "Content-Range": content_range}, body)
    with pytest.raises(OSError, match=r"range|cut short"):
        Storage().read_ranges(url, [(10, 20)])


def test_a_wider_range_is_cut_down(http, url):
    http.distort = lambda status, headers, _: (206, {**headers, "Content-Range": "bytes 8-31/1024"}, DATA[8:32])
    assert Storage().read_ranges(url, [(10, 20)])[0] == [DATA[10:20]]


def test_an_unreadable_date_still_makes_a_stamp(http, url):
    http.distort = lambda status, headers, body: (status, {**headers, "ETag": "", "Last-Modified": "Monday"}, body)
    assert Storage().stamp(url).token == "Monday"


def test_an_open_file_notices_a_change(http):
    (http.folder / "a").write_bytes(bytes(2 * BLOCK_SIZE))
    file, _ = Storage().open(f"{http.url}/a")
    os.utime(http.folder / "a", (1, 1))
    file.seek(BLOCK_SIZE)
    with pytest.raises(OSError, match="changed"):
        file.read(1)


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize("pattern", ["*.nc", "fc*.nc", "*/*.nc"])
def test_a_failed_listing_is_not_an_empty_one(s3, bucket, status, pattern):
    with S3Proxy(s3) as proxy:
        proxy.fault = lambda method, path: status
        with pytest.raises(OSError, check=not_absent):
            Storage(proxy.options).glob(f"{bucket}/data/{pattern}")


def test_a_server_that_is_down_is_not_an_empty_folder():
    port = free_port()
    with pytest.raises(OSError, check=not_absent):
        Storage().glob(f"http://127.0.0.1:{port}/*.nc")
    options = {**s3_options(port), "config_kwargs": {"retries": {"total_max_attempts": 1}}}
    with pytest.raises(OSError, check=not_absent):
        Storage(options).stamp("s3://bucket/a.nc")


def test_s3_retries_are_botocores_and_not_multiplied(s3, bucket):
    with S3Proxy(s3) as proxy:
        proxy.fault = lambda method, path: 500
        storage = Storage({**proxy.options, "config_kwargs": {"retries": {"total_max_attempts": 2}}})
        with pytest.raises(OSError, check=not_absent):
            storage.read_ranges(f"{bucket}/a", [(0, 1)])
        assert len(proxy.requests) == 2


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read every folder")
def test_an_unreadable_folder_is_not_an_empty_one(tmp_path):
    (tmp_path / "data").mkdir(mode=0o100)
    with pytest.raises(ListingError, check=lambda error: isinstance(error.__cause__, PermissionError)):
        Storage().glob(f"{tmp_path}/data/*.nc")
