"""Whether two definitions of a GRIB variable agree, though they spell its grid in two ways.

A definition may end in a name for the bytes that define the grid, and then in the grid's projection or in `PLACED`.
A grid that has only the name has no coordinates, so nothing else can show that it is the same as another.
"""

import math
import re

PLACED = "on a map"
_PARTS = re.compile(
    rf"(?P<rest>.*?) ?(?P<name>grid \w+_[0-9a-f]{{6}})? ?(?P<place>\+proj=\w+( \+\w+=-?[\d.]+)*|{PLACED})?", re.DOTALL
)
_PRECISION = 1.001e-3  # of edition 1's angles, in degrees


def is_same_definition(one: str, other: str) -> bool:
    """Tell whether two definitions differ at most in what a comparison of the grids' coordinates settles.

    >>> is_same_definition("+proj=lcc +lon_0=-95 +lat_1=30 +lat_2=60", "+proj=lcc +lon_0=265 +lat_1=60 +lat_2=30")
    True
    >>> is_same_definition("grid albers_5x4_3f09c1", "grid albers_5x4_77ab02 on a map")
    False
    """
    first = _PARTS.fullmatch(one)
    second = _PARTS.fullmatch(other)
    if not (first and second) or first["rest"] != second["rest"]:
        return False
    if any(parts["name"] and not parts["place"] for parts in (first, second)):
        return first["name"] == second["name"]
    return _is_same_projection(first["place"] or PLACED, second["place"] or PLACED)


def _is_same_projection(one: str, other: str) -> bool:
    if one.split()[0] != other.split()[0]:
        return False
    first = _parameters(one)
    second = _parameters(other)
    return first.keys() == second.keys() and all(_is_near(name, first[name], second[name]) for name in first)


def _parameters(projection: str) -> dict[str, float]:
    """Return the parameters of ecCodes' PROJ text, without the freedoms that move no point of a grid."""
    parameters = {name: float(value) for name, value in re.findall(r"\+(\w+)=(-?\d+\.?\d*)", projection)}
    if "lat_1" in parameters and "lat_2" in parameters:
        parameters["lat_1"], parameters["lat_2"] = sorted([parameters["lat_1"], parameters["lat_2"]])
        parameters.pop("lat_0", None)  # it is only the origin of y, and edition 1 has none
    if "lat_ts" in parameters:
        parameters["lat_ts"] = abs(parameters["lat_ts"])
    return parameters


def _is_near(name: str, one: float, other: float) -> bool:
    gap = math.remainder(one - other, 360) if name == "lon_0" else one - other
    return abs(gap) <= _PRECISION
