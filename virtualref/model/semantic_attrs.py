"""The attributes that say what a variable's numbers stand for, beyond its units and its encoding."""

from collections.abc import Container, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from virtualref.model.crs import cf_parameters, is_readable_crs, is_same_crs
from virtualref.model.grid_definitions import is_same_definition
from virtualref.model.layout import PACKING, has_time_units
from virtualref.model.quantity import QUANTITY_ATTRS, attr_means_the_same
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
_FIGURE = ("earth_radius", "semi_major_axis", "semi_minor_axis", "inverse_flattening")
# Other ways to state a projection, CF's and those of GDAL, ESRI and PROJ. Producers add and omit them freely.
_WHOLE_CRS = ("crs_wkt", "spatial_ref", "esri_pe_string", "epsg_code", "EPSG_code", "epsg")
_PROJ_TEXTS = ("proj4", "proj4_params", "proj4_string", "proj4string", "proj4text")  # these may leave out the datum
_DATUM_NAMES = ("horizontal_datum_name", "geoid_name", "geopotential_datum_name")
DESCRIPTIONS = (*_WHOLE_CRS, *_PROJ_TEXTS, *_DATUM_NAMES)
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
_PROJECTION = (*PARAMETERS, *DESCRIPTIONS, CRS)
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


def meaning_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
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
    if DEFINITION in one and DEFINITION in other:  # first, since no setting reconciles it
        definitions = (one[DEFINITION], other[DEFINITION])
        if not (is_same(*definitions) or is_same_definition(*map(str, definitions))):
            yield DEFINITION
    for name in QUANTITY_ATTRS:
        if name in one and name in other and not attr_means_the_same(name, one[name], other[name]):
            yield name
    flags = FLAGS if _flags(one) != _flags(other) else ()
    for names in (flags, (ENUM,), (QUANTITY,), (UNDETECT,)):
        if _has_any(one, names) and _has_any(other, names):
            yield from (name for name in names if not is_same(one.get(name), other.get(name)))
    if _has_any(one, _PROJECTION) and _has_any(other, _PROJECTION):
        yield from _projection_differences(one, other)


def _projection_differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """Return the names at which two grid mappings differ, unless they are two spellings of one CRS."""
    has_parameters = _has_any(one, PARAMETERS) and _has_any(other, PARAMETERS)
    parameters = _differing_parameters(one, other) if has_parameters else []
    shared = [CRS] if CRS in one and CRS in other else [name for name in DESCRIPTIONS if name in one and name in other]
    descriptions = [name for name in shared if not _is_same_description(name, one[name], other[name])]
    is_whole_crs_shared = any(name in shared for name in (CRS, *_WHOLE_CRS))
    own_crs = _crs_text(one)
    other_crs = _crs_text(other)
    if own_crs and other_crs and (parameters or descriptions or not is_whole_crs_shared):
        if is_same_crs(own_crs, other_crs):
            if _restates(one, own_crs) and _restates(other, other_crs):
                return [name for name in descriptions if name not in _DATUM_NAMES]
        elif not is_whole_crs_shared and is_readable_crs(own_crs) and is_readable_crs(other_crs):
            descriptions += [name for name in _WHOLE_CRS if name in one]
    if shared or has_parameters:
        return [*parameters, *descriptions]
    if _are_same_in_other_terms(one, other) or _are_same_in_other_terms(other, one):
        return []
    return [name for name in _PROJECTION if name in one]


def _is_same_description(name: str, one: Any, other: Any) -> bool:
    if is_same(one, other):
        return True
    return name in (*_WHOLE_CRS, *_PROJ_TEXTS) and is_same_crs(_as_text(one), _as_text(other))


def _as_text(value: Any) -> str:
    return " ".join(map(str, np.ravel(value)))


def _crs_text(attrs: Mapping[str, Any], names: tuple[str, ...] = _WHOLE_CRS) -> str:
    return next((_as_text(attrs[name]) for name in names if name in attrs), "")


def _restates(attrs: Mapping[str, Any], crs: str) -> bool:
    """Tell whether a grid mapping's parameters and names of datums, if it has any, only repeat a CRS."""
    implied = cf_parameters(crs)
    stated = [name for name in (*PARAMETERS, *_DATUM_NAMES) if name in attrs]
    return all(is_same(attrs[name], implied.get(name)) for name in stated)


def _are_same_in_other_terms(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Tell whether the first grid mapping's text for its CRS says just what the second says in another way."""
    own_crs = _crs_text(one, (*_WHOLE_CRS, *_PROJ_TEXTS))
    other_crs = _crs_text(other, (*_WHOLE_CRS, *_PROJ_TEXTS))
    if other_crs:
        return is_same_crs(own_crs, other_crs)
    implied = cf_parameters(own_crs)
    return "grid_mapping_name" in implied and not _differing_parameters(implied, other)


def _differing_parameters(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    names = [name for name in PARAMETERS if not _is_same_parameter(name, one.get(name), other.get(name))]
    figure = _figure_of_earth(one)
    if figure and figure == _figure_of_earth(other):
        return [name for name in names if name not in _FIGURE]
    return names


def _is_same_parameter(name: str, one: Any, other: Any) -> bool:
    values = [0 if value is None and name in _ZERO_BY_DEFAULT else value for value in (one, other)]
    if is_same(*values):
        return True
    first, second = (np.ravel(value) for value in values)
    if first.dtype.kind not in "iuf" or second.dtype.kind not in "iuf":
        return False
    if name == "standard_parallel":  # a cone is the same whichever of its parallels comes first
        return is_same(np.unique(first), np.unique(second))
    return "longitude" in name and first.size == second.size == 1 and bool(abs(abs(first - second) - 360) < 1e-9)


def _figure_of_earth(attrs: Mapping[str, Any]) -> list[float] | None:
    """Return the two semi-axes to the millimetre, or None unless the parameters give them in one consistent way."""
    try:
        stated = {name: float(np.ravel(attrs[name])[0]) for name in _FIGURE if name in attrs}
    except (IndexError, TypeError, ValueError):
        return None
    majors = [stated[name] for name in ("earth_radius", "semi_major_axis") if name in stated]
    minors = [stated[name] for name in ("earth_radius", "semi_minor_axis") if name in stated]
    if majors and "inverse_flattening" in stated:
        flattening = 1 / stated["inverse_flattening"] if stated["inverse_flattening"] else 0
        minors.append(majors[0] * (1 - flattening))
    if not (majors and minors) or np.ptp(majors) > 1e-3 or np.ptp(minors) > 1e-3:
        return None
    return [round(majors[0], 3), round(minors[0], 3)]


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
    return isinstance(one, str | int | np.number) and type(one) is type(other) and bool(one == other)


def format_attr(value: Any, most: int = 60) -> str:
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
    first = np.ravel(np.array(one, object))
    second = np.ravel(np.array(other, object))
    if all(isinstance(item, int | float | np.number) for item in (*first, *second)):
        return len(first) == len(second) and not differ(np.ravel(one), np.ravel(other)).any()
    return _words(one) == _words(other)
