"""Deciding whether two texts describe the same coordinate reference system (CRS).

pyproj is imported only for texts that differ. If it is not installed, or cannot read a text, the texts count as
different.
"""

import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyproj import CRS

# PROJ also looks up bare names, and takes the nearest match. So it is given only text that begins like a definition.
_DEFINITION_START = re.compile(r"\s*(\w+\s*\[|\{|\+?(proj|init)=|\+\w+=|\w+:|\d+\s*$)")
_UNKNOWN_NAME = re.compile(r"(?i)(D_)?(unknown|not.?specified|unnamed|user.?defined|$)")
_DIRECTIONS = ("east", "west", "north", "south", "up", "down")


def is_same_crs(first: str, second: str) -> bool:
    """Return whether two texts can be shown to describe the same CRS. Each is WKT, PROJ text or an EPSG code.

    The method, its parameters, the datums, the units and the directions of the axes count, in the vertical part too.
    Titles, codes and the order of the axes do not.
    """
    return first == second or _are_equivalent(first, second)


def is_readable_crs(text: str) -> bool:
    """Return whether pyproj is installed and can read a text as a CRS."""
    return _parse_crs(text) is not None


@lru_cache(maxsize=256)
def cf_parameters(crs: str) -> Mapping[str, Any]:
    """Return the attributes of the CF grid mapping for a CRS. The result is empty if pyproj cannot work them out."""
    parsed = _parse_crs(crs)
    if parsed is None:
        return {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # pyproj warns of what CF cannot express, which the WKT keeps
            return parsed.to_cf()
    except KeyError:  # the CRS is missing one of the parameters that CF has for its method
        return {}


@lru_cache(maxsize=256)
def _parse_crs(text: str) -> "CRS | None":
    """Parse a CRS with pyproj. Return None if the text is not a CRS, or if pyproj is not installed."""
    if not _DEFINITION_START.match(text):
        return None
    try:
        import pyproj
    except ImportError:
        return None
    definition = text.strip()
    if definition.isdigit():
        definition = f"EPSG:{definition}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # for the old form "+init=epsg:4326"
            return pyproj.CRS.from_user_input(definition)
    except pyproj.exceptions.CRSError:
        return None


@lru_cache(maxsize=1024)
def _are_equivalent(first_text: str, second_text: str) -> bool:
    """Return whether pyproj can read both texts, and finds that they describe the same CRS."""
    first = _parse_crs(first_text)
    second = _parse_crs(second_text)
    if first is None or second is None:
        return False
    # PROJ takes an unknown datum to equal any other datum on the same ellipsoid, though nothing shows that it does.
    if _has_unknown_datum(first) != _has_unknown_datum(second):
        return False
    return first.equals(second, ignore_axis_order=True) or _normalise(first).equals(_normalise(second))


def _has_unknown_datum(crs: "CRS") -> bool:
    """Return whether a CRS has a datum whose name is empty or a placeholder, such as "unknown"."""
    datum = crs.geodetic_crs.datum if crs.geodetic_crs else None
    return datum is not None and _UNKNOWN_NAME.match(datum.name) is not None


def _normalise(crs: "CRS") -> "CRS":
    """Rewrite a CRS in a standard form, because PROJ takes some mere differences of notation for real ones."""
    document = _normalise_node(crs.to_json_dict(), keeps_shift=_has_unknown_datum(crs))
    return type(crs).from_json_dict(document)


def _normalise_node(node: Any, *, keeps_shift: bool) -> Any:
    """Return one part of a CRS in PROJJSON, rewritten in a standard form.

    A shift to WGS 84 is removed unless `keeps_shift` is set. It matters only where nothing else defines the datum.
    """
    if isinstance(node, list):
        return [_normalise_node(item, keeps_shift=keeps_shift) for item in node]
    if not isinstance(node, dict):
        return node
    if "source_crs" in node and "transformation" in node and not keeps_shift:
        return _normalise_node(node["source_crs"], keeps_shift=keeps_shift)
    node = {key: _normalise_node(value, keeps_shift=keeps_shift) for key, value in node.items()}
    if "axis" in node and all(axis["direction"] in _DIRECTIONS for axis in node["axis"]):
        node["axis"] = sorted(node["axis"], key=_axis_sort_key)
    if node.get("unit") == "degree" and node.get("name", "").startswith("Longitude") and "value" in node:
        node["value"] %= 360
    if "ellipsoid" in node and _UNKNOWN_NAME.match(node.get("name", "")):
        node["name"] = "unknown"
    return node


def _axis_sort_key(axis: Mapping[str, Any]) -> tuple[int, str]:
    """Return a key that sorts the easting first. Around a pole both axes have one direction, so their names decide."""
    return _DIRECTIONS.index(axis["direction"]), axis.get("name", "").lower()
