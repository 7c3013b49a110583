import io
import warnings

import numpy as np
import pytest

import virtualref as vr

pytestmark = pytest.mark.quick

VALUES = np.arange(120).reshape(4, 5, 6)


def saved(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def scanned(tmp_path, data, **options):
    (tmp_path / "a.npy").write_bytes(data)
    return vr.scan(tmp_path / "a.npy", **options)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "<i2", ">f8", "c8", "U3", "S3", "M8[s]", [("é", "<i4"), ("L", ">f4", (2,))]])
def test_values_are_numpys(tmp_path, version, order, dtype):
    variable = scanned(tmp_path, saved(VALUES.astype(dtype, order=order), version)).to_xarray(cache=False)["data"]
    oracle = np.load(tmp_path / "a.npy")
    assert (variable.dims, variable.dtype) == (("dim_0", "dim_1", "dim_2"), oracle.dtype.newbyteorder("="))
    np.testing.assert_array_equal(variable.values, oracle)
    np.testing.assert_array_equal(variable[1:, [4, 0], 2].values, oracle[1:, [4, 0], 2])


@pytest.mark.parametrize("array", [np.array(2.5), np.zeros((3, 0))])
def test_a_scalar_and_an_empty_array(tmp_path, array):
    np.testing.assert_array_equal(scanned(tmp_path, saved(array)).to_xarray()["data"].values, array, strict=True)


def test_a_header_of_python_2(tmp_path):
    data = saved(VALUES).replace(b"(4, 5, 6), }   ", b"(4L, 5L, 6L), }")
    assert b"4L" in data
    np.testing.assert_array_equal(scanned(tmp_path, data).to_xarray()["data"], VALUES)


def test_files_in_both_orders_combine(tmp_path):
    for name, array in (("0.npy", VALUES), ("1.npy", np.asfortranarray(-VALUES[:3]))):
        np.save(tmp_path / name, array)
    ours = vr.combine(tmp_path / "*.npy", dim="dim_0").to_xarray()["data"]
    np.testing.assert_array_equal(ours, np.concatenate([VALUES, -VALUES[:3]]))


def test_pickles_are_refused(tmp_path):
    with pytest.raises(vr.ScanError, match="pickled"):
        scanned(tmp_path, saved(np.array([{}, None])))


def test_every_truncation_is_refused(tmp_path):
    data = saved(VALUES[0, 0])
    for length in range(6, len(data)):
        with pytest.raises(vr.ScanError, match="truncated"):
            scanned(tmp_path, data[:length])


def test_a_changed_header_is_refused_or_read_as_numpy_reads_it(tmp_path):
    random, read = np.random.default_rng(0), 0
    for _ in range(600):
        data = bytearray(saved(VALUES.astype("<i2")))
        data[random.integers(6, 75)] = random.choice([random.integers(256), *b"0123,() "])
        try:
            ours = scanned(tmp_path, data).to_xarray()["data"].values
        except vr.VirtualRefError:
            continue
        with warnings.catch_warnings(action="ignore"):
            np.testing.assert_array_equal(ours, np.load(tmp_path / "a.npy"))
        read += 1
    assert 0 < read < 600
