"""Who made a field, and in which kind of run. That changes within a feed, so it counts only where two makers meet.

A maker is written as its traits, as in "centre=98,type=an,model=148", with the most lasting first.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from virtualref.formats.grib.library import Message
from virtualref.formats.grib.roles import ByteRole, HeaderPart

CENTRE = "centre"
_TRAITS = {
    "centre": CENTRE,
    "marsType": "type",
    "typeOfEnsembleForecast": "kind",
    "typeOfGeneratingProcess": "generation",
    "typeOfProcessedData": "data",
    "marsStream": "stream",
    "marsClass": "class",
    "experimentVersionNumber": "expver",
    "systemNumber": "system",
    "methodNumber": "method",
    "subCentre": "subcentre",
    "productionStatusOfProcessedData": "status",
    "generatingProcessIdentifier": "model",
    "backgroundProcess": "background",
}
_PLACES = {key: place for place, key in enumerate(_TRAITS)}
_TEXTS = ("marsType", "marsStream", "marsClass", "experimentVersionNumber")
# These values keep a variable's name, the first before the second. They are those that most fields of a feed have.
_USUAL = {
    "type": ("pf", "cf", "fc", "an"),
    "kind": ("3", "1"),  # a perturbed member, and the control that has its resolution
    "generation": ("4", "2"),  # an ensemble's forecast, and any other
    "data": ("4", "3", "5", "1"),  # likewise
    "stream": ("enfo", "oper"),
    "class": ("od",),
}


def maker_of(message: Message, parts: Sequence[HeaderPart]) -> str:
    traits = {}
    for part in sorted(parts, key=lambda part: _PLACES.get(part.key, len(_PLACES))):
        if part.key in _TEXTS:
            traits[_TRAITS[part.key]] = re.sub(r"\W", "_", message.get(part.key, str) or "")
        elif part.role is ByteRole.MAKER or (part.key in _TRAITS and part.role is ByteRole.INTERPRETED):
            traits[_TRAITS.get(part.key, part.key)] = str(int.from_bytes(part.data))
    return ",".join(f"{trait}={value}" for trait, value in traits.items())


def with_version(maker: str, versions: Sequence[HeaderPart], header: bytes) -> str:
    """Add the date of a reforecast's model. It changes from week to week, so no key has it."""
    return ",".join([maker, *(f"{part.key}={int.from_bytes(header[part.start : part.stop])}" for part in versions)])


@lru_cache(maxsize=4096)
def traits_of(maker: str) -> Mapping[str, str]:
    pairs = (item.partition("=") for item in maker.split(","))
    return {trait: value for trait, _, value in pairs}


def first_difference(maker: str, other: str) -> str | None:
    """Return the most lasting trait that both makers have, and in which they differ."""
    others = traits_of(other)
    return next((trait for trait, value in traits_of(maker).items() if others.get(trait, value) != value), None)


def yielding_value(trait: str, values: Collection[str], known_makers: Collection[str]) -> str:
    """Choose the value whose fields leave a variable. One that the variable has had before is the last to go."""
    known = {traits_of(maker).get(trait) for maker in known_makers}
    usual = _USUAL.get(trait, ())

    def rank(value: str) -> tuple[bool, int, int, str]:
        return value not in known, usual.index(value) if value in usual else len(usual), len(value), value

    return max(values, key=rank)


def word_for(trait: str, value: str) -> str:
    return value if trait in ("type", "stream") else f"{trait}{value}"
