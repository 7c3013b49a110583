"""Converting the levels of edition 1 to edition 2, which has one type of level and one SI unit for each quantity."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

_MISSING = 2147483647
_SIGN_BIT = 1 << 15
_POTENTIAL_VORTICITY = 117


class _Unit(NamedTuple):
    """The unit of a level in edition 1. A stored number stands for `origin + number * step` in SI units."""

    step: str
    origin: str = "0"


_WHOLE = _Unit("1")
_HUNDREDS = _Unit("100")
_THOUSANDS = _Unit("1000")
_HUNDREDTHS = _Unit("0.01")
_TEN_THOUSANDTHS = _Unit("0.0001")
_BELOW_1100_HPA = _Unit("-100", "110000")
_BELOW_475_K = _Unit("-1", "475")
_BELOW_SIGMA_1P1 = _Unit("-0.001", "1.1")

# For each code of edition 1's table 3, the name in edition 2 and the unit of the level, or of a layer's top and bottom.
_LEVEL_TYPES: dict[int, tuple[str, Sequence[_Unit]]] = {
    20: ("isothermal", [_HUNDREDTHS]),
    101: ("isobaricLayer", [_THOUSANDS, _THOUSANDS]),
    103: ("heightAboveSea", [_WHOLE]),
    104: ("heightAboveSeaLayer", [_HUNDREDS, _HUNDREDS]),
    105: ("heightAboveGround", [_WHOLE]),
    106: ("heightAboveGroundLayer", [_HUNDREDS, _HUNDREDS]),
    107: ("sigma", [_TEN_THOUSANDTHS]),
    108: ("sigmaLayer", [_HUNDREDTHS, _HUNDREDTHS]),
    110: ("hybridLayer", [_WHOLE, _WHOLE]),
    111: ("depthBelowLand", [_HUNDREDTHS]),
    112: ("depthBelowLandLayer", [_HUNDREDTHS, _HUNDREDTHS]),
    114: ("thetaLayer", [_BELOW_475_K, _BELOW_475_K]),
    115: ("pressureFromGround", [_HUNDREDS]),
    116: ("pressureFromGroundLayer", [_HUNDREDS, _HUNDREDS]),
    _POTENTIAL_VORTICITY: ("potentialVorticity", [_Unit("1e-9")]),
    119: ("eta", [_TEN_THOUSANDTHS]),
    120: ("level111_111", [_HUNDREDTHS, _HUNDREDTHS]),  # ecCodes has no word for a layer between eta levels
    121: ("isobaricLayer", [_BELOW_1100_HPA, _BELOW_1100_HPA]),
    125: ("heightAboveGround", [_HUNDREDTHS]),
    128: ("sigmaLayer", [_BELOW_SIGMA_1P1, _BELOW_SIGMA_1P1]),
    141: ("isobaricLayer", [_THOUSANDS, _BELOW_1100_HPA]),
}
# The codes of edition 1 that stand for a layer between two levels.
LAYERS = frozenset(code for code, (_, units) in _LEVEL_TYPES.items() if len(units) == 2)


def in_edition_2(code: int, numbers: Sequence[Decimal]) -> tuple[str, list[Decimal]] | None:
    """Return the type and the values that edition 2 has for a level of edition 1.

    Return None if the WMO gives no unit for the type of level that `code` stands for.

    >>> in_edition_2(112, [Decimal(0), Decimal(10)])
    ('depthBelowLandLayer', [Decimal('0.00'), Decimal('0.10')])
    """
    if code not in _LEVEL_TYPES:
        return None
    name, units = _LEVEL_TYPES[code]
    values = []
    for number, unit in zip(numbers, units, strict=True):
        if number == _MISSING:  # a missing value is read as zero in edition 2 as well
            values.append(Decimal(0))
        elif code == _POTENTIAL_VORTICITY and number > _SIGN_BIT:
            values.append((_SIGN_BIT - number) * Decimal(unit.step))
        else:
            values.append(Decimal(unit.origin) + number * Decimal(unit.step))
    return name, values
