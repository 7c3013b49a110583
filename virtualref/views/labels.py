"""A view's labels as its user knows them: reading them, counting times, and spelling both in messages."""

import datetime as dt
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from virtualref.adapters.xarray import open_group
from virtualref.errors import SelectionError
from virtualref.model.chunks import Ints
from virtualref.model.dimensions import in_scope
from virtualref.model.layout import has_time_units
from virtualref.model.stored import join_path, split_path
from virtualref.model.times import NANOSECONDS, NAT, TimeUnits, canonical_calendar
from virtualref.model.virtual import Group, VirtualArray
from virtualref.read import Reader
from virtualref.update.drop_selection import parse_time
from virtualref.views.view import ViewContext

DAY = 86_400 * 10**9
_UNITS = {"d": DAY, "h": DAY // 24, "min": DAY // 1440, "s": 10**9}
_SPELLINGS = {"d": "d|days?", "h": "h|hrs?|hours?", "min": "mins?|minutes?", "s": "s|secs?|seconds?"}
_SPELLINGS |= {"ms": "milliseconds?", "us": "microseconds?", "ns": "nanoseconds?"}


def values_of(array: VirtualArray, reader: Reader) -> np.ndarray:
    """Decoded, as `to_xarray` gives them."""
    return open_group(Group({"_": array}, {}, {}), reader, None).variables["_"].values


def coordinate_of(viewed: ViewContext, group: str, name: str) -> str:
    """The path of the 1-D variable of that name in a group, or in the nearest above it. Empty if there is none."""
    found = next((path for path in in_scope(join_path(group, "_"), name) if path in viewed.arrays), "")
    return found if found and len(viewed.dims[found]) == 1 else ""


def labels_along(viewed: ViewContext, dim: str) -> np.ndarray:
    """Those of its first coordinate in any group, or else its positions."""
    users = [path for path, dims in viewed.dims.items() if dim in dims]
    for path in (path for path in users if viewed.dims[path] == (dim,) == (path.rpartition("/")[2],)):
        return values_of(viewed.arrays[path], viewed.reader)
    return np.arange(length_of(viewed, users[0], dim) if users else 0)


def labels_of(viewed: ViewContext, path: str, dim: str) -> np.ndarray | None:
    """Of one variable's dimension, if it has a coordinate."""
    coordinate = coordinate_of(viewed, split_path(path)[0], dim)
    length = length_of(viewed, path, dim)
    is_its_own = coordinate and viewed.dims[coordinate] == (dim,) and length_of(viewed, coordinate, dim) == length
    return values_of(viewed.arrays[coordinate], viewed.reader) if is_its_own else None


def length_of(viewed: ViewContext, path: str, dim: str) -> int:
    return viewed.arrays[path].shape[viewed.dims[path].index(dim)]


def labels_named(viewed: ViewContext, name: str) -> np.ndarray:
    """The values of a dimension's coordinate, or of another variable."""
    if not any(name in dims for dims in viewed.dims.values()):
        for path in (path for path in viewed.arrays if path.rpartition("/")[2] == name and len(viewed.dims[path]) <= 1):
            return values_of(viewed.arrays[path], viewed.reader)
    return labels_along(viewed, name)


def parse_label(labels: np.ndarray, text: str, *, exact: bool) -> Any:
    """Text as the kind of label that `labels` are. What cannot be one stays text, and will not be found.

    Unless it is to be `exact`, a date without a zone stays text too, so that it may mean a whole day or month.
    """
    if (exact or re.search(r"[T ].*(Z|[+-][\d:]+)$", text)) and (dates := Dates.of(labels.ravel()[:1])):
        with suppress(SelectionError):
            return dates.dates([dates.parse("", text)])[0]
    if labels.dtype.kind == "m" and (duration := parse_duration(text)) is not None:
        return np.timedelta64(duration, "ns")
    for number in (int, float)[labels.dtype.kind == "f" :] if labels.dtype.kind in "iuf" else ():
        with suppress(ValueError):
            return number(text)
    return text.encode() if labels.dtype.kind == "S" else text


def is_dates(array: VirtualArray) -> bool:
    return array.dtype.kind == "M" or (array.dtype.kind in "iuf" and has_time_units(array.attrs))


def unit_of(units: object) -> int:
    """The nanoseconds in a unit of duration; 0 for anything else."""
    found = (unit for unit, spelling in _SPELLINGS.items() if re.fullmatch(spelling, str(units).strip().lower()))
    return (_UNITS | NANOSECONDS).get(next(found, ""), 0)


def is_durations(array: VirtualArray) -> bool:
    return array.dtype.kind == "m" or (array.dtype.kind in "iuf" and bool(unit_of(array.attrs.get("units"))))


class Dates(NamedTuple):
    """Dates of any calendar as integers, so that numpy can add and compare them."""

    ticks: Ints
    units: TimeUnits

    @classmethod
    def of(cls, values: np.ndarray) -> "Dates | None":
        if values.dtype.kind == "M":
            return cls((units := TimeUnits("proleptic_gregorian")).ticks(values), units)
        first = next((one for one in values.flat if one == one), None) if values.dtype == object else None
        if not hasattr(first, "calendar"):
            return None
        units = TimeUnits(canonical_calendar(first.calendar), "us", cftime=True)  # type: ignore[union-attr]
        return cls(units.ticks(np.where(values == values, values, None)), units)  # type: ignore[call-overload]

    @property
    def tick(self) -> int:
        """In nanoseconds."""
        return NANOSECONDS[self.units.unit]

    def dates(self, ticks: Sequence[int] | Ints) -> list[Any]:
        return as_labels(self.units.times(np.array(ticks, np.int64)))

    def parse(self, option: str, value: Any) -> int:
        try:
            date = parse_time(value, self.units.calendar if self.units.cftime else None)
            return int(self.units.ticks(np.array([date if self.units.cftime else date.to_datetime64()]))[0])
        except (ValueError, TypeError, OverflowError) as error:
            there = in_short(self.dates(np.unique(self.ticks[self.ticks != NAT])))
            raise SelectionError(f"{option}={value!r} is no date ({error}). There are {there}.") from error


def parse_duration(value: Any) -> int | None:
    """Nanoseconds; or None for what is no duration, as a bare number is not.

    >>> parse_duration("1.5s"), parse_duration("0"), parse_duration("24"), parse_duration(24)
    (1500000000, 0, None, None)
    """
    value = getattr(value, "values", value)
    value = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(value, str) and (match := re.fullmatch(r"(-?[\d.]+) ?([dw])", value.strip())):
        value = match[1] + match[2].upper()  # pandas has deprecated the small letters
    is_text = isinstance(value, str) and (value.strip() == "0" or re.search("[A-Za-z:]", value))
    with suppress(ValueError, OverflowError):
        if (is_text or isinstance(value, dt.timedelta | np.timedelta64)) and not pd.isna(found := pd.Timedelta(value)):
            return int(found.as_unit("ns").value)
    return None


def as_labels(values: np.ndarray) -> list[Any]:
    """As Python's and pandas' own objects."""
    return list(pd.Index(values)) if values.dtype.kind in "mM" else values.tolist()


def spell(label: Any) -> str:
    """As the command line takes it.

    >>> spell(pd.Timedelta("36h")), spell(pd.Timedelta("90min")), spell(np.datetime64("2024-01-31T06"))
    ('36h', '90min', '2024-01-31T06:00:00')
    """
    if isinstance(label, dt.timedelta | np.timedelta64) and not pd.isna(label):
        duration = pd.Timedelta(label)
        length = int(duration.asm8.view(np.int64)) * NANOSECONDS[duration.unit]
        unit, size = next(item for item in (_UNITS | NANOSECONDS).items() if item[0] != "d" and not length % item[1])
        return f"{length // size}{unit}"
    label = pd.Timestamp(label) if isinstance(label, np.datetime64) else label
    return label.isoformat() if hasattr(label, "isoformat") else str(label)


def spell_range(dim: str, labels: np.ndarray | None, first: int, last: int) -> str:
    """
    >>> spell_range("level", np.array([850, 500]), 0, 1), spell_range("level", None, 1, 1)
    ('level=850..500', 'level[1]')
    """
    ends = "..".join(dict.fromkeys(spell(at if labels is None else labels[at]) for at in (first, last)))
    return f"{dim}[{ends}]" if labels is None else f"{dim}={ends}"


def in_short(labels: Sequence[Any] | np.ndarray, most: int = 12) -> str:
    """
    >>> in_short(range(100), 4)
    '0, 1, ..., 98, 99 (100 in all)'
    """
    if len(labels) <= most:
        return ", ".join(map(spell, labels)) or "none"
    ends = (", ".join(map(spell, some)) for some in (labels[: most // 2], labels[-most // 2 :]))
    return f"{', ..., '.join(ends)} ({len(labels)} in all)"
