"""Where HDF5 and h5py behave otherwise for us than for a user who opens the file by its path."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import virtualref as vr
from tests.support.small import values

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
            with pytest.raises(vr.ScanError, match=r"a\.h5.*open for writing.*h5clear"):
                vr.Catalog("c.vref").append(source)
        live.communicate(b"\n")
    vr.Catalog("c.vref").append("a.h5")
    assert values(vr.Catalog("c.vref")) == [[7, 7, 8, 8]]


@pytest.mark.parametrize("options", ["libver='latest'", "libver='latest', userblock_size=1024", "libver='v108'", ""])
def test_the_file_of_a_killed_writer_is_refused_where_h5py_refuses_it(options):
    writer(options, "os._exit(9)").communicate()
    if "latest" in options:
        with pytest.raises(OSError, match="h5clear"):
            h5py.File("a.h5")
        with pytest.raises(vr.ScanError, match="h5clear"):
            vr.scan("a.h5")
        with pytest.raises(vr.ReadError, match="h5clear"):
            vr.codec.HDF5File("v").decode(Path("a.h5").read_bytes())
    else:
        with h5py.File("a.h5") as file:
            assert values(vr.scan("a.h5")) == file["v"][:].tolist()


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
