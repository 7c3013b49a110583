"""Asking GDAL, through rasterio, about a TIFF in memory."""

import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from virtualref.formats.plugins import import_extra
from virtualref.formats.tiff.directory import Directory, one_block_file, unwritten_file
from virtualref.formats.tiff.netcdf_items import BandDimension, band_dimension, variable_name
from virtualref.formats.tiff.tags import PLACING, Tag

IMAGE = "image.tif"  # the name of a TIFF in memory, unless its sidecars need its own
_PRIMARY_COLOURS = ("red", "green", "blue")
_VERTICAL_KEYS = (4096, 4098, 4099)  # GeoTIFF's keys for the vertical CRS, its datum and its unit


class MaskKind(StrEnum):
    """What marks the missing pixels of a band. Decoders' settings store the values."""

    NONE = "none"
    NODATA = "nodata"  # the band has its nodata value
    ALL_BANDS = "all bands"  # each band has its value in the item NODATA_VALUES
    ALPHA = "alpha"  # the last band is 0
    STORED = "stored"  # a mask in the TIFF, or in a .msk file, is 0


class Profile(NamedTuple):
    """What GDAL says of an image, but for its size."""

    dtype: np.dtype
    masks: tuple[MaskKind, ...]  # by band, like the next five
    nodata: tuple[float | None, ...]  # for Mask.ALL_BANDS, the band's value in NODATA_VALUES
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    names: tuple[str, ...]
    units: tuple[str, ...]
    unit_items: tuple[str, ...]  # by band, the unit in its metadata. All are empty if any band has a unit of its own
    rgb_bands: tuple[int, ...]  # the numbers of the red, the green and the blue band, if it has all three
    is_unsigned: bool  # whether the item _Unsigned says that its signed integers are not, which rioxarray heeds
    tags: dict[str, str]
    wkt: str
    transform: tuple[float, ...] | None  # in GDAL's order
    gcps: list[dict[str, Any]]
    rpcs: dict[str, Any]
    variable: str  # the name that it had in a netCDF file, or nothing
    dimension: BandDimension | None  # what its bands stood for there
    blank: tuple[Any, ...] = ()  # by band, what a block that was never written reads as

    @property
    def bands(self) -> int:
        return len(self.scales)


@contextmanager
def opening(
    file: bytes, *, name: str = IMAGE, sidecars: Mapping[str, bytes] = {}, quietly: bool = True, **options: str
) -> Iterator[Any]:
    """Open a TIFF as a rasterio dataset, in a folder in memory with its sidecars. Raise ValueError.

    Unless `quietly`, it warns of a file that is not georeferenced. The `options` configure GDAL.
    """
    rasterio = import_extra("rasterio", "tiff")
    folder = uuid.uuid4().hex
    try:
        with rasterio.Env(**options), ExitStack() as stack:
            for sidecar, data in sidecars.items():
                stack.enter_context(rasterio.MemoryFile(data, dirname=folder, filename=sidecar))
            memory = stack.enter_context(rasterio.MemoryFile(file, dirname=folder, filename=name))
            if quietly:
                with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
                    source = memory.open(driver="GTiff")
            else:
                source = memory.open(driver="GTiff")
            with source:
                yield source
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError, rasterio._err.CPLE_BaseError) as error:
        cause = str(error.__cause__ or error).rpartition(name)[2].strip(":,. ")
        raise ValueError(f"GDAL cannot read it ({cause})") from error
    except UnicodeDecodeError as error:
        raise ValueError("GDAL cannot read it (it has a text that is not UTF-8)") from error


def profile_of_tags(directory: Directory) -> Profile:
    """Describe an image by one of a single unwritten pixel that has the same tags."""
    return _profile_of_pixel(_pixel_file(directory))


def _pixel_file(directory: Directory) -> bytes:
    tags = {*directory.fields} - {*PLACING, Tag.SUBFILE_TYPE}
    return one_block_file(directory.only(tags), 1, 1, b"")


@lru_cache(maxsize=32)
def _profile_of_pixel(file: bytes) -> Profile:
    with opening(file) as source:
        return _profile(source)._replace(blank=_first_pixel(source))


def profile_of_file(file: bytes) -> Profile:
    with opening(file) as source:
        return _profile(source)


def profile_with_sidecars(file: bytes | Directory, own: Profile, name: str, sidecars: Mapping[str, bytes]) -> Profile:
    """Describe a TIFF with its sidecars. Some of those hold only for its size, so its stand-in has that too."""
    if not name.isascii():  # rasterio takes only names that are valid UTF-8
        name = name.encode(errors="replace").decode()
        sidecars = {sidecar.encode(errors="replace").decode(): data for sidecar, data in sidecars.items()}
    # The user's own configuration of GDAL may turn sidecars off, for speed. What a scan gives must not depend on that.
    options = {"GDAL_DISABLE_READDIR_ON_OPEN": "NO", "GDAL_PAM_ENABLED": "YES"}
    data = unwritten_file(file) if isinstance(file, Directory) else file
    with opening(data, name=name, sidecars=sidecars, quietly=True, **options) as source:
        profile = _profile(source)
        has_other_blank = isinstance(file, Directory) and profile.nodata != own.nodata and not file.blocks()[1].all()
        return profile._replace(blank=_first_pixel(source) if has_other_blank else own.blank)


def _first_pixel(source: Any) -> tuple[Any, ...]:
    """Read one band for each nodata. rasterio's time for all of them grows with the square of their number."""
    texts = list(map(repr, source.nodatavals))
    bands = {text: band for band, text in enumerate(texts, 1)}
    values = {text: source.read(band, window=((0, 1), (0, 1)))[0, 0] for text, band in bands.items()}
    return tuple(values[text] for text in texts)


def masked_bands(mask_file: bytes, bands: int) -> list[bool]:
    """Tell for each band whether a `.msk` file has its mask. GDAL takes only those for which it gives flags."""
    with opening(mask_file) as source:
        tags = source.tags()
    return [f"INTERNAL_MASK_FLAGS_{band}" in tags for band in range(1, bands + 1)]


def hidden_vertical_crs(directory: Directory, profile: Profile) -> str:
    """Return the whole CRS of a GeoTIFF 1.0 with a vertical part, which GDAL shows only on request. Else nothing."""
    field = directory.fields.get(Tag.GEO_KEYS)
    if field is None or not profile.wkt or "VERT" in profile.wkt:
        return ""
    keys = np.frombuffer(field.data, directory.order + "u2", len(field.data) // 2)[4::4].tolist()
    if not any(key in _VERTICAL_KEYS for key in keys):
        return ""
    with opening(_pixel_file(directory), GTIFF_REPORT_COMPD_CS="YES") as source:
        wkt = source.crs.to_wkt() if source.crs else ""
    return wkt if "VERT" in wkt else ""


def _profile(source: Any) -> Profile:
    gcps, gcp_crs = source.gcps
    crs = source.crs or gcp_crs
    dtype = np.dtype("complex64" if source.dtypes[0] == "complex_int16" else source.dtypes[0])
    masks = tuple(_mask({flag.name for flag in flags}) for flags in source.mask_flag_enums)
    tags = source.tags()
    of_first_band = source.tags(1)
    dimension = band_dimension(tags | of_first_band, source.count)
    variable = variable_name(tags | of_first_band, dimension)
    units = tuple(unit or "" for unit in source.units)
    return Profile(
        dtype=dtype,
        masks=masks,
        nodata=_listed_nodata(tags["NODATA_VALUES"]) if MaskKind.ALL_BANDS in masks else tuple(source.nodatavals),
        scales=source.scales,
        offsets=source.offsets,
        names=tuple(name or "" for name in source.descriptions),
        units=units,
        unit_items=("",) * source.count if any(units) else _unit_items(source),
        rgb_bands=_rgb_bands(source),
        is_unsigned=dtype.kind == "i" and (tags | of_first_band).get("_Unsigned") == "true",
        tags=tags | _shared_items(source) if source.count == 1 or variable else tags,
        wkt=crs.to_wkt() if crs else "",
        transform=None if source.transform.is_identity else source.transform.to_gdal(),
        gcps=[point.asdict() for point in gcps],
        rpcs=_rpcs(source),
        variable=variable,
        dimension=dimension,
    )


def _rgb_bands(source: Any) -> tuple[int, ...]:
    if source.count < len(_PRIMARY_COLOURS):
        return ()
    bands = {colour.name: band for band, colour in enumerate(source.colorinterp, 1)}
    return tuple(bands[name] for name in _PRIMARY_COLOURS) if bands.keys() >= set(_PRIMARY_COLOURS) else ()


def _shared_items(source: Any) -> dict[str, str]:
    """Return the items that all bands have alike, as those of one netCDF variable have its attributes."""
    first, *others = (source.tags(band) for band in source.indexes)
    return {key: text for key, text in first.items() if all(other.get(key) == text for other in others)}


def _unit_items(source: Any) -> tuple[str, ...]:
    """Return the unit that each band's metadata gives, or else the image's."""
    of_image = _unit_in(source.tags())
    return tuple(_unit_in(source.tags(band)) or of_image for band in source.indexes)


def _unit_in(items: Mapping[str, str]) -> str:
    """Return the item "units" or "unit". GDAL ignores the letter case of their names."""
    by_lower_case = {key.lower(): text.strip() for key, text in items.items()}
    return by_lower_case.get("units") or by_lower_case.get("unit", "")


def _mask(flags: set[str]) -> MaskKind:
    if "all_valid" in flags:
        return MaskKind.NONE
    if "alpha" in flags:
        return MaskKind.ALPHA
    if "nodata" in flags:
        return MaskKind.ALL_BANDS if "per_dataset" in flags else MaskKind.NODATA
    return MaskKind.STORED


def _listed_nodata(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split()))
    except ValueError:
        raise ValueError(f"its item NODATA_VALUES is {text!r}, and not a number for each band") from None


def _rpcs(source: Any) -> dict[str, Any]:
    try:
        return source.rpcs.to_dict() if source.rpcs else {}
    except (LookupError, ValueError):  # an incomplete set places nothing
        return {}
