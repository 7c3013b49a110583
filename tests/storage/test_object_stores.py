"""Options for each protocol, folders that are objects, and ranges that are fetched together."""

import threading
from pathlib import Path

import pytest
import xarray as xr
from click.testing import CliRunner

import virtualref as vr
from tests.support.servers import S3Proxy
from tests.support.small import values, write
from virtualref.cli import main
from virtualref.storage import Storage

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def sources(s3, bucket, http):
    Storage(s3).write(f"{bucket}/0.nc", Path(write("0.nc", [0])).read_bytes())
    http.token = "project=7"
    return [f"{bucket}/0.nc", f"{http.url}/{write('1.nc', [1])}", f"simplecache::{http.url}/{write('2.nc', [2])}"]


def test_one_dataset_spans_protocols(s3, bucket, sources):
    options = {"s3": dict(s3), "https": {"params": {"project": "7"}}}
    vr.Catalog(f"{bucket}/c.vref", storage_options=options).append(sources, dim="time", workers=2)
    references = vr.load(f"{bucket}/c.vref", storage_options=options, allow=[url[:-5] for url in sources])
    assert values(references) == [0, 1, 2]
    assert options == {"s3": s3, "https": {"params": {"project": "7"}}}


def test_flat_options_that_do_not_suit_name_the_way_out(s3, sources):
    with pytest.raises(vr.ScanError, match=r'1\.nc.*do not suit http.*\{"s3": \{') as caught:
        vr.combine(sources, dim="time", storage_options=s3)
    assert s3["secret"] not in str(caught.value)


def test_the_command_takes_options_for_each_protocol(s3, sources):
    options = [f"s3.{name}={s3[name]}" for name in ("key", "secret", "endpoint_url")] + ["http.params.project=7"]
    flags = [word for option in options for word in ("--storage-option", option)]
    result = CliRunner().invoke(main, ["append", "c.vref", *sources, "--dim", "time", *flags])
    assert (result.exit_code, "3 added" in result.output) == (0, True), result.output


def test_a_missing_key_file_is_not_a_missing_source(sftp):
    with pytest.raises(OSError, match=r"absent\.pem", check=lambda error: not isinstance(error, FileNotFoundError)):
        Storage({**sftp[1], "password": None, "key_filename": "absent.pem"}).stamp(f"{sftp[0]}/a.nc")


@pytest.mark.parametrize("kind", ["azure", "s3"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_whose_folders_are_empty_objects(request, kind, zarr_format):
    """As ADLS Gen2 shows its folders to the Blob API, and as some S3 clients make them."""
    options, root = request.getfixturevalue(kind), request.getfixturevalue("bucket" if kind == "s3" else "container")
    dataset = xr.Dataset({"v": (("time", "x"), [[1.0, 2.0]])}, {"time": [5]})
    dataset.to_zarr("in/a.zarr", zarr_format=zarr_format, consolidated=False)
    storage = Storage(options)
    for path in [Path("in"), *Path("in").rglob("*")]:
        if path.is_file() or kind == "s3":
            storage.write(f"{root}/{path}", path.read_bytes() if path.is_file() else b"")
        else:
            from azure.storage.blob import BlobServiceClient

            service = BlobServiceClient.from_connection_string(options["connection_string"])
            blob = service.get_blob_client(root.partition("://")[2].partition("@")[0], str(path))
            blob.upload_blob(b"", metadata={"hdi_isfolder": "true"})
    xr.testing.assert_identical(vr.scan(f"{root}/in/a.zarr", storage_options=options).to_xarray().load(), dataset)
    catalog = vr.Catalog(f"{root}/c.vref", storage_options=options)
    assert catalog.append(f"{root}/in/*.zarr", dim="time").added == [f"{root}/in/a.zarr"]
    for name in ("in/a.zarr", "**/a*.zarr"):
        assert catalog.append(f"{root}/{name}").unchanged == [f"{root}/in/a.zarr"]
    assert values(catalog) == [[1, 2]]


def test_ranges_are_fetched_concurrently_on_azure(azure, container):
    """No request is answered until all four have come."""
    Storage(azure).write(f"{container}/a", bytes(range(100)))
    endpoint, together = azure["connection_string"].split("BlobEndpoint=")[1], threading.Barrier(4, timeout=20)
    with S3Proxy({"endpoint_url": endpoint.removesuffix("/account")}) as proxy:
        proxy.fault = lambda method, path: together.wait() * 0 if method == "GET" else None
        storage = Storage({"connection_string": azure["connection_string"].replace(endpoint, f"{proxy.url}/account")})
        assert storage.read_ranges(f"{container}/a", [(n, n + 1) for n in range(4)])[0] == [b"\0", b"\1", b"\2", b"\3"]
    assert not together.broken
