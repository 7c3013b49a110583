"""The sidecars of a TIFF: their names, and what a source records about them.

A sidecar is a file beside a TIFF that GDAL reads together with it, such as a world file or an `.aux.xml` file.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from virtualref.model.source import Stamp
from virtualref.model.values import dumps

# The name of every sidecar has one of these endings, in lower case. A world file ends in "w", or else in ".wld".
SIDECAR_ENDINGS = (".aux", ".msk", ".rpb", ".rpc", "_rpc.txt", ".tab", ".wld", ".xml", "w")


class Sidecars(NamedTuple):
    """The sidecars that the scan of a TIFF found.

    Attributes
    ----------
    stamps
        The stamp of each sidecar, by its name.
    is_placed
        Whether the TIFF has a CRS and a transform of its own, so that fewer kinds of sidecar count.
    effect
        A hash of what the sidecars change in the TIFF's values, their meaning or their place. It is empty if they
        change nothing.
    is_listed
        Whether the sidecars were found in the listing of a remote folder. Later checks may then trust a listing too.
    """

    stamps: Mapping[str, Stamp]
    is_placed: bool
    effect: str = ""
    is_listed: bool = False

    def to_text(self) -> str:
        """Return the record as the JSON text that `Source.sidecars` holds."""
        files = {name: [stamp.size, stamp.token] for name, stamp in sorted(self.stamps.items())}
        document = {"files": files, "placed": self.is_placed, "effect": self.effect}
        if self.is_listed:
            document["listed"] = True
        return dumps(document)


@lru_cache(maxsize=256)
def parse_sidecars(text: str) -> Sidecars:
    """Read the text of `Source.sidecars`. It is empty if the scan did not look for sidecars, and so applied none."""
    if not text:
        return Sidecars({}, is_placed=False)
    document = json.loads(text)
    stamps = {name: Stamp(size, token) for name, (size, token) in document["files"].items()}
    return Sidecars(stamps, document["placed"], document["effect"], document.get("listed", False))


def stem_of(name: str) -> str:
    """Return a file's name without its extension."""
    return name.rpartition(".")[0] or name


def sidecar_names(name: str, *, is_placed: bool) -> list[str]:
    """Return the names that GDAL tries for the sidecars of a TIFF. In a listing, it accepts them in any letter case.

    `is_placed` says whether the TIFF has a CRS and a transform of its own. GDAL then looks for no world file.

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
