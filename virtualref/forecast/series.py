"""The series that can be made of forecasts: each takes some of the cells of runs by lead times."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from virtualref.adapters.times import time_encodings
from virtualref.errors import SelectionError, UsageError
from virtualref.forecast.completeness import field_dims, fields_by_release, is_partial, without_further_fields
from virtualref.forecast.held_dates import read_ticks
from virtualref.forecast.runs import Runs
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.axis_map import NEW
from virtualref.model.cf import calendar_of, fitting_time_units
from virtualref.model.chunks import Ints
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
from virtualref.views.labels import Dates, in_short, is_dates, parse_duration, spell, values_of
from virtualref.views.select import as_key, taking
from virtualref.views.take import AxisIndexer, take, take_points, transpose
from virtualref.views.view import ArrayTransform, Recipe, View, ViewContext

_SERIES = "/series"  # a name that no dimension of a file can have
_ROUNDING = 10**6  # in nanoseconds: by so much a date may be off because it is stored as a float


@dataclass(frozen=True, eq=False)
class Forecasts:
    viewed: ViewContext
    runs: Runs

    def latest(self, complete: bool) -> View:
        dates = self.runs.starts
        dim = self.runs.run_dim
        is_fit = dates.ticks != NAT
        if complete:
            is_fit &= (self._held > 0).any(axis=1)
            # No run is in view, so that a field which has stopped coming does not hold back the latest for ever.
            more = [self.runs.lead_dim, *self._ragged_levels]
            for fields in fields_by_release(self.viewed, self.viewed.fields, dim, dates, len(is_fit), more):
                is_fit &= ~fields.is_incomplete
        if not is_fit.any():
            way_out = f"For the newest, pass complete=False (--isel {dim}=-1). Or pick fewer variables." * complete
            raise SelectionError(f"no run is {'complete' if complete else 'there'}, of {self._all_runs()}. {way_out}")
        newest = int(np.flatnonzero(is_fit)[dates.ticks[is_fit].argmax()])
        return taking(self.viewed, {group: {dim: newest} for group in self.viewed.view.groups})

    def at_lead(self, lead: Any) -> View:
        ticks, remainder = divmod(self._duration("lead", lead), self.runs.starts.tick)
        is_wanted = (self._held > 0) & (self.runs.leads == ticks)
        if remainder or not is_wanted.any():
            raise SelectionError(f"no run has the lead time {lead!r}. They have {self._all_leads()}.")
        run, at = self._fullest(is_wanted)
        return self._series(run, int(at[0]) if self.runs.share_leads and (at == at[0]).all() else at, VALID_TIME)

    def valid_at(self, time: Any) -> View:
        starts = self.runs.starts
        is_held = self._held > 0
        wanted = Dates(self._valid[is_held], starts.units).parse("time", time)
        run, at = np.nonzero(is_held & (self._valid == wanted))
        if not len(run):
            there = in_short(starts.dates(np.unique(self._valid[is_held])))
            raise SelectionError(f"no run reaches {spell(starts.dates([wanted])[0])}. The valid times are {there}.")
        run, first = np.unique(run, return_index=True)
        return self._series(run, at[first], self.runs.run_dim)

    def best(self, min_lead: Any) -> View:
        is_wanted = self._held > 0
        if min_lead is not None:
            is_wanted &= self.runs.leads > (self._duration("min_lead", min_lead) - 1) // self.runs.starts.tick
        if not is_wanted.any():
            raise SelectionError(f"no run has a lead time of {min_lead!r} or more. They have {self._all_leads()}.")
        return self._series(*self._fullest(is_wanted), VALID_TIME)

    @cached_property
    def _ragged_levels(self) -> list[str]:
        """Return the dimensions of levels along which some run has less than another."""
        viewed = self.viewed
        return [
            dim
            for path in self.runs.fields
            for dim in viewed.dims[path]
            if is_level_or_member_dim(viewed.arrays, path, dim) and is_partial(viewed, path, dim)
        ]

    @cached_property
    def _held(self) -> np.ndarray:
        """By run and lead time, how many fields there are."""
        viewed = self.viewed
        runs = self.runs
        both = (runs.run_dim, runs.lead_dim)
        held = np.zeros(runs.leads.shape, np.int32)
        for path in without_further_fields(runs.fields):
            others = [dim for dim in field_dims(viewed, path, runs.run_dim, self._ragged_levels) if dim not in both]
            others = [dim for dim in others if dim in viewed.view.dims or is_partial(viewed, path, dim)]
            mask = covered(viewed.present(path), (*both, *others))
            held += mask.sum(axis=tuple(range(2, mask.ndim)), dtype=np.int32) if others else mask
        return held * ((runs.leads != NAT) & (runs.starts.ticks != NAT)[:, np.newaxis])

    @cached_property
    def _valid(self) -> Ints:
        return self.runs.starts.ticks[:, np.newaxis] + self.runs.leads

    def _fullest(self, is_wanted: np.ndarray) -> tuple[Ints, Ints]:
        """For each valid time in order, the cell with the most fields, and among those the one of the newest run."""
        (count, width) = is_wanted.shape
        by_age = np.argsort(self.runs.starts.ticks, kind="stable")
        cells = np.flatnonzero(is_wanted[by_age])
        slots, times = pd.factorize(self._valid[by_age].ravel()[cells])
        scores = np.zeros(len(times), np.int64)
        np.maximum.at(scores, slots, self._held[by_age].ravel()[cells].astype(np.int64) * (count * width) + cells)
        run, lead = np.divmod(scores[np.argsort(times)] % (count * width), width)
        return by_age[run], lead

    def _series(self, run: Ints, lead: int | Ints, dim: str) -> View:
        """Some cells along `dim`, which comes first."""
        viewed = self.viewed
        runs = self.runs
        valid = self._valid[run, lead]
        changes = {}
        dims = {}
        own = {path: array for path, array in viewed.arrays.items() if split_path(path)[1] == VALID_TIME}
        if dim == VALID_TIME and any(VALID_TIME in dims for dims in viewed.dims.values()) and runs.lead_dim != dim:
            raise UsageError(f"{VALID_TIME!r} is a dimension already. Give it another name with the setting rename.")
        for array in own.values():
            self._check_valid_time(array, run, lead)
        for path, array in viewed.arrays.items():
            if path not in own:
                changes[path], dims[path] = self._changes(array, run, lead, dim)
        times = runs.starts.units.times(valid)
        made = {}
        for group in dict.fromkeys(split_path(path)[0] for path in dims if dim in dims[path]):
            path = join_path(group, VALID_TIME)
            attrs = own[path].attrs if path in own else {"standard_name": "time"}
            made[path] = _times(path, dim, times if dim == VALID_TIME else times[:1], runs.starts.units.calendar, attrs)
            bounds = join_path(group, str(attrs.get("bounds")))
            if bounds in changes and (units := self._units_with_bounds(made[path], own[path], bounds)):
                made[path] = convert_time_units(units, made[path])
                changes[bounds].append(partial(convert_time_units, units))
            if dim != VALID_TIME:
                made[path] = take(made[path], 0, 0)
            if runs.made_lead and (path := join_path(group, runs.made_lead)):
                leads = self._as_nanoseconds(runs.leads[run, lead])
                made[path] = _times(path, dim, leads, DURATION, {"standard_name": "forecast_period"})
        view = viewed.changed(changes, dims)
        return replace(
            view,
            recipes={**view.recipes, **{path: Recipe(made=array) for path, array in made.items()}},
            dims=tuple(dict.fromkeys([dim, *view.dims])),
            fields=view.fields - made.keys(),
            coordinates=view.coordinates | made.keys() | runs.paths,
        )

    def _units_with_bounds(self, made: VirtualArray, stated: VirtualArray, path: str) -> TimeUnits | None:
        """Return units that count both a series' valid times and the bounds at `path` of the files' own, if any do."""
        bounds = self.viewed.arrays[path]
        name = split_path(path)[1]
        encoding = time_encodings({VALID_TIME: stated, name: bounds}).get(name)
        if encoding is None or made.time_units is None:
            return None
        try:
            units = bounds.time_units
            if units is None:
                values = self.viewed.reader.read(bounds, [slice(None)] * len(bounds.shape))
                units = fitting_time_units([values], encoding, str(calendar_of(encoding)))
            return TimeUnits.common([made.time_units, units])
        except ValueError:  # they differ in their calendar, so they keep their own units
            return None

    def _as_nanoseconds(self, leads: Ints) -> np.ndarray:
        """Return lead times as the durations that xarray has, which end at 292 years."""
        try:
            return TimeUnits(DURATION).convert(leads, TimeUnits(DURATION, self.runs.starts.units.unit)).view("m8[ns]")
        except ValueError:
            raise UsageError(
                "some valid times are more than 292 years from their runs, and xarray has no such duration. First "
                f"select fewer along {self.runs.lead_dim!r}, with isel (--isel)."
            ) from None

    def _changes(
        self, array: VirtualArray, run: Ints, lead: int | Ints, dim: str
    ) -> tuple[list[ArrayTransform], tuple[str, ...]]:
        """For one array; and its dimensions afterwards."""
        keys: dict[str, AxisIndexer] = {self.runs.run_dim: run, self.runs.lead_dim: lead}
        dims = list(array.dims)
        changes = list[ArrayTransform]()
        if isinstance(lead, int) and self.runs.lead_dim in dims:
            changes.append(partial(take, axis=dims.index(self.runs.lead_dim), key=lead))
            dims.remove(self.runs.lead_dim)
        if not (along := [name for name in keys if name in dims]):
            return changes, tuple(dims)
        if len(along) == 2:
            changes.append(
                partial(
                    take_points, outer=dims.index(along[0]), inner=dims.index(along[1]), keys=(run, np.asarray(lead))
                )
            )
            dims.remove(along[0])
        else:
            changes.append(partial(take, axis=dims.index(along[0]), key=as_key(np.asarray(keys[along[0]]))))
        rest = [axis for axis, name in enumerate(dims) if name != along[-1]]
        named = (dim, *(dims[axis] for axis in rest))
        return [*changes, partial(transpose, order=[dims.index(along[-1]), *rest], dims=named)], named

    def _check_valid_time(self, array: VirtualArray, run: Ints, lead: int | Ints) -> None:
        """Raise unless the files' own valid time is the run plus the lead time, at every cell of a series."""
        starts = self.runs.starts
        if array.name in self.runs.paths or not is_dates(array):
            return
        changes, dims = self._changes(array, run, lead, _SERIES)
        for change in changes:
            array = change(array)
        if _SERIES not in dims:  # it is the same for all runs
            array = transpose(array, [NEW, *range(len(dims))], (_SERIES, *dims))
        stated = read_ticks(self.viewed, array, starts.units)
        computed = self._valid[run, lead].reshape(-1, *[1] * (stated.ndim - 1))
        stated, computed = np.broadcast_arrays(stated, computed)
        rounding = _ROUNDING // starts.tick
        differs = (stated != NAT) & ((stated > computed + rounding) | (stated < computed - rounding))
        if not differs.any():
            return
        place = np.unravel_index(differs.argmax(), differs.shape)
        for axis in reversed(range(len(place))):
            array = take(array, axis, min(int(place[axis]), array.shape[axis] - 1))
        in_file = spell(values_of(array, self.viewed.reader)[()])  # which may lie beyond the range of the ticks
        expected = spell(starts.dates([computed[place]])[0])
        raise UsageError(
            f"{array.name!r} is {in_file} in {array.pieces.first_url()}, but its run and its lead time make "
            f"{expected}. Correct the file, or pass another run= or lead= (--run, --lead), such as "
            f"lead={VALID_TIME!r}."
        )

    def _duration(self, option: str, value: Any) -> int:
        if (duration := parse_duration(value)) is None:
            raise SelectionError(
                f"{option}={value!r} is no duration, such as '24h'. The runs have {self._all_leads()}."
            )
        return duration

    def _all_leads(self) -> str:
        return in_short(np.unique(self.runs.leads[self._held > 0]).view(f"m8[{self.runs.starts.units.unit}]"))

    def _all_runs(self) -> str:
        return in_short(self.runs.starts.dates(self.runs.starts.ticks))


def _times(path: str, dim: str, times: np.ndarray, calendar: str, attrs: Attrs) -> VirtualArray:
    labels = from_times(times, calendar)
    assert labels.raw is not None and labels.type is not None
    outdated: Iterable[str] = {*Encoding.from_attrs(attrs).attrs, *RANGES, "climatology", "coordinates"}
    kept = {name: value for name, value in attrs.items() if name not in outdated}
    stored = StoredArray.by_value(path, (dim,), labels.raw, attrs=kept | labels.encoding.attrs, role="coordinate")
    return replace(VirtualArray.whole(path, NO_SOURCE, stored), time_units=labels.type.time_units)
