"""Undoing filter pipelines. To add a filter, add a row to `DECODERS`; others go through HDF5 or numcodecs."""

from collections.abc import Callable, Sequence
from functools import partial

import deflate
import numpy as np
from zlib_ng import zlib_ng

from virtualref.model.layout import DEFLATE, FLETCHER32, SHUFFLE, Filter, Layout
from virtualref.read.numcodecs_filters import undo_codec
from virtualref.read.plugins import PluginLoader, no_plugins, undo_plugin_filter
from virtualref.storage.transport import Buffer
from virtualref.zarr_spec.codecs import OWN_DECODER

_TINY_BYTES = 1024  # up to here zlib-ng is quicker than libdeflate, which takes longer to start

# A decoder takes some chunks, its filter, and the most bytes that one chunk may decode to.
# It raises ValueError for a damaged chunk.
FilterDecoder = Callable[[Sequence[Buffer], Filter, int], Sequence[Buffer]]


def _inflate(chunks: Sequence[Buffer], step: Filter, limit: int) -> Sequence[Buffer]:
    try:
        if limit > _TINY_BYTES or max(map(len, chunks), default=0) > 2 * _TINY_BYTES:
            return [deflate.zlib_decompress(chunk, limit) for chunk in chunks]
        # zlib-ng takes no limit, but so few bytes cannot grow past 2 MB, and a chunk that is too large is not kept.
        inflated = [data for chunk in chunks if len(data := zlib_ng.decompress(chunk, 15, limit + 1)) <= limit]
        if len(inflated) == len(chunks):
            return inflated
    except (deflate.DeflateError, zlib_ng.error):  # type: ignore[misc]
        pass
    raise ValueError("a chunk's gzip stream is damaged, or holds more than the chunk's size")


def _transpose_bytes(chunk: Buffer, width: int, *, shuffle: bool) -> Buffer:
    """HDF5 moves the bytes of whole elements, and leaves any after the last one where they are."""
    source = np.frombuffer(chunk, np.uint8)
    count = len(source) // max(width, 1)
    result = source.copy()
    shape = (count, width) if shuffle else (width, count)
    result[: count * width].reshape(shape[::-1])[...] = source[: count * width].reshape(shape).T
    return result.data


def _unshuffle(chunks: Sequence[Buffer], step: Filter, limit: int) -> Sequence[Buffer]:
    return [_transpose_bytes(chunk, int(step.params[0]), shuffle=False) for chunk in chunks]


def _verify_fletcher32(chunks: Sequence[Buffer], step: Filter, limit: int) -> Sequence[Buffer]:
    from numcodecs import Fletcher32

    for chunk in chunks:
        stored = bytes(chunk[-4:])
        swapped = bytes(stored[i ^ 1] for i in range(4)) if len(chunk) > 4 else b""  # as before HDF5 1.6.3
        if not swapped or bytes(Fletcher32().encode(chunk[:-4])[-4:]) not in (stored, swapped):
            raise ValueError("a chunk fails its fletcher32 checksum")
    return [memoryview(chunk)[:-4] for chunk in chunks]


DECODERS: dict[int | str, FilterDecoder] = {
    DEFLATE: _inflate,
    SHUFFLE: _unshuffle,
    FLETCHER32: _verify_fletcher32,
}


def decoder_of(step: Filter, load_plugin: PluginLoader = no_plugins) -> FilterDecoder | None:
    """None for a filter that only HDF5 can undo."""
    if step.id == OWN_DECODER:
        return partial(undo_plugin_filter, load_plugin)
    return DECODERS.get(step.id, undo_codec if isinstance(step.id, str) else None)


def is_planar(layout: Layout) -> bool:
    """Whether `decode_chunks` leaves the shuffle, to be undone while the selected elements are copied out."""
    first = layout.filters[0] if layout.filters else None
    if first != (SHUFFLE, (layout.dtype.itemsize,)) or layout.file_type or not 1 < layout.dtype.itemsize <= 16:
        return False
    return all(map(decoder_of, layout.filters))


def decode_chunks(
    chunks: Sequence[Buffer], layout: Layout, mask: int, *, planar: bool, load_plugin: PluginLoader = no_plugins
) -> Sequence[Buffer]:
    """Stored chunks as exactly `layout.chunk_nbytes` each, in byte planes if `planar`.

    Bit i of `mask` says that filter i was skipped. Raises ValueError for a chunk that cannot be decoded.
    """
    steps = [step for i, step in enumerate(layout.filters) if not (mask >> i & 1 or (planar and i == 0))]
    while steps and (decoder := decoder_of(steps[-1], load_plugin)):
        step = steps.pop()
        chunks = decoder(chunks, step, _size_limit(steps, layout))
    if steps or layout.file_type:
        from virtualref.read.hdf5_filters import decode_through_hdf5  # h5py is slow to import

        chunks = [decode_through_hdf5(chunk, layout, steps) for chunk in chunks]
    if sizes := set(map(len, chunks)) - {layout.chunk_nbytes}:
        raise ValueError(f"a chunk decodes to {min(sizes)} bytes, not {layout.chunk_nbytes}")
    return [to_planes(chunk, layout) for chunk in chunks] if planar and mask & 1 else chunks


def to_planes(chunk: Buffer, layout: Layout) -> Buffer:
    return _transpose_bytes(chunk, layout.dtype.itemsize, shuffle=True)


def _size_limit(earlier: Sequence[Filter], layout: Layout) -> int:
    """The most bytes that a chunk can have after the `earlier` filters were applied."""
    if any(isinstance(step.id, str) for step in earlier):  # astype can store each byte as a complex128
        return 16 * layout.chunk_nbytes + 4096
    if layout.file_type or any(step.id not in (SHUFFLE, FLETCHER32) for step in earlier):
        return 4 * layout.chunk_nbytes + 4096
    return layout.chunk_nbytes + 4 * sum(step.id == FLETCHER32 for step in earlier)
