"""Each kind of storage and drift, exported and read back by stock readers."""

import json
import os
import subprocess
import sys

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import virtualref as vr
from tests.support import stock
from tests.support.errors import raises
from tests.support.files import concatenated, forecast, opened, release_file, write
from virtualref.errors import UsageError
from virtualref.export.manifest import native

formats = pytest.mark.parametrize("zarr_format", [2, 3])
CHUNKS = (1, 2, 3, 4)
PACKED = {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -99}


def document(exported, name):
    refs = exported["refs"]
    return json.loads(refs.get(f"{name}/.zarray") or refs[f"{name}/zarr.json"])


def uses_codec(exported, name="t2m"):
    return "virtualref.hdf5" in json.dumps(document(exported, name))


def ranges(exported, name="t2m"):
    return [value for key, value in exported["refs"].items() if key.startswith(f"{name}/") and isinstance(value, list)]


def archive(folder, *files):
    """Each file is a dataset and its encoding."""
    return [write(dataset, folder / f"{n}.nc", **encoding) for n, (dataset, encoding) in enumerate(files)]


def outer(paths, dims=("release",)):
    parts = [opened(path) for path in paths]
    return xr.concat(parts, dims[0], data_vars="minimal", coords="minimal", compat="equals", join="outer")


def assert_reads_as_h5py(path, exported, name="x"):
    with h5py.File(path) as file, stock.reading():
        np.testing.assert_array_equal(stock.open_zarr(exported)[name][...], file[name][...])


@formats
@pytest.mark.parametrize(
    ("first", "second", "is_native"),
    [
        ({"chunks": CHUNKS}, {"chunks": CHUNKS}, True),
        ({"chunks": CHUNKS, "complevel": 1}, {"chunks": CHUNKS, "complevel": 9}, True),
        ({"chunks": CHUNKS, "fletcher32": True}, {"chunks": CHUNKS, "fletcher32": True}, True),
        ({"chunks": CHUNKS, **PACKED}, {"chunks": CHUNKS, **PACKED}, True),
        ({"_FillValue": None}, {}, True),
        ({"format": "NETCDF3_CLASSIC"}, {"format": "NETCDF3_64BIT"}, True),
        ({"chunks": CHUNKS}, {"chunks": (1, 4, 2, 2)}, False),
        ({"chunks": (2, 2, 3, 4)}, {"chunks": (2, 2, 3, 4)}, False),
        ({"chunks": CHUNKS}, {"chunks": CHUNKS, "shuffle": False}, False),
        ({"chunks": CHUNKS}, {}, False),
        ({}, {"dtype": "f8"}, False),
        ({}, PACKED, False),
        (PACKED, {**PACKED, "add_offset": 100.0}, False),
    ],
    ids=str,
)
def test_storage_drift(tmp_path, first, second, is_native, zarr_format):
    paths = archive(tmp_path, (forecast(0), first), (forecast(1), second))
    references = vr.combine(paths)
    exported = references.to_dict(zarr_format=zarr_format)
    assert uses_codec(exported) != is_native
    xr.testing.assert_identical(stock.open_dataset(exported), concatenated(paths))
    if not is_native:
        with raises("inexact-export", r"'t2m'.*\d\.nc.*auto.*to_store.*materialize", kind=vr.ExportError):
            references.to_dict(chunks="native", zarr_format=zarr_format)


@formats
def test_a_file_export_opens_in_a_process_that_imports_only_xarray(tmp_path, zarr_format):
    paths = [release_file(tmp_path, 0), release_file(tmp_path, 1, chunks=(1, 4, 2, 2))]
    vr.combine(paths).to_json(tmp_path / "refs.json", chunks="file", zarr_format=zarr_format)
    assert ranges(json.loads((tmp_path / "refs.json").read_text())) == [[p, 0, os.path.getsize(p)] for p in paths]
    script = """import xarray as xr
options = {"consolidated": False, "storage_options": {"fo": "refs.json"}}
xr.open_dataset("reference://", engine="zarr", backend_kwargs=options)["t2m"].values.tofile("values")"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "values").read_bytes() == concatenated(paths)["t2m"].values.tobytes()


@pytest.mark.parametrize(("chunks", "last"), [("native", 2), ("native", 5), ("file", 2), ("auto", 2)])
def test_files_of_unequal_length(tmp_path, chunks, last):
    files = [([0], 1), ([1, 2, 3], 3), ([4, 5], last)]
    paths = [release_file(tmp_path, releases, chunks=(length, 2, 3, 4)) for releases, length in files]
    exported = vr.combine(paths).to_dict(chunks=chunks)
    shapes = [[1, 3, last], *((4, 5, 6) if chunks == "file" else (2, 3, 4))]
    grid = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": shapes}}
    assert document(exported, "t2m")["chunk_grid"] == grid
    assert uses_codec(exported) == (chunks == "file")
    with raises("inexact-export", r"fc_001.*zarr_format=3", kind=vr.ExportError):
        vr.combine(paths).to_dict(chunks=chunks, zarr_format=2)
    if stock.HAS_RECTILINEAR:
        xr.testing.assert_identical(stock.open_dataset(exported), concatenated(paths))


def test_auto_picks_for_each_variable_and_prefers_a_regular_grid(tmp_path):
    paths = []
    for releases in ([0, 1, 2], [3, 4]):
        encoding = {"t2m": {"chunksizes": (len(releases), 4, 5, 6)}, "u": {"chunksizes": CHUNKS}}
        paths.append(tmp_path / f"{releases[0]}.nc")
        forecast(releases, variables=("t2m", "u")).to_netcdf(paths[-1], encoding=encoding)
    exported = vr.combine(paths).to_dict()
    assert (uses_codec(exported), uses_codec(exported, "u"), ".zgroup" in exported["refs"]) == (True, False, True)
    xr.testing.assert_identical(stock.open_dataset(exported), concatenated(paths))


@formats
@pytest.mark.parametrize(("encoding", "is_native"), [({}, True), (PACKED, True), ({"dtype": "i2"}, False)], ids=str)
@pytest.mark.filterwarnings("ignore:saving variable")
def test_gaps_read_as_missing(tmp_path, encoding, is_native, zarr_format):
    datasets = [forecast(0, variables=("t2m", "u")), forecast(1, variables=("u",)), forecast(2, variables=("t2m", "u"))]
    paths = archive(tmp_path, *((dataset, {"chunks": CHUNKS, **encoding}) for dataset in datasets))
    exported = vr.combine(paths).to_dict(zarr_format=zarr_format)
    assert uses_codec(exported) != is_native
    xr.testing.assert_equal(stock.open_dataset(exported), concatenated(paths))


@formats
@pytest.mark.parametrize(("steps", "is_native"), [(2, True), (3, False)])
def test_ragged(tmp_path, steps, is_native, zarr_format):
    paths = [release_file(tmp_path, 0, shape=(steps, 5, 6)), release_file(tmp_path, 1)]
    exported = vr.combine(paths, ragged=["step"]).to_dict(zarr_format=zarr_format)
    assert uses_codec(exported) != is_native
    xr.testing.assert_equal(stock.open_dataset(exported), outer(paths))


@formats
@pytest.mark.parametrize("chunks", ["native", "file"])
def test_gained_axes_with_a_gap(tmp_path, chunks, zarr_format):
    places = [(0, 0), (0, 1), (1, 1)]
    datasets = [
        forecast(release, seed=member).isel(release=0).assign_coords(member=member) for release, member in places
    ]
    paths = archive(tmp_path, *((dataset, {"chunks": CHUNKS[1:]}) for dataset in datasets))
    exported = vr.combine(paths, dim=["release", "member"]).to_dict(chunks=chunks, zarr_format=zarr_format)
    expected = xr.merge([opened(path).expand_dims(["release", "member"]) for path in paths], "no_conflicts", "outer")
    xr.testing.assert_equal(stock.open_dataset(exported), expected)


@pytest.mark.parametrize("chunks", ["auto", "native", "file"])
@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        (lambda dataset: dataset.isel(lat=slice(None, None, -1)), "reversed"),
        (lambda dataset: dataset.transpose("release", "step", "lon", "lat"), "axes"),
    ],
)
def test_turned_files_are_refused(tmp_path, turn, cause, chunks):
    paths = archive(tmp_path, (forecast(0, shape=(2, 4, 4)), {}), (turn(forecast(1, shape=(2, 4, 4))), {}))
    with raises("inexact-export", rf"'t2m'(?=.*{cause}).*1\.nc.*to_store.*materialize", kind=vr.ExportError):
        vr.combine(paths).to_dict(chunks=chunks)


@formats
def test_a_reversed_axis_whose_chunks_have_length_1(tmp_path, zarr_format):
    datasets = forecast(0), forecast(1).isel(lat=slice(None, None, -1))
    paths = archive(tmp_path, *((dataset, {"chunks": (1, 2, 1, 4)}) for dataset in datasets))
    exported = vr.combine(paths).to_dict(chunks="native", zarr_format=zarr_format)
    expected = xr.concat([opened(paths[0]), opened(paths[1]).isel(lat=slice(None, None, -1))], "release")
    assert ranges(exported)
    xr.testing.assert_equal(stock.open_dataset(exported)["t2m"], expected["t2m"])


@pytest.mark.parametrize("order", [("release", "step", "lon", "lat"), ("lon", "lat", "step", "release")])
def test_files_that_are_all_transposed_alike(tmp_path, order):
    """The first file fixes the order of the axes, even once it is replaced."""
    old, new = archive(tmp_path, (forecast(0), {}), (forecast(0, seed=1).transpose(*order), {}))
    references = vr.combine([old]).append(new, on_conflict="replace")
    expected = opened(new).transpose(*opened(old)["t2m"].dims)
    xr.testing.assert_equal(stock.open_dataset(references.to_dict(zarr_format=3)), expected)
    if order[0] == "lon":
        xr.testing.assert_equal(stock.open_dataset(references.to_dict(zarr_format=2)), expected)


@pytest.mark.parametrize("superseded", [0, 1, 2])
def test_a_partly_superseded_file(tmp_path, superseded):
    def combined(length):
        old = write(forecast([0, 1, 2]), tmp_path / f"old{length}.nc", chunks=(length, 2, 3, 4))
        return vr.combine([old, new], on_conflict="replace")

    new = write(forecast(superseded, seed=1), tmp_path / "new.nc", chunks=CHUNKS)
    expected = forecast(superseded, seed=1).combine_first(forecast([0, 1, 2]))
    xr.testing.assert_equal(stock.open_dataset(combined(1).to_dict()), expected)
    with pytest.raises(vr.ExportError, match=r"old3\.nc.*superseded"):
        combined(3).to_dict()


@formats
def test_times_with_their_own_units_and_strings_with_gaps(tmp_path, zarr_format):
    paths = []
    for n in range(3):
        dataset = forecast(n)
        if n != 1:
            dataset["valid"] = dataset["release"] + dataset["step"] * np.timedelta64(1, "h")
            dataset["note"] = ("release", np.array(["", "", "é"][n : n + 1], object))
        paths.append(write(dataset, tmp_path / f"{n}.nc", release_units=f"hours since 2023-12-0{n + 1}"))
    for chunks in ("native", "file"):
        found = stock.open_dataset(vr.combine(paths).to_dict(chunks=chunks, zarr_format=zarr_format))
        xr.testing.assert_equal(found.drop_vars("note"), concatenated(paths).drop_vars("note"))
        assert found["note"].isnull().values.tolist() == [False, True, False]
        assert found["note"].values[::2].tolist() == ["", "é"]


def test_gaps_that_xarray_could_not_read_back_are_refused(tmp_path):
    times = xr.date_range("2000", periods=1, calendar="noleap", use_cftime=True)
    extras = {"made": ("release", times), "code": ("release", [b"ab"])}
    paths = archive(tmp_path, (forecast(0).assign(extras), {}), (forecast(1), {}))
    with pytest.raises(vr.ExportError, match=r"'made'.*noleap"):
        vr.combine(paths).to_dict()
    references = vr.combine(paths, drop_variables=["made"])
    xr.testing.assert_equal(stock.open_dataset(references.to_dict())["code"], concatenated(paths)["code"])
    with pytest.raises(vr.ExportError, match=r"'code'.*Zarr v3"):
        references.to_dict(zarr_format=3)


def test_a_file_that_is_held_by_value_among_referenced_ones(tmp_path):
    paths = [tmp_path / f"{n}.h5" for n in range(3)]
    for n, path in enumerate(paths):
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_layout(h5py.h5d.COMPACT)
        with h5py.File(path, "w") as file:
            storage = {"dcpl": properties} if n == 1 else {"chunks": (2, 2), "compression": "gzip"}
            file.create_dataset("x", data=np.arange(9).reshape(3, 3) + 10 * n, **storage)
            file.attrs["release"] = n
    references = vr.combine(paths)
    exported = references.to_dict(chunks="native")
    assert len(ranges(exported, "x")) == 8
    assert stock.open_dataset(exported)["x"].values.reshape(3, 9).tolist() == [
        list(range(n, n + 9)) for n in (0, 10, 20)
    ]


def test_netcdf3_cannot_go_through_the_codec(tmp_path):
    paths = archive(tmp_path, (forecast(0), {"format": "NETCDF3_CLASSIC"}), (forecast(1), {"chunks": CHUNKS}))
    with pytest.raises(vr.ExportError, match=r"0\.nc was not scanned as an HDF5 file"):
        vr.combine(paths).to_dict()


@formats
@pytest.mark.parametrize("chunks", ["native", "file"])
@pytest.mark.parametrize("attrs", [{}, {"_FillValue": np.int16(-1)}, {"_FillValue": np.int16(7)}], ids=str)
def test_the_storage_fill_is_not_the_mask(tmp_path, attrs, chunks, zarr_format):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (4, 5), "i2", chunks=(2, 2), fillvalue=7, compression="gzip")[0, :2] = [-1, 0]
        file["x"].attrs.update(attrs)
    exported = vr.scan(tmp_path / "a.h5").to_dict(chunks=chunks, zarr_format=zarr_format)
    assert_reads_as_h5py(tmp_path / "a.h5", exported)
    assert int(stock.open_dataset(exported)["x"].isnull().sum()) == {None: 0, -1: 1, 7: 18}[attrs.get("_FillValue")]


@formats
def test_a_variable_that_was_never_written_takes_no_room(tmp_path, zarr_format):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (1000, 1000), ">f4", fillvalue=7)
        file.create_dataset("huge", (10**9, 10**9), "u1", chunks=(10, 10))
    exported = vr.scan(tmp_path / "a.h5").to_dict(chunks="native", zarr_format=zarr_format)
    assert len(json.dumps(exported)) < 5000
    assert_reads_as_h5py(tmp_path / "a.h5", exported)


def test_too_many_unwritten_chunks_go_through_the_codec(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "MAX_PATCH_BYTES", 1000)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (100,), "i2", chunks=(2,), fillvalue=7)[0] = 1
    exported = vr.scan(tmp_path / "a.h5").to_dict()
    assert uses_codec(exported, "x")
    assert_reads_as_h5py(tmp_path / "a.h5", exported)


@formats
def test_a_chunk_that_skipped_its_filter(tmp_path, zarr_format):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", data=np.arange(7, dtype=">i4"), chunks=(2,), compression="gzip", shuffle=True)
        x.id.write_direct_chunk((2,), np.array([8, 9], ">i4").tobytes(), filter_mask=3)
    exported = vr.scan(tmp_path / "a.h5").to_dict(chunks="native", zarr_format=zarr_format)
    assert len(ranges(exported, "x")) == 3
    assert_reads_as_h5py(tmp_path / "a.h5", exported)


@formats
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("steps", ["FSD", "SDF", "SFD", "DS", "F"])
def test_filters_in_any_order(tmp_path, steps, dtype, zarr_format):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((3,))
    for step in steps:
        {"F": properties.set_fletcher32, "S": properties.set_shuffle, "D": properties.set_deflate}[step]()
    with h5py.File(tmp_path / "a.h5", "w") as file:
        kind, space = h5py.h5t.py_create(np.dtype(dtype)), h5py.h5s.create_simple((7,))
        h5py.Dataset(h5py.h5d.create(file.id, b"x", kind, space, properties))[...] = np.arange(7)
    exported = vr.scan(tmp_path / "a.h5").to_dict(zarr_format=zarr_format)
    assert uses_codec(exported, "x") == ((steps, dtype) in [("FSD", "f8"), ("DS", "f4"), ("DS", "f8")])
    assert_reads_as_h5py(tmp_path / "a.h5", exported)


@formats
@pytest.mark.parametrize("name", ["Blosc", "Zstd", "BZip2", "LZ4", "Bitshuffle"])
def test_plugin_filters(tmp_path, name, zarr_format):
    hdf5plugin.register(force=True)  # in place of those that netCDF4 ships for its own HDF5
    plugin = getattr(hdf5plugin, name)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(3000) // 7, chunks=(1024,), **plugin())
    exported = vr.scan(tmp_path / "a.h5").to_dict(zarr_format=zarr_format)
    assert uses_codec(exported, "x") == (name in ("LZ4", "Bitshuffle"))
    assert_reads_as_h5py(tmp_path / "a.h5", exported)


@formats
@pytest.mark.parametrize("chunks", ["native", "file"])
@pytest.mark.parametrize("fill", [None, -5])
def test_a_variable_shorter_than_its_unlimited_dimension(tmp_path, fill, chunks, zarr_format):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("long", "i4", ("time",))[:7] = np.arange(7)
        file.createVariable("short", "i4", ("time",), chunksizes=(2,), fill_value=fill)[:3] = [1, 2, 3]
    exported = vr.scan(tmp_path / "a.nc").to_dict(chunks=chunks, zarr_format=zarr_format)
    xr.testing.assert_equal(stock.open_dataset(exported), opened(tmp_path / "a.nc"))


@formats
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("source_format", [2, 3])
def test_zarr_sources(tmp_path, source_format, order, zarr_format):
    paths = [tmp_path / f"{n}.zarr" for n in range(2)]
    turn = {} if source_format == 2 else {"filters": [zarr.codecs.TransposeCodec(order=(3, 2, 1, 0))]}
    encoding = {
        "chunks": CHUNKS,
        **({"shards": (1, 4, 6, 8)} if source_format == 3 else {}),
        **(turn if order == "F" else {}),
    }
    for n, path in enumerate(paths):
        with zarr.config.set({"array.order": order if source_format == 2 else "C"}):
            forecast(n).to_zarr(path, zarr_format=source_format, consolidated=False, encoding={"t2m": encoding})
    exported = vr.combine(paths).to_dict(chunks="native", zarr_format=zarr_format)
    assert len(ranges(exported)) == 16
    described = document(exported, "t2m")
    assert (described.get("order") == "F" or "transpose" in str(described)) == (order == "F")
    xr.testing.assert_equal(stock.open_dataset(exported), forecast([0, 1]))


@pytest.mark.parametrize("chunks", ["native", "file"])
def test_an_export_loads_and_exports_again(tmp_path, chunks):
    paths = [release_file(tmp_path, n) for n in range(3)]
    exported = vr.combine(paths).to_dict(chunks=chunks)
    again = vr.load(exported).to_dict(chunks=chunks)
    assert ranges(again) == ranges(exported)
    xr.testing.assert_identical(stock.open_dataset(again), concatenated(paths))


def test_a_changed_file_is_refused_and_a_touched_one_is_not(tmp_path):
    path = release_file(tmp_path, 0)
    references = vr.combine([path])
    os.utime(path, (1, 1))
    xr.testing.assert_identical(stock.open_dataset(references.to_dict()), opened(path))
    release_file(tmp_path, 0, chunks=(1, 1, 1, 1))
    with pytest.raises(vr.StaleSourceError, match="fc_000"):
        references.to_dict()


def test_data_over_http(tmp_path, http):
    path = release_file(tmp_path, 0)
    exported = vr.scan(f"{http.url}/fc_000.nc").to_dict()
    found = stock.open_dataset(exported, options={"remote_options": {"asynchronous": True}})
    xr.testing.assert_identical(found, opened(path))


def test_to_json_spares_data_files_and_explains_failures(tmp_path):
    path = release_file(tmp_path, 0)
    references = vr.scan(path)
    for target in (path, tmp_path, f"{path}/refs.json"):
        with pytest.raises(vr.ExportError, match="cannot write"):
            references.to_json(target)
    for _ in range(2):
        references.to_json(tmp_path / "refs.json")
    assert json.loads((tmp_path / "refs.json").read_text()) == references.to_dict()
    xr.testing.assert_identical(xr.load_dataset(str(tmp_path / "refs.json"), engine="kerchunk"), opened(path))


@pytest.mark.parametrize("name", [".zarray", "g/zarr.json", "a\\b"])
def test_a_name_that_zarr_cannot_have(tmp_path, name):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[name] = np.arange(3)
    with pytest.raises(vr.ExportError, match="drop_variables"):
        vr.scan(tmp_path / "a.h5").to_dict()


@pytest.mark.parametrize("options", [{"chunks": "files"}, {"chunks": {"lat": 1}}, {"zarr_format": 1}], ids=str)
def test_wrong_arguments(tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        vr.scan(release_file(tmp_path, 0)).to_dict(**options)
