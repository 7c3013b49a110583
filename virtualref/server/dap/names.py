"""Users' names as DAP2's identifiers."""

import re

from virtualref.model.stored import Attrs

_NAMING = ("coordinates", "bounds", "climatology", "grid_mapping", "ancillary_variables")  # these list variables


def escaped(name: str) -> str:
    """
    >>> escaped("wind.speed 10m")
    'wind%2Espeed%2010m'
    """
    spelled = name.encode(errors="backslashreplace")
    return re.sub(rb"[^\w-]", lambda found: b"%%%02X" % found[0][0], spelled).decode() or "_"


def identifier(name: str) -> str:
    """Of a variable or a dimension. Clients take the attributes of "DODS..." and "...global" for the dataset's."""
    return "_" * name.startswith("DODS") + escaped(name) + "_" * name.lower().endswith("global")


def with_identifiers(attrs: Attrs) -> Attrs:
    """Also in the values that name variables."""
    return {
        escaped(name): re.sub(r"[^\s:]+", lambda word: identifier(word[0]), value)
        if name in _NAMING and isinstance(value, str)
        else value
        for name, value in attrs.items()
    }
