"""Telling another spelling of a unit from another unit."""

import re
from collections import Counter

# Each line is one unit: its symbol, in which case matters, and then its names, in which it does not.
_SPELLINGS = """
K kelvin degk deg_k degreek degree_k degrees_k degree_kelvin degrees_kelvin °k
degC celsius degc deg_c degreec degree_c degrees_c degree_celsius degrees_celsius °c
degF fahrenheit degf deg_f degree_f degrees_f degree_fahrenheit degrees_fahrenheit °f
m meter metre
km kilometer kilometre
cm centimeter centimetre
mm millimeter millimetre
um micrometer micrometre micron µm
s sec second
min minute
h hr hour
d day
kg kilogram
g gram
Pa pascal
hPa hectopascal mb mbar millibar
dbar decibar
W watt
J joule
N newton
mol mole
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
_FACTOR = re.compile(r"\s*(/|per\s)?\s*([^\W\d](?:[^\W\d]|°)*|°\w*|%|1(?![\d.]))(?:\^|\*\*)?([-+]?\d+)?(?:\s*[*.])?")


def is_same_unit(one: str, other: str) -> bool:
    """Whether two texts are known to name one unit. Nothing cancels, so a mass fraction is no mole fraction.

    >>> is_same_unit("kg m**-2 s**-1", "kg/m2/second"), is_same_unit("K", "degC"), is_same_unit("kg kg-1", "1")
    (True, False, False)
    """
    return _factors(one) == _factors(other)


def _factors(text: str) -> object:
    """Each symbol with its power; or the text itself, if it is no such product."""
    text = re.sub(r"(?i)\b(deg|degrees?) (?=[a-z])", r"\1_", text.strip())
    factors, at = Counter[tuple[str, int]](), 0
    while at < len(text):
        if (match := _FACTOR.match(text, at)) is None:
            return text
        name, at = match[2], match.end()
        known = name if name[:1] in "MPG" and len(name) == 2 else name.lower()  # "Mb" is not "mb"
        symbol = _SYMBOLS.get(known) or _SYMBOLS.get(known.removesuffix("s"), name)
        factors[symbol, int(match[3] or 1) * (-1 if match[1] else 1)] += symbol != "1"
    return +factors
