"""CF decoding of one file's values, and the common type that differently encoded files decode to.

Decoding is xarray's own, so that it cannot drift from what xarray gives for the file. xarray is imported
late: scans, and so their worker processes, do not need it.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from virtualref.model.bands import name_pattern
from virtualref.model.layout import MASKS, Encoding
from virtualref.model.quantity import quantity_attrs
from virtualref.model.semantic_attrs import ORIGINALS, meaning_attrs
from virtualref.model.times import DURATION, GREGORIAN, NAT, TimeUnits, canonical_calendar
from virtualref.model.values import TEXT, attrs_to_json, dtype_from_json, dtype_to_json, dumps, is_text, native


class LossError(ValueError):
    """A value has no equal in the type that it is promoted to."""


def decode(values: np.ndarray, encoding: Encoding, *, use_cftime: bool | None = None, unit: str = "ns") -> np.ndarray:
    """What xarray makes of stored values. A missing time that is not a datetime64 becomes None.

    The keywords are those of xarray's `CFDatetimeCoder`.
    """
    values = values.astype(native(values.dtype), copy=False)
    if not encoding:
        return values
    calendar = calendar_of(encoding) if values.dtype.kind in "iuf" else None
    if calendar is None:
        return _xarray_decode(values, encoding, None)
    if values.size == 1:  # the files of a feed share their runs and their lead times
        return _decode_time(values.tobytes(), values.dtype, encoding, use_cftime, unit).reshape(values.shape).copy()
    return _decode_times(values, encoding, use_cftime, unit)


@lru_cache(maxsize=4096)
def _decode_time(data: bytes, dtype: np.dtype, encoding: Encoding, use_cftime: bool | None, unit: str) -> np.ndarray:
    return _decode_times(np.frombuffer(data, dtype), encoding, use_cftime, unit)


def _decode_times(values: np.ndarray, encoding: Encoding, use_cftime: bool | None, unit: str) -> np.ndarray:
    calendar = calendar_of(encoding)
    # Given NaN, cftime returns the reference date, and it overflows on a masked integer. So hide missing times.
    known = known_times(values, encoding)
    if values.size and known.all():
        return _xarray_decode(values, encoding, (use_cftime, unit))
    if known.any():
        found = _xarray_decode(values[known], encoding, (use_cftime, unit))
    else:
        as_objects = use_cftime or calendar not in GREGORIAN
        found = np.empty(0, f"m8[{unit}]" if calendar == DURATION else object if as_objects else f"M8[{unit}]")
    times = np.full(values.shape, None if found.dtype == object else "NaT", found.dtype)
    times[known] = found
    return times


def known_times(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Where the stored values of a time variable are not missing."""
    numbers = _xarray_decode(values, encoding, None) if encoding.has(*MASKS) else values
    return ~np.isnan(numbers) if numbers.dtype.kind == "f" else numbers != NAT


def odd_attrs(attrs: Mapping[str, Any]) -> list[str]:
    """Outside CF, a name that xarray expects to hold text may hold anything, and would fail the whole dataset."""
    names = ("bounds", "coordinates", "dtype", "grid_mapping", "_Encoding")
    return [name for name in names if not isinstance(attrs.get(name, ""), str)]


def with_odd_attrs_renamed(attrs: Mapping[str, Any]) -> dict[str, Any]:
    odd = odd_attrs(attrs)
    return {f"virtualref_{name}" if name in odd else name: value for name, value in attrs.items()}


def is_wide(dtype: np.dtype) -> bool:
    """Whether it has integers that no float equals."""
    return dtype.kind in "iu" and dtype.itemsize == 8


def rounded(integers: np.ndarray, floats: np.ndarray) -> np.ndarray:
    """Where the floats that were made of some integers do not equal them."""
    with np.errstate(invalid="ignore"):
        return (floats.astype(integers.dtype) != integers) | (floats >= np.iinfo(integers.dtype).max)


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
    if "units" not in attrs or not isinstance(attrs.get("calendar", ""), str):
        return None
    units_only = Encoding.from_attrs({name: attrs[name] for name in ("units", "calendar", "dtype") if name in attrs})
    try:
        with warnings.catch_warnings(action="ignore"):
            decoded = _xarray_decode(np.zeros(1, np.int64), units_only, (None, "ns")).dtype.kind
    except (ValueError, OverflowError, LookupError, TypeError):  # "months since", say: such numbers stay numbers
        return None
    return {"m": DURATION, "M": canonical_calendar(attrs.get("calendar"))}.get("M" if decoded == "O" else decoded)


def _xarray_decode(values: np.ndarray, encoding: Encoding, times: tuple[Any, Any] | None) -> np.ndarray:
    """`times` is `use_cftime` and `time_unit`, or None to leave times as numbers."""
    from xarray import Variable
    from xarray.coders import CFDatetimeCoder
    from xarray.coding.times import decode_cf_datetime
    from xarray.conventions import decode_cf_variable

    attrs = encoding.attrs
    if times and attrs.keys() <= {"units", "calendar"}:  # the same call, without first decoding a sample of it
        return decode_cf_datetime(values, attrs["units"], attrs.get("calendar"), *times)
    variable = Variable(("element",), values.reshape(-1), attrs, fastpath=True)
    coder = CFDatetimeCoder(*times) if times else False
    decoded = decode_cf_variable("", variable, decode_times=coder, stack_char_dim=False).values
    return (decoded.astype(TEXT) if "_Encoding" in attrs else decoded).reshape(values.shape)


@lru_cache(maxsize=4096)
def _decoded_dtype(dtype: np.dtype, encoding: Encoding) -> np.dtype:
    with warnings.catch_warnings(action="ignore"):
        return decode(np.zeros(1, dtype), encoding).dtype


class DecodedType(NamedTuple):
    """What one file's values of a variable are, once decoded."""

    stored: np.dtype  # in native byte order, and for a char array the type of its strings
    dtype: np.dtype  # int64 for times
    time_units: TimeUnits | None = None
    units: str | None = None  # of values that are not decoded as times
    calendar: str | None = None  # likewise
    meaning: str | None = ""  # its flags and its projection, as JSON attributes. None in format 1, which kept none
    quantity: str | None = None  # its standard name, cell methods and `positive`, as JSON. None in formats 1 and 2
    originals: str = ""  # what `set_attrs` and `isel` hide of it, as JSON; see `update/checks/originals.py`
    name: str | None = None  # of a TIFF's image, its `name_pattern`. None for other variables, and in formats 1 and 2

    @classmethod
    def of(cls, dtype: np.dtype, encoding: Encoding, attrs: Mapping[str, Any], time_units: TimeUnits | None) -> Self:
        """`time_units` count the values exactly, if they are times. Raises ValueError for a senseless encoding."""
        stored = native(dtype)
        meaning = meaning_attrs(attrs)
        quantity = quantity_attrs(attrs)
        texts = (
            dumps(attrs_to_json(meaning)) if meaning else "",
            dumps(quantity) if quantity else "",
            str(attrs.get(ORIGINALS, "")),
            name_pattern(attrs),
        )
        if time_units is not None:
            return cls(stored, np.dtype(np.int64), time_units, None, None, *texts)
        own = {"units": attrs.get("units"), **encoding.attrs}
        if not isinstance(own.get("calendar", ""), str):
            raise ValueError(f"its calendar is {own['calendar']}, and must be a name")
        if "_Encoding" in own and stored.kind not in "SO":
            raise ValueError(f"_Encoding is for text, and it holds {stored}")
        decoded = _decoded_dtype(stored, encoding) if encoding and not stored.hasobject else stored
        units = str(own["units"]).strip() if own["units"] is not None else ""
        calendar = own.get("calendar") and canonical_calendar(own["calendar"])
        return cls(stored, decoded, None, units or None, calendar, *texts)

    @property
    def family(self) -> str:
        """Types of one family promote to a common type; others do not."""
        if self.time_units is not None:
            return "durations" if self.time_units.calendar == DURATION else "times"
        if self.dtype.kind in "biufc":
            return "numbers"
        return "strings" if self.dtype.kind in "SU" or is_text(self.dtype) else str(self.dtype)

    def __str__(self) -> str:
        if self.family == "times" and self.time_units is not None:
            return f"times in the {self.time_units.calendar} calendar"
        return f"{self.family} ({self.stored})" if self.family in ("numbers", "strings") else self.family

    def to_json(self) -> list[Any]:
        """Return the stored form. Its order is the catalog format's, whatever that of the fields becomes."""
        dtypes = [dtype_to_json(self.stored), dtype_to_json(self.dtype)]
        times = self.time_units
        clock = None if times is None else [times.calendar, times.unit, times.epoch, times.cftime]
        document = [*dtypes, clock, self.units, self.calendar, self.meaning, self.quantity, self.originals]
        return document if self.name is None else [*document, self.name]

    @classmethod
    def from_json(cls, document: Sequence[Any]) -> "DecodedType":
        """Read what `to_json` gives. The lists of earlier formats are shorter."""
        stored, decoded, clock, *texts = document
        time_units = None
        if clock is not None:
            time_units = TimeUnits(**dict(zip(("calendar", "unit", "epoch", "cftime"), clock, strict=False)))
        named = dict(zip(("units", "calendar", "meaning", "quantity", "originals", "name"), texts, strict=False))
        return cls(stored=dtype_from_json(stored), dtype=dtype_from_json(decoded), time_units=time_units, **named)


class CommonType(NamedTuple):
    """The one type that the pieces of a variable are decoded to. Times become ticks of `time_units`."""

    dtype: np.dtype
    time_units: TimeUnits | None = None

    @classmethod
    def common(cls, types: Sequence[DecodedType], *, gaps: bool = False) -> "CommonType":
        """Promote as `xarray.concat` does. Raises ValueError, with the reason, if there is no common type."""
        families = {decoded.family for decoded in types}
        if len(families) > 1:
            raise ValueError("the types have nothing in common")
        if types[0].time_units is not None:
            return cls(np.dtype(np.int64), TimeUnits.common([own.time_units for own in types if own.time_units]))
        dtypes = [decoded.dtype for decoded in types]
        if families == {"strings"} and (gaps or any(dtype.kind != "S" for dtype in dtypes)):
            return cls(np.dtype(object) if all(dtype.kind == "S" for dtype in dtypes) else TEXT)
        dtype = dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*dtypes)
        if gaps and dtype.kind in "biu":
            return cls(np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64))
        return cls(np.dtype(object) if gaps and dtype.kind == "V" else dtype)

    @property
    def missing(self) -> Any:
        """What space under no piece reads as."""
        if self.time_units is not None:
            return NAT
        return self.dtype.type("NaT") if self.dtype.kind in "mM" else np.nan

    def can_lose(self, decoded: np.dtype) -> bool:
        """Whether some values of a decoded type have no equal in this one."""
        return (is_wide(decoded) and self.dtype.kind in "fc") or (decoded.kind == "S" and is_text(self.dtype))

    def convert(self, values: np.ndarray, encoding: Encoding) -> np.ndarray:
        """Decode one file's stored values to this type. Raises ValueError if a value would change."""
        if self.time_units is not None:
            return _ticks(values, encoding, self.time_units) if encoding else values  # labels are ticks already
        decoded = decode(values, encoding)
        if is_text(self.dtype) and decoded.dtype.kind == "S":
            try:
                decoded = np.char.decode(decoded, "utf-8")
            except UnicodeDecodeError as error:
                raise LossError(f"its value {error.object!r} is not UTF-8 text") from None
        converted = decoded.astype(self.dtype, copy=False)
        if self.can_lose(decoded.dtype) and (lost := rounded(decoded, converted.real)).any():
            raise LossError(f"its 64-bit integer {decoded[lost].flat[0]} has no equal in {self.dtype}")
        return converted


def _ticks(values: np.ndarray, encoding: Encoding, time_units: TimeUnits) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # that far dates become cftime objects
        times = decode(values, encoding)
    if time_units.cftime and times.dtype.kind == "M" and (times != times.astype("M8[us]"))[~np.isnat(times)].any():
        times = decode(values, encoding, use_cftime=True)  # as xarray rounds them, beside their file's far dates
    try:
        return time_units.ticks(times)
    except ValueError as error:
        raise LossError(str(error)) from None


def fitting_time_units(blocks: Iterable[np.ndarray], encoding: Encoding, calendar: str) -> TimeUnits:
    """The coarsest units that count all the stored values of a time variable. Raises if xarray cannot decode one."""
    all_units = []
    for block in blocks:
        with warnings.catch_warnings(action="ignore"):
            all_units.append(TimeUnits.fitting(decode(np.unique(block), encoding), calendar))
    if any(own.cftime for own in all_units):
        all_units = [own._replace(unit="us") if own.unit == "ns" else own for own in all_units]
    return TimeUnits.common(all_units)
