"""GeoTIFFs that GDAL writes, and what rasterio and rioxarray read from them."""

import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rioxarray  # noqa: F401  (gives `.rio`)
import xarray as xr
from rasterio.enums import MaskFlags
from rasterio.transform import Affine

UTM = Affine(30, 0, 500_000, 0, -30, 4_000_000)
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}


def pixels(dtype="u2", shape=(3, 37, 41), seed=0, high=100):
    values = np.random.default_rng(seed).uniform(1, high, (2, *shape))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


@contextmanager
def opened(path, *arguments, **options):
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(path, *arguments, **options) as source,
    ):
        yield source


def write_tiff(path, values=None, *, window=None, tags=None, bands=None, **options):
    """`bands` sets properties such as `scales`. With a `window`, only that part is written."""
    values = pixels() if values is None else values
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    profile = dict(zip(("count", "height", "width"), values.shape, strict=True))
    profile |= {"driver": "GTiff", "dtype": values.dtype.name, "crs": "EPSG:32633", "transform": UTM}
    with opened(path, "w", **profile | options) as target:
        for name, value in (bands or {}).items():
            setattr(target, name, value)
        target.update_tags(**tags or {})
        target.write(values[:, slice(*window[0]), slice(*window[1])] if window else values, window=window)
    return str(path)


def write_tiles(folder, values, rows, columns, *, transform=UTM, name="tile", **options):
    """A file for each pair of a range of `rows` and one of `columns`."""
    return [
        write_tiff(
            Path(folder) / f"{name}_r{j}_c{i}.tif",
            values[:, top:bottom, left:right],
            transform=transform * Affine.translation(left, top),
            **options,
        )
        for j, (top, bottom) in enumerate(rows)
        for i, (left, right) in enumerate(columns)
    ]


def by_rioxarray(path):
    with warnings.catch_warnings(action="ignore"):
        return xr.load_dataset(path, engine="rasterio")


def assert_stored_like_rasterio(path, references):
    """The stored numbers are rasterio's, unless CF cannot say how to mask or scale them."""
    found = references.to_xarray(mask_and_scale=False)["band_data"].values
    with opened(path) as source:
        is_unpacked = len({*source.scales}) > 1 or MaskFlags.per_dataset in source.mask_flag_enums[0]
        expected = by_rioxarray(path).band_data if is_unpacked else source.read()
    np.testing.assert_array_equal(found, expected, strict=True)


def assert_like_rioxarray(path, dataset):
    """Values, coordinates, CRS and transform. rioxarray scales in single precision, and xarray in double."""
    expected = by_rioxarray(path)["band_data"].values
    found = dataset["band_data"].values
    if "scale_factor" in dataset["band_data"].encoding:
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    else:
        np.testing.assert_array_equal(found, expected)
    assert_placed_like_rioxarray(path, dataset)


def assert_placed_like_rioxarray(path, dataset):
    with warnings.catch_warnings(action="ignore"), xr.open_dataset(path, engine="rasterio") as lazy:
        expected = lazy.copy()
    assert (dataset.rio.crs, dataset.rio.transform()) == (expected.rio.crs, expected.rio.transform())
    assert dataset["band_data"].dims == expected["band_data"].dims
    for name in expected.coords.keys() - ({"x", "y"} if expected.rio.transform().is_identity else set()):
        xr.testing.assert_equal(dataset.coords[name].variable, expected[name].variable)


def assert_transform_fits(dataset):
    """The transform that rioxarray finds puts each pixel at its x and y."""
    transform, x, y = dataset.rio.transform(), dataset["x"].values, dataset["y"].values
    np.testing.assert_allclose(transform.c + transform.a * (np.arange(len(x)) + 0.5), x, rtol=1e-12)
    np.testing.assert_allclose(transform.f + transform.e * (np.arange(len(y)) + 0.5), y, rtol=1e-12)
