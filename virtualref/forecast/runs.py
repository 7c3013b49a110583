"""Finding the runs and the lead times of a dataset of forecasts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from virtualref.errors import SelectionError, UsageError, listed
from virtualref.forecast.leads import from_durations, from_valid_times
from virtualref.formats.preparation import VALID_TIME
from virtualref.model.chunks import Ints
from virtualref.model.conventions import is_lead_name, is_reference_time
from virtualref.model.stored import split_path
from virtualref.model.virtual import VirtualArray
from virtualref.views.labels import Dates, in_short, is_dates, is_durations, unit_of, values_of
from virtualref.views.view import ViewContext


class Runs(NamedTuple):
    run_dim: str
    lead_dim: str
    starts: Dates
    leads: Ints  # by run and position along `lead_dim`, in the ticks of `starts`. NAT where there is none
    share_leads: bool  # whether one coordinate has them for all runs
    paths: frozenset[str]  # of the variables that the two are from
    made_lead: str  # a name for the lead times, where the files have only valid times
    fields: list[str]  # the variables along both dimensions


def find_runs(viewed: ViewContext, run: str | None, lead: str | None, lead_unit: str | None) -> Runs:
    """`run` and `lead` name variables, such as the coordinates of dimensions."""
    if lead_unit is not None and not unit_of(lead_unit):
        raise UsageError(f"lead_unit must be 'd', 'h', 'min' or 's', not {lead_unit!r}")
    run_paths = _run_paths(viewed, run)
    (run_dim,) = viewed.dims[run_paths[0]]
    lead_paths = _lead_paths(viewed, lead, run_dim, has_unit=lead_unit is not None)
    (lead_dim,) = {*viewed.dims[lead_paths[0]]} - {run_dim}
    if run is None:
        _check_is_run(viewed, run_paths[0], lead_paths[0])
    if (starts := Dates.of(_one_of(viewed, run_paths))) is None:
        raise SelectionError(f"{run_paths[0]!r} holds no dates that xarray decodes. {_what_there_is(viewed)}")
    values = _one_of(viewed, lead_paths)
    array = viewed.arrays[lead_paths[0]]
    values = values.T if array.dims[0] == lead_dim else values
    if valid := Dates.of(values):
        starts, leads = from_valid_times(starts, valid)
    else:
        starts, leads = from_durations(starts, values, _unit(array, lead_unit), array.name)
    leads = np.broadcast_to(leads, (len(starts.ticks), leads.shape[-1]))
    _check_lengths(viewed, dict(zip((run_dim, lead_dim), leads.shape, strict=True)))
    fields = [path for path in viewed.fields if {run_dim, lead_dim} <= {*viewed.dims[path]}]
    if not fields:
        raise SelectionError(f"no data variable lies along both {run_dim!r} and {lead_dim!r}. {_what_there_is(viewed)}")
    names = {split_path(path)[1] for path in viewed.arrays}
    free = (name for name in ("step", "lead", "lead_time") if name not in names)
    made = next(free, "") if valid and (lead_dim not in names or (is_dates(array) and lead_dim in array.name)) else ""
    paths = frozenset([*run_paths, *lead_paths])
    return Runs(run_dim, lead_dim, starts, leads, values.ndim == 1 and not valid, paths, made, fields)


def _named(viewed: ViewContext, name: str) -> list[str]:
    return [path for path in viewed.arrays if name.strip("/") in (path, split_path(path)[1])]


def _run_paths(viewed: ViewContext, name: str | None) -> list[str]:
    dated = [path for path, dims in viewed.dims.items() if len(dims) == 1 and is_dates(viewed.arrays[path])]
    indexes = [path for path in dated if viewed.dims[path] == (split_path(path)[1],)]
    others = [path for path in dated if split_path(path)[1] != VALID_TIME and viewed.dims[path][0] in viewed.view.dims]
    if name is not None and not (paths := [path for path in _named(viewed, name) if path in dated]):
        raise SelectionError(f"run={name!r} is no coordinate of dates along one dimension. {_what_there_is(viewed)}")
    return paths if name is not None else _only(viewed, "run", "dates", indexes or others)


def _check_is_run(viewed: ViewContext, path: str, lead: str) -> None:
    """Files may have been combined along their valid times, and the lead time must not be added to those."""
    run = viewed.arrays[path]
    (dim,) = viewed.dims[path]
    if is_reference_time(path, run.attrs):
        return
    along = {at: array for at, array in viewed.arrays.items() if dim in array.dims and is_dates(array)}
    starts = [at for at, array in along.items() if is_reference_time(at, array.attrs)]
    named = tuple(str(array.attrs.get("standard_name")) for array in (run, viewed.arrays[lead]))
    is_named_valid = split_path(path)[1] == VALID_TIME
    if starts or is_named_valid or named == ("time", "forecast_period"):
        cause = "its name says so" if is_named_valid else "its standard_name is 'time'"
        if starts:
            cause = f"there is also {starts[0]!r}"
        raise SelectionError(
            f"{path!r} seems to hold valid times and not runs, since {cause}. Combine the files along their runs, as "
            f"`virtualref suggest` does, or name the run with run= (--run), which may be {split_path(path)[1]!r}."
        )


def _unit(lead: VirtualArray, given: str | None) -> int:
    """In nanoseconds."""
    units = str(lead.attrs.get("units"))
    if re.match(r"(?i)\s*(month|year)", units):
        raise UsageError(f"{lead.name!r} counts {units}, which have no fixed length. Select with sel and isel instead.")
    if given is not None and unit_of(units) not in (0, unit_of(given)):
        raise UsageError(f"lead_unit is {given!r}, but {lead.name!r} counts {units}. Leave lead_unit out.")
    return unit_of(units) or unit_of(given)


def _lead_paths(viewed: ViewContext, name: str | None, run_dim: str, *, has_unit: bool) -> list[str]:
    """Durations; or numbers in a unit that the caller knows; or the valid times."""
    along = {path: [dim for dim in dims if dim != run_dim] for path, dims in viewed.dims.items()}
    arrays = {path: viewed.arrays[path] for path, dims in along.items() if len(dims) == 1}
    indexes = [path for path in arrays if along[path] == [split_path(path)[1]]]
    durations = [path for path, array in arrays.items() if is_durations(array)]
    dates = [path for path, array in arrays.items() if is_dates(array)]
    numbers = [path for path, array in arrays.items() if array.dtype.kind in "iuf" and path not in (*durations, *dates)]
    if name is None:
        choices = (
            [path for path in durations if path in indexes],
            [path for path in durations if path in viewed.view.coordinates],
            [path for path in numbers if path in indexes and has_unit and is_lead_name(along[path][0])],
            [path for path in dates if run_dim in viewed.dims[path] and path in viewed.view.coordinates],
        )
        return _only(viewed, "lead", "durations", next(filter(None, choices), []))
    paths = _named(viewed, name)
    if found := [path for path in paths if path in (*durations, *dates, *numbers * has_unit)]:
        return found
    if found := [path for path in dates if along[path] == [name] and split_path(path)[1] == VALID_TIME]:
        return found
    held = (
        f", and holds {in_short(values_of(arrays[paths[0]], viewed.reader).ravel())}"
        if paths and paths[0] in arrays
        else ""
    )
    raise SelectionError(f"lead={name!r} is no coordinate of durations{held}. {_what_there_is(viewed)} {_UNIT_ADVICE}")


_UNIT_ADVICE = (
    "For lead times that are bare numbers, pass lead= and lead_unit= (--lead, --lead-unit). Nothing here shows whether "
    "they count 'd', 'h', 'min' or 's', so see what the files' names or their producer say."
)


def _only(viewed: ViewContext, option: str, kind: str, paths: Sequence[str]) -> list[str]:
    names = dict.fromkeys(split_path(path)[1] for path in paths)
    if len(names) > 1:
        raise SelectionError(f"{listed(names)} could each be the {option}. Pass one as {option}= (--{option}).")
    if not names:
        advice = f" {_UNIT_ADVICE} For one lead time, use at_lead (--forecast lead=24h)." * (option == "lead")
        raise SelectionError(f"no dimension has {kind} that could be the {option}. {_what_there_is(viewed)}{advice}")
    return list(paths)


def _what_there_is(viewed: ViewContext) -> str:
    def kind(dim: str) -> str:
        arrays = [viewed.arrays[path] for path in _named(viewed, dim)]
        return " (dates)" if any(map(is_dates, arrays)) else " (durations)" if any(map(is_durations, arrays)) else ""

    dims = list(dict.fromkeys(dim for own in viewed.dims.values() for dim in own))[:20]
    return f"The dimensions are {', '.join(repr(dim) + kind(dim) for dim in dims) or 'none'}."


def _one_of(viewed: ViewContext, paths: Sequence[str]) -> np.ndarray:
    """The values that several groups each have."""
    first, *others = (values_of(viewed.arrays[path], viewed.reader) for path in paths)
    for path, own in zip(paths[1:], others, strict=True):
        is_alike = viewed.dims[path] == viewed.dims[paths[0]] and own.shape == first.shape
        units = {str(viewed.arrays[one].attrs.get("units")) for one in (path, paths[0]) if own.dtype.kind in "iuf"}
        if not is_alike or len(units) > 1 or not ((own == first) | ((own != own) & (first != first))).all():
            raise UsageError(f"{paths[0]!r} and {path!r} differ. First pick the variables of one group (--variables).")
    return first


def _check_lengths(viewed: ViewContext, lengths: dict[str, int]) -> None:
    for path, dims in viewed.dims.items():
        for dim, length in zip(dims, viewed.arrays[path].shape, strict=False):
            if lengths.get(dim, length) != length or (dim in lengths and dims.count(dim) > 1):
                raise UsageError(f"{path!r} has another {dim!r} than the forecasts. Pick the variables without it.")
