"""What a field's product definition and local section say beyond its parameter, level, times and member."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from virtualref.formats.grib import quantities
from virtualref.formats.grib.levels import scaled, spelled
from virtualref.formats.grib.library import Message
from virtualref.formats.grib.quantities import Derivation, derivations_of
from virtualref.formats.grib.roles import ByteRole, HeaderPart

NUMBERED = {"constituentType": "species", "aerosolType": "aerosol", "percentileValue": "percentile"}
_DERIVED = {0: "ensmean", 2: "ensstd", 4: "ensspread"}  # code table 4.7
_LIMITS = {0: ("lt", "Lower"), 1: ("gt", "Upper"), 2: ("in", "Lower", "Upper"), 3: ("gt", "Lower"), 4: ("lt", "Upper")}
# perturbations, in code table 4.6 and in NCEP's extension of edition 1
_NEGATIVE = 2
_POSITIVE = 3

# Code table 4.3.
_OF_ONE_SERIES = (None, 0, 1, 2, 4, 14, 255)  # analyses, forecasts and nowcasts
_PROBABILITY = 5
_FORECAST_ERROR = 6
_ANALYSIS_ERROR = 7
_PROCESS_WORDS = {10: "weighted", 11: "biascorrected", 12: "postprocessed", 13: "postprocessed", 17: "regression"}
# Whole feeds are of these, and have the usual names.
_UNNAMED_PROCESSES = {_PROBABILITY: "probability forecast", 8: "observation", 16: "retrieval"}
# A template with one of these says which product of a probability forecast the field is.
_KEYS_OF_DISTRIBUTIONS = ("probabilityType", "percentileValue", "quantileValue", "derivedForecast")

# Code table 1.4.
_DATA_OF_ONE_SERIES = (0, 1, 2, 3, 4, 5, 9, 10, 255)  # analyses and forecasts, also experimental or by machine learning
_EVENT_PROBABILITY = 8
_EXPERIMENTAL_AT_NCEP = (7, 192)  # the centre, and its code

FIRST_LOCAL_CODE = 192  # in the code tables of edition 2 that have one octet
_FIRST_LOCAL_SPECIES = 32768
_AEROSOLS = range(60000, 63000)  # the WMO's own, amid the local numbers of code tables 4.230 and 4.233
_FIRST_LOCAL_TEMPLATE = 32768

# ECMWF's local section says what kind of product a field is, and in edition 1 nothing else does.
_TYPE_WORDS = {"em": "ensmean", "es": "ensstd"}
_TYPES_OF_ONE_SERIES = ("an", "fc", "cf", "pf", "fg", "ia", "oi", "3v", "4v", "unknown", "0")
MONTHLY_TYPES = ("fcmean", "hcmean")
_is_unnamed_type = re.compile("ob|im|ssd|[0-9]+").fullmatch
# The streams of a model's own output, for the atmosphere and for waves. Others have monthly means, say.
_STREAMS_OF_ONE_SERIES = (
    *("oper", "scda", "dcda", "lwda", "enda", "elda", "enfo", "eefo", "enfh", "eefh", "mmsf", "seas", "unknown", "0"),
    *("wave", "scwv", "dcwv", "lwwv", "ewda", "ewla", "waef", "weef", "enwh", "weeh", "wasf"),
)
_STREAMS_OF_MEANS = (
    *("moda", "mnth", "edmo", "edmm", "mdfa", "msmm", "mmsa", "msda", "smma", "clmn"),
    *("wamd", "wamo", "ewmo", "ewmm", "swmm"),
)

_NUMBERS_IN_EDITION_1 = ("iterationNumber", "componentIndex")  # in some local sections, these are the label `number`
_is_padding = re.compile("(?i).*padding.*|.*local.*(Number|Length)").fullmatch  # or what heads bytes without keys
_NCEP_MEMBERS = {1: "control", _NEGATIVE: "negative_member", _POSITIVE: "member"}
_NCEP_WHOLE_FIELD = {"productIdentifier": b"\1", "spatialSmoothingOfProduct": b"\xff"}


@dataclass
class Product:
    words: list[str] = field(default_factory=list)  # for the name
    qualifiers: list[str] = field(default_factory=list)  # what else tells it from other fields of that name
    attrs: dict[str, Any] = field(default_factory=dict)
    derivations: list[Derivation] = field(default_factory=list)
    mean: str = ""  # the word for a mean over time that only the local section tells of
    has_local_codes: bool = False  # which mean something else at each centre
    local_bytes: list[bytes] = field(default_factory=list)  # those that count, and that ecCodes has no keys for
    spellings: dict[str, str] = field(default_factory=dict)  # for a word, the one that all spellings of it share


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:6]


def product_of(message: Message, parts: Sequence[HeaderPart]) -> Product:
    """Account for each part that counts: in a word where there is one for it, and otherwise in a digest."""
    # In a local section, zeros stand for keys that are not in use.
    counted = [part for part in parts if part.role is ByteRole.PRODUCT and (any(part.data) or not part.is_local)]
    product = Product()
    product.attrs = {f"GRIB_{part.key}": value for part in counted if (value := message.get(part.key)) is not None}
    template = {part.key: part.data for part in counted if not part.is_local}
    local = {part.key: part.data for part in counted if part.is_local}
    if message.get("edition") == 2:
        _add_process(message, product, template)
        _add_kind_of_data(message, product, template)
        _add_derivations(message, product, template)
        _add_words(message, product, template)
        _add_rest(product, template, _in_lowest_terms(message, template))
        product.has_local_codes = _has_local_codes(message, product)
    keys = {part.key for part in parts}
    if "marsType" in keys or "thisMarsType" in keys:
        _add_mars_labels(message, product, "mars" if "marsType" in keys else "thisMars")
    _add_ncep_member(product, local)
    for key in _NUMBERS_IN_EDITION_1:
        if key in local and message.get("edition") == 1 and message.get("number") == message.get(key):
            del local[key]
    _add_rest(product, local, local)
    if "typeOfEnsembleForecast" in keys and message.get("typeOfEnsembleForecast") == _NEGATIVE:
        product.words.append("negative")  # it has the number of its positive twin
    for part in parts:
        if part.role is not ByteRole.QUALIFIER or not (data := part.data.rstrip(b"\0")):
            continue
        if part.is_local and _is_padding(part.key):
            product.local_bytes.append(data)
        else:
            product.qualifiers.append(f"{part.key}={data.hex()}")
    return product


def _has_local_codes(message: Message, product: Product) -> bool:
    keys = ("typeOfGeneratingProcess", "derivedForecast", "typeOfStatisticalProcessing", "statisticalProcess")
    if any(FIRST_LOCAL_CODE <= (message.get(key) or 0) < 255 for key in (*keys, "probabilityType")):
        return True
    if product.attrs.get("GRIB_typeOfProcessedData", 0) >= FIRST_LOCAL_CODE:
        return True
    species = message.get("constituentType") or message.get("aerosolType") or 0
    if species >= _FIRST_LOCAL_SPECIES and species not in _AEROSOLS:
        return True
    return bool(message.get("productDefinitionTemplateNumber") >= _FIRST_LOCAL_TEMPLATE)


def _add_process(message: Message, product: Product, template: dict[str, bytes]) -> None:
    process = message.get("typeOfGeneratingProcess")
    if process in _OF_ONE_SERIES or (process == _PROBABILITY and "probabilityType" in template):
        return
    if process in _UNNAMED_PROCESSES:
        product.qualifiers.append(_UNNAMED_PROCESSES[process])
        product.attrs["GRIB_typeOfGeneratingProcess"] = process
    elif process in _PROCESS_WORDS:
        product.words.append(_PROCESS_WORDS[process])
        product.attrs["GRIB_typeOfGeneratingProcess"] = process
    elif process in (_FORECAST_ERROR, _ANALYSIS_ERROR):
        product.words.append("error")
        if process == _FORECAST_ERROR:
            product.qualifiers.append("of a forecast")
    else:
        product.words.append(f"process{process}")


def _add_kind_of_data(message: Message, product: Product, template: dict[str, bytes]) -> None:
    """Tell observations and probabilities from forecasts. Whole feeds are of these, so no word says it."""
    code = message.get("typeOfProcessedData")
    if code in _DATA_OF_ONE_SERIES or (message.get("centre"), code) == _EXPERIMENTAL_AT_NCEP:
        return
    if code == _EVENT_PROBABILITY and _is_of_a_distribution(template):
        return
    product.qualifiers.append(f"processed data {code}")
    product.attrs["GRIB_typeOfProcessedData"] = code


def _is_of_a_distribution(template: dict[str, bytes]) -> bool:
    return any(key in template for key in _KEYS_OF_DISTRIBUTIONS)


def _add_derivations(message: Message, product: Product, template: dict[str, bytes]) -> None:
    process = message.get("typeOfGeneratingProcess")
    product.derivations += derivations_of(quantities.OF_PROCESSES, process)
    if "statisticalProcess" in template:
        product.derivations += derivations_of(quantities.OF_STATISTICS, message.get("statisticalProcess"))
    if "derivedForecast" in template:
        product.derivations += derivations_of(quantities.OF_ENSEMBLES, message.get("derivedForecast"))
    is_marked = process == _PROBABILITY or product.attrs.get("GRIB_typeOfProcessedData") == _EVENT_PROBABILITY
    if "probabilityType" in template or (is_marked and not _is_of_a_distribution(template)):
        product.derivations.append(quantities.PROBABILITY)


def _add_words(message: Message, product: Product, template: dict[str, bytes]) -> None:
    """Add the words for a species, a percentile, an ensemble product and a threshold, and remove their keys."""
    for key, word in NUMBERED.items():
        if template.pop(key, None):
            product.words.append(f"{word}{message.get(key)}")
    if template.pop("derivedForecast", None):
        code = message.get("derivedForecast")
        product.words.append(_DERIVED.get(code, f"derived{code}"))
    if "probabilityType" not in template:
        return
    if (kind := message.get("probabilityType")) in _LIMITS:
        word, *sides = _LIMITS[kind]
        limits = [spelled(scaled(message, f"{side}Limit") or Decimal(0)) for side in sides]
        product.words.append("_".join([f"prob_{word}", *limits]))
        for key in [key for key in template if key.endswith(("LowerLimit", "UpperLimit", "probabilityType"))]:
            del template[key]
    elif (category := message.get("forecastProbabilityNumber")) is not None:
        template["forecastProbabilityNumber"] = category.to_bytes(max(1, (category.bit_length() + 7) // 8))


def _in_lowest_terms(message: Message, template: dict[str, bytes]) -> dict[str, bytes]:
    """Return the keys with each scaled number in one spelling, so that 550 nm equals 0.55 micrometres."""
    lowest = dict(template)
    for key in template:
        subject = key.removeprefix("scaledValueOf")
        if f"scaleFactorOf{subject}" in template and (number := scaled(message, subject)):
            lowest[key] = spelled(number).encode()
            lowest[f"scaleFactorOf{subject}"] = b" "
    return lowest


def _add_rest(product: Product, rest: dict[str, bytes], in_lowest_terms: dict[str, bytes]) -> None:
    if rest:
        word = digest(rest.values())
        product.words.append(word)
        product.spellings[word] = digest(in_lowest_terms.values())
        product.qualifiers.extend(rest)  # since other keys can hold the same bytes


def _add_mars_labels(message: Message, product: Product, prefix: str) -> None:
    stream = message.get(f"{prefix}Stream", str)
    if stream not in _STREAMS_OF_ONE_SERIES:
        product.qualifiers.append(f"stream {stream}")
        product.attrs["GRIB_marsStream"] = stream
    kind = message.get(f"{prefix}Type", str)
    if not product.words:
        product.mean = _word_for_a_mean(stream, kind)
    if kind in _TYPES_OF_ONE_SERIES or _settle_type_with_template(product, kind):
        return
    if not product.derivations:
        product.derivations += derivations_of(quantities.OF_MARS_TYPES, kind)
    if kind in _TYPE_WORDS and "GRIB_derivedForecast" not in product.attrs:
        product.words.append(_TYPE_WORDS[kind])
    elif product.words or kind in MONTHLY_TYPES or _is_unnamed_type(kind):
        product.qualifiers.append(f"type {kind}")
        product.attrs["GRIB_marsType"] = kind
    else:
        product.words.append(re.sub(r"\W", "_", kind))


def _settle_type_with_template(product: Product, kind: str) -> bool:
    """Make a type mean the same in both editions, and tell whether the template says all that the type does."""
    if kind == "ep":
        return "GRIB_probabilityType" in product.attrs
    word = _DERIVED.get(product.attrs.get("GRIB_derivedForecast", -1))
    if kind == "es" and word == "ensmean":  # ecCodes leaves this default when it converts a field from edition 1
        product.words[product.words.index(word)] = "ensstd"
        product.derivations.append(quantities.DEVIATION)
        product.attrs["GRIB_marsType"] = kind
        return True
    if kind == "es" and word == "ensspread":  # this is how ECMWF writes it in edition 2
        product.spellings[word] = "ensstd"
        return True
    return word is not None and word == _TYPE_WORDS.get(kind)


def _word_for_a_mean(stream: str, kind: str) -> str:
    if stream not in _STREAMS_OF_MEANS:
        return kind if kind in MONTHLY_TYPES else ""
    # The monthly means of seasonal forecasts have both such a stream and such a type, and the usual names.
    return stream if kind in _TYPES_OF_ONE_SERIES else ""


def _add_ncep_member(product: Product, local: dict[str, bytes]) -> None:
    """Add a word for a member in NCEP's extension of edition 1, which ecCodes gives no number, and remove its keys."""
    word = _NCEP_MEMBERS.get(int.from_bytes(local.get("type", b"")))
    if word is None:
        return
    del local["type"]
    product.words.append(f"{word}{int.from_bytes(local.pop('identificationNumber', b''))}")
    for key, usual in _NCEP_WHOLE_FIELD.items():
        if local.get(key) == usual:
            del local[key]
