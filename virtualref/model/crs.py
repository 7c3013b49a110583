"""Whether two spellings of a coordinate reference system mean the same one.

pyproj is imported only for texts that differ. Where it is absent, or cannot read one, such texts stay different.
"""

import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyproj import CRS

# PROJ also looks up bare names, and takes the nearest match. So only these forms are given to it.
_IS_DEFINITION = re.compile(r"\s*(\w+\s*\[|\{|\+?(proj|init)=|\+\w+=|\w+:|\d+\s*$)").match
_IS_UNKNOWN = re.compile(r"(?i)(D_)?(unknown|not.?specified|unnamed|user.?defined|$)").match
_COMPASS = ("east", "west", "north", "south", "up", "down")


def is_same_crs(one: str, other: str) -> bool:
    """Tell whether two texts, each WKT, PROJ text or an EPSG code, are shown to be the same CRS.

    The method, its parameters, the datums, the units and the directions of the axes count, in the vertical part too.
    Titles, codes and the order of the axes do not.
    """
    return one == other or _are_equivalent(one, other)


def is_readable_crs(text: str) -> bool:
    """Tell whether pyproj is there and can read a text as a CRS."""
    return _parse(text) is not None


@lru_cache(maxsize=256)
def cf_parameters(crs: str) -> Mapping[str, Any]:
    """Return the attributes of a CF grid mapping that pyproj gives a CRS, or none if it cannot."""
    parsed = _parse(crs)
    if parsed is None:
        return {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # pyproj warns of what CF cannot say, which the WKT keeps
            return parsed.to_cf()
    except KeyError:  # a method lacks one of the parameters that CF gives it
        return {}


@lru_cache(maxsize=256)
def _parse(text: str) -> "CRS | None":
    if not _IS_DEFINITION(text):
        return None
    try:
        import pyproj
    except ImportError:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # for the old spelling "+init=epsg:4326"
            return pyproj.CRS.from_user_input(f"EPSG:{text.strip()}" if text.strip().isdigit() else text.strip())
    except pyproj.exceptions.CRSError:
        return None


@lru_cache(maxsize=1024)
def _are_equivalent(one: str, other: str) -> bool:
    first = _parse(one)
    second = _parse(other)
    if first is None or second is None:
        return False
    # PROJ takes an unknown datum for any other on the same ellipsoid, though that shows nothing.
    if _has_unknown_datum(first) != _has_unknown_datum(second):
        return False
    return first.equals(second, ignore_axis_order=True) or _normalised(first).equals(_normalised(second))


def _has_unknown_datum(crs: "CRS") -> bool:
    datum = crs.geodetic_crs.datum if crs.geodetic_crs else None
    return datum is not None and _IS_UNKNOWN(datum.name) is not None


def _normalised(crs: "CRS") -> "CRS":
    """Return a CRS without the freedoms of spelling that PROJ's own comparison takes for differences."""
    return type(crs).from_json_dict(_normalised_node(crs.to_json_dict(), keeps_shift=_has_unknown_datum(crs)))


def _normalised_node(node: Any, *, keeps_shift: bool) -> Any:
    """Normalise a part of a CRS in PROJJSON. A shift to WGS 84 matters only where it is all that defines a datum."""
    if isinstance(node, list):
        return [_normalised_node(item, keeps_shift=keeps_shift) for item in node]
    if not isinstance(node, dict):
        return node
    if "source_crs" in node and "transformation" in node and not keeps_shift:
        return _normalised_node(node["source_crs"], keeps_shift=keeps_shift)
    node = {key: _normalised_node(value, keeps_shift=keeps_shift) for key, value in node.items()}
    if "axis" in node and all(axis["direction"] in _COMPASS for axis in node["axis"]):
        node["axis"] = sorted(node["axis"], key=_place_of_axis)
    if node.get("unit") == "degree" and node.get("name", "").startswith("Longitude") and "value" in node:
        node["value"] %= 360
    if "ellipsoid" in node and _IS_UNKNOWN(node.get("name", "")):
        node["name"] = "unknown"
    return node


def _place_of_axis(axis: Mapping[str, Any]) -> tuple[int, str]:
    """Put the easting first. Round a pole both axes have one direction, and only their names tell them apart."""
    return _COMPASS.index(axis["direction"]), axis.get("name", "").lower()
