"""The series that can be made of forecasts.

The forecasts form a table of runs by lead times. A *cell* is one run at one lead time, and a series is a view that
takes some of the cells and lines them up along one dimension.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from virtualref.adapters.remedies import BY_PICKING
from virtualref.adapters.times import time_encodings
from virtualref.errors import Remedy, SelectionError, UsageError, Wording, option_name, options
from virtualref.forecast.completeness import field_dims, fields_by_release, is_partial, without_repeated_fields
from virtualref.forecast.inline_dates import read_ticks
from virtualref.forecast.runs import Runs
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.axis_map import NEW
from virtualref.model.cf import calendar_of, fitting_time_units
from virtualref.model.chunks import Ints
from virtualref.model.labels import format_label, try_parse_duration
from virtualref.model.layout import Encoding
from virtualref.model.source import NO_SOURCE
from virtualref.model.stored import Attrs, StoredArray, join_path, split_path
from virtualref.model.time_bounds import convert_time_units
from virtualref.model.times import DURATION, NAT, TimeUnits
from virtualref.model.value_attrs import RANGES
from virtualref.model.virtual import VirtualArray
from virtualref.table.labels import from_times
from virtualref.views.coverage import covered
from virtualref.views.dimensions import is_level_or_member_dim
from virtualref.views.labels import Dates, format_labels, is_dates, values_of
from virtualref.views.select import as_key, view_at_positions
from virtualref.views.take import take, take_points, transpose
from virtualref.views.view import ArrayTransform, Recipe, View, ViewContext

_SERIES = "/series"  # a name that no dimension of a file can have
_ROUNDING = 10**6  # the nanoseconds by which a date may be off because it is stored as a float


@dataclass(frozen=True, eq=False)
class Forecasts:
    """A dataset together with its runs and lead times. The public class `Forecast` describes each series in full."""

    context: ViewContext
    runs: Runs

    def latest(self, complete: bool) -> View:
        """Return a view of the newest run, or with `complete` of the newest that has all its expected fields."""
        starts = self.runs.starts
        dim = self.runs.run_dim
        is_candidate = starts.ticks != NAT
        if complete:
            is_candidate &= self._is_complete()
        if not is_candidate.any():
            raise self._no_run_error(complete)
        newest = int(np.flatnonzero(is_candidate)[starts.ticks[is_candidate].argmax()])
        return view_at_positions(self.context, {group: {dim: newest} for group in self.context.view.groups})

    def at_lead(self, lead: Any) -> View:
        """Return a view of one lead time from every run that has it, along the valid times."""
        ticks, remainder = divmod(self._parse_lead("lead", lead), self.runs.starts.tick)
        is_wanted = self._has_fields & (self.runs.leads == ticks)
        if remainder or not is_wanted.any():
            raise SelectionError(
                f"no run has the lead time {lead!r}. They have {self._format_leads()}.",
                code="unknown-label",
                facts={"dimension": self.runs.lead_dim},
            )
        runs, leads = self._best_cells(is_wanted)
        if self.runs.share_leads and (leads == leads[0]).all():
            return self._series(runs, int(leads[0]), VALID_TIME)
        return self._series(runs, leads, VALID_TIME)

    def valid_at(self, time: Any) -> View:
        """Return a view of one valid time from every run that reaches it, along the runs."""
        starts = self.runs.starts
        valid_times = self._valid_times[self._has_fields]
        wanted = Dates(valid_times, starts.units).parse("time", time)
        runs, leads = np.nonzero(self._has_fields & (self._valid_times == wanted))
        if not len(runs):
            known = format_labels(starts.dates(np.unique(valid_times)))
            label = format_label(starts.dates([wanted])[0])
            raise SelectionError(
                f"no run reaches {label}. The valid times are {known}.", code="unknown-label", facts={"label": label}
            )
        runs, first_cells = np.unique(runs, return_index=True)
        return self._series(runs, leads[first_cells], self.runs.run_dim)

    def best(self, min_lead: Any) -> View:
        """Return a view of every valid time, each from its best run among those with a lead of at least `min_lead`."""
        is_wanted = self._has_fields
        if min_lead is not None:
            longest_too_short = (self._parse_lead("min_lead", min_lead) - 1) // self.runs.starts.tick
            is_wanted = is_wanted & (self.runs.leads > longest_too_short)
        if not is_wanted.any():
            raise SelectionError(
                f"no run has a lead time of {min_lead!r} or more. They have {self._format_leads()}.",
                code="unknown-label",
                facts={"dimension": self.runs.lead_dim},
            )
        runs, leads = self._best_cells(is_wanted)
        return self._series(runs, leads, VALID_TIME)

    def _is_complete(self) -> np.ndarray:
        """Return whether each run has some fields, and all those that are expected of it."""
        is_complete = np.asarray(self._has_fields.any(axis=1))
        variables = fields_by_release(
            self.context,
            self.context.fields,
            self.runs.run_dim,
            self.runs.starts,
            # With no run in view, a field that has stopped coming does not hold back the latest run for ever.
            first_in_view=len(is_complete),
            more_dims=[self.runs.lead_dim, *self._ragged_levels],
        )
        for fields in variables:
            is_complete &= ~fields.is_incomplete
        return is_complete

    def _no_run_error(self, complete: bool) -> SelectionError:
        """Return the error for a dataset in which `latest` finds no run."""
        starts = self.runs.starts
        labels = format_labels(starts.dates(starts.ticks))
        known = f"The runs are {labels}." if len(starts.ticks) else "The dataset has no runs."
        facts = {"dimension": self.runs.run_dim}
        if not complete:
            return SelectionError(f"no run has a date. {known}", code="unknown-label", facts=facts)
        newest = Wording.either(python="complete=False", command=f"--isel {self.runs.run_dim}=-1 instead")
        return SelectionError(
            f"no run is complete. {known}",
            code="unknown-label",
            facts=facts,
            remedies=[
                Remedy("For the newest run, pass ", newest, "."),
                Remedy("Pick fewer variables, ", BY_PICKING, "."),
            ],
        )

    @cached_property
    def _ragged_levels(self) -> list[str]:
        """The dimensions of levels or members along which some run has less than another."""
        context = self.context
        dims = []
        for path in self.runs.fields:
            for dim in context.dims[path]:
                if is_level_or_member_dim(context.arrays, path, dim) and is_partial(context, path, dim):
                    dims.append(dim)
        return dims

    @cached_property
    def _field_counts(self) -> np.ndarray:
        """The number of fields in each cell. It is 0 where the run's start or the lead time is missing."""
        context = self.context
        runs = self.runs
        cell_dims = (runs.run_dim, runs.lead_dim)
        counts = np.zeros(runs.leads.shape, np.int32)
        for path in without_repeated_fields(runs.fields):
            dims = [dim for dim in field_dims(context, path, runs.run_dim, self._ragged_levels) if dim not in cell_dims]
            uneven_dims = [dim for dim in dims if dim in context.view.dims or is_partial(context, path, dim)]
            mask = covered(context.present(path), (*cell_dims, *uneven_dims))
            counts += mask.sum(axis=tuple(range(2, mask.ndim)), dtype=np.int32) if uneven_dims else mask
        has_valid_time = (runs.leads != NAT) & (runs.starts.ticks != NAT)[:, np.newaxis]
        return np.where(has_valid_time, counts, 0)

    @cached_property
    def _has_fields(self) -> np.ndarray:
        """Whether each cell has any field."""
        return self._field_counts > 0

    @cached_property
    def _valid_times(self) -> Ints:
        """The valid time of each cell, in the ticks of the runs' starts."""
        return self.runs.starts.ticks[:, np.newaxis] + self.runs.leads

    def _best_cells(self, is_wanted: np.ndarray) -> tuple[Ints, Ints]:
        """Choose one of the wanted cells for each valid time: the one with the most fields, and then the newest run.

        Return the positions of the chosen cells' runs and those of their lead times, in the order of the valid times.
        """
        oldest_first = np.argsort(self.runs.starts.ticks, kind="stable")
        cells = np.flatnonzero(is_wanted[oldest_first])  # a newer run has higher numbers
        time_of_cell, valid_times = pd.factorize(self._valid_times[oldest_first].ravel()[cells])
        field_counts = self._field_counts[oldest_first].ravel()[cells].astype(np.int64)
        # A score orders cells by their fields and then by their number, which can be recovered from it.
        scores = field_counts * is_wanted.size + cells
        best_scores = np.zeros(len(valid_times), np.int64)
        np.maximum.at(best_scores, time_of_cell, scores)
        best_cells = best_scores[np.argsort(valid_times)] % is_wanted.size
        runs, leads = np.divmod(best_cells, is_wanted.shape[1])
        return oldest_first[runs], leads

    def _series(self, runs: Ints, leads: int | Ints, dim: str) -> View:
        """Return a view that lines up some cells along `dim`, which becomes each variable's first dimension.

        `runs` and `leads` are the cells' positions. `leads` is an int if it is the same for all cells.
        """
        context = self.context
        if dim == VALID_TIME and self.runs.lead_dim != dim and context.has_dim(VALID_TIME):
            raise UsageError(
                f"{VALID_TIME!r} is a dimension already.",
                code="invalid-selection",
                facts={"dimension": VALID_TIME},
                remedies=[Remedy("Give it another name, with the setting ", option_name("rename"), ".")],
            )
        transforms = {}
        dims = {}
        for path, array in context.arrays.items():
            if split_path(path)[1] == VALID_TIME:  # the series replaces it with a coordinate of its own
                self._check_valid_time(array, runs, leads)
            else:
                transforms[path], dims[path] = self._transforms_for(array, runs, leads, dim)

        valid_times = self.runs.starts.units.times(self._valid_times[runs, leads])
        coordinates = {}
        for group in dict.fromkeys(split_path(path)[0] for path in dims if dim in dims[path]):
            path = join_path(group, VALID_TIME)
            coordinates[path] = self._make_valid_time(path, dim, valid_times, transforms)
            if self.runs.new_lead_name:
                path = join_path(group, self.runs.new_lead_name)
                durations = self._as_durations(self.runs.leads[runs, leads])
                coordinates[path] = _make_times(path, dim, durations, DURATION, {"standard_name": "forecast_period"})

        view = context.derive_view(transforms, dims)
        new_recipes = {path: Recipe(made=array) for path, array in coordinates.items()}
        return replace(
            view,
            recipes={**view.recipes, **new_recipes},
            dims=tuple(dict.fromkeys([dim, *view.dims])),
            fields=view.fields - coordinates.keys(),
            coordinates=view.coordinates | coordinates.keys() | self.runs.paths,
        )

    def _make_valid_time(
        self, path: str, dim: str, times: np.ndarray, transforms: dict[str, list[ArrayTransform]]
    ) -> VirtualArray:
        """Make one group's coordinate of valid times. It is a scalar unless the series lies along the valid times.

        If the files' own coordinate has bounds, their entry in `transforms` gains a conversion to the same units.
        """
        original = self.context.arrays.get(path)
        attrs = {"standard_name": "time"} if original is None else original.attrs
        is_scalar = dim != VALID_TIME
        coordinate = _make_times(path, dim, times[:1] if is_scalar else times, self.runs.starts.units.calendar, attrs)
        bounds = join_path(split_path(path)[0], str(attrs.get("bounds")))
        if original is not None and bounds in transforms:
            units = self._units_shared_with_bounds(coordinate, original, bounds)
            if units:
                coordinate = convert_time_units(units, coordinate)
                transforms[bounds].append(partial(convert_time_units, units))
        return take(coordinate, 0, 0) if is_scalar else coordinate

    def _units_shared_with_bounds(
        self, coordinate: VirtualArray, original: VirtualArray, bounds_path: str
    ) -> TimeUnits | None:
        """Return units that can count both a series' valid times and the bounds of the original ones, or None."""
        bounds = self.context.arrays[bounds_path]
        name = split_path(bounds_path)[1]
        encoding = time_encodings({VALID_TIME: original, name: bounds}).get(name)
        if encoding is None or coordinate.time_units is None:
            return None
        try:
            units = bounds.time_units
            if units is None:
                values = self.context.reader.read(bounds, [slice(None)] * len(bounds.shape))
                units = fitting_time_units([values], encoding, str(calendar_of(encoding)))
            return TimeUnits.common([coordinate.time_units, units])
        except ValueError:  # they differ in their calendar, so they keep their own units
            return None

    def _as_durations(self, leads: Ints) -> np.ndarray:
        """Convert lead times in ticks to timedelta64[ns]. Raise UsageError if one is longer than that can hold."""
        try:
            return TimeUnits(DURATION).convert(leads, TimeUnits(DURATION, self.runs.starts.units.unit)).view("m8[ns]")
        except ValueError:
            raise UsageError(
                "some valid times are more than 292 years from their runs, and xarray has no such duration.",
                code="limit-exceeded",
                facts={"dimension": self.runs.lead_dim},
                remedies=[Remedy(f"First select fewer along {self.runs.lead_dim!r}, with ", option_name("isel"), ".")],
            ) from None

    def _transforms_for(
        self, array: VirtualArray, runs: Ints, leads: int | Ints, dim: str
    ) -> tuple[list[ArrayTransform], tuple[str, ...]]:
        """Return the transforms that take a series' cells from one array, and the array's dimensions afterwards."""
        run_dim = self.runs.run_dim
        lead_dim = self.runs.lead_dim
        dims = list(array.dims)
        transforms: list[ArrayTransform] = []
        if isinstance(leads, int) and lead_dim in dims:
            transforms.append(partial(take, axis=dims.index(lead_dim), key=leads))
            dims.remove(lead_dim)
        if run_dim in dims and lead_dim in dims:
            keys = (runs, np.asarray(leads))
            transforms.append(partial(take_points, outer=dims.index(run_dim), inner=dims.index(lead_dim), keys=keys))
            dims.remove(run_dim)
            series_axis = dims.index(lead_dim)
        elif run_dim in dims:
            series_axis = dims.index(run_dim)
            transforms.append(partial(take, axis=series_axis, key=as_key(runs)))
        elif lead_dim in dims:
            series_axis = dims.index(lead_dim)
            transforms.append(partial(take, axis=series_axis, key=as_key(np.asarray(leads))))
        else:
            return transforms, tuple(dims)
        other_axes = [axis for axis, name in enumerate(dims) if name != dims[series_axis]]
        new_dims = (dim, *(dims[axis] for axis in other_axes))
        transforms.append(partial(transpose, order=[series_axis, *other_axes], dims=new_dims))
        return transforms, new_dims

    def _check_valid_time(self, array: VirtualArray, runs: Ints, leads: int | Ints) -> None:
        """Raise UsageError unless the files' own valid time is the run plus the lead time in every cell of a series."""
        starts = self.runs.starts
        if array.name in self.runs.paths or not is_dates(array):
            return
        transforms, dims = self._transforms_for(array, runs, leads, _SERIES)
        for transform in transforms:
            array = transform(array)
        if _SERIES not in dims:  # it is the same for all runs
            array = transpose(array, [NEW, *range(len(dims))], (_SERIES, *dims))
        stated = read_ticks(self.context, array, starts.units)
        computed = self._valid_times[runs, leads].reshape(-1, *[1] * (stated.ndim - 1))
        stated, computed = np.broadcast_arrays(stated, computed)
        rounding = _ROUNDING // starts.tick
        differs = (stated != NAT) & ((stated > computed + rounding) | (stated < computed - rounding))
        if not differs.any():
            return

        # The value is read again for the message, because it may lie beyond the range of the ticks.
        place = np.unravel_index(differs.argmax(), differs.shape)
        for axis in reversed(range(len(place))):
            array = take(array, axis, min(int(place[axis]), array.shape[axis] - 1))
        in_file = format_label(values_of(array, self.context.reader)[()])
        expected = format_label(starts.dates([computed[place]])[0])
        url = array.pieces.first_url()
        other_options = Wording(option_name("run"), " or ", option_name("lead"))
        raise UsageError(
            f"{array.name!r} is {in_file} in {url}, but its run and its lead time make {expected}.",
            code="not-a-forecast",
            facts={"url": url, "variable": array.name, "found": in_file, "expected": expected},
            remedies=[
                Remedy("Correct the file."),
                Remedy(
                    "Name another coordinate with the option ",
                    other_options,
                    ", such as ",
                    options(lead=VALID_TIME),
                    ".",
                ),
            ],
        )

    def _parse_lead(self, option: str, value: Any) -> int:
        """Return a lead time that a user passed, in nanoseconds. Raise SelectionError if it is not a duration."""
        duration = try_parse_duration(value)
        if duration is None:
            raise SelectionError(
                f"the lead time {value!r} is not a duration, such as '24h'. The runs have {self._format_leads()}.",
                facts={"option": option},
            )
        return duration

    def _format_leads(self) -> str:
        """List the lead times at which any run has a field, for a message."""
        leads = np.unique(self.runs.leads[self._has_fields])
        return format_labels(leads.view(f"m8[{self.runs.starts.units.unit}]"))


def _make_times(path: str, dim: str, times: np.ndarray, calendar: str, attrs: Attrs) -> VirtualArray:
    """Make a coordinate that holds dates or durations inline. It keeps those of `attrs` that remain true of it."""
    labels = from_times(times, calendar)
    assert labels.raw is not None and labels.type is not None
    outdated = {*Encoding.from_attrs(attrs).attrs, *RANGES, "climatology", "coordinates"}
    kept = {name: value for name, value in attrs.items() if name not in outdated}
    stored = StoredArray.by_value(path, (dim,), labels.raw, attrs=kept | labels.encoding.attrs, role="coordinate")
    return replace(VirtualArray.whole(path, NO_SOURCE, stored), time_units=labels.type.time_units)
