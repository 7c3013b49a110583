"""Which file a piece comes from, and how to tell whether it is still that file."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Stamp:
    """A file's identity at one moment. That of a Zarr store sums up its listing."""

    size: int
    token: str  # the ETag, or else the modification time
    modified: float | None = field(default=None, compare=False)  # seconds since 1970, where the storage says


class Scope(NamedTuple):
    """The part of a file that a scan takes, and how it changes it."""

    group: str = ""  # without outer slashes; "" is the whole tree
    dropped: tuple[str, ...] = ()  # by their prepared names
    preparation: str = ""  # the text of a `formats.preparation.Preparation`


@dataclass(frozen=True, slots=True)
class Source:
    """A file as it was when scanned."""

    url: str
    stamp: Stamp
    format: str = ""  # the name of its `Format`
    digest: str = ""  # of all that the scan recorded; equal for a copy or after a `touch`
    scope: Scope = field(default_factory=Scope)
    fingerprints: str = ""  # of the values that it shares with other files; see `formats/fingerprints.py`
    checksum: str = ""  # of all its bytes, or "" where that was not cheap; see `formats/checksums.py`
    is_remapped: bool = False  # whether the user has said that the file at `url` is the one that was scanned elsewhere
    sidecars: str = ""  # what was beside a TIFF, or "" where no scan has looked; see `model/sidecars.py`

    def is_scan_of(self, recorded: "Source") -> bool:
        """Tell whether this new scan has all that a recorded one had.

        Format 1 recorded only the first parts of a digest, and its files must still be found under `remap`.
        """
        return bool(recorded.digest) and self.digest.startswith(recorded.digest)


NO_SOURCE = Source("", Stamp(0, ""))  # of values that the references themselves hold
