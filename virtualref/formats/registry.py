"""The formats that can be scanned, in the order in which a file is offered to them."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import TypeVar

from virtualref.errors import BadData, MissingFilterError, Remedy
from virtualref.formats import grib, hdf5, netcdf3, npy, tiff, zarr
from virtualref.formats.format import Format, OpenFile
from virtualref.formats.grib import keys as grib_keys
from virtualref.formats.plugins import load_plugin, other_plugins

_Result = TypeVar("_Result")

# HDF5 comes last, because its signature may lie far into a file.
_BUILT_IN = (zarr.FORMAT, netcdf3.FORMAT, npy.FORMAT, grib.FORMAT, tiff.FORMAT, hdf5.FORMAT)


def formats() -> Iterator[Format]:
    """Yield virtualref's own formats, and then those of the plug-ins that load, in order of name.

    A plug-in is not imported until it is reached, and it cannot take a file away from one of virtualref's formats.
    """
    yield from _BUILT_IN
    for name in other_plugins():
        outcome = _load_guarded(name)
        if isinstance(outcome, Format):
            yield outcome


def plugin_failures() -> list[MissingFilterError]:
    """Return the error of each installed plug-in that does not load."""
    outcomes = map(_load_guarded, other_plugins())
    return [outcome for outcome in outcomes if isinstance(outcome, MissingFilterError)]


def usual_names(keys: Iterable[str]) -> set[str]:
    """Return the names that a variable with these `StoredArray.keys` would have if no other variable had taken them.

    The keys decide, and not the file's format, because imported references have keys too. Only GRIB's keys say this.
    """
    return grib_keys.usual_names(keys)


@cache
def _load_guarded(name: str) -> Format | MissingFilterError:
    """Return another package's format, wrapped so that its crashes name it, or the reason why it does not load."""
    try:
        file_format: Format = load_plugin(name)
    except MissingFilterError as error:
        return error
    return file_format._replace(
        recognises=partial(_call_plugin, name, file_format.recognises),
        scan=partial(_call_plugin, name, file_format.scan),
    )


def _call_plugin(name: str, function: Callable[[OpenFile], _Result], opened: OpenFile) -> _Result:
    """Call a plug-in's function on a file, and turn any unexpected exception into one that names the plug-in."""
    try:
        return function(opened)
    except (OSError, ValueError):
        raise
    except Exception as error:  # a damaged file can make a parser raise anything
        raise BadData(
            f"the plug-in {name!r} fails on it, with {error!r}",
            facts={"format": name},
            remedies=[Remedy("Replace the file if it is damaged."), Remedy("Report this to the plug-in's authors.")],
        ) from error
