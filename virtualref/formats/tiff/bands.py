"""What an image's numbers stand for: masks, scales, units and names."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from virtualref.formats.describing import inline
from virtualref.formats.tiff.directory import Directory
from virtualref.formats.tiff.gdal import MaskKind, Profile
from virtualref.formats.tiff.masking import masks_other_values
from virtualref.formats.tiff.netcdf_items import unused_items
from virtualref.formats.tiff.tags import Tag
from virtualref.model.bands import NAME, definition_of, unit_attrs
from virtualref.model.layout import PACKING
from virtualref.model.quantity import RGB_BANDS
from virtualref.model.semantic_attrs import DEFINITION, MEANING, without
from virtualref.model.stored import Attrs, StoredArray

# A file that was made from netCDF has such items. GDAL does not act on them, but xarray or rioxarray would.
_ACTED_ON = (*PACKING, *MEANING, "_Encoding", "bounds", "calendar", "coordinates", "dtype", "nodata", "units")
_LARGEST_EXACT = 1 << 53  # a float holds no larger integer exactly


class Unpacking(NamedTuple):
    """How stored numbers become rioxarray's values: by CF's attributes, and by a decoder where those do not suffice."""

    attrs: Attrs
    scaling: dict[str, Any]  # the keywords of `masking.unpacked`, if the decoder must give floats
    inexact_nodata: str = ""  # in hex, a `_FillValue` for which GDAL masks other values too


def unpacking_of(directory: Directory, profile: Profile) -> Unpacking:
    """CF has one scale and one nodata for a variable, and no mask. Raise ValueError for a nodata that is unknown."""
    nodata = [_nodata(directory, profile, band) for band in range(profile.bands)]
    texts = ["" if value is None else value.tobytes().hex() for value in nodata]
    masks = [
        MaskKind.NONE if mask in (MaskKind.NODATA, MaskKind.ALL_BANDS) and not _can_match(mask, text, texts) else mask
        for mask, text in zip(profile.masks, texts, strict=True)
    ]
    is_masked_alike = len(set(texts)) == 1 and set(masks) <= {MaskKind.NONE, MaskKind.NODATA}
    is_scaled_alike = len(set(map(repr, zip(profile.scales, profile.offsets, strict=True)))) == 1
    attrs: dict[str, Any] = {}
    if is_scaled_alike and (profile.scales[0], profile.offsets[0]) != (1, 0):
        attrs = {"scale_factor": np.float64(profile.scales[0]), "add_offset": np.float64(profile.offsets[0])}

    if is_masked_alike and is_scaled_alike:
        if profile.is_unsigned:
            attrs["_Unsigned"] = "true"
        if nodata[0] is None:
            return Unpacking(attrs, {})
        return Unpacking(attrs | {"_FillValue": nodata[0]}, {}, texts[0] if masks_other_values(nodata[0]) else "")

    dtype = np.result_type(profile.dtype, np.float32).newbyteorder("<")  # as in rioxarray
    scaling: dict[str, Any] = {
        "dtype": dtype.str,
        "nodata": texts[0] if is_masked_alike else texts,
        "scales": ["1"] * profile.bands if is_scaled_alike else list(map(repr, profile.scales)),
        "offsets": ["0"] * profile.bands if is_scaled_alike else list(map(repr, profile.offsets)),
    }
    if not is_masked_alike:
        scaling["masks"] = [mask.value for mask in masks]
    if profile.is_unsigned:
        scaling["unsigned"] = True
    return Unpacking(attrs | {"_FillValue": dtype.type("nan")}, scaling)


def rounded_nodata(unpacking: Unpacking) -> np.integer | None:
    """Return an integer nodata that xarray, which compares floats, cannot tell from its neighbours."""
    nodata = unpacking.attrs.get("_FillValue")
    if not isinstance(nodata, np.integer):
        return None
    meant = nodata.view(f"u{nodata.itemsize}") if "_Unsigned" in unpacking.attrs else nodata
    return meant if abs(int(meant)) >= _LARGEST_EXACT else None


def masking_exactly(unpacking: Unpacking) -> Unpacking:
    """Have the decoder mask a `rounded_nodata`, and give floats."""
    scaling = {"dtype": "<f8", "nodata": unpacking.attrs["_FillValue"].tobytes().hex(), "scales": [], "offsets": []}
    if "_Unsigned" in unpacking.attrs:
        scaling["unsigned"] = True
    return Unpacking(without(("_Unsigned",), unpacking.attrs) | {"_FillValue": np.float64("nan")}, scaling)


def _can_match(mask: MaskKind, text: str, texts: list[str]) -> bool:
    """Tell whether the type holds all the values that a mask looks for."""
    return all(texts) if mask == MaskKind.ALL_BANDS else bool(text)


def _nodata(directory: Directory, profile: Profile, band: int) -> np.number | None:
    """Return a band's nodata as a value of the image's type, if GDAL masks by it."""
    dtype = profile.dtype
    nodata = profile.nodata[band]
    mask = profile.masks[band]
    if mask not in (MaskKind.NODATA, MaskKind.ALL_BANDS):
        return None
    if dtype.kind not in "iu":
        with np.errstate(over="ignore"):
            return None if nodata is None else np.array(nodata).astype(dtype)[()]
    with suppress(KeyError, ValueError, OverflowError):  # rasterio gives a float, which rounds 64-bit integers
        exact = int(directory.fields[Tag.NODATA].data.rstrip(b"\0"))
        if nodata is None or float(exact) == nodata:
            return dtype.type(exact)
    if nodata is None or not np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max + 0.0:
        return None
    if abs(nodata) > _LARGEST_EXACT and nodata != np.iinfo(dtype).min:
        raise ValueError(
            f"its nodata, about {nodata:.7g}, is not in its own tag, and rasterio rounds it. Write it there with "
            "gdal_translate -of COG"
        )
    return np.array(nodata).astype(dtype)[()]


def band_attrs(profile: Profile, *, is_plain: bool) -> dict[str, Any]:
    """CF has one name and one unit for a variable. Where the bands differ, see `band_coordinates`.

    An image `is_plain` if it must agree with those that version 1 of the format has scanned.
    """
    items = unused_items(profile.tags, profile.variable, profile.dimension)
    attrs: dict[str, Any] = {f"tag_{key}" if key in _ACTED_ON else key: text for key, text in items.items()}
    attrs.pop("tag_units", None)  # it is the unit, or a band's own overrules it
    if len(set(profile.names)) == 1 and profile.names[0]:
        attrs[NAME] = profile.names[0]
    if len(set(profile.units)) == 1 and profile.units[0]:
        attrs |= {"units": profile.units[0]} if is_plain else unit_attrs(profile.units[0])
    if len(set(profile.unit_items)) == 1 and profile.unit_items[0]:
        attrs |= unit_attrs(profile.unit_items[0])
        if is_plain:  # the records of version 1 can be compared only by this
            attrs["tag_units"] = profile.unit_items[0]
    if profile.rgb_bands:
        attrs[RGB_BANDS] = ", ".join(map(str, profile.rgb_bands))
    attrs[DEFINITION] = definition_of(profile.units if is_plain else _units(profile))
    return attrs


def _units(profile: Profile) -> tuple[str, ...]:
    return profile.units if any(profile.units) else profile.unit_items


def band_coordinates(dim: str, profile: Profile, vertical: str) -> dict[str, StoredArray]:
    """As coordinates they follow a selection of bands, and files are compared in them.

    `vertical` spells a vertical CRS that the grid mapping lacks, as rioxarray's does.
    """
    labels: ArrayLike = np.arange(1, profile.bands + 1, dtype=np.int64)
    attrs = {}
    if profile.dimension:
        labels = profile.dimension.labels
        attrs = without(set(_ACTED_ON) - {"units", "calendar"}, profile.dimension.attrs)
    if vertical:
        attrs[DEFINITION] = f"values that count {vertical}"
    coordinates = {dim: inline([dim], labels, attrs)}
    for name, texts in (("name", profile.names), ("units", _units(profile))):
        if len(set(texts)) > 1:
            coordinates[f"{dim}_{name}"] = inline([dim], texts)
    return coordinates
