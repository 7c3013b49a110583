"""How one variable becomes a Zarr array whose chunks are references."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from virtualref.model.chunks import Ints
from virtualref.model.grid import ChunkGrid
from virtualref.model.pieces import Piece
from virtualref.model.source import Source
from virtualref.model.virtual import VirtualArray
from virtualref.storage import urls
from virtualref.zarr_spec import metadata
from virtualref.zarr_spec.codecs import Codecs, Document


class Inexact(Exception):
    """One way of exporting would change a variable's values. The message is the cause, and names the file."""


class ChunkRanges(NamedTuple):
    """Chunks that are byte ranges of one file."""

    cells: Ints  # (chunks, axes): positions in the exported grid
    source: Source
    offset: Ints
    nbytes: Ints
    key: str = ""  # where the source is a directory, such as a Zarr store: the file in it

    @property
    def url(self) -> str:
        url = urls.without_caches(self.source.url)
        return urls.join(url, self.key) if self.key else url


class Inlined(NamedTuple):
    """Chunks that the export itself holds, all with the same bytes."""

    cells: Ints
    data: bytes


Chunks = Iterator[ChunkRanges | Inlined]


@dataclass(frozen=True, eq=False)
class ArrayPlan:
    array: VirtualArray  # with the dtype and attributes that the export has
    grid: ChunkGrid
    codecs: Codecs
    # Gives at least the chunks that lie within some indices of the first axis; all of them, given None.
    chunks: Callable[[range | None], Chunks]
    sources: Mapping[Source, bool] = field(default_factory=dict)  # those referred to, and whether by keys within
    fill: Any = None  # what absent chunks read as in v3, if not the default
    keys: frozenset[str] = frozenset()  # the `StoredArray.keys` of all its pieces

    def documents(self, zarr_format: int) -> dict[str, Document]:
        codecs = self.codecs
        if zarr_format == 2:
            order = "C" if codecs.order is None else "F"
            return metadata.array_v2(self.array, self.grid.lengths, codecs.configs, dtype=codecs.dtype, order=order)
        return {"zarr.json": metadata.array_v3(self.array, self.grid.lengths, codecs.to_v3(), fill=self.fill)}


def pieces_within(array: VirtualArray, rows: range | None) -> Iterator[Piece]:
    """The pieces that hold any values within some indices of the first axis. Each repetition is one of them."""
    if rows is None:
        pieces = iter(array.pieces)
    else:
        pieces = array.pieces.at(array.pieces.under([rows, *map(range, array.shape[1:])]))
    return (part for piece in pieces if all(piece.shape) for part in piece.unrolled())
