"""Real copies: a large .npy to sharded Zarr, and the big workload rechunked for time series.

Each contestant runs in a new interpreter, which reports its own time, peak memory and bytes written.
"""

import itertools
import json
import os
import pkgutil
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numcodecs
import numpy as np
import xarray as xr
import zarr

import virtualref as vr
from benchmarks.measure import limited, row
from tests.support.workloads import big

CHUNK = 128
SHARD = 512
NPY_LIMIT_MB = 128
SERIES = {
    "chunks": {"release": -1, "step": 25, "lat": 20, "lon": 20},
    "shards": {"step": 125, "lat": 200, "lon": 200},
}
SERIES_LIMIT_MB = 256


def write_cube(path, length):
    """A smooth int16 field with noise, which zstd shrinks to about two thirds."""
    if path.exists():
        return
    temporary = path.with_suffix(".tmp")
    cube = np.lib.format.open_memmap(temporary, "w+", np.int16, (length, SHARD, SHARD))
    generator = np.random.default_rng(0)
    (y, x) = np.ogrid[:SHARD, :SHARD]
    for z in range(length):
        cube[z] = 1000 * np.sin(y / 40 + z / 100) * np.cos(x / 50) + generator.integers(0, 16, (SHARD, SHARD))
    cube.flush()
    temporary.rename(path)


def rows_of(path, start, stop):
    header = np.load(path, mmap_mode="r")
    offset = header.offset + start * header.strides[0]
    return np.fromfile(path, header.dtype, (stop - start) * SHARD * SHARD, offset=offset).reshape(-1, SHARD, SHARD)


def cube_by_us(source, out):
    dims = ("dim_0", "dim_1", "dim_2")
    layout = {"chunks": dict.fromkeys(dims, CHUNK), "shards": dict.fromkeys(dims, SHARD)}
    vr.scan(source).materialize(out, **layout, max_memory=f"{NPY_LIMIT_MB}MB")


def cube_floor(source, out):
    """Only compressing each chunk, on every core, and writing it: no index, no metadata, no fsync."""
    cube = np.load(source, mmap_mode="r")
    codec = numcodecs.Zstd(level=0)

    def compress(corner):
        return codec.encode(np.ascontiguousarray(cube[tuple(slice(at, at + CHUNK) for at in corner)]))

    os.mkdir(out)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, open(f"{out}/chunks", "wb") as file:
        file.writelines(pool.map(compress, itertools.product(*(range(0, n, CHUNK) for n in cube.shape))))


def cube_by_zarr(source, out, step):
    shape = np.load(source, mmap_mode="r").shape
    array = zarr.create_array(out, name="data", shape=shape, dtype="i2", chunks=(CHUNK,) * 3, shards=(SHARD,) * 3)
    for start in range(0, shape[0], step):
        array[start : start + step] = rows_of(source, start, start + step)


def series_by_us(paths, out):
    vr.combine(paths, workers=1).materialize(out, **SERIES, max_memory=f"{SERIES_LIMIT_MB}MB")


def series_by_dask(paths, out):
    dataset = xr.open_mfdataset(paths, combine="nested", concat_dim="release", engine="netcdf4").drop_encoding()
    chunks, shards = ([SERIES[key].get(dim, -1) for dim in dataset["t2m"].dims] for key in ("chunks", "shards"))
    chunks[0] = shards[0] = len(paths)
    encoding = {"t2m": {"chunks": tuple(chunks), "shards": tuple(shards)}}
    dataset.chunk({"release": -1, **SERIES["shards"]}).to_zarr(out, encoding=encoding, consolidated=False)


def _proc(name, field):
    return int(
        next(line for line in Path("/proc/self", name).read_text().splitlines() if line.startswith(field)).split()[1]
    )


def _child(name, arguments):
    import virtualref.export.netcdf  # noqa: F401  (imports are the interpreter's own, as for the peers)

    function = pkgutil.resolve_name(name)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _proc("status", "VmRSS")
    written = _proc("io", "wchar")
    start = time.perf_counter()
    cpu = time.process_time()
    function(*json.loads(arguments))
    seconds = time.perf_counter() - start
    cpu = time.process_time() - cpu
    peak = (_proc("status", "VmHWM") - before) * 1024 / 1e6
    written = (_proc("io", "wchar") - written) / 1e6
    print(json.dumps({"seconds": seconds, "cpu": cpu, "peak": peak, "written": written}))


def measure(contestants, source, out, check, repeats):
    """Each contestant's figures from its fastest run, but its highest peak. They take turns."""
    runs = {name: [] for name in contestants}
    for _, (name, (function, *more)) in itertools.product(range(repeats), contestants.items()):
        shutil.rmtree(out, ignore_errors=True)
        os.sync()
        path = f"{function.__module__}:{function.__name__}"
        command = [sys.executable, "-m", __spec__.name, path, json.dumps([source, str(out), *more])]
        child = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parents[1])
        if function is not cube_floor:
            check(out)
        size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6
        runs[name].append({**json.loads(child.stdout), "size": size})
    shutil.rmtree(out)
    return {
        name: {**min(found, key=lambda run: run["seconds"]), "peak": max(run["peak"] for run in found)}
        for name, found in runs.items()
    }


def column(figures, key):
    return {name: found[key] for name, found in figures.items()}


def cube_rows(folder, quick):
    length = SHARD if quick else 8 * SHARD
    source = folder / f"cube_{length}.npy"
    write_cube(source, length)

    def check(out):
        array = zarr.open_array(out / "data", mode="r")
        assert array.shape[0] == length
        for start in range(0, length, CHUNK):
            assert np.array_equal(array[start : start + CHUNK], rows_of(source, start, start + CHUNK))

    contestants = {
        "ours": (cube_by_us,),
        "floor": (cube_floor,),
        "zarr by slabs": (cube_by_zarr, CHUNK),
        "zarr by shards": (cube_by_zarr, SHARD),
    }
    figures = measure(contestants, str(source), folder / "cube.zarr", check, 1 if quick else 2)
    job = f"materialize int16 {length} x 512 x 512"
    seconds = column(figures, "seconds")
    target = f"at most 1.1x floor (is {seconds['ours'] / seconds['floor']:.2f}x)"
    del figures["floor"]
    rewritten = {name: found["written"] / found["size"] for name, found in figures.items()}
    return [
        limited(job, seconds, "s", 1.1 * seconds["floor"], target),
        limited(f"{job}: bytes written", rewritten, "x its size", 1.001, "each byte once"),
        limited(f"{job}: added memory", column(figures, "peak"), "MB", NPY_LIMIT_MB, f"at most {NPY_LIMIT_MB} MB"),
    ]


def series_rows(folder, quick):
    paths = big(folder)[: 2 if quick else None]

    def check(out):
        array = zarr.open_array(out / "t2m", mode="r")[:]
        assert len(array) == len(paths)
        for found, path in zip(array, paths, strict=True):
            assert np.array_equal(found, xr.load_dataset(path, engine="netcdf4")["t2m"].values[0])

    contestants = {"ours": (series_by_us,), "xarray + dask": (series_by_dask,)}
    figures = measure(contestants, paths, folder / "series.zarr", check, 1 if quick else 3)
    job = f"materialize {len(paths)} big files for time series"
    most = SERIES_LIMIT_MB
    return [
        row(job, column(figures, "seconds"), unit="s", at_least={"best": 1}),
        limited(f"{job}: added memory", column(figures, "peak"), "MB", most, f"at most {most} MB"),
    ]


def run(folder: Path, quick: bool) -> list[dict]:
    folder.mkdir(parents=True, exist_ok=True)
    return [*cube_rows(folder.resolve(), quick), *series_rows(folder.resolve(), quick)]


if __name__ == "__main__":
    _child(*sys.argv[1:])
