"""Decoding by the HDF5 library: for any filter registered with it, and for types that need converting."""

import importlib
import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t, h5z

from virtualref.errors import MissingFilterError
from virtualref.model.layout import FILTER_NAMES, Filter, Layout
from virtualref.storage.transport import Buffer

_BUILT_IN = (1, 2, 3, 4, 5, 6, h5z.FILTER_LZF)
_STAND_IN = 61843  # and up: arbitrary ids in the range that The HDF Group leaves for private use


def check_available(steps: Sequence[Filter]) -> None:
    """Raise ValueError, naming what to install, unless HDF5 can undo all `steps`."""
    for step in steps:
        if step.id not in _BUILT_IN:
            _register_plugins()
        if not h5z.filter_avail(step.id):
            remedy = "" if step.id in FILTER_NAMES else ", or register the filter with HDF5 (HDF5_PLUGIN_PATH)"
            raise MissingFilterError(f"it needs {step}: install virtualref with its [hdf5plugin] extra{remedy}")


@cache
def _register_plugins() -> None:
    """Before HDF5 searches its plugin path, where netCDF4 puts plugins that are built for another HDF5."""
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")


def decode_through_hdf5(chunk: Buffer, layout: Layout, steps: Sequence[Filter]) -> Buffer:
    """Make a file in memory whose one dataset is this chunk, and read it."""
    check_available(steps)
    file_type = h5t.decode(layout.file_type) if layout.file_type else h5t.py_create(layout.dtype, logical=True)
    element = file_type.dtype  # an array type makes the last axes of the layout
    shape = layout.chunks[: len(layout.chunks) - len(np.empty((), element).shape)] or (1,)
    if not steps and len(chunk) != np.prod(shape) * file_type.get_size():
        raise ValueError(f"a chunk decodes to {len(chunk)} bytes, not {np.prod(shape) * file_type.get_size()}")
    values = np.zeros(shape, element)
    try:
        with h5py.File(io.BytesIO(_image(chunk, file_type, shape, steps))) as file:
            h5d.open(file.id, b"chunk").read(h5s.ALL, h5s.ALL, values, h5t.py_create(element))
    except (OSError, RuntimeError, KeyError) as error:
        raise ValueError(f"HDF5 cannot decode a chunk: {error}") from error
    return values.reshape(-1).view(np.uint8).data


def _image(chunk: Buffer, file_type: h5t.TypeID, shape: tuple[int, ...], steps: Sequence[Filter]) -> bytes:
    """A file with exactly the stored pipeline.

    Creating a dataset lets each filter rewrite its parameters, and some garble those they have already
    rewritten. So it is created with unknown, optional filters, and the real ids are patched in: object
    headers of the earliest format have no checksum.
    """
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_chunk(shape)
    for number, step in enumerate(steps):
        properties.set_filter(_STAND_IN + number, h5z.FLAG_OPTIONAL, step.params)
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver="earliest") as file:
        dataset = h5d.create(file.id, b"chunk", file_type, h5s.create_simple(shape), properties)
        dataset.write_direct_chunk((0,) * len(shape), bytes(chunk))
    image = buffer.getvalue()
    for number, step in enumerate(steps):
        rest = struct.pack("<HHH", 0, h5z.FLAG_OPTIONAL, len(step.params))  # name length, flags, parameter count
        image = image.replace(struct.pack("<H", _STAND_IN + number) + rest, struct.pack("<H", step.id) + rest, 1)
    return image
