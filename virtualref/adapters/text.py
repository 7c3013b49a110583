"""Checks that xarray masks the same strings in an export or a copy as it does in the dataset itself."""

import itertools
from contextlib import suppress

import numpy as np

from virtualref.adapters.remedies import BY_PICKING, read_or_drop
from virtualref.errors import ExportError, ReadError, Remedy, options
from virtualref.model.grid import trailing_box
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader, SparseError
from virtualref.zarr_spec.elements import MISSING_TEXT, missing_element

_STRINGS_AT_ONCE = 1 << 20


def check_missing_text(array: VirtualArray, reader: Reader) -> None:
    """Raise ExportError if a text variable has gaps, and also holds the very text that stands for a gap in Zarr."""
    marker = missing_element(array)
    if not isinstance(marker, str | bytes):
        return
    url = _find_file_with_text(marker, array, reader)
    if url is not None:
        raise ExportError(
            f"cannot export or copy {array.name!r}: it holds the text {MISSING_TEXT!r} in {url}, which would also "
            "stand for its gaps.",
            facts={"url": url, "variable": array.name},
            remedies=read_or_drop(array.name),
        )


def check_filled_bytes(root: Group, reader: Reader) -> None:
    """Raise ExportError if a byte string equals its variable's `_FillValue`, since xarray would not mask it in v3."""
    for _, group in root.walk():
        for name, array in group.arrays.items():
            may_be_masked = array.dtype.kind == "S" and "_FillValue" in array.attrs
            if not may_be_masked or not _has_masked_values(group, name, reader):
                continue
            without_fill = options(set_attrs={array.name: {"_FillValue": None}})
            raise ExportError(
                f"cannot present {array.name!r} as Zarr v3: some of its byte strings equal its _FillValue, and xarray "
                "would not mask them there.",
                facts={"variable": array.name},
                remedies=[
                    Remedy("To show them as they are stored, combine the files with ", without_fill, "."),
                    Remedy("Pick only the other variables, ", BY_PICKING, ".", loses=True),
                ],
            )


def _has_masked_values(group: Group, name: str, reader: Reader) -> bool:
    """Return whether xarray masks any value of a variable. It is read in parts, to limit the memory used."""
    from virtualref.adapters.xarray import open_group  # xarray decides which characters make one string

    variable = open_group(group, reader, None, decode_times=False).variables[name]
    part_shape = trailing_box(variable.shape, _STRINGS_AT_ONCE)
    slices_by_axis = []
    for length, step in zip(variable.shape, part_shape, strict=True):
        slices_by_axis.append([slice(start, start + step) for start in range(0, length, step)])
    for key in itertools.product(*slices_by_axis):
        with suppress(ReadError):  # a later read of that part fails too, and says why
            if variable[key].isnull().any():
                return True
    return False


def _find_file_with_text(text: str | bytes, array: VirtualArray, reader: Reader) -> str | None:
    """Return the URL of the first file in which a variable holds this text, or None if no file does."""
    for row in range(len(array.pieces)):
        with suppress(ReadError, SparseError):  # a later read of that part fails too, and says why
            if any(np.any(block == text) for block in reader.read_piece(array, row)):
                return array.pieces[row].source.url
    return None
