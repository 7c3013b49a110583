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
    """The part of a file that a scan takes."""

    group: str = ""  # without outer slashes; "" is the whole tree
    dropped: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Source:
    """A file as it was when scanned."""

    url: str
    stamp: Stamp
    format: str = ""  # its scanner's name
    digest: str = ""  # of all that the scan recorded; equal for a copy or after a `touch`
    scope: Scope = field(default_factory=Scope)
