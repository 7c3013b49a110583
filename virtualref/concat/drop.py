"""Taking files or labels out of an archive. The ledger remembers them, so that they do not come back."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from virtualref.concat.labels import from_value, show
from virtualref.concat.placement import Axis, Cells
from virtualref.concat.segment import REMOVED, FileRecord, State
from virtualref.concat.table import FileTable
from virtualref.errors import UsageError
from virtualref.model.chunks import Ints
from virtualref.model.times import DURATION, TimeUnits

_DATE = re.compile(
    r"(?P<year>\d{4})(-(?P<month>\d\d)(-(?P<day>\d\d)"
    r"([T ](?P<hour>\d\d)(:(?P<minute>\d\d)(:(?P<second>\d\d)(\.(?P<microsecond>\d{1,6})0*)?)?)?)?)?)?"
)


def without_files(table: FileTable, ids: Ints) -> list[FileRecord]:
    return [
        record.released(State.DROPPED) for record in table.records(ids, tables=False) if record.state == State.ACTIVE
    ]


def without_labels(
    table: FileTable, *, labels: Any = None, before: Any = None, keep_last: int | None = None
) -> list[FileRecord]:
    """The rows that change. One criterion is given. It is for the first dimension, unless `labels` names others."""
    cells, dims = Cells.of(table), table.settings.dims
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
    for record, lost in zip(table.records(files), np.split(cells.cell[chosen], starts[1:]), strict=False):
        ranks = record.ranks.copy()
        ranks[lost] = REMOVED
        records.append(record.with_ranks(ranks, State.DROPPED))
    return records


def _searchable(axis: Axis) -> np.ndarray:
    """Under label="index", the user knows positions."""
    return np.arange(len(axis.keys)) if axis.type is None else axis.keys


def _positions(values: Any, axis: Axis, dim: str) -> list[int]:
    values = getattr(values, "values", values)  # an xarray or pandas object
    many = isinstance(values, Iterable) and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) > 0
    keys, positions = _searchable(axis), []
    for value in values if many else [values]:
        key = _key(value, axis, dim)
        at = int(keys.searchsorted(key))
        if at == len(keys) or keys[at] != key:
            span = f"{show(keys[0], axis.type)} to {show(keys[-1], axis.type)}"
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
    decoded, value = axis.type, getattr(value, "values", value)
    value = value[()] if isinstance(value, np.ndarray) else value
    try:
        if decoded is not None and decoded.family == "strings":
            return value.decode() if isinstance(value, bytes) else str(value)
        if decoded is None or decoded.time_units is None:
            return _number(value, axis)
        time_units = decoded.time_units.finest
        if isinstance(value, str) and time_units.calendar == DURATION:
            import pandas as pd

            value = pd.Timedelta(value)
        elif time_units.calendar != DURATION and (match := _DATE.fullmatch(str(value))):
            import cftime

            fields: dict[str, Any] = {name: int(part) for name, part in match.groupdict().items() if part}
            fields["microsecond"] = int((match["microsecond"] or "").ljust(6, "0"))
            time = cftime.datetime(**{"month": 1, "day": 1, "calendar": time_units.calendar, **fields})
            return time_units.ticks(np.array([time]))[0]
        found = from_value(value)
        if found.type is None or found.type.time_units is None:
            raise ValueError("it is not a date, such as 2024-01-31T06:00")
        all_units = [time_units._replace(unit="us"), found.type.time_units.finest._replace(unit="us")]
        TimeUnits.common(all_units)  # raises for another calendar
        return time_units.convert(found.keys, found.type.time_units.finest)[0]
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{value!r} is not a label of {dim!r}, which holds {decoded or 'positions'}: {error}"
        ) from error
