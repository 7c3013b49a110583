"""The store and the copy both equal `to_xarray()`, whatever changes from file to file."""

import json
import warnings

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import virtualref as vr
from tests.support.files import CORPUS, concatenated, forecast, needs_corpus, release_file, write
from virtualref.errors import UsageError


@pytest.fixture(params=["store", "copy"])
def as_zarr(request, tmp_path):
    def make(references, chunks=None):
        if request.param == "store":
            return references.to_store(chunks=chunks)
        shards = {dim: 2 * length if length > 0 else length for dim, length in (chunks or {}).items()}
        references.materialize(tmp_path / "copy.zarr", chunks=chunks, shards=shards)
        return tmp_path / "copy.zarr"

    return make


def assert_same(store, references, group=None, **keywords):
    with warnings.catch_warnings(action="ignore"):
        expected = references.to_xarray(group=group, **keywords).load()
        found = xr.open_zarr(store, group=group, chunks=None, **keywords).load()
    xr.testing.assert_equal(found, expected)
    assert found.attrs.keys() == expected.attrs.keys()
    for name, variable in expected.variables.items():
        assert variable.dtype.kind in "OU" or found[name].dtype == variable.dtype, name


def pair(folder, first, second, one=None, two=None, **settings):
    paths = [write(first, folder / "a.nc", **(one or {})), write(second, folder / "b.nc", **(two or {}))]
    return vr.combine(paths, **settings)


def packing(scale, kind):
    return {"dtype": "i2", "scale_factor": kind(scale), "add_offset": kind(100.1), "_FillValue": -999}


def with_labels(release, labels, **encoding):
    dataset = forecast(release).assign(label=(("release", "step"), np.array([labels])))
    dataset["label"].encoding = encoding
    return dataset


def with_valid_time(release):
    dataset = forecast(release)
    return dataset.assign(issued=dataset["release"] + dataset["step"] * np.timedelta64(1, "h"))


def in_calendar(release, calendar):
    time = ("release", [release * 30.5], {"units": f"days since {1000 + release}-01-01", "calendar": calendar})
    return forecast(release).assign_coords(release=time)


def masked(dataset):
    return dataset.where(dataset["t2m"] > 40)


DRIFTS = {
    "chunks": lambda f: pair(f, forecast([0, 1, 2]), forecast(3), {"chunks": (2, 2, 3, 4)}, {"chunks": (4, 3, 2, 5)}),
    "netcdf3": lambda f: pair(f, forecast(0), forecast([1, 2]), {"format": "NETCDF3_CLASSIC"}),
    "packing changes": lambda f: pair(f, forecast(0), forecast(1), packing(0.01, float), packing(0.03, np.float32)),
    "packed in float32": lambda f: pair(f, masked(forecast(0)), forecast(1), *[packing(0.01, np.float32)] * 2),
    "packed in float64": lambda f: pair(f, masked(forecast(0)), forecast(1), *[packing(0.01, float)] * 2),
    "variable appears": lambda f: pair(f, forecast(0), forecast(1, variables=("t2m", "wind"))),
    "integers get gaps": lambda f: pair(f, forecast(0, variables=("t2m", "n")).astype("i2"), forecast(1)),
    "times get gaps": lambda f: pair(f, forecast(0), with_valid_time(1)),
    "flipped": lambda f: pair(
        f, forecast(0), forecast(1).isel(lat=slice(None, None, -1)), {}, {"chunks": (1, 3, 2, 4)}
    ),
    "transposed": lambda f: pair(f, forecast(0), forecast(1).transpose("release", "lon", "step", "lat")),
    "ragged": lambda f: pair(f, forecast(0), forecast(1, shape=(7, 5, 6)), ragged=["step"]),
    "scalars": lambda f: pair(f, *(forecast(n).assign(height=2.5, crs=np.int32(0), model="ifs") for n in (0, 1))),
    "strings": lambda f: pair(f, with_labels(0, ["", "é", "a", "bc"]), with_labels(1, ["long one", "x", "", "雨"])),
    "strings get gaps": lambda f: pair(f, forecast(0), with_labels(1, ["long one", "x", "", "雨"])),
    "characters": lambda f: pair(f, *(with_labels(n, [b"ab", b"", b"c", b"def"], dtype="S1") for n in (0, 1))),
    "characters widen": lambda f: pair(f, *(with_labels(n, [b"a" * (n + 2), b"", b"c", b"d"]) for n in (0, 1))),
    "360 days": lambda f: pair(f, in_calendar(0, "360_day"), in_calendar(1, "360_day")),
    "booleans": lambda f: pair(f, forecast(0) > 100, forecast(1) > 100),
    "empty": lambda f: pair(f, *(forecast(n).assign(none=(("release", "no"), np.empty((1, 0)))) for n in (0, 1))),
}


@pytest.mark.parametrize("drift", DRIFTS)
def test_every_drift_equals_the_engine(drift, as_zarr, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        references = DRIFTS[drift](tmp_path)
    assert_same(as_zarr(references, {"release": 2, "step": 3, "lat": 2, "lon": -1}), references)


def test_default_arguments_give_no_warning_and_all_attributes(as_zarr, tmp_path):
    paths = [write(forecast(n).assign_attrs(title="<b>é</b>"), tmp_path / f"{n}.nc") for n in range(3)]
    store = as_zarr(vr.combine(paths), {"lat": 2})
    with warnings.catch_warnings(action="error"):
        xr.testing.assert_identical(xr.open_zarr(store).load(), concatenated(paths))
        xr.testing.assert_identical(xr.open_zarr(store, consolidated=False).load(), concatenated(paths))


def test_packed_values_stay_packed_where_json_keeps_their_type(as_zarr, tmp_path):
    references = DRIFTS["packed in float64"](tmp_path)
    store = as_zarr(references)
    assert zarr.open_group(store, mode="r")["t2m"].dtype == "i2"
    assert_same(store, references, decode_cf=False)


def test_groups(as_zarr, tmp_path):
    for n in range(2):
        tree = {"/": forecast(n), "/a": forecast(n, seed=1), "/a/c": forecast(n, seed=2), "/b": forecast(n, seed=3)}
        tree["/b/c"] = forecast(n, seed=4)
        for group, dataset in tree.items():
            dataset.assign_attrs(at=group).to_netcdf(
                tmp_path / f"{n}.nc", group=group, mode="w" if group == "/" else "a"
            )
    references = vr.combine(tmp_path / "*.nc")
    store = as_zarr(references, {"lat": 2})
    for group in tree:
        assert_same(store, references, group)
    for consolidated in (True, False):
        members = zarr.open_group(store, mode="r", use_consolidated=consolidated).members(max_depth=None)
        assert {f"/{path}" for path, node in members if isinstance(node, zarr.Group)} == set(tree) - {"/"}


@pytest.mark.parametrize("kind", ["dates", "bytes"])
def test_gaps_that_xarray_cannot_read_from_zarr_are_refused(kind, as_zarr, tmp_path):
    dates = forecast(1).assign(label=("release", [3.0], {"units": "days since 2000-01-01", "calendar": "360_day"}))
    second = dates if kind == "dates" else with_labels(1, [b"a", b"b", b"c", b"d"])
    with pytest.raises(vr.ExportError, match=r"drop_variables=\['label'\]"):
        as_zarr(pair(tmp_path, forecast(0), second))


@pytest.mark.parametrize("name", ["..", "zarr.json", "a\\b"])
def test_names_that_zarr_cannot_hold_are_refused(name, as_zarr, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[name] = np.arange(3)
    with pytest.raises(vr.ExportError, match="cannot hold anything named"):
        as_zarr(vr.scan(tmp_path / "a.h5"))
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


def test_a_misspelt_dimension_lists_the_right_ones(as_zarr, tmp_path):
    with pytest.raises(UsageError, match=r"'latitude'.*'release', 'step', 'lat', 'lon'"):
        as_zarr(vr.scan(release_file(tmp_path, 0)), {"latitude": 2})


@pytest.mark.parametrize("chunks", [{"lat": 0}, {"lat": -2}, {"lat": 1.5}, {"lat": True}, {"lat": "2"}, "auto", 4])
def test_lengths_are_checked(chunks, tmp_path):
    references = vr.scan(release_file(tmp_path, 0))
    with pytest.raises(UsageError, match="chunks"):
        references.to_store(chunks=chunks)
    with pytest.raises(UsageError, match="shards"):
        references.materialize(tmp_path / "copy.zarr", shards=chunks)


def test_an_unlimited_dimension_without_records(as_zarr, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", ("time",))
        file.createVariable("x", "f4", ("time",))
    references = vr.scan(tmp_path / "a.nc")
    assert_same(as_zarr(references, {"time": -1}), references)


@pytest.fixture(scope="module")
def drifting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drifting")
    layouts = [([0, 1, 2], (2, 3, 2, 4)), ([3], (1, 4, 5, 1)), ([4, 5], None), ([6], (3, 1, 3, 6))]
    paths = [release_file(folder, releases, chunks=chunks) for releases, chunks in layouts]
    return vr.combine(paths), concatenated(paths)["t2m"].values


LENGTHS = st.dictionaries(st.sampled_from(["release", "step", "lat", "lon"]), st.sampled_from([-1, 2, 3, 4, 8]))


@given(chunks=LENGTHS)
def test_any_chunks_of_the_store(drifting, chunks):
    references, expected = drifting
    found = zarr.open_array(references.to_store(chunks=chunks), path="t2m", mode="r")
    asked = [chunks.get(dim, n) for dim, n in zip(found.metadata.dimension_names, (2, 3, 2, 4), strict=True)]
    assert found.chunks == tuple(end if n < 0 else min(n, end) for n, end in zip(asked, expected.shape, strict=True))
    np.testing.assert_array_equal(found[:], expected, strict=True)


@given(
    chunks=st.tuples(*[st.integers(2, 5)] * 4),
    factors=st.tuples(*[st.integers(1, 3)] * 4),
    max_memory=st.sampled_from([80_000, 200_000, "1GB"]),
)
def test_any_chunks_and_shards_of_the_copy(drifting, chunks, factors, max_memory):
    references, expected = drifting
    dims, shards = ("release", "step", "lat", "lon"), tuple(np.multiply(chunks, factors).tolist())
    layout = {"chunks": dict(zip(dims, chunks, strict=True)), "shards": dict(zip(dims, shards, strict=True))}
    references.materialize(
        "memory://any/copy.zarr", **layout, max_memory=max_memory * (1 if max_memory == "1GB" else 4)
    )
    found = zarr.open_array(zarr.storage.FsspecStore.from_url("memory://any/copy.zarr/t2m", read_only=True), mode="r")
    assert (found.chunks, found.shards) == (chunks, shards)
    np.testing.assert_array_equal(found[:], expected, strict=True)


SERIES = json.loads((CORPUS / "series/series.json").read_text()) if CORPUS.is_dir() else []


@needs_corpus
@pytest.mark.parametrize("series", SERIES, ids=lambda series: series["name"])
def test_real_series(series, as_zarr):
    paths = [CORPUS / "series" / series["name"] / name for name in series["files"]]
    references = vr.combine(paths, dim=series["dim"], label="index")
    assert_same(as_zarr(references, {series["dim"]: 100}), references)


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        "geocat-datafiles/era5_1995-07-14T12.nc",
        "glmtools/OR_GLM-L2-GLMM1-M3_G16_s20181830433000_e20181830434000_c20191931535550.nc",
        "iris-sample-data/rotated_pole.nc",
        "netcdf4-python/20171025_2056.Cloud_Top_Height.nc",
    ],
)
def test_real_files(name, as_zarr):
    references = vr.scan(CORPUS / "files" / name)
    assert_same(as_zarr(references), references)
