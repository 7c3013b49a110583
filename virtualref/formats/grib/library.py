"""The one place that calls ecCodes."""

from functools import cache, lru_cache
from typing import Any, Self

import numpy as np

from virtualref.formats.grib.messages import END, GribField, sections_1
from virtualref.formats.plugins import import_extra

_SPHERICAL = (50, 60, 70, 80)  # edition 1's kinds of grid that hold spherical harmonics
_ROOM = bytes(8 << 10)  # more than any template takes, with a list whose length is one byte
_LARGE_MESSAGE = 1 << 16


@cache
def eccodes() -> Any:
    return import_extra("eccodes", "grib")


class Message:
    """A message with one field. ecCodes' failures leave its `with` block as ValueError."""

    def __init__(self, data: bytes) -> None:
        self._library = eccodes()
        try:
            self._handle = self._library.codes_new_from_message(_with_room(data))
        except self._library.CodesInternalError as error:
            raise _failure(error) from error
        if not self._is_whole(data):
            self._library.codes_release(self._handle)
            raise _failure("a section is damaged, or has a template that it does not know")

    def _is_whole(self, data: bytes) -> bool:
        """Tell whether ecCodes found the sections where they are.

        Where a template is unknown or longer than its section, it stops or reads on from the wrong place, and gives no
        error.
        """
        if not self._library.codes_is_defined(self._handle, "7777"):
            return False
        if data[7] == 1:
            parts = sections_1(lambda at, size: data[at : at + size], 0, data[:16])
            return bool(self.get("offsetSection4") == parts.data_start)
        return bool(self.get("offsetSection8") == len(data) - len(END))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._library.codes_release(self._handle)
        if isinstance(error, self._library.CodesInternalError):
            raise _failure(error) from error

    def get(self, key: str, kind: type = int) -> Any:
        """None where it has no such key."""
        try:
            return self._library.codes_get(self._handle, key, kind)
        except self._library.CodesInternalError:
            return None

    def array(self, key: str, kind: type | None = None) -> np.ndarray | None:
        try:
            return np.asarray(self._library.codes_get_array(self._handle, key, kind))
        except self._library.CodesInternalError:
            return None

    def set(self, key: str, value: int) -> None:
        self._library.codes_set_long(self._handle, key, value)

    def values(self) -> np.ndarray:
        self._library.codes_set_double(self._handle, "missingValue", np.nan)  # its own 9999 can be a real value
        return np.asarray(self._library.codes_get_values(self._handle))

    def offsets(self) -> dict[str, int]:
        """Of the keys that stand for bytes of the message, in order."""
        library = self._library
        found = {}
        keys = library.codes_keys_iterator_new(self._handle)
        try:
            library.codes_skip_computed(keys)
            while library.codes_keys_iterator_next(keys):
                key = library.codes_keys_iterator_get_name(keys)
                found[key] = library.codes_get_offset(self._handle, key)
        finally:
            library.codes_keys_iterator_delete(keys)
        return dict(sorted(found.items(), key=lambda item: item[1]))


def _with_room(data: bytes) -> bytes:
    """Add zeros to a short message, for ecCodes to run into where a template is longer than its section.

    It crashes if the length of the next section then lies across the end of the bytes that it was given.
    """
    return data + _ROOM if len(data) < _LARGE_MESSAGE else data


def _failure(error: BaseException | str) -> ValueError:
    return ValueError(f"ecCodes cannot read a message: {error}. Replace the file, or upgrade ecCodes")


@lru_cache(maxsize=8)
def gaussian_latitudes(parallels: int) -> np.ndarray:
    """Return, from the north, those of the grid that has so many parallels between a pole and the equator."""
    latitudes = np.array(list(eccodes().codes_get_gaussian_latitudes(parallels)))
    latitudes.setflags(write=False)
    return latitudes


def without_values(field: GribField) -> bytes:
    """A message with a field's header, whose values are all zero and so take no bytes."""
    header = field.header
    grid = field.grid
    if header[7] == 1:
        is_spherical = grid[5:6] and grid[5] in _SPHERICAL  # for which ecCodes has only the complex packing
        rest = (20).to_bytes(3) + (b"\xc0" if is_spherical else b"\0") + bytes(16) + END
        return header[:4] + (len(header) + len(rest)).to_bytes(3) + header[7:] + rest
    packing = (21).to_bytes(4) + b"\5" + grid[6:10] + bytes(12)  # simple, for as many points as the grid has
    rest = packing + (6).to_bytes(4) + b"\6\xff" + (5).to_bytes(4) + b"\7" + END
    return header[:8] + (len(header) + len(rest)).to_bytes(8) + header[16:] + rest
