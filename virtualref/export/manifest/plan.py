"""The plan by which one variable becomes a Zarr array whose chunks are references."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from virtualref.errors import Failure
from virtualref.model.chunks import Ints
from virtualref.model.grid import ChunkGrid
from virtualref.model.pieces import Piece
from virtualref.model.source import Source
from virtualref.model.virtual import VirtualArray
from virtualref.storage import urls
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.codecs import Codecs, Document
from virtualref.zarr_spec.names import V3_METADATA


class Inexact(Failure):
    """One strategy of exporting would change a variable's values. The cause is a clause that names the file."""


class ChunkRanges(NamedTuple):
    """Chunks that are byte ranges of one file."""

    cells: Ints  # (chunks, axes): positions in the exported grid
    source: Source
    offset: Ints
    nbytes: Ints
    key: str = ""  # where the source is a directory, such as a Zarr store: the file in it

    @property
    def url(self) -> str:
        """The URL from which a reader of the export fetches the chunks."""
        url = urls.without_caches(self.source.url)
        return urls.join(url, self.key) if self.key else url


class Inlined(NamedTuple):
    """Chunks that the export itself holds, all with the same bytes."""

    cells: Ints
    data: bytes


Chunks = Iterator[ChunkRanges | Inlined]


@dataclass(frozen=True, eq=False)
class ArrayPlan:
    """How one variable is exported.

    Attributes
    ----------
    array
        The variable, with the dtype and the attributes that it has in the export.
    grid, codecs
        The chunks of the Zarr array, and how they are decoded.
    chunks
        Yields at least the chunks that overlap some indices of the first axis. Given None, it yields all chunks.
    sources
        The sources that the chunks refer to, each with whether it is a store whose objects are referred to by key.
    fill
        What absent chunks read as in Zarr v3, or None for the default.
    keys
        The `StoredArray.keys` of all the variable's pieces.
    """

    array: VirtualArray
    grid: ChunkGrid
    codecs: Codecs
    chunks: Callable[[range | None], Chunks]
    sources: Mapping[Source, bool] = field(default_factory=dict)
    fill: Any = None
    keys: frozenset[str] = frozenset()

    def documents(self, zarr_format: int) -> dict[str, Document]:
        """Return the array's metadata documents, by file name."""
        codecs = self.codecs
        if zarr_format == 2:
            order = "C" if codecs.order is None else "F"
            return metadata.array_v2(self.array, self.grid.lengths, codecs.configs, dtype=codecs.dtype, order=order)
        return {V3_METADATA: metadata.array_v3(self.array, self.grid.lengths, codecs.to_v3(), fill=self.fill)}


def pieces_within(array: VirtualArray, rows: range | None) -> Iterator[Piece]:
    """Return the pieces that hold values at the given indices of the first axis, or all pieces that hold any.

    A piece that is repeated along an axis is given once for each repetition.
    """
    if rows is None:
        pieces = iter(array.pieces)
    else:
        pieces = array.pieces.at(array.pieces.under([rows, *map(range, array.shape[1:])]))
    return (part for piece in pieces if all(piece.shape) for part in piece.unrolled())
