"""What every export starts from."""

from typing import Literal, NamedTuple

from virtualref.model.virtual import Group
from virtualref.read import Reader
from virtualref.storage import Storage

ExportChunks = Literal["auto", "native", "file"]
ZarrFormat = Literal[2, 3] | None


class Readable(NamedTuple):
    root: Group
    dims: tuple[str, ...]  # along which its files were combined; none for a single scan or imported references
    reader: Reader
    storage: Storage  # of the data
