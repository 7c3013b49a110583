"""`virtualref.compat`, option by option against the installed Kerchunk."""

import inspect
import io
import json
import re

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
from fsspec.implementations.reference import LazyReferenceMapper

import virtualref as vr
from tests.support import stock
from tests.support.files import concatenated, forecast, write
from tests.support.kerchunk import STATIC, assert_same, multi, saved, series, single
from virtualref.compat import MultiZarrToZarr, SingleHdf5ToZarr, drop
from virtualref.errors import UsageError

USUAL = {"concat_dims": "release", "identical_dims": STATIC}


def ours(paths, inline_threshold=0):
    return [SingleHdf5ToZarr(path, inline_threshold=inline_threshold).translate() for path in paths]


def ranges(references):
    return {key: value for key, value in references["refs"].items() if key[:4] == "t2m/" and isinstance(value, list)}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return series(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Kerchunk's references to files that lack the dimension, and say in several ways where they belong."""
    folder, paths = tmp_path_factory.mktemp("runs"), []
    for number, n in enumerate((1, 0, 2)):
        dataset = forecast(n).isel(release=0, drop=True).assign_attrs(cycle=10 + n, name=f"run {n}")
        dataset["t2m"].attrs["level"] = n + 0.5
        dataset["issued"] = ("one", [6 * n + 6], {"units": "hours since 2024-01-01"})
        paths.append(saved(single(write(dataset, folder / f"{n}.nc")), folder / f"run_{number + 1}.json"))
    return paths


def test_the_signatures_are_kerchunks():
    from kerchunk import combine, hdf

    def shape(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    for mine, theirs in ((SingleHdf5ToZarr, hdf.SingleHdf5ToZarr), (MultiZarrToZarr, combine.MultiZarrToZarr)):
        assert (shape(mine), shape(mine.translate)) == (shape(theirs), shape(theirs.translate))
    assert shape(MultiZarrToZarr.append) == shape(combine.MultiZarrToZarr.append)


@pytest.mark.parametrize("threshold", [0, 75, 500])
def test_one_file_has_kerchunks_byte_ranges(files, threshold):
    (found,), expected = ours(files[:1], threshold), single(files[0], threshold)
    assert ranges(found) == ranges(expected)
    assert_same(stock.open_dataset(json.loads(json.dumps(found))), stock.open_dataset(expected))


def test_open_files_are_read_and_not_their_urls(files):
    expected = ours(files[:1], 75)[0]["refs"]
    with open(files[0], "rb") as plain, fsspec.open(files[0]) as wrapped, h5py.File(files[0]) as h5:
        for given, url in ((plain, None), (wrapped, files[0]), (h5, files[0])):
            assert SingleHdf5ToZarr(given, url, inline_threshold=75).translate()["refs"] == expected
        plain.seek(0)
        copy = io.BytesIO(plain.read())
    found = SingleHdf5ToZarr(copy, "memory://not/here.nc", inline_threshold=75).translate()["refs"]
    assert json.loads(json.dumps(found).replace("memory://not/here.nc", files[0])) == expected
    with pytest.raises(UsageError, match="url="):
        SingleHdf5ToZarr(copy)


def test_an_h5py_group_keeps_its_path(tmp_path):
    forecast(0).to_netcdf(tmp_path / "a.nc", group="a/b")
    with h5py.File(tmp_path / "a.nc") as file:
        found = SingleHdf5ToZarr(file["a/b"], str(tmp_path / "a.nc")).translate()
    xr.testing.assert_equal(vr.load(found).to_xarray(group="a/b"), forecast(0))


def test_spec_out_and_error(tmp_path, files):
    out = {}
    assert SingleHdf5ToZarr(files[0], spec=0, out=out, inline_threshold=0).translate() == out == ours(files)[0]["refs"]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("packed", data=np.arange(500), compression="lzf")
        file.create_dataset("away", (4,), "i4", external=[(tmp_path / "raw", 0, 16)])
    with pytest.warns(UserWarning, match="'away'.*external storage"):
        found = stock.open_dataset(SingleHdf5ToZarr(path).translate())
    np.testing.assert_array_equal(found["packed"], np.arange(500))
    with pytest.raises(vr.ScanError, match="'away'"):
        SingleHdf5ToZarr(path, error="raise").translate()
    with pytest.raises(UsageError, match="unsupported_inline_threshold"):
        SingleHdf5ToZarr(path, error="ignore", unsupported_inline_threshold=10**6).translate()


@pytest.mark.parametrize("option", [{"error": "pdb"}, {"vlen_encode": "null"}, {"vlen_encode": "leave"}, {"spec": 2}])
def test_what_cannot_be_honoured_raises(files, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        SingleHdf5ToZarr(files[0], **option)


def renamed(refs):
    refs["t2m/.zattrs"] = json.dumps({**json.loads(refs["t2m/.zattrs"]), "note": "<edited>"})
    return refs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"inline_threshold": 0},
        {"inline_threshold": 75},
        {"identical_dims": []},
        {"coo_map": {"release": "cf:release"}},
        {"coo_map": {"member": 4}, "concat_dims": ["member", "release"]},
        {"preprocess": renamed},
        {"preprocess": drop("lat"), "identical_dims": []},
        {"postprocess": renamed},
        {"out": {}},
    ],
    ids=lambda options: " ".join(options),
)
def test_files_with_the_dimension(files, options):
    inputs = ours(files[::-1])
    found = MultiZarrToZarr(inputs, **USUAL | options).translate()
    assert inputs == ours(files[::-1]) and options.get("out", found["refs"]) == found["refs"]
    expected = multi(inputs, **USUAL | options | {"out": None})
    assert ranges(found) == ranges(expected)
    assert_same(stock.open_dataset(found), stock.open_dataset(expected))


@pytest.mark.parametrize(
    "options",
    [
        *({"coo_map": {"run": s}} for s in ("INDEX", "attr:cycle", "attr:name", "vattr:t2m:level", [5, 3, 4])),
        *({"coo_map": {"run": s}} for s in ("data:issued", "cf:issued", re.compile(r"run_(\d)"), re.compile(r"n_\d"))),
        {"coo_map": {"run": lambda index, z, var, fn: z.attrs["cycle"] + z["issued"][0] + len(var) + int(fn[-6])}},
        {"coo_map": {"run": re.compile(r"run_(\d)")}, "coo_dtypes": {"run": "i4"}},
        {"coo_map": {"run": ["2024-01-02", "2024-01-01", "2024-01-03"]}, "coo_dtypes": {"run": "M8[ns]"}},
        {"coo_map": {"run": "cf:issued"}, "coo_dtypes": {"run": "M8[ns]"}},
        {"coo_map": {"run": [1, 2, 1], "member": [1, 1, 2]}, "identical_dims": ["issued"]},
        {"coo_map": {"run": "INDEX", "var": "temperature"}, "identical_dims": ["issued"]},
    ],
    ids=lambda options: re.sub(" at 0x[0-9a-f]+", "", str(options)),
)
def test_every_selector(runs, options):
    found = stock.open_dataset(MultiZarrToZarr(runs, **options).translate())
    expected = stock.open_dataset(multi(runs, **options))
    unchecked = options.get("identical_dims", [])  # which input counts as the first differs
    xr.testing.assert_equal(found.drop_vars(unchecked), expected.drop_vars(unchecked))


def test_each_input_keeps_its_own_name_in_any_order(runs):
    options = {"coo_map": {"run": re.compile(r"run_(\d)")}}
    found = MultiZarrToZarr(runs[::-1], **options).translate()
    xr.testing.assert_equal(stock.open_dataset(found), stock.open_dataset(multi(runs, **options)))


@pytest.mark.parametrize("threshold", [0, 75, 200, 500])
@pytest.mark.parametrize("maker", [ours, lambda paths, threshold: [single(path, threshold) for path in paths]])
def test_a_chunk_mismatch_gives_references_that_open(tmp_path, files, maker, threshold):
    paths = files + series(tmp_path, [3], chunks=(1, 4, 5, 6))
    inputs = maker(paths, threshold)
    with pytest.raises(ValueError, match="chunk size mismatch"):
        multi(inputs, **USUAL)
    found = MultiZarrToZarr(inputs, **USUAL).translate(tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == found
    xr.testing.assert_equal(stock.open_dataset(found), concatenated(paths))


@pytest.mark.parametrize(
    "drift",
    [{"release_units": "days since 2023-01-01"}, {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -1}],
    ids=lambda options: " ".join(options),
)
def test_right_where_kerchunk_is_silently_wrong(tmp_path, drift):
    paths = [write(forecast(0), tmp_path / "0.nc"), write(forecast(1), tmp_path / "1.nc", **drift)]
    found = MultiZarrToZarr(ours(paths), **USUAL, inline_threshold=0).translate()
    xr.testing.assert_equal(stock.open_dataset(found), concatenated(paths))


def test_refused_where_kerchunk_is_silently_wrong(tmp_path, files):
    moved = write(forecast(5).assign_coords(lat=np.arange(5.0)), tmp_path / "moved.nc")
    with pytest.raises(vr.CombineError, match="'lat'"):
        MultiZarrToZarr(ours([files[0], moved]), concat_dims="release").translate()
    with pytest.raises(vr.CombineError, match="already holds"):
        MultiZarrToZarr(ours([files[0], write(forecast(0, seed=1), tmp_path / "again.nc")]), **USUAL).translate()
    with pytest.raises(vr.CombineError, match="no 'nothing'"):
        MultiZarrToZarr(ours(files), coo_map={"release": "attr:nothing"}).translate()


@pytest.mark.parametrize("form", ["dict", "json", "parquet", "mapper"])
def test_append(tmp_path, files, form):
    new, folder = series(tmp_path, [3], chunks=(1, 4, 5, 6)), str(tmp_path / "refs.parquet")
    out = LazyReferenceMapper.create(folder, record_size=5) if form in ("parquet", "mapper") else None
    original = MultiZarrToZarr(ours(files), **USUAL, inline_threshold=0, out=out).translate()
    original = saved(original, tmp_path / "old.json") if form == "json" else folder if form == "parquet" else original
    assert_same(
        stock.open_dataset(original if out is None else folder, options={"remote_protocol": "file"}),
        concatenated(files),
    )
    found = MultiZarrToZarr.append(ours(new), original, **USUAL).translate()
    assert_same(vr.load(found).to_xarray(), concatenated(files + new))
    assert_same(stock.open_dataset(folder if out is not None else found), concatenated(files + new))


def test_remote_and_target_options(files, s3, bucket):
    import s3fs

    filesystem, inputs = s3fs.S3FileSystem(**s3), []
    for n, path in enumerate(files):
        filesystem.put(path, f"{bucket}/{n}.nc")
        references = SingleHdf5ToZarr(f"{bucket}/{n}.nc", storage_options=s3, inline_threshold=0).translate()
        filesystem.pipe(f"{bucket}/{n}.json", json.dumps(references).replace("s3://", "").encode())
        inputs.append(f"{bucket}/{n}.json")
    options = {"remote_protocol": "s3", "remote_options": s3, "target_options": s3, "inline_threshold": 75}
    MultiZarrToZarr(inputs, **USUAL, **options).translate(f"{bucket}/all.json", s3)
    assert_same(vr.load(f"{bucket}/all.json", storage_options=s3).to_xarray(), concatenated(files))
