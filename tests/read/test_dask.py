"""Scanning and reading on a real cluster of processes."""

import pickle
import re
import subprocess
import sys

import cloudpickle
import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import virtualref as vr
from tests.support.files import concatenated, release_file
from virtualref.read.threads import default_threads


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    return [
        release_file(folder, release, chunks=(1, 2, 3, 4) if release % 2 else (1, 4, 2, 6)) for release in range(40)
    ]


def test_scan_and_read_on_a_cluster(client, paths, tmp_path):
    expected = concatenated(paths)
    references = vr.combine(paths, executor=client.get_executor())
    xr.testing.assert_identical(
        client.compute(references.to_xarray(chunks={"step": -1, "lat": -1, "lon": -1})).result(), expected
    )
    command = [
        sys.executable,
        "-m",
        "virtualref",
        "append",
        tmp_path / "c.vref",
        *paths,
        "--scheduler",
        client.scheduler.address,
    ]
    subprocess.run(command, check=True, capture_output=True)
    xr.testing.assert_identical(
        client.compute(xr.open_dataset(tmp_path / "c.vref", chunks={"release": 7})).result(), expected
    )


def test_workers_decode_on_their_own_thread(client):
    assert client.submit(default_threads).result() == 1


def test_a_task_carries_only_the_references_that_it_needs(paths, tmp_path):
    vr.Catalog(tmp_path / "c.vref").append(paths)
    references = vr.combine(paths)
    catalog = xr.open_dataset(tmp_path / "c.vref", chunks={})
    for dataset, carried in ((references.to_xarray(chunks={}), ["fc_003"]), (catalog, [])):
        block = dataset["t2m"].data.blocks[3, 0, 0, 0]
        graph = cloudpickle.dumps(dict(block.dask.cull(set(block.__dask_keys__()[0][0][0]))))
        assert sorted(set(re.findall(r"fc_\d+", graph.decode("latin1")))) == carried
        assert b"PAR1" not in graph  # a catalog's packs are compressed, and would hide the names
        np.testing.assert_array_equal(dask.get(pickle.loads(graph), block.__dask_keys__()[0][0][0][0]), block)
    selected = pickle.dumps(references.to_xarray().isel(release=3))
    assert b"fc_003" in selected and b"fc_002" not in selected
    xr.testing.assert_identical(pickle.loads(selected), concatenated(paths[3:4]).isel(release=0))
