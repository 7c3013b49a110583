"""The components of vectors, which a file may give along its grid's axes and not towards the east and the north."""

import re
from typing import Any

from virtualref.formats.grib.library import Message

_ALONG_THE_GRID = 8  # in the flags for resolution and components
_is_component = re.compile(r"(?i)\b([uv]|eastward|northward|zonal|meridional|east-west|north-south)\b").search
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


def is_along_the_grid(message: Message, attrs: dict[str, Any]) -> bool:
    """Tell whether a field is a component along an axis of its grid, and that axis is not to the east or the north."""
    if not _is_component(f"{attrs['long_name']} {attrs.get('standard_name', '').replace('_', ' ')}"):
        return False
    grid = message.get("gridType", str) or ""
    if _has_rows_to_the_east(grid) or (grid == "mercator" and message.get("orientationOfTheGrid") in _NO_ANGLE):
        return False
    return _has_flag(message)


def with_grid_names(attrs: dict[str, Any]) -> dict[str, Any]:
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
