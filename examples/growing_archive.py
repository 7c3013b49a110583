"""Write an archive whose chunking changes midway, append it release by release, and check it against the files."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

import virtualref as vr

SHAPE = {"release": 1, "step": 25, "lat": 40, "lon": 52}
OLD_CHUNKS = (1, 9, 14, 18)
NEW_CHUNKS = (1, 13, 20, 26)


def write_release(folder, number):
    """One forecast, as a model run would leave it. A library upgrade changes the chunks at the fourth."""
    path = folder / f"fc_{number:02}.h5"
    with h5py.File(path, "w") as file:
        values = np.random.default_rng(number).normal(280, 5, tuple(SHAPE.values())).astype("float32")
        chunks = OLD_CHUNKS if number < 3 else NEW_CHUNKS
        t2m = file.create_dataset("t2m", data=values, chunks=chunks, shuffle=True, compression="gzip")
        for axis, (dim, length) in enumerate(SHAPE.items()):
            file[dim] = [6 * number] if dim == "release" else np.arange(length)
            file[dim].make_scale(dim)
            t2m.dims[axis].attach_scale(file[dim])
        file["release"].attrs["units"] = "hours since 2024-01-01"
    return path


with tempfile.TemporaryDirectory() as temporary:
    incoming = Path(temporary, "incoming")
    incoming.mkdir()
    catalog = vr.Catalog(Path(temporary, "forecasts.vref"))

    paths = []
    for number in range(6):
        paths.append(write_release(incoming, number))
        result = catalog.append(incoming / "*.h5", dim="release")  # the cron job: only what is new is opened
        print(f"version {result.version}: {len(result.added)} added, {len(result.unchanged)} unchanged")

    print(vr.diff(incoming), end="\n\n")

    dataset = xr.open_dataset(catalog.url, engine="virtualref")
    print(dataset, end="\n\n")

    for number, path in enumerate(paths):
        with h5py.File(path) as file:
            np.testing.assert_array_equal(dataset["t2m"][number], file["t2m"][0])
    print(f"All {len(paths)} releases equal their files.")
