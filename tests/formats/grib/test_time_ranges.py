"""GRIB fields that ecCodes gives no step."""

import datetime as dt

import numpy as np
import pytest

import virtualref as vr
from tests.support import grib
from tests.support.errors import raises
from tests.support.grib import T2M, message, noise, write

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("here")]
TEMPERATURE = {"deleteLocalDefinition": 1, "centre": 7, "table2Version": 2, "indicatorOfParameter": 11}
SURFACE = {"indicatorOfTypeOfLevel": 1, "level": 0}


def statistic(indicator, p1, p2, *, month=1, count=31, unit=1):
    keys = {"unitOfTimeRange": unit, "P1": p1, "P2": p2, "numberIncludedInAverage": count}
    data = bytearray(message(noise(month), TEMPERATURE, SURFACE, keys, run=dt.datetime(2021, month, 1), sample="GRIB1"))
    data[28] = indicator
    return bytes(data)


def combined(*messages):
    paths = [write(f"{number}.grib", data) for number, data in enumerate(messages)]
    return vr.combine(paths, dim=["time", "step"]).to_xarray()


@pytest.mark.parametrize(
    ("indicator", "hours", "per_day"), [(51, 0, 0), (114, 3, 4), (117, 3, 4), (128, 6, 1), (131, 6, 8), (138, 6, 4)]
)
def test_monthly_statistics_are_one_series_at_the_step_of_their_first_forecast(indicator, hours, per_day):
    january = statistic(indicator, 3, 6, month=1, count=31 * per_day or 30)
    february = statistic(indicator, 3, 6, month=2, count=28 * per_day or 30)
    field = combined(january, february)[f"t_surface_stat{indicator}"]
    np.testing.assert_array_equal(field["time"], np.array(["2021-01", "2021-02"], "M8[ns]"))
    np.testing.assert_array_equal(field["step"], [np.timedelta64(hours, "h")])
    np.testing.assert_array_equal(field.squeeze(), [noise(1), noise(2)])


def test_climatologies_of_months_of_two_lengths_are_one_variable():
    assert len(combined(statistic(51, 0, 31, unit=2), statistic(51, 0, 28, month=2, unit=2))) == 1


@pytest.mark.parametrize(("indicator", "p1", "count"), [(128, 3, 31), (128, 0, 90), (51, 1, 31), (51, 0, 10)])
def test_statistics_of_other_times_are_another_variable(indicator, p1, count):
    assert len(combined(statistic(indicator, 0, 6), statistic(indicator, p1, 6, month=2, count=count))) == 2


def with_unknown_template():
    data = message(noise(1), T2M)
    sections = grib.sections_of(data)
    sections[4] = sections[4][:7] + (55555).to_bytes(2) + sections[4][9:]
    return grib.assembled(data, sections.values())


@pytest.mark.parametrize("make", [lambda: statistic(200, 0, 6), with_unknown_template], ids=["indicator", "template"])
def test_an_unknown_field_costs_only_itself(make):
    path = write("a.grib", make(), message(noise(0), T2M))
    with raises(
        "unsupported-dataset", r"""a\.grib.*know.*"skip".*drop_variables=\['unknown_fields'\]""", kind=vr.ScanError
    ):
        vr.scan(path)
    for option in ({"on_unsupported": "skip"}, {"drop_variables": ["unknown_fields"]}):
        np.testing.assert_array_equal(vr.combine(path, dim="time", **option).to_xarray()["t2m"], [noise(0)])
    assert list(vr.scan(path, on_unsupported="skip").skipped) == ["unknown_fields"]
    with pytest.raises(vr.ScanError, match=r"b\.grib.*know"):
        vr.scan(write("b.grib", make()), on_unsupported="skip")
