"""Real public files, against h5py and xarray's netcdf4 engine, and exported. Each is scanned once."""

import json
import warnings

import h5py
import hdf5plugin  # noqa: F401  (lets the oracle read them all)
import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import stock
from tests.support.files import CORPUS, concatenated, needs_corpus
from tests.support.hdf5 import assert_reads_like_h5py, datasets, group_paths
from virtualref.api.internal import dataset_source
from virtualref.zarr_spec.dtypes import packed
from virtualref.zarr_spec.elements import plain

pytestmark = [needs_corpus, pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")]
FILES = sorted(CORPUS.glob("files/*/*"))
SERIES = json.loads((CORPUS / "series" / "series.json").read_text()) if CORPUS.is_dir() else []


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_file(path):
    references = vr.scan(path)
    assert_reads_like_h5py(path, references)
    assert_tree_is_h5pys(path, references)
    exports = [references.to_dict(zarr_format=zarr_format) for zarr_format in (2, 3)]
    for exported in exports:
        assert_reads_back(exported, references)
    if path.suffix == ".nc":
        assert_opens_like_netcdf4(path, references)
        assert_export_decodes_like_netcdf4(path, exports[0])


@pytest.mark.parametrize("series", SERIES, ids=lambda series: series["name"])
def test_a_series(series):
    paths = [CORPUS / "series" / series["name"] / name for name in series["files"]]
    assert_opens_like_netcdf4(paths[0], vr.scan(paths[0]))
    by_order = series["name"].startswith("nemo")  # its files all have the same time_counter
    references = vr.combine(paths, dim=series["dim"], workers=1, **{"label": "index"} if by_order else {})
    exported = references.to_dict()
    assert ".zgroup" in exported["refs"]
    xr.testing.assert_equal(stock.open_dataset(exported), concatenated(paths, series["dim"], sort=not by_order))


def assert_tree_is_h5pys(path, references):
    tree = xr.open_datatree(references, engine="virtualref", decode_cf=False)
    with h5py.File(path) as file:
        assert sorted(tree.groups) == sorted(group_paths(file))
        for group, name, dataset in datasets(file):
            variable = tree[group or "/"].variables[name.removeprefix("_nc4_non_coord_")]
            if dataset.shape is not None and None not in dataset.maxshape:
                assert variable.shape == dataset.shape + dataset.dtype.shape, f"{group}/{name}"


def assert_opens_like_netcdf4(path, references):
    for decode_cf in (True, False):
        with warnings.catch_warnings(action="ignore"):
            expected = xr.open_groups(path, engine="netcdf4", decode_cf=decode_cf)
        ours = xr.open_groups(references, engine="virtualref", decode_cf=decode_cf)
        assert list(ours) == list(expected)
        for group, dataset in expected.items():
            xr.testing.assert_identical(ours[group], dataset)
            assert list(ours[group].variables) == list(dataset.variables)
            for name, variable in dataset.variables.items():
                assert ours[group][name].dtype == variable.dtype
                for key, value in variable.attrs.items():
                    assert np.asarray(ours[group][name].attrs[key]).dtype == np.asarray(value).dtype
            dataset.close()


def assert_reads_back(exported, references):
    """The engine is the measure here, having been held to h5py."""
    root = stock.open_zarr(exported)
    with stock.reading():
        for name, array in references.root.all_arrays().items():
            stored = root[name]
            assert stored.shape == array.shape
            for box in boxes(stored):
                found = np.asarray(stored[box], stored.dtype)
                assert_same_values(found, dataset_source(references).read_context.reader.read(array, box), stored.attrs)


def assert_export_decodes_like_netcdf4(path, exported):
    with warnings.catch_warnings(action="ignore"):
        expected = xr.load_dataset(path, engine="netcdf4", decode_times=False)
    found = stock.open_dataset(exported, decode_times=False)
    assert set(found.coords) == set(expected.coords)
    for name, variable in expected.variables.items():
        assert found[name].dims == variable.dims
        if variable.dtype.kind == "f":
            scale = np.abs(variable.fillna(0).values).max(initial=0) if "scale_factor" in variable.encoding else 0
            np.testing.assert_allclose(found[name], variable, rtol=0, atol=scale * 1e-6)
        elif "virtualref_stand_in" not in found[name].attrs:
            assert found[name].values.tolist() == variable.values.tolist()


def assert_same_values(found, expected, attrs):
    if "virtualref_stand_in" in attrs and expected.dtype.hasobject:
        assert found.ravel().tolist() == [json.dumps(plain(item)) for item in expected.flat]
    elif expected.dtype.hasobject:
        assert found.tolist() == expected.tolist()
    elif expected.dtype.kind == "V" or "virtualref_stand_in" in attrs:
        little = [values.astype(packed(values.dtype).newbyteorder("<")) for values in (found, expected)]
        assert little[0].tobytes() == little[1].tobytes()
    else:
        np.testing.assert_array_equal(found.astype(found.dtype.newbyteorder("=")), expected, strict=True)


def boxes(array):
    """All of an array; but zarr takes milliseconds for each chunk, so of one with very many, two corners."""
    if array.nchunks <= 100:
        return [(slice(None),) * array.ndim]
    return [tuple(slice(2 * n) for n in array.chunks), tuple(slice(-2 * n, None) for n in array.chunks)]
