"""Fields that are derived from their parameter's quantity but are not that quantity, as its spread is not.

ecCodes gives them the parameter's name, standard name and units all the same.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Derivation(NamedTuple):
    title: str
    keeps_units: bool
    cue: str = ""  # a pattern that is in the name or the units of a parameter which is the derived quantity itself


PROBABILITY = Derivation("Probability", keeps_units=False, cue="%$")  # centres give percent, or fractions
DEVIATION = Derivation("Standard deviation", keeps_units=True)
_NORMALIZED_DEVIATION = Derivation("Normalized standard deviation", keeps_units=False)
_VARIANCE = Derivation("Variance", keeps_units=False)
_DIFFERENCE = Derivation("Difference", keeps_units=True)
_ERROR = Derivation("Error", keeps_units=True)
_INCREMENT = Derivation("Increment", keeps_units=True)
_GRADIENT = Derivation("Gradient", keeps_units=False)
_INDEX = Derivation("Index", keeps_units=False, cue=r"(?i)\bindex\b")
_ROOT_MEAN_SQUARE = Derivation("Root mean square", keeps_units=True)
_COVARIANCE = Derivation("Covariance", keeps_units=False)

# Code table 4.3.
OF_PROCESSES = {
    6: _ERROR,
    7: _ERROR,
    18: _DIFFERENCE,
    20: _INCREMENT,
    21: _INCREMENT,
    23: Derivation("Anomaly", keeps_units=True),
}
# Code table 4.7.
OF_ENSEMBLES = {
    2: DEVIATION,
    3: _NORMALIZED_DEVIATION,
    4: Derivation("Spread", keeps_units=True),
    5: Derivation("Large anomaly index", keeps_units=False),
    7: Derivation("Interquartile range", keeps_units=True),
    10: _VARIANCE,
}
# Code table 4.10, which is for statistics over time and over an area.
OF_STATISTICS = {
    4: _DIFFERENCE,
    5: _ROOT_MEAN_SQUARE,
    6: DEVIATION,
    7: _COVARIANCE,
    8: _DIFFERENCE,
    9: Derivation("Ratio", keeps_units=False),
    10: Derivation("Standardized anomaly", keeps_units=False),
    12: Derivation("Return period", keeps_units=False),
    100: Derivation("Severity", keeps_units=False),
    102: _INDEX,
}
# Our words for the time range indicators of edition 1, some of which are ECMWF's, JMA's or NCEP's own.
OF_STEP_TYPES = {
    "diff": _DIFFERENCE,
    **dict.fromkeys(("rms", "stat134"), _ROOT_MEAN_SQUARE),
    **dict.fromkeys(("sd", "stat125", "stat135", "stat136"), DEVIATION),
    "cov": _COVARIANCE,
    **dict.fromkeys(("varas", "varad", "varins"), _VARIANCE),
}
# The types in ECMWF's local section.
OF_MARS_TYPES = {
    **dict.fromkeys(("es", "cs", "wes", "taes", "fcstdev"), DEVIATION),
    "ses": Derivation("Scaled standard deviation", keeps_units=True),
    **dict.fromkeys(("ef", "ea", "me", "eme"), _ERROR),
    **dict.fromkeys(("ep", "fp", "pd"), PROBABILITY),
    **dict.fromkeys(("efi", "efic"), _INDEX),
    **dict.fromkeys(("3g", "4g", "sg"), _GRADIENT),
    **dict.fromkeys(("icp", "sv"), Derivation("Perturbation", keeps_units=True)),
    "4i": _INCREMENT,
    "sot": Derivation("Shift of tails", keeps_units=False),
    "svar": _VARIANCE,
}


def derivations_of(table: Mapping[Any, Derivation], *codes: object) -> list[Derivation]:
    """Return what some codes of a table say. Most say nothing, since a mean, say, is still the parameter's quantity."""
    return [table[code] for code in codes if code in table]


def with_derivations(attrs: Mapping[str, Any], derivations: Iterable[Derivation]) -> dict[str, Any]:
    """Return a parameter's attributes as they hold for a field. The derivation that was applied first comes first."""
    derived = dict(attrs)
    for derivation in derivations:
        is_in_parameter = derivation.cue and re.search(derivation.cue, f"{attrs['long_name']} {attrs.get('units')}")
        if "units" in derived and not (derivation.keeps_units or is_in_parameter):
            derived["GRIB_units"] = derived.pop("units")
        derived["long_name"] = f"{derivation.title}: {derived['long_name']}"
        derived.pop("standard_name", None)
    return derived
