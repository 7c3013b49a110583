"""The folders that docs/recipes.md and docs/forecasts.md speak of, in the working directory."""

import itertools
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from tests.support.files import START

HOUR = np.timedelta64(3600 * 10**9, "ns")


def write_folders():
    random = np.random.default_rng(0)

    def save(path, name, coords, **attrs):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        sizes = {dim: len(values) for dim, values in coords.items() if np.ndim(values)} | {"lat": 2, "lon": 3}
        coords = {**coords, "lat": [52.0, 51], "lon": [-1.0, 0, 1]}
        xr.Dataset({name: (list(sizes), random.random(list(sizes.values())))}, coords, attrs).to_netcdf(path)

    for run, step, name in itertools.product((0, 6), (0, 6), ("t2m", "tp")):
        if step or name != "tp":
            save(f"feed/20240101{run:02}/{name}_f{step:03}.nc", name, {"time": START + run * HOUR, "step": step * HOUR})
    for run in (0, 6):
        save(f"runs/fc_20240101{run:02}.nc", "t2m", {"time": START + (run + np.array([0, 6, 12])) * HOUR})
    for day, name in enumerate(["t2m", "t2m", "2t"]):
        save(f"daily/{day + 1}.nc", name, {"time": [START + 24 * day * HOUR]})
    for member, year in itertools.product(("r1i1p1f1", "r2i1p1f1"), (1990, 2000)):
        time = xr.date_range(f"{year}-01-01", periods=120, freq="MS", calendar="noleap", use_cftime=True)
        save(f"cmip/tas_Amon_{member}_{year}01-{year + 9}12.nc", "tas", {"time": time}, variant_label=member)
    Path("radar").mkdir()
    for number in range(2):
        with h5py.File(f"radar/{number}.h5", "w") as file:
            file["dataset1/data1/data"] = random.integers(0, 256, (36, 20), "u1")
            file.create_group("what").attrs.update(object="SCAN", date="20240101", time=f"000{number}00")
            file.create_group("dataset1/where").attrs["elangle"] = number + 0.5
            packing = {"gain": 0.5 + number, "offset": -40.0, "nodata": 255.0, "undetect": 0.0}
            file.create_group("dataset1/data1/what").attrs.update(quantity="DBZH", **packing)
