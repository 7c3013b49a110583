"""Telling another spelling of a unit from another unit."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

# Each line is one unit: its symbol, in which case matters, and then its names, in which it does not.
_SPELLINGS = """
K kelvin degk deg_k degreek degree_k degrees_k degree_kelvin degrees_kelvin °k
degC celsius degc deg_c degreec degree_c degrees_c degree_celsius degrees_celsius °c
degF fahrenheit degf deg_f degree_f degrees_f degree_fahrenheit degrees_fahrenheit °f
m meter metre
km kilometer kilometre
cm centimeter centimetre
mm millimeter millimetre
um micrometer micrometre micron μm
nm nanometer nanometre
s sec second
min minute
h hr hour
d day
kg kilogram
g gram
mg milligram
ug microgram μg
L liter litre
Pa pascal
hPa hectopascal millibar
kPa kilopascal
dbar decibar
W watt
J joule
N newton
mol mole
mmol millimole
umol micromole μmol
Hz hertz
sr steradian
kt knot
rad radian
% percent
degree degree deg °
degrees_north degree_north degrees_north degree_n degrees_n degreen degreesn
degrees_east degree_east degrees_east degree_e degrees_e degreee degreese
1 dimensionless unitless
dBZ dbz
PSU psu
"""
_SYMBOLS = {name: line.split()[0] for line in _SPELLINGS.strip().splitlines() for name in line.split()[1:]}
_OTHER_SYMBOLS = {"mb": "hPa", "mbar": "hPa", "l": "L"}
_FACTOR = re.compile(r"\s*(/|per\s)?\s*([^\W\d](?:[^\W\d]|°)*|°\w*|%|1(?![\d.]))(?:\^|\*\*)?([-+]?\d+)?(?:\s*[*.·])?")
_DIVISOR = re.compile(r"([^()]+)/\s*\(([^()/]+)\)")  # as in "kg/(m2 s)"


def is_same_unit(one: str, other: str) -> bool:
    """Say whether two texts are known to name one unit. Nothing cancels, so a mass fraction is no mole fraction.

    >>> is_same_unit("kg m**-2 s**-1", "kg/m2/second"), is_same_unit("K", "degC"), is_same_unit("kg kg-1", "1")
    (True, False, False)
    """
    if one.split() == other.split():
        return True
    return canonical_unit(one) == canonical_unit(other)


def canonical_unit(text: str) -> str:
    """Return a text that is the same for all known spellings of one unit. It is for comparing, and not to be shown."""
    factors = _factors(text)
    return " ".join(text.split()) if factors is None else ascii(sorted(factors.items()))


@lru_cache(maxsize=1024)
def _factors(text: str) -> Counter[tuple[str, int]] | None:
    """Count each symbol with its power. Return None if the text is no such product, or can be read in two ways."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()  # which lowers superscripts
    if quotient := _DIVISOR.fullmatch(text):
        dividend = _factors(quotient[1])
        divisor = _factors(quotient[2])
        if dividend is None or divisor is None:
            return None
        return dividend + Counter({(symbol, -power): count for (symbol, power), count in divisor.items()})
    text = re.sub(r"(?i)\b(deg|degrees?) (?=[a-z])(?!per\s|s-\d|m-\d)", r"\1_", text)
    factors = Counter[tuple[str, int]]()
    position = 0
    has_divided = False
    while position < len(text):
        match = _FACTOR.match(text, position)
        if match is None or (has_divided and not match[1]):  # people mean W/(m2 K) by "W/m2 K", and UDUNITS does not
            return None
        has_divided = bool(match[1])
        symbol = _symbol(match[2])
        power = int(match[3] or 1)
        if symbol != "1":
            factors[symbol, -power if has_divided else power] += 1
        position = match.end()
    return factors if text else None


def _symbol(name: str) -> str:
    lower = name.lower()
    return _OTHER_SYMBOLS.get(name) or _SYMBOLS.get(lower) or _SYMBOLS.get(lower.removesuffix("s"), name)
