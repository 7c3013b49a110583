"""Parsing and formatting labels and durations. pandas is the oracle."""

import datetime as dt
import subprocess
import sys

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.errors import raises
from virtualref.model.labels import BareNumber, format_label, parse_age, parse_duration, parse_label

pytestmark = pytest.mark.quick

DATES = np.array(["2024-01-01"], "M8[ns]")
DAYS_360 = np.array([np.nan, cftime.Datetime360Day(2024, 1, 1)])
LEADS = np.array([0], "m8[ns]")


@pytest.mark.parametrize("text", ["2 days", "36h", "1.5h", "90s", "10m", "90 min", "2w", "30d", "-6h", "1d 6h", "5ms"])
def test_text_is_read_as_pandas_reads_it(text):
    expected = pd.Timedelta(text if "days" in text else text.replace("d", "D").replace("w", "W"))
    assert parse_duration("every", text) == expected.as_unit("ns").value


@pytest.mark.parametrize(
    "value", [dt.timedelta(hours=6), pd.Timedelta("6h"), np.timedelta64(6, "h"), xr.DataArray(pd.Timedelta("6h"))]
)
@pytest.mark.parametrize("bare_number", BareNumber)
def test_every_kind_of_timedelta_is_a_duration(value, bare_number):
    assert parse_age("min_age", value, bare_number=bare_number) == 6 * 3600


@pytest.mark.parametrize("value", ["soon", "", "NaT", None, True, np.inf, pd.NaT, np.timedelta64(1, "M")])
def test_other_values_are_not_durations(value):
    with raises("invalid-argument", "min_age=.* is not a duration", "10m"):
        parse_duration("min_age", value, bare_number=BareNumber.IS_SECONDS)


@pytest.mark.parametrize(
    ("value", "bare_number"),
    [(90, BareNumber.IS_SECONDS), ("90", BareNumber.IS_SECONDS), (90.0, BareNumber.IS_SECONDS_UNLESS_TEXT)],
)
def test_a_bare_number_counts_seconds_where_that_is_allowed(value, bare_number):
    assert parse_age("min_age", value, bare_number=bare_number) == 90


@pytest.mark.parametrize(
    ("value", "bare_number"),
    [(90, BareNumber.IS_ERROR), ("90", BareNumber.IS_ERROR), ("90", BareNumber.IS_SECONDS_UNLESS_TEXT)],
)
def test_a_bare_number_needs_a_unit_elsewhere(value, bare_number):
    with raises("invalid-argument", "needs a unit") as caught:
        parse_age("older_than", value, bare_number=bare_number)
    assert caught.value.for_command().startswith("--older-than 90 needs a unit.")


@pytest.mark.parametrize("value", [-1, "-1", "-1h", "-2 days", dt.timedelta(seconds=-1)])
def test_an_age_is_not_negative(value):
    with raises("invalid-argument", "min_age=.* is negative"):
        parse_age("min_age", value, bare_number=BareNumber.IS_SECONDS)


def test_an_age_may_be_longer_than_pandas_can_count():
    assert parse_age("older_than", "365000d") == dt.timedelta(days=365_000).total_seconds()


def test_a_usual_age_is_read_without_pandas():
    program = "import sys; from virtualref.model.labels import parse_age; parse_age('', '5m'); print(*sys.modules)"
    assert "pandas" not in subprocess.check_output([sys.executable, "-c", program], text=True).split()


@pytest.mark.parametrize(
    ("value", "labels", "expected"),
    [
        ("2024-01", DATES, pd.Timestamp("2024-01-01")),
        ("2024-01-31T06:00+02:00", DATES, pd.Timestamp("2024-01-31T04:00")),
        (xr.DataArray(DATES)[0], DATES, pd.Timestamp("2024-01-01")),
        ("2024-02-30T06:00+02:00", DAYS_360, cftime.Datetime360Day(2024, 2, 30, 4)),
        ("2 days", LEADS, pd.Timedelta("48h")),
        ("9007199254740993", [1], 2**53 + 1),
        ("0.5", [1], 0.5),
        ("5", [1.0], 5.0),
        (5, ["a"], "5"),
        ("a", [b"b"], b"a"),
    ],
)
def test_a_label_takes_the_kind_of_the_existing_labels(value, labels, expected):
    label = parse_label(value, labels)
    assert label == expected
    assert type(label) is type(expected)


@pytest.mark.parametrize(
    ("value", "labels", "kind"),
    [("now", DATES, "date"), (5, DAYS_360, "date"), ("6", LEADS, "duration"), ("nan", [1.0], "number")],
)
def test_a_value_of_another_kind_is_not_a_label(value, labels, kind):
    with pytest.raises(ValueError, match=f"it is not a {kind}"):
        parse_label(value, labels)


@pytest.mark.parametrize(
    ("label", "text"),
    [
        (np.datetime64("2024-01-31T06", "ns"), "2024-01-31T06:00:00"),
        (np.datetime64("2024-01-31T06:00:00.5", "ns"), "2024-01-31T06:00:00.500000"),
        (np.datetime64("2024-01-31T06:00:00.000000001"), "2024-01-31T06:00:00.000000001"),
        (cftime.Datetime360Day(2024, 2, 30), "2024-02-30T00:00:00"),
        (np.timedelta64(2, "D"), "48h"),
        (np.timedelta64(-90, "m"), "-90min"),
        (np.timedelta64(1001, "ns"), "1001ns"),
        (np.float64(0.1), "0.1"),
    ],
)
def test_a_formatted_label_is_read_back(label, text):
    assert format_label(label) == text
    assert parse_label(text, [label]) == label
