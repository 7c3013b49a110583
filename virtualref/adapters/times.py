"""Times as xarray gives them, but for two faults of its own.

To open a time variable, xarray reads its first and last value, so one bad or lost file would close a whole dataset.
And it passes cftime a float64: a missing date becomes the reference date, and far ones lose their microseconds.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from virtualref.errors import ExportError, ReadError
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
        """It reads only if the array's range is unknown or the options are unusual, and survives a failure."""
        dtype = np.dtype(f"M8[{unit}]")
        if use_cftime or calendar_of(encoding) not in GREGORIAN:
            dtype = np.dtype(object)
        elif array.time_units is not None and use_cftime is None and unit == "ns":
            dtype = np.dtype(object) if array.time_units.cftime else dtype
        elif all(array.shape):
            with suppress(ReadError, ValueError, OverflowError):
                ends = np.stack([reader.read(array, [at] * len(array.shape)) for at in (0, -1)])
                dtype = decode(ends, encoding, use_cftime=use_cftime, unit=unit).dtype
        return cls(dtype, encoding, True if dtype.hasobject else use_cftime, unit)

    def decode(self, array: VirtualArray, values: np.ndarray) -> np.ndarray:
        """A missing cftime is NaN, as in `xarray.concat`."""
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

    def explain(self, array: VirtualArray, reader: Reader, key: Any, error: Exception) -> ReadError:
        """The error for values that cannot be decoded. Reading them file by file finds the one to name."""
        time_units = TimeUnits(calendar_of(self.encoding) or "standard", "us", cftime=True)
        ticks = CommonType(np.dtype(np.int64), time_units)
        try:
            reader.read(replace(array, dtype=ticks.dtype, common_type=ticks), key)
        except ReadError as named:
            return named
        return ReadError(f"cannot decode the times in {array.name!r}: {error}. Pass decode_times=False.")


def time_encodings(arrays: Mapping[str, VirtualArray]) -> dict[str, Encoding | None]:
    """Of the arrays in a group that xarray takes for dates. None for those that it then fails to decode."""
    attrs = {name: dict(array.attrs) for name, array in arrays.items()}
    for own in [own for own in attrs.values() if has_time_units(own)]:
        if isinstance(own.get("bounds"), str) and own["bounds"] in attrs:
            attrs[own["bounds"]] = {key: own[key] for key in ("units", "calendar") if key in own} | attrs[own["bounds"]]
    encodings = {name: Encoding.from_attrs(own) for name, own in attrs.items() if has_time_units(own)}
    return {
        name: encoding if arrays[name].dtype.kind in "iuf" and calendar_of(encoding) else None
        for name, encoding in encodings.items()
    }


def check_times(array: VirtualArray, reader: Reader) -> None:
    """Raise ExportError if xarray would read other dates from an export than the array has."""
    if array.dtype.kind not in "iuf" or not all(array.shape) or (array.time_units and not array.time_units.cftime):
        return
    if array.time_units is None and (array.common_type is not None or not len(array.pieces)):
        return
    encoding = array.pieces[0].stored.layout.encoding if len(array.pieces) else Encoding()
    calendar = array.time_units.calendar if array.time_units else calendar_of(encoding)
    if array.time_units is None and calendar in (None, DURATION, *GREGORIAN):
        return
    cause = "some files lack it or have less of it" if array.has_gaps else ""
    for row in range(0 if cause else len(array.pieces)):
        with suppress(ReadError, SparseError):  # reading that part fails too, and says why
            faults = (_fault(array, block, encoding) for block in reader.read_piece(array, row))
            if cause := next(filter(None, faults), ""):
                url = array.pieces[row].source.url
                cause += f" in {url}" if url else ""
                break
    if cause:
        raise ExportError(
            f"cannot export {array.name!r}: {cause}, and xarray would misread such a date in the {calendar} calendar. "
            f"Read it with to_xarray(), or leave it out with drop_variables=[{array.name!r}]."
        )


def _fault(array: VirtualArray, values: np.ndarray, encoding: Encoding) -> str:
    if not (known_times(values, encoding) if array.common_type is None else values != NAT).all():
        return "one of its times is missing"
    is_exact = array.common_type is None or (values.astype(np.float64).astype(np.int64) == values).all()
    return "" if is_exact else "one of its times has microseconds, centuries away from the first"
