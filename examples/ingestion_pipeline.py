"""An ingestion step that keeps a rolling window of forecasts, shown on three made-up deliveries.

`ingest` is the part to copy into a scheduler's task. It may be run again after any failure, and from several
machines at once.
"""

import logging
import tempfile
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

import virtualref as vr

logger = logging.getLogger("pipeline")


def ingest(catalog: vr.Catalog, incoming: Path, *, keep_last: int) -> bool:
    """Add what has arrived and drop what is too old. Returns whether every file was accepted."""
    result = catalog.append(incoming / "*.h5", label="name:fc_%Y%m%d%H", on_conflict="replace", on_error="skip")
    for error in result.rejected.values():
        logger.warning("%s", error)
    if result.added or result.replaced:
        catalog.drop(keep_last=keep_last)
        catalog.expire(older_than="7d")
    return not result.rejected


def deliver(path: Path, kelvin: float, chunks: tuple[int, int]) -> None:
    with h5py.File(path, "w") as file:
        field = file.create_dataset("t2m", data=np.full((18, 36), kelvin, "f4"), chunks=chunks, compression="gzip")
        for axis, (name, values) in enumerate({"lat": np.arange(-85, 90, 10), "lon": np.arange(0, 360, 10)}.items()):
            file[name] = values
            file[name].make_scale(name)
            field.dims[axis].attach_scale(file[name])


def main(folder: Path) -> None:
    catalog = vr.Catalog(folder / "forecasts.vref")
    incoming = folder / "incoming"
    incoming.mkdir()

    deliver(incoming / "fc_2024010100.h5", 280, chunks=(6, 12))
    deliver(incoming / "fc_2024010106.h5", 281, chunks=(6, 12))
    ingest(catalog, incoming, keep_last=3)

    # The producer changes its chunks, and one upload breaks off.
    deliver(incoming / "fc_2024010112.h5", 282, chunks=(9, 36))
    (incoming / "fc_2024010118.h5").write_bytes((incoming / "fc_2024010112.h5").read_bytes()[:1000])
    ingest(catalog, incoming, keep_last=3)

    # That upload is completed, and an earlier release is corrected.
    deliver(incoming / "fc_2024010118.h5", 283, chunks=(9, 36))
    deliver(incoming / "fc_2024010106_v2.h5", 281.5, chunks=(9, 36))
    ingest(catalog, incoming, keep_last=3)

    for commit in catalog.history():
        print(commit.version, commit.operation, commit.counts)
    with xr.open_dataset(catalog.url, engine="virtualref") as forecasts:
        print(forecasts["t2m"].mean(["lat", "lon"]).to_series())


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
