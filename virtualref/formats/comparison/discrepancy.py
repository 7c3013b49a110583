"""The record of one way in which some references differ from a file that they name."""

from enum import Enum
from typing import Any, NamedTuple

# These are values of `Discrepancy.aspect`.
NAME = "name"  # renaming the array would explain the difference
SWAP = "swap"  # renaming would explain it, but the file has another dataset under the new name
CHUNKS = "chunks"  # leaving chunks out of the references would explain it


class DiscrepancyKind(Enum):
    """What it is that differs between the references and the file."""

    MOVED = "moved"  # the byte ranges are not those of the dataset
    DECODING = "decoding"  # the bytes are stored, packed or meant in another way
    VALUES = "values"  # the values that the references hold inline are not those of the file
    DOUBT = "doubt"  # the scan can neither confirm nor refute the references


class Discrepancy(NamedTuple):
    """One way in which an array of some references differs from a file.

    Attributes
    ----------
    kind
        What it is that differs.
    path
        The path of the array in the references.
    text
        A clause for an error message.
    aspect
        For a difference in decoding, an attribute's name or `decoding.STORAGE`. Otherwise `NAME`, `SWAP`, `CHUNKS` or
        nothing.
    in_file
        What the file has instead, in a form that can be compared with what other files have.
    contradicts_times
        Whether the file has times of its own there, and the references give other times.
    only_adds
        Whether the file says nothing there: it does not have the attribute, or its numbers are not times.
    spelled_in
        The file's attributes, and its URL, that contain the date that the references give. See `labels.py`.
    """

    kind: DiscrepancyKind
    path: str
    text: str
    aspect: str = ""
    in_file: Any = None
    contradicts_times: bool = False
    only_adds: bool = False
    spelled_in: frozenset[str] = frozenset()
