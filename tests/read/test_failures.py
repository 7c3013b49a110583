"""A failed read names its file and its variable, and has the remedies for its kind of failure."""

import h5py
import numpy as np
import pytest

import virtualref as vr
from tests.support.errors import raises


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.arange(1000), chunks=(1000,), compression="gzip")
    return path


def read(references):
    return references.to_xarray()["x"].values


def test_a_file_that_is_gone(path):
    references = vr.scan(path)
    path.unlink()
    with raises("file-not-found", "it does not exist", "Restore", kind=vr.ReadError) as caught:
        read(references)
    assert caught.value.facts == {"url": str(path), "variable": "x"}
    assert "pass --remap or use `virtualref relocate`" in caught.value.for_command()
    assert "storage_options" not in str(caught.value)
    assert caught.value.remedies[-1].settings == {"missing": True}


def test_a_file_that_has_changed(path):
    references = vr.scan(path)
    with h5py.File(path, "a") as file:
        file["y"] = np.arange(1000)
    with raises("stale-source", "has changed since it was scanned", kind=vr.StaleSourceError) as caught:
        read(references)
    assert caught.value.facts == {"url": str(path), "variable": "x"}
    assert [remedy.loses for remedy in caught.value.remedies] == [False, False, True]


def test_a_damaged_chunk(path):
    with h5py.File(path, "a") as file:
        file["x"].id.write_direct_chunk((0,), b"no zlib stream")
    with raises("damaged-chunk", r"'x' from .*a\.h5: a chunk's gzip stream", "Replace the file", kind=vr.ReadError):
        read(vr.scan(path))


def test_a_sound_file_whose_filter_is_missing_is_not_to_be_replaced(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (4,), "u1", chunks=(4,), compression=300, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"1234")
    with raises("missing-library", "it needs filter 300", r"\[hdf5plugin\] extra", kind=vr.ReadError) as caught:
        read(vr.scan(path))
    assert "Replace" not in str(caught.value)
