"""Real public files, against h5py and xarray's netcdf4 engine."""

import warnings

import hdf5plugin  # noqa: F401  (lets the oracle read them all)
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support.files import CORPUS, needs_corpus
from tests.support.hdf5 import assert_reads_like_h5py

pytestmark = [needs_corpus, pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")]
FILES = sorted(CORPUS.glob("files/*/*"))
NETCDF = [path for path in FILES if path.suffix == ".nc"] + [
    min(folder.iterdir()) for folder in CORPUS.glob("series/*/")
]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_dataset_equals_h5py(path):
    assert_reads_like_h5py(path)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_the_whole_tree_opens(path):
    references = vr.scan(path)
    tree = xr.open_datatree(references, engine="virtualref", decode_cf=False)
    for name in references.root.all_arrays():
        assert tree[name].shape == references.root.all_arrays()[name].shape
    assert len(tree.groups) == len(list(references.root.walk()))


@pytest.mark.parametrize("decode_cf", [True, False])
@pytest.mark.parametrize("path", NETCDF, ids=lambda path: path.name)
def test_netcdf_opens_identical(path, decode_cf):
    with warnings.catch_warnings(action="ignore"):
        expected = xr.open_groups(path, engine="netcdf4", decode_cf=decode_cf)
    ours = xr.open_groups(vr.scan(path), engine="virtualref", decode_cf=decode_cf)
    assert list(ours) == list(expected)
    for group, dataset in expected.items():
        xr.testing.assert_identical(ours[group], dataset)
        assert list(ours[group].variables) == list(dataset.variables)
        for name, variable in dataset.variables.items():
            assert ours[group][name].dtype == variable.dtype
            for key, value in variable.attrs.items():
                assert np.asarray(ours[group][name].attrs[key]).dtype == np.asarray(value).dtype
        dataset.close()
