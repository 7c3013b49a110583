"""Small archives, and xarray's own reading of them."""

import warnings
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the folder ../shared/corpus is absent")
START = np.datetime64("2024-01-01", "ns")


def forecast(releases, *, shape=(4, 5, 6), variables=("t2m",), seed=0):
    """A dataset along (release, step, lat, lon). Release n is 6n hours after START, and has values of its own."""
    releases = np.atleast_1d(releases)
    coords = {
        "release": START + releases * np.timedelta64(6, "h"),
        "step": np.arange(shape[0]),
        "lat": np.arange(shape[1]) * 0.5 - 10,
        "lon": np.arange(shape[2]) * 0.25,
    }

    def field(name):
        generators = (np.random.default_rng([seed, release, *name.encode()]) for release in releases)
        return np.stack([generator.integers(0, 2000, shape) / 8 for generator in generators]).astype("f4")

    return xr.Dataset({name: (tuple(coords), field(name), {"units": "K"}) for name in variables}, coords)


def write(dataset, path, *, chunks=None, format="NETCDF4", release_units="hours since 2024-01-01", **encoding):
    """Save as netCDF. `chunks` means shuffle + gzip; `encoding` applies to each data variable."""
    big_endian = encoding.pop("big_endian", False)
    if chunks is not None:
        encoding = {"chunksizes": chunks, "zlib": True, "shuffle": True, **encoding}
    encodings = {name: dict(encoding) for name in dataset.data_vars if dataset[name].ndim > 1}
    if "release" in dataset.coords and dataset["release"].dtype.kind == "M":
        encodings["release"] = {"units": release_units, "dtype": "f8"}
    overhangs = chunks is not None and "release" in dataset.dims and chunks[0] > dataset.sizes["release"]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(path, format=format, encoding=encodings, unlimited_dims=["release"] if overhangs else None)
    if big_endian:
        _swap_byte_order(Path(path))
    return str(path)


def _swap_byte_order(path):
    """xarray writes only the machine's byte order."""
    with netCDF4.Dataset("old", memory=path.read_bytes()) as old, netCDF4.Dataset(path, "w") as new:
        old.set_auto_maskandscale(False)
        for name, dim in old.dimensions.items():
            new.createDimension(name, None if dim.isunlimited() else len(dim))
        for name, variable in old.variables.items():
            attrs, chunks = variable.__dict__, variable.chunking()
            storage = {key: variable.filters()[key] for key in ("zlib", "shuffle", "fletcher32")}
            storage |= {
                "chunksizes": None if chunks == "contiguous" else chunks,
                "fill_value": attrs.pop("_FillValue", None),
            }
            copy = new.createVariable(
                name, variable.dtype.newbyteorder(">"), variable.dimensions, endian="big", **storage
            )
            copy[...] = variable[...]
            copy.setncatts(attrs)


def release_file(folder, release, *, chunks=(1, 2, 3, 4), **options):
    """Write one forecast file, named after its first release."""
    return write(forecast(release, **options), Path(folder) / f"fc_{np.min(release):03}.nc", chunks=chunks)


def opened(path, **keywords):
    """A file as xarray reads it by itself."""
    with warnings.catch_warnings(action="ignore"):
        return xr.load_dataset(path, engine="netcdf4", **keywords)


def concatenated(paths, dim="release", *, sort=True, **keywords):
    """The oracle for several files."""
    parts = [opened(path, **keywords) for path in paths]
    joined = xr.concat(parts, dim, data_vars="minimal", coords="minimal", compat="equals", join="exact")
    return joined.sortby(dim) if sort else joined
