"""The variable that a field belongs to. Its name depends on that field alone.

It is cfgrib's name, and then whatever tells the field from others of that name: its level, its statistic, its species.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from virtualref.formats.grib.levels import DIMENSIONS, Level, level_of, scaled, spelled
from virtualref.formats.grib.library import Message

# These have their bare names on pressure levels. All others have theirs at the surface.
_is_upper_air = re.compile(
    "absv|cc|ciwc|clwc|clwmr|crwc|cswc|d|dpt|gh|grle|icmr|o3|o3mr|papt|pres|pt|pv|q|r|rwmr|snmr|strf|t|u|v|vo|vp|w|wz|z"
).fullmatch
_is_of_a_column = re.compile("cwat|pwat|refc|tcc|tcw|tcwv|tco3|tozne").fullmatch  # and so bare for the whole atmosphere
_COLUMNS = ("atmosphere", "atmosphereSingleLayer", "entireAtmosphere")
# Names that say their statistic, whatever ecCodes' tables do.
_SAYS = {"accum": "^(acpcp|cp|lsp|ncpcp|sf|tp)$", "max": "^mx|^max|max$", "min": "^mn|^min|min$"}
_STATISTICS = ("avg", "accum", "max", "min", "diff", "rms", "sd", "cov", "diffinv", "ratio")  # code table 4.10
_EXTREMES = (2, 3)  # ecCodes names some of these by their window, as in mx2t6
_ANY_WINDOW, _ANY_LEVEL = 7, 54321  # by which it names none
_PLAIN_PROCESSES = (0, 1, 2, 4, 5, 8, 10, 11, 12, 13, 14, 16, 17, 255)  # of table 4.3: not an error, a bias or the like
_NCEP = 7  # in the table of centres
SPECTRA = ("directionNumber", "frequencyNumber")
RESERVED = frozenset(["time", "step", "valid_time", "number", "latitude", "longitude", "x", "y", "values", *DIMENSIONS])

# Keys of edition 2's section 4 that are dealt with here, that vary within a variable, or that mean nothing to it.
_is_known = re.compile(
    "section4Length|numberOfSection|NV|pv|productDefinitionTemplateNumber|parameter(Category|Number)|.*Process"
    "|generatingProcessIdentifier|.*DataCutoff|.*FixedSurface|typeOfEnsembleForecast|perturbationNumber"
    "|numberOfForecastsInEnsemble|forecastTime|.*(TimeRanges?|TimeIncrement|ForecastTime|TimeInterval)|timeIncrement"
    "|typeOfStatisticalProcessing|.*OfModelVersion|nlev|.*VGrid.*|.*[fF]orecastProbabilit.*|.*Wave(Direction|Freq).*"
    "|wave(Direction|Frequency)Number|(number|.*Inc)OfForecastsInTime.*|(year|month|day|hour|minute|second)OfForecast.*"
).fullmatch
_WORDS = {"constituentType": "species", "aerosolType": "aerosol", "percentileValue": "percentile"}
_DERIVED = {0: "ensmean", 2: "ensstd", 4: "ensspread"}  # code table 4.7
# ECMWF's local section says what kind of product a field is, and in edition 1 nothing else does.
_PRODUCTS = {"em": "ensmean", "es": "ensstd"}
_is_plain_product = re.compile("an|fc|cf|pf|fg|ia|oi|3v|4v|ob|im|ssd|fcmean|hcmean|unknown|[0-9]+").fullmatch
_WITH_BOTH_ENDS = range(2, 8)  # of edition 1's code table 5. The others are statistics of several forecasts
_LIMITS = {0: ("lt", "Lower"), 1: ("gt", "Upper"), 2: ("in", "Lower", "Upper"), 3: ("gt", "Lower"), 4: ("lt", "Upper")}
_VERTICAL = ("pv", "uuidOfVGrid")
_SPECTRAL = ("scaledDirections", "scaledFrequencies", "scaledValuesOfWaveDirections", "scaledValuesOfWaveFrequencies")


class Kind(NamedTuple):
    """What fields have in common that differ only in their times and their member."""

    name: str
    key: str  # the file's codes, which decide the name
    positions: Mapping[str, float]  # by dimension: its level, and its place in a spectrum
    attrs: Mapping[str, Any]
    definition: str  # what else its values depend on
    has_window: bool
    has_buckets: bool  # whether it is an accumulation of NCEP, which sends a total and a bucket for each step


def kind_of(message: Message, offsets: Mapping[str, int], header: bytes) -> Kind:
    """It changes `message`. `offsets` are those of its keys."""
    edition, level = message.get("edition"), level_of(message)
    statistic, codes = _statistic(message)
    if edition == 2 and level.is_one_of_many:
        message.set("scaledValueOfFirstFixedSurface", _ANY_LEVEL)
    numbers = ("discipline", "parameterCategory", "parameterNumber") if edition == 2 else ("table2Version",)
    parameter = "_".join(str(message.get(key)) for key in (*numbers, *["indicatorOfParameter"] * (edition == 1)))
    base = _base_name(message)
    attrs = _attributes(message) if base else {"long_name": f"GRIB {edition} parameter {parameter}"}
    attrs |= {"GRIB_typeOfLevel": level.type, "GRIB_stepType": message.get("stepType", str) or "instant"}
    attrs |= {"GRIB_level": " ".join(f"{value.normalize():f}" for value in level.values)} if level.values else {}
    others = list(_others(message, offsets, header, attrs)) if edition == 2 else []
    product = message.get("marsType", str) if "marsType" in offsets else None
    if not (others or product is None or _is_plain_product(product)):
        others = [_PRODUCTS.get(product, re.sub(r"\W", "_", product))]
    positions = {} if level.position is None else {level.type: level.position}
    positions |= {key: number for key in SPECTRA if (number := message.get(key)) is not None}
    definition = _definition(message, level, base, attrs["long_name"])
    words = [base or f"param_{parameter}"]
    words += [] if _says_level(message, base, level) else [level.suffix]
    words += [statistic] if statistic and not _says_statistic(message, base, statistic) else []
    said = [f"{word}{message.get(key)}" for key, word in _WORDS.items() if _is_renamed(message, base, key, 254)]
    name = "_".join([*words, *(word for word in others if word not in said)])
    place = level.type if level.position is not None else "_".join(map(spelled, level.values))
    key = "/".join([str(edition), str(message.get("centre")), parameter, level.codes, place, codes, *others])
    has_window = bool(statistic) and (edition == 2 or message.get("timeRangeIndicator") in _WITH_BOTH_ENDS)
    has_buckets = statistic == "accum" and message.get("centre") == _NCEP
    name = f"{name}_field" if name in RESERVED else name
    return Kind(name, key, positions, attrs, definition, has_window, has_buckets)


def _base_name(message: Message) -> str:
    """Empty for a parameter that ecCodes does not know."""
    name = message.get("cfVarName", str) or ""
    return "" if name in ("unknown", "~") else re.sub(r"\W", "_", name)


def _attributes(message: Message) -> dict[str, Any]:
    keys = {"long_name": "name", "units": "units", "standard_name": "cfName"}
    attrs = {name: text for name, key in keys.items() if (text := message.get(key, str)) not in (None, "unknown", "~")}
    return {"long_name": "", **attrs, "GRIB_paramId": message.get("paramId")}


def _statistic(message: Message) -> tuple[str, str]:
    """As a word, and as the file's codes. Both are empty for an instant. The window is then made irrelevant."""
    if message.get("edition") == 1:
        word, code = message.get("stepType", str) or "unknown", message.get("timeRangeIndicator")
        return ("", "") if word == "instant" else (f"stat{code}" if word == "unknown" else word, str(code))
    if (found := message.array("typeOfStatisticalProcessing", int)) is None:
        return "", ""
    codes = found.tolist()
    words = [_STATISTICS[code] if code < len(_STATISTICS) else f"stat{code}" for code in codes]
    if len(codes) == 1 and codes[0] in _EXTREMES:
        codes += [message.get("lengthOfTimeRange"), message.get("indicatorOfUnitForTimeRange")]
    elif len(codes) == 1:
        message.set("lengthOfTimeRange", _ANY_WINDOW)
    return "_".join(words), ".".join(map(str, codes))


def _is_renamed(message: Message, base: str, key: str, value: int) -> bool:
    """Whether ecCodes' name for the field depends on a key, as t2m does on its height."""
    if not base or (own := message.array(key, int)) is None or len(own) > 1:
        return False
    message.set(key, value)
    other = _base_name(message)
    message.set(key, int(own[0]))
    return other != base


def _says_level(message: Message, base: str, level: Level) -> bool:
    if _is_upper_air(base):
        return level.type == "isobaricInhPa" and level.position is not None
    if level.type in ("surface", "meanSea") or (_is_of_a_column(base) and level.type in _COLUMNS):
        return True
    if message.get("edition") == 1:
        key = "bottomLevel" if len(level.values) == 2 else "level" if level.values else ""
        return bool(key) and _is_renamed(message, base, key, 211)
    if level.values:
        return _is_renamed(message, base, "scaledValueOfFirstFixedSurface", _ANY_LEVEL)
    return _is_renamed(message, base, "typeOfFirstFixedSurface", 104)


def _says_statistic(message: Message, base: str, statistic: str) -> bool:
    if re.search(_SAYS.get(statistic, "(?!)"), base):
        return True
    if message.get("edition") == 2:
        return _is_renamed(message, base, "typeOfStatisticalProcessing", 254)
    if message.get("centre") == 98 and statistic in ("accum", "max", "min"):  # ECMWF has other parameters for these
        return True
    return _is_renamed(message, base, "timeRangeIndicator", 0)


def _others(message: Message, offsets: Mapping[str, int], header: bytes, attrs: dict[str, Any]) -> Iterator[str]:
    """Words for all else that section 4 says, known to us or not. Each key is added to `attrs`."""
    first = offsets["section4Length"]
    ends = dict(zip(offsets, [*list(offsets.values())[1:], len(header)], strict=True))
    keys = [key for key, at in offsets.items() if first <= at < len(header) and not _is_known(key)]
    attrs |= {f"GRIB_{key}": value for key in keys if (value := message.get(key)) is not None}
    if (process := message.get("typeOfGeneratingProcess")) not in (None, *_PLAIN_PROCESSES):
        yield "error" if process in (6, 7) else f"process{process}"
    yield from (f"{word}{message.get(key)}" for key, word in _WORDS.items() if key in keys)
    if "derivedForecast" in keys:
        yield _DERIVED.get(code := message.get("derivedForecast"), f"derived{code}")
    rest = [key for key in keys if key not in (*_WORDS, "derivedForecast")]
    if "probabilityType" in keys:
        attrs["long_name"] = f"Probability: {attrs['long_name']}"
        attrs.pop("standard_name", None)
        if attrs.get("units", "%") != "%":  # they are those of the limits. Centres give percent, or fractions
            attrs["GRIB_units"] = attrs.pop("units")
        if (kind := message.get("probabilityType")) in _LIMITS:
            word, *limits = _LIMITS[kind]
            yield "_".join([f"prob_{word}", *(spelled(scaled(message, f"{one}Limit") or Decimal(0)) for one in limits)])
            rest = [key for key in rest if not key.endswith(("Limit", "probabilityType"))]
        else:  # one of several categories
            rest += [key for key in offsets if key == "forecastProbabilityNumber"]
    if rest:
        yield hashlib.sha256(b"".join(header[offsets[key] : ends[key]] for key in rest)).hexdigest()[:6]


def _definition(message: Message, level: Level, base: str, title: str) -> str:
    """Level 60 of one model is not level 60 of the next, and a wind along a map's axes is not one along the globe's."""
    keys = (*(_VERTICAL if level.type.startswith(("hybrid", "generalVertical")) else ()), *_SPECTRAL)
    found = {key: message.get(key, str) if "uuid" in key else message.array(key, float) for key in keys}
    digests = {
        key: value if isinstance(value, str) else hashlib.sha256(value.astype("<f4").tobytes()).hexdigest()[:8]
        for key, value in found.items()
        if value is not None
    }
    is_turned = not (message.get("gridType", str) or "").startswith(("regular_", "reduced_", "sh", "mercator"))
    if is_turned and (base in ("u", "v") or re.search(r"(?i)\b[uv]\b.*component", title)):
        digests["uvRelativeToGrid"] = "1" if (message.get("resolutionAndComponentFlags") or 0) & 8 else "0"
    if (product := message.get("marsType", str)) in ("fcmean", "hcmean"):  # monthly means, marked as instants
        digests["marsType"] = product
    return " ".join(f"{key}={text}" for key, text in digests.items())
