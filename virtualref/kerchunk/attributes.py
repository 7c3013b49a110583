"""Undoing what references do to attributes, where that shows, so that imported files combine with scanned ones."""

from dataclasses import replace

import numpy as np

from virtualref.formats.netcdf import default_fill
from virtualref.model.layout import Encoding
from virtualref.model.stored import StoredArray


def as_scanned(array: StoredArray) -> StoredArray:
    return _with_narrow_packing(_without_default_mask(array))


def _without_default_mask(array: StoredArray) -> StoredArray:
    """A scalar that only carries attributes, such as a grid mapping, holds netCDF's default fill. Kerchunk masks it."""
    dtype = array.layout.dtype
    if array.shape or dtype.kind not in "iuf" or "_FillValue" not in array.attrs or not array.is_by_value:
        return array
    if not array.attrs["_FillValue"] == default_fill(dtype) == np.frombuffer(array.table.inline, dtype)[0]:
        return array
    attrs = {name: value for name, value in array.attrs.items() if name != "_FillValue"}
    return replace(array, attrs=attrs, layout=replace(array.layout, encoding=Encoding.from_attrs(attrs)))


def _with_narrow_packing(array: StoredArray) -> StoredArray:
    """JSON widens a float32 scale and offset."""
    wide = {name: array.attrs[name] for name in ("scale_factor", "add_offset") if name in array.attrs}
    if not wide or not all(isinstance(value, float) and abs(value) < 1e38 for value in wide.values()):
        return array
    narrow = {name: np.float32(value) for name, value in wide.items()}
    # A round number such as 0.5 is a float32 too, but says nothing of the type that it had.
    is_rounded = any(
        int(value.view(np.uint32)) & 0xFF and float(str(value)) != float(value) for value in narrow.values()
    )
    if not is_rounded or any(float(narrow[name]) != wide[name] for name in wide):
        return array
    encoding = Encoding.from_attrs({**array.layout.encoding.attrs, **narrow})
    return replace(array, attrs={**array.attrs, **narrow}, layout=replace(array.layout, encoding=encoding))
