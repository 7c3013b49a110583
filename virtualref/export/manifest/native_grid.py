"""Whether the chunks of several stored arrays line up in one grid."""

from virtualref.export.manifest.plan import Inexact, lengths_between
from virtualref.model.virtual import Piece, VirtualArray
from virtualref.zarr_spec.metadata import Grid


class NativeGrid:
    def __init__(self, array: VirtualArray) -> None:
        self._array = array
        # For each axis: where a piece's chunks begin and end and how long each is, with a file that has it so.
        self._runs: list[dict[tuple[int, int, int], tuple[str, tuple[int, ...]]]] = [{} for _ in array.shape]

    def add(self, piece: Piece) -> None:
        """Raises Inexact if a chunk of this piece holds anything that is not the variable's at that place."""
        url, chunks = piece.array.source.url, piece.array.chunks
        for axis, (start, origin, length) in enumerate(zip(piece.start, piece.origin, piece.shape, strict=True)):
            chunk, dim = chunks[axis], self._array.dims[axis]
            overhang = -length % chunk
            if start % chunk or (overhang and origin + length < self._array.shape[axis]):
                if length < piece.array.shape[axis]:
                    raise Inexact(f"only part of a chunk of {url} belongs at its place along {dim!r}")
                raise Inexact(
                    f"{url} has {length} along {dim!r} in chunks of {chunk}, "
                    "so the padding of its last chunk would lie inside the array"
                )
            self._runs[axis].setdefault((origin, origin + length + overhang, chunk), (url, chunks))

    def lengths(self) -> Grid:
        return tuple(self._lengths(axis) for axis in range(len(self._runs)))

    def _lengths(self, axis: int) -> int | tuple[int, ...]:
        runs = self._runs[axis]
        size = next(iter(runs))[2]
        if all(chunk == size and not begin % size for begin, _, chunk in runs):
            return size
        edges, reach = {0}, None
        for run in sorted(runs):
            begin, end, chunk = run
            if reach is not None and begin < reach[1] and (chunk != reach[2] or (begin - reach[0]) % chunk):
                (url, chunks), (other_url, other_chunks) = runs[run], runs[reach]
                raise Inexact(
                    f"its chunks are {chunks} in {url} but {other_chunks} in {other_url}, "
                    f"which do not line up along {self._array.dims[axis]!r}"
                )
            reach = run if reach is None or end > reach[1] else reach
            edges.update(range(begin, end + 1, chunk))
        return lengths_between(edges | {max(*edges, self._array.shape[axis])})
