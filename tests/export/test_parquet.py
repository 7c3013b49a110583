import json
import tracemalloc

import h5py
import numpy as np
import pytest
import xarray as xr
from fsspec.implementations.reference import LazyReferenceMapper

import virtualref as vr
from tests.support import stock
from tests.support.errors import raises
from tests.support.files import concatenated, forecast, release_file, write
from virtualref.errors import UsageError
from virtualref.export import parquet
from virtualref.storage import local


@pytest.fixture
def paths(tmp_path):
    return [release_file(tmp_path / "in", release) for release in range(3)]


@pytest.mark.parametrize(("chunks", "record_size"), [("native", 5), ("native", 100_000), ("file", 2)])
def test_fsspec_and_kerchunk_read_it(tmp_path, paths, chunks, record_size):
    vr.combine(paths).to_parquet(tmp_path / "refs.parq", chunks=chunks, record_size=record_size)
    xr.testing.assert_identical(stock.open_dataset(tmp_path / "refs.parq"), concatenated(paths))
    xr.testing.assert_identical(xr.load_dataset(str(tmp_path / "refs.parq"), engine="kerchunk"), concatenated(paths))


@pytest.mark.parametrize("dims", [("release", "step", "lat", "lon"), ("step", "lat", "release", "lon")])
def test_it_holds_the_references_of_the_dict(tmp_path, monkeypatch, dims):
    monkeypatch.setattr(parquet, "_ROWS_AT_ONCE", 7)
    paths = [write(forecast(n).transpose(*dims), tmp_path / f"{n}.nc", chunks=(1, 2, 1, 4)) for n in range(3)]
    references = vr.combine(paths)
    references.to_parquet(tmp_path / "refs.parq", record_size=7)
    lazy = LazyReferenceMapper(str(tmp_path / "refs.parq"))
    ranges = {key: value for key, value in references.to_dict()["refs"].items() if isinstance(value, list)}
    assert len(ranges) >= 60
    assert {key: list(lazy[key]) for key in ranges} == ranges


def test_a_record_of_many_pages(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (50_000,), "i4", chunks=(1,))[::7001] = np.arange(1, 9)
    vr.scan(tmp_path / "a.h5").to_parquet(tmp_path / "refs.parq")
    assert stock.open_zarr(tmp_path / "refs.parq")["x"][::7001].tolist() == list(range(1, 9))


def test_gaps_scalars_groups_and_odd_bytes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("sparse", (10,), "f4", chunks=(2,))[4:6] = 1
        file["scalar"], file["empty"], file["g/x"] = 2.5, np.zeros((0, 3)), np.arange(4)
        file["odd"] = np.bytes_(b"base64:AAAA")
    vr.scan(tmp_path / "a.h5").to_parquet(tmp_path / "refs.parq", record_size=2)
    root = stock.open_zarr(tmp_path / "refs.parq")
    with h5py.File(tmp_path / "a.h5") as file:
        for name in ("sparse", "scalar", "empty", "g/x", "odd"):
            np.testing.assert_array_equal(root[name][...], file[name][...])


def test_a_smaller_set_replaces_a_larger_one(tmp_path, paths):
    vr.combine(paths).to_parquet(tmp_path / "refs.parq", record_size=4)
    vr.combine(paths[1:2]).to_parquet(tmp_path / "refs.parq", record_size=4)
    assert len(list((tmp_path / "refs.parq" / "t2m").iterdir())) == 2
    xr.testing.assert_identical(stock.open_dataset(tmp_path / "refs.parq"), concatenated(paths[1:2]))


@pytest.mark.parametrize(("name", "text"), [("thesis.tex", "x"), (".zmetadata", json.dumps({"metadata": {}}))])
def test_another_folder_is_left_alone(tmp_path, paths, name, text):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text(text)
    with pytest.raises(vr.ExportError, match=name):
        vr.combine(paths).to_parquet(tmp_path / "out")
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {name: text}


def test_a_file_is_left_alone(paths):
    with pytest.raises(vr.ExportError, match="cannot write"):
        vr.combine(paths).to_parquet(paths[0])
    assert vr.scan(paths[0]).root.arrays


def test_an_unfinished_set_has_no_index_and_can_be_redone(tmp_path, paths):
    out, references = tmp_path / "refs.parq", vr.combine(paths)
    references.to_parquet(out, record_size=100)
    (out / "t2m" / "refs.2.parq").mkdir()  # the third record cannot be written
    with pytest.raises(vr.ExportError, match="cannot write"):
        references.to_parquet(out, record_size=4)
    assert not (out / ".zmetadata").exists()
    (out / "t2m" / "refs.2.parq").rmdir()
    references.to_parquet(out, record_size=4)
    xr.testing.assert_identical(stock.open_dataset(out), concatenated(paths))


def test_a_refusal_keeps_the_earlier_set(tmp_path, paths):
    vr.combine(paths).to_parquet(tmp_path / "refs.parq")
    uneven = [release_file(tmp_path, releases, chunks=(len(releases), 2, 3, 4)) for releases in ([0], [1, 2])]
    with raises("inexact-export", r"rectilinear.*to_json", kind=vr.ExportError):
        vr.combine(uneven).to_parquet(tmp_path / "refs.parq")
    xr.testing.assert_identical(stock.open_dataset(tmp_path / "refs.parq"), concatenated(paths))


@pytest.mark.parametrize("record_size", [0, -1, 1.5, "10", True, 10**12])
def test_wrong_record_size(tmp_path, paths, record_size):
    with pytest.raises(UsageError, match="record_size"):
        vr.scan(paths[0]).to_parquet(tmp_path / "out", record_size=record_size)


def test_a_huge_sparse_grid_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**7, 10**7), "f4", chunks=(1, 1))[0, 0] = 1
    with pytest.raises(vr.ExportError, match="to_json"):
        vr.scan(tmp_path / "a.h5").to_parquet(tmp_path / "out")


def test_memory_does_not_grow_with_the_grid(tmp_path):
    def peak(rows):
        with h5py.File(tmp_path / f"{rows}.h5", "w") as file:
            file.create_dataset("x", (rows, 1000), "f4", chunks=(1, 1))[:, 0] = 1
        references = vr.scan(tmp_path / f"{rows}.h5")
        tracemalloc.start()
        references.to_parquet(tmp_path / f"{rows}.parq")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    small = peak(1000)
    assert peak(4000) < 1.5 * small


def test_on_s3(paths, s3, bucket):
    vr.combine(paths).to_parquet(f"{bucket}/refs.parq", storage_options=s3, record_size=10)
    vr.combine(paths[:2]).to_parquet(f"{bucket}/refs.parq", storage_options=s3, record_size=10)
    found = xr.load_dataset(f"{bucket}/refs.parq", engine="kerchunk", storage_options={"target_options": s3})
    xr.testing.assert_identical(found, concatenated(paths[:2]))


def test_what_a_killed_export_left_is_cleared_up_but_not_what_a_running_one_has(tmp_path, paths):
    out = tmp_path / "refs.parq"
    killed = out / f".{'a' * 32}.tmp"
    (killed / "lat").mkdir(parents=True)
    (killed / "t2m").mkdir()
    (killed / "t2m" / "refs.0.parq").write_bytes(b"PAR1")
    with local.temporary_folder(str(out)) as running:
        record = out / running / "refs.0.parq"
        record.write_bytes(b"PAR1")
        vr.combine(paths).to_parquet(out)
        assert record.exists() and not killed.exists()
    vr.combine(paths).to_parquet(out)
    assert not list(out.glob("*.tmp"))
    xr.testing.assert_identical(stock.open_dataset(out), concatenated(paths))
