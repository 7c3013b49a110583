"""Series of TIFFs that version 1 of the format read in its own way.

Running this module wrote their catalogs, with the release of catalog format 2. They must never be made again.
"""

from pathlib import Path

import numpy as np

import virtualref as vr
from tests.support.tiff import TILED, opened, pixels, write_tiff
from virtualref.storage import Storage

FOLDER = Path(__file__).with_name("stored") / "format2" / "tiffs"
PREFIX = "memory://tiffs"
FROM_NETCDF = {
    "NETCDF_VARNAME": "tas",
    "NETCDF_DIM_EXTRA": "{level}",
    "NETCDF_DIM_level_DEF": "{1,6}",
    "NETCDF_DIM_level_VALUES": "850",
}
KINDS = ("mask", "near_nodata", "sidecar", "units", "names", "from_netcdf")


def save(folder, kind, day):
    """Write one scene. Version 1 misreads those after the first day, but for the values of those from netCDF."""
    values = pixels("f4", (1, 2, 3), seed=day)
    if kind == "near_nodata" and day > 1:
        values[0, 0, 0] = np.nextafter(np.float32(-9999), 0)
    tags = {"units": {"units": "m" if day == 1 else "ft"}, "from_netcdf": FROM_NETCDF}.get(kind)
    nodata = -9999 if kind == "near_nodata" else None
    bands = {"descriptions": ["NDVI" if day == 1 else "cloud mask"]} if kind == "names" else None
    path = write_tiff(Path(folder, f"2024010{day}.tif"), values, tags=tags, bands=bands, nodata=nodata)
    if kind == "mask" and day > 1:
        with opened(path, "r+") as target:
            target.write_mask(values[0] > values.min())
    if kind == "sidecar" and day > 1:
        scale = '<PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand>'
        Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{scale}</PAMDataset>")
    return path


def store_sparse_mosaic():
    """Store a mosaic of two files with one extent. Each has one half, and sparse blocks in the other."""
    for number, name in enumerate(("north", "south")):
        values = np.zeros((1, 32, 16), "u1")
        values[:, 16 * number : 16 * (number + 1)] = number + 1
        path = FOLDER / "sparse" / "archive" / f"{name}.tif"
        write_tiff(path, values, nodata=0, sparse_ok=True, **TILED)
        Storage().write(f"{PREFIX}/sparse/{path.name}", path.read_bytes())
    vr.Catalog(FOLDER / "sparse" / "catalog.vref").append(f"{PREFIX}/sparse/*.tif", dim=["y", "x"])


if __name__ == "__main__":
    store_sparse_mosaic()
    for kind in KINDS:
        for day in (1, 2):
            path = Path(save(FOLDER / kind / "archive", kind, day))
            Storage().write(f"{PREFIX}/{kind}/{path.name}", path.read_bytes())
        vr.Catalog(FOLDER / kind / "catalog.vref").append(f"{PREFIX}/{kind}/*.tif", dim="time", label="name:%Y%m%d")
