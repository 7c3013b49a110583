"""What two ODIM_H5 datasets must have in common to be one variable: what they hold, their packing and their place.

All that a dataset's `what` and `where` groups say counts, but for what is listed here as harmless.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import numpy as np

from virtualref.formats.odim.attributes import DESCRIBING, AttrsByGroup, level_with, levels, unit_in
from virtualref.model.semantic_attrs import is_same
from virtualref.model.stored import split_path

ACCUMULATION = "accumulation"  # not an attribute, but the time from a dataset's start to its end
_WINDOW = ("startdate", "starttime", "enddate", "endtime")
# The ray that was radiated first, lengths that the shape shows, and the times, which are each file's own.
HARMLESS = ("a1gate", "nbins", "xsize", "ysize", "levels", *_WINDOW)
_DEFAULTS = {"gain": 1.0, "offset": 0.0}
PACKING = (*_DEFAULTS, "nodata", "undetect")

# Values that are closer than this, in degrees, are the same. An antenna's angles jitter, and places are rounded.
_ANTENNA_ANGLES = ("elangle", "astart", "az_angle", "startaz", "stopaz", "startel", "stopel")
_ANTENNA_JITTER = 0.05
_RAY_STARTS = "startazA"  # the bearing at which each ray begins. The first stands for them all
_RAY_STEP = 5  # it is rounded to so many degrees and may be one such step off, as a sweep starts anywhere within a ray
_PLACE_ROUNDING = 1e-5  # about a metre
_SINGLE_OBJECTS = {"PVOL": "SCAN", "COMP": "IMAGE"}  # the datasets of each pair have the same geometry
_VARIABLE_NAMES = {
    "elangle": "angle",
    "lat": "radar_lat",
    "lon": "radar_lon",
    "height": "radar_height",
    "range": "radar_range",  # a dimension has this name
}


def describe_dataset(groups: AttrsByGroup, dataset: str) -> dict[str, Any]:
    """Return a dataset's description: the attributes that apply to it and distinguish it from others, by path."""
    paths = {"object": "what/object"}
    for kind in ("where", "what"):
        for level in reversed(levels(dataset, kind)):
            for name in groups.get(level, ()):
                is_about_the_file = level == "what" and name not in DESCRIBING
                if name not in HARMLESS and not is_about_the_file:
                    paths[name] = f"{level}/{name}"
    for name in ("astart", _RAY_STARTS):
        if level := level_with(groups, dataset, "how", name):
            paths[name] = f"{level}/{name}"
    own_how = levels(dataset, "how")[0]
    if "quality" in dataset and "task" in groups.get(own_how, ()):  # this is what says what a quality field holds
        paths["task"] = f"{own_how}/task"
    if "lat" not in paths and "source" in groups["what"]:  # nothing else says which radar it is
        paths["source"] = "what/source"

    description = {path: _comparable_value(groups, path) for path in paths.values()}
    by_name = {name: str(description[path]) for name, path in paths.items()}
    if by_name.get("quantity") == "ACRR" or by_name.get("product") == "RR":
        description |= _accumulation(groups, dataset)
    return description


def _comparable_value(groups: AttrsByGroup, path: str) -> Any:
    """Return an attribute without the detail that varies between similar files, so that they can share one record."""
    group, name = split_path(path)
    value = groups[group][name]
    if name == "source":
        return ",".join(re.findall(r"\b(?:WIGOS|WMO|RAD|NOD|ORG):[^,;]+", str(value)))
    if name == _RAY_STARTS:
        first = np.ravel(value)[:1]
        is_bearing = first.size and first.dtype.kind in "iuf" and np.isfinite(first[0])
        if not is_bearing:
            return ""
        return round(float(first[0]) / _RAY_STEP) * _RAY_STEP % 360
    if not _is_number(value):
        return value
    if name in _ANTENNA_ANGLES:
        return round(float(value), 2)
    if name == "rstart":
        metres_per_unit = 1000 if unit_in(groups, path) == "km" else 1
        return round(float(value) * metres_per_unit, 2)
    return value


def _accumulation(groups: AttrsByGroup, dataset: str) -> dict[str, str]:
    """Return the entry of a description that says how long a dataset accumulates, or no entry if that is unknown.

    It is rounded to the minute, because the radar scans that make it up are some seconds early or late.
    """
    level = level_with(groups, dataset, "what", "starttime")
    window = groups.get(level, {}) if level else {}
    try:
        start = datetime.strptime(f"{window['startdate']}{window['starttime']:0>6}", "%Y%m%d%H%M%S")
        end = datetime.strptime(f"{window['enddate']}{window['endtime']:0>6}", "%Y%m%d%H%M%S")
    except (KeyError, TypeError, ValueError):
        return {}
    return {f"{level}/{ACCUMULATION}": f"{round((end - start).total_seconds() / 60)} minutes"}


def attribute_paths(path: str) -> list[str]:
    """Return the paths of the attributes that an entry of a description is made of."""
    level, name = split_path(path)
    return [f"{level}/{part}" for part in _WINDOW] if name == ACCUMULATION else [path]


def variable_name(attribute: str) -> str:
    """Return the name that is suggested for the variable that `promote` makes of an attribute."""
    return _VARIABLE_NAMES.get(attribute, attribute)


def differing_names(first: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """Return the names at which two descriptions, which are given by name, contradict each other.

    A missing entry contradicts nothing, except in the packing, where it means that the numbers are not packed.
    """
    names = []
    for name in {**first, **other}:
        value = first.get(name, _DEFAULTS.get(name))
        other_value = other.get(name, _DEFAULTS.get(name))
        is_compared = name in PACKING or (name in first and name in other)
        if is_compared and not _is_same_value(name, value, other_value):
            names.append(name)
    return names


def _is_same_value(name: str, value: Any, other: Any) -> bool:
    """Return whether two values of the attribute `name` mean the same, allowing for its usual imprecision."""
    if is_same(value, other):
        return True
    if name == "projdef":
        return sorted(str(value).split()) == sorted(str(other).split())
    if name == "object":
        return _SINGLE_OBJECTS.get(str(value), value) == _SINGLE_OBJECTS.get(str(other), other)
    if name == "source":  # a producer may add identifiers
        identifiers = _identifiers(value)
        return all(identifiers.get(kind, text) == text for kind, text in _identifiers(other).items())
    if not (_is_number(value) and _is_number(other)):
        return False
    distance = abs(float(value) - float(other))
    if name == _RAY_STARTS:
        return min(distance, 360 - distance) <= _RAY_STEP
    if name in _ANTENNA_ANGLES:
        return round(distance, 2) <= _ANTENNA_JITTER
    return name.endswith(("lat", "lon")) and distance < _PLACE_ROUNDING


def _identifiers(source: str) -> dict[str, str]:
    """Return the identifiers in a `source` attribute, such as "WMO:07083,NOD:frave", by their kinds."""
    return dict(re.findall(r"(\w+):([^,]+)", source))


def _is_number(value: Any) -> bool:
    """Return whether a value is a single real number."""
    return isinstance(value, int | float | np.integer | np.floating)
