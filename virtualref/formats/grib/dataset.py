"""A file's fields as variables, in which each field is a chunk."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from virtualref.errors import listed
from virtualref.formats.describing import chunked, contents, inline
from virtualref.formats.format import OpenFile
from virtualref.formats.grib.grids import check_counts, group_names
from virtualref.formats.grib.keys import FieldKey, Split, repeat_and_name, repeat_group
from virtualref.formats.grib.kinds import DescribedField
from virtualref.formats.grib.levels import DIMENSIONS
from virtualref.formats.grib.library import eccodes
from virtualref.formats.grib.messages import find_fields, find_remains
from virtualref.formats.grib.names import SPECTRA, FieldKind
from virtualref.formats.grib.naming import NamesInUse
from virtualref.formats.grib.repeats import without_repeats
from virtualref.formats.grib.times import YEAR_OF_CLIMATOLOGIES
from virtualref.formats.grib.twins import Keyed, name_fields
from virtualref.formats.grib.unknown import describe_known
from virtualref.formats.grib.vectors import GRID_NAMES
from virtualref.model.semantic_attrs import DEFINITION, without
from virtualref.model.stored import Scan, StoredArray, join_path

Axes = Mapping[str, Mapping[float, int]]  # by dimension, the position of each label
MAX_REPEATS = 100
_MISSING = np.float32("nan")  # one object, which is quick to compare with itself
_NO_TIME = np.iinfo(np.int64).min
_TIMES = {"units": "seconds since 1970-01-01T00:00:00", "calendar": "proleptic_gregorian"}
_ATTRS: dict[str, Mapping[str, Any]] = {
    "time": {**_TIMES, "standard_name": "forecast_reference_time", "long_name": "initial time of forecast"},
    "step": {"units": "seconds", "dtype": "timedelta64[ns]", "standard_name": "forecast_period"},
    "valid_time": {**_TIMES, "standard_name": "time", "long_name": "time"},
    "number": {"units": "1", "standard_name": "realization", "long_name": "ensemble member"},
    **{name: {"units": "1"} for name in SPECTRA},
    **{name: {**attrs, "axis": "Z"} for name, attrs in DIMENSIONS.items()},
}


@dataclass
class _GribVariable:
    first: DescribedField
    dims: tuple[str, ...]  # other than time, step and those of the grid
    attrs: Mapping[str, Any]
    keys: set[FieldKey | Split]
    fields: dict[tuple[float, ...], DescribedField] = field(
        default_factory=dict
    )  # by its labels: time, step and the rest
    starts: dict[tuple[int, int], int] = field(default_factory=dict)  # of the windows, by time and step

    def takes(self, one: DescribedField, labels: Mapping[str, float]) -> bool:
        """Adds a field, unless its place is taken or it would be mislabelled here."""
        kind = self.first.kind
        place = (one.time, one.step, *labels.values())
        is_alike = kind.definition == one.kind.definition and kind.attrs.get("units") == one.kind.attrs.get("units")
        is_free = tuple(labels) == self.dims and place not in self.fields
        if not (is_alike and is_free and self.starts.setdefault((one.time, one.step), one.start) == one.start):
            return False
        self.fields[place] = one
        return True


def scan(opened: OpenFile) -> Scan:
    eccodes()  # so that a missing extra is named first
    found, notices = find_fields(opened)
    described, unknown = describe_known(found)
    check_counts([(known.field, known.grid) for known in described])
    fields = without_repeats(described, opened)
    names = NamesInUse(opened.names)
    groups = _grouped(fields, names)
    axes = _axes([variable for variables in groups.values() for variable in variables.values()])
    arrays = {
        join_path(group, name): array
        for group, variables in groups.items()
        for name, array in _arrays(variables, axes).items()
    }
    identity = hashlib.sha256()
    for one in found:
        identity.update(b"%d %d %b%b" % (one.start, one.stop, one.header, one.packing))
    left_out = unknown | find_remains(opened, found[-1].stop)
    return contents(
        arrays,
        {"Conventions": "CF-1.7"},
        skipped={join_path(group, name): reason for group in groups for name, reason in left_out.items()},
        notices=[*notices, *_notices(groups, fields)],
        identity=identity.digest(),
    )


def _grouped(fields: Sequence[DescribedField], names: NamesInUse) -> dict[str, dict[str, _GribVariable]]:
    """By group and name. Each of several grids has a group, and below that lie fields whose place was taken."""
    grid_groups = group_names(one.grid for one in fields)
    groups: dict[str, dict[str, _GribVariable]] = defaultdict(dict)
    for path, named in name_fields(fields, names).items():
        first_repeat, name = repeat_and_name(path)
        is_ensemble = any(one.is_member for one, _ in named)
        # Catalog format 2 went by the order of the file.
        for one, key in _in_order_of_precedence(named, keeps_order=name in names.from_format_2):
            member: dict[str, float] = {"number": one.number} if is_ensemble and one.number is not None else {}
            labels = {**member, **one.kind.positions}
            for repeat in range(first_repeat, MAX_REPEATS + 1):
                variables = groups[_group(grid_groups[one.grid.name], repeat)]
                if name not in variables:
                    splits = names.splits.get(key.home, ())
                    variables[name] = _GribVariable(one, tuple(labels), _attrs_of(one.kind, name, names), set(splits))
                if variables[name].takes(one, labels):
                    variables[name].keys.add(key)
                    break
            else:
                raise ValueError(
                    f"more than {MAX_REPEATS} of its fields are {name!r} at one time, step, level and member, and "
                    "differ in nothing that virtualref knows. Split the file, as with grib_copy"
                )
    return groups


def _group(grid_group: str, repeat: int) -> str:
    return join_path(grid_group, repeat_group(repeat)) if repeat else grid_group


def _in_order_of_precedence(named: Sequence[Keyed], *, keeps_order: bool) -> Sequence[Keyed]:
    """Order the fields of a variable by their headers, so that their order in the file decides nothing.

    Of two windows with one end, the longer comes first. That keeps NCEP's totals together, and so its buckets.
    """
    if not keeps_order:
        named = sorted(named, key=lambda item: item[0].field.header)
    if all(one.start == one.step for one, _ in named):
        return named
    longest: dict[tuple[int, int], int] = {}
    for one, _ in named:
        longest[one.time, one.step] = min(one.start, longest.get((one.time, one.step), one.start))
    return sorted(named, key=lambda item: item[0].start - longest[item[0].time, item[0].step])


def _attrs_of(kind: FieldKind, name: str, names: NamesInUse) -> Mapping[str, Any]:
    """Return a variable's attributes, without one that would contradict what its catalog has for the same fields.

    Catalog format 2 has a wind along the grid as `eastward_wind`, and would refuse a file that calls it `x_wind`.
    """
    if name in names.from_format_2 and kind.attrs.get("standard_name") in GRID_NAMES.values():
        return without(("standard_name",), kind.attrs)
    return kind.attrs


def _notices(groups: Mapping[str, Mapping[str, _GribVariable]], fields: Sequence[DescribedField]) -> Iterator[str]:
    if names := sorted({one.kind.key.name for one in fields if one.is_contradictory}):
        yield (
            f"windows of {listed(names, 6)} have a stated length that does not lead from their stated start to their "
            "stated end. Those two are shown"
        )
    if len({one.grid.name for one in fields}) > 1:
        yield f"there are several grids, and each is a group: {listed(path for path in groups if '/' not in path)}"
    for path, variables in groups.items():
        if path.rpartition("/")[2].startswith("repeat_"):
            yield f"the group {path!r} has further fields of {listed(variables, 6)}, for times that have one already"


def _axes(variables: Sequence[_GribVariable]) -> Axes:
    """The whole file's, so that its groups agree."""
    labels: dict[str, set[float]] = defaultdict(set)
    for variable in variables:
        for dim, along in zip(("time", "step", *variable.dims), zip(*variable.fields, strict=True), strict=True):
            labels[dim].update(along)
    ordered = {dim: sorted(along, reverse=dim.startswith("isobaric")) for dim, along in labels.items()}
    return {dim: {label: at for at, label in enumerate(along)} for dim, along in ordered.items()}


def _arrays(variables: Mapping[str, _GribVariable], axes: Axes) -> dict[str, StoredArray]:
    """Of one group. A time or a step that all fields share is no dimension, as in cfgrib."""
    grid = next(iter(variables.values())).first.grid
    times = [dim for dim in ("time", "step") if len(axes[dim]) > 1]
    shape = [len(axes[dim]) for dim in times]
    runs, steps = (np.array(list(axes[dim]), np.int64) for dim in ("time", "step"))
    arrays = {
        "time": _coordinate("time", tuple(axes["time"])),
        "step": _coordinate("step", tuple(axes["step"])),
        "valid_time": inline(times, (runs[:, None] + steps).reshape(shape), _ATTRS["valid_time"]),
    }
    shared = [name for name in (*arrays, *grid.coordinates) if name not in (*times, *grid.dims)]
    for dim in dict.fromkeys(dim for variable in variables.values() for dim in variable.dims):
        arrays[dim] = _coordinate(dim, tuple(axes[dim]))
    arrays |= grid.coordinates
    for name, variable in variables.items():
        windows = {f"{name}_start": _starts(name, variable, axes, times)} if _has_windows(variable) else {}
        named = {"coordinates": " ".join([*shared, *windows])}
        named |= {"ancillary_variables": " ".join(windows)} if windows else {}
        arrays |= {name: _array(variable, axes, times, named), **windows}
    return arrays


@lru_cache(maxsize=1024)  # the files of a feed share most of them
def _coordinate(dim: str, labels: tuple[float, ...]) -> StoredArray:
    values = np.array(labels, float if dim in DIMENSIONS else np.int64)
    attrs = dict(_ATTRS[dim])
    if dim == "time" and values[0].astype("M8[s]").item().year == YEAR_OF_CLIMATOLOGIES:
        attrs["comment"] = f"The year {YEAR_OF_CLIMATOLOGIES} stands for a climatology, which has none"
    if dim in ("time", "step") and len(labels) == 1:
        return inline([], values[0], attrs)
    return inline([dim], values, attrs)


def _has_windows(variable: _GribVariable) -> bool:
    return any(one.kind.has_window for one in variable.fields.values())


def _starts(name: str, variable: _GribVariable, axes: Axes, times: Sequence[str]) -> StoredArray:
    values = np.full((len(axes["time"]), len(axes["step"])), _NO_TIME)
    for (time, step), start in variable.starts.items():
        values[axes["time"][time], axes["step"][step]] = time + start
    attrs = {**_TIMES, "long_name": f"start of the window of {name}, which ends at valid_time"}
    gaps = {"_FillValue": np.int64(_NO_TIME)} if len(variable.starts) < values.size else {}
    return inline(times, values.reshape([len(axes[dim]) for dim in times]), attrs | gaps)


def _array(variable: _GribVariable, axes: Axes, times: Sequence[str], named: Mapping[str, str]) -> StoredArray:
    kind = variable.first.kind
    grid = variable.first.grid
    fields = list(variable.fields.values())
    dims = (*times, *variable.dims)
    rank = len(times) + len(variable.dims)
    index = [0] * len(fields)
    for dim, labels in zip(("time", "step", *variable.dims), zip(*variable.fields, strict=True), strict=True):
        index = [at * len(axes[dim]) + axes[dim][label] for at, label in zip(index, labels, strict=True)]
    attrs = {**variable.attrs, **grid.attrs, **named, "_FillValue": _MISSING}
    definition = f"{kind.definition} {grid.definition}".strip()
    return chunked(
        (*dims, *grid.dims),
        (*(len(axes[dim]) for dim in dims), *grid.shape),
        "<f4",
        chunks=(*[1] * rank, *grid.shape),
        index=index,
        offset=[one.field.start for one in fields],
        nbytes=[one.field.stop - one.field.start for one in fields],
        codecs=grid.decoder,
        order=(*range(rank), rank + 1, rank) if grid.is_transposed else None,
        fill=np.nan,
        attrs=attrs | ({DEFINITION: definition} if definition else {}),
        keys=map(str, variable.keys),
    )
