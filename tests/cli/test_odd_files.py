"""An odd file is rejected by name, quickly and in little memory, and the good ones are committed."""

import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import virtualref as vr
from tests.support.small import UNITS, editing, values, write

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("here")]
HUGE = 2**36
ATTRIBUTES = {
    "calendar": {"units": UNITS, "calendar": 360},
    "_Encoding": {"_Encoding": "utf-8"},
    "scale_factor": {"scale_factor": "ten"},
    "add_offset": {"add_offset": [1.0, 2, 3]},
}
LIMITED = """
import resource, sys
import virtualref.api, virtualref.cli, xarray
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
try:
    virtualref.cli.main(["append", "c.vref", "in", "--dim", "time", "--workers", "1"])
finally:
    print("grew", (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
"""


def declare(path, day, name, dim):
    with editing(write(path, day, {})) as file:
        file.createDimension(dim, HUGE)
        file.createVariable(name, "f8", (dim,), chunksizes=(4,))[0] = 1


@pytest.mark.skipif(sys.platform != "linux", reason="it measures memory in Linux's units")
def test_all_of_them_in_one_run():
    os.mkdir("in")
    good, causes = write("in/good.nc", [0]), {"zipped.nc.gz": "gzip"}
    Path("in/zipped.nc.gz").write_bytes(gzip.compress(Path(good).read_bytes()))
    for day, (cause, attrs) in enumerate(ATTRIBUTES.items(), 1):
        with editing(write(f"in/variable{day}.nc", [day])) as file:
            file.createVariable("w", "i2", ("time",)).setncatts(attrs)
        with editing(write(f"in/label{day}.nc", [day + 10])) as file:
            file["time"].setncatts(attrs)
        causes |= {f"variable{day}.nc": cause, f"label{day}.nc": "label"}
    huge = [(None, "time", "time"), (None, "v", "time"), ([20], "x", "x"), ([21], "static", "x")]
    for number, arguments in enumerate(huge):
        declare(f"in/huge{number}.nc", *arguments)
        causes[f"huge{number}.nc"] = str(HUGE)
    done = subprocess.run([sys.executable, "-c", LIMITED], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    messages = re.split(r"\n(?! )", done.stderr)  # the further lines of a message are indented
    for name, cause in causes.items():
        assert [message for message in messages if name in message and cause in message], name
    assert int(done.stdout.split()[-1]) < 300  # MiB
    assert values(vr.Catalog("c.vref")) == [0]


def test_attributes_that_are_no_text_do_not_close_the_dataset():
    with editing(write("0.nc", [0], {"v": ("time", [1.0]), "name": ("time", ["a"], {"units": UNITS})})) as file:
        file["v"].coordinates = 5
    references = vr.combine("0.nc", dim="time")
    assert references.to_xarray()["v"].attrs == {"coordinates": 5}
    assert values(references, "name") == ["a"]
    store = vr.combine("0.nc", dim="time", drop_variables="name").to_store()
    assert xr.open_zarr(store)["v"].attrs == {"virtualref_coordinates": 5}


@pytest.mark.parametrize("name", ["VIRTUALREF_THREADS", "VIRTUALREF_CACHE_BYTES"])
def test_a_bad_environment_variable_gets_a_message(name):
    command = [sys.executable, "-m", "virtualref", "append", "c.vref", write("0.nc", [0], {"s": ("x", [1.0])})]
    done = subprocess.run(
        [*command, "--dim", "time", "--workers", "1"], capture_output=True, text=True, env={**os.environ, name: "many"}
    )
    cause, remedy = done.stderr.splitlines()
    assert done.returncode == 2
    assert f"{name} is 'many'" in cause and "whole number" in remedy
