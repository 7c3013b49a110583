"""What an image's numbers stand for: nodata, scales, units and names."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from virtualref.formats.describing import inline
from virtualref.formats.tiff.directory import Directory
from virtualref.formats.tiff.gdal import Profile
from virtualref.formats.tiff.tags import Tag
from virtualref.model.layout import PACKING
from virtualref.model.meaning import DEFINITION, MEANING
from virtualref.model.stored import StoredArray

# A file that was made from netCDF has such items. GDAL does not act on them, but xarray or rioxarray would.
_ACTED_ON = (*PACKING, *MEANING, "_Encoding", "bounds", "calendar", "coordinates", "dtype", "nodata", "units")


def band_attrs(directory: Directory, profile: Profile) -> dict[str, Any]:
    """CF has one name, unit and scale for a variable. Where the bands differ, see `band_coordinates` and `scaling`."""
    attrs: dict[str, Any] = {f"tag_{key}" if key in _ACTED_ON else key: text for key, text in profile.tags.items()}
    if len(set(profile.names)) == 1 and profile.names[0]:
        attrs["long_name"] = profile.names[0]
    if len(set(profile.units)) == 1 and profile.units[0]:
        attrs["units"] = profile.units[0]
    attrs[DEFINITION] = f"units by band: {profile.units}" if len(set(profile.units)) > 1 else "one unit for all bands"
    if _is_scaled_by_band(profile):
        return attrs | {"_FillValue": _scaled_dtype(profile).type("nan")}
    if (profile.scales[0], profile.offsets[0]) != (1, 0):
        attrs |= {"scale_factor": np.float64(profile.scales[0]), "add_offset": np.float64(profile.offsets[0])}
    if (nodata := _nodata(directory, profile)) is not None:
        attrs["_FillValue"] = nodata
    return attrs


def scaling(directory: Directory, profile: Profile) -> dict[str, Any]:
    """The settings with which the decoder unpacks bands that each have their own scale; else none."""
    if not _is_scaled_by_band(profile):
        return {}
    nodata = _nodata(directory, profile)
    numbers = {"scales": list(map(repr, profile.scales)), "offsets": list(map(repr, profile.offsets))}
    return {"dtype": _scaled_dtype(profile).str, "nodata": "" if nodata is None else nodata.tobytes().hex(), **numbers}


def _scaled_dtype(profile: Profile) -> np.dtype:
    """As in rioxarray."""
    return np.result_type(profile.dtype, np.float32).newbyteorder("<")


def band_coordinates(dim: str, profile: Profile) -> dict[str, StoredArray]:
    """As coordinates they follow a selection of bands, and files are compared in them."""
    found: dict[str, Any] = {dim: np.arange(1, profile.bands + 1, dtype=np.int64)}
    for name, texts in (("name", profile.names), ("units", profile.units)):
        if len(set(texts)) > 1:
            found[f"{dim}_{name}"] = texts
    return {name: inline([dim], values) for name, values in found.items()}


def _is_scaled_by_band(profile: Profile) -> bool:
    return len({*zip(profile.scales, profile.offsets, strict=True)}) > 1


def _nodata(directory: Directory, profile: Profile) -> Any:
    """As a value of the image's type, if GDAL masks any."""
    dtype, nodata = profile.dtype, profile.nodata
    if dtype.kind in "iu":
        with suppress(KeyError, ValueError, OverflowError):  # rasterio gives a float, which rounds 64-bit integers
            return dtype.type(int(directory.fields[Tag.NODATA].data.rstrip(b"\0")))
    if nodata is None or not profile.is_masked:
        return None
    fits = dtype.kind not in "iu" or np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max
    return np.array(nodata).astype(dtype)[()] if fits else None


def nodata_notices(profile: Profile) -> Iterator[str]:
    """GDAL masks floats that are nearly nodata. That matters where a writer printed the limit with too few digits."""
    if profile.dtype == np.float32 and profile.nodata:
        limit = np.copysign(np.finfo(np.float32).max, np.float32(np.sign(profile.nodata)))
        if profile.nodata in np.array([f"{limit:.5e}", f"{limit:.6e}"], np.float32).tolist():
            yield f"its nodata is {profile.nodata:.7g}, so {limit!s} is not masked. If it should be, use set_attrs"
