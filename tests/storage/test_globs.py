"""Globs match what Python's do, and a folder that cannot be listed is never taken for empty."""

import glob
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import virtualref as vr
from tests.support.errors import raises
from tests.support.servers import FileServer, S3Proxy, ftp_server
from tests.support.small import values, write
from virtualref.storage import Storage

FOLDERS = st.lists(st.sampled_from(["a", "ab", "b", ".h"]), max_size=3)
PATHS = st.sets(
    st.builds(lambda folders, name: "/".join([*folders, name]), FOLDERS, st.sampled_from(["a.nc", ".b.nc"]))
)
PARTS = st.lists(st.sampled_from(["*", "**", "a", "a*", "?", "[ab]*", ".*", "*.nc", "a.nc"]), min_size=1, max_size=4)


@given(PATHS, PARTS)
def test_a_glob_matches_the_files_that_pythons_does(paths, parts):
    with tempfile.TemporaryDirectory() as root:
        for path in paths:
            Storage().write(f"{root}/{path}", b"x", durable=False)
            Storage().write(f"memory://{root[1:]}/{path}", b"x")
        pattern = "/".join([root, *parts])
        expected = sorted({path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)})
        for scheme in ("", "memory:/"):
            matches = Storage().glob(scheme + pattern)
            assert [url for url, stamp in matches.items() if stamp] == [scheme + path for path in expected]


@pytest.fixture
def years(tmp_path):
    for day, year in enumerate(["2020", "2021", "2022"]):
        (tmp_path / "in" / year).mkdir(parents=True)
        write(tmp_path / "in" / year / "a.nc", [day])
    return tmp_path


def assert_the_failure_shows(root, folder, options=None, patterns=("*/*.nc", "**/*.nc", "202?/a.nc")):
    catalog = vr.Catalog(folder / "c.vref", storage_options=options)
    catalog.append(f"{root}/in/202[02]/*.nc", dim="time")  # this glob has no need of that folder
    for pattern in patterns:
        with raises("listing-failed", r"in/2021.* cannot be listed.*narrow the glob", kind=vr.ScanError):
            catalog.append(f"{root}/in/{pattern}")
    assert values(catalog) == [0, 2]


@pytest.mark.parametrize("status", [403, 500])
def test_a_subfolder_that_fails_on_http(years, status):
    with FileServer(years, indexes=True) as server:
        server.fault = lambda method, path: status if path.rstrip("/").endswith("2021") else None
        assert_the_failure_shows(server.url, years, patterns=["*/*.nc", "**/*.nc"])


@pytest.mark.parametrize("without", [(), ("MLSD",)])
def test_a_subfolder_that_is_forbidden_on_ftp(years, without):
    with ftp_server(years, without=without, forbidden=["in/2021"]) as url:
        assert_the_failure_shows(url, years)
        with pytest.raises(PermissionError):  # and not absent, or `drop --missing` would drop it
            Storage().stamp(f"{url}/in/2021/a.nc")


def test_a_subfolder_that_fails_on_s3(years, s3, bucket):
    for path in years.glob("in/*/*"):
        Storage(s3).write(f"{bucket}/{path.relative_to(years)}", path.read_bytes())
    with S3Proxy(s3) as proxy:
        proxy.fault = lambda method, path: 403 if "prefix=in/2021" in path else None
        assert_the_failure_shows(bucket, years, proxy.options, ["*/*.nc", "202?/a.nc"])


def test_a_subfolder_that_is_forbidden_on_a_disk():
    """Root may read every folder, so the glob is made as another user."""
    code = """import os, sys
from virtualref.storage import Storage
os.geteuid() or os.seteuid(65534)
print(*Storage().glob(sys.argv[1]))"""
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        Storage().write(f"{root}/2020/a.nc", b"")
        Path(root, "2021").mkdir(mode=0)

        def run(pattern):
            return subprocess.run([sys.executable, "-c", code, f"{root}/{pattern}"], capture_output=True, text=True)

        assert run("*0/*.nc").stdout.split() == [f"{root}/2020/a.nc"]
        for pattern in ("*/*.nc", "**/*.nc", "2021/*.nc", "2021/x/*.nc"):
            assert "cannot be listed: Permission denied" in run(pattern).stderr


def test_a_glob_on_http_keeps_its_query(years):
    with FileServer(years, indexes=True) as server:
        server.token = "?project=7"
        assert values(vr.combine(f"{server.url}/in/*/*.nc?project=7", dim="time")) == [0, 1, 2]


@pytest.mark.parametrize(
    ("link", "name"),
    [
        ('<a href="./d01_00:00.nc">', "d01_00:00.nc"),
        ('<a href="a&amp;b.nc">', "a&b.nc"),
        ("<A HREF=a.nc>", "a.nc"),
        ('<a href="./a::b.nc">', "a%3A%3Ab.nc"),
        ('<a href=" /in/a.nc#top ">', "a.nc"),
        ('<a href="../in/a.nc">', "a.nc"),
        ('<a href="//HOST/in/a%20b.nc">', "a%20b.nc"),
        ('<base href="/"><a href="in/a.nc">', "a.nc"),
        ("<pre>http://HOST/in/a.nc</pre>", "a.nc"),
    ],
)
def test_links_as_pages_have_them(http, link, name):
    page = f'<a href="?C=N;O=D">Name</a><a href="/">Up</a><a href="/out/b.nc"></a><a href="//other/in/b.nc">{link}'
    page = page.replace("HOST", http.url.removeprefix("http://")).encode()
    http.distort = lambda status, headers, body: (200, {"Content-Type": "text/html"}, page)
    assert list(Storage().glob(f"{http.url}/in/*")) == [f"{http.url}/in/{name}"]


def test_a_response_that_is_not_a_listing_is_not_an_empty_folder(http):
    http.distort = lambda status, headers, body: (200, {"Content-Type": "application/json"}, b"[]")
    with pytest.raises(OSError, match="application/json"):
        Storage().glob(f"{http.url}/in/*")
    http.distort = lambda status, headers, body: (202, {"Content-Type": "text/html"}, b"<html>Come back later</html>")
    with pytest.raises(OSError, match="202"):
        Storage().glob(f"{http.url}/in/*")
    http.fault = lambda method, path: 302 if path == "in/" else 200
    http.distort = lambda status, headers, body: (status, {"Location": "/login?state=1"}, b"<html>Who are you?</html>")
    with pytest.raises(OSError, match="/login instead"):
        Storage().glob(f"{http.url}/in/*")


def test_sftp_gives_a_link_the_stamp_of_its_target(years, sftp):
    root, storage = f"{sftp[0]}{years}", Storage(sftp[1])
    (years / "latest").symlink_to(years / "in" / "2022")
    (years / "b.nc").symlink_to(years / "in" / "2022" / "a.nc")
    stamp = storage.stamp(f"{root}/in/2022/a.nc")
    assert storage.glob(f"{root}/*.nc") == {f"{root}/b.nc": stamp}
    assert storage.glob(f"{root}/l*/*.nc") == {f"{root}/latest/a.nc": stamp}


def test_both_links_of_a_chain_may_be_globs(years):
    for path in years.glob("in/*/*"):
        with zipfile.ZipFile(years / f"{path.parent.name}.zip", "w") as archive:
            archive.write(path, "x/a.nc")
    assert values(vr.combine(f"zip://*/*.nc::{years}/*.zip", dim="time")) == [0, 1, 2]
