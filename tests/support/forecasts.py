"""Archives of forecasts with holes and drift, drawn from a seed, and a table of what their files hold."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

START, HOUR = pd.Timestamp("2024-01-01"), pd.Timedelta("1h")
LAT, LON, NAMES = [60.0, 55, 50, 45, 40], [0, 10, 20, 30], ("t", "u")


def field(name, run, lead, member):
    """Its values are in no other field, and are whole numbers."""
    base = (((run // 6 * 6 + lead // 3) * 3 + member) * 2 + NAMES.index(name)) * 20
    return np.arange(base, base + 20, dtype="f4").reshape(5, 4)


def dataset(run, leads, names=NAMES, member=None, start=START):
    """One file: of a run if `leads` is a list, and otherwise of one lead time. Both are in hours."""
    many = np.atleast_1d(leads)
    values = {name: np.array([field(name, run, lead, member or 0) for lead in many]) for name in names}
    data = {name: (("step", "lat", "lon"), own, {"units": "K"}) for name, own in values.items()}
    coords = {"release": start + run * HOUR, "step": many * np.timedelta64(3600 * 10**9, "ns"), "lat": LAT, "lon": LON}
    coords |= {"height": 2.0, "area": (("lat", "lon"), np.arange(20.0).reshape(5, 4))}
    coords |= {} if member is None else {"member": member}
    whole = xr.Dataset({**data, "place": ("lon", np.array([b"a", b"bb", b"c", b"d"]))}, coords, {"title": "forecasts"})
    return whole if np.ndim(leads) else whole.isel(step=0)


@dataclass
class Archive:
    paths: list[str]
    settings: dict
    held: pd.DataFrame  # a row for each field: name, run, lead and member
    group: str


def draw(seed):
    """It writes into the working directory."""
    rng = random.Random(seed)
    by_lead, by_name, drifts = (rng.random() < 0.5 for _ in range(3))
    members, group = rng.choice([[None], [None], [1, 2]]), rng.choice(["", "", "", "g"])
    runs = sorted(rng.sample(range(0, 42, 6), rng.randint(2, 5)))
    paths, rows = [], []
    for run in runs:
        leads = list(range(0, rng.choice([6, 12, 18, 18]), 3))
        kinds = itertools.product(leads if by_lead else [leads], NAMES if by_name else [NAMES], members)
        for own, names, member in kinds:
            if rng.random() < 0.15 and run != runs[0]:
                continue
            paths.append(f"{len(paths)}.nc")
            _save(dataset(run, own, tuple(names), member), paths[-1], group, rng if drifts else random.Random(seed))
            rows += itertools.product(names, [run], np.atleast_1d(own).tolist(), [member or 0])
    dims = ["release", *["step"] * by_lead, *["member"] * (len(members) > 1)]
    settings = {"dim": dims, "identical": ["place"], "ragged": [] if by_lead else ["step"]}
    if not by_lead and rng.random() < 0.3:
        settings |= {"dim": [*dims, "step"], "ragged": []}
    return Archive(paths, settings, pd.DataFrame(rows, columns=["name", "run", "lead", "member"]), group)


def _save(file, path, group, rng):
    file = file.isel(lat=slice(None, None, -1)) if rng.random() < 0.3 else file
    chunks = {"step": rng.choice([1, 1, 2]), "lat": rng.choice([1, 2, 5]), "lon": rng.choice([2, 4])}
    packing = rng.choice([{}, {}, {"dtype": "i2", "add_offset": 100.0, "_FillValue": -9999}])
    encoding = {
        name: {"chunksizes": [chunks[dim] for dim in file[name].dims], "zlib": rng.random() < 0.5, **packing}
        for name in set(NAMES) & set(file)
    }
    file.to_netcdf(path, group=group or None, encoding=encoding)


def write_runs(runs, **options):
    """A file for each run, in the working directory. `runs` maps its hour to its lead times, or to those by name."""
    paths = []
    for run, held in runs.items():
        for names, leads in held.items() if isinstance(held, dict) else [("".join(NAMES), held)]:
            paths.append(f"{run:04}-{names}.nc")
            dataset(run, list(leads), tuple(names), **options).drop_vars("place").to_netcdf(paths[-1])
    return paths


def write_fields(runs, leads, lost=()):
    """A file for each run, lead time and variable, but for the `lost`. Combine them along release and step."""
    keys = [key for key in itertools.product(runs, leads, NAMES) if key not in lost]
    paths = ["{:04}-{:02}-{}.nc".format(*key) for key in keys]
    for path, (run, lead, name) in zip(paths, keys, strict=True):
        dataset(run, lead, (name,)).drop_vars("place").to_netcdf(path)
    return paths
