"""Labels, which are a file's positions along a combine dimension, as *keys* that can be stored and compared."""

import datetime as dt
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.cf import DecodedType
from virtualref.model.labels import in_utc
from virtualref.model.layout import Encoding
from virtualref.model.stored import Attrs
from virtualref.model.times import DURATION, TimeUnits, canonical_calendar
from virtualref.model.values import TEXT

MAX_LABELS = 1 << 25  # of one file, along one dimension
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)?(Z|[+-]\d\d(:?\d\d)?)?)?|\d{8}T\d{2,6}Z?")
# The years that 64-bit nanoseconds since 1970 cover in full.
_FIRST_NANOSECOND_YEAR = 1678
_LAST_NANOSECOND_YEAR = 2261


class Labels(NamedTuple):
    """One file's labels along one combine dimension."""

    keys: np.ndarray  # numbers as they are, times as ticks of their units' `finest`, and text as str
    type: DecodedType | None  # None under label="index"
    raw: np.ndarray | None = None  # the values as stored, which the coordinate keeps if all files encode alike
    encoding: Encoding = Encoding()
    attrs: Attrs = {}  # noqa: RUF012
    variable: str = ""  # the path of the variable that the labels came from, if any


def key_dtype(decoded: DecodedType | None) -> np.dtype:
    """Return the dtype of `Labels.keys` for labels of some type."""
    if decoded is not None and decoded.family == "strings":
        return np.dtype(object)
    if decoded is not None and decoded.dtype.kind == "f":
        return np.dtype(np.float64)
    return np.dtype(np.int64)


def from_value(value: Any) -> Labels:
    """Make a single label from a value that a file's name, an attribute or a label function gave.

    Raise ValueError if the value is not one number, time or text.
    """
    value = _to_scalar(value)
    if isinstance(value, dt.date | np.datetime64):
        return from_times(np.array([np.datetime64(value)]), "proleptic_gregorian")
    if isinstance(value, dt.timedelta | np.timedelta64):
        return from_times(np.array([np.timedelta64(value)]), DURATION)
    if hasattr(value, "calendar"):  # a date of cftime's
        return from_times(np.array([value]), canonical_calendar(value.calendar))
    if isinstance(value, str):
        texts = np.array([value], TEXT)
        return Labels(to_keys(texts), DecodedType(texts.dtype, texts.dtype))
    numbers = np.array([value])
    if numbers.dtype.kind not in "iuf":
        raise ValueError(f"{value!r} is neither text, a time nor a 64-bit number")
    return Labels(to_keys(numbers), DecodedType(numbers.dtype, numbers.dtype), raw=numbers)


def _to_scalar(value: Any) -> Any:
    """Unwrap a value to a scalar, with text parsed and times in UTC. Raise ValueError if it has several elements."""
    if isinstance(value, np.ndarray | list | tuple):
        if np.size(value) != 1:
            raise ValueError(f"{value!r} is not a single value")
        value = np.ravel(value)[0]
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        value = parse_text(value)
    value = in_utc(value)
    return value.to_numpy() if hasattr(value, "to_numpy") else value  # pandas' times may have nanoseconds


def parse_text(text: str) -> int | dt.datetime | str:
    """Read digits alone as an integer, and an ISO date as a time. Return any other text as it is."""
    if re.fullmatch("[0-9]+", text):
        return int(text)
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return dt.datetime.fromisoformat(text)
    return text


def from_times(times: np.ndarray, calendar: str) -> Labels:
    """Make labels from decoded dates or durations. Raise ValueError if one is NaT or cannot be counted exactly."""
    if times.dtype.kind in "mM":
        times = _to_nanoseconds_or_cftime(times, calendar)
    time_units = TimeUnits.fitting(times, calendar)
    ticks = np.dtype(np.int64)
    return Labels(
        keys=time_units.finest.ticks(times),
        type=DecodedType(ticks, ticks, time_units),
        raw=time_units.ticks(times),
        encoding=Encoding.from_attrs(time_units.attrs),
    )


def _to_nanoseconds_or_cftime(times: np.ndarray, calendar: str) -> np.ndarray:
    """Convert numpy times to nanoseconds, or to cftime's dates if they lie outside the years that those cover."""
    if np.isnat(times).any():
        raise ValueError("it is NaT")
    if times.dtype.kind == "M":
        years = times.astype("M8[Y]").astype(int) + 1970
        if not ((years >= _FIRST_NANOSECOND_YEAR) & (years <= _LAST_NANOSECOND_YEAR)).all():
            return TimeUnits(calendar, "us", cftime=True).times(times.astype("M8[us]").view(np.int64))
    nanoseconds = times.astype(f"{times.dtype.kind}8[ns]")
    if not (nanoseconds.astype(times.dtype) == times).all():
        raise ValueError(f"{times[0]} cannot be counted in 64-bit nanoseconds")
    return nanoseconds


def to_keys(values: np.ndarray) -> np.ndarray:
    """Convert decoded numbers or text to `Labels.keys`. Raise ValueError if they cannot be put in order."""
    if values.dtype.kind == "f":
        return values.astype(np.float64) + 0.0  # so that -0.0 is 0.0
    if values.dtype.kind in "biu":
        if values.size and int(values.max()) >= 1 << 63:
            raise ValueError(f"{values.max()} is too large for a label")
        return values.astype(np.int64)
    if not all(isinstance(item, str | bytes) for item in values):
        raise ValueError(f"it has missing values, or values of type {values.dtype} that have no order")
    return np.array([item.decode() if isinstance(item, bytes) else item for item in values], object)
