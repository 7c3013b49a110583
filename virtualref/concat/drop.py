"""Taking files or labels out of an archive. The ledger remembers them, so that they do not come back."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from virtualref.concat.labels import from_value, show
from virtualref.concat.placement import Axis, Cells
from virtualref.concat.segment import GONE, Record, State
from virtualref.concat.table import Archive
from virtualref.errors import UsageError
from virtualref.model.chunks import Ints
from virtualref.model.times import DURATION, Clock

_DATE = re.compile(
    r"(?P<year>\d{4})(-(?P<month>\d\d)(-(?P<day>\d\d)"
    r"([T ](?P<hour>\d\d)(:(?P<minute>\d\d)(:(?P<second>\d\d)(\.(?P<microsecond>\d{1,6})0*)?)?)?)?)?)?"
)


def without_files(archive: Archive, ids: Ints) -> list[Record]:
    return [
        record.released(State.DROPPED) for record in archive.records(ids, tables=False) if record.state == State.HELD
    ]


def without_labels(
    archive: Archive, *, labels: Any = None, before: Any = None, keep_last: int | None = None
) -> list[Record]:
    """The rows that change. One criterion is given. It is for the first dimension, unless `labels` names others."""
    cells, dims = Cells.of(archive), archive.settings.dims
    if not len(cells.file):
        return []
    first, position = cells.axes[0], cells.position[:, 0]
    if keep_last is not None:
        chosen = position < len(first.keys) - keep_last
    elif before is not None:
        chosen = position < _searchable(first).searchsorted(_key(before, first, dims[0]))
    else:
        chosen = np.full(len(position), not isinstance(labels, Mapping) or bool(labels))
        for dim, values in labels.items() if isinstance(labels, Mapping) else [(dims[0], labels)]:
            if dim not in dims:
                raise UsageError(f"labels names {dim!r}, but the files are combined along {list(dims)}")
            axis = dims.index(dim)
            chosen &= np.isin(cells.position[:, axis], _positions(values, cells.axes[axis], dim))
    files, starts = np.unique(cells.file[chosen], return_index=True)
    records = []
    for record, lost in zip(archive.records(files), np.split(cells.cell[chosen], starts[1:]), strict=False):
        ranks = record.ranks.copy()
        ranks[lost] = GONE
        records.append(record.with_ranks(ranks, State.DROPPED))
    return records


def _searchable(axis: Axis) -> np.ndarray:
    """Under label="index", the user knows positions."""
    return np.arange(len(axis.keys)) if axis.kind is None else axis.keys


def _positions(values: Any, axis: Axis, dim: str) -> list[int]:
    values = getattr(values, "values", values)  # an xarray or pandas object
    many = isinstance(values, Iterable) and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) > 0
    keys, positions = _searchable(axis), []
    for value in values if many else [values]:
        key = _key(value, axis, dim)
        at = int(keys.searchsorted(key))
        if at == len(keys) or keys[at] != key:
            span = f"{show(keys[0], axis.kind)} to {show(keys[-1], axis.kind)}"
            raise UsageError(f"no file holds {dim}={value}, so nothing was dropped. The labels run from {span}.")
        positions.append(at)
    return positions


def _number(value: Any, axis: Axis) -> Any:
    if isinstance(value, str):
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    if not isinstance(value, Real) or isinstance(value, np.timedelta64) or math.isnan(value):
        raise ValueError("it is not a number")
    # A float32 label is shown, and so typed, as 0.1, but its key is that number as float32 has it.
    spellings = [float(np.array(value, f"f{width}")) for width in axis.widths]
    return next((key for key in spellings if key in axis.keys), spellings[0]) if spellings else value


def _key(value: Any, axis: Axis, dim: str) -> Any:
    """A user's label as one of the axis's keys."""
    kind, value = axis.kind, getattr(value, "values", value)
    value = value[()] if isinstance(value, np.ndarray) else value
    try:
        if kind is not None and kind.family == "strings":
            return value.decode() if isinstance(value, bytes) else str(value)
        if kind is None or kind.clock is None:
            return _number(value, axis)
        clock = kind.clock.finest
        if isinstance(value, str) and clock.calendar == DURATION:
            import pandas as pd

            value = pd.Timedelta(value)
        elif clock.calendar != DURATION and (match := _DATE.fullmatch(str(value))):
            import cftime

            fields: dict[str, Any] = {name: int(part) for name, part in match.groupdict().items() if part}
            fields["microsecond"] = int((match["microsecond"] or "").ljust(6, "0"))
            time = cftime.datetime(**{"month": 1, "day": 1, "calendar": clock.calendar, **fields})
            return clock.ticks(np.array([time]))[0]
        found = from_value(value)
        if found.kind is None or found.kind.clock is None:
            raise ValueError("it is not a date, such as 2024-01-31T06:00")
        clocks = [clock._replace(unit="us"), found.kind.clock.finest._replace(unit="us")]
        Clock.common(clocks)  # raises for another calendar
        return clock.convert(found.keys, found.kind.clock.finest)[0]
    except (ValueError, TypeError) as error:
        raise UsageError(f"{value!r} is not a label of {dim!r}, which holds {kind or 'positions'}: {error}") from error
