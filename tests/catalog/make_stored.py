"""Writes the stored catalog: `python -m tests.catalog.make_stored`.

Once a format has been released, its folder must never be made again: later releases have to open it as it is.
"""

import shutil
from pathlib import Path

import virtualref as vr
from tests.support.files import forecast, write
from virtualref.catalog.versions import FORMAT_VERSION
from virtualref.storage import Storage

STORED = Path(__file__).with_name("stored")
PREFIX = "memory://archive"  # so that the catalog names no machine's path
PACKED = {"dtype": "i2", "scale_factor": 0.125, "add_offset": 10.0, "_FillValue": -999}
FILES = {  # name: releases, seed, and how it is written
    "a.nc": (0, 0, {"chunks": (1, 1, 2, 3)}),
    "b.nc": (1, 0, {"chunks": (1, 1, 2, 3)}),
    "c d.nc": ([2, 3], 0, {"chunks": (2, 2, 3, 2), **PACKED}),
    "e.nc": (4, 0, {"format": "NETCDF3_64BIT", "release_units": "days since 2023-12-31"}),
    "b_v2.nc": (1, 1, {"chunks": (1, 2, 3, 4)}),
}


def make(folder):
    shutil.rmtree(folder, ignore_errors=True)
    for name, (releases, seed, options) in FILES.items():
        dataset = forecast(releases, shape=(2, 3, 4), seed=seed).assign_attrs(title="stored")
        path = write(dataset, folder / "archive" / name, **options)
        Storage().write(f"{PREFIX}/{name}", Path(path).read_bytes())
    catalog = vr.Catalog(folder / "forecasts.vref")
    catalog.append(f"{PREFIX}/a.nc", dim="release")
    catalog.append(f"{PREFIX}/b.nc")
    catalog.expire(older_than=0)
    catalog.append([f"{PREFIX}/c d.nc", f"{PREFIX}/e.nc"])
    catalog.append(f"{PREFIX}/b_v2.nc", on_conflict="replace")
    catalog.drop(labels=["2024-01-01T00", "2024-01-01T18"])


if __name__ == "__main__":
    make(STORED / f"format{FORMAT_VERSION}")
