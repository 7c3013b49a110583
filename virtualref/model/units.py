"""Deciding whether two texts name the same unit, such as "m/s" and "metres second-1". No unit is ever converted."""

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
_UNITS = [line.split() for line in _SPELLINGS.strip().splitlines()]
_SYMBOLS = {name: symbol for symbol, *names in _UNITS for name in names}
_OTHER_SYMBOLS = {"mb": "hPa", "mbar": "hPa", "l": "L"}
# One factor of a unit. Its groups are a sign of division, the name, and the power.
_FACTOR = re.compile(r"\s*(/|per\s)?\s*([^\W\d](?:[^\W\d]|°)*|°\w*|%|1(?![\d.]))(?:\^|\*\*)?([-+]?\d+)?(?:\s*[*.·])?")
_DIVISOR = re.compile(r"([^()]+)/\s*\(([^()/]+)\)")  # as in "kg/(m2 s)"


def is_same_unit(first: str, second: str) -> bool:
    """Return whether two texts are known to name the same unit.

    Factors do not cancel, so a mass fraction is not taken for a mole fraction.

    >>> is_same_unit("kg m**-2 s**-1", "kg/m2/second"), is_same_unit("K", "degC"), is_same_unit("kg kg-1", "1")
    (True, False, False)
    """
    if first.split() == second.split():
        return True
    return canonical_unit(first) == canonical_unit(second)


def canonical_unit(text: str) -> str:
    """Return a text that is the same for all known spellings of one unit. It is for comparing, and not to be shown."""
    factors = _parse_factors(text)
    if factors is None:
        return " ".join(text.split())
    return ascii(sorted(factors.items()))


@lru_cache(maxsize=1024)
def _parse_factors(text: str) -> Counter[tuple[str, int]] | None:
    """Split a unit into its factors, and count how often each pair of a symbol and a power occurs.

    Return None if the text is not a product of units, or if it can be read in two ways.
    """
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()  # NFKC turns "²" into "2"
    if quotient := _DIVISOR.fullmatch(text):
        dividend = _parse_factors(quotient[1])
        divisor = _parse_factors(quotient[2])
        if dividend is None or divisor is None:
            return None
        return dividend + Counter({(symbol, -power): count for (symbol, power), count in divisor.items()})
    # Join "degrees north" and the like into one name.
    text = re.sub(r"(?i)\b(deg|degrees?) (?=[a-z])(?!per\s|s-\d|m-\d)", r"\1_", text)
    factors: Counter[tuple[str, int]] = Counter()
    position = 0
    has_divided = False
    while position < len(text):
        match = _FACTOR.match(text, position)
        if match is None:
            return None
        division, name, exponent = match.groups()
        if has_divided and not division:  # people mean W/(m2 K) by "W/m2 K", and UDUNITS does not
            return None
        has_divided = bool(division)
        symbol = _symbol_for(name)
        power = int(exponent or 1)
        if symbol != "1":
            factors[symbol, -power if has_divided else power] += 1
        position = match.end()
    return factors if text else None


def _symbol_for(name: str) -> str:
    """Return the symbol for the name of a unit, which may be a plural. An unknown name is returned as it is."""
    lower = name.lower()
    return _OTHER_SYMBOLS.get(name) or _SYMBOLS.get(lower) or _SYMBOLS.get(lower.removesuffix("s"), name)
