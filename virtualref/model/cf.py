"""CF decoding of one file's values, and the common type that differently encoded files decode to.

Decoding is xarray's own, so that it cannot drift from what xarray gives for the file. xarray is imported
late: scans, and so their worker processes, do not need it.
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from virtualref.model.layout import Encoding
from virtualref.model.times import DURATION, GREGORIAN, NAT, Clock, canonical_calendar
from virtualref.model.values import TEXT, dtype_from_json, dtype_to_json, is_text, native


class LossError(ValueError):
    """A value has no equal in the type that it is promoted to."""


def decode(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    """What xarray makes of stored values. A missing time that is not a datetime64 becomes None."""
    values = values.astype(native(values.dtype), copy=False)
    if not encoding.text:
        return values
    is_time = calendar_of(encoding) is not None and values.dtype.kind in "iuf"
    if not is_time:
        return _xarray_decode(values, encoding, times=False)
    # Given NaN, cftime returns the reference date, and it overflows on a masked integer. So hide missing times.
    attrs = encoding.attrs
    masked = "_FillValue" in attrs or "missing_value" in attrs
    numbers = _xarray_decode(values, encoding, times=False) if masked else values
    known = ~np.isnan(numbers) if numbers.dtype.kind == "f" else numbers != NAT
    if values.size and known.all():
        return _xarray_decode(values, encoding, times=True)
    found = _xarray_decode(values[known], encoding, times=True) if known.any() else _example_time(encoding)[:0]
    times = np.full(values.shape, None if found.dtype == object else "NaT", found.dtype)
    times[known] = found
    return times


def join_characters(characters: np.ndarray) -> np.ndarray:
    """A char array as the strings along its last axis."""
    width = characters.shape[-1]
    if not width:
        return np.zeros(characters.shape[:-1], "S1")
    return np.ascontiguousarray(characters).view(f"S{width}")[..., 0]


@lru_cache(maxsize=4096)
def calendar_of(encoding: Encoding) -> str | None:
    """The calendar, DURATION for a timedelta, or None if xarray does not decode these values as times."""
    attrs = encoding.attrs
    if "units" not in attrs:
        return None
    try:
        kind = _example_time(encoding).dtype.kind
    except (ValueError, OverflowError):  # "months since", say: such numbers stay numbers
        return None
    return {"m": DURATION, "M": canonical_calendar(attrs.get("calendar"))}.get("M" if kind == "O" else kind)


def _example_time(encoding: Encoding) -> np.ndarray:
    clock_only = Encoding.from_attrs({k: v for k, v in encoding.attrs.items() if k in ("units", "calendar", "dtype")})
    with warnings.catch_warnings(action="ignore"):
        return _xarray_decode(np.zeros(1, np.int64), clock_only, times=True)


def _xarray_decode(values: np.ndarray, encoding: Encoding, *, times: bool) -> np.ndarray:
    from xarray import Variable
    from xarray.coding.times import decode_cf_datetime
    from xarray.conventions import decode_cf_variable

    attrs = encoding.attrs
    if times and attrs.keys() <= {"units", "calendar"}:  # the same call, without first decoding a sample of it
        return decode_cf_datetime(values, attrs["units"], attrs.get("calendar"))
    variable = Variable(("element",), values.reshape(-1), attrs, fastpath=True)
    decoded = decode_cf_variable("", variable, decode_times=times, stack_char_dim=False).values
    return (decoded.astype(TEXT) if "_Encoding" in encoding.text else decoded).reshape(values.shape)


@lru_cache(maxsize=4096)
def _decoded_dtype(dtype: np.dtype, encoding: Encoding) -> np.dtype:
    with warnings.catch_warnings(action="ignore"):
        return decode(np.zeros(1, dtype), encoding).dtype


class ValueType(NamedTuple):
    """What one file's values of a variable are, once decoded."""

    stored: np.dtype  # in native byte order, and for a char array the type of its strings
    decoded: np.dtype  # int64 for times
    clock: Clock | None = None
    units: str | None = None  # of values that are not decoded as times
    calendar: str | None = None  # likewise

    @classmethod
    def of(cls, dtype: np.dtype, encoding: Encoding, attrs: Mapping[str, Any], times: np.ndarray | None) -> "ValueType":
        """`times` are the decoded values of a time variable, where they are at hand."""
        stored = native(dtype)
        calendar = calendar_of(encoding) if stored.kind in "iuf" else None
        if calendar is not None:
            unseen = Clock(calendar, cftime=calendar not in (*GREGORIAN, DURATION)).finest
            return cls(stored, np.dtype(np.int64), unseen if times is None else Clock.fitting(times, calendar))
        decoded = _decoded_dtype(stored, encoding) if encoding.text and not stored.hasobject else stored
        own = {"units": attrs.get("units"), **encoding.attrs}
        units = str(own["units"]).strip() if own["units"] is not None else ""
        return cls(stored, decoded, None, units or None, own.get("calendar") and canonical_calendar(own["calendar"]))

    @property
    def family(self) -> str:
        """Types of one family promote to a common type; others do not."""
        if self.clock is not None:
            return "durations" if self.clock.calendar == DURATION else "times"
        if self.decoded.kind in "biufc":
            return "numbers"
        return "strings" if self.decoded.kind in "SU" or is_text(self.decoded) else str(self.decoded)

    def __str__(self) -> str:
        if self.family == "times" and self.clock is not None:
            return f"times in the {self.clock.calendar} calendar"
        return f"{self.family} ({self.stored})" if self.family in ("numbers", "strings") else self.family

    def to_json(self) -> list[Any]:
        return [dtype_to_json(self.stored), dtype_to_json(self.decoded), self.clock, self.units, self.calendar]

    @classmethod
    def from_json(cls, document: Sequence[Any]) -> "ValueType":
        stored, decoded, clock, units, calendar = document
        return cls(dtype_from_json(stored), dtype_from_json(decoded), clock and Clock(*clock), units, calendar)


class Target(NamedTuple):
    """The one type that the pieces of a variable are decoded to. Times become ticks of `clock`."""

    dtype: np.dtype
    clock: Clock | None = None

    @classmethod
    def common(cls, types: Sequence[ValueType], *, gaps: bool = False) -> "Target":
        """Promote as `xarray.concat` does. Raises ValueError, with the reason, if there is no common type."""
        families = {kind.family for kind in types}
        if len(families) > 1:
            raise ValueError("the types have nothing in common")
        if types[0].clock is not None:
            return cls(np.dtype(np.int64), Clock.common([kind.clock for kind in types if kind.clock]))
        dtypes = [kind.decoded for kind in types]
        if families == {"strings"} and (gaps or any(dtype.kind != "S" for dtype in dtypes)):
            return cls(np.dtype(object) if all(dtype.kind == "S" for dtype in dtypes) else TEXT)
        dtype = dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*dtypes)
        if gaps and dtype.kind in "biu":
            return cls(np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64))
        return cls(np.dtype(object) if gaps and dtype.kind == "V" else dtype)

    @property
    def missing(self) -> Any:
        """What space under no piece reads as."""
        if self.clock is not None:
            return NAT
        return self.dtype.type("NaT") if self.dtype.kind in "mM" else np.nan

    def can_lose(self, decoded: np.dtype) -> bool:
        """Whether some values of a decoded type have no equal in this one."""
        return decoded.kind in "iu" and decoded.itemsize == 8 and self.dtype.kind in "fc"

    def convert(self, values: np.ndarray, encoding: Encoding) -> np.ndarray:
        """Decode one file's stored values to this type. Raises ValueError if a value would change."""
        decoded = decode(values, encoding)
        if self.clock is not None:
            return self.clock.ticks(decoded)
        if is_text(self.dtype) and decoded.dtype.kind == "S":
            decoded = np.char.decode(decoded, "utf-8")
        converted = decoded.astype(self.dtype, copy=False)
        if self.can_lose(decoded.dtype):
            with np.errstate(invalid="ignore"):
                lost = (converted.real.astype(decoded.dtype) != decoded) | (
                    converted.real >= np.iinfo(decoded.dtype).max
                )
            if lost.any():
                raise LossError(f"its value {decoded[lost].flat[0]} has no equal in {self.dtype}")
        return converted
