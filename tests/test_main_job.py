"""The case that defines the product, at its full size."""

import h5py
import numpy as np
import xarray as xr

import virtualref as vr
from tests.support import stock
from tests.support.workloads import BIG, write_release


def test_releases_whose_chunking_changed(tmp_path):
    catalog, paths = vr.Catalog(tmp_path / "forecasts.vref"), []
    for release, chunks in enumerate([(1, 42, 133, 174), (1, 63, 200, 261)]):
        paths.append(tmp_path / f"fc_{release}.nc")
        write_release(paths[-1], release, **{**BIG, "chunks": chunks})
        assert catalog.append(tmp_path / "*.nc").added == [str(paths[-1])]
    ours = xr.open_dataset(catalog.url, engine="virtualref")["t2m"]
    exported = stock.open_dataset(catalog.load().to_dict())["t2m"]
    for release, path in enumerate(paths):
        with h5py.File(path) as file:
            expected = file["t2m"][0]
        assert np.array_equal(ours[release], expected) and np.array_equal(exported[release], expected)
        assert np.array_equal(ours[release, :, 200, 260], expected[:, 200, 260])
