"""Attributes, as the netCDF library shows them."""

import logging
from typing import Any, NamedTuple

import numpy as np
from h5py import h5, h5a

from virtualref.formats.hdf5.heap import detach
from virtualref.formats.hdf5.types import type_of
from virtualref.formats.netcdf import attribute_numbers, attribute_text
from virtualref.model.values import is_text, native

logger = logging.getLogger(__name__)

_BOOKKEEPING = {
    b"DIMENSION_LIST",
    b"DIMENSION_LABELS",
    b"REFERENCE_LIST",
    b"_NCProperties",
    b"_Netcdf4Coordinates",
    b"_Netcdf4Dimid",
    b"_nc3_strict",
}
_OF_A_SCALE = {b"CLASS", b"NAME"}  # a netCDF dimension always has these, so they need not be read


class Attributes(NamedTuple):
    shown: dict[str, Any]
    hidden: frozenset[str]  # the bookkeeping attributes that are present; `read_array` reads one
    unreadable: dict[str, str]  # by name, why h5py cannot read it
    title_bytes: int  # the stored size of the attribute NAME, or 0


def read_attributes(owner: Any) -> Attributes:
    found: list[tuple[int, bytes, int]] = []

    def note(name: bytes, info: Any) -> None:
        found.append((info.corder, name, info.data_size))

    h5a.iterate(owner, note, info=True, order=h5.ITER_NATIVE)
    sizes = {name: size for _, name, size in sorted(found)}
    present = sizes.keys()
    hidden = present & (
        _BOOKKEEPING | _OF_A_SCALE if b"_Netcdf4Dimid" in present and b"CLASS" in present else _BOOKKEEPING
    )
    shown = {}
    unreadable = {}
    for name in present:
        if name not in hidden:
            text = name.decode(errors="backslashreplace")
            try:
                shown[text] = _value(text, read_array(owner, name), owner)
            except (TypeError, ValueError, OSError, KeyError, RuntimeError) as error:
                logger.warning("attribute %r is left out, since h5py cannot read it: %s", text, error)
                unreadable[text] = str(error)
    return Attributes(shown, frozenset(name.decode() for name in hidden), unreadable, sizes.get(b"NAME", 0))


def read_array(owner: Any, name: bytes) -> np.ndarray:
    attribute = h5a.open(owner, name)
    kind = type_of(attribute)
    shape = attribute.shape
    values = np.zeros((0,) if shape is None else shape, kind.dtype)
    if values.size:
        attribute.read(values, kind.memory)
    return values


def _value(name: str, values: np.ndarray, owner: Any) -> Any:
    if values.dtype.hasobject:
        values = detach(values, owner)
    if values.dtype.kind == "S" or is_text(values.dtype) or (values.size and isinstance(values.flat[0], bytes)):
        texts = [item if isinstance(item, str) else attribute_text(name, item) for item in values.flat]
        if len(texts) > 1:
            return np.array(texts, object).reshape(values.shape).tolist()
        return texts[0] if texts else ""
    return attribute_numbers(values if values.dtype.hasobject else values.astype(native(values.dtype)))
