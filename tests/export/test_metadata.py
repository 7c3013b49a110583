"""Types, attributes and masks, as zarr and xarray read them back."""

import json

import h5py
import numpy as np
import pytest
import zarr
from numpy.lib.recfunctions import structured_to_unstructured

import virtualref as vr
from tests.support import stock
from virtualref.zarr_spec import metadata

pytestmark = pytest.mark.quick

formats = pytest.mark.parametrize("zarr_format", [2, 3])
PADDED = np.dtype([("a", "u1"), ("b", ">f8")], align=True)
NESTED = np.dtype([("a", "<i4"), ("in", [("s", "S2"), ("x", "<f4")])])


def exported(tmp_path, values, attrs=(), **options):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values).attrs.update(attrs)
        file["beside"] = np.arange(2)
        file.attrs.update(attrs)
    return vr.scan(tmp_path / "a.h5").to_dict(**options)


def read(references):
    with stock.reading():
        return stock.open_zarr(references)["x"][...]


@formats
@pytest.mark.parametrize("chunks", ["auto", "file"])
@pytest.mark.parametrize("dtype", ["?", "i1", ">u8", "f2", ">f4", "c8", ">c16", "S3", "V4", PADDED, NESTED], ids=str)
def test_types(tmp_path, dtype, chunks, zarr_format):
    values = np.arange(6).reshape(2, 3).astype("i4").view("V4") if dtype == "V4" else np.arange(6).astype(dtype)
    found = read(exported(tmp_path, values, chunks=chunks, zarr_format=zarr_format))
    if dtype is NESTED and zarr_format == 2 and zarr.__version__.startswith("3.1."):
        assert found.dtype.names == ("a", "in.s", "in.x")
        found = found.view(NESTED)
    assert found.tolist() == values.tolist()


@formats
@pytest.mark.parametrize("items", [["", "é", "abc"], [b"\xff", b"", b"a"]])
def test_strings_of_variable_length(tmp_path, items, zarr_format):
    values = np.array(items, h5py.string_dtype("ascii" if isinstance(items[0], bytes) else "utf-8"))
    assert read(exported(tmp_path, values, zarr_format=zarr_format)).tolist() == items


@formats
@pytest.mark.parametrize("chunks", ["native", "file"])
def test_an_array_field_becomes_fields(tmp_path, chunks, zarr_format):
    values = np.array([(1, [2, 3]), (4, [5, 6])], [("a", "u1"), ("b", "f4", (2,))])
    references = exported(tmp_path, values, chunks=chunks, zarr_format=zarr_format)
    assert structured_to_unstructured(read(references)).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert metadata.STAND_IN in stock.open_zarr(references)["x"].attrs


@formats
def test_what_zarr_lacks_becomes_json_and_says_so(tmp_path, zarr_format):
    ragged = np.array([np.arange(2), np.arange(3)], h5py.vlen_dtype(np.int64))
    records = np.array([(1, "a")], [("n", "i4"), ("s", h5py.string_dtype())])
    for values, expected in ((ragged, [[0, 1], [0, 1, 2]]), (records, [{"n": 1, "s": "a"}])):
        dataset = stock.open_dataset(exported(tmp_path, values, zarr_format=zarr_format))
        assert [json.loads(text) for text in dataset["x"].values] == expected
        assert "JSON" in dataset["x"].attrs[metadata.STAND_IN]
        assert dataset["beside"].values.tolist() == [0, 1]


@formats
def test_attributes(tmp_path, zarr_format):
    given = {"nan": np.float32("nan"), "big": np.uint64(2**64 - 1), "grid": np.eye(2, dtype="i1"), "flag": np.True_}
    given |= {"text": '"é"\\</', "bytes": np.void(b"\xffa"), "complex": 1 + 2j, "empty": np.zeros(0)}
    expected = {"nan": np.nan, "big": 2**64 - 1, "grid": [[1, 0], [0, 1]], "flag": True}
    expected |= {"text": '"é"\\</', "bytes": "\\xffa", "complex": [1, 2], "empty": []}
    dataset = stock.open_dataset(exported(tmp_path, np.arange(2), given, zarr_format=zarr_format))
    np.testing.assert_equal(dataset.attrs, expected)
    np.testing.assert_equal(dataset["x"].attrs, expected)


@formats
@pytest.mark.parametrize(
    ("values", "fill"),
    [
        (np.array([1, 1e20], "f4"), np.float32(1e20)),
        (np.array([1, -np.inf]), -np.inf),
        (np.array([1, -9], "i2"), np.float64(-9)),
        (np.array([1, 2**64 - 1], "u8"), np.uint64(2**64 - 1)),
        (np.array([1, 2 + 3j]), 2 + 3j),
        (np.array([0, 1], "i2"), np.float64(0.5)),
        (np.array([0, 255], "u1"), np.int32(-1)),
        (np.array([0, 1], "i2"), np.float32("nan")),
        (np.array([0, 1], "f4"), "none"),
        (np.array(["a", "-"], h5py.string_dtype()), "-"),
        (np.array([b"a", b"b"], "S2"), np.bytes_(b"-")),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
def test_xarray_masks_the_same_values(tmp_path, values, fill, zarr_format):
    found = stock.open_dataset(exported(tmp_path, values, {"_FillValue": fill}, zarr_format=zarr_format))["x"]
    masked = [item == fill for item in values.tolist()] if values.dtype.kind in "OS" else (values == fill).tolist()
    assert found.isnull().values.tolist() == masked
    assert found.values[0] == values[0]


def test_equal_lengths_become_runs():
    assert metadata.chunk_grid(((1, 3, 3, 2), 4))["configuration"]["chunk_shapes"] == [[1, [3, 2], 2], 4]
