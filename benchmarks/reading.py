"""Reading the big and the many workload through xarray. Opening is not timed; the h5py loop opens each file."""

import h5py
import numpy as np
import xarray as xr

import virtualref as vr
from benchmarks import peers
from benchmarks.measure import limited, race, row, scratch, without_cache
from tests.support import stock, workloads
from tests.support.memory import peak_megabytes

ALL = np.s_[:, :, :]
POINT = np.s_[:, 20, 30]
JOBS = {  # with how many times as quick as h5py and as hidefix
    "big": [("read all", ALL, 4, 1), ("one grid point", POINT, 5, 1)],
    "many": [("read a variable", ALL, 3, 1), ("one grid point", POINT, 7, 0.8)],
}


def opener(folder):
    return lambda: xr.open_dataset(folder / "catalog.vref", engine="virtualref", cache=False)


def contestants(paths, folder, key, quick):
    def read(dataset):
        return dataset["t2m"][(slice(None), *key)].values

    def with_its_tables():
        read(dataset := opener(folder)())
        return dataset

    found = {
        "ours": (opener(folder), read),
        "h5py": lambda: peers.h5py_loop(paths, "t2m", key),
        "again": (with_its_tables, read),
        "hidefix": (lambda: peers.hidefix_indexes(paths), lambda indexes: peers.hidefix_read(indexes, "t2m", key)),
    }
    slow = {
        "Icechunk": (lambda: peers.icechunk_open(folder / "icechunk", paths[0]), read),
        "Kerchunk": (lambda: peers.kerchunk_open(folder / "kerchunk.json"), read),
        "open_mfdataset": (lambda: peers.open_mfdataset(paths), read),
    }
    return found if quick else found | slow


def run(folder, quick):
    for name, selections in JOBS.items():
        paths = getattr(workloads, name)(folder)
        with scratch(folder) as out, without_cache():
            vr.Catalog(out / "catalog.vref").append(paths)
            if not quick:
                peers.icechunk_build(paths, out / "icechunk")
                peers.kerchunk_build(paths, out / "kerchunk.json")
            for job, key, of_h5py, of_hidefix in selections:
                expected = peers.h5py_loop(paths, "t2m", key)
                figures = race(contestants(paths, out, key, quick), repeats=15, expected=expected)
                again = {"ours": figures.pop("again"), "hidefix": figures.pop("hidefix")}
                yield row(f"{name}, {job}", figures, at_least={"h5py": of_h5py})
                yield row(f"{name}, {job}, again", again, at_least={"hidefix": of_hidefix})
            if name == "big":
                yield stations(paths, out)
                yield fields(paths, out)
    yield through_the_codec(workloads.big(folder))
    yield from memory(folder, quick)


def stations(paths, folder):
    lat, lon = np.random.default_rng(0).integers(0, workloads.BIG["shape"][2:], (500, 2)).T
    points = {"lat": xr.DataArray(lat, dims="station"), "lon": xr.DataArray(lon, dims="station")}

    def of_one_file(path):
        with h5py.File(path) as file:
            return file["t2m"][0][:, lat, lon]

    found = {
        "ours": (opener(folder), lambda dataset: dataset["t2m"].isel(points).values),
        "loading all first": (opener(folder), lambda dataset: dataset["t2m"].values[..., lat, lon]),
        "h5py": lambda: np.stack([of_one_file(path) for path in paths]),
    }
    figures = race(found, expected=found["h5py"]())
    return row("big, 500 stations by vectorised indexing", figures, at_least={"loading all first": 0.8, "h5py": 3})


def fields(paths, folder):
    """No two share a chunk, or the loop would decode it twice."""
    pairs = [(release, step + release) for release in range(len(paths)) for step in (6, 90)]
    release, step = (xr.DataArray(list(along), dims="field") for along in zip(*pairs, strict=True))
    found = {
        "ours": (opener(folder), lambda dataset: dataset["t2m"].isel(release=release, step=step).values),
        "a Python loop": (opener(folder), lambda dataset: np.stack([dataset["t2m"][pair].values for pair in pairs])),
    }
    expected = [peers.h5py_loop([paths[release]], "t2m", np.s_[step, :, :])[0] for release, step in pairs]
    job = f"big, {len(pairs)} whole fields by vectorised indexing"
    return row(job, race(found, expected=expected), at_least={"a Python loop": 0.8})


def through_the_codec(paths):
    references = vr.combine(paths).to_dict(chunks="file")
    ours = (
        lambda: xr.open_dataset(stock.store(references), engine="zarr", consolidated=False),
        lambda dataset: dataset["t2m"].values,
    )
    figures = race(
        {"ours": ours, "h5py": lambda: peers.h5py_loop(paths, "t2m", ALL)}, expected=peers.h5py_loop(paths, "t2m", ALL)
    )
    return row("big, through the whole-file codec", figures, at_least={"h5py": 2})


def memory(folder, quick):
    """Peak memory beyond the open dataset and the output, at each workload's size and at ten times that."""
    for name in ("big", "many"):
        paths = getattr(workloads, name)(folder)
        working = {}
        for times in (1, 2 if quick else 10):
            with scratch(folder) as out:
                vr.Catalog(out / "catalog.vref").append(
                    workloads.links(paths, out, times * len(paths)), label=workloads.BY_NAME
                )
                opened = f"import xarray; array = xarray.open_dataset('{out}/catalog.vref', cache=False).t2m"
                before, after = peak_megabytes(opened, "values = array.values")
                working[times] = after - before - xr.open_dataset(out / "catalog.vref")["t2m"].nbytes / 1e6
        small, large = working.values()
        job = f"{name} x{max(working)}, read all: memory beyond the output"
        yield limited(job, {"ours": large, "at x1": small}, "MB", 100, "under 100 MB")
