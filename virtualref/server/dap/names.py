"""Turning the names of variables, dimensions and attributes into DAP2's identifiers."""

import re
import zlib
from collections.abc import Container
from urllib.parse import unquote

from virtualref.model.linking import with_names_replaced
from virtualref.model.stored import Attrs

_LONGEST = 250


def escape_name(name: str) -> str:
    """Escape the characters of a name that DAP2 does not allow.

    The netCDF library also needs a name to be short, and to begin with a letter, a digit or an underscore.

    >>> escape_name("wind.speed 10m"), escape_name("%")
    ('wind%2Espeed%2010m', '_%25')
    """
    data = name.encode(errors="backslashreplace")
    escaped = re.sub(rb"[^\w-]", lambda match: b"%%%02X" % match[0][0], data).decode()
    if len(escaped) > _LONGEST:
        beginning = escaped[: _LONGEST // 2].replace("%", "")
        escaped = f"{beginning}_{zlib.crc32(data):08x}"
    return escaped if re.match(r"\w", escaped) else f"_{escaped}"


def identifier(name: str) -> str:
    """Return the DAP2 identifier of a variable or a dimension.

    Clients take the attributes of a variable called "DODS..." or "...global" for those of the dataset, so such a name
    gains an underscore.
    """
    prefix = "_" if name.startswith("DODS") else ""
    suffix = "_" if name.lower().endswith("global") else ""
    return prefix + escape_name(name) + suffix


def in_netcdf(name: str) -> str:
    """Return a variable's name as the netCDF library shows it. That library decodes a few of the escapes."""
    return re.sub("%(21|22|27|2A|7E)", lambda match: unquote(match[0]), identifier(name))


def with_identifiers(attrs: Attrs, known: Container[str]) -> Attrs:
    """Return attributes with identifiers for their names, and for the `known` names that their values refer to."""

    def replaced(name: str) -> str:
        return identifier(name) if name in known else name

    linked = with_names_replaced(attrs, variable=replaced, dimension=replaced)
    return {escape_name(name): value for name, value in linked.items()}
