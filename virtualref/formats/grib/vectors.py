"""The components of vectors, which a file may give along its grid's axes and not towards the east and the north."""

import re
from typing import Any

from virtualref.formats.grib.library import Message

_ALONG_THE_GRID = 8  # in the flags for resolution and components
_is_component = re.compile(
    r"(?i)\b([uv]|eastward|northward|zonal|meridional|east-west|north-south|current (east|north))\b"
    r"|\b([xy]|longitudinal|latitudinal)[- ]([ck]omp|surface stress)"
).search
_is_no_name = re.compile("(?i)[0-9]*|missing|unknown|reserved.*").fullmatch  # what ecCodes has for a code without one
# Grids whose rows run to the east everywhere.
_has_rows_to_the_east = re.compile("(regular|reduced|stretched|reduced_stretched)_(ll|gg)|(stretched_)?sh").fullmatch
_NO_ANGLE = (None, 0, 2147483647)
# From the CF table of standard names.
GRID_NAMES = {
    "eastward_wind": "x_wind",
    "northward_wind": "y_wind",
    "eastward_sea_water_velocity": "sea_water_x_velocity",
    "northward_sea_water_velocity": "sea_water_y_velocity",
    "eastward_sea_ice_velocity": "sea_ice_x_velocity",
    "northward_sea_ice_velocity": "sea_ice_y_velocity",
    "surface_downward_eastward_stress": "surface_downward_x_stress",
    "surface_downward_northward_stress": "surface_downward_y_stress",
}


def has_components_along_the_grid(message: Message) -> bool:
    """Tell whether components on a field's grid lie along its axes, and those are not to the east and the north."""
    if not _has_flag(message):
        return False
    grid = message.get("gridType", str) or ""
    if grid == "mercator":
        return message.get("orientationOfTheGrid") not in _NO_ANGLE
    return not _has_rows_to_the_east(grid)


def as_component(message: Message, base: str, attrs: dict[str, Any]) -> dict[str, Any] | None:
    """Return the attributes of a field as a component along the grid, or None if its name shows that it is none.

    `base` is empty if ecCodes does not know the parameter. The WMO's table may still have a name for it.
    """
    if base:
        description = f"{attrs['long_name']} {attrs.get('standard_name', '').replace('_', ' ')}"
    elif message.get("edition") == 2:
        description = message.get("parameterName", str) or ""
    else:
        description = ""
    if not base and _is_no_name(description):
        return {**attrs, "GRIB_uvRelativeToGrid": 1}
    return _with_grid_names(attrs) if _is_component(description) else None


def _with_grid_names(attrs: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a component, which ecCodes gives as if it were to the east or the north, corrected."""
    corrected = {**attrs, "long_name": f"{attrs['long_name']} (along the grid)", "GRIB_uvRelativeToGrid": 1}
    standard_name = corrected.pop("standard_name", "")
    if standard_name in GRID_NAMES:
        corrected["standard_name"] = GRID_NAMES[standard_name]
    return corrected


def wind_definition(message: Message, base: str, title: str) -> str | None:
    """Return "1" for a wind along a map's axes, "0" for one along the compass, and None for any other field.

    Catalogs store this and refuse a file that has another, so the fields that it covers cannot change.
    """
    is_turned = not (message.get("gridType", str) or "").startswith(("regular_", "reduced_", "sh", "mercator"))
    if is_turned and (base in ("u", "v") or re.search(r"(?i)\b[uv]\b.*component", title)):
        return "1" if _has_flag(message) else "0"
    return None


def _has_flag(message: Message) -> bool:
    return bool((message.get("resolutionAndComponentFlags") or 0) & _ALONG_THE_GRID)
