import pytest

import virtualref as vr
from tests.support.files import release_file
from tests.support.servers import S3Proxy
from virtualref.sources.discovery import find_sources
from virtualref.storage import Storage

pytestmark = pytest.mark.quick

KEYS = ["b.nc", "a.h5", "plain", ".hidden.nc", "README", "a.md5", "c.nc.part", "deep/d.nc", "store/zarr.json"]


@pytest.fixture(params=["local", "s3"])
def find(request, tmp_path):
    """Maps a name inside a folder of KEYS to the keys that it stands for, with their stamps."""
    storage = Storage(request.getfixturevalue("s3") if request.param == "s3" else None)
    folder = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path
    for key in KEYS:
        storage.write(f"{folder}/in/{key}", b"123", durable=False)

    def find(name):
        (found,) = find_sources([f"{folder}/in/{name}".removesuffix("/")], storage)
        return {url.removeprefix(f"{folder}/in/"): stamp for url, stamp in found.items()}

    return find


def test_a_folder_gives_its_files_and_stores_without_sidecars(find):
    assert [(key, stamp.size) for key, stamp in find("").items()] == [
        (k, 3) for k in ("a.h5", "b.nc", "plain", "store")
    ]


def test_a_glob_gives_all_that_it_matches_but_folders_and_hidden_files(find):
    assert list(find("a.*")) == ["a.h5", "a.md5"]
    assert list(find("**/*.nc")) == ["b.nc", "deep/d.nc"]
    assert list(find(".*.nc")) == [".hidden.nc"]
    assert list(find("d*")) == list(find("*.grib")) == []


def test_a_named_file_that_is_absent_comes_with_the_reason(find):
    assert isinstance(find("absent.nc")["absent.nc"], FileNotFoundError)


def test_a_listing_that_fails_is_a_rejection_and_blocks_no_other_source(s3, bucket, tmp_path):
    good, pattern = release_file(tmp_path, 0), f"{bucket}/in/*.nc"
    with S3Proxy(s3) as proxy:
        proxy.fault = lambda method, path: 403
        result = vr.Catalog(tmp_path / "c.vref").append([pattern, good], on_error="skip", storage_options=proxy.options)
    assert result.added == [good]
    assert "AccessDenied" in str(result.rejected[pattern])
