"""What kind of field a header describes, and its own name, which depends on that field alone.

It is cfgrib's name, and then whatever tells the field from others of that name: its level, its statistic, its species.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from virtualref.formats.grib.keys import ALONG_THE_GRID, NO_LOCAL_BYTES, FieldKey
from virtualref.formats.grib.levels import DIMENSIONS, Level, spelled
from virtualref.formats.grib.library import Message, eccodes
from virtualref.formats.grib.makers import maker_of
from virtualref.formats.grib.products import FIRST_LOCAL_CODE, MONTHLY_TYPES, NUMBERED, digest, product_of
from virtualref.formats.grib.quantities import with_derivations
from virtualref.formats.grib.roles import ByteRole, HeaderPart
from virtualref.formats.grib.statistics import Statistic
from virtualref.formats.grib.vectors import as_component, has_components_along_the_grid, wind_definition

# These have their bare names on pressure levels. All others have theirs at the surface.
_is_upper_air = re.compile(
    "absv|cc|ciwc|clwc|clwmr|crwc|cswc|d|dpt|gh|grle|icmr|o3|o3mr|papt|pres|pt|pv|q|r|rwmr|snmr|strf|t|u|v|vo|vp|w|wz|z"
).fullmatch
_is_of_a_column = re.compile("cwat|pwat|refc|tcc|tcw|tcwv|tco3|tozne").fullmatch  # and so bare for the whole atmosphere
_COLUMNS = ("atmosphere", "atmosphereSingleLayer", "entireAtmosphere")
_is_of_the_sea = re.compile("(?i)sea|msl|wave|swell|ocean|current|ice|water temperature").search
# Names that say their statistic, whatever ecCodes' tables do.
_SAYS = {"accum": "^(acpcp|cp|lsp|ncpcp|sf|tp)$", "max": "^mx|^max|max$", "min": "^mn|^min|min$"}
_is_extreme = re.compile(r"(?i)maximum|minimum|gust").search
_is_layer_of_ecmwf_soil = re.compile("(stl|swvl)[1-4]").fullmatch
_DEPTH_OF_ECMWF_SOIL = 3  # in metres, rounded up
# by which ecCodes names none
_ANY_WINDOW = 7
_ANY_LEVEL = 54321
# of edition 1's code table 5
_BETWEEN = "2"
_ACCUMULATED = "4"
# in the table of centres
_NCEP = 7
_ECMWF = 98
_OCEAN = 10  # in the table of disciplines
_ECMWF_WAVES = 140  # a table of parameters in edition 1
_PARAMETER_IN_EDITION_1 = ("table2Version", "indicatorOfParameter")
_FIRST_LOCAL_CODE = {1: 128, 2: FIRST_LOCAL_CODE}  # by edition
SPECTRA = ("directionNumber", "frequencyNumber")
_RESERVED = frozenset(
    ["time", "step", "valid_time", "number", "latitude", "longitude", "x", "y", "values", "spatial_ref", *DIMENSIONS]
)
_VERTICAL = ("pv", "uuidOfVGrid")
_SPECTRAL = ("scaledDirections", "scaledFrequencies", "scaledValuesOfWaveDirections", "scaledValuesOfWaveFrequencies")


class FieldKind(NamedTuple):
    """What fields have in common that differ only in their times and their member."""

    key: FieldKey
    positions: Mapping[str, float]  # by dimension: its level, and its place in a spectrum
    attrs: Mapping[str, Any]
    definition: str  # what else its values depend on
    has_window: bool
    has_buckets: bool  # whether it is an accumulation of NCEP, which sends a total and a bucket for each step
    versions: tuple[HeaderPart, ...]  # where its headers have the date of the model


def kind_of(message: Message, parts: Sequence[HeaderPart], level: Level, statistic: Statistic) -> FieldKind:
    """Name and describe a field. This changes `message`."""
    edition = message.get("edition")
    centre = message.get("centre")
    product = product_of(message, parts)
    maker = maker_of(message, parts)
    if edition == 2 and statistic.word and not statistic.needs_length:
        message.set("lengthOfTimeRange", _ANY_WINDOW)
    if edition == 2 and level.is_one_of_many:
        message.set("scaledValueOfFirstFixedSurface", _ANY_LEVEL)
    keys = ("discipline", "parameterCategory", "parameterNumber") if edition == 2 else _PARAMETER_IN_EDITION_1
    numbers = [message.get(key) for key in keys]
    if None in numbers:  # nor would its level or its step be known
        raise ValueError(
            f"one of its fields has the product template {message.get('productDefinitionTemplateNumber')}, which "
            "ecCodes does not know. Give ecCodes the centre's definitions, or copy the other fields, as with grib_copy"
        )
    parameter = "_".join(map(str, numbers))
    if edition == 2:
        _respell_level(message, level)
    base = _base_name(message)
    attrs = _attributes(message) if base else {"long_name": f"GRIB {edition} parameter {parameter}"}
    attrs |= {"GRIB_typeOfLevel": level.type, "GRIB_stepType": message.get("stepType", str) or "instant"}
    if level.values:
        attrs["GRIB_level"] = " ".join(f"{value.normalize():f}" for value in level.values)
    attrs |= product.attrs
    title = attrs["long_name"]

    words = [base or f"param_{parameter}"]
    qualifiers = [*product.qualifiers, *statistic.sampling]
    if _says_level(message, base, level):
        qualifiers += _unsaid_of_level(message, base, title, level)
    else:
        words.append(level.suffix)
    derivations = product.derivations
    if statistic.word and not _says_statistic(message, base, statistic):
        words.append(statistic.word)
        derivations = [*statistic.derivations, *derivations]
    if product.mean and not statistic.word:
        words.append(product.mean)
    if edition == 1 and _is_ambiguous_in_edition_1(message, title, statistic):
        qualifiers.append(f"time range {statistic.codes}")
    said = [f"{word}{message.get(key)}" for key, word in NUMBERED.items() if _is_renamed(message, base, key, 254)]
    words += [word for word in product.words if word not in said]
    name = "_".join(words)
    if name in _RESERVED:
        name = f"{name}_field"

    definition = _definition(message, level, base, title)

    place = level.type if level.position is not None else "_".join(map(spelled, level.values))
    codes = [str(edition), str(centre), parameter, level.codes, place, statistic.codes, *product.words]
    if qualifiers:
        codes.append(digest([repr(qualifiers).encode()]))
    if level.lacks_its_bottom:
        codes.append(level.standard_suffix)
    # The codes must not depend on ecCodes' tables, and so on whether the field is known to be a component.
    orientation = ALONG_THE_GRID if has_components_along_the_grid(message) else ""
    if orientation and (component := as_component(message, base, attrs)):
        attrs = component
        if "uvRelativeToGrid" not in definition:
            qualifiers.append("along the grid")
    is_local_parameter = not base and max(numbers) >= _FIRST_LOCAL_CODE[edition]
    is_local = is_local_parameter or level.is_local or product.has_local_codes  # and so another thing at each centre
    spellings = {**product.spellings, level.suffix: _standard_suffix(level, base)}
    plain_words = [spellings.get(word, word) for word in words]
    described = repr([plain_words, title.casefold(), qualifiers, centre if is_local else None])
    meaning = hashlib.sha256(described.encode()).hexdigest()[:12]
    local = digest([repr(product.local_bytes).encode()]) if product.local_bytes else NO_LOCAL_BYTES
    key = FieldKey("/".join(codes) + orientation, _tables(message), name, meaning, local, maker)

    positions = {} if level.position is None else {level.type: level.position}
    positions |= {dim: number for dim in SPECTRA if (number := message.get(dim)) is not None}
    has_buckets = statistic.word == "accum" and centre == _NCEP
    versions = tuple(part for part in parts if part.role is ByteRole.VERSION)
    attrs = with_derivations(attrs, derivations)
    return FieldKind(key, positions, attrs, definition, statistic.has_window, has_buckets, versions)


def _standard_suffix(level: Level, base: str) -> str:
    """Spell a level in the units of edition 2. ecCodes leaves ECMWF's soil in centimetres when it converts a field."""
    if level.standard_suffix:
        return level.standard_suffix
    if _is_layer_of_ecmwf_soil(base) and max(level.values, default=0) > _DEPTH_OF_ECMWF_SOIL:
        return level._replace(values=tuple(value / 100 for value in level.values)).suffix
    return level.suffix


def _respell_level(message: Message, level: Level) -> None:
    """Write a level with as few decimals as it needs, since ecCodes knows t2m at 2 m but not at 200 cm."""
    if len(level.values) != 1:
        return
    (value,) = level.values
    decimals = max(0, -int(value.normalize().as_tuple().exponent))
    if value <= 0 or value.as_tuple().exponent == -decimals or value > _ANY_LEVEL:
        return
    if not _is_renamed(message, _base_name(message), "scaledValueOfFirstFixedSurface", _ANY_LEVEL):
        message.set("scaleFactorOfFirstFixedSurface", decimals)
        message.set("scaledValueOfFirstFixedSurface", int(value.scaleb(decimals)))


def _base_name(message: Message) -> str:
    """Return ecCodes' name for the parameter, or "" if it does not know it."""
    name = message.get("cfVarName", str) or ""
    return "" if name in ("unknown", "~") else re.sub(r"\W", "_", name)


def _attributes(message: Message) -> dict[str, Any]:
    keys = {"long_name": "name", "units": "units", "standard_name": "cfName"}
    attrs = {name: text for name, key in keys.items() if (text := message.get(key, str)) not in (None, "unknown", "~")}
    return {"long_name": "", **attrs, "GRIB_paramId": message.get("paramId")}


def _tables(message: Message) -> str:
    return digest([_library_version(), str(message.get("tablesVersion")).encode()])


@cache
def _library_version() -> bytes:
    return f"{eccodes().codes_get_api_version()} {eccodes().codes_definition_path()} ".encode()


def _is_renamed(message: Message, base: str, key: str, value: int) -> bool:
    """Tell whether ecCodes' name for the field depends on a key, as t2m does on its height."""
    if not base or (original := message.array(key, int)) is None or len(original) > 1:
        return False
    message.set(key, value)
    other = _base_name(message)
    message.set(key, int(original[0]))
    return other != base


def _says_level(message: Message, base: str, level: Level) -> bool:
    if _is_upper_air(base):
        return level.type == "isobaricInhPa" and level.position is not None
    if level.type in ("surface", "meanSea") or (_is_of_a_column(base) and level.type in _COLUMNS):
        return True
    is_layer = len(level.values) == 2
    if message.get("edition") == 1:
        keys = ["bottomLevel", "topLevel"] if is_layer else ["level"]
        return bool(level.values) and all(_is_renamed(message, base, key, 211) for key in keys)
    if not level.values:
        return _is_renamed(message, base, "typeOfFirstFixedSurface", 104)
    keys = ["scaledValueOfFirstFixedSurface"]
    if is_layer and level.values[1]:
        keys.append("scaledValueOfSecondFixedSurface")
    return all(_is_renamed(message, base, key, _ANY_LEVEL) for key in keys)


def _unsaid_of_level(message: Message, base: str, title: str, level: Level) -> list[str]:
    """Return what a name leaves open of its level, though it needs no word for it."""
    unsaid = []
    if level.stray_value:
        unsaid.append(f"level {level.stray_value}")
    if level.type == "meanSea" and not _is_of_the_sea(title):
        is_ocean = message.get("discipline") == _OCEAN or message.get("table2Version") == _ECMWF_WAVES
        if not is_ocean:  # there, the sea's level is the surface
            unsaid.append("at sea level")
    is_layer = level.codes.count(".") == 1 and not level.codes.endswith(".255")
    if is_layer and level.type not in _COLUMNS and not _is_renamed(message, base, "typeOfSecondFixedSurface", 104):
        unsaid.append(f"layer {level.codes}")
    return unsaid


def _says_statistic(message: Message, base: str, statistic: Statistic) -> bool:
    if re.search(_SAYS.get(statistic.word, "(?!)"), base):
        return True
    if message.get("edition") == 2:
        return _is_renamed(message, base, "typeOfStatisticalProcessing", 254)
    if message.get("centre") == _ECMWF:  # which has parameters of their own for totals and extremes
        if statistic.codes in (_BETWEEN, _ACCUMULATED):
            return True
        if statistic.word in ("max", "min") and _inherent_statistic(message) == statistic.word:
            return True
    return _is_renamed(message, base, "timeRangeIndicator", 0)


def _inherent_statistic(message: Message) -> str | None:
    """Return the statistic that a parameter of ECMWF's edition 1 is even where it is marked as an instant."""
    indicator = message.get("timeRangeIndicator")
    message.set("timeRangeIndicator", 0)
    statistic: str | None = message.get("stepTypeForConversion", str)
    message.set("timeRangeIndicator", indicator)
    return statistic


def _is_ambiguous_in_edition_1(message: Message, title: str, statistic: Statistic) -> bool:
    """Tell whether a field has the name of another of its parameter that has another time range indicator."""
    if statistic.codes not in (_BETWEEN, _ACCUMULATED) or _is_extreme(title):
        return False
    if message.get("centre") == _ECMWF:
        return _inherent_statistic(message) not in ("accum", "max", "min")
    return statistic.codes == _BETWEEN  # ecCodes calls that an accumulation too


def _definition(message: Message, level: Level, base: str, title: str) -> str:
    """Describe what else the values depend on. Level 60 of one model, say, is not level 60 of the next."""
    keys = (*(_VERTICAL if level.type.startswith(("hybrid", "generalVertical")) else ()), *_SPECTRAL)
    values = {key: message.get(key, str) if "uuid" in key else message.array(key, float) for key in keys}
    digests = {
        key: value if isinstance(value, str) else hashlib.sha256(value.astype("<f4").tobytes()).hexdigest()[:8]
        for key, value in values.items()
        if value is not None
    }
    if (flag := wind_definition(message, base, title)) is not None:
        digests["uvRelativeToGrid"] = flag
    if (product := message.get("marsType", str)) in MONTHLY_TYPES:  # these are marked as instants
        digests["marsType"] = product
    return " ".join(f"{key}={text}" for key, text in digests.items())
