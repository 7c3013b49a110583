"""Run where only the wheel is installed: the entry points work, and each optional feature names its extra."""

import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import h5py
import numpy as np

import virtualref as vr

STRANGER = """
import sys, xarray
options = {"consolidated": False, "storage_options": {"fo": sys.argv[1]}}
assert "virtualref" not in sys.modules
print(xarray.open_dataset("reference://", engine="zarr", backend_kwargs=options)["x"].values.sum())
"""


def error_of(call):
    try:
        call()
    except vr.VirtualRefError as error:
        return str(error)
    return "no error"


assert "site-packages" in vr.__file__ and files("virtualref").joinpath("py.typed").is_file()
with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(10), compression="lzf")
    references = vr.scan(folder / "a.h5")
    for zarr_format in (2, 3):
        references.to_json(folder / "a.json", chunks="file", zarr_format=zarr_format)
        assert subprocess.check_output([sys.executable, "-c", STRANGER, folder / "a.json"], text=True).strip() == "45"

    for extra, head in (("grib", b"GRIB\0\0\0\2"), ("tiff", b"II*\0")):
        (folder / extra).write_bytes(head + bytes(99))
        assert f"[{extra}] extra" in error_of(lambda name=extra: vr.scan(folder / name))

    loopback = {"endpoint_url": "http://127.0.0.1:9", "key": "test", "secret": "test"}
    assert "[s3] extra" in error_of(lambda: vr.scan("s3://bucket/a.h5", storage_options=loopback))
    assert "[http] extra" in error_of(lambda: vr.scan("http://127.0.0.1:9/a.h5"))
    assert "[icechunk] extra" in error_of(lambda: references.to_icechunk(folder / "a.icechunk"))
    assert "[dask] extra" in error_of(lambda: references.to_xarray(chunks={}))
    assert "[serve] extra" in error_of(lambda: vr.server.app({"a": folder / "a.vref"}))
    assert files("virtualref.server").joinpath("templates", "catalog.html").is_file()
print("The wheel works.")
