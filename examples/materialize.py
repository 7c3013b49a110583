"""Copy a growing archive to sharded Zarr for time series, and keep the copy up to date.

Run it with `python examples/materialize.py`. It works in a temporary folder.
"""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

import virtualref as vr

LAYOUT = {"chunks": {"release": 4, "lat": 10, "lon": 10}, "shards": {"lat": 40, "lon": 30}}


def write_release(folder: Path, release: int) -> np.ndarray:
    """One file, with one chunk for the whole map: quick for a map, slow for a time series."""
    values = np.random.default_rng(release).normal(280, 5, (1, 40, 60)).astype("f4")
    with h5py.File(folder / f"fc_{release:03}.h5", "w") as file:
        t2m = file.create_dataset("t2m", data=values, chunks=values.shape, compression="gzip")
        for axis, (dim, labels) in enumerate({"release": [release], "lat": range(40), "lon": range(60)}.items()):
            file[dim] = list(labels)
            file[dim].make_scale(dim)
            t2m.dims[axis].attach_scale(file[dim])
    return values


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        catalog = vr.Catalog(folder / "forecasts.vref")
        copy = folder / "copy.zarr"
        fields = []
        for releases in (range(10), range(10, 12), ()):
            fields += [write_release(folder, release) for release in releases]
            catalog.append(folder / "fc_*.h5", dim="release")
            result = catalog.load().materialize(copy, **LAYOUT, max_memory="100MB")
            print(f"{len(releases):2} new releases: {result.written} shards written, {result.kept} kept")
            np.testing.assert_array_equal(xr.open_zarr(copy, chunks=None)["t2m"], np.concatenate(fields))
        print("The copy equals the files.")


if __name__ == "__main__":
    main()
