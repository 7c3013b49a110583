"""Real files, exported and read back by stock readers."""

import json
import warnings

import numpy as np
import pytest
import xarray as xr

import virtualref as vr
from tests.support import stock
from tests.support.files import CORPUS, concatenated, needs_corpus
from virtualref.export.elements import packed, plain

pytestmark = needs_corpus
FILES = sorted(path for path in (CORPUS / "files").rglob("*") if path.is_file() and path.suffix not in (".json", ".md"))
SERIES = json.loads((CORPUS / "series" / "series.json").read_text()) if CORPUS.is_dir() else []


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


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_file_reads_back(path, zarr_format):
    """The engine is the measure here; the scanners' tests hold it to h5py."""
    references = vr.scan(path, on_unsupported="skip")
    root = stock.open_zarr(references.to_dict(zarr_format=zarr_format))
    with stock.reading():
        for name, array in references.root.all_arrays().items():
            exported = root[name]
            assert exported.shape == array.shape
            for box in boxes(exported):
                found = np.asarray(exported[box], exported.dtype)
                assert_same_values(found, references._view.reader.read(array, box), exported.attrs)


@pytest.mark.parametrize("path", [path for path in FILES if path.suffix == ".nc"], ids=lambda path: path.name)
def test_netcdf_files_decode_as_in_xarray(path):
    with warnings.catch_warnings(action="ignore"):
        expected = xr.load_dataset(path, engine="netcdf4", decode_times=False)
    found = stock.open_dataset(vr.scan(path, on_unsupported="skip").to_dict(), decode_times=False)
    assert set(found.coords) == set(expected.coords)
    for name, variable in expected.variables.items():
        assert found[name].dims == variable.dims
        if variable.dtype.kind == "f":
            scale = np.abs(variable.fillna(0).values).max(initial=0) if "scale_factor" in variable.encoding else 0
            np.testing.assert_allclose(found[name], variable, rtol=0, atol=scale * 1e-6)
        elif "virtualref_stand_in" not in found[name].attrs:
            assert found[name].values.tolist() == variable.values.tolist()


@pytest.mark.parametrize("series", SERIES, ids=lambda series: series["name"])
def test_series_read_back_in_zarr_v2(series):
    paths = [CORPUS / "series" / series["name"] / name for name in series["files"]]
    by_order = series["name"].startswith("nemo")  # its files all have the same time_counter
    references = vr.combine(paths, dim=series["dim"], workers=1, **{"label": "index"} if by_order else {})
    exported = references.to_dict()
    assert ".zgroup" in exported["refs"]
    xr.testing.assert_equal(stock.open_dataset(exported), concatenated(paths, series["dim"], sort=not by_order))
