"""Asking GDAL, through rasterio, about a TIFF in memory."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from virtualref.formats.tiff.directory import Directory, one_block_file
from virtualref.formats.tiff.tags import PLACING, Tag
from virtualref.read.plugins import import_extra


class Profile(NamedTuple):
    """What GDAL says of an image, but for its size."""

    dtype: np.dtype
    nodata: float | None
    is_masked: bool  # whether `nodata` marks any value of this type
    scales: tuple[float, ...]  # by band, like the next three
    offsets: tuple[float, ...]
    names: tuple[str, ...]
    units: tuple[str, ...]
    tags: dict[str, str]
    wkt: str
    transform: tuple[float, ...] | None  # in GDAL's order
    gcps: list[dict[str, Any]]
    rpcs: dict[str, Any]
    blank: Any = 0  # what a block that was never written reads as

    @property
    def bands(self) -> int:
        return len(self.scales)


@contextmanager
def opening(file: bytes, *, quietly: bool = True) -> Iterator[Any]:
    """A rasterio dataset. Unless `quietly`, it warns of a file that is not georeferenced. Raises ValueError."""
    rasterio = import_extra("rasterio", "tiff")
    try:
        with rasterio.Env(), rasterio.MemoryFile(file, filename="image.tif") as memory:
            if quietly:
                with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
                    source = memory.open(driver="GTiff")
            else:
                source = memory.open(driver="GTiff")
            with source:
                yield source
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError) as error:
        cause = str(error.__cause__ or error).rpartition("image.tif")[2].strip(":,. ")
        raise ValueError(f"GDAL cannot read it ({cause})") from error


def profile_of_tags(directory: Directory) -> Profile:
    """From an image of one unwritten pixel that has the same tags."""
    tags = {*directory.fields} - {*PLACING, Tag.SUBFILE_TYPE}
    return _profile_of_pixel(one_block_file(directory.only(tags), 1, 1, b""))


@lru_cache(maxsize=32)
def _profile_of_pixel(file: bytes) -> Profile:
    with opening(file) as source:
        return _profile(source)._replace(blank=source.read(1)[0, 0])


def profile_of_file(file: bytes) -> Profile:
    with opening(file) as source:
        return _profile(source)


def profile_with_sidecars(path: str) -> Profile:
    """Of a local file, as GDAL opens it."""
    rasterio = import_extra("rasterio", "tiff")
    with warnings.catch_warnings(action="ignore"), rasterio.open(Path(path), driver="GTiff") as source:
        return _profile(source)


def _profile(source: Any) -> Profile:
    gcps, gcp_crs = source.gcps
    crs = source.crs or gcp_crs
    return Profile(
        np.dtype("complex64" if source.dtypes[0] == "complex_int16" else source.dtypes[0]),
        source.nodata,
        not any(flag.name == "all_valid" for flag in source.mask_flag_enums[0]),
        source.scales,
        source.offsets,
        tuple(name or "" for name in source.descriptions),
        tuple(unit or "" for unit in source.units),
        source.tags() | (source.tags(1) if source.count == 1 else {}),
        crs.to_wkt() if crs else "",
        None if source.transform.is_identity else source.transform.to_gdal(),
        [point.asdict() for point in gcps],
        _rpcs(source),
    )


def _rpcs(source: Any) -> dict[str, Any]:
    try:
        return source.rpcs.to_dict() if source.rpcs else {}
    except (LookupError, ValueError):  # an incomplete set places nothing
        return {}
