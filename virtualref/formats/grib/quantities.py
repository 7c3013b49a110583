"""Fields that are derived from their parameter's quantity but are a different quantity, such as its spread.

ecCodes gives such fields the parameter's name, standard name and units, so their attributes must be corrected.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Derivation(NamedTuple):
    """An operation that turns a parameter's quantity into a different quantity.

    Attributes
    ----------
    title
        The words to put in front of the `long_name`.
    keeps_units
        Whether the result has the units of the parameter.
    cue
        A pattern that matches the name or units of a parameter that already is the derived quantity. Its units stay.
    """

    title: str
    keeps_units: bool
    cue: str = ""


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
    """Return the derivations that a table lists for some codes.

    Most codes have none. A mean, for example, is still the parameter's quantity.
    """
    return [table[code] for code in codes if code in table]


def with_derivations(attrs: Mapping[str, Any], derivations: Iterable[Derivation]) -> dict[str, Any]:
    """Return a parameter's attributes, corrected for derivations that are given in the order of their application.

    The standard name is removed, and units that do not apply to the result move to `GRIB_units`.
    """
    derived = dict(attrs)
    name_and_units = f"{attrs['long_name']} {attrs.get('units')}"
    for derivation in derivations:
        is_in_parameter = derivation.cue and re.search(derivation.cue, name_and_units)
        if "units" in derived and not (derivation.keeps_units or is_in_parameter):
            derived["GRIB_units"] = derived.pop("units")
        derived["long_name"] = f"{derivation.title}: {derived['long_name']}"
        derived.pop("standard_name", None)
    return derived
