"""Kerchunk references in memory that know which version of each file they describe."""

from collections.abc import Mapping
from typing import Any

from virtualref.model.source import Stamp


class StampedRefs(dict[str, Any]):
    """The mapping from keys to references, as virtualref exports it. To any other program it is a plain dict.

    A file of references has a modification time, which shows whether a data file is newer. These have stamps instead.
    """

    def __init__(self, refs: Mapping[str, Any], stamps: Mapping[str, Stamp]) -> None:
        super().__init__(refs)
        self.stamps = stamps  # by URL: those that the files had when the references were found to hold


def stamps_in(document: Any) -> Mapping[str, Stamp]:
    """Return the stamps that references of either version carry, if any."""
    refs = document.get("refs", document) if isinstance(document, dict) else None
    return refs.stamps if isinstance(refs, StampedRefs) else {}
