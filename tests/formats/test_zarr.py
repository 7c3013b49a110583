import json
import shutil
from contextlib import suppress

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr import codecs
from zarr.codecs import numcodecs as wrapped

import virtualref as vr
from tests.support.samples import SETTINGS, combine_samples, padded, write_samples
from virtualref.api.internal import dataset_source

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
VALUES = np.arange(1, 121, dtype="i4").reshape(4, 5, 6)


def read(path, name="data", **options):
    return vr.scan(path, **options).to_xarray(decode_cf=False)[name]


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def mixed():
    wet = np.where(VALUES % 7, VALUES / 4, np.nan)
    return xr.Dataset(
        {
            "rain": (("time", "y", "x"), wet, {"units": "mm", "range": [0, 30.5], "more": {"a": None}}),
            "packed": (("time", "y", "x"), wet),
            "valid": ("x", np.arange(6) > 2),
            "lead": ("time", np.arange(4).astype("m8[h]").astype("m8[ns]")),
            "note": ("y", np.array(["a", "", "żółw", "dd", "e"], object)),
            "level": ((), 2.5),
            "wave": ("x", np.arange(6) * 1j),
        },
        {"time": xr.date_range("2020", periods=4), "y": list("abcde"), "height": ("x", np.arange(6.0))},
        {"title": "</script> ünï", "numbers": [1, 2]},
    )


@pytest.mark.parametrize("consolidated", [False, True])
@pytest.mark.parametrize("version", [2, 3])
def test_a_dataset_is_as_xarray_opens_it(tmp_path, version, consolidated):
    encoding = {"packed": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1, "chunks": (3, 2, 4)}}
    encoding["note"] = {"chunks": (2,)}
    for group in (None, "deep/er"):
        mixed().to_zarr(tmp_path, group=group, zarr_format=version, consolidated=consolidated, encoding=encoding)
    for group, decode in [(None, True), ("deep/er", True), (None, False)]:
        oracle = xr.open_zarr(tmp_path, group=group, consolidated=False, chunks=None, decode_cf=decode).load()
        ours = vr.scan(tmp_path).to_xarray(group=group, decode_cf=decode).load()
        assert ours["note"].values.tolist() == oracle["note"].values.tolist()
        ours, oracle = ours.drop_vars("note"), oracle.drop_vars("note")
        xr.testing.assert_identical(ours, oracle)
        assert ours.dtypes == oracle.dtypes
    assert set(vr.scan(tmp_path, group="deep/er").to_xarray()) == set(mixed())


@given(data=st.data())
def test_any_array_and_selection_is_as_zarr_reads_it(tmp_path_factory, data):
    path, draw = tmp_path_factory.mktemp("any") / "a.zarr", data.draw
    shape = draw(st.lists(st.integers(0, 7), max_size=3).map(tuple))
    chunks = tuple(draw(st.integers(1, 4)) for _ in shape)
    dtype, separator = draw(st.sampled_from(["u1", "<i2", ">i4", "f4", ">f8"])), draw(st.sampled_from("./"))
    options = {"fill_value": draw(st.sampled_from([0, 7])), "compressors": draw(st.sampled_from([None, "auto"]))}
    if draw(st.booleans()):
        options |= {"zarr_format": 2, "order": draw(st.sampled_from("CF"))}
        options["chunk_key_encoding"] = {"name": "v2", "separator": separator}
    else:
        options["chunk_key_encoding"] = {"name": draw(st.sampled_from(["v2", "default"])), "separator": separator}
        options["serializer"] = codecs.BytesCodec(endian=draw(st.sampled_from(["little", "big"])))
        orders = draw(st.lists(st.permutations(range(len(shape))), max_size=1 if shape else 0))
        options["filters"] = [codecs.TransposeCodec(order=order) for order in orders]
        if shape and draw(st.booleans()):
            shard = tuple(chunk * draw(st.integers(1, 3)) for chunk in chunks)
            options["shards"] = {"shape": shard, "index_location": draw(st.sampled_from(["start", "end"]))}
    array = zarr.create_array(path, shape=shape, chunks=chunks, dtype=dtype, **options)
    box = tuple(slice(draw(st.integers(0, 3)), None) for _ in shape)
    if (values := np.arange(np.prod(shape)).reshape(shape)[box]).size:
        array[box] = values
    ours, oracle = read(path), np.asarray(array[...])
    key = tuple(draw(st.slices(length)) if length else slice(None) for length in shape)
    assert (ours.dims, ours.dtype) == (("dim_0", "dim_1", "dim_2")[: len(shape)], oracle.dtype.newbyteorder("="))
    np.testing.assert_array_equal(ours.variable[key] if oracle[key].size else oracle[key], oracle[key])
    np.testing.assert_array_equal(ours, oracle)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "fill", "value"),
    [
        ("?", True, False),
        ("f2", -np.inf, 1.5),
        ("u8", 2**64 - 1, 3),
        ("c8", complex("nan+1j"), 2j),
        ("M8[s]", None, "2020-01-02"),
        ("m8[ms]", 3, 5),
        ("U3", "é", "abc"),
        ("S3", b"a", b"xyz"),
        ("V2", b"ab", b"cd"),
        ([("a", "<i4"), ("b", "<f8")], None, (1, 2.5)),
        (str, "none", "żółw"),
        (zarr.dtype.VariableLengthBytes(), b"-", b"\0\1"),
    ],
)
def test_each_type_and_its_fill(tmp_path, version, dtype, fill, value):
    array = zarr.create_array(tmp_path, shape=(3,), chunks=(1,), dtype=dtype, fill_value=fill, zarr_format=version)
    array[1:2] = np.array([value], array.dtype)
    oracle = array[:]
    np.testing.assert_array_equal(read(tmp_path).values.astype(oracle.dtype), oracle)


@pytest.mark.parametrize("options", [{"zarr_format": 2, "order": "F"}, {"shards": (2, 4)}])
def test_strings_in_fortran_order_and_in_shards(tmp_path, options):
    words = VALUES[0].astype(str).astype("T")
    array = zarr.create_array(tmp_path, data=words, chunks=(2, 2), **options)
    assert read(tmp_path).values.tolist() == array[:].tolist()


@pytest.mark.parametrize(
    ("filters", "compressors"),
    [
        ([], lambda: [codecs.BloscCodec(shuffle="bitshuffle"), codecs.Crc32cCodec()]),
        ([], lambda: [codecs.Crc32cCodec(), codecs.GzipCodec(), codecs.ZstdCodec(checksum=True)]),
        ([], lambda: [wrapped.Shuffle(), wrapped.Zlib()]),
        ([lambda: codecs.TransposeCodec(order=(1, 2, 0)), lambda: codecs.TransposeCodec(order=(0, 2, 1))], list),
        ([lambda: wrapped.Delta(dtype="int32", astype="i2")], lambda: [wrapped.Shuffle(elementsize=2), wrapped.LZ4()]),
        ([lambda: wrapped.FixedScaleOffset(offset=1, scale=1, dtype="<i4", astype="u1")], list),
        ([lambda: wrapped.AsType(encode_dtype="f8", decode_dtype="i4")], lambda: [wrapped.BZ2(), wrapped.CRC32()]),
    ],
)
def test_version_3_codec_chains(tmp_path, filters, compressors):
    array = zarr.create_array(
        tmp_path, data=VALUES, chunks=(3, 3, 3), filters=[make() for make in filters], compressors=compressors()
    )
    np.testing.assert_array_equal(read(tmp_path), array[:], strict=True)


def test_a_version_2_codec_chain_in_fortran_order(tmp_path):
    filters = [numcodecs.Delta("<i4"), numcodecs.Shuffle(4)]
    options = {"zarr_format": 2, "order": "F", "filters": filters, "compressors": numcodecs.Blosc()}
    array = zarr.create_array(tmp_path, data=VALUES, chunks=(3, 2, 4), **options)
    np.testing.assert_array_equal(read(tmp_path), array[:], strict=True)


@pytest.mark.parametrize("version", [2, 3])
def test_stale_consolidated_metadata_and_stray_files_are_passed_over(tmp_path, version):
    xr.Dataset({"a": ("x", np.arange(1.0, 7))}).to_zarr(tmp_path, zarr_format=version, encoding={"a": {"chunks": 2}})
    group = zarr.open_group(tmp_path, use_consolidated=False)
    edit(tmp_path / "a" / ("zarr.json" if version == 3 else ".zarray"), shape=[3])
    group.create_array("b", data=VALUES[0, 0, :3])
    group.create_array("c", data=VALUES[:3, :3, 0])
    shutil.copytree(tmp_path / "b", tmp_path / "no group" / "b")
    for name in ("a/.DS_Store", "a/00", "a/²", "README"):
        (tmp_path / name).write_text("stray")
    ours = vr.scan(tmp_path).to_xarray()
    assert {name: ours[name].dims for name in ours} == {
        "a": ("x",),
        "b": ("phony_dim_0",),
        "c": ("phony_dim_0", "phony_dim_1"),
    }
    assert (ours["a"].values.tolist(), list(vr.scan(tmp_path).root.groups)) == ([1, 2, 3], [])


@pytest.mark.parametrize(("version", "document"), [(2, ".zarray"), (3, "zarr.json")])
def test_an_array_that_lost_its_metadata_is_not_silently_left_out(tmp_path, version, document):
    xr.Dataset(dict.fromkeys("ab", ("x", VALUES[0, 0]))).to_zarr(tmp_path, zarr_format=version, consolidated=True)
    (tmp_path / "b" / document).unlink()
    with pytest.raises(vr.ScanError, match="'b' is in its consolidated metadata"):
        vr.scan(tmp_path)
    shutil.rmtree(tmp_path / "b")
    assert list(vr.scan(tmp_path).to_xarray()) == ["a"]


@pytest.mark.parametrize(
    ("version", "fields", "cause"),
    [
        (2, {"filters": [{"id": "pickle"}]}, "pickle can run code"),
        (2, {"dtype": "|O", "filters": [{"id": "msgpack2"}]}, "Python objects"),
        (2, {"shape": [7]}, "'x' has length 7, and 6 elsewhere"),
        (3, {"codecs": ["bytes", {"name": "numcodecs.pickle"}]}, "pickle can run code"),
        (3, {"codecs": ["bytes", "mystery"]}, "mystery is unknown"),
        (3, {"data_type": "bfloat16"}, "'bfloat16' is unknown"),
        (3, {"chunk_grid": {"name": "rectilinear"}}, "not regular"),
        (3, {"storage_transformers": [{"name": "x"}]}, "storage transformers"),
        (3, {"extension": {"must_understand": True}}, "unknown field 'extension'"),
    ],
)
def test_what_cannot_be_represented_is_refused_or_skipped(tmp_path, version, fields, cause):
    xr.Dataset(dict.fromkeys("ab", ("x", VALUES[0, 0]))).to_zarr(tmp_path, zarr_format=version)
    edit(tmp_path / "b" / ("zarr.json" if version == 3 else ".zarray"), **fields)
    with pytest.raises(vr.ScanError, match=f"'b' cannot be represented.*{cause}"):
        vr.scan(tmp_path)
    refs = vr.scan(tmp_path, on_unsupported="skip")
    assert (list(refs.skipped), list(refs.to_xarray())) == (["b"], ["a"])


@pytest.mark.parametrize(
    ("index_codecs", "damage", "cause"),
    [
        (2, lambda data: data[:-9] + b"\7" + data[-8:], "checksum"),
        (2, lambda data: data[:10], "index alone takes"),
        (1, lambda data: data[:-2] + b"\7" + data[-1:], "points outside"),
    ],
)
def test_a_damaged_shard_is_refused(tmp_path, index_codecs, damage, cause):
    chain = [codecs.BytesCodec(), codecs.Crc32cCodec()][:index_codecs]
    serializer = codecs.ShardingCodec(chunk_shape=(2, 5, 6), index_codecs=chain)
    zarr.create_array(tmp_path, data=VALUES, chunks=VALUES.shape, serializer=serializer, compressors=None)
    np.testing.assert_array_equal(read(tmp_path), VALUES)
    (tmp_path / "c/0/0/0").write_bytes(damage((tmp_path / "c/0/0/0").read_bytes()))
    with pytest.raises(vr.ScanError, match=f"shard c/0/0/0 is damaged.*{cause}"):
        vr.scan(tmp_path)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """The files of a version 2 and of a sharded version 3 store."""
    folder = tmp_path_factory.mktemp("sound")
    dataset = mixed()[["packed", "note"]].drop_vars(["time", "height", "y"])
    for version, shards in ((2, {}), (3, {"shards": (4, 5, 6)})):
        encoding = {"packed": {"chunks": (2, 5, 6), "_FillValue": -1.0, **shards}}
        dataset.to_zarr(folder / str(version), zarr_format=version, consolidated=False, encoding=encoding)
    return folder, sorted(path for path in folder.rglob("*") if path.is_file())


def read_damaged(folder, path, data):
    """Anything but our own errors fails the test. Returns whether it was read."""
    original = path.read_bytes()
    path.write_bytes(data)
    try:
        with suppress(vr.VirtualRefError):
            refs = vr.scan(folder / path.relative_to(folder).parts[0])
            for array in refs.root.arrays.values():
                assert dataset_source(refs).read_context.reader.read(array, [slice(8)] * len(array.shape)).ndim == len(
                    array.dims
                )
            return True
        return False
    finally:
        path.write_bytes(original)


def test_cut_or_changed_bytes_give_only_our_errors(sound):
    folder, files = sound
    random, outcomes = np.random.default_rng(0), []
    for path in files * 30:
        data = bytearray(path.read_bytes())
        at = random.integers(len(data))
        data[at:] = b"" if random.random() < 0.2 else bytes([random.integers(256)]) + data[at + 1 :]
        outcomes.append(read_damaged(folder, path, data))
    assert 0 < sum(outcomes) < len(outcomes)


ODD = [None, True, -1, 0, 3, 2**40, 2**70, 1.5, float("inf"), "", "x", "|O", "<U0", "0x1", [], {}, [[]], [0], [None]]


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(value)


@settings(max_examples=10 * settings.default.max_examples)
@given(data=st.data())
def test_any_wrong_field_gives_only_our_errors(sound, data):
    folder, files = sound
    documents = [path for path in files if path.parent.parent != folder and "z" in path.name]
    path = data.draw(st.sampled_from(documents))
    document = json.loads(path.read_text())
    node, key = list(places(document))[data.draw(st.integers(0, len(list(places(document))) - 1))]
    node[key] = data.draw(st.sampled_from(ODD))
    read_damaged(folder, path, json.dumps(document).encode())


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_on_s3(bucket, s3, version):
    dataset = mixed()[["rain"]].drop_vars(["y", "height"])
    encoding = {"rain": {"chunks": (2, 5, 3)} | ({"shards": (2, 5, 6)} if version == 3 else {})}
    dataset.to_zarr(f"{bucket}/set/a.zarr", zarr_format=version, encoding=encoding, storage_options=s3)
    xr.testing.assert_equal(vr.combine(f"{bucket}/set/*.zarr", dim="time", storage_options=s3).to_xarray(), dataset)


@pytest.mark.parametrize(("grouped", "version"), [(False, 2), (False, 3), (True, 2), (True, 3)])
def test_a_set_of_samples_is_one_dataset_and_its_catalog_opens_without_them(tmp_path, grouped, version):
    paths = write_samples(tmp_path / "set", [5, 9, 2], grouped=grouped, zarr_format=version)
    group = "B03" if grouped else None
    oracle = padded(paths, group)
    xr.testing.assert_equal(combine_samples(paths[::-1]).to_xarray(group=group), oracle)
    vr.Catalog(tmp_path / "set.vref").append(tmp_path / "set", workers=1, **SETTINGS)
    (tmp_path / "set").rename(tmp_path / "away")
    opened = xr.open_dataset(tmp_path / "set.vref", engine="virtualref", group=group)
    np.testing.assert_array_equal(opened["time"], oracle["time"])
    (tmp_path / "away").rename(tmp_path / "set")
    xr.testing.assert_equal(opened, oracle)
