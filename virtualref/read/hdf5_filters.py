"""Decoding chunks with the HDF5 library, for any filter registered with it and for types that need converting."""

import importlib
import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t, h5z

from virtualref.errors import MissingFilterError, Remedy, install_extra
from virtualref.model.layout import FILTER_NAMES, Filter, Layout
from virtualref.storage.transport import Buffer

_BUILT_IN = (1, 2, 3, 4, 5, 6, h5z.FILTER_LZF)
_FIRST_STAND_IN = 61843  # an arbitrary filter id in the range that The HDF Group leaves for private use


def check_available(steps: Sequence[Filter]) -> None:
    """Raise MissingFilterError, which says what to install, unless HDF5 can undo all the given filters."""
    for step in steps:
        if step.id not in _BUILT_IN:
            _register_plugins()
        if not h5z.filter_avail(step.id):
            remedies = [install_extra("hdf5plugin")]
            if step.id not in FILTER_NAMES:
                remedies.append(Remedy("If that extra does not have it, register it with HDF5 (HDF5_PLUGIN_PATH)."))
            raise MissingFilterError(f"it needs {step}", remedies=remedies)


@cache
def _register_plugins() -> None:
    """Register the filters of hdf5plugin, if it is installed.

    This must happen before HDF5 searches its plugin path, where netCDF4 puts plugins that are built for another HDF5.
    """
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")


def decode_through_hdf5(chunk: Buffer, layout: Layout, steps: Sequence[Filter]) -> Buffer:
    """Undo some filters of a chunk, and convert its type.

    HDF5 does that by reading a file in memory that holds only this chunk. Raise ValueError if HDF5 cannot decode it.
    """
    check_available(steps)
    file_type = h5t.decode(layout.file_type) if layout.file_type else h5t.py_create(layout.dtype, logical=True)
    element = file_type.dtype
    element_rank = np.empty((), element).ndim  # if each element is an array, its axes are the last axes of the layout
    shape = layout.chunks[: len(layout.chunks) - element_rank] or (1,)
    expected_size = np.prod(shape) * file_type.get_size()
    if not steps and len(chunk) != expected_size:
        raise ValueError(f"a chunk decodes to {len(chunk)} bytes, not {expected_size}")
    values = np.zeros(shape, element)
    try:
        with h5py.File(io.BytesIO(_make_file(chunk, file_type, shape, steps))) as file:
            h5d.open(file.id, b"chunk").read(h5s.ALL, h5s.ALL, values, h5t.py_create(element))
    except (OSError, RuntimeError, KeyError) as error:
        raise ValueError(f"HDF5 cannot decode a chunk: {error}") from error
    return values.reshape(-1).view(np.uint8).data


def _make_file(chunk: Buffer, file_type: h5t.TypeID, shape: tuple[int, ...], steps: Sequence[Filter]) -> bytes:
    """Return the bytes of an HDF5 file whose one dataset is a single chunk, with exactly the given filters.

    Creating a dataset lets each filter rewrite its parameters, and some filters garble parameters that they have
    already rewritten. So the dataset is created with unknown, optional filters, and the real ids are patched in
    afterwards. That is possible because object headers of the earliest file format have no checksum.
    """
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk(shape)
    for number, step in enumerate(steps):
        properties.set_filter(_FIRST_STAND_IN + number, h5z.FLAG_OPTIONAL, step.params)
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver="earliest") as file:
        dataset = h5d.create(file.id, b"chunk", file_type, h5s.create_simple(shape), properties)
        dataset.write_direct_chunk((0,) * len(shape), bytes(chunk))
    image = buffer.getvalue()
    for number, step in enumerate(steps):
        # A filter is described by its id, the length of its name, its flags and its number of parameters.
        stand_in = struct.pack("<4H", _FIRST_STAND_IN + number, 0, h5z.FLAG_OPTIONAL, len(step.params))
        real = struct.pack("<4H", step.id, 0, h5z.FLAG_OPTIONAL, len(step.params))
        image = image.replace(stand_in, real, 1)
    return image
