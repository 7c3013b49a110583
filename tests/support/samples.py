"""A training set of small Zarr stores, one for each sample, and xarray's own reading of it."""

import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import virtualref as vr

BANDS = ("B02", "B03", "B04", "B08")
SETTINGS = {"dim": "sample", "label": r"regex:s(\d+)\.zarr", "ragged": ["time"], "expand": ["time"]}


def sample(number, dates, *, side=8, bands=BANDS[:2]):
    random = np.random.default_rng(number)
    times = np.datetime64("2020-01-01", "ns") + (number + 5 * np.arange(dates)) * np.timedelta64(1, "D")
    values = {band: (("y", "x", "time"), random.integers(1, 4000, (side, side, dates), "u2")) for band in bands}
    return xr.Dataset(values, {"time": times})


def write_samples(folder, dates, *, side=8, depth=4, bands=BANDS[:2], grouped=False, zarr_format=3):
    """A store for each number of `dates`. With `grouped`, each band is the variable `data` of a group."""
    paths = [str(Path(folder) / f"s{number:04}.zarr") for number in range(len(dates))]
    encoding = {"chunks": (side, side, depth)}
    with warnings.catch_warnings(action="ignore"):
        for number, (path, count) in enumerate(zip(paths, dates, strict=True)):
            whole = sample(number, count, side=side, bands=bands)
            parts = {band: whole[[band]].rename({band: "data"}) for band in bands} if grouped else {None: whole}
            for group, part in parts.items():
                part.to_zarr(path, group=group, zarr_format=zarr_format, encoding=dict.fromkeys(part, encoding))
    return paths


def combine_samples(paths, **options):
    return vr.combine(paths, workers=1, **SETTINGS, **options)


def padded(paths, group=None):
    """The oracle: each store opened by itself, padded at the end, and stacked."""
    parts = [xr.open_zarr(path, group=group, chunks=None, consolidated=False) for path in paths]
    parts = [part.reset_index("time").reset_coords().rename_vars(time="dates") for part in parts]
    longest = max(part.sizes["time"] for part in parts)
    parts = [
        part.pad(time=(0, longest - part.sizes["time"])) if part.sizes["time"] < longest else part for part in parts
    ]
    whole = xr.concat(parts, "sample", data_vars="all").assign_coords(sample=np.arange(len(parts)))
    return whole.assign_coords(time=whole["dates"].variable).drop_vars("dates").load()
