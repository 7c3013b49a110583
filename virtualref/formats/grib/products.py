"""What a field's product definition and local section say beyond its parameter, level, times and member.

Examples are a chemical species, a percentile, the threshold of a probability, or the mean of an ensemble. The words and
qualifiers that are made here go into stored keys, so they must not change.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from virtualref.formats.grib import quantities
from virtualref.formats.grib.levels import format_number, read_scaled
from virtualref.formats.grib.library import Message
from virtualref.formats.grib.quantities import Derivation, derivations_of
from virtualref.formats.grib.roles import ByteRole, HeaderPart

# The keys whose value goes into a name after a word, as in "percentile90".
NUMBERED = {"constituentType": "species", "aerosolType": "aerosol", "percentileValue": "percentile"}
_ENSEMBLE_WORDS = {0: "ensmean", 2: "ensstd", 4: "ensspread"}  # code table 4.7
# For each type of probability in code table 4.9, its word and the limits that it uses.
_LIMITS = {0: ("lt", "Lower"), 1: ("gt", "Upper"), 2: ("in", "Lower", "Upper"), 3: ("gt", "Lower"), 4: ("lt", "Upper")}
# The signs of a perturbation, in code table 4.6 and in NCEP's extension of edition 1.
_NEGATIVE = 2
_POSITIVE = 3

# Code table 4.3.
_OF_ONE_SERIES = (None, 0, 1, 2, 4, 14, 255)  # analyses, forecasts and nowcasts
_PROBABILITY = 5
_FORECAST_ERROR = 6
_ANALYSIS_ERROR = 7
_PROCESS_WORDS = {10: "weighted", 11: "biascorrected", 12: "postprocessed", 13: "postprocessed", 17: "regression"}
# Whole feeds come from these processes, so their fields keep the usual names.
_UNNAMED_PROCESSES = {_PROBABILITY: "probability forecast", 8: "observation", 16: "retrieval"}
# A template with one of these says which product of a probability forecast the field is.
_KEYS_OF_DISTRIBUTIONS = ("probabilityType", "percentileValue", "quantileValue", "derivedForecast")

# Code table 1.4.
_DATA_OF_ONE_SERIES = (0, 1, 2, 3, 4, 5, 9, 10, 255)  # analyses and forecasts, also experimental or by machine learning
_EVENT_PROBABILITY = 8
_EXPERIMENTAL_AT_NCEP = (7, 192)  # the centre, and its code

FIRST_LOCAL_CODE = 192  # in the code tables of edition 2 that have one octet
_KEYS_WITH_LOCAL_CODES = (
    "typeOfGeneratingProcess",
    "derivedForecast",
    "typeOfStatisticalProcessing",
    "statisticalProcess",
    "probabilityType",
)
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
_is_padding = re.compile("(?i).*padding.*|.*local.*(Number|Length)").fullmatch  # or a key before keyless bytes
_NCEP_MEMBERS = {1: "control", _NEGATIVE: "negative_member", _POSITIVE: "member"}
_NCEP_WHOLE_FIELD = {"productIdentifier": b"\1", "spatialSmoothingOfProduct": b"\xff"}


@dataclass
class Product:
    """What a field's product definition and local section add to its name, key and attributes.

    Attributes
    ----------
    words
        The words to append to the name.
    qualifiers
        Phrases for whatever else distinguishes the field from others of that name.
    attrs
        The attributes to add to the variable.
    derivations
        The operations that make the field a different quantity from its parameter.
    mean
        The word for a mean over time that only the local section mentions, or "".
    has_local_codes
        Whether the field uses codes that mean something else at each centre.
    local_bytes
        The bytes of the local section that distinguish the field, and that ecCodes has no keys for.
    canonical_words
        For each word that depends on how the file encodes something, the word that all encodings of it share.
    """

    words: list[str] = field(default_factory=list)
    qualifiers: list[str] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    derivations: list[Derivation] = field(default_factory=list)
    mean: str = ""
    has_local_codes: bool = False
    local_bytes: list[bytes] = field(default_factory=list)
    canonical_words: dict[str, str] = field(default_factory=dict)


def digest(parts: Iterable[bytes]) -> str:
    """Return a digest of some byte strings as six hexadecimal digits, which is short enough for a name."""
    return hashlib.sha256(b"".join(parts)).hexdigest()[:6]


def product_of(message: Message, parts: Sequence[HeaderPart]) -> Product:
    """Return what the parts of a field's header add to its name, key and attributes.

    Every part that distinguishes fields is accounted for: by a word if there is one for it, and otherwise by a digest.
    """
    # In a local section, zeros stand for keys that are not in use.
    used_parts = [part for part in parts if part.role is ByteRole.PRODUCT and (any(part.data) or not part.is_local)]
    product = Product()
    for part in used_parts:
        value = message.get(part.key)
        if value is not None:
            product.attrs[f"GRIB_{part.key}"] = value

    # Keys are removed from these two dicts as they get words of their own. The rest go into a digest.
    template = {part.key: part.data for part in used_parts if not part.is_local}
    local = {part.key: part.data for part in used_parts if part.is_local}
    if message.get("edition") == 2:
        _add_process(message, product, template)
        _add_kind_of_data(message, product, template)
        _add_derivations(message, product, template)
        _add_template_words(message, product, template)
        _add_probability_word(message, product, template)
        _add_digest_word(product, template, _normalise_scaled_numbers(message, template))
        product.has_local_codes = _has_local_codes(message, product)

    keys = {part.key for part in parts}
    if "marsType" in keys:
        _add_mars_labels(message, product, "mars")
    elif "thisMarsType" in keys:
        _add_mars_labels(message, product, "thisMars")
    _add_ncep_member(product, local)
    for key in _NUMBERS_IN_EDITION_1:
        if key in local and message.get("edition") == 1 and message.get("number") == message.get(key):
            del local[key]
    _add_digest_word(product, local, local)
    if "typeOfEnsembleForecast" in keys and message.get("typeOfEnsembleForecast") == _NEGATIVE:
        product.words.append("negative")  # it has the same member number as the positive perturbation
    _add_qualifier_parts(product, parts)
    return product


def _add_qualifier_parts(product: Product, parts: Sequence[HeaderPart]) -> None:
    """Add the parts of a header that distinguish a field without showing in its name, unless they are all zeros."""
    for part in parts:
        data = part.data.rstrip(b"\0")
        if part.role is not ByteRole.QUALIFIER or not data:
            continue
        if part.is_local and _is_padding(part.key):
            product.local_bytes.append(data)
        else:
            product.qualifiers.append(f"{part.key}={data.hex()}")


def _has_local_codes(message: Message, product: Product) -> bool:
    """Return whether a field of edition 2 uses a code or a template from a range that each centre defines itself."""
    if any(FIRST_LOCAL_CODE <= (message.get(key) or 0) < 255 for key in _KEYS_WITH_LOCAL_CODES):
        return True
    if product.attrs.get("GRIB_typeOfProcessedData", 0) >= FIRST_LOCAL_CODE:
        return True
    species = message.get("constituentType") or message.get("aerosolType") or 0
    if species >= _FIRST_LOCAL_SPECIES and species not in _AEROSOLS:
        return True
    return bool(message.get("productDefinitionTemplateNumber") >= _FIRST_LOCAL_TEMPLATE)


def _add_process(message: Message, product: Product, template: dict[str, bytes]) -> None:
    """Add a word or a qualifier for the generating process, unless it is an ordinary analysis or forecast."""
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
    """Add a qualifier that distinguishes observations and probabilities from forecasts.

    Whole feeds consist of such data, so the name gets no word for it.
    """
    code = message.get("typeOfProcessedData")
    if code in _DATA_OF_ONE_SERIES or (message.get("centre"), code) == _EXPERIMENTAL_AT_NCEP:
        return
    if code == _EVENT_PROBABILITY and _describes_distribution(template):
        return
    product.qualifiers.append(f"processed data {code}")
    product.attrs["GRIB_typeOfProcessedData"] = code


def _describes_distribution(template: dict[str, bytes]) -> bool:
    """Return whether a template has a key that says which product of a probability forecast the field is."""
    return any(key in template for key in _KEYS_OF_DISTRIBUTIONS)


def _add_derivations(message: Message, product: Product, template: dict[str, bytes]) -> None:
    """Add the derivations that follow from the generating process and from the keys of the product template."""
    process = message.get("typeOfGeneratingProcess")
    product.derivations += derivations_of(quantities.OF_PROCESSES, process)
    if "statisticalProcess" in template:
        product.derivations += derivations_of(quantities.OF_STATISTICS, message.get("statisticalProcess"))
    if "derivedForecast" in template:
        product.derivations += derivations_of(quantities.OF_ENSEMBLES, message.get("derivedForecast"))
    is_marked = process == _PROBABILITY or product.attrs.get("GRIB_typeOfProcessedData") == _EVENT_PROBABILITY
    if "probabilityType" in template or (is_marked and not _describes_distribution(template)):
        product.derivations.append(quantities.PROBABILITY)


def _add_template_words(message: Message, product: Product, template: dict[str, bytes]) -> None:
    """Add the words for a species, a percentile and an ensemble product, and remove their keys from `template`."""
    for key, word in NUMBERED.items():
        if template.pop(key, None):
            product.words.append(f"{word}{message.get(key)}")
    if template.pop("derivedForecast", None):
        code = message.get("derivedForecast")
        product.words.append(_ENSEMBLE_WORDS.get(code, f"derived{code}"))


def _add_probability_word(message: Message, product: Product, template: dict[str, bytes]) -> None:
    """Add a word for the thresholds of a probability, such as "prob_gt_10", and remove their keys from `template`.

    A probability without thresholds has its category added to `template` instead.
    """
    if "probabilityType" not in template:
        return
    probability_type = message.get("probabilityType")
    if probability_type in _LIMITS:
        word, *sides = _LIMITS[probability_type]
        limits = [format_number(read_scaled(message, f"{side}Limit") or Decimal(0)) for side in sides]
        product.words.append("_".join([f"prob_{word}", *limits]))
        for key in list(template):
            if key.endswith(("LowerLimit", "UpperLimit", "probabilityType")):
                del template[key]
        return
    category = message.get("forecastProbabilityNumber")
    if category is not None:
        size = max(1, (category.bit_length() + 7) // 8)
        template["forecastProbabilityNumber"] = category.to_bytes(size)


def _normalise_scaled_numbers(message: Message, template: dict[str, bytes]) -> dict[str, bytes]:
    """Return a copy of `template` with each scaled number in one form, so that 550 nm equals 0.55 micrometres."""
    normalised = dict(template)
    for key in template:
        subject = key.removeprefix("scaledValueOf")
        if f"scaleFactorOf{subject}" not in template:
            continue
        if number := read_scaled(message, subject):
            normalised[key] = format_number(number).encode()
            normalised[f"scaleFactorOf{subject}"] = b" "
    return normalised


def _add_digest_word(product: Product, rest: dict[str, bytes], normalised: dict[str, bytes]) -> None:
    """Add one word that is a digest of the `rest` of the keys, which have no words of their own.

    `normalised` has the same keys in a form that does not depend on how the file scales its numbers.
    """
    if rest:
        word = digest(rest.values())
        product.words.append(word)
        product.canonical_words[word] = digest(normalised.values())
        product.qualifiers.extend(rest)  # the names matter too, because other keys can hold the same bytes


def _add_mars_labels(message: Message, product: Product, prefix: str) -> None:
    """Add what the stream and the type in ECMWF's local section say, unless they are those of ordinary model output.

    `prefix` is the start of the names of those two keys: "mars" or "thisMars".
    """
    stream = message.get(f"{prefix}Stream", str)
    if stream not in _STREAMS_OF_ONE_SERIES:
        product.qualifiers.append(f"stream {stream}")
        product.attrs["GRIB_marsStream"] = stream
    mars_type = message.get(f"{prefix}Type", str)
    if not product.words:
        product.mean = _choose_word_for_mean(stream, mars_type)
    if mars_type in _TYPES_OF_ONE_SERIES or _reconcile_type_with_template(product, mars_type):
        return
    if not product.derivations:
        product.derivations += derivations_of(quantities.OF_MARS_TYPES, mars_type)
    if mars_type in _TYPE_WORDS and "GRIB_derivedForecast" not in product.attrs:
        product.words.append(_TYPE_WORDS[mars_type])
    elif product.words or mars_type in MONTHLY_TYPES or _is_unnamed_type(mars_type):
        product.qualifiers.append(f"type {mars_type}")
        product.attrs["GRIB_marsType"] = mars_type
    else:
        product.words.append(re.sub(r"\W", "_", mars_type))


def _reconcile_type_with_template(product: Product, mars_type: str) -> bool:
    """Adjust the product so that ECMWF's type of field means the same in both editions.

    Return whether the product template already says everything that the type does.
    """
    if mars_type == "ep":
        return "GRIB_probabilityType" in product.attrs
    word = _ENSEMBLE_WORDS.get(product.attrs.get("GRIB_derivedForecast", -1))
    if mars_type == "es" and word == "ensmean":  # ecCodes leaves this default when it converts a field from edition 1
        product.words[product.words.index(word)] = "ensstd"
        product.derivations.append(quantities.DEVIATION)
        product.attrs["GRIB_marsType"] = mars_type
        return True
    if mars_type == "es" and word == "ensspread":  # this is how ECMWF writes it in edition 2
        product.canonical_words[word] = "ensstd"
        return True
    return word is not None and word == _TYPE_WORDS.get(mars_type)


def _choose_word_for_mean(stream: str, mars_type: str) -> str:
    """Return the word for a mean over time that ECMWF's stream or type implies, or "" if the name needs none."""
    if stream not in _STREAMS_OF_MEANS:
        return mars_type if mars_type in MONTHLY_TYPES else ""
    # The monthly means of seasonal forecasts have both such a stream and such a type, and the usual names.
    return stream if mars_type in _TYPES_OF_ONE_SERIES else ""


def _add_ncep_member(product: Product, local: dict[str, bytes]) -> None:
    """Add a word for an ensemble member in NCEP's extension of edition 1, and remove its keys from `local`.

    ecCodes gives such members no number.
    """
    word = _NCEP_MEMBERS.get(int.from_bytes(local.get("type", b"")))
    if word is None:
        return
    del local["type"]
    number = int.from_bytes(local.pop("identificationNumber", b""))
    product.words.append(f"{word}{number}")
    for key, usual in _NCEP_WHOLE_FIELD.items():
        if local.get(key) == usual:
            del local[key]
