"""The attributes that say what a variable's numbers stand for, beyond its units and its encoding."""

from collections.abc import Container, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from virtualref.model.layout import PACKING, has_time_units
from virtualref.model.quantity import QUANTITY_ATTRS, says_the_same
from virtualref.model.values import differ

FLAGS = ("flag_meanings", "flag_values", "flag_masks")
# The parameters of a grid mapping, from appendix F of the CF conventions. One that is absent has a default.
PARAMETERS = (
    *("grid_mapping_name", "azimuth_of_central_line", "earth_radius", "false_easting", "false_northing"),
    *("fixed_angle_axis", "grid_north_pole_latitude", "grid_north_pole_longitude", "indexing_scheme"),
    *("inverse_flattening", "latitude_of_projection_origin", "longitude_of_central_meridian"),
    *("longitude_of_prime_meridian", "longitude_of_projection_origin", "north_pole_grid_longitude"),
    *("perspective_point_height", "refinement_level", "scale_factor_at_central_meridian"),
    *("scale_factor_at_projection_origin", "semi_major_axis", "semi_minor_axis", "standard_parallel"),
    *("straight_vertical_longitude_from_pole", "sweep_angle_axis", "towgs84"),
)
_ZERO_BY_DEFAULT = ("false_easting", "false_northing", "longitude_of_prime_meridian", "north_pole_grid_longitude")
# Other ways to state a projection, CF's and those of GDAL, ESRI and PROJ. Producers add and omit them freely.
DESCRIPTIONS = (
    *("crs_wkt", "spatial_ref", "esri_pe_string", "epsg_code", "EPSG_code", "epsg"),
    *("proj4", "proj4_params", "proj4_string", "proj4string", "proj4text"),
    *("horizontal_datum_name", "geoid_name", "geopotential_datum_name"),
)
QUANTITY = "odim_quantity"  # in ODIM, where each dataset is named "data", this says what it holds
UNDETECT = "odim_undetect"  # the stored number that means "no echo", where that is not masked
ODIM_UNITS = {
    **dict.fromkeys(("DBZH", "DBZV"), "dBZ"),
    **dict.fromkeys(("VRAD", "VRADH", "VRADV", "WRAD", "WRADH", "WRADV"), "m s-1"),
    "ZDR": "dB",
    "RATE": "mm h-1",
    "ACRR": "mm",
}
# Text in which a format says what else a variable's values depend on. Files that differ in it are not combined.
DEFINITION = "virtualref_definition"
CRS = "virtualref_crs"  # a format's one spelling of a projection. Where both files have it, it overrules DESCRIPTIONS
MEANING = (*FLAGS, *PARAMETERS, *DESCRIPTIONS, "grid_mapping", QUANTITY, UNDETECT, DEFINITION, CRS)
ROUNDING = "virtualref_rounding"  # of a coordinate that a format computes: labels that lie closer are one label
ENUM = "enum members"  # not an attribute, but compared like one
VALID = ("valid_range", "valid_min", "valid_max")  # in the units of the stored values, before any unpacking
TRANSFORM = "GeoTransform"
BY_POSITION = (TRANSFORM, "gcps", "rpcs")  # of a grid mapping: they place each pixel by its row and its column
PER_FILE = (*VALID, *BY_POSITION)  # each holds for its own file, so it is shown only while all files agree
ORIGINALS = "virtualref_originals"  # carries `DecodedType.originals` among a scan's attributes, and is never shown
# Every attribute that decodes a variable's values, says what they mean, or ties it to another variable.
ACTED_ON = (
    *(*PACKING, "_Encoding", "dtype", "units", "calendar", *VALID),
    *(*MEANING, *QUANTITY_ATTRS, "coordinates", "bounds", "climatology"),
)


def meaning_in(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: attrs[name] for name in MEANING if name in attrs}


def without(names: Container[str], attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if name not in names}


def enum_members(dtype: np.dtype) -> list[str]:
    """As "name=code", also for the fields of a record."""
    if dtype.names:
        return [f"{field}.{member}" for field in dtype.names for member in enum_members(dtype[field])]
    members = dtype.base.metadata.get("enum", {}) if dtype.base.metadata else {}
    return [f"{name}={code}" for name, code in sorted(members.items(), key=lambda member: member[1])]


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[str]:
    """The names at which two meanings contradict each other. As with units, to say nothing contradicts nothing."""
    for name in QUANTITY_ATTRS:
        if name in one and name in other and not says_the_same(name, one[name], other[name]):
            yield name
    flags = FLAGS if _flags(one) != _flags(other) else ()
    for names in (flags, (ENUM,), (QUANTITY,), (UNDETECT,), (DEFINITION,), PARAMETERS):
        if _has_any(one, names) and _has_any(other, names):
            for name in names:
                default = 0 if name in _ZERO_BY_DEFAULT else None
                if not is_same(one.get(name, default), other.get(name, default)):
                    yield name
    shared = [name for name in DESCRIPTIONS if name in one and name in other]
    shared = [CRS] if CRS in one and CRS in other else shared
    yield from (name for name in shared if not is_same(one[name], other[name]))
    projection = (*PARAMETERS, *DESCRIPTIONS)
    is_comparable = shared or (_has_any(one, PARAMETERS) and _has_any(other, PARAMETERS))
    if not is_comparable and _has_any(other, projection):
        yield from (name for name in projection if name in one)


def differing_attrs(own: Mapping[str, Any], other: Mapping[str, Any], *, with_ranges: bool = False) -> list[str]:
    """The names at which two files' attributes differ, but for those that each file's values are decoded by.

    Those in `PER_FILE` count only `with_ranges`.
    """
    if own is other:
        return []
    names = [name for name in {**own, **other} if not _is_plainly_equal(own.get(name), other.get(name))]
    passed_over = (*PACKING, *(() if with_ranges else PER_FILE), "_Encoding", "dtype", "_ChunkSizes", ORIGINALS)
    passed_over += ("units", "calendar") if has_time_units(own) or has_time_units(other) or "dtype" in own else ()
    return [name for name in names if name not in passed_over and not is_same(own.get(name), other.get(name))]


def _is_plainly_equal(one: Any, other: Any) -> bool:
    return isinstance(one, str | np.number) and type(one) is type(other) and bool(one == other)


def shown_attr(value: Any, most: int = 60) -> str:
    text = "unset" if value is None else repr(value) if isinstance(value, str) else " ".join(str(value).split())
    return text if len(text) <= most else f"{text[:most]}..."


def _flags(attrs: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Each flag's meaning, value and mask, in an order that does not depend on the file's."""
    return sorted(zip_longest(*(_words(attrs.get(name, "")) for name in FLAGS), fillvalue=""))


def _words(value: Any) -> list[str]:
    return " ".join(map(str, np.ravel(np.array(value, object)))).replace(",", " ").split()


def _has_any(attrs: Mapping[str, Any], names: tuple[str, ...]) -> bool:
    return any(name in attrs for name in names)


def is_same(one: Any, other: Any) -> bool:
    """Whether two attributes say the same, whatever their types, their white space and their commas."""
    if one is None or other is None:
        return one is other
    first, second = np.ravel(np.array(one, object)), np.ravel(np.array(other, object))
    if all(isinstance(item, int | float | np.number) for item in (*first, *second)):
        return len(first) == len(second) and not differ(np.ravel(one), np.ravel(other)).any()
    return _words(one) == _words(other)
