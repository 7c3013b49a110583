"""The server beside xpublish on open_mfdataset, each in a process of its own; and under 64 clients."""

import asyncio
import json
import multiprocessing
import random
import time
import warnings
from collections import Counter
from contextlib import contextmanager

import aiohttp
import numcodecs
import numpy as np
import psutil
import xarray as xr

import virtualref as vr
from benchmarks import peers
from benchmarks.measure import limited, race, row, scratch
from tests.support import workloads
from tests.support.servers import free_port
from tests.support.serving import address, command, get

CLIENTS = 64


def _xpublish(paths, chunks, port):
    import xpublish

    warnings.simplefilter("ignore")
    dataset = xr.open_mfdataset(paths, chunks=chunks, data_vars="minimal", coords="minimal", compat="override")
    for variable in dataset.variables.values():
        variable.encoding = {name: variable.encoding[name] for name in variable.encoding.keys() & {"units"}}
    xpublish.SingleDatasetRest(dataset).serve(host="127.0.0.1", port=port, log_level="error")


@contextmanager
def xpublish_serving(paths, chunks):
    process = multiprocessing.get_context("spawn").Process(target=_xpublish, args=(paths, chunks, port := free_port()))
    process.start()
    try:
        while True:
            assert process.is_alive()
            try:
                get(f"http://127.0.0.1:{port}/zarr/zarr.json")
                break
            except ConnectionError:
                time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/zarr"
    finally:
        process.kill()


def one_client(name, paths, out):
    """xpublish gets the chunks that we chose, which suit it far better than the files' own."""
    vr.Catalog(out / f"{name}.vref").append(paths)
    with command(out / f"{name}.vref") as (_, url):
        data = address(url)
        ours = xr.open_dataset(f"{data}.zarr", engine="zarr")
        with xpublish_serving(paths, ours["t2m"].encoding["preferred_chunks"]) as peer:
            openers = {
                "ours": lambda: xr.open_dataset(f"{data}.zarr", engine="zarr"),
                "ours through OPeNDAP": lambda: xr.open_dataset(f"{data}.dap", engine="netcdf4"),
                "xpublish": lambda: xr.open_dataset(peer, engine="zarr", consolidated=True),
            }
            contestants = {who: (opener, lambda dataset: dataset["t2m"].values) for who, opener in openers.items()}
            figures = race(contestants, expected=peers.h5py_loop(paths, "t2m", np.s_[:, :, :]), budget_ms=15_000)
    return row(f"{name}, one client reads a variable", figures, at_least={"xpublish": 2})


def _append_earlier(catalog, paths, pause):
    """Each file comes before all the others, and so moves every position."""
    for path in reversed(paths):
        time.sleep(pause)
        vr.Catalog(catalog).append(path)
        with open(f"{catalog}.times", "a") as times:
            print(time.time(), file=times)


async def _client(session, url, expected, until, seen, tally):
    """It finds its releases by their labels, and reads each by both routes."""

    async def fetch(target):
        async with session.get(target) as reply:
            tally["requests"] += 1
            tally["errors"] += reply.status != 200
            return await reply.read()

    while time.time() < until:
        urls = json.loads(await fetch(f"{url}/latest.json"))
        seen.setdefault(urls["version"], time.time())
        hours = np.frombuffer(numcodecs.Blosc().decode(await fetch(f"{urls['zarr']}/release/c/0")), "<f8")
        for at in random.sample(range(len(hours)), 2):
            chunk = numcodecs.Blosc().decode(await fetch(f"{urls['zarr']}/t2m/c/{at}/0/0/0"))
            strided = (await fetch(f"{urls['opendap']}.dods?t2m[{at}][1:3:7]")).partition(b"Data:\n")[2][8:]
            right = expected[int(hours[at]) // 6]
            tally["wrong"] += chunk != right.tobytes() or strided != right[1::3].astype(">f4").tobytes()


async def _load(url, process, expected, seconds):
    seen = {}
    tally = Counter()
    memory = []
    until = time.time() + seconds
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        clients = asyncio.gather(*(_client(session, url, expected, until, seen, tally) for _ in range(CLIENTS)))
        while not clients.done():
            memory.append(psutil.Process(process.pid).memory_info().rss / 1e6)
            await asyncio.sleep(0.1)
        await clients
    return seen, tally, memory


def crowd(paths, out, seconds):
    catalog = out / "crowd.vref"
    late = paths[: seconds // 2]
    vr.Catalog(catalog).append(paths[len(late) :])
    expected = peers.h5py_loop(paths, "t2m", np.s_[:, :, :])
    writer = multiprocessing.get_context("spawn").Process(target=_append_earlier, args=(catalog, late, 1.5))
    with command(catalog) as (process, url):
        writer.start()
        seen, tally, memory = asyncio.run(_load(url, process, expected, seconds))
    writer.join()
    made = dict(enumerate(np.loadtxt(f"{catalog}.times"), 2))
    delays = [min(at for one, at in seen.items() if one >= number) - made[number] for number in range(2, max(seen) + 1)]
    job = f"many, {CLIENTS} clients for {seconds} s"
    faults = tally["errors"] + tally["wrong"]
    notes = {"notes": f"{tally['requests']:,} requests, {len(seen)} versions"}
    yield limited(f"{job}: errors and wrong values", {"ours": faults}, "faults", 0.5, "none") | notes
    yield limited(f"{job}: longest wait for a new version", {"ours": max(delays)}, "s", 2, "under 2 s")
    halves = {"ours": max(memory), "in the first half": max(memory[: len(memory) // 2])}
    yield limited(f"{job}: the server's memory", halves, "MB", 1000, "under 1 GB")


def large_crowd(paths, out):
    """Each client reads a whole file through OPeNDAP, all at once."""

    async def read_all(url):
        async def read(session, at):
            async with session.get(f"{url}.dods?t2m[{at}]", raise_for_status=True) as reply:
                return sum([len(part) async for part in reply.content.iter_any()])

        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return await asyncio.gather(*(read(session, at % len(paths)) for at in range(CLIENTS)))

    with command(out / "big.vref") as (process, url):
        sizes = asyncio.run(read_all(f"{address(url)}.dap"))
        with open(f"/proc/{process.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
    job = f"big, {CLIENTS} clients read {sum(sizes) / 1e9:.1f} GB through OPeNDAP: the server's memory"
    return limited(job, {"ours": peak}, "MB", 1500, "under 1.5 GB")


def run(folder, quick):
    with scratch(folder) as out:
        for name in ("many", "big"):
            yield one_client(name, getattr(workloads, name)(folder), out)
        yield from crowd(workloads.many(folder), out, 10 if quick else 60)
        yield large_crowd(workloads.big(folder), out)
