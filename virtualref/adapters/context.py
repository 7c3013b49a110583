"""What every reader and export of a dataset starts from."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.storage import Storage

ExportChunks = Literal["auto", "native", "file"]
ZarrFormat = Literal[2, 3] | None


class ReadContext(NamedTuple):
    root: Group
    reader: Reader
    storage: Storage  # of the data
    # Gives an array's pieces as scans of their files have them; or the very same array, if they are so already.
    scanned: Callable[[VirtualArray], VirtualArray]
    tell: Callable[[str], None] | None = None  # hears, sentence by sentence, who can read an export
    remap: tuple[tuple[str, str], ...] = ()  # each old prefix with the new one that the sources' URLs now have
