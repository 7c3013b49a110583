"""The adapter for ecCodes. No other module imports that library."""

from functools import cache, lru_cache
from typing import Any, Self

import numpy as np

from virtualref.errors import BadData, Remedy
from virtualref.formats.grib.messages import END, GribField, sections_1
from virtualref.formats.plugins import import_extra

_SPHERICAL_GRIDS = (50, 60, 70, 80)  # edition 1's kinds of grid that hold spherical harmonics
_PADDING = bytes(8 << 10)  # longer than any template, even one with a list of 255 items
_LARGE_MESSAGE = 1 << 16


@cache
def eccodes() -> Any:
    """Import and return the module `eccodes`, or raise an error that names the extra to install."""
    return import_extra("eccodes", "grib")


class Message:
    """A GRIB message with one field, opened in ecCodes.

    Use it in a `with` block, which releases the message and turns ecCodes' errors into `BadData`.
    """

    def __init__(self, data: bytes) -> None:
        self._library = eccodes()
        try:
            self._handle = self._library.codes_new_from_message(_pad_short_message(data))
        except self._library.CodesInternalError as error:
            raise _unreadable_message(error) from error
        if not self._has_all_sections(data):
            self._library.codes_release(self._handle)
            raise _unreadable_message("a section is damaged, or has a template that it does not know")

    def _has_all_sections(self, data: bytes) -> bool:
        """Return whether ecCodes found the message's sections where they really are.

        If a template is unknown or longer than its section, ecCodes stops or reads on from the wrong place, and gives
        no error.
        """
        if not self._library.codes_is_defined(self._handle, "7777"):
            return False
        if data[7] == 1:
            parts = sections_1(lambda start, size: data[start : start + size], 0, data[:16])
            return bool(self.get("offsetSection4") == parts.data_start)
        return bool(self.get("offsetSection8") == len(data) - len(END))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._library.codes_release(self._handle)
        if isinstance(error, self._library.CodesInternalError):
            raise _unreadable_message(error) from error

    def get(self, key: str, kind: type = int) -> Any:
        """Return the value of a key as the type `kind`, or None if the message has no such key."""
        try:
            return self._library.codes_get(self._handle, key, kind)
        except self._library.CodesInternalError:
            return None

    def array(self, key: str, kind: type | None = None) -> np.ndarray | None:
        """Return all values of a key as an array, or None if the message has no such key."""
        try:
            return np.asarray(self._library.codes_get_array(self._handle, key, kind))
        except self._library.CodesInternalError:
            return None

    def set(self, key: str, value: int) -> None:
        """Set an integer key. Only ecCodes' copy of the message changes."""
        self._library.codes_set_long(self._handle, key, value)

    def values(self) -> np.ndarray:
        """Decode and return the field's values, with NaN for those that are missing."""
        self._library.codes_set_double(self._handle, "missingValue", np.nan)  # the default, 9999, can be a real value
        return np.asarray(self._library.codes_get_values(self._handle))

    def offsets(self) -> dict[str, int]:
        """Return the byte offset of each key that is stored in the message and not computed, in ascending order."""
        library = self._library
        offsets = {}
        keys = library.codes_keys_iterator_new(self._handle)
        try:
            library.codes_skip_computed(keys)
            while library.codes_keys_iterator_next(keys):
                key = library.codes_keys_iterator_get_name(keys)
                offsets[key] = library.codes_get_offset(self._handle, key)
        finally:
            library.codes_keys_iterator_delete(keys)
        return dict(sorted(offsets.items(), key=lambda item: item[1]))


def _pad_short_message(data: bytes) -> bytes:
    """Append zeros to a short message, for ecCodes to run into if a template is longer than its section.

    ecCodes crashes if the length of the next section then lies across the end of the bytes that it was given.
    """
    return data + _PADDING if len(data) < _LARGE_MESSAGE else data


def _unreadable_message(error: BaseException | str) -> BadData:
    """Return the error for a message that ecCodes cannot read."""
    return BadData(
        f"ecCodes cannot read a message: {error}", remedies=[Remedy("Replace the file, or upgrade ecCodes.")]
    )


@lru_cache(maxsize=8)
def gaussian_latitudes(parallels: int) -> np.ndarray:
    """Return the latitudes, north to south, of the Gaussian grid with `parallels` rows between pole and equator."""
    latitudes = np.array(list(eccodes().codes_get_gaussian_latitudes(parallels)))
    latitudes.setflags(write=False)
    return latitudes


def without_values(field: GribField) -> bytes:
    """Return a message that has a field's header, and values that are all zero and therefore take no bytes."""
    edition = field.header[7]
    if edition == 1:
        return _make_empty_message_1(field.header, field.grid)
    return _make_empty_message_2(field.header, field.grid)


def _make_empty_message_1(header: bytes, grid: bytes) -> bytes:
    """Complete a header of edition 1 with a data section that has no values."""
    is_spherical = len(grid) > 5 and grid[5] in _SPHERICAL_GRIDS
    flags = b"\xc0" if is_spherical else b"\0"  # for spherical harmonics, ecCodes has only the complex packing
    data_section = (20).to_bytes(3) + flags + bytes(16)
    total_length = len(header) + len(data_section) + len(END)
    return header[:4] + total_length.to_bytes(3) + header[7:] + data_section + END


def _make_empty_message_2(header: bytes, grid: bytes) -> bytes:
    """Complete a header of edition 2 with a simple packing of zero bits for each point, no bitmap and no data."""
    number_of_points = grid[6:10]
    packing_section = (21).to_bytes(4) + b"\5" + number_of_points + bytes(12)
    bitmap_section = (6).to_bytes(4) + b"\6\xff"
    data_section = (5).to_bytes(4) + b"\7"
    ending = packing_section + bitmap_section + data_section + END
    total_length = len(header) + len(ending)
    return header[:8] + total_length.to_bytes(8) + header[16:] + ending
