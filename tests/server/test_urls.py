"""A data URL gives the values that it first gave, or an error."""

import json
import shutil
from operator import methodcaller

import pytest
import xarray as xr

import virtualref as vr
from tests.support import forecasts, small
from tests.support.serving import address, by_opendap, by_zarr, command, get, latest, serving
from virtualref.server import tags, versions, zarr

pytestmark = pytest.mark.usefixtures("here")
PARTS = (".zarr/t2m/c/1/0/0/0", ".zarr/zarr.json", ".dap.dds", ".dap.dods?t2m", ".png")


def statuses(data):
    return {get(data + part).status for part in PARTS}


def stem(url):
    return address(url).rpartition("/")[2]


def stem_under(catalog, **options):
    with serving(catalog, **options) as url:
        return stem(url)


def test_a_url_keeps_its_version(archive, eager):
    with serving(archive.catalog, unpinned=True) as url:
        first = address(url)
        assert latest(url) == {"version": 1, "zarr": f"{first}.zarr", "opendap": f"{first}.dap"}
        archive.catalog.drop(keep_last=2)
        assert latest(url)["version"] == 2 and address(url, 1) == first
        for data, kept in [(first, slice(None)), (address(url, 2), slice(2, None)), (f"{url}/latest", slice(2, None))]:
            xr.testing.assert_equal(by_zarr(f"{data}.zarr"), archive.expected.isel(release=kept))
            xr.testing.assert_equal(by_opendap(f"{data}.dap"), archive.expected.isel(release=kept))
        assert get(f"{url}/latest.zarr/t2m/c/0/0/0/0").headers["Cache-Control"] == "no-cache"
        assert get(f"{url}/latest.zarr/t2m/c/3/0/0/0").status == 400
        assert get(f"{url}/1.json").headers["Cache-Control"] == "no-cache"
        archive.catalog.expire(older_than=0)
        assert statuses(first) == {410} == {get(f"{url}/1.json").status}


def test_a_number_alone_gives_no_values(site):
    assert statuses(f"{site.url}/1") == {410}
    assert b"1.json gives" in get(f"{site.url}/1.zarr/zarr.json").body
    for_gdal = get(f"{site.url}/1.zarr/t2m/c/0/0/0/0", User_Agent="GDAL/3.13.3")
    assert for_gdal.status == 200 and b"1.json gives" in for_gdal.body


def test_a_catalog_that_is_gone_and_then_built_anew(archive, eager):
    archive.catalog.drop(keep_last=2)
    with serving(archive.catalog) as url:
        first, second = address(url, 1), address(url, 2)
        shutil.rmtree(archive.catalog.url)
        assert statuses(first) == {500} == {get(f"{url}/{path}").status for path in ("latest.json", "")}
        archive.catalog.append(archive.paths[0])
        assert statuses(first) == statuses(second) == {410}
        xr.testing.assert_equal(by_zarr(latest(url)["zarr"]), archive.expected.isel(release=[0]))


def build(name, days):
    shutil.rmtree(name, ignore_errors=True)
    vr.Catalog(name).append([small.write(f"{day}.nc", [day]) for day in days], dim="time")


def test_a_worker_that_has_not_yet_seen_the_new_catalog(monkeypatch):
    monkeypatch.setattr(versions, "FRESH_SECONDS", 3600)
    build("a.vref", [0])
    with serving("a.vref") as url:
        old = stem(url)
        build("a.vref", [1])
        new = stem_under("a.vref")
        assert new != old
        assert by_zarr(f"{url}/{new}.zarr")["v"].values.tolist() == [1]


def test_a_catalog_that_is_replaced_while_it_is_opened(monkeypatch, eager):
    build("a.vref", [0])
    catalog = vr.Catalog("a.vref")
    first = stem_under(catalog)
    catalog.append(small.write("1.nc", [1]))
    load = vr.Catalog.load

    def load_a_new_one(self, *arguments, **options):
        build("a.vref", [5])
        return load(self, *arguments, **options)

    with serving(catalog) as url:
        monkeypatch.setattr(vr.Catalog, "load", load_a_new_one)
        assert get(f"{url}/{first}.zarr/v/c/0").status == 503


def test_a_view_that_no_longer_fits(archive, eager):
    with serving(archive.catalog, view=lambda references: references.sel(release="2024-01-01T00")) as url:
        archive.catalog.drop(keep_last=2)
        failed = get(f"{url}/latest.json")
        assert failed.status == 500 and b"view or chunks do not fit" in failed.body
        xr.testing.assert_equal(by_zarr(f"{address(url)}.zarr"), archive.expected.isel(release=0))


def test_each_way_to_serve_a_version_has_its_own_urls(archive, here):
    """Most of these views have one shape and no label that tells them apart."""
    keys = [{"release": 0}, {"release": 2}, {"release": [0, 2]}, {"release": [2, 0]}, {"step": 0}, {"step": 1}]
    keys += [{"lon": slice(0, 2)}, {"lon": slice(1, 3)}, {"lon": [0, 3, 1]}, {"lon": [0, 1, 3]}]
    ways = [{"view": methodcaller("isel", key, drop=True)} for key in keys]
    ways += [{"view": lambda _, path=path: vr.scan(path)} for path in archive.paths]
    (here / "mirror").symlink_to(here)
    ways += [{}, {"chunks": {"lat": 2}}, {"chunks": {"lat": 3}}, {"remap": {here: here / "mirror"}}]
    stems = [stem_under(archive.catalog, **way) for way in ways]
    assert len(set(stems)) == len(ways)
    assert stems == [stem_under(archive.catalog, **way) for way in ways]
    with serving(archive.catalog) as url:
        assert statuses(f"{url}/{stems[0]}") == {410}


def test_a_view_is_known_by_what_it_gives(archive):
    by_position = stem_under(archive.catalog, view=lambda references: references.isel(release=0))
    assert by_position == stem_under(archive.catalog, view=lambda references: references.sel(release="2024-01-01T00"))


def test_another_release_or_encoding_has_other_urls(archive, monkeypatch):
    stems = {stem_under(archive.catalog)}
    monkeypatch.setattr(tags, "RELEASE", "99.0")
    stems.add(stem_under(archive.catalog))
    monkeypatch.setitem(zarr._BLOSC, "cname", "zstd")
    stems.add(stem_under(archive.catalog))
    assert len(stems) == 3


def test_every_process_finds_the_same_urls(monkeypatch):
    vr.Catalog("a.vref").append(forecasts.write_runs({0: [0, 3, 6, 9], 6: [0, 3, 6, 9]}))
    expected = stem_under("a.vref", view=lambda references: references.forecast().best())
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    with command("a.vref", "--forecast", "best") as (process, url):
        printed = [process.stdout.readline().split()[1] for _ in range(3)]
        given = json.loads(get(printed[0]).body)
    assert printed[1:] == [given["zarr"], given["opendap"]] == [f"{url}/{expected}.{end}" for end in ("zarr", "dap")]
