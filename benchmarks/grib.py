"""A GRIB feed beside cfgrib and Kerchunk, and one run of a large model."""

import json
import time
from pathlib import Path

import cfgrib  # noqa: F401 (so that each first call starts with it loaded)
import numpy as np
import xarray as xr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.grib2 import scan_grib

import virtualref as vr
from benchmarks.measure import first_call, limited, race, row, scratch
from tests.support import grib
from tests.support.memory import peak_megabytes

STEPS = range(0, 73, 3)
ONLY_T2M = {"filter_by_keys": {"cfVarName": "t2m"}}


def weather(seed, shape=(181, 360)):
    random = np.random.default_rng(seed)
    y, x = np.ogrid[0 : 3 : shape[0] * 1j, 0 : 6 : shape[1] * 1j]
    return 280 + 20 * np.sin(3 * y + random.random()) * np.cos(4 * x) + random.normal(0, 0.2, shape)


def feed(folder, runs):
    if not (root := folder / f"grib_{runs}").exists():
        keys = grib.grid(181, 360, north=90) | {"packingType": "grid_ccsds", "bitsPerValue": 12}
        grib.write_feed(root, range(runs), STEPS, (850, 500, 250), weather, **keys)
    return sorted(map(str, root.glob("*/*.grib2")))


def by_us(paths, out):
    vr.Catalog(out / "ours.vref").append(paths, dim=["time", "step"])


def open_by_cfgrib(path, out):
    index = str(out / f"{Path(path).parent.name}{Path(path).name}.idx")
    return xr.open_dataset(path, engine="cfgrib", indexpath=index, chunks={}, **ONLY_T2M)


def by_cfgrib(paths, out):
    """Opening one variable writes the index of the whole file."""
    for path in paths:
        open_by_cfgrib(path, out)


def by_kerchunk(paths, out):
    """It scans every message, but joins only those of one variable."""
    messages = [one for path in paths for one in scan_grib(path) if "t2m/.zarray" in one["refs"]]
    joined = MultiZarrToZarr(messages, concat_dims=["time", "step"], identical_dims=["latitude", "longitude"])
    (out / "kerchunk.json").write_text(json.dumps(joined.translate()))


def small_feed(folder, out, runs):
    paths = feed(folder, runs)
    indexers = {"ours": by_us, "cfgrib": by_cfgrib, "Kerchunk": by_kerchunk}
    figures = {name: first_call(index, paths, out) for name, index in indexers.items()}
    for name in ["ours", "cfgrib"] * 3:  # Kerchunk is too far behind for its best time to matter
        with scratch(out) as empty:
            figures[name] = min(figures[name], first_call(indexers[name], paths, empty))
    yield row(f"{len(paths)} GRIB files, index", figures, unit="s", at_least={"best": 5})

    def cfgrib_feed():
        parts = [open_by_cfgrib(path, out) for path in paths]
        nested = [parts[at : at + len(STEPS)] for at in range(0, len(parts), len(STEPS))]
        return xr.combine_nested(nested, ["time", "step"], coords="minimal", compat="override")

    openers = {
        "ours": lambda: xr.open_dataset(out / "ours.vref", engine="virtualref"),
        "cfgrib": cfgrib_feed,
        "Kerchunk": lambda: xr.open_dataset(str(out / "kerchunk.json"), engine="kerchunk", chunks={}),
    }
    xr.backends.list_engines()
    yield limited(f"{len(paths)} GRIB files, open", race(openers), "ms", 100, "under 0.1 s")
    expected = np.array([grib.fields(path, places=False)[0].values for path in paths])

    def read(ds):
        return ds["t2m"].transpose("time", "step", ...).values.astype("f4", copy=False).reshape(expected.shape)

    figures = race({name: (opener, read) for name, opener in openers.items()}, expected=expected)
    yield row(f"{len(paths)} GRIB files, read one variable", figures, at_least={"best": 2})


def large_run(out, count):
    """14 parameters on 40 pressure levels, and on 10 heights. Only the step differs from file to file."""
    kinds = [grib.parameter(category, number) for category in (0, 2) for number in range(7)]
    levels = [*map(grib.pressure, range(25, 1001, 25)), *(grib.surface(103, 20 * n) for n in range(1, 11))]
    messages = [grib.message(weather(0, (19, 36)), kind, level) for kind in kinds for level in levels]
    at = messages[0].index(grib.sections_of(messages[0])[4]) + 18
    for step in range(count):
        grib.write(out / f"run/f{step:03}.grib2", *(one[:at] + step.to_bytes(4) + one[at + 4 :] for one in messages))
    code = f"vr.Catalog({str(out / 'run.vref')!r}).append({str(out / 'run')!r}, dim=['time', 'step'], workers=1)"
    start = time.perf_counter()
    _, peak = peak_megabytes("import virtualref as vr", code)
    seconds = time.perf_counter() - start
    ds = xr.open_dataset(out / "run.vref", engine="virtualref")
    assert sum(one.size for one in ds.data_vars.values()) == count * len(messages) * 19 * 36
    job = f"index {count} files of {len(messages)} fields in one process: memory"
    return limited(job, {"ours": peak}, "MB", 1000, "under 1 GB") | {"notes": f"it takes {seconds:.1f} s"}


def run(folder, quick):
    with scratch(folder) as out:
        yield from small_feed(folder, out, 2 if quick else 8)
        yield large_run(out, 5 if quick else 100)
