"""A TIFF's full-resolution images as datasets: the first at the root, and each further one in a group."""

import hashlib
from collections.abc import Sequence

from virtualref.formats.describing import contents
from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.bands import band_attrs, band_coordinates, nodata_notices
from virtualref.formats.tiff.blocks import Grid, as_chunks, as_one_chunk, why_indivisible, why_unscalable
from virtualref.formats.tiff.directory import Directory, damaged, read_directories
from virtualref.formats.tiff.gdal import Profile, profile_of_file, profile_of_tags
from virtualref.formats.tiff.georeference import grid_mapping, map_coordinates
from virtualref.formats.tiff.sidecars import check_sidecars
from virtualref.formats.tiff.tags import MASK, OVERVIEW, Tag
from virtualref.model.stored import Scan, StoredArray
from virtualref.read.plugins import import_extra

_REWRITE = "Rewrite it, as with gdal_translate -of COG"


def scan(opened: OpenFile) -> Scan:
    for module in ("rasterio", "imagecodecs"):
        import_extra(module, "tiff")
    directories = list(read_directories(opened))
    if not directories:
        raise damaged("it has no image")
    for directory in directories:
        _check_complete(opened, directory)
    first, *others = directories
    profile, whole = _first_profile(opened, first)
    arrays, skipped = _arrays(first, profile, "", opened.size if whole else 0), {}
    pages = [one for one in others if not one.integer(Tag.SUBFILE_TYPE, 0) & (OVERVIEW | MASK)]
    for number, page in enumerate(pages, 2):
        try:
            arrays |= {f"page_{number}/{name}": array for name, array in _later_page(page, number).items()}
        except ValueError as error:
            skipped[f"page_{number}"] = str(error).partition(". ")[0]
    notices = [*check_sidecars(opened, profile), *nodata_notices(profile)]
    if whole:
        notices.append(f"any read decodes the whole file, since {whole}. {_REWRITE}")
    if pages:
        notices.append("it has several images, and those after the first are in the groups page_2, page_3 and so on")
    if any(one.integer(Tag.SUBFILE_TYPE, 0) & MASK for one in others):
        notices.append("its internal mask is not applied, so the pixels under it have their stored values")
    if {1, 2} & {*first.integers(Tag.EXTRA_SAMPLES).tolist()}:
        notices.append("its alpha band is a band like the others, and masks nothing")
    identity = _identity([first, *pages]) + opened.size.to_bytes(8) * bool(whole)
    return contents(arrays, skipped=skipped, notices=notices, identity=identity)


def _check_complete(opened: OpenFile, directory: Directory) -> None:
    offset, nbytes = directory.blocks()
    count = min(len(offset), len(nbytes))
    opened.check_size(int((offset[:count] + nbytes[:count]).max(initial=0)))


def _first_profile(opened: OpenFile, directory: Directory) -> tuple[Profile, str]:
    """And why its file is one chunk, if it is."""
    reason = why_indivisible(directory)
    try:
        profile = profile_of_file(opened.read(0, opened.size)) if reason else profile_of_tags(directory)
    except ValueError as error:
        raise ValueError(f"{error}. Replace the file, or install a rasterio whose GDAL reads it") from error
    return profile, reason or why_unscalable(directory, profile)


def _later_page(directory: Directory, number: int) -> dict[str, StoredArray]:
    """Its dimensions have names of their own, since a group must agree with the root on those that they share."""
    if reason := why_indivisible(directory) or why_unscalable(directory, profile_of_tags(directory)):
        raise ValueError(reason)
    return _arrays(directory, profile_of_tags(directory), f"_{number}", 0)


def _arrays(directory: Directory, profile: Profile, suffix: str, whole_size: int) -> dict[str, StoredArray]:
    """`whole_size` is that of a file that must be one chunk."""
    grid, dims = Grid.of(directory), (f"band{suffix}", f"y{suffix}", f"x{suffix}")
    coordinates = {
        **band_coordinates(dims[0], profile),
        **map_coordinates(dims[1:], grid.shape[1:], profile),
        "spatial_ref": grid_mapping(profile),
    }
    named = " ".join(name for name in coordinates if name not in dims)
    attrs = band_attrs(directory, profile) | {"grid_mapping": "spatial_ref", "coordinates": named}
    if whole_size:
        return {"band_data": as_one_chunk(dims, directory, profile, whole_size, attrs), **coordinates}
    return {"band_data": as_chunks(dims, directory, profile, attrs), **coordinates}


def _identity(pages: Sequence[Directory]) -> bytes:
    digest = hashlib.sha256()
    for page in pages:
        for tag, field in page.fields.items():
            digest.update(f"{page.order}{tag} {field.type} {len(field.data)} ".encode() + field.data)
    return digest.digest()
