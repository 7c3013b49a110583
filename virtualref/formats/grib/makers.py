"""The maker of a field: who made it, and in which kind of run.

The maker changes within a feed, so it matters only where the fields of two makers meet. It is written as a list of
*traits* with the most stable first, such as "centre=98,type=an,model=148".
"""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from virtualref.formats.grib.library import Message
from virtualref.formats.grib.roles import ByteRole, HeaderPart

CENTRE = "centre"
# The name of the trait for each of ecCodes' keys, with the most stable first.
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
_RANKS = {key: rank for rank, key in enumerate(_TRAITS)}
_TEXT_KEYS = ("marsType", "marsStream", "marsClass", "experimentVersionNumber")
# The values that most fields of a feed have. In a split they keep the variable's name, the earlier before the later.
_USUAL_VALUES = {
    "type": ("pf", "cf", "fc", "an"),
    "kind": ("3", "1"),  # a perturbed member, and the control that has its resolution
    "generation": ("4", "2"),  # an ensemble's forecast, and any other
    "data": ("4", "3", "5", "1"),  # likewise
    "stream": ("enfo", "oper"),
    "class": ("od",),
}


def maker_of(message: Message, parts: Sequence[HeaderPart]) -> str:
    """Return the maker of a field as text, from the parts of its header that identify the maker."""
    traits = {}
    for part in sorted(parts, key=lambda part: _RANKS.get(part.key, len(_RANKS))):
        if part.key in _TEXT_KEYS:
            traits[_TRAITS[part.key]] = re.sub(r"\W", "_", message.get(part.key, str) or "")
        elif part.role is ByteRole.MAKER or (part.key in _TRAITS and part.role is ByteRole.INTERPRETED):
            traits[_TRAITS.get(part.key, part.key)] = str(int.from_bytes(part.data))
    return ",".join(f"{trait}={value}" for trait, value in traits.items())


def with_version(maker: str, versions: Sequence[HeaderPart], header: bytes) -> str:
    """Return a maker with the date of a reforecast's model appended, read from the parts `versions` of a header.

    That date changes from week to week, so no stored key includes it.
    """
    traits = [f"{part.key}={int.from_bytes(header[part.start : part.stop])}" for part in versions]
    return ",".join([maker, *traits])


@lru_cache(maxsize=4096)
def traits_of(maker: str) -> Mapping[str, str]:
    """Parse the text of a maker, and return the value of each of its traits."""
    pairs = (item.partition("=") for item in maker.split(","))
    return {trait: value for trait, _, value in pairs}


def first_difference(maker: str, other: str) -> str | None:
    """Return the most stable trait for which two makers have different values, or None if there is no such trait."""
    other_traits = traits_of(other)
    for trait, value in traits_of(maker).items():
        if trait in other_traits and other_traits[trait] != value:
            return trait
    return None


def yielding_value(trait: str, values: Collection[str], known_makers: Collection[str]) -> str:
    """Choose which value of a trait has its fields moved out of a variable when that variable is split.

    A value that one of the variable's `known_makers` has is the last to go. After that, the more usual value stays.
    """
    known = {traits_of(maker).get(trait) for maker in known_makers}
    usual = _USUAL_VALUES.get(trait, ())

    def rank(value: str) -> tuple[bool, int, int, str]:
        """Return a sort key that is highest for the value with the weakest claim to the variable."""
        usual_rank = usual.index(value) if value in usual else len(usual)
        return value not in known, usual_rank, len(value), value

    return max(values, key=rank)


def word_for(trait: str, value: str) -> str:
    """Return the suffix for the name of a variable that is split off for one value of a trait."""
    return value if trait in ("type", "stream") else f"{trait}{value}"
