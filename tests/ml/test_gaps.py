"""Windows span no gap in an evenly spaced series."""

import itertools

import netCDF4
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import small

pytestmark = pytest.mark.usefixtures("here")
OUTAGE = [0, 1, 2, 3, 14, 15, 16, 17]
MONTHS = [0, 31, 60, 91, 152, 182, 213]


def series(days, **options):
    return vr.combine([small.write(f"{at}.nc", [day], **options) for at, day in enumerate(days)], dim="time", workers=1)


def starts(references, size, **options):
    options = options if "origins" in options else {"stride": dict.fromkeys(size, 1), **options}
    windows = vr.ml.Windows(references, size=size, **options)
    assert sorted(itertools.chain(*windows.batches(3))) == list(range(len(windows)))
    return [tuple(windows.origin(number).values()) for number in range(len(windows))]


@pytest.mark.parametrize(
    ("days", "calendar", "kept"),
    [
        (OUTAGE, "standard", [0, 1, 4, 5]),
        (OUTAGE, "noleap", [0, 1, 4, 5]),
        ([0, 1, 2, 4, 5, 6], "standard", [0, 3]),
        ([0.01, 0.99, 2.02, 3, 5.5, 6.52, 7.5], "standard", [0, 1, 4]),
        (MONTHS, "standard", [0, 1, 4]),
        ([15, 45, 75, 135, 165, 195], "360_day", [0, 3]),
        ([0, 31, 60, 91, 121], "standard", [0, 1, 2]),
        ([0, 3, 5, 11, 12, 19, 29], "standard", [0, 1, 2, 3, 4]),
        ([0, 2, 5, 7, 10, 12], "standard", [0, 1, 2, 3]),
        ([0, 1, 2, 10], "standard", [0]),
    ],
)
def test_which_windows_of_three_are_kept(days, calendar, kept):
    assert starts(series(days, calendar=calendar), {"time": 3}) == [(start,) for start in kept]


def test_the_option_a_stride_origins_and_views():
    whole = series(OUTAGE)
    assert len(starts(whole, {"time": 3}, span_gaps=True)) == 6
    assert len(starts(whole, {"time": 1})) == 8 and len(starts(whole, {"time": -1})) == 1
    assert starts(whole, {"time": 3}, stride={"time": 2}) == [(0,), (4,)]
    assert starts(whole, {"time": 5}) == starts(whole, {"time": 3}, origins={"time": [2]}) == []
    assert starts(whole.isel(time=slice(6, None, -1)), {"time": 3}) == [(0,), (3,), (4,)]
    labelled = vr.ml.Windows(whole, size={"time": 2}, origins={"time": [5, 3, 0], "crop": [7, 8, 9]})
    assert [(item["v"].tolist(), item["crop"]) for item in labelled] == [([15, 16], 7), ([0, 1], 9)]


def test_a_gap_within_one_file():
    assert starts(vr.scan(small.write("all.nc", OUTAGE)), {"time": 4}) == [(0,), (4,)]


def test_each_combine_dimension_that_is_a_series_has_its_gaps():
    for day, step in itertools.product([0, 1, 2, 5], [0, 3, 9, 12]):
        data = {"v": (("time", "member"), np.ones((1, 4)))}
        small.write(f"{day}-{step}.nc", [day], data, {"step": step, "member": [1, 2, 3, 9]})
    whole = vr.combine("*.nc", dim=["time", "step", "member"], workers=1)
    windows = vr.ml.Windows(whole, size={"time": 2, "step": 2, "member": 2}, stride={"time": 1, "step": 1})
    origins = {tuple(map(windows.origin(at).get, ("time", "step", "member"))) for at in range(len(windows))}
    assert origins == set(itertools.product([0, 1], [0, 2], [0, 2]))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_each_sample_has_its_own_times(calendar):
    for sample, days in enumerate([[0, 1, 2, 3, 9, 10], [20, 21, 25], [0, 2.4, 3, 9.5, 20], [0, 1, 2, 3, 4, 5]]):
        small.write(f"{sample}.nc", days, attrs={"sample": sample}, calendar=calendar)
    whole = vr.combine("*.nc", dim="sample", ragged="time", expand="time", workers=1)
    kept = {0: [0, 1, 2, 4], 1: [0, 2], 2: [0, 1, 2, 3, 4], 3: [0, 1, 2, 3, 4]}
    expected = [(sample, start) for sample, times in kept.items() for start in times]
    assert starts(whole, {"sample": 1, "time": 2}) == expected
    table = dict(zip(("sample", "time"), np.indices((4, 5)).reshape(2, -1), strict=True))
    assert starts(whole, {"sample": 1, "time": 2}, origins=table) == expected
    assert starts(whole, {"time": 2}) == [(0,), (2,), (4,)]


def test_dates_beside_labels_that_only_count_the_files():
    for day in OUTAGE:
        xr.Dataset({"v": day}, {"date": np.datetime64("2020-01-01") + np.timedelta64(day, "D")}).to_netcdf(
            f"{day:02}.nc"
        )
    assert starts(vr.combine("*.nc", label="index", workers=1), {"release": 4}) == [(0,), (4,)]


def write_run(day, steps, fill_value):
    """Write a run of three steps, with a chunk for each, of which only some are written."""
    with netCDF4.Dataset(f"{day}.nc", "w") as file:
        for dim, labels in {"time": [day], "step": [0, 6, 12], "x": [0, 1]}.items():
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "f8", (dim,))[:] = labels
        variable = file.createVariable("v", "f4", ("time", "step", "x"), fill_value=fill_value, chunksizes=(1, 1, 2))
        for step in steps:
            variable[0, step] = day


@pytest.mark.parametrize("dim", ["time", ["time", "step"]], ids=str)
@pytest.mark.parametrize("fill_value", [None, np.nan])
def test_a_field_that_was_never_written_is_a_gap(dim, fill_value):
    for day, steps in enumerate([[0, 1, 2], [0, 1, 2], [], [0, 1, 2], [0, 2]]):
        write_run(day, steps, fill_value)
    whole = vr.combine("*.nc", dim=dim, workers=1)
    size = {"time": 2, "step": 1}
    assert starts(whole, size) == [(0, 0), (0, 1), (0, 2), (3, 0), (3, 2)]
    assert len(starts(whole, size, span_gaps=True)) == 12
    assert starts(whole, size, origins={"time": [3, 3, 1], "step": [1, 2, 0]}) == [(3, 2)]
    assert starts(whole.sel(step=6), {"time": 1}) == [(0,), (1,), (3,)]
    assert starts(vr.scan("4.nc"), {"step": 1}) == [(0,), (2,)]

    # With all its steps, the last run has NaN for one, or else the default fill.
    assert starts(whole, {"time": 2}) == ([(0,)] if fill_value is None else [(0,), (3,)])
    assert len(starts(whole, {"time": -1})) == (0 if fill_value is None else 1)


def test_a_label_without_a_file_is_a_gap_for_that_variable_alone():
    for day in range(5):
        small.write(f"t{day}.nc", [day], {"t": ("time", [1.0])})
        if day != 2:
            small.write(f"u{day}.nc", [day], {"u": ("time", [2.0])})
    whole = vr.combine("*.nc", dim="time", workers=1)
    assert starts(whole, {"time": 2}) == [(0,), (3,)]
    assert starts(whole, {"time": 1}) == [(0,), (1,), (3,), (4,)]
    assert len(starts(whole, {"time": 2}, variables=["t"])) == len(starts(whole, {"time": 2}, span_gaps=True)) == 4


def write_tile(day, west, parts):
    """Write a tile of 4 by 4 pixels that has no `_FillValue`. Only some `parts` of its four chunks are written."""
    with netCDF4.Dataset(f"{day}_{west}.nc", "w") as file:
        for dim, labels in {"time": [day], "lat": [3, 2, 1, 0], "lon": range(west, west + 4)}.items():
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "f8", (dim,))[:] = list(labels)
        variable = file.createVariable("v", "f4", ("time", "lat", "lon"), chunksizes=(1, 2, 2))
        for row, column in parts:
            variable[0, row : row + 2, column : column + 2] = day


@pytest.mark.parametrize(
    "choose",
    [
        lambda: vr.combine("*.nc", dim=["time", "lat", "lon"], workers=1),
        lambda: vr.combine("*.nc", dim=["time", "lat", "lon"], workers=1).isel(lat=[3, 0, 1], lon=slice(None, 0, -2)),
        lambda: vr.combine("*_4.nc", dim="time", workers=1),
        lambda: vr.combine("*_4.nc", dim="time", workers=1).isel(time=2),
        lambda: vr.scan("2_4.nc"),
    ],
    ids=["mosaic", "view", "series", "date", "file"],
)
def test_no_window_has_the_default_fill_of_an_unwritten_tile(choose):
    whole = list(itertools.product((0, 2), (0, 2)))
    for day, parts in enumerate([whole, [], whole[1:], whole[1:]]):
        write_tile(day, 0, whole)
        write_tile(day, 4, parts)
    references = choose()
    values = references.to_xarray()["v"].load()
    for size in ({"time": 1, "lat": 2, "lon": 2}, {"time": 1}, {"lat": 1, "lon": 3}):
        size = {dim: length for dim, length in size.items() if dim in values.dims}
        if not size:
            continue
        every = starts(references, size, span_gaps=True)
        boxes = [{dim: slice(at, at + size[dim]) for dim, at in zip(size, start, strict=True)} for start in every]
        expected = [start for start, box in zip(every, boxes, strict=True) if values[box].max() < 1e30]
        assert len(expected) < len(every)
        assert starts(references, size) == expected
        assert starts(references, size, origins=dict(zip(size, np.transpose(every), strict=True))) == expected
