"""HDF5 types as numpy types. Files have few distinct ones, and working one out costs more than most reads."""

from typing import Any, NamedTuple

import numpy as np
from h5py import h5t

_REMEMBERED = 1024


class Type(NamedTuple):
    dtype: np.dtype
    memory: h5t.TypeID  # what to read it as
    to_convert: bytes  # as `Layout.file_type`


_known: dict[bytes, Type] = {}


def type_of(owner: Any) -> Type:
    """Of a dataset or an attribute. Raises TypeError or ValueError if numpy has no such type."""
    file_type = owner.get_type()
    key = file_type.encode()
    if (found := _known.get(key)) is None:
        dtype = file_type.dtype
        # Its bytes are not those of `dtype` if it has fewer bits than bytes, or space-padded strings, say.
        same = dtype.hasobject or _same_bytes(file_type, dtype)
        found = Type(dtype, h5t.py_create(dtype), b"" if same else file_type.copy().encode())
        if len(_known) < _REMEMBERED:
            _known[key] = found
    return found


def _same_bytes(file_type: Any, dtype: np.dtype) -> bool:
    kind = file_type.get_class()
    if file_type.get_size() != dtype.itemsize:
        return False
    if kind == h5t.STRING:  # HDF5 clears whatever follows a terminating NUL
        padding = file_type.get_strpad()
        return bool(padding == h5t.STR_NULLPAD or (padding == h5t.STR_NULLTERM and dtype.itemsize == 1))
    if kind == h5t.COMPOUND and dtype.fields:
        members = enumerate(dtype.fields.values())
        return all(
            file_type.get_member_offset(i) == at[1] and _same_bytes(file_type.get_member_type(i), at[0])
            for i, at in members
        )
    if kind in (h5t.ARRAY, h5t.ENUM):
        return dtype.kind == "b" or _same_bytes(
            file_type.get_super(), np.dtype(dtype.base.str) if kind == h5t.ENUM else dtype.base
        )
    if kind == h5t.INTEGER:
        return bool(file_type.get_precision() == 8 * dtype.itemsize)
    return kind in (h5t.BITFIELD, h5t.OPAQUE) or bool(file_type.equal(h5t.py_create(dtype, logical=True)))
