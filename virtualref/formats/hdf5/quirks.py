"""The cases in which HDF5's list of a dataset's chunks is wrong or incomplete, and their corrections.

What depends on HDF5's version is found by trying it on a file in memory. Two queries that h5py does not wrap
are made through ctypes, and only for a dataset that shows the symptom.
"""

import ctypes
import io
import math
from functools import cache
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p, h5s

from virtualref.errors import Unsupported
from virtualref.model.chunks import Ints

_EXTENSIBLE_ARRAY = 4  # H5D_CHUNK_IDX_EARRAY
_DONT_FILTER_PARTIAL_CHUNKS = 2  # H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS


@cache
def addresses_omit_user_block() -> bool:
    """Return whether this version of HDF5 counts the addresses of chunks from the end of the user block."""
    buffer = io.BytesIO()
    mark = b"a chunk to find"
    with h5py.File(buffer, "w", userblock_size=512) as file:
        (chunk,) = _list_chunks(file.create_dataset("x", data=np.frombuffer(mark, np.uint8), chunks=(len(mark),)))
    return bool(buffer.getvalue().index(mark) != chunk.byte_offset)


def leaves_edges_unfiltered(properties: h5p.PropDCID) -> bool:
    """Return whether a dataset's partial chunks are stored unfiltered, which their filter masks do not say."""
    return bool(_query_library("H5Pget_chunk_opts", properties) & _DONT_FILTER_PARTIAL_CHUNKS)


def true_positions(dataset: h5d.DatasetID, positions: Ints, chunks: tuple[int, ...], axis: int) -> Ints:
    """Correct the listed grid positions of a dataset whose one unlimited `axis` is not the first.

    An extensible array index stores that axis first. HDF5 forgets this when it lists the chunks: it gives 0 for
    the axes before, and for `axis` a count through the unlimited axis and then those.
    """
    leading_shape = dataset.get_space().get_simple_extent_dims(True)[:axis]  # the greatest that the dataset may have
    leading_grid = [max(-(-length // chunk), 1) for length, chunk in zip(leading_shape, chunks, strict=False)]
    if positions[:, :axis].any() or math.prod(leading_grid) == 1 or h5s.UNLIMITED in leading_shape:
        return positions
    if _query_library("H5Dget_chunk_index_type", dataset) != _EXTENSIBLE_ARRAY or not _folds_leading_axes():
        return positions
    corrected = positions.copy()
    corrected[:, axis], folded = np.divmod(positions[:, axis], math.prod(leading_grid))
    corrected[:, :axis] = np.transpose(np.unravel_index(folded, leading_grid))
    return corrected


@cache
def _folds_leading_axes() -> bool:
    """Return whether this version of HDF5 has the fault that `true_positions` corrects."""
    with h5py.File(io.BytesIO(), "w", libver="latest") as file:
        dataset = file.create_dataset("x", (2, 2), "u1", chunks=(1, 1), maxshape=(2, None))
        dataset[1, 1] = 1
        (chunk,) = _list_chunks(dataset)
    if chunk.chunk_offset not in ((1, 1), (0, 3)):
        raise Unsupported(f"HDF5 {h5py.version.hdf5_version} lists its chunks at wrong positions")
    return bool(chunk.chunk_offset == (0, 3))


def _list_chunks(dataset: h5py.Dataset) -> list[Any]:
    """Return the chunks of a dataset as HDF5 lists them."""
    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    return chunks


def _query_library(function: str, identifier: Any) -> int:
    """Call a function of the HDF5 library that takes an identifier and gives a number, and return that number."""
    answer = ctypes.c_uint()
    with h5py._objects.phil:
        status = getattr(ctypes.CDLL(h5p.__file__), function)(ctypes.c_int64(identifier.id), ctypes.byref(answer))
    if status < 0:
        raise Unsupported(f"HDF5 does not say how its chunks are stored ({function} failed)")
    return answer.value
