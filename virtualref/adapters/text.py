"""Refusing text that xarray would mask otherwise in an export or a copy than in the dataset."""

import itertools
from contextlib import suppress

import numpy as np

from virtualref.errors import ExportError, ReadError
from virtualref.model.grid import trailing_box
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.zarr_spec.elements import MISSING_TEXT, missing_element

_STRINGS_AT_ONCE = 1 << 20


def check_missing_text(array: VirtualArray, reader: Reader) -> None:
    """Raise ExportError if a variable with gaps holds the very text that stands for a gap."""
    marker = missing_element(array)
    if not isinstance(marker, str | bytes):
        return
    if (url := _find(marker, array, reader)) is not None:
        raise ExportError(
            f"cannot export or copy {array.name!r}: it holds the text {MISSING_TEXT!r} in {url}, which would also "
            f"stand for its gaps. Read it with to_xarray(), or leave it out with drop_variables=[{array.name!r}]."
        )


def check_filled_bytes(root: Group, reader: Reader) -> None:
    """Raise ExportError if a byte string equals its `_FillValue`, by which xarray does not mask in Zarr v3."""
    for _, group in root.walk():
        names = [
            name for name, array in group.arrays.items() if array.dtype.kind == "S" and "_FillValue" in array.attrs
        ]
        for name in names:
            if _has_masked_values(group, name, reader):
                path = group.arrays[name].name
                raise ExportError(
                    f"cannot present {path!r} as Zarr v3: some of its byte strings equal its _FillValue, and xarray "
                    f"would not mask them there. To show them as they are stored, use the setting "
                    f"set_attrs={{{path!r}: {{'_FillValue': None}}}}. Or pick the other variables (--variables)."
                )


def _has_masked_values(group: Group, name: str, reader: Reader) -> bool:
    from virtualref.adapters.xarray import open_group  # xarray decides which characters make one string

    variable = open_group(group, reader, None, decode_times=False).variables[name]
    lengths = trailing_box(variable.shape, _STRINGS_AT_ONCE)
    cuts = ([slice(at, at + n) for at in range(0, end, n)] for end, n in zip(variable.shape, lengths, strict=True))
    for key in itertools.product(*cuts):
        with suppress(ReadError):  # reading that part fails too, and says why
            if variable[key].isnull().any():
                return True
    return False


def _find(text: str | bytes, array: VirtualArray, reader: Reader) -> str | None:
    """Return the URL of the first file in which a variable has this text."""
    for row in range(len(array.pieces)):
        with suppress(ReadError, SparseError):  # reading that part fails too, and says why
            if any(np.any(block == text) for block in reader.read_piece(array, row)):
                return array.pieces[row].source.url
    return None
