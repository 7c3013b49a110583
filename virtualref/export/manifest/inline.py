"""Exporting a variable by copying its values into the references."""

import itertools
from collections.abc import Sequence

import numpy as np

from virtualref.export.manifest.plan import ArrayPlan, Chunks, Inexact, Inlined
from virtualref.model.grid import ChunkGrid, trailing_box
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader
from virtualref.zarr_spec.codecs import ZSTD, Codecs
from virtualref.zarr_spec.elements import encode_chunk, missing_element, to_elements, zarr_dtype

_CHUNK_BYTES = 4 << 20
_PLAIN_BYTES = 4 << 10  # less than this is not worth a compressor


def plan_inline(array: VirtualArray, reader: Reader, zarr_format: int) -> ArrayPlan:
    """Plan to export a variable's values as inlined chunks. Raise Inexact if xarray would read other values."""
    lengths = trailing_box(array.shape, _CHUNK_BYTES // max(array.dtype.itemsize, 1))
    grid = ChunkGrid(array.shape, lengths)
    compressors = (ZSTD,) if array.nbytes > _PLAIN_BYTES else ()
    codecs = Codecs(zarr_dtype(array), compressors)
    if zarr_format == 3 and isinstance(missing_element(array), bytes):
        raise Inexact("some files do not have it, and xarray cannot mask byte strings in Zarr v3")

    def chunks(rows: range | None) -> Chunks:
        """Read and encode the chunks that overlap the given indices of the first axis, or all chunks."""
        positions = list(map(range, grid.counts))
        if rows is not None:
            positions[0] = range(rows.start // lengths[0], -(-rows.stop // lengths[0]))
        return (inlined_chunk(array, reader, codecs, grid, cell) for cell in itertools.product(*positions))

    return ArrayPlan(array, grid, codecs, chunks)


def inlined_chunk(array: VirtualArray, reader: Reader, codecs: Codecs, grid: ChunkGrid, cell: Sequence[int]) -> Inlined:
    """Read the values in one cell of a grid, and encode them as a chunk."""
    (values,) = reader.read_many([(array, grid.box(cell))])
    data = encode_chunk(codecs, to_elements(array, values), grid.chunk_shape(cell))
    return Inlined(np.array([cell], np.int64), data)
