"""One contract, kept by every kind of storage."""

import multiprocessing
import os
import pickle
import re
import sys
import uuid

import pytest

from tests.support.servers import FileServer, ftp_server
from virtualref.storage import Storage, urls
from virtualref.storage.blocks import BLOCK_SIZE

DATA = bytes(range(256)) * 4
NAMES = ["a b.nc", "100%.nc", "%41.nc", "#1.nc", "é€.nc", "a+b&c.nc", "what?.nc", "[1].nc"]


class Place:
    """A folder to read at `url`, and to write at `source`."""

    def __init__(self, url, source=None, options=None):
        self.url, self.source, self.storage = url, source or url, Storage(options)

    def put(self, key, data=DATA):
        self.storage.write(urls.join(self.source, key), data)
        return urls.join(self.url, key)


def without_validators(status, headers, body):
    return status, {name: value for name, value in headers.items() if name not in ("ETag", "Last-Modified")}, body


def without_size(status, headers, body):
    return status, {name: re.sub(r"/\d+$", "/*", str(value)) for name, value in headers.items()}, body


HTTP = ["http", "http without ranges", "http without validators", "http without sizes", "http without HEAD"]
FTP = {"ftp": (), "ftp without MLSD": ("MLSD",), "ftp without times": ("MLSD", "MDTM")}
FTP["ftp with only MLSD"] = ("SIZE", "MDTM")


@pytest.fixture(params=["local", "memory", "s3", "azure", "sftp", *HTTP, *FTP, "simplecache", "blockcache"])
def place(request, tmp_path):
    kind, folder, fixture = request.param, tmp_path / "served", request.getfixturevalue
    if kind in (*HTTP, "simplecache", "blockcache"):
        with FileServer(folder, honour_ranges=kind != "http without ranges", indexes=True) as server:
            server.distort = {HTTP[2]: without_validators, HTTP[3]: without_size}.get(kind, server.distort)
            server.fault = lambda method, path: 404 if (kind, method) == (HTTP[4], "HEAD") else None
            url = server.url if kind in HTTP else f"{kind}::{server.url}"
            yield Place(url, str(folder), {"simplecache": {"cache_storage": tmp_path / "cache"}})
    elif kind in FTP:
        with ftp_server(tmp_path, without=FTP[kind]) as url:
            yield Place(f"{url}/served", str(folder))
    elif kind == "sftp":
        yield Place(f"{fixture('sftp')[0]}{folder}", str(folder), fixture("sftp")[1])
    elif kind in ("s3", "azure"):
        yield Place(f"{fixture('bucket' if kind == 's3' else 'container')}/folder", options=fixture(kind))
    else:
        yield Place(str(tmp_path) if kind == "local" else f"memory://{uuid.uuid4().hex}")


writable = pytest.mark.parametrize("place", ["local", "memory", "s3", "azure"], indirect=True)


def test_ranges_are_slices(place):
    url = place.put("a")
    ranges = [(0, 1), (700, 900), (5, 5), (1000, 2000), (1024, 1030), (5000, 5001), (3, 600)]
    buffers, stamp = place.storage.read_ranges(url, ranges)
    assert [bytes(buffer) for buffer in buffers] == [DATA[start:stop] for start, stop in ranges]
    assert stamp == place.storage.stamp(url)
    assert stamp.size == len(DATA)


def test_an_empty_object(place):
    url = place.put("a", b"")
    file, stamp = place.storage.open(url)
    with file:
        assert (place.storage.read(url), file.read(), stamp.size) == (b"", b"", 0)


def test_an_open_file_seeks_across_blocks(place):
    data = os.urandom(2 * BLOCK_SIZE + 100)
    with place.storage.open(place.put("a", data))[0] as file:
        for start, size in [(BLOCK_SIZE - 5, 10), (len(data) - 3, 10), (0, len(data))]:
            file.seek(start)
            assert file.read(size) == data[start : start + size]


def test_absence_is_file_not_found(place):
    place.put("a")
    url = urls.join(place.url, "b")
    for call in (place.storage.stamp, place.storage.read, place.storage.open):
        with pytest.raises(FileNotFoundError):
            call(url)


def test_another_writer_is_seen_at_once(place):
    url = place.put("a.nc")
    place.storage.glob(f"{place.url}/*.nc")
    before = place.storage.stamp(url)
    other = Place(place.url, place.source, {**place.storage.options, "skip_instance_cache": True})
    other.put("a.nc", DATA + b"more")
    new = other.put("b.nc")
    assert place.storage.stamp(url) != before
    assert list(place.storage.glob(f"{place.url}/*.nc")) == [url, new]


def test_bytes_and_stamp_are_of_one_version(place):
    """The size stays, and the parent's listing may be in a cache."""
    url, seen = place.put("a.nc"), set()
    for number, data in enumerate([DATA, DATA[::-1]], 1):
        place.storage.glob(f"{place.url}/*.nc")
        written = Place(place.source, options={**place.storage.options, "skip_instance_cache": True}).put("a.nc", data)
        if urls.is_local(written):
            os.utime(written, (number, number))
        (part,), stamp = place.storage.read_ranges(url, [(5, 9)])
        file, opened = place.storage.open(url)
        with file:
            assert (bytes(part), file.read(), place.storage.read(url)) == (data[5:9], data, data)
        assert stamp == opened == place.storage.stamp(url)
        seen.add(stamp)
    assert len(seen) == 2


def test_awkward_names_are_found_and_read(place):
    contents = {place.put(name, name.encode()): name for name in NAMES}
    matches = place.storage.glob(f"{place.url}/*.nc")
    assert list(matches) == sorted(contents)
    for url, listed in matches.items():
        assert place.storage.read(url).decode() == urls.file_name(url) == contents[url]
        assert not listed.token or listed == place.storage.stamp(url)
        assert not place.storage.is_pattern(url)


def test_a_glob_crosses_folders_only_where_it_says_so(place):
    top, middle, _ = (place.put(key) for key in ("a.nc", "x/b.nc", "x/c.txt"))
    deep = place.put("x/y/d.nc")
    assert list(place.storage.glob(f"{place.url}/*/*.nc")) == [middle]
    assert list(place.storage.glob(f"{place.url}/**/*.nc")) == [top, middle, deep]
    assert place.storage.glob(f"{place.url}/absent/*.nc") == {}


def test_a_recursive_listing_has_every_stamp(place):
    keys = ["a", "x/.b", "x/y/c"]
    stamps = [place.storage.stamp(place.put(key)) for key in keys]
    assert place.storage.list(place.url, recursive=True) == dict(zip(keys, stamps, strict=True))


def test_storage_pickles_after_use(place):
    url = place.put("a")
    place.storage.read(url)
    assert pickle.loads(pickle.dumps(place.storage)).read(url) == DATA


@writable
def test_create_never_overwrites(place):
    url = urls.join(place.url, "a")
    place.storage.check_can_create(place.url)
    place.storage.create(url, b"first")
    with pytest.raises(FileExistsError):
        place.storage.create(url, b"second")
    assert place.storage.read(url) == b"first"
    assert list(place.storage.list(place.url)) == ["a"]


@writable
def test_a_write_that_fails_leaves_the_old_object(place):
    url = place.put("a")
    with pytest.raises(KeyError), place.storage.writing(url) as file:
        file.write(b"half")
        raise KeyError
    assert place.storage.read(url) == DATA
    assert list(place.storage.list(place.url)) == ["a"]


@writable
def test_a_large_write(place):
    data = os.urandom(1 << 20) * 9
    assert place.storage.read(place.put("a", data)) == data


@writable
def test_list_and_delete(place):
    first, _ = place.put("a"), place.put("x/b")
    assert place.storage.list(place.url) == {"a": place.storage.stamp(first), "x": None}
    assert list(place.storage.list(place.url, recursive=True)) == ["a", "x/b"]
    place.storage.delete(first)
    place.storage.delete(first)
    assert list(place.storage.list(place.url)) == ["x"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("place", ["s3", "http", "ftp"], indirect=True)
def test_storage_works_across_a_fork(place):
    url = place.put("a")
    assert place.storage.read(url) == DATA
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(place.storage.read(url) != DATA))
    child.start()
    child.join(60)
    child.kill()
    assert (child.exitcode, place.storage.read(url)) == (0, DATA)
