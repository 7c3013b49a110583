"""Write the small sample files that the examples in virtualref's manual use.

Run `python sample_files.py` in an empty folder. It needs only the packages that virtualref itself installs.
"""

import itertools
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

START = np.datetime64("2024-01-01", "ns")
HOUR = np.timedelta64(3600 * 10**9, "ns")

random = np.random.default_rng(0)


def save(dataset: xr.Dataset | xr.DataArray, path: str, encoding: dict[str, Any] | None = None) -> None:
    """Write a netCDF file, and create its folder if necessary."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(path, encoding=encoding)


def make_field(name: str, coords: dict[str, Any], **attrs: str) -> xr.Dataset:
    """Return a dataset with one variable of random values, along `coords` and a grid of 2 x 3 points."""
    coords = {**coords, "lat": [52.0, 51.0], "lon": [-1.0, 0.0, 1.0]}
    sizes = {dim: len(values) for dim, values in coords.items() if np.ndim(values)}
    values = random.random(list(sizes.values()))
    return xr.Dataset({name: (list(sizes), values)}, coords, attrs)


def write_weather() -> None:
    """Write `weather/`: a file for each of 1 to 6 January 2024, with four times in each, as in the tutorial."""
    for day in pd.date_range("2024-01-01", periods=6):
        coords = {
            "time": pd.date_range(day, periods=4, freq="6h"),
            "lat": [50.0, 51.0, 52.0],
            "lon": [0.0, 1.0, 2.0, 3.0],
        }
        values = random.normal(280, 5, (4, 3, 4)).astype("float32")
        t2m = xr.DataArray(values, coords, name="t2m", attrs={"units": "K"})
        save(t2m, f"weather/{day:%Y-%m-%d}.nc")


def write_archive() -> None:
    """Write six forecasts to `archive/` and two later ones to `incoming/`. The chunk shape changes at the fourth."""
    grid = {"step": np.arange(4), "lat": np.linspace(-10, -8, 5), "lon": np.linspace(0, 1.25, 6)}
    for number, time in enumerate(pd.date_range("2024-01-01", periods=8, freq="6h")):
        folder = "archive" if number < 6 else "incoming"
        chunks = (1, 2, 3, 4) if number < 3 else (1, 4, 5, 3)
        encoding = {"t2m": {"chunksizes": chunks, "zlib": True}, "release": {"units": "hours since 2024-01-01"}}
        values = np.random.default_rng(number).normal(280, 5, (1, 4, 5, 6)).astype("float32")
        t2m = xr.DataArray(values, {"release": [time], **grid}, name="t2m")
        save(t2m, f"{folder}/fc_{time:%Y%m%d%H}.nc", encoding)


def write_feed() -> None:
    """Write `feed/`: a file for each run, lead time and variable. There is no precipitation at lead time 0."""
    for run, step, name in itertools.product((0, 6), (0, 6), ("t2m", "tp")):
        if name == "tp" and step == 0:
            continue
        field = make_field(name, {"time": START + run * HOUR, "step": step * HOUR})
        save(field, f"feed/20240101{run:02}/{name}_f{step:03}.nc")


def write_runs() -> None:
    """Write `runs/`: a file for each run, which has only valid times. The start of the run is in the file's name."""
    for run in (0, 6):
        valid_times = START + (run + np.array([0, 6, 12])) * HOUR
        save(make_field("t2m", {"time": valid_times}), f"runs/fc_20240101{run:02}.nc")


def write_daily() -> None:
    """Write `daily/`: three files, in the last of which `t2m` is named `2t`."""
    for day, name in enumerate(["t2m", "t2m", "2t"]):
        save(make_field(name, {"time": [START + 24 * day * HOUR]}), f"daily/{day + 1}.nc")


def write_cmip() -> None:
    """Write `cmip/`: a file for each ensemble member and decade, in a calendar without leap years."""
    for member, year in itertools.product(("r1i1p1f1", "r2i1p1f1"), (1990, 2000)):
        time = xr.date_range(f"{year}-01-01", periods=120, freq="MS", calendar="noleap", use_cftime=True)
        field = make_field("tas", {"time": time}, variant_label=member)
        save(field, f"cmip/tas_Amon_{member}_{year}01-{year + 9}12.nc")


def write_radar() -> None:
    """Write `radar/`: two ODIM_H5 scans, which differ in their gain and their elevation angle."""
    Path("radar").mkdir(exist_ok=True)
    for number in range(2):
        with h5py.File(f"radar/{number}.h5", "w") as file:
            file["dataset1/data1/data"] = random.integers(0, 256, (36, 20), "u1")
            file.create_group("what").attrs.update(object="SCAN", date="20240101", time=f"000{number}00")
            file.create_group("dataset1/where").attrs["elangle"] = number + 0.5
            packing = {"gain": 0.5 + number, "offset": -40.0, "nodata": 255.0, "undetect": 0.0}
            file.create_group("dataset1/data1/what").attrs.update(quantity="DBZH", **packing)


WRITERS = {
    "weather": write_weather,
    "archive": write_archive,
    "feed": write_feed,
    "runs": write_runs,
    "daily": write_daily,
    "cmip": write_cmip,
    "radar": write_radar,
}

if __name__ == "__main__":
    for write in WRITERS.values():
        write()
