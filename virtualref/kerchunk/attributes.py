"""Undoing the changes that references make to attributes, so that imported files combine with scanned files."""

from dataclasses import replace

import numpy as np

from virtualref.formats.netcdf import default_fill
from virtualref.model.layout import Encoding
from virtualref.model.stored import StoredArray


def as_scanned(array: StoredArray) -> StoredArray:
    """Return an imported array with the attributes that a scan of its file would find, where they can be inferred."""
    return _with_narrow_packing(_without_default_mask(array))


def _without_default_mask(array: StoredArray) -> StoredArray:
    """Remove the `_FillValue` that Kerchunk gives to a scalar that was never written, such as a grid mapping.

    Such a scalar only carries attributes, and its value is netCDF's default fill.
    """
    dtype = array.layout.dtype
    is_inline_number = not array.shape and dtype.kind in "iuf" and array.is_by_value
    if not is_inline_number or "_FillValue" not in array.attrs:
        return array
    if not array.attrs["_FillValue"] == default_fill(dtype) == np.frombuffer(array.table.inline, dtype)[0]:
        return array
    attrs = {name: value for name, value in array.attrs.items() if name != "_FillValue"}
    return replace(array, attrs=attrs, layout=replace(array.layout, encoding=Encoding.from_attrs(attrs)))


def _with_narrow_packing(array: StoredArray) -> StoredArray:
    """Turn `scale_factor` and `add_offset` back into float32, if their digits show that JSON has widened them."""
    wide = {name: array.attrs[name] for name in ("scale_factor", "add_offset") if name in array.attrs}
    if not wide or not all(isinstance(value, float) and abs(value) < 1e38 for value in wide.values()):
        return array
    narrow = {name: np.float32(value) for name, value in wide.items()}
    is_lossless = all(float(narrow[name]) == wide[name] for name in wide)
    if not is_lossless or not any(map(_shows_float32_rounding, narrow.values())):
        return array
    encoding = Encoding.from_attrs({**array.layout.encoding.attrs, **narrow})
    return replace(array, attrs={**array.attrs, **narrow}, layout=replace(array.layout, encoding=encoding))


def _shows_float32_rounding(value: np.float32) -> bool:
    """Return whether a number is a decimal that was rounded to float32. A number such as 0.5 is exact in any type."""
    uses_last_bits = bool(int(value.view(np.uint32)) & 0xFF)
    return uses_last_bits and float(str(value)) != float(value)
