"""Fetching a TIFF's sidecars: the files beside it that GDAL also reads, such as `.aux.xml`, `.tfw` and `.msk`.

Their contents are not parsed here. GDAL itself interprets them.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from virtualref.errors import BadData, Remedy, Wording, code_of, explain, remedies_of
from virtualref.formats.failures import CHECK_STORAGE
from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.directory import SIGNATURES
from virtualref.formats.tiff.profile import Profile
from virtualref.model.crs import is_same_crs
from virtualref.model.sidecars import Sidecars
from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.evidence import is_too_recent, unproven
from virtualref.storage.sidecars import SidecarFinder, names_as_listed, sibling

_MAX_SIDECAR_BYTES = 64 << 20
_MAX_MASK_BYTES = 4 << 20  # this is lower, because the references hold a copy of a mask's bytes
_EFFECT_LENGTH = 24
_MERGE_FILES = Remedy("Write the two files into one TIFF with gdal_translate -of COG.")


class FetchedSidecars(NamedTuple):
    """The sidecars that were found beside one TIFF.

    Attributes
    ----------
    stamps
        The stamp of each sidecar, by file name.
    contents
        The bytes of each sidecar, by file name. Files that are empty or of another kind, such as a server's error page,
        are left out.
    is_placed
        Whether the TIFF has a CRS and a transform of its own, so that fewer kinds of sidecar count.
    is_listed
        Whether the sidecars were found in the listing of a remote folder.
    """

    stamps: Mapping[str, Stamp]
    contents: Mapping[str, bytes]
    is_placed: bool
    is_listed: bool

    @property
    def mask(self) -> bytes:
        """The bytes of the `.msk` file. They are empty if there is no such file."""
        return next((data for name, data in self.contents.items() if _is_mask(name)), b"")

    def to_record(self, bare_profile: Profile, profile: Profile) -> Sidecars:
        """Return what a source records of these sidecars, given the image's profile without them and with them."""
        bare_fields = _significant_fields(bare_profile)
        fields = _significant_fields(profile)
        changes = {name: value for name, value in fields.items() if repr(value) != repr(bare_fields[name])}
        if is_same_crs(bare_profile.wkt, profile.wkt):
            changes.pop("wkt", None)
        effect = ""
        if changes:
            effect = hashlib.sha256(ascii(changes).encode() + self.mask).hexdigest()[:_EFFECT_LENGTH]
        return Sidecars(self.stamps, is_placed=self.is_placed, effect=effect, is_listed=self.is_listed)


def fetch_sidecars(opened: OpenFile, bare_profile: Profile) -> FetchedSidecars:
    """Fetch the sidecars that can affect a TIFF, given its profile without them. Raise BadData if that fails."""
    is_placed = bool(bare_profile.wkt and bare_profile.transform)
    stamps = {}
    contents = {}
    for name, stamp in _find_sidecars(opened, is_placed).items():
        url = sibling(opened.url, name)
        # A server that looks only at a URL's query returns the TIFF itself for any name.
        is_the_tiff = stamp == opened.stamp
        if stamp.size and not is_the_tiff:
            data, stamp = _read_sidecar(opened, name, stamp)
            if _should_pass_to_gdal(name, data):
                contents[name] = data
        stamps[name] = unproven(stamp) if is_too_recent(url, stamp) else stamp
    is_listed = opened.sidecar_spellings is not None and urls.is_remote(opened.url)
    return FetchedSidecars(stamps, contents, is_placed=is_placed, is_listed=is_listed)


def _find_sidecars(opened: OpenFile, is_placed: bool) -> Mapping[str, Stamp]:
    """Return the stamp of each sidecar that exists beside a TIFF, by name. Raise BadData if the storage cannot say."""
    url = opened.url
    try:
        if opened.sidecar_spellings is not None:
            names = names_as_listed(url, opened.sidecar_spellings, is_placed=is_placed)
            return SidecarFinder(opened.storage).ask(url, names)
        stamps = SidecarFinder(opened.storage).find({url: Sidecars({}, is_placed)})[url]
        if isinstance(stamps, OSError):
            raise stamps
        return stamps
    except OSError as error:
        raise BadData(
            Wording("its storage does not say whether it has sidecars (", explain(error), ")"),
            code=code_of(error, "storage-failed"),
            remedies=[*remedies_of(error), CHECK_STORAGE],
        ) from error


def _read_sidecar(opened: OpenFile, name: str, stamp: Stamp) -> tuple[bytes, Stamp]:
    """Return a sidecar's bytes and its stamp when read. Raise BadData if it is too large, unreadable or changing."""
    limit = _MAX_MASK_BYTES if _is_mask(name) else _MAX_SIDECAR_BYTES
    if stamp.size > limit:
        raise BadData(
            f"{name} beside it is larger than the limit of {limit >> 20} MiB",
            code="limit-exceeded",
            facts={"sidecar": name},
            remedies=[_MERGE_FILES],
        )
    try:
        (data,), stamp = opened.storage.read_ranges(sibling(opened.url, name), [(0, stamp.size)])
    except OSError as error:
        raise BadData(
            Wording(f"{name} beside it, which GDAL uses, cannot be read (", explain(error), ")"),
            code=code_of(error, "storage-failed"),
            facts={"sidecar": name},
            remedies=[*remedies_of(error), Remedy("Make that sidecar readable, or remove it if it is wrong.")],
        ) from error
    if len(data) != stamp.size:
        raise BadData(
            f"{name} beside it changed during the scan",
            code="file-changing",
            facts={"sidecar": name},
            remedies=[Remedy("Try again once that sidecar is complete.")],
        )
    return bytes(data), stamp


def _should_pass_to_gdal(name: str, data: bytes) -> bool:
    """Return whether GDAL is to be shown a sidecar. Raise BadData for a mask that GDAL would use, but is not a TIFF.

    A web page is left out. GDAL opens a mask in any format, and some formats can name other files and hosts, so a mask
    is passed on only if it is a TIFF.
    """
    if data[:256].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return False
    if not _is_mask(name) or data.startswith(SIGNATURES):
        return True
    if b"INTERNAL_MASK_FLAGS" in data:  # without this item, GDAL does not take a file for a mask
        raise BadData(
            f"{name} beside it is not a TIFF",
            facts={"sidecar": name},
            remedies=[_MERGE_FILES, Remedy("Remove the mask if it is wrong.")],
        )
    return False


def _is_mask(name: str) -> bool:
    """Return whether a sidecar's file name is that of a mask."""
    return name.lower().endswith(".msk")


def _significant_fields(profile: Profile) -> dict[str, Any]:
    """Return the fields of a profile that decide an image's values, their meaning and their place."""
    fields = profile._asdict()
    del fields["tags"]  # other metadata, such as statistics, decides none of these
    del fields["blank"]  # this follows from the nodata value
    return fields
