"""Finding one grid in which the chunks of several stored arrays line up."""

from typing import NamedTuple

import numpy as np

from virtualref.errors import Remedy
from virtualref.export.manifest.plan import Inexact
from virtualref.model.chunks import Ints
from virtualref.model.grid import ChunkGrid, chunk_edges
from virtualref.model.pieces import Piece
from virtualref.model.virtual import VirtualArray

_WHOLE_CHUNKS = "and references can name only whole chunks"


class _Run(NamedTuple):
    """The stretch of one axis that the chunks of a piece cover."""

    begin: int
    end: int
    chunk: int  # the length of each chunk


class NativeGrid:
    """The grid of a variable's stored chunks, which is built up piece by piece."""

    def __init__(self, array: VirtualArray) -> None:
        self._array = array
        # For each axis, the distinct runs. Each has the URL and the chunk shape of one file, for messages.
        self._runs: list[dict[_Run, tuple[str, tuple[int, ...]]]] = [{} for _ in array.shape]

    def add(self, piece: Piece) -> None:
        """Add a piece's chunks. Raise Inexact if a chunk holds values that the variable does not have there."""
        url = piece.source.url
        chunks = piece.chunks
        axis_map = piece.axis_map
        starts = axis_map.along(axis_map.start, 0)
        stored_shape = axis_map.along(piece.stored.shape, 1)
        for axis, (origin, length, step) in enumerate(zip(piece.origin, piece.shape, axis_map.steps, strict=True)):
            chunk = chunks[axis]
            dim = self._array.dims[axis]
            if step < 0 and chunk > 1:
                raise Inexact(f"its axis {dim!r} runs the other way in {url}, and a stored chunk cannot be reversed")
            if step != 1 and chunk > 1:
                raise Inexact(f"the selection skips values along {dim!r} in a stored chunk of {url}, {_WHOLE_CHUNKS}")
            overhang = -length % chunk
            overhangs_inside_array = overhang and origin + length < self._array.shape[axis]
            if starts[axis] % chunk or overhangs_inside_array:
                if length < stored_shape[axis]:
                    raise _cut_chunk_error(url, dim, chunk)
                raise Inexact(
                    f"{url} has {length} along {dim!r} in chunks of {chunk}, "
                    "so the padding of its last chunk would lie inside the array"
                )
            run = _Run(origin, origin + length + overhang, chunk)
            self._runs[axis].setdefault(run, (url, chunks))

    def grid(self) -> ChunkGrid:
        """Return the grid of all the pieces that were added. Raise Inexact if their chunks do not line up."""
        return ChunkGrid(self._array.shape, tuple(map(self._chunks_along, range(len(self._runs)))))

    def _chunks_along(self, axis: int) -> int | Ints:
        """Return the length of the chunks along an axis if they are regular, and otherwise their edges."""
        runs = self._runs[axis]
        first_length = next(iter(runs)).chunk
        if all(run.chunk == first_length and not run.begin % first_length for run in runs):
            return first_length
        furthest, *later_runs = sorted(runs)
        for run in later_runs:
            lines_up = run.chunk == furthest.chunk and not (run.begin - furthest.begin) % run.chunk
            if run.begin < furthest.end and not lines_up:
                url, chunks = runs[run]
                other_url, other_chunks = runs[furthest]
                raise Inexact(
                    f"its chunks are {chunks} in {url} but {other_chunks} in {other_url}, "
                    f"which do not line up along {self._array.dims[axis]!r}"
                )
            if run.end > furthest.end:
                furthest = run
        begins, ends, lengths = np.array(list(runs)).T
        return chunk_edges(max(ends.max(), self._array.shape[axis]), begins, ends - begins, begins, lengths)


def _cut_chunk_error(url: str, dim: str, chunk: int) -> Inexact:
    """Return the obstacle of a stored chunk, `chunk` long along `dim`, of which the variable has only a part."""
    return Inexact(
        f"the selection, or another file, cuts through a stored chunk of {url} along {dim!r}, {_WHOLE_CHUNKS}",
        remedies=[
            Remedy(f"If you are selecting along {dim!r}, take whole chunks. Their length in that file is {chunk}.")
        ],
    )
