import datetime as dt
import os
import shutil

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import virtualref as vr
from tests.support import grib, small
from tests.support.catalogs import assert_holds, correction, releases
from tests.support.files import START, concatenated, forecast, release_file, write
from virtualref.errors import UsageError

SIX = START + np.timedelta64(6, "h")  # release 1


@pytest.mark.parametrize(
    ("criterion", "left"),
    [
        ({"keep_last": 1}, [3]),
        ({"keep_last": 9}, [0, 1, 2, 3]),
        ({"before": "2024-01-01T12"}, [2, 3]),
        ({"before": "2024-01-01 07:00"}, [2, 3]),
        ({"before": "2024-01-01T06:00:00.000500"}, [2, 3]),
        ({"before": dt.date(2024, 1, 1)}, [0, 1, 2, 3]),
        ({"labels": SIX}, [0, 2, 3]),
        ({"labels": [pd.Timestamp(SIX), "2024-01-01T20:00+02:00"]}, [0, 2]),
        ({"labels": {"release": forecast([0, 2])["release"]}}, [1, 3]),
        ({"labels": []}, [0, 1, 2, 3]),
        ({"labels": {}}, [0, 1, 2, 3]),
        ({"sources": "data/fc_001.nc"}, [0, 2, 3]),
        ({"sources": ["data/*[01].nc", "**/fc_003.nc"]}, [2]),
    ],
    ids=str,
)
def test_dropped_releases_stay_out_until_forced(catalog, arrive, data, monkeypatch, criterion, left):
    monkeypatch.chdir(data.parent)
    paths = arrive(0, 1, 2, 3)
    catalog.append(data)
    change, dropped = catalog.drop(**criterion), [path for n, path in enumerate(paths) if n not in left]
    assert (change.version, change.files) == (2 if dropped else 1, dropped)
    assert catalog.append(data).unchanged == paths
    assert releases(catalog.load()) == left
    assert catalog.append(data, force=True).changes() == ({"added": dropped} if dropped else {})
    assert releases(catalog.load()) == [0, 1, 2, 3]


def test_wrong_criteria_drop_nothing(catalog, originals):
    catalog.append(originals[:2])
    wrong = [{}, {"keep_last": 1, "missing": True}, {"keep_last": 0}, {"keep_last": 1.5}, {"sources": "/absent.nc"}]
    wrong += [{"labels": value} for value in ([SIX, "2030-01-01"], {"lat": 1}, 7, "2024-13-01")]
    for criterion in (*wrong, {"before": "soon"}, {"before": np.datetime64("NaT", "ns")}):
        with pytest.raises(UsageError):
            catalog.drop(**criterion)
    assert len(catalog.history()) == 1


def test_part_of_a_file(catalog, data):
    paths = [release_file(data, [0, 1, 2], chunks=(2, 2, 3, 4)), release_file(data, [3, 4])]
    catalog.append(data)
    catalog.drop(labels=SIX)
    assert releases(catalog.load()) == [0, 2, 3, 4]
    catalog.drop(keep_last=3)
    assert catalog.append(data).changes() == {}
    assert releases(catalog.load()) == [2, 3, 4]
    assert catalog.append(data, force=True).changes() == {"replaced": paths[:1]}
    assert_holds(catalog, paths)


def days_360(*days):
    return [cftime.Datetime360Day(2001, 2, day) for day in days]


@pytest.mark.parametrize(
    ("labels", "spellings"),
    [
        (np.array([-5, 2, 10]), [2, "2", 2.0, np.int8(2)]),
        (np.array([0.05, 0.1, 0.3], "f4"), [0.1, "0.1", np.float32(0.1)]),
        (np.array(["a", "b", "c"], object), ["b", b"b"]),
        (days_360(29, 30) + [cftime.Datetime360Day(2001, 3, 1)], ["2001-02-30", *days_360(30)]),  # noqa: RUF005
        (np.array([1, 6, 12], "m8[h]").astype("m8[ns]"), ["6h", dt.timedelta(hours=6), np.timedelta64(6, "h")]),
    ],
    ids=["integer", "float32", "string", "cftime", "duration"],
)
def test_each_kind_of_label(catalog, data, labels, spellings):
    paths = [write(forecast(n).assign_coords(release=labels[n : n + 1]), data / f"{n}.nc") for n in range(3)]
    whole = concatenated(paths)
    for spelling in spellings:
        for criterion, left in (("labels", [0, 2]), ("before", [1, 2])):
            catalog.append(data, force=True)
            catalog.drop(**{criterion: spelling})
            xr.testing.assert_identical(catalog.load().to_xarray().load(), whole.isel(release=left))
    if labels[0] != "a":
        with pytest.raises(UsageError):
            catalog.drop(before=float("nan"))


def test_under_index_the_labels_are_positions(catalog, originals):
    catalog.append(originals[4::-1], label="index")
    for criterion, left in [({"labels": 1}, [4, 2, 1, 0]), ({"before": "1"}, [2, 1, 0]), ({"keep_last": 2}, [1, 0])]:
        catalog.drop(**criterion)
        assert releases(catalog.load()) == left
    catalog.append(originals[:5], force=True)
    assert releases(catalog.load()) == [4, 3, 2, 1, 0]


def test_several_dims(catalog, data):
    parts = [[forecast(n, seed=member).expand_dims(member=[member]) for member in range(2)] for n in range(3)]
    for n, member in np.ndindex(3, 2):
        write(parts[n][member], data / f"{n}_{member}.nc")
    whole = xr.combine_nested(parts, ["release", "member"])
    catalog.append(data, dim=["release", "member"])
    assert len(catalog.drop(keep_last=2).files) == 2
    assert catalog.drop(labels={"release": SIX, "member": 1}).files == [str(data / "1_1.nc")]
    holed = whole.where((whole["release"] != SIX) | (whole["member"] != 1))
    xr.testing.assert_equal(catalog.load().to_xarray().load(), holed.isel(release=[1, 2]))
    catalog.drop(labels={"member": 1})
    xr.testing.assert_equal(catalog.load().to_xarray().load(), whole.isel(release=[1, 2], member=[0]))


def test_a_superseded_file_does_not_come_back_with_a_drop_of_its_label(catalog, arrive, data):
    catalog.append(arrive(0, 1))
    catalog.append(correction(data / "fixed.nc", 0), on_conflict="replace")
    catalog.drop(labels="2024-01-01")
    catalog.drop(sources=data / "fixed.nc")
    assert catalog.append(data, on_conflict="replace").changes() == {}
    assert releases(catalog.load()) == [1]


def test_an_emptied_catalog_opens_and_fills_again(catalog, originals):
    catalog.append(originals[:2])
    catalog.drop(before="2030-01-01")
    assert not catalog.load().to_xarray().data_vars
    assert catalog.verify() and "version 2" in repr(catalog)
    assert catalog.drop(missing=True).version == catalog.drop(keep_last=1).version == 2
    catalog.append(originals[:3])
    assert_holds(catalog, originals[2:3])


def test_missing_files_are_dropped_but_not_in_an_outage(catalog, arrive, data):
    paths = arrive(0, 1, 2)
    catalog.append(data)
    assert catalog.drop(missing=True).files == []
    os.remove(paths[0])
    assert catalog.drop(missing=True).files == paths[:1]
    assert_holds(catalog, paths[1:])
    shutil.rmtree(data)
    with pytest.raises(vr.CatalogError, match="outage"):
        catalog.drop(missing=True)
    assert len(catalog.history()) == 2


def test_a_file_out_of_reach_is_not_missing(http, catalog, arrive):
    arrive(0, 1)
    catalog.append([f"{http.url}/data/fc_00{n}.nc" for n in range(2)])
    http.fault = lambda method, path: 500 if "001" in path else None
    with pytest.raises(vr.CatalogError, match="cannot tell"):
        catalog.drop(missing=True)


def test_dropping_a_level_does_not_take_a_surface_field_with_it(catalog, tmp_path):
    def on_level(hpa):
        return grib.message(grib.noise(hpa), grib.T, grib.pressure(hpa))

    grib.write(tmp_path / "a.grib2", on_level(850), on_level(700), grib.message(grib.noise(0), grib.T2M))
    grib.write(tmp_path / "b.grib2", on_level(500), on_level(300))
    catalog.append(tmp_path / "*.grib2", dim=["time", "step", "isobaricInhPa"])
    catalog.drop(labels={"isobaricInhPa": [700, 300]})
    with pytest.raises(UsageError, match=r"'t2m' does not lie along 'isobaricInhPa'.*a\.grib2"):
        catalog.drop(labels={"isobaricInhPa": 850})
    np.testing.assert_array_equal(catalog.load().to_xarray()["t2m"].squeeze(), grib.noise(0))
    catalog.drop(sources=tmp_path / "a.grib2")
    assert catalog.load().to_xarray()["isobaricInhPa"].values.tolist() == [500]


def test_missing_files_are_no_outage_while_a_file_that_they_had_beaten_is_beside_them(catalog, arrive, data):
    (original,) = arrive(0)
    catalog.append(original, dim="release")
    catalog.append(correction(data / "fix.nc", 0), on_conflict="replace")
    os.remove(data / "fix.nc")
    assert catalog.drop(missing=True).restored == [original]
    assert_holds(catalog, [original])


@pytest.mark.parametrize("glob", ["*.nc", "*/*.nc", "**/*.nc", "**", "a/**/?.nc"])
def test_a_glob_drops_the_files_that_it_would_append(here, glob):
    paths = [small.deliver(path, [day]) for day, path in enumerate(["in/0.nc", "in/a/1.nc", "in/a/b/2.nc", "in/.3.nc"])]
    catalog = vr.Catalog("all.vref")
    catalog.append(paths, dim="time")
    appended = vr.Catalog("some.vref").append(f"in/{glob}", dim="time").added
    assert appended and sorted(catalog.drop(sources=f"in/{glob}").files) == sorted(appended)


def corrected_and_dropped(**criterion):
    """Return a catalog of three days, whose second day was corrected before a drop."""
    for day in range(3):
        small.deliver(f"m/{day}.nc", [day])
    catalog = vr.Catalog("c.vref")
    catalog.append("m/*.nc", dim="time")
    catalog.append(small.deliver("fix/1.nc", [1], [10]), on_conflict="replace")
    catalog.drop(**criterion)
    return catalog


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("criterion", [{"older_than": "30d"}, {"labels": "2020-01-02"}])
def test_force_names_a_correction_that_stays_dropped(criterion):
    catalog = corrected_and_dropped(**criterion)
    (notice,) = catalog.append("m/*.nc", force=True).notices
    assert notice.startswith(os.path.abspath("m/1.nc"))
    assert os.path.abspath("fix/1.nc") in notice
    assert small.values(catalog) == [0, 1, 2]

    assert catalog.append("fix/1.nc", **notice.settings).notices == []
    assert small.values(catalog) == [0, 10, 2]


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(("sources", "expected"), [(["m/*.nc", "fix/*.nc"], [0, 10, 2]), ("fix/*.nc", [10, 2])])
def test_force_keeps_a_correction_that_is_named(sources, expected):
    catalog = corrected_and_dropped(older_than="30d")
    assert catalog.append(sources, force=True, on_conflict="replace").notices == []
    assert small.values(catalog) == expected


@pytest.mark.usefixtures("here")
def test_force_does_not_take_another_variable_for_a_correction():
    catalog = vr.Catalog("c.vref")
    paths = [small.deliver("v.nc", [0, 1]), small.deliver("w.nc", [0, 1], {"w": ("time", [5.0, 6.0])})]
    catalog.append(paths, dim="time")
    catalog.drop(keep_last=1)
    notices = catalog.append("v.nc", force=True).notices
    assert not any("correction" in notice for notice in notices)


@pytest.mark.usefixtures("here")
def test_retention_does_not_keep_out_a_new_file_with_an_old_label():
    catalog = vr.Catalog("c.vref")
    catalog.append([small.deliver("0.nc", [0]), small.deliver("1.nc", [1])], dim="time")
    catalog.drop(older_than="30d")
    late = small.deliver("late.nc", [0], [10])
    assert catalog.append("*.nc").added == [late]
    catalog.drop(older_than="30d")
    assert small.values(catalog) == [1]
