"""Files of a few values, for tests that state the right result outright. They go into the working directory."""

import contextlib
import itertools
import os
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import xarray as xr

UNITS = "days since 2020-01-01"


def write(path, days, data=None, coords=None, *, units=UNITS, calendar="standard", attrs=None, **options):
    """Uncompressed, so that files with other values have the same scan. `data` may be just the values of `v`."""
    data = data if isinstance(data, dict) else {"v": ("time", np.float64(days if data is None else data))}
    time = {} if days is None else {"time": ("time", days, {"units": units, "calendar": calendar})}
    xr.Dataset(data, {**time, **(coords or {})}, attrs).to_netcdf(path, engine="netcdf4", **options)
    return str(path)


@contextlib.contextmanager
def editing(path):
    with netCDF4.Dataset(path, "a") as file:
        yield file


def write_hdf5(path, release, **datasets):
    with h5py.File(path, "w") as file:
        file.attrs["release"] = release
        file.update(datasets)
    return str(path)


def values(source, name="v", **keywords):
    """Of a catalog or references, as lists. NaN becomes None, so that they compare."""
    references = source.load() if hasattr(source, "load") else source
    found = references.to_xarray(**keywords)[name].values
    return np.where(found == found, found, None).tolist()


_TICKS = itertools.count(1000)


def deliver(path, days, data=None, *rest, stamp=None, **options):
    """Write a file that was modified after all earlier ones, or at `stamp`. Either is in whole seconds."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write(path, days, data, *rest, **options)
    return touch(path, stamp)


def touch(path, stamp=None):
    stamp = stamp or next(_TICKS)
    os.utime(path, (stamp, stamp))
    return os.path.abspath(path)
