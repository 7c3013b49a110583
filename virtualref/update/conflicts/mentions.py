"""How the caller named the files of an append. That decides between two of them under on_conflict="replace"."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from virtualref.model.source import Stamp


class Mention(NamedTuple):
    """One entry of the list of sources that the caller wrote."""

    urls: Collection[str]  # of the data files that it stands for
    is_pattern: bool  # whether it is a glob or a folder, whose files are in no order that the caller chose
    neighbours: Mapping[str, Stamp | None] = {}  # its whole listing, where that shows the sidecars of remote TIFFs
