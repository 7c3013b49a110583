"""Making the best estimate of 100,000 files, reading views, and a netCDF copy of ten times its memory."""

import itertools
import os

import h5py
import numpy as np
import xarray as xr

import virtualref as vr
from benchmarks.materializing import column, measure
from benchmarks.measure import limited, race, row, scratch
from benchmarks.scale import bounded
from tests.support import workloads

LEADS = 40
COPY_LIMIT_MB = 128


def feed(out, count, by_lead):
    """Hourly runs of 40 lead times, as links to one file. One file in 97 is lost."""
    (folder := out / f"feed_{by_lead}").mkdir()
    one = xr.Dataset({"t2m": (("step", "y"), np.zeros((LEADS, 4), "f4"))}, {"step": np.arange(LEADS)})
    (one.isel(step=0, drop=True) if by_lead else one).to_netcdf(source := out / f"one_{by_lead}.nc")
    hours = (np.datetime64("2000-01-01T00") + np.arange(2 * count)).tolist()
    names = (f"fc_{hour:%Y%m%d%H}_f{lead:03}.nc" for hour in hours for lead in range(LEADS if by_lead else 1))
    for name in itertools.islice((name for number, name in enumerate(names, 1) if number % 97), count):
        os.symlink(source, folder / name)
    label = {"release": workloads.BY_NAME} | ({"step": r"regex:_f(\d+)"} if by_lead else {})
    result = (catalog := vr.Catalog(out / f"{by_lead}.vref")).append(folder, dim=[*label], label=label)
    assert len(result.added) == count
    return catalog.url


def making(out, count, by_lead):
    catalog = feed(out, count, by_lead)

    def best(whole):
        return whole.forecast(lead_unit="h").best()

    figures = race({"ours": (lambda: vr.load(catalog), best), "opening": lambda: vr.load(catalog).to_xarray()})
    assert (np.diff(best(vr.load(catalog)).to_xarray()["valid_time"]) == np.timedelta64(1, "h")).all()
    job = f"best() of {count:,} files, one for each {'lead time' if by_lead else 'run'}"
    return limited(job, figures, "ms", 1000, "under 1 s")


def reading(name, paths, series, make):
    """Beside loops that know which field lies where: through h5py, and through the whole dataset."""
    whole = vr.combine(paths)
    found = make(whole.forecast(lead_unit="h")).to_xarray()
    runs, steps = np.broadcast_arrays(whole.to_xarray().indexes["release"].get_indexer(found.release), found.step)
    cells = list(zip(runs.tolist(), steps.astype(int).tolist(), strict=True))

    def by_h5py():
        out = np.empty(found["t2m"].shape, "f4")
        for run, own in itertools.groupby(enumerate(cells), lambda one: one[1][0]):
            with h5py.File(paths[run], rdcc_nbytes=256 << 20) as file:
                dataset = file["t2m"]
                for at, (_, step) in own:
                    dataset.read_direct(out, (0, step), at)
        return out

    def by_the_whole(variable):
        out = np.empty(found["t2m"].shape, "f4")
        for at, cell in enumerate(cells):
            out[at] = variable[cell].values
        return out

    figures = race(
        {
            "ours": (lambda: make(whole.forecast(lead_unit="h")).to_xarray(), lambda view: view["t2m"].values),
            "h5py": by_h5py,
            "the whole": (lambda: whole.to_xarray()["t2m"].variable, by_the_whole),
        },
        expected=by_h5py(),
    )
    ours = figures.pop("ours")
    return bounded(f"{name}, read {series}", ours, min(figures.values()), "", 1.2) | {"peers": figures}


def copy_by_us(paths, out):
    os.mkdir(out)
    vr.combine(paths, workers=1, label=workloads.BY_NAME).to_netcdf(f"{out}/a.nc", max_memory=f"{COPY_LIMIT_MB}MB")


def copy_by_dask(paths, out):
    os.mkdir(out)
    dataset = xr.open_mfdataset(paths, combine="nested", concat_dim="release", engine="netcdf4")
    dataset.to_netcdf(f"{out}/a.nc", engine="netcdf4")


def copying(folder, out, quick):
    (links := out / "links").mkdir()
    paths = workloads.links(workloads.big(folder), links, 2 if quick else 13)

    def check(copy):
        with xr.open_dataset(copy / "a.nc", engine="netcdf4") as dataset:
            for found, path in zip(dataset["t2m"], paths, strict=True):
                assert np.array_equal(found, xr.load_dataset(path, engine="netcdf4")["t2m"].values[0])

    figures = measure({"ours": (copy_by_us,), "xarray + dask": (copy_by_dask,)}, paths, out / "copy", check, 1)
    job = f"to_netcdf of {len(paths) * np.prod(workloads.BIG['shape']) * 4 / 1e6:,.0f} MB"
    yield row(job, column(figures, "seconds"), unit="s", at_least={"best": 1})
    yield limited(f"{job}: added memory", column(figures, "peak"), "MB", COPY_LIMIT_MB, f"at most {COPY_LIMIT_MB} MB")


def run(folder, quick):
    for name, paths in {"big": workloads.big(folder), "many": workloads.many(folder, 30 if quick else 300)}.items():
        yield reading(name, paths, "best()", lambda forecast: forecast.best())
        yield reading(name, paths, "at_lead()", lambda forecast: forecast.at_lead("3h"))
    with scratch(folder) as out:
        yield from copying(folder, out, quick)
        for by_lead in (True, False):
            yield making(out, 1_000 if quick else 100_000, by_lead)
