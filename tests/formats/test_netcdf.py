"""Files written by the netCDF library, against xarray's netcdf4 engine."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import virtualref as vr
from tests.support.files import opened
from virtualref.api.internal import dataset_source

pytestmark = pytest.mark.quick

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


def assert_identical(path, **keywords):
    for decode_cf in (True, False):
        ours = vr.scan(path).to_xarray(decode_cf=decode_cf, **keywords)
        expected = opened(path, decode_cf=decode_cf, **keywords)
        xr.testing.assert_identical(ours, expected)
        assert {name: item.dtype for name, item in ours.variables.items()} == {
            name: item.dtype for name, item in expected.variables.items()
        }


def write_classic(path, format, records, variables):
    """`variables` are pairs of a dtype and dimensions."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        for dim, length in {"time": None, "three": 3, "five": 5}.items():
            file.createDimension(dim, length)
        file.setncatts({"title": "é", "empty": "", "numbers": np.array([1, 2, 3], "i2"), "one": np.float32(0.1)})
        for number, (dtype, dims) in enumerate(variables):
            shape = [records if dim == "time" else len(file.dimensions[dim]) for dim in dims]
            variable = file.createVariable(f"v{number}", dtype, dims)
            variable.note = "odd"
            if all(shape):
                variable[...] = (np.arange(np.prod(shape, dtype=int)).reshape(shape) + number).astype(dtype)


@st.composite
def classic_files(draw):
    format = draw(st.sampled_from(CLASSIC))
    dtypes = ["i1", "S1", "i2", "i4", "f4", "f8", *(["u1", "u2", "u4", "i8", "u8"] if format == CLASSIC[2] else [])]
    dims = [(), ("three",), ("time",), ("time", "three"), ("time", "five", "three"), ("five", "three")]
    variables = draw(st.lists(st.tuples(st.sampled_from(dtypes), st.sampled_from(dims)), max_size=4))
    return format, draw(st.integers(0, 4)), variables


@given(case=classic_files())
@settings(max_examples=80)
def test_netcdf3_files(tmp_path_factory, case):
    path = tmp_path_factory.mktemp("classic") / "source.nc"
    write_classic(path, *case)
    assert_identical(path)


def test_a_streamed_netcdf3_file_has_the_records_that_fit(tmp_path):
    path = tmp_path / "source.nc"
    write_classic(path, CLASSIC[0], 3, [("i2", ("time", "three")), ("f8", ("time",))])
    expected, data = opened(path), path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 4 + data[8:])
    xr.testing.assert_identical(vr.scan(path).to_xarray(), expected)


@pytest.mark.parametrize("format", CLASSIC)
def test_damaged_netcdf3_files_give_only_our_errors(tmp_path, format):
    path = tmp_path / "source.nc"
    write_classic(
        path, format, 2, [("i2", ("time", "three")), ("f8", ("time",)), ("S1", ("five", "three")), ("i4", ())]
    )
    sound, generator, refused = path.read_bytes(), np.random.default_rng(0), 0
    for length in range(0, len(sound) - 3, 7):
        path.write_bytes(sound[:length])
        with pytest.raises(vr.ScanError, match=r"source\.nc"):
            vr.scan(path)
    for _ in range(300):
        data = np.frombuffer(sound, np.uint8).copy()
        data[generator.integers(0, len(data), 2)] = generator.choice([0, 1, 2, 127, 128, 255, 47], 2)
        path.write_bytes(data)
        try:
            references = vr.scan(path)
            for array in references.root.all_arrays().values():
                assert dataset_source(references).read_context.reader.read(array).shape == array.shape
        except vr.VirtualRefError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize("fill", [True, False])
def test_variables_shorter_than_their_unlimited_dimension(tmp_path, fill):
    with netCDF4.Dataset(tmp_path / "source.nc", "w") as file:
        if not fill:
            file.set_fill_off()
        file.createDimension("time", None)
        file.createDimension("x", 2)
        file.createVariable("long", "f4", ("time", "x"))[:7] = np.arange(14).reshape(7, 2)
        file.createVariable("short", "i2", ("time", "x"), chunksizes=(4, 2), fill_value=-1)[:2] = 5
        file.createVariable("default", "f8", ("time",), chunksizes=(4,))[:1] = 5
        file.createVariable("never", "i4", ("time",))
        file.createVariable("text", str, ("time",))[0] = "a"
    assert_identical(tmp_path / "source.nc")


@pytest.mark.parametrize("as_stored", [np.bytes_, str], ids=["fixed length", "variable length"])
def test_a_dimension_without_a_coordinate_is_no_variable(tmp_path, as_stored):
    path = tmp_path / "source.nc"
    xr.Dataset({"v": (("y", "x"), np.ones((2, 3)))}, {"y": [5, 6]}).to_netcdf(path, engine="netcdf4")
    expected = opened(path)
    with h5py.File(path, "r+") as file:
        file["x"].attrs["NAME"] = as_stored(file["x"].attrs["NAME"].decode())
    xr.testing.assert_identical(vr.scan(path).to_xarray(), expected)


def test_names_in_groups(tmp_path):
    path = tmp_path / "source.nc"
    with netCDF4.Dataset(path, "w") as file:
        for dim, length in {"x": 3, "bare": 2, "named": 4, "characters": 5}.items():
            file.createDimension(dim, length)
        file.createVariable("x", "f4", ("x",))[:] = [1, 2, 3]
        file.createVariable("named", "i2", ("x", "bare"))[:] = 1
        file.createVariable("uses", "i2", ("named",))[:] = 2
        group = file.createGroup("g")
        group.createDimension("bare", 6)
        group.createDimension("station", 2)
        group.createVariable("station", "S1", ("station", "characters"))[:] = (
            np.array([b"ab", b"cdefg"]).view("S1").reshape(2, 5)
        )
        packed = group.createGroup("h").createVariable(
            "v", "i2", ("x", "bare"), fill_value=-9, zlib=True, fletcher32=True
        )
        packed.setncatts({"scale_factor": np.float32(0.5), "add_offset": np.float32(1)})
        packed[:2] = 4
    for group in (None, "g", "g/h"):
        assert_identical(path, group=group)
    xr.testing.assert_identical(vr.scan(path, group="/g/h/").to_xarray(), opened(path, group="g/h"))
    with pytest.raises(vr.ScanError, match="no group 'typo'"):
        vr.scan(path, group="typo")


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_the_tree_opens_identical(tmp_path, engine):
    root = xr.Dataset({"flag": ("x", [True, False]), "names": ("x", ["a", "é"])}, {"x": [1, 2]}, {"list": ["a", "b"]})
    child = xr.Dataset({"v": (("x", "y"), np.eye(2), {"units": "m"}), "lag": ("y", np.array([1, 2], "m8[s]"))})
    xr.DataTree.from_dict({"/": root, "a": child, "a/b": None}).to_netcdf(tmp_path / "source.nc", engine=engine)
    with xr.open_datatree(tmp_path / "source.nc", engine="netcdf4") as expected:
        xr.testing.assert_identical(xr.open_datatree(vr.scan(tmp_path / "source.nc"), engine="virtualref"), expected)


@pytest.mark.parametrize("fill", [None, "none"])
@pytest.mark.parametrize("length", [4, None], ids=["fixed", "unlimited"])
def test_strings_with_unwritten_chunks(tmp_path, fill, length):
    with netCDF4.Dataset(path := tmp_path / "source.nc", "w") as file:
        file.createDimension("station", 5)
        file.createDimension("time", length)
        names = file.createVariable("name", str, ("station", "time"), chunksizes=(2, 3), fill_value=fill)
        names[0, 1], names[4, 3] = "first", "last"
    for decode_cf in (True, False):
        xr.testing.assert_identical(vr.scan(path).to_xarray(decode_cf=decode_cf), opened(path, decode_cf=decode_cf))
