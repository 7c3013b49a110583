"""Labels: positions along a combine dimension, as values that can be stored and compared."""

import datetime as dt
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.cf import DecodedType
from virtualref.model.layout import Encoding
from virtualref.model.stored import Attrs
from virtualref.model.times import DURATION, TimeUnits, canonical_calendar
from virtualref.model.values import TEXT

MAX_LABELS = 1 << 25  # of one file, along one dimension
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)?(Z|[+-]\d\d(:?\d\d)?)?)?|\d{8}T\d{2,6}Z?")


class Labels(NamedTuple):
    """One file's labels along one dimension."""

    keys: np.ndarray  # numbers as they are, times as ticks of their units' `finest`, and text as str
    type: DecodedType | None  # None where the label is "index"
    raw: np.ndarray | None = None  # as stored, which the coordinate keeps if all files encode alike
    encoding: Encoding = Encoding()
    attrs: Attrs = {}  # noqa: RUF012
    variable: str = ""  # the path of the variable that they came from


def key_dtype(decoded: DecodedType | None) -> np.dtype:
    """Of `Labels.keys`, for labels of some type."""
    is_text = decoded and decoded.family == "strings"
    is_float = decoded and decoded.dtype.kind == "f"
    return np.dtype(object if is_text else np.float64 if is_float else np.int64)


def from_value(value: Any) -> Labels:
    """One label from a name, an attribute or a function. Raises ValueError if it cannot be one."""
    if isinstance(value, np.ndarray | list | tuple):
        if np.size(value) != 1:
            raise ValueError(f"{value!r} is not a single value")
        value = np.ravel(value)[0]
    value = value.decode() if isinstance(value, bytes) else value
    value = in_utc(parse_text(value) if isinstance(value, str) else value)
    value = value.to_numpy() if hasattr(value, "to_numpy") else value  # pandas' times may have nanoseconds
    if isinstance(value, dt.date | np.datetime64):
        return from_times(np.array([np.datetime64(value)]), "proleptic_gregorian")
    if isinstance(value, dt.timedelta | np.timedelta64):
        return from_times(np.array([np.timedelta64(value)]), DURATION)
    if hasattr(value, "calendar"):
        return from_times(np.array([value]), canonical_calendar(value.calendar))
    values = np.array([value], TEXT if isinstance(value, str) else None)
    if not isinstance(value, str) and values.dtype.kind not in "iuf":
        raise ValueError(f"{value!r} is neither text, a time nor a 64-bit number")
    return Labels(to_keys(values), DecodedType(values.dtype, values.dtype), None if isinstance(value, str) else values)


def in_utc(value: Any) -> Any:
    has_zone = isinstance(value, dt.datetime) and value.tzinfo is not None
    return value.astimezone(dt.UTC).replace(tzinfo=None) if has_zone else value


def parse_text(text: str) -> Any:
    """Digits alone are an integer and an ISO date is a time. Anything else stays text."""
    if re.fullmatch("[0-9]+", text):
        return int(text)
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return dt.datetime.fromisoformat(text)
    return text


def show(key: Any, decoded: DecodedType | None) -> str:
    """A key as the user knows it."""
    if decoded is None or decoded.time_units is None:
        return repr(str(key)) if isinstance(key, str) else str(key)
    time = decoded.time_units.finest.times(np.array([key], np.int64))[0]
    if isinstance(time, np.timedelta64):
        return str(time.astype("m8[us]").item())
    return re.sub(r"\.0+$", "", str(time) if isinstance(time, np.datetime64) else time.isoformat())


def from_times(times: np.ndarray, calendar: str) -> Labels:
    if times.dtype.kind in "mM":
        if np.isnat(times).any():
            raise ValueError("it is NaT")
        years = times.astype("M8[Y]").astype(int) + 1970 if times.dtype.kind == "M" else np.array(1970)
        if not ((years >= 1678) & (years <= 2261)).all():
            times = TimeUnits(calendar, "us", cftime=True).times(times.astype("M8[us]").view(np.int64))
        elif ((nanoseconds := times.astype(f"{times.dtype.kind}8[ns]")).astype(times.dtype) == times).all():
            times = nanoseconds
        else:
            raise ValueError(f"{times[0]} cannot be counted in 64-bit nanoseconds")
    time_units = TimeUnits.fitting(times, calendar)
    ticks = np.dtype(np.int64)
    decoded = DecodedType(ticks, ticks, time_units)
    encoding = Encoding.from_attrs(time_units.attrs)
    return Labels(time_units.finest.ticks(times), decoded, time_units.ticks(times), encoding)


def to_keys(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return values.astype(np.float64) + 0.0  # so that -0.0 is 0.0
    if values.dtype.kind in "biu":
        if values.size and int(values.max()) >= 1 << 63:
            raise ValueError(f"{values.max()} is too large for a label")
        return values.astype(np.int64)
    if not all(isinstance(item, str | bytes) for item in values):
        raise ValueError(f"it has missing values, or values of type {values.dtype} that have no order")
    return np.array([item.decode() if isinstance(item, bytes) else item for item in values], object)
