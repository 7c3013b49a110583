"""Draw labelled chips from many small Zarr stores: python examples/training_chips.py

With torch installed, a DataLoader with two worker processes reads them.
"""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import virtualref as vr

CHIP = {"sample": 1, "y": 32, "x": 32, "time": 1}


def write_set(folder):
    """Twelve samples of three bands, each with its own dates, and a table with a label for each."""
    random = np.random.default_rng(0)
    for number in range(12):
        dates = xr.date_range("2023-03-01", periods=random.integers(10, 25), freq="5D")
        shape = (64, 64, len(dates))
        bands = {band: (("y", "x", "time"), random.integers(1, 4000, shape, "u2")) for band in ("B02", "B04", "B08")}
        encoding = {band: {"chunks": (64, 64, 8)} for band in bands}
        path = folder / "samples" / f"field_{number}.zarr"
        xr.Dataset(bands, {"time": dates}).to_zarr(path, encoding=encoding, consolidated=False)
    pd.DataFrame({"sample": range(12), "crop": random.integers(0, 4, 12)}).to_parquet(folder / "labels.parquet")


def labelled_windows(folder):
    catalog = vr.Catalog(folder / "samples.vref")
    catalog.append(folder / "samples", dim="sample", label=r"regex:field_(\d+)\.zarr", ragged=["time"], expand=["time"])
    refs = catalog.load()
    dates = range(refs.to_xarray().sizes["time"])  # those that a sample lacks are left out
    chips = pd.MultiIndex.from_product([[0, 32], [0, 32], dates], names=["y", "x", "time"]).to_frame(index=False)
    origins = pd.read_parquet(folder / "labels.parquet").merge(chips, how="cross")
    return vr.ml.Windows(refs, size=CHIP, variables=["B04", "B08"], origins=origins)


def load(windows, batches):
    """Batches as dicts of stacked arrays."""
    if importlib.util.find_spec("torch"):
        from torch.utils.data import DataLoader

        return DataLoader(windows, batch_sampler=batches, num_workers=2)
    lists = map(windows.__getitems__, batches)
    return ({name: np.stack([item[name] for item in items]) for name in items[0]} for items in lists)


def main():
    with tempfile.TemporaryDirectory() as temporary:
        write_set(Path(temporary))
        windows = labelled_windows(Path(temporary))
        print(windows)
        batches = windows.batches(32, seed=0, num_workers=2)
        for epoch in range(2):
            batches.set_epoch(epoch)
            labels = []
            for batch in load(windows, batches):
                ndvi = (batch["B08"] - batch["B04"]) / (batch["B08"] + batch["B04"])  # a model's input
                labels += batch["crop"].tolist()
            print(f"epoch {epoch}: {len(labels)} chips of {tuple(ndvi.shape[1:])}; first labels {labels[:8]}")


if __name__ == "__main__":
    main()
