"""What every reader and export of a dataset starts from."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.storage import Storage

ExportChunks = Literal["auto", "native", "file"]
ZarrFormat = Literal[2, 3] | None


class ReadContext(NamedTuple):
    """A dataset, with everything that is needed to read it and to export it.

    Attributes
    ----------
    root
        The tree of virtual arrays.
    reader
        The reader of their values.
    storage
        The storage through which the source files are reached.
    scanned
        Returns an array with the pieces that scans of its files give. That matters for imported references. If the
        array has such pieces already, it returns the very same object.
    remap
        Pairs of an old URL prefix and the new one that the sources' URLs have been given.
    """

    root: Group
    reader: Reader
    storage: Storage
    scanned: Callable[[VirtualArray], VirtualArray]
    remap: tuple[tuple[str, str], ...] = ()
