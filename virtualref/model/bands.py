"""The names and the units of a TIFF's bands, as attributes, and what several files have in common in them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from virtualref.model.layout import has_time_units
from virtualref.model.semantic_attrs import DEFINITION

# Version 1 of the format applied no masks and no sidecars, and passed over the items that GDAL keeps from netCDF.
FIRST_TIFF_FORMAT = "tiff/1"
PLAIN_NAME = "band_data"
# The key of an image in a catalog that began with version 1. There every image is `band_data(band, y, x)`.
PLAIN_KEY = "tiff bands"
NAME = "long_name"
_ONE_UNIT = "one unit for all bands"
_BY_BAND = "units by band: "
_MOST_NAMES = 4  # that are listed

_MONTH = r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
_MONTH += r"|nov(?:ember)?|dec(?:ember)?"
_DATE = re.compile(rf"(?i)[0-9]{{4,}}(?:[-/:.T ][0-9]+)*|(?<![a-z])(?:{_MONTH})(?![a-z])")
_NUMBER = re.compile(r"[0-9]+")
_UNLESS_A_CODE = re.compile(r"(?i)(?<![a-z0-9])[0-9]+|[0-9]{3,}")  # spares the short number in a code such as B04
WILDCARD = "…"
# Metadata that tells a reader how to unpack the numbers, and that GDAL does not apply.
_is_packing_item = re.compile(r"(?i)(tag_)?(scale(_factor)?|(add_)?offset|_FillValue|missing_value|nodata)").fullmatch


def definition_of(units: Sequence[str]) -> str:
    """Return the `DEFINITION` of an image whose bands have these units."""
    return f"{_BY_BAND}{tuple(units)}" if len(set(units)) > 1 else _ONE_UNIT


def is_image(attrs: Mapping[str, Any]) -> bool:
    """Tell whether these are the attributes of a TIFF's pixels."""
    definition = attrs.get(DEFINITION)
    return isinstance(definition, str) and definition.startswith((_ONE_UNIT, _BY_BAND))


def per_image_attrs(attrs: Mapping[str, Any]) -> list[str]:
    """Return the names of an image's attributes that would mislead about the pixels of a file that has others."""
    return [name for name in attrs if name == NAME or _is_packing_item(name)]


def unit_attrs(unit: str) -> dict[str, str]:
    """Return the attribute for a unit. One of dates gets a prefix, since rioxarray does not decode pixels as dates."""
    if not unit:
        return {}
    attrs = {"units": unit}
    return {"tag_units": unit} if has_time_units(attrs) else attrs


def name_pattern(attrs: Mapping[str, Any]) -> str | None:
    """Return an image's name without what changes from scene to scene, or None for any other variable.

    >>> image = {DEFINITION: _ONE_UNIT}
    >>> [name_pattern(image | {NAME: name}) for name in ("NDVI 2024-01-31T06:00", "B04_5_Jan_2024", "650 nm")]
    ['NDVI …', 'B04_…_…_…', '650 nm']
    """
    return _without_dates(str(attrs.get(NAME, ""))) if is_image(attrs) else None


@lru_cache(maxsize=256)
def _without_dates(name: str) -> str:
    """Replace dates and serial numbers. A name's only number stays if it is short, as it may be a band's."""
    pattern = _DATE.sub(WILDCARD, name)
    if pattern == name and len(_NUMBER.findall(name)) < 2:
        return name
    return _UNLESS_A_CODE.sub(WILDCARD, pattern)


def format_differing_names(patterns: Sequence[str]) -> str:
    """Return the name of an image whose files have several names."""
    names = [repr(pattern) if pattern else "none" for pattern in patterns[:_MOST_NAMES]]
    if len(patterns) > _MOST_NAMES:
        names.append(f"and {len(patterns) - _MOST_NAMES} more")
    return f"differs between files: {', '.join(names)}"
