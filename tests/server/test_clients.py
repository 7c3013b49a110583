"""Real clients read a drifted archive with gaps as xarray reads its files, or fail."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import aiohttp
import netCDF4
import numpy as np
import pytest
import xarray as xr
from rasterio.transform import Affine

import virtualref as vr
from tests.support import small, tiff
from tests.support.command import run
from tests.support.drifts import DRIFTS, expected_dataset
from tests.support.files import CORPUS, concatenated, needs_corpus, release_file
from tests.support.serving import address, by_opendap, by_zarr, get, latest, running, serving

NAMES = ("t2m", "wind", "count", "total", "ratio", "wet")
needs_gdal = pytest.mark.skipif(not shutil.which("gdalmdiminfo"), reason="GDAL is absent: conda-forge has libgdal-core")
needs_zarrita = pytest.mark.skipif(
    not (shutil.which("node") and Path(os.environ.get("NODE_PATH", ""), "zarrita").is_dir()),
    reason="zarrita is absent: npm install it, and set NODE_PATH to its node_modules",
)


def gdal(url, *arguments):
    """It looks for absent coordinates even on other hosts, so our server stands in as the proxy to those."""
    proxy = {"http_proxy": "/".join(url.split("/")[:3]), "no_proxy": "127.0.0.1"}
    return subprocess.run(arguments, capture_output=True, text=True, env=os.environ | proxy)


def by_gdal(url, name, store=None):
    """With NaN for nodata. None if it fails."""
    done = gdal(url, "gdalmdiminfo", "-detailed", "-array", f"/{name}", store or f'ZARR:"/vsicurl/{url}"')
    if done.returncode or "Decompression" in done.stderr:
        return None
    found = json.loads(done.stdout)
    values = np.array(found["values"], float)
    return np.where(values == float(found.get("nodata_value", "nan")), np.nan, values)


def by_zarrita(url, *names):
    script, line = Path(__file__).with_name("read_zarr.mjs"), ["node", "--input-type=module", "-", url, *names]
    return json.loads(subprocess.check_output(line, input=script.read_bytes(), cwd=os.environ["NODE_PATH"]))


@pytest.mark.parametrize("consolidated", [True, False])
def test_xarray_through_zarr(site, consolidated):
    xr.testing.assert_identical(by_zarr(site.zarr, consolidated=consolidated), site.expected)


def test_the_netcdf_library_through_opendap(site):
    xr.testing.assert_identical(by_opendap(site.opendap), site.expected)


@pytest.mark.parametrize("key", [np.s_[::2, 1::2, ::3, 1:6:4], np.s_[1, ::-1, 4, [0, 3]], np.s_[::9, 3, 1:3, ::5]])
def test_strides(site, key):
    with netCDF4.Dataset(f"{site.opendap}#noprefetch") as remote:
        for name in ("t2m", "wind", "count"):
            np.testing.assert_array_equal(remote[name][key].data, site.expected[name][key])


def test_a_constraint_may_leave_out_the_last_axes(site):
    data = get(f"{site.opendap}.dods?count%5B1:2:3%5D%5B2%5D").body.partition(b"Data:\n")[2]
    np.testing.assert_array_equal(np.frombuffer(data, ">i4"), [60, 60, *site.expected["count"][1::2, 2].values.flat])


@needs_gdal
def test_gdal(site):
    for name in NAMES:
        np.testing.assert_allclose(by_gdal(site.zarr, name), site.expected[name], 1e-15, err_msg=name)


@needs_gdal
@pytest.mark.parametrize("kind", ["i4", "u4", "i8", "u8"])
def test_gdal_masks_no_large_integer(here, kind):
    ends = np.array([[np.iinfo(kind).min, np.iinfo(kind).max]], kind)
    catalog = vr.Catalog("a.vref")
    catalog.append(small.write("0.nc", [0], {"v": (("time", "x"), ends)}), dim="time")
    with serving(catalog) as url:
        store = latest(url)["zarr"]
        np.testing.assert_allclose(by_gdal(store, "v"), ends.astype(float), 1e-15)
        fill = json.loads(get(f"{store}/v/zarr.json").body)["fill_value"]
        assert gdal_nodata(store, "v") == fill

        catalog.append(small.write("1.nc", [1], {"v": (("time", "x"), np.array([[1, fill]], kind))}))
        store = latest(url, 2)["zarr"]
        assert by_gdal(store, "v") is None
        assert by_zarr(store)["v"].values.tolist() == [*ends.tolist(), [1, fill]]
        assert get(f"{store}/v/c/1/0").headers["Cache-Control"] == "no-store"


def gdal_nodata(url, name):
    return json.loads(gdal(url, "gdalmdiminfo", "-array", f"/{name}", f'ZARR:"/vsicurl/{url}"').stdout)["nodata_value"]


@needs_gdal
def test_gdal_masks_no_label(here):
    coords = {"band": np.arange(256, dtype="u1"), "few": np.uint8([0, 255])}
    vr.Catalog("a.vref").append(small.write("0.nc", [0], coords=coords), dim="time")
    with serving("a.vref") as url:
        for name, labels in coords.items():
            np.testing.assert_array_equal(by_gdal(latest(url)["zarr"], name), labels)
        assert by_zarr(latest(url)["zarr"])["few"].dtype == "u1"


@needs_gdal
def test_gdal_reads_a_name_with_a_space(here):
    paths = [small.write(f"{day}.nc", [day], {"wind speed": ("time", [day + 0.5])}) for day in (1, 2)]
    vr.Catalog("a.vref").append(paths, dim="time")
    with serving("a.vref") as url:
        assert by_gdal(f"{address(url)}.zarr", "wind%20speed").tolist() == [1.5, 2.5]
        assert by_zarr(f"{address(url)}.zarr")["wind speed"].values.tolist() == [1.5, 2.5]


@needs_gdal
@pytest.mark.parametrize("code", [32633, 4326])
def test_gdal_places_a_stack_of_scenes(here, code):
    place = Affine(0.5, 0, 10, 0, -0.5, 50)
    paths = [tiff.write_tiff(f"{day}.tif", crs=f"EPSG:{code}", transform=place) for day in (1, 2)]
    vr.Catalog("a.vref").append(paths, label="index")
    with serving("a.vref") as url:
        found = json.loads(gdal(url, "gdalinfo", "-json", f'ZARR:"/vsicurl/{address(url)}.zarr":/band_data:1:0').stdout)
    own = json.loads(gdal(url, "gdalinfo", "-json", paths[1]).stdout)
    assert found["stac"]["proj:epsg"] == code and found["geoTransform"] == list(place.to_gdal())
    assert found["wgs84Extent"] == own["wgs84Extent"]


@needs_gdal
def test_gdal_reads_an_export_with_http_urls(here, http):
    vr.Catalog("a.vref").append(paths := [release_file(here, number) for number in range(2)])
    run("export", "a.vref", "a.json", "--chunks", "native", "--remap", f"{here}={http.url}")
    assert str(here) not in Path("a.json").read_text()
    np.testing.assert_array_equal(by_gdal(http.url, "t2m", "a.json"), concatenated(paths)["t2m"])


@needs_zarrita
def test_zarrita(site):
    for name, values in by_zarrita(site.zarr, *NAMES, "step").items():
        np.testing.assert_array_equal(np.array(values, float), site.expected[name].values.ravel(), name)


def zarr_fails(urls, lose):
    store = xr.open_dataset(urls["zarr"], engine="zarr")
    lose()
    with pytest.raises(aiohttp.ClientResponseError):
        store["t2m"].load()


def netcdf_fails(urls, lose):
    with netCDF4.Dataset(f"{urls['opendap']}#noprefetch") as remote:
        lose()
        with pytest.raises((RuntimeError, IndexError, OSError)):
            remote["t2m"][:]


def gdal_fails(urls, lose):

    assert by_gdal(urls["zarr"], "t2m") is not None
    lose()
    assert by_gdal(urls["zarr"], "t2m") is None
    chunk = get(f"{urls['zarr']}/t2m/c/1/0/0/0", User_Agent="GDAL/3.13.3")
    assert (chunk.status, chunk.headers["Cache-Control"]) == (200, "no-store") and chunk.body.isascii()


def zarrita_fails(urls, lose):
    lose()
    assert re.search("500|410", by_zarrita(urls["zarr"], "t2m")["t2m"])


@pytest.mark.parametrize("loss", ["deleted", "rewritten", "expired", "built anew"])
@pytest.mark.parametrize(
    "client",
    [
        zarr_fails,
        netcdf_fails,
        pytest.param(gdal_fails, marks=needs_gdal),
        pytest.param(zarrita_fails, marks=needs_zarrita),
    ],
)
def test_no_client_takes_a_failure_for_fill(archive, client, loss, eager):
    def expire():
        archive.catalog.drop(keep_last=2)
        archive.catalog.expire(older_than=0)

    def build_anew():
        shutil.rmtree(archive.catalog.url)
        archive.catalog.append(archive.paths[1:])

    losses = {
        "built anew": build_anew,
        "deleted": lambda: os.unlink(archive.paths[1]),
        "rewritten": lambda: shutil.copy(archive.paths[0], archive.paths[1]),
        "expired": expire,
    }
    with serving(archive.catalog) as url:
        client(latest(url), losses[loss])


def test_a_reply_that_is_too_large_fails_in_the_netcdf_library(archive):
    with serving(archive.catalog, max_reply="1kB") as url, netCDF4.Dataset(f"{address(url)}.dap#noprefetch") as remote:
        np.testing.assert_array_equal(remote["t2m"][1], archive.expected["t2m"][1])
        with pytest.raises((RuntimeError, IndexError, OSError)):
            remote["t2m"][:]


def test_every_drift(tmp_path):
    accepted = {name: drift for name, drift in DRIFTS.items() if not drift.refusal}
    catalogs, expected = {}, {}
    for number, drift in enumerate(accepted.values()):
        paths = drift.write(tmp_path / str(number))
        (catalog := vr.Catalog(tmp_path / f"{number}.vref")).append(paths, **drift.settings)
        catalogs[str(number)], expected[str(number)] = catalog, expected_dataset(paths, ragged=bool(drift.settings))
    with running(vr.server.app(catalogs)) as url:
        for name, dataset in expected.items():
            xr.testing.assert_equal(by_zarr(address(f"{url}/{name}") + ".zarr"), dataset)
            xr.testing.assert_equal(by_opendap(address(f"{url}/{name}") + ".dap"), dataset)


@needs_corpus
@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize("name", ["cmip5-hadgem2-tas-monthly", "daily-jan-feb"])
def test_a_public_series(tmp_path, name):
    paths = sorted((CORPUS / "series" / name).iterdir())
    vr.Catalog(tmp_path / "a.vref").append(paths, dim="time")
    expected = concatenated(paths, "time")
    with serving(tmp_path / "a.vref") as url:
        xr.testing.assert_equal(by_zarr(f"{address(url)}.zarr"), expected)
        xr.testing.assert_equal(by_opendap(f"{address(url)}.dap"), expected)
