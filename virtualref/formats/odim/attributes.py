"""What ODIM_H5, the weather radars' format, says of a dataset in the groups of attributes beside it and above it.

A `what` or `where` group applies to all datasets below its parent, and a more local one takes precedence over it.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from virtualref.model.stored import Attrs, ancestors, join_path, split_path

AttrsByGroup = Mapping[str, Attrs]

# The attributes of `what` that describe a dataset. The others, such as `date`, are the whole file's.
_OF_THE_VALUES = ("gain", "offset", "nodata", "undetect", "quantity")
DESCRIBING = (*_OF_THE_VALUES, "product", "prodpar")
CF_PACKING = {"scale_factor": "gain", "add_offset": "offset", "_FillValue": "nodata"}  # CF's names, with ODIM's
_REFLECTIVITIES = ("DBZH", "DBZV", "DBZ", "TH", "TV")
_RAIN = ("RATE", "ACRR")

# Version 2.4 took up SI units. These are the attributes and the quantities that it changed, with the old and new unit.
_CHANGED_UNITS = {
    **dict.fromkeys(("where/rstart", "how/minrange", "how/maxrange", "how/radhoriz", "HGHT"), ("km", "m")),
    **dict.fromkeys(("how/melting_layer_top_A", "how/melting_layer_bottom_A"), ("km", "m")),
    **dict.fromkeys(("how/nomTXpower", "how/peakpwr", "how/avgpwr", "how/TXpower"), ("kW", "dBm")),
    "how/gasattn": ("dB km-1", "dB m-1"),
    "how/pulsewidth": ("us", "s"),
    "how/RXbandwidth": ("MHz", "Hz"),
    "MESH": ("cm", "mm"),
}
_FIRST_IN_SI = (2, 4)


def has_odim_header(groups: AttrsByGroup) -> bool:
    """Return whether a file's groups have the attributes that every ODIM file has."""
    return {"object", "date", "time"} <= groups.get("what", {}).keys()


def is_dataset(groups: AttrsByGroup, path: str) -> bool:
    """Return whether the array at `path` is a dataset or a quality field of an ODIM file."""
    return split_path(path)[1] == "data" and has_odim_header(groups)


@lru_cache(maxsize=4096)
def levels(dataset: str, kind: str) -> tuple[str, ...]:
    """Return the paths of the groups of one kind, such as "what", that may apply to a dataset, the most local first.

    A quality field lies where its data do, but holds something else. So it inherits no `what`.
    """
    groups = tuple(join_path(group, kind) for group in ancestors(dataset))
    return groups[:1] if kind == "what" and "quality" in dataset else groups


def most_local(groups: AttrsByGroup, dataset: str, path: str) -> str:
    """Return the path of the attribute that applies to a dataset, given its path at any level.

    Return "" if the file has it at no level, or if `path` is not one of ODIM's for this dataset.

    >>> groups = {"what": dict.fromkeys(["object", "date", "time"]), "dataset1/data1/what": {"gain": 0.5}}
    >>> most_local(groups, "dataset1/data1/data", "dataset1/what/gain")
    'dataset1/data1/what/gain'
    """
    owner, name = split_path(path.lstrip("/"))
    kind = split_path(owner)[1]
    is_inherited = kind == "where" or (kind == "what" and name in DESCRIBING)
    if not is_inherited or owner not in levels(dataset, kind) or not is_dataset(groups, dataset):
        return ""
    return _most_local_path(groups, dataset, kind, name)


def _most_local_path(groups: AttrsByGroup, dataset: str, kind: str, name: str) -> str:
    """Return the path of an attribute in the most local of a dataset's groups of one kind that has it, or ""."""
    level = level_with(groups, dataset, kind, name)
    return f"{level}/{name}" if level else ""


def path_for(groups: AttrsByGroup, dataset: str, path: str) -> str:
    """Return the path from which `set_attrs` reads the attribute `path` for an array, or "" if there is none.

    One entry may name several datasets. The packing and the quantity of one dataset never apply to another.
    """
    if local := most_local(groups, dataset, path):
        return local
    owner, name = split_path(path.lstrip("/"))
    is_of_a_dataset = name in _OF_THE_VALUES and split_path(owner)[1] == "what" and owner in groups
    if is_of_a_dataset and is_dataset(groups, dataset) and owner not in levels(dataset, "what"):
        return _most_local_path(groups, dataset, "what", name)
    return path


def level_with(groups: AttrsByGroup, dataset: str, kind: str, name: str) -> str:
    """Return the most local `what` or `where` group of a dataset that has the attribute `name`, or ""."""
    for level in levels(dataset, kind):
        if name in groups.get(level, ()):
            return level
    return ""


def value_for(groups: AttrsByGroup, dataset: str, kind: str, name: str, default: Any = None) -> Any:
    """Return the attribute of a `what` or `where` group that applies to a dataset, or else `default`."""
    level = level_with(groups, dataset, kind, name)
    return groups[level][name] if level else default


def undetect_is_a_value(groups: AttrsByGroup, dataset: str, dtype: np.dtype) -> bool:
    """Return whether a dataset's `undetect` unpacks to a number that is true where nothing was detected.

    That is no rain, or the lowest reflectivity or quality that the dataset can hold. Otherwise it is only a flag.
    """
    quantity = str(value_for(groups, dataset, "what", "quantity"))
    undetect = value_for(groups, dataset, "what", "undetect")
    gain = value_for(groups, dataset, "what", "gain", 1)
    offset = value_for(groups, dataset, "what", "offset", 0)
    if not all(isinstance(number, int | float | np.number) for number in (undetect, gain, offset)):
        return False
    if "quality" in dataset:
        return bool(undetect == 0)
    if quantity in _RAIN:
        return bool(undetect * gain + offset == 0)
    return quantity in _REFLECTIVITIES and dtype.kind in "iu" and bool(undetect == np.iinfo(dtype).min and gain > 0)


def changed_units(name: str) -> tuple[str, ...]:
    """Return the units of a quantity or an attribute's path before and since version 2.4, or () if they are equal."""
    return _CHANGED_UNITS.get("/".join(name.split("/")[-2:]), ())


def is_change_of_version(unit: str, other: str) -> bool:
    """Return whether two units are those that one thing has before and since version 2.4."""
    return (unit, other) in _CHANGED_UNITS.values() or (other, unit) in _CHANGED_UNITS.values()


def unit_in(groups: AttrsByGroup, name: str) -> str:
    """Return a file's unit for a quantity or an attribute, if that depends on its version. Otherwise return ""."""
    units = changed_units(name)
    if not units or not has_odim_header(groups):
        return ""
    stated = f"{groups.get('', {}).get('Conventions')} {groups['what'].get('version')}"
    version = re.search(r"(?:ODIM_H5/V|H5rad )([0-9]+)[_.]([0-9]+)", stated)
    is_si = version is not None and (int(version[1]), int(version[2])) >= _FIRST_IN_SI
    old_unit, si_unit = units
    if is_si:
        return si_unit
    # Profiles have their heights in metres or in kilometres, as their producer chose.
    return "" if name == "HGHT" and groups["what"]["object"] == "VP" else old_unit
