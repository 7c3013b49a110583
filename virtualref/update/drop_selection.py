"""Choosing the labels that a drop takes out, and marking them in the files' records."""

import datetime as dt
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from virtualref.errors import UsageError
from virtualref.model.chunks import Ints
from virtualref.model.labels import in_utc
from virtualref.table.align import Align
from virtualref.table.axes import Axis
from virtualref.table.cells import Removal, is_live
from virtualref.table.file_table import FileTable, distinct
from virtualref.table.labels import show
from virtualref.table.placement import Placement
from virtualref.table.records import FileRecord, State

if TYPE_CHECKING:
    import pandas as pd


def without_labels(
    table: FileTable, *, labels: Any = None, before: Any = None, keep_last: int | None = None, age: float | None = None
) -> list[FileRecord]:
    """Return the records that change when labels are dropped by one criterion.

    It is for the first dimension, unless `labels` names others. `age` is in seconds, and for the first dimension that
    has dates. Files that are out of the dataset at those labels are marked too, or they would step in later.
    """
    if not len(table.active) or (isinstance(labels, Mapping) and not labels):
        return []
    dims = table.settings.dims
    placement = _with_removed_boxes(table)
    axes = placement.axes
    chosen = [np.ones(len(axis.keys), bool) for axis in axes]
    at = 0  # the dimension that retention goes by
    if keep_last is not None:
        with_data = _with_data(table, placement, 0)
        chosen[0][with_data[-keep_last] if keep_last <= len(with_data) else 0 :] = False
    elif before is not None:
        chosen[0][_find(before, axes[0], dims[0], _index(axes[0]))[0] :] = False
    elif age is not None:
        at = _first_with_dates(axes, dims)
        index = _index(axes[at])
        first_young = _find(_time_ago(age), axes[at], dims[at], index)[0]
        first_ahead = _find(_time_ago(0), axes[at], dims[at], index)[0]
        with_data = _with_data(table, placement, at)
        # A stray label in the future does not stand in for the newest release.
        newest = with_data[with_data < first_ahead].max(initial=0)
        chosen[at][min(first_young, newest) :] = False
    else:
        for dim, values in labels.items() if isinstance(labels, Mapping) else [(dims[0], labels)]:
            if dim not in dims:
                raise UsageError(f"labels names {dim!r}, but the files are combined along {list(dims)}")
            axis = axes[dims.index(dim)]
            chosen[dims.index(dim)] = np.isin(np.arange(len(axis.keys)), list(_positions(values, axis, dim)))
    reason = Removal.RETIRED if labels is None else Removal.LABEL_DROPPED
    is_hit = _by_block(np.logical_or, chosen, placement).all(axis=0)
    if labels is not None:
        _check_no_bystander_lost(table, placement, chosen, set(labels) if isinstance(labels, Mapping) else {dims[0]})
    files = distinct(placement.boxes.file[is_hit & (placement.boxes.priority != reason)])
    records = [_without(record, axes, chosen, reason) for record in table.records(files)]
    if labels is None and axes[at].type is not None:
        return [_with_last_retired(record, at, axes[at], chosen[at]) for record in records]
    return records


def _by_block(combine: np.ufunc, chosen: Sequence[np.ndarray], placement: Placement) -> np.ndarray:
    """Tell, by axis and block, whether any of the block's labels is chosen (`logical_or`) or all (`logical_and`)."""
    axes = zip(chosen, placement.edges, placement.interval.T, strict=True)
    return np.array([combine.reduceat(mask, edges[:-1])[intervals] for mask, edges, intervals in axes])


def _check_no_bystander_lost(
    table: FileTable, placement: Placement, chosen: Sequence[np.ndarray], named: set[str]
) -> None:
    """Raise UsageError if a drop would take a data variable that does not lie along a dimension which it names.

    Such a variable, as a surface field among levels, is supplied by the cells of its file, and leaves with the last.
    """
    dims = table.settings.dims
    align = Align(table.settings, table.template)
    boxes = placement.boxes
    holders: dict[tuple[str, tuple[str, ...]], list[int]] = defaultdict(list)  # the schemas, by path and dimensions
    for number, schema in table.active_schemas.items():
        for path, along in align.along(schema).items():
            if schema.variables[path].role == "data" and along and not named <= set(along):
                holders[path, along].append(number)
    if not holders:
        return
    examples: dict[tuple[tuple[str, ...], tuple[int, ...]], str] = {}  # one of the variables that share their fate
    for (path, along), schemas in holders.items():
        examples.setdefault((along, tuple(schemas)), path)
    is_touched = _by_block(np.logical_or, chosen, placement)
    is_covered = _by_block(np.logical_and, chosen, placement)
    for (along, numbers), path in examples.items():
        is_own = np.isin(dims, along)
        supplies = is_live(boxes.priority) & np.isin(table.schemas[boxes.file], numbers)
        leaves = is_touched[is_own].all(axis=0) & is_covered[~is_own].all(axis=0)
        places = np.unique(placement.interval[:, is_own], axis=0, return_inverse=True)[1].ravel()
        orphans = np.flatnonzero(supplies & leaves & ~np.isin(places, places[supplies & ~leaves]))
        if len(orphans):
            url = table.url(int(boxes.file[orphans[0]]))
            raise UsageError(
                f"nothing was dropped: {path!r} does not lie along {min(named - set(along))!r}, but it would leave "
                f"with the last labels of {url}. To leave those labels out and keep it, select the others with sel. "
                "To lose it too, drop that file by name (drop --sources)."
            )


def _with_last_retired(record: FileRecord, number: int, axis: Axis, is_chosen: np.ndarray) -> FileRecord:
    """Note the highest label that retention takes from a file. Whatever the file gains up to there stays out too."""
    positions = axis.positions[slice(*axis.offsets[record.id : record.id + 2])]
    taken = record.labels[number].keys[(positions >= 0) & is_chosen[np.maximum(positions, 0)]].tolist()
    retired = dict(record.retired)
    retired[number] = max([*taken, retired.get(number, taken[0])])
    return replace(record, retired=tuple(sorted(retired.items())))


def _with_removed_boxes(table: FileTable) -> Placement:
    """Place the boxes that could come back too. Under label="index" they have no position that a user could name."""
    priority = table.boxes().priority
    could_return = ~is_live(priority) & (priority != Removal.RETIRED)
    has_labels = all(all(schema.label_types) for schema in table.active_schemas.values())
    return Placement.of(table, could_return if has_labels and could_return.any() else None)


def _with_data(table: FileTable, placement: Placement, axis: int) -> Ints:
    """Return the positions on one axis at which some field is written. If there is none, all in the dataset count."""
    boxes = placement.boxes
    align = Align(table.settings, table.template)
    is_written = np.zeros((table.schemas.max() + 1, len(boxes.absences)), bool)
    for number, schema in table.active_schemas.items():
        is_written[number] = [bool(align.defining(schema) - absent) for absent in boxes.absences]
    live = is_live(boxes.priority)
    has_data = live & is_written[table.schemas[boxes.file], boxes.absent]
    edges = placement.edges[axis]
    counts = np.zeros(len(edges) - 1, bool)
    counts[placement.interval[has_data if has_data.any() else live, axis]] = True
    return np.flatnonzero(np.repeat(counts, np.diff(edges)))


def _first_with_dates(axes: Sequence[Axis], dims: Sequence[str]) -> int:
    for at, axis in enumerate(axes):
        if axis.type and axis.type.family == "times":
            return at
    raise UsageError(
        f"older_than needs labels that are dates, and {dims[0]!r} holds {axes[0].type or 'positions'}. "
        "Nothing was dropped. Pass keep_last or before (--keep-last, --before)."
    )


def _time_ago(seconds: float) -> str:
    now = dt.datetime.now(dt.UTC).replace(tzinfo=None)
    return (now - min(dt.timedelta(seconds=seconds), now - dt.datetime(1678, 1, 1))).isoformat()


def _without(record: FileRecord, axes: Sequence[Axis], chosen: Sequence[np.ndarray], reason: Removal) -> FileRecord:
    positions = [axis.positions[slice(*axis.offsets[record.id : record.id + 2])] for axis in axes]
    masks = [mask[np.maximum(own, 0)] & (own >= 0) for mask, own in zip(chosen, positions, strict=True)]
    cells = record.cells.cut(np.flatnonzero(np.diff(mask)) + 1 for mask in masks)
    boxes = np.ix_(*(mask[edges[:-1]] for mask, edges in zip(masks, cells.edges, strict=True)))
    cells.priority[boxes] = np.where(cells.priority[boxes] == Removal.RETIRED, Removal.RETIRED, reason)
    return record.with_cells(cells, State.DROPPED)


def _index(axis: Axis) -> "pd.Index":
    """The labels as the user knows them. Under label="index", those are positions."""
    import pandas as pd
    import xarray as xr

    if axis.type is None or axis.type.time_units is None:
        return pd.Index(axis.keys) if axis.type else pd.RangeIndex(len(axis.keys))
    times = axis.type.time_units.finest.times(axis.keys)
    return xr.CFTimeIndex(times) if times.dtype == object else pd.Index(times)


def _positions(values: Any, axis: Axis, dim: str) -> Iterator[int]:
    # an xarray or pandas object
    values = getattr(values, "values", values)
    index = _index(axis)
    many = isinstance(values, Iterable) and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) > 0
    for value in values if many else [values]:
        at, is_there = _find(value, axis, dim, index)
        if not is_there:
            span = f"{show(axis.keys[0], axis.type)} to {show(axis.keys[-1], axis.type)}"
            span = span if axis.type else f"0 to {len(index) - 1}"
            raise UsageError(f"no file holds {dim}={value}, so nothing was dropped. The labels run from {span}.")
        yield at


def _find(value: Any, axis: Axis, dim: str, index: "pd.Index") -> tuple[int, bool]:
    """Where a user's label is or would be, and whether it is there."""
    value = getattr(value, "values", value)
    value = value[()] if isinstance(value, np.ndarray) else value.decode() if isinstance(value, bytes) else value
    try:
        if axis.type and axis.type.time_units:
            label = _time(value, index)
        else:
            label = str(value) if axis.keys.dtype.kind == "U" else _number(value, axis)
        at = int(index.searchsorted(label))
    except (ValueError, TypeError, OverflowError) as error:
        holds = axis.type or "positions"
        raise UsageError(f"{value!r} is not a label of {dim!r}, which holds {holds}: {error}") from error
    return at, at < len(index) and index[at] == label


def _number(value: Any, axis: Axis) -> Any:
    if isinstance(value, str):
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    if not isinstance(value, Real) or isinstance(value, np.timedelta64) or math.isnan(value):
        raise ValueError("it is not a number")
    if axis.rounding:
        nearest = axis.keys[np.abs(axis.keys - value).argmin()]
        return nearest if abs(nearest - value) <= axis.rounding else value
    # A float32 label is shown, and so typed, as 0.1, but its key is that number as float32 has it.
    spellings = [float(np.array(value, f"f{width}")) for width in axis.widths]
    return next((key for key in spellings if key in axis.keys), spellings[0]) if spellings else value


def _time(value: Any, index: "pd.Index") -> Any:
    """One instant or duration. Given the text itself, an index would take "2024-01" for the whole month."""
    import pandas as pd
    import xarray as xr

    if isinstance(index, pd.TimedeltaIndex):
        if not isinstance(value, str | dt.timedelta | np.timedelta64) or pd.isna(duration := pd.Timedelta(value)):
            raise ValueError("it is not a duration, such as 6h")
        return duration
    return parse_time(value, index.calendar if isinstance(index, xr.CFTimeIndex) else None)


def parse_time(value: Any, calendar: str | None) -> Any:
    """A cftime date in that calendar, or with none a pandas one. Raises ValueError."""
    import pandas as pd
    import xarray as xr

    value = getattr(value, "values", value)
    text = re.sub(r"(\.\d{6})0+$", r"\1", str(in_utc(value)))
    if not re.match(r"\d{4}(-|$|\d{4}T)", text):
        raise ValueError("it is not a date, such as 2024-01-31T06:00")
    if calendar:
        zone = re.fullmatch(r"(.*[T ][\d:.]+)(Z|[+-][\d:]+)", text)
        date = xr.date_range(zone[1] if zone else text, periods=1, calendar=calendar, use_cftime=True)[0]
        return date - dt.time.fromisoformat(f"00{zone[2]}").utcoffset() if zone else date
    return pd.to_datetime(text, format="ISO8601", utc=True).tz_localize(None)
