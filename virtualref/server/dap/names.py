"""Users' names as DAP2's identifiers."""

import re
import zlib
from collections.abc import Container
from urllib.parse import unquote

from virtualref.model.linking import with_names_replaced
from virtualref.model.stored import Attrs

_LONGEST = 250


def escaped(name: str) -> str:
    """The netCDF library also wants it short, and to begin with a letter, a digit or an underscore.

    >>> escaped("wind.speed 10m"), escaped("%")
    ('wind%2Espeed%2010m', '_%25')
    """
    data = name.encode(errors="backslashreplace")
    spelled = re.sub(rb"[^\w-]", lambda found: b"%%%02X" % found[0][0], data).decode()
    if len(spelled) > _LONGEST:
        spelled = f"{spelled[: _LONGEST // 2].replace('%', '')}_{zlib.crc32(data):08x}"
    return spelled if re.match(r"\w", spelled) else f"_{spelled}"


def identifier(name: str) -> str:
    """Of a variable or a dimension. Clients take the attributes of "DODS..." and "...global" for the dataset's."""
    return "_" * name.startswith("DODS") + escaped(name) + "_" * name.lower().endswith("global")


def in_netcdf(name: str) -> str:
    """A variable's name as the netCDF library shows it, which decodes a few escapes."""
    return re.sub("%(21|22|27|2A|7E)", lambda found: unquote(found[0]), identifier(name))


def with_identifiers(attrs: Attrs, known: Container[str]) -> Attrs:
    """Return attributes with identifiers for their names, and for the `known` names that their values refer to."""

    def replaced(name: str) -> str:
        return identifier(name) if name in known else name

    linked = with_names_replaced(attrs, variable=replaced, dimension=replaced)
    return {escaped(name): value for name, value in linked.items()}
