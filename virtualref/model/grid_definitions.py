"""Deciding whether two definitions of a GRIB variable agree, although they describe its grid in different ways.

A definition is the text of the DEFINITION attribute. It may end in a name for the bytes that define the grid, and then
in the grid's projection or in PLACED. A grid that has only the name has no coordinates, so nothing but the name can
show that it is the same as another grid.
"""

import math
import re

PLACED = "on a map"  # ends the definition of a grid that has coordinates but no projection
_PARTS = re.compile(
    rf"(?P<rest>.*?) ?(?P<name>grid \w+_[0-9a-f]{{6}})? ?(?P<place>\+proj=\w+( \+\w+=-?[\d.]+)*|{PLACED})?", re.DOTALL
)
_PRECISION = 1.001e-3  # of the angles in GRIB edition 1, in degrees


def is_same_definition(first: str, second: str) -> bool:
    """Return whether two definitions agree, apart from what a comparison of the grids' coordinates will settle.

    >>> is_same_definition("+proj=lcc +lon_0=-95 +lat_1=30 +lat_2=60", "+proj=lcc +lon_0=265 +lat_1=60 +lat_2=30")
    True
    >>> is_same_definition("grid albers_5x4_3f09c1", "grid albers_5x4_77ab02 on a map")
    False
    """
    first_parts = _PARTS.fullmatch(first)
    second_parts = _PARTS.fullmatch(second)
    if first_parts is None or second_parts is None or first_parts["rest"] != second_parts["rest"]:
        return False
    is_known_only_by_name = any(parts["name"] and not parts["place"] for parts in (first_parts, second_parts))
    if is_known_only_by_name:
        return first_parts["name"] == second_parts["name"]
    return _is_same_projection(first_parts["place"] or PLACED, second_parts["place"] or PLACED)


def _is_same_projection(first: str, second: str) -> bool:
    """Return whether two PROJ texts have the same method, and the same parameters as far as GRIB can state them."""
    if first.split()[0] != second.split()[0]:
        return False
    first_values = _parse_parameters(first)
    second_values = _parse_parameters(second)
    if first_values.keys() != second_values.keys():
        return False
    return all(_is_near(name, value, second_values[name]) for name, value in first_values.items())


def _parse_parameters(projection: str) -> dict[str, float]:
    """Return the parameters in the PROJ text from ecCodes, without the variations that move no point of a grid."""
    parameters = {name: float(value) for name, value in re.findall(r"\+(\w+)=(-?\d+\.?\d*)", projection)}
    if "lat_1" in parameters and "lat_2" in parameters:
        parameters["lat_1"], parameters["lat_2"] = sorted([parameters["lat_1"], parameters["lat_2"]])
        parameters.pop("lat_0", None)  # it is only the origin of y, and edition 1 has none
    if "lat_ts" in parameters:
        parameters["lat_ts"] = abs(parameters["lat_ts"])
    return parameters


def _is_near(name: str, first: float, second: float) -> bool:
    """Return whether two values of the named parameter are equal within the precision of GRIB edition 1."""
    difference = first - second
    if name == "lon_0":
        difference = math.remainder(difference, 360)
    return abs(difference) <= _PRECISION
