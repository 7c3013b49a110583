"""Keeping the units of combined times and of their bounds consistent. In CF, bounds inherit their time's units."""

from collections.abc import Mapping
from dataclasses import replace

from virtualref.model.layout import has_time_units
from virtualref.model.semantic_attrs import without
from virtualref.model.stored import join_path, split_path
from virtualref.model.time_bounds import convert_time_units
from virtualref.model.times import TimeUnits
from virtualref.model.virtual import VirtualArray
from virtualref.table.first_file import PinnedVariable

_TIME_ATTRS = ("units", "calendar")


def reconcile_time_bounds(
    arrays: Mapping[str, VirtualArray], pinned: Mapping[str, PinnedVariable]
) -> dict[str, VirtualArray]:
    """Return a dataset's arrays with each time and its bounds in the same units, where that is possible.

    Bounds that had no units of their own in the first file, which `pinned` describes, get none as long as their
    time's units are right for them.
    """
    result = dict(arrays)
    for path, time in arrays.items():
        if time.common_type is not None and time.time_units is not None:
            time = _unlink_raw_bounds(path, time, result)
            result[path] = time
        name = time.attrs.get("bounds")
        if not isinstance(name, str) or not has_time_units(time.attrs):
            continue
        bounds = result.get(join_path(split_path(path)[0], name))
        if bounds is None or bounds.name not in pinned:
            continue
        if units := _find_shared_units(time, bounds):
            time = convert_time_units(units, time)
            result[path] = time
            bounds = convert_time_units(units, bounds)
            result[bounds.name] = bounds
        if _have_same_units(time, bounds):
            added = set(_TIME_ATTRS) - set(pinned[bounds.name].attrs)
            result[bounds.name] = replace(bounds, attrs=without(added, bounds.attrs))
        elif "calendar" in time.attrs and "calendar" not in bounds.attrs:  # it must not inherit another calendar
            result[bounds.name] = replace(bounds, attrs={**bounds.attrs, "calendar": "standard"})
    return result


def _unlink_raw_bounds(path: str, time: VirtualArray, arrays: Mapping[str, VirtualArray]) -> VirtualArray:
    """Return a time that has new units without its links to bounds that count in each file's own, unstated units.

    xarray leaves such numbers as they are in a climatology and in the bounds of a duration. A CF client would apply
    the new units to them.
    """
    misleading = []
    for attribute in ("bounds", "climatology"):
        bounds = arrays.get(join_path(split_path(path)[0], str(time.attrs.get(attribute))))
        if bounds is not None and "units" not in bounds.attrs:
            misleading.append(attribute)
    return replace(time, attrs=without(misleading, time.attrs))


def _find_shared_units(time: VirtualArray, bounds: VirtualArray) -> TimeUnits | None:
    """Return units that suit both a time and its bounds, if decoding has given them different ones, or else None."""
    is_decoded = time.common_type is not None or bounds.common_type is not None
    if not is_decoded or _have_same_units(time, bounds):
        return None
    if time.time_units is None or bounds.time_units is None:
        return None
    try:
        return TimeUnits.common([time.time_units, bounds.time_units])
    except ValueError:  # the files give them different calendars
        return None


def _have_same_units(time: VirtualArray, bounds: VirtualArray) -> bool:
    """Return whether two arrays state the same units and the same calendar."""
    return all(str(time.attrs.get(name)) == str(bounds.attrs.get(name)) for name in _TIME_ATTRS)
