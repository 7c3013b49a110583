"""Catalogs of up to a million files of 100 chunks each: links to a few files, labelled by name."""

import glob
import itertools
import os
import time

import numpy as np
import xarray as xr

import virtualref as vr
from benchmarks import peers
from benchmarks.measure import first_call, limited, race, scratch, timed
from tests.support import workloads
from tests.support.memory import peak_megabytes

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
    return lambda: open_catalog(catalog)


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


def first_append(catalog, pattern, count):
    code = f"vr.Catalog({str(catalog)!r}).append(sorted(glob.glob({pattern!r}))[:{count}], label={workloads.BY_NAME!r})"
    start = time.perf_counter()
    _, peak = peak_megabytes("import glob, virtualref as vr", code)
    row = limited(f"{count:,} files, first append: memory", {"ours": peak}, "MB", 1000, "under 1 GB")
    return row | {"notes": f"it takes {time.perf_counter() - start:.0f} s"}


def nothing_new(catalog, pattern, count):
    def run():
        assert len(vr.Catalog(catalog).append(pattern).unchanged) >= count

    def stamps():
        return {
            path: (found.st_size, found.st_mtime_ns) for path in sorted(glob.glob(pattern)) for found in [os.stat(path)]
        }

    vr.Catalog(catalog).append(pattern)
    figures = race({"ours": run, "stamps": stamps}, repeats=REPEATS, budget_ms=20_000)
    return bounded(f"{count:,} files, a run with nothing new", figures["ours"], figures["stamps"], "glob and stat", 1.5)


def memory(catalog, link, count, most):
    code = (
        f"virtualref.Catalog({str(catalog)!r}).append({link!r}); xarray.open_dataset({str(catalog)!r}).t2m[500].load()"
    )
    job = f"{count:,} files, memory of a process that appends, opens and reads"
    return limited(
        job, {"ours": peak_megabytes("import virtualref, xarray", code)[1]}, "MB", most, f"under {most:,} MB"
    )


def open_catalog(catalog):
    return xr.open_dataset(catalog, engine="virtualref")


def append_to(catalog, link):
    assert vr.Catalog(catalog).append(link).added == [link]


def a_million(files, out, count):
    links = workloads.links(files, out, count + 2 * REPEATS + 1)
    made = workloads.catalog_of_links(out / "few.vref", links[:50], len(files))
    appended = vr.Catalog(out / "real.vref")
    appended.append(links[:50], label=workloads.BY_NAME)
    xr.testing.assert_identical(open_catalog(made.url), open_catalog(appended.url))
    catalog = workloads.catalog_of_links(out / "all.vref", links[:count], len(files)).url
    following = iter(links[count:])
    jobs = {"open": opener(catalog), "append one file": lambda: append_to(catalog, next(following))}
    figures = race(jobs, repeats=REPEATS)
    turns = [
        (first_call(open_catalog, catalog), first_call(append_to, catalog, next(following))) for _ in range(REPEATS)
    ]
    firsts = np.min(turns, axis=0)
    for job, first, most in zip(jobs, firsts, (300, 500), strict=True):
        found = {"ours": figures[job], "as the first call of a process": 1000 * first}
        yield limited(f"{count:,} files, {job}", found, "ms", most, f"under {most} ms")
    yield memory(catalog, next(following), count, 1000)
    expected = peers.h5py_loop(files, "t2m", np.s_[:, :, :])
    np.testing.assert_array_equal(open_catalog(catalog)["t2m"][count - len(files) : count], expected)


def run(folder, quick):
    files = workloads.archive(folder / "scale", 4, shape=(1, 10, 40, 50), chunks=(1, 2, 10, 10), variables=["t2m"])
    yield from growing(files, folder, quick)
    with scratch(folder) as out:
        yield from a_million(files, out, 2_000 if quick else 1_000_000)


def growing(files, folder, quick):
    counts = (100, 1_000) if quick else (1_000, 10_000, 100_000)
    with scratch(folder) as out:
        yield suggesting(files[0], out, counts[1])
        links = workloads.links(files, out, counts[-1] + REPEATS + 1)
        catalogs = {count: out / f"{count}.vref" for count in counts}
        for count in counts[:-1]:
            vr.Catalog(catalogs[count]).append(links[:count], label=workloads.BY_NAME)
        yield first_append(catalogs[counts[-1]], f"{out}/fc_*.nc", counts[-1])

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

        yield memory(catalogs[counts[-1]], links[-1], counts[-1], 500)
        yield nothing_new(catalogs[counts[-1]], f"{out}/fc_*.nc", counts[-1])
