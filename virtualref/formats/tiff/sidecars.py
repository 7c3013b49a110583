"""Fetching the files beside a TIFF that GDAL heeds. GDAL itself says what they mean."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from virtualref.errors import explain
from virtualref.formats.format import OpenFile
from virtualref.formats.tiff.directory import SIGNATURES
from virtualref.formats.tiff.gdal import Profile
from virtualref.model.crs import is_same_crs
from virtualref.model.sidecars import Sidecars
from virtualref.model.source import Stamp
from virtualref.storage import urls
from virtualref.storage.evidence import is_too_recent, unproven
from virtualref.storage.sidecars import SidecarFinder, names_as_listed, sibling

_LARGEST = 64 << 20
_LARGEST_MASK = 4 << 20  # the references hold its bytes
_MERGE = "Write the two into one TIFF with gdal_translate -of COG"


class Fetched(NamedTuple):
    """The sidecars of one TIFF, by name."""

    stamps: Mapping[str, Stamp]
    contents: Mapping[str, bytes]  # without those that are empty or of another kind, such as a server's error page
    is_placed: bool
    is_listed: bool

    @property
    def mask(self) -> bytes:
        """The bytes of the `.msk` file, if there is one."""
        return next((data for name, data in self.contents.items() if _is_mask(name)), b"")

    def record(self, own: Profile, heeded: Profile) -> Sidecars:
        """Return what a source records, given what GDAL says of the TIFF without the sidecars and with them."""
        before = _aspects(own)
        changes = {name: value for name, value in _aspects(heeded).items() if repr(value) != repr(before[name])}
        if is_same_crs(own.wkt, heeded.wkt):
            changes.pop("wkt", None)
        if not changes:
            return Sidecars(self.stamps, self.is_placed, is_listed=self.is_listed)
        digest = hashlib.sha256(ascii(changes).encode() + self.mask)
        return Sidecars(self.stamps, self.is_placed, digest.hexdigest()[:24], self.is_listed)


def fetch_sidecars(opened: OpenFile, own: Profile) -> Fetched:
    """Fetch the sidecars that can bear on a TIFF of which GDAL says `own`. Raise ValueError if that fails."""
    is_placed = bool(own.wkt and own.transform)
    stamps = {}
    contents = {}
    for name, stamp in _find(opened, is_placed).items():
        url = sibling(opened.url, name)
        if stamp.size and stamp != opened.stamp:  # a server that goes by the query alone gives the TIFF for any name
            data, stamp = _fetch(opened, name, stamp)
            if _is_for_gdal(name, data):
                contents[name] = data
        stamps[name] = unproven(stamp) if is_too_recent(url, stamp) else stamp
    return Fetched(stamps, contents, is_placed, opened.sidecar_spellings is not None and urls.is_remote(opened.url))


def _find(opened: OpenFile, is_placed: bool) -> Mapping[str, Stamp]:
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
        cause = f"its storage does not say whether it has sidecars ({explain(error)})"
        raise ValueError(f"{cause}. Check storage_options, or try again later") from error


def _fetch(opened: OpenFile, name: str, stamp: Stamp) -> tuple[bytes, Stamp]:
    limit = _LARGEST_MASK if _is_mask(name) else _LARGEST
    if stamp.size > limit:
        raise ValueError(f"{name} beside it is past the limit of {limit >> 20} MiB. {_MERGE}")
    try:
        (data,), stamp = opened.storage.read_ranges(sibling(opened.url, name), [(0, stamp.size)])
    except OSError as error:
        cause = f"{name} beside it, which GDAL heeds, cannot be read ({explain(error)})"
        raise ValueError(f"{cause}. Make it readable, or remove it if it is wrong") from error
    if len(data) != stamp.size:
        raise ValueError(f"{name} beside it changed during the scan. Try again once it is complete")
    return bytes(data), stamp


def _is_for_gdal(name: str, data: bytes) -> bool:
    """GDAL opens a mask in any format, and some formats can name other files and hosts. So only a TIFF is passed on."""
    if data[:256].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return False
    if not _is_mask(name) or data.startswith(SIGNATURES):
        return True
    if b"INTERNAL_MASK_FLAGS" in data:  # without this item, GDAL takes no file for a mask
        raise ValueError(f"{name} beside it is not a TIFF. {_MERGE}, or remove the mask if it is wrong")
    return False


def _is_mask(name: str) -> bool:
    return name.lower().endswith(".msk")


def _aspects(profile: Profile) -> dict[str, Any]:
    """Return all that decides an image's values, meaning and place. Other metadata, such as statistics, does not."""
    aspects = profile._asdict()
    del aspects["tags"]
    del aspects["blank"]  # which follows from the nodata
    return aspects
