"""`suggest` reads the whole of a name, keeps different series apart, and advises nothing that misplaces a tile."""

import datetime as dt
import itertools

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.advice.test_suggest_labels import (
    ALL,
    at,
    dates,
    distinct_values,
    error_of_suggest,
    last_lossless_settings,
    save,
    save_all,
    suggested,
)
from tests.support.errors import advised_settings
from virtualref.model.semantic_attrs import ROUNDING

pytestmark = pytest.mark.usefixtures("here")


def moments(text):
    return [dt.datetime.fromisoformat(word) for word in text.split()]


def readings(sources=ALL):
    with pytest.raises(vr.AmbiguityError) as caught:
        vr.suggest(sources, workers=1)
    return [vr.combine(sources, workers=1, **plan.settings).to_xarray() for plan in caught.value.suggestions]


DATES = {  # the names in the order of their dates, and those
    "r_2020-01-01T01:00:00+09:00 r_2020-01-01T02:00:00+09:00": "2019-12-31T16 2019-12-31T17",
    "r_20200101T0100-0500 r_20200101T0200-0500": "2020-01-01T06 2020-01-01T07",
    "r_2020-03-29T01:00+01:00 r_2020-03-29T03:00+02:00": "2020-03-29T00 2020-03-29T01",
    "r_2020010109_UTC+8 r_2020010110_UTC+8": "2020-01-01T01 2020-01-01T02",
    "r_20200101_0900JST r_20200101_1000JST": "2020-01-01T00 2020-01-01T01",
    "r_20200101T0000-0600 r_20200101T0600-1200 r_20200101T1200-1400": "2020-01-01 2020-01-01T06 2020-01-01T12",
    "r_20200101_1200AM r_20200101_0100AM r_20200101_0100PM": "2020-01-01 2020-01-01T01 2020-01-01T13",
    "2020/1/5/0/B04 2020/1/15/0/B04 2020/11/5/0/B04": "2020-01-05 2020-01-15 2020-11-05",
    "Tmax.2020.1.2 Tmax.2020.1.10": "2020-01-02 2020-01-10",
    "r_05Jan2020 r_06Feb2020": "2020-01-05 2020-02-06",
    "r_2019_Dec r_2020_Jan": "2019-12-01 2020-01-01",
    "2020/r_May 2020/r_June": "2020-05-01 2020-06-01",
    "2020/r_doy001 2020/r_doy017": "2020-01-01 2020-01-17",
    "r_25-01-2020_0100 r_25-01-2020_0105": "2020-01-25T01:00 2020-01-25T01:05",
    "MAR_1980 MAR_1981": "1980-01-01 1981-01-01",
    "LC08_201012_20200301 LC08_201012_20200317": "2020-03-01 2020-03-17",
    "AST_L1T_00301252010101010_20200107123456 AST_L1T_00302252010101010_20200106123456": (
        "2010-01-25T10:10:10 2010-02-25T10:10:10"
    ),
    "a_2020-01-02-2021-01-01 a_2021-01-02-2022-01-01": "2020-01-02 2021-01-02",
    "GRD_2020001-2020031 GRD_2020032-2020060": "2020-01-01 2020-02-01",
    "r_20200101_12km r_20200102_12km": "2020-01-01 2020-01-02",
    "S2A_20200101_R022 S2B_20200102_R079 S2A_20200103_R022 S2B_20200104_R079": (
        "2020-01-01 2020-01-02 2020-01-03 2020-01-04"
    ),
    "stable_20200101 stable_20200102 provisional_20200103": "2020-01-01 2020-01-02 2020-01-03",
    "M_300.20200101 M_300.20200102 M_400.20200103 M_400.20200104": "2020-01-01 2020-01-02 2020-01-03 2020-01-04",
}


@pytest.mark.parametrize("names", DATES)
def test_names_of_one_series(names):
    save_all(f"{name}.nc" for name in names.split())
    dataset = suggested().to_xarray()
    assert dataset["v"].dims == ("time", "x")
    assert dates(dataset["time"]) == moments(DATES[names])
    assert dataset["v"].values[:, 0].tolist() == list(range(len(names.split())))


def test_twelve_numbers_before_a_year_are_its_months():
    save_all(f"tas_{month:02}_1980.nc" for month in range(1, 13))
    assert dates(suggested().to_xarray()["time"]) == [dt.datetime(1980, month, 1) for month in range(1, 13)]


def test_a_pattern_without_a_zone_takes_the_time_as_it_stands():
    save("r_20200101T0100+0900.nc", 0)
    assert dates(vr.combine(ALL, dim="time", label="name:%Y%m%dT%H%M").to_xarray()["time"]) == [at(1)]


def test_a_field_that_is_repeated_by_accident_is_rejected():
    save("2020/r_20200101.nc", 0)
    with pytest.raises(vr.VirtualRefError, match="has a field twice"):
        vr.combine(ALL, dim="time", label="name:%Y/r_%Y%m%d")


TWO_READINGS = {  # the names, and each reading's dimensions and last label
    "raa-2006011200 raa-2006011205": {"time 2006-01-12T05:00", "time 2020-06-01T12:05"},
    "snow_2008-09 snow_2009-10": {"time 2009-10-01T00:00", "time 2009-01-01T00:00"},
    "VHP.P2020001 VHP.P2020002": {"time 2020-01-02T00:00", "period 2020002"},
    "tas_01_1980 tas_02_1980": {"time 1980-02-01T00:00", "time,member 1980-01-01T00:00"},
    "2020/01/sst_05 2020/01/sst_06": {"time 2020-01-06T00:00", "time,member 2020-01-01T00:00"},
    "r_20200101T0000-0600 r_20200102T0000-0600": {"time 2020-01-02T06:00", "time 2020-01-02T00:00"},
    "s_201011_20200301 s_201012_20200317": {"time 2010-12-01T00:00", "time 2020-10-12T00:00", "time 2020-03-17T00:00"},
    "LST_20200101 LST_20200102 QC_20200103 QC_20200104": {"time,member 2020-01-04T00:00", "time 2020-01-04T00:00"},
    "at_13_20200101 at_31_20200102 at_13_20200103 at_31_20200104": {
        "time,member 2020-01-04T00:00",
        "time 2020-01-04T00:00",
    },
}


@pytest.mark.parametrize("names", TWO_READINGS)
def test_names_with_several_readings(names):
    save_all(f"{name}.nc" for name in names.split())
    shown = set()
    for dataset in readings():
        assert len(distinct_values(dataset)) == len(names.split())
        dims = dataset["v"].dims[:-1]
        shown.add(f"{','.join(dims)} {str(dataset[dims[0]].values[-1])[:16]}")
    assert shown == TWO_READINGS[names]


@pytest.mark.parametrize(
    ("names", "channels"),
    [
        ("ABI-M6C13_s20200011000204 ABI-M6C14_s20200011000205 ABI-M6C13_s20200011100204", ["M6C13", "M6C14"]),
        ("s1a-vh-20200101t053000 s1a-vv-20200101t053001 s1a-vh-20200107t053000", ["vh", "vv"]),
        ("T33_20200101_B04 T33_20200106_B08 T33_20200111_B04", ["B04", "B08"]),
    ],
)
def test_bands_of_different_times_stay_apart(names, channels):
    save_all(f"{name}.nc" for name in names.split())
    dataset = suggested().to_xarray()
    assert [distinct_values(dataset.sel(channel=channel)) for channel in channels] == [[0, 2], [1]]


def test_many_bands_of_different_times_are_rejected():
    save_all(f"x_2020010{day + 1}_B0{day % 3 + 2}.nc" for day in range(6))
    (settings,) = advised_settings(error_of_suggest())
    assert distinct_values(suggested(**settings).to_xarray().sel(channel="B03")) == [1, 4]


def test_a_suffix_that_only_some_names_have_is_rejected():
    save_all(["a_20200101.nc", "a_20200102_qc.nc", "a_20200103.nc", "a_20200104_qc.nc"])
    assert "a_20200102_qc.nc seem to be of different series" in str(error_of_suggest())


def test_a_scenario_may_follow_a_history():
    for number, name in enumerate(["historical", "historical", "ssp585", "ssp585"]):
        save(f"tas_{name}_{number}.nc", number, [number])
    assert vr.suggest(ALL, workers=1).settings == {"dim": "time"}


def test_two_layers_of_one_year():
    save_all(["GFC-2023_lossyear_50N.nc", "GFC-2023_treecover2000_50N.nc"])
    assert distinct_values(suggested().to_xarray().sel(member="treecover2000")) == [1]


def test_pairs_of_scenes():
    save_all(["20200101_20200113.nc", "20200101_20200125.nc", "20200113_20200125.nc"])
    dataset = suggested().to_xarray()
    assert dates(dataset["time"]) == moments("2020-01-01 2020-01-13")
    assert (dataset["span"] / np.timedelta64(1, "D")).values.tolist() == [12, 24]
    np.testing.assert_array_equal(dataset["v"][..., 0], [[0, 1], [2, np.nan]])


def test_a_scene_that_was_processed_twice_is_no_pair():
    save_all(["LC08_20180311_20180312.nc", "LC08_20180311_20180320.nc", "LC08_20180428_20180502.nc"])
    error = error_of_suggest()
    assert "on_conflict" in str(error)
    assert distinct_values(suggested(**last_lossless_settings(error)).to_xarray()) == [0, 1, 2]


@pytest.mark.parametrize("name", ["G.{run:%Y%m%d_%H}+{valid:%Y%m%d_%H%M}.nc", "{run:%Y%m%d%H%M}_+{minutes:03}min.nc"])
def test_lead_times_in_the_name_keep_their_unit(name):
    for hours, lead in itertools.product((0, 3), (1, 2)):
        save(name.format(run=at(hours), valid=at(hours + lead), minutes=60 * lead), hours + lead)
    best = suggested().forecast().best().to_xarray()
    assert dates(best["valid_time"]) == list(map(at, (1, 2, 4, 5)))
    assert best["v"].values[:, 0].tolist() == [1, 2, 4, 5]


def test_runs_of_wrf():
    for start, lead in itertools.product((0, 24), (0, 24)):
        times = ("Time", [60.0 * lead], {"units": f"minutes since {at(start)}"})
        attrs = {"SIMULATION_START_DATE": f"{at(start):%Y-%m-%d_%H:%M:%S}"}
        dataset = xr.Dataset({"T2": (("Time", "x"), [[start + lead]]), "XTIME": times}, attrs=attrs)
        dataset.to_netcdf(f"case{start}_wrfout_{at(start + lead):%Y-%m-%d_%H}.nc")
    best = suggested().forecast().best().to_xarray()
    assert dates(best["valid_time"]) == list(map(at, (0, 24, 48)))
    assert best["T2"].values.ravel().tolist() == [0, 24, 48]


def save_tile(path, value, row, column, step=1.0, meridian=None):
    coords = {"lat": 2 * row + step * np.arange(2), "lon": 2 * column + step * np.arange(2)}
    tile = xr.Dataset({"v": (("lat", "lon"), np.full((2, 2), float(value)))}, coords)
    if meridian:
        attrs = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": meridian}
        tile["crs"] = ((), 0, attrs)
        tile["v"].attrs["grid_mapping"] = "crs"
    tile.to_netcdf(path)


@pytest.mark.parametrize("name", ["dem_2021060{}.nc", "dem_2001-110{}_2.nc"])
def test_tiles_with_dates_of_their_own_are_one_map(name):
    for number in range(4):
        save_tile(name.format(number + 1), number, *divmod(number, 2))
    assert suggested().to_xarray()["v"].values[::2, ::2].tolist() == [[0, 1], [2, 3]]


def test_two_tiles_of_two_dates_have_two_readings():
    for number in range(2):
        save_tile(f"dem_2021060{number + 1}.nc", number, 0, number)
    assert {dataset["v"].dims for dataset in readings()} == {("time", "lat", "lon"), ("lat", "lon")}


def test_a_mostly_empty_mosaic_for_each_date_must_be_asked_for():
    for column, day in itertools.product(range(3), (1, 5)):
        save_tile(f"T{column}_2020010{day + column}.nc", day + column, 0, column)
    error = error_of_suggest(on_conflict="replace")
    assert "67% empty" in error.cause
    assert distinct_values(suggested(**advised_settings(error)[0]).to_xarray()) == [1, 2, 3, 5, 6, 7]


def test_bands_of_scenes_that_each_lie_elsewhere_stay_apart():
    for day, band in enumerate(["B04", "B08", "B04"]):
        coords = {"lat": [0.0, 1.0], "lon": day + np.arange(20.0)}
        scene = xr.Dataset({"v": (("lat", "lon"), np.full((2, 20), day + 1.0))}, coords)
        scene["lon"].attrs[ROUNDING] = 1e-6  # as a GeoTIFF's has, whose scenes may overlap
        scene.to_netcdf(f"2020010{day + 1}_{band}.nc")
    assert distinct_values(suggested().to_xarray().sel(channel="B04")) == [1, 3]


def test_a_row_of_tiles_takes_the_next_row():
    for column in range(2):
        save_tile(f"N0E{column}.nc", column, 0, column)
    catalog = vr.Catalog("map.vref")
    catalog.append(ALL, workers=1, **vr.suggest(ALL, workers=1).settings)
    save_tile("N1E0.nc", 2, 1, 0)
    catalog.append(ALL, workers=1)
    np.testing.assert_array_equal(catalog.load().to_xarray()["v"][::2, ::2], [[0, 1], [2, np.nan]])


def test_a_conflict_between_tiles_advises_both_sides_of_the_map():
    for column in range(2):
        save_tile(f"{column}_20200101.nc", column, 0, column)
    with pytest.raises(vr.CombineError) as caught:
        vr.combine(ALL, dim="time", label="name:%Y%m%d", workers=1)
    assert "on_conflict" not in str(caught.value)
    (settings,) = advised_settings(caught.value)
    assert settings["dim"] == ["time", "lat", "lon"]
    assert vr.combine(ALL, workers=1, **settings).to_xarray()["v"].values[0, 0].tolist() == [0, 0, 1, 1]


def test_no_remedy_misplaces_a_tile_of_another_grid():
    save_tile("a.nc", 1, 0, 0)
    save_tile("b.nc", 2, 2, 2, step=0.5)
    error = error_of_suggest()
    assert "grids differ" in str(error)
    for settings in advised_settings(error):
        dataset = suggested(**settings).to_xarray()
        assert set(dataset["lon"].where(dataset["v"] == 2).to_series().dropna()) == {4, 4.5}


@pytest.mark.parametrize("on_conflict", ["error", "skip", "replace"])
def test_a_tile_in_another_projection_is_no_correction(on_conflict):
    save_tile("a_20200101.nc", 1, 0, 0, meridian=9.0)
    save_tile("b_20200101.nc", 2, 0, 0, meridian=15.0)
    with pytest.raises(vr.CombineError) as caught:
        vr.combine(ALL, dim="time", label="name:%Y%m%d", on_conflict=on_conflict, workers=1)
    for error in (caught.value, error_of_suggest(on_conflict=on_conflict)):
        assert "different projections" in str(error)
        assert "on_conflict" not in str(error)
        assert not advised_settings(error)


@pytest.mark.parametrize("on_conflict", ["error", "skip"])
def test_a_file_on_another_grid_is_no_correction(on_conflict):
    save_tile("a_20200101.nc", 1, 0, 0)
    save_tile("b_20200101.nc", 2, 0, 0.25)
    message = str(error_of_suggest(on_conflict=on_conflict))
    assert "it lies on another grid" in message
    assert "on_conflict" not in message
