"""The components of vectors, which a file may give along its grid's axes and not towards the east and the north."""

import re
from typing import Any

from virtualref.formats.grib.library import Message

_ALONG_THE_GRID = 8  # in the flags for resolution and components
_COMPONENT_NAME = re.compile(
    r"(?i)\b([uv]|eastward|northward|zonal|meridional|east-west|north-south|current (east|north))\b"
    r"|\b([xy]|longitudinal|latitudinal)[- ]([ck]omp|surface stress)"
)
_PLACEHOLDER_NAME = re.compile("(?i)[0-9]*|missing|unknown|reserved.*")  # what ecCodes gives for a code without a name
# The types of grid whose rows run to the east everywhere.
_EASTWARD_GRIDS = re.compile("(regular|reduced|stretched|reduced_stretched)_(ll|gg)|(stretched_)?sh")
_NO_ANGLE = (None, 0, 2**31 - 1)  # the last is how ecCodes gives a missing angle
# The CF standard name of a component along the grid, by that of the component to the east or the north.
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
    """Return whether a message gives components along its grid's axes, and those do not point east and north."""
    if not _is_flagged_along_the_grid(message):
        return False
    grid_type = message.get("gridType", str) or ""
    if grid_type == "mercator":
        return message.get("orientationOfTheGrid") not in _NO_ANGLE
    return not _EASTWARD_GRIDS.fullmatch(grid_type)


def as_component(message: Message, base: str, attrs: dict[str, Any]) -> dict[str, Any] | None:
    """Return a field's attributes, marked as those of a component along the grid, or None if it is no component.

    The field's name decides. A field that has no name might be a component, so it gets the flag and nothing else.

    Parameters
    ----------
    base
        ecCodes' short name for the parameter. It is empty if ecCodes does not know the parameter, for which WMO's table
        may still have a name.
    attrs
        The attributes that ecCodes gives the field.
    """
    if base:
        standard_words = attrs.get("standard_name", "").replace("_", " ")
        description = f"{attrs['long_name']} {standard_words}"
    elif message.get("edition") == 2:
        description = message.get("parameterName", str) or ""
    else:
        description = ""
    if not base and _PLACEHOLDER_NAME.fullmatch(description):
        return {**attrs, "GRIB_uvRelativeToGrid": 1}
    return _with_grid_names(attrs) if _COMPONENT_NAME.search(description) else None


def _with_grid_names(attrs: dict[str, Any]) -> dict[str, Any]:
    """Return a component's attributes with names that say that it lies along the grid, and not east or north."""
    corrected = {**attrs, "long_name": f"{attrs['long_name']} (along the grid)", "GRIB_uvRelativeToGrid": 1}
    standard_name = corrected.pop("standard_name", "")
    if standard_name in GRID_NAMES:
        corrected["standard_name"] = GRID_NAMES[standard_name]
    return corrected


def wind_definition(message: Message, base: str, title: str) -> str | None:
    """Return "1" for a wind along a map's axes, "0" for one along the compass, and None for any other field.

    Catalogs store this text and reject a file that has another, so the set of fields that it covers must not change.
    `base` and `title` are ecCodes' short name and long name for the parameter.
    """
    grid_type = message.get("gridType", str) or ""
    if grid_type.startswith(("regular_", "reduced_", "sh", "mercator")):
        return None
    is_wind = base in ("u", "v") or re.search(r"(?i)\b[uv]\b.*component", title)
    if not is_wind:
        return None
    return "1" if _is_flagged_along_the_grid(message) else "0"


def _is_flagged_along_the_grid(message: Message) -> bool:
    """Return whether a message's flags say that components are relative to its grid."""
    return bool((message.get("resolutionAndComponentFlags") or 0) & _ALONG_THE_GRID)
