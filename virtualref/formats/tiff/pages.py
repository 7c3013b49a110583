"""A TIFF's full-resolution images as datasets: the first at the root, and each further one in a group."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from virtualref.errors import ReadError
from virtualref.formats.checksums import CHEAP_BYTES, is_cheap
from virtualref.formats.describing import contents
from virtualref.formats.format import OpenFile
from virtualref.formats.plugins import import_extra
from virtualref.formats.tiff.bands import (
    Unpacking,
    band_attrs,
    band_coordinates,
    masking_exactly,
    rounded_nodata,
    unpacking_of,
)
from virtualref.formats.tiff.blocks import BlockGrid, as_chunks, as_one_chunk, check_blocks, why_indivisible
from virtualref.formats.tiff.directory import Directory, damaged, read_directories, read_subdirectories
from virtualref.formats.tiff.gdal import (
    MaskKind,
    Profile,
    hidden_vertical_crs,
    masked_bands,
    profile_of_file,
    profile_of_tags,
    profile_with_sidecars,
)
from virtualref.formats.tiff.georeference import grid_mapping, map_coordinates, vertical_part
from virtualref.formats.tiff.masking import from_hex, with_exact_nodata
from virtualref.formats.tiff.sidecars import Fetched, fetch_sidecars
from virtualref.formats.tiff.stored_masks import find_mask, is_interleaved
from virtualref.formats.tiff.tags import MASK, OVERVIEW, Tag
from virtualref.model.bands import PLAIN_KEY, PLAIN_NAME
from virtualref.model.source import NO_SOURCE, Source
from virtualref.model.stored import Scan, StoredArray
from virtualref.model.virtual import VirtualArray
from virtualref.read import SparseError
from virtualref.storage import urls
from virtualref.zarr_spec.codecs import OWN_DECODER

_REWRITE = "Rewrite it, as with gdal_translate -of COG"


def scan(opened: OpenFile) -> Scan:
    for module in ("rasterio", "imagecodecs", "pyproj"):
        import_extra(module, "tiff")
    directories = list(read_directories(opened))
    if not directories:
        raise damaged("it has no image")
    for directory in directories:
        _check_complete(opened, directory)
    first, *others = directories
    check_blocks(first)
    own, mask = _own_profile(opened, first, others)
    fetched = fetch_sidecars(opened, own)
    profile = _with_sidecars(opened, first, own, fetched)
    sidecars = fetched.record(own, profile)

    unpacking = unpacking_of(first, profile)
    reason = why_indivisible(first) or _why_not_by_block(opened, first, profile, unpacking, mask)
    if reason and repr(profile.nodata) != repr(own.nodata) and not first.blocks()[1].all():
        raise ValueError(f"it is sparse, a sidecar gives its nodata, and {reason}. {_REWRITE}")
    if reason:
        mask_file = fetched.mask if mask is None and MaskKind.STORED in profile.masks else b""
        describe = partial(as_one_chunk, first, profile, size=opened.size, mask_file=mask_file)
    else:
        describe = partial(_by_block, opened, first, profile, mask=mask)
    pixels = _exactly_masked(opened, describe, unpacking)
    arrays = _arrays(first, profile, pixels, "", is_plain=PLAIN_KEY in opened.names)

    skipped = {}
    pages = [other for other in others if not other.integer(Tag.SUBFILE_TYPE, 0) & (OVERVIEW | MASK)]
    for number, page in enumerate(pages, 2):
        try:
            arrays |= {f"page_{number}/{name}": array for name, array in _later_page(opened, page, number).items()}
        except ValueError as error:
            skipped[f"page_{number}"] = str(error).partition(". ")[0]
    notices = []
    if reason:
        notices.append(f"any read decodes the whole file, since {reason}. {_REWRITE}")
    if pages:
        notices.append("it has several images, and those after the first are in the groups page_2, page_3 and so on")
    identity = _identity([first, *pages]) + sidecars.effect.encode()
    if reason and mask is None:
        identity += opened.size.to_bytes(8)
    described = contents(arrays, skipped=skipped, notices=notices, identity=identity)
    return replace(described, source=replace(NO_SOURCE, sidecars=sidecars.to_text()))


def _check_complete(opened: OpenFile, directory: Directory) -> None:
    offset, nbytes = directory.blocks()
    count = min(len(offset), len(nbytes))
    opened.check_size(int((offset[:count] + nbytes[:count]).max(initial=0)))


def _own_profile(opened: OpenFile, image: Directory, others: Sequence[Directory]) -> tuple[Profile, Directory | None]:
    """Return what GDAL says of the first image without its sidecars, and the directory of any mask in the file."""
    try:
        profile = profile_of_file(opened.read(0, opened.size)) if why_indivisible(image) else profile_of_tags(image)
    except ValueError as error:
        raise ValueError(f"{error}. Replace the file, or install a rasterio whose GDAL reads it") from error
    mask = find_mask(image, [*read_subdirectories(opened, image), *others], profile.bands)
    if mask is None:
        return profile, None
    _check_complete(opened, mask)
    check_blocks(mask)
    return profile._replace(masks=(MaskKind.STORED,) * profile.bands), mask


def _with_sidecars(opened: OpenFile, image: Directory, own: Profile, fetched: Fetched) -> Profile:
    if not fetched.contents:
        return own
    file = opened.read(0, opened.size) if why_indivisible(image) else image
    try:
        profile = profile_with_sidecars(file, own, urls.file_name(opened.url), fetched.contents)
        is_stored = masked_bands(fetched.mask, own.bands) if fetched.mask else [False] * own.bands
    except ValueError as error:
        names = " and ".join(fetched.contents)
        raise ValueError(f"with {names} beside it, {error}. Correct that sidecar, or remove it") from error
    if MaskKind.STORED in own.masks:  # the TIFF's own mask comes before all else
        return profile._replace(masks=own.masks)
    masks = (MaskKind.STORED if stored else mask for stored, mask in zip(is_stored, profile.masks, strict=True))
    return profile._replace(masks=tuple(masks))


def _why_not_by_block(
    opened: OpenFile, image: Directory, profile: Profile, unpacking: Unpacking, mask: Directory | None = None
) -> str:
    """Return why a block's bytes do not suffice to mask and scale it, or nothing if they do."""
    if mask is not None and (why_indivisible(mask) or not is_interleaved(opened, image, mask)):
        return "its mask lies apart from its blocks"
    if mask is None and MaskKind.STORED in profile.masks:
        return "its mask is in a .msk file"
    if unpacking.scaling and BlockGrid.of(image).chunks[0] < profile.bands:
        return "its bands are masked or scaled together, or each in its own way, and are not interleaved by pixel"
    return ""


def _by_block(
    opened: OpenFile, image: Directory, profile: Profile, unpacking: Unpacking, mask: Directory | None = None
) -> StoredArray:
    """Describe an image's blocks. They keep Zarr's stock codecs if it is cheap to show that no value is near nodata."""
    if unpacking.inexact_nodata and is_cheap(opened.url, opened.stamp):
        plain = as_chunks(image, profile, unpacking._replace(inexact_nodata=""))
        is_stock = all(step.id != OWN_DECODER for step in plain.layout.filters)
        if is_stock and plain.nbytes <= CHEAP_BYTES:
            with suppress(ReadError):  # a damaged block fails only the reads that need it
                values = opened.reader().read_stored(Source(opened.url, opened.stamp), plain)
                if with_exact_nodata(values, from_hex(unpacking.inexact_nodata, values.dtype)) is values:
                    return plain
    return as_chunks(image, profile, unpacking, mask)


def _exactly_masked(
    opened: OpenFile, describe: Callable[[Unpacking], StoredArray], unpacking: Unpacking
) -> StoredArray:
    """Describe an image. Its 64-bit integers stay exact, unless xarray would take some of them for its nodata."""
    pixels = describe(unpacking)
    nodata = rounded_nodata(unpacking)
    if nodata is None:
        return pixels
    with suppress(ReadError, SparseError):
        stored = opened.reader().read_piece(VirtualArray.whole("", Source(opened.url, opened.stamp), pixels))
        blocks = (block.astype(nodata.dtype) for block in stored)
        if not any(((block != nodata) & (block.astype(float) == float(nodata))).any() for block in blocks):
            return pixels
    return describe(masking_exactly(unpacking))


def _later_page(opened: OpenFile, image: Directory, number: int) -> dict[str, StoredArray]:
    """Its dimensions have names of their own, since a group must agree with the root on those that they share."""
    check_blocks(image)
    if reason := why_indivisible(image):
        raise ValueError(reason)
    profile = profile_of_tags(image)
    unpacking = unpacking_of(image, profile)
    if reason := _why_not_by_block(opened, image, profile, unpacking):
        raise ValueError(reason)
    pixels = _exactly_masked(opened, partial(_by_block, opened, image, profile), unpacking)
    return _arrays(image, profile, pixels, f"_{number}", is_plain=PLAIN_KEY in opened.names)


def _arrays(
    image: Directory, profile: Profile, pixels: StoredArray, suffix: str, *, is_plain: bool
) -> dict[str, StoredArray]:
    """Return an image's pixels with their attributes, and its coordinates. For `is_plain`, see `PLAIN_KEY`."""
    if is_plain:
        profile = profile._replace(variable="", dimension=None)
        pixels = replace(pixels, keys=(PLAIN_KEY,))
    if profile.dimension:
        pixels = replace(pixels, dims=(profile.dimension.name, *pixels.dims[1:]))
    band, y, x = dims = tuple(dim + suffix for dim in pixels.dims)
    _, height, width = pixels.shape
    coordinates = {
        **band_coordinates(band, profile, vertical_part(hidden_vertical_crs(image, profile))),
        **map_coordinates((y, x), (height, width), profile),
        "spatial_ref": grid_mapping(profile),
    }
    named = " ".join(name for name in coordinates if name not in dims)
    attrs = band_attrs(profile, is_plain=is_plain)
    attrs |= {**pixels.attrs, "grid_mapping": "spatial_ref", "coordinates": named}
    # A sparse block is how GDAL stores nodata, so it counts as written.
    pixels = replace(pixels, dims=dims, attrs=attrs, omits_fill=True)
    return {profile.variable or PLAIN_NAME: pixels, **coordinates}


def _identity(pages: Sequence[Directory]) -> bytes:
    digest = hashlib.sha256()
    for page in pages:
        for tag, field in page.fields.items():
            if tag != Tag.SUBDIRECTORIES:
                digest.update(f"{page.order}{tag} {field.type} {len(field.data)} ".encode() + field.data)
    return digest.digest()
