"""Reading the big and the many workload through xarray. Opening is not timed; the h5py loop opens each file."""

import numpy as np
import xarray as xr

import virtualref as vr
from tests.benchmarks import peers, workloads
from tests.benchmarks.measure import peak_megabytes, race, row, scratch
from tests.support import stock

ALL, POINT = np.s_[:, :, :], np.s_[:, 20, 30]


def contestants(paths, folder, key, quick):
    def read(dataset):
        return dataset["t2m"][(slice(None), *key)].values

    found = {
        "ours": (lambda: xr.open_dataset(folder / "catalog.vref", engine="virtualref"), read),
        "h5py": lambda: peers.h5py_loop(paths, "t2m", key),
        "hidefix": (lambda: peers.hidefix_indexes(paths), lambda indexes: peers.hidefix_read(indexes, "t2m", key)),
    }
    slow = {
        "Icechunk": (lambda: peers.icechunk_open(folder / "icechunk", paths[0]), read),
        "Kerchunk": (lambda: peers.kerchunk_open(folder / "kerchunk.json"), read),
        "open_mfdataset": (lambda: peers.open_mfdataset(paths), read),
    }
    return found if quick else found | slow


def run(folder, quick):
    jobs = {
        "big": [("read all", ALL, {"h5py": 4, "hidefix": 1}), ("one grid point", POINT, {"h5py": 5})],
        "many": [("read one variable", ALL, {"h5py": 2}), ("one grid point", POINT, {"h5py": 2.5})],
    }
    for name, selections in jobs.items():
        paths = getattr(workloads, name)(folder)
        with scratch(folder) as out:
            vr.Catalog(out / "catalog.vref").append(paths)
            if not quick:
                peers.icechunk_build(paths, out / "icechunk")
                peers.kerchunk_build(paths, out / "kerchunk.json")
            for job, key, targets in selections:
                figures = race(contestants(paths, out, key, quick), expected=peers.h5py_loop(paths, "t2m", key))
                yield row(f"{name}, {job}", figures, at_least=targets)
    yield through_the_codec(workloads.big(folder))
    yield from memory(folder, quick)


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
        paths, working = getattr(workloads, name)(folder), {}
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
        yield {
            "job": job,
            "ours": large,
            "unit": "MB",
            "peers": {"at x1": small},
            "target": "under 100 MB",
            "met": large < 100,
        }
