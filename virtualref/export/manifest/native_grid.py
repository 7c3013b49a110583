"""Whether the chunks of several stored arrays line up in one grid."""

import numpy as np

from virtualref.export.manifest.plan import Inexact
from virtualref.model.chunks import Ints
from virtualref.model.grid import ChunkGrid, chunk_edges
from virtualref.model.pieces import Piece
from virtualref.model.virtual import VirtualArray


class NativeGrid:
    def __init__(self, array: VirtualArray) -> None:
        self._array = array
        # For each axis: where a piece's chunks begin and end and how long each is, with a file that has it so.
        self._runs: list[dict[tuple[int, int, int], tuple[str, tuple[int, ...]]]] = [{} for _ in array.shape]

    def add(self, piece: Piece) -> None:
        """Raises Inexact if a chunk of this piece holds anything that is not the variable's at that place."""
        url = piece.source.url
        chunks = piece.chunks
        axis_map = piece.axis_map
        starts = axis_map.along(axis_map.start, 0)
        stored = axis_map.along(piece.stored.shape, 1)
        for axis, (origin, length, step) in enumerate(zip(piece.origin, piece.shape, axis_map.steps, strict=True)):
            chunk = chunks[axis]
            dim = self._array.dims[axis]
            overhang = -length % chunk
            if step != 1 and chunk > 1:
                raise Inexact(f"its axis {dim!r} is {'reversed' if step < 0 else 'strided'} in {url}")
            if starts[axis] % chunk or (overhang and origin + length < self._array.shape[axis]):
                if length < stored[axis]:
                    raise Inexact(f"only part of a chunk of {url} belongs at its place along {dim!r}")
                raise Inexact(
                    f"{url} has {length} along {dim!r} in chunks of {chunk}, "
                    "so the padding of its last chunk would lie inside the array"
                )
            self._runs[axis].setdefault((origin, origin + length + overhang, chunk), (url, chunks))

    def grid(self) -> ChunkGrid:
        return ChunkGrid(self._array.shape, tuple(map(self._along, range(len(self._runs)))))

    def _along(self, axis: int) -> int | Ints:
        runs = self._runs[axis]
        size = next(iter(runs))[2]
        if all(chunk == size and not begin % size for begin, _, chunk in runs):
            return size
        reach = None
        for run in sorted(runs):
            begin, end, chunk = run
            if reach is not None and begin < reach[1] and (chunk != reach[2] or (begin - reach[0]) % chunk):
                (url, chunks) = runs[run]
                (other_url, other_chunks) = runs[reach]
                raise Inexact(
                    f"its chunks are {chunks} in {url} but {other_chunks} in {other_url}, "
                    f"which do not line up along {self._array.dims[axis]!r}"
                )
            reach = run if reach is None or end > reach[1] else reach
        begins, ends, lengths = np.array(list(runs)).T
        return chunk_edges(max(ends.max(), self._array.shape[axis]), begins, ends - begins, begins, lengths)
