"""Comparing what ODIM_H5 datasets do not say of themselves: their area, and the unit that their version has."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from virtualref.concat.refusals import Difference, spelled
from virtualref.formats.odim import CORNERS, is_change_of_version
from virtualref.model.meaning import is_same, shown_attr
from virtualref.model.stored import split_path
from virtualref.model.values import attrs_from_json

_ROUNDING = 1e-5  # in degrees, about a metre: corners that are closer than this are the same


def odim_differences(
    path: str, url: str, new: Mapping[str, Any], other: str, old: Mapping[str, Any]
) -> Iterator[Difference]:
    """Yield how the originals of a variable in the file at `url` differ from those in the file `other`."""
    unit = new.get("odim_unit", "")
    old_unit = old.get("odim_unit", "")
    if is_change_of_version(unit, old_unit):
        cause = "ODIM_H5 changed that unit in version 2.4."
        if "dBm" in (unit, old_unit):
            way_out = f"{cause} Combine these files separately, or do not promote this attribute."
            fix = {}
        else:
            fix = {"set_attrs": {path: {"units": old_unit}}}
            way_out = f"{cause} To convert the values, pass {spelled(fix)}, and no fixed scale_factor."
        yield Difference(path, url, f"is in {unit}", other, f"in {old_unit}", way_out, fix)

    area = attrs_from_json(new.get("odim_area", {}))
    old_area = {split_path(at)[1]: value for at, value in attrs_from_json(old.get("odim_area", {})).items()}
    paths = {split_path(at)[1]: at for at in area}
    for name in paths:
        if name in old_area and not _is_same_place(name, area[paths[name]], old_area[name]):
            promotion = {"promote": paths}
            way_out = (
                "These files cover different areas. Combine them separately. "
                f"Or pass {spelled(promotion)} to show each file's own area beside its data."
            )
            found = f"has {name} {shown_attr(area[paths[name]])}"
            yield Difference(path, url, found, other, shown_attr(old_area[name]), way_out, promotion)
            return


def _is_same_place(name: str, value: Any, other: Any) -> bool:
    if name == "projdef":
        return sorted(str(value).split()) == sorted(str(other).split())
    are_numbers = isinstance(value, float | np.number) and isinstance(other, float | np.number)
    return is_same(value, other) or (name in CORNERS and are_numbers and bool(abs(value - other) < _ROUNDING))
