"""Writes the stored catalogs: `python -m tests.catalog.make_stored`.

Once a format has been released, its folder must never be made again: later releases have to open it as it is.
"""

import shutil
from pathlib import Path

import virtualref as vr
from tests.catalog.stored_kinds import KINDS, kinds_of
from tests.support.files import forecast, write
from virtualref.catalog.versions import FORMAT_VERSION
from virtualref.storage import Storage

STORED = Path(__file__).with_name("stored")
RELEASED_FORMATS = (1, 2)  # add a format, and store its catalogs, when it is released
PREFIX = "memory://archive"  # so that the catalog names no machine's path
COPIED = "promoted"  # the kind that is also stored as a copy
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


def make_kind(folder, name):
    """A catalog of files 0 to 2, of which the last came in a version of its own."""
    kind, prefix = KINDS[name], f"{PREFIX}-{name}"
    sources = [f"{prefix}/{kind.save(folder / 'archive', number).name}" for number in range(3)]
    for path in filter(Path.is_file, (folder / "archive").rglob("*")):
        Storage().write(f"{prefix}/{path.relative_to(folder / 'archive')}", path.read_bytes())
    if name == "imported":
        sources = [vr.combine(sources[:2], **kind.settings).to_dict(), vr.scan(sources[2]).to_dict()]
    catalog = vr.Catalog(folder / "catalog.vref")
    catalog.append(sources[:-1], **kind.settings)
    catalog.append(sources[-1])
    if name == COPIED:
        catalog.load().materialize(folder / "copy.zarr")


if __name__ == "__main__":
    make(STORED / f"format{FORMAT_VERSION}")
    for name in kinds_of(FORMAT_VERSION):
        make_kind(STORED / f"format{FORMAT_VERSION}" / "kinds" / name, name)
