import pytest

from virtualref.errors import UsageError
from virtualref.storage import urls

pytestmark = pytest.mark.quick


def test_a_local_file_has_one_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "a b" / "100%#é.nc"
    spellings = [path, str(path), f"file://{path}", "a b/100%#é.nc", "./a b//100%#é.nc", "x/../a b/100%#é.nc"]
    assert {urls.normalize(spelling) for spelling in spellings} == {str(path)}


def test_dots_after_a_link_lead_where_the_system_goes(tmp_path):
    (tmp_path / "real" / "deep").mkdir(parents=True)
    (tmp_path / "real" / "a.nc").touch()
    (tmp_path / "link").symlink_to(tmp_path / "real" / "deep")
    assert urls.normalize(tmp_path / "link" / ".." / "a.nc") == str(tmp_path / "real" / "a.nc")
    assert urls.normalize(tmp_path / "link" / "a.nc") == str(tmp_path / "link" / "a.nc")


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter2@127.0.0.1/a.nc",
        "https://hunter2@127.0.0.1/a.nc",
        "s3://key:hunter2@bucket/a.nc",
        "s3://key:a/hunter2@bucket/a.nc",
        "zip://a.nc::ftp://me:hunter2/b@127.0.0.1/a.zip",
        "simplecache::http://me:hunter2@127.0.0.1/a.nc",
    ],
)
def test_a_password_is_rejected_and_not_repeated(url):
    with pytest.raises(UsageError, match="storage_options") as caught:
        urls.normalize(url)
    assert "hunter2" not in str(caught.value)


def test_an_at_sign_elsewhere_is_not_a_password():
    chained = ("zip://T00:00.nc::sftp://me@127.0.0.1/a.zip", "zip://a.nc::sftp://me@127.0.0.1:22/a@b.zip")
    for url in (
        *chained,
        "http://[::1]:80/a@b.nc",
        "abfs://container@account/a.nc",
        "http://127.0.0.1:80/a@b.nc",
        "s3://bucket/a:b@c.nc",
    ):
        assert urls.normalize(url) == url


def test_join_quotes_only_for_http_and_keeps_a_query():
    assert urls.join("s3://bucket/a", "b %#.nc") == "s3://bucket/a/b %#.nc"
    assert urls.join("http://127.0.0.1/a?sig=1", "b %#.nc") == "http://127.0.0.1/a/b%20%25%23.nc?sig=1"


def test_remap_takes_the_longest_prefix_of_whole_parts():
    prefixes = {"/data": "/x", "/data/sub": "http://127.0.0.1/y"}
    assert urls.remap("/data/a.nc", prefixes) == "/x/a.nc"
    assert urls.remap("/data2/a.nc", prefixes) == "/data2/a.nc"
    assert urls.remap("/data/sub/a b.nc", prefixes) == "http://127.0.0.1/y/a%20b.nc"
    assert urls.remap("http://127.0.0.1/y/a%20b.nc", {"http://127.0.0.1/y": "/z"}) == "/z/a b.nc"


PREFIXES = ["http://127.0.0.1:1/data", "s3://bucket", "/srv/data"]


@pytest.mark.parametrize("url", ["http://127.0.0.1:1/data/a..b.nc", "s3://bucket/x/a.nc", "/srv/data/..a.nc"])
def test_what_lies_under_a_prefix_is_allowed(url):
    assert urls.is_allowed(url, PREFIXES)


@pytest.mark.parametrize(
    "url",
    [
        "/srv/data/../a.nc",
        "/srv/data2/a.nc",
        "s3://bucket2/a.nc",
        "s3://bucket/../other/a.nc",
        "s3://bucket/a::file:///srv/a.nc",
        "simplecache::s3://bucket/a.nc",
        "zip://a.nc::/srv/data/a.zip",
        "http://127.0.0.1:10/data/a.nc",
        "http://127.0.0.1:1/database/a.nc",
        *(f"http://127.0.0.1:1/data/{dots}/a.nc" for dots in ("..", "%2e%2e", "%252e%252e", ".\t.", "..;x", "x\\..")),
    ],
)
def test_what_may_lead_elsewhere_is_not_allowed(url):
    assert not urls.is_allowed(url, PREFIXES)
