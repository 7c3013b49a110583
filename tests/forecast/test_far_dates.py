"""Dates and lead times that 64-bit nanoseconds cannot count never wrap round."""

import cftime
import numpy as np
import pytest

import virtualref as vr
from tests.support.errors import raises
from tests.support.small import write
from virtualref.errors import SelectionError, UsageError

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("here")]


def forecasts(year, days, calendar="standard", *, as_valid_times=False):
    units = f"days since {year}-01-01"
    coords = {"step": ("step", days, {"units": "days"})}
    if as_valid_times:
        coords = {"valid_time": (("time", "step"), [days], {"units": units, "calendar": calendar})}
    write("a.nc", [0], {"v": (("time", "step"), [[1.0, 2.0]])}, coords, units=units, calendar=calendar)
    return vr.combine("a.nc", dim="time").forecast()


def days_of(view):
    return np.ravel(view.to_xarray()["valid_time"].dt.strftime("%Y-%m-%d")).tolist()


@pytest.mark.parametrize(
    ("year", "days", "calendar"),
    [
        (2255, [0, 3650], "standard"),
        (2255, [0.0, 3650.0], "standard"),
        (1680, [-3650, 0], "standard"),
        (1700, [0, 150_000], "standard"),
        (2000, [0, 365_000], "noleap"),
        (2000, [0.0, 365_000.0], "noleap"),
    ],
)
def test_a_series_has_the_dates_that_cftime_gives(year, days, calendar):
    expected = [date.strftime("%Y-%m-%d") for date in cftime.num2date(days, f"days since {year}-01-01", calendar)]
    forecast = forecasts(year, days, calendar)
    assert days_of(forecast.best(min_lead=None)) == expected
    assert days_of(forecast.best(min_lead=f"{days[0] + 1}d")) == expected[1:]
    assert forecast.valid_at(expected[1]).to_xarray()["v"].values.tolist() == [2]
    with pytest.raises(SelectionError, match=f"{int(days[1] - days[0]) * 24}h"):
        forecast.at_lead("1h")


def test_valid_times_in_the_files_beyond_2262():
    forecast = forecasts(2255, [0, 3650], as_valid_times=True)
    assert days_of(forecast.best()) == ["2255-01-01", "2264-12-29"]
    assert days_of(forecast.at_lead("3650d")) == ["2264-12-29"]


def test_what_no_type_can_count_is_an_error():
    with pytest.raises(UsageError, match="292 years"):
        forecasts(1700, [0, 150_000], as_valid_times=True).best()
    with raises("not-a-forecast", "'step'.*_FillValue", kind=UsageError):
        forecasts(2000, [0, 1e30])


def test_status_finds_a_gap_in_a_series_of_more_than_292_years():
    days = np.delete(np.arange(0, 150_000, 1000), 140)
    catalog = vr.Catalog("c.vref")
    catalog.append(write("a.nc", days, units="days since 1700-01-01"), dim="time")
    assert [date.to_datetime64() for date in catalog.status().missing] == [
        np.datetime64("1700-01-01") + np.timedelta64(140_000, "D")
    ]
