import io
import json
import pickle
import random

import h5py
import numcodecs
import numpy as np
import pytest
import zarr

import virtualref as vr
from tests.support.files import forecast, opened, write
from virtualref.codec import HDF5File, HDF5FileV3
from virtualref.errors import UsageError

pytestmark = pytest.mark.quick

VALUES = np.arange(6, dtype=">i2").reshape(2, 3)


def image(values=VALUES, attrs=(), **options):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.create_dataset("g/x", data=values, **options).attrs.update(attrs)
        file["soft"] = h5py.SoftLink("/g/x")
    return buffer.getvalue()


@pytest.mark.parametrize("options", [{}, {"chunks": (1, 2), "compression": "gzip"}, {"compression": "lzf"}], ids=str)
@pytest.mark.parametrize("dataset", ["g/x", "/g/x", "soft"])
@pytest.mark.parametrize("kind", [bytes, bytearray, lambda data: np.frombuffer(data, np.uint8)])
def test_it_decodes_as_h5py(dataset, options, kind):
    np.testing.assert_array_equal(HDF5File(dataset).decode(kind(image(**options))), VALUES, strict=True)


def test_it_decodes_into_a_buffer():
    out = np.empty((2, 3), "f8")
    HDF5File("g/x", dtype="f8").decode(image(), out)
    np.testing.assert_array_equal(out, VALUES)


@pytest.mark.parametrize(("dtype", "fill", "pad"), [("<i4", None, 0), (">i4", -1, -1), ("f4", "NaN", np.nan)])
def test_it_casts_gains_axes_and_pads(dtype, fill, pad):
    expected = np.full((2, 3, 3), pad, dtype)
    expected[0, :2] = VALUES
    found = HDF5File("g/x", (2, 3, 3), dtype, fill_value=fill).decode(image())
    np.testing.assert_array_equal(found, expected, strict=True)


def test_it_applies_the_files_own_encoding_only_if_asked(tmp_path):
    dataset = forecast(0).where(forecast(0) > 50)
    path = write(dataset, tmp_path / "a.nc", dtype="i2", scale_factor=np.float32(0.1), add_offset=3.0, _FillValue=-99)
    data = (tmp_path / "a.nc").read_bytes()
    for decode_cf in (True, False):
        for name in ("t2m", "release"):
            expected = opened(path, decode_cf=decode_cf)[name].values
            np.testing.assert_array_equal(HDF5File(name, decode_cf=decode_cf).decode(data), expected, strict=True)
    with pytest.raises(vr.ReadError, match="datetime64"):
        HDF5File("release", dtype="f8", decode_cf=True).decode(data)


@pytest.mark.parametrize(
    ("codec", "data", "cause"),
    [
        (HDF5File("g/x", (2, 2)), image(), "does not fit"),
        (HDF5File("g/x", (6,)), image(), "does not fit"),
        (HDF5File("g/x", (2,)), image(None, shape=(10**12,), dtype="f4", chunks=(1,)), "does not fit"),
        (HDF5File("g/x", dtype="u1"), image(VALUES * 100), "300 has no equal"),
        (HDF5File("g/x", dtype="S1"), image(np.array([b"ab"])), "no equal"),
        (HDF5File("g/y"), image(), "no such dataset"),
        (HDF5File("g"), image(), "no such dataset"),
        (HDF5File("g/x"), image()[:-5], "truncated"),
        (HDF5File("g/x"), b"CDF\x01" * 100, "signature"),
        (HDF5File("g/x"), b"", "g/x"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_refuses(codec, data, cause):
    with pytest.raises(vr.ReadError, match=cause):
        codec.decode(data)


def test_a_damaged_chunk_is_an_error():
    values = np.random.default_rng(0).integers(0, 9, 4000)
    data = image(values, chunks=(500,), compression="gzip")
    with h5py.File(io.BytesIO(data)) as file:
        chunk = file["g/x"].id.get_chunk_info(3)
    for at in random.Random(0).sample(range(2, chunk.size), 5):
        damaged = bytearray(data)
        damaged[chunk.byte_offset + at] ^= 0xFF
        with pytest.raises(vr.ReadError, match="damaged"):
            HDF5File("g/x").decode(damaged)


@pytest.mark.parametrize("dataset", ["link", "group/x", "soft", "stored", "virtual"])
def test_it_never_leaves_its_bytes(tmp_path, dataset):
    other, raw = str(tmp_path / "other.h5"), str(tmp_path / "raw")
    VALUES.tofile(raw)
    with h5py.File(other, "w") as file:
        file["x"] = VALUES
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["link"], file["group"] = h5py.ExternalLink(other, "x"), h5py.ExternalLink(other, "/")
        file["soft"] = h5py.SoftLink("/group/x")
        file.create_dataset("stored", VALUES.shape, VALUES.dtype, external=[(raw, 0, VALUES.nbytes)])
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[:] = h5py.VirtualSource(other, "x", VALUES.shape)
        file.create_virtual_dataset("virtual", layout)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file[dataset], VALUES)
    with pytest.raises(vr.ReadError, match=r"external|virtual dataset"):
        HDF5File(dataset).decode((tmp_path / "a.h5").read_bytes())


@pytest.mark.parametrize("values", [VALUES, np.array(2.5), np.zeros((0, 2)), np.ones(2, "i4,S2")], ids=str)
def test_it_encodes_a_file_that_h5py_reads(values):
    codec = HDF5File("a/b")
    np.testing.assert_array_equal(codec.decode(codec.encode(values)), values, strict=True)
    with h5py.File(io.BytesIO(codec.encode(values))) as file:
        np.testing.assert_array_equal(file["a/b"][...], values, strict=True)


def test_its_settings_are_json():
    codec = HDF5File("x", (np.int64(2), 3), np.float32, True, np.nan)
    settings = {"dataset": "x", "shape": [2, 3], "dtype": "<f4", "decode_cf": True, "fill_value": "NaN"}
    config = json.loads(json.dumps(codec.get_config(), allow_nan=False))
    assert config == {"id": "virtualref.hdf5", **settings}
    assert numcodecs.get_codec(config) == codec == pickle.loads(pickle.dumps(codec))
    document = {"name": "virtualref.hdf5", "configuration": settings}
    assert HDF5FileV3.from_dict(document).to_dict() == document
    assert len({HDF5FileV3.from_dict(document), HDF5FileV3("x", (2, 3), "f4", True, np.nan)}) == 1


@pytest.mark.parametrize(
    "wrong",
    [{"mode": "w"}, {"dataset": ""}, {"shape": [-1]}, {"shape": 3}, {"dtype": "x"}, {"decode_cf": "no"}],
    ids=str,
)
def test_wrong_settings(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        numcodecs.get_codec({"id": "virtualref.hdf5", "dataset": "x", **wrong})
    with pytest.raises(UsageError, match=next(iter(wrong))):
        HDF5FileV3.from_dict({"name": "virtualref.hdf5", "configuration": {"dataset": "x", **wrong}})


@pytest.mark.parametrize(
    "options", [{"zarr_format": 2, "filters": [HDF5File("x")]}, {"serializer": HDF5FileV3("x")}], ids=["v2", "v3"]
)
def test_zarr_writes_and_reads_through_it(tmp_path, options):
    zarr.create_array(tmp_path, shape=(2, 3), chunks=(2, 2), dtype="f4", compressors=None, **options)[...] = VALUES
    np.testing.assert_array_equal(zarr.open_array(tmp_path)[...], VALUES)
    with h5py.File(tmp_path / ("0.0" if "filters" in options else "c/0/0")) as file:
        np.testing.assert_array_equal(file["x"], VALUES[:, :2])
