"""What the catalog's tests share."""

import os
import time
from pathlib import Path

import numpy as np
import xarray as xr

from tests.support.files import START, concatenated, forecast, write
from virtualref.storage import Storage

HOUR, DAY = 3600, 86400


def assert_holds(references, paths, **keywords):
    """A catalog or references equal xarray's own reading of the files."""
    references = references.load(**keywords) if hasattr(references, "load") else references
    xr.testing.assert_identical(references.to_xarray().load(), concatenated(paths))


def releases(references):
    """The release numbers, having checked that each has its own values."""
    dataset = references.to_xarray()
    numbers = ((dataset["release"].values - START) // np.timedelta64(6, "h")).tolist()
    np.testing.assert_array_equal(dataset["t2m"].values, forecast(numbers)["t2m"].values)
    return numbers


def correction(path, release, seed=1):
    """Other values for a release, in other chunks."""
    return write(forecast(release, seed=seed), path, chunks=(1, 4, 5, 3))


def age(path, seconds):
    """Set back the modification time of a file, or of all files in a folder."""
    then = time.time() - seconds
    for file in Path(path).rglob("*") if Path(path).is_dir() else [path]:
        os.utime(file, (then, then))


def snapshot(folder):
    """The contents and modification times of the files in a folder."""
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def upload(paths, folder, options):
    urls = [f"{folder}/{Path(path).name}" for path in paths]
    for path, url in zip(paths, urls, strict=True):
        Storage(options).write(url, Path(path).read_bytes())
    return urls
