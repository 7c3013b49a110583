"""How the caller named the files of an append. That decides between two of them under on_conflict="replace"."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from virtualref.model.source import Stamp


class Mention(NamedTuple):
    """One entry of the list of sources that the caller wrote.

    Attributes
    ----------
    urls
        The URLs of the data files that the entry stands for.
    is_pattern
        Whether the entry is a glob or a folder, whose files are in no order that the caller chose.
    neighbours
        The whole listing that the entry gave, if that shows the sidecars of remote TIFFs.
    """

    urls: Collection[str]
    is_pattern: bool
    neighbours: Mapping[str, Stamp | None] = {}
