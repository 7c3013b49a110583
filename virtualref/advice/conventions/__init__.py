"""Conventions other than CF, for which `suggest` knows the settings without a search.

A convention is a way to lay data out within a format, as ODIM is within HDF5. To add a convention, write a function
like `odim.advise`, and list it in `_CONVENTIONS`.
"""

from collections.abc import Sequence

from virtualref.advice.conventions import odim
from virtualref.advice.conventions.advice import ConventionAdvice
from virtualref.model.stored import Scan

_CONVENTIONS = (odim.advise,)


def find_convention(trees: Sequence[Scan], group: str) -> ConventionAdvice | None:
    """Return the advice of the convention that all the files follow, or None if they follow no known convention.

    `trees` are scans of the whole files, and `group` is the group that will be combined.
    """
    for advise in _CONVENTIONS:
        advice = advise(trees, group)
        if advice is not None:
            return advice
    return None
