"""From decoded chunks to the selected elements."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from virtualref.read.plan import ChunkBlock
from virtualref.read.selection import take
from virtualref.storage.transport import Buffer

_scratch = threading.local()
_MAX_SCRATCH = 32 << 20


def select(
    tile: ChunkBlock, chunks: Sequence[Buffer], chunk_shape: tuple[int, ...], dtype: np.dtype, *, planar: bool
) -> np.ndarray:
    """The tile's selected elements. The result is valid until this thread's next call."""
    data = chunks[0] if len(chunks) == 1 else b"".join(chunks)
    if len(tile.chunks) == 1:
        if not planar:
            return take(np.frombuffer(data, dtype).reshape(tile.shape), tile.within)
        planes = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, *tile.shape)
        return _interleave(take(planes, (slice(None), *tile.within)), dtype)
    if planar:
        stack = _interleave(
            np.frombuffer(data, np.uint8).reshape(len(chunks), dtype.itemsize, -1).swapaxes(0, 1), dtype
        )
    else:
        stack = np.frombuffer(data, dtype)
    rank = len(chunk_shape)
    side_by_side = [axis + half for axis in range(rank) for half in (0, rank)]
    return take(stack.reshape(tile.grid + chunk_shape).transpose(side_by_side).reshape(tile.shape), tile.within)


def _interleave(planes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Undo the shuffle. One copy for each byte plane is several times faster than one transposing copy."""
    shape = planes.shape[1:]
    elements = _buffer(math.prod(planes.shape)).reshape(*shape, len(planes))
    widens = len(planes) in (2, 4, 8)
    if widens:  # a widening cast is vectorised, and a strided copy is not
        elements.view(f"<u{len(planes)}")[..., 0] = planes[0]
    for byte in range(widens, len(planes)):
        elements[..., byte] = planes[byte]
    return elements.view(dtype).reshape(shape)


def _buffer(nbytes: int) -> np.ndarray:
    """Memory that this thread has touched before, which spares a page fault for every 4 KiB."""
    if nbytes > _MAX_SCRATCH:
        return np.empty(nbytes, np.uint8)
    if len(getattr(_scratch, "buffer", ())) < nbytes:
        _scratch.buffer = np.empty(nbytes, np.uint8)
    return _scratch.buffer[:nbytes]
