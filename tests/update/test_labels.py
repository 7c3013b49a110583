"""Each form of `label`, and what is refused."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import virtualref as vr
from tests.support.errors import raises
from tests.support.files import START, concatenated, forecast, release_file, write

TIMES = START + np.arange(3) * np.timedelta64(6, "h")


@pytest.fixture
def bare(tmp_path):
    """Files without a release dimension, which say in many ways which release they are. The latest comes first."""
    paths = []
    for number in (2, 0, 1):
        time = pd.Timestamp(TIMES[number])
        dataset = forecast(number).isel(release=0, drop=True).assign_coords(reftime=TIMES[number], run=number + 9)
        dataset = dataset.assign(tag=np.array(f"{time:%Y-%m-%dT%H}", "S"))
        dataset.attrs = {
            "iso": f"{time:%Y-%m-%d %H:%M}+00:00",
            "compact": f"{time:%Y%m%d%H}",
            "number": number + 9,
            "name": "abc"[number],
        }
        paths.append(write(dataset, tmp_path / f"v20200101/run{number + 9}_fc_{time:%Y%m%d%H}.nc"))
    return paths


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("var:reftime", TIMES),
        ("var:run", [9, 10, 11]),
        ("var:tag", TIMES),
        ("attr:iso", TIMES),
        ("attr:compact", [2024010100, 2024010106, 2024010112]),
        ("attr:compact:%Y%m%d%H", TIMES),
        ("attr:number", [9, 10, 11]),
        ("attr:name", ["a", "b", "c"]),
        ("name:fc_%Y%m%d%H", TIMES),
        ("name:%Y%m%d%H", TIMES),
        (r"regex:run(\d+)_", [9, 10, 11]),
        (lambda url: dt.datetime.strptime(url[-13:-3], "%Y%m%d%H"), TIMES),
        (lambda url: dt.timedelta(hours=int(url[-5:-3])), TIMES - START),
        (lambda url: int(url[-5:-3]) / 4, [0, 1.5, 3]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_form_of_label(bare, tmp_path, label, expected):
    catalog = vr.Catalog(tmp_path / "catalog")
    for path in bare:
        catalog.append(path, label=label, expand=["run"])
    for references in (vr.combine(bare, label=label, expand=["run"]), catalog.load()):
        dataset = references.to_xarray()
        np.testing.assert_array_equal(dataset["release"], expected)
        np.testing.assert_array_equal(dataset["t2m"], forecast(range(3))["t2m"])
        np.testing.assert_array_equal(dataset["reftime"], TIMES)


def test_index_keeps_the_order_given_and_each_files_own_coordinate(tmp_path):
    paths = [release_file(tmp_path, [5, 4]), write(forecast([4, 0, 0]), tmp_path / "a.nc"), release_file(tmp_path, 9)]
    references = vr.combine([*paths[:2], paths[0]], label="index").append(paths)
    xr.testing.assert_identical(references.to_xarray(), concatenated(paths, sort=False))


def test_the_default_is_a_variable_then_an_attribute_then_the_index(tmp_path):
    def combined(name, edit):
        return vr.combine([write(edit(forecast(n), n), tmp_path / name / f"{n}.nc") for n in (1, 0)]).to_xarray()

    xr.testing.assert_identical(combined("scalar", lambda d, n: d.isel(release=0)), forecast([0, 1]))
    assert list(combined("attribute", lambda d, n: d.isel(release=0, drop=True).assign_attrs(release=n)).release) == [
        0,
        1,
    ]
    xr.testing.assert_identical(
        combined("bare", lambda d, n: d.drop_vars("release")), forecast([1, 0]).drop_vars("release")
    )


@pytest.mark.parametrize("dtype", [str, "S", "characters with an encoding"])
def test_string_labels(tmp_path, dtype):
    paths = []
    for number, names in enumerate([["ensemble-mean"], ["b", "007"]]):
        dataset = forecast(range(number, 2 * number + 1)).assign_coords(
            release=np.array(names, "S" if dtype == "S" else object)
        )
        dataset["release"].encoding = {} if dtype in (str, "S") else {"dtype": "S1"}
        paths.append(write(dataset, tmp_path / f"{number}.nc"))
    xr.testing.assert_identical(vr.combine(paths).to_xarray(), concatenated(paths))


@pytest.mark.parametrize("calendar", ["standard", "360_day", "julian", "all_leap"])
@pytest.mark.parametrize("year", [2000, 2400])
@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
def test_times_in_each_files_own_units_stay_exact(tmp_path, calendar, year):
    paths = []
    for number, (units, values) in enumerate(
        [("days", [0.1, 1 / 3]), ("microseconds", [1, 2**40 + 1]), ("hours", np.float32([0.7, 5]))]
    ):
        attrs = {"units": f"{units} since {year + number}-02-01 03:00", "calendar": calendar, "bounds": "bounds"}
        dataset = xr.Dataset(
            {"bounds": (("time", "two"), np.stack([values, values], 1))}, {"time": ("time", values, attrs)}
        )
        paths.append(write(dataset, tmp_path / f"{number}.nc"))
    xr.testing.assert_identical(vr.combine(paths, dim="time").to_xarray(), concatenated(paths, "time"))


def test_nanoseconds_stay_exact(tmp_path):
    paths = [tmp_path / "a.nc", tmp_path / "b.nc"]
    for number, path in enumerate(paths):
        xr.Dataset({"x": ("time", [1, 2])}, {"time": START + np.array([1, 10**17 + 7]) + 2 * number}).to_netcdf(path)
    xr.testing.assert_identical(vr.combine(paths, dim="time").to_xarray(), concatenated(paths, "time"))


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(("values", "cause"), [([0, 0.0], "twice"), ([0, np.nan], "missing")])
def test_a_label_twice_or_missing_is_rejected(tmp_path, calendar, values, cause):
    attrs = {"units": "days since 2000-01-01", "calendar": calendar}
    path = write(forecast([0, 1]).assign_coords(release=("release", values, attrs)), tmp_path / "a.nc")
    with raises("invalid-label", rf"a\.nc.*{cause}.*label="):
        vr.combine(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": "typo"}, "no variable, attribute or dimension named 'typo'.*'step'"),
        ({"label": "var:typo"}, "no such variable.*'t2m'"),
        ({"label": "attr:typo"}, "no such attribute.*'iso'"),
        ({"label": "attr:name:%Y"}, "does not match format"),
        ({"label": "name:an_%Y"}, "holds no date"),
        ({"label": "regex:x(y)"}, "does not match"),
        ({"label": "var:lat"}, "must be a single value"),
        ({"label": "attr:number", "dim": "step"}, "1 value.*length along 'step' is 4"),
        ({"label": lambda url: 1 if "run9" in url else "a"}, "numbers.*strings"),
        ({"label": lambda url: None}, "cannot be a label"),
        ({"label": lambda url: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_a_label_that_does_not_fit_is_rejected(bare, settings, message):
    with pytest.raises(vr.CombineError, match=f"(?s){message}") as caught:
        vr.combine(bare, **settings)
    assert "_fc_2024" in str(caught.value)


@pytest.mark.parametrize("label", ["reftime", "var:", "regex:(", "regex:no group", "name:fc", {"typo": "index"}])
def test_a_malformed_label_is_a_usage_error(bare, label):
    with pytest.raises(vr.VirtualRefError, match="label") as caught:
        vr.combine(bare, label=label)
    assert isinstance(caught.value, ValueError)
