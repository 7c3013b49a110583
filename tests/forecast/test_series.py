"""Finding runs and lead times in the ways that producers write them, and the errors of the four series."""

import itertools

import cftime
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import forecasts, small
from tests.support.command import run
from tests.support.errors import advised_settings, raises
from tests.support.forecasts import HOUR, START, field, write_fields, write_runs
from tests.support.small import editing
from virtualref.errors import UsageError

pytestmark = pytest.mark.usefixtures("here")
LEADS, BEST = [0, 3, 6, 9], [(0, 0), (0, 3), (6, 0), (6, 3), (6, 6), (6, 9)]


def combined(change, **settings):
    for start in (0, 6):
        change(forecasts.dataset(start, LEADS, ("t",)).drop_vars("place")).to_netcdf(f"{start}.nc")
    return vr.combine("*.nc", workers=1, **settings)


def assert_cells(view, cells):
    np.testing.assert_array_equal(view.to_xarray()["t"], [field("t", *cell, 0) for cell in cells])


def with_steps(values, **attrs):
    return lambda file: file.assign_coords(step=("step", values, attrs))


def by_valid_time(file):
    return file.assign_coords(time=file.release + file.step).swap_dims(step="time").drop_vars("step")


def as_cf(file):
    return file.assign_coords(time=file.release + file.step).swap_dims(step="time").rename(step="forecast_period")


@pytest.mark.parametrize(
    ("change", "settings", "options"),
    [
        (with_steps(LEADS, units="hours"), {}, {}),
        (with_steps(np.float32(LEADS) / 24, units="days"), {}, {}),
        (with_steps(np.int16(LEADS) * 60, units="minutes"), {}, {}),
        (with_steps(LEADS), {}, {"lead_unit": "h"}),
        (by_valid_time, {"expand": "time"}, {}),
        (as_cf, {"expand": "time"}, {}),
        (lambda file: file.assign_coords(valid_time=file.release + file.step), {"expand": "valid_time"}, {}),
        (lambda file: file.expand_dims("release").transpose("step", "release", ...), {}, {}),
        (lambda file: file.assign_coords(lag=[HOUR]), {}, {"lead": "step"}),
    ],
)
def test_ways_to_write_lead_times(change, settings, options):
    forecast = combined(change, **settings).forecast(**options)
    assert_cells(forecast.best(), BEST)
    assert_cells(forecast.at_lead(3 * HOUR), [(0, 3), (6, 3)])
    assert_cells(forecast.valid_at("2024-01-01T09"), [(0, 9), (6, 3)])
    assert forecast.best().to_xarray().indexes["valid_time"].tolist() == [START + sum(cell) * HOUR for cell in BEST]


def test_another_calendar():
    def in_february(file):
        hour = int(file.release.dt.hour)
        return file.assign_coords(release=cftime.Datetime360Day(2024, 2, 30, 12 + hour))

    forecast = combined(in_february).forecast()
    assert_cells(forecast.valid_at("2024-02-30T21"), [(0, 9), (6, 3)])
    assert forecast.best().to_xarray()["valid_time"].values[-1] == cftime.Datetime360Day(2024, 3, 1, 3)


def test_imported_references_and_one_file_of_many_runs():
    whole = combined(lambda file: file)
    whole.to_netcdf("all.netcdf")
    for references in (vr.load(whole.to_dict()), vr.scan("all.netcdf")):
        assert_cells(references.forecast().best(), BEST)


def test_negative_lead_times_count_only_if_asked_for():
    forecast = combined(with_steps([-3, 0, 3, 6], units="hours")).forecast()
    assert_cells(forecast.best(), [(0, 3), (0, 6), (6, 3), (6, 6), (6, 9)])
    assert_cells(forecast.best(None), [(0, 0), (0, 3), (6, 0), (6, 3), (6, 6), (6, 9)])


def test_a_run_that_is_arriving_is_not_the_latest():
    whole = vr.combine(write_fields([0, 6, 12], LEADS, [(12, 9, "u")]), dim=["release", "step"], workers=1)
    for view, hour in [
        (whole.forecast().latest(), 6),
        (whole.forecast().latest(complete=False), 12),
        (whole[["t"]].forecast().latest(), 12),
        (whole.isel(step=slice(3)).forecast().latest(), 12),
    ]:
        assert view.to_xarray()["release"] == START + hour * HOUR


def test_a_cycle_that_is_always_short_is_complete():
    paths = write_runs({start: LEADS[: 2 if start % 12 else 4] for start in range(0, 48, 6)})
    latest = vr.combine(paths, ragged="step", workers=1).forecast().latest()
    assert latest.to_xarray()["release"] == START + 42 * HOUR


def test_lead_times_that_are_not_yet_written_fall_back():
    for start in (0, 6):
        with_steps(LEADS, units="hours")(forecasts.dataset(start, LEADS, ())).drop_vars("place").to_netcdf(
            f"{start}.nc"
        )
        with editing(f"{start}.nc") as file:
            variable = file.createVariable("t", "f4", ("step", "lat", "lon"), chunksizes=(1, 5, 4), fill_value=np.nan)
            for lead in LEADS[: 1 if start else 4]:
                variable[lead // 3] = field("t", start, lead, 0)
    best = vr.combine("*.nc", dim=["release", "step"], workers=1).forecast().best()
    assert_cells(best, [(0, 0), (0, 3), (6, 0), (0, 9)])


@pytest.mark.parametrize(
    ("call", "code", "message"),
    [
        (
            lambda whole: whole.forecast().at_lead("5h"),
            "unknown-label",
            "no run has the lead time '5h'.* 0h, 3h, 6h, 9h",
        ),
        (lambda whole: whole.forecast().at_lead(24), "invalid-selection", "24 is not a duration.* 0h, 3h, 6h, 9h"),
        (lambda whole: whole.forecast().best("1d"), "unknown-label", "'1d' or more.* 0h, 3h, 6h, 9h"),
        (
            lambda whole: whole.forecast().valid_at("2024-01-01T01"),
            "unknown-label",
            "no run reaches.*2024-01-01T15:00:00",
        ),
        (
            lambda whole: whole.forecast().valid_at("noon"),
            "invalid-selection",
            "'noon'.*not a date.*2024-01-01T15:00:00",
        ),
        (
            lambda whole: whole.forecast(lead="lat"),
            "not-a-forecast",
            r"lat. is not a coordinate of durations.*'step' \(durations\)",
        ),
        (
            lambda whole: whole.forecast(run="step"),
            "not-a-forecast",
            r"step. is not a coordinate of dates.*'release' \(dates\)",
        ),
        (
            lambda whole: whole.isel(release=slice(0)).forecast().latest(),
            "unknown-label",
            "no run is complete.*has no runs",
        ),
        (lambda whole: whole.isel(step=0).forecast(), "not-a-forecast", "no dimension has durations.*lead_unit"),
    ],
)
def test_errors_list_what_there_is(call, code, message):
    with raises(code, message):
        call(combined(lambda file: file))


def test_members_that_a_run_is_too_short_for_fall_back():
    for start, members in {0: 2, 6: 2, 12: 1}.items():
        parts = [forecasts.dataset(start, [0, 6], ("t",), member).drop_vars("place") for member in range(members)]
        xr.concat(parts, "member").to_netcdf(f"{start}.nc")
    assert_cells(
        vr.combine("*.nc", ragged="member", workers=1).forecast().best().isel(member=0),
        [(0, 0), (6, 0), (6, 6), (12, 6)],
    )


def test_valid_times_are_not_taken_for_runs():
    for start, lead in itertools.product((0, 6), (0, 6)):
        file = forecasts.dataset(start, lead, ("t",)).drop_vars("place")
        file.assign_coords(time=file.release + file.step).rename(release="reftime").to_netcdf(f"{start}-{lead}.nc")
    with raises("not-a-forecast", r"'time' seems to hold valid times.*'reftime'.*suggest"):
        vr.combine("*.nc", dim=["time", "step"], workers=1).forecast()
    whole = vr.combine("*.nc", workers=1, **vr.suggest("*.nc", workers=1).settings)
    assert_cells(whole.forecast().best(), [(0, 0), (6, 0), (6, 6)])


@pytest.mark.parametrize(("units", "message"), [("months", "no fixed length"), ("minutes", "Leave `lead_unit` out")])
def test_lead_unit_overrules_no_file(units, message):
    with pytest.raises(UsageError, match=message):
        combined(with_steps(LEADS, units=units)).forecast(lead_unit="h")


def test_a_choice_is_left_to_the_user():
    with raises("not-a-forecast", "'step', 'lag' could each be the lead", "with the option `lead`"):
        combined(lambda file: file.assign_coords(lag=[HOUR])).forecast()


def test_valid_times_that_are_not_run_plus_lead_are_rejected_and_the_advice_works():
    whole = combined(lambda file: file.assign_coords(valid_time=file.release + file.step + HOUR), expand="valid_time")
    with raises("not-a-forecast", r"0\.nc", kind=UsageError) as caught:
        whole.forecast().best()
    assert advised_settings(caught.value) == [{"lead": "valid_time"}]
    best = whole.forecast(lead="valid_time").best()
    assert_cells(best, BEST)
    assert best.to_xarray()["valid_time"][0] == START + HOUR


def with_valid_times(wrong=None, **encoding):
    """Three runs, each of which counts its valid times from its own start. One of those may be an hour late."""
    for start in (0, 6, 12):
        file = xr.concat([forecasts.dataset(start, LEADS, ("t",), member) for member in (0, 1)], "member")
        late = xr.DataArray([[(start, lead, m) == wrong for lead in LEADS] for m in (0, 1)], dims=["member", "step"])
        file = file.drop_vars("place").assign_coords(
            valid_time=file.release + file.step + late * np.timedelta64(1, "h")
        )
        units = {"units": f"hours since {START + start * HOUR}"}
        file = file.isel(step=slice(None, None, -1 if start == 6 else 1))
        file.to_netcdf(f"{start}.nc", encoding={"valid_time": units | encoding})
    return vr.combine("*.nc", workers=1).forecast()


@pytest.mark.parametrize("encoding", [{}, {"dtype": "f8", "units": "days since 1900-1-1"}, {"dtype": "f4"}])
@pytest.mark.parametrize("member", [0, 1])
def test_a_valid_time_within_the_series_is_compared(encoding, member):
    assert with_valid_times(**encoding).best().to_xarray().sizes["valid_time"] == 8
    forecast = with_valid_times((6, 3, member), **encoding)
    for make in (forecast.best, lambda: forecast.at_lead("3h"), lambda: forecast.valid_at("2024-01-01T09")):
        with pytest.raises(UsageError, match=r"is 2024-01-01T(10:00|09:59).* in .*/6\.nc.* make 2024-01-01T09:00:00"):
            make()
    assert_cells(with_valid_times(**encoding).at_lead("6h").isel(member=0), [(0, 6), (6, 6), (12, 6)])


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("role", ["coords", "data"])
def test_the_valid_time_of_each_file_of_one_lead_time_is_compared(calendar, role):
    def best(wrong):
        for day, lead in itertools.product(range(4), (0, 1)):
            attrs = {"units": f"days since 2020-01-0{day + 1}", "calendar": calendar}
            parts = {"data": {"v": ("time", [1.0])}, "coords": {"step": ((), lead, {"units": "days"})}}
            parts[role]["valid_time"] = ("time", [lead + ((day, lead) == wrong)], attrs)
            small.write(f"{day}-{lead}.nc", [day], calendar=calendar, **parts)
        return vr.combine("*.nc", dim=["time", "step"], expand="valid_time", workers=1).forecast().best()

    assert best(None).to_xarray()["valid_time"].dt.day.values.tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(UsageError, match=r"is 2020-01-04T00:00:00 in .*/2-0\.nc"):
        best((2, 0))


@pytest.mark.parametrize(
    ("flags", "cells"),
    [
        ("best", BEST),
        ("best=6h", [(0, 6), (0, 9), (6, 6), (6, 9)]),
        ("latest", [(6, lead) for lead in LEADS]),
        ("lead=3h", [(0, 3), (6, 3)]),
        ("valid=2024-01-01T06", [(0, 6), (6, 0)]),
        ("best --sel valid_time=2024-01-01T03..2024-01-01T06", BEST[1:3]),
        ("latest --sel release=..2024-01-01T05 --sel step=3h,9h", [(0, 3), (0, 9)]),
    ],
)
def test_on_the_command_line(flags, cells):
    run("append", "c.vref", *write_runs(dict.fromkeys([0, 6], LEADS)))
    run("export", "c.vref", "out.nc", "--forecast", *flags.split())
    np.testing.assert_array_equal(xr.load_dataset("out.nc")["t"], [field("t", *cell, 0) for cell in cells])
