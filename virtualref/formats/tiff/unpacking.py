"""How an image's stored numbers are unpacked, that is, masked and scaled, to give the values that rioxarray gives.

CF's attributes allow one scale and one nodata value for a variable, and no mask. Where that is enough, xarray does the
unpacking. Otherwise the decoder does it, and returns floats.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import BadData, Remedy
from virtualref.formats.tiff.directory import Directory
from virtualref.formats.tiff.masking import masks_other_values
from virtualref.formats.tiff.profile import MaskKind, Profile
from virtualref.formats.tiff.tags import Tag
from virtualref.model.semantic_attrs import without
from virtualref.model.stored import Attrs

_LARGEST_EXACT = 1 << 53  # beyond this, a float cannot hold every integer


class Unpacking(NamedTuple):
    """How the work of masking and scaling an image is divided between CF's attributes and the decoder.

    Attributes
    ----------
    attrs
        The CF attributes that xarray acts on.
    scaling
        The keyword arguments of `mask_and_scale` if the decoder must return floats. Otherwise it is empty.
    inexact_nodata
        The bytes of the `_FillValue` in hex, if GDAL also masks values that are not equal to it. Otherwise it is "".
    """

    attrs: Attrs
    scaling: dict[str, Any]
    inexact_nodata: str = ""


def plan_unpacking(directory: Directory, profile: Profile) -> Unpacking:
    """Return how an image is to be masked and scaled. Raise BadData if its exact nodata value cannot be known."""
    nodata = [_band_nodata(directory, profile, band) for band in range(profile.bands)]
    hex_nodata = ["" if value is None else value.tobytes().hex() for value in nodata]
    masks = _effective_masks(profile, hex_nodata)
    is_masked_alike = len(set(hex_nodata)) == 1 and set(masks) <= {MaskKind.NONE, MaskKind.NODATA}
    distinct_scalings = {repr(pair) for pair in zip(profile.scales, profile.offsets, strict=True)}
    is_scaled_alike = len(distinct_scalings) == 1

    attrs: dict[str, Any] = {}
    if is_scaled_alike and (profile.scales[0], profile.offsets[0]) != (1, 0):
        attrs = {"scale_factor": np.float64(profile.scales[0]), "add_offset": np.float64(profile.offsets[0])}

    if is_masked_alike and is_scaled_alike:
        if profile.is_unsigned:
            attrs["_Unsigned"] = "true"
        if nodata[0] is None:
            return Unpacking(attrs, scaling={})
        attrs["_FillValue"] = nodata[0]
        inexact_nodata = hex_nodata[0] if masks_other_values(nodata[0]) else ""
        return Unpacking(attrs, scaling={}, inexact_nodata=inexact_nodata)

    dtype = np.result_type(profile.dtype, np.float32).newbyteorder("<")  # as in rioxarray
    scaling: dict[str, Any] = {
        "dtype": dtype.str,
        "nodata": hex_nodata[0] if is_masked_alike else hex_nodata,
        "scales": ["1"] * profile.bands if is_scaled_alike else list(map(repr, profile.scales)),
        "offsets": ["0"] * profile.bands if is_scaled_alike else list(map(repr, profile.offsets)),
    }
    if not is_masked_alike:
        scaling["masks"] = [mask.value for mask in masks]
    if profile.is_unsigned:
        scaling["unsigned"] = True
    attrs["_FillValue"] = dtype.type("nan")
    return Unpacking(attrs, scaling)


def find_ambiguous_nodata(unpacking: Unpacking) -> np.integer | None:
    """Return the nodata value if it is an integer too large for a float to hold exactly, and otherwise None.

    xarray compares floats when it masks, so it cannot distinguish such a value from the integers next to it.
    """
    nodata = unpacking.attrs.get("_FillValue")
    if not isinstance(nodata, np.integer):
        return None
    value = nodata.view(f"u{nodata.itemsize}") if "_Unsigned" in unpacking.attrs else nodata
    return value if abs(int(value)) >= _LARGEST_EXACT else None


def move_masking_to_decoder(unpacking: Unpacking) -> Unpacking:
    """Return an unpacking in which the decoder masks an integer nodata value exactly, and returns doubles."""
    hex_nodata = unpacking.attrs["_FillValue"].tobytes().hex()
    scaling = {"dtype": "<f8", "nodata": hex_nodata, "scales": [], "offsets": []}
    if "_Unsigned" in unpacking.attrs:
        scaling["unsigned"] = True
    attrs = without(("_Unsigned",), unpacking.attrs) | {"_FillValue": np.float64("nan")}
    return Unpacking(attrs, scaling)


def _effective_masks(profile: Profile, hex_nodata: list[str]) -> list[MaskKind]:
    """Return the kind of each band's mask, with NONE for a mask that looks for a value outside the image's type.

    `hex_nodata` has each band's nodata value in hex, or "" if the band has none that the type can hold.
    """
    all_bands_have_nodata = all(hex_nodata)
    masks = []
    for mask, band_nodata in zip(profile.masks, hex_nodata, strict=True):
        misses_band_value = mask == MaskKind.NODATA and not band_nodata
        misses_any_value = mask == MaskKind.ALL_BANDS and not all_bands_have_nodata
        masks.append(MaskKind.NONE if misses_band_value or misses_any_value else mask)
    return masks


def _band_nodata(directory: Directory, profile: Profile, band: int) -> np.number | None:
    """Return a band's nodata value in the image's type, or None if GDAL masks by no such value. Bands count from 0."""
    if profile.masks[band] not in (MaskKind.NODATA, MaskKind.ALL_BANDS):
        return None
    nodata = profile.nodata[band]
    if profile.dtype.kind in "iu":
        return _integer_nodata(directory, nodata, profile.dtype)
    if nodata is None:
        return None
    with np.errstate(over="ignore"):
        return np.array(nodata).astype(profile.dtype)[()]


def _integer_nodata(directory: Directory, nodata: float | None, dtype: np.dtype) -> np.number | None:
    """Return the nodata value that rasterio reports as an exact integer, or None if `dtype` cannot hold it.

    rasterio reports a float, which rounds 64-bit integers. So the text in the image's nodata tag is used if it agrees.
    Raise BadData if the value may have been rounded, and the tag does not have it.
    """
    with suppress(KeyError, ValueError, OverflowError):
        exact = int(directory.fields[Tag.NODATA].data.rstrip(b"\0"))
        if nodata is None or float(exact) == nodata:
            return dtype.type(exact)
    limits = np.iinfo(dtype)
    if nodata is None or not limits.min <= nodata <= float(limits.max):
        return None
    if abs(nodata) > _LARGEST_EXACT and nodata != limits.min:
        raise BadData(
            f"its nodata value, about {nodata:.7g}, is not in the TIFF's nodata tag, and rasterio rounds it",
            remedies=[Remedy("Write the value into that tag with gdal_translate -of COG.")],
        )
    return np.array(nodata).astype(dtype)[()]
