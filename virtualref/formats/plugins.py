"""Finding and loading the formats that plug-ins give. A `Reader` is handed `load_plugin`, to find their decoders."""

import importlib
import operator
from functools import cache
from typing import TYPE_CHECKING, Any

from virtualref.errors import MissingFilterError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "virtualref.formats"
OWN = {"grib": "virtualref.formats.grib", "tiff": "virtualref.formats.tiff"}  # plug-ins that come with virtualref


@cache
def _entry_points() -> dict[str, list["EntryPoint"]]:
    from importlib.metadata import entry_points

    points = [point for point in entry_points(group=GROUP) if point.name not in OWN]
    return {point.name: [other for other in points if other.name == point.name] for point in points}


def other_plugins() -> list[str]:
    return sorted(_entry_points())


@cache
def load_plugin(name: str) -> Any:
    """Its `Format`. Raises MissingFilterError."""
    if name in OWN:
        return importlib.import_module(OWN[name]).FORMAT
    if name not in _entry_points():
        raise MissingFilterError(f"it needs the plug-in for the format {name!r}: install the package that gives it")
    point, *rivals = _entry_points()[name]
    if rivals:  # which of them comes first could differ between the process that scans and the one that reads
        values = " and ".join(sorted(one.value for one in (point, *rivals)))
        raise MissingFilterError(f"several packages give the plug-in {name!r} ({values}). Uninstall all but one")
    try:
        found = point.load()
        if found.name != name or not name.isidentifier() or operator.index(found.version) < 1:
            raise ValueError("its Format must have the entry point's name, a word, and a version of 1 or more")
    except Exception as error:  # another package's import can raise anything
        cause = f"the plug-in {name!r} ({point.value}) does not load, with {error!r}"
        raise MissingFilterError(f"{cause}. Correct its installation, or uninstall it") from error
    return found


def import_extra(module: str, extra: str) -> Any:
    """A library that one of our own plug-ins needs. Raises MissingFilterError."""
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # the latter where a binding lacks its C library
        cause = f"{extra.upper()} needs {module} ({error})"
        raise MissingFilterError(f"{cause}: install virtualref with its [{extra}] extra") from error
