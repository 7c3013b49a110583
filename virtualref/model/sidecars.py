"""The files beside a TIFF that GDAL heeds: their names, and what a source records of them."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from virtualref.model.source import Stamp
from virtualref.model.values import dumps

# How the name of every sidecar ends, in lower case. Each spelling of a world file's extension but one ends in "w".
SIDECAR_ENDINGS = (".aux", ".msk", ".rpb", ".rpc", "_rpc.txt", ".tab", ".wld", ".xml", "w")


class Sidecars(NamedTuple):
    """What the scan of a TIFF found beside it."""

    stamps: Mapping[str, Stamp]  # by name
    is_placed: bool  # whether the TIFF has a CRS and a transform of its own, so that fewer kinds of sidecar count
    effect: str = ""  # a hash of what they change in its values, their meaning or their place. Empty if nothing
    is_listed: bool = False  # whether they were found in the listing of a remote folder, which later looks may trust

    def to_text(self) -> str:
        """Return the text for `Source.sidecars`."""
        files = {name: [stamp.size, stamp.token] for name, stamp in sorted(self.stamps.items())}
        document = {"files": files, "placed": self.is_placed, "effect": self.effect}
        return dumps(document | {"listed": True} if self.is_listed else document)


@lru_cache(maxsize=256)
def parse_sidecars(text: str) -> Sidecars:
    """Read `Source.sidecars`. An empty text is that of a scan which did not look, and so applied none."""
    if not text:
        return Sidecars({}, is_placed=False)
    document = json.loads(text)
    stamps = {name: Stamp(size, token) for name, (size, token) in document["files"].items()}
    return Sidecars(stamps, document["placed"], document["effect"], document.get("listed", False))


def is_tiff_format(source_format: str) -> bool:
    """Tell whether a `Source.format` is that of TIFFs, which alone have sidecars."""
    return source_format.startswith("tiff/")


def stem_of(name: str) -> str:
    """Return a file's name without its extension."""
    return name.rpartition(".")[0] or name


def sidecar_names(name: str, *, is_placed: bool) -> list[str]:
    """Return the names that GDAL tries for the sidecars of a TIFF. In a listing it takes them in any letter case.

    >>> sidecar_names("a.tif", is_placed=True)
    ['a.tif.aux.xml', 'a.aux', 'a.AUX', 'a.tif.aux', 'a.tif.AUX', 'a.tif.msk', 'a.tif.MSK']
    """
    stem = stem_of(name)
    names = [f"{name}.aux.xml", f"{stem}.aux", f"{stem}.AUX", f"{name}.aux", f"{name}.AUX"]
    names += [f"{name}.msk", f"{name}.MSK"]
    if is_placed:
        return names
    suffixes = [".wld", ".tab", ".xml", ".rpb", ".rpc", "_rpc.txt"]
    extension = name[len(stem) + 1 :].lower()
    if len(extension) > 1:
        suffixes += [f".{extension[0]}{extension[-1]}w", f".{extension}w"]
    for suffix in dict.fromkeys(suffixes):
        names += [stem + suffix, stem + suffix.upper()]
    return names
