"""An image's profile: what GDAL reports about its type, its bands and its place on the Earth.

An "item" is one of GDAL's metadata entries, which are pairs of texts. An image has items, and so has each band.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from virtualref.errors import BadData
from virtualref.formats.tiff.netcdf_items import BandDimension, parse_band_dimension, parse_variable_name

RasterioDataset: TypeAlias = Any  # rasterio is optional, and has no type annotations

_PRIMARY_COLOURS = ("red", "green", "blue")


class MaskKind(StrEnum):
    """What marks the missing pixels of a band. Catalogs store these values in the settings of decoders."""

    NONE = "none"
    NODATA = "nodata"  # the band has its nodata value
    ALL_BANDS = "all bands"  # every band has the value that the item NODATA_VALUES lists for it
    ALPHA = "alpha"  # the last band is 0
    STORED = "stored"  # a mask in the TIFF, or in a .msk file, is 0

    def __repr__(self) -> str:
        """Return a fixed text, because it goes into the stored hash `Sidecars.effect`."""
        return f"<Mask.{self.name}: {self.value!r}>"


class Profile(NamedTuple):
    """What GDAL reports about an image, apart from its size.

    The names and the order of the fields, and the `repr` of their values, go into the stored hash `Sidecars.effect`.

    Attributes
    ----------
    dtype
        The type in which GDAL returns the pixels.
    masks
        What marks the missing pixels of each band.
    nodata
        The nodata value of each band. For `MaskKind.ALL_BANDS`, it is the band's value in the item NODATA_VALUES.
    scales, offsets, names, units
        The scale, the offset, the description and the unit of each band. A missing text is "".
    unit_items
        The unit that the items give to each band. All are "" if any band has a unit in `units`.
    rgb_bands
        The numbers of the red, the green and the blue band, counted from 1. It is empty unless all three exist.
    is_unsigned
        Whether the item _Unsigned says that the signed integers are to be read as unsigned, which rioxarray does.
    tags
        The items of the image. If it has one band, or came from netCDF, those that its bands share are included.
    wkt
        The CRS, or "" if there is none.
    transform
        The six numbers of the geotransform in GDAL's order, or None if there is none.
    gcps, rpcs
        The ground control points and the rational polynomial coefficients. Either may be empty.
    variable
        The name that the image had in a netCDF file, or "".
    dimension
        The dimension that the bands stood for in that netCDF file, or None.
    blank
        For each band, the value that GDAL returns in a block that was never written. It is empty if not determined.
    """

    dtype: np.dtype
    masks: tuple[MaskKind, ...]
    nodata: tuple[float | None, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    names: tuple[str, ...]
    units: tuple[str, ...]
    unit_items: tuple[str, ...]
    rgb_bands: tuple[int, ...]
    is_unsigned: bool
    tags: dict[str, str]
    wkt: str
    transform: tuple[float, ...] | None
    gcps: list[dict[str, Any]]
    rpcs: dict[str, Any]
    variable: str
    dimension: BandDimension | None
    blank: tuple[Any, ...] = ()

    @property
    def bands(self) -> int:
        """The number of bands."""
        return len(self.scales)


def read_profile(dataset: RasterioDataset) -> Profile:
    """Return the profile of an open rasterio dataset. No pixel is read, so `Profile.blank` stays empty."""
    gcps, gcp_crs = dataset.gcps
    crs = dataset.crs or gcp_crs
    type_name = dataset.dtypes[0]
    dtype = np.dtype("complex64" if type_name == "complex_int16" else type_name)
    masks = tuple(_mask_kind({flag.name for flag in flags}) for flags in dataset.mask_flag_enums)
    units = tuple(unit or "" for unit in dataset.units)

    items = dataset.tags()
    items_with_first_band = items | dataset.tags(1)
    dimension = parse_band_dimension(items_with_first_band, dataset.count)
    variable = parse_variable_name(items_with_first_band, dimension)
    nodata: tuple[float | None, ...] = tuple(dataset.nodatavals)
    if MaskKind.ALL_BANDS in masks:
        nodata = _parse_nodata_values(items["NODATA_VALUES"])
    if dataset.count == 1 or variable:
        items = items | _shared_band_items(dataset)

    return Profile(
        dtype=dtype,
        masks=masks,
        nodata=nodata,
        scales=dataset.scales,
        offsets=dataset.offsets,
        names=tuple(name or "" for name in dataset.descriptions),
        units=units,
        unit_items=("",) * dataset.count if any(units) else _units_from_items(dataset),
        rgb_bands=_find_rgb_bands(dataset),
        is_unsigned=dtype.kind == "i" and items_with_first_band.get("_Unsigned") == "true",
        tags=items,
        wkt=crs.to_wkt() if crs else "",
        transform=None if dataset.transform.is_identity else dataset.transform.to_gdal(),
        gcps=[point.asdict() for point in gcps],
        rpcs=_read_rpcs(dataset),
        variable=variable,
        dimension=dimension,
    )


def _find_rgb_bands(dataset: RasterioDataset) -> tuple[int, ...]:
    """Return the numbers of the red, the green and the blue band, or an empty tuple if any of them is missing."""
    if dataset.count < len(_PRIMARY_COLOURS):
        return ()
    band_by_colour = {colour.name: band for band, colour in enumerate(dataset.colorinterp, 1)}
    if not all(colour in band_by_colour for colour in _PRIMARY_COLOURS):
        return ()
    return tuple(band_by_colour[colour] for colour in _PRIMARY_COLOURS)


def _shared_band_items(dataset: RasterioDataset) -> dict[str, str]:
    """Return the items that are the same in all bands. GDAL copies a netCDF variable's attributes to each band."""
    first, *others = (dataset.tags(band) for band in dataset.indexes)
    return {key: text for key, text in first.items() if all(other.get(key) == text for other in others)}


def _units_from_items(dataset: RasterioDataset) -> tuple[str, ...]:
    """Return for each band the unit that its own items give, or else the unit that the image's items give, or ""."""
    image_unit = _find_unit(dataset.tags())
    return tuple(_find_unit(dataset.tags(band)) or image_unit for band in dataset.indexes)


def _find_unit(items: Mapping[str, str]) -> str:
    """Return the text of the item "units" or "unit", or "". GDAL ignores the letter case of an item's name."""
    by_lower_case = {key.lower(): text.strip() for key, text in items.items()}
    return by_lower_case.get("units") or by_lower_case.get("unit", "")


def _mask_kind(flags: set[str]) -> MaskKind:
    """Return the kind of mask that the names of rasterio's mask flags for one band describe."""
    if "all_valid" in flags:
        return MaskKind.NONE
    if "alpha" in flags:
        return MaskKind.ALPHA
    if "nodata" in flags:
        return MaskKind.ALL_BANDS if "per_dataset" in flags else MaskKind.NODATA
    return MaskKind.STORED


def _parse_nodata_values(text: str) -> tuple[float, ...]:
    """Return the numbers in the item NODATA_VALUES. Raise BadData if it holds anything else."""
    try:
        return tuple(map(float, text.split()))
    except ValueError:
        raise BadData(f"its item NODATA_VALUES is {text!r}, and not a number for each band") from None


def _read_rpcs(dataset: RasterioDataset) -> dict[str, Any]:
    """Return an image's rational polynomial coefficients, or an empty dict if it has no complete set."""
    try:
        return dataset.rpcs.to_dict() if dataset.rpcs else {}
    except (LookupError, ValueError):  # an incomplete set cannot place the image
        return {}
