"""Drawing shuffled single-date chips of two bands from many small Zarr stores."""

import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import xarray as xr
import xbatcher

import virtualref as vr
from benchmarks.measure import scratch
from tests.support.samples import BANDS, combine_samples, write_samples
from virtualref.read.chunks import decode_chunks

SIDE = 128
DATES = 64
DEPTH = 32
BATCH = 32
SIZE = {"sample": 1, "y": 64, "x": 64, "time": 1}
CHOSEN = ["B04", "B08"]
PEER_WINDOWS = 300


def _generators(paths):
    """xbatcher at its best: a generator for each store, opened beforehand, without dask."""
    stores = (xr.open_dataset(path, engine="zarr")[CHOSEN] for path in paths)
    size = {dim: length for dim, length in SIZE.items() if dim != "sample"}
    return [xbatcher.BatchGenerator(store, input_dims=size, preload_batch=False) for store in stores]


def _peer_rate(paths, windows):
    """Both number a sample's windows in the same order, so each can be compared with ours."""
    generators = _generators(paths)
    drawn = np.random.default_rng(0).permutation(len(windows))[:PEER_WINDOWS].tolist()
    places = [divmod(number, len(generators[0])) for number in drawn]
    start = time.perf_counter()
    chips = [generators[store][number] for store, number in places]
    found = [{band: chip[band].values for band in CHOSEN} for chip in chips]
    seconds = time.perf_counter() - start
    for ours, theirs in zip(windows.__getitems__(drawn), found, strict=True):
        for band in CHOSEN:
            np.testing.assert_array_equal(ours[band][0], theirs[band], strict=True)
    return len(drawn) / seconds


def _epoch_rate(windows):
    """From a cold buffer, with the making of the order included."""
    start = time.perf_counter()
    count = sum(len(windows.__getitems__(batch)) for batch in windows.batches(BATCH, seed=0))
    assert count == len(windows)
    return count / (time.perf_counter() - start)


def _most_decodings(windows, chunks):
    """Chunks of random numbers are told apart by their stored bytes."""
    counts = Counter()

    def counting(stored, *arguments, **keywords):
        counts.update(hash(bytes(chunk)) for chunk in stored)
        return decode_chunks(stored, *arguments, **keywords)

    with mock.patch("virtualref.read.chunks.decode_chunks", counting):
        _epoch_rate(windows)
    assert len(counts) == chunks
    return max(counts.values())


def _chunks_in_a_batch(windows):
    """Counted for one band."""
    origins = ([windows.origin(number) for number in batch] for batch in windows.batches(BATCH, seed=0))
    return float(np.mean([len({(at["sample"], at["time"] // DEPTH) for at in batch}) for batch in origins]))


def _row(job, ours, unit, target, met, **peers):
    return {"job": job, "ours": ours, "unit": unit, "peers": peers, "target": target, "met": bool(met)}


def run(folder: Path, quick: bool) -> list[dict]:
    with scratch(folder) as out:
        dates = [DATES] * (40 if quick else 200)
        return _rows(write_samples(out / "samples", dates, side=SIDE, depth=DEPTH, bands=BANDS), quick)


def _rows(paths, quick):
    refs = combine_samples(paths)
    count = len(paths)

    def fresh():
        return vr.ml.Windows(refs, size=SIZE, variables=CHOSEN)

    rounds = [(_epoch_rate(fresh()), _peer_rate(paths, fresh())) for _ in range(2 if quick else 3)]
    ours, peer = map(max, zip(*rounds, strict=True))
    most = _most_decodings(fresh(), count * len(CHOSEN) * DATES // DEPTH)
    mixed = _chunks_in_a_batch(fresh())
    ratio = f"40x xbatcher (is {ours / peer:.2f}x)"
    return [
        _row(f"shuffled chips from {count} stores", ours, "windows/s", ratio, ours >= 40 * peer, xbatcher=peer),
        _row("most decodings of one chunk in an epoch", most, "times", "at most 2", most <= 2),
        _row(f"stored chunks of each band in a batch of {BATCH}", mixed, "chunks", "at least 16", mixed >= 16),
    ]
