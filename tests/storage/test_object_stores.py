"""Options for each protocol, folders that are objects, and ranges that are fetched together."""

import threading
from pathlib import Path

import pytest
import xarray as xr
from click.testing import CliRunner

import virtualref as vr
from tests.support.errors import raises
from tests.support.servers import S3Proxy
from tests.support.small import values, write
from virtualref.cli import main
from virtualref.export.destinations import check_apart
from virtualref.storage import Storage

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def sources(s3, bucket, http):
    Storage(s3).write(f"{bucket}/0.nc", Path(write("0.nc", [0])).read_bytes())
    http.token = "project=7"
    return [f"{bucket}/0.nc", f"{http.url}/{write('1.nc', [1])}", f"simplecache::{http.url}/{write('2.nc', [2])}"]


def test_one_dataset_spans_protocols(s3, bucket, sources):
    options = {"s3": dict(s3), "http": {"params": {"project": "7"}}}
    vr.Catalog(f"{bucket}/c.vref", storage_options=options).append(sources, dim="time", workers=2)
    references = vr.load(f"{bucket}/c.vref", storage_options=options, allow=[url[:-5] for url in sources])
    assert values(references) == [0, 1, 2]
    assert options == {"s3": s3, "http": {"params": {"project": "7"}}}


def test_flat_options_that_do_not_suit_get_a_remedy(s3, sources):
    with raises("storage-failed", r'1\.nc.*do not suit http.*\{"s3": \{', kind=vr.ScanError) as caught:
        vr.combine(sources, dim="time", storage_options=s3)
    assert s3["secret"] not in str(caught.value)
    assert "--storage-option s3.KEY=VALUE" in caught.value.for_command()


def test_the_command_takes_options_for_each_protocol(s3, sources):
    options = [f"s3.{name}={s3[name]}" for name in ("key", "secret", "endpoint_url")] + [
        "http.params.project=7",
        "http.headers.X-Project=7",
    ]
    flags = [word for option in options for word in ("--storage-option", option)]
    result = CliRunner().invoke(main, ["append", "c.vref", *sources, "--dim", "time", *flags])
    assert (result.exit_code, "3 added" in result.output) == (0, True), result.output


def test_a_missing_key_file_is_not_a_missing_source(sftp):
    with pytest.raises(OSError, match=r"absent\.pem", check=lambda error: not isinstance(error, FileNotFoundError)):
        Storage({**sftp[1], "password": None, "key_filename": "absent.pem"}).stamp(f"{sftp[0]}/a.nc")


MARKERS = {"adls": ("", {"hdi_isfolder": "true"}), "slash": ("/", {}), "plain": ("", {})}


@pytest.fixture(params=["azure adls", "azure slash", "azure plain", "s3 slash", "s3 plain"])
def marked(request):
    """Uploads the folder `in`, with an empty object for each folder. Gives the store's URL and options."""
    kind, marker = request.param.split()
    options, root = request.getfixturevalue(kind), request.getfixturevalue("bucket" if kind == "s3" else "container")
    name, (end, metadata) = root.partition("://")[2].partition("@")[0], MARKERS[marker]

    def upload():
        for path in [Path("in"), *Path("in").rglob("*")]:
            if path.is_file():
                Storage(options).write(f"{root}/{path}", path.read_bytes())
            elif kind == "s3":
                Storage(options).transport(root).filesystem().call_s3("put_object", Bucket=name, Key=f"{path}{end}")
            else:
                from azure.storage.blob import BlobClient

                blob = BlobClient.from_connection_string(options["connection_string"], name, f"{path}{end}")
                blob.upload_blob(b"", metadata=metadata)
        return root, options

    return upload


def test_stores_whose_folders_are_empty_objects(marked):
    for zarr_format in (2, 3):
        dataset = xr.Dataset({"v": (("time", "x"), [[1.0, zarr_format]])}, {"time": [zarr_format]})
        dataset.to_zarr(f"in/{zarr_format}.zarr", zarr_format=zarr_format, consolidated=False)
    root, options = marked()
    stores = [f"{root}/in/2.zarr", f"{root}/in/3.zarr"]
    xr.testing.assert_identical(vr.scan(stores[1], storage_options=options).to_xarray().load(), dataset)
    catalog = vr.Catalog(f"{root}/c.vref", storage_options=options)
    assert catalog.append(f"{root}/in/*.zarr", dim="time").added == stores
    for name in ("in", "**/?.zarr", "in/**"):
        assert catalog.append(f"{root}/{name}").unchanged == stores
    assert values(catalog) == [[1, 2], [1, 3]]
    for path in Path("in/2.zarr").rglob("*"):
        if path.is_file():
            Storage(options).delete(f"{root}/{path}")
    assert "missing=True" in str(catalog.verify().problems[stores[0]])
    assert catalog.drop(missing=True).files == stores[:1]


def test_folders_that_are_empty_objects(marked):
    for day in (0, 1):
        Path(f"in/d{day}").mkdir(parents=True)
        references = vr.scan(write(f"in/d{day}/a.nc", [day]))
    references.to_parquet("in/refs")
    root, options = marked()
    for pattern, days in {"*/*.nc": [0, 1], "d*/a.nc": [0, 1], "**/a*.nc": [0, 1], "d1/*": [1], "d1": [1]}.items():
        assert values(vr.combine(f"{root}/in/{pattern}", dim="time", storage_options=options)) == days
    with pytest.raises(vr.ExportError):
        references.materialize(f"{root}/in", storage_options=options)
    vr.scan("in/d0/a.nc").to_parquet(f"{root}/in/refs", storage_options=options)
    assert values(vr.load(f"{root}/in/refs", storage_options=options, allow=[Path.cwd()])) == [0]


def test_no_spelling_of_a_source_is_written_to(azure, container):
    name = container.partition("://")[2].partition("@")[0]
    vr.scan(write("a.nc", [7])).materialize(f"{container}/m.zarr", storage_options=azure)
    references = vr.scan(f"abfs://{name}/m.zarr", storage_options=azure)
    for root in (container, f"az://{name}", f"abfss://{name}", f"simplecache::az://{name}"):
        with pytest.raises(vr.ExportError, match="from which this dataset is read"):
            references.materialize(f"{root}/m.zarr")
    assert values(references) == [7]
    check_apart(f"abfs://{name}@other.dfs.core.windows.net/m.zarr", [f"{container}/m.zarr"])


def test_ranges_are_fetched_concurrently_on_azure(azure, container):
    """No request is answered until all four have come."""
    Storage(azure).write(f"{container}/a", bytes(range(100)))
    endpoint, together = azure["connection_string"].split("BlobEndpoint=")[1], threading.Barrier(4, timeout=20)
    with S3Proxy({"endpoint_url": endpoint.removesuffix("/account")}) as proxy:
        proxy.fault = lambda method, path: together.wait() * 0 if method == "GET" else None
        storage = Storage({"connection_string": azure["connection_string"].replace(endpoint, f"{proxy.url}/account")})
        assert storage.read_ranges(f"{container}/a", [(n, n + 1) for n in range(4)])[0] == [b"\0", b"\1", b"\2", b"\3"]
    assert not together.broken
