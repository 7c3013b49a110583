"""Scanning a TIFF. A page is a full-resolution image, as opposed to an overview or a mask.

The first page becomes the root of the dataset, and each further page becomes a group. Only the first page can have a
stored mask or sidecars. Its "bare profile" is what GDAL reports about it when the sidecars are left out.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from virtualref.errors import BadData, Remedy, Unsupported, Wording, code_of, explain, remedies_of
from virtualref.formats.describing import contents
from virtualref.formats.failures import REPLACE_FILE
from virtualref.formats.format import OpenFile
from virtualref.formats.plugins import import_extra
from virtualref.formats.tiff.bands import band_attrs, band_coordinates
from virtualref.formats.tiff.blocks import check_blocks, why_blocks_are_inseparable
from virtualref.formats.tiff.directory import Directory, read_directories, read_subdirectories
from virtualref.formats.tiff.failures import REWRITE_AS_COG, damaged_tiff
from virtualref.formats.tiff.gdal import (
    find_hidden_compound_crs,
    find_masked_bands,
    profile_of_file,
    profile_of_tags,
    profile_with_sidecars,
)
from virtualref.formats.tiff.georeference import describe_grid_mapping, format_vertical_crs, map_coordinates
from virtualref.formats.tiff.pixels import (
    describe_pixels_as_whole_file,
    describe_pixels_by_block,
    why_unpacking_needs_whole_file,
)
from virtualref.formats.tiff.profile import MaskKind, Profile
from virtualref.formats.tiff.sidecars import FetchedSidecars, fetch_sidecars
from virtualref.formats.tiff.stored_masks import find_mask
from virtualref.formats.tiff.tags import MASK, OVERVIEW, Tag
from virtualref.formats.tiff.unpacking import plan_unpacking
from virtualref.model.bands import PLAIN_KEY, PLAIN_NAME
from virtualref.model.source import NO_SOURCE
from virtualref.model.stored import Scan, StoredArray
from virtualref.storage import urls

_GRID_MAPPING = "spatial_ref"


def scan(opened: OpenFile) -> Scan:
    """Describe the pages of a TIFF as arrays, with their coordinates. Raise ValueError if the file is unreadable."""
    for module in ("rasterio", "imagecodecs", "pyproj"):
        import_extra(module, "tiff")
    image, *later_directories = _read_checked_directories(opened)
    check_blocks(image)
    bare_profile, mask = _read_bare_profile(opened, image, later_directories)
    fetched = fetch_sidecars(opened, bare_profile)
    profile = _apply_sidecars(opened, image, bare_profile, fetched)
    sidecars = fetched.to_record(bare_profile, profile)

    unpacking = plan_unpacking(image, profile)
    whole_file_reason = why_blocks_are_inseparable(image)
    if not whole_file_reason:
        whole_file_reason = why_unpacking_needs_whole_file(opened, image, profile, unpacking, mask)
    notices = []
    if whole_file_reason:
        _check_sparse_nodata(image, bare_profile, profile, whole_file_reason)
        mask_file = fetched.mask if mask is None and MaskKind.STORED in profile.masks else b""
        pixels = describe_pixels_as_whole_file(opened, image, profile, unpacking, mask_file)
        advice = str(REWRITE_AS_COG).removesuffix(".")
        notices.append(f"any read decodes the whole file, since {whole_file_reason}. {advice}")
    else:
        pixels = describe_pixels_by_block(opened, image, profile, unpacking, mask)
    arrays = _page_arrays(image, profile, pixels, "", is_plain=PLAIN_KEY in opened.names)

    later_pages = [directory for directory in later_directories if _is_page(directory)]
    group_arrays, skipped = _describe_later_pages(opened, later_pages)
    if later_pages:
        notices.append("it has several images, and those after the first are in the groups page_2, page_3 and so on")

    identity = _hash_tags([image, *later_pages]) + sidecars.effect.encode()
    if whole_file_reason and mask is None:
        identity += opened.size.to_bytes(8)
    described = contents(arrays | group_arrays, skipped=skipped, notices=notices, identity=identity)
    return replace(described, source=replace(NO_SOURCE, sidecars=sidecars.to_text()))


def _read_checked_directories(opened: OpenFile) -> list[Directory]:
    """Return the chain of a TIFF's directories. Raise BadData if there are none, or if the file is truncated."""
    directories = list(read_directories(opened))
    if not directories:
        raise damaged_tiff("it has no image")
    for directory in directories:
        _check_not_truncated(opened, directory)
    return directories


def _check_not_truncated(opened: OpenFile, directory: Directory) -> None:
    """Raise BadData if any block that a directory lists reaches past the end of the file."""
    offset, nbytes = directory.block_ranges()
    count = min(len(offset), len(nbytes))
    ends = offset[:count] + nbytes[:count]
    opened.check_size(int(ends.max(initial=0)))


def _is_page(directory: Directory) -> bool:
    """Return whether a directory describes a full-resolution image, and not an overview or a mask."""
    return not directory.integer(Tag.SUBFILE_TYPE, 0) & (OVERVIEW | MASK)


def _read_bare_profile(
    opened: OpenFile, image: Directory, later_directories: Sequence[Directory]
) -> tuple[Profile, Directory | None]:
    """Return the first page's profile without sidecars, and the directory of its mask, or None if the TIFF has none."""
    try:
        if why_blocks_are_inseparable(image):
            profile = profile_of_file(opened.read(0, opened.size))
        else:
            profile = profile_of_tags(image)
    except ValueError as error:
        raise BadData(
            explain(error),
            code=code_of(error, "unreadable-file"),
            remedies=remedies_of(error) or [REPLACE_FILE, Remedy("Install a rasterio whose GDAL can read the file.")],
        ) from error
    mask = find_mask(image, [*read_subdirectories(opened, image), *later_directories], profile.bands)
    if mask is None:
        return profile, None
    _check_not_truncated(opened, mask)
    check_blocks(mask)
    return profile._replace(masks=(MaskKind.STORED,) * profile.bands), mask


def _apply_sidecars(opened: OpenFile, image: Directory, bare_profile: Profile, fetched: FetchedSidecars) -> Profile:
    """Return the first page's profile as its sidecars change it. Raise BadData if GDAL cannot read it with them."""
    if not fetched.contents:
        return bare_profile
    file = opened.read(0, opened.size) if why_blocks_are_inseparable(image) else image
    uses_mask_file = [False] * bare_profile.bands
    try:
        profile = profile_with_sidecars(file, bare_profile, urls.file_name(opened.url), fetched.contents)
        if fetched.mask:
            uses_mask_file = find_masked_bands(fetched.mask, bare_profile.bands)
    except ValueError as error:
        names = " and ".join(fetched.contents)
        raise BadData(
            Wording(f"with {names} beside it, ", explain(error)),
            code=code_of(error, "unreadable-file"),
            facts={"sidecars": list(fetched.contents)},
            remedies=[Remedy("Correct that sidecar, or remove it."), *remedies_of(error)],
        ) from error
    if MaskKind.STORED in bare_profile.masks:  # the TIFF's own mask takes precedence over everything else
        return profile._replace(masks=bare_profile.masks)
    masks = [MaskKind.STORED if is_used else mask for is_used, mask in zip(uses_mask_file, profile.masks, strict=True)]
    return profile._replace(masks=tuple(masks))


def _check_sparse_nodata(image: Directory, bare_profile: Profile, profile: Profile, whole_file_reason: str) -> None:
    """Raise BadData if an image that must be decoded whole is sparse, and a sidecar changes its nodata value.

    The decoder does not have that sidecar, so GDAL would fill the unwritten blocks with another value.
    """
    if repr(profile.nodata) != repr(bare_profile.nodata) and image.is_sparse():
        cause = f"it is sparse, a sidecar gives its nodata value, and {whole_file_reason}"
        raise BadData(cause, remedies=[REWRITE_AS_COG])


def _describe_later_pages(
    opened: OpenFile, pages: Sequence[Directory]
) -> tuple[dict[str, StoredArray], dict[str, str]]:
    """Describe the pages after the first, each in a group.

    Return their arrays by path, and by the name of its group, the reason for each page that cannot be described.
    """
    arrays: dict[str, StoredArray] = {}
    skipped = {}
    for number, page in enumerate(pages, 2):
        group = f"page_{number}"
        try:
            page_arrays = _describe_later_page(opened, page, number)
        except (Unsupported, ValueError) as error:
            skipped[group] = str(explain(error))
        else:
            arrays |= {f"{group}/{name}": array for name, array in page_arrays.items()}
    return arrays, skipped


def _describe_later_page(opened: OpenFile, image: Directory, number: int) -> dict[str, StoredArray]:
    """Return the arrays of a page after the first, by name. Raise Unsupported if it cannot be read block by block.

    The names of its dimensions end in its `number`, because a group must agree with the root on shared dimensions.
    """
    check_blocks(image)
    if reason := why_blocks_are_inseparable(image):
        raise Unsupported(reason)
    profile = profile_of_tags(image)
    unpacking = plan_unpacking(image, profile)
    if reason := why_unpacking_needs_whole_file(opened, image, profile, unpacking):
        raise Unsupported(reason)
    pixels = describe_pixels_by_block(opened, image, profile, unpacking)
    return _page_arrays(image, profile, pixels, f"_{number}", is_plain=PLAIN_KEY in opened.names)


def _page_arrays(
    image: Directory, profile: Profile, pixels: StoredArray, dim_suffix: str, *, is_plain: bool
) -> dict[str, StoredArray]:
    """Return a page's arrays by name: its pixels, with their attributes, and its coordinates.

    `dim_suffix` is added to the name of each dimension. If `is_plain`, the pixels are `band_data(band, y, x)` even if
    the image came from netCDF, as a catalog that began with version 1 of the TIFF format requires.
    """
    if is_plain:
        profile = profile._replace(variable="", dimension=None)
        pixels = replace(pixels, keys=(PLAIN_KEY,))
    if profile.dimension:
        pixels = replace(pixels, dims=(profile.dimension.name, *pixels.dims[1:]))
    dims = tuple(dim + dim_suffix for dim in pixels.dims)
    band_dim, y_dim, x_dim = dims
    _, height, width = pixels.shape

    vertical_crs = format_vertical_crs(find_hidden_compound_crs(image, profile))
    coordinates = {
        **band_coordinates(band_dim, profile, vertical_crs),
        **map_coordinates((y_dim, x_dim), (height, width), profile),
        _GRID_MAPPING: describe_grid_mapping(profile),
    }
    auxiliary_names = [name for name in coordinates if name not in dims]
    attrs = band_attrs(profile, is_plain=is_plain)
    attrs |= {**pixels.attrs, "grid_mapping": _GRID_MAPPING, "coordinates": " ".join(auxiliary_names)}
    # GDAL stores a block of nodata by leaving it out, so such a block counts as written.
    pixels = replace(pixels, dims=dims, attrs=attrs, omits_fill=True)
    return {profile.variable or PLAIN_NAME: pixels, **coordinates}


def _hash_tags(pages: Sequence[Directory]) -> bytes:
    """Return a hash of the fields of some pages, including their lists of blocks. It goes into a stored digest."""
    digest = hashlib.sha256()
    for page in pages:
        for tag, field in page.fields.items():
            if tag != Tag.SUBDIRECTORIES:
                digest.update(f"{page.order}{tag} {field.type} {len(field.data)} ".encode() + field.data)
    return digest.digest()
