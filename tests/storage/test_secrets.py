"""No catalog, export, message or log holds a credential."""

import json
import logging
import traceback
from pathlib import Path

import pytest
import xarray as xr
from click.testing import CliRunner

import virtualref as vr
from tests.support.servers import free_port
from tests.support.small import values, write
from virtualref.cli import main
from virtualref.errors import redact
from virtualref.storage import urls

pytestmark = pytest.mark.usefixtures("here")
SECRET = "hunter2hunter2"
NAMES = "X-Amz-Signature X-Amz-Security-Token X-Goog-Credential AWSAccessKeyId sig jwt authz access_token __token__"
NAMES += " key api_key apiKey subscription-key password client_secret auth Authorization"
QUERIES = [f"?a=1&{name}={SECRET}&b=2" for name in NAMES.split()]
QUERIES += [f"?authz=Bearer%20{SECRET}", f"?authz=Bearer {SECRET}", f";jsessionid={SECRET}", f"?to=x%3Fsig%3D{SECRET}"]
QUERIES += [f"?t=eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{SECRET}"]


@pytest.mark.parametrize("query", QUERIES)
def test_what_is_a_secret(query):
    url = f"https://example.org/a.nc{query}"
    assert urls.holds_secret(url)
    assert SECRET not in redact(f"cannot scan {url}: it is empty.")
    assert redact(f"cannot scan {url}: it is empty.").endswith(": it is empty.")


@pytest.mark.parametrize(
    "query", ["?key=a.nc", "?key=2024/01/fc_00.nc4", "?key=t2m", "?key=2024-01-01", "?author=me&pass=ascending"]
)
def test_what_is_not_a_secret(query):
    text = f"cannot scan https://example.org/get{query}: it is empty."
    assert redact(text) == text


def test_json_stays_json_and_a_local_name_stays_whole():
    text = json.dumps({"link": f'<a href="https://example.org/?sig={SECRET}">', "file": "/data/b&token=1.nc"})
    assert json.loads(redact(text)) == {"link": '<a href="https://example.org/?sig=***">', "file": "/data/b&token=1.nc"}


def test_a_harmless_key_and_a_local_name_go_into_a_catalog(http):
    write("a.nc", [0]), write("b&token=1.nc", [1])
    vr.Catalog("c.vref").append([f"{http.url}/a.nc?key=a.nc", "b&token=1.nc"], dim="time")
    assert values(vr.load(vr.load("c.vref").to_dict())) == [0, 1]


def told(call):
    with pytest.raises(vr.VirtualRefError) as caught:
        call()
    return "".join(traceback.format_exception(caught.value))


def test_a_signed_url_is_read_but_never_written_or_shown(http, caplog):
    caplog.set_level(logging.DEBUG, "virtualref")
    write("a.nc", [0]), write("b.nc", [1], {"v": ("time", [1])})
    http.token = f"jwt={SECRET}"
    signed = [f"{http.url}/{name}?{http.token}" for name in ("a.nc", "b.nc")]
    references, catalog = vr.combine(signed, dim="time"), vr.Catalog("c.vref")
    dataset, drift = references.to_xarray().load(), vr.diff(signed)
    shown = [references, references.info(), references._repr_html_(), references.to_store(), drift, drift.to_dict()]
    shown += [
        xr.open_dataset(signed[0], engine="virtualref").encoding,
        xr.open_datatree(signed[0], engine="virtualref").encoding,
    ]
    shown += [dataset.v.encoding, catalog.append(signed, dim="time", on_error="skip")]
    for export in (
        references.to_json,
        references.to_parquet,
        lambda path: vr.compat.SingleHdf5ToZarr(signed[0]).translate(),
    ):
        shown.append(told(lambda export=export: export("out")))
        assert "holds a secret" in shown[-1]
    references.materialize("copy.zarr")
    for command in (["diff", *signed], ["diff", *signed, "--json"], ["scan", signed[0], "-"]):
        shown.append(CliRunner().invoke(main, command).output)
    for status in (403, 404):
        http.fault = lambda method, path, status=status: status
        shown += [told(lambda: values(references)), told(lambda: vr.scan(signed[0]))]
    shown.append(told(lambda: vr.scan(f"http://127.0.0.1:{free_port()}/a.nc?{http.token}")))
    written = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert not [item for item in [*shown, *written, caplog.text] if SECRET in str(item)]


def test_the_remedy_keeps_the_secret_in_the_options(http):
    write("a.nc", [0])
    http.token = f"opaque={SECRET}"
    catalog = vr.Catalog("c.vref", storage_options={"http": {"params": {"opaque": SECRET}}})
    catalog.append(f"{http.url}/a.nc", dim="time")
    assert values(catalog) == [0]
    http.fault = lambda method, path: 401
    assert SECRET not in told(lambda: values(catalog))
