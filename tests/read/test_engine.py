"""Any selection of any layout equals numpy's, and touches only the bytes under it."""

import os
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import virtualref as vr
from tests.support.files import concatenated, forecast, release_file, write
from tests.support.selections import selections
from virtualref.read.cache import SHARED_CACHE


@st.composite
def stored_arrays(draw):
    longest = draw(st.sampled_from([7, 60]))  # the longer reach the paths for large and for unfiltered chunks
    shape = draw(st.lists(st.integers(1, longest), min_size=1, max_size=3).map(tuple))
    options = {"dtype": draw(st.sampled_from(["u1", ">i2", "f4", ">f8", "c16", "S3"]))}
    if draw(st.integers(0, 3)):
        options["chunks"] = tuple(draw(st.integers(max(length // 6, 1), length + 2)) for length in shape)
        options |= {
            "maxshape": (None,) * len(shape),
            "shuffle": draw(st.booleans()),
            "compression": draw(st.sampled_from([None, 1])),
        }
    written = tuple(slice(draw(st.sampled_from([0, 0, length // 2])), None) for length in shape)
    return shape, options, written


@given(case=stored_arrays(), data=st.data())
@settings(max_examples=150)
def test_any_selection_matches_h5py(tmp_path_factory, case, data):
    (shape, options, written), path = case, tmp_path_factory.mktemp("case") / "source.h5"
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", shape, fillvalue=np.array(9).astype(options["dtype"])[()], **options)
        dataset[written] = np.random.default_rng(0).integers(0, 250, shape)[written].astype(options["dtype"])
        values = dataset[...]
    ours = vr.scan(path).to_xarray(decode_cf=False, cache=False)["x"]
    expected = xr.DataArray(values, dims=ours.dims)
    for _ in range(4):
        key = data.draw(selections(expected.sizes))
        xr.testing.assert_equal(ours.isel(key), expected.isel(key))


@given(data=st.data())
@pytest.mark.filterwarnings("ignore:The specified chunks separate")
def test_any_selection_across_files_matches_xarray(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("archive")
    releases = np.array(data.draw(st.permutations(range(8))) if data.draw(st.booleans()) else range(8))
    cuts = sorted(data.draw(st.sets(st.integers(1, 7), max_size=4)))
    chunks = st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 5), st.integers(1, 6))
    paths = [release_file(folder, part, chunks=data.draw(chunks)) for part in np.split(releases, cuts)]
    expected = concatenated(paths)["t2m"]
    references = vr.combine(data.draw(st.permutations(paths)))
    for _ in range(4):
        key = data.draw(selections(expected.sizes))
        xr.testing.assert_identical(references.to_xarray()["t2m"].isel(key), expected.isel(key))
    by_dask = references.to_xarray(chunks={"step": -1, "lat": -1, "lon": -1})
    xr.testing.assert_identical(by_dask["t2m"], expected)


def damage_chunk(path, name, corner):
    """Overwrite the middle of a chunk, and keep the file's stamp, as rotting storage would."""
    status = os.stat(path)
    with h5py.File(path) as file:
        chunk = file[name].id.get_chunk_info_by_coord(corner)
    with open(path, "r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"\xa5\x5a\xa5")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("encoding", [{}, {"zlib": False, "fletcher32": True}])
def test_only_the_chunks_under_a_selection_are_decoded(tmp_path, encoding):
    expected = forecast(0, shape=(4, 6, 6))["t2m"]
    path = write(expected.to_dataset(), tmp_path / "a.nc", chunks=(1, 4, 2, 2), **encoding)
    damage_chunk(path, "t2m", (0, 0, 2, 2))
    ours = vr.scan(path).to_xarray()["t2m"]
    points = {"lat": xr.DataArray([0, 2, 5], dims="point"), "lon": xr.DataArray([2, 0, 3], dims="point")}
    for key in [{"lat": slice(4, None)}, {"lat": [0, 5]}, {"lon": slice(None, None, 4)}, points]:
        xr.testing.assert_equal(ours.isel(key), expected.isel(key))
    with pytest.raises(vr.ReadError, match=r"'t2m' from .*a\.nc"):
        ours.load()


@pytest.mark.parametrize("nbytes", [12, 20, 50_000_000])
def test_a_chunk_of_the_wrong_size_is_an_error(tmp_path, nbytes):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (4,), "i4", compression="gzip").id.write_direct_chunk(
            (0,), zlib.compress(bytes(nbytes))
        )
    with pytest.raises(vr.ReadError, match=r"'x' from .*a\.h5"):
        vr.scan(tmp_path / "a.h5").to_xarray().load()


def test_a_missing_source_is_an_error_only_where_it_is_read(tmp_path):
    paths = [release_file(tmp_path, release) for release in range(2)]
    references, expected = vr.combine(paths), concatenated(paths)
    os.unlink(paths[0])
    xr.testing.assert_identical(references.to_xarray().isel(release=1), expected.isel(release=1))
    with pytest.raises(vr.ReadError, match=r"'t2m' from .*fc_000\.nc: it does not exist"):
        references.to_xarray().load()


@pytest.mark.parametrize("chunks", [None, (100, 200, 100)])
def test_a_slice_of_an_uncompressed_array_reads_only_its_bytes(tmp_path, http, chunks):
    values = np.arange(4_000_000, dtype="f4").reshape(200, 200, 100)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=chunks)
    ours = vr.scan(f"{http.url}/a.h5").to_xarray()["x"]
    for key in [np.s_[150], np.s_[:, 7], np.s_[3, 4, 5], np.s_[[0, 199], 10:20]]:
        http.requests.clear()
        np.testing.assert_array_equal(ours[key], values[key])
        assert sum(size for _, _, size in http.requests) == values[key].nbytes


def test_neighbouring_chunks_come_in_one_request(tmp_path, http):
    path = release_file(tmp_path, 0, chunks=(1, 1, 2, 2))
    ours = vr.scan(f"{http.url}/fc_000.nc").to_xarray()
    http.requests.clear()
    xr.testing.assert_identical(ours.load(), concatenated([path]))
    assert len(http.requests) == 1


def test_a_large_chunk_is_kept_for_a_few_values_from_its_second_use(tmp_path):
    values = np.arange(2**19, dtype="f4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=values.shape, compression=1)
    ours = vr.scan(tmp_path / "a.h5").to_xarray()["x"]
    SHARED_CACHE.reset()
    for at, is_kept in enumerate([False, True, True]):
        assert ours[at].values == values[at]
        assert (values.nbytes < SHARED_CACHE.nbytes < 2 * values.nbytes) == is_kept


def test_concurrent_reads_of_one_chunk_fetch_it_once(tmp_path, http):
    expected = concatenated([release_file(tmp_path, 0, chunks=(1, 4, 5, 6))])["t2m"]
    ours = vr.scan(f"{http.url}/fc_000.nc").to_xarray()["t2m"]
    http.requests.clear()
    http.latency = 0.05
    with ThreadPoolExecutor(6) as pool:
        columns = list(pool.map(lambda lon: ours[..., lon].values, range(6)))
    np.testing.assert_array_equal(np.stack(columns, axis=-1), expected)
    assert [method for method, _, _ in http.requests].count("GET") == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_and_unpickled_readers_read_correctly(tmp_path):
    paths = [release_file(tmp_path, release, shape=(8, 60, 60), chunks=(1, 4, 60, 60)) for release in range(2)]
    vr.Catalog(tmp_path / "catalog").append(paths)
    ours, expected = vr.load(tmp_path / "catalog").to_xarray(cache=False), concatenated(paths)
    xr.testing.assert_identical(ours.compute(), expected)  # so that the parent's threads exist
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if ours.compute().identical(expected) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    xr.testing.assert_identical(pickle.loads(pickle.dumps(ours)), expected)
