"""Decoding times as xarray does, while avoiding two of its faults.

To open a time variable, xarray reads its first and last value, so one bad or lost file would make the whole dataset
fail to open. It also passes times to cftime as float64. A missing date then becomes the reference date, and a date far
from the reference date loses its microseconds.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.adapters.remedies import read_or_drop
from virtualref.errors import ExportError, ReadError, Remedy, Wording, explain
from virtualref.model.cf import CommonType, calendar_of, decode, known_times
from virtualref.model.layout import Encoding, has_time_units
from virtualref.model.times import DURATION, GREGORIAN, NAT, TimeUnits
from virtualref.model.virtual import VirtualArray
from virtualref.read import Reader, SparseError


class TimeDecoding(NamedTuple):
    """How the values of one array become times. `use_cftime` and `unit` are as in xarray's `CFDatetimeCoder`."""

    dtype: np.dtype
    encoding: Encoding
    use_cftime: bool | None
    unit: str

    @classmethod
    def of(
        cls, array: VirtualArray, encoding: Encoding, use_cftime: bool | None, unit: str, reader: Reader
    ) -> "TimeDecoding":
        """Decide whether an array's times are decoded as datetime64 or as cftime objects.

        The first and the last value are read only if the array's range is unknown or the options are unusual.
        If that read fails, the times are taken for datetime64.
        """
        dtype = np.dtype(f"M8[{unit}]")
        if use_cftime or calendar_of(encoding) not in GREGORIAN:
            dtype = np.dtype(object)
        elif array.time_units is not None and use_cftime is None and unit == "ns":
            if array.time_units.cftime:
                dtype = np.dtype(object)
        elif all(array.shape):
            with suppress(ReadError, ValueError, OverflowError):
                ends = np.stack([reader.read(array, [position] * len(array.shape)) for position in (0, -1)])
                dtype = decode(ends, encoding, use_cftime=use_cftime, unit=unit).dtype
        return cls(dtype, encoding, True if dtype.hasobject else use_cftime, unit)

    def decode(self, array: VirtualArray, values: np.ndarray) -> np.ndarray:
        """Convert values that were read from an array to times. A missing cftime is NaN, as in `xarray.concat`."""
        time_units = array.common_type and array.common_type.time_units
        if self.dtype.hasobject and time_units:
            if time_units.unit == "ns":  # cftime was asked for, and has only microseconds
                time_units = time_units._replace(unit="us")
                values = np.where(values == NAT, NAT, (values + 500) // 1000)
            return time_units._replace(cftime=True).times(values)
        times = decode(values, self.encoding, use_cftime=self.use_cftime, unit=self.unit)
        if times.dtype.hasobject:
            times[np.equal(times, None)] = np.nan  # type: ignore[call-overload]
        return times

    def decoding_error(self, array: VirtualArray, reader: Reader, key: Any, error: Exception) -> ReadError:
        """Return the error for a selection whose times cannot be decoded.

        The selection is read again, with each file decoded by itself, so that the error can name the file at fault.
        """
        time_units = TimeUnits(calendar_of(self.encoding) or "standard", "us", cftime=True)
        ticks = CommonType(np.dtype(np.int64), time_units)
        try:
            reader.read(replace(array, dtype=ticks.dtype, common_type=ticks), key)
        except ReadError as error_with_file:
            return error_with_file
        return ReadError(
            Wording(f"cannot decode the times in {array.name!r}: ", explain(error), "."),
            code="undecodable-values",
            facts={"variable": array.name},
            remedies=[Remedy("Pass decode_times=False to xarray.")],
        )


def time_encodings(arrays: Mapping[str, VirtualArray]) -> dict[str, Encoding | None]:
    """Return the encoding of each array in a group that xarray takes for dates, or None where it cannot decode them.

    As in xarray, the bounds of a time coordinate inherit its units and its calendar.
    """
    attrs_by_name = {name: dict(array.attrs) for name, array in arrays.items()}
    time_attrs = [attrs for attrs in attrs_by_name.values() if has_time_units(attrs)]
    for attrs in time_attrs:
        bounds = attrs.get("bounds")
        if isinstance(bounds, str) and bounds in attrs_by_name:
            inherited = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
            attrs_by_name[bounds] = inherited | attrs_by_name[bounds]
    encodings: dict[str, Encoding | None] = {}
    for name, attrs in attrs_by_name.items():
        if has_time_units(attrs):
            encoding = Encoding.from_attrs(attrs)
            is_decodable = arrays[name].dtype.kind in "iuf" and calendar_of(encoding)
            encodings[name] = encoding if is_decodable else None
    return encodings


def check_times(array: VirtualArray, reader: Reader) -> None:
    """Raise ExportError if xarray would read other dates from an export than the array has.

    That can happen only to dates that xarray decodes with cftime.
    """
    is_datetime64 = array.time_units and not array.time_units.cftime
    if array.dtype.kind not in "iuf" or not all(array.shape) or is_datetime64:
        return
    if array.time_units is None and (array.common_type is not None or not len(array.pieces)):
        return
    encoding = array.pieces[0].stored.layout.encoding if len(array.pieces) else Encoding()
    calendar = array.time_units.calendar if array.time_units else calendar_of(encoding)
    if array.time_units is None and calendar in (None, DURATION, *GREGORIAN):
        return
    if array.has_gaps:
        raise _misread_error(array, "it is missing or shorter in some files", calendar)
    for row in range(len(array.pieces)):
        fault = _find_misread_time(array, row, encoding, reader)
        if fault:
            raise _misread_error(array, fault, calendar, array.pieces[row].source.url)


def _find_misread_time(array: VirtualArray, row: int, encoding: Encoding, reader: Reader) -> str:
    """Describe a time in one file's piece that would not survive xarray's float64. Return "" if there is none."""
    is_converted = array.common_type is not None
    with suppress(ReadError, SparseError):  # a later read of that part fails too, and says why
        for values in reader.read_piece(array, row):
            is_known = values != NAT if is_converted else known_times(values, encoding)
            if not is_known.all():
                return "one of its times is missing"
            if is_converted and (values.astype(np.float64).astype(np.int64) != values).any():
                return "one of its times has microseconds, centuries away from the first"
    return ""


def _misread_error(array: VirtualArray, fault: str, calendar: str | None, url: str = "") -> ExportError:
    """Return the error for dates that xarray would misread from an export. `url` is the file that has them, if any."""
    facts = {"variable": array.name}
    if url:
        fault += f" in {url}"
        facts["url"] = url
    return ExportError(
        f"cannot export {array.name!r}: {fault}, and xarray would misread such a date in the {calendar} calendar.",
        facts=facts,
        remedies=read_or_drop(array.name),
    )
