"""Timing, peak memory, and the rows of the report."""

import gc
import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr

import virtualref as vr
from virtualref.read.cache import SHARED_CACHE


def timed(call, *, setup=None):
    """Milliseconds for one call with our cache cold, and its result. `setup` makes its argument, untimed."""
    arguments = () if setup is None else (setup(),)
    SHARED_CACHE.reset()
    gc.collect()
    start = time.perf_counter()
    result = call(*arguments)
    return 1000 * (time.perf_counter() - start), result


def race(contestants, *, repeats=7, expected=None, budget_ms=4000):
    """Each contestant's best time. They take turns, so that a slow moment of the machine hits all alike.

    A contestant is a function, or a pair of a set-up and a function. Each result must equal `expected`.
    """
    times = {name: [] for name in contestants}
    for _ in range(repeats):
        for name, contestant in contestants.items():
            if sum(times[name]) < budget_ms:
                setup, call = contestant if isinstance(contestant, tuple) else (None, contestant)
                milliseconds, result = timed(call, setup=setup)
                if expected is not None:
                    np.testing.assert_array_equal(result, expected, err_msg=name)
                del result
                times[name].append(milliseconds)
    return {name: min(found) for name, found in times.items()}


def row(job, figures, *, unit="ms", at_least):
    """`at_least` maps a peer to how many times our figure its own must be. "best" is the lowest peer."""
    peers = {name: value for name, value in figures.items() if name != "ours"}
    ratios = {name: (min(peers.values()) if name == "best" else peers[name]) / figures["ours"] for name in at_least}
    target = ", ".join(f"{times:g}x {name} (is {ratios[name]:.2f}x)" for name, times in at_least.items())
    met = all(ratios[name] >= times for name, times in at_least.items())
    return {"job": job, "ours": figures["ours"], "unit": unit, "peers": peers, "target": target, "met": met}


def limited(job, figures, unit, most, target):
    peers = {name: value for name, value in figures.items() if name != "ours"}
    met = figures["ours"] <= most
    return {"job": job, "ours": figures["ours"], "unit": unit, "peers": peers, "target": target, "met": met}


def first_call(function, *arguments):
    """Seconds for a call in a new process, which has loaded the function's module, ours and xarray's engines."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_seconds, function, arguments).result()


def _seconds(function, arguments):
    warnings.simplefilter("ignore")
    assert vr.Catalog and xr.backends.list_engines()
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


@contextmanager
def without_cache():
    size = SHARED_CACHE.max_bytes
    SHARED_CACHE.max_bytes = 0
    try:
        yield
    finally:
        SHARED_CACHE.max_bytes = size


@contextmanager
def scratch(folder):
    with tempfile.TemporaryDirectory(dir=folder) as path:
        yield Path(path)
