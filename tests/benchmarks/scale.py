"""Catalogs of up to 100,000 files of 100 chunks each: links to a few files, labelled by name."""

import itertools

import numpy as np
import xarray as xr

import virtualref as vr
from tests.benchmarks import peers, workloads
from tests.benchmarks.measure import peak_megabytes, race, scratch, timed

REPEATS = 9


def bounded(job, figure, baseline, name, times):
    target = f"at most {times}x (is {figure / baseline:.2f}x)"
    return {
        "job": job,
        "ours": figure,
        "unit": "ms",
        "peers": {name: baseline},
        "target": target,
        "met": figure <= times * baseline,
    }


def opener(catalog):
    return lambda: xr.open_dataset(catalog, engine="virtualref")


def suggesting(path, out, count):
    """For files whose time is only in their names."""
    (folder := out / "unlabelled").mkdir()
    xr.load_dataset(path).isel(release=0, drop=True).to_netcdf(out / "unlabelled.nc")
    workloads.links([out / "unlabelled.nc"], folder, count)
    milliseconds, plan = timed(lambda: vr.suggest(folder))
    appending, result = timed(lambda: vr.Catalog(out / "suggested.vref").append(folder, **plan.settings))
    assert len(result.added) == count
    row = bounded(f"{count:,} files, suggest", milliseconds, appending, "appending them", 1)
    return row | {"target": f"{row['target']}, and under 30 s", "met": row["met"] and milliseconds < 30_000}


def run(folder, quick):
    files = workloads.archive(folder / "scale", 4, shape=(1, 10, 40, 50), chunks=(1, 2, 10, 10), variables=["t2m"])
    counts = (100, 1_000) if quick else (1_000, 10_000, 100_000)
    with scratch(folder) as out:
        yield suggesting(files[0], out, counts[1])
        links = workloads.links(files, out, counts[-1] + REPEATS + 1)
        catalogs = {count: out / f"{count}.vref" for count in counts}
        for count, catalog in catalogs.items():
            vr.Catalog(catalog).append(links[:count], label=workloads.BY_NAME)

        singly = vr.Catalog(out / "singly.vref")
        for link in links[: counts[0]]:
            singly.append(link, label=workloads.BY_NAME)
        xr.testing.assert_identical(opener(singly.url)(), opener(catalogs[counts[0]])())
        figures = race({"singly": opener(singly.url), "at once": opener(catalogs[counts[0]])}, repeats=25)
        yield bounded(
            f"open after {counts[0]:,} single appends", figures["singly"], figures["at once"], "built at once", 2
        )

        def appender(count):
            following = itertools.count(count)
            return lambda: vr.Catalog(catalogs[count]).append(links[next(following)])

        def read_one(dataset):
            return dataset["t2m"][dataset.sizes["release"] // 8 * 4].values

        expected = peers.h5py_loop(files[:1], "t2m", np.s_[:, :, :])[0]
        jobs = {
            "open": race({count: opener(catalog) for count, catalog in catalogs.items()}, repeats=REPEATS),
            "read one release": race(
                {count: (opener(catalog), read_one) for count, catalog in catalogs.items()},
                repeats=REPEATS,
                expected=expected,
            ),
            "append one file": race({count: appender(count) for count in counts}, repeats=REPEATS),
        }
        for (job, figures), count in itertools.product(jobs.items(), counts[1:]):
            yield bounded(f"{count:,} files, {job}", figures[count], figures[counts[0]], f"at {counts[0]:,}", 5)

        largest = str(catalogs[counts[-1]])
        code = (
            f"virtualref.Catalog({largest!r}).append({links[-1]!r}); xarray.open_dataset({largest!r}).t2m[500].load()"
        )
        peak = peak_megabytes("import virtualref, xarray", code)[1]
        job = f"{counts[-1]:,} files, memory of a process that appends, opens and reads"
        yield {"job": job, "ours": peak, "unit": "MB", "peers": {}, "target": "under 500 MB", "met": peak < 500}
