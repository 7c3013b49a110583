"""Reading Kerchunk's formats: against the data files, and against fsspec and zarr reading the same references."""

import base64
import copy
import gzip
import json
import warnings

import h5py
import numcodecs
import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
from fsspec.implementations.reference import LazyReferenceMapper
from hypothesis import given
from hypothesis import strategies as st

import virtualref as vr
from tests.support import stock
from tests.support.files import concatenated, forecast, opened, write
from tests.support.kerchunk import assert_same, combined, saved, series, single


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return series(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def _references(files):
    return combined(files)


@pytest.fixture
def references(_references):
    return copy.deepcopy(_references)


def array_refs(values, chunks, *, filters=(), compressor=None, order="C", fill=None, separator="."):
    """One inlined array, encoded by numcodecs."""
    document = {
        "zarr_format": 2,
        "shape": values.shape,
        "chunks": chunks,
        "dtype": values.dtype.str,
        "order": order,
        "fill_value": fill,
        "filters": [codec.get_config() for codec in filters] or None,
        "compressor": compressor and compressor.get_config(),
        "dimension_separator": separator,
    }
    refs = {
        ".zgroup": '{"zarr_format": 2}',
        "x/.zarray": json.dumps(document),
        "x/.zattrs": json.dumps({"_ARRAY_DIMENSIONS": list("abc"[: values.ndim])}),
    }
    for position in np.ndindex(*(-(-length // chunk) for length, chunk in zip(values.shape, chunks, strict=True))):
        part = values[tuple(slice(at * size, (at + 1) * size) for at, size in zip(position, chunks, strict=True))]
        data = np.pad(part, [(0, size - length) for size, length in zip(chunks, part.shape, strict=True)]).ravel(order)
        for codec in filter(None, (*filters, compressor)):
            data = codec.encode(data)
        refs["x/" + separator.join(map(str, position))] = "base64:" + base64.b64encode(bytes(data)).decode()
    return refs


@pytest.mark.parametrize("threshold", [0, 90, 500])
def test_single_and_combined_references_equal_the_files(files, threshold):
    assert_same(vr.load(single(files[0], threshold)).to_xarray(), opened(files[0]))
    assert_same(vr.load(combined(files, inline_threshold=threshold)).to_xarray(), concatenated(files))


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("refs.json", str.encode),
        ("refs.json", lambda text: text.encode("utf-8-sig")),
        ("refs.JSON", lambda text: text.encode("utf-16")),
        ("no_suffix", lambda text: f"\r\n  {text}".encode("utf-8-sig")),
        ("refs.json.gz", lambda text: gzip.compress(text.encode())),
        ("refs.json.zst", lambda text: pa.compress(text.encode(), "zstd", asbytes=True)),
    ],
)
def test_json_files_as_users_save_them(tmp_path, files, references, name, encode):
    (tmp_path / name).write_bytes(encode(json.dumps(references, indent=1)))
    assert_same(vr.load(tmp_path / name).to_xarray(), concatenated(files))


def test_version_0_with_metadata_as_objects(files, references):
    flat = {key: json.loads(value) if ".z" in key else value for key, value in references["refs"].items()}
    assert_same(vr.load(flat | {"remarks": "not a chunk"}).to_xarray(), concatenated(files))


def test_templates_are_substituted_and_the_input_is_left_alone(files, references):
    folder = files[0].rpartition("/")[0]
    templated = json.loads(json.dumps(references).replace(folder, "{{ root }}")) | {"templates": {"root": folder}}
    before = copy.deepcopy(templated)
    assert_same(vr.load(templated).to_xarray(), concatenated(files))
    assert templated == before


@pytest.mark.parametrize("url", ["{{ 6 * 7 }}", "{{u.__class__}}", "{{f(c='x')}}", "{{unknown}}", "{{f}}"])
def test_templates_are_never_evaluated(references, url):
    references["templates"] = {"u": "a", "f": "{{c}}"}
    references["refs"]["t2m/0.0.0.0"][0] = url
    with pytest.raises(vr.ScanError, match=r"'t2m/0\.0\.0\.0'.*never evaluated"):
        vr.load(references)


def test_generated_and_whole_file_references(tmp_path):
    values = np.arange(6, dtype="<i4")
    refs = {key: value for key, value in array_refs(values, (2,)).items() if ".z" in key}
    for number in range(3):
        (tmp_path / f"{number}.bin").write_bytes(values[2 * number : 2 * number + 2].tobytes())
    generator = {"key": "x/{{i}}", "url": "{{root}}/{{i}}.bin", "dimensions": {"i": {"stop": 3}}}
    document = {"version": 1, "templates": {"root": str(tmp_path)}, "gen": [generator], "refs": refs}
    np.testing.assert_array_equal(vr.load(document).to_xarray()["x"], values)
    generator.update(offset="{{i * 8}}", length="8")
    with pytest.raises(vr.ScanError, match=r"'gen'.*never evaluated"):
        vr.load(document)
    generator["dimensions"]["j"] = {"stop": 10**12}
    with pytest.raises(vr.ScanError, match="limit"):
        vr.load(document)


def test_metadata_may_itself_be_a_reference(tmp_path):
    refs = array_refs(np.arange(4.0), (2,))
    (tmp_path / "zarray").write_text(refs["x/.zarray"])
    refs["x/.zarray"] = [str(tmp_path / "zarray")]
    np.testing.assert_array_equal(vr.load(refs).to_xarray()["x"], np.arange(4.0))


@given(data=st.data())
def test_any_grid_and_codec_chain_reads_as_zarr_reads_it(data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    chunks = [data.draw(st.integers(1, 7)) for _ in shape]
    dtype = data.draw(st.sampled_from(["<i2", ">i4", "<f8"]))
    filters = data.draw(st.sampled_from([(), [numcodecs.Shuffle(np.dtype(dtype).itemsize)], [numcodecs.Zlib(1)]]))
    compressor = data.draw(st.sampled_from([None, numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.BZ2()]))
    options = {"order": data.draw(st.sampled_from("CF")), "separator": data.draw(st.sampled_from("./"))}
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    refs = array_refs(values, chunks, filters=filters, compressor=compressor, fill=-1, **options)
    for key in data.draw(st.sets(st.sampled_from([key for key in refs if ".z" not in key]))):
        del refs[key]
    xr.testing.assert_equal(vr.load(refs).to_xarray(), stock.open_dataset(refs))


@pytest.mark.parametrize("field", ["filters", "compressor"])
def test_the_pickle_codec_is_refused(field):
    refs = array_refs(np.arange(4), (2,))
    codec = {"id": "pickle", "protocol": 5}
    refs["x/.zarray"] = {**json.loads(refs["x/.zarray"]), field: [codec] if field == "filters" else codec}
    with pytest.raises(vr.ScanError, match=r"'x/\.zarray'.*pickle can run code"):
        vr.load(refs)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("t2m/0.0.0.0", value) for value in (["a", 1], ["a", -1, 4], ["a", "1", 4], ["a", 1.5, 4], [3, 0, 4], [])),
        *(("t2m/0.0.0.0", value) for value in (["a", 2**70, 4], None, 7, {"url": "a"}, "base64:!!", [None, 0, 4])),
        *((key, ["a", 0, 4]) for key in ("t2m/0.0", "t2m/9.0.0.0", "t2m/a.b.c.d", "t2m/-1.0.0.0", "other/0", "0.0")),
        *(("t2m/.zarray", value) for value in ("{", "[]", "{}", 3, '{"zarr_format": 2, "shape": "big"}')),
        ("t2m/.zattrs", "not JSON"),
        (".zattrs", "[1]"),
    ],
)
def test_a_malformed_reference_is_named(references, key, value):
    references["refs"][key] = value
    with pytest.raises(vr.ScanError) as caught:
        vr.load(references)
    assert repr(key) in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        ('{"version": 1, "refs": {".zgr', "cut short"),
        ("[1]", "holds a list"),
        ('{"version": 2, "refs": {}}', "'version'"),
        ('{"version": 1, "refs": []}', "'refs'"),
        ('{"name": "a setting"}', "not Kerchunk references"),
    ],
)
def test_other_json_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(vr.ScanError, match=rf"bad\.json.*{cause}"):
        vr.load(tmp_path / "bad.json")


@pytest.mark.parametrize("threshold", [0, 90])
def test_parquet_written_by_kerchunk(tmp_path, files, threshold):
    from kerchunk.df import refs_to_dataframe

    references = combined(files, inline_threshold=threshold)
    for key in [key for key in references["refs"] if key.startswith("t2m/1.")]:  # some records are never written
        del references["refs"][key]
    refs_to_dataframe(references, str(tmp_path / "refs"), record_size=5)
    assert_same(vr.load(tmp_path / "refs").to_xarray(), stock.open_dataset(references))
    assert_same(vr.load(LazyReferenceMapper(str(tmp_path / "refs"))).to_xarray(), stock.open_dataset(references))
    (tmp_path / "refs/t2m/refs.0.parq").write_bytes(b"PAR1 and no more")
    with pytest.raises(vr.ScanError, match=r"t2m/refs\.0\.parq"):
        vr.load(tmp_path / "refs")


@pytest.mark.parametrize("form", ["dict", "json", "parquet", "v3"])
@pytest.mark.parametrize("loadable", [[], ["release", "step", "lat", "lon"]])
def test_references_written_by_virtualizarr(tmp_path, form, loadable):
    virtualizarr = pytest.importorskip("virtualizarr")
    from obstore.store import LocalStore
    from virtualizarr.parsers import HDFParser
    from virtualizarr.registry import ObjectStoreRegistry

    packing = {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -999}
    dataset = forecast([0, 1], variables=["t2m", "u10"])
    paths = [write(dataset.isel(release=[n]), tmp_path / f"{n}.nc", chunks=(1, 2, 3, 4), **packing) for n in range(2)]
    options = {"parser": HDFParser(), "registry": ObjectStoreRegistry({"file://": LocalStore()})}
    with warnings.catch_warnings(action="ignore"):
        parts = [
            virtualizarr.open_virtual_dataset(f"file://{p}", loadable_variables=loadable, **options) for p in paths
        ]
        virtual = xr.concat(parts, "release", coords="minimal", compat="override", join="override")
        target = {"json": tmp_path / "refs.json", "parquet": tmp_path / "refs.parquet"}.get(form)
        keywords = {"format": "dict", "zarr_format": 3} if form == "v3" else {"format": form}
        references = virtual.vz.to_kerchunk(target and str(target), **keywords)
    xr.testing.assert_equal(vr.load(target or references).to_xarray(), concatenated(paths))
    xr.testing.assert_equal(vr.combine(target or references, dim="release").to_xarray(), concatenated(paths))


def test_groups_strings_scalars_and_nameless_dimensions(tmp_path):
    path = tmp_path / "tree.nc"
    inner = xr.Dataset({"v": ("x", [1.5, 2.5]), "one": 3.5}, {"x": [1, 2], "name": ("x", ["a", "héé"])})
    inner.to_netcdf(path, group="a/b")
    xr.testing.assert_equal(vr.load(single(path)).to_xarray(group="a/b"), inner)
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["short"], file["long"] = np.arange(1.0, 4), np.arange(1.0, 16).reshape(5, 3)
    plain = vr.load(single(tmp_path / "plain.h5")).to_xarray()
    np.testing.assert_array_equal(plain["short"], np.arange(1.0, 4))
    np.testing.assert_array_equal(plain["long"], np.arange(1.0, 16).reshape(5, 3))


def test_references_to_netcdf3(tmp_path):
    from kerchunk.netCDF3 import NetCDF3ToZarr

    path = write(forecast(0), tmp_path / "classic.nc", format="NETCDF3_64BIT")
    references = saved(NetCDF3ToZarr(path, inline_threshold=0).translate(), tmp_path / "classic.json")
    xr.testing.assert_equal(vr.load(references).to_xarray(), opened(path))
