"""Where HDF5 and h5py behave otherwise for us than for a user who opens the file by its path."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import virtualref as vr
from tests.support.errors import raises
from tests.support.small import values, write_hdf5

pytestmark = pytest.mark.usefixtures("here")


def writer(options, then):
    code = f"""import h5py, os
file = h5py.File("a.h5", "w", {options}); file.attrs["release"] = 0
v = file.create_dataset("v", (4,), "f8", chunks=(1,)); v[:2] = 7; file.flush()
{then}"""
    return subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_a_live_swmr_file_goes_in_once_it_is_closed(http):
    with writer(
        "libver='latest'", "file.swmr_mode = True; print(flush=True); input(); v[2:] = 8; file.close()"
    ) as live:
        live.stdout.readline()
        for source in ("a.h5", f"{http.url}/a.h5"):
            with raises("file-changing", r"a\.h5.*open for writing.*h5clear", kind=vr.ScanError):
                vr.Catalog("c.vref").append(source)
        live.communicate(b"\n")
    vr.Catalog("c.vref").append("a.h5")
    assert values(vr.Catalog("c.vref")) == [[7, 7, 8, 8]]


@pytest.mark.parametrize("options", ["libver='latest'", "libver='latest', userblock_size=1024", "libver='v108'", ""])
def test_the_file_of_a_killed_writer_is_refused(options):
    writer(options, "os._exit(9)").communicate()
    with raises("file-changing", r"a\.h5.*open for writing.*h5clear", kind=vr.ScanError):
        vr.scan("a.h5")
    if "latest" in options:
        with pytest.raises(OSError, match="h5clear"):
            h5py.File("a.h5")
        with pytest.raises(vr.ReadError, match="h5clear"):
            vr.codec.HDF5File("v").decode(Path("a.h5").read_bytes())
    else:
        with h5py.File("a.h5", "r+") as file:  # closing it clears the mark, as h5clear does
            expected = file["v"][:].tolist()
        assert values(vr.scan("a.h5")) == expected


def test_the_netcdf_file_of_a_killed_writer_is_refused():
    code = """import netCDF4, os
file = netCDF4.Dataset("a.nc", "w"); file.createDimension("x", 4)
file.createVariable("v", "f8", ("x",))[:2] = 7; file.sync(); os._exit(9)"""
    subprocess.run([sys.executable, "-c", code], check=False)
    with pytest.raises(vr.ScanError, match=r"a\.nc.*open for writing"):
        vr.scan("a.nc")


@pytest.mark.parametrize(
    ("then", "is_whole"),
    [
        ("", True),
        ("file.create_dataset('w', (4,), 'f8')[0] = 1; file.flush()", False),
        ("file['w'] = [1.0] * 100_000", False),
    ],
    ids=["every chunk", "an unchunked dataset", "bytes after the last flush"],
)
def test_a_marked_file_of_the_earliest_format_must_be_seen_to_be_whole(then, is_whole):
    writer("", f"v[2:] = 8; file.flush()\n{then}\nos._exit(9)").communicate()
    if is_whole:
        assert values(vr.scan("a.h5")) == [7, 7, 8, 8]
    else:
        with pytest.raises(vr.ScanError, match="open for writing"):
            vr.scan("a.h5")


def test_a_dangling_external_link_is_refused_or_reported():
    write_hdf5("0.h5", 0, v=[1.0], w=[0.0])
    write_hdf5("1.h5", 1, v=h5py.ExternalLink("late.dat", "v"), w=[0.0])
    catalog = vr.Catalog("c.vref")
    for sources in ("*.h5", [vr.scan("1.h5")]):
        with raises(
            "unsupported-dataset", r"'v'.*1\.h5.*external link to late\.dat.*on_unsupported", kind=vr.CombineError
        ):
            catalog.append(sources)
    assert list(vr.combine("*.h5", drop_variables=["v"]).to_xarray()) == ["w"]
    with pytest.raises(vr.CombineError, match="external link"):
        vr.suggest("*.h5")
    notices = catalog.append("*.h5", on_unsupported="skip").notices
    assert any("1.h5 is left out, since it is an external link" in notice for notice in notices)
    write_hdf5("late.dat", 1, v=[2.0])
    assert list(catalog.load().skipped) == list(vr.combine("*.h5", on_unsupported="skip").skipped) == ["v"]
    with pytest.raises(vr.ScanError, match="external link"):
        catalog.configure(on_unsupported="raise")


@pytest.mark.parametrize("name", ["scale_factor", "units", "comment"])
def test_an_attribute_that_h5py_cannot_read(name):
    with h5py.File(write_hdf5("a.h5", 0, v=[1.0], w=[2.0]), "a") as file:
        h5py.h5a.create(file["v"].id, name.encode(), h5t.UNIX_D32LE, h5s.create(h5s.SCALAR)).close()
    catalog = vr.Catalog("c.vref")
    if name == "comment":
        (notice,) = catalog.append("a.h5").notices
        assert "'comment' of 'v' is left out" in notice and values(catalog) == [[1]]
    else:
        with raises("unsupported-dataset", rf"a\.h5.*'v'.*attribute '{name}'.*drop_variables", kind=vr.ScanError):
            catalog.append("a.h5")
        catalog.append("a.h5", drop_variables=["v"])
        assert list(catalog.load().to_xarray()) == ["w"]


def write_n_bit(fields):
    """Its filter has five parameters for each field, and six more."""
    narrow, compound = h5t.STD_I16LE.copy(), h5t.create(h5t.COMPOUND, 2 * fields)
    narrow.set_precision(11)
    for number in range(fields):
        compound.insert(b"f%d" % number, 2 * number, narrow)
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk((4,))
    properties.set_filter(5)
    data = np.arange(6 * fields, dtype="<i2").view(compound.dtype)
    with h5py.File("a.h5", "w") as file:
        h5d.create(file.id, b"v", compound, h5s.create_simple((6,)), properties).write(h5s.ALL, h5s.ALL, data)
    return data


@pytest.mark.parametrize("fields", [3, 40])
def test_a_filter_with_many_parameters(fields):
    data = write_n_bit(fields)
    np.testing.assert_array_equal(vr.scan("a.h5").to_xarray().v.values, data)


@pytest.mark.parametrize("flags", [[], ["-O"]])
def test_a_filter_with_more_parameters_than_h5py_gives(flags):
    write_n_bit(43)
    command = [sys.executable, *flags, "-m", "virtualref", "scan", "a.h5", "a.json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "dataset 'v'" in result.stderr
    assert "more than 256 parameters" in result.stderr
    assert not Path("a.json").exists()
